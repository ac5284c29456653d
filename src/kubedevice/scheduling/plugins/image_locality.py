"""Favours the nodes that have pulled the pod's images already."""

from collections.abc import Sequence

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.scheduling.interface import MAX_SCORE, Plugin
from kubedevice.scheduling.snapshot import NodeInfo, Snapshot

_LEAST_BYTES = 23 << 20
_MOST_BYTES_AN_IMAGE = 1000 << 20


def _images(snapshot: Snapshot) -> dict[str, tuple[int, set[str]]]:
    """By image, its size and the nodes that have it."""
    found: dict[str, tuple[int, set[str]]] = {}
    for node in snapshot.nodes.values():
        for image in node.node.status.images:
            for name in image.names:
                found.setdefault(name, (image.size_bytes, set()))[1].add(node.name)
    return found


class ImageLocality(Plugin):
    """Scores by the size of the images that a node has. A rare one counts less, lest its nodes get every pod."""

    node_local = True

    @staticmethod
    def sign(pod: Pod, claims: Sequence[ResourceClaim]) -> object:
        return [each.image for each in (*pod.spec.init_containers, *pod.spec.containers)]

    def set_up(self) -> None:
        images = [each.image for each in (*self.spec.init_containers, *self.spec.containers)]
        tagged = (each if ":" in each.rpartition("/")[2] else f"{each}:latest" for each in images)
        pulled = filter(None, map(self.snapshot.shared(_images).get, tagged))
        self._pulled = [(int(size * (len(nodes) / len(self.snapshot.nodes))), nodes) for size, nodes in pulled]
        self._most = _MOST_BYTES_AN_IMAGE * len(images)
        self.skips_score = not self._pulled

    def score_each(self, nodes: Sequence[NodeInfo]) -> list[int]:
        totals = [0] * len(nodes)
        for size, having in self._pulled:
            totals = [total + size * (node.name in having) for total, node in zip(totals, nodes, strict=True)]
        most = self._most
        scores = {x: MAX_SCORE * max(0, min(x, most) - _LEAST_BYTES) // (most - _LEAST_BYTES) for x in set(totals)}
        return [scores[each] for each in totals]
