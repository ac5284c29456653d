"""Depth-first search in Kubernetes' order: requests, then alternatives, then devices ascending.

The first solution in that order is the answer, and an error counts only if the search comes to it first.
"""

from collections.abc import Iterator

from kubedevice.allocator.problem import (
    Answer,
    Choice,
    Draws,
    Impossible,
    Option,
    OutOfSteps,
    Problem,
    Raised,
    Solution,
    members,
)
from kubedevice.model.claims import MAX_RESULTS

DEFAULT_BUDGET = 500_000


class _Stop(Exception):
    def __init__(self, answer: Answer) -> None:
        self.answer = answer


def solve(problem: Problem, budget: int = DEFAULT_BUDGET) -> Answer:
    """`budget` counts devices tried, not seconds, so that the answer is the same on every machine."""
    try:
        return _Search(problem, budget).run()
    except _Stop as stop:
        return stop.answer


class _Search:
    """Each generator makes its picks, yields while they stand, and takes them back when resumed."""

    def __init__(self, problem: Problem, budget: int) -> None:
        self._problem = problem
        self._steps_left = budget
        self._supply = list(problem.supply)
        # A match keeps the values still common to its devices, and a distinct those already used.
        self._seen = [0 if rule.distinct else -1 for rule in problem.rules]
        self._picked = 0
        self._charged = 0
        claims = 1 + max((need.claim for need in problem.needs), default=0)
        self._picked_by_claim = [0] * claims
        self._results_by_claim = [0] * claims

    def run(self) -> Answer:
        # A pod can have any number of requests, so they are a list of generators rather than a recursion.
        pending: list[Iterator[Choice]] = []
        choices: list[Choice] = []
        while len(choices) < len(self._problem.needs):
            if len(pending) == len(choices):
                pending.append(self._choices(len(choices)))
            if (choice := next(pending[-1], None)) is not None:
                choices.append(choice)
            elif choices:
                pending.pop()
                choices.pop()
            else:
                return Impossible()
        return Solution(tuple(choices))

    def _choices(self, position: int) -> Iterator[Choice]:
        claim, options = self._problem.needs[position]
        for index, option in enumerate(options):
            self._step()
            if option.size == 0 or self._results_by_claim[claim] + option.size > MAX_RESULTS:
                continue
            self._results_by_claim[claim] += option.size
            reach = option.candidates | option.raising if option.everything is None else option.everything
            for devices in self._fill(position, index, reach, ()):
                yield Choice(index, devices)
            self._results_by_claim[claim] -= option.size

    def _fill(self, position: int, index: int, reach: int, devices: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        claim, options = self._problem.needs[position]
        option = options[index]
        if len(devices) == option.size:
            yield devices
            return
        blocked = (self._picked_by_claim[claim] if option.admin else self._picked) & ~self._problem.shareable
        if option.everything is not None:
            choices = reach & -reach & option.candidates & ~blocked
        else:
            choices = reach & ~blocked
            if choices.bit_count() < option.size - len(devices) and not choices & option.raising:
                return
        for device in members(choices):
            self._step()
            if option.raising >> device & 1:
                raise _Stop(Raised(position, index, device))
            draws = self._draws(option, device)
            if any(self._supply[resource] < amount for resource, amount in draws):
                continue
            if (seen := self._narrowed(option, device)) is None:
                if option.everything is not None:
                    raise _Stop(Raised(position, index, device))
                continue
            for _ in self._holding(claim, option, device, draws, seen):
                yield from self._fill(position, index, reach & -(2 << device), (*devices, device))

    def _step(self) -> None:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise _Stop(OutOfSteps())

    def _draws(self, option: Option, device: int) -> Draws:
        if option.admin:
            return ()
        counters = self._problem.draws[device] if self._problem.draws and not self._charged >> device & 1 else ()
        return counters + option.shares[device] if option.shares else counters

    def _narrowed(self, option: Option, device: int) -> list[int] | None:
        """The constraints' state with the device added, unless one refuses it."""
        seen = self._seen.copy() if option.rules else self._seen
        for index in option.rules:
            distinct, values = self._problem.rules[index]
            if not values[device] or bool(seen[index] & values[device]) == distinct:
                return None
            seen[index] = seen[index] | values[device] if distinct else seen[index] & values[device]
        return seen

    def _holding(self, claim: int, option: Option, device: int, draws: Draws, seen: list[int]) -> Iterator[None]:
        before = self._picked, self._charged, self._picked_by_claim[claim], self._seen
        self._picked |= 1 << device
        self._charged |= 0 if option.admin else 1 << device
        self._picked_by_claim[claim] |= 1 << device
        self._seen = seen
        for resource, amount in draws:
            self._supply[resource] -= amount
        yield
        for resource, amount in draws:
            self._supply[resource] += amount
        self._picked, self._charged, self._picked_by_claim[claim], self._seen = before
