"""Functions of text, among them regular expressions and `format`.

Positions count code points. Regular expressions have RE2's syntax and run in linear time. `'%s has %d'.format([a,
b])` is as in version 2 of CEL's string extension.
"""

import math
import re
import string
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from kubedevice.cel.errors import EvaluationError
from kubedevice.cel.library.registry import builtin, library
from kubedevice.cel.library.standard import decode_text, double_to_string
from kubedevice.cel.library.times import duration_to_string, timestamp_to_string
from kubedevice.cel.values import (
    CHARACTERS_PER_STEP,
    MAX_STEPS,
    Duration,
    Timestamp,
    TypeValue,
    Value,
    from_key,
    name_of_type,
    no_overload,
    weigh,
)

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


REGEX_FUNCTIONS = frozenset({"matches", ".matches", ".find", ".findAll"})
_MAX_MEMORY = 2 << 20
# Finding out that a pattern is too large takes about as long as this many steps.
_REFUSAL_COST = 100_000


@lru_cache(maxsize=64)
def compile_pattern(pattern: str) -> Any:
    import re2

    if "\\C" in pattern.replace("\\\\", "") and "\\Q" not in pattern:
        # RE2 can match a single byte; Go cannot.
        raise EvaluationError("error parsing regexp: invalid escape sequence: \\C")

    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, _MAX_MEMORY
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise EvaluationError(f"error parsing regexp: {error.args[0].decode(errors='replace')[:200]}") from None


def _regex_cost(text: str, pattern: str) -> int:
    try:
        return int(compile_pattern(pattern).programsize * (1 + len(text) // 50))
    except EvaluationError:
        return _REFUSAL_COST


@builtin("string matches(string) -> bool", "matches(string, string) -> bool", cost=_regex_cost)
def _matches(text: str, pattern: str) -> bool:
    return compile_pattern(pattern).search(text) is not None


@library("string find(string) -> string", cost=_regex_cost)
def _find(text: str, pattern: str) -> str:
    found = compile_pattern(pattern).search(text)
    return found.group() if found else ""


@library(
    "string findAll(string) -> list<string>",
    "string findAll(string, int) -> list<string>",
    # Each match may scan the rest of the text.
    cost=lambda text, pattern, *_: _regex_cost(text, pattern) * (1 + len(text) // 50) + 5 * len(text),
)
def _find_all(text: str, pattern: str, limit: int = -1) -> tuple[str, ...]:
    found, previous_end = [], -1
    for match in compile_pattern(pattern).finditer(text):
        # Go skips an empty match that touches the match before it.
        if match.end() > previous_end:
            found.append(match.group())
        previous_end = match.end()
    return tuple(found if limit < 0 else islice(found, limit))


_CLAUSE = r"(?s)%(?:%|(?:\.([0-9]*))?(.?))"
_MAX_PRECISION = 100
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "+")
_SPECIAL_DOUBLES = {"NaN": "NaN", "Infinity": "∞", "-Infinity": "-∞"}
_WHOLE = ("int", "uint")
_PRINTABLE = (*_WHOLE, "double", "bool", "string", "bytes", "list", "map", "type", "null_type")
ACCEPTED_TYPES = {
    "s": (*_PRINTABLE, Duration.type_name, Timestamp.type_name),
    "d": _WHOLE,
    "o": _WHOLE,
    "b": (*_WHOLE, "bool"),
    "x": (*_WHOLE, "string", "bytes"),
    "X": (*_WHOLE, "string", "bytes"),
    "f": ("double", "string"),
    "e": ("double", "string"),
}


def clauses(template: str) -> Iterator[tuple[str, int]]:
    """The verb and the precision of each clause that takes an argument."""
    for found in re.finditer(_CLAUSE, template):
        if found[0] == "%%":
            continue
        digits, verb = found.groups()
        if verb not in ACCEPTED_TYPES or digits == "":
            raise EvaluationError(f"could not parse formatting clause {found[0][:20]!r}")
        if digits and (len(digits) > 3 or int(digits) > _MAX_PRECISION):
            raise EvaluationError(f"the precision of a formatting clause is at most {_MAX_PRECISION}")
        yield verb, int(digits or 6)


def wrong_type(verb: str, type_name: str) -> EvaluationError:
    return EvaluationError(f"error during formatting: %{verb} cannot print a value of type {type_name}")


def _format_cost(template: str, arguments: tuple[Value, ...]) -> int:
    """A double can print as hundreds of digits."""
    return len(template) + 40 * weigh((arguments,), MAX_STEPS)


@library("string format(list<dyn>) -> string", cost=_format_cost)
def _format(template: str, arguments: tuple[Value, ...]) -> str:
    wanted = list(clauses(template))
    if len(wanted) > len(arguments):
        raise EvaluationError(f"index {len(arguments)} out of range")
    printed = (_print(verb, precision, value) for (verb, precision), value in zip(wanted, arguments, strict=False))
    return re.sub(_CLAUSE, lambda found: "%" if found[0] == "%%" else next(printed), template)


def _print(verb: str, precision: int, value: Value) -> str:
    if (type_name := name_of_type(type(value))) not in ACCEPTED_TYPES[verb]:
        raise wrong_type(verb, type_name)
    if verb == "s":
        return _text(value)
    if verb in "fe":
        return _double(verb, precision, value)
    if isinstance(value, str | bytes):
        digits = (value.encode() if isinstance(value, str) else value).hex()
        return digits.upper() if verb == "X" else digits
    return format(int(value), verb)


def _double(verb: str, precision: int, value: float | str) -> str:
    """For American English: `1,234.50`, or a mantissa times a raised power of ten."""
    if isinstance(value, str):
        if value not in _SPECIAL_DOUBLES:
            raise wrong_type(verb, "string")
        return _SPECIAL_DOUBLES[value]
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "∞" if value > 0 else "-∞"
    if verb == "f":
        return f"{value:,.{precision}f}"
    # Kubernetes takes the precision of this clause for a width.
    mantissa, _, exponent = f"{value:e}".partition("e")
    return f"{mantissa}\xd710{exponent.translate(_SUPERSCRIPTS)}".rjust(precision)


def _text(value: Value) -> str:
    match value:
        case str():
            return value
        case bool():
            return str(value).lower()
        case int():
            return str(value)
        case float():
            return double_to_string(value)
        case bytes():
            return decode_text(value)
        case None:
            return "null"
        case Duration():
            return duration_to_string(value)
        case Timestamp():
            return timestamp_to_string(value)
        case TypeValue():
            return value.name
        case tuple():
            return f"[{', '.join(map(_member, value))}]"
        case dict():
            entries = sorted((_member(from_key(key)), _member(item)) for key, item in value.items())
            return f"{{{', '.join(f'{key}:{item}' for key, item in entries)}}}"
    raise wrong_type("s", name_of_type(type(value)))


def _member(value: Value) -> str:
    """Inside a list or a map, a value prints more like its literal."""
    match value:
        case str():
            return quote(value)
        case bytes():
            return f"b{quote(_text(value))}"
        case float():
            return f"{value:f}" if math.isfinite(value) else quote(_text(value))
        case Duration():
            return f'duration("{_text(value)}")'
        case Timestamp():
            return f'timestamp("{_text(value)}")'
    return _text(value)
