"""The cluster as the scheduler sees it: each node with its pods, and each device with the claims that hold it."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from functools import reduce
from itertools import compress, count
from operator import or_
from typing import Any, TypeVar

from msgspec.structs import replace

from kubedevice.allocator import Inventory, Pool, members
from kubedevice.model.claims import ADMIN_ACCESS_LABEL, Allocation, ResourceClaim
from kubedevice.model.core import HOSTNAME, Namespace, Node, NodeStatus, Pod, PodSpec
from kubedevice.model.meta import NamespacedName, Object, ObjectMeta
from kubedevice.model.quantity import NANO
from kubedevice.model.releases import NODE_ALLOCATABLE, OPTIONAL_NODE_OPERATIONS
from kubedevice.model.resources import (
    allocatable,
    pod_level_requests,
    pod_requests,
    requests_of_containers,
    resized_spec,
    rounded_up,
)
from kubedevice.scheduling.claim_costs import pod_cost
from kubedevice.scheduling.claims import consumers_with
from kubedevice.scheduling.extended_resources import classes_by_resource
from kubedevice.scheduling.listers import Listers
from kubedevice.system.caches import by_identity

T = TypeVar("T")
NodeSet = int
"""Some nodes, as a bitmask in which they are numbered by name."""

Amounts = tuple[dict[str, int], dict[str, int]]
"""What a pod requests, and the CPU and memory that scoring adds for its containers that request none."""

_FEW = 16
_ASSUMED = "kubedevice.io/assumed"
SCORING_DEFAULTS = {"cpu": NANO // 10, "memory": 200 * NANO << 20}
"""What scoring assumes of a container that requests no CPU or no memory."""


def assumed_node(name: str) -> Node:
    """A node that the input does not declare. Its labels are unknown, so it satisfies any pod's selector."""
    metadata = ObjectMeta(name=name, labels={HOSTNAME: name}, annotations={_ASSUMED: "true"})
    return Node(metadata, status=NodeStatus(declared_features=(OPTIONAL_NODE_OPERATIONS.name,)))


def assumed_namespace(name: str) -> Namespace:
    """A namespace that the input does not declare. It allows admin access, and its other labels are unknown."""
    return Namespace(ObjectMeta(name=name, labels={ADMIN_ACCESS_LABEL: "true"}, annotations={_ASSUMED: "true"}))


def is_assumed(obj: Node | Namespace) -> bool:
    return _ASSUMED in obj.metadata.annotations


def union(sets: Iterable[NodeSet]) -> NodeSet:
    return reduce(or_, sets, 0)


def _amounts(spec: PodSpec, claimed: Mapping[str, int] = {}) -> Amounts:
    requests = rounded_up(pod_requests(spec, claimed=claimed))
    if all(SCORING_DEFAULTS.keys() <= x.resources.requests.keys() for x in (*spec.init_containers, *spec.containers)):
        return requests, {}
    # Once a pod with requests of its own is on a node, the defaults stand in only for what it requests nowhere.
    stated = (own := pod_level_requests(spec)) and own | requests_of_containers(spec) | spec.overhead
    defaults = {name: amount for name, amount in SCORING_DEFAULTS.items() if name not in stated}
    scored = rounded_up(pod_requests(spec, defaults, claimed))
    return requests, {name: extra for name in defaults if (extra := scored.get(name, 0) - requests.get(name, 0))}


class NodeInfo:
    """A node, the pods on it, and what they leave of its resources. Amounts are in nano-units."""

    def __init__(self, node: Node, bit: NodeSet) -> None:
        self.node, self.name, self.bit = node, node.name, bit
        self.allocatable = rounded_up(allocatable(node))
        self.left = self.allocatable.copy()
        self.unstated = dict.fromkeys(SCORING_DEFAULTS, 0)
        """The CPU and memory that scoring adds for containers that request none."""
        self.pods: dict[NamespacedName, Pod] = {}
        self.requests: dict[NamespacedName, Amounts] = {}

    def copy(self) -> "NodeInfo":
        """One that can be changed without the snapshot's knowledge, to ask node-local plugins about."""
        other = copy(self)
        other.left, other.unstated, other.pods = self.left.copy(), self.unstated.copy(), self.pods.copy()
        other.requests = self.requests.copy()
        return other

    def add(self, key: NamespacedName, pod: Pod, amounts: Amounts) -> None:
        self.pods[key], self.requests[key] = pod, amounts
        self.count(amounts, 1)

    def remove(self, key: NamespacedName) -> None:
        del self.pods[key]
        self.count(self.requests.pop(key), -1)

    def count(self, amounts: Amounts, times: int) -> None:
        left = self.left
        for name, amount in amounts[0].items():
            if name in left:
                left[name] -= times * amount
        for name, amount in amounts[1].items():
            self.unstated[name] += times * amount


class ChangeLog:
    """Which nodes some kind of change has touched, for caches that catch up only when they are used."""

    def __init__(self) -> None:
        self.entries: list[NodeSet] = []
        self.read_to = 0

    def position(self) -> int:
        self.read_to = len(self.entries)
        return self.read_to


class Changes:
    """One cache's place in some logs."""

    def __init__(self, *logs: ChangeLog) -> None:
        self._places = {log: log.position() for log in logs}

    def take(self) -> NodeSet:
        """The nodes that have changed since the last call."""
        changed = 0
        for log, place in self._places.items():
            if place < (end := len(log.entries)):
                changed |= log.entries[place] if place + 1 == end else union(log.entries[place:])
                self._places[log] = log.read_to = end
        return changed


class Snapshot:
    """Nodes, pods, claims and devices at one moment.

    Pods and allocations come and go cheaply. When a node, slice, class or rule changes, build a new one.
    """

    def __init__(
        self, inventory: Inventory, claims: dict[NamespacedName, ResourceClaim], listers: Listers | None = None
    ) -> None:
        """The claims hold no device until `set_allocation` says so."""
        self.inventory, self.claims, self.listers = inventory, claims, listers or Listers()
        self.configuration = inventory.configuration
        self._numbered = [NodeInfo(inventory.nodes[name], 1 << i) for i, name in enumerate(sorted(inventory.nodes))]
        by_name = {node.name: node for node in self._numbered}
        self.nodes = {name: by_name[name] for name in inventory.nodes}
        self.all_nodes: NodeSet = (1 << len(self.nodes)) - 1
        self.node_of: dict[NamespacedName, NodeInfo] = {}
        self.nominated: dict[str, dict[NamespacedName, Pod]] = {}
        """By node, the pending pods that have preempted others there, and for which room is kept."""
        self.classes = classes_by_resource(inventory.classes.values(), self.configuration)
        """The DeviceClass that serves each extended resource."""
        self._amounts = by_identity(lambda *parts: list[Amounts]())
        self.pod_changes, self.allocations, self.releases = self._logs = ChangeLog(), ChangeLog(), ChangeLog()
        self.generation = 0
        """Differs for any two states."""
        self._generations = count(1)
        self._by_pod_count = {0: self.all_nodes}
        self._reach: dict[Pool, NodeSet] = {}
        self._shared: dict[object, Any] = {}
        self._watchers: list[Callable[[Pod, NodeInfo, int], None]] = []
        self._object_watchers: list[Callable[[Object | None, Object | None], None]] = []
        self._undo: list[Callable[[], object]] | None = None

    def amounts(self, spec: PodSpec) -> Amounts:
        """The pods of a workload share their containers, and so the answer."""
        known = self._amounts(spec.containers, spec.init_containers, spec.resources, spec.overhead or None)
        if not known:
            known.append(_amounts(spec))
        return known[0]

    def requests(self, spec: PodSpec) -> dict[str, int]:
        return self.amounts(spec)[0]

    def is_from_class(self, resource: str, node: NodeInfo) -> bool:
        """Whether a DeviceClass serves the extended resource on that node, and no device plugin does."""
        size = node.allocatable.get(resource)
        is_unserved = size is None or (not size and self.configuration.release.passes_over_leftover_zero)
        return is_unserved and resource in self.classes

    def changes(self, of_devices: bool) -> Changes:
        """Follows the nodes whose pods change, and if asked also those whose devices are taken or released."""
        return Changes(*self._logs) if of_devices else Changes(self.pod_changes)

    def named(self, names: Iterable[str]) -> NodeSet:
        return union([self.nodes[name].bit for name in names if name in self.nodes])

    def nodes_in(self, nodes: NodeSet) -> Iterator[NodeInfo]:
        """The nodes of a set, by name."""
        return (self._numbered[number] for number in members(nodes))

    def first_in(self, nodes: NodeSet) -> NodeInfo:
        """The first by name of a set that is not empty."""
        return self._numbered[(nodes & -nodes).bit_length() - 1]

    def last_in(self, nodes: NodeSet) -> NodeInfo:
        return self._numbered[nodes.bit_length() - 1]

    def list_nodes(self, nodes: NodeSet) -> list[NodeInfo]:
        """Like `nodes_in`, and quicker where all of them are wanted."""
        if not nodes or (last := self.last_in(nodes)).bit == nodes:
            return [last] if nodes else []
        if nodes.bit_count() < _FEW:
            return [self._numbered[number] for number in members(nodes)]
        return list(compress(self._numbered, f"{nodes:b}"[::-1].encode().replace(b"0", b"\0")))

    def emptiest_first(self, nodes: NodeSet) -> Iterator[NodeInfo]:
        """The nodes of a set, by number of pods and then by name."""
        for pods in sorted(self._by_pod_count):
            having = self._by_pod_count[pods] & nodes
            while having:
                yield (node := self._numbered[(having & -having).bit_length() - 1])
                having ^= node.bit

    def shared(self, make: Callable[..., T], *arguments: Hashable) -> T:
        """The one index of that class for this snapshot and those arguments. It is made when it is first needed."""
        if (key := (make, *arguments) if arguments else make) not in self._shared:
            self._shared[key] = make(self, *arguments)
        index: T = self._shared[key]
        return index

    def watch_pods(self, watcher: Callable[[Pod, NodeInfo, int], None]) -> None:
        """Calls the watcher with 1 for each pod that is on a node or comes to one, and with -1 for each that leaves."""
        for key, node in self.node_of.items():
            watcher(node.pods[key], node, 1)
        self._watchers.append(watcher)

    def watch_objects(self, watcher: Callable[[Object | None, Object | None], None]) -> None:
        """Calls the watcher with each of the listers' objects that changes from now on, as it was and as it is."""
        self._object_watchers.append(watcher)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Undoes, at the end of the block, every change made inside it. Transactions nest."""
        outer, undo = (self._undo, self.generation), list[Callable[[], object]]()
        self._undo, starts = undo, [len(log.entries) for log in self._logs]
        try:
            yield
        finally:
            self._undo = None
            for step in reversed(undo):
                step()
            self._undo, self.generation = outer
            # If no cache has seen a change, none need hear of any. An allocation is undone in the log of releases.
            if all(log.read_to <= start for log, start in zip(self._logs, starts, strict=True)):
                for log, start in zip(self._logs, starts, strict=True):
                    del log.entries[start:]

    def savepoint(self) -> Callable[[], None]:
        """Inside a transaction, returns what undoes at once the changes that are made from now on."""
        steps = self._undo
        assert steps is not None
        kept = len(steps)

        def roll_back() -> None:
            self._undo = None
            while len(steps) > kept:
                steps.pop()()
            self._undo = steps

        return roll_back

    def on_undo(self, undo: Callable[[], object]) -> None:
        """Makes a change to something else part of the transaction, if there is one."""
        if self._undo is not None:
            self._undo.append(undo)

    def _changed(self, undo: Callable[[], object]) -> None:
        self.generation = next(self._generations)
        if self._undo is not None:
            self._undo.append(undo)

    def add_pod(self, pod: Pod, node_name: str) -> None:
        """Counts the pod's requests, and what its status says that its devices cost, against the node.

        A pod on an unknown node counts nowhere.
        """
        if (key := pod.key) not in self.node_of and (node := self.nodes.get(node_name)):
            spec, costs = resized_spec(pod), pod.status.node_costs
            if costs and self.configuration.enables(NODE_ALLOCATABLE):
                self._add(key, pod, node, _amounts(spec, pod_cost(spec, costs, self.configuration.release)))
            else:
                self._add(key, pod, node, self.amounts(spec))

    def _add(self, key: NamespacedName, pod: Pod, node: NodeInfo, amounts: Amounts) -> None:
        self.node_of[key] = node
        node.add(key, pod, amounts)
        self._moved(node, pod, 1)
        self._changed(lambda: self.remove_pod(key))

    def remove_pod(self, key: NamespacedName) -> None:
        """Frees the pod's requests, and leaves its claims as they are."""
        if node := self.node_of.pop(key, None):
            pod, amounts = node.pods[key], node.requests[key]
            node.remove(key)
            self._moved(node, pod, -1)
            self._changed(lambda: self._add(key, pod, node, amounts))

    def set_aside(self, node: NodeInfo, spec: PodSpec, copies: int) -> None:
        """Counts the requests of so many pods against the node, without the pods."""
        node.count(self.amounts(spec), copies)
        self.pod_changes.entries.append(node.bit)
        self._changed(lambda: self.set_aside(node, spec, -copies))

    def _moved(self, node: NodeInfo, pod: Pod, sign: int) -> None:
        by_count, pods = self._by_pod_count, len(node.pods)
        by_count[pods] = by_count.get(pods, 0) | node.bit
        by_count[pods - sign] ^= node.bit
        if not by_count[pods - sign]:
            del by_count[pods - sign]
        self.pod_changes.entries.append(node.bit)
        for watcher in self._watchers:
            watcher(pod, node, sign)

    def nominate(self, pod: Pod, keep_room: bool = True) -> None:
        """Keeps room on the pod's `nominatedNodeName` from pods that are no more important, or stops doing so."""
        name = pod.status.nominated_node_name
        if name in self.nodes and keep_room != (pod.key in self.nominated.get(name, ())):
            if keep_room:
                self.nominated.setdefault(name, {})[pod.key] = pod
            elif self.nominated[name].pop(pod.key) and not self.nominated[name]:
                del self.nominated[name]
            self._changed(lambda: self.nominate(pod, not keep_room))

    def set_allocation(self, claim: NamespacedName, allocation: Allocation | None) -> None:
        """Makes the claim hold those devices, or none."""
        held = self.inventory.holdings.get(claim)
        if held is allocation or held == allocation:
            return
        if held:
            self.releases.entries.append(self._reaching(self.inventory.release(claim)))
        if allocation:
            self.allocations.entries.append(self._reaching(self.inventory.hold(claim, allocation)))
        self._changed(lambda: self.set_allocation(claim, held))

    def _reaching(self, pools: list[Pool]) -> NodeSet:
        nodes = 0
        for pool in pools:
            if pool not in self._reach:
                self._reach[pool] = self.named(self.inventory.nodes_near(pool.slices))
            nodes |= self._reach[pool]
        return nodes

    def set_claim(self, claim: ResourceClaim) -> None:
        """Stores the claim, which holds the devices of its allocation."""
        key, before = claim.key, self.claims.get(claim.key)
        self.claims[key] = claim
        self._changed(lambda: self.claims.update({key: before}) if before else self.claims.pop(key))
        self.set_allocation(key, claim.status.allocation)

    def reserve(self, claim: ResourceClaim, allocation: Allocation, pod: Pod) -> None:
        """Stores the claim as allocated and reserved for the pod."""
        status = replace(claim.status, allocation=allocation, reserved_for=consumers_with(claim, pod))
        self.set_claim(claim if status == claim.status else replace(claim, status=status))

    def update(self, obj: Object) -> None:
        """Stores one of the listers' objects."""
        where = type(obj), obj.name, obj.namespace
        before = self.listers.get(*where)

        def put(old: Object | None, new: Object | None) -> None:
            self.listers.put(*where, new)
            for watcher in self._object_watchers:
                watcher(old, new)

        put(before, obj)
        self._changed(lambda: put(obj, before))
