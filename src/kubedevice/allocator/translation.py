"""Reduces a demand on one node to a Problem."""

from collections import Counter
from functools import reduce
from operator import or_

from kubedevice.allocator.attributes import Column, attribute_of, outcomes
from kubedevice.allocator.barriers import FEATURE_GATE, INVALID_POOL, Barrier, gate_is_off
from kubedevice.allocator.capacity import CapacityError
from kubedevice.allocator.demand import Alternative, Demand
from kubedevice.allocator.problem import Draws, Need, Option, Problem, Rule, members
from kubedevice.allocator.views import NodeView, Trouble
from kubedevice.model.claims import MAX_RESULTS
from kubedevice.model.releases import LIST_ATTRIBUTES


class AllocationError(Exception):
    """kube-scheduler would fail on this claim, and try the pod on no other node."""

    def __init__(self, claim: int, code: str, cause: str, expression: str = "") -> None:
        super().__init__(cause)
        self.claim = claim
        self.code = code
        self.expression = expression
        """The selector at fault, if one is."""


def translate(demand: Demand, view: NodeView) -> Problem:
    """Raises AllocationError for what Kubernetes finds before it searches."""
    return Translation(demand, view).problem()


def device_error(demand: Demand, claim: int, alternative: Alternative, view: NodeView, number: int) -> AllocationError:
    """Why the search failed when it came to this device."""
    indexed, position = view.place(number)
    device = f"{indexed.pool}/{indexed.spec.devices[position].name}"
    where = f"(request {alternative.name}, device {device})"
    if view.fatal >> number & 1:
        return AllocationError(claim, INVALID_POOL, next(t.cause for t in view.troubles if t.pool is indexed.pool))
    gated_list = f"the device has a list attribute, but {gate_is_off(LIST_ATTRIBUTES)} {where}"
    if alternative.selections and indexed.unreadable >> position & 1:
        return AllocationError(claim, FEATURE_GATE, gated_list)
    of_class = len(alternative.device_class.spec.selectors)
    for index, selection in enumerate(alternative.selections):
        if isinstance(error := selection.outcome(indexed, position), str):
            owner = f"class {alternative.device_class.name}: selector #{index}"
            owner = owner if index < of_class else f"selector #{index - of_class}"
            cause = f"{owner}: CEL runtime error: {error} {where}"
            return AllocationError(claim, "selector-error", cause, selection.expression)
    try:
        alternative.take(indexed, position)
    except CapacityError as unworkable:
        return AllocationError(claim, "capacity", f"{unworkable} {where}")
    for rule in alternative.rules:
        name, source = attribute_of(demand.constraints[rule]), demand.source(alternative, rule)
        column = view.attribute(demand.constraints[rule], demand.sources[rule]).by_source[source]
        if column.failing >> number & 1:
            if not isinstance(outcome := outcomes(source, name, indexed)[position], str):
                return AllocationError(claim, FEATURE_GATE, gated_list)
            cause = f"derived attribute {name}: CEL runtime error: {outcome} {where}"
            return AllocationError(claim, "derived-attribute", cause)
        if not column.present >> number & 1:
            break
    cause = f"cannot add device {device} because a claim constraint would not be satisfied"
    return AllocationError(claim, "constraint", f"request {alternative.name}: {cause}")


def node_refusal(demand: Demand, view: NodeView) -> Barrier | None:
    """What rules out the whole node, in the releases where `All` and a pool in trouble are no error for the pod."""
    if view.troubles and view.configuration.release.refuses_node_for_all:
        for each in (each for _, group in demand.requests for each in group if each.wants_all):
            return Barrier(view.troubles[0].code, _all_but(each, view.troubles[0]), (1 << view.size) - 1)
    return None


def _all_but(alternative: Alternative, trouble: Trouble) -> str:
    return f"request {alternative.name}: asks for all devices, but {trouble.cause}"


class Translation:
    """Builds the Problem for a demand on one node, and remembers which supply stands for which capacity."""

    def __init__(self, demand: Demand, view: NodeView) -> None:
        self._demand, self._view = demand, view
        self.attributes = [view.attribute(*each) for each in zip(demand.constraints, demand.sources, strict=True)]
        self._supply = [left for pool in view.counter_pools for left in pool.counters.left]
        self._draws, self._groups = view.draws, view.groups
        self._free = ~view.held_whole()
        self._affordable = ~self._blocked_by_overdraft() if self._supply and min(self._supply) < 0 else -1
        self._by_request = self._oversized = 0
        for indexed, first in view.slices if view.counter_pools else ():
            self._by_request |= sum([1 << n for n, own in enumerate(indexed.counters.by_request, first) if own])
            self._oversized |= indexed.counters.oversized << first
            self._affordable &= ~(indexed.counters.off_policy << first)
        self._is_refused = False
        """Whether the scheduler has given up on the node, so that it finds no further error."""
        self.capacities: dict[tuple[int, str], int] = {}
        """The index into the problem's supply, by device and name. The counters come before these."""
        if self._groups:
            left = [each.open_groups() for each in view.grouped_sets]
            self._groups = tuple(tuple([(n, mask & left[n]) for n, mask in own]) for own in self._groups)
        if self._draws and (paid_for := view.in_use() & view.shareable):
            self._draws = tuple(() if paid_for >> number & 1 else each for number, each in enumerate(self._draws))
            self._groups = tuple(() if paid_for >> number & 1 else each for number, each in enumerate(self._groups))
            self._affordable |= paid_for & ~self._by_request

    def problem(self) -> Problem:
        demand, view = self._demand, self._view
        if demand.gated:
            raise AllocationError(demand.gated[0], FEATURE_GATE, demand.gated[1])
        needs: list[Need] = []
        for claim, alternatives in demand.requests:
            was_refused = self._is_refused
            need = Need(claim, tuple([self._option(claim, each) for each in alternatives]))
            if self._is_refused and not was_refused:
                _check_size(needs)
            needs.append(need)
        if self._is_refused:
            needs = [
                Need(claim, tuple(each._replace(candidates=0, raising=0, underivable=0) for each in options))
                for claim, options in needs
            ]
        else:
            _check_size(needs)
        rules = [self._rule(index, needs) for index in range(len(demand.constraints))]
        yields = view.configuration.release.admin_access_yields and demand.has_admin_access
        return Problem(
            tuple(needs), tuple(rules), tuple(self._supply), self._draws, view.shareable, self._groups, yields
        )

    def column(self, alternative: Alternative, rule: int) -> Column:
        """A constraint's values as one request sees them."""
        return self.attributes[rule].by_source[self._demand.source(alternative, rule)]

    def _rule(self, index: int, needs: list[Need]) -> Rule:
        """Where requests see different values on one device, it also gives each of the needs its own."""
        is_distinct = bool(self._demand.constraints[index].distinct_attribute)
        columns = self.attributes[index].by_source
        if len(columns) == 1 and not self.attributes[index].has_gated_lists:
            return Rule(is_distinct, next(iter(columns.values())).values)
        seen: dict[tuple[int, int], tuple[int, ...]] = {}
        merged: dict[int, int] = {}
        agree = True
        for position, (need, (_, alternatives)) in enumerate(zip(needs, self._demand.requests, strict=True)):
            for number, (option, alternative) in enumerate(zip(need.options, alternatives, strict=True)):
                if index in option.rules:
                    values = seen[position, number] = self._values(index, position, self.column(alternative, index))
                    for device in members(option.candidates):
                        agree &= merged.setdefault(device, values[device]) == values[device]
        if agree:  # as when a GPU and a NIC each derive a NUMA node in their own way
            return Rule(is_distinct, tuple([merged.get(device, 0) for device in range(self._view.size)]))
        for (position, number), values in seen.items():
            options = list(needs[position].options)
            options[number] = options[number]._replace(derived=(*options[number].derived, (index, values)))
            needs[position] = needs[position]._replace(options=tuple(options))
        by_device = zip(*seen.values(), strict=True)
        return Rule(is_distinct, tuple([reduce(or_, own) for own in by_device]))

    def _values(self, rule: int, position: int, column: Column) -> tuple[int, ...]:
        """The values for the need at that position, such that a gated list passes only as the first pick."""
        attribute, values = self.attributes[rule], column.values
        count = len(attribute.numbered)
        if not attribute.has_gated_lists:
            return values
        if self._demand.constraints[rule].match_attribute:  # two shares of one such device do not match either
            return tuple([each << position * count if column.gated >> n & 1 else each for n, each in enumerate(values)])
        # Each possible pick gets one more value, of its own. A gated list also has those of all picks before it.
        own = [1 << count + position * len(values) + n for n in range(len(values))]
        marks = [2 * bit - (1 << count) if column.gated >> n & 1 else bit for n, bit in enumerate(own)]
        return tuple([each and each | mark for each, mark in zip(values, marks, strict=True)])

    def _option(self, claim: int, alternative: Alternative) -> Option:
        view, admin, rules = self._view, alternative.admin, alternative.rules
        fit = alternative.fit(view)
        suitable, failing = fit.large_enough & view.reachable & ~view.passed_over, fit.failing & ~view.passed_over
        available = self._free & self._affordable
        if admin:
            available = ~self._oversized if alternative.takes_shares else -1
        candidates = suitable & fit.tolerated & available & ~view.barred
        sharing = 0 if admin else candidates & (view.shareable | self._by_request)
        shares = self._shares(alternative, sharing) if sharing else ()
        if alternative.wants_all:
            self._check_whole_list(claim, alternative, failing)
            return Option(candidates, suitable.bit_count(), suitable, 0, admin, rules, shares)
        underivable = 0
        for rule in rules:
            column = self.column(alternative, rule)
            underivable |= candidates & column.failing
            candidates &= column.present
        raising = failing & (-1 if admin else self._free) | view.fatal
        size = alternative.request_spec.count
        return Option(candidates | underivable, size, None, raising, admin, rules, shares, (), underivable)

    def _check_whole_list(self, claim: int, alternative: Alternative, failing: int) -> None:
        view = self._view
        if self._is_refused:
            return
        if failing := failing & (1 << (view.troubles[0].first if view.troubles else view.size)) - 1:
            raise device_error(self._demand, claim, alternative, view, next(members(failing)))
        if view.troubles and not view.configuration.release.refuses_node_for_all:
            raise AllocationError(claim, view.troubles[0].code, _all_but(alternative, view.troubles[0]))
        self._is_refused = bool(view.troubles)

    def _shares(self, alternative: Alternative, devices: int) -> tuple[Draws, ...]:
        shares: list[Draws] = [()] * self._view.size
        for number in members(devices):
            indexed, position = self._view.place(number)
            pool, device, take = indexed.pool, indexed.spec.devices[position], alternative.take(indexed, position)
            assert take
            draws = [(self._view.counter_starts[pool] + index, each.nanos) for index, each in take.counters.items()]
            for name, amount in take.capacity.items():
                if (number, name) not in self.capacities:
                    self.capacities[number, name] = len(self._supply)
                    used = pool.uses[device.name].consumed.get(name, 0) if device.name in pool.uses else 0
                    self._supply.append(device.capacity[name].value.nanos - used)
                draws.append((self.capacities[number, name], amount.nanos))
            shares[number] = tuple(draws)
        return tuple(shares)

    def _blocked_by_overdraft(self) -> int:
        """An overdrawn counter stops every device that consumes counters in its scope: its slice, or else its pool."""
        blocked = 0
        for indexed, first in self._view.slices:
            left = indexed.pool.counters.left
            if any(left[counter] < 0 for counter in indexed.counters.own or range(len(left))):
                blocked |= sum(1 << n for n, each in enumerate(indexed.spec.devices, first) if each.consumes_counters)
        return blocked


def _check_size(needs: list[Need]) -> None:
    least: Counter[int] = Counter()
    for claim, options in needs:
        least[claim] += min(option.size for option in options)
    for claim, count in least.items():
        if count > MAX_RESULTS:
            cause = f"number of requested devices {count} exceeds the claim limit of {MAX_RESULTS}"
            raise AllocationError(claim, "claim-limit", cause)
