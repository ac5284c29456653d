"""Runs rules one after another, each on a driver that the last has not spoilt, and reports their results."""

import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from xml.etree import ElementTree

from kubedevice.conformance.failures import Advice, Blocked, Broken, Skip, shortened
from kubedevice.conformance.fake_kubelet import Timeouts
from kubedevice.conformance.harness import Api, DriverUnderTest, Harness, open_harness
from kubedevice.conformance.rule import Outcome, Result, Rule, Stage
from kubedevice.conformance.rules import RULES
from kubedevice.model.problems import InputError, did_you_mean
from kubedevice.model.releases import DRA, HEALTH_STATUS
from kubedevice.system.text import printable
from kubedevice.wire.values import WireError

_DYING_SECONDS = 0.1
"""A call fails a moment before the process that it killed has gone."""


def rule_names(option: str, values: Sequence[str]) -> set[str]:
    """Reads the rules that a flag names. Each value may list several, with commas. Raises InputError."""
    names = {name.strip() for value in values for name in value.split(",")} - {""}
    if values and not names:
        raise InputError(f"{option} needs the name of a rule; --list shows them")
    if name := min(names - RULES.keys(), default=""):
        raise InputError(f"{option}: there is no rule {name!r}{did_you_mean(name, RULES) or '; --list shows them'}")
    return names


async def check(
    tested: DriverUnderTest,
    timeouts: Timeouts,
    chosen: Collection[str] = RULES,
    expected: Collection[str] = (),
    on_start: Callable[[Rule], None] = lambda _: None,
    gates_off: Collection[str] = (),
) -> list[Result]:
    """Judges each chosen rule. There is also a result for any other whose failure kept those from being judged."""
    results: dict[str, Result] = {}
    blockers: set[str] = set()
    async with open_harness(tested, timeouts) as harness:
        for rule in sorted((each for each in RULES.values() if each.name in chosen), key=lambda each: each.stage):
            if rule.name in blockers:
                continue
            if rule.api not in tested.apis:
                results[rule.name] = Result(rule, "skip", f"--api leaves out {rule.api.value}")
                continue
            if gate := next((each for each in _gates_of(rule) if each in gates_off), ""):
                results[rule.name] = Result(rule, "skip", f"the kubelet's config turns {gate} off")
                continue
            on_start(rule)
            harness.transcript.lines.clear()
            started = time.monotonic()
            try:
                result = await _judged(harness, rule)
            except Blocked as obstacle:
                result = Result(rule, "skip", f"cannot be judged until {obstacle.culprit} passes")
                if obstacle.culprit not in blockers:
                    blockers.add(obstacle.culprit)
                    message = await _with_ending(harness, str(obstacle))
                    results[obstacle.culprit] = _with_evidence(harness, RULES[obstacle.culprit], "fail", message)
                    await harness.tidy(is_suspect=True)
            else:
                await harness.tidy(is_suspect=result.outcome == "fail")
            results.setdefault(rule.name, replace(result, seconds=time.monotonic() - started))
        await harness.release_allocations()
    # Nothing excuses a failure that has left other rules unjudged.
    excused = set(expected) - blockers
    return [_excused(results[name]) if name in excused else results[name] for name in RULES if name in results]


def _gates_of(rule: Rule) -> list[str]:
    """Without any of these the kubelet never makes the rule's calls."""
    return [DRA.name] * (rule.api is Api.DRA) + [HEALTH_STATUS.name] * rule.name.startswith("health-")


async def _judged(harness: Harness, rule: Rule) -> Result:
    outcome: Outcome
    try:
        if rule.stage is not Stage.CONTROLLER:
            await harness.require(rule.api)
        outcome, summary = "pass", await rule.judge(harness) or ""
    except Skip as reason:
        outcome, summary = "skip", str(reason)
    except Advice as advice:
        outcome, summary = "warn", str(advice)
    except (Broken, WireError) as error:
        outcome, summary = "warn" if rule.is_advice else "fail", str(error)
    try:
        await harness.watch_for(0 if outcome in ("pass", "skip") else _DYING_SECONDS)
    except Broken as error:
        if str(error) not in summary:
            summary = str(error) if outcome in ("pass", "skip") else f"{summary}; {error}"
        outcome = "fail"
    return (
        Result(rule, outcome, summary)
        if outcome in ("pass", "skip")
        else _with_evidence(harness, rule, outcome, summary)
    )


async def _with_ending(harness: Harness, summary: str) -> str:
    try:
        await harness.watch_for(_DYING_SECONDS)
    except Broken as error:
        return summary if str(error) in summary else f"{summary}; {error}"
    return summary


def _with_evidence(harness: Harness, rule: Rule, outcome: Outcome, summary: str) -> Result:
    source = harness.controller.process if harness.controller and rule.stage is Stage.CONTROLLER else harness
    output = [shortened(each, 240) for each in source.last_output()] if source and outcome == "fail" else []
    summary = shortened(summary)
    if (
        outcome == "fail"
        and rule.api is Api.DEVICE_PLUGIN
        and harness.tested.is_ours
        and Api.DRA in harness.tested.apis
    ):
        summary += ". If the driver is only for DRA, add --api dra"
    return Result(rule, outcome, summary, tuple(harness.transcript.lines), tuple(output))


def _excused(result: Result) -> Result:
    if result.outcome == "pass":
        return replace(result, outcome="warn", summary="passes, though it was expected to fail")
    return replace(result, is_expected=result.outcome == "fail")


def is_success(results: Sequence[Result]) -> bool:
    """Whether some rule was judged, and none failed unexpectedly."""
    judged = [each for each in results if each.outcome != "skip"]
    return bool(judged) and all(each.outcome != "fail" or each.is_expected for each in judged)


_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def headline(result: Result) -> str:
    return f"as expected: {result.summary}" if result.is_expected else result.summary or result.rule.requirement


def details(result: Result) -> Iterator[str]:
    if not result.calls and result.outcome != "fail":
        return
    yield f"The rule: {result.rule.requirement}."
    yield f"On a real node: {result.rule.consequence}."
    for title, lines in (("What happened:", result.calls), ("The driver's last output:", result.output)):
        if lines:
            yield title
            yield from (f"  {printable(each, '    ')}" for each in lines)


def message(result: Result) -> str:
    return "\n".join([printable(headline(result)), *details(result)])


def tally(results: Sequence[Result]) -> str:
    """The report's last line, which counts the outcomes."""
    counts = Counter("expected" if each.is_expected else each.outcome for each in results)
    words = {"pass": "passed", "fail": "failed", "expected": "failed as expected", "warn": "warned", "skip": "skipped"}
    line = ", ".join(f"{counts[key]} {word}" for key, word in words.items() if counts[key])
    return line if counts.keys() - {"skip"} else f"{line}: nothing was judged, which is not a pass"


def document(results: Sequence[Result]) -> dict[str, object]:
    return {"rules": [{"name": each.rule.name, "outcome": each.outcome, "message": message(each)} for each in results]}


def junit(results: Sequence[Result]) -> bytes:
    """Writes the results as JUnit XML.

    It has no warnings, so they pass with their text as output. An expected failure counts as skipped.
    """
    suite = ElementTree.Element("testsuite", name="kubedevice check", tests=str(len(results)), errors="0")
    for each in results:
        group = f"kubedevice.{each.rule.api.name.lower()}"
        case = ElementTree.SubElement(
            suite, "testcase", classname=group, name=each.rule.name, time=f"{each.seconds:.3f}"
        )
        text = _NOT_XML.sub("?", message(each))
        if each.outcome in ("fail", "skip"):
            tag = "failure" if each.outcome == "fail" and not each.is_expected else "skipped"
            ElementTree.SubElement(case, tag, message=text.partition("\n")[0]).text = text
        elif each.outcome == "warn":
            ElementTree.SubElement(case, "system-out").text = f"warning: {text}"
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    suite.set("time", f"{sum(each.seconds for each in results):.3f}")
    (root := ElementTree.Element("testsuites")).append(suite)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"
