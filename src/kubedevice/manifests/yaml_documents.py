"""Parses YAML as kubectl does, by building values from libyaml's events.

PyYAML's own loader is several times slower, overflows the C stack on deep nesting, and expands aliases without
bound. It also differs from kubectl for unquoted scalars such as `y`, `1e3`, `1:30` and dates.
"""

import base64
import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent, SequenceStartEvent

from kubedevice.manifests.files import (
    CHARACTERS_PER_NODE,
    MAX_ALIAS_FACTOR,
    MAX_ALIAS_NODES,
    TOO_DEEP,
    SyntaxProblem,
)
from kubedevice.manifests.json_nesting import MAX_NESTING
from kubedevice.model.problems import quoted

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "off", "Off", "OFF", "false", "False", "FALSE"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL"), None),
}
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)")
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(0[0-7]+)|0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_LONGEST_NUMBER = 400


@lru_cache(maxsize=8192)
def resolve(text: str) -> Scalar:
    """Gives what an unquoted scalar means. Raises ValueError for `.inf` and `.nan`, which JSON cannot hold."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789" or len(text) > _LONGEST_NUMBER:
        return text
    if _NOT_FINITE.fullmatch(text):
        raise ValueError(f"{text} is not a number that Kubernetes can hold; put it in quotes")
    digits = text.replace("_", "")
    if found := _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if found[1] else 0)
        if -(2**63) <= whole < 2**64:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


def needs_quotes(text: str) -> bool:
    """Whether kubectl would take the bare text for anything but that string."""
    try:
        return not isinstance(resolve(text), str)
    except ValueError:
        return True


Warn = Callable[[int, str], None]

_TAG = "tag:yaml.org,2002:"
_RESOLVED_TAGS = {_TAG + name for name in ("int", "float", "bool", "null")}
_HINTS = (
    (r"^ *\t", "indent with spaces, not tabs"),
    (r"^[ -]*\xa0|:\xa0", "replace the no-break spaces with plain ones"),
    (r"^```", "remove the Markdown fence"),
    (r"^\s*(//|/\*)", "a comment starts with `#`"),
    (r"\{\{.*\}\}", "this looks like a template, so render it first"),
)


def load_yaml(text: str, warn: Warn) -> list[Any]:
    """Parses every document, empty ones included. Raises SyntaxProblem."""
    try:
        try:
            return _Builder(text, warn).documents()
        except yaml.MarkedYAMLError as error:
            raise _explain(error) from None
        except yaml.reader.ReaderError as error:
            line = text.encode()[: error.position].count(b"\n") + 1
            raise SyntaxProblem(line, f"not YAML text: {error.reason}") from None
    except SyntaxProblem as problem:
        lines = text.split("\n", problem.line)[: problem.line]
        raise SyntaxProblem(problem.line, f"{problem}{_hint(lines[-3:])}") from None


def _explain(error: yaml.MarkedYAMLError) -> SyntaxProblem:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    cause = f"invalid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line + 1 != line:
        cause += f" ({error.context} from line {error.context_mark.line + 1})"
    return SyntaxProblem(line, cause)


def _hint(lines: list[str]) -> str:
    """A parser often notices a mistake only on a later line, so look at the last few, latest first."""
    found = (hint for line in reversed(lines) for pattern, hint in _HINTS if re.search(pattern, line[:1000]))
    return next((f"; {hint}" for hint in found), "")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Merge:
    """Stands for a `<<` key until its document is known to be within the limits, since merging copies."""


class _Builder:
    def __init__(self, text: str, warn: Warn) -> None:
        self._next: Callable[[], Any] = yaml.CBaseLoader(text).get_event
        self._warn = warn
        self._most_nodes = len(text)
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._unmerged: list[dict[Any, Any]] = []
        self._nodes = 0
        self._aliased = 0
        self._deepest = 0

    def documents(self) -> list[Any]:
        documents = []
        while (event := self._next()) is not None:
            if type(event) is yaml.DocumentStartEvent:
                self._anchors.clear()
                nodes, aliased = self._nodes, self._aliased
                documents.append(self._value(self._next(), 0))
                self._check_aliases(event, self._nodes - nodes, self._aliased - aliased)
                for mapping in self._unmerged:
                    _merge(mapping)
                self._unmerged.clear()
        return documents

    def _check_aliases(self, event: Any, nodes: int, aliased: int) -> None:
        if self._nodes + self._aliased > MAX_ALIAS_NODES and nodes + aliased > MAX_ALIAS_FACTOR * nodes:
            cause = f"aliases expand the document past the limit: {MAX_ALIAS_FACTOR} times its size and a million nodes"
            raise SyntaxProblem(_line(event), cause)

    def _value(self, event: Any, depth: int) -> Any:
        if event.anchor is None:
            return self._content(event, depth)
        if type(event) is AliasEvent:
            return self._alias(event, depth)
        # Until its value is complete the anchor is unknown, which rules out cycles.
        self._anchors.pop(event.anchor, None)
        before, deepest, self._deepest = self._nodes + self._aliased, self._deepest, depth
        value = self._content(event, depth)
        self._anchors[event.anchor] = value, self._nodes + self._aliased - before, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise SyntaxProblem(_line(event), f"the alias *{event.anchor} has no complete anchor before it")
        value, size, height = self._anchors[event.anchor]
        self._nodes += 1
        self._aliased += size - 1
        self._reach(event, depth + height)
        self._check_aliases(event, self._most_nodes, self._aliased)
        return value

    def _reach(self, event: Any, depth: int) -> None:
        if depth > MAX_NESTING:
            raise SyntaxProblem(_line(event), TOO_DEEP)
        self._deepest = max(self._deepest, depth)

    def _content(self, event: Any, depth: int) -> Any:
        self._nodes += 1
        if type(event) is ScalarEvent:
            text = event.value
            self._nodes += len(text) // CHARACTERS_PER_NODE
            try:
                if event.tag:
                    return _tagged(event.tag, text)
                return text if event.style else resolve(text)
            except ValueError as error:
                raise SyntaxProblem(_line(event), str(error)) from None
        if depth >= self._deepest:
            self._reach(event, depth + 1)
        if type(event) is MappingStartEvent:
            return self._mapping(depth + 1)
        assert type(event) is SequenceStartEvent
        items = []
        while type(event := self._next()) is not SequenceEndEvent:
            items.append(self._value(event, depth + 1))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[Any, Any] = {}
        merges = False
        while type(event := self._next()) is not MappingEndEvent:
            key = self._value(event, depth)
            if type(key) is not str:
                key = _key_text(key, event)
            value = self._value(self._next(), depth)
            if key == "<<" and type(event) is ScalarEvent and not event.style:
                key, value, merges = _Merge(), _merge_sources(value, event), True
            elif key in mapping:
                self._repeated(key, event, depth)
                del mapping[key]
            mapping[key] = value
        if merges:
            self._unmerged.append(mapping)
        return mapping

    def _repeated(self, key: str, event: Any, depth: int) -> None:
        if depth == 1 and key in ("apiVersion", "kind"):
            # kubectl would silently drop the first object.
            raise SyntaxProblem(_line(event), f"{key} appears twice in one document; is a `---` line missing?")
        self._warn(_line(event), f"the key {quoted(key)} appears twice; the later value counts")


def _tagged(tag: str, text: str) -> Any:
    if tag == _TAG + "binary":
        try:
            return base64.b64decode(text).decode()
        except ValueError:
            raise ValueError("a !!binary value must be UTF-8 text in base64") from None
    return resolve(text) if tag in _RESOLVED_TAGS else text


def _key_text(key: Any, event: Any) -> str:
    if not isinstance(key, int | float):
        raise SyntaxProblem(_line(event), "a mapping key must be a string, a number or a boolean")
    return str(key).lower()


def _merge_sources(value: Any, event: Any) -> list[dict[str, Any]]:
    sources = value if isinstance(value, list) else [value]
    if not all(isinstance(source, dict) for source in sources):
        raise SyntaxProblem(_line(event), "`<<` needs a mapping or a list of mappings")
    return sources


def _merge(mapping: dict[Any, Any]) -> None:
    """As in kubectl, `<<` overrides the keys before it, and of several sources the first wins."""
    entries = list(mapping.items())
    mapping.clear()
    for key, value in entries:
        if type(key) is _Merge:
            for source in reversed(value):
                mapping.update(source)
        else:
            mapping[key] = value
