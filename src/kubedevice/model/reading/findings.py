"""Errors and warnings about the input, tied to where they arise."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from kubedevice.model.problems import FieldPath
from kubedevice.model.reading.files import InputFile
from kubedevice.model.reading.lines import find_lines


class Origin(NamedTuple):
    """A place in a file. The path starts with the document's index."""

    file: InputFile
    is_json: bool
    path: FieldPath

    def at(self, *path: str | int) -> "Origin":
        return Origin(self.file, self.is_json, (*self.path, *path))


class Finding(Struct, frozen=True):
    origin: Origin
    message: str
    is_error: bool = True
    line: int | None = None
    """Set where the line is known already."""


def lines_of(findings: Sequence[Finding]) -> list[int]:
    """Reads each file once, however many findings it has."""
    paths = defaultdict(list)
    for finding in findings:
        if finding.line is None:
            paths[finding.origin.file, finding.origin.is_json].append(finding.origin.path)
    lines = {file: find_lines(file.text, is_json, wanted) for (file, is_json), wanted in paths.items()}
    return [lines[each.origin.file][each.origin.path] if each.line is None else each.line for each in findings]


def describe(findings: Sequence[Finding]) -> list[str]:
    """Each finding as `file:line: message`."""
    return [
        f"{finding.origin.file.name}{f':{line}' if line else ''}: {finding.message}"
        for finding, line in zip(findings, lines_of(findings), strict=True)
    ]
