"""Finds the best node for a pod without asking every plugin about every node each time.

Nodes are handled as sets. A `NodeTable` keeps what the node-local plugins have said of each node, and a `DeviceTable`
what the device search has. Each asks again only about the nodes that have changed.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from heapq import heappop, heappush
from itertools import takewhile

from kubedevice.allocator import AllocationError
from kubedevice.scheduling.interface import Plugin, Scores, regrouped
from kubedevice.scheduling.outcome import NodeFit, Status
from kubedevice.scheduling.plugins.dynamic_resources import CANNOT_ALLOCATE, DynamicResources
from kubedevice.scheduling.pod_info import PodInfo, defines
from kubedevice.scheduling.snapshot import Changes, NodeInfo, NodeSet, Snapshot, union

FindDevices = Callable[[NodeInfo], NodeFit | Status]
Refusals = list[tuple[NodeSet, Status]]
"""Sets of nodes that do not overlap, each with its status."""
OUTSIDE = Status("node(s) were outside the gang's domain")
_MANY_NODES = 32


class FixedAnswers:
    """What a plugin that `ignores_pods` says of each node, for all the pods that it signs alike."""

    def __init__(self, plugin: Plugin) -> None:
        self.plugin = plugin
        self._refused: dict[Status, NodeSet] = defaultdict(int)
        self._scores: Scores = defaultdict(int)
        self._filtered: NodeSet = 0
        self._scored: NodeSet = 0

    def refusals(self, nodes: NodeSet) -> Iterator[tuple[NodeSet, Status]]:
        for having, status in self.plugin.refusals(nodes & ~self._filtered):
            self._refused[status] |= having
        self._filtered |= nodes
        return ((having & nodes, status) for status, having in self._refused.items())

    def scores(self, nodes: NodeSet) -> Scores:
        """Before normalising."""
        for score, having in self.plugin.raw_scores(nodes & ~self._scored).items():
            self._scores[score] |= having
        self._scored |= nodes
        return _within(self._scores, nodes)


class NodeTable:
    """What the node-local plugins say of each node, for the pods that look alike to them.

    A node is filtered when it is first asked about, and scored only once its score is needed.
    """

    def __init__(self, pod_info: PodInfo, fixed: Callable[[Plugin], FixedAnswers]) -> None:
        self.snapshot = snapshot = pod_info.snapshot
        self.filters = [each for each in pod_info.filters if each.node_local]
        self.refused: dict[Status, NodeSet] = defaultdict(int)
        self._possible = snapshot.all_nodes
        for names, status in pod_info.limits:
            self._refuse(~snapshot.named(names), status)
        leading = list(takewhile(lambda each: each.ignores_pods, self.filters))
        for plugin in leading:
            for nodes, status in fixed(plugin).refusals(self._possible):
                self._refuse(nodes, status)
        self._changing = self.filters[len(leading) :]
        scorers = [each for each in pod_info.scorers if self.has_score_of(each[0])]
        normalized = [each for each in scorers if defines(each[0], "normalize")]
        columns = ((*each, fixed(each[0]).scores(self._possible)) for each in normalized)
        self.normalized = [each for each in columns if len(each[2]) > 1]
        """The scorers that need normalising and may tell nodes apart, each with its weight and its raw scores."""
        self._plain = [each for each in scorers if each not in normalized]
        self.passing: NodeSet = 0
        self._unfiltered = self.unscored = self._possible
        self._totals: Scores = {}
        self._total_of: dict[str, int] = {}
        self._changes = snapshot.changes(any(each.reads_devices for each in pod_info.active))

    def _refuse(self, nodes: NodeSet, status: Status) -> None:
        if nodes := nodes & self._possible:
            self.refused[status] |= nodes
            self._possible ^= nodes

    def refresh(self, within: NodeSet = -1) -> None:
        """Makes `passing` and `refused` true for those nodes."""
        changed = self._changes.take() & self._possible
        self.unscored |= changed
        self._unfiltered |= changed
        if not (nodes := self._unfiltered & within):
            return
        self._unfiltered ^= nodes
        if (node := self.snapshot.last_in(nodes)).bit == nodes and nodes & self.passing:
            # As a rule one node has changed, since it took a pod.
            for plugin in self._changing:
                if status := plugin.filter(node):
                    self.passing ^= nodes
                    self.refused[status] |= nodes
                    break
            return
        others = ~nodes
        self.passing &= others
        for status in self.refused:
            self.refused[status] &= others
        for plugin in self._changing:
            for refused, status in plugin.refusals(nodes):
                if refused := refused & nodes:
                    self.refused[status] |= refused
                    nodes ^= refused
        self.passing |= nodes

    def filter(self, node: NodeInfo) -> Status | None:
        for plugin in self.filters:
            if status := plugin.filter(node):
                return status
        return None

    @staticmethod
    def has_score_of(plugin: Plugin) -> bool:
        return plugin.node_local and (plugin.ignores_pods or not defines(plugin, "normalize"))

    def totals(self, nodes: NodeSet) -> Scores:
        """The weighted sums of the scores that need no normalising. They are true for those nodes."""
        totals, total_of = self._totals, self._total_of
        stale = self.snapshot.list_nodes(unscored := self.unscored & nodes)
        self.unscored ^= unscored
        sums = [0] * len(stale)
        for plugin, weight in self._plain if stale else ():
            for index, score in enumerate(plugin.score_each(stale)):
                sums[index] += weight * score
        for index, new in enumerate(sums):
            node = stale[index]
            if new != (old := total_of.get(node.name)):
                if old is not None and (rest := totals.pop(old) ^ node.bit):
                    totals[old] = rest
                totals[new] = totals.get(new, 0) | node.bit
                total_of[node.name] = new
        return totals


class DeviceTable:
    """What the device search has found on each node, for the pods that have the same claims.

    A node is searched only when its answer is needed and no like node has been. A refusal stands until a device
    within its reach is released.
    """

    def __init__(self, plugin: DynamicResources, snapshot: Snapshot) -> None:
        self.plugin, self._snapshot = plugin, snapshot
        self.risky = snapshot.named(plugin.widest_demand.risky_nodes)
        self.known: NodeSet = 0
        self.refused: dict[Status, NodeSet] = defaultdict(int)
        self.all_refused: NodeSet = 0
        self.by_score: Scores = defaultdict(int)
        self._answers: dict[Hashable, NodeFit | Status] = {}
        """By the likeness of the nodes, or by the name of one that has none."""
        self._taken, self._freed = Changes(snapshot.allocations), Changes(snapshot.releases)

    def refresh(self) -> None:
        taken, freed = self._taken.take(), self._freed.take()
        # Taking a device can bring a search to an error, or to its end within the budget.
        stale = freed | taken ^ (taken & self.all_refused) | taken & self.risky
        for status, nodes in self.refused.items():
            stale |= taken & nodes if status.transient else 0
        if stale := stale & self.known:
            self.known ^= stale
            if stale & self.all_refused:
                self.all_refused &= ~stale
                for status in self.refused:
                    self.refused[status] &= ~stale
            for score in self.by_score:
                self.by_score[score] &= ~stale

    def answer(self, node: NodeInfo, find_devices: FindDevices) -> NodeFit | Status:
        """Raises AllocationError."""
        likeness = () if self.plugin.skips_filter else self.plugin.like_nodes.likeness(node)
        if likeness is None:
            likeness = node.name
            if not self.known & node.bit:
                self._answers.pop(likeness, None)
        if (answer := self._answers.get(likeness)) is None:
            answer = self._answers[likeness] = find_devices(node)
        self._note(node.bit, answer)
        return answer

    def _note(self, nodes: NodeSet, answer: NodeFit | Status) -> None:
        nodes ^= nodes & self.known
        self.known |= nodes
        if isinstance(answer, Status):
            self.refused[answer] |= nodes
            self.all_refused |= nodes
        elif not self.plugin.skips_score:
            self.by_score[self.plugin.score_of(answer)] |= nodes

    def _unknown(self, nodes: NodeSet) -> Iterable[tuple[NodeInfo, NodeSet]]:
        unknown = 0 if self.plugin.skips_filter else nodes & ~self.known
        return self.plugin.like_nodes.groups(unknown) if unknown else ()

    def fitting(self, nodes: NodeSet, find_devices: FindDevices) -> NodeSet:
        """Those of the nodes that have the devices. Raises AllocationError."""
        for node, alike in self._unknown(nodes):
            self._note(alike, self.answer(node, find_devices))
        return nodes & ~self.all_refused

    def rule_out(self, nodes: NodeSet) -> None:
        """Notes those of the nodes that are refused without a search."""
        for node, alike in self._unknown(nodes):
            if self.plugin.plainly_refuses(node):
                self._note(alike, self.plugin.filter(node) or CANNOT_ALLOCATE)


class CostTable:
    """The nodes that have a pod's devices and cannot bear what they cost, for the pods of one signature."""

    def __init__(self, pod_info: PodInfo) -> None:
        self._pod_info, self._snapshot = pod_info, pod_info.snapshot
        self._changes = self._snapshot.changes(of_devices=True)
        self._nominated: NodeSet = 0
        self.unchecked = pod_info.costs.nodes
        self.refused: dict[Status, NodeSet] = defaultdict(int)

    def refresh(self) -> None:
        # The room that is kept on a node depends on who asks.
        before, self._nominated = self._nominated, self._snapshot.named(self._snapshot.nominated)
        stale = (self._changes.take() | before | self._nominated) & self._pod_info.costs.nodes
        self.unchecked |= stale
        for status in self.refused:
            self.refused[status] &= ~stale

    def bears(self, node: NodeInfo, fit: NodeFit) -> bool:
        """Raises AllocationError."""
        if self.unchecked & node.bit:
            if status := self._pod_info.filter_cost(node, fit):
                self.refused[status] |= node.bit
            self.unchecked ^= node.bit
        return not self.all_refused() & node.bit

    def all_refused(self) -> NodeSet:
        return union(self.refused.values())


class Ranking:
    """Orders the nodes for the pods of one signature: by total score, then by number of pods, then by name."""

    def __init__(self, pod_info: PodInfo, table: NodeTable, devices: DeviceTable) -> None:
        self.pod_info, self.table, self.devices, self._snapshot = pod_info, table, devices, pod_info.snapshot
        self.others = [each for each in pod_info.filters if not each.node_local and each is not pod_info.devices]
        """The filters that look beyond one node."""
        self._scorers = [each for each in pod_info.scorers if not table.has_score_of(each[0])]
        self._costs = CostTable(pod_info) if pod_info.costs.nodes else None
        self._risky = devices.risky | self._snapshot.named(pod_info.costs.risky_nodes)

    def filtered(self, within: NodeSet = -1) -> tuple[NodeSet, Refusals]:
        """Those of the nodes that pass every filter, devices aside, and the statuses of the rest."""
        self.table.refresh(within)
        self.devices.refresh()
        if self._costs:
            self._costs.refresh()
        passing, refused_by_table = self.table.passing, self.table.refused
        refusals = list(zip(refused_by_table.values(), refused_by_table, strict=True))
        if within != -1 and (outside := self._snapshot.all_nodes & ~within):
            passing, refusals = passing & within, [(outside, OUTSIDE), *((x & within, why) for x, why in refusals)]
        for plugin in self.others:
            for nodes, status in () if plugin.is_idle else plugin.refusals(passing):
                refusals.append((refused := passing & nodes, status))
                passing ^= refused
        nominated = self._snapshot.nominated
        for node in self._snapshot.list_nodes(passing & self._snapshot.named(nominated)) if nominated else ():
            if found := self.pod_info.filter(node):
                refusals.append((node.bit, found))
                passing ^= node.bit
        return passing, refusals

    def best(self, find_devices: FindDevices, within: NodeSet = -1) -> tuple[NodeInfo, NodeFit] | Refusals:
        """The node and its devices, or else the status of every node. Raises AllocationError."""
        passing, refusals = self.filtered(within)
        devices, snapshot = self.devices, self._snapshot
        # A pod that has preempted others goes where it did so, if it can.
        own = snapshot.nodes.get(self.pod_info.pod.status.nominated_node_name)
        if own and own.bit & passing and (fit := self._fit(own, find_devices)):
            return own, fit
        if self._risky:
            self._fitting(passing & self._risky, find_devices)  # an error on any node stops the pod
        if (unscored := self.table.unscored & passing).bit_count() >= _MANY_NODES:
            devices.rule_out(unscored)  # it costs less than their scores
        refused = devices.all_refused | (self._costs.all_refused() if self._costs else 0)
        for tied in self._by_total(passing ^ passing & refused, find_devices):
            for node in snapshot.emptiest_first(tied):
                if fit := self._fit(node, find_devices):
                    return node, fit
        late = (*devices.refused.items(), *(self._costs.refused.items() if self._costs else ()))
        return refusals + [(passing & nodes, status) for status, nodes in late]

    def _fit(self, node: NodeInfo, find_devices: FindDevices) -> NodeFit | None:
        answer = self.devices.answer(node, find_devices)
        return answer if isinstance(answer, NodeFit) and (not self._costs or self._costs.bears(node, answer)) else None

    def _fitting(self, nodes: NodeSet, find_devices: FindDevices) -> NodeSet:
        """Those of the nodes that have the devices, and room for what they cost."""
        nodes = self.devices.fitting(nodes, find_devices)
        if not self._costs:
            return nodes
        for node in self._snapshot.nodes_in(nodes & self._costs.unchecked):
            self._fit(node, find_devices)
        return nodes & ~self._costs.all_refused()

    def not_evaluated(self, node: NodeInfo | None, find_devices: FindDevices) -> str:
        """What a plugin cannot know and could overturn the answer, which is that node or none, or else nothing."""

        def fitting() -> NodeSet:
            with suppress(AllocationError):
                return self._fitting(self.filtered()[0], find_devices)
            return 0

        for plugin in self.pod_info.doubters:
            if doubt := plugin.not_evaluated(node, fitting):
                return doubt
        return ""

    def _by_total(self, nodes: NodeSet, find_devices: FindDevices) -> Iterable[NodeSet]:
        """The nodes that may fit, in sets of equal total, the highest first."""
        is_plain = not self.table.normalized
        for plugin, _ in self._scorers:
            is_plain &= plugin.is_idle
        if not is_plain:
            return _descending(*self._columns(nodes, find_devices))
        totals = self.table.totals(nodes)
        return (alike for total in sorted(totals, reverse=True) if (alike := nodes & totals[total]))

    def _columns(self, nodes: NodeSet, find_devices: FindDevices) -> tuple[NodeSet, list[Scores]]:
        """The nodes that may fit, and the weighted scores that tell them apart.

        Normalising takes the exact set of nodes that fit. Without it, the search can wait until a node is the best.
        """
        local = [x for x in self.table.normalized if not any(nodes & each == nodes for each in x[2].values())]
        others = [(plugin, weight) for plugin, weight in self._scorers if plugin.tells_apart(nodes)]
        if not (local or others) or not (nodes := self._fitting(nodes, find_devices)):
            return nodes, [self.table.totals(nodes)]
        scored = [(plugin.normalize(_within(column, nodes)), weight) for plugin, weight, column in local]
        scored += [(self._scores(plugin, nodes), weight) for plugin, weight in others]
        weighted = ({score * weight: x for score, x in column.items()} for column, weight in scored)
        return nodes, [*weighted, self.table.totals(nodes)]

    def _scores(self, plugin: Plugin, nodes: NodeSet) -> Scores:
        if plugin is self.pod_info.devices:
            return plugin.normalize(_within(self.devices.by_score, nodes))
        return plugin.scores(nodes)


def tally(refusals: Refusals) -> Counter[Status]:
    """How many nodes have each status."""
    counts = Counter[Status]()
    for nodes, status in refusals:
        counts[status] += nodes.bit_count()
    return +counts


def _within(scores: Scores, nodes: NodeSet) -> Scores:
    return regrouped((score, having & nodes) for score, having in scores.items())


def _descending(nodes: NodeSet, columns: list[Scores]) -> Iterator[NodeSet]:
    """The nodes in sets of equal total, the highest first. Totals that are never asked for are not worked out."""
    if not nodes:
        return
    ordered = [sorted(each.items(), reverse=True) for each in columns]
    # Each entry: minus the highest total still possible, a column, a place in it, and nodes that lie there or later.
    heap = [(-sum(each[0][0] for each in ordered), 0, 0, nodes)]
    while heap:
        bound, tied = heap[0][0], 0
        while heap and heap[0][0] == bound:
            _, depth, place, rest = heappop(heap)
            score, having = ordered[depth][place]
            if (here := rest & having) and depth + 1 < len(ordered):
                heappush(heap, (bound, depth + 1, 0, here))
            else:
                tied |= here
            if rest := rest ^ here:
                place = next(i for i in range(place + 1, len(ordered[depth])) if ordered[depth][i][1] & rest)
                heappush(heap, (bound + score - ordered[depth][place][0], depth, place, rest))
        if tied:
            yield tied
