"""The cluster with nodes added or taken away."""

import fnmatch
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kubedevice.model.core import Node
from kubedevice.model.labels import parse_selector
from kubedevice.model.problems import InputError, did_you_mean, quoted
from kubedevice.model.workloads import Workload
from kubedevice.simulation.what_if.adding import with_copies_of
from kubedevice.simulation.what_if.objects import ClusterObjects
from kubedevice.simulation.what_if.removing import without_nodes

MAX_ADDED_NODES = 5000
"""As many as the largest cluster that Kubernetes supports."""

_PATTERN = re.compile(r"[*?\[]")
_SELECTOR = re.compile(r"[=!<>(]|(?<!\bnode)(?<!\bnodes)/")
"""What no node's name has. A key without a prefix or a value would pass for a name."""
_KIND = re.compile(r"^nodes?/")


@dataclass(frozen=True)
class WhatIf:
    """The nodes to copy, each with a number of copies, and the nodes to take away."""

    add_nodes: Mapping[str, int] = field(default_factory=dict)
    without: Sequence[str] = ()
    """Each is a list of names and patterns, or a label selector."""

    @property
    def changes_nodes(self) -> bool:
        return any(self.add_nodes.values()) or bool(self.without)

    def check(self) -> None:
        """Raises InputError for a value that no cluster would make right."""
        if (
            any(type(each) is not int or each < 0 for each in self.add_nodes.values())
            or sum(self.add_nodes.values()) > MAX_ADDED_NODES
        ):
            raise InputError(f"the number of nodes to add must be whole, and from 0 to {MAX_ADDED_NODES}")
        if any(type(each) is not str for each in self.without):
            raise InputError("each of the nodes to take away must be given as text, such as gpu-1 or pool=old")

    def drained(self, nodes: Sequence[Node]) -> set[str]:
        """The names of the nodes that `without` selects. Raises InputError."""
        return {name for text in self.without for name in _selected(text, nodes)}

    def applied_to(self, cluster: ClusterObjects, workloads: Sequence[Workload], gone: set[str]) -> ClusterObjects:
        """`gone` is what `drained` gave. A node is cloned first, so that it can be replaced. Raises InputError."""
        known = {node.name: node for node in cluster.nodes}
        for name in self.add_nodes:
            if name not in known:
                raise _no_such_node(name, known)
        for name, number in self.add_nodes.items():
            cluster = with_copies_of(cluster, known[name], number, workloads)
        return without_nodes(cluster, gone) if gone else cluster


def node_name(text: str) -> str:
    """A node's name, which may be written as `kubectl get -o name` prints it."""
    return _KIND.sub("", text.strip())


def _no_such_node(name: str, known: Iterable[str]) -> InputError:
    return InputError(f"there is no node {quoted(name)}{did_you_mean(name, known)}")


def _selected(text: str, nodes: Sequence[Node]) -> list[str]:
    if _SELECTOR.search(text) and not _PATTERN.search(text):
        terms = parse_selector(text)
        if found := [node.name for node in nodes if all(term.matches(node.metadata.labels) for term in terms)]:
            return found
        labels = {f"{key}={value}" for node in nodes for key, value in node.metadata.labels.items()}
        raise InputError(f"no node has labels that match {quoted(text)}{did_you_mean(text, sorted(labels))}")
    found, known = [], [node.name for node in nodes]
    for pattern in map(node_name, text.split(",")):
        if not (matches := fnmatch.filter(known, pattern)):
            is_name = not _PATTERN.search(pattern)
            raise _no_such_node(pattern, known) if is_name else InputError(f"no node's name matches {quoted(pattern)}")
        found += matches
    return found
