"""Keeps a pod in the zone and region that the labels of its volumes name."""

from collections.abc import Iterator
from typing import NamedTuple

from kubedevice.model.storage import PersistentVolume
from kubedevice.scheduling.csi_migration import FROM_BETA, REGION, ZONE
from kubedevice.scheduling.interface import Explanation
from kubedevice.scheduling.outcome import Status
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet, union
from kubedevice.scheduling.volumes import NodeLabels, VolumePlugin

_OTHER_ZONE = Status("node(s) had no available volume zone")
_KEYS = (*FROM_BETA, ZONE, REGION)


class _Label(NamedTuple):
    claim: str
    volume: str
    key: str
    value: str
    refused: NodeSet


class VolumeZone(VolumePlugin):
    """Refuses a node outside a bound volume's zones. A node with no zone or region label at all is in every zone."""

    def find_refusals(self) -> Iterator[tuple[NodeSet, Status]]:
        # kube-scheduler does not look at the volumes of ephemeral claims here.
        named = {each.claim_name("") for each in self.spec.volumes if not each.ephemeral}
        self._labels = [
            _Label(claim.name, volume.name, key, value, self._outside(key, value.split("__")))
            for claim in self.claims()
            if claim.name in named and (volume := self.snapshot.listers.get(PersistentVolume, claim.spec.volume_name))
            for key in _KEYS
            if (value := volume.metadata.labels.get(key))
        ]
        return ((each.refused, _OTHER_ZONE) for each in self._labels)

    def _outside(self, key: str, zones: list[str]) -> NodeSet:
        if not all(zones):
            return 0  # kube-scheduler ignores a list that it cannot parse
        values = self.snapshot.shared(NodeLabels).values
        own, newer = values(key), values(FROM_BETA.get(key, key))
        inside = union(own.get(x, 0) for x in zones) | union(newer.get(x, 0) for x in zones) & ~union(own.values())
        return union(nodes for each in _KEYS for nodes in values(each).values()) & ~inside

    def explain(self, node: NodeInfo) -> Iterator[Explanation]:
        labels = node.node.metadata.labels
        for each in self._labels:
            if each.refused & node.bit:
                has = labels.get(each.key) or labels.get(FROM_BETA.get(each.key, ""))
                message = f"the volume {each.volume} of the claim {each.claim} has the label {each.key}={each.value}"
                message += f"; the node has {has}" if has else "; the node lacks that label"
                yield Explanation("volume-zone", (each.volume, each.key), message)

    def limits_copies(self) -> bool:
        return False
