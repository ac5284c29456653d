"""The cluster's devices and who holds them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property

from kubedevice.allocator.barriers import INVALID_POOL
from kubedevice.allocator.pools import IndexedSlice, Pool, group_into_pools
from kubedevice.allocator.problem import members
from kubedevice.allocator.selection import Selections, in_turn
from kubedevice.allocator.views import NodeView, Trouble
from kubedevice.model.claims import Allocation
from kubedevice.model.configuration import UNNAMED, Configuration
from kubedevice.model.core import Node
from kubedevice.model.releases import TAINTS
from kubedevice.model.slices import ORIGIN_ANNOTATION, DeviceClass, DeviceTaintRule, ResourceSlice, TaintRuleSpec


class Inventory:
    """The cluster's published devices, and the claims that hold them.

    Allocations come and go cheaply. When a node, slice, class or rule changes, build a new one.
    """

    def __init__(
        self,
        nodes: Iterable[Node],
        slices: Iterable[ResourceSlice],
        classes: Iterable[DeviceClass],
        rules: Iterable[DeviceTaintRule] = (),
        configuration: Configuration = UNNAMED,
    ) -> None:
        self.configuration = configuration
        self.nodes = {node.name: node for node in nodes}
        self.classes = {each.name: each for each in classes}
        self.pools = {(pool.driver, pool.name): pool for pool in group_into_pools(slices, configuration)}
        self.slices = [indexed for pool in self.pools.values() for indexed in pool.slices]
        self.flawed_pools = [pool for pool in self.pools.values() if pool.flaw]
        troubles = (Trouble(pool, *found) for pool in self.pools.values() if (found := pool.trouble()))
        self.distant_troubles = sorted(troubles, key=lambda each: each.code != INVALID_POOL)
        """Those that a node meets through a pool's counters alone. The first that is not its own says all."""
        self.selections = Selections(self.slices)
        self.holdings: dict[Hashable, Allocation] = {}
        self._views: dict[str, NodeView] = {}
        # Positions in `slices`, by node. Under "" are those that any node might see.
        self._by_node: dict[str, list[int]] = defaultdict(list)
        for position, indexed in enumerate(self.slices):
            for name in _node_names(indexed):
                self._by_node[name].append(position)
        self._pools_by_name: dict[str, list[Pool]] = defaultdict(list)
        for pool in self.pools.values():
            self._pools_by_name[pool.name].append(pool)
        self._rules = list(rules) if configuration.enables(TAINTS) else []
        self.taint_sources: dict[int, str] = {}
        """What added a taint to devices, by its `id`."""
        for rule in self._rules:
            fault = rule.metadata.annotations.get(ORIGIN_ANNOTATION)
            self.taint_sources[id(rule.spec.taint)] = (
                f"the fault {fault}" if fault else f"the DeviceTaintRule {rule.name}"
            )
            self._apply(rule.spec)

    def view(self, node_name: str) -> NodeView:
        if (view := self._views.get(node_name)) is None:
            positions = sorted(self._by_node[node_name] + self._by_node[""])
            slices = (self.slices[each] for each in positions)
            view = NodeView(self.nodes[node_name], slices, self.distant_troubles, self.configuration)
            self._views[node_name] = view
        return view

    @cached_property
    def shared_slices(self) -> list[IndexedSlice]:
        """Those of the pools that serve more than one node."""
        served = ((pool, set().union(*map(_node_names, pool.slices))) for pool in self.pools.values())
        return [indexed for pool, names in served if len(names) > 1 or "" in names for indexed in pool.slices]

    def nodes_near(self, slices: Iterable[IndexedSlice]) -> set[str]:
        """Every node that sees one of the slices, and perhaps others."""
        names = {name for indexed in slices for name in _node_names(indexed)}
        return set(self.nodes) if "" in names else {name for name in names if name in self.nodes}

    def hold(self, holder: Hashable, allocation: Allocation) -> list[Pool]:
        """Returns the pools that changed."""
        if holder in self.holdings:
            self.release(holder)
        self.holdings[holder] = allocation
        return self._account(holder, allocation, 1)

    def release(self, holder: Hashable) -> list[Pool]:
        """Returns the pools that changed."""
        allocation = self.holdings.pop(holder, None)
        return self._account(holder, allocation, -1) if allocation else []

    def _account(self, holder: Hashable, allocation: Allocation, sign: int) -> list[Pool]:
        changed = []
        for result in allocation.devices.results:
            if pool := self.pools.get((result.driver, result.pool)):
                pool.account(holder, result, sign)
                changed.append(pool)
        return changed

    def _apply(self, rule: TaintRuleSpec) -> None:
        """A rule without a selector, or with a class that does not exist, taints nothing."""
        where = rule.device_selector
        if where is None or (where.device_class_name and where.device_class_name not in self.classes):
            return
        of_class = self.classes[where.device_class_name].spec.selectors if where.device_class_name else ()
        selections = [self.selections.of(each.cel.expression) for each in (*of_class, *where.selectors)]
        for pool in self._pools_by_name[where.pool] if where.pool else self.pools.values():
            for indexed in pool.slices if where.driver in ("", pool.driver) else ():
                for position in members(in_turn(selections, indexed)[0]):
                    if where.device in ("", indexed.spec.devices[position].name):
                        indexed.taints[position] = (*indexed.taints.get(position, ()), rule.taint)


def _node_names(indexed: IndexedSlice) -> set[str]:
    """The nodes that a slice names, or the empty name if it is for a selector or all nodes."""
    if not indexed.spec.per_device_node_selection:
        return {indexed.spec.node_name}
    names = {device.node_name for device in indexed.spec.devices}
    return {""} if "" in names else names
