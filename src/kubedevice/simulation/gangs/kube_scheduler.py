"""Kubernetes' own gangs: PodGroups and CompositePodGroups, as kube-scheduler places them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from kubedevice.model.core import Pod, PodSpec
from kubedevice.model.custom.pod_groups import CompositePodGroup, PodGroup
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import some
from kubedevice.model.releases import GANG_SCHEDULING
from kubedevice.scheduling.gang import Decision, Gang, PodSet, TopologyConstraint
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.scheduling.profile import DEFAULT_SCHEDULER
from kubedevice.scheduling.snapshot import NodeSet
from kubedevice.simulation.admission.priority import with_priority
from kubedevice.simulation.gangs.domains import place_gang
from kubedevice.simulation.gangs.startup import never_complete
from kubedevice.simulation.gangs.trial import GangScheduler, Trial, pod_sets_of

Group = PodGroup | CompositePodGroup
_MOST_LEVELS = 4


class KubeScheduler(GangScheduler):
    """Places a group's pods greedily, in each domain of its level, and keeps the best result if it has enough."""

    name = "kube-scheduler"
    api_groups = ("scheduling.k8s.io",)
    reads_pod_groups = True

    def gangs(self, waiting: Sequence[Pod]) -> Iterable[Gang]:
        scenario = self.scenario
        self._waiting, self._running = _by_group(waiting), _by_group(x for x in scenario.pods if x.spec.node_name)
        self._children: dict[NamespacedName, list[Group]] = defaultdict(list)
        groups: list[Group] = [*scenario.pod_groups.values(), *self.listers.list(CompositePodGroup)]
        for each in groups:
            self._children[each.namespace, each.spec.parent_composite_pod_group_name].append(each)
        found = [x for (_, parent), tops in list(self._children.items()) if not parent for x in self._roots(tops, 0)]
        yield from (each for each in found if each.pods)
        taken = {pod.key for each in found for pod in each.pods}
        for key, pods in self._waiting.items():
            group = scenario.pod_groups.get(key)
            if pods[0].key not in taken and not (group and group.is_plain):
                yield self._orphan(key, group, pods)

    def _roots(self, groups: Iterable[Group], depth: int) -> Iterator[Gang]:
        """A composite that asks for nothing leaves each of its groups to itself."""
        for group in groups if depth < _MOST_LEVELS else ():
            if isinstance(group, CompositePodGroup) and not (group.spec.gang or group.spec.level):
                yield from self._roots(self._children[group.key], depth + 1)
            elif not (isinstance(group, PodGroup) and group.is_plain):
                yield self._gang(group, depth)

    def _gang(self, group: Group, depth: int) -> Gang:
        policy = group.spec.gang if self._is_gang(group) else None
        topology, (namespace, name) = TopologyConstraint(group.spec.level), group.key
        if isinstance(group, CompositePodGroup):
            children = self._children[group.key] if depth + 1 < _MOST_LEVELS else ()
            parts = tuple(self._gang(each, depth + 1) for each in children)
            least = (policy and policy.min_group_count) or 1
            return Gang("CompositePodGroup", namespace, name, (), 0, self.name, topology, (), parts, least, group)
        kind, name = ("Job", name[4:]) if name.startswith("job/") else ("PodGroup", name)
        pod_sets, running = self._in_order(self._waiting.get(group.key, [])), tuple(self._running.get(group.key, ()))
        least = (policy and policy.min_count) or 1
        gang = Gang(kind, namespace, name, pod_sets, least, self.name, topology, running, details=group)
        return replace(gang, states_minimum=kind == "PodGroup")

    def _in_order(self, pods: list[Pod]) -> tuple[PodSet, ...]:
        pods = sorted(pods, key=lambda pod: -(with_priority(pod.spec, self.listers).priority or 0))
        if self.scenario.configuration.release.sorts_gang_into_like_pods:
            return pod_sets_of(pods)
        runs = (tuple(run) for _, run in groupby(pods, key=lambda pod: pod.spec))
        return tuple(PodSet(each[0].name, each) for each in runs)

    def _orphan(self, key: NamespacedName, group: PodGroup | None, pods: list[Pod]) -> Gang:
        """The gang of pods whose group, or a composite above that, is not there."""
        outcome, above = self.scenario.absent_groups.get(key), group and group.spec.parent_composite_pod_group_name
        for _ in range(_MOST_LEVELS):
            if above and (parent := self.listers.get(CompositePodGroup, above, key[0])):
                above = parent.spec.parent_composite_pod_group_name
            elif above:
                message = f'the pod waits for the CompositePodGroup "{above}", which does not exist'
                outcome = self.listers.absent(CompositePodGroup, above, "missing-group", message, key[0])
                if not outcome and group:
                    return self._gang(group, 0)
        found = Decision.of(outcome) if outcome else Decision.undecided("its groups nest too deep, or in a circle")
        return Gang("PodGroup", *key, pod_sets_of(pods), len(pods), self.name, details=found)

    def place(self, gang: Gang, trial: Trial) -> Decision:
        if isinstance(gang.details, Decision):
            return gang.details
        if len(names := {pod.spec.scheduler_name or DEFAULT_SCHEDULER for pod in gang.pods}) > 1:
            return Decision(Verdict.ERROR, f"the pods of the {gang} name several schedulers: {some(sorted(names))}")
        if stuck := never_complete(gang, self.scenario):
            return stuck
        # The barrier of 1.35 lets a pod that came too early try again.
        trial.retries = self.scenario.configuration.release.has_workload_ref
        decision = place_gang(gang, trial, partial(_fullness, trial))
        if failed := next((x for x in gang.pods if _is_error(trial.refused.get(x.key))), None):
            return Decision(Verdict.ERROR, f"{failed.name}: {trial.refused[failed.key].message}")
        if self._is_gang(gang.details) or not decision.fits or not decision.blocker:
            return decision
        pod, outcome = decision.blocker
        where = f" in {best.level} {best.name}" if (best := decision.domains[0]).level else ""
        message = f"{best.fitting} of the {len(gang.pods)} waiting pods of the {gang} fit{where}"
        message += f"; {pod.name}: {outcome.message}"
        return replace(decision, verdict=Verdict.DOES_NOT_FIT, message=message, holds=True)

    def priority(self, gang: Gang) -> int | None:
        """A group may have a priority of its own."""
        groups = (each.details for each in gang.tree() if not isinstance(each.details, Decision))
        specs = (PodSpec(priority_class_name=x.spec.priority_class_name, priority=x.spec.priority) for x in groups)
        found = [super().priority(gang), *(with_priority(each, self.listers).priority for each in specs)]
        return max((each for each in found if each is not None), default=None)

    def _is_gang(self, group: Group) -> bool:
        configuration = self.scenario.configuration
        is_on = configuration.enables(GANG_SCHEDULING) or not configuration.release.has(GANG_SCHEDULING)
        return is_on and bool(group.spec.gang)


def _is_error(outcome: Outcome | None) -> bool:
    """One pod's error fails the whole cycle, even if the others would do."""
    return outcome is not None and outcome.verdict is Verdict.ERROR


def _by_group(pods: Iterable[Pod]) -> dict[NamespacedName, list[Pod]]:
    found = defaultdict(list)
    for pod in pods:
        if pod.spec.scheduling_group and not pod.metadata.deletion_timestamp:
            found[pod.namespace, pod.spec.scheduling_group.pod_group_name].append(pod)
    return found


def _fullness(trial: Trial, gang: Gang, nodes: NodeSet) -> int:
    """The MostAllocated score of the domain's CPU and memory as a whole, once the gang is in it."""
    snapshot, total, weights = trial.snapshot, 0, 0
    infos, sets = list(snapshot.nodes_in(nodes)), [x for part in gang.tree() for x in part.pod_sets]
    for name, weight in trial.planner.framework.profile(gang.pods[0]).scoring_strategy.resources if gang.pods else ():
        if size := sum(each.allocatable.get(name, 0) for each in infos):
            used = size - sum(each.left.get(name, 0) - each.unstated.get(name, 0) for each in infos)
            for each in sets:
                requests, unstated = snapshot.amounts(each.pods[0].spec)
                used += len(each.pods) * (requests.get(name, 0) + unstated.get(name, 0))
            total, weights = total + weight * (100 * min(used, size) // size), weights + weight
    return total // (weights or 1)
