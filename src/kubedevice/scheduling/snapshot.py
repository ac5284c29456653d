"""The cluster as the scheduler sees it: each node with its pods, and each device with the claims that hold it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count

from msgspec.structs import replace

from kubedevice.allocator import Inventory, Pool
from kubedevice.model.claims import Allocation, ResourceClaim
from kubedevice.model.core import HOSTNAME, Node, Pod
from kubedevice.model.meta import NamespacedName, ObjectMeta
from kubedevice.model.resources import allocatable, pod_requests
from kubedevice.scheduling.claims import classes_by_resource, reserved
from kubedevice.system.caches import by_identity

_ASSUMED = "kubedevice.io/assumed"


def assumed_node(name: str) -> Node:
    """A node that the input does not declare. Its labels are unknown, so it satisfies any pod's selector."""
    return Node(ObjectMeta(name=name, labels={HOSTNAME: name}, annotations={_ASSUMED: "true"}))


def is_assumed(node: Node) -> bool:
    return _ASSUMED in node.metadata.annotations


class NodeInfo:
    """A node, the pods on it, and what they leave of its resources. Amounts are in nano-units."""

    def __init__(self, node: Node) -> None:
        self.node, self.name = node, node.name
        self.allocatable = allocatable(node)
        self.left = self.allocatable.copy()
        self.pods: dict[NamespacedName, Pod] = {}


class PodCounts:
    """The nodes by their number of pods. A set of nodes is a bitmask, in which they are numbered by name."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = sorted(names)
        self._numbers = {name: number for number, name in enumerate(self.names)}
        self.everything = (1 << len(self.names)) - 1
        self._by_count = {0: self.everything}

    def mask_of(self, names: Iterable[str]) -> int:
        return sum(1 << self._numbers[name] for name in set(names) if name in self._numbers)

    def move(self, name: str, before: int, after: int) -> None:
        bit = 1 << self._numbers[name]
        self._by_count[after] = self._by_count.get(after, 0) | bit
        self._by_count[before] ^= bit
        if not self._by_count[before]:
            del self._by_count[before]

    def emptiest(self, nodes: int) -> int:
        """Those of the nodes that have the fewest pods."""
        for number in sorted(self._by_count):
            if found := self._by_count[number] & nodes:
                return found
        return 0


class Snapshot:
    """Nodes, pods, claims and devices at one moment.

    Pods and allocations come and go cheaply. When a node, slice, class or rule changes, build a new one.
    """

    def __init__(self, inventory: Inventory, claims: dict[NamespacedName, ResourceClaim]) -> None:
        """The claims hold no device until `set_allocation` says so."""
        self.inventory, self.claims = inventory, claims
        self.nodes = {name: NodeInfo(node) for name, node in inventory.nodes.items()}
        self.node_of: dict[NamespacedName, NodeInfo] = {}
        self.classes = classes_by_resource(inventory.classes.values())
        """The DeviceClass that serves each extended resource."""
        self.pod_counts = PodCounts(self.nodes)
        self.requests: Callable[..., dict[str, int]] = by_identity(pod_requests)
        """What a pod's spec requests. The pods of a workload share one spec, so it is worked out once."""
        self.additions: list[str | Pool] = []
        """The nodes that have gained a pod and the pools that have lost a device. A removal starts a new list."""
        self.generation = 0
        """Differs for any two states."""
        self._generations = count(1)
        self._undo: list[Callable[[], object]] | None = None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Undoes, at the end of the block, every change made inside it. Transactions nest."""
        outer, undo = (self._undo, self.additions, self.generation), list[Callable[[], object]]()
        self._undo, self.additions = undo, []
        try:
            yield
        finally:
            self._undo = None
            for step in reversed(undo):
                step()
            self._undo, self.additions, self.generation = outer

    def _changed(self, undo: Callable[[], object]) -> None:
        self.generation = next(self._generations)
        if self._undo is not None:
            self._undo.append(undo)

    def add_pod(self, pod: Pod, node_name: str) -> None:
        """Counts the pod's requests against the node. A pod on an unknown node counts nowhere."""
        if (key := pod.key) not in self.node_of and (node := self.nodes.get(node_name)):
            self.node_of[key], node.pods[key] = node, pod
            self._count(node, pod, 1)
            self.additions.append(node_name)
            self._changed(lambda: self.remove_pod(key))

    def remove_pod(self, key: NamespacedName) -> None:
        """Frees the pod's requests, and leaves its claims as they are."""
        if node := self.node_of.pop(key, None):
            self._count(node, pod := node.pods.pop(key), -1)
            self.additions = []
            self._changed(lambda: self.add_pod(pod, node.name))

    def _count(self, node: NodeInfo, pod: Pod, sign: int) -> None:
        self.pod_counts.move(node.name, len(node.pods) - sign, len(node.pods))
        requests, left = self.requests(pod.spec), node.left
        for name in requests.keys() & left.keys():
            left[name] -= sign * requests[name]

    def set_allocation(self, claim: NamespacedName, allocation: Allocation | None) -> None:
        """Makes the claim hold those devices, or none."""
        held = self.inventory.holdings.get(claim)
        if held == allocation:
            return
        if held:
            self.inventory.release(claim)
            self.additions = []
        if allocation:
            self.additions += self.inventory.hold(claim, allocation)
        self._changed(lambda: self.set_allocation(claim, held))

    def reserve(self, claim: ResourceClaim, allocation: Allocation, pod: Pod) -> None:
        """Stores the claim as allocated and reserved for the pod."""
        key, before = claim.key, self.claims.get(claim.key)
        self.claims[key] = reserved(replace(claim, status=replace(claim.status, allocation=allocation)), pod)
        self._changed(lambda: self.claims.update({key: before}) if before else self.claims.pop(key))
        self.set_allocation(key, allocation)
