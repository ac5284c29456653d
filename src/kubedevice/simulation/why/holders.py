"""Who holds what a pod wants."""

from collections.abc import Hashable, Iterator
from functools import partial
from typing import cast

from kubedevice.allocator import members
from kubedevice.allocator.explain import Miss
from kubedevice.model.core import Pod
from kubedevice.model.holders import HolderIndex
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import some
from kubedevice.scheduling.candidate import Candidate, Change, FixKind
from kubedevice.scheduling.plugins.node_resources_fit import amount_of
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.why.deletions import owners_harmed
from kubedevice.simulation.why.node_misses import NodeMiss
from kubedevice.simulation.why.siblings import Owner, siblings_in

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


def count_releasable(planner: Planner, candidate: Candidate, admitted: Pod, miss: NodeMiss) -> int:
    """How many of those holders may go for the pod's sake. Pods of one priority share the work for each node."""
    node, known = planner.snapshot.nodes[miss.name], planner.snapshot.shared(_harmed_owners)
    devices = miss.devices.survey.in_the_way(miss.devices.needs) if miss.devices else 0
    resources = frozenset([each.resource for each in miss.refusals if each.resource])
    own = candidate.released.union([claim.key for claim in candidate.claims if claim.status.allocation])
    asker = admitted.priority, admitted.spec.priority_class_name, own, candidate.evicted
    if (key := (asker, devices, resources, node, *node.pods)) not in known:
        held = _claims_in_the_way(miss.devices).keys() - own if miss.devices else ()
        index = HolderIndex(planner.snapshot.claims, reserved=planner.scenario.consumers)
        holders = [{(each[0], name) for name in index.reserved_for(each)} for each in held]
        holders += [{pod} for pod, (requests, _) in node.requests.items() for each in resources if requests.get(each)]
        harmed = (owners_harmed(planner, admitted, pods - candidate.evicted) for pods in holders)
        known[key] = [each for each in harmed if each is not None]
    owner = siblings_in(planner).owner_of(admitted)
    return sum([owner not in each for each in known[key]])


def _harmed_owners(snapshot: Snapshot) -> dict[Hashable, list[set[Owner]]]:
    """By a node's pods and what is wanted there, the workloads of each holder that is not more important."""
    return {}


def _claims_in_the_way(miss: Miss) -> dict[NamespacedName, list[str]]:
    """Each with the names of its devices."""
    held: dict[NamespacedName, list[str]] = {}
    for pool, device in map(miss.survey.view.device, members(miss.survey.in_the_way(miss.needs))):
        for key in cast(list[NamespacedName], pool.uses[device.name].holders):
            held.setdefault(key, []).append(device.name)
    return held


def _device_holders(planner: Planner, candidate: Candidate, miss: Miss) -> Iterator[Holder]:
    """Those that hold most come first."""
    held, own = _claims_in_the_way(miss), {claim.key for claim in candidate.claims}
    index = HolderIndex(planner.snapshot.claims, reserved=planner.scenario.consumers)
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
