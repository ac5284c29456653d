"""The devices that a job holds while it waits for the rest of its pods."""

from collections import Counter
from collections.abc import Mapping, Sequence

from kubedevice.analysis.answers import PodPlan
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.names import is_extended_resource
from kubedevice.model.quantity import NANO
from kubedevice.scheduling.snapshot import Snapshot

_GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"


def idle_devices(pods: Sequence[Pod], answers: Mapping[NamespacedName, PodPlan], snapshot: Snapshot) -> dict[str, int]:
    """How many, by DRA driver or device plugin resource. A whole group of a LeaderWorkerSet is not idle."""
    stalled = {pod.metadata.labels.get(_GROUP_INDEX) for pod in pods if pod.key not in snapshot.node_of}
    devices, counts = set(), Counter[str]()
    for pod in pods:
        node, answer = snapshot.node_of.get(pod.key), answers.get(pod.key)
        if node and pod.metadata.labels.get(_GROUP_INDEX) in stalled:
            stored = (snapshot.claims[key].status.allocation for key in pod.claim_keys() if key in snapshot.claims)
            for held in filter(None, answer.allocations.values() if answer else stored):
                devices |= {(x.driver, x.pool, x.device) for x in held.devices.results if not x.admin_access}
            for name, amount in node.requests[pod.key][0].items():
                if is_extended_resource(name) and not snapshot.is_from_class(name, node):
                    counts[name] += amount // NANO
    counts.update(driver for driver, _, _ in devices)
    return dict(sorted((+counts).items()))
