"""`--policy pack`: among the nodes and devices that the cycle allows a pod, those that strand the least.

`usable` is the measure. It counts the `shapes` of pods, by their `wants`, against a node's `cards`. The pod goes where
the measure falls least, with one of the `solutions` that the allocator finds there.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from math import inf
from operator import attrgetter
from typing import NamedTuple

from kubedevice.allocator import AllocationError, Solution, solve, translate
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.scheduling.outcome import NodeFit
from kubedevice.scheduling.pack.cards import Left, hardware_by_node
from kubedevice.scheduling.pack.shapes import Tally, shapes_of
from kubedevice.scheduling.pack.solutions import other_solutions, solved_within
from kubedevice.scheduling.pack.usable import DIGITS, Measure, Room
from kubedevice.scheduling.pack.wants import Want, Wants, extended_resources
from kubedevice.scheduling.plugins.dynamic_resources import DynamicResources
from kubedevice.scheduling.pod_info import PodInfo
from kubedevice.scheduling.ranking import Ranking
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet, Snapshot

MOST_COMPARED = 100
"""How many unlike nodes that fit are compared for one pod, the fullest first. It keeps the time linear."""
_MOST_STEPS = 20_000
"""A node whose search takes longer is passed over, since the pod has a node already."""
_MOST_CACHED = 1 << 16


class _State(NamedTuple):
    """All that the measure reads of a node. The fullest node sorts first."""

    idle: float
    """The share of its devices that is idle."""
    cpu_share: float
    cpu: float
    memory: float
    measure: int
    left: tuple[Left, ...]


class _Offer(NamedTuple):
    """The best that a node can do for a pod."""

    alternatives: int
    loss: float
    solution: Solution


@dataclass
class _LikeNodes:
    """The nodes that are in one state, and what they offer by a pod's want, CPU and memory."""

    state: _State
    usable: float
    nodes: NodeSet = 0
    offers: dict[tuple[Want, int, int], _Offer | None] = field(default_factory=dict)


class _Asking:
    """What is known of each node for the pods that ask for the same devices."""

    def __init__(self, devices: DynamicResources, resources: tuple[tuple[str, int], ...]) -> None:
        self.devices, self.resources = devices, dict(resources)
        self.wants: dict[str, Want] = {}
        self.lacking: NodeSet = 0
        self.changes = devices.snapshot.changes(of_devices=True)


def _alternatives(solution: Solution) -> int:
    """How far down their `firstAvailable` lists the requests go, in all."""
    return sum([choice.option for choice in solution.choices])


class Packer:
    """Takes the place of the scores, for a pod that is known to fit."""

    def __init__(
        self, snapshot: Snapshot, budget: int, pods: Iterable[tuple[Pod, Mapping[str, ResourceClaim]]]
    ) -> None:
        """`pods`, each with its claims, show how common each shape is."""
        self._snapshot, self._budget = snapshot, min(budget, _MOST_STEPS)
        self._hardware = hardware_by_node(snapshot)
        self._wants = Wants(snapshot, self._hardware)
        self._measures: list[Measure] = []
        self._measure_of = dict(self._numbered_measures(pods))
        self._fullest_first: list[_LikeNodes] = []
        self._by_state: dict[_State, _LikeNodes] = {}
        self._by_node: dict[str, _LikeNodes] = {}
        # Taking a device that all nodes see changes them all, and none of their cards.
        self._changes = snapshot.changes(of_devices=not snapshot.inventory.shared_slices)
        self._unread = snapshot.all_nodes
        self._asking = lru_cache(maxsize=1024)(_Asking)
        self._solutions: dict[Hashable, list[tuple[Solution, Room]]] = {}

    def best(self, ranking: Ranking, within: NodeSet, node: NodeInfo, fit: NodeFit) -> tuple[NodeInfo, NodeFit]:
        """The node and devices to take instead of those that the scores chose."""
        pod_info = ranking.pod_info
        if node.name == pod_info.pod.status.nominated_node_name:
            return node, self.devices(ranking, node, fit)
        nodes = ranking.filtered(within)[0] & ~ranking.devices.all_refused
        for other, offer in sorted(self._offers(pod_info, nodes), key=lambda each: each[1][:2]):
            if offer.alternatives <= _alternatives(fit.solution) and (
                found := self._confirmed(pod_info, other, offer.solution)
            ):
                return other, found
        return node, fit

    def devices(self, ranking: Ranking, node: NodeInfo, fit: NodeFit) -> NodeFit:
        """The devices to take instead of those, on a node that is settled because the pod preempts others there."""
        pod_info = ranking.pod_info
        if pod_info.costs.nodes & node.bit:  # the victims were chosen for what those devices cost
            return fit
        found = (self._confirmed(pod_info, node, offer.solution) for _, offer in self._offers(pod_info, node.bit))
        return next(found, None) or fit

    def _numbered_measures(self, pods: Iterable[tuple[Pod, Mapping[str, ResourceClaim]]]) -> Iterator[tuple[str, int]]:
        shapes = shapes_of(pods, self._snapshot)
        all_pods = sum(each.tally.pods for each in shapes)
        numbers: dict[Hashable, int] = {}
        for node in self._snapshot.nodes_in(self._snapshot.all_nodes):
            hardware, tallies = self._hardware[node.name], defaultdict[Want, Tally](Tally)
            for shape in shapes if hardware.cards else ():
                if shape.may_use(node) and (want := self._wants.on(node, shape.devices, shape.resources)).worth:
                    tallies[want].add(shape.tally)
            key = hardware, *[(want, each.pods, each.cpu, each.memory) for want, each in tallies.items()]
            if numbers.setdefault(key, len(numbers)) == len(self._measures):
                self._measures.append(Measure(hardware, tallies, all_pods))
            yield node.name, numbers[key]

    def _refresh(self) -> None:
        changed, self._unread = self._changes.take() | self._unread, 0
        for node in self._snapshot.nodes_in(changed):
            state = self._state(node)
            if not (like := self._by_state.get(state)):
                usable = self._measures[state.measure].room(state.left).usable(state.cpu, state.memory)
                like = self._by_state[state] = _LikeNodes(state, usable)
                insort(self._fullest_first, like, key=attrgetter("state"))
            if (before := self._by_node.get(node.name)) is like:
                continue
            like.nodes |= node.bit
            self._by_node[node.name] = like
            if before:
                before.nodes ^= node.bit
                if not before.nodes:
                    del self._by_state[before.state]
                    del self._fullest_first[bisect_left(self._fullest_first, before.state, key=attrgetter("state"))]

    def _state(self, node: NodeInfo) -> _State:
        hardware = self._hardware[node.name]
        left = hardware.left(node, self._snapshot.inventory.view(node.name))
        idle = sum([card.idle(own) for card, own in zip(hardware.cards, left, strict=True)])
        share = round(idle and idle / sum([card.idle(card.size) for card in hardware.cards]), DIGITS)
        cpu_share = node.left.get("cpu", 1) / (node.allocatable.get("cpu") or 1)
        cpu, memory = node.left.get("cpu", inf), node.left.get("memory", inf)
        return _State(share, cpu_share, cpu, memory, self._measure_of[node.name], left)

    def _offers(self, pod_info: PodInfo, nodes: NodeSet) -> Iterator[tuple[NodeInfo, _Offer]]:
        """That of the first node in each state that has the devices, the fullest first."""
        self._refresh()
        requests = self._snapshot.requests(pod_info.pod.spec)
        cpu, memory = requests.get("cpu", 0), requests.get("memory", 0)
        asking = self._asking(pod_info.devices, tuple(extended_resources(requests).items()))
        asking.lacking &= ~asking.changes.take()
        nodes &= ~asking.lacking
        compared = 0
        for like in (each for each in self._fullest_first if each.nodes & nodes):
            for node in self._snapshot.nodes_in(like.nodes & nodes):
                if offer := self._offer(asking, node, like, cpu, memory):
                    yield node, offer
                    compared += not offer.alternatives
                    if compared == MOST_COMPARED or not (offer.alternatives or offer.loss):
                        return
                    break
                asking.lacking |= node.bit

    def _offer(self, asking: _Asking, node: NodeInfo, like: _LikeNodes, cpu: int, memory: int) -> _Offer | None:
        if not (want := asking.wants.get(node.name)):
            if asking.devices.filter(node):
                return None
            want = asking.wants[node.name] = self._wants.on(node, asking.devices, asking.resources)
        if (key := (want, cpu, memory)) not in like.offers:
            best, state = None, like.state
            for solution, room in self._solved(asking.devices, node, want, state):
                loss = round(like.usable - room.usable(state.cpu - cpu, state.memory - memory), DIGITS)
                if not best or loss < best.loss:
                    best = _Offer(_alternatives(solution), loss, solution)
            like.offers[key] = best
        return like.offers[key]

    def _solved(
        self, devices: DynamicResources, node: NodeInfo, want: Want, state: _State
    ) -> list[tuple[Solution, Room]]:
        """Some solutions, each with the room that it leaves. The most comes first, and then the allocator's own."""
        if (found := self._solutions.get(key := (want, state.measure, state.left))) is None:
            if len(self._solutions) == _MOST_CACHED:
                self._solutions.clear()
            measure, by_left = self._measures[state.measure], dict[tuple[Left, ...], Solution]()
            with suppress(AllocationError):
                if want.may_fit(state.left):
                    problem = translate(devices.demand_on(node)[0], self._snapshot.inventory.view(node.name))
                    if isinstance(first := solve(problem, self._budget), Solution) and first.first:
                        for each in (first, *other_solutions(problem, first, want, measure, state.left)):
                            by_left.setdefault(want.after(state.left, each), each)
            found = self._solutions[key] = [(each, measure.room(left)) for left, each in by_left.items()]
            found.sort(key=lambda each: -round(each[1].usable(), DIGITS))
        return found

    def _confirmed(self, pod_info: PodInfo, node: NodeInfo, solution: Solution) -> NodeFit | None:
        """Has the allocator find those devices on this very node, since they may have been found on a like one."""
        demand, mappings = pod_info.devices.demand_on(node)
        elsewhere = ~self._hardware[node.name].local
        devices = [sum([1 << device for device in choice.devices]) | elsewhere for choice in solution.choices]
        with suppress(AllocationError):
            problem = translate(demand, self._snapshot.inventory.view(node.name))
            if found := solved_within(problem, solution, devices, self._budget):
                fit = NodeFit(demand, found, mappings)
                return None if pod_info.costs.nodes & node.bit and pod_info.filter_cost(node, fit) else fit
        return None
