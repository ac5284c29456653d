"""Warnings for what a real scheduler weighs and we do not."""

from collections.abc import Callable, Collection, Iterable, Sequence

from kubedevice.model.core import PodSpec
from kubedevice.model.phrases import some
from kubedevice.scheduling.nodes import required_affinity

NO_NODE_DECLARED = "no Node is declared"

_UNMODELLED: dict[str, Callable[[PodSpec], object]] = {
    "pod affinity": lambda spec: spec.affinity and (spec.affinity.pod_affinity or spec.affinity.pod_anti_affinity),
    "topology spread": lambda spec: spec.topology_spread_constraints,
    "volumes": lambda spec: any("persistentVolumeClaim" in each or "ephemeral" in each for each in spec.volumes),
    "host ports": lambda spec: any(port.get("hostPort") for each in spec.containers for port in each.ports),
    "priority and preemption": lambda spec: spec.priority_class_name,
    "schedulerName": lambda spec: spec.scheduler_name not in ("", "default-scheduler"),
    "pod groups and the claims that they share": lambda spec: spec.scheduling_group,
}


def unmodelled(specs: Collection[PodSpec]) -> list[str]:
    return [name for name, is_used in _UNMODELLED.items() if any(map(is_used, specs))]


def caveats(specs: Iterable[PodSpec], unannounced_nodes: Sequence[str] = ()) -> list[str]:
    # The pods of a workload share their spec.
    waiting = {id(spec): spec for spec in specs}.values()
    notes = []
    if ignored := unmodelled(waiting):
        notes.append(f"placement ignores {', '.join(ignored)}; a real scheduler may choose otherwise, or no node")
    if unannounced_nodes and any(spec.node_selector or required_affinity(spec) for spec in waiting):
        notes.append(f"{NO_NODE_DECLARED} for {some(unannounced_nodes)}: assuming it has any labels a pod selects")
    return notes
