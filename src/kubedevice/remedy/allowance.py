"""The cap on how many devices are being evicted at once."""

from collections.abc import Hashable

EVICTION_SECONDS = 600.0
"""How long a device counts against the cap. Its pods are long gone by then, and it must not use the cap up for good."""


class Allowance:
    def __init__(self, most_devices: int) -> None:
        self._most = most_devices
        self._granted: dict[Hashable, tuple[float, int]] = {}
        """When each eviction began, and its devices."""

    def in_use(self, now: float) -> int:
        return sum(size for began, size in self._granted.values() if now - began < EVICTION_SECONDS)

    def has(self, fault: Hashable) -> bool:
        return fault in self._granted

    def note(self, fault: Hashable, began: float, size: int) -> None:
        """One that an earlier controller began."""
        self._granted[fault] = began, size

    def ask(self, fault: Hashable, size: int, now: float) -> bool:
        if fault not in self._granted and self.in_use(now) + size <= self._most:
            self.note(fault, now, size)
        return fault in self._granted

    def end(self, fault: Hashable) -> bool:
        return self._granted.pop(fault, None) is not None

    def next_room(self, now: float) -> float | None:
        ends = (began + EVICTION_SECONDS for began, _ in self._granted.values())
        return min((each for each in ends if each > now), default=None)
