"""Holds `plan` to the answers that upstream's allocator library gave. `make record-oracle` writes them anew."""

import pytest

from tests.oracle import recorded
from tests.oracle.comparison import agrees, checksum, devices, excuses, turns
from tests.oracle.defects import Defect
from tests.oracle.generator import RELEASES
from tests.oracle.minimal_cases import MINIMAL_CASES, RARE_CASES


def judged(release, name, lines):
    """Each pod's turn, with the oracle's outcomes."""
    case, (recorded_checksum, pods) = recorded.case_of(release, name), lines[name]
    assert checksum(case) == recorded_checksum, f"case {name} is not the one that was recorded: run make record-oracle"
    return zip(turns(case), pods, strict=True)


@pytest.mark.parametrize("release", RELEASES)
def test_random_cases_get_upstreams_answer(release):
    lines = recorded.read(release)
    for seed in recorded.SEEDS:
        for turn, expected in judged(release, seed, lines):
            assert agrees(turn, expected) or excuses(turn, expected), (seed, turn.pod, turn.outcome, expected)


@pytest.mark.parametrize("defect", Defect, ids=lambda each: each.label)
def test_a_defect_shows_on_its_minimal_case_until_upstream_fixed_it(defect):
    minimal = MINIMAL_CASES[defect.label]
    for release in RELEASES[RELEASES.index(minimal.first_release) :]:
        [(turn, expected)] = judged(release, defect.label, recorded.read(release))
        assert devices(turn.outcome) == minimal.promised
        is_fixed = release > defect.last_release
        assert (agrees(turn, expected), excuses(turn, expected)) == (is_fixed, [] if is_fixed else [defect]), release


@pytest.mark.parametrize("name", RARE_CASES)
def test_a_rare_case_gets_upstreams_answer(name):
    for release in RELEASES[RELEASES.index(RARE_CASES[name].first_release) :]:
        [(turn, expected)] = judged(release, name, recorded.read(release))
        assert agrees(turn, expected), release


def test_a_search_that_runs_out_excuses_nothing(monkeypatch):
    [(turn, expected)] = judged("1.35", Defect.COUNTERS_LEAK.label, recorded.read("1.35"))
    monkeypatch.setattr("tests.oracle.defects.BUDGET", 0)
    assert not excuses(turn, expected)


def test_a_defect_does_not_excuse_a_wrong_answer_of_ours_or_another_answer_of_upstreams():
    [(turn, expected)] = judged("1.35", Defect.COUNTERS_LEAK.label, recorded.read("1.35"))
    assert not excuses(turn._replace(verdict="error"), expected)
    assert not excuses(turn, {"node": ["error"]})
