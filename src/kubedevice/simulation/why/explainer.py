"""Puts what stops a pod into reasons, with their holders and fixes."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress

from kubedevice.allocator import MissingClass, Pool, in_turn
from kubedevice.allocator.explain import Miss, Stage, describe_failure
from kubedevice.cel import is_legacy
from kubedevice.model.codec import content_key
from kubedevice.model.core import Pod
from kubedevice.model.phrases import some
from kubedevice.scheduling.candidate import Candidate
from kubedevice.scheduling.claims import EXTENDED_RESOURCES, MissingClaim
from kubedevice.scheduling.framework import Framework
from kubedevice.scheduling.interface import Explanation
from kubedevice.scheduling.outcome import NOT_EVALUATED, Outcome
from kubedevice.scheduling.pod_info import PodInfo
from kubedevice.simulation.admission.refusal import Refused
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.reason import Reason
from kubedevice.simulation.why import device_plugins, policies
from kubedevice.simulation.why.daemon_sets import DaemonSets
from kubedevice.simulation.why.fixes import find_fixes
from kubedevice.simulation.why.gates import gate_notes
from kubedevice.simulation.why.holders import holders_of
from kubedevice.simulation.why.node_misses import (
    NodeMiss,
    devices_shown,
    errors,
    grouped,
    in_full,
    node_misses,
    nodes_to_try,
)
from kubedevice.simulation.why.siblings import siblings_in

_OF_ADMISSION = ("limit-range", "priority-class", "runtime-class", "quota")
_REASONS_WITH_FIXES = 4
_MOST_FUNNELS = 3
_STOPS_POD = ("an error on one node stops the pod, even if another node fits",)
_RULES_OUT_NODE = ("in Kubernetes 1.30 an error rules out the node, even if another of its devices fits",)


class Explainer:
    """Says why pods do not fit. Pods that are alike share one answer until the snapshot changes."""

    def __init__(self, framework: Framework, planner: Planner | None = None) -> None:
        """Only with a planner does it name holders and look for fixes."""
        self.framework, self._planner = framework, planner
        self._known: dict[Hashable, tuple[Reason, ...]] = {}
        self._generation = -1
        self._daemon_sets = DaemonSets(planner.scenario) if planner else None

    def reasons(self, pod: Pod, outcome: Outcome) -> tuple[Reason, ...]:
        """The reasons for a pod that has just got no node. With a planner, the pod is as it was before admission."""
        if self._generation != self.framework.snapshot.generation:
            self._known, self._generation = {}, self.framework.snapshot.generation
        if self._planner and outcome.code in _OF_ADMISSION:
            return self._refusal(self._planner, pod, outcome)
        told = (Reason(outcome.code, outcome.message),) if outcome.code else ()
        if outcome.code == NOT_EVALUATED and outcome.misses and not outcome.node:
            return told + self._diagnosis(pod, outcome)  # as far as it was evaluated, it does not fit
        return self._diagnosis(pod, outcome) if outcome.code in (None, "scheduling-gates", "missing-class") else told

    def on_nodes(self, pod: Pod, names: Sequence[str]) -> list[Reason]:
        """What keeps a pod, as it is written, off those nodes. There are no fixes, and it needs the planner."""
        assert self._planner
        with suppress(MissingClaim, MissingClass, Refused):
            written = Candidate.of(pod, self._planner.claims_of(pod))
            admitted = self._planner.creation.admitted(pod)[0]
            diagnosis = _Diagnosis(self.framework, written, admitted, self._planner, self._daemon_sets)
            return list(diagnosis.on_nodes(names))
        return []

    def _refusal(self, planner: Planner, pod: Pod, outcome: Outcome) -> tuple[Reason, ...]:
        key = outcome.message, pod.namespace, pod.controller, content_key((pod.spec, pod.metadata.labels))
        if key not in self._known:
            notes, fixes = list[str](), tuple[str, ...]()
            with suppress(MissingClaim):
                candidate = Candidate.of(pod, planner.claims_of(pod))
                fixes = tuple(map(str, find_fixes(planner, candidate)))
                notes = policies.quota_users(planner, candidate)
            self._known[key] = (Reason(outcome.code or "", "; ".join([outcome.message, *notes]), fixes=fixes),)
        return self._known[key]

    def _diagnosis(self, pod: Pod, outcome: Outcome) -> tuple[Reason, ...]:
        written = Candidate.of(pod, outcome.claims)
        pod = self._planner.creation.admitted(pod)[0] if self._planner else pod
        allocated = tuple(claim.key for claim in written.claims if claim.status.allocation)
        names = [each.name for each in (*pod.spec.init_containers, *pod.spec.containers)]
        signature = self.framework.signature(pod, written.claims)
        workload = siblings_in(self._planner).sign(pod) if self._planner else None
        key = signature, policies.sign(pod), workload, outcome.code, written.entries, allocated, *names
        if key not in self._known or pod.status.nominated_node_name:
            diagnosis = _Diagnosis(self.framework, written, pod, self._planner, self._daemon_sets)
            snapshot = self.framework.snapshot
            with snapshot.transaction():
                for claim in written.claims[: len(written.pending)]:  # the scheduler may have deallocated it
                    snapshot.set_allocation(claim.key, None)
                self._known[key] = tuple(diagnosis.reasons(outcome))
        return self._known[key]


class _Diagnosis:
    def __init__(
        self,
        framework: Framework,
        written: Candidate,
        admitted: Pod,
        planner: Planner | None,
        daemon_sets: DaemonSets | None,
    ) -> None:
        self._planner, self._framework, self._snapshot = planner, framework, framework.snapshot
        self._as_given, self._daemon_sets = written, daemon_sets
        self._candidate = written._replace(pod=admitted).with_spec(scheduling_gates=())

    def reasons(self, outcome: Outcome) -> Iterator[Reason]:
        if outcome.code == "scheduling-gates":
            notes = gate_notes(self._as_given.pod, self._planner)
            yield Reason(outcome.code, "; ".join([outcome.message, *notes]), fixes=self._fixes())
        try:
            pod_info = self._framework.pod_info(self._candidate)
        except MissingClass as missing:
            known = sorted(self._snapshot.inventory.classes)
            details = (f"the device classes are {some(known, 8)}" if known else "there is no device class",)
            message = "; ".join([str(missing), *device_plugins.offered_by_plugins(missing.name, self._snapshot)])
            yield Reason("missing-class", message, fixes=self._fixes(), details=details)
            return
        if refused := pod_info.pre_filter():
            yield Reason(refused.code or "", refused.message)
        elif not self._snapshot.nodes:
            yield Reason("no-nodes", "there are no nodes")
        else:
            yield from (failures := list(self._errors(pod_info)))
            if all(each.details == _RULES_OUT_NODE for each in failures):
                ruled_out = {name for each in failures for name in each.nodes}
                names = [name for name in nodes_to_try(pod_info, self._snapshot) if name not in ruled_out]
                misses = node_misses(self._candidate, pod_info, self._framework, names)
                if len(misses) == len(names):  # else only its gates keep it from the others
                    yield from self._by_node(pod_info, misses, _REASONS_WITH_FIXES)

    def on_nodes(self, names: Sequence[str]) -> Iterator[Reason]:
        pod_info = self._framework.pod_info(self._candidate)
        return self._by_node(pod_info, node_misses(self._candidate, pod_info, self._framework, names), 0)

    def _fixes(self, group: Sequence[NodeMiss] = ()) -> tuple[str, ...]:
        return tuple(map(str, find_fixes(self._planner, self._as_given, group))) if self._planner else ()

    def _errors(self, pod_info: PodInfo) -> Iterator[Reason]:
        names = [*self._candidate.entries[: len(self._candidate.pending)], EXTENDED_RESOURCES]
        for rank, (error, nodes) in enumerate(errors(pod_info, self._framework)):
            hint = (
                describe_failure(error.expression, devices_shown(pod_info, error.expression))
                if error.expression
                else ""
            )
            message = "; ".join(filter(None, [f"claim {names[error.claim]}: {error}", hint]))
            details = _RULES_OUT_NODE if is_legacy(error.expression) else _STOPS_POD
            yield Reason(error.code, message, nodes, () if rank else self._fixes(), details)

    def _by_node(self, pod_info: PodInfo, misses: Sequence[NodeMiss], with_fixes: int) -> Iterator[Reason]:
        if undecided := sorted(each.name for each in misses if each.is_undecided):
            message = f"the search was not over after {self._framework.budget} steps; a larger --budget may decide it"
            yield Reason("budget", message, tuple(undecided))
        groups = self._by_clue(grouped(misses))
        for rank, group in enumerate(groups):
            group[0] = in_full(group[0], pod_info)
            yield self._group_reason(group, self._fixes(group) if rank < with_fixes else ())
        yield from _pool_reasons(dict.fromkeys([miss.alike for group in groups for miss in group if miss.alike]))

    def _clue(self, cause: Explanation | Miss, miss: NodeMiss) -> device_plugins.Clue:
        return device_plugins.clue(cause, self._snapshot.nodes[miss.name], self._snapshot, self._daemon_sets)

    def _by_clue(self, groups: list[list[NodeMiss]]) -> list[list[NodeMiss]]:
        """Splits the groups by why their nodes lack the devices. Those that show no sign of any come last."""
        parts: dict[tuple[bool, int, Hashable], list[NodeMiss]] = defaultdict(list)
        for rank, group in enumerate(groups):
            if not device_plugins.may_have_clues(group[0].kind_of_cause):
                parts[False, rank, None] = group
                continue
            for miss in group:
                clue = self._clue(miss.kind_of_cause, miss)
                parts[clue.is_bare, rank, clue.topic].append(miss)
        return [parts[key] for key in sorted(parts, key=lambda key: key[:2])]

    def _with_clue(self, message: str, cause: Explanation | Miss, miss: NodeMiss) -> str:
        return "; ".join([message, *self._clue(cause, miss).notes])

    def _notes(self, miss: NodeMiss) -> Iterator[str]:
        pod = self._candidate.pod
        yield from (text for text, _ in policies.origins(pod, miss, self._snapshot))
        yield from policies.toleration_note(pod, miss, self._snapshot)
        if self._planner:
            yield from policies.preemption_note(self._planner, self._candidate, miss)

    def _group_reason(self, group: list[NodeMiss], fixes: tuple[str, ...]) -> Reason:
        nearest, cause = group[0], group[0].cause
        obstacles = [self._with_clue(each.message, each, nearest) for each in nearest.refusals if each is not cause]
        counts: list[str] = []
        miss, labels = nearest.devices, nearest.labels
        holders = holders_of(self._planner, self._candidate, nearest) if self._planner else {}
        if isinstance(cause, Explanation):
            message, blamed = cause.message, holders.get(cause.resource, []) if cause.resource else []
            obstacles += [self._with_clue(miss.describe(labels, [miss]), miss, nearest)] if miss else []
        else:
            message = cause.describe(labels, (each.devices for each in group))
            blamed = holders.get("", []) if cause.stage >= Stage.FREE else []
            counts += cause.survey.lines(labels, cause.needs[:_MOST_FUNNELS]) if cause.survey.view.size else ()
        message += f"; {some([text for text, _ in blamed], 2)}" if blamed else ""
        message = "; ".join([self._with_clue(message, cause, nearest), *self._notes(nearest)])
        also = tuple(f"also: {each}" for each in obstacles)
        more_holders = [some([text for text, _ in blamed[2:]], 6)] if blamed[2:] else []
        return Reason(
            cause.code, message, tuple([each.name for each in group]), fixes, (*counts, *also, *more_holders), also
        )


def _pool_reasons(misses: Iterable[Miss]) -> Iterator[Reason]:
    """What else is amiss with the pools that the pod's devices would come from. A node with such has none like it."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for miss in misses:
        for code, message in _troubles(miss):
            if code != miss.code:
                found[code].setdefault(miss.survey.view.node.name, message)
    for code, by_node in found.items():
        yield Reason(code, next(iter(by_node.values())), tuple(by_node))


def _troubles(miss: Miss) -> Iterator[tuple[str, str]]:
    survey = miss.survey
    for each in survey.view.troubles:
        if _matters(each.pool, miss):
            yield each.code, each.cause
    for need in miss.needs if survey.barriers else ():
        for step in (step for funnel in survey.funnels[need] for step in funnel.steps):
            if step.stage is Stage.USABLE and step.after != step.before:
                yield survey.barriers[step.subject].code, step.subject
    for pool in survey.view.pools:
        if pool.stale_slices and _matters(pool, miss):
            stale = f"{some(pool.stale_slices)}, of a generation before {pool.slices[0].spec.pool.generation}"
            yield "stale-pool", f"pool {pool} has stale slices, whose devices do not count: {stale}"


def _matters(pool: Pool, miss: Miss) -> bool:
    """Whether the pool has devices of a class that is wanted, or may be where they ought to have been."""
    alternatives = (funnel.alternative for need in miss.needs for funnel in miss.survey.funnels[need])
    return miss.stage <= Stage.CLASS or any(
        not indexed.spec.devices or in_turn(each.selections[: len(each.device_class.spec.selectors)], indexed)[0]
        for each in alternatives
        for indexed in pool.slices
    )
