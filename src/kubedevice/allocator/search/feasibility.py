"""Finds any solution of a situation, in whatever order is quickest."""

from kubedevice.allocator.search import branching
from kubedevice.allocator.search.bins import Bins, Memory
from kubedevice.allocator.search.covering import TooMany
from kubedevice.allocator.search.device_bounds import matched_devices
from kubedevice.allocator.search.greedy import completed
from kubedevice.allocator.search.group_bounds import matched_values
from kubedevice.allocator.search.merging import Merged
from kubedevice.allocator.search.narrowing import Narrowing, wanted
from kubedevice.allocator.search.packing import Packing
from kubedevice.allocator.search.prices import affordable_ways
from kubedevice.allocator.search.situation import Asking, Situation, Witness, groups, is_plain, narrowed
from kubedevice.allocator.search.supply_bounds import SupplyBounds
from kubedevice.allocator.search.tables import ORDINARY, Tables, Task, Way


class Feasibility:
    """Decides whether a situation has any solution. It leaves the limit on a claim's results to its caller."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.narrowing = Narrowing(tables)
        self._bounds = SupplyBounds(tables)
        self._packing = Packing(tables, self._bounds)
        self._known: dict[Situation, Witness | None] = {}
        self._parts = Memory()
        # After listing loads has proved too much, it waits for a situation with fewer devices to pick.
        self._most_to_pack = self._most_to_bin = float("inf")

    def witness(self, situation: Situation) -> Witness | None:
        merged = Merged(self.tables, situation.tasks)
        stack = [self._decide(situation.only(merged.tasks))]
        answer: Witness | None = None
        while stack:
            try:
                stack.append(self._decide(stack[-1].send(answer)))
                answer = None
            except StopIteration as stop:
                stack.pop()
                answer = stop.value
        return answer and merged.restored(answer)

    def _decide(self, situation: Situation) -> Asking[Witness | None]:
        self.tables.steps.spend(3 + sum(map(len, situation.tasks)) // 2)
        if (tight := self.narrowing.tightened(situation)) is None:
            return None
        picks = [(task[0].option, 0) for task in tight.tasks]
        unfinished = [index for index, task in enumerate(tight.tasks) if task[0].size]
        tasks = tuple([tight.tasks[index] for index in unfinished])
        for component in sorted(self.narrowing.components(tasks), key=len):
            part = self._restricted(tight, tuple([tasks[index] for index in component]))
            if part not in self._known:
                self._known[part] = yield from self._decide_linked(part)
            if (witness := self._known[part]) is None:
                return None
            for index, pick in zip(component, witness, strict=True):
                picks[unfinished[index]] = pick
        return tuple(picks)

    def _restricted(self, situation: Situation, tasks: tuple[Task, ...]) -> Situation:
        """Forgets the supply that the tasks cannot draw on, so that more situations are recognised."""
        costly, packed = 0, self.tables.packed
        for task in tasks:
            for way in task:
                costly |= way.mask & way.kind.costly
        supply = packed.guards
        for card in packed.cards if costly else ():
            if card.devices & costly:
                supply |= situation.supply & card.bits
        return Situation(tasks, supply, situation.paid & costly)

    def _decide_linked(self, situation: Situation) -> Asking[Witness | None]:
        tables, tasks = self.tables, situation.tasks
        if (guess := matched_devices(tables, tasks)) is None:
            return None
        if witness := completed(tables, situation, guess):
            return witness
        if not self._bounds.suffice(situation):
            return None
        size = sum([task[0].size for task in tasks])
        if all(map(is_plain, tasks)):
            return (yield from self._decide_devices(situation, guess, size))
        if (ranked := affordable_ways(tables, self._bounds, situation)) is None:
            return None
        if sum(map(len, ranked)) < sum(map(len, tasks)):
            kept = [tuple(way for way in task if way in own) for task, own in zip(tasks, ranked, strict=True)]
            return (yield situation.only(kept))
        if (values := matched_values(tables, tasks)) is None:
            return None
        if len(values) > 1 and (witness := (yield situation.only(narrowed(tasks, values)))):
            return witness
        if size <= self._most_to_bin and (bins := Bins(tables, situation, self._parts)).apply():
            try:
                return (yield from bins.decide())
            except TooMany:
                self._most_to_bin = size * 2 // 3
        if any(way.mask & way.kind.costly for task in tasks for way in task):
            if (loose := (yield situation.only(map(self._loosened, tasks)))) is None:
                return None
            if witness := completed(tables, situation, [devices for _, devices in loose]):
                return witness
        if any(group.bound for group in groups(tasks).values()) or all(len(task) == 1 for task in tasks):
            return (yield from branching.on_value(tables, situation, values))
        return (yield from branching.on_way(situation, ranked))

    def _decide_devices(self, situation: Situation, guess: list[int], size: int) -> Asking[Witness | None]:
        ordinary = [task for task in situation.tasks if task[0].kind.circles & ORDINARY]
        if len(ordinary) < len(situation.tasks):
            if (yield situation.only(ordinary)) is None:
                return None
        elif not self._bounds.supplies(situation) and (
            contest := branching.contested_value(self.tables, situation, guess)
        ):
            return (yield from branching.on_contest(situation, *contest))
        elif size <= self._most_to_pack:
            try:
                return self._packing.decide(situation)
            except TooMany:
                self._most_to_pack = size * 3 // 4
        return (yield from branching.on_device(self.tables, self._bounds, self._packing, situation, guess))

    def _loosened(self, task: Task) -> Task:
        """A plain task that is no harder."""
        kind, circles = task[0].kind, -1
        if any(way.kind is not kind for way in task):
            for way in task:
                circles &= way.kind.circles
            kind = self.tables.free_kind(circles)
        return (Way(*wanted(task), kind, (), 0),)
