"""How many copies of a pod each node takes, with its devices counted."""

from kubedevice.allocator import AllocationError, count_copies, translate
from kubedevice.scheduling.plugins.node_resources_fit import NodeResourcesFit
from kubedevice.scheduling.ranking import Ranking
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet

UNLIMITED = 1 << 20
"""The count of a node on which nothing that the pod asks for runs out."""
_MOST_SEARCHED = 1024


class NodeCounts:
    """Counts for the pods that look alike to the node-local plugins and have the same claims.

    Each is the most that the node could take by itself. Affinity, spread, ports, volumes, what devices cost and pools
    that span nodes may allow fewer, so only placing the pods proves a fit. A node is counted again once it changes.
    """

    def __init__(self, ranking: Ranking, budget: int, with_devices: bool) -> None:
        self._table, self._snapshot, self._budget = ranking.table, ranking.pod_info.snapshot, budget
        self._devices = ranking.devices.plugin if with_devices and not ranking.devices.plugin.skips_filter else None
        self._resources = next((each for each in ranking.table.filters if isinstance(each, NodeResourcesFit)), None)
        self._changes = self._snapshot.changes(of_devices=True)
        self._by_count: dict[int, NodeSet] = {}
        self._known: NodeSet = 0

    def by_count(self, nodes: NodeSet) -> dict[int, NodeSet]:
        """Those of the nodes that take any, by how many."""
        self._table.refresh(nodes)
        if changed := self._changes.take() & self._known:
            self._known ^= changed
            self._by_count = {count: rest for count, each in self._by_count.items() if (rest := each & ~changed)}
        nodes &= self._table.passing
        for node in self._snapshot.nodes_in(nodes & ~self._known):
            if count := self._count(node):
                self._by_count[count] = self._by_count.get(count, 0) | node.bit
        self._known |= nodes
        return {count: some for count, each in self._by_count.items() if (some := each & nodes)}

    def on(self, nodes: NodeSet) -> dict[str, int]:
        """The same by node, in the order of their names."""
        sets = self.by_count(nodes).items()
        return dict(sorted((node.name, count) for count, each in sets for node in self._snapshot.nodes_in(each)))

    def _count(self, node: NodeInfo) -> int:
        most = self._resources.copies(node, UNLIMITED) if self._resources else UNLIMITED
        if not self._devices:
            return most
        if self._devices.filter(node):
            return 0
        demand, view = self._devices.demand_on(node)[0], self._snapshot.inventory.view(node.name)
        if node.name not in demand.risky_nodes and demand.plainly_lacks_devices(view):
            return 0
        try:
            # Like nodes come to the same problem, which is solved once.
            copies, is_certain = count_copies(translate(demand, view), min(most, _MOST_SEARCHED), self._budget)
        except AllocationError:
            return most  # placing the pod reports it
        return copies if is_certain and copies < _MOST_SEARCHED else most
