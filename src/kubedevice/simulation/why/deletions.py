"""Which pods a fix may delete, and what to know before deleting one."""

from collections import Counter
from collections.abc import Iterable, Iterator

from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import some
from kubedevice.scheduling.preemption import DisruptionBudgets
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.why.siblings import Owner, siblings_in
from kubedevice.simulation.workloads import belongs_to_its_node

_MIRROR = "kubernetes.io/config.mirror"
_HOW_TO_STOP = {
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "LeaderWorkerSet"), "scale that down first"),
    **dict.fromkeys(("Job", "JobSet"), "suspend that first"),
    "CronJob": "suspend the pod's Job first",
}


def pod_named(planner: Planner, key: NamespacedName) -> Pod | None:
    """The pod as it was admitted. None if only a claim tells of it."""
    if node := planner.snapshot.node_of.get(key):
        return node.pods[key]
    counted = planner.creation.quotas.counted(Pod, key)
    return counted if isinstance(counted, Pod) else siblings_in(planner).pods.get(key)


def must_be_left_alone(other: Pod, pod: Pod) -> bool:
    """Whether `other` is more important than the admitted `pod`, or may be, or is part of its node."""
    spec = other.spec
    has_unknown_priority = spec.priority is None and spec.priority_class_name not in ("", pod.spec.priority_class_name)
    is_static = _MIRROR in other.metadata.annotations
    return other.priority > pod.priority or has_unknown_priority or is_static or belongs_to_its_node(other)


def may_delete(planner: Planner, pod: Pod, keys: Iterable[NamespacedName]) -> bool:
    """Whether those pods may go for the sake of an admitted pod. Another replica would only wait in its place."""
    owners = owners_harmed(planner, pod, keys)
    return owners is not None and siblings_in(planner).owner_of(pod) not in owners


def owners_harmed(planner: Planner, pod: Pod, keys: Iterable[NamespacedName]) -> set[Owner] | None:
    """The workloads that lose a pod if those go. None if one must be left alone for a pod of that priority."""
    siblings, owners = siblings_in(planner), set()
    for key in keys:
        if other := None if key in planner.scenario.leaving else pod_named(planner, key):
            if must_be_left_alone(other, pod):
                return None
            owners.add(siblings.owner_of(other))
    return owners


def highest_priority(planner: Planner, keys: Iterable[NamespacedName]) -> float:
    """Of the pods that would have to be deleted. One that is leaving anyway does not count."""
    staying = (pod_named(planner, key) for key in keys if key not in planner.scenario.leaving)
    return max((each.priority for each in staying if each), default=float("-inf"))


def moving_instead(planner: Planner, keys: Iterable[NamespacedName]) -> list[str]:
    """For pods that are in the way on their nodes, and that their controllers could create again on others."""
    nodes = planner.snapshot.node_of
    pods = (nodes[key].pods[key] for key in keys if key in nodes and key not in planner.scenario.leaving)
    could_move = len(planner.snapshot.nodes) > 1 and any(each.controller for each in pods)
    return ["--make-room looks for moves instead"] if could_move else []


def deletion_caveats(planner: Planner, keys: Iterable[NamespacedName]) -> Iterator[str]:
    """Says which of the pods would come back, which are protected, and which we know nothing of."""
    pods = {key: pod_named(planner, key) for key in sorted(keys) if key not in planner.scenario.leaving}
    owners = (siblings_in(planner).owner_of(each) for each in pods.values() if each and each.controller)
    for (kind, namespace, name), number in Counter(owners).items():
        what = "pod" if number == 1 else "pods"
        advice = _HOW_TO_STOP.get(kind, "stop that first")
        yield f"the {kind} {namespace}/{name} creates its {what} again, which may take the room back, so {advice}"
    bound = [each for key, each in pods.items() if each and key in planner.snapshot.node_of]
    if bound and (protected := planner.snapshot.shared(DisruptionBudgets).violating(bound)):
        names = some(sorted(map("/".join, protected)))
        yield f"a PodDisruptionBudget protects pod {names}, and only an eviction heeds that, so ask its owner first"
    if unknown := ["/".join(key) for key, each in pods.items() if not each]:
        yield f"the input lacks pod {some(unknown)}, so see first that nothing more important is stopped"
