"""The tree of HyperNodes, and the nodes under each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

import re2

from kubedevice.model.custom.volcano import HyperNode, MemberSelector
from kubedevice.model.custom.volcano_job import NetworkTopology
from kubedevice.scheduling.gang import ANYWHERE, TopologyConstraint
from kubedevice.scheduling.snapshot import NodeSet, Snapshot, union
from kubedevice.scheduling.topology import Topology
from kubedevice.simulation.gangs.levels import Level

HYPER_NODE = "HyperNode"
_TIER = "tier "
_QUIET = re2.Options()
_QUIET.log_errors = False


def level_of(tier: int) -> str:
    return f"{_TIER}{tier}"


def tier_of(level: str) -> int:
    return int(level.removeprefix(_TIER))


def constraint_of(asked: NetworkTopology | None, hyper_nodes: Sequence[HyperNode]) -> TopologyConstraint:
    """Volcano ignores a hard topology that has no tier, or a name that no HyperNode has."""
    if asked and asked.mode == "soft":
        return TopologyConstraint(preferred=level_of(0))
    if not asked or asked.mode not in ("", "hard"):
        return ANYWHERE
    named = (each.spec.tier for each in hyper_nodes if each.spec.tier_name == asked.highest_tier_name != "")
    tier = next(named, None) if asked.highest_tier_allowed is None else asked.highest_tier_allowed
    return ANYWHERE if tier is None else TopologyConstraint(level_of(tier))


class HyperNodes:
    """A snapshot's HyperNodes. Above the highest tier is one more, which has every node."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._labels = snapshot, dict[str, Topology]()
        objects = {each.name: each.spec for each in snapshot.listers.list(HyperNode)}
        self.tiers: dict[int, dict[str, NodeSet]] = defaultdict(dict)
        self.top = max((each.tier for each in objects.values()), default=0) + 1
        self.fault = ""
        """Why they are no tree, if they are not."""
        children, parent = defaultdict(list), dict[str, str]()
        for name, spec in objects.items():
            for member in spec.members:
                if member.type == HYPER_NODE and (child := member.selector.exact_match):
                    children[name].append(child.name)
                    if parent.setdefault(child.name, name) != name:
                        self.fault = f"the HyperNode {child.name} is a member of both {parent[child.name]} and {name}"
        under: dict[str, NodeSet] = {}
        try:
            for name in TopologicalSorter({name: children[name] for name in objects}).static_order():
                if name in objects:
                    own = (self._selected(each.selector) for each in objects[name].members if each.type == "Node")
                    under[name] = union(own) | union(under.get(each, 0) for each in children[name])
                    self.tiers[objects[name].tier][name] = under[name]
        except CycleError as error:
            self.fault = f"the HyperNode {error.args[1][0]} is a member of itself"

    def _selected(self, selector: MemberSelector) -> NodeSet:
        snapshot = self._snapshot
        if selector.exact_match:
            return node.bit if (node := snapshot.nodes.get(selector.exact_match.name)) else 0
        if selector.regex_match:
            try:
                pattern = re2.compile(selector.regex_match.pattern, _QUIET)
            except re2.error:
                return 0
            return snapshot.named(filter(pattern.search, snapshot.nodes))
        if not (labels := selector.label_match) or not labels.terms():
            return 0
        nodes = snapshot.all_nodes
        for key, value in labels.match_labels.items():
            if key not in self._labels:
                self._labels[key] = Topology(snapshot, key)
            nodes &= self._labels[key].domains.get(value, 0)
        return snapshot.named(
            each.name for each in snapshot.nodes_in(nodes) if labels.matches(each.node.metadata.labels)
        )

    def levels(self, constraint: TopologyConstraint, held: NodeSet = 0) -> Iterator[Level]:
        """The tiers that the constraint allows, the lowest first, with the HyperNodes over all the `held` nodes."""
        highest = tier_of(constraint.required) if constraint.required else self.top
        for tier in sorted(self.tiers) if constraint != ANYWHERE else ():
            if tier <= highest:
                yield HYPER_NODE, {name: nodes for name, nodes in self.tiers[tier].items() if nodes & held == held}
        if self.top <= highest:
            yield "", {"": self._snapshot.all_nodes}
