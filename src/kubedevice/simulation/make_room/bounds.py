"""How many moves it takes at the least, by counting what pods ask for and what nodes have free.

Two counts bound it. Enough pods must leave a node to free what it lacks. And what leaves must go somewhere, so it takes
a move to each of as many other nodes as have that much free between them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from heapq import nlargest
from math import inf
from typing import NamedTuple

from kubedevice.allocator import in_turn
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.names import is_extended_resource
from kubedevice.scheduling.free_amounts import is_short_of
from kubedevice.scheduling.plugins.node_resources_fit import NodeResourcesFit, amount_of
from kubedevice.scheduling.ranking import Ranking
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet, union
from kubedevice.simulation.make_room.movable import Movable, named_claims
from kubedevice.simulation.make_room.simulator import Simulator

Resource = str | frozenset[str]
"""A node's resource by its name, or the DRA devices of some drivers."""
_MOST_COPIES = 128
"""Of the like pods that lack room, only so many are counted, since the work is quadratic. The bound still holds."""
_MOST_SHAPES = 8
"""Of unlike pods, only so many are counted node by node, since each takes a pass over the cluster."""
_NODES_A_STEP = 8
"""Counting on a node is cheaper than trying a pod there, so that many nodes cost one step."""


class Need(NamedTuple):
    """How much of something a pod wants on a node, and how much of that is free there."""

    resource: Resource
    wanted: int
    free: int


def _fewest(amounts: Iterable[float], total: float) -> float:
    """How many of the amounts it takes to reach the total. They are in descending order."""
    number = 0
    for each in amounts:
        if total <= 0:
            break
        total, number = total - each, number + 1
    return number if total <= 0 else inf


class Bounds:
    """The counts for any pod, as the cluster is at the time of asking."""

    def __init__(self, simulator: Simulator, movable: Movable) -> None:
        self.simulator, self.movable, self.snapshot = simulator, movable, simulator.snapshot
        self._needs: dict[Ranking, Needs] = {}
        self._changes = self.snapshot.changes(of_devices=True)
        self._generation = -1
        self._amounts: dict[str, dict[Resource, list[int]]] = defaultdict(dict)
        self._free: dict[Resource, dict[str, float]] = {}
        self._descending: dict[Resource, list[float]] = {}
        self._is_kept: dict[Resource, bool] = {}

    def needs(self, pod: Pod) -> "Needs | None":
        """None for a pod that is refused whatever the nodes."""
        if not (ranking := self.simulator.ranking(pod)):
            return None
        if ranking not in self._needs:
            self._needs[ranking] = Needs(self, ranking)
        return self._needs[ranking]

    def held(self, key: NamespacedName, node: NodeInfo, resource: Resource) -> int:
        """The most that a pod on the node frees by leaving."""
        if isinstance(resource, str):
            return node.requests[key][0].get(resource, 0)
        devices = self.movable.devices_of(key)
        return sum(each[0] in resource for each in devices) if devices else 0

    def amounts(self, node: NodeInfo, resource: Resource) -> list[int]:
        """What each pod that may still leave the node holds of the resource, the most first."""
        self._catch_up()
        if resource not in (known := self._amounts[node.name]):
            held = ((key, amount) for key in node.pods if (amount := self.held(key, node, resource)))
            groups = ((self.movable.group_of(key), amount) for key, amount in held)
            known[resource] = sorted(
                (x for each, x in groups if each and each not in self.simulator.moved), reverse=True
            )
        return known[resource]

    def _catch_up(self) -> None:
        if self._generation != self.snapshot.generation:
            self._generation = self.snapshot.generation
            for node in self.snapshot.nodes_in(self._changes.take()):
                self._descending.clear()
                self._amounts.pop(node.name, None)
                for resource, known in self._free.items():
                    known[node.name] = self._free_on(node, resource)

    def free(self, resource: Resource) -> dict[str, float] | None:
        """By node. None unless a replacement takes as much of it as its pod gives up."""
        if resource not in self._is_kept:
            self._is_kept[resource] = self._is_conserved(resource)
        if not self._is_kept[resource]:
            return None
        self._catch_up()
        if resource not in self._free:
            self._free[resource] = {name: self._free_on(node, resource) for name, node in self.snapshot.nodes.items()}
        return self._free[resource]

    def receivers(self, resource: Resource, lacking: float, own: float | None = None) -> float:
        """How many nodes it takes to receive that much, without one that has `own` free."""
        if lacking <= 0 or (free := self.free(resource)) is None:
            return 0
        if resource not in self._descending:
            self._descending[resource] = sorted(free.values(), reverse=True)
        amounts = self._descending[resource]
        skipped = amounts.index(own) if own is not None else -1
        return _fewest((each for index, each in enumerate(amounts) if index != skipped), lacking)

    def _is_conserved(self, resource: Resource) -> bool:
        if isinstance(resource, str):
            return resource not in self.snapshot.classes
        inventory = self.snapshot.inventory
        slices = (each for each in inventory.slices if each.spec.driver in resource)
        if any(each.shareable or each.pool.counters.left for each in slices):
            return False
        if any(each.spec.driver in resource for each in inventory.shared_slices):
            return False
        requests = (x for claim in self.snapshot.claims.values() for x in claim.spec.devices.requests)
        return not any(
            each.first_available or (each.exactly and each.exactly.allocation_mode == "All") for each in requests
        )

    def _free_on(self, node: NodeInfo, resource: Resource) -> float:
        if isinstance(resource, str):
            return max(0, node.left.get(resource, 0 if is_short_of(node, resource, 1) else inf))
        slices = (each for each, _ in self.snapshot.inventory.view(node.name).slices if each.spec.driver in resource)
        return sum((each.everything & ~each.in_use).bit_count() for each in slices)

    def _like(self, pods: Sequence[Pod]) -> Counter["Needs"]:
        """The pods by their needs. A claim that pods name is allocated once, so only the first of those counts."""
        found, seen = Counter[Needs](), set[NamespacedName]()
        for pod in pods:
            named = named_claims(pod)
            if seen.isdisjoint(named) and (needs := self.needs(pod)):
                found[needs] += 1
            seen |= named
        return found

    @staticmethod
    def _totals(like: Counter["Needs"]) -> Counter[Resource]:
        totals = Counter[Resource]()
        for needs, number in like.items():
            totals.update({name: number * amount for name, amount in needs.requests.items()})
            totals[needs.drivers] += number * needs.devices
        return +totals

    def least(self, pods: Sequence[Pod], nodes: NodeSet = -1) -> float:
        """No fewer moves make room for all the pods on those nodes. It is infinite if none do."""
        like = self._like(pods)
        largest = nlargest(_MOST_SHAPES, like, key=lambda each: (like[each] * each.devices, like[each]))
        least = max((each.least(like[each], nodes) for each in largest), default=0)
        if like.total() > 1:
            names = [each.name for each in self.snapshot.nodes_in(nodes & union(each.nodes() for each in like))]
            for resource, wanted in self._totals(like).items():
                if (free := self.free(resource)) is not None:
                    usable = sum(nlargest(like.total(), map(free.__getitem__, names)))
                    least = max(least, self.receivers(resource, wanted - usable))
        return least

    def shortage(self, pods: Sequence[Pod]) -> str:
        """What the whole cluster has too little of for all the pods, if anything."""
        for resource, amount in self._totals(self._like(pods)).items():
            if (free := self.free(resource)) is not None and (total := sum(free.values())) < amount:
                if isinstance(resource, str):
                    figures = amount_of(resource, amount), resource, amount_of(resource, int(total))
                    return "it takes {} of {}, and all the nodes together have {} free".format(*figures)
                drivers = ", ".join(sorted(resource))
                return f"it takes {amount} of the devices of {drivers}, and all the nodes together have {total} free"
        return ""


class Needs:
    """What the pods of one signature want of each node, and how many pods must leave it for them."""

    def __init__(self, bounds: Bounds, ranking: Ranking) -> None:
        self._bounds, self._snapshot, self.ranking = bounds, bounds.snapshot, ranking
        profile = ranking.pod_info.profile
        ignores_some = profile.ignored_resources or profile.ignored_resource_groups
        is_checked = NodeResourcesFit.__name__ not in profile.disabled_filters
        self.requests = {
            name: amount
            for name, amount in self._snapshot.requests(ranking.pod_info.pod.spec).items()
            if amount and is_checked and not (ignores_some and is_extended_resource(name))
        }
        requests = ranking.devices.plugin.widest_demand.requests
        self._alternatives = [each for _, group in requests for each in group]
        is_from_class = not self._snapshot.classes.keys().isdisjoint(self.requests)
        plain = [group[0] for _, group in requests if len(group) == 1 and not group[0].admin and not is_from_class]
        self.devices = sum(1 if each.wants_all else each.request_spec.count for each in plain)
        """The fewest that its claims take on any node."""
        self._changes = self._snapshot.changes(of_devices=True)
        self._on: dict[str, list[Need]] = {}

    @cached_property
    def drivers(self) -> frozenset[str]:
        """Those that have a device that it might take."""
        found: set[str] = set()
        for indexed in self._snapshot.inventory.slices if self._alternatives else ():
            if indexed.spec.driver not in found and any(in_turn(x.selections, indexed)[0] for x in self._alternatives):
                found.add(indexed.spec.driver)
        return frozenset(found)

    def on(self, node: NodeInfo) -> list[Need]:
        """Whatever can be counted there. Devices that are shared, or that other nodes reach, cannot."""
        snapshot, found = self._snapshot, []
        for name, amount in self.requests.items():
            if not snapshot.is_from_class(name, node) and (name in node.left or is_short_of(node, name, amount)):
                found.append(Need(name, amount, node.left.get(name, 0)))
        if not self._alternatives:
            return found
        demand = self.ranking.devices.plugin.demand_on(node)[0]
        plain = [group[0] for _, group in demand.requests if len(group) == 1 and not group[0].admin]
        free = 0
        for indexed, _ in snapshot.inventory.view(node.name).slices:
            matching = union(in_turn(each.selections, indexed)[0] for each in plain)
            if matching & indexed.shareable or (matching and not indexed.spec.node_name):
                return found
            free += (matching & ~indexed.in_use).bit_count()
        return [*found, Need(self.drivers, sum(1 if x.wants_all else x.request_spec.count for x in plain), free)]

    def nodes(self) -> NodeSet:
        """Those that might take it if pods were moved."""
        table = self.ranking.table
        table.refresh()
        return self._snapshot.all_nodes & ~union(x for status, x in table.refused.items() if not status.resolvable)

    def has_any_node(self) -> bool:
        """Whether one of those would have enough of all that can be counted if no pod held any."""

        def is_large_enough(node: NodeInfo, need: Need) -> bool:
            if isinstance(need.resource, str):
                return need.wanted <= node.allocatable.get(need.resource, 0)
            slices = (each for each, _ in self._snapshot.inventory.view(node.name).slices)
            matching = (union(in_turn(x.selections, each)[0] for x in self._alternatives) for each in slices)
            return need.wanted <= sum(each.bit_count() for each in matching)

        return any(all(is_large_enough(x, need) for need in self.on(x)) for x in self._snapshot.nodes_in(self.nodes()))

    def _leaving(self, node: NodeInfo, copies: int) -> float:
        """The fewest pods that must leave the node for that many copies."""
        if node.name not in self._on:
            self._bounds.simulator.spend(1 / 2)
            self._on[node.name] = self.on(node)
        short = ((x.resource, copies * x.wanted - x.free) for x in self._on[node.name] if copies * x.wanted > x.free)
        return max((_fewest(self._bounds.amounts(node, each), lacking) for each, lacking in short), default=0)

    def by_node(self, nodes: NodeSet) -> dict[NodeInfo, float]:
        """The least moves for one copy on each of those nodes that might take it."""
        found, receivers = {}, dict[tuple[Resource, float], float]()
        for node in self._candidates(nodes):
            if (least := self._leaving(node, 1)) == inf:
                continue
            for resource, wanted, left in self._on[node.name]:
                if wanted > left and (free := self._bounds.free(resource)) is not None:
                    if (key := (resource, own := free[node.name])) not in receivers:
                        receivers[key] = self._bounds.receivers(resource, wanted - own, own)
                    least = max(least, receivers[key])
            if least < inf:
                found[node] = least
        return found

    def _candidates(self, nodes: NodeSet) -> list[NodeInfo]:
        for node in self._snapshot.nodes_in(self._changes.take()):
            self._on.pop(node.name, None)
        found = list(self._snapshot.nodes_in(nodes & self.nodes()))
        self._bounds.simulator.spend(len(found) / _NODES_A_STEP)
        return found

    def least(self, copies: int, nodes: NodeSet) -> float:
        """No fewer moves make room for that many copies on those nodes."""
        if copies == 1:
            return min(self.by_node(nodes).values(), default=inf)
        rows, lacking = Counter[tuple[float, ...]](), copies
        for node in self._candidates(nodes):
            row: list[float] = []
            while len(row) < copies and (cost := self._leaving(node, len(row) + 1)) < inf:
                row.append(cost)
            lacking -= row.count(0)
            rows[tuple(filter(None, row))] += 1
        return _cheapest(rows, min(lacking, _MOST_COPIES)) if lacking > 0 else 0


def _cheapest(rows: Counter[tuple[float, ...]], copies: int) -> float:
    """The least cost of that many copies. A row has what each number costs on a node, with its number of nodes."""
    best = [0.0, *[inf] * copies]
    for row, nodes in rows.items():
        for _ in range(min(nodes, copies) if row else 0):
            before = best
            best = [
                min([before[total], *(before[total - number] + x for number, x in enumerate(row[:total], 1))])
                for total in range(copies + 1)
            ]
            if best == before:
                break
    return best[copies]
