from math import comb, perm

import pytest

from kubedevice.allocator.search import SCHEDULER_STEP_LIMIT, scheduler_steps
from tests.allocator.search.problems import random_problem
from tests.support.hard_problems import need, pod, span

NO_LIMIT = 10**15


@pytest.mark.parametrize(("ascending", "arrangements"), [(False, perm), (True, comb)])
def test_one_device_short_scans_once_for_each_arrangement(ascending, arrangements):
    scans = sum(arrangements(12, picks) for picks in range(13))
    assert scheduler_steps(pod([need(span(0, 12), 13)]), NO_LIMIT, ascending=ascending) == pytest.approx(12 * scans)


def test_an_easy_problem_is_counted_exactly():
    assert scheduler_steps(pod([need(span(0, 8), 3)]), NO_LIMIT) == 1 + 2 + 3


# What kube-scheduler 1.34.3 did with the same problems.
@pytest.mark.parametrize(
    ("needs", "times_out"),
    [
        ([need(span(0, 9), 10)], False),
        ([need(span(0, 10), 11)], True),
        ([need(span(0, 64), 3), need(0)], False),
        ([need(span(0, 16), 4), need(span(0, 4), 4)], False),
        ([need(span(0, 20), 5), need(span(0, 5), 5)], True),
    ],
)
def test_the_limit(needs, times_out):
    assert (scheduler_steps(pod(needs), SCHEDULER_STEP_LIMIT) == SCHEDULER_STEP_LIMIT) is times_out


def test_the_narrow_request_first_avoids_the_timeout():
    assert scheduler_steps(pod([need(span(0, 5), 5), need(span(0, 20), 5)]), SCHEDULER_STEP_LIMIT) < 100


@pytest.mark.parametrize("ascending", [False, True])
def test_every_problem_gets_an_estimate(ascending):
    for seed in range(150):
        assert 0 < scheduler_steps(random_problem(seed), 1_000, ascending=ascending) <= 1_000
