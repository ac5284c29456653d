"""How large a pod each node can still take, and which free devices no pod can get.

The scheduler itself is asked, about a pod like those that hold such devices now, so that `plan` says the same of it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median_low

from msgspec.structs import replace

from kubedevice.allocator import AllocationError, count_copies, translate
from kubedevice.model.claims import ClaimSpec, DeviceClaim, ExactRequest, Request, ResourceClaim
from kubedevice.model.core import Container, ContainerClaim, Node, Pod, PodClaim, PodSpec, Resources, Toleration
from kubedevice.model.meta import NamespacedName, ObjectMeta
from kubedevice.model.quantity import NANO, Quantity
from kubedevice.scheduling.candidate import Candidate
from kubedevice.scheduling.outcome import NodeFit
from kubedevice.scheduling.plugins.node_resources_fit import amount_of
from kubedevice.scheduling.plugins.node_unschedulable import CORDON
from kubedevice.scheduling.plugins.taint_toleration import untolerated
from kubedevice.scheduling.pod_info import PodInfo
from kubedevice.scheduling.snapshot import SCORING_DEFAULTS, NodeInfo, Snapshot
from kubedevice.simulation.planner import Planner
from kubedevice.usage.devices import CORDONED, SIZES, UNREACHABLE, ClassRoom, DeviceUse, NodeRoom, State

_ENTRY = "devices"
_NODE_DOWN = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def node_state(node: Node) -> str:
    """Why the node takes no new pods, or nothing. If it is both, `kubectl uncordon` would not bring it back."""
    taints = {each.key for each in node.spec.taints if each.effect != "PreferNoSchedule"}
    if taints.intersection(_NODE_DOWN) or any(x.type == "Ready" and x.status != "True" for x in node.status.conditions):
        return UNREACHABLE
    return CORDONED if node.spec.unschedulable or CORDON.key in taints else ""


def room_by_class(planner: Planner, devices: Iterable[DeviceUse], warn: Callable[[str], None]) -> dict[str, ClassRoom]:
    """For each DeviceClass and each plugin's resource that has devices. The planner is left as it was."""
    groups: dict[str, list[DeviceUse]] = defaultdict(list)
    for each in devices:
        for name in (each.resource,) if each.resource else each.device_classes:
            if each.resource or name in planner.snapshot.inventory.classes:
                groups[name].append(each)
    found = {}
    for name, group in sorted(groups.items()):
        probe = _Probe(planner, name, group)
        try:
            nodes = {node.name: probe.room_on(node) for node in probe.nodes()}
            probe.try_risky_nodes()
        except AllocationError as error:
            warn(f"no node can take a pod of the class {name}, since the scheduler fails on it: {error}")
            nodes = {}
        found[name] = ClassRoom(probe.requests, probe.tolerated, nodes)
    return found


def _held_by_pod(snapshot: Snapshot, devices: Iterable[DeviceUse]) -> Counter[NamespacedName]:
    held = Counter[NamespacedName]()
    for each in devices:
        for key in {(x.namespace, name) for x in each.holders if not x.admin_access for name in x.pods}:
            if key in snapshot.node_of:
                held[key] += each.count
    return held


def _usual_requests(snapshot: Snapshot, held: Mapping[NamespacedName, int]) -> dict[str, Quantity]:
    """The median for each device. Where that is nothing, a full node would pass, so it is what scoring assumes."""
    requests = {}
    for resource, assumed in SCORING_DEFAULTS.items():
        amounts = [snapshot.node_of[key].requests[key][0].get(resource, 0) // count for key, count in held.items()]
        median = amount_of(resource, median_low(amounts or [0]))
        requests[resource] = median if median.nanos else amount_of(resource, assumed)
    return requests


def _usual_tolerations(snapshot: Snapshot, held: Iterable[NamespacedName], resource: str) -> dict[str, Toleration]:
    """Of the nodes' taints, those that a holder tolerates by key, or that are named after the extended resource.

    Those of a node's conditions are never among them, though every pod tolerates some for a while.
    """
    named = {each for key in held for each in snapshot.node_of[key].pods[key].spec.tolerations if each.key}
    taints = {str(each): each for node in snapshot.nodes.values() for each in node.node.spec.taints}
    return {
        text: Toleration.of(taint)
        for text, taint in sorted(taints.items())
        if taint.effect != "PreferNoSchedule" and not taint.key.startswith("node.kubernetes.io/")
        if taint.key == resource or any(each.tolerates(taint) for each in named)
    }


class _Probe:
    """Pods that ask for the devices of one class or resource, as those that hold them now do."""

    def __init__(self, planner: Planner, name: str, devices: Sequence[DeviceUse]) -> None:
        self._planner, self._name, self._devices = planner, name, devices
        self._snapshot = snapshot = planner.snapshot
        self._is_resource = bool(devices[0].resource)
        resource = name if self._is_resource else snapshot.inventory.classes[name].spec.extended_resource_name
        held = _held_by_pod(snapshot, devices)
        self.requests = _usual_requests(snapshot, held)
        self._tolerations = _usual_tolerations(snapshot, held, resource or "")
        self.tolerated = tuple(self._tolerations)
        self._free = Counter[str]()
        for each in devices:
            self._free[each.node] += each.count * (each.state is State.FREE)
        self._sized = {size: self._pod_info(size, self.requests) for size in SIZES}
        self._claims = list(self._pod(1, {})[1].values())
        self._bare = {size: self._pod_info(size, {}) for size in SIZES}

    def _pod(
        self, size: int, requests: Mapping[str, Quantity], number: int = 0
    ) -> tuple[Pod, dict[str, ResourceClaim]]:
        """The pod with its claims. A space keeps their name from any real object's."""
        metadata = ObjectMeta(f"probe {number}", namespace="default")
        amounts = {name: Quantity(each.nanos * size) for name, each in requests.items()}
        spec, claims = PodSpec(tolerations=tuple(self._tolerations.values())), {}
        if self._is_resource:
            resources = Resources({self._name: Quantity(size * NANO)}, amounts)
        else:
            resources = Resources({}, amounts, (ContainerClaim(_ENTRY),))
            request = Request(_ENTRY, ExactRequest(self._name, allocation_mode="ExactCount", count=size))
            claims[_ENTRY] = ResourceClaim(metadata, ClaimSpec(DeviceClaim((request,))))
            spec = replace(spec, resource_claims=(PodClaim(_ENTRY, metadata.name),))
        return Pod(metadata, replace(spec, containers=(Container("main", resources=resources),))), claims

    def _pod_info(self, size: int, requests: Mapping[str, Quantity]) -> PodInfo:
        return self._planner.framework.pod_info(Candidate.of(*self._pod(size, requests)))

    def nodes(self) -> Iterable[NodeInfo]:
        """Those that take pods and may have a device left, and where no hidden claim may hold one."""
        open_to = {each.node for each in self._devices if each.state in (State.FREE, State.PARTLY_HELD)}
        hidden = {each.node for each in self._devices if each.state is State.UNKNOWN}
        if "" in hidden:
            open_to.discard("")
        names = self._snapshot.nodes.keys() if "" in open_to else open_to & self._snapshot.nodes.keys()
        nodes = (self._snapshot.nodes[name] for name in sorted(names - hidden))
        return (each for each in nodes if not node_state(each.node))

    def try_risky_nodes(self) -> None:
        """An error on any node stops a pod, even if that node has nothing free. Raises AllocationError."""
        for name in sorted(self._sized[1].risky_nodes()):
            self._sized[1].try_node(self._snapshot.nodes[name], self._planner.framework.budget)

    def room_on(self, node: NodeInfo) -> NodeRoom:
        """Raises AllocationError."""
        if untolerated(node.node, self._sized[1].pod.spec):
            return NodeRoom(0, 0, self._allocatable(node), "taints")
        bare = self._largest(self._bare, node, SIZES)
        sizes = [each for each in SIZES if each <= bare]
        return NodeRoom(self._largest(self._sized, node, sizes), bare, *self._stranded(node))

    def _largest(self, pods: Mapping[int, PodInfo], node: NodeInfo, sizes: Iterable[int]) -> int:
        def fits(size: int) -> bool:
            answer = pods[size].try_node(node, self._planner.framework.budget)
            doubt = self._planner.unknown_fields.doubt(pods[size].pod, self._claims, node.name)
            return isinstance(answer, NodeFit) and not doubt

        return next(filter(fits, sorted(sizes, reverse=True)), 0)

    def _allocatable(self, node: NodeInfo) -> int:
        """How many of the node's own free devices the scheduler would give out, one to a pod."""
        free = self._free[node.name]
        if self._is_resource or not free:
            return free
        problem = translate(self._bare[1].devices.demand_on(node)[0], self._snapshot.inventory.view(node.name))
        return count_copies(problem, free, self._planner.framework.budget)[0]

    def _stranded(self, node: NodeInfo) -> tuple[int, str]:
        """What is left once the node has taken all the one-device pods that it can, and what ran out first."""
        wanted = self._allocatable(node)
        if self._sized[1].costs.nodes & node.bit or self._sized[1].nominated_to(node):
            return self._stranded_by_placing(node, wanted)
        fitting, resource = self._scarcest(node)
        return (wanted - fitting, resource) if fitting < wanted else (0, "")

    def _scarcest(self, node: NodeInfo) -> tuple[int, str]:
        """For how many pods the CPU, the memory or the node's limit of pods lasts, whichever is fewest."""
        needs = {name: each.nanos for name, each in self.requests.items()} | {"pods": NANO}
        lasts = ((max(0, node.left[x] // each), x) for x, each in needs.items() if x in node.left)
        return min(lasts, default=(self._free[node.name], ""))

    def _stranded_by_placing(self, node: NodeInfo, wanted: int) -> tuple[int, str]:
        """The slow way, for a node whose devices cost CPU or memory, or that keeps room for a nominated pod."""
        snapshot, framework = self._snapshot, self._planner.framework
        with snapshot.transaction():
            for pod in self._sized[1].nominated_to(node):
                snapshot.nominate(pod, keep_room=False)
                snapshot.add_pod(pod, node.name)
            for placed in range(wanted):
                pod, claims = self._pod(1, self.requests, placed)
                outcome = framework.schedule_pod(pod, claims, within=node.bit)
                if not outcome.node:
                    is_taken = self._is_resource and node.left[self._name] < NANO  # by the nominated pod
                    return (0, "") if is_taken else (wanted - placed, self._scarcest(node)[1])
                snapshot.add_pod(outcome.charged(pod), node.name)
                for entry, claim in outcome.claims.items():
                    snapshot.reserve(claim, outcome.allocations[entry], pod)
        return 0, ""
