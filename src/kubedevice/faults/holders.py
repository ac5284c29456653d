"""Which pods a fault affects, whether they have their cards through DRA or the device plugin."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kubedevice.faults.cards import Published
from kubedevice.faults.findings import Fault
from kubedevice.faults.reports import cards_in
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod

_VENDOR = "huawei.com/"


class Holder(NamedTuple):
    pod: Pod
    cards: frozenset[int] | None
    """None if it has some from the device plugin, and does not say which."""


def claim_keys(pod: Pod) -> list[tuple[str, str]]:
    extended = pod.status.extended_resource_claim_status
    names = [*map(pod.claim_name, pod.spec.resource_claims), extended.resource_claim_name if extended else ""]
    return [(pod.namespace, name) for name in names if name]


def holders_among(
    pods: Iterable[Pod],
    claims: Mapping[tuple[str, str], ResourceClaim],
    driver: str,
    published: Sequence[Published],
    resource: str,
) -> list[Holder]:
    """The pods of one node that have cards. `resource` is the name under which its device plugin offers them."""
    cards = {(each.pool, each.device): each.card for each in published}
    found = []
    for pod in (each for each in pods if not each.finished):
        allocations = (claims[key].status.allocation for key in claim_keys(pod) if key in claims)
        results = [each for a in allocations if a for each in a.devices.results if each.driver == driver]
        claimed = {cards.get((r.pool, r.device), next((c.id for c in cards_in([r.device])), None)) for r in results}
        if results or _asks_plugin(pod, resource):
            held = {card for card in claimed if card is not None} | _noted_cards(pod, resource)
            found.append(Holder(pod, frozenset(held) if held or results else None))
    return found


def _asks_plugin(pod: Pod, resource: str) -> bool:
    limits = (each.resources.limits for each in (*pod.spec.init_containers, *pod.spec.containers))
    prefixes = (_VENDOR + "Ascend", _VENDOR + "npu", resource or _VENDOR + "npu")
    return any(name.startswith(prefixes) and amount.nanos for each in limits for name, amount in each.items())


def _noted_cards(pod: Pod, resource: str) -> set[int]:
    """The device plugin notes what it really gave. Before that, the scheduler notes what it chose."""
    annotations = pod.metadata.annotations
    keys = (
        _VENDOR + "AscendReal",
        resource,
        *(_VENDOR + each for each in ("Ascend910", "Ascend310P", "Ascend310", "npu")),
    )
    return next(
        (ids for key in keys if (ids := {card.id for card in cards_in(annotations.get(key, "").split(","))})), set()
    )


def affected(fault: Fault, holders: Iterable[Holder]) -> list[Holder]:
    return [each for each in holders if fault.card is None or each.cards is None or fault.card.id in each.cards]
