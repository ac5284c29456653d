"""Which pods a fault affects, whether they have their cards through DRA or the device plugin."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kubedevice.faults.card_names import card_of, names_in
from kubedevice.faults.cards import Published
from kubedevice.faults.findings import Fault
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod

_VENDOR = "huawei.com/"


class Holder(NamedTuple):
    pod: Pod
    cards: frozenset[int] | None
    """None if we cannot tell which it has."""


def holders_among(
    pods: Iterable[Pod],
    claims: Mapping[tuple[str, str], ResourceClaim],
    driver: str,
    published: Sequence[Published],
    resources: Sequence[str],
) -> list[Holder]:
    """The pods of one node that have cards. `resources` are the names under which its device plugin offers them."""
    cards = {(each.pool, each.device): each.card for each in published}
    found = []
    for pod in (each for each in pods if not each.finished):
        allocations = (claims[key].status.allocation for key in pod.claim_keys() if key in claims)
        results = [each for a in allocations if a for each in a.devices.results if each.driver == driver]
        held = {cards.get((each.pool, each.device), _number_of(each.device)) for each in results}
        asked = _asked_of_plugin(pod, resources)
        if results or asked:
            held |= _noted_cards(pod, [*asked, *resources])
            numbers = frozenset(each for each in held if each is not None)
            found.append(Holder(pod, numbers if held and numbers == held else None))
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


def affected(fault: Fault, holders: Iterable[Holder]) -> list[Holder]:
    return [each for each in holders if fault.card is None or each.cards is None or fault.card.id in each.cards]
