"""For a node that lacks the devices that a pod wants: what it offers instead, and the fixes that ask for that."""

import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from kubedevice.allocator import in_turn, members
from kubedevice.allocator.explain import Miss, Stage
from kubedevice.cel import CompileError
from kubedevice.model.claims import ClaimSpec, DeviceClaim, ExactRequest, Request, ResourceClaim
from kubedevice.model.core import PodClaim
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.names import is_extended_resource
from kubedevice.model.phrases import counted, some
from kubedevice.model.problems import quoted
from kubedevice.model.quantity import NANO, Quantity
from kubedevice.model.resources import container_requests
from kubedevice.model.slices import DeviceClass, SliceDevice
from kubedevice.scheduling.candidate import Candidate, Change, FixKind, FixSequence
from kubedevice.scheduling.interface import Explanation
from kubedevice.scheduling.plugins.node_resources_fit import Shortage, with_amounts
from kubedevice.scheduling.snapshot import NodeInfo, Snapshot
from kubedevice.simulation.why.daemon_sets import DaemonSets, Report, Role, State
from kubedevice.simulation.why.hardware import Hardware, Kinship, Portion, hardware_of, kinship, words_in
from kubedevice.simulation.why.node_misses import NodeMiss

_DRIVER = re.compile(r"""device\.driver\s*==\s*["']([^"']+)""")
_CALLED = {Kinship.SHARE: " (shared)", Kinship.PARTITION: " (partitions)"}
_LOST = {
    Portion.SHARE: "each is a share of a device that other pods use too, not a whole one",
    Portion.PARTITION: "each is a partition, with only part of a device's memory and compute",
}
_CAVEATS = {
    Kinship.RENAMED: "it may be another model",
    Kinship.SHARE: _LOST[Portion.SHARE],
    Kinship.PARTITION: _LOST[Portion.PARTITION],
    Kinship.WHOLE: "the pod then keeps whole devices from others",
    Kinship.OTHER_DOMAIN: "it may be another vendor's device, which the image must support",
}
_NO_CHOICE = "the claim's selectors and configuration no longer apply"


class Clue(NamedTuple):
    """What is known of why a node lacks some devices."""

    notes: tuple[str, ...] = ()
    topic: Hashable = None
    """Nodes with the same topic are told as one."""
    is_bare: bool = False
    """Whether nothing suggests that the node has such hardware at all."""


_NO_CLUE = Clue()


class _ClassOffer(NamedTuple):
    name: str
    size: int
    portion: Portion


def clue(cause: Explanation | Miss, node: NodeInfo, snapshot: Snapshot, daemon_sets: DaemonSets | None) -> Clue:
    """For one of the things that keep a pod off the node. It is empty unless that is a lack of devices."""
    if isinstance(cause, Explanation):
        shortage = _shortage_in(cause)
        return _resource_clue(shortage, node, snapshot, daemon_sets) if shortage else _NO_CLUE
    for wanted in _absent_classes(cause):
        return _class_clue(wanted, node, snapshot, daemon_sets)
    return _NO_CLUE


def may_have_clues(cause: Explanation | Miss) -> bool:
    """False if there is none for any cause with this code."""
    return cause.code in ("device-plugin", "no-devices", "class", "too-few-devices")


def offered_by_plugins(class_name: str, snapshot: Snapshot) -> Iterator[str]:
    """For a class that does not exist: that the cluster has such devices, only not over DRA."""
    hardware = hardware_of(class_name)
    if found := sorted({name for node in snapshot.nodes.values() for name in _resources_for(hardware, node)}):
        yield f"nodes offer {some(found)} through a device plugin, which a pod asks for in resources.limits"


def alternatives(candidate: Candidate, miss: NodeMiss, snapshot: Snapshot) -> Iterator[FixSequence]:
    """Changes that ask for what the node has instead. Each says what the pod loses by it."""
    node, requests = snapshot.nodes[miss.name], snapshot.requests(candidate.spec)
    for shortage in filter(None, map(_shortage_in, miss.refusals)):
        resource = shortage.resource
        for other, kin in _similar_resources(shortage, node, snapshot).items():
            has_room = other not in node.left or node.left[other] >= requests[resource]
            if kin is not Kinship.RELATED and has_room and other not in requests:
                yield [_renaming(candidate, resource, other, _caveat(other, kin, node))]
        # DRA does not know which devices the plugin has given to pods that still run.
        if (offers := _classes_for(resource, node, snapshot)) and not node.left.get(resource):
            yield _claiming(candidate, resource, offers[0])
    for device_class in _absent_classes(miss.devices) if miss.devices else ():
        hardware = _hardware_of_class(device_class)
        # Nor does a plugin know which devices claims hold.
        if not _has_driver(hardware, node, snapshot) and not any(x.spec.resource_claims for x in node.pods.values()):
            yield from (_unclaiming(candidate, each) for each in _resources_for(hardware, node))


def _shortage_in(refusal: Explanation) -> Shortage | None:
    """What the node is short of, if that is an extended resource."""
    return refusal.topic if refusal.code == "device-plugin" and isinstance(refusal.topic, Shortage) else None


def _resource_clue(shortage: Shortage, node: NodeInfo, snapshot: Snapshot, daemon_sets: DaemonSets | None) -> Clue:
    resource = shortage.resource
    similar, classes = _similar_resources(shortage, node, snapshot), _classes_for(resource, node, snapshot)
    notes = [f"did you mean {quoted(name)}?" for name, kin in similar.items() if kin is Kinship.SPELLING][:1]
    if others := [
        f"{node.allocatable[name] // NANO} of {name}{_CALLED.get(kin, '')}"
        for name, kin in similar.items()
        if kin is not Kinship.SPELLING
    ]:
        notes.append(f"the node offers {some(others)}")
    if classes:
        offers = some([f"{each.size} of the class {each.name}" for each in classes])
        notes.append(f"over DRA, for a pod with a ResourceClaim, the node offers {offers}")
    if resource in snapshot.classes and classes:
        where = "have none of it" if snapshot.configuration.release.passes_over_leftover_zero else "do not list it"
        notes.append(f"the class {snapshot.classes[resource]} serves that name only on nodes that {where}")
    hardware, report = hardware_of(resource), None
    is_working = any(hardware.is_same_as(hardware_of(each)) for each in similar) or Kinship.SPELLING in similar.values()
    if daemon_sets and not (node.allocatable.get(resource) or is_working or classes):
        report = daemon_sets.report(Role.DEVICE_PLUGIN, hardware, node.node)
    found = _clue(notes, (*similar, *(each.name for each in classes)), report, resource in node.left, hardware, node)
    if daemon_sets and not found.notes and daemon_sets.lacks_plugin_for(resource):
        return found._replace(
            notes=("no node lists it and we see no DaemonSet for it: is its device plugin installed?",)
        )
    return found


def _class_clue(wanted: DeviceClass, node: NodeInfo, snapshot: Snapshot, daemon_sets: DaemonSets | None) -> Clue:
    hardware = _hardware_of_class(wanted)
    if _has_driver(hardware, node, snapshot):
        return _NO_CLUE
    if resources := _resources_for(hardware, node):
        offers = some([f"{node.allocatable[each] // NANO} of {each}" for each in resources])
        note = f"the node offers {offers} through a device plugin, which a pod asks for in resources.limits"
        return Clue((note,), tuple(resources))
    report = daemon_sets.report(Role.DRA_DRIVER, hardware, node.node) if daemon_sets else None
    return _clue([], (), report, False, hardware, node)


def _clue(
    notes: list[str], offers: Hashable, report: Report | None, is_listed: bool, hardware: Hardware, node: NodeInfo
) -> Clue:
    is_failing = report is not None and report.state in (State.FAILING, State.NO_POD)
    is_bare = not (notes or is_listed or is_failing or _is_marked(node, hardware))
    if report:
        return Clue((*notes, report.text), (offers, report.state), is_bare)
    return Clue(tuple(notes), offers or None, is_bare)


def _has_driver(hardware: Hardware, node: NodeInfo, snapshot: Snapshot) -> bool:
    return any(hardware.is_same_as(hardware_of(pool.driver)) for pool in snapshot.inventory.view(node.name).pools)


def _is_marked(node: NodeInfo, hardware: Hardware) -> bool:
    """Whether the node has a label or a taint that names the hardware."""
    marks = [f"{key} {value}" for key, value in node.node.metadata.labels.items() if value != "false"]
    marks += (each.key for each in node.node.spec.taints)
    return not words_in(" ".join(marks)).isdisjoint({"accelerator", hardware.family, *hardware.words})


def _offered(node: NodeInfo) -> list[str]:
    return sorted(name for name, amount in node.allocatable.items() if amount and is_extended_resource(name))


def _similar_resources(shortage: Shortage, node: NodeInfo, snapshot: Snapshot) -> dict[str, Kinship]:
    """The node's other resources that might have been meant, the closest first. A class's name may be misspelt too."""
    wanted = shortage.resource
    found = {name: kin for name in _offered(node) if name != wanted and (kin := kinship(wanted, name))}
    if shortage.state == "held":  # the name is right, so only what could stand in for it is of interest
        found = {name: kin for name, kin in found.items() if kin in _CAVEATS and node.left[name] > 0}
    elif shortage.state == "absent":
        found |= {name: Kinship.SPELLING for name in snapshot.classes if kinship(wanted, name) is Kinship.SPELLING}
    return dict(sorted(found.items(), key=lambda each: each[1].value))


def _resources_for(hardware: Hardware, node: NodeInfo) -> list[str]:
    same = (name for name in _offered(node) if hardware.is_same_as(hardware_of(name)))
    return [name for name in same if hardware_of(name).portion is not Portion.MEASURE]


def _hardware_of_class(device_class: DeviceClass) -> Hardware:
    """That of the driver which its selectors name, or else of its own name."""
    named = _DRIVER.search(" ".join(each.cel.expression for each in device_class.spec.selectors))
    return hardware_of(named[1] if named else device_class.name)


def _absent_classes(miss: Miss) -> Iterator[DeviceClass]:
    """Those that the pod wants, and of which the node has no device."""
    for need in miss.needs if miss.stage <= Stage.CLASS else ():
        for funnel in miss.survey.funnels[need]:
            if any(step.stage <= Stage.CLASS and not step.after for step in funnel.steps):
                yield funnel.alternative.device_class


def _classes_for(resource: str, node: NodeInfo, snapshot: Snapshot) -> list[_ClassOffer]:
    """The classes under which a DRA driver offers that hardware on the node, the most alike first.

    There are none while a device plugin offers it too, since a claim could then get a device that a pod has.
    """
    inventory, hardware, offers = snapshot.inventory, hardware_of(resource), []
    slices = [indexed for indexed, _ in inventory.view(node.name).slices]
    if hardware.portion is Portion.MEASURE or not slices or node.allocatable.get(resource):
        return []
    for name, device_class in sorted(inventory.classes.items()):
        with suppress(CompileError):
            selections = [inventory.selections.of(each.cel.expression) for each in device_class.spec.selectors]
            found = [(x.spec.driver, x.spec.devices[i]) for x in slices for i in members(in_turn(selections, x)[0])]
            is_same = all(hardware.is_same_as(hardware_of(driver)) for driver in {driver for driver, _ in found})
            if found and (is_same or device_class.spec.extended_resource_name == resource):
                offers.append(_ClassOffer(name, len(found), _portion_of([device for _, device in found])))
    return sorted(offers, key=lambda each: (each.portion is not hardware.portion, each.portion is not Portion.WHOLE))


def _portion_of(devices: list[SliceDevice]) -> Portion:
    types = (each.attributes["type"].string or "" for each in devices if "type" in each.attributes)
    portion = Portion.among(words_in(" ".join([*types, *(each.name for each in devices)])))
    if portion is Portion.PARTITION:
        return portion
    is_shared = portion is Portion.SHARE or any(each.allow_multiple_allocations for each in devices)
    return Portion.SHARE if is_shared else Portion.WHOLE


def _asking(candidate: Candidate, resource: str) -> dict[str, int]:
    """How many each container wants, of those that want any."""
    containers = (*candidate.spec.init_containers, *candidate.spec.containers)
    return {each.name: amount // NANO for each in containers if (amount := container_requests(each).get(resource))}


def _caveat(resource: str, kin: Kinship, node: NodeInfo) -> str:
    """A plugin may offer partitions or shares under the plain name, which then only its product label shows."""
    product = words_in(node.node.metadata.labels.get(f"{resource}.product", ""))
    portion = Portion.among(product & {"mig", "shared"})
    return _LOST[portion] if kin is Kinship.WHOLE and portion in _LOST else _CAVEATS.get(kin, "")


def _renaming(candidate: Candidate, old: str, new: str, caveat: str) -> Change:
    amounts = {name: Quantity(count * NANO) for name, count in _asking(candidate, old).items()}
    edit = partial(with_amounts, old, new, amounts)
    return Change(f"ask for {new}, not {old}", edit, FixKind.OTHER_RESOURCE, caveat)


def _claiming(candidate: Candidate, resource: str, offer: _ClassOffer) -> FixSequence:
    """A claim in place of the resource, where just one container asks for it."""
    asking = _asking(candidate, resource)
    if len(asking) != 1:
        return []
    [(container, count)] = asking.items()
    request = Request("devices", ExactRequest(offer.name, allocation_mode="ExactCount", count=count))

    def apply(old: Candidate) -> Candidate:
        entry = PodClaim(f"{container}-devices", resource_claim_name=f"{old.pod.name}-{container}-devices")
        metadata = ObjectMeta(entry.resource_claim_name, namespace=old.pod.namespace)
        claim = ResourceClaim(metadata, ClaimSpec(DeviceClaim((request,))))
        at, dropped = len(old.pending), with_amounts(resource, resource, {container: Quantity(0)}, old)
        return dropped.with_spec(resource_claims=(*old.spec.resource_claims, entry))._replace(
            claims=(*old.claims[:at], claim, *old.claims[at:]),
            entries=(*old.entries[:at], entry.name, *old.entries[at:]),
        )

    text = (
        f"in container {container}, claim {counted(count, 'device')} of the class {offer.name} in place of {resource}"
    )
    return [Change(text, apply, FixKind.CLAIM_FOR_RESOURCE, _LOST.get(offer.portion, ""))]


def _unclaiming(candidate: Candidate, resource: str) -> FixSequence:
    """The resource in place of the pod's only claim, where that is a plain count which one container uses."""
    spec = candidate.spec
    if len(candidate.claims) != 1 or not candidate.pending:
        return []
    claim, entry = candidate.pending[0], candidate.entries[0]
    users = [each for each in (*spec.init_containers, *spec.containers) if each.resources.claims]
    exactly = claim.requests[0].exactly if len(claim.requests) == 1 else None
    if len(users) != 1 or not exactly or exactly.allocation_mode == "All" or _asking(candidate, resource):
        return []
    count, portion = exactly.count or 1, hardware_of(resource).portion

    def apply(old: Candidate) -> Candidate:
        edited = with_amounts(resource, resource, {users[0].name: Quantity(count * NANO)}, old)
        return edited.with_spec(resource_claims=())._replace(claims=(), entries=())

    has_choice = exactly.selectors or exactly.capacity or claim.constraints or claim.config
    losses = (
        _LOST.get(portion),
        _NO_CHOICE if has_choice else None,
        "other pods cannot share the devices" if spec.resource_claims[0].resource_claim_name else None,
    )
    text = f"in container {users[0].name}, ask for {count} of {resource} in place of claim {entry}"
    return [Change(text, apply, FixKind.RESOURCE_FOR_CLAIM, ", and ".join(filter(None, losses)))]
