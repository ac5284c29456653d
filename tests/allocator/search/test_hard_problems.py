import pytest

from kubedevice.allocator.problem import Choice, Impossible, OutOfSteps, Raised, Solution
from kubedevice.allocator.search import feasible, solve
from kubedevice.allocator.search.feasibility import Feasibility
from kubedevice.allocator.search.solving import traced
from kubedevice.allocator.search.steps import Steps
from tests.allocator.search.naive import assert_valid
from tests.support.hard_problems import Cards, hard_problems, need, pod, sharing

HARD = {each.name: each for each in hard_problems()}


@pytest.mark.parametrize("name", HARD)
def test_decided_in_few_steps(name):
    _, problem, verdict = HARD[name]
    answer = solve(problem, 16_000)
    assert isinstance(answer, verdict)
    if isinstance(answer, Solution):
        assert answer.first
        assert_valid(problem, answer)
    if verdict is not Raised:
        assert feasible(problem, 16_000) is (verdict is Solution)


@pytest.mark.parametrize(
    ("name", "first_devices"),
    [
        ("greedy first request, 128 devices", range(16, 32)),
        ("126 GPUs, the NIC on the last node", range(63, 94)),
        ("32 requests, each within the last", [31]),
        ("32 distinct requests, each with fewer values", [124]),
        ("8 cards packed exactly", [18 * card + start for card in range(4) for start in range(4)]),
    ],
)
def test_the_first_solution(name, first_devices):
    assert solve(HARD[name].problem).choices[0] == Choice(0, tuple(first_devices))


def test_an_easy_problem_takes_a_step_for_each_request_and_device():
    answer, _ = traced(Cards(8).wanting({"1g": 3, "2g": 1}), steps := Steps(100))
    assert isinstance(answer, Solution)
    assert 100 - steps.left == 2 + 3 + 3


def test_budgets_end_in_undecided_then_any_solution_then_the_first():
    problem = HARD["8 cards packed exactly, a request each"].problem
    answers = [solve(problem, budget) for budget in (0, 500, 2_500, 16_000)]
    assert answers[:2] == [OutOfSteps(), OutOfSteps()]
    assert [each.first for each in answers[2:]] == [False, True]
    assert_valid(problem, answers[2])
    assert feasible(problem, 50) is None


def test_a_pod_with_more_requests_than_the_recursion_limit():
    count = 1_050
    needs = [need(1 << i | 1 << i + 1, claim=i // 32) for i in range(count)]
    assert solve(pod(needs)).choices[-1] == Choice(0, (count - 1,))
    problem = pod([*needs, need(1, claim=count)])
    answer = solve(problem)
    assert answer.choices[:-1] == tuple(Choice(0, (i + 1,)) for i in range(count))
    assert solve(pod([*problem.needs, need(1 << count, claim=count)])) == Impossible()


def test_a_problem_too_hard_ends_with_its_budget():
    amounts = [[20_000 + 7_919 * i * i % 9_973] for i in range(31)]
    amounts.append([800_000 - sum(amount for [amount] in amounts)])
    assert solve(sharing(8, [100_000], amounts), 20_000) == OutOfSteps()


def test_the_plain_walk_gets_a_second_chance(monkeypatch):
    monkeypatch.setattr(Feasibility, "witness", lambda self, situation: self.tables.steps.spend(10**9))
    problem = pod([need(0xFFFF, 3), need(0b111, 3)])
    assert solve(problem, 2_000) == OutOfSteps()
    assert solve(problem, 20_000) == Solution((Choice(0, (3, 4, 5)), Choice(0, (0, 1, 2))))
