"""Results as text, as a document and as JUnit XML."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from kubedevice.conformance.rule import Result
from kubedevice.system.text import printable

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
    counts = Counter("expected" if each.is_expected else each.outcome for each in results)
    words = {"pass": "passed", "fail": "failed", "expected": "failed as expected", "warn": "warned", "skip": "skipped"}
    line = ", ".join(f"{counts[key]} {word}" for key, word in words.items() if counts[key])
    return line if counts.keys() - {"skip"} else f"{line}: nothing was judged, which is not a pass"


def document(results: Sequence[Result]) -> dict[str, object]:
    return {"rules": [{"name": each.rule.name, "outcome": each.outcome, "message": message(each)} for each in results]}


def junit(results: Sequence[Result]) -> bytes:
    """JUnit has no warnings, so they pass with their text as output. An expected failure counts as skipped."""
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
