"""SEARCH_SEEDS=100000 makes it a long run."""

import os
from collections import Counter

import pytest

from kubedevice.allocator.problem import Impossible, Need, Option, OutOfSteps, Problem, Raised, Rule, Solution
from kubedevice.allocator.search import bins, covering, feasibility, feasible, packing, shortage, solve
from kubedevice.allocator.search.solving import traced
from kubedevice.allocator.search.steps import DEFAULT_BUDGET, Steps
from tests.allocator.search.naive import TooLong, assert_valid, endings, naive
from tests.allocator.search.problems import random_problem

SEEDS = int(os.environ.get("SEARCH_SEEDS", "250"))


def answered(first_seed):
    for seed in range(first_seed, first_seed + SEEDS):
        problem = random_problem(seed)
        try:
            yield seed, problem, naive(problem)
        except TooLong:
            continue


def only_what_cannot_go_wrong(tables, situation, guess, completed=feasibility.completed):
    ways = [way for task in situation.tasks for way in task]
    simple = len(ways) == len(situation.tasks) and not any(way.matches or way.mask & way.kind.costly for way in ways)
    return completed(tables, situation, guess) if simple else None


NO_GUESSING = [(feasibility, "completed", only_what_cannot_go_wrong), (bins, "completed", only_what_cannot_go_wrong)]
# Small problems seldom get past the first methods, so each row takes some away.
HANDICAPS = {
    "none": [],
    "no guessing": NO_GUESSING,
    "no table": [*NO_GUESSING, (covering, "_SMALL_TABLE", -1), (covering, "_LARGEST_TABLE", -1)],
    "only branching": [*NO_GUESSING, (packing, "_MOST_STATES", 0), (bins, "_MOST_STEPS", -1)],
}


@pytest.mark.parametrize("handicap", HANDICAPS)
def test_the_guided_walk_ends_as_the_naive_one(handicap, monkeypatch):
    for change in HANDICAPS[handicap]:
        monkeypatch.setattr(*change)
    seen = Counter()
    for seed, problem, expected in answered(list(HANDICAPS).index(handicap) * SEEDS):
        assert traced(problem, Steps(DEFAULT_BUDGET), plain_first=False)[0] == expected, seed
        assert solve(problem) == expected, seed
        seen[type(expected)] += 1
    assert len(seen) == 3
    assert min(seen.values()) > SEEDS / 20


@pytest.mark.parametrize("handicap", HANDICAPS)
def test_a_small_budget_gives_the_answer_a_valid_solution_or_none(handicap, monkeypatch):
    for change in HANDICAPS[handicap]:
        monkeypatch.setattr(*change)
    seen = set()
    for seed, problem, expected in answered(4 * SEEDS):
        traced(problem, steps := Steps(DEFAULT_BUDGET), plain_first=False)
        for tenths in (5, 8):
            answer, _ = traced(problem, Steps((DEFAULT_BUDGET - steps.left) * tenths // 10), plain_first=False)
            if isinstance(answer, Solution):
                assert_valid(problem, answer)
                assert not answer.first
            else:
                assert answer == OutOfSteps(), seed
            assert expected != Impossible() or answer == OutOfSteps(), seed
            seen.add(type(answer))
    assert seen == {Solution, OutOfSteps}


def test_feasible_and_shortage():
    short = 0
    for seed in range(SEEDS):
        problem = random_problem(seed)
        try:
            expected = any(isinstance(each, Solution) for each in endings(problem))
        except TooLong:
            continue
        assert feasible(problem, DEFAULT_BUDGET) is expected, seed
        if found := shortage(problem):
            short += 1
            assert not expected, seed
            assert found[1].bit_count() < found[2], seed
    assert short


def test_devices_of_all_are_not_interchangeable():
    """Taking device 0 leads nowhere. Taking 2, which is just like it otherwise, lets `All` come to an error."""
    one, everything = Option(0b1111, 1, rules=(0,)), Option(0b1111, 4, 0b1111, rules=(0,))
    problem = Problem((Need(0, (one,)), Need(0, (everything,))), (Rule(False, (1, 0, 1, 2)),))
    assert traced(problem, Steps(DEFAULT_BUDGET), plain_first=False)[0] == naive(problem) == Raised(1, 0, 1)


@pytest.mark.parametrize(
    "fields",
    [
        {"groups": (((0, 1),), ((0, 2),), ((0, 2),), ())},
        {"supply": (2,), "draws": (((0, 2),), ((0, 1),), ((0, 1),), ()), "shareable": 0b0001},
    ],
)
def test_coming_to_a_failing_device_takes_neither_its_groups_nor_its_counters(fields, monkeypatch):
    for change in NO_GUESSING:
        monkeypatch.setattr(*change)
    options = Option(0b1000, 1), Option(0b0111, 2), Option(0, 1, raising=0b0001)
    problem = Problem(tuple(Need(0, (each,)) for each in options), **fields)
    assert traced(problem, Steps(DEFAULT_BUDGET), plain_first=False)[0] == naive(problem) == Raised(2, 0, 0)


def test_a_failing_device_that_nobody_can_pick_stays_free(monkeypatch):
    for change in NO_GUESSING:
        monkeypatch.setattr(*change)
    options = Option(0b10000, 1), Option(0b00111, 2), Option(0, 1, raising=0b01001)
    draws = ((0, 1),), ((0, 1),), ((0, 2),), (), ()
    problem = Problem(tuple(Need(0, (each,)) for each in options), supply=(2,), draws=draws)
    assert traced(problem, Steps(DEFAULT_BUDGET), plain_first=False)[0] == naive(problem) == Raised(2, 0, 3)
