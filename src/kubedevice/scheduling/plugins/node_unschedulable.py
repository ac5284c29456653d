"""Keeps pods off cordoned nodes."""

from collections.abc import Iterator, Sequence
from functools import partial

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod, Taint
from kubedevice.scheduling.candidate import Candidate, Change, FixKind
from kubedevice.scheduling.interface import Explanation, Plugin
from kubedevice.scheduling.outcome import Status
from kubedevice.scheduling.snapshot import NodeInfo

CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")


class NodeUnschedulable(Plugin):
    """Refuses a cordoned node, unless the pod tolerates that."""

    node_local = ignores_pods = True

    @staticmethod
    def sign(pod: Pod, claims: Sequence[ResourceClaim]) -> object:
        return pod.spec.tolerations

    def filter(self, node: NodeInfo) -> Status | None:
        if node.node.spec.unschedulable and not self.spec.tolerates(CORDON):
            return Status("node(s) were unschedulable")
        return None

    def limits_copies(self) -> bool:
        return False

    def explain(self, node: NodeInfo) -> Iterator[Explanation]:
        if self.filter(node):
            fix = Change(f"uncordon {node.name}", partial(Candidate.tolerating, taint=CORDON), FixKind.UNCORDON)
            yield Explanation("cordoned", None, "the node is cordoned", [fix])
