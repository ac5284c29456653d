"""The plain walk for a few steps, which settles nearly every problem, and the guided walk for the rest."""

from kubedevice.allocator.problem import Answer, Impossible, Need, Option, OutOfSteps, Problem, Solution
from kubedevice.allocator.search.steps import DEFAULT_BUDGET, Exhausted, Steps
from kubedevice.allocator.search.walk import Walk


def solve(problem: Problem, budget: int = DEFAULT_BUDGET) -> Answer:
    """What a depth-first search in Kubernetes' order ends in. `budget` counts steps, not seconds."""
    return traced(problem, Steps(budget))[0]


def traced(problem: Problem, steps: Steps, plain_first: bool = True) -> tuple[Answer, Walk | None]:
    """With the walk that came to the answer, if one did."""
    if plain_first and (found := _plain(problem, steps, 300)):
        return found
    # Most runs never need the guide, and start sooner without it.
    from kubedevice.allocator.search.guide import Scout

    # Now and then the plain walk is the quicker one, so it gets a second chance.
    reserve = steps.left // 10 if plain_first else 0
    steps.left -= reserve
    scout = None
    try:
        scout = Scout(problem, steps)
        guide, walk = scout.guide(), Walk(problem, steps)
        return (walk.run(guide), walk) if guide.hopeful() else (Impossible(), None)
    except Exhausted:
        steps.left = 0
    finally:
        steps.left += reserve
    return _plain(problem, steps, reserve) or ((scout and scout.found) or OutOfSteps(), None)


def feasible(problem: Problem, budget: int = DEFAULT_BUDGET) -> bool | None:
    """Whether there is any solution, or None if the budget runs out. What would raise is merely refused."""
    if not all(
        any(0 < option.size <= option.candidates.bit_count() for option in need.options) for need in problem.needs
    ):
        return False
    problem, steps = _without_raising(problem), Steps(budget)
    if (found := _plain(problem, steps, 20)) and isinstance(found[0], Solution | Impossible):
        return isinstance(found[0], Solution)
    from kubedevice.allocator.search.goals import solution_goal
    from kubedevice.allocator.search.guide import Scout

    try:
        scout = Scout(problem, steps)
        return scout.witness(solution_goal(scout.tables), ()) is not None
    except Exhausted:
        return None


def _plain(problem: Problem, steps: Steps, spare: int) -> tuple[Answer, Walk] | None:
    allowed = min(steps.left, spare + 4 * sum([option.size for need in problem.needs for option in need.options[:1]]))
    own = Steps(allowed)
    walk = Walk(problem, own)
    try:
        return walk.run(), walk
    except Exhausted:
        return None
    finally:
        steps.left -= allowed - max(own.left, 0)


def _without_raising(problem: Problem) -> Problem:
    if not any(option.raising or option.underivable for need in problem.needs for option in need.options):
        return problem

    def refusing(option: Option) -> Option:
        candidates = option.candidates & ~(option.raising | option.underivable)
        return option._replace(candidates=candidates, raising=0, underivable=0)

    return problem._replace(needs=tuple(Need(claim, tuple(map(refusing, options))) for claim, options in problem.needs))
