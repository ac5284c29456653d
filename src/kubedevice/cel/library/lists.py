"""Functions of lists, also when they stand for sets."""

from collections.abc import Iterable
from functools import cmp_to_key
from itertools import pairwise

from kubedevice.cel.errors import EvaluationError
from kubedevice.cel.library.registry import builtin, library
from kubedevice.cel.values import (
    MAX_STEPS,
    Duration,
    Uint,
    Value,
    checked_int,
    checked_uint,
    compare,
    equal,
    no_overload,
    weigh,
)

Items = tuple[Value, ...]
_ORDERED = ("int", "uint", "double", "bool", "duration", "timestamp", "string", "bytes")
_in_order = cmp_to_key(compare)
# What an empty list of each type adds up to.
ZEROS = {"int": 0, "uint": Uint(0), "double": 0.0, "duration": Duration(0)}


def _pairs_cost(left: Items, right: Items) -> int:
    return len(right) * weigh((left,), MAX_STEPS) + len(right)


def _sort_cost(items: Items, keys: Items = ()) -> int:
    return weigh((keys or items,), MAX_STEPS) * len(items).bit_length()


def _position(items: Items, wanted: Value, positions: Iterable[int]) -> int:
    return next((position for position in positions if equal(items[position], wanted)), -1)


@library("list<T> indexOf(T) -> int")
def _index_of(items: Items, wanted: Value) -> int:
    return _position(items, wanted, range(len(items)))


@library("list<T> lastIndexOf(T) -> int")
def _last_index_of(items: Items, wanted: Value) -> int:
    return _position(items, wanted, reversed(range(len(items))))


@library("dyn includes(dyn) -> bool")
def _includes(attribute: Value, wanted: Value) -> bool:
    """One selector serves whether a driver publishes a single value or a list."""
    return _index_of(attribute, wanted) >= 0 if type(attribute) is tuple else equal(attribute, wanted)


@library(*(f"list<{kind}> isSorted() -> bool" for kind in _ORDERED))
def _is_sorted(items: Items) -> bool:
    return all(compare(left, right) <= 0 for left, right in pairwise(items))


def _not_empty(items: Items, function: str) -> Items:
    if not items:
        raise EvaluationError(f"{function} called on empty list")
    return items


for _kind in _ORDERED:
    library.add(f"list<{_kind}> min() -> {_kind}", lambda items: min(_not_empty(items, "min"), key=_in_order))
    library.add(f"list<{_kind}> max() -> {_kind}", lambda items: max(_not_empty(items, "max"), key=_in_order))


@library(*(f"list<{kind}> sum() -> {kind}" for kind in ZEROS))
@builtin("list sum(T) -> T")
def _sum(items: Items, zero: Value = 0) -> Value:
    """The evaluator passes the zero if the type of the items is known at compile time."""
    if not items:
        return zero
    kinds = set(map(type, items))
    if kinds == {int}:
        return checked_int(sum(items))
    if kinds == {Uint}:
        return checked_uint(sum(items))
    if kinds == {float}:
        return sum(items)
    if kinds == {Duration}:
        return Duration(checked_int(sum(item.nanos for item in items)))
    raise no_overload()


@library("sets.contains(list<T>, list<T>) -> bool", cost=_pairs_cost)
def _contains(whole: Items, part: Items) -> bool:
    return all(_index_of(whole, item) >= 0 for item in part)


@library(
    "sets.equivalent(list<T>, list<T>) -> bool",
    cost=lambda left, right: _pairs_cost(left, right) + _pairs_cost(right, left),
)
def _equivalent(left: Items, right: Items) -> bool:
    return _contains(left, right) and _contains(right, left)


@library("sets.intersects(list<T>, list<T>) -> bool", cost=_pairs_cost)
def _intersects(left: Items, right: Items) -> bool:
    return any(_index_of(left, item) >= 0 for item in right)


builtin.add("list reverse() -> list", lambda items: items[::-1])
builtin.add("lists.range(int) -> list", lambda count: tuple(range(count)), lambda count: max(count, 0))


@builtin("list slice(int, int) -> list")
def _slice(items: Items, start: int, end: int) -> Items:
    if not 0 <= start <= end <= len(items):
        raise EvaluationError(f"cannot slice({start}, {end}) a list of {len(items)} items")
    return items[start:end]


@builtin("list flatten() -> list", "list flatten(int) -> list")
def _flatten(items: Items, levels: int = 1) -> Items:
    if levels < 0:
        raise EvaluationError("level must be non-negative")
    flat: list[Value] = []
    for item in items:
        flat += _flatten(item, levels - 1) if levels and type(item) is tuple else (item,)
    return tuple(flat)


@builtin("list distinct() -> list", cost=lambda items: _pairs_cost(items, items))
def _distinct(items: Items) -> Items:
    return tuple(item for position, item in enumerate(items) if _position(items, item, range(position)) < 0)


@builtin("list sort() -> list", "list @sortByAssociatedKeys(list) -> list", cost=_sort_cost)
def _sort(items: Items, keys: Items = ()) -> Items:
    keys = keys or items
    if len(set(map(type, keys))) > 1:
        raise EvaluationError("list elements must have the same type")
    return tuple(item for _, item in sorted(zip(keys, items, strict=True), key=lambda pair: _in_order(pair[0])))
