"""`--policy pack`: among the nodes and devices that the cycle allows a pod, those that strand the least."""

from collections.abc import Iterable

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.scheduling.outcome import NodeFit
from kubedevice.scheduling.ranking import FindDevices, Ranking
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet, Snapshot


class Packer:
    """Takes the place of the scores, for a pod that is known to fit."""

    def __init__(self, snapshot: Snapshot, budget: int, pods: Iterable[tuple[Pod, Iterable[ResourceClaim]]]) -> None:
        """`pods` show how common each shape is."""
        self._snapshot = snapshot

    def best(
        self, ranking: Ranking, find_devices: FindDevices, within: NodeSet, node: NodeInfo, fit: NodeFit
    ) -> tuple[NodeInfo, NodeFit]:
        """The node and devices to take instead of those that the scores chose."""
        if node.name == ranking.pod_info.pod.status.nominated_node_name or ranking.pod_info.costs.nodes:
            return node, fit
        devices = ranking.devices
        fitting = self._snapshot.nodes_in(devices.fitting(ranking.filtered(within)[0], find_devices))
        fullest = max(fitting, key=lambda each: len(each.pods))
        answer = devices.answer(fullest, find_devices)
        return (fullest, answer) if isinstance(answer, NodeFit) else (node, fit)

    def devices(self, ranking: Ranking, node: NodeInfo, fit: NodeFit) -> NodeFit:
        """The devices to take instead of those, on the node where the pod preempts others."""
        return fit
