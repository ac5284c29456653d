"""Depth-first search in Kubernetes' order: requests, then alternatives, then devices ascending.

The first solution in that order is the answer, and an error counts only if the search comes to it first. A guide
changes neither: it only keeps the walk out of branches that hold no solution and no error.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from kubedevice.allocator.problem import Choice, Draws, Impossible, Option, Problem, Raised, Solution, members
from kubedevice.allocator.search.steps import Steps
from kubedevice.model.claims import MAX_RESULTS

if TYPE_CHECKING:
    from kubedevice.allocator.search.guide import Guide


class _Stop(Exception):
    def __init__(self, answer: Raised, devices: tuple[int, ...]) -> None:
        self.answer, self.devices = answer, devices


class Walk:
    """Kubernetes' depth-first search.

    Each generator makes its picks, yields while they stand, and takes them back when resumed.
    """

    def __init__(self, problem: Problem, steps: Steps) -> None:
        self.trail: list[Choice] = []
        """The choices that led to the answer. After an error the last one is unfinished."""
        self.backtracked = False
        self._problem = problem
        self._step = steps.spend
        self._supply = list(problem.supply)
        # A match keeps the values still common to its devices, and a distinct those already used.
        self._seen = [0 if rule.distinct else -1 for rule in problem.rules]
        self._groups: dict[int, int] = {}
        """By counter set, the compatibility groups that its picks have in common."""
        self._picked = 0
        self._charged = 0
        claims = 1 + max((need.claim for need in problem.needs), default=0)
        self._picked_by_claim = [0] * claims
        self._results_by_claim = [0] * claims

    def run(self, guide: "Guide | None" = None) -> Solution | Impossible | Raised:
        # A pod can have any number of requests, so they are a list of generators rather than a recursion.
        pending: list[Iterator[tuple[Choice, Guide | None]]] = []
        trail = self.trail
        try:
            while len(trail) < len(self._problem.needs):
                if len(pending) == len(trail):
                    pending.append(self._choices(len(trail), guide))
                if found := next(pending[-1], None):
                    choice, guide = found
                    trail.append(choice)
                elif trail:
                    pending.pop()
                    trail.pop()
                else:
                    return Impossible()
        except _Stop as stop:
            trail.append(Choice(stop.answer.option, (*stop.devices, stop.answer.device)))
            return stop.answer
        return Solution(tuple(trail))

    def _choices(self, position: int, guide: "Guide | None") -> Iterator[tuple[Choice, "Guide | None"]]:
        claim, options = self._problem.needs[position]
        for index, option in enumerate(options):
            self._step(1)
            if option.size == 0 or self._results_by_claim[claim] + option.size > MAX_RESULTS:
                continue
            self._results_by_claim[claim] += option.size
            reach = option.candidates | option.raising if option.everything is None else option.everything
            yield from self._fill(position, index, reach, (), guide and guide.choosing(index))
            self._results_by_claim[claim] -= option.size

    def _fill(
        self, position: int, index: int, reach: int, devices: tuple[int, ...], guide: "Guide | None"
    ) -> Iterator[tuple[Choice, "Guide | None"]]:
        claim, options = self._problem.needs[position]
        option = options[index]
        if len(devices) == option.size:
            if not guide or guide.hopeful():
                yield Choice(index, devices), guide
            return
        blocked = (self._picked_by_claim[claim] | (0 if option.admin else self._picked)) & ~self._problem.shareable
        if option.everything is not None:
            choices = reach & -reach & option.candidates & ~blocked
        else:
            choices = reach & ~blocked
            raises = choices & option.raising or (option.underivable and self._fails_to_derive(option, choices))
            if not raises and (choices.bit_count() < option.size - len(devices) or (guide and not guide.hopeful())):
                self.backtracked |= bool(choices)
                return
        for device in members(choices):
            self._step(1)
            if option.raising >> device & 1:
                raise _Stop(Raised(position, index, device), devices)
            if (draws := self._draws(option, device)) is None:
                if option.everything is not None and self._breaks_constraint_while_full(option, device):
                    raise _Stop(Raised(position, index, device), devices)
                continue
            if isinstance(seen := self._narrowed(option, device), bool):
                if seen or option.everything is not None:
                    raise _Stop(Raised(position, index, device), devices)
                continue
            for _ in self._holding(claim, option, device, draws, seen):
                further = reach & -(2 << device)
                yield from self._fill(position, index, further, (*devices, device), guide and guide.picking(device))

    def _breaks_constraint_while_full(self, option: Option, device: int) -> bool:
        """For `All`, Kubernetes checks the constraints after a device's counters, and before the room for a share."""
        has_counters = self._draws(option._replace(shares=()), device) is not None
        return has_counters and isinstance(self._narrowed(option, device), bool)

    def _fails_to_derive(self, option: Option, choices: int) -> bool:
        """Whether one of these devices would get as far as the derived attribute that fails on it."""
        self._step((choices & option.underivable).bit_count() // 4)
        return any(
            self._draws(option, device) is not None and self._narrowed(option, device) is True
            for device in members(choices & option.underivable)
        )

    def _draws(self, option: Option, device: int) -> Draws | None:
        """What the pick takes. None if too little is left, or if it is incompatible with earlier picks."""
        if option.admin:
            return ()
        problem = self._problem
        if problem.groups and not all(self._groups.get(number, -1) & own for number, own in problem.groups[device]):
            return None
        draws = problem.draws[device] if problem.draws and not self._charged >> device & 1 else ()
        draws += option.shares[device] if option.shares else ()
        return None if draws and any(self._supply[resource] < amount for resource, amount in draws) else draws

    def _narrowed(self, option: Option, device: int) -> list[int] | bool:
        """The constraints' state with the device added. If one refuses it, whether a derived attribute failed."""
        seen = self._seen.copy() if option.rules else self._seen
        for index in option.rules:
            distinct, values = self._problem.rules[index].distinct, self._problem.values(option, index)[device]
            if not values:
                return bool(option.underivable >> device & 1)
            if bool(seen[index] & values) == distinct:
                return False
            seen[index] = seen[index] | values if distinct else seen[index] & values
        return seen

    def _holding(self, claim: int, option: Option, device: int, draws: Draws, seen: list[int]) -> Iterator[None]:
        before = self._picked, self._charged, self._picked_by_claim[claim], self._seen, self._groups
        self._picked |= 0 if option.admin and self._problem.admin_yields else 1 << device
        self._charged |= 0 if option.admin else 1 << device
        self._picked_by_claim[claim] |= 1 << device
        self._seen = seen
        if self._problem.groups and not option.admin:
            common = {number: self._groups.get(number, -1) & own for number, own in self._problem.groups[device]}
            self._groups = self._groups | common
        for resource, amount in draws:
            self._supply[resource] -= amount
        yield
        self.backtracked = True
        for resource, amount in draws:
            self._supply[resource] += amount
        self._picked, self._charged, self._picked_by_claim[claim], self._seen, self._groups = before
