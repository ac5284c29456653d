"""Conversions between the scalar types. They read and write numbers as Go does, which is stricter than Python."""

import contextlib
import math
import re

from kubedevice.cel.errors import EvaluationError
from kubedevice.cel.library.registry import Library, free
from kubedevice.cel.values import INT_MAX, INT_MIN, UINT_MAX, TypeValue, Uint, checked_int, checked_uint, name_of_type

builtin = Library()

_TRUTHS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True)
_TRUTHS |= dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False)

builtin.add("dyn(T) -> dyn", lambda value: value, free)
builtin.add("type(T) -> type", lambda value: TypeValue(name_of_type(type(value))), free)
for _kind in ("bool", "int", "uint", "double", "string", "bytes", "duration", "timestamp"):
    builtin.add(f"{_kind}({_kind}) -> {_kind}", lambda value: value, free)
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
