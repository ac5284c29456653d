"""Which running pods may be moved, which must go together, and what replaces them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from kubedevice.model.core import Pod, PodStatus, TopologySpreadConstraint
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import counted
from kubedevice.scheduling.claims import outlives_consumers
from kubedevice.scheduling.plugins.node_unschedulable import CORDON
from kubedevice.scheduling.snapshot import NodeInfo
from kubedevice.simulation.eviction import Evictions
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.replacement import controller_workload, is_outdated, with_sure_tolerations
from kubedevice.simulation.why.deletions import must_be_left_alone
from kubedevice.simulation.workloads import as_copy, belongs_to_its_node, recreated

_DO_NOT_EVICT = (
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
    ("karpenter.sh/do-not-disrupt", "true"),
)
_KUEUE = "kueue.x-k8s.io/"


@dataclass(frozen=True, eq=False)
class Group:
    """Pods that are evicted together. It is one pod, unless several share a claim that ties them to their node."""

    pods: tuple[Pod, ...]
    replacements: tuple[Pod, ...]
    """Under the same names."""
    node: NodeInfo


def ignores_cordons(planner: Planner, pod: Pod) -> bool:
    disabled = planner.framework.profile(pod).disabled_filters
    return pod.spec.tolerates(CORDON) or not disabled.isdisjoint(("NodeUnschedulable", "TaintToleration"))


def named_claims(pod: Pod) -> set[NamespacedName]:
    """Those that are not made for it from a template."""
    return {(pod.namespace, each.resource_claim_name) for each in pod.spec.resource_claims if each.resource_claim_name}


def _heeds_taints(rule: TopologySpreadConstraint) -> bool:
    """Whether a cordon on one node changes which of the others the rule allows."""
    return rule.when_unsatisfiable == "DoNotSchedule" and rule.node_taints_policy == "Honor"


class Movable:
    """The pods that may be moved for the sake of an admitted pod. Make it while only running pods have nodes."""

    def __init__(self, planner: Planner, beneficiary: Pod, pending: Iterable[Pod]) -> None:
        self._planner, self._beneficiary, self._scenario = planner, beneficiary, planner.scenario
        self._evictions = Evictions(self._scenario, planner.snapshot.listers)
        self._pods = {key: node.pods[key] for key, node in planner.snapshot.node_of.items()}
        self._nodes = dict(planner.snapshot.node_of)
        self._claims = dict(planner.snapshot.claims)
        self._lacking_pods = {(pod.namespace, pod.controller) for pod in pending}
        revisions = (x for each in self._scenario.rollouts.values() for x in (*each.old, each.new))
        self._rolling = {pod.key for each in revisions for pod in each.pods}
        self._groups: dict[NamespacedName, Group | None] = {}
        self.obstacles: dict[NamespacedName, str] = {}
        """Why each pod must stay that has been asked about."""

    def group_of(self, key: NamespacedName) -> Group | None:
        """None for a pod that must stay, or that is not running."""
        if key not in self._groups and key in self._pods:
            pods = self._sharing(self._pods[key])
            own = {pod.key: why for pod in pods if (why := self._obstacle(pod))}
            together = f"it shares a claim with {'/'.join(min(own))}, which must stay" if own else self.excess(pods)
            self.obstacles |= {pod.key: own.get(pod.key, together) for pod in pods if together}
            group = None if together else Group(pods, tuple(map(self._replacement, pods)), self._nodes[key])
            self._groups |= {pod.key: group for pod in pods}
        return self._groups.get(key)

    def keys(self) -> list[NamespacedName]:
        """Of the running pods, first those that hold devices."""
        return sorted(self._pods, key=lambda key: (key not in self._claims_by_pod, key))

    def excess(self, pods: Iterable[Pod]) -> str:
        """Why they cannot all be evicted, though each could be. No budget is counted on to recover in between."""
        away, failed = Counter[NamespacedName](), Counter[object]()
        for pod in map(self._as_written, pods):
            if budget := self._evictions.budget_of(pod):
                if away[budget.key] >= (allowed := self._evictions.allowed(budget)):
                    return f"the PodDisruptionBudget {budget.full_name} allows only {counted(allowed, 'disruption')}"
                away[budget.key] += 1
            if obstacle := self._evictions.not_recreated(pod, failed[pod.namespace, pod.controller]):
                return obstacle.message
            failed[pod.namespace, pod.controller] += 1
        return ""

    def excess_of(self, group: Group, moved: Iterable[Group]) -> str:
        """Why the group cannot be evicted once those have been."""
        namespace = group.pods[0].metadata.namespace
        return self.excess(pods_of([*(each for each in moved if each.pods[0].metadata.namespace == namespace), group]))

    def labels_of_replacement(self, pod: Pod) -> dict[str, str]:
        """Those that it is sure to have, as far as the input shows."""
        workload = controller_workload(pod, self._planner.snapshot.listers)
        return (workload.spec.template if workload else pod).metadata.labels

    def devices_of(self, key: NamespacedName) -> Sequence[tuple[str, str, str]]:
        """The driver, pool and name of each device that a running pod holds."""
        return self._devices.get(key, ())

    @cached_property
    def _devices(self) -> dict[NamespacedName, list[tuple[str, str, str]]]:
        found = defaultdict[NamespacedName, list[tuple[str, str, str]]](list)
        for pod, keys in self._claims_by_pod.items():
            for allocation in filter(None, (self._claims[key].status.allocation for key in keys)):
                found[pod] += ((each.driver, each.pool, each.device) for each in allocation.devices.results)
        return found

    def claims_freed_by(self, group: Group) -> list[NamespacedName]:
        """The claims that lose their devices when the group has gone."""
        keys = dict.fromkeys(key for pod in group.pods for key in self._claims_by_pod.get(pod.key, ()))
        own = {pod.key for pod in group.pods}
        return [key for key in keys if own.issuperset(self._users(key)) and not outlives_consumers(self._claims[key])]

    @cached_property
    def _claims_by_pod(self) -> dict[NamespacedName, list[NamespacedName]]:
        found = defaultdict(list)
        for key in self._claims:
            for user in self._users(key):
                found[user].append(key)
        return found

    def _users(self, claim: NamespacedName) -> set[NamespacedName]:
        names = [each.name for each in self._claims[claim].status.reserved_for]
        return {(claim[0], name) for name in (*names, *self._scenario.consumers.get(claim, ()))}

    def _sharing(self, pod: Pod) -> tuple[Pod, ...]:
        """The pod, and those on its node with which it shares a claim, directly or not."""
        found = [pod.key]
        for key in found:
            for claim in self._claims_by_pod.get(key, ()):
                users = self._users(claim).difference(found)
                found += (each for each in users if self._nodes.get(each) is self._nodes[key])
        return tuple(self._pods[key] for key in sorted(found))

    def _as_written(self, pod: Pod) -> Pod:
        written = self._scenario.pinned.get(pod.key)
        return replace(pod, spec=replace(written, priority=pod.spec.priority)) if written else pod

    def _obstacle(self, pod: Pod) -> str:
        pod, meta = self._as_written(pod), pod.metadata
        if pod.key in self._scenario.leaving:
            return "it is being deleted already, so ask again when it has gone"
        if belongs_to_its_node(pod):
            return "it belongs to its node"
        if must_be_left_alone(pod, self._beneficiary):
            return f"it {'is' if pod.priority > self._beneficiary.priority else 'may be'} more important"
        if obstacle := self._evictions.not_recreated(pod) or self._evictions.refusal(pod):
            return obstacle.message
        if meta.finalizers and pod.controller and pod.controller.kind == "StatefulSet":
            return f"its StatefulSet would not create it again while its finalizer {meta.finalizers[0]} keeps it"
        if marks := [key for key, value in _DO_NOT_EVICT if meta.annotations.get(key) == value]:
            return f"its annotation {marks[0]} forbids it"
        if pod.key in self._scenario.job_of or any(key.startswith(_KUEUE) for key in (*meta.labels, *meta.annotations)):
            return "a queue or a job's operator manages it, and we do not model how that recovers"
        if pod.key in self._rolling or (pod.namespace, pod.controller) in self._lacking_pods:
            return "its controller is rolling out, or has pods that wait"
        if is_outdated(pod, self._planner.snapshot.listers):
            return "its controller's template has changed, so its replacement would be another pod"
        if ignores_cordons(self._planner, pod) or any(map(_heeds_taints, pod.spec.topology_spread_constraints)):
            return "a cordon cannot steer its replacement"
        return self._planner.framework.not_evaluated(pod)

    def _replacement(self, pod: Pod) -> Pod:
        """Where the input lacks a template, it keeps its uid and claims, which then stand for new ones."""
        spec = with_sure_tolerations(self._as_written(pod), self._planner.snapshot.listers)
        again = as_copy(recreated(replace(pod, spec=spec)))
        names = (each.resource_claim_template_name for each in pod.spec.resource_claims)
        if all((pod.namespace, name) in self._scenario.templates for name in names if name):
            return again
        status = PodStatus(resource_claim_statuses=pod.status.resource_claim_statuses)
        return Pod(replace(again.metadata, uid=pod.metadata.uid), again.spec, status)


def pods_of(groups: Sequence[Group]) -> list[Pod]:
    return [pod for each in groups for pod in each.pods]
