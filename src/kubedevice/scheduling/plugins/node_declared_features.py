"""Keeps pods off nodes whose kubelet does not declare a feature that they use."""

from collections.abc import Iterator, Sequence

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod, PodSpec
from kubedevice.model.releases import DECLARED_FEATURES
from kubedevice.scheduling.interface import Explanation, Plugin
from kubedevice.scheduling.outcome import Status
from kubedevice.scheduling.snapshot import NodeInfo, is_assumed

_UNDECLARED = Status("node(s) didn't match Pod's required features")


def _features_used(spec: PodSpec) -> dict[str, str]:
    """The features that a node must declare for the pod, each with what in the pod needs it."""
    used = {}
    rules = (rule for each in (*spec.init_containers, *spec.containers) for rule in each.restart_policy_rules)
    if any(rule.get("action") == "RestartAllContainers" for rule in rules):
        used["RestartAllContainersOnContainerExits"] = "the restart rule RestartAllContainers"
    if spec.host_network and spec.host_users is False:
        used["UserNamespacesHostNetworkSupport"] = "hostNetwork with hostUsers: false"
    return used


class NodeDeclaredFeatures(Plugin):
    """Refuses a node whose `status.declaredFeatures` lacks one that the pod uses. An assumed node has them all."""

    node_local = True

    @staticmethod
    def sign(pod: Pod, claims: Sequence[ResourceClaim]) -> object:
        return _features_used(pod.spec)

    def set_up(self) -> None:
        configuration, self._used = self.snapshot.configuration, _features_used(self.spec)
        is_on = configuration.release.has(DECLARED_FEATURES) and configuration.enables(DECLARED_FEATURES)
        self.skips_filter = not (is_on and self._used)

    def _lacking(self, node: NodeInfo) -> list[str]:
        return [] if is_assumed(node.node) else [x for x in self._used if x not in node.node.status.declared_features]

    def filter(self, node: NodeInfo) -> Status | None:
        return _UNDECLARED if self._lacking(node) else None

    def limits_copies(self) -> bool:
        return False

    def explain(self, node: NodeInfo) -> Iterator[Explanation]:
        for name in self._lacking(node):
            message = f"{self._used[name]} needs the feature {name}, which the node's kubelet does not declare"
            yield Explanation("node-feature", name, message)
