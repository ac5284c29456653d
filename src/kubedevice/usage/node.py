"""Who holds what on one node, from its kubelet's answers and whatever the API server adds."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.allocator import Inventory
from kubedevice.model.claims import Allocation, DeviceAllocation, DeviceResult
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.usage.devices import UNHEALTHY, DeviceId, DeviceUse, Holder, State, doubted, in_order
from kubedevice.usage.published import classes_of, dra_devices
from kubedevice.wire.pod_resources import ClaimedDevice, PluginDevices, PodResources

_REPLICA = re.compile(r"(.+)(?:::|/vgpu)([0-9]+)", re.DOTALL)

_Holders = dict[tuple[str, ...], None]
"""The namespace, pod, container, claim and replica of each, without the kubelet's repeats."""


class Listing(NamedTuple):
    """What a kubelet's pod resources API says: its pods with their devices, and the devices that it offers."""

    pods: Sequence[PodResources]
    allocatable: Sequence[PluginDevices] | None = None
    """None if the kubelet does not tell."""

    def pod_keys(self) -> set[NamespacedName]:
        return {(pod.namespace, pod.name) for pod in self.pods}


class NodeObjects(NamedTuple):
    """The node's objects in the API server."""

    slices: Sequence[ResourceSlice] = ()
    pods: Sequence[Pod] = ()
    rules: Sequence[DeviceTaintRule] = ()
    classes: Sequence[DeviceClass] = ()
    allocations: Mapping[tuple[str, str], Allocation] = {}
    """Of the `unlisted_claims` that could be read, by namespace and name."""
    has_pods: bool = True
    """If not, `pods` is out of date or empty, since they could not be read."""


def unlisted_claims(listed: Iterable[PodResources], pods: Iterable[Pod]) -> Iterator[tuple[Pod, str, str]]:
    """The claims that the kubelet does not list, each as a pod, the pod's name for it and its own name.

    A kubelet lists no claims in v1alpha1, nor by default before 1.34, and never one that no running container names,
    such as that for an extended resource.
    """
    known = {(pod.namespace, pod.name, claim.name) for pod in listed for c in pod.containers for claim in c.claims}
    for pod in pods:
        names = {entry.name: pod.claim_name(entry) for entry in pod.spec.resource_claims}
        if extended := pod.status.extended_resource_claim_status:
            names[""] = extended.resource_claim_name
        for entry, name in () if pod.finished else names.items():
            if name and (*pod.key, name) not in known:
                yield pod, entry, name


def node_devices(node: str, listing: Listing, objects: NodeObjects) -> list[DeviceUse]:
    """The node's devices under both APIs, with their states and holders."""
    # Before 1.34 a kubelet lists finished pods, with any claim that another pod still uses.
    finished = {pod.key for pod in objects.pods if pod.finished and objects.has_pods}
    pods = [pod for pod in listing.pods if (pod.namespace, pod.name) not in finished]
    from_plugins = list(_plugin_devices(node, pods, listing.allocatable))
    devices = in_order(_merged(_claimed_devices(node, pods, objects), from_plugins))
    # A kubelet that has just started answers before it has heard of its pods, or of any but its static ones.
    unlisted = {pod.key for pod in objects.pods if pod.status.phase == "Running"} - listing.pod_keys()
    is_starting = unlisted and (objects.has_pods or not listing.pods)
    return list(map(doubted, devices)) if is_starting else devices


def _holders(found: _Holders) -> tuple[Holder, ...]:
    return tuple(Holder(space, (pod,), claim, container, n) for space, pod, container, claim, n in sorted(found))


def _claimed_devices(node: str, pods: Sequence[PodResources], objects: NodeObjects) -> list[DeviceUse]:
    found: dict[DeviceId, _Holders] = defaultdict(dict)
    for pod in pods:
        for container in pod.containers:
            for claim in container.claims:
                for id in _ids(claim.devices):
                    found[id][pod.namespace, pod.name, container.name, claim.name, ""] = None
    idle = State.FREE if objects.has_pods else State.UNKNOWN
    for user, entry, name in unlisted_claims(pods, objects.pods):
        if (allocation := objects.allocations.get((user.namespace, name))) is None:
            idle = State.UNKNOWN
            continue
        containers = [c.name for c in user.spec.containers if any(each.name == entry for each in c.resources.claims)]
        for result in allocation.devices.results:
            for container_name in () if result.admin_access else containers or [""]:
                found[result.driver, result.pool, result.device][*user.key, container_name, name, ""] = None
    inventory = Inventory((), objects.slices, objects.classes, objects.rules)
    # A kubelet does not say how much of a shareable device is taken, so each counts as a share of no size.
    results = tuple(DeviceResult("", *id, share_id="some") for id in found)
    inventory.hold(node, Allocation(DeviceAllocation(results)))
    holders = {id: _holders(each) for id, each in found.items()}
    devices = dra_devices(inventory, holders, dict.fromkeys(found, node), idle)
    classes = classes_of(inventory)
    # We see only the node's own slices, so a device that none of them has may well be in another.
    return [replace(each, published=True, device_classes=classes.get(each.id, ())) for each in devices]


def _ids(devices: Iterable[ClaimedDevice]) -> Iterator[DeviceId]:
    """Older kubelets know only the CDI names."""
    for each in devices:
        yield from ((each.driver, each.pool, name) for name in ((each.device,) if each.device else each.cdi_ids))


def _replicas(entries: Iterable[PluginDevices]) -> Iterator[tuple[tuple[str, str], str]]:
    """Each resource and device, with the number of the replica if its id has one."""
    for entry in entries:
        for id in entry.ids:
            match = _REPLICA.fullmatch(id)
            yield ((entry.resource, match[1]), match[2]) if match else ((entry.resource, id), "")


def _plugin_devices(
    node: str, pods: Iterable[PodResources], allocatable: Sequence[PluginDevices] | None
) -> Iterator[DeviceUse]:
    found: dict[tuple[str, str], _Holders] = defaultdict(dict)
    for pod in pods:
        for container in pod.containers:
            for device, replica in _replicas(container.devices):
                found[device][pod.namespace, pod.name, container.name, "", replica] = None
    offered: dict[tuple[str, str], set[str]] = defaultdict(set)
    for device, replica in _replicas(allocatable or ()):
        offered[device].add(replica)
    for device in found.keys() | offered.keys():
        holders = _holders(found[device])
        if allocatable is not None and not offered[device]:
            state = State.TAINTED
        elif not holders:
            state = State.FREE
        else:
            state = State.PARTLY_HELD if offered[device] - {each.replica for each in holders} else State.HELD
        yield DeviceUse(node, device[1], state, holders, (UNHEALTHY,) * (state is State.TAINTED), resource=device[0])


def _merged(claimed: list[DeviceUse], from_plugins: list[DeviceUse]) -> Iterator[DeviceUse]:
    """A device that both APIs offer is one device, if a plugin's id for it is the `uuid` that it alone publishes."""
    by_uuid: dict[object, list[int]] = defaultdict(list)
    for position, each in enumerate(claimed):
        by_uuid[attribute(each, "uuid")].append(position)
    for each in from_plugins:
        if len(matches := by_uuid.pop(each.name, [])) != 1:
            yield each
            continue
        published = claimed[matches[0]]
        state = min(published.state, each.state, key=_PRECEDENCE.index)
        holders, taints = published.holders + each.holders, published.taints + each.taints
        claimed[matches[0]] = replace(published, state=state, holders=holders, taints=taints, resource=each.resource)
    yield from claimed


_PRECEDENCE = (State.TAINTED, State.HELD, State.PARTLY_HELD, State.BLOCKED, State.UNKNOWN, State.FREE)


def attribute(device: DeviceUse, name: str) -> str:
    """The value of a device's attribute as text, which is empty if it has none."""
    return str(device.attributes.get(name, device.attributes.get(f"{device.driver}/{name}", "")))
