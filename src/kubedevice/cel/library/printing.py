"""`'%s has %d'.format([a, b])`, as in version 2 of CEL's string extension."""

import math
import re
from collections.abc import Iterator

from kubedevice.cel.errors import EvaluationError
from kubedevice.cel.library.conversions import decode_text, double_to_string
from kubedevice.cel.library.registry import Library
from kubedevice.cel.library.strings import quote
from kubedevice.cel.library.times import duration_to_string, timestamp_to_string
from kubedevice.cel.values import MAX_STEPS, Duration, Timestamp, TypeValue, Value, from_key, name_of_type, weigh

library = Library()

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


def _cost(template: str, arguments: tuple[Value, ...]) -> int:
    """A double can print as hundreds of digits."""
    return len(template) + 40 * weigh((arguments,), MAX_STEPS)


@library("string format(list<dyn>) -> string", cost=_cost)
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
