"""How many of a node's devices pass each check, request by request."""

import enum
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from kubedevice.allocator.attributes import attribute_of
from kubedevice.allocator.barriers import Barrier
from kubedevice.allocator.demand import Alternative, Demand
from kubedevice.allocator.explain.selectors import one_line, parts_of
from kubedevice.allocator.problem import Draws, Problem, members
from kubedevice.allocator.translation import Translation, node_refusal
from kubedevice.allocator.views import NodeView
from kubedevice.model.slices import SliceDevice


class Stage(enum.IntEnum):
    """The checks that a device must pass, in order. A request that fails at a later one came nearer."""

    VISIBLE = 0
    CLASS = 1
    SELECTOR = 2
    CAPACITY = 3
    ATTRIBUTE = 4
    TAINTS = 5
    USABLE = 6
    FREE = 7
    GROUPS = 8
    SHARES = 9
    COUNTERS = 10
    TOGETHER = 11


class Step(NamedTuple):
    """One check, with the devices that were left before and after it."""

    stage: Stage
    subject: str
    """A part of a selector, an attribute, or the cause of a barrier."""
    before: int
    after: int


class Funnel(NamedTuple):
    """The steps by which a node's devices are narrowed down for one request."""

    alternative: Alternative
    wanted: int
    steps: list[Step]

    @property
    def left(self) -> int:
        return self.steps[-1].after.bit_count()

    @property
    def is_short(self) -> bool:
        return self.left < self.wanted

    @property
    def failing_step(self) -> Step:
        """Too few devices of the class are one step, so that its number is the class's own."""
        of_class = [step for step in self.steps if step.stage <= Stage.CLASS]
        if of_class[-1].after.bit_count() < self.wanted:
            return next((step for step in of_class if not step.after), of_class[-1])
        return next((step for step in self.steps if step.after.bit_count() < self.wanted), self.steps[-1])

    @property
    def suitable(self) -> int:
        """The devices that would do, were they idle."""
        return next(step.before for step in self.steps if step.stage is Stage.FREE)


class Survey:
    """The funnels of a demand on one node. Raises AllocationError."""

    def __init__(self, demand: Demand, view: NodeView) -> None:
        self.demand, self.view = demand, view
        self.barriers: dict[str, Barrier] = {}
        """By cause."""
        for barrier in filter(None, (node_refusal(demand, view), *view.barriers)):
            known = self.barriers.get(barrier.cause, barrier)
            self.barriers[barrier.cause] = known._replace(devices=known.devices | barrier.devices)
        self.funnels = [
            [self._funnel(each, need, option) for option, each in enumerate(alternatives)]
            for need, (_, alternatives) in enumerate(demand.requests)
        ]

    def on(self, view: NodeView) -> "Survey":
        """The same for a node that has the same `layout` and `holdings`."""
        other = object.__new__(Survey)
        other.demand, other.view, other.barriers, other.funnels = self.demand, view, self.barriers, self.funnels
        return other

    @cached_property
    def translation(self) -> Translation:
        return Translation(self.demand, self.view)

    @cached_property
    def problem(self) -> Problem:
        """Most nodes fail a check that does not need it."""
        return self.translation.problem()

    def _funnel(self, alternative: Alternative, need: int, option: int) -> Funnel:
        steps, devices = [], (1 << self.view.size) - 1
        for stage, subject, passing in self._checks(alternative, need, option):
            steps.append(Step(stage, subject, devices, devices & passing))
            devices &= passing
        wanted = (
            self.problem.needs[need].options[option].size if alternative.wants_all else alternative.request_spec.count
        )
        return Funnel(alternative, max(1, wanted), steps)

    def _checks(self, alternative: Alternative, need: int, index: int) -> Iterator[tuple[Stage, str, int]]:
        view, fit = self.view, alternative.fit(self.view)
        yield Stage.VISIBLE, "", view.reachable
        own = (
            (Stage.CLASS, alternative.device_class.spec.selectors),
            (Stage.SELECTOR, alternative.request_spec.selectors),
        )
        for stage, selectors in own:
            for part in (part for each in selectors for part in parts_of(each.cel.expression)):
                selection = self.demand.inventory.selections.of(part)
                yield stage, part, sum([selection.masks(indexed)[0] << first for indexed, first in view.slices])
        if alternative.capacity or fit.large_enough != fit.matching:
            yield Stage.CAPACITY, "", fit.large_enough
        for rule in () if alternative.wants_all else alternative.rules:
            yield Stage.ATTRIBUTE, self.attribute_of(rule), self.translation.column(alternative, rule).present
        if ~fit.tolerated:
            yield Stage.TAINTS, "", fit.tolerated
        for barrier in self.barriers.values():
            if barrier.devices & fit.matching:
                yield Stage.USABLE, barrier.cause, ~barrier.devices
        yield Stage.FREE, "", -1 if alternative.admin else ~view.held_whole()
        if not view.shareable and not view.counter_pools:
            return
        option = self.problem.needs[need].options[index]
        if self.problem.groups and not alternative.admin:
            closed = (number for number, own in enumerate(self.problem.groups) if not all(mask for _, mask in own))
            yield Stage.GROUPS, "", ~sum(1 << number for number in closed)
        if option.shares:
            yield Stage.SHARES, "", ~self._beyond_supply(option.shares, option.candidates)
        if self.problem.draws and not alternative.admin:
            yield Stage.COUNTERS, "", option.candidates & ~self._beyond_supply(self.problem.draws, option.candidates)

    def _beyond_supply(self, draws: Sequence[Draws], devices: int) -> int:
        supply = self.problem.supply
        return sum([1 << each for each in members(devices) if any(supply[i] < amount for i, amount in draws[each])])

    def devices(self, mask: int) -> list[tuple[str, SliceDevice]]:
        """Each with its driver."""
        return [self.view.devices[number] for number in members(mask)]

    def attribute_of(self, rule: int) -> str:
        return attribute_of(self.demand.constraints[rule])

    def in_the_way(self, needs: Sequence[int]) -> int:
        """The held devices that these requests could use, or that share a counter or groups with one they could."""
        suitable = 0
        for funnel in (funnel for need in needs for funnel in self.funnels[need] if not funnel.alternative.admin):
            suitable |= funnel.suitable
        held, rivals = self.view.in_use(), suitable
        for table in filter(None, (self.view.counters, self.view.groups)):
            shared = {index for device in members(suitable) for index, _ in table[device]}
            rivals |= sum(1 << each for each in members(held) if any(index in shared for index, _ in table[each]))
        return held & rivals

    def label(self, labels: Sequence[str], need: int, option: int | None = None) -> str:
        """`labels` has a text for each request, in which `{}` stands for its name."""
        alternative = self.demand.requests[need][1][option or 0]
        return labels[need].replace("{}", alternative.request if option is None else alternative.name)

    def lines(self, labels: Sequence[str], needs: Sequence[int]) -> Iterator[str]:
        """Each funnel as a small table."""
        for need in needs:
            for option, funnel in enumerate(self.funnels[need]):
                wanted = "all" if funnel.alternative.wants_all else funnel.wanted
                yield f"{self.label(labels, need, option)} wants {wanted}:"
                for step in funnel.steps:
                    yield f"{step.after.bit_count():>5}  {_title(step, funnel.alternative)}"
                    if not step.after:
                        break


def _title(step: Step, alternative: Alternative) -> str:
    return {
        Stage.VISIBLE: "devices visible",
        Stage.CLASS: f"in class {alternative.device_class.name}: {one_line(step.subject)}",
        Stage.SELECTOR: one_line(step.subject),
        Stage.CAPACITY: "have the capacity",
        Stage.ATTRIBUTE: f"have the attribute {step.subject}",
        Stage.TAINTS: "have no untolerated taint",
        Stage.USABLE: f"usable: {step.subject}",
        Stage.FREE: "free",
        Stage.GROUPS: "compatible with the devices in use",
        Stage.SHARES: "have capacity left",
        Stage.COUNTERS: "have counters left",
    }[step.stage]
