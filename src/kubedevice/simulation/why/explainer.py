"""Puts what stops a pod into reasons."""

from collections.abc import Hashable, Iterator, Sequence

from kubedevice.allocator.demand import MissingClass
from kubedevice.allocator.explain.conditions import describe_failure
from kubedevice.allocator.explain.funnel import Stage
from kubedevice.cel import is_named
from kubedevice.model.core import Pod
from kubedevice.model.phrases import some
from kubedevice.scheduling.claims import EXTENDED_RESOURCES
from kubedevice.scheduling.outcome import Outcome
from kubedevice.scheduling.pod_info import PodInfo, shape_key, wants_of
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.simulation.planning import Planner
from kubedevice.simulation.why.candidate import Candidate
from kubedevice.simulation.why.fixes import find_fixes
from kubedevice.simulation.why.holders import holders_of
from kubedevice.simulation.why.obstacles import NodeMiss, devices_shown, errors, grouped, node_misses, nodes_to_try
from kubedevice.simulation.why.pools import pool_reasons
from kubedevice.simulation.why.proposals import LIFT_GATES
from kubedevice.simulation.why.reason import Reason
from kubedevice.simulation.why.refusals import Refusal

_REASONS_WITH_FIXES = 4
_MOST_FUNNELS = 3
_STOPS_POD = ("an error on one node stops the pod, even if another node fits",)
_RULES_OUT_NODE = ("in Kubernetes 1.30 an error rules out the node, even if another of its devices fits",)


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
        if self._version != self._planner.snapshot.version:
            self._known, self._version = {}, self._planner.snapshot.version
        candidate = Candidate.of(pod.spec, self._planner.claims_of(pod))
        if (key := likeness(candidate)) not in self._known:
            inquiry = Inquiry(self._planner.snapshot, candidate, self._planner if self._thorough else None)
            self._known[key] = tuple(inquiry.reasons(outcome))
        return self._known[key]


def likeness(candidate: Candidate) -> Hashable:
    """Candidates that agree in this have the same reasons."""
    allocated = tuple(claim.key for claim in candidate.claims if claim.status.allocation)
    return (
        shape_key(candidate.spec, wants_of(candidate.claims)),
        candidate.entries,
        allocated,
        candidate.spec.scheduling_gates,
    )


class Inquiry:
    def __init__(self, snapshot: Snapshot, candidate: Candidate, planner: Planner | None = None) -> None:
        """Holders and fixes take a planner."""
        self._planner, self._snapshot = planner, snapshot
        self._as_given = candidate
        self._candidate = LIFT_GATES.apply(candidate)

    def reasons(self, outcome: Outcome) -> Iterator[Reason]:
        if outcome.code == "scheduling-gates":
            yield Reason(outcome.code, outcome.message, fixes=self._fixes())
        try:
            shape = self._candidate.shape(self._snapshot)
        except MissingClass as missing:
            known = sorted(self._snapshot.inventory.classes)
            details = (f"the device classes are {some(known, 8)}" if known else "there is no device class",)
            yield Reason("missing-class", str(missing), fixes=self._fixes(), details=details)
            return
        if not self._snapshot.left:
            yield Reason("no-nodes", "there are no nodes")
        else:
            yield from (failures := list(self._errors(shape)))
            if all(each.details == _RULES_OUT_NODE for each in failures):
                yield from self._by_node(shape, {name for each in failures for name in each.nodes})

    def _fixes(self, group: Sequence[NodeMiss] = ()) -> tuple[str, ...]:
        return tuple(map(str, find_fixes(self._planner, self._as_given, group))) if self._planner else ()

    def _errors(self, shape: PodInfo) -> Iterator[Reason]:
        names = [*self._candidate.entries[: len(self._candidate.pending)], EXTENDED_RESOURCES]
        for rank, (error, nodes) in enumerate(errors(shape, self._snapshot)):
            hint = (
                describe_failure(error.expression, devices_shown(shape, error.expression)) if error.expression else ""
            )
            message = "; ".join(filter(None, [f"claim {names[error.claim]}: {error}", hint]))
            details = _RULES_OUT_NODE if is_named(error.expression) else _STOPS_POD
            yield Reason(error.code, message, nodes, () if rank else self._fixes(), details)

    def _by_node(self, shape: PodInfo, ruled_out: set[str]) -> Iterator[Reason]:
        names = [name for name in nodes_to_try(shape, self._snapshot) if name not in ruled_out]
        misses = node_misses(self._candidate, shape, self._snapshot, names)
        if len(misses) < len(names):
            return  # only its gates keep it from the others
        if undecided := sorted(each.name for each in misses if each.is_undecided):
            message = f"the search was not over after {self._snapshot.budget} steps; a larger --budget may decide it"
            yield Reason("budget", message, tuple(undecided))
        groups = grouped(misses)
        for rank, group in enumerate(groups):
            yield self._group_reason(group, self._fixes(group) if rank < _REASONS_WITH_FIXES else ())
        yield from pool_reasons(miss.devices for group in groups for miss in group if miss.devices)

    def _group_reason(self, group: list[NodeMiss], fixes: tuple[str, ...]) -> Reason:
        nearest, cause = group[0], group[0].cause
        details = [f"also: {each.message}" for each in nearest.refusals if each is not cause]
        miss, labels = nearest.devices, nearest.labels
        holders = holders_of(self._planner, self._candidate, nearest) if self._planner else {}
        if isinstance(cause, Refusal):
            message, blamed = cause.message, holders.get(cause.resource, []) if cause.resource else []
            details += [f"also: {miss.describe(labels, [miss])}"] if miss else []
        else:
            message = cause.describe(labels, [each.devices for each in group])
            blamed = holders.get("", []) if cause.stage >= Stage.FREE else []
            details[:0] = cause.survey.lines(labels, cause.needs[:_MOST_FUNNELS]) if cause.survey.view.size else ()
        message += f"; {some([text for text, _ in blamed], 2)}" if blamed else ""
        details += [some([text for text, _ in blamed[2:]], 6)] if blamed[2:] else []
        return Reason(cause.code, message, tuple(each.name for each in group), fixes, tuple(details))
