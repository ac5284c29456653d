"""Text functions. Positions count code points."""

import string

from kubedevice.cel.errors import EvaluationError
from kubedevice.cel.library.registry import Library
from kubedevice.cel.values import CHARACTERS_PER_STEP, Value, no_overload

builtin = Library()
library = Library()

_TO_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_TO_UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)
_ESCAPES = str.maketrans({raw: f"\\{letter}" for raw, letter in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)})
# Python's own idea of white space also takes in four ASCII separators.
_SPACES = string.whitespace + "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))

builtin.add("string contains(string) -> bool", str.__contains__)
builtin.add("string startsWith(string) -> bool", str.startswith)
builtin.add("string endsWith(string) -> bool", str.endswith)
library.add("string lowerAscii() -> string", lambda text: text.translate(_TO_LOWER))
library.add("string upperAscii() -> string", lambda text: text.translate(_TO_UPPER))
library.add("string trim() -> string", lambda text: text.strip(_SPACES))


@library("strings.quote(string) -> string")
def quote(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'


def _within(text: str, position: int) -> int:
    if not 0 <= position <= len(text):
        raise EvaluationError(f"index out of range: {position}")
    return position


@library("string charAt(int) -> string")
def _char_at(text: str, position: int) -> str:
    return text[_within(text, position) : position + 1]


@library("string indexOf(string) -> int", "string indexOf(string, int) -> int")
def _index_of(text: str, part: str, start: int = 0) -> int:
    if start < 0:
        raise EvaluationError(f"index out of range: {start}")
    return text.find(part, start) if part else start


@library(
    "string lastIndexOf(string) -> int",
    "string lastIndexOf(string, int) -> int",
    # Python's backward search can take as long as trying every position.
    cost=lambda text, part, *_: len(text) * (len(part) + 100) // 1000,
)
def _last_index_of(text: str, part: str, start: int | None = None) -> int:
    if start is None:
        return text.rfind(part)
    if start < 0:
        raise EvaluationError(f"index out of range: {start}")
    if not part:
        return start
    return text.rfind(part, 0, start + len(part)) if start < len(text) else -1


@library("string substring(int) -> string", "string substring(int, int) -> string")
def _substring(text: str, start: int, end: int | None = None) -> str:
    if end is not None and start > end:
        raise EvaluationError(f"invalid substring range. start: {start}, end: {end}")
    return text[_within(text, start) : None if end is None else _within(text, end)]


def _replace_cost(text: str, old: str, new: str, limit: int = -1) -> int:
    places = text.count(old) if limit < 0 else min(limit, text.count(old))
    return (len(text) + places * len(new)) // CHARACTERS_PER_STEP


library(
    "string replace(string, string) -> string", "string replace(string, string, int) -> string", cost=_replace_cost
)(str.replace)


@library(
    "string split(string) -> list<string>",
    "string split(string, int) -> list<string>",
    cost=lambda text, separator, *_: len(text) // CHARACTERS_PER_STEP + text.count(separator),
)
def _split(text: str, separator: str, limit: int = -1) -> tuple[str, ...]:
    if limit == 0:
        return ()
    if separator:
        return tuple(text.split(separator, limit - 1 if limit > 0 else -1))
    return (*text[: limit - 1], text[limit - 1 :]) if 0 < limit < len(text) else tuple(text)


def _join_cost(parts: tuple[Value, ...], separator: str = "") -> int:
    return len(parts) + sum(len(part) + len(separator) for part in parts if type(part) is str) // CHARACTERS_PER_STEP


@library("list<string> join() -> string", "list<string> join(string) -> string", cost=_join_cost)
def _join(parts: tuple[Value, ...], separator: str = "") -> str:
    if any(type(part) is not str for part in parts):
        raise no_overload()
    return separator.join(parts)
