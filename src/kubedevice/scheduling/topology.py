"""Counts of the pods that a selector matches, by the values of a node label. They follow the snapshot as it changes."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from kubedevice.model.core import Pod
from kubedevice.model.labels import LabelTerm
from kubedevice.model.meta import NamespacedName
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet, Snapshot, is_assumed, union

T = TypeVar("T")
BY_NODE = ""
"""The topology key under which each node is a domain of its own."""


class PodQuery(NamedTuple):
    """Some pods, by namespace and labels."""

    namespaces: frozenset[str] | None
    """None for all."""
    terms: tuple[LabelTerm, ...]
    skips_terminating: bool = False

    def matches(self, pod: Pod) -> bool:
        meta = pod.metadata
        if self.namespaces is not None and meta.namespace not in self.namespaces:
            return False
        for term in self.terms:
            if not term.matches(meta.labels):
                return False
        return not (self.skips_terminating and meta.deletion_timestamp)

    def required_labels(self) -> list[list[tuple[str, str]]]:
        """Lists of labels. A pod that matches has exactly one label of each list."""
        return [
            [(each.key, value) for value in set(each.values)] for each in self.terms if each.operator in ("=", "in")
        ]


NO_POD = PodQuery(frozenset(), ())


class QueryIndex(Generic[T]):
    """Values that each belong to a query, and can be found from a pod without trying every query."""

    def __init__(self) -> None:
        self._by_label: dict[tuple[str, str] | None, list[tuple[PodQuery, T]]] = defaultdict(list)

    def add(self, query: PodQuery, value: T) -> None:
        rarest = min(
            query.required_labels(), key=lambda each: sum(len(self._by_label[x]) for x in each), default=[None]
        )
        for label in rarest:
            self._by_label[label].append((query, value))

    def matching(self, pod: Pod) -> Iterator[T]:
        for label in (None, *pod.metadata.labels.items()):
            for query, value in self._by_label.get(label, ()):
                if query.matches(pod):
                    yield value


class Topology:
    """The domains of one node label: the nodes that have each value.

    A node that the input does not declare is taken to have a value of its own.
    """

    def __init__(self, snapshot: Snapshot, key: str) -> None:
        self.key = key
        self.value_of: dict[str, str] = {}
        self.domains: dict[str, NodeSet] = defaultdict(int)
        for name, node in snapshot.nodes.items():
            value = name if key == BY_NODE or is_assumed(node.node) else node.node.metadata.labels.get(key)
            if value is not None:
                self.value_of[name] = value
                self.domains[value] |= node.bit
        self.labelled = union(self.domains.values())
        self._is_by_node = len(self.domains) == len(self.value_of)
        self.spanning = lru_cache(64)(self._spanning)

    def _spanning(self, nodes: NodeSet) -> NodeSet:
        """All the nodes of the domains that have one of these."""
        return nodes & self.labelled if self._is_by_node else union(x for x in self.domains.values() if x & nodes)

    def count(self, nodes: NodeSet) -> int:
        """How many domains have one of these nodes."""
        if self._is_by_node:
            return (nodes & self.labelled).bit_count()
        return sum([1 for each in self.domains.values() if each & nodes])


class DomainCounts:
    """Some pods by their domain. Only those on the `eligible` nodes count, and only the domains of those nodes."""

    def __init__(self, topology: Topology, eligible: NodeSet) -> None:
        self.topology, self.eligible = topology, eligible
        self.pods: dict[str, dict[NamespacedName, None]] = defaultdict(dict)
        self.by_count: dict[int, NodeSet] = {0: spanned} if (spanned := topology.spanning(eligible)) else {}
        """All the nodes of the domains that have so many."""
        self._hosts: dict[int, NodeSet] = defaultdict(int)
        self._on_node = Counter[tuple[int, str]]()

    def add(self, pod: Pod, node: NodeInfo, sign: int) -> None:
        value = self.topology.value_of.get(node.name)
        if value is None or not node.bit & self.eligible:
            return
        pods, nodes, by_count = self.pods[value], self.topology.domains[value], self.by_count
        by_count[len(pods)] ^= nodes
        if not by_count[len(pods)]:
            del by_count[len(pods)]
        if sign > 0:
            pods[pod.key] = None
        else:
            del pods[pod.key]
        by_count[len(pods)] = by_count.get(len(pods), 0) | nodes
        self._on_node[pod.priority, node.name] += sign
        if self._on_node[pod.priority, node.name] == (sign > 0):
            self._hosts[pod.priority] ^= node.bit

    def near(self, node: NodeInfo) -> dict[NamespacedName, None]:
        """The pods in the node's domain."""
        value = self.topology.value_of.get(node.name)
        return {} if value is None else self.pods[value]

    def occupied(self) -> NodeSet:
        """The nodes of the domains that have any."""
        return union(nodes for count, nodes in self.by_count.items() if count)

    def hosts_below(self, priority: int) -> NodeSet:
        """The nodes that have one of the pods with less than that priority."""
        return union(nodes for each, nodes in self._hosts.items() if each < priority)


class PodIndex:
    """Keeps the counts that plugins have asked for. Get it with `snapshot.shared(PodIndex)`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._topologies: dict[str, Topology] = {}
        self._by_label: dict[tuple[str, str], dict[NamespacedName, None]] = defaultdict(dict)
        self._counts: dict[Hashable, DomainCounts] = {}
        self._watching = QueryIndex[DomainCounts]()
        snapshot.watch_pods(self._changed)

    def topology(self, key: str) -> Topology:
        if key not in self._topologies:
            self._topologies[key] = Topology(self._snapshot, key)
        return self._topologies[key]

    def counts(self, query: PodQuery, key: str, eligible: NodeSet | None = None) -> DomainCounts:
        """The pods that match, by the domains of a label."""
        if (known := (query, key, eligible)) not in self._counts:
            snapshot = self._snapshot
            counts = DomainCounts(self.topology(key), snapshot.all_nodes if eligible is None else eligible)
            lists = ([self._by_label[each] for each in labels] for labels in query.required_labels())
            for keys in min(lists, key=lambda each: sum(map(len, each)), default=[snapshot.node_of]):
                for pod_key in keys:
                    node = snapshot.node_of[pod_key]
                    if query.matches(pod := node.pods[pod_key]):
                        counts.add(pod, node, 1)
            self._counts[known] = counts
            self._watching.add(query, counts)
        return self._counts[known]

    def _changed(self, pod: Pod, node: NodeInfo, sign: int) -> None:
        key = pod.key
        for label in pod.metadata.labels.items():
            if sign > 0:
                self._by_label[label][key] = None
            else:
                del self._by_label[label][key]
        for counts in self._watching.matching(pod) if self._counts else ():
            counts.add(pod, node, sign)
