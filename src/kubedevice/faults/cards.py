"""Maps a node's cards to the devices that a DRA driver publishes for them, and to the pods that hold them."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from kubedevice.faults.cache import NodeReports
from kubedevice.faults.card_names import Card, card_of, names_in, whole_cards_in
from kubedevice.faults.detection import Fault, find_faults
from kubedevice.faults.reports import DeviceInfo, Topology
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Node, Pod
from kubedevice.model.holders import HolderIndex
from kubedevice.model.meta import NamespacedName, ObjectMeta
from kubedevice.model.names import is_extended_resource, label_key
from kubedevice.model.slices import (
    MAX_DEVICES_PER_SLICE,
    Attribute,
    CelSelector,
    DeviceClass,
    DeviceClassSpec,
    PoolReference,
    ResourceSlice,
    Selector,
    SliceDevice,
    SliceSpec,
)

DRIVER = "npu.huawei.com"
USUAL_CARDS = 8


class PublishedDevice(NamedTuple):
    """A device in a slice, with the number of its card if we can tell."""

    pool: str
    device: str
    card: int | None


def device_name(card: Card) -> str:
    """The name under which a card is published. A device's name may not have capitals, dots or underscores."""
    return re.sub("[._]", "-", str(card).lower())


def published_in(source: ResourceSlice) -> list[PublishedDevice]:
    """The devices in a slice, each with its card."""
    return [
        PublishedDevice(source.spec.pool.name, each.name, _card_of(source.spec.driver, each))
        for each in source.spec.devices
    ]


def _card_of(driver: str, device: SliceDevice) -> int | None:
    attribute = device.attributes.get("physicId") or device.attributes.get(f"{driver}/physicId")
    if attribute and attribute.int_value is not None:
        return attribute.int_value
    if attribute and attribute.string and attribute.string.isascii() and attribute.string.isdigit():
        return int(attribute.string)
    return card.id if (card := card_of(device.name)) else None


def inventory_of(node: Node | None) -> list[str]:
    """The names of all of the node's cards, if its device plugin has noted them there."""
    with suppress(ValueError, RecursionError):
        noted = json.loads(node.metadata.annotations.get("baseDeviceInfos", "{}")) if node else {}
        return list(noted) if isinstance(noted, dict) else []
    return []


def slice_for(driver: str, node_name: str, info: DeviceInfo, node: Node | None, topology: Topology) -> ResourceSlice:
    """Makes a slice for a node that has none. Cards that the device plugin has given out are left out."""
    inventory = whole_cards_in(inventory_of(node)) | info.cards
    ring_size = 4 if max(inventory, default=Card(0, "")).id < USUAL_CARDS else 8
    addresses = (each.address for each in node.status.addresses if each.type == "InternalIP") if node else iter(())
    place = topology.places.get(next(addresses, ""))
    numbers = {"superPodId": info.super_pod_id, "serverIndex": info.server_index, "rackId": info.rack_id}
    numbers |= {"torId": place.tor_id, "sliceId": place.slice_id} if place else {}
    common = {
        name: Attribute(int_value=each) for name, each in numbers.items() if each is not None and 0 <= each < 2**31
    }
    # A card that is neither free nor closed is in use, even if a harmless entry names it.
    faults = find_faults(NodeReports(info)).values()
    closed = {each.card for each in faults if each.card and each.severity in ("NoSchedule", "NoExecute")}
    # One card can go by two names, as `Ascend310P-3` and `Ascend310P-VPro-3`.
    by_id = {card.id: card for card in sorted(inventory if info.free is None else info.free | closed)}
    devices = [
        SliceDevice(
            device_name(card),
            {
                "deviceType": Attribute(string=card.family),
                "physicId": Attribute(int_value=card.id),
                "ring": Attribute(int_value=card.id // ring_size),
                **common,
            },
        )
        for card in list(by_id.values())[:MAX_DEVICES_PER_SLICE]
    ]
    spec = SliceSpec(driver, PoolReference(node_name, 1, 1), node_name, devices=tuple(devices))
    return ResourceSlice(ObjectMeta(f"{node_name}-{driver}"), spec)


def class_for(driver: str, infos: Iterable[DeviceInfo]) -> DeviceClass:
    """Makes a class for the driver. Where all reports name one extended resource, pods may ask for that too."""
    resources = {
        name for each in infos for name in each.resources if is_extended_resource(name) and not label_key(name)
    }
    selector = Selector(CelSelector(f'device.driver == "{driver}"'))
    return DeviceClass(
        ObjectMeta(driver), DeviceClassSpec((selector,), (), resources.pop() if len(resources) == 1 else "")
    )


_VENDOR = "huawei.com/"


class CardHolder(NamedTuple):
    """A pod that has cards, through DRA or the device plugin."""

    pod: Pod
    cards: frozenset[int] | None
    """None if we cannot tell which it has."""


def holders_among(
    pods: Iterable[Pod],
    claims: Mapping[NamespacedName, ResourceClaim],
    driver: str,
    published: Sequence[PublishedDevice],
    resources: Sequence[str],
) -> list[CardHolder]:
    """The pods of one node that have cards. `resources` are the names under which its device plugin offers them."""
    cards = {(each.pool, each.device): each.card for each in published}
    index, found = HolderIndex(claims), []
    for pod in (each for each in pods if not each.finished):
        results = [each for each in index.devices_of(*pod.claim_keys()) if each.driver == driver]
        held = {cards.get((each.pool, each.device), _number_of(each.device)) for each in results}
        asked = _asked_of_plugin(pod, resources)
        if results or asked:
            held |= _noted_cards(pod, [*asked, *resources])
            numbers = frozenset(each for each in held if each is not None)
            found.append(CardHolder(pod, numbers if held and numbers == held else None))
    return found


def _number_of(name: str) -> int | None:
    return card.id if (card := card_of(name)) else None


def _asked_of_plugin(pod: Pod, resources: Sequence[str]) -> list[str]:
    limits = (each.resources.limits for each in (*pod.spec.init_containers, *pod.spec.containers))
    prefixes = (_VENDOR + "Ascend", _VENDOR + "npu", *filter(None, resources))
    return [name for each in limits for name, amount in each.items() if name.startswith(prefixes) and amount.nanos]


def _noted_cards(pod: Pod, resources: Sequence[str]) -> set[int | None]:
    """The device plugin notes what it really gave. Before that, the scheduler notes what it chose."""

    def noted(*keys: str) -> set[int | None]:
        return {_number_of(name) for key in keys for name in names_in(pod.metadata.annotations.get(key, ""))}

    usual = (_VENDOR + each for each in ("Ascend910", "Ascend310P", "Ascend310", "npu"))
    return noted(_VENDOR + "AscendReal") or noted(*resources, *usual)


def affected(fault: Fault, holders: Iterable[CardHolder]) -> list[CardHolder]:
    """The holders that have the faulty card, or may have it. A fault of the whole node affects all."""
    return [each for each in holders if fault.card is None or each.cards is None or fault.card.id in each.cards]
