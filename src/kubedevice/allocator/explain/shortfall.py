"""A request that has too few devices by itself."""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from kubedevice import cel
from kubedevice.allocator.capacity import spelling
from kubedevice.allocator.demand import Alternative
from kubedevice.allocator.explain import conditions
from kubedevice.allocator.explain.funnel import Funnel, Stage, Step, Survey
from kubedevice.allocator.explain.groups import COMPATIBILITY_GROUP, describe_closed
from kubedevice.allocator.explain.selectors import Seen, bound_of, describe_absent, read_of, values_of
from kubedevice.allocator.explain.supply import (
    counter_offers,
    describe_supply,
    largest_share,
    offers_of,
    supply_entries,
)
from kubedevice.allocator.problem import members
from kubedevice.allocator.views import NodeView
from kubedevice.model.core import Taint
from kubedevice.model.phrases import counted, some
from kubedevice.model.slices import SliceDevice

_CODES: dict[Stage, str] = {
    Stage.VISIBLE: "no-devices",
    Stage.CLASS: "class",
    Stage.SELECTOR: "selector",
    Stage.CAPACITY: "capacity",
    Stage.ATTRIBUTE: "constraint",
    Stage.TAINTS: "device-taint",
    Stage.FREE: "in-use",
    Stage.GROUPS: COMPATIBILITY_GROUP,
    Stage.SHARES: "capacity-in-use",
    Stage.COUNTERS: "counters",
}


def untolerated_taints(view: NodeView, alternative: Alternative, devices: int) -> list[Taint]:
    found = (
        taint for indexed, position in map(view.place, members(devices)) for taint in indexed.taints.get(position, ())
    )
    return list({str(each): each for each in found if alternative.minds(each)}.values())


def _distance(funnel: Funnel) -> tuple[int, int]:
    step = funnel.failing_step
    return Stage.TOGETHER - step.stage, funnel.wanted - step.after.bit_count()


class Shortfall:
    """Explains a request that has too few devices on a node, even by itself.

    Of several such requests it tells of the farthest from fitting, by its nearest alternative.
    """

    rules: Sequence[int] = ()

    def __init__(self, survey: Survey, needs: Sequence[int]) -> None:
        self.survey, self.needs = survey, needs
        self._need = max(needs, key=lambda need: min(map(_distance, survey.funnels[need])))
        funnels = survey.funnels[self._need]
        self._option = min(range(len(funnels)), key=lambda option: _distance(funnels[option]))
        self._funnel = funnels[self._option]
        self._step = step = self._funnel.failing_step
        self.stage = step.stage
        self.missing = _distance(self._funnel)[1]
        self._is_scarce = step.after != 0 and step.stage <= Stage.CLASS
        barrier = survey.barriers[step.subject] if step.stage is Stage.USABLE else None
        self.code: str = "too-few-devices" if self._is_scarce else barrier.code if barrier else _CODES[step.stage]
        if step.stage is Stage.SHARES and survey.view.counter_pools:
            entries = supply_entries(survey)
            self.code = "counters" if all(entries[index].is_counter for index, _ in self._lacking()) else self.code
        # The cause of a barrier has the names of the node's own pool and slices in it.
        subject = re.sub(r"\b(pool|slice) \S+", "", step.subject) if barrier else step.subject
        self.topic: Hashable = (self._need, self._option, subject) if step.before else None
        """Nodes with the same code and topic are told as one."""
        self.best_offer = self._best_offer()
        """For a bound that the devices miss: the value that enough of them reach, and whether more is better."""
        self._seen = self._what_it_saw()
        self._stands_for_like_nodes = self._has_all_values()

    def _best_offer(self) -> tuple[Any, bool] | None:
        step, values, upward = self._step, list[Any](), True
        if step.stage is Stage.CAPACITY and (name := next(iter(self._funnel.alternative.capacity), "")):
            values = list(offers_of(self.survey.view, step.before, name))
        elif step.stage is Stage.SELECTOR and (found := bound_of(step.subject)):
            upward = found.operator.startswith(">")
            column, kind = self.survey.view.column(found.read), type(found.value)
            values = [column[each] for each in members(step.before) if type(column[each]) is kind]
        return (sorted(values, reverse=upward)[: self._funnel.wanted][-1], upward) if values else None

    def describe(self, labels: Sequence[str], peers: Iterable[object]) -> str:
        """`peers` are the misses of all nodes in the group, whose values count too."""
        step, funnel = self._step, self._funnel
        if not step.after and step.stage is Stage.VISIBLE:
            return "no driver publishes a device for the node"
        label = self.survey.label(labels, self._need, self._option)
        left = step.after.bit_count()
        wants = f"wants {'all ' * funnel.alternative.wants_all}{counted(funnel.wanted, 'device')}"
        of_class = f"class {funnel.alternative.device_class.name}"
        if self._is_scarce:
            return f"{label} {wants} of {of_class}; the node has only {left}"
        if step.stage is Stage.USABLE:
            usable = f"{left or 'none'} of the {step.before.bit_count()} that match"
            return f"{label} {wants} and can use {usable}: {step.subject}"
        if step.stage >= Stage.FREE:
            barred = (each for each in funnel.steps if each.stage is Stage.TAINTS and each.after != each.before)
            return "; ".join([f"{label} {wants}", self._taken(left), *(f"it {self._taints(each)}" for each in barred)])
        cause = self._cause(self._devices_of(peers))
        if step.stage is Stage.CLASS:
            cause = f"{of_class}: {cause}"
        elif any(
            each.stage > Stage.CLASS and each.after != each.before for each in funnel.steps[: funnel.steps.index(step)]
        ):
            label += ", among the devices that pass its earlier conditions" + "," * bool(left)
        return f"{label} {wants} and finds {left}: {cause}" if left else f"{label}: {cause}"

    @staticmethod
    def _devices_of(peers: Iterable[object]) -> Seen:
        """Those that came to the failing step. Like nodes repeat the first one's, which are then read only once."""
        seen: list[tuple[str, SliceDevice]] = []
        of_first: dict[int, Seen] = {}
        for peer in {each._seen or each: each for each in peers if isinstance(each, Shortfall)}.values():
            if (key := id(peer._funnel if peer._stands_for_like_nodes else peer)) not in of_first:
                of_first[key] = peer.survey.devices(peer._step.before)
            seen += of_first[key]
        return seen

    def _has_all_values(self) -> bool:
        """Whether the selector is all that is told of. Where an attribute is absent, the others are named."""
        found = cel.comparison(self._step.subject) if self._step.stage is Stage.SELECTOR else None
        return found is not None and None not in self.survey.view.column(found.read)

    def _what_it_saw(self) -> Hashable:
        """One node stands for all whose devices have the same values for a comparison."""
        found = bound_of(self._step.subject) if self._step.stage is Stage.SELECTOR else None
        column = self.survey.view.column(found.read) if found else None
        is_whole = column and None not in column
        return frozenset([column[each] for each in members(self._step.before)]) if column and is_whole else None

    def _cause(self, seen: Seen) -> str:
        step = self._step
        if step.stage is Stage.CAPACITY:
            return "; ".join(self._capacities(seen)) or "a default share is more than there is, or a policy refuses it"
        if step.stage is Stage.TAINTS:
            return self._taints(step)
        if step.stage is Stage.ATTRIBUTE and step.subject in self._funnel.alternative.derived:
            return f"for a constraint, the derived attribute {step.subject} has no value that can be compared"
        if step.stage is Stage.ATTRIBUTE:
            read = read_of("attributes", step.subject)
            if values_of(read, seen):
                return f"a constraint needs the attribute {step.subject}, which the others lack"
            return f"for a constraint, {describe_absent(read, seen)}"
        return conditions.describe(step.subject, seen)

    def _taints(self, step: Step) -> str:
        sources = self.survey.demand.inventory.taint_sources
        taints = [
            str(each) + (f" (from {sources[id(each)]})" if id(each) in sources else "")
            for each in untolerated_taints(self.survey.view, self._funnel.alternative, step.before)
        ]
        names = [device.name for _, device in self.survey.devices(step.before & ~step.after)]
        return f"does not tolerate the taint {some(taints)} on {some(names)}"

    def _capacities(self, seen: Seen) -> Iterator[str]:
        for name, amount in self._funnel.alternative.capacity.items():
            keys = ((device, spelling(device.capacity, driver, name)) for driver, device in seen)
            most = [
                largest_share(device.capacity[key], device.allow_multiple_allocations) for device, key in keys if key
            ]
            most += counter_offers(self.survey.view, self._step.before, name)
            if not most:
                yield describe_absent(read_of("capacity", name, seen[0][0]), seen)
            elif max(most) < amount:
                yield f"{name}: wants {amount}; the largest is {max(most)}"
            elif min(most) < amount or len(most) < len(seen):
                yield f"{name}: wants {amount}; devices offer {conditions.shown(tuple(sorted(set(most))))}"

    def _taken(self, left: int) -> str:
        step, survey, matching = self._step, self.survey, self._funnel.suitable.bit_count()
        if step.stage is Stage.FREE:
            return f"{left or 'none'} of the {matching} that match {'are' if left > 1 else 'is'} free"
        if step.stage is Stage.GROUPS:
            cause = describe_closed(survey, step.before & ~step.after)
            return f"{left or 'none'} of the {matching} that match can be had: {cause}"
        what = describe_supply(survey, self._lacking())
        off_policy = sum(indexed.counters.off_policy << first for indexed, first in survey.view.slices) & step.before
        if off_policy and not what:
            names = some([device.name for _, device in survey.devices(off_policy)])
            cause = f"a counter's consumptionPolicy refuses the amount of {names}"
            return f"{left or 'none'} of the {matching} that match can be had: {cause}"
        what = what or "a counter, which is overdrawn already"
        return f"{left or 'none'} of the {matching} that match can be had, for lack of {what}"

    def _lacking(self) -> list[tuple[int, int]]:
        """The draws for which too little is left."""
        step, survey = self._step, self.survey
        draws = (
            survey.problem.needs[self._need].options[self._option].shares
            if step.stage is Stage.SHARES
            else survey.problem.draws
        )
        supply = survey.problem.supply
        return [(i, amount) for each in members(step.before) for i, amount in draws[each] if supply[i] < amount]
