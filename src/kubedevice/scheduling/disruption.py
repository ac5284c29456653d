"""What the disruption controller works out from a PodDisruptionBudget's spec."""

import math
from collections import Counter

from kubedevice.model.meta import OwnerReference
from kubedevice.model.policy import PodDisruptionBudget
from kubedevice.model.workloads import Deployment, ReplicaSet, StatefulSet, Workload
from kubedevice.scheduling.listers import Listers

_SCALED: dict[str, type[Workload]] = {"ReplicaSet": ReplicaSet, "StatefulSet": StatefulSet}


def desired_healthy(budget: PodDisruptionBudget, owners: Counter[OwnerReference], listers: Listers) -> int | None:
    """How many of its pods must stay ready, given how many each controller has. With None, it lets no pod go."""
    spec = budget.spec
    if isinstance(spec.min_available, int):
        return spec.min_available
    amount = spec.max_unavailable if spec.min_available is None else spec.min_available
    if amount is None or not (expected := _replicas(owners, budget.namespace, listers)):
        return None
    number = amount if isinstance(amount, int) else math.ceil(int(amount[:-1]) * expected / 100)
    return max(0, expected - number) if spec.min_available is None else number


def _replicas(owners: Counter[OwnerReference], namespace: str, listers: Listers) -> int:
    """How many pods the controllers want, or 0 if one has no scale. One that the input lacks wants those it has."""
    known: dict[tuple[str, str], int] = {}
    for owner, pods in owners.items():
        if owner.kind in ("Job", "DaemonSet"):
            return 0
        workload = listers.get(_SCALED[owner.kind], owner.name, namespace) if owner.kind in _SCALED else None
        if workload and (above := workload.controller) and above.kind == "Deployment":
            owner, workload = above, listers.get(Deployment, above.name, namespace)
        key = owner.kind, owner.name
        known[key] = workload.spec.replicas if workload else known.get(key, 0) + pods
    return sum(known.values())
