"""Prunes the walk, by telling it whether anything lies ahead of its picks. It follows a witness while it can."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from kubedevice.allocator.problem import Choice, Problem, Solution, members
from kubedevice.allocator.search.device_bounds import attainable_devices
from kubedevice.allocator.search.feasibility import Feasibility
from kubedevice.allocator.search.goals import Goal, error_goals, solution_goal
from kubedevice.allocator.search.greedy import completed
from kubedevice.allocator.search.group_bounds import attainable_values
from kubedevice.allocator.search.masks import lowest, union
from kubedevice.allocator.search.narrowing import Narrowing
from kubedevice.allocator.search.situation import Situation, Witness, picking
from kubedevice.allocator.search.steps import Steps
from kubedevice.allocator.search.tables import Tables, Task, Way
from kubedevice.model.claims import MAX_RESULTS


def worth_trying(tables: Tables, narrowing: Narrowing, situation: Situation) -> int:
    """For the first task, which has one way left."""
    if (tight := narrowing.tightened(situation)) is None:
        return 0
    return attainable_devices(tables, tight.tasks) & attainable_values(tables, tight.tasks)


class ClaimLimit:
    """Keeps the alternatives of each claim within the API's limit on its number of results."""

    def __init__(self, tables: Tables) -> None:
        self._needs, self._steps = tables.problem.needs, tables.steps
        by_claim: dict[int, list[int]] = defaultdict(list)
        for position, need in enumerate(self._needs):
            by_claim[need.claim].append(position)
        self._at_risk = [
            positions
            for positions in by_claim.values()
            if sum(max((option.size for option in self._needs[p].options), default=0) for p in positions) > MAX_RESULTS
        ]

    def witness(self, goal: Goal, chosen: list[int], find: Callable[[Situation], Witness | None]) -> Witness | None:
        """`chosen` are the options of the finished needs. `find` knows nothing of the limit."""
        start, needs = len(chosen), self._needs
        if not self._at_risk:
            return find(goal.situation)
        sizes = [[option.size for option in need.options] for need in needs[start : goal.horizon]]
        claims = []
        for positions in self._at_risk:
            room = MAX_RESULTS - sum(needs[p].options[chosen[p]].size for p in positions if p < start)
            room -= goal.size if goal.horizon in positions else 0
            claims.append((room, [p - start for p in positions if start <= p < goal.horizon]))
        pending = [list(goal.situation.tasks)]
        while pending:
            self._steps.spend(len(goal.situation.tasks))
            tasks = pending.pop()
            if not all(_trim(tasks, sizes, room, indexes) for room, indexes in claims):
                continue
            if (witness := find(goal.situation.only(tasks))) is None:
                continue
            over = [indexes for room, indexes in claims if sum(sizes[i][witness[i][0]] for i in indexes) > room]
            if not over:
                return witness
            # Either a task that took a larger way takes its smallest, or neither it nor any just like it does.
            index = next(i for i in over[0] if sizes[i][witness[i][0]] > _least(tasks[i], sizes[i]))
            task, own = tasks[index], sizes[index]
            larger = tuple(way for way in task if own[way.option] > _least(task, own))
            peers = {i for i in over[0] if (tasks[i], sizes[i]) == (task, own) and not goal.culprit} | {index}
            pending.append([larger if i in peers else other for i, other in enumerate(tasks)])
            pending.append([*tasks[:index], tuple(way for way in task if way not in larger), *tasks[index + 1 :]])
        return None


def _least(task: Task, sizes: list[int]) -> int:
    return min([sizes[way.option] for way in task if way.mask.bit_count() >= way.size], default=MAX_RESULTS + 1)


def _trim(tasks: list[Task], sizes: list[list[int]], room: int, indexes: list[int]) -> bool:
    """Drops the ways that are too large even if the claim's other tasks take their smallest. False if all are."""
    least = {index: _least(tasks[index], sizes[index]) for index in indexes}
    spare = room - sum(least.values())
    for index in indexes:
        tasks[index] = tuple(
            [way for way in tasks[index] if least[index] <= sizes[index][way.option] <= least[index] + spare]
        )
    return spare >= 0


class Scout:
    """What all the guides of one search share."""

    def __init__(self, problem: Problem, steps: Steps) -> None:
        self.tables = Tables(problem, steps)
        self.found: Solution | None = None
        """The latest solution seen, which may not be the first."""
        self._feasibility = Feasibility(self.tables)
        self._limit = ClaimLimit(self.tables)

    def guide(self) -> "Guide":
        goal = solution_goal(self.tables)
        return Guide(self, [*error_goals(self.tables, goal.situation), goal], (), None, 0, 0)

    def witness(self, goal: Goal, trail: tuple[Choice, ...]) -> Witness | None:
        def find(situation: Situation) -> Witness | None:
            if goal.culprit:
                return self._with_culprit(situation, goal.culprit[0] - len(trail), goal.culprit[1])
            if goal.guess and all(situation.tasks) and (witness := completed(self.tables, situation, goal.guess)):
                return witness
            return self._feasibility.witness(situation)

        return self._limit.witness(goal, [choice.option for choice in trail], find)

    def worth_trying(self, goal: Goal) -> int:
        return worth_trying(self.tables, self._feasibility.narrowing, goal.situation)

    def _with_culprit(self, situation: Situation, index: int, devices: int) -> Witness | None:
        [way] = situation.tasks[index]
        rest = situation.having(index, (way._replace(size=way.size - 1),))
        one = Way(way.mask & devices, 1, *way[2:])
        if (witness := self._feasibility.witness(rest.only((*rest.tasks, (one,))))) is None:
            return None
        return (*witness[:index], (way.option, witness[index][1] | witness[-1][1]), *witness[index + 1 : -1])


class Guide:
    """Tells the walk, at one of its points, which picks have a solution or an error ahead of them."""

    def __init__(
        self,
        scout: Scout,
        goals: list[Goal],
        trail: tuple[Choice, ...],
        current: Choice | None,
        picked: int,
        futile: int,
    ) -> None:
        self._scout, self._goals = scout, goals
        self._trail, self._current, self._picked = trail, current, picked
        self._futile = futile
        """Devices that the current need is known to get nowhere with."""
        self._looked_ahead = False
        self._origin: tuple[Guide, int] | None = None

    def hopeful(self) -> bool:
        """False only if no solution lies ahead, and no error beyond the current need."""
        goals = self._goals
        while goals and goals[0].witness is None:
            if (witness := self._scout.witness(goals[0], self._trail)) is None:
                del goals[0]
                continue
            goals[0] = goals[0]._replace(witness=witness)
            if goals[0].horizon == len(self._scout.tables.problem.needs):
                self._scout.found = self._solution(witness)
        if not goals and self._origin:
            parent, twins = self._origin
            parent._rule_out(twins)
        return bool(goals)

    def choosing(self, option: int) -> "Guide":
        return Guide(
            self._scout, list(self._with_option(option)), self._trail, Choice(option, ()), self._picked, self._futile
        )

    def picking(self, device: int) -> "Guide":
        assert self._current
        tables, bit = self._scout.tables, 1 << device
        twins = bit if self._picked & bit else tables.twins[device] & ~self._picked
        goals = [] if self._futile & bit else list(self._with_device(device, twins))
        trail, current = self._trail, Choice(self._current.option, (*self._current.devices, device))
        if len(current.devices) < tables.problem.needs[len(trail)].options[current.option].size:
            guide = Guide(self._scout, goals, trail, current, self._picked | bit, self._futile)
        else:
            futile = self._futile & self._goals[0].situation.tasks[0][0].mask if self._next_is_alike() else 0
            goals = [_past_first(goal) for goal in goals if not goal.culprit or goal.culprit[0] > len(trail)]
            guide = Guide(self._scout, goals, (*trail, current), None, self._picked | bit, futile)
        guide._origin = (self, twins) if goals else None
        return guide

    def _rule_out(self, devices: int) -> None:
        """One device has led nowhere, so it is worth a look at all the others."""
        self._futile |= devices
        if not self._looked_ahead:
            self._looked_ahead = True
            self._futile |= ~union([self._scout.worth_trying(goal) for goal in self._goals])

    def _next_is_alike(self) -> bool:
        """Whether the next need could swap devices with the current one, so that what fails for one fails for both."""
        problem, position = self._scout.tables.problem, len(self._trail)
        if len(self._goals) != 1 or self._goals[0].horizon < len(problem.needs) or position + 1 == len(problem.needs):
            return False
        own, following = self._goals[0].situation.tasks[:2]
        return (
            len(following) == len(problem.needs[position].options) == 1
            and own[0][:4] == following[0][:4]
            and own[0].size == 1
            and (not own[0].mask & problem.shareable or problem.needs[position].options[0].size == 1)
        )

    def _with_option(self, option: int) -> Iterator[Goal]:
        for goal in self._goals:
            self._scout.tables.steps.spend(1 + len(goal.situation.tasks) // 50)
            ways = tuple(way for way in goal.situation.tasks[0] if way.option == option)
            if ways and goal.horizon > len(self._trail):
                goal = goal._replace(situation=goal.situation.having(0, ways))
                yield _doubted(goal) if goal.witness and goal.witness[0][0] != option else goal

    def _with_device(self, device: int, twins: int) -> Iterator[Goal]:
        bit = 1 << device
        for goal in self._goals:
            if not goal.situation.tasks[0][0].mask & bit:
                continue
            goal = goal._replace(situation=picking(self._scout.tables, goal.situation, 0, device))
            if goal.culprit and goal.culprit[0] == len(self._trail) and goal.culprit[1] & bit:
                goal = goal._replace(culprit=None)
            if goal.witness and (own := goal.witness[0][1] & twins):
                witness = goal.witness if own & bit else _swapped(goal.witness, device, lowest(own))
                yield goal._replace(witness=((witness[0][0], witness[0][1] ^ bit), *witness[1:]))
            else:
                yield _doubted(goal)

    def _solution(self, witness: Witness) -> Solution:
        ahead = [Choice(option, tuple(members(devices))) for option, devices in witness]
        if self._current:
            ahead[0] = Choice(self._current.option, tuple(sorted(self._current.devices + ahead[0].devices)))
        return Solution((*self._trail, *ahead), first=False)


def _doubted(goal: Goal) -> Goal:
    return goal._replace(witness=None, guess=tuple([devices for _, devices in goal.witness])) if goal.witness else goal


def _past_first(goal: Goal) -> Goal:
    situation = goal.situation.only(goal.situation.tasks[1:])
    return goal._replace(situation=situation, witness=goal.witness and goal.witness[1:], guess=goal.guess[1:])


def _swapped(witness: Witness, one: int, other: int) -> Witness:
    both = 1 << one | 1 << other
    return tuple([(option, mask ^ both if (mask & both).bit_count() == 1 else mask) for option, mask in witness])
