"""The definition of the answer, with no cleverness and nothing from the search: every check starts from the picks."""

from collections import Counter, defaultdict
from functools import cache
from itertools import combinations, takewhile
from typing import NamedTuple

from kubedevice.allocator.problem import Choice, Impossible, Option, Raised, Solution


class Pick(NamedTuple):
    claim: int
    option: Option
    device: int


@cache
def bits(mask):
    return [i for i in range(mask.bit_length()) if mask >> i & 1]


def is_taken(problem, picks, new):
    rivals = [
        each
        for each in picks
        if each.claim == new.claim or not (new.option.admin or (each.option.admin and problem.admin_yields))
    ]
    return new.device not in bits(problem.shareable) and any(each.device == new.device for each in rivals)


def is_affordable(problem, picks):
    paying = [each for each in picks if not each.option.admin]
    draws = [draw for device in {each.device for each in paying} if problem.draws for draw in problem.draws[device]]
    draws += [draw for each in paying if each.option.shares for draw in each.option.shares[each.device]]
    used = Counter()
    for resource, amount in draws:
        used[resource] += amount
    sets = defaultdict(list)
    for number, groups in (pair for each in paying if problem.groups for pair in problem.groups[each.device]):
        sets[number].append(set(bits(groups)))
    compatible = all(set.intersection(*groups) for groups in sets.values())
    return compatible and all(amount <= problem.supply[resource] for resource, amount in used.items())


def values_of(problem, pick, index):
    return set(bits(dict(pick.option.derived).get(index, problem.rules[index].values)[pick.device]))


def fails_to_derive(problem, picks):
    """The last pick keeps its constraints up to one for which it has no value."""
    last = picks[-1]
    earlier = list(takewhile(lambda index: values_of(problem, last, index), last.option.rules))
    return last.device in bits(last.option.underivable) and keeps_rules(problem, picks, earlier)


def keeps_rules(problem, picks, indexes=None):
    for index in range(len(problem.rules)) if indexes is None else indexes:
        rule = problem.rules[index]
        values = [values_of(problem, each, index) for each in picks if index in each.option.rules]
        if not all(values):
            return False
        if rule.distinct and any(one & other for one, other in combinations(values, 2)):
            return False
        if not rule.distinct and values and not set.intersection(*values):
            return False
    return True


class TooLong(Exception):
    pass


def endings(problem, patience=500):
    """Every solution and error, in the order in which a search that went on would come to them."""

    def from_need(position, picks, choices):
        if position == len(problem.needs):
            yield Solution(choices)
            return
        claim, options = problem.needs[position]
        for index, option in enumerate(options):
            if 0 < option.size <= 32 - sum(each.claim == claim for each in picks):
                yield from from_slot(position, index, (), picks, choices)

    def from_slot(position, index, devices, picks, choices):
        nonlocal patience
        if (patience := patience - 1) < 0:
            raise TooLong
        claim, options = problem.needs[position]
        option = options[index]
        if len(devices) == option.size:
            yield from from_need(position + 1, picks, (*choices, Choice(index, devices)))
            return
        if option.everything is None:
            scan = [each for each in bits(option.candidates | option.raising) if each > max(devices, default=-1)]
        else:
            scan = [bits(option.everything)[len(devices)]]
        for device in scan:
            more = [*picks, Pick(claim, option, device)]
            if is_taken(problem, picks, more[-1]):
                continue
            if option.raising >> device & 1:
                yield Raised(position, index, device)
            elif not option.candidates >> device & 1:
                continue
            elif option.everything is not None and not keeps_rules(problem, more):
                if is_affordable(problem, [*picks, Pick(claim, option._replace(shares=()), device)]):
                    yield Raised(position, index, device)
            elif is_affordable(problem, more):
                if keeps_rules(problem, more):
                    yield from from_slot(position, index, (*devices, device), more, choices)
                elif fails_to_derive(problem, more):
                    yield Raised(position, index, device)

    return from_need(0, [], ())


def naive(problem):
    return next(endings(problem), Impossible())


def assert_valid(problem, solution):
    picks = []
    for (claim, options), (index, devices) in zip(problem.needs, solution.choices, strict=True):
        option = options[index]
        assert list(devices) == sorted(set(devices))
        assert len(devices) == option.size > 0
        assert set(devices) <= set(bits(option.candidates & ~option.raising))
        assert option.everything is None or list(devices) == bits(option.everything)
        for device in devices:
            assert not is_taken(problem, picks, Pick(claim, option, device))
            picks.append(Pick(claim, option, device))
    assert max(Counter(each.claim for each in picks).values(), default=0) <= 32
    assert is_affordable(problem, picks)
    assert keeps_rules(problem, picks)
