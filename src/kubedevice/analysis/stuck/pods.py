"""Decides which of the cluster's records says why a bound pod is stuck, and which records are out of date."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from kubedevice.analysis.stuck import dra, kubelet
from kubedevice.analysis.stuck.records import ObjectId, Records, created
from kubedevice.analysis.stuck.terminating import classes_of, stuck_terminating, waiting_for
from kubedevice.analysis.stuck.workloads import wanted_pods
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.names import is_extended_resource
from kubedevice.model.phrases import counted, some
from kubedevice.model.releases import Release
from kubedevice.model.resources import pod_requests
from kubedevice.model.workloads import DaemonSet, Job
from kubedevice.simulation.reason import Reason

_SHORT_OF_DEVICES = (
    "in-use",
    "capacity-in-use",
    "counters",
    "compatibility-group",
    "no-devices",
    "class",
    "too-few-devices",
)


class StuckPods:
    """What is recorded against the pods. `server` is the API server's release, if the input shows it."""

    def __init__(self, records: Records, server: Release | None, sees_slices: bool) -> None:
        self._records, self._sees_slices = records, sees_slices
        nodes = records.nodes.values()
        self._too_old = _by_node(dra.too_old_kubelets(nodes, server)) if server else {}
        self._old = (_by_node(dra.doubtful_kubelets(nodes, server)) if server else {}) | self._too_old

    def failure(self, key: NamespacedName) -> Reason | None:
        """Why a bound pod does not run, or does not go."""
        pod = self._records.pods.get(key)
        if pod is None or not pod.spec.node_name or pod.status.phase == "Succeeded":
            return None
        if pod.metadata.deletion_timestamp and not pod.finished:
            return self._with_waiters(pod) if key in self._terminating else None
        if not pod.spec.resource_claims and kubelet.simply_runs(pod):
            return None
        events = self._records.events_of(pod)
        if rejected := kubelet.rejection(pod, events):
            return rejected
        if pod.finished:
            return kubelet.container_failure(pod)
        if pod.status.phase == "Pending" and self._records.is_silent(pod.spec.node_name):
            return Reason(
                "node-down", "the pod cannot start, since its node has stopped reporting", (pod.spec.node_name,)
            )
        event = kubelet.last_failure(pod, events)
        return (
            dra.unallocated_claims(pod, self._records)
            or (dra.unserved_version(pod, event, self._records) if event else None)
            or kubelet.container_failure(pod)
            or (kubelet.failure_in_event(pod, event) if event else None)
            or self._too_old_kubelet(pod)
            or kubelet.crash_loop(pod)
        )

    @cached_property
    def unreplaced(self) -> dict[NamespacedName, Reason]:
        """The pods that ended before they ran, and that nothing has replaced. Of a workload's, only the newest."""
        failed = (pod for pod in self._records.pods.values() if pod.finished and not pod.metadata.deletion_timestamp)
        reasons = {pod.key: reason for pod in failed if (reason := self.failure(pod.key))}
        if not reasons:
            return {}
        siblings: dict[object, list[Pod]] = defaultdict(list)
        for pod in self._records.pods.values():
            siblings[self._place_of(pod)].append(pod)
        found = {}
        for pods in siblings.values():
            newest = max(pods, key=lambda pod: (created(pod), not pod.finished or pod.key not in reasons, pod.name))
            if (reason := reasons.get(newest.key)) and self._is_still_wanted(newest):
                earlier = sum(pod.key in reasons for pod in pods) - 1
                more = f"; {counted(earlier, 'earlier pod')} of its workload failed to start too" if earlier else ""
                found[newest.key] = replace(reason, message=reason.message + more)
        return found

    def old_kubelet(self, pod: Pod, node: str) -> Reason | None:
        """A doubt that the node's kubelet would prepare the pod's claims."""
        found = self._old.get(node) if pod.spec.resource_claims else None
        return replace(found, nodes=(node,)) if found else None

    def without_devices(self, pod: Pod, over_dra: Collection[str]) -> Reason | None:
        """A doubt that a running pod has its devices: the kubelet ignores a resource that its node does not list."""
        node = self._records.nodes.get(pod.spec.node_name)
        if node is None or not node.status.allocatable or pod.status.phase != "Running":
            return None
        wanted = {name for name, amount in pod_requests(pod.spec).items() if amount and is_extended_resource(name)}
        if not (unlisted := sorted(wanted.difference(node.status.allocatable, over_dra))):
            return None
        message = (
            f"the pod probably runs without its {some(unlisted)}, which the node does not offer; a pod that is "
            "created with a nodeName bypasses the scheduler, and the kubelet starts it anyway"
        )
        return Reason("bypasses-scheduler", message, (node.name,))

    def with_causes_of_shortage(self, pod: Pod, reasons: list[Reason]) -> list[Reason]:
        """Our reasons why a pod finds no devices, with the stuck holders and old kubelets that may be behind them."""
        if not (self._terminating or self._old) or not pod.spec.resource_claims:
            return reasons
        holders = self._stuck_holders(pod, reasons)
        first = [waiting_for(holders, self._records)] if holders else []
        return [*first, *reasons[:1], *self._old_without_devices(reasons), *reasons[1:]]

    def _stuck_holders(self, pod: Pod, reasons: Sequence[Reason]) -> list[Pod]:
        short = {node for each in reasons if each.code in _SHORT_OF_DEVICES for node in each.nodes}
        holders = {each.key: each for name in sorted(classes_of(pod, self._records)) for each in self._holders[name]}
        return [each for each in holders.values() if each.spec.node_name in short]

    def _old_without_devices(self, reasons: Sequence[Reason]) -> Iterator[Reason]:
        bare = (node for each in reasons if each.code in ("no-devices", "class") for node in each.nodes)
        by_message: dict[str, list[str]] = defaultdict(list)
        for node in bare:
            if node in self._old:
                by_message[self._old[node].message].append(node)
        return (replace(self._old[nodes[0]], nodes=tuple(nodes)) for nodes in by_message.values())

    def _too_old_kubelet(self, pod: Pod) -> Reason | None:
        is_too_old = pod.status.phase and pod.spec.node_name in self._too_old
        return self.old_kubelet(pod, pod.spec.node_name) if is_too_old else None

    def _place_of(self, pod: Pod) -> tuple[ObjectId, str]:
        """Pods with the same place can replace each other."""
        owners = self._records.owners_of(pod) or [("Pod", *pod.key)]
        return owners[-1], pod.spec.node_name if owners[0][0] in ("DaemonSet", "Node") else ""

    def _is_still_wanted(self, pod: Pod) -> bool:
        owner = self._records.workloads.get(self._place_of(pod)[0])
        return owner is None or isinstance(owner, Job | DaemonSet) or wanted_pods(owner) > 0

    @cached_property
    def _terminating(self) -> dict[NamespacedName, Reason]:
        pods = self._records.pods.values()
        leaving = (pod for pod in pods if pod.metadata.deletion_timestamp and not pod.is_done)
        found = ((pod.key, stuck_terminating(pod, self._records, self._sees_slices)) for pod in leaving)
        return {key: reason for key, reason in found if reason}

    @cached_property
    def _holders(self) -> dict[str, list[Pod]]:
        return self._by_class([self._records.pods[key] for key in self._terminating])

    @cached_property
    def _waiters(self) -> dict[str, list[Pod]]:
        return self._by_class([pod for pod in self._records.pods.values() if not (pod.spec.node_name or pod.is_done)])

    def _by_class(self, pods: Collection[Pod]) -> dict[str, list[Pod]]:
        found = defaultdict(list)
        for pod in pods:
            for name in classes_of(pod, self._records):
                found[name].append(pod)
        return found

    def _with_waiters(self, pod: Pod) -> Reason:
        reason = self._terminating[pod.key]
        waiters = sorted({each.full_name for name in classes_of(pod, self._records) for each in self._waiters[name]})
        more = f"; waiting for a device of that class: {some(waiters)}" if waiters else ""
        return replace(reason, message=reason.message + more)


def _by_node(reasons: Iterator[Reason]) -> dict[str, Reason]:
    return {node: reason for reason in reasons for node in reason.nodes}
