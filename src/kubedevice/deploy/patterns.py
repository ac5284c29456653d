"""Rewrites a pattern of Python's `re` for RE2, which CEL uses, so that it matches at least what it did."""

import re
from collections.abc import Iterable
from itertools import groupby
from re import _compiler, _parser  # type: ignore[attr-defined]  # nothing public gives a pattern's parts
from typing import Any, NamedTuple

from kubedevice.cel import is_pattern

_ANYTHING = "(?s:.*)"
_MOST_REPEATS = 1000


class Rewritten(NamedTuple):
    """A pattern for RE2."""

    pattern: str
    loss: str
    """What it matches although Python's would not, if anything."""


def for_re2(pattern: str) -> Rewritten:
    parsed, writer = _parser.parse(pattern), _Writer()
    text = writer.sequence(parsed, parsed.state.flags, is_last=True)
    if not is_pattern(text):
        return Rewritten("", "at all, since it is too large for RE2")
    return Rewritten(text, " or ".join(writer.losses))


class _Writer:
    def __init__(self) -> None:
        self.losses: dict[str, None] = {}

    def sequence(self, nodes: Any, flags: int, is_last: bool = False) -> str:
        """`is_last` if nothing follows it in the whole pattern."""
        return "".join(self._node(each, flags, is_last and at == len(nodes)) for at, each in enumerate(nodes, 1))

    def _node(self, node: Any, flags: int, is_last: bool) -> str:
        match str(node[0]), node[1]:
            case "LITERAL" | "NOT_LITERAL" | "IN", _:
                return self._characters(node, flags)
            case "ANY", _:
                return "(?s:.)" if flags & re.DOTALL else "."
            case "BRANCH", (_, branches):
                return f"(?:{'|'.join(self.sequence(each, flags, is_last) for each in branches)})"
            case "SUBPATTERN", (_, added, removed, inner):
                flags &= ~re.ASCII if added & re.UNICODE else -1
                return f"(?:{self.sequence(inner, (flags | added) & ~removed, is_last)})"
            case "MAX_REPEAT" | "MIN_REPEAT", (least, most, inner):
                return self._repeat(least, most, self.sequence(inner, flags))
            case "POSSESSIVE_REPEAT", (least, most, inner):
                return self._losing("in its possessive repeats", self._repeat(least, most, self.sequence(inner, flags)))
            case "ATOMIC_GROUP", inner:
                return self._losing("in its atomic groups", f"(?:{self.sequence(inner, flags)})")
            case "AT", place:
                return self._anchor(str(place), flags, is_last)
            case "ASSERT" | "ASSERT_NOT" | "FAILURE", _:
                return self._losing("in its lookarounds", "")
        return self._losing("in its references to groups", _ANYTHING)

    def _losing(self, what: str, text: str) -> str:
        self.losses[what] = None
        return text

    def _repeat(self, least: int, most: int, inner: str) -> str:
        if least > _MOST_REPEATS or _MOST_REPEATS < most < _parser.MAXREPEAT:
            return self._losing(f"in its counts above {_MOST_REPEATS}", f"(?:{inner})*")
        return f"(?:{inner}){{{least},{'' if most == _parser.MAXREPEAT else most}}}"

    def _anchor(self, place: str, flags: int, is_last: bool) -> str:
        match place, bool(flags & re.MULTILINE):
            case ("AT_BEGINNING_STRING", _) | ("AT_BEGINNING", False):
                return "^"
            case "AT_BEGINNING", True:
                return "(?m:^)"
            case "AT_END_STRING", _:
                return "$"
            case "AT_END", True:
                return "(?m:$)"
            case "AT_END", False:  # Python's also matches before a last newline
                return r"\n?$" if is_last else self._losing("across lines", "(?m:$)")
        return self._losing("in its word boundaries", "")

    def _characters(self, node: Any, flags: int) -> str:
        kind, value = str(node[0]), node[1]
        members = [(str(name), each) for name, each in value] if kind == "IN" else [("LITERAL", value)]
        is_negated = kind == "NOT_LITERAL" or members[0][0] == "NEGATE"
        if flags & re.IGNORECASE or any(name == "CATEGORY" for name, _ in members):
            # Each Python and each Go has its own version of Unicode's tables.
            matcher = _compiler.compile(_parser.SubPattern(_parser.State(), [node]), _with_encoding(flags))
            codes = [code for code in range(128) if matcher.match(chr(code))]
            return self._losing("beyond ASCII", _set([*_ranges(codes), (128, 0x10FFFF)]))
        if kind == "LITERAL":
            return _escaped(value)
        return _set([x if name == "RANGE" else (x, x) for name, x in members if name != "NEGATE"], is_negated)


def _with_encoding(flags: int) -> int:
    return flags & ~re.UNICODE if flags & re.ASCII else flags | re.UNICODE


def _ranges(codes: list[int]) -> Iterable[tuple[int, int]]:
    runs = ([code for _, code in run] for _, run in groupby(enumerate(codes), lambda each: each[1] - each[0]))
    return ((run[0], run[-1]) for run in runs)


def _set(ranges: Iterable[tuple[int, int]], is_negated: bool = False) -> str:
    members = (_escaped(low) + f"-{_escaped(high)}" * (high > low) for low, high in ranges)
    return f"[{'^' * is_negated}{''.join(members)}]"


def _escaped(code: int) -> str:
    character = chr(code)
    if not "!" <= character <= "~":
        return rf"\x{{{code:x}}}"
    return character if character.isalnum() or character == "_" else f"\\{character}"
