"""A report on some of the devices: totals by class, who holds how many, and fragmentation.

Each device is counted in exactly one line of the totals, and what is held of it is shared out among its holders.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from fractions import Fraction
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from kubedevice.allocator import IndexedSlice, Pool, spelling
from kubedevice.model.meta import Json, NamespacedName
from kubedevice.model.problems import did_you_mean, quoted
from kubedevice.model.quantity import Quantity
from kubedevice.usage.devices import (
    CAUSES,
    MARKS,
    SIZES,
    ClassRoom,
    DeviceId,
    DeviceUse,
    Holder,
    HoldingPod,
    State,
    Usage,
    by_class,
    by_state,
)


class Selection(NamedTuple):
    """Which devices a report is about. What is empty selects all."""

    nodes: Sequence[str] = ()
    """Patterns."""
    states: Sequence[str] = ()
    classes: Sequence[str] = ()
    """DeviceClasses and extended resources."""
    namespace: str = ""

    def has_node(self, name: str) -> bool:
        return not self.nodes or any(fnmatchcase(name, pattern) for pattern in self.nodes)


class Total(Struct, frozen=True, rename="camel"):
    """The devices of one class or resource."""

    class_name: str = field(name="class")
    devices: int
    allocated: float
    """How many are held, where a share counts as its part of a device."""
    states: dict[str, int]
    """By mark. They add up to `devices`."""
    free_at_once: int
    """How many of the free ones can be held together, which is fewer if they are partitions that overlap."""


class Group(Struct, frozen=True, rename="camel"):
    """What one namespace, owner or value of a label holds of one class."""

    name: str | None
    """None for the holders without the label."""
    class_name: str = field(name="class")
    allocated: float
    pods: int


class Fragmentation(Struct, frozen=True, rename="camel"):
    """What the nodes can still take of one DeviceClass or extended resource."""

    class_name: str = field(name="class")
    requests_per_device: dict[str, Quantity]
    tolerates: tuple[str, ...]
    nodes: dict[str, int]
    """By the number of devices that a pod asks for, how many nodes can take it."""
    nodes_without_requests: dict[str, int]
    stranded: dict[str, int]
    """By cause."""


class Report(NamedTuple):
    """The answer of `usage`."""

    usage: Usage
    """With only the selected devices."""
    totals: list[Total]
    fragmentation: list[Fragmentation] | None
    by: str = ""
    """`namespace`, `owner` or `label=KEY`, if there are groups."""
    groups: Sequence[Group] = ()

    def document(self) -> Json:
        """What `-o json` prints."""
        document: Json = {"by": self.by, "groups": self.groups} if self.by else {}
        document["classes"] = self.totals
        if self.fragmentation is not None:
            document["fragmentation"] = self.fragmentation
        return document | {"devices": self.usage.devices, "totals": by_state(self.usage.devices)}


def report(usage: Usage, selection: Selection, by: str = "") -> Report:
    """Selects devices and adds them up. `by` is `namespace`, `owner` or `label=KEY`."""
    wanted = {*selection.classes, *(name for name, served in usage.classes.items() if served in selection.classes)}
    devices = [each for each in _with_class_names(usage.devices, wanted) if _is_selected(each, selection)]
    warnings = list(_misses(usage, selection))
    totals, groups = list[Total](), list[Group]()
    for name, members in by_class(devices).items():
        parts = [x for each in members for x in _parts(each) if selection.namespace in ("", x.holder.namespace)]
        totals.append(_total(name, members, parts, usage.partitions))
        groups += _groups(name, parts, by, usage.pods) if by else ()
    if by.startswith("label=") and groups and all(each.name is None for each in groups):
        key, known = by.removeprefix("label="), {key for pod in usage.pods.values() for key in pod.labels}
        warnings.append(f"no pod that holds a device has the label {quoted(key)}{did_you_mean(key, sorted(known))}")
    fragmentation = None
    if usage.room is not None and not selection.namespace:
        shown = {name for each in devices for name in (each.resource, *each.device_classes)}
        rooms = ((name, room) for name, room in usage.room.items() if name in shown and (not wanted or name in wanted))
        fragmentation = [_fragmentation(name, room, selection) for name, room in rooms]
    return Report(
        replace(usage, devices=devices, warnings=warnings + usage.warnings), totals, fragmentation, by, groups
    )


def _with_class_names(devices: Iterable[DeviceUse], wanted: set[str]) -> list[DeviceUse]:
    """The devices of the wanted classes, each with its line of the totals.

    A device in several classes has a line that names them all. Devices of different drivers never share a line.
    """

    def name_of(device: DeviceUse) -> str:
        if not wanted:
            return " + ".join(device.device_classes) or device.resource or f"{device.driver} (no class)"
        own = " + ".join(each for each in device.device_classes if each in wanted)
        return own or device.resource * (device.resource in wanted)

    named = [(name, each) for each in devices if (name := name_of(each))]
    drivers = Counter(name for name, _ in {(name, each.driver) for name, each in named if each.device_classes})
    return [replace(each, class_name=f"{name} ({each.driver})" if drivers[name] > 1 else name) for name, each in named]


def _is_selected(device: DeviceUse, selection: Selection) -> bool:
    holders = (each.namespace for each in device.holders if not each.admin_access)
    return (
        (not selection.states or device.state in selection.states or device.mark in selection.states)
        and (not selection.namespace or selection.namespace in holders)
        and selection.has_node(device.node)
    )


def _misses(usage: Usage, selection: Selection) -> Iterator[str]:
    """A warning for each name that selects nothing, since it may be mistyped."""
    nodes = {each.node for each in usage.devices}
    for pattern in selection.nodes:
        if not any(fnmatchcase(node, pattern) for node in nodes):
            yield f"no node with devices matches {quoted(pattern)}"
    classes = {name for each in usage.devices for name in (each.resource, *each.device_classes)}
    classes = (classes | {usage.classes.get(name, "") for name in classes}) - {""}
    for name in selection.classes:
        if name not in classes:
            yield f"no device is of the class or resource {quoted(name)}{did_you_mean(name, sorted(classes))}"
    namespaces = {each.namespace for device in usage.devices for each in device.holders if not each.admin_access}
    if (name := selection.namespace) and name not in namespaces:
        yield f"the namespace {quoted(name)} holds no device{did_you_mean(name, sorted(namespaces))}"


class _Part(NamedTuple):
    """How many devices are charged to one pod, or to a claim that has none."""

    holder: Holder
    pod: str
    devices: Fraction | int


def _parts(device: DeviceUse) -> Iterator[_Part]:
    """Claims have their shares of a device, or else equal parts. The pods of a claim have equal parts of that."""
    holders = [each for each in device.holders if not each.admin_access]
    if len(holders) == 1 and len(holders[0].pods) == 1 and not holders[0].capacity:
        yield _Part(holders[0], holders[0].pods[0], device.count)
        return
    if any(each.container for each in holders):  # a kubelet lists a pod once for each container
        holders = list({(each.namespace, each.pods): each for each in holders}.values())
    shares = [_share(device, each) if each.capacity else Fraction(1, len(holders)) for each in holders]
    whole = max(1, sum(shares))
    for holder, share in zip(holders, shares, strict=True):
        for pod in holder.pods or ("",):
            yield _Part(holder, pod, device.count * share / whole / (len(holder.pods) or 1))


def _share(device: DeviceUse, holder: Holder) -> Fraction:
    """The largest part that it takes of any capacity. Nobody knows the size of a device that is in no slice."""
    taken = ((spelling(device.capacity, device.driver, name), each) for name, each in holder.capacity.items())
    parts = (Fraction(each.nanos, size) for name, each in taken if name and (size := device.capacity[name].nanos))
    return max(parts, default=Fraction(1))


def _rounded(devices: Fraction | int) -> float:
    """To three decimals, but a small share keeps three digits."""
    if devices == int(devices):
        return int(devices)
    return round(float(devices), 3) if devices > 1 else float(f"{float(devices):.3g}")


def _total(
    name: str,
    devices: Sequence[DeviceUse],
    parts: Iterable[_Part],
    partitions: Mapping[DeviceId, tuple[IndexedSlice, int]],
) -> Total:
    states = dict.fromkeys(map(str, MARKS), 0)
    for each in devices:
        states[each.mark] += each.count
    free = [found for each in devices if each.mark == State.FREE and (found := partitions.get(each.id))]
    at_once = states[State.FREE] - len(free) + _held_together(free)
    return Total(name, sum(states.values()), _rounded(sum(each.devices for each in parts)), states, at_once)


def _held_together(partitions: Iterable[tuple[IndexedSlice, int]]) -> int:
    """How many of these free partitions their counters allow at once, if the smallest are taken first."""

    def size(partition: tuple[IndexedSlice, int]) -> float:
        indexed, position = partition
        return sum([x / (indexed.pool.counters.left[index] or 1) for index, x in indexed.counters.draws[position]])

    counters: dict[Pool, tuple[list[int], list[int]]] = {}
    taken = 0
    for indexed, position in sorted(partitions, key=size):
        if (pool := indexed.pool) not in counters:
            counters[pool] = pool.counters.left.copy(), [each.open_groups() for each in pool.counters.grouped_sets]
        left, open_groups = counters[pool]
        draws, groups = (
            indexed.counters.draws[position],
            indexed.counters.groups[position] if indexed.counters.groups else (),
        )
        if all(amount <= left[index] for index, amount in draws) and all(own & open_groups[x] for x, own in groups):
            taken += 1
            for index, amount in draws:
                left[index] -= amount
            for index, own in groups:
                open_groups[index] &= own
    return taken


def _groups(name: str, parts: Iterable[_Part], by: str, pods: Mapping[NamespacedName, HoldingPod]) -> list[Group]:
    """The largest first."""
    held: dict[str | None, Fraction | int] = defaultdict(int)
    members: dict[str | None, set[NamespacedName]] = defaultdict(set)
    for holder, pod, devices in parts:
        key = _group_of(holder, pod, by, pods.get((holder.namespace, pod)))
        held[key] += devices
        members[key].update([(holder.namespace, pod)] if pod else ())
    in_order = sorted(held, key=lambda key: (-held[key], key is None, key))
    return [Group(key, name, _rounded(held[key]), len(members[key])) for key in in_order]


def _group_of(holder: Holder, pod: str, by: str, known: HoldingPod | None) -> str | None:
    if by == "namespace":
        return holder.namespace
    if by != "owner":
        return known.labels.get(by.removeprefix("label=")) if known else None
    if known:
        return known.owner
    return f"Pod {holder.namespace}/{pod}" if pod else f"ResourceClaim {holder.namespace}/{holder.claim}"


def _fragmentation(name: str, room: ClassRoom, selection: Selection) -> Fragmentation:
    nodes = [each for node, each in room.nodes.items() if selection.has_node(node)]
    return Fragmentation(
        name,
        room.requests,
        room.tolerations,
        {str(size): sum(each.largest >= size for each in nodes) for size in SIZES},
        {str(size): sum(each.largest_without_requests >= size for each in nodes) for size in SIZES},
        {cause: sum(each.stranded for each in nodes if each.cause == cause) for cause in CAUSES},
    )
