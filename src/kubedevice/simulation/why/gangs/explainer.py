"""Puts what stops a gang into reasons: the nearest domains, who holds them, a missed placement, and fixes."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import counted, some
from kubedevice.scheduling.gang import GANG, Domain, Gang
from kubedevice.scheduling.outcome import NOT_EVALUATED, Verdict
from kubedevice.scheduling.snapshot import NodeSet
from kubedevice.simulation.admission.refusal import Refused
from kubedevice.simulation.gangs.trial import Trial, pod_sets_of
from kubedevice.simulation.gangs.turns import Gangs, Placement
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.reason import Reason
from kubedevice.simulation.why.explainer import Explainer
from kubedevice.simulation.why.gangs import fixes, holders
from kubedevice.simulation.why.gangs.changes import Attempts, GangFix, templates_of
from kubedevice.simulation.why.gangs.rules import rules_of
from kubedevice.simulation.why.gangs.search import Assignment, find_placement
from kubedevice.simulation.why.gangs.steering import steering_fixes
from kubedevice.simulation.why.siblings import siblings_in

PLACEMENT_EXISTS = "placement-exists"
_MOST_DOMAINS = 4
_MOST_DOMAINS_TO_CLEAR = 3
_MOST_NODES_EXPLAINED = 200
_MOST_PODS_LISTED = 12
_LARGEST_TO_EDIT = 64
"""The pods of a larger gang are edited only if no node takes one, since each try places them all."""


class GangExplainer:
    """Explains the gangs that are refused, as each has its turn. Of one workload's, only the first is looked into."""

    def __init__(self, gangs: Gangs, reported: Collection[NamespacedName], sees_all: Callable[[Pod], bool]) -> None:
        """A fix is a promise, so there is none for a pod on which something hidden may bear."""
        self._gangs, self._reported, self._sees_all = gangs, reported, sees_all
        self._explained: set[object] = set()

    def __call__(self, placement: Placement) -> tuple[Reason, ...]:
        gang, decision = placement.gang, placement.decision
        is_open = decision.verdict is Verdict.UNDECIDED and (
            placement.placed or decision.released or not decision.domains
        )
        if decision.fits or is_open or not any(pod.key in self._reported for pod in gang.pods):
            return ()
        owner = siblings_in(self._gangs.planner).owner_of(gang.pods[0])
        if owner in self._explained or not all(
            self._sees_all(x.pods[0]) for y in gang.tree() for x in y.pod_sets if x.pods
        ):
            return ()
        self._explained.add(owner)
        return tuple(_Diagnosis(self._gangs, placement).reasons())


def missed_placement(planner: Planner, pods: Sequence[Pod]) -> Reason | None:
    """For the new pods of a job without a gang, of which kube-scheduler has placed some and refused one."""
    with planner.snapshot.transaction():
        for pod in (each for each in pods if each.key in planner.snapshot.node_of):
            planner.delete(pod)
        gangs, siblings = Gangs(planner, [], [], ""), siblings_in(planner)
        gang = Gang(*siblings.owner_of(pods[0]), pod_sets_of(pods), len(pods), next(iter(gangs.schedulers)))
        return _placement_exists(gangs, gang)


def _placement_exists(gangs: Gangs, gang: Gang) -> Reason | None:
    planner = gangs.planner
    rules = rules_of(gang, Trial(planner, gangs.schedulers), gangs.schedulers)
    ways = rules.as_started(gang)
    if not (found := next(filter(None, (find_placement(each, planner, gangs.schedulers) for each in ways)), None)):
        return None
    templates, node_of = templates_of(gang, planner), {each.pod.key: each.node for each in found}
    parts = []
    for each in templates:
        nodes = Counter(node_of[pod.key] for pod in each.pods if pod.key in node_of)
        parts += [f"{each.name} on {some([x + f' ({n})' * (n > 1) for x, n in nodes.items()], 4)}"] * bool(nodes)
    lines = [*map(_described, found[:_MOST_PODS_LISTED]), f"and {counted(len(found) - _MOST_PODS_LISTED, 'more pod')}"]
    listed = tuple(lines if len(found) > _MOST_PODS_LISTED else lines[:-1])
    steering = steering_fixes(planner, templates, found, rules.steering(gang, node_of), partial(Attempts, gangs, gang))
    message = f"a placement exists, which the scheduler does not find: {'; '.join(parts[:4])}"
    shown = listed if any(each.allocations for each in found) else ()
    return Reason(PLACEMENT_EXISTS, message, (), _texts(planner, gang, steering), listed, shown)


def _described(assignment: Assignment) -> str:
    devices = [result.device for each in assignment.allocations.values() for result in each.devices.results]
    return f"{assignment.pod.name} on {assignment.node}" + (f" with {some(devices, 8)}" if devices else "")


def _texts(planner: Planner, gang: Gang, found: Sequence[GangFix | None]) -> tuple[str, ...]:
    own, placed = {pod.key for pod in gang.pods}, planner.snapshot.node_of
    others = [x for x in siblings_in(planner).of(gang.pods[0]) if x.key not in own and x.key not in placed]
    alone = f"; it was tried without the workload's {counted(len(others), 'other waiting pod')}" if others else ""
    return tuple(dict.fromkeys(str(each) if each.is_of_whole_workload else f"{each}{alone}" for each in found if each))


class _Diagnosis:
    def __init__(self, gangs: Gangs, placement: Placement) -> None:
        self._gangs, self._planner, self._placement = gangs, gangs.planner, placement
        self._gang, self._decision = placement.gang, placement.decision
        self._trial = Trial(gangs.planner, gangs.schedulers)
        self._attempts = partial(Attempts, gangs, self._gang)
        self._templates = sorted(templates_of(self._gang, self._planner), key=lambda each: -len(each.pods))
        blocker = self._decision.blocker
        self._template = next((x for x in self._templates if blocker and blocker.pod.key in x.keys), self._templates[0])
        self._pod = next(
            (x for x in self._template.pods if blocker and x.key == blocker.pod.key), self._template.pods[0]
        )
        """As it is written. It is the first that got no node, or else one of the most numerous."""
        is_of_nodes = bool(blocker.outcome.misses) if blocker else self._decision.code in (GANG, NOT_EVALUATED)
        self._lacks_room = is_of_nodes and bool(self._decision.domains)

    def reasons(self) -> Iterator[Reason]:
        decision, gang, planner = self._decision, self._gang, self._planner
        message, blocker, found, by_node = decision.message, decision.blocker, list[GangFix | None](), []
        exists = _placement_exists(self._gangs, gang) if self._lacks_room else None
        if self._lacks_room:
            started = next(rules_of(gang, self._trial, self._gangs.schedulers).as_started(gang), gang)
            pod = next((each for each in started.pods if each.key == self._pod.key), self._pod)
            scheduler = self._gangs.schedulers[next(x for x in started.tree() if pod in _own_pods(x)).scheduler]
            with planner.framework.for_gang(scheduler.profile, scheduler.reads_pod_groups):
                held = holders.held_nodes(self._trial, gang, pod, decision.domains[0].nodes)
                by_node = self._by_node(pod, decision.domains[0].nodes)
            if blocker and (by_node or held):  # they tell it in full
                message = message.removesuffix(f"; {blocker.pod.name}: {blocker.outcome.message}")
            if held:
                message += f"; {holders.told(planner, held, ' there' if decision.domains[0].level else '')}"
            found += fixes.wider_levels(self._gangs, gang, self._attempts())
            found.append(self._stopping(pod, held))
        else:
            found += self._more_quota()
        found.insert(0, self._fewer())
        if blocker or self._lacks_room:
            found += self._edits(by_node)
        details = *self._nearest(), *(line for fix in found if fix for each in fix.changes for line in each.details)
        yield Reason(decision.code, message, (), _texts(planner, gang, found), details)
        yield from filter(None, [exists, *by_node])

    def _missing(self, domain: Domain) -> int:
        least = max(self._gang.min_count - len(self._gang.bound), 0) or len(self._gang.pods)
        return max(1, least - domain.fitting)

    def _fewer(self) -> GangFix | None:
        if not self._decision.domains and not self._decision.code.endswith("quota"):
            return None
        missing = self._missing(self._decision.domains[0]) if self._decision.domains else len(self._gang.pods) // 2
        likely = self._template, *self._templates[:1]
        tried = (
            fixes.fewer_pods(self._gang, x, missing, self._attempts()) for x in {x.name: x for x in likely}.values()
        )
        return next(filter(None, tried), None)

    def _more_quota(self) -> list[GangFix | None]:
        gangs, gang, attempts = self._gangs, self._gang, self._attempts()
        of_namespace = fixes.more_quota(gangs, gang)
        of_queue = ([each] for each in rules_of(gang, self._trial, gangs.schedulers).more_quota(gang))
        return [next(filter(None, (attempts.fewest([*each, *of_namespace]) for each in (*of_queue, []))), None)]

    def _stopping(self, pod: Pod, held: list[holders.HeldNode]) -> GangFix | None:
        try:
            admitted = self._planner.creation.admitted(pod)[0]
        except Refused:
            return None
        attempts = self._attempts()
        for rank, domain in enumerate(self._decision.domains[:_MOST_DOMAINS_TO_CLEAR]):
            held = holders.held_nodes(self._trial, self._gang, pod, domain.nodes) if rank else held
            if fix := holders.stopping(self._planner, admitted, held, self._missing(domain), attempts):
                return fix
        return None

    def _edits(self, by_node: Sequence[Reason]) -> list[GangFix]:
        is_shut_out = not self._lacks_room or not self._trial.counts(self._pod, self._decision.domains[0].nodes)
        if len(self._gang.pods) > _LARGEST_TO_EDIT and not is_shut_out:
            return []
        node = next((each.nodes[0] for each in by_node if each.nodes), "")
        return fixes.pod_edits(self._planner, self._template, self._pod, node, self._attempts())

    def _by_node(self, pod: Pod, nodes: NodeSet) -> list[Reason]:
        """What keeps the pod off the nodes that take none, or else off all once the gang's other pods are there."""
        snapshot, trial = self._planner.snapshot, self._trial
        counts, blocker = trial.counts(pod, nodes), self._decision.blocker
        with snapshot.transaction():
            if blocker and sum(counts.values()) >= len(self._template.pods):
                with trial.confined(nodes):
                    if self._placement.placed:
                        for each, outcome in self._placement.placed.values():
                            trial.place(each, snapshot.nodes[outcome.node].bit)
                    else:
                        trial.place_sets(each for part in self._gang.tree() for each in part.pod_sets)
                if pod.key in trial.placed:
                    return []
            else:
                nodes &= ~snapshot.named(counts)
            emptiest = [
                each.name for each, _ in zip(snapshot.emptiest_first(nodes), range(_MOST_NODES_EXPLAINED), strict=False)
            ]
            return Explainer(self._planner.framework, self._planner).on_nodes(pod, emptiest) if emptiest else []

    def _nearest(self) -> Iterator[str]:
        domains, running = self._decision.domains, len(self._gang.bound)
        for each in domains[:_MOST_DOMAINS] if len(domains) > 1 else ():
            bound = "at most " * (not each.is_exact and each.fitting > 0)
            size = counted(each.nodes.bit_count(), "node")
            yield f"{each.level} {each.name}: {bound}{counted(each.fitting + running, 'pod')} on its {size}"
        if rest := domains[_MOST_DOMAINS:]:
            yield f"{counted(len(rest), 'other')}: at most {max(each.fitting for each in rest) + running} each"


def _own_pods(gang: Gang) -> Iterator[Pod]:
    return (pod for each in gang.pod_sets for pod in each.pods)
