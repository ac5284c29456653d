"""Quantities."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from kubedevice.cel.errors import EvaluationError
from kubedevice.cel.library.registry import accepts, free, library
from kubedevice.cel.values import INT_MAX, INT_MIN, Opaque
from kubedevice.model.quantity import NANO, Notation, Quantity

_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
# Kubernetes keeps a binary quantity in 64 bits only if it has no more digits than this.
_BINARY_DIGITS = {"Ki": 11, "Mi": 8, "Gi": 5, "Ti": 2}
_DECIMAL_DIGITS = 18


@dataclass(frozen=True, slots=True)
class CelQuantity(Opaque):
    """A quantity, and how Kubernetes would hold it: `1000m` equals `1`, yet only the second is an integer to it."""

    type_name = "kubernetes.Quantity"
    quantity: Quantity
    # The power of ten by which a 64-bit count is scaled, or None for a number of arbitrary precision.
    scale: int | None = field(compare=False)


def _parse_cost(text: str) -> int:
    return 3 + len(text) // 10


@library("quantity(string) -> quantity", cost=_parse_cost)
def parse_quantity(text: str) -> CelQuantity:
    try:
        quantity = Quantity.parse(text)
    except ValueError as error:
        raise EvaluationError(str(error)) from None
    return CelQuantity(quantity, _scale(text, quantity.notation))


@lru_cache(maxsize=1024)
def _scale(text: str, notation: Notation) -> int | None:
    found = re.fullmatch(r"[-+]?0*([0-9]*)\.?([0-9]*)(.*)", text)
    assert found
    whole, fraction, suffix = found[1] or "0", found[2], found[3]
    if notation is Notation.BINARY:
        return 0 if not fraction and len(whole) <= _BINARY_DIGITS.get(suffix, 0) else None
    scale = (int(suffix[1:]) if notation is Notation.EXPONENT else _POWERS_OF_TEN[suffix]) - len(fraction)
    return scale if len(whole + fraction) <= _DECIMAL_DIGITS and scale >= -9 else None


library.add("isQuantity(string) -> bool", accepts(parse_quantity), _parse_cost)


@library("sign(quantity) -> int", cost=free)
def _sign(amount: CelQuantity) -> int:
    return (amount.quantity.nanos > 0) - (amount.quantity.nanos < 0)


@library("quantity compareTo(quantity) -> int", cost=free)
def _compare(left: CelQuantity, right: CelQuantity) -> int:
    return (left.quantity.nanos > right.quantity.nanos) - (left.quantity.nanos < right.quantity.nanos)


library.add("quantity isGreaterThan(quantity) -> bool", lambda left, right: _compare(left, right) > 0, free)
library.add("quantity isLessThan(quantity) -> bool", lambda left, right: _compare(left, right) < 0, free)


@library("quantity isInteger() -> bool", cost=free)
def _is_integer(amount: CelQuantity) -> bool:
    return amount.scale is not None and amount.scale >= 0 and INT_MIN <= int(amount.quantity) <= INT_MAX


@library("quantity asInteger() -> int", cost=free)
def _as_integer(amount: CelQuantity) -> int:
    if not _is_integer(amount):
        raise EvaluationError("cannot convert value to integer")
    return int(amount.quantity)


@library("quantity asApproximateFloat() -> double", cost=free)
def _as_double(amount: CelQuantity) -> float:
    try:
        return float(amount.quantity)
    except OverflowError:
        return _sign(amount) * float("inf")


def _as_quantity(value: CelQuantity | int) -> CelQuantity:
    return value if isinstance(value, CelQuantity) else CelQuantity(Quantity(value * NANO), 0)


@library("quantity add(quantity) -> quantity", "quantity add(int) -> quantity", cost=free)
def _add(left: CelQuantity, addend: CelQuantity | int) -> CelQuantity:
    right = _as_quantity(addend)
    total = left.quantity + right.quantity
    if left.scale is None or right.scale is None:
        return CelQuantity(total, None)
    if not right.quantity.nanos or not left.quantity.nanos:
        return CelQuantity(total, right.scale if right.quantity.nanos else left.scale)
    scale = min(left.scale, right.scale)
    return CelQuantity(total, scale if INT_MIN <= total.nanos // 10 ** (scale + 9) <= INT_MAX else None)


@library("quantity sub(quantity) -> quantity", "quantity sub(int) -> quantity", cost=free)
def _subtract(left: CelQuantity, subtrahend: CelQuantity | int) -> CelQuantity:
    right = _as_quantity(subtrahend)
    return _add(left, CelQuantity(Quantity(0) - right.quantity, right.scale))
