"""Groups the nodes by what stops a pod on each, nearest miss first."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.allocator.demand import MissingClass
from kubedevice.allocator.explain import Miss, conditions, find_miss
from kubedevice.allocator.explain.funnel import Stage
from kubedevice.allocator.explain.shortfall import Shortfall
from kubedevice.allocator.problem import members
from kubedevice.allocator.selection import in_turn
from kubedevice.allocator.translate import AllocationError
from kubedevice.model.core import Pod
from kubedevice.model.phrases import some
from kubedevice.placement.claims import EXTENDED_RESOURCES
from kubedevice.placement.outcome import Outcome
from kubedevice.placement.planning import Planner
from kubedevice.placement.shape import OUT_OF_STEPS, Offer, Shape, shape_key, wants_of
from kubedevice.placement.why.changes import claim_ladders, class_changes, request_removals, selector_repairs
from kubedevice.placement.why.draft import Change, Draft
from kubedevice.placement.why.fixes import MOST_FIXES, Fix, Workshop
from kubedevice.placement.why.holders import Holder, device_holders, resource_holders
from kubedevice.placement.why.pools import pool_reasons
from kubedevice.placement.why.reason import Reason
from kubedevice.placement.why.refusals import Refusal, refusals

_REASONS_WITH_FIXES = 4
_MOST_FUNNELS = 3
_EXHAUSTIBLE = (
    "budget",
    "in-use",
    "capacity-in-use",
    "counters",
    "constraint",
    "competing-requests",
    "node-resource",
    "device-plugin",
)


class _NodeMiss(NamedTuple):
    name: str
    refusals: list[Refusal]
    devices: Miss | None

    @property
    def cause(self) -> Refusal | Miss:
        """That a node has no such devices says more than that it is tainted as well."""
        if self.devices and (not self.refusals or self.devices.stage <= Stage.CLASS):
            return self.devices
        return self.refusals[0]

    @property
    def distance(self) -> tuple[int, ...]:
        stages, missing = self.devices.distance if self.devices else (0, 0)
        is_unfit = self.devices is not None and self.devices.stage < Stage.TAINTS
        obstacles = len(self.refusals) + bool(self.devices)
        lacks_resource = any(each.code == "device-plugin" and not each.resource for each in self.refusals)
        lacking = sum(each.missing for each in self.refusals)
        return stages * is_unfit, lacks_resource, obstacles, bool(self.refusals), missing, stages, lacking


class Explainer:
    def __init__(self, planner: Planner, thorough: bool = True) -> None:
        """Unless `thorough`, it neither names holders nor looks for fixes."""
        self._planner = planner
        self._thorough = thorough
        self._known: dict[Hashable, tuple[Reason, ...]] = {}
        self._version = -1

    def reasons(self, pod: Pod, outcome: Outcome) -> tuple[Reason, ...]:
        """For a pod that the planner has just failed to place."""
        if outcome.code in ("missing-claim", "claim-deleted", "claim-full"):
            return (Reason(outcome.code, outcome.message),)
        if self._version != self._planner.placer.version:
            self._known, self._version = {}, self._planner.placer.version
        draft = Draft.of(pod.spec, self._planner.claims_of(pod))
        allocated = tuple(claim.key for claim in draft.claims if claim.status.allocation)
        key = shape_key(pod.spec, wants_of(draft.claims)), draft.entries, allocated, pod.spec.scheduling_gates
        if key not in self._known:
            self._known[key] = tuple(_Inquiry(self._planner, draft, self._thorough).reasons(outcome))
        return self._known[key]

    def limit(self, pod: Pod, outcome: Outcome) -> Reason:
        """What has run out, as opposed to what always kept the pod off some nodes."""
        reasons = self.reasons(pod, outcome)
        return next((each for each in reasons if each.code in _EXHAUSTIBLE), reasons[0])


class _Inquiry:
    def __init__(self, planner: Planner, draft: Draft, thorough: bool) -> None:
        self._planner, self._placer, self._draft = planner, planner.placer, draft
        self._thorough = thorough

    def reasons(self, outcome: Outcome) -> Iterator[Reason]:
        if outcome.code == "scheduling-gates":
            lift = Change(
                "remove the scheduling gates", lambda d: d._replace(spec=replace(d.spec, scheduling_gates=()))
            )
            fixes = self._fixes_anywhere([[lift]])
            yield Reason(outcome.code, outcome.message, fixes=fixes)
            if fixes or not self._thorough:
                return
            # What follows is for when the gates are gone.
            self._draft = lift.apply(self._draft)
        try:
            shape = self._draft.shape(self._placer)
        except MissingClass as missing:
            known = sorted(self._placer.inventory.classes)
            details = (f"the device classes are {some(known, 8)}" if known else "there is no device class",)
            fixes = self._fixes_anywhere(list(class_changes(self._draft, missing.name, known)))
            yield Reason("missing-class", str(missing), fixes=fixes, details=details)
            return
        if not self._placer.left:
            yield Reason("no-nodes", "there are no nodes")
        else:
            yield from list(self._errors(shape)) or self._by_node(shape)

    def _claim_names(self, count: int) -> list[str]:
        return [*self._draft.entries[: len(self._draft.pending)], EXTENDED_RESOURCES][:count]

    def _fixes_anywhere(self, ladders: Sequence[list[Change]]) -> tuple[str, ...]:
        return tuple(map(_fix_text, Workshop(self._draft, self._placer).single(ladders))) if self._thorough else ()

    def _errors(self, shape: Shape) -> Iterator[Reason]:
        groups: dict[tuple[str, str], list[tuple[str, AllocationError]]] = defaultdict(list)
        for name in sorted(shape.widest_demand.risky_nodes):
            try:
                shape.try_node(name, self._placer.left[name], self._placer.budget)
            except AllocationError as error:
                groups[error.code, error.expression].append((name, error))
        for (code, expression), found in groups.items():
            first = found[0][1]
            message = f"claim {self._claim_names(first.claim + 1)[-1]}: {first}"
            fixes: tuple[str, ...] = ()
            if expression:
                seen = _devices_shown(shape, expression)
                message += f"; {absent}" if (absent := conditions.describe_absence(expression, seen)) else ""
                fixes = self._fixes_anywhere(list(selector_repairs(expression, seen)))
            details = ("an error on one node stops the pod, even if another node fits",)
            yield Reason(code, message, tuple(name for name, _ in found), fixes, details)

    def _by_node(self, shape: Shape) -> Iterator[Reason]:
        misses, undecided = [], []
        for name, left in self._placer.left.items():
            devices = None
            # The scheduler never gets as far as the devices of a node that it refuses, so errors there do not count.
            with suppress(AllocationError):
                answer = shape.try_devices(name, left, self._placer.budget)
                if answer == OUT_OF_STEPS and not shape.refusal(name, left):
                    undecided.append(name)
                elif answer != OUT_OF_STEPS and not isinstance(answer, Offer):
                    devices = find_miss(shape.demand_for(left)[0], self._placer.inventory.view(name))
            refused = list(refusals(self._draft, shape, self._placer, name)) if shape.refusal(name, left) else []
            if devices or refused:
                misses.append(_NodeMiss(name, refused, devices))
        if undecided:
            message = f"the search was not over after {self._placer.budget} steps; a larger --budget may decide it"
            yield Reason("budget", message, tuple(sorted(undecided)))
        groups: dict[Hashable, list[_NodeMiss]] = defaultdict(list)
        for miss in sorted(misses, key=lambda each: (each.distance, each.name)):
            groups[miss.cause.code, miss.cause.topic].append(miss)
        for rank, group in enumerate(groups.values()):
            yield self._group_reason(_nearest_values_first(group), self._thorough and rank < _REASONS_WITH_FIXES)
        yield from pool_reasons(miss.devices for group in groups.values() for miss in group if miss.devices)

    def _group_reason(self, group: list[_NodeMiss], with_fixes: bool) -> Reason:
        nearest, cause = group[0], group[0].cause
        details = [f"also: {each.message}" for each in nearest.refusals if each is not cause]
        holders: list[Holder] = []
        message = cause.message if isinstance(cause, Refusal) else ""
        if miss := nearest.devices:
            names = self._claim_names(len(miss.survey.demand.claims))
            holders = list(device_holders(self._planner, self._draft, miss))
            if miss is cause:
                message = miss.describe(names, [each.devices for each in group])
                details[:0] = miss.survey.lines(names, miss.needs[:_MOST_FUNNELS]) if miss.survey.view.size else ()
            else:
                details.append(f"also: {miss.describe(names, [miss])}")
        blamed = holders if miss is cause and miss and miss.stage >= Stage.FREE else []
        for refusal in (each for each in nearest.refusals if each.resource):
            found = list(resource_holders(self._planner, nearest.name, refusal.resource))
            holders, blamed = holders + found, found if refusal is cause else blamed
        blamed = blamed if self._thorough else []
        message += f"; {some([text for text, _ in blamed], 2)}" if blamed else ""
        details += [some([text for text, _ in blamed[2:]], 6)] if blamed[2:] else []
        fixes = self._fixes(nearest, [change for _, change in holders]) if with_fixes else ()
        return Reason(cause.code, message, tuple(each.name for each in group), fixes, tuple(details))

    def _fixes(self, nearest: _NodeMiss, releases: list[Change]) -> tuple[str, ...]:
        workshop = Workshop(self._draft, self._placer, nearest.name)
        ladders, removals = [each.ladder for each in nearest.refusals], []
        if miss := nearest.devices:
            names = self._claim_names(len(miss.survey.demand.claims))
            ladders += claim_ladders(self._draft, miss, names)
            removals = list(request_removals(self._draft, miss, names))
        by_release = [[change] for change in releases]
        edits = workshop.single(ladders) or workshop.together(ladders)
        found = edits + workshop.together(by_release)
        found = found or workshop.together(ladders + by_release) + workshop.single(removals)
        return tuple(map(_fix_text, found[:MOST_FIXES]))


def _nearest_values_first(group: list[_NodeMiss]) -> list[_NodeMiss]:
    """Of the nodes whose GPUs are all too small, those with the largest came nearest."""
    offers = {
        each.name: found for each in group if isinstance(each.cause, Shortfall) and (found := each.cause.best_offer())
    }
    upward = any(more_is_better for _, more_is_better in offers.values())
    known = sorted(
        (each for each in group if each.name in offers), key=lambda each: offers[each.name][0], reverse=upward
    )
    return sorted(known + [each for each in group if each.name not in offers], key=lambda each: each.distance)


def _fix_text(fix: Fix) -> str:
    changes, node_name = fix
    return f"{', and '.join(change.text for change in changes)} (fits on {node_name})"


def _devices_shown(shape: Shape, expression: str) -> conditions.Seen:
    """Those that get as far as the selector."""
    demand = shape.widest_demand
    chains = (each.selections for _, alternatives in demand.requests for each in alternatives)
    chain = next(each for each in chains if expression in [selection.expression for selection in each])
    earlier = chain[: [selection.expression for selection in chain].index(expression)]
    return [
        (shelf.spec.driver, shelf.spec.devices[position])
        for shelf in demand.inventory.shelves
        for position in members(in_turn(earlier, shelf)[0])
    ]
