"""The cap on how many devices are being evicted at once."""

from collections.abc import Hashable
from typing import NamedTuple

EVICTION_SECONDS = 600.0
"""How long a device counts against the cap. Its pods are long gone by then, and it must not use the cap up for good."""


class Reservation(NamedTuple):
    """The part of the eviction budget that one fault has."""

    began: float
    size: int
    """In devices."""
    evicts: bool
    """If not, it only closes a node, and to evict it must be asked for again."""


class EvictionBudget:
    """Caps how many devices are being evicted at once."""

    def __init__(self, most_devices: int) -> None:
        self._most = most_devices
        self._reserved: dict[Hashable, Reservation] = {}

    def in_use(self, now: float, besides: Hashable = None) -> int:
        others = (reservation for fault, reservation in self._reserved.items() if fault != besides)
        return sum(each.size for each in others if now - each.began < EVICTION_SECONDS)

    def has(self, fault: Hashable, evicts: bool = False) -> bool:
        return fault in self._reserved and self._reserved[fault].evicts >= evicts

    def note(self, fault: Hashable, reservation: Reservation) -> None:
        """Records a reservation whatever the cap, as for an eviction that an earlier controller began."""
        if not self.has(fault, reservation.evicts):
            self._reserved[fault] = reservation

    def ask(self, fault: Hashable, reservation: Reservation) -> bool:
        """Reserves room for the fault if there is enough, and returns whether it has it."""
        if self.in_use(reservation.began, besides=fault) + reservation.size <= self._most:
            self.note(fault, reservation)
        return self.has(fault, reservation.evicts)

    def stop_evicting(self, fault: Hashable) -> None:
        if fault in self._reserved:
            self._reserved[fault] = self._reserved[fault]._replace(evicts=False)

    def end(self, fault: Hashable) -> bool:
        return self._reserved.pop(fault, None) is not None

    def next_room(self, now: float) -> float | None:
        """When the next reservation stops counting, if any still counts."""
        ends = (each.began + EVICTION_SECONDS for each in self._reserved.values())
        return min((each for each in ends if each > now), default=None)
