"""Who holds what a pod wants."""

from collections.abc import Iterator
from functools import partial
from typing import cast

from kubedevice.allocator.explain import Miss
from kubedevice.allocator.problem import members
from kubedevice.model.phrases import some
from kubedevice.placement.placer import Key
from kubedevice.placement.planning import Planner
from kubedevice.placement.why.draft import Change, Draft
from kubedevice.placement.why.refusals import amount_of

Holder = tuple[str, Change]
"""Who holds what, and the change that makes them let go."""


def device_holders(planner: Planner, draft: Draft, miss: Miss) -> Iterator[Holder]:
    """Those that hold most come first."""
    view, own = miss.survey.view, {claim.key for claim in draft.claims}
    held: dict[Key, list[str]] = {}
    for pool, device in map(view.device, members(miss.survey.in_the_way(miss.needs))):
        for key in cast(list[Key], pool.uses[device.name].holders):
            held.setdefault(key, []).append(device.name)
    for key in sorted(held.keys() - own, key=lambda key: (-len(held[key]), key)):
        claim = planner.claims[key]
        names = [each.name for each in claim.status.reserved_for] or planner.scenario.consumers.get(key, [])
        who = f"claim {claim.full_name} ({'pods' if len(names) > 1 else 'pod'} {some(names)})"
        who = who if names else f"claim {claim.full_name} (no pod)"
        pods = frozenset((claim.namespace, name) for name in names)
        yield f"{who} holds {some(held[key])}", Change(f"release {who}", partial(_letting_go, frozenset([key]), pods))


def resource_holders(planner: Planner, node_name: str, resource: str) -> Iterator[Holder]:
    residents = planner.placer.residents[node_name]
    for key in sorted(residents, key=lambda key: (-residents[key].get(resource, 0), key)):
        if amount := residents[key].get(resource):
            name = "/".join(key)
            change = Change(f"delete pod {name}", partial(_letting_go, frozenset(), frozenset([key])))
            yield f"pod {name} holds {amount_of(resource, amount)}", change


def _letting_go(claims: frozenset[Key], pods: frozenset[Key], draft: Draft) -> Draft:
    return draft._replace(released=draft.released | claims, evicted=draft.evicted | pods)
