"""Warnings for what a real scheduler weighs and we do not."""

from collections.abc import Callable

from kubedevice.model.core import Pod, PodSpec
from kubedevice.model.phrases import some
from kubedevice.placement.nodes import required_affinity

_UNMODELLED: dict[str, Callable[[PodSpec], object]] = {
    "pod affinity": lambda spec: spec.affinity and (spec.affinity.pod_affinity or spec.affinity.pod_anti_affinity),
    "topology spread": lambda spec: spec.topology_spread_constraints,
    "volumes": lambda spec: any("persistentVolumeClaim" in each or "ephemeral" in each for each in spec.volumes),
    "schedulerName": lambda spec: spec.scheduler_name not in ("", "default-scheduler"),
    "pod groups and the claims that they share": lambda spec: spec.scheduling_group,
}


def caveats(pods: list[Pod], unannounced_nodes: list[str]) -> list[str]:
    # The pods of a workload share their spec.
    waiting = {id(pod.spec): pod.spec for pod in pods if not pod.spec.node_name}.values()
    notes = []
    if ignored := [name for name, is_used in _UNMODELLED.items() if any(map(is_used, waiting))]:
        notes.append(f"placement ignores {', '.join(ignored)}; a real scheduler may choose otherwise, or no node")
    if unannounced_nodes and any(spec.node_selector or required_affinity(spec) for spec in waiting):
        notes.append(f"no Node is declared for {some(unannounced_nodes)}: assuming it has any labels a pod selects")
    return notes
