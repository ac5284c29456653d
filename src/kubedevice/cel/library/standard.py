"""CEL's operators, conversions and optional values.

Conversions read and write numbers as Go does, which is stricter than Python. `or` and `orValue` are in the
evaluator, as they leave their argument unevaluated.
"""

import contextlib
import math
import operator
import re
from collections.abc import Callable

from kubedevice.cel.errors import EvaluationError
from kubedevice.cel.library.registry import builtin, free, library
from kubedevice.cel.values import (
    INT_MAX,
    INT_MIN,
    UINT_MAX,
    Duration,
    Optional,
    TypeValue,
    Uint,
    Value,
    checked_int,
    checked_uint,
    compare,
    equal,
    name_of_type,
    no_overload,
    strictly_equal,
    to_key,
)

builtin.add("!_(bool) -> bool", operator.not_, free)
builtin.add("-_(int) -> int", lambda number: checked_int(-number), free)
builtin.add("-_(double) -> double", operator.neg, free)
builtin.add("_==_(T, T) -> bool", strictly_equal)
builtin.add("_!=_(T, T) -> bool", lambda left, right: not equal(left, right))
builtin.add("@in(T, list) -> bool", lambda wanted, items: any(equal(wanted, item) for item in items))
builtin.add("@in(T, map) -> bool", lambda key, entries: to_key(key) in entries, free)


def quotient(left: int, right: int) -> int:
    if right == 0:
        raise EvaluationError("division by zero")
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _remainder(left: int, right: int) -> int:
    if right == 0:
        raise EvaluationError("modulus by zero")
    whole = quotient(left, right)
    return left - right * (checked_int(whole) if right < 0 else whole)


@builtin("_/_(double, double) -> double", cost=free)
def _divide(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _add_whole(symbol: str, calculate: Callable[[int, int], int]) -> None:
    builtin.add(f"_{symbol}_(int, int) -> int", lambda left, right: checked_int(calculate(left, right)), free)
    builtin.add(f"_{symbol}_(uint, uint) -> uint", lambda left, right: checked_uint(calculate(left, right)), free)


def _add_ordering(symbol: str, holds: Callable[[int, int], bool]) -> None:
    def run(left: Value, right: Value) -> bool:
        return holds(compare(left, right), 0)

    numbers = ("int", "uint", "double")
    pairs = [(left, right) for left in numbers for right in numbers]
    for left, right in pairs + [(kind, kind) for kind in ("bool", "string", "bytes", "duration", "timestamp")]:
        builtin.add(f"_{symbol}_({left}, {right}) -> bool", run, free if left in numbers else None)


for _symbol, _calculate in {"+": operator.add, "-": operator.sub, "*": operator.mul}.items():
    _add_whole(_symbol, _calculate)
    builtin.add(f"_{_symbol}_(double, double) -> double", _calculate, free)
_add_whole("/", quotient)
_add_whole("%", _remainder)
for _symbol, _holds in {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}.items():
    _add_ordering(_symbol, _holds)
for _kind in ("string", "bytes", "list"):
    builtin.add(f"_+_({_kind}, {_kind}) -> {_kind}", operator.add)
for _kind in ("string", "bytes", "list", "map"):
    builtin(f"size({_kind}) -> int", f"{_kind} size() -> int", cost=free)(len)


_TRUTHS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True)
_TRUTHS |= dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False)

builtin.add("dyn(T) -> dyn", lambda value: value, free)
builtin.add("type(T) -> type", lambda value: TypeValue(name_of_type(type(value))), free)
for _scalar in ("bool", "int", "uint", "double", "string", "bytes", "duration", "timestamp"):
    builtin.add(f"{_scalar}({_scalar}) -> {_scalar}", lambda value: value, free)
builtin.add("int(uint) -> int", lambda number: checked_int(int(number)), free)
builtin.add("uint(int) -> uint", checked_uint, free)
builtin("double(int) -> double", "double(uint) -> double", cost=free)(float)
builtin("string(int) -> string", "string(uint) -> string", cost=free)(str)
builtin.add("string(bool) -> string", lambda truth: "true" if truth else "false", free)
builtin.add("bytes(string) -> bytes", str.encode)


def unconvertible(target: str) -> EvaluationError:
    return EvaluationError(f"type conversion error from 'string' to '{target}'")


@builtin("int(double) -> int", cost=free)
def _double_to_int(number: float) -> int:
    if not INT_MIN < number < INT_MAX:
        raise EvaluationError("integer overflow")
    return int(number)


@builtin("uint(double) -> uint", cost=free)
def _double_to_uint(number: float) -> Uint:
    if not 0 <= number < UINT_MAX:
        raise EvaluationError("unsigned integer overflow")
    return Uint(number)


@builtin("int(string) -> int")
def _parse_int(text: str) -> int:
    found = re.fullmatch(r"([-+]?)(?=[0-9])0*+([0-9]{0,19})", text)
    if not found or not INT_MIN <= (number := int(f"{found[1]}0{found[2]}")) <= INT_MAX:
        raise unconvertible("int")
    return number


@builtin("uint(string) -> uint")
def _parse_uint(text: str) -> Uint:
    found = re.fullmatch(r"(?=[0-9])0*+([0-9]{0,20})", text)
    if not found or (number := int(f"0{found[1]}")) > UINT_MAX:
        raise unconvertible("uint")
    return Uint(number)


@builtin("double(string) -> double")
def _parse_double(text: str) -> float:
    if re.fullmatch(r"(?ai)[-+]?inf(inity)?|nan", text):
        return float(text)
    with contextlib.suppress(ValueError, OverflowError):
        if re.fullmatch(r"(?ai)[-+]?0x[0-9a-f.]++p[-+]?\d++", text):
            return float.fromhex(text)
        if re.fullmatch(r"[-+0-9._eE]++", text) and math.isfinite(number := float(text)):
            return number
    raise unconvertible("double")


@builtin("bool(string) -> bool")
def _parse_bool(text: str) -> bool:
    if text not in _TRUTHS:
        raise unconvertible("bool")
    return _TRUTHS[text]


@builtin("string(bytes) -> string")
def decode_text(octets: bytes) -> str:
    try:
        return octets.decode()
    except UnicodeDecodeError:
        raise EvaluationError("invalid UTF-8 in bytes, cannot convert to string") from None


@builtin("string(double) -> string", cost=free)
def double_to_string(number: float) -> str:
    """The fewest digits that identify the number, with an exponent below 0.0001 and from a million up."""
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "+Inf" if number > 0 else "-Inf"
    if number == 0 or 1e-4 <= abs(number) < 1e6:
        return repr(number).removesuffix(".0")
    digits = repr(abs(number)).partition("e")[0].replace(".", "").strip("0")
    return f"{number:.{len(digits) - 1}e}"


builtin.add("optional.none() -> optional<T>", Optional, free)
builtin.add("optional.of(T) -> optional<T>", lambda value: Optional((value,)), free)
builtin.add("optional<T> hasValue() -> bool", lambda optional: bool(optional.content), free)
builtin.add("list<T> first() -> optional<T>", lambda items: Optional(items[:1]), free)
builtin.add("list<T> last() -> optional<T>", lambda items: Optional(items[-1:]), free)


def content_of(optional: Value) -> tuple[Value, ...]:
    if type(optional) is not Optional:
        raise no_overload()
    return optional.content


@builtin("optional.ofNonZeroValue(T) -> optional<T>", cost=free)
def _of_non_zero(value: Value) -> Optional:
    return Optional((value,) if value and value != Duration(0) else ())


@builtin("optional<T> value() -> T", cost=free)
def _value(optional: Optional) -> Value:
    if not optional.content:
        raise EvaluationError("optional.none() dereference")
    return optional.content[0]


@library("optional.unwrap(list<optional<T>>) -> list<T>", "list<optional<T>> unwrapOpt() -> list<T>")
def _unwrap(optionals: tuple[Value, ...]) -> tuple[Value, ...]:
    return tuple(value for optional in optionals for value in content_of(optional))
