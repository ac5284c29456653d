"""Keeps DRA and the device plugin API from giving out the same hardware."""

import logging
from collections.abc import Callable, Iterable, Sequence

from kubedevice.driver.devices import Device
from kubedevice.driver.errors import DriverError
from kubedevice.driver.grants import Claim, Grant
from kubedevice.driver.holdings import Holding, is_plugin_holder

log = logging.getLogger(__name__)

_Part = tuple[str, str]


def _parts(device: Device) -> set[_Part]:
    """Neither API counts what the other draws from a counter set, so partitions of one card go through one API."""
    return {("device", device.name), *(("counters", each.name) for each in device.counters)}


class Arbiter:
    """The ledger's observer. Each API is told late what the other holds, so both may offer one device for a moment."""

    def __init__(self) -> None:
        self.listeners: dict[bool, list[Callable[[], None]]] = {False: [], True: []}
        """By whether they speak for the device plugin API. Each hears only of what the other API holds."""
        self._holders: dict[bool, dict[_Part, dict[str, str]]] = {False: {}, True: {}}
        """By whether through the device plugin API: for each part, its holders' uids and descriptions."""
        self._held: dict[str, tuple[bool, set[_Part]]] = {}
        self.is_blind = False
        """Until the first `note_strangers`, if set: any device may be held, so DRA gets none."""
        self._conflicts: set[str] = set()

    def restore(self, holdings: Iterable[Holding]) -> None:
        for each in holdings:
            self.note(each.claim, each.grants)

    def note(self, claim: Claim, grants: Sequence[Grant]) -> None:
        self._record(claim, [grant.device for grant in grants if not grant.admin])

    def admit(self, claim: Claim, grants: Sequence[Grant]) -> None:
        devices = [grant.device for grant in grants if not grant.admin]
        for device in devices:
            if rival := self.rival(device, is_plugin_holder(claim)):
                raise DriverError(f"{device.name} is taken by {rival}")
        self._record(claim, devices)

    def note_strangers(self, devices: Sequence[Device]) -> None:
        """Devices that pods hold from an earlier device plugin, of which the ledger knows nothing."""
        self._record(Claim(uid="", namespace="", name=""), devices)
        conflicts = {f"{each.name} is held by {rival}" for each in devices if (rival := self.rival(each, True))}
        for each in sorted(conflicts - self._conflicts):
            log.error("%s, and the kubelet has also given it to a pod through the device plugin API", each)
        self._conflicts = conflicts
        was_blind, self.is_blind = self.is_blind, False
        for listener in self.listeners[False] if was_blind else ():
            listener()

    def released(self, uid: str) -> None:
        self._replace(uid, True, set(), "")

    def rival(self, device: Device, for_plugin: bool) -> str:
        """Who keeps the device from an API by holding it through the other, or nothing."""
        if self.is_blind and not for_plugin:
            return "a pod, for all we know: the kubelet has not yet said which devices it has given out"
        others = self._holders[not for_plugin]
        return (
            next((next(iter(others[part].values())) for part in _parts(device) if part in others), "") if others else ""
        )

    def _record(self, claim: Claim, devices: Sequence[Device]) -> None:
        by_plugin = is_plugin_holder(claim)
        who = (
            "a pod, through the device plugin API"
            if by_plugin
            else f"the claim {claim.namespace}/{claim.name}, through DRA"
        )
        self._replace(claim.uid, by_plugin, {part for device in devices for part in _parts(device)}, who)

    def _replace(self, uid: str, by_plugin: bool, parts: set[_Part], who: str) -> None:
        was_by_plugin, before = self._held.pop(uid, (by_plugin, set()))
        for part in before:
            holders = self._holders[was_by_plugin]
            del holders[part][uid]
            if not holders[part]:
                del holders[part]
        for part in parts:
            self._holders[by_plugin].setdefault(part, {})[uid] = who
        if parts:
            self._held[uid] = by_plugin, parts
        for listener in self.listeners[not (by_plugin if parts else was_by_plugin)] if parts != before else ():
            listener()
