"""One broken thing fails one rule, and nothing unjudged passes."""

import sys

import pytest

from kubedevice.conformance.failures import Transcript
from kubedevice.conformance.rules import RULES
from kubedevice.conformance.suite import is_success
from tests.conformance.running import judge, planted


def names_with(outcome, results):
    return [name for name, each in results.items() if each.outcome == outcome]


@pytest.mark.parametrize(
    ("defect", "rule"),
    [
        ("exits when refused", "kubelet-restart"),
        ("leaks on failure", "failed-prepare"),
        ("cannot rebind", "stale-sockets"),
    ],
)
def test_the_rules_after_a_failure_get_a_sound_driver(defect, rule):
    results = judge(planted("dra", defect), [rule, "unprepare-own-files", "remembers-claims"])
    assert names_with("fail", results) == [rule]
    assert names_with("pass", results) == ["unprepare-own-files", "remembers-claims"]


@pytest.mark.parametrize(
    ("api", "defect", "culprit", "words"),
    [
        ("dra", "answers garbage", "get-info-in-time", "cannot be decoded"),
        ("dra", "has no devices", "publishes-devices", "has published no device"),
        ("dra", "hangs in prepare", "prepare-in-time", "no answer within 1 s"),
        ("dra", "dies in prepare", "prepare-in-time", "UNAVAILABLE"),
        ("plugin", "has no devices", "lists-devices", "has listed no device"),
    ],
)
def test_what_keeps_rules_from_being_judged_fails_once_and_cannot_be_excused(api, defect, culprit, words):
    rules = ["devices-match", "request-names"] if api == "dra" else ["device-ids", "list-size"]
    results = judge(planted(api, defect), rules, step=1, expected=[culprit])
    assert names_with("fail", results) == [culprit]
    assert words in results[culprit].summary
    assert {results[each].summary for each in rules} == {f"cannot be judged until {culprit} passes"}
    assert not is_success([*results.values()])
    assert ("panic: nil map" in results[culprit].output) == (defect == "dies in prepare")


def test_a_crash_in_prepare_is_not_blamed_on_the_rule_that_first_meets_it():
    results = judge(planted("dra", "dies in prepare"), ["get-info-in-time", "prepare-in-time"])
    assert names_with("fail", results) == ["prepare-in-time"]
    failure = results["prepare-in-time"]
    assert failure.summary.endswith("the driver exited with status 3")
    assert failure.calls[-1].startswith("NodePrepareResources(claim-1) -> UNAVAILABLE")
    assert "panic: nil map" in failure.output


def test_a_daemon_that_the_driver_has_started_is_not_waited_for(monkeypatch):
    notes = []
    monkeypatch.setattr(Transcript, "note", lambda _, line: notes.append(line))
    assert names_with("pass", judge(planted("dra", "starts children"), ["shutdown-keeps-claims"]))
    assert "sent SIGTERM to the driver" in notes
    assert not [each for each in notes if each.startswith("killed it after")]


def test_a_driver_that_exits_is_shown_with_its_last_lines():
    program = "import sys; [print(i) for i in range(100_000)]; sys.stdout.flush(); sys.exit('no such flag')"
    results = judge([sys.executable, "-c", program], RULES)
    assert names_with("fail", results) == ["registration-socket"]
    assert len(names_with("skip", results)) == len(RULES) - 1
    assert results["registration-socket"].summary == "the driver exited with status 1 before it had registered"
    assert results["registration-socket"].output[-2:] == ("99999", "no such flag")


def test_skipping_everything_is_no_success():
    results = judge(planted("plugin"), ["devices-match"])
    assert names_with("skip", results) == ["devices-match"]
    assert not is_success([*results.values()])


def test_an_expected_failure_is_excused_and_one_that_passes_is_reported():
    rules = ["register-request", "list-size"]
    results = judge(planted("plugin", "has no domain"), rules, expected=rules)
    assert [(each.outcome, each.is_expected) for each in results.values()] == [("fail", True), ("warn", False)]
    assert results["list-size"].summary == "passes, though it was expected to fail"
    assert is_success([*results.values()])


def test_a_driver_that_starts_only_once_is_not_waited_for_in_every_rule():
    results = judge(planted("dra", "starts only once"), ["stale-sockets", "remembers-claims", "cdi-after-reboot"])
    assert [each.outcome for each in results.values()] == ["fail", "skip", "skip"]
    assert "FileExistsError" in results["stale-sockets"].output[-1]
