"""Arithmetic, comparison and membership."""

import math
import operator
from collections.abc import Callable

from kubedevice.cel.errors import EvaluationError
from kubedevice.cel.library.registry import Library, free
from kubedevice.cel.values import Value, checked_int, checked_uint, compare, equal, strictly_equal, to_key

builtin = Library()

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
