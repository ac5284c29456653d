"""Makes room for one pod quickly: it picks a node, the pods that are in the way there, and a place for each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from heapq import heapify, heappop, heappush
from itertools import accumulate, chain, combinations, count, islice
from math import inf
from operator import gt

from kubedevice.allocator import IndexedSlice
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet, union
from kubedevice.simulation.make_room.affinity import counts, looks_beyond_node
from kubedevice.simulation.make_room.bounds import Bounds, Need, Needs
from kubedevice.simulation.make_room.movable import Group, pods_of
from kubedevice.simulation.make_room.simulator import GroupMove, size_of

_LONGEST_CHAIN = 3
"""How many moves may wait for each other behind the one that frees the room. Each multiplies the work."""
_MORE_NODES, _MORE_NODES_IN_CHAIN = 24, 3
"""How many nodes are tried for something better once one has an answer. Chains nest, so they get fewer."""
_MOST_NODES_IN_CHAIN = 12
"""The most promising come first, so after these another start is the better use of the steps."""
_MOST_SETS, _MOST_CHECKED, _MOST_TRIED = 3000, 64, 6
"""Of the sets of pods on one node, how many are counted through, tried by the plugins, and then moved.
Each costs far more than the one before it. The first covers every set of 11 pods."""
_MOST_DISTANT = 64
"""Of the pods that may be in the way from other nodes. Sparing them one by one is quadratic."""
_FEWEST_NODES, _MOST_PAIRS, _WINDOWS_IN_CHAIN = 64, 10_000, 4
"""In a chain, and where the pairs of a pod and a node are more than this, nodes are looked at a window at a time,
so that the work does not grow with pods times nodes."""


class Greedy:
    """Finds moves on a cluster of any size, though not always the fewest."""

    def __init__(self, bounds: Bounds, pods: int) -> None:
        """`pods` is how many lack room."""
        self._window = max(_FEWEST_NODES, _MOST_PAIRS // max(1, pods))
        self._next_node: NodeSet = 1
        """Where the next window begins."""
        self._bounds, self._simulator, self._movable = bounds, bounds.simulator, bounds.movable
        self._snapshot = bounds.snapshot
        self._distant: dict[Needs, list[Group]] = {}
        self._may_return = False
        """Whether a replacement that finds no other node may land on the one that is being cleared."""
        self.obstacles: dict[NamespacedName, str] = {}
        """Why pods were not evicted that may be."""
        self.unplaced: dict[Group, None] = {}
        """Those whose replacements found no other node."""

    def options(self, pod: Pod, nodes: NodeSet, most: float) -> Iterator[list[GroupMove]]:
        """Ways to fit the pod on one of those nodes with at most that many moves, roughly the shortest first."""
        is_found = False
        for may_return in (False, True):
            self._may_return = may_return
            for moves in () if is_found else self._options(pod, nodes, most, 0):
                is_found = True
                yield moves

    def _options(self, pod: Pod, nodes: NodeSet, most: float, clearing: NodeSet) -> Iterator[list[GroupMove]]:
        """`clearing` has the nodes that are being cleared for the pods which wait for this one."""
        if not (needs := self._bounds.needs(pod)):
            return
        left, size = nodes & needs.nodes(), _FEWEST_NODES if clearing else self._window
        for _ in range(_WINDOWS_IN_CHAIN) if clearing else count():
            if not (window := self._window_of(left, size)):
                return
            left &= ~window
            yield from self._best_first(pod, needs, window, most, clearing)

    def _window_of(self, nodes: NodeSet, size: int) -> NodeSet:
        """Some of the nodes. Each window goes on from the last, whose easy nodes have been used."""
        if nodes.bit_count() <= size:
            return nodes
        later = nodes & -self._next_node
        window = list(islice(chain(*map(self._snapshot.nodes_in, (later, nodes ^ later))), size))
        self._next_node = window[-1].bit << 1
        return union(each.bit for each in window)

    def _best_first(
        self, pod: Pod, needs: Needs, nodes: NodeSet, most: float, clearing: NodeSet
    ) -> Iterator[list[GroupMove]]:
        order = count()
        # Among those with the same bound come first the answers, and then the nodes by their unschedulable share.
        heap: list[tuple[float, float, int, NodeInfo | list[GroupMove]]] = [
            (max(1, least), 0, next(order), node) for node, least in needs.by_node(nodes).items()
        ]
        heapify(heap)
        best, spare = inf, _MORE_NODES_IN_CHAIN if clearing else _MORE_NODES
        tries = _MOST_NODES_IN_CHAIN if clearing else len(heap)
        while heap and heap[0][0] <= most:
            least, share, _, entry = heappop(heap)
            if isinstance(entry, list):
                yield entry
                best, spare = inf, _MORE_NODES
            elif not share and (share := self._unschedulable_share(needs, entry)):
                heappush(heap, (least, share, next(order), entry))
            elif tries and (spare or best == inf):
                tries, spare = tries - 1, spare - (best < inf)
                if moves := self._cheapest_on(pod, needs, entry, min(most, best - 1), clearing):
                    best = size_of(moves)
                    heappush(heap, (best, -1, next(order), moves))

    def _unschedulable_share(self, needs: Needs, node: NodeInfo) -> float:
        """How large a pod must leave that no node could take as it is, beside the one that is to come. 0 if none."""
        share = 0.0
        for resource, wanted, left in needs.on(node):
            amounts = self._bounds.amounts(node, resource)[::-1] if wanted > left else []
            largest = next(
                (x for x, freed in zip(amounts, accumulate(amounts), strict=True) if freed >= wanted - left), 0
            )
            if self._bounds.receivers(resource, largest) > 1:
                share = max(share, largest / wanted)
        return share

    def _cheapest_on(self, pod: Pod, needs: Needs, node: NodeInfo, most: float, clearing: NodeSet) -> list[GroupMove]:
        best: list[GroupMove] = []
        unschedulable: set[Group] = set()
        for groups in islice(self._in_the_way(pod, needs, node, unschedulable), _MOST_TRIED):
            if len(pods_of(groups)) > most:
                break
            start = len(self._simulator.moves)
            with self._snapshot.transaction():
                if self._clear(
                    pod, needs, node, groups, size_of(self._simulator.moves) + most, clearing, unschedulable
                ):
                    best = self._simulator.moves[start:]
                    most = size_of(best) - 1
        return best

    def _clear(
        self,
        pod: Pod,
        needs: Needs,
        node: NodeInfo,
        groups: Sequence[Group],
        total: float,
        clearing: NodeSet,
        unschedulable: set[Group],
    ) -> bool:
        """Moves the groups, and more if a chain brings pods here, until the pod fits or `total` pods have moved."""
        simulator = self._simulator
        while groups:
            for index, group in enumerate(groups):
                most = total - size_of(simulator.moves) - len(pods_of(groups[index:]))
                if clearing and self._is_as_large(group, needs):
                    most = min(0, most)  # a chain for it would be no easier than the one that we are in
                if group not in simulator.moved and (most < 0 or not self._move(group, most, clearing | node.bit)):
                    unschedulable.add(group)
                    return False
            if simulator.fits(pod, node.bit):
                return True
            groups = next(self._in_the_way(pod, needs, node, unschedulable), ())
        return False

    def _is_as_large(self, group: Group, needs: Needs) -> bool:
        short = [] if group in self._simulator.moved else [x for x in needs.on(group.node) if x.wanted > x.free]
        return any(held >= need.wanted for held, need in zip(self._held(group, short), short, strict=True))

    def _move(self, group: Group, most: float, clearing: NodeSet) -> bool:
        """Moves the group, after at most that many other pods."""
        simulator, first = self._simulator, group.replacements[0]
        if excess := self._movable.excess_of(group, simulator.moved):
            self.obstacles[first.key] = excess
            return False
        if self._move_to(group, ~clearing):
            return True
        if most > 0 and clearing.bit_count() <= _LONGEST_CHAIN:
            with self._snapshot.transaction():
                simulator.moved.add(group)  # so that no chain takes it
                self._snapshot.on_undo(lambda: simulator.moved.discard(group))
                earlier = next(self._options(first, ~clearing, most, clearing), None)
            undo = self._snapshot.savepoint()
            if earlier and simulator.play(earlier) and self._move_to(group, ~clearing):
                return True
            undo()
        self.unplaced[group] = None
        return self._may_return and self._move_to(group, self._last_resort(group, clearing))

    def _last_resort(self, group: Group, clearing: NodeSet) -> NodeSet:
        """The nodes that are being cleared. Its own can help only if it may get other partitions or shares there."""
        is_divided = any(each.shareable or each.pool.counters.left for each, _ in self._view(group.node))
        return clearing if is_divided else clearing & ~group.node.bit

    def _view(self, node: NodeInfo) -> list[tuple[IndexedSlice, int]]:
        return self._snapshot.inventory.view(node.name).slices

    def _move_to(self, group: Group, nodes: NodeSet) -> bool:
        simulator, undo = self._simulator, self._snapshot.savepoint()
        simulator.evict(group)
        # The best node for the first of several pods may be too small for the rest.
        others = list(islice(simulator.fitting(group.replacements[0], nodes), _MORE_NODES)) if group.pods[1:] else []
        for choice in (nodes, *(each.bit for each in others)):
            undo_landing = self._snapshot.savepoint()
            if simulator.land(group, choice):
                return True
            undo_landing()
        undo()
        return False

    def _in_the_way(self, pod: Pod, needs: Needs, node: NodeInfo, unschedulable: set[Group]) -> Iterator[list[Group]]:
        """Sets of groups without which the pod fits on the node, the smallest first, each with its largest first."""
        short = [each for each in needs.on(node) if each.wanted > each.free]
        resources = [*(each.resource for each in short), needs.drivers]
        holding = (key for key in sorted(node.pods) if any(self._bounds.held(key, node, x) for x in resources))
        held = {each: self._held(each, short) for each in self._groups(holding)}
        holders = sorted(held, key=held.__getitem__, reverse=True)
        others: list[Group] = []
        if not self._fits_without(pod, node, holders):
            others = [x for x in self._groups(sorted(node.pods)) + self._far_away(pod, needs) if x not in held]
            if not self._fits_without(pod, node, [*holders, *others]):
                return
            others = self._reprieved(pod, node, list(dict.fromkeys(others)), holders)
        spare = [sum(each[index] for each in held.values()) + x.free - x.wanted for index, x in enumerate(short)]
        needed = [each for each in holders if any(map(gt, held[each], spare))]
        rest = [each for each in holders if each not in needed]
        sets = ((*needed, *each) for size in range(len(rest) + 1) for each in combinations(rest, size))
        found: list[set[Group]] = []
        checks = _MOST_CHECKED
        for groups in islice(sets, _MOST_SETS):
            if not unschedulable.isdisjoint((*needed, *others)):
                return
            self._simulator.spend(1 / 32)
            freed = (sum(held[each][index] for each in groups) for index in range(len(short)))
            if any(amount < each.wanted - each.free for amount, each in zip(freed, short, strict=True)):
                continue
            if not unschedulable.isdisjoint(groups) or any(each.issubset(groups) for each in found):
                continue
            if self._fits_without(pod, node, [*groups, *others]):
                found.append(set(groups))
                yield [*sorted(groups, key=held.__getitem__, reverse=True), *others]
            elif not (checks := checks - 1):
                break
        while not found and unschedulable.isdisjoint(others):
            rest, before = (
                self._by_card([each for each in holders[::-1] if each not in unschedulable]),
                len(unschedulable),
            )
            if not self._fits_without(pod, node, [*rest, *others]):
                return
            yield [*self._reprieved(pod, node, rest, others)[::-1], *others]
            if len(unschedulable) == before:
                return

    def _groups(self, keys: Iterator[NamespacedName] | list[NamespacedName]) -> list[Group]:
        groups = dict.fromkeys(map(self._movable.group_of, keys))
        return [each for each in groups if each and each not in self._simulator.moved]

    def _held(self, group: Group, short: Sequence[Need]) -> list[int]:
        return [sum(self._bounds.held(pod.key, group.node, each.resource) for pod in group.pods) for each in short]

    def _far_away(self, pod: Pod, needs: Needs) -> list[Group]:
        """Pods that may be in the way from any node: by anti-affinity, by spread, or in a pool that nodes share."""
        if needs not in self._distant:
            shared = self._snapshot.inventory.shared_slices if self._simulator.uses_shared_pool(pod) else ()
            pools = {(each.spec.driver, each.pool.name) for each in shared}
            is_seeing, keys = looks_beyond_node(pod), []
            for key, node in self._snapshot.node_of.items():
                other = node.pods[key]
                is_counted = (is_seeing and counts(pod, other)) or (other.spec.affinity and counts(other, pod))
                if is_counted or (pools and any(each[:2] in pools for each in self._movable.devices_of(key))):
                    keys.append(key)
            self._distant[needs] = list(filter(None, map(self._movable.group_of, sorted(keys))))[:_MOST_DISTANT]
        return [each for each in self._distant[needs] if each not in self._simulator.moved]

    def _by_card(self, groups: list[Group]) -> list[Group]:
        """Those on the fullest cards first, where a card is a shared device or the counters of some partitions."""

        def card(group: Group) -> object:
            for driver, pool, name in self._movable.devices_of(group.pods[0].key):
                slices = (x for x, _ in self._view(group.node) if (x.spec.driver, x.pool.name) == (driver, pool))
                for device in (each for indexed in slices for each in indexed.spec.devices if each.name == name):
                    return driver, pool, *([each.counter_set for each in device.consumes_counters] or [name])
            return group

        cards = {each: card(each) for each in groups}
        sizes, order = Counter(cards.values()), list(cards.values())
        return sorted(groups, key=lambda each: (-sizes[cards[each]], order.index(cards[each])))

    def _reprieved(self, pod: Pod, node: NodeInfo, groups: list[Group], gone: list[Group]) -> list[Group]:
        """What is left of the groups once each in turn has stayed if it can."""
        left = groups
        for group in groups:
            if self._fits_without(pod, node, [*(fewer := [each for each in left if each is not group]), *gone]):
                left = fewer
        return left

    def _fits_without(self, pod: Pod, node: NodeInfo, groups: Sequence[Group]) -> bool:
        self._simulator.spend(len(groups) / 4)
        with self._snapshot.transaction():
            for group in dict.fromkeys(groups):
                self._simulator.evict(group)
            return self._simulator.fits(pod, node.bit)
