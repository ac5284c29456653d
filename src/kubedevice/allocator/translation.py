"""Reduces a demand on one node to a Problem."""

from collections import Counter

from kubedevice.allocator.capacity import consumption
from kubedevice.allocator.demand import Alternative, Demand
from kubedevice.allocator.problem import Draws, Need, Option, Problem, Rule, members
from kubedevice.allocator.views import NodeView
from kubedevice.model.claims import MAX_RESULTS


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


def device_error(claim: int, alternative: Alternative, view: NodeView, number: int) -> AllocationError:
    """Why the search failed when it came to this device."""
    indexed, position = view.place(number)
    device = f"{indexed.pool}/{indexed.spec.devices[position].name}"
    if indexed.pool.flaw:
        return AllocationError(claim, "invalid-pool", f"pool {indexed.pool} is invalid: {indexed.pool.flaw}")
    of_class = len(alternative.device_class.spec.selectors)
    for index, selection in enumerate(alternative.selections):
        if isinstance(error := selection.outcome(indexed, position), str):
            owner = f"class {alternative.device_class.name}: selector #{index}"
            owner = owner if index < of_class else f"selector #{index - of_class}"
            cause = f"{owner}: CEL runtime error: {error} (request {alternative.name}, device {device})"
            return AllocationError(claim, "selector-error", cause, selection.expression)
    cause = f"cannot add device {device} because a claim constraint would not be satisfied"
    return AllocationError(claim, "constraint", f"request {alternative.name}: {cause}")


class Translation:
    """Builds the Problem for a demand on one node, and remembers which supply stands for which capacity."""

    def __init__(self, demand: Demand, view: NodeView) -> None:
        self._demand, self._view = demand, view
        self._values = [view.values(each.match_attribute or each.distinct_attribute) for each in demand.constraints]
        self._supply = [left for pool in view.counter_pools for left in pool.counters_left]
        self._draws = view.draws
        self._free = ~view.held_whole()
        self._affordable = ~self._blocked_by_overdraft() if self._supply and min(self._supply) < 0 else -1
        self.capacities: dict[tuple[int, str], int] = {}
        """The index into the problem's supply, by device and name. The counters come before these."""
        if self._draws and (paid_for := view.in_use() & view.shareable):
            self._draws = tuple(() if paid_for >> number & 1 else each for number, each in enumerate(self._draws))
            self._affordable |= paid_for

    def problem(self) -> Problem:
        needs = [
            Need(claim, tuple([self._option(claim, each) for each in alternatives]))
            for claim, alternatives in self._demand.requests
        ]
        _check_size(needs)
        rules = [
            Rule(bool(constraint.distinct_attribute), values)
            for constraint, (values, _) in zip(self._demand.constraints, self._values, strict=True)
        ]
        return Problem(tuple(needs), tuple(rules), tuple(self._supply), self._draws, self._view.shareable)

    def _option(self, claim: int, alternative: Alternative) -> Option:
        view, admin = self._view, alternative.admin
        fit = alternative.fit(view)
        suitable = fit.large_enough & view.reachable & ~view.in_flawed_pool
        candidates = suitable & fit.tolerated & (-1 if admin else self._free & self._affordable)
        shares = self._shares(alternative, candidates) if candidates & view.shareable and not admin else ()
        if alternative.wants_all:
            self._check_whole_list(claim, alternative, fit.failing)
            return Option(candidates, suitable.bit_count(), suitable, 0, admin, alternative.rules, shares)
        for rule in alternative.rules:
            candidates &= self._values[rule][1]
        raising = fit.failing & (-1 if admin else self._free) | view.in_flawed_pool
        return Option(candidates, alternative.request_spec.count, None, raising, admin, alternative.rules, shares)

    def _check_whole_list(self, claim: int, alternative: Alternative, failing: int) -> None:
        for pool in self._view.pools:
            if pool.flaw or not pool.complete:
                state = f"is invalid: {pool.flaw}" if pool.flaw else "is incomplete"
                cause = f"request {alternative.name}: asks for all devices, but pool {pool} {state}"
                raise AllocationError(claim, "invalid-pool" if pool.flaw else "incomplete-pool", cause)
        if failing:
            raise device_error(claim, alternative, self._view, next(members(failing)))

    def _shares(self, alternative: Alternative, candidates: int) -> tuple[Draws, ...]:
        shares: list[Draws] = [()] * self._view.size
        for number in members(candidates & self._view.shareable):
            pool, device = self._view.device(number)
            draws = []
            for name, amount in (consumption(pool.driver, device, alternative.capacity) or {}).items():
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
            left = indexed.pool.counters_left
            if any(left[counter] < 0 for counter in indexed.own_counters or range(len(left))):
                blocked |= sum(1 << number for number, draws in enumerate(indexed.draws, first) if draws)
        return blocked


def _check_size(needs: list[Need]) -> None:
    least: Counter[int] = Counter()
    for claim, options in needs:
        least[claim] += min(option.size for option in options)
    for claim, count in least.items():
        if count > MAX_RESULTS:
            cause = f"number of requested devices {count} exceeds the claim limit of {MAX_RESULTS}"
            raise AllocationError(claim, "claim-limit", cause)
