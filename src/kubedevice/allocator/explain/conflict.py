"""Requests that each have enough devices, and cannot all be served."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from kubedevice.allocator.barriers import gate_is_off
from kubedevice.allocator.explain.conditions import shown
from kubedevice.allocator.explain.funnel import Stage, Survey
from kubedevice.allocator.explain.groups import COMPATIBILITY_GROUP, describe_clash
from kubedevice.allocator.explain.supply import describe_supply, supply_entries
from kubedevice.allocator.problem import Problem, members
from kubedevice.allocator.search import feasible, shortage
from kubedevice.model.claims import MAX_RESULTS
from kubedevice.model.phrases import counted, some
from kubedevice.model.releases import LIST_ATTRIBUTES
from kubedevice.model.semver import Version
from kubedevice.model.slices import Attribute

_PROBE_BUDGET = 20_000
_PLENTY = 10**60


def _only(problem: Problem, needs: Iterable[int], rules: Collection[int]) -> Problem:
    kept = (problem.needs[each] for each in needs)
    return problem._replace(
        needs=tuple(
            need._replace(
                options=tuple(o._replace(rules=tuple(r for r in o.rules if r in rules)) for o in need.options)
            )
            for need in kept
        )
    )


def _unlimited(problem: Problem) -> Problem:
    needs = (need._replace(options=tuple(each._replace(shares=()) for each in need.options)) for need in problem.needs)
    return problem._replace(needs=tuple(needs), supply=(), draws=(), groups=())


def _fails(problem: Problem) -> bool:
    return feasible(problem, _PROBE_BUDGET) is False


@lru_cache(maxsize=1024)
def _classify(problem: Problem) -> tuple[str, tuple[int, ...], int]:
    """The code, the requests or constraints that it is about, and how many devices are missing, if that is known."""
    needs = range(len(problem.needs))
    if crowd := shortage(problem):
        return "competing-requests", crowd[0], crowd[2] - crowd[1].bit_count()
    if problem.groups and not _fails(problem._replace(groups=())):
        return COMPATIBILITY_GROUP, (), 1
    loose = _unlimited(problem)
    if problem.supply and not _fails(loose):
        return "counters" if problem.draws else "capacity-in-use", (), 1
    if not problem.rules or _fails(_only(loose, needs, ())):
        return "competing-requests", (), 1
    alone = (rule for rule in range(len(problem.rules)) if _fails(_only(loose, needs, (rule,))))
    return "constraint", next(((rule,) for rule in alone), ()), 1


@lru_cache(maxsize=64)
def _core(problem: Problem) -> tuple[list[int], list[int]]:
    """Requests and constraints that still fail together, and of which none can be left out."""
    needs, rules = list(range(len(problem.needs))), list(range(len(problem.rules)))
    for rule in reversed(rules.copy()):
        if _fails(_only(problem, needs, fewer := [each for each in rules if each != rule])):
            rules = fewer
    for need in reversed(needs.copy()):
        if _fails(_only(problem, fewer := [each for each in needs if each != need], rules)):
            needs = fewer
    return needs, rules


class _Covered(NamedTuple):
    """A request under a constraint."""

    need: int
    by_value: dict[int, int]
    """Its candidates that have each value."""
    size: int
    """The fewest devices that it takes."""

    def finds(self, value: int) -> int:
        return self.by_value.get(value, 0).bit_count()


def _together(covered: Iterable[_Covered]) -> dict[int, int]:
    """The devices with which any of the requests has each value."""
    found: dict[int, int] = defaultdict(int)
    for value, devices in (pair for each in covered for pair in each.by_value.items()):
        found[value] |= devices
    return dict(sorted(found.items()))


def _plain(attribute: Attribute) -> object:
    if attribute.version:
        return Version(attribute.version)
    scalars = attribute.int_value, attribute.bool_value, attribute.string
    return next((each for each in scalars if each is not None), attribute.members)


class Conflict:
    """Explains requests that each have enough devices on a node, but cannot all be served together."""

    stage = Stage.TOGETHER

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.code, self._about, missing = _classify(survey.problem)
        self.topic: Hashable = self._about
        if self.code == "constraint" and self._about:
            missing = self._best_value(self._about[0], range(len(survey.funnels)))[0]
        self.missing = missing

    @cached_property
    def _culprits(self) -> tuple[Sequence[int], Sequence[int]]:
        problem = self.survey.problem
        if self.code == "competing-requests" and self._about:
            return self._about, ()
        if self.code == "constraint":
            every = range(len(problem.needs))
            return _core(_only(_unlimited(problem), every, self._about or range(len(problem.rules))))
        return _core(problem if self.code == COMPATIBILITY_GROUP else problem._replace(groups=()))

    @property
    def needs(self) -> Sequence[int]:
        return self._culprits[0]

    @property
    def rules(self) -> Sequence[int]:
        return self._culprits[1]

    def describe(self, labels: Sequence[str], peers: Iterable[object]) -> str:
        who = some([self.survey.label(labels, need) for need in self.needs], 4)
        problem = self.survey.problem
        if self.code == "competing-requests":
            if crowd := shortage(problem):
                names = [self.survey.view.device(each)[1].name for each in members(crowd[1])]
                usable = f"only {len(names)} ({some(names)})"
                return f"{who} compete: together they want {crowd[2]} devices, and can use {usable}"
            cause = f"every choice needs some device twice, or more than {MAX_RESULTS} in a claim"
            return f"{who} cannot all be served: {cause}"
        constraints = some(list(dict.fromkeys(map(self._constraint_text, self.rules))))
        if self.code == "constraint":
            if len(self.rules) == 1:
                return ": ".join(
                    filter(None, [f"{constraints} cannot hold for {who}", self._what_it_lacks(self.rules[0])])
                )
            return f"{len(self.rules)} constraints ({constraints}) cannot all hold for {who}{self._too_few_values()}"
        under = f" under {constraints}" if constraints else ""
        if self.code == COMPATIBILITY_GROUP:
            return f"{who}{under}: {describe_clash(self.survey, self.needs)}"
        return f"{who}{under}: together the devices take too much of {self._scarce_supply()}"

    def _constraint_text(self, rule: int) -> str:
        kind = "distinctAttribute" if self.survey.problem.rules[rule].distinct else "matchAttribute"
        derived = " (a derived attribute)" if any(self.survey.demand.sources[rule]) else ""
        return f"{kind} {self.survey.attribute_of(rule)}{derived}"

    def _covered(self, rule: int, needs: Iterable[int]) -> list[_Covered]:
        problem, covered = self.survey.problem, []
        for need in needs:
            if options := [each for each in problem.needs[need].options if rule in each.rules]:
                by_value: dict[int, int] = defaultdict(int)
                for option in options:
                    values = problem.values(option, rule)
                    for device in members(option.candidates):
                        for value in members(values[device]):
                            by_value[value] |= 1 << device
                covered.append(_Covered(need, by_value, min(each.size for each in options)))
        return covered

    def _best_value(self, rule: int, needs: Iterable[int]) -> tuple[int, list[int]]:
        """How many devices are missing, and the best value (for distinct: all that there are)."""
        covered = self._covered(rule, needs)
        total, by_value = sum(each.size for each in covered), _together(covered)
        if self.survey.problem.rules[rule].distinct:
            return max(1, total - len(by_value)), list(by_value)

        def missing(value: int) -> int:
            apart = sum(max(0, each.size - each.finds(value)) for each in covered)
            return max(1, apart, total - by_value[value].bit_count())

        best = min(by_value, key=lambda value: (missing(value), by_value[value]), default=None)
        return (total, []) if best is None else (missing(best), [best])

    def _what_it_lacks(self, rule: int) -> str:
        if self.survey.translation.attributes[rule].has_gated_lists:
            return f"some devices have a list there, and {gate_is_off(LIST_ATTRIBUTES)}"
        covered = self._covered(rule, self.needs)
        total, numbers = sum(each.size for each in covered), self._best_value(rule, self.needs)[1]
        values = [_plain(self.survey.translation.attributes[rule].numbered[each]) for each in numbers]
        if not values:
            return ""
        if self.survey.problem.rules[rule].distinct:
            if len(values) >= total:
                return "the values that the requests can use overlap too much"
            return (
                f"{total} different values are needed, and the free devices have {len(values)} ({shown(tuple(values))})"
            )
        best = f"the best is {self.survey.attribute_of(rule).rpartition('/')[2]} = {shown(values[0])}"
        for each in covered if len(covered) > 1 else ():
            if (has := each.finds(numbers[0])) < each.size:
                name = self.survey.demand.requests[each.need][1][0].request
                return f"{best}, where request {name} wants {each.size} and finds {has}"
        free = _together(covered)[numbers[0]].bit_count()
        return f"{counted(total, 'device')} must share a value; {best}, with {free} free"

    def _too_few_values(self) -> str:
        """For groups that each want one value of the same attribute, as pairs of a GPU and a NIC do."""
        rules = self.survey.problem.rules
        if len({rules[rule] for rule in self.rules}) > 1 or rules[self.rules[0]].distinct:
            return ""
        groups = [self._covered(rule, self.needs) for rule in self.rules]
        able = sum(
            any(all(each.finds(value) >= each.size for each in group) for group in groups)
            for value in _together(each for group in groups for each in group)
        )
        return f": only {counted(able, 'value')} can serve one of them" if able < len(groups) else ""

    def _scarce_supply(self) -> str:
        """Lifts the limit on each name in turn, and keeps those whose limit matters."""
        core = _only(self.survey.problem._replace(groups=()), self.needs, self.rules)
        names = [entry[:2] for entry in supply_entries(self.survey)]
        for name in reversed(dict.fromkeys(names)):
            supply = tuple(_PLENTY if each == name else left for each, left in zip(names, core.supply, strict=True))
            if _fails(core._replace(supply=supply)):
                core = core._replace(supply=supply)
        draws = [
            draw
            for option in (option for need in core.needs for option in need.options)
            for table in filter(None, (core.draws, option.shares))
            for device in members(option.candidates)
            for draw in table[device]
            if core.supply[draw[0]] != _PLENTY
        ]
        return describe_supply(self.survey, draws) or "what is left"
