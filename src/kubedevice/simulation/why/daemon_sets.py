"""Finds the DaemonSet of a device plugin or DRA driver, and says why it does not serve a node."""

import enum
from collections import defaultdict
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from kubedevice.model.core import Node, Pod, PodSpec
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import counted
from kubedevice.model.workloads import DaemonSet
from kubedevice.scheduling.plugins.node_affinity import mismatches
from kubedevice.scheduling.plugins.taint_toleration import untolerated
from kubedevice.simulation.scenario import Scenario, of_kind
from kubedevice.simulation.why.hardware import GPU_MAKERS, Hardware, families_in, hardware_of, words_in
from kubedevice.simulation.workloads import daemon_spec, pin_of

_COMMON_WORDS = words_in(
    "device deviceplugin plugin plugins dp dra driver kubelet kubeletplugin k8s daemon daemonset ds node com io"
)
_COMPANIONS = words_in("discovery gfd exporter labeller labeler validator installer control csi monitor")
"""They mark what is shipped beside a plugin, often under its name or in its image."""
_VENDORS = {"amdgpu": "amd", "rocm": "amd", "nvdp": "nvidia", "ascend": "huawei", "neuron": "aws", "gaudi": "habana"}
_VENDORS |= {each: each for each in ("nvidia", "amd", "intel", "huawei", "habana", "xilinx", "cambricon", "kubevirt")}
"""By a word that gives the vendor away."""


class Role(enum.Enum):
    """How a daemon offers devices."""

    DEVICE_PLUGIN = "device plugin"
    DRA_DRIVER = "DRA driver"


class State(enum.Enum):
    """How a DaemonSet fares on a node. Of several that might serve it, the one that got farthest comes first."""

    RUNNING = enum.auto()
    FAILING = enum.auto()
    NO_POD = enum.auto()
    NEW = enum.auto()
    NOT_TOLERATED = enum.auto()
    NOT_SELECTED = enum.auto()


class Report(NamedTuple):
    """What there is to say of a DaemonSet on a node."""

    state: State
    text: str


class _Daemon(NamedTuple):
    key: NamespacedName
    spec: PodSpec
    daemon_set: DaemonSet | None
    """None if only its pods are known."""

    @property
    def words(self) -> frozenset[str]:
        """Those of its name and images, without the tags."""
        images = (each.image.partition("@")[0].rsplit(":", 1)[0] for each in self.spec.containers)
        return words_in(" ".join([self.key[1], *images]))

    def has(self, role: Role) -> bool:
        """What it mounts tells. Where it mounts nothing of the kubelet's, as in a sketch, its names do."""
        paths = (PurePosixPath(each.host_path.path) for each in self.spec.volumes if each.host_path)
        mounted, words = {each.name for each in paths}, self.words
        if _COMPANIONS & words_in(self.key[1]):
            return False
        if mounted & {"device-plugins", "plugins_registry"}:
            if role is Role.DEVICE_PLUGIN:
                return "device-plugins" in mounted
            return "plugins_registry" in mounted and "csi" not in words
        is_dra = bool(words & {"dra", "kubeletplugin"}) or {"kubelet", "plugin"} <= words
        return is_dra if role is Role.DRA_DRIVER else not is_dra and bool(words & {"plugin", "deviceplugin"})

    def names(self, hardware: Hardware) -> bool | None:
        """Whether its names say that it is for that hardware. None if they tell of no hardware at all."""
        words = self.words
        vendors = {_VENDORS[each] for each in words & _VENDORS.keys()} | ({hardware.vendor} & words)
        families = families_in(words) or ({"gpu"} if vendors & GPU_MAKERS else set())
        if hardware.family and families and hardware.family not in families:
            return False
        if hardware.own_words & words:
            return True
        rest = words_in(self.key[1]) - _COMMON_WORDS - _VENDORS.keys() - {hardware.vendor}
        is_plain = all(families_in([each]) & {hardware.family, *(families if vendors else ())} for each in rest)
        if hardware.vendor in vendors:
            return hardware.family in families or is_plain
        return None if is_plain and not vendors else False


class DaemonSets:
    """The DaemonSets of a scenario, with their pods as the input has them."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._serving: dict[tuple[Role, Hardware], list[tuple[_Daemon, str]]] = {}

    @cached_property
    def _pods(self) -> dict[NamespacedName, dict[str, Pod]]:
        """By DaemonSet and node. A pod that has ended counts only if none has taken its place."""
        found: dict[NamespacedName, dict[str, Pod]] = defaultdict(dict)
        for pod in (*self._scenario.ended, *self._scenario.pods):
            if pod.controller and pod.controller.kind == "DaemonSet" and pod.key not in self._scenario.made_by:
                found[pod.namespace, pod.controller.name][pod.spec.node_name or pin_of(pod.spec)] = pod
        return dict(found)

    @cached_property
    def _daemons(self) -> list[_Daemon]:
        found = {key: _Daemon(key, next(iter(pods.values())).spec, None) for key, pods in self._pods.items()}
        for each in of_kind(DaemonSet, self._scenario.others):
            found[each.key] = _Daemon(each.key, daemon_spec(each), each)
        return sorted(found.values(), key=lambda each: (len(each.key[1]), each.key))

    def report(self, role: Role, hardware: Hardware, node: Node) -> Report | None:
        """How the daemon for that hardware fares on the node. None if there is none, or nothing is known of it."""
        reports = (self._report(daemon, title, node) for daemon, title in self._daemons_for(role, hardware))
        return min(filter(None, reports), key=lambda each: each.state.value, default=None)

    def lacks_plugin_for(self, resource: str) -> bool:
        """Whether a cluster whose DaemonSets were listed shows no trace of the resource or of its device plugin."""
        if DaemonSet not in self._scenario.listed or resource in self._listed_resources:
            return False
        return not self._daemons_for(Role.DEVICE_PLUGIN, hardware_of(resource))

    @cached_property
    def _listed_resources(self) -> set[str]:
        return {name for node in self._scenario.nodes for name in (*node.status.capacity, *node.status.allocatable)}

    def _daemons_for(self, role: Role, hardware: Hardware) -> list[tuple[_Daemon, str]]:
        if (role, hardware) not in self._serving:
            self._serving[role, hardware] = self._find(role, hardware)
        return self._serving[role, hardware]

    def _find(self, role: Role, hardware: Hardware) -> list[tuple[_Daemon, str]]:
        """Each with what to call it. One that names no hardware counts only if none names this."""
        daemons = [each for each in self._daemons if each.has(role)]
        if named := [each for each in daemons if each.names(hardware)]:
            return [(each, f"the {role.value}'s DaemonSet {'/'.join(each.key)}") for each in named]
        nameless = (each for each in daemons if each.names(hardware) is None)
        return [(each, f"the DaemonSet {'/'.join(each.key)}, which may be its {role.value},") for each in nameless]

    def _report(self, daemon: _Daemon, title: str, node: Node) -> Report | None:
        pods = self._pods.get(daemon.key, {})
        if pod := pods.get(node.name):
            if trouble := _trouble(pod):
                return Report(State.FAILING, f"{title} has the pod {pod.name} there, which {trouble}")
            return Report(State.RUNNING, f"{title} runs there, so see the log of its pod {pod.name}")
        if not daemon.daemon_set:
            return None
        if unmet := next(mismatches(node, daemon.spec), None):
            return Report(
                State.NOT_SELECTED, f"{title} does not run there: {unmet.message.replace('the pod', 'its pod', 1)}"
            )
        if taints := untolerated(node, daemon.spec):
            return Report(State.NOT_TOLERATED, f"{title} does not tolerate the taint {taints[0]}")
        if not daemon.daemon_set.metadata.resource_version and not pods:
            return Report(State.NEW, f"{title} would run there, but what it will offer is not known")
        return Report(State.NO_POD, f"{title} has no pod there") if pods or Pod in self._scenario.listed else None


def _trouble(pod: Pod) -> str:
    """What is wrong with a daemon's pod, as the end of a sentence."""
    status = pod.status
    if pod.metadata.deletion_timestamp:
        return "is terminating"
    if pod.finished:
        return f"has ended ({status.reason or status.phase})"
    for each in (*status.init_container_statuses, *status.container_statuses):
        waiting, ended = each.state.waiting, each.state.terminated
        restarts = f" after {counted(each.restart_count, 'restart')}" if each.restart_count else ""
        if waiting and waiting.reason not in ("", "PodInitializing"):
            return f"is in {waiting.reason}{restarts}"
        if ended and (ended.exit_code or each in status.container_statuses):
            return f"has exited with status {ended.exit_code}{restarts}"
    if status.phase != "Running":
        return "is Pending"
    return "" if all(each.ready for each in status.container_statuses) else "is not ready"
