"""Counters, shared capacities and the values of distinct constraints, packed into one integer.

Each resource has a field with a guard bit on top. Subtracting a cost clears the guard of any field that is
overdrawn, so one subtraction checks every resource. A value of a distinct constraint is a resource of which there is 1.
A counter set with compatibility groups has a field too, with a bit for each group that is still open.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, reduce
from math import gcd
from operator import and_
from typing import NamedTuple

from kubedevice.allocator.problem import Draws, Problem, members
from kubedevice.allocator.search.masks import lowest, merged, union


class Field(NamedTuple):
    """Where one counter, capacity or constraint's value lies in the packed integer."""

    shift: int
    width: int
    unit: int
    """What 1 in the field stands for, or 0 if it is a constraint's value or has compatibility groups."""
    users: int

    @property
    def bits(self) -> int:
        return (1 << self.width) - 1 << self.shift


class Membership(NamedTuple):
    """A device's compatibility groups on one counter set, as bits of the packed integer."""

    own: int
    others: int
    """The groups that picking the device closes."""
    guard: int


class Card:
    """Devices that are linked by the resources they draw on, such as the partitions of one GPU."""

    def __init__(self, devices: int, fields: list[Field]) -> None:
        self.devices = devices
        self.fields = fields
        self.shift = fields[0].shift if fields else 0
        self.guards = union(1 << field.shift + field.width for field in fields)
        self.bits = self.guards | union(field.bits for field in fields)

    @cached_property
    def order(self) -> list[tuple[int, int]]:
        """Its devices in an order that is soon done with each resource, with the bits that later ones draw on."""
        devices: list[int] = []
        left = self.devices
        while left:
            fewest = min(
                (users for field in self.fields if (users := field.users & left)), key=int.bit_count, default=left
            )
            devices += members(fewest)
            left &= ~fewest
        order, later = [], self.devices
        bits = [(field.users, field.bits) for field in self.fields]
        for device in devices:
            later ^= 1 << device
            order.append((device, union([each for users, each in bits if users & later]) >> self.shift))
        return order


class PackedSupply:
    """All that devices draw on, as fields of one integer, so that one subtraction pays for a pick."""

    def __init__(self, problem: Problem, devices: int) -> None:
        self._problem = problem
        self._users: dict[int, int] = defaultdict(int)
        self._units: dict[int, int] = defaultdict(int)
        self._most: dict[int, int] = defaultdict(int)
        self._values = max((max(rule.values, default=0).bit_length() for rule in problem.rules), default=0)
        self._survey(devices)
        # A resource that covers everything that could be asked of it is no limit.
        scarce = sorted(resource for resource, most in self._most.items() if most > self._left(resource) >= 0)
        self.full = 0
        self.cards: list[Card] = []
        self._fields: dict[int, Field] = {}
        self.memberships: dict[int, tuple[Membership, ...]] = {}
        """By device, on the counter sets whose devices do not all go together."""
        contested = _contested_sets(problem, devices)
        set_users = [union(1 << device for device in groups) for groups in contested]
        parts = sorted(merged([*(self._users[resource] for resource in scarce), *set_users]), key=lowest)
        parts += (1 << device for device in members(devices & ~union(parts)))
        numbers = {device: number for number, part in enumerate(parts) for device in members(part)}
        resources: list[list[int]] = [[] for _ in parts]
        for resource in scarce:
            resources[numbers[lowest(self._users[resource])]].append(resource)
        sets: list[list[dict[int, int]]] = [[] for _ in parts]
        for groups in contested:
            sets[numbers[min(groups)]].append(groups)
        for part, own, own_sets in zip(parts, resources, sets, strict=True):
            self.cards.append(Card(part, [*map(self._lay, own), *map(self._lay_groups, own_sets)]))
        self.card_of = {device: self.cards[number] for device, number in numbers.items()}
        self.guards = union(card.guards for card in self.cards)

    def cost(self, draws: Draws) -> int | None:
        """None if there is too little from the start."""
        total = 0
        for resource, amount in draws:
            if amount > self._left(resource):
                return None
            if field := self._fields.get(resource):
                total += amount // (field.unit or 1) << field.shift
        return total

    def values_drawn(self, rules: Iterable[tuple[int, tuple[int, ...]]], device: int) -> Draws:
        """`rules` are distinct constraints, each with its values by device."""
        first = len(self._problem.supply)
        return tuple(
            (first + rule * self._values + value, 1) for rule, values in rules for value in members(values[device])
        )

    def _left(self, resource: int) -> int:
        return self._problem.supply[resource] if resource < len(self._problem.supply) else 1

    def _survey(self, devices: int) -> None:
        problem = self._problem
        for device in members(devices if problem.draws else 0):
            self._note(device, problem.draws[device])
        for need in problem.needs:
            for option in need.options:
                distinct = [(i, problem.values(option, i)) for i in option.rules if problem.rules[i].distinct]
                for device in members(option.candidates if distinct else 0):
                    self._note(device, self.values_drawn(distinct, device))
                for device in members(option.candidates if option.shares else 0):
                    self._note(device, option.shares[device])

    def _note(self, device: int, draws: Draws) -> None:
        for resource, amount in draws:
            if amount and amount <= self._left(resource):
                self._users[resource] |= 1 << device
                self._units[resource] = gcd(self._units[resource], amount)
                self._most[resource] += amount

    def _lay(self, resource: int) -> Field:
        unit = self._units[resource]
        left = self._left(resource) // unit
        is_value = resource >= len(self._problem.supply)
        field = Field(self.full.bit_length(), left.bit_length(), 0 if is_value else unit, self._users[resource])
        self.full |= (left | 1 << field.width) << field.shift
        self._fields[resource] = field
        return field

    def _lay_groups(self, groups: dict[int, int]) -> Field:
        every, shift = union(groups.values()), self.full.bit_length()
        field = Field(shift, every.bit_length(), 0, union(1 << device for device in groups))
        guard = 1 << shift + field.width
        self.full |= every << shift | guard
        for device, own in groups.items():
            membership = Membership(own << shift, (every & ~own) << shift, guard)
            self.memberships[device] = (*self.memberships.get(device, ()), membership)
        return field


def _contested_sets(problem: Problem, devices: int) -> list[dict[int, int]]:
    """The counter sets whose devices have no compatibility group in common, each as the groups by device."""
    sets: dict[int, dict[int, int]] = defaultdict(dict)
    for device in members(devices if problem.groups else 0):
        for number, own in problem.groups[device]:
            if own:
                sets[number][device] = own
    return [groups for groups in sets.values() if not reduce(and_, groups.values())]
