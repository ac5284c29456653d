"""Warns of a pod that fits, but whose devices kube-scheduler will not find in the ten seconds that it allows."""

from collections.abc import Iterator
from functools import lru_cache, partial

from msgspec.structs import replace

from kubedevice import cel
from kubedevice.allocator import (
    SCHEDULER_STEP_LIMIT,
    Alternative,
    NodeView,
    Problem,
    members,
    scheduler_steps,
    translate,
)
from kubedevice.allocator.explain import selectors
from kubedevice.model.claims import DeviceClaim, RequestSpec
from kubedevice.model.core import Pod
from kubedevice.model.releases import Release
from kubedevice.model.slices import CelSelector, Selector
from kubedevice.scheduling.candidate import Candidate, Change, FixKind, changed
from kubedevice.scheduling.claims import EXTENDED_RESOURCES
from kubedevice.scheduling.framework import Framework
from kubedevice.scheduling.outcome import NodeFit, Outcome
from kubedevice.simulation.reason import Reason

# Advice must hold on a slower machine too.
_SAFE_STEPS = SCHEDULER_STEP_LIMIT // 20
_MOST_TRIES = 40


@lru_cache(maxsize=4096)
def _takes(problem: Problem, steps: int, ascending: bool) -> bool:
    return scheduler_steps(problem, steps, ascending=ascending) >= steps


class TimeoutAdvisor:
    """Finds the pods whose search would take kube-scheduler too long, and the edits that would make it quick."""

    def __init__(self, framework: Framework, release: Release) -> None:
        self._framework, self._snapshot = framework, framework.snapshot
        self._ascending = release.tries_each_device_set_once
        self._advice: dict[tuple[bytes, tuple[str, ...], Problem], tuple[Change, ...]] = {}

    def reason(self, pod: Pod, outcome: Outcome) -> Reason | None:
        """The warning for a pod that fits, if it needs one. Call it before the pod takes its devices."""
        fit = outcome.fit
        if fit is None:
            return None
        view = self._snapshot.inventory.view(outcome.node)
        if (2 * view.size) ** min(fit.demand.most_devices, 32) < SCHEDULER_STEP_LIMIT:
            return None
        if not _takes(problem := translate(fit.demand, view), SCHEDULER_STEP_LIMIT, self._ascending):
            return None
        candidate = Candidate.of(
            pod, {name: each for name, each in outcome.claims.items() if name != EXTENDED_RESOURCES}
        )
        key = self._framework.signature(pod, candidate.claims), candidate.entries, problem
        if key not in self._advice:
            self._advice[key] = tuple(self._remedies(candidate, fit, view, problem))
        message = (
            "the devices exist, but kube-scheduler will probably time out before it finds them: "
            f"its depth-first search takes more than {SCHEDULER_STEP_LIMIT:,} steps"
        )
        return Reason("scheduler-timeout", message, (outcome.node,), tuple(each.text for each in self._advice[key]))

    def _remedies(self, candidate: Candidate, fit: NodeFit, view: NodeView, problem: Problem) -> Iterator[Change]:
        for kind in (_orders(candidate, fit, problem), _selectors(candidate, fit, view, problem)):
            tried = (change for change, _ in zip(kind, range(_MOST_TRIES), strict=False))
            if found := next((each for each in tried if self._is_quick(each.apply(candidate), view)), None):
                yield found

    def _is_quick(self, candidate: Candidate, view: NodeView) -> bool:
        if not self._framework.node_for(candidate, view.node.name):
            return False
        demand = self._framework.pod_info(candidate).devices.demand_on(self._snapshot.nodes[view.node.name])[0]
        return not _takes(translate(demand, view), _SAFE_STEPS, self._ascending)


def _orders(candidate: Candidate, fit: NodeFit, problem: Problem) -> Iterator[Change]:
    """Scarcest first; those under one constraint side by side; reversed; then each in turn to the front."""
    needs = [index for index, need in enumerate(problem.needs) if need.claim < len(candidate.pending)]
    chosen = [need.options[choice.option] for need, choice in zip(problem.needs, fit.solution.choices, strict=True)]
    by_scarcity = sorted(needs, key=lambda need: chosen[need].candidates.bit_count() / max(1, chosen[need].size))
    by_rule = partial(sorted, key=lambda need: chosen[need].rules or (len(problem.rules),))
    by_size = sorted(needs, key=lambda need: -chosen[need].size)
    fronts = ([need, *(each for each in needs if each != need)] for need in reversed(needs))
    for order in (by_scarcity, by_rule(by_scarcity), by_rule(needs), by_size, needs[::-1], *fronts):
        if order != needs:
            yield _in_order(candidate, fit, order)


def _in_order(candidate: Candidate, fit: NodeFit, order: list[int]) -> Change:
    names: dict[int, list[str]] = {}
    for claim, alternatives in (fit.demand.requests[need] for need in order):
        names.setdefault(claim, []).append(alternatives[0].request)
    claims = [*names, *(index for index in range(len(candidate.claims)) if index not in names)]

    def sort(wanted: list[str], claim: DeviceClaim) -> DeviceClaim:
        return replace(claim, requests=tuple(sorted(claim.requests, key=lambda each: wanted.index(each.name))))

    def apply(candidate: Candidate) -> Candidate:
        for index, wanted in names.items():
            candidate = candidate.with_claim(index, partial(sort, wanted))
        return candidate._replace(claims=tuple(candidate.claims[index] for index in claims))

    steps = [
        f"order the requests of claim {candidate.entries[index]} as {', '.join(wanted)}"
        for index, wanted in names.items()
        if wanted != [each.name for each in candidate.pending[index].requests]
    ]
    if list(names) != sorted(names):
        steps.append(f"order the pod's resourceClaims as {', '.join(candidate.entries[index] for index in claims)}")
    return Change(", and ".join(steps), apply, FixKind.REORDER_REQUESTS)


def _selectors(candidate: Candidate, fit: NodeFit, view: NodeView, problem: Problem) -> Iterator[Change]:
    """Narrows requests to the values that their devices have in the solution: one request, or all on one attribute."""
    by_read: dict[cel.Read, list[tuple[int, Alternative, str]]] = {}
    for (claim, alternatives), need, choice in zip(
        fit.demand.requests, problem.needs, fit.solution.choices, strict=True
    ):
        picked = [(pool.driver, device) for pool, device in map(view.device, choice.devices)]
        others = [(p.driver, each) for p, each in map(view.device, members(need.options[choice.option].candidates))]
        for name in picked[0][1].attributes if claim < len(candidate.pending) else ():
            read = selectors.read_of("attributes", name, picked[0][0])
            values = selectors.values_of(read, picked)
            narrows = len(values) < len(selectors.values_of(read, others))
            if narrows and all(isinstance(each, str | int) for each in values):
                narrower = selectors.condition(
                    read, *(("==", values[0]) if len(values) == 1 else ("in", sorted(values, key=str)))
                )
                by_read.setdefault(read, []).append((claim, alternatives[choice.option], narrower))
    # An attribute with few values, such as a NUMA node, is more likely than a serial number to mean the same elsewhere.
    everything = [(indexed.spec.driver, each) for indexed, _ in view.slices for each in indexed.spec.devices]
    for read in sorted(by_read, key=lambda read: len(selectors.values_of(read, everything))):
        pins = by_read[read]
        yield from (_narrowed([pin]) for pin in pins[:4])
        if len(pins) > 1:
            yield _narrowed(pins)


def _narrowed(pins: list[tuple[int, Alternative, str]]) -> Change:
    def add(expression: str, request_spec: RequestSpec) -> RequestSpec:
        return replace(request_spec, selectors=(*request_spec.selectors, Selector(CelSelector(expression))))

    steps = [
        Change(
            f"add the selector `{expression}` to request {alternative.name}",
            partial(Candidate.with_request, index=claim, name=alternative.name, edit=partial(add, expression)),
            FixKind.NARROW_SELECTOR,
        )
        for claim, alternative, expression in pins
    ]
    return Change(", and ".join(each.text for each in steps), partial(changed, changes=steps), FixKind.NARROW_SELECTOR)
