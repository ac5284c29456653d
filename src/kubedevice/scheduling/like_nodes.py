"""The nodes whose devices look the same to some claims. What is found on one of them holds for all."""

from collections.abc import Hashable, Iterator

from kubedevice.allocator import NodeView, Reads, holdings, layout
from kubedevice.scheduling.snapshot import Changes, NodeInfo, NodeSet, Snapshot


class LikeNodes:
    """Nodes by their likeness, which follows the snapshot. Get it with `snapshot.shared(LikeNodes, ...)`."""

    def __init__(self, snapshot: Snapshot, reads: Reads | None, resources: frozenset[str]) -> None:
        """`resources` are the extended ones that a class may serve. Without `reads`, no two nodes are alike."""
        self._snapshot, self._reads, self._resources = snapshot, reads, resources
        self._changes = Changes(snapshot.allocations, snapshot.releases)
        self._numbers: dict[Hashable, int] = {}
        self._layouts: dict[str, tuple[int | None, NodeView]] = {}
        """By node, the number of its layout, and its view."""
        self._likeness: dict[str, Hashable] = {}
        self._nodes: dict[Hashable, NodeSet] = {}
        self._stale = snapshot.all_nodes

    def likeness(self, node: NodeInfo) -> Hashable:
        """It is the same for any two nodes, at any two times, that look the same. None for one like no other."""
        number, view = self._layouts.get(node.name) or self._look_at(node)
        return None if number is None else (number, holdings(view))

    def _look_at(self, node: NodeInfo) -> tuple[int | None, NodeView]:
        number, view = None, self._snapshot.inventory.view(node.name)
        if self._reads and (found := layout(view, self._reads)):
            served = [self._snapshot.is_from_class(each, node) for each in self._resources]
            number = self._numbers.setdefault((found, *served), len(self._numbers))
        self._layouts[node.name] = number, view
        return number, view

    def groups(self, nodes: NodeSet) -> Iterator[tuple[NodeInfo, NodeSet]]:
        """Splits the nodes into sets that are alike, each with its first node."""
        self._stale |= self._changes.take()
        for node in self._snapshot.nodes_in(self._stale & nodes):
            if (before := self._likeness.get(node.name)) and (rest := self._nodes.pop(before) ^ node.bit):
                self._nodes[before] = rest
            now = self._likeness[node.name] = self.likeness(node) or node.name
            self._nodes[now] = self._nodes.get(now, 0) | node.bit
        self._stale &= ~nodes
        while nodes:
            first = self._snapshot.first_in(nodes)
            alike = self._nodes[self._likeness[first.name]] & nodes
            nodes ^= alike
            yield first, alike
