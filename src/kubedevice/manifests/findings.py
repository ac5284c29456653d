"""Errors and warnings about the input, and the search for their lines.

Parsing keeps no positions, since only a message needs one.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from kubedevice.manifests.codes import Code
from kubedevice.manifests.files import InputFile
from kubedevice.model.problems import FieldPath
from kubedevice.system.text import as_unicode

MOST_SHOWN = 20
_JSON_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}\n]|[^\s,:\[\]{}"]+')
_OPENERS, _CLOSERS = ("{", "["), ("}", "]")

_Token = tuple[int, str, str]
"""The line, a bracket or nothing, and a scalar's text."""


class _Collection(Struct):
    path: FieldPath
    is_mapping: bool
    items: int = 0
    key: str = ""


def find_lines(text: str, is_json: bool, paths: Iterable[FieldPath]) -> dict[FieldPath, int]:
    """The line of each path, which starts with a document's index. An absent field gets its nearest parent's."""
    paths = list(paths)
    wanted = {path[:length] for path in paths for length in range(1, len(path) + 1)}
    last_document = max(int(path[0]) for path in paths)
    found: dict[FieldPath, int] = {}
    for path, line in _positions(_json_tokens(text) if is_json else _yaml_tokens(text), wanted):
        # Of a repeated key the last one counts, so the search goes on to the end of the object.
        starts_object = len(path) == 1 or path[-2] == "items"
        if path in wanted:
            found[path] = line
        elif starts_object and (len(found) == len(wanted) or int(path[0]) > last_document):
            break
    return {path: next((found[path[:n]] for n in range(len(path), 0, -1) if path[:n] in found), 0) for path in paths}


def _positions(tokens: Iterable[_Token], wanted: set[FieldPath]) -> Iterator[tuple[FieldPath, int]]:
    """Each document, and each key and item directly within a wanted path."""
    stack = [_Collection((), is_mapping=False)]
    skipped_depth = 0
    for line, bracket, scalar in tokens:
        if skipped_depth:
            if bracket:
                skipped_depth += 1 if bracket in _OPENERS else -1
            continue
        if bracket in _CLOSERS:
            stack.pop()
            continue
        parent = stack[-1]
        is_key = parent.is_mapping and parent.items % 2 == 0
        if is_key:
            parent.key = scalar
        path = (*parent.path, parent.key if parent.is_mapping else parent.items)
        if is_key or not parent.is_mapping:
            yield path, line
        parent.items += 1
        if bracket and path in wanted:
            stack.append(_Collection(path, is_mapping=bracket == "{"))
        elif bracket:
            skipped_depth = 1


def _json_tokens(text: str) -> Iterator[_Token]:
    line = 1
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line += 1
        elif token in _OPENERS or token in _CLOSERS:
            yield line, token, ""
        else:
            yield line, "", json.loads(token) if "\\" in token else token.strip('"')


def _yaml_tokens(text: str) -> Iterator[_Token]:
    import yaml

    brackets: dict[type, str] = {
        yaml.MappingStartEvent: "{",
        yaml.MappingEndEvent: "}",
        yaml.SequenceStartEvent: "[",
        yaml.SequenceEndEvent: "]",
        yaml.ScalarEvent: "",
        yaml.AliasEvent: "",
    }
    event: Any
    for event in yaml.parse(text, yaml.CBaseLoader):
        if type(event) in brackets:
            yield event.start_mark.line + 1, brackets[type(event)], getattr(event, "value", "")


class Origin(Struct, frozen=True, gc=False):
    """A place in a file. The path starts with the document's index."""

    file: InputFile
    is_json: bool
    path: FieldPath

    def at(self, *path: str | int) -> "Origin":
        return Origin(self.file, self.is_json, (*self.path, *path))


class Finding(Struct, frozen=True):
    """An error or a warning about a place in a manifest."""

    origin: Origin
    message: str
    is_error: bool = True
    line: int | None = None
    """Set where the line is known already."""
    code: Code = Code.INVALID


def lines_of(findings: Sequence[Finding]) -> list[int]:
    """Finds each finding's line. It reads each file once, however many findings it has."""
    paths = defaultdict(list)
    for finding in findings:
        if finding.line is None:
            paths[finding.origin.file, finding.origin.is_json].append(finding.origin.path)
    lines = {file: _lines_in(file, is_json, wanted) for (file, is_json), wanted in paths.items()}
    return [lines[each.origin.file][each.origin.path] if each.line is None else each.line for each in findings]


def _lines_in(file: InputFile, is_json: bool, paths: list[FieldPath]) -> dict[FieldPath, int]:
    """In a large List, it searches only the pieces that the paths lead into."""
    if not file.large_list:
        return find_lines(file.text, is_json, paths)
    by_item = defaultdict(list)
    for path in paths:
        by_item[int(path[2]) if path[2:] else -1].append(path)
    lines = find_lines(file.large_list.outline, True, by_item.pop(-1)) if -1 in by_item else {}
    for indexes, before, text in file.large_list.pieces_with(by_item):
        within = {path: (0, i - indexes.start, *path[3:]) for i in indexes for path in by_item.get(i, ())}
        found = find_lines(text, True, within.values())
        lines |= {path: before + found[inner] for path, inner in within.items()}
    return lines


def describe(findings: Sequence[Finding]) -> list[str]:
    """Writes each finding as `file:line: message`."""
    return [
        as_unicode(f"{finding.origin.file.name}{f':{line}' if line else ''}: {finding.message}")
        for finding, line in zip(findings, lines_of(findings), strict=True)
    ]


@dataclass(frozen=True)
class Diagnostic:
    """An error or a warning about a config file, with its place. Line 0 is the file as a whole."""

    file: str
    line: int
    key: str
    message: str

    def __str__(self) -> str:
        return ": ".join(filter(None, (f"{self.file}:{self.line}" if self.line else self.file, self.key, self.message)))


def capped(diagnostics: Sequence[Diagnostic]) -> list[str]:
    """The first `MOST_SHOWN` as lines of text, and how many more there are."""
    more = len(diagnostics) - MOST_SHOWN
    return [*map(str, diagnostics[:MOST_SHOWN]), *([f"and {more} more"] if more > 0 else [])]
