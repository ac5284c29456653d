"""Who holds what a pod wants."""

from collections.abc import Iterator
from functools import partial
from typing import cast

from kubedevice.allocator import members
from kubedevice.allocator.explain import Miss
from kubedevice.model.holders import HolderIndex
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import some
from kubedevice.scheduling.candidate import Candidate, Change, FixKind
from kubedevice.scheduling.plugins.node_resources_fit import amount_of
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.why.node_misses import NodeMiss

Holder = tuple[str, Change]
"""Who holds what, and the change that makes them let go."""


def holders_of(planner: Planner, candidate: Candidate, miss: NodeMiss) -> dict[str, list[Holder]]:
    """By resource. Those of devices are under the empty name."""
    found = {"": list(_device_holders(planner, candidate, miss.devices))} if miss.devices else {}
    return found | {
        each.resource: list(_resource_holders(planner, miss.name, each.resource))
        for each in miss.refusals
        if each.resource
    }


def _device_holders(planner: Planner, candidate: Candidate, miss: Miss) -> Iterator[Holder]:
    """Those that hold most come first."""
    view, own = miss.survey.view, {claim.key for claim in candidate.claims}
    index = HolderIndex(planner.snapshot.claims, reserved=planner.scenario.consumers)
    held: dict[NamespacedName, list[str]] = {}
    for pool, device in map(view.device, members(miss.survey.in_the_way(miss.needs))):
        for key in cast(list[NamespacedName], pool.uses[device.name].holders):
            held.setdefault(key, []).append(device.name)
    users_of = {key: frozenset((key[0], name) for name in index.reserved_for(key)) for key in held.keys() - own}
    for key in sorted(held.keys() - own - candidate.released, key=lambda key: (-len(held[key]), key)):
        claim, names = planner.snapshot.claims[key], index.reserved_for(key)
        users = [name + ", terminating" * ((claim.namespace, name) in planner.scenario.leaving) for name in names]
        pods_text = f"{'pods' if len(names) > 1 else 'pod'} {some(users)}" if names else "no pod"
        who = f"claim {claim.full_name} ({pods_text})"
        pods = users_of[key]
        freed = frozenset([key, *(each for each, its in users_of.items() if its and its <= pods)])
        change = Change(f"release {who}", partial(_letting_go, freed, pods), FixKind.RELEASE_CLAIM)
        if pods and pods <= planner.scenario.leaving:
            change = change._replace(text=f"wait until {who} is released", kind=FixKind.WAIT_FOR_POD)
        yield f"{who} holds {some(held[key])}", change


def _resource_holders(planner: Planner, node_name: str, resource: str) -> Iterator[Holder]:
    snapshot = planner.snapshot
    residents = {key: requests for key, (requests, _) in snapshot.nodes[node_name].requests.items()}
    for key in sorted(residents, key=lambda key: (-residents[key].get(resource, 0), key)):
        if amount := residents[key].get(resource):
            name = "/".join(key) + " (terminating)" * (key in planner.scenario.leaving)
            change = Change(
                f"delete pod {name}", partial(_letting_go, frozenset(), frozenset([key])), FixKind.DELETE_POD
            )
            if key in planner.scenario.leaving:
                change = change._replace(text=f"wait until pod {name} is gone", kind=FixKind.WAIT_FOR_POD)
            yield f"pod {name} holds {amount_of(resource, amount)}", change


def _letting_go(claims: frozenset[NamespacedName], pods: frozenset[NamespacedName], candidate: Candidate) -> Candidate:
    return candidate._replace(released=candidate.released | claims, evicted=candidate.evicted | pods)
