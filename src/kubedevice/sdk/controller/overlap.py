"""Keeps a device from being bound while one that overlaps it is still attached."""

from collections import Counter
from collections.abc import Iterable

from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.state.attachments import Attachment
from kubedevice.sdk.state.exclusivity import Conflict, Occupancy, Use, holder_limits, use_of


class OverlapGuard:
    """The hardware and counters of the attachments, by the names of their records.

    The scheduler frees counters with the claim, before `unbind` has returned. An entry is made before its record is
    written, and removed only once the server says that there is none, so the guard errs only toward waiting.
    """

    def __init__(self) -> None:
        self._limits = Counter[str]()
        self._occupancy = Occupancy(self._limits)
        self._uses: dict[str, Use] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._uses

    def offer(self, devices: Iterable[Device]) -> None:
        self._limits.clear()
        self._limits.update(holder_limits(devices))

    def admit(self, key: str, attachment: Attachment) -> Conflict | None:
        """Adds it, unless there is a conflict."""
        self.remove(key)
        if not (conflict := self._occupancy.overlap(use_of(attachment.claim, attachment.grant))):
            self.add(key, attachment)
        return conflict

    def add(self, key: str, attachment: Attachment) -> None:
        self._uses[key] = use = use_of(attachment.claim, attachment.grant)
        self._occupancy.add(use)

    def remove(self, key: str) -> None:
        if use := self._uses.pop(key, None):
            self._occupancy.remove(use)
