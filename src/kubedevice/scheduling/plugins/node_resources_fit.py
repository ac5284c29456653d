"""Keeps pods off nodes that lack CPU, memory, room for a pod, or a device plugin's resource."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Literal, NamedTuple

from msgspec.structs import replace

from kubedevice.allocator import in_turn
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import (
    Container,
    Pod,
    PodSpec,
    Resources,
)
from kubedevice.model.names import is_extended_resource
from kubedevice.model.phrases import some
from kubedevice.model.problems import did_you_mean
from kubedevice.model.quantity import NANO, Notation, Quantity
from kubedevice.model.releases import EXTENDED_RESOURCE, Release
from kubedevice.model.resources import container_requests, pod_level_requests, pod_requests, rounded_up
from kubedevice.scheduling.candidate import Candidate, Change, FixKind, FixSequence
from kubedevice.scheduling.extended_resources import IMPLICIT_RESOURCE
from kubedevice.scheduling.free_amounts import FreeAmounts, is_short_of
from kubedevice.scheduling.interface import MAX_SCORE, Explanation, Plugin
from kubedevice.scheduling.outcome import Status
from kubedevice.scheduling.snapshot import SCORING_DEFAULTS, NodeInfo, NodeSet, Snapshot

_MEBI = NANO << 20
_MANY_NODES = 32


class _Insufficient(Status, frozen=True):
    def in_release(self, release: Release) -> Status:
        return Status(self.message, self.resolvable or not release.preempts_only_where_pod_could_fit)


@lru_cache(maxsize=256)
def _insufficient(resource: str, would_fit_alone: bool) -> Status:
    if resource == "pods":
        return Status("Too many pods", resolvable=True)
    return _Insufficient(f"Insufficient {resource}", would_fit_alone)


class Shortage(NamedTuple):
    """The topic of an explanation: nodes that are short of a resource in the same way are told as one."""

    resource: str
    state: Literal["absent", "zero", "unhealthy", "small", "held"]


class NodeResourcesFit(Plugin):
    """Refuses nodes that have less left of a resource than the pod requests, and scores by how full they are."""

    node_local = True

    @staticmethod
    def sign(pod: Pod, claims: Sequence[ResourceClaim]) -> object:
        spec = pod.spec
        containers = [(each.resources.requests, each.resources.limits) for each in spec.containers]
        return (
            containers,
            [(each.resources, each.is_sidecar) for each in spec.init_containers],
            spec.resources,
            spec.overhead,
        )

    def set_up(self) -> None:
        requests = self.snapshot.requests(self.spec)
        # kube-scheduler scores the pod that it is placing by its containers, whatever `spec.resources` requests.
        scored = rounded_up(pod_requests(replace(self.spec, resources=None), SCORING_DEFAULTS))
        profile = self.profile
        self.requests = {
            name: amount
            for name, amount in requests.items()
            if not is_extended_resource(name)
            or not (name in profile.ignored_resources or name.partition("/")[0] in profile.ignored_resource_groups)
        }
        """Those that it filters by."""
        self._scored = [
            (name, weight, scored.get(name, 0))
            for name, weight in profile.scoring_strategy.resources
            if is_scored(name, scored)
        ]
        self.reads_devices = any(name in self.snapshot.classes for name, _, _ in self._scored)

    def _lacks(self, node: NodeInfo, resource: str) -> bool:
        return is_short_of(node, resource, self.requests[resource]) and not self.snapshot.is_from_class(resource, node)

    def filter(self, node: NodeInfo) -> Status | None:
        for resource, amount in self.requests.items():
            if amount > node.left.get(resource, -1) and self._lacks(node, resource):
                return _insufficient(resource, amount <= node.allocatable.get(resource, 0))
        return None

    def refusals(self, nodes: NodeSet) -> Iterable[tuple[NodeSet, Status]]:
        if nodes.bit_count() < _MANY_NODES:
            return super().refusals(nodes)
        found: list[tuple[NodeSet, Status]] = []
        for resource, amount in self.requests.items():
            free = self.snapshot.shared(FreeAmounts, resource)
            if short := nodes & free.short_of(amount):
                small = short & free.smaller_than(amount)
                found += (small, _insufficient(resource, False)), (short ^ small, _insufficient(resource, True))
        return found

    def copies(self, node: NodeInfo, most: int) -> int:
        """How many such pods, up to `most`, have room on a node that takes one."""
        for name, amount in self.requests.items():
            if amount and name in node.left and not self.snapshot.is_from_class(name, node):
                most = min(most, node.left[name] // amount)
        return most

    def limits_copies(self) -> bool:
        return False

    def explain(self, node: NodeInfo) -> Iterator[Explanation]:
        return (self._shortage(node, each) for each in self.requests if self._lacks(node, each))

    def outline(self, node: NodeInfo) -> Iterator[Explanation]:
        for resource, wanted in self.requests.items():
            if wanted > (left := node.left.get(resource, -1)) and self._lacks(node, resource):
                if resource in ("cpu", "memory") and resource in node.left:
                    holders = resource if left != node.allocatable[resource] else ""
                    yield Explanation("node-resource", Shortage(resource, "held"), "", [], wanted - left, holders)
                else:
                    yield self._shortage(node, resource)

    def score_each(self, nodes: Sequence[NodeInfo]) -> list[int]:
        """The weighted mean over the strategy's resources, of how much would be left or used."""
        strategy, scores = self.profile.scoring_strategy, []
        shape, favours_empty = strategy.shape, strategy.type == "LeastAllocated"
        for node in nodes:
            total = weights = 0
            for name, weight, wanted in self._scored:
                if size := node.allocatable.get(name):
                    free = node.left[name]
                else:
                    size, free = size_and_free(self.snapshot, node, name)
                if size:
                    if (left := free - node.unstated.get(name, 0) - wanted) < 0:
                        left = 0
                    score = MAX_SCORE * (left if favours_empty else size - left) // size
                    if not shape or (score := _on_shape(shape, score)):
                        total += weight * score
                        weights += weight
            scores.append((total + weights // 2 if shape else total) // (weights or 1))
        return scores

    def _shortage(self, node: NodeInfo, resource: str) -> Explanation:
        if is_extended_resource(resource) and not node.allocatable.get(resource):
            return self._none_offered(node, resource)
        code = "device-plugin" if is_extended_resource(resource) else "node-resource"
        wanted, shown = self.requests[resource], partial(amount_of, resource)
        if resource not in node.left:
            message = f"{self._wants(resource)}, which the node does not offer{did_you_mean(resource, node.left)}"
            return Explanation(code, Shortage(resource, "absent"), message, missing=wanted)
        allocatable, left = node.allocatable[resource], node.left[resource]
        held = allocatable - left
        if resource == "pods":
            message = f"the node takes {shown(allocatable)} pods, and has {shown(held)}"
            return Explanation(code, resource, message, missing=NANO, resource=resource)
        message = f"{self._wants(resource)}; {shown(allocatable)} allocatable, {shown(held)} held"
        topic, fixes = Shortage(resource, "held"), lowering(self.spec, resource, left)
        if code == "device-plugin":
            if unhealthy := _unhealthy(node, resource):
                message += f", {shown(unhealthy)} more unhealthy"
            if wanted > allocatable:
                topic, fixes = Shortage(resource, "small"), fixes or _one_container_only(self.spec, resource)
        return Explanation(code, topic, message, fixes, wanted - left, resource if held else "")

    def _none_offered(self, node: NodeInfo, resource: str) -> Explanation:
        """The kubelet counts a stopped plugin's devices as unhealthy for five minutes, and then keeps the name at 0."""
        if resource not in node.left:
            topic, said = Shortage(resource, "absent"), ", which the node does not offer"
        elif unhealthy := _unhealthy(node, resource):
            topic = Shortage(resource, "unhealthy")
            said = (
                f"; the node has {amount_of(resource, unhealthy)} and none is allocatable: "
                "they are unhealthy, or their device plugin has just stopped"
            )
        else:
            topic = Shortage(resource, "zero")
            said = "; the node lists it at 0: its device plugin has gone, or offers none under that name now"
        said += _why_no_class(self.snapshot, resource)
        return Explanation("device-plugin", topic, self._wants(resource) + said, missing=self.requests[resource])

    def _wants(self, resource: str) -> str:
        shares = _shares(self.spec, resource)
        return f"the pod wants {amount_of(resource, self.requests[resource])} of {resource}{shares and f' ({shares})'}"


def size_and_free(snapshot: Snapshot, node: NodeInfo, resource: str) -> tuple[int, int]:
    """How much of the resource a score takes the node to have, and to have left. A class's devices may count."""
    if size := node.allocatable.get(resource):
        return size, node.left[resource]
    if resource not in snapshot.classes or not snapshot.configuration.release.scores_devices_of_classes:
        return 0, 0
    inventory, view = snapshot.inventory, snapshot.inventory.view(node.name)
    selectors = inventory.classes[snapshot.classes[resource]].spec.selectors
    selections = [inventory.selections.of(each.cel.expression) for each in selectors]
    devices = view.reachable & sum(in_turn(selections, indexed)[0] << first for indexed, first in view.slices)
    return devices.bit_count() * NANO, (devices & ~view.in_use()).bit_count() * NANO


def _why_no_class(snapshot: Snapshot, resource: str) -> str:
    """A clause on why the DeviceClass whose implicit name that is does not serve it, or nothing."""
    name, configuration = resource.removeprefix(IMPLICIT_RESOURCE), snapshot.configuration
    if resource in snapshot.classes or name not in snapshot.inventory.classes:
        return ""
    if not configuration.release.has_implicit_extended_resources:
        return f"; a DeviceClass has no such implicit name in Kubernetes {configuration.release}"
    return f"; the DeviceClass {name} serves it only with the feature gate {EXTENDED_RESOURCE.name}, which is off"


def _unhealthy(node: NodeInfo, resource: str) -> int:
    capacity = node.node.status.capacity.get(resource)
    return max(0, capacity.nanos - node.allocatable[resource]) if capacity else 0


def _shares(spec: PodSpec, resource: str) -> str:
    """Where a pod's request comes from, unless that is just one ordinary container or the pod's own `resources`."""
    if resource in pod_level_requests(spec):
        return ""
    running: dict[str, int] = {}
    stages = []
    for each in spec.init_containers:
        amount = container_requests(each).get(resource, 0)
        if each.is_sidecar:
            running[f"sidecar {each.name}"] = amount
        else:
            stages.append(running | {f"init container {each.name}": amount})
    running |= {each.name: container_requests(each).get(resource, 0) for each in spec.containers}
    peak = max([running, *stages], key=lambda stage: sum(stage.values()))
    parts = [f"{amount_of(resource, amount)} for {name}" for name, amount in peak.items() if amount]
    if parts and (overhead := spec.overhead.get(resource)):
        return f"its containers and overhead add up: {some(parts, 6)}, {overhead} of overhead"
    if len(parts) > 1:
        return f"its containers add up: {some(parts, 6)}"
    return "" if peak is running else parts[0]


def _one_container_only(spec: PodSpec, resource: str) -> FixSequence:
    """Containers cannot share a device plugin's device, so all but the one that wants most go without."""
    running = (*spec.containers, *(each for each in spec.init_containers if each.is_sidecar))
    asked = {each.name: amount for each in running if (amount := container_requests(each).get(resource))}
    if len(asked) < 2:
        return []
    kept = max(asked, key=asked.__getitem__)
    others = {name: Quantity(0) for name in asked if name != kept}
    text, caveat = f"ask for {resource} in container {kept} only", f"that leaves {some(list(others))} without any"
    return [Change(text, partial(with_amounts, resource, resource, others), FixKind.DROP_RESOURCE, caveat)]


def is_scored(resource: str, requests: Mapping[str, int]) -> bool:
    """Whether a resource that scoring is told to weigh counts for this pod. A device counts only if it wants one."""
    return resource in ("cpu", "memory", "ephemeral-storage") or (resource in requests and resource != "pods")


def _on_shape(shape: Sequence[tuple[int, int]], used: int) -> int:
    """The score on the line through the shape's points, which is flat before the first and after the last."""
    for (x, y), (next_x, next_y) in zip([(-1, shape[0][1]), *shape], shape, strict=False):
        if used <= next_x:
            return 10 * y + int(10 * (next_y - y) * (used - x) / (next_x - x))
    return 10 * shape[-1][1]


def _is_in_bytes(resource: str) -> bool:
    return resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")


def amount_of(resource: str, nanos: int) -> Quantity:
    """Rounded down to what people write: mebibytes, millicores or whole devices."""
    unit = NANO // 1000 if resource == "cpu" else _MEBI if _is_in_bytes(resource) and nanos >= _MEBI else NANO
    return Quantity(nanos - nanos % unit, Notation.BINARY if _is_in_bytes(resource) else Notation.DECIMAL)


def lowering(spec: PodSpec, resource: str, total: int) -> FixSequence:
    """Lowers the pod's request to `total`: its largest container's if that is enough, else all in proportion."""
    total -= spec.overhead[resource].nanos if resource in spec.overhead else 0
    asked = {each.name: container_requests(each).get(resource, 0) for each in (*spec.init_containers, *spec.containers)}
    early = [each.name for each in spec.init_containers if not each.is_sidecar]
    running = {name: amount for name, amount in asked.items() if name not in early}
    lowered = {name: total for name in early if asked[name] > total}
    if (excess := sum(running.values()) - total) > 0:
        largest = max(running, key=running.__getitem__)
        shares = {name: amount * total // sum(running.values()) for name, amount in running.items() if amount}
        lowered |= {largest: running[largest] - excess} if running[largest] > 2 * excess or len(shares) == 1 else shares
    amounts = {name: amount_of(resource, nanos) for name, nanos in lowered.items()}
    if not amounts or min(each.nanos for each in amounts.values()) <= 0:
        return []
    steps = (
        f"in container {name}, ask for {each} of {resource}, not {amount_of(resource, asked[name])}"
        for name, each in amounts.items()
    )
    return [Change(", and ".join(steps), partial(with_amounts, resource, resource, amounts), FixKind.LOWER_AMOUNT)]


def with_amounts(old: str, new: str, amounts: Mapping[str, Quantity], candidate: Candidate) -> Candidate:
    """The pod with those containers asking for those amounts of `new`, in place of what they ask of `old`."""

    def edited(container: Container) -> Container:
        if container.name not in amounts:
            return container
        limits, requests = container.resources.limits, container.resources.requests
        if is_extended_resource(old):
            limits, requests = ({k: v for k, v in each.items() if k != old} for each in (limits, requests))
            limits |= {new: amounts[container.name]}
        return replace(
            container,
            resources=Resources(limits, requests | {new: amounts[container.name]}, container.resources.claims),
        )

    spec = candidate.spec
    return candidate.with_spec(
        containers=tuple(map(edited, spec.containers)), init_containers=tuple(map(edited, spec.init_containers))
    )
