"""What is worked out once for a problem, for every part of the search to look up."""

from collections import defaultdict
from collections.abc import Hashable
from functools import cached_property
from typing import NamedTuple

from kubedevice.allocator.problem import Draws, Option, Problem, members
from kubedevice.allocator.search.masks import refined, spread, union
from kubedevice.allocator.search.steps import Steps
from kubedevice.allocator.search.supply import Card, Membership, PackedSupply

ORDINARY = 1
"""The circle of all requests without admin access."""


class Kind:
    """What picking a device means for an option. Options that agree on it have the same Kind object."""

    def __init__(self, circles: int, distinct: tuple[int, ...], costs: dict[int, int], refused: int) -> None:
        self.circles = circles
        """Two requests can pick the same unshareable device only if they have no circle in common."""
        self.distinct = distinct
        self.costs = costs
        self.costly = union(1 << device for device in costs)
        self.refused = refused
        self.entry_costs: dict[int, int] = {}
        """The counters of shareable devices, which only the first share pays."""
        self.memberships: dict[int, tuple[Membership, ...]] = {}
        self.derived: dict[int, Attribute] = {}
        """The distinct constraints in which requests see different values. They are not in `distinct`."""

    def cost(self, device: int, supply: int, paid: int) -> int:
        """What a pick takes off the supply. That includes a guard if none of its compatibility groups is open."""
        cost = self.costs.get(device, 0)
        for own, others, guard in self.memberships.get(device, ()) if self.memberships else ():
            cost += supply & others if supply & own else guard
        return cost + self.entry_costs.get(device, 0) if self.entry_costs and not paid >> device & 1 else cost


class Attribute:
    """How an attribute divides the devices. Constraints whose attributes divide them alike share one of these."""

    def __init__(self, values: tuple[int, ...]) -> None:
        self.values = values
        self.domain = union(values)
        self.is_list = any(each & each - 1 for each in values)
        self.having = [0] * self.domain.bit_length()
        self.led_by = self.having.copy()
        """Like `having`, but a device with several values is only under its first."""
        for device, own in enumerate(values):
            for position, value in enumerate(members(own)):
                self.having[value] |= 1 << device
                self.led_by[value] |= (not position) << device
        self._devices: dict[int, int] = {}
        self._among: dict[int, int] = {}

    def among(self, devices: int) -> int:
        if devices not in self._among:
            self._among[devices] = spread(devices, self.values)
        return self._among[devices]

    def devices(self, domain: int) -> int:
        if domain not in self._devices:
            self._devices[domain] = spread(domain & self.domain, self.having)
        return self._devices[domain]


class Way(NamedTuple):
    """What is left of an option. Every device in the mask can be picked next."""

    mask: int
    size: int
    kind: Kind
    matches: tuple[tuple[int, int, Attribute], ...]
    """The match constraints that are still open, each with the values that it can still take and the way's view."""
    option: int


Task = tuple[Way, ...]
"""What is left of a request."""


class Tables:
    """What is worked out once for a problem: its tasks, its attributes and its packed supply."""

    def __init__(self, problem: Problem, steps: Steps) -> None:
        self.problem, self.steps, self.shareable = problem, steps, problem.shareable
        self._options = [option for need in problem.needs for option in need.options]
        self.devices = union(option.candidates | option.raising for option in self._options)
        self._candidates = union(option.candidates for option in self._options)
        per_device = 1 + sum(bool(option.shares) + len(option.rules) for option in self._options) // 8
        steps.spend(len(self._options) + self.devices.bit_count() * per_device)
        self.packed = PackedSupply(problem, self._candidates)
        derived = [each for option in self._options for each in option.derived]
        tables = dict.fromkeys([*(rule.values for rule in problem.rules), *(values for _, values in derived)])
        self._attributes = {values: Attribute(values) for values in tables}
        self.attributes = [self._attributes[rule.values] for rule in problem.rules]
        """By constraint. Where requests see different values, it has them all, and is good for bounds only."""
        self.derived = {rule for rule, _ in derived}
        """Those constraints."""
        self._kinds: dict[Hashable, Kind] = {}
        self._unaffordable: dict[Hashable, int] = {}
        # Admin access is kept from its own claim's picks, and may keep ordinary requests of later claims from its own.
        self._circles: dict[int, tuple[int, int]] = {}
        with_admin = {need.claim for need in problem.needs if any(option.admin for option in need.options)}
        circles = ORDINARY
        for claim in dict.fromkeys(need.claim for need in problem.needs):
            own = 1 << circles.bit_length() if claim in with_admin else 0
            circles |= own
            self._circles[claim] = ORDINARY | own if problem.admin_yields else circles, own

    def tasks(self) -> tuple[Task, ...]:
        return tuple(
            tuple(self.way(claim, option, index) for index, option in enumerate(options) if option.size)
            for claim, options in self.problem.needs
        )

    def way(self, claim: int, option: Option, index: int) -> Way:
        rules = self.problem.rules
        own = [(rule, self.attribute(option, rule)) for rule in option.rules]
        distinct = tuple(each for each in own if rules[each[0]].distinct)
        kind = self._kind(self._circles[claim][option.admin], distinct, not option.admin, option.shares)
        mask = option.candidates & ~option.raising & ~kind.refused
        mask &= -1 if option.everything is None else option.everything
        for _, attribute in own:
            mask &= attribute.devices(attribute.domain)
        matches = tuple((rule, self.attributes[rule].domain, each) for rule, each in own if not rules[rule].distinct)
        return Way(mask, option.size, kind, matches, index)

    def attribute(self, option: Option, rule: int) -> Attribute:
        """A constraint's attribute as one request sees it."""
        return self._attributes[self.problem.values(option, rule)] if option.derived else self.attributes[rule]

    def glance(self, claim: int, option: Option) -> Way:
        """The search comes to one of the option's raising devices, which must only be free."""
        # One that nobody can pick stays free whatever happens. It is on no card, so packing would overlook it.
        devices = option.raising & ~self._candidates or option.raising
        return Way(devices, 1, self.free_kind(self._circles[claim][option.admin]), (), 0)

    def free_kind(self, circles: int) -> Kind:
        return self._kind(circles, (), False, ())

    def unaffordable(self, kind: Kind, card: Card, supply: int, paid: int) -> int:
        if not (devices := kind.costly & card.devices):
            return 0
        key = kind, card, supply & card.bits, paid & devices
        if (found := self._unaffordable.get(key)) is None:
            self.steps.spend(1 + devices.bit_count() // 8)
            guards = card.guards
            found = self._unaffordable[key] = union(
                [1 << each for each in members(devices) if supply - kind.cost(each, supply, paid) & guards != guards]
            )
        return found

    @cached_property
    def twins(self) -> dict[int, int]:
        """By device, those that nothing in the problem tells from it for as long as none of them is picked."""
        masks = [
            mask
            for option in self._options
            for mask in (option.candidates, option.raising, option.underivable, option.everything or 0)
        ]
        attributes, memberships = list(self._attributes.values()), self.packed.memberships
        kinds = [kind for kind in dict.fromkeys(self._kinds.values()) if kind.costly]
        masks += (self.shareable, *(kind.refused for kind in self._kinds.values()))
        # How far `All` gets before a constraint refuses it depends on which of its devices are left.
        masks += (
            1 << each for each in members(union(option.everything or 0 for option in self._options if option.rules))
        )
        self.steps.spend(self.devices.bit_count() * (2 + len(attributes) + len(kinds)) // 8)
        twins: dict[int, int] = {}
        for part in refined(self.devices, masks):
            alike: dict[Hashable, int] = defaultdict(int)
            for device in members(part & self._candidates):
                costs = [(kind.costs.get(device), kind.entry_costs.get(device)) for kind in kinds]
                alike[(*costs, memberships.get(device), *[each.values[device] for each in attributes])] |= 1 << device
            twins |= {device: group for group in alike.values() for device in members(group)}
        return twins

    def _kind(
        self, circles: int, distinct: tuple[tuple[int, Attribute], ...], pays: bool, shares: tuple[Draws, ...]
    ) -> Kind:
        counters, groups = (self.problem.draws, self.problem.groups) if pays else ((), ())
        key = circles, distinct, bool(counters or groups), (shares := shares if pays else ())
        if key in self._kinds:
            return self._kinds[key]
        costs, entry_costs, refused = {}, {}, 0
        values = [(rule, attribute.values) for rule, attribute in distinct]
        memberships = self.packed.memberships if groups else {}
        for device in members(self._candidates if distinct or counters or groups or shares else 0):
            own = self.packed.cost(self.packed.values_drawn(values, device) + (shares[device] if shares else ()))
            entry = self.packed.cost(counters[device]) if counters else 0
            if own is None or entry is None or (groups and not all(each for _, each in groups[device])):
                refused |= 1 << device
            elif entry and self.shareable >> device & 1:
                costs[device], entry_costs[device] = own, entry
            elif own or entry or device in memberships:
                costs[device] = own + entry
        plain = tuple(rule for rule, _ in distinct if rule not in self.derived)
        kind = self._kinds[key] = Kind(circles, plain, costs, refused)
        kind.entry_costs, kind.memberships = entry_costs, memberships
        kind.derived = {rule: attribute for rule, attribute in distinct if rule in self.derived}
        return kind
