"""Who holds what a pod wants."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import cast

from kubedevice.allocator import members
from kubedevice.allocator.explain import Miss
from kubedevice.model.core import Pod
from kubedevice.model.holders import HolderIndex
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import some
from kubedevice.scheduling.candidate import Candidate, Change, FixKind
from kubedevice.scheduling.plugins.node_resources_fit import amount_of
from kubedevice.scheduling.snapshot import NodeInfo, Snapshot
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.why.deletions import owners_harmed
from kubedevice.simulation.why.node_misses import NodeMiss
from kubedevice.simulation.why.siblings import Owner, siblings_in

Holder = tuple[str, Change]
"""Who holds what, and the change that makes them let go."""


def holders_of(planner: Planner, candidate: Candidate, miss: NodeMiss) -> dict[str, list[Holder]]:
    """By resource. Those of devices are under the empty name."""
    found = {"": list(_device_holders(planner, candidate, devices))} if (devices := miss.devices) else {}
    return found | {
        each.resource: list(_resource_holders(planner, miss.name, each.resource))
        for each in miss.refusals
        if each.resource
    }


def with_fewest_holders(
    planner: Planner, candidate: Candidate, admitted: Pod, misses: Sequence[NodeMiss], others: int
) -> list[NodeMiss]:
    """Of the nodes where some holder may go for the pod's sake, the first, and those others where the fewest may."""
    counts = zip(map(_HolderCounter(planner, candidate, admitted).count, misses), misses, strict=True)
    options = [each for each in counts if each[0]]
    return [miss for _, miss in options[:1] + sorted(options[1:], key=itemgetter(0))[:others]]


_Harmed = dict[int | str | NamespacedName, list[set[Owner]]]
"""By some devices, a resource or a pod: the workloads of each holder that is not more important than the asking pod."""


class _HolderCounter:
    """Counts the holders that may go for one pod. Pods of one priority share the work on each node."""

    def __init__(self, planner: Planner, candidate: Candidate, admitted: Pod) -> None:
        self._planner, self._pod, self._gone = planner, admitted, candidate.evicted
        self._owner = siblings_in(planner).owner_of(admitted)
        self._own = candidate.released.union([claim.key for claim in candidate.claims if claim.status.allocation])
        asker = admitted.priority, admitted.spec.priority_class_name, self._own, self._gone
        self._known = planner.snapshot.shared(_harmed_by_node, asker)
        self._in_the_way: dict[Miss, int] = {}

    def count(self, miss: NodeMiss) -> int:
        node = self._planner.snapshot.nodes[miss.name]
        pods, known = self._known.get(node.name, (None, {}))
        if pods != (now := list(node.pods)):
            self._known[node.name] = now, (known := {})
        harmed = self._of_devices(miss, miss.alike, known) if miss.alike else []
        for resource in {each.resource for each in miss.refusals if each.resource}:
            harmed = harmed + self._of_resource(node, resource, known)
        return sum([self._owner not in each for each in harmed])

    def _of_devices(self, miss: NodeMiss, alike: Miss, known: _Harmed) -> list[set[Owner]]:
        if (devices := self._in_the_way.get(alike)) is None:
            devices = self._in_the_way[alike] = alike.survey.in_the_way(alike.needs)
        if devices not in known:
            index = HolderIndex(self._planner.snapshot.claims, reserved=self._planner.scenario.consumers)
            claims = _claims_in_the_way(miss.devices or alike).keys() - self._own
            known[devices] = [x for key in claims for x in self._harmed({(key[0], y) for y in index.reserved_for(key)})]
        return known[devices]

    def _of_resource(self, node: NodeInfo, resource: str, known: _Harmed) -> list[set[Owner]]:
        if resource not in known:
            holders = [key for key, (requests, _) in node.requests.items() if requests.get(resource)]
            known |= {key: self._harmed({key}) for key in holders if key not in known}
            known[resource] = [each for key in holders for each in known[key]]
        return known[resource]

    def _harmed(self, pods: set[NamespacedName]) -> list[set[Owner]]:
        owners = owners_harmed(self._planner, self._pod, pods - self._gone)
        return [] if owners is None else [owners]


def _harmed_by_node(snapshot: Snapshot, asker: Hashable) -> dict[str, tuple[list[NamespacedName], _Harmed]]:
    """Each with the pods that the node had then."""
    return {}


def _claims_in_the_way(miss: Miss) -> dict[NamespacedName, list[str]]:
    """Each with the names of its devices."""
    held: dict[NamespacedName, list[str]] = {}
    for pool, device in map(miss.survey.view.device, members(miss.survey.in_the_way(miss.needs))):
        for key in cast("list[NamespacedName]", pool.uses[device.name].holders):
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
