"""Keeps the alternatives of each claim within its limit of results."""

from collections import defaultdict
from collections.abc import Callable

from kubedevice.allocator.search.goals import Goal
from kubedevice.allocator.search.situation import Situation, Witness
from kubedevice.allocator.search.tables import Tables, Task
from kubedevice.model.claims import MAX_RESULTS


class ClaimLimit:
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
