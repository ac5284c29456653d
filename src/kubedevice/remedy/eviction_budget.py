"""The cap on how many devices are being evicted at once."""

from collections.abc import Hashable
from typing import NamedTuple

EVICTION_SECONDS = 600.0
"""How long a device counts against the cap. Its pods are long gone by then, and it must not use the cap up for good."""


class Grant(NamedTuple):
    began: float
    size: int
    """In devices."""
    evicts: bool
    """If not, it only closes a node, and to evict it must be asked for again."""


class Allowance:
    def __init__(self, most_devices: int) -> None:
        self._most = most_devices
        self._granted: dict[Hashable, Grant] = {}

    def in_use(self, now: float, besides: Hashable = None) -> int:
        others = (grant for fault, grant in self._granted.items() if fault != besides)
        return sum(each.size for each in others if now - each.began < EVICTION_SECONDS)

    def has(self, fault: Hashable, evicts: bool = False) -> bool:
        return fault in self._granted and self._granted[fault].evicts >= evicts

    def note(self, fault: Hashable, grant: Grant) -> None:
        """One that an earlier controller began."""
        if not self.has(fault, grant.evicts):
            self._granted[fault] = grant

    def ask(self, fault: Hashable, grant: Grant) -> bool:
        if self.in_use(grant.began, besides=fault) + grant.size <= self._most:
            self.note(fault, grant)
        return self.has(fault, grant.evicts)

    def stop_evicting(self, fault: Hashable) -> None:
        if fault in self._granted:
            self._granted[fault] = self._granted[fault]._replace(evicts=False)

    def end(self, fault: Hashable) -> bool:
        return self._granted.pop(fault, None) is not None

    def next_room(self, now: float) -> float | None:
        ends = (each.began + EVICTION_SECONDS for each in self._granted.values())
        return min((each for each in ends if each > now), default=None)
