"""Works out the taints for a series of reports in one go, for commands that do not watch."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kubedevice.faults.cache import ReportCache, unknown_cards
from kubedevice.faults.card_names import unknown_among
from kubedevice.faults.cards import PublishedDevice, class_for, inventory_of, published_in, slice_for
from kubedevice.faults.detection import Fault, Faults, Severity, advance
from kubedevice.faults.reports import ReportError, Topology
from kubedevice.faults.rules import Policy, admit, rule_for, size_of, targets_of, usual_target
from kubedevice.faults.sources import TOPOLOGY, Part
from kubedevice.model.core import ConfigMap, Node
from kubedevice.model.releases import Release
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice


class TaintDecision(NamedTuple):
    """A fault, with the effect and the rules that it gets."""

    node: str
    fault: Fault
    effect: Severity
    rules: list[DeviceTaintRule]
    is_capped: bool
    is_published: bool


class Fleet:
    """The reports and faults of all nodes. Without `now`, nothing goes stale and there is no hold-down."""

    def __init__(self, policy: Policy, now: float | None) -> None:
        self._policy, self._now = policy, now
        self._hold_down = 0 if now is None else policy.hold_down
        self.cache = ReportCache(policy.verify)
        self.topology = Topology()
        self.remarks: list[tuple[str, str]] = []
        """On names of cards that were not understood, each after the name of its node's ConfigMap."""
        self._faults: dict[str, Faults] = defaultdict(dict)

    def read(self, config_map: ConfigMap, heard: float | None = None) -> list[str]:
        """Takes in a ConfigMap, and returns what was wrong with it."""
        if config_map.key == TOPOLOGY:
            try:
                self.topology = Topology.read(config_map.data)
            except ReportError as error:
                return [f"{config_map.name}: {error}"]
        update = self.cache.apply(config_map, heard)
        self.remarks += ((config_map.name, each) for each in update.remarks)
        for node, reports in self.cache.look_up(update.nodes).items():
            time = reports.device.update_time if reports.device else 0
            self._faults[node] = advance(self._faults[node], reports, time, self._hold_down, may_go_stale=False)
        return [each.message for each in update.rejections]

    def decisions(self, slices: Iterable[ResourceSlice], release: Release) -> list[TaintDecision]:
        """Decides on each fault, in the order of nodes and then cards."""
        policy, published = self._policy, published_by_node(slices, self._policy.driver)
        found: list[tuple[str, Fault]] = []
        for node, reports in self.cache.look_up(sorted(self.cache.nodes)).items():
            faults = advance(self._faults[node], reports, self._now or 0, self._hold_down, self._now is not None)
            found += ((node, faults[id]) for id in sorted(faults, key=lambda id: (id.card is not None, id)))
        wanting = [each for each in found if policy.wanted_effect(each[1]) == "NoExecute"]
        wanting.sort(key=lambda each: each[1].since)  # the oldest go first
        sizes = (size_of(fault, published.get(node, ()), self.cache.of(node).device) for node, fault in wanting)
        held_back = {each for each, may in zip(wanting, admit(sizes, policy.most_evictions), strict=True) if not may}
        decisions = []
        for node, fault in found:
            is_capped = (node, fault) in held_back
            effect = "NoSchedule" if is_capped else policy.wanted_effect(fault)
            targets = targets_of(fault, policy.driver, published.get(node, ()))
            rules = [
                rule_for(node, fault, effect, each) for each in targets or [usual_target(node, fault, policy.driver)]
            ]
            decisions.append(
                TaintDecision(node, fault, effect, rules * can_write(effect, release), is_capped, bool(targets))
            )
        return decisions

    def devices(
        self, slices: Sequence[ResourceSlice], nodes: Mapping[str, Node]
    ) -> tuple[list[ResourceSlice], DeviceClass]:
        """Slices for the nodes that have none of the driver, and a class for them."""
        driver = self._policy.driver
        unpublished = sorted(self.cache.nodes - published_by_node(slices, driver).keys())
        infos = {name: each.device for name, each in self.cache.look_up(unpublished).items() if each.device}
        made = [slice_for(driver, name, info, nodes.get(name), self.topology) for name, info in infos.items()]
        for name in infos:
            if unknown := unknown_among(inventory_of(nodes.get(name))):
                remark = f"the annotation baseDeviceInfos: {unknown_cards(name, unknown)}"
                self.remarks.append((self.cache.owner_of(Part.DEVICE, name), remark))
        return made, class_for(driver, infos.values())


def can_write(effect: Severity, release: Release | None) -> bool:
    """Whether a rule with this effect can be written in the release."""
    return bool(effect and (effect != "None" or (release and release.has_taint_effect_none)))


def published_by_node(slices: Iterable[ResourceSlice], driver: str) -> dict[str, list[PublishedDevice]]:
    """The driver's devices by node."""
    found: dict[str, list[PublishedDevice]] = {}
    for each in slices:
        if each.spec.driver == driver:
            found.setdefault(each.spec.node_name or each.spec.pool.name, []).extend(published_in(each))
    return found
