"""Runs rules one after another, each on a driver that the last has not spoilt."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from kubedevice.conformance.harness import Harness, Subject, rig_for
from kubedevice.conformance.rule import Advice, Api, Blocked, Broken, Outcome, Result, Rule, Skip, Timeouts
from kubedevice.conformance.rules import RULES
from kubedevice.conformance.transcript import shortened
from kubedevice.model.problems import InputError, did_you_mean
from kubedevice.model.releases import DRA, HEALTH_STATUS
from kubedevice.wire.values import WireError

_DYING_SECONDS = 0.1
"""A call fails a moment before the process that it killed has gone."""


def rule_names(option: str, values: Sequence[str]) -> set[str]:
    """Each value may list several, with commas. Raises InputError."""
    names = {name.strip() for value in values for name in value.split(",")} - {""}
    if values and not names:
        raise InputError(f"{option} needs the name of a rule; --list shows them")
    if name := min(names - RULES.keys(), default=""):
        raise InputError(f"{option}: there is no rule {name!r}{did_you_mean(name, RULES) or '; --list shows them'}")
    return names


async def check(
    subject: Subject,
    patience: Timeouts,
    chosen: Collection[str] = RULES,
    expected: Collection[str] = (),
    on_start: Callable[[Rule], None] = lambda _: None,
    gates_off: Collection[str] = (),
) -> list[Result]:
    """A result for each chosen rule, and for any other whose failure kept those from being judged."""
    results: dict[str, Result] = {}
    blockers: set[str] = set()
    async with rig_for(subject, patience) as rig:
        for rule in sorted((each for each in RULES.values() if each.name in chosen), key=lambda each: each.stage):
            if rule.name in blockers:
                continue
            if gate := next((each for each in _gates_of(rule) if each in gates_off), ""):
                results[rule.name] = Result(rule, "skip", f"the kubelet's config turns {gate} off")
                continue
            on_start(rule)
            rig.transcript.lines.clear()
            started = time.monotonic()
            try:
                result = await _judged(rig, rule)
            except Blocked as obstacle:
                result = Result(rule, "skip", f"cannot be judged until {obstacle.culprit} passes")
                if obstacle.culprit not in blockers:
                    blockers.add(obstacle.culprit)
                    message = await _with_ending(rig, str(obstacle))
                    results[obstacle.culprit] = _with_evidence(rig, RULES[obstacle.culprit], "fail", message)
                    await rig.tidy(is_suspect=True)
            else:
                await rig.tidy(is_suspect=result.outcome == "fail")
            results.setdefault(rule.name, replace(result, seconds=time.monotonic() - started))
        await rig.release_allocations()
    # Nothing excuses a failure that has left other rules unjudged.
    excused = set(expected) - blockers
    return [_excused(results[name]) if name in excused else results[name] for name in RULES if name in results]


def _gates_of(rule: Rule) -> list[str]:
    """Without any of these the kubelet never makes the rule's calls."""
    return [DRA.name] * (rule.api is Api.DRA) + [HEALTH_STATUS.name] * rule.name.startswith("health-")


async def _judged(rig: Harness, rule: Rule) -> Result:
    outcome: Outcome
    try:
        await rig.require(rule.api)
        outcome, summary = "pass", await rule.judge(rig) or ""
    except Skip as reason:
        outcome, summary = "skip", str(reason)
    except Advice as advice:
        outcome, summary = "warn", str(advice)
    except (Broken, WireError) as error:
        outcome, summary = "warn" if rule.is_advice else "fail", str(error)
    try:
        await rig.watch_for(0 if outcome in ("pass", "skip") else _DYING_SECONDS)
    except Broken as error:
        if str(error) not in summary:
            summary = str(error) if outcome in ("pass", "skip") else f"{summary}; {error}"
        outcome = "fail"
    return (
        Result(rule, outcome, summary) if outcome in ("pass", "skip") else _with_evidence(rig, rule, outcome, summary)
    )


async def _with_ending(rig: Harness, summary: str) -> str:
    try:
        await rig.watch_for(_DYING_SECONDS)
    except Broken as error:
        return summary if str(error) in summary else f"{summary}; {error}"
    return summary


def _with_evidence(rig: Harness, rule: Rule, outcome: Outcome, summary: str) -> Result:
    output = [shortened(each, 240) for each in rig.last_output()] if outcome == "fail" else []
    return Result(rule, outcome, shortened(summary), tuple(rig.transcript.lines), tuple(output))


def _excused(result: Result) -> Result:
    if result.outcome == "pass":
        return replace(result, outcome="warn", summary="passes, though it was expected to fail")
    return replace(result, is_expected=result.outcome == "fail")


def is_success(results: Sequence[Result]) -> bool:
    judged = [each for each in results if each.outcome != "skip"]
    return bool(judged) and all(each.outcome != "fail" or each.is_expected for each in judged)
