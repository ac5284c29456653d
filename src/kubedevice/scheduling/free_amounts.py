"""The nodes in order of what they have left of a resource, so that any request finds its nodes by bisection."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import accumulate
from operator import or_

from kubedevice.model.names import is_extended_resource
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet, Snapshot, union


def is_short_of(node: NodeInfo, resource: str, amount: int) -> bool:
    """A node that does not list CPU, memory or pods has no limit on them. One that lists CPU lists its disk."""
    if resource in node.left:
        return amount > node.left[resource]
    if resource == "ephemeral-storage":
        return "cpu" in node.left
    return is_extended_resource(resource) or (bool(node.left) and "hugepages-" in resource)


class _Ordered:
    """Some nodes by an amount, as it is now."""

    def __init__(self, nodes: list[NodeInfo], amount: Callable[[NodeInfo], int]) -> None:
        nodes = sorted(nodes, key=amount)
        self.amounts = list(map(amount, nodes))
        self.first = list(accumulate([each.bit for each in nodes], or_, initial=0))
        """By n, the n nodes with the least."""

    def below(self, amount: int) -> NodeSet:
        return self.first[bisect_left(self.amounts, amount)]


class FreeAmounts:
    """One resource on every node where no DeviceClass serves it. Get it with `snapshot.shared(FreeAmounts, name)`."""

    def __init__(self, snapshot: Snapshot, resource: str) -> None:
        self._snapshot, self._resource = snapshot, resource
        nodes = [each for each in snapshot.nodes.values() if not snapshot.is_from_class(resource, each)]
        self._nodes = [each for each in nodes if resource in each.left]
        self._lacking = union(x.bit for x in nodes if resource not in x.left and is_short_of(x, resource, 1))
        self._sizes = _Ordered(self._nodes, lambda node: node.allocatable[resource])
        self.limited = self._sizes.first[-1]
        """The nodes that list the resource."""
        self._changes = snapshot.changes(of_devices=False)
        self._sort()

    def _sort(self) -> None:
        self._left = _Ordered(self._nodes, lambda node: node.left[self._resource])
        self._sorted_at = {node.name: node.left[self._resource] for node in self._nodes}
        self._changed: NodeSet = 0
        self._looked_at = 0

    def _changed_nodes(self) -> list[NodeInfo]:
        """Those that are out of order. They are sorted in once looking at each has cost as much as that does."""
        for node in self._snapshot.list_nodes(self._changes.take() & self.limited):
            is_back = node.left[self._resource] == self._sorted_at[node.name]
            self._changed = self._changed & ~node.bit if is_back else self._changed | node.bit
        self._looked_at += self._changed.bit_count()
        if self._looked_at > 2 * len(self._nodes):
            self._sort()
        return self._snapshot.list_nodes(self._changed)

    def smaller_than(self, amount: int) -> NodeSet:
        """The nodes that would have too little even if they were empty."""
        return self._sizes.below(amount) | self._lacking

    def short_of(self, amount: int) -> NodeSet:
        """The nodes that have too little left."""
        short = union([each.bit for each in self._changed_nodes() if each.left[self._resource] < amount])
        return short | self._left.below(amount) & ~self._changed | self._lacking

    def by_copies(self, amount: int, most: float) -> Iterator[tuple[int, NodeSet]]:
        """The `limited` nodes by how many times they have that amount left, if at most `most`. A number may repeat."""
        for each in self._changed_nodes():
            if (copies := each.left[self._resource] // amount) <= most:
                yield copies, each.bit
        amounts, first, start = self._left.amounts, self._left.first, 0
        while start < len(amounts) and (copies := amounts[start] // amount) <= most:
            end = bisect_left(amounts, (copies + 1) * amount, start)
            yield copies, (first[end] ^ first[start]) & ~self._changed
            start = end
