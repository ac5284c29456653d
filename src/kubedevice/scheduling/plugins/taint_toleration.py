"""Keeps pods off nodes whose taints they do not tolerate."""

from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.configuration import Configuration
from kubedevice.model.core import Node, Pod, PodSpec, Taint
from kubedevice.model.releases import COMPARING_TOLERATIONS, Release
from kubedevice.scheduling.candidate import Candidate, Change, FixKind
from kubedevice.scheduling.interface import MAX_SCORE, Explanation, Plugin, Scores, scaled_to_highest
from kubedevice.scheduling.outcome import Status
from kubedevice.scheduling.plugins.node_unschedulable import CORDON
from kubedevice.scheduling.snapshot import NodeInfo

_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_DOWN = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def untolerated(node: Node, spec: PodSpec) -> list[Taint]:
    """The node's taints that keep the pod away."""
    return [each for each in node.spec.taints if each.effect != "PreferNoSchedule" and not spec.tolerates(each)]


def heeded(spec: PodSpec, configuration: Configuration) -> PodSpec:
    """The spec with the tolerations that the scheduler heeds. `Gt` and `Lt` match nothing without their gate."""
    if not spec.tolerations or configuration.enables(COMPARING_TOLERATIONS):
        return spec
    return replace(spec, tolerations=tuple(each for each in spec.tolerations if each.operator not in ("Gt", "Lt")))


class _Untolerated(Status, frozen=True):
    def in_release(self, release: Release) -> Status:
        return self if release.names_untolerated_taint else Status("node(s) had untolerated taint(s)")


class TaintToleration(Plugin):
    """Refuses a node with a taint that the pod does not tolerate, and avoids one where that is `PreferNoSchedule`."""

    node_local = ignores_pods = True
    weight = 3

    @staticmethod
    def sign(pod: Pod, claims: Sequence[ResourceClaim]) -> object:
        return pod.spec.tolerations

    def set_up(self) -> None:
        self.spec = heeded(self.spec, self.snapshot.configuration)

    def filter(self, node: NodeInfo) -> Status | None:
        if node.node.spec.taints and (taints := untolerated(node.node, self.spec)):
            return _Untolerated(f"node(s) had untolerated taint {{{taints[0].key}: {taints[0].value}}}")
        return None

    def limits_copies(self) -> bool:
        return False

    def explain(self, node: NodeInfo) -> Iterator[Explanation]:
        for taint in untolerated(node.node, self.spec):
            if taint.key in _DOWN:
                yield Explanation("node-down", None, f"the node is {taint.key.rpartition('/')[2].replace('-', ' ')}")
            elif taint.key != CORDON.key or not node.node.spec.unschedulable:  # else it is told as the cordon
                fix = Change(
                    f"let the pod tolerate the taint {taint}",
                    partial(Candidate.tolerating, taint=taint),
                    FixKind.TOLERATE_NODE_TAINT,
                )
                if taint.key in _CONTROL_PLANE:
                    fix = fix._replace(caveat="the pod then competes with the control plane for its node")
                message = f"the pod does not tolerate the taint {taint}"
                if self.candidate.spec.tolerates(taint):
                    message += f"; Gt and Lt need the feature gate {COMPARING_TOLERATIONS.name}, which is off"
                yield Explanation("node-taint", str(taint), message, [fix])

    def score(self, node: NodeInfo) -> int:
        taints = node.node.spec.taints
        return sum([x.effect == "PreferNoSchedule" and not self.spec.tolerates(x) for x in taints]) if taints else 0

    def normalize(self, scores: Scores) -> Scores:
        return {MAX_SCORE - score: nodes for score, nodes in scaled_to_highest(scores).items()}
