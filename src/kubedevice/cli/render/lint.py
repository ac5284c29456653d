"""The results of `lint`: as text, as a document, as GitHub's workflow commands, and as SARIF."""

import os
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from kubedevice.analysis.answers import ReleaseUsed
from kubedevice.analysis.lint import Remark, Report
from kubedevice.cli.render import show, warn
from kubedevice.cli.render.formats import show_document
from kubedevice.cli.render.release import release_line
from kubedevice.manifests.codes import MEANINGS
from kubedevice.manifests.files import STANDARD_INPUT
from kubedevice.manifests.skipped import summarize
from kubedevice.model.meta import Json
from kubedevice.model.phrases import counted, some
from kubedevice.system.text import as_unicode, printable

_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


def show_report(report: Report, release: ReleaseUsed, output: str) -> None:
    if output == "github":
        commands = [_workflow_command(level, each) for level, each in _by_level(report)]
        show(*map(printable, [*commands, *_summary(report, release)]))
        return
    warn(*map(_with_code, report.warnings))
    if output == "text":
        show(*map(printable, [*map(_with_code, report.findings), *_summary(report, release)]))
    elif output == "sarif":
        show_document(_sarif(report, release), "json")
    else:
        show_document(_document(report) | {"release": release}, output)


def _with_code(remark: Remark) -> str:
    """The code ends the first line, since a selector's error goes on to point into the expression."""
    first, newline, rest = str(remark).partition("\n")
    return f"{first} [{remark.code}]{newline}{rest}"


def _summary(report: Report, release: ReleaseUsed) -> list[str]:
    """Each is one line whatever the names in it, so that none can become a workflow command."""
    checked = f"checked {counted(report.objects, 'object')} in {counted(report.files, 'file')}"
    if report.other_kinds:
        kinds = some(sorted(set(report.other_kinds)))
        checked += f", {len(report.other_kinds)} of them only for syntax and pod templates ({kinds})"
    verdict = counted(len(report.findings), "finding") if report.findings else "no findings"
    verdict += f", {report.ignored} ignored" if report.ignored else ""
    return [
        as_unicode(each).replace("\n", "\\n")
        for each in (*summarize(report.skipped), release_line(release), checked, verdict)
    ]


def _document(report: Report) -> Json:
    def entry(remark: Remark) -> Json:
        file, line, code, message = remark
        return {"file": as_unicode(file), "line": line, "code": code.value, "message": as_unicode(message)}

    return {
        "findings": [entry(each) for each in report.findings],
        "warnings": [entry(each) for each in report.warnings],
        "checked": {"files": report.files, "objects": report.objects},
        "skipped": [{"path": as_unicode(each.path), "reason": each.reason.value} for each in report.skipped],
        "ignored": report.ignored,
    }


def _by_level(report: Report) -> list[tuple[str, Remark]]:
    """GitHub and SARIF have the same words for these."""
    return [*(("error", each) for each in report.findings), *(("warning", each) for each in report.warnings)]


def _repository_path(name: str) -> Path:
    """GitHub finds a file by its path from the root of the checkout, and elsewhere we take that to be here."""
    path, root = Path(os.path.abspath(name)), os.environ.get("GITHUB_WORKSPACE") or os.getcwd()
    return path.relative_to(root) if path.is_relative_to(root) else Path(os.path.normpath(name))


def _workflow_command(level: str, remark: Remark) -> str:
    if remark.file == STANDARD_INPUT:
        properties, message = {}, str(remark)
    else:
        properties = {"file": _repository_path(remark.file).as_posix(), "line": str(remark.line or 1)}
        message = remark.message
    properties["title"] = remark.code
    listed = ",".join(f"{key}={value.translate(_PROPERTY_ESCAPES)}" for key, value in properties.items())
    return f"::{level} {listed}::{message.translate(_MESSAGE_ESCAPES)}"


def _sarif(report: Report, release: ReleaseUsed) -> Json:
    rules = [
        {
            "id": code.value,
            "shortDescription": {"text": meaning},
            "fullDescription": {"text": meaning},
            "help": {"text": f"{meaning} To leave these out, run `kubedevice lint --ignore {code}`."},
        }
        for code, meaning in MEANINGS.items()
    ]
    notes = [{"level": "note", "message": {"text": line}} for line in _summary(report, release)]
    run = {
        "tool": {"driver": {"name": "kubedevice", "version": version("kubedevice"), "rules": rules}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notes}],
        "results": [_result(level, each) for level, each in _by_level(report)],
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _result(level: str, remark: Remark) -> Json:
    """Code scanning wants a file and a line for every result."""
    path = _repository_path(remark.file)
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
    location = {"artifactLocation": {"uri": uri}, "region": {"startLine": remark.line or 1}}
    return {
        "ruleId": remark.code.value,
        "ruleIndex": list(MEANINGS).index(remark.code),
        "level": level,
        "message": {"text": as_unicode(remark.message)},
        "locations": [{"physicalLocation": location}],
    }
