"""What a single value of a config must be, in CEL and in words.

A test may take more than the driver does, and then says so in `unchecked`. It never takes less.
"""

import enum
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from msgspec import inspect as types

from kubedevice.deploy.patterns import for_re2
from kubedevice.model.quantity import Quantity

_QUANTITY = r"^[ \x{a0}]*[-+]?[0-9]*(\.[0-9]*)?([KMGTPE]i|[numkMGTPE]?|[eE][-+]?[0-9]+)[ \x{a0}]*$"
_INT64 = range(-(2**63) + 1, 2**63)
_FORMATTED = (
    types.BytesType,
    types.ByteArrayType,
    types.MemoryViewType,
    types.DateTimeType,
    types.DateType,
    types.TimeType,
    types.TimeDeltaType,
    types.UUIDType,
)


class Test(NamedTuple):
    """A CEL expression that holds for every value that the driver takes, and never fails."""

    expression: str
    words: str
    unchecked: tuple[str, ...] = ()
    """Each has `{}` for the field's name."""


def literal(value: object) -> str:
    """A string, number, bool or list of these in CEL. Single quotes keep it readable in YAML and JSON."""
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    escaped = (f"\\{x}" if x in "\\'" else x if " " <= x <= "~" else f"\\U{ord(x):08x}" for x in value)
    return f"'{''.join(escaped)}'"


def is_list(shape: Any) -> bool:
    kinds = (types.CollectionType, types.TupleType, types.NamedTupleType)
    return isinstance(shape, kinds) or getattr(shape, "array_like", False)


def is_class(shape: Any) -> bool:
    """Whether it is written as a mapping with fixed keys."""
    return hasattr(shape, "fields") and not is_list(shape)


def any_of(shapes: Iterable[Any], value: str) -> Test:
    """The test of the expression `value` against a union's members. It does not look into lists and maps."""
    tests = list(dict.fromkeys(_test(each, value) for each in shapes))
    unchecked = tuple(note for each in tests for note in each.unchecked)
    if any(each.expression == "true" for each in tests):
        return Test("true", "anything", unchecked)
    return Test(" || ".join(each.expression for each in tests), ", or ".join(x.words for x in tests), unchecked)


def _test(shape: Any, value: str) -> Test:
    is_string, is_number = f"type({value}) == string", f"(type({value}) == int || type({value}) == double)"
    match shape:
        case types.NoneType():
            return Test(f"{value} == null", "null")
        case types.BoolType():
            return Test(f"type({value}) == bool", "true or false")
        case types.IntType():
            return _all(_whole(value), _int_limits(shape, value))
        case types.FloatType():
            return _all(Test(is_number, "a number"), _float_limits(shape, value))
        case types.StrType():
            return _all(Test(is_string, "a string"), [*_sizes(shape, value, "character"), *_pattern(shape, value)])
        case types.LiteralType():
            return _one_of(shape.values, value)
        case types.EnumType() if _has_only_its_members(shape.cls):
            return _one_of([each.value for each in shape.cls], value)
        case types.EnumType():
            is_text = any(isinstance(each.value, str) for each in shape.cls)
            return (Test(is_string, "a string") if is_text else _whole(value))._replace(unchecked=("the values of {}",))
        case types.CustomType() if shape.cls is Quantity:
            text = f"{is_string} && {value} != '' && {value}.matches({literal(_QUANTITY)})"
            return Test(f"{is_number} || {text}", "a quantity such as 80Gi")
        case types.DecimalType():
            return Test(f"{is_number} || {is_string}", "a number", ("the format of {}",))
        case types.TupleType(item_types=items):
            return Test(f"type({value}) == list && size({value}) == {len(items)}", f"a list of {len(items)} items")
        case types.CollectionType():
            return _all(Test(f"type({value}) == list", "a list"), _sizes(shape, value, "item"))
        case types.AnyType() | types.RawType():
            return Test("true", "anything")
    if isinstance(shape, _FORMATTED):
        return Test(is_string, "a string", ("the format of {}",))
    if is_list(shape):
        return Test(f"type({value}) == list", "a list", ("the items of {}",))
    if is_class(shape) or hasattr(shape, "value_type"):
        return _all(Test(f"type({value}) == map", "a mapping"), _sizes(shape, value, "key"))
    return Test("true", "anything", ("the value of {}",))


def _all(kind: Test, limits: Iterable[Test]) -> Test:
    tests = [kind, *limits]
    words = ", ".join(each.words for each in tests[1:] if each.words)
    return Test(
        " && ".join(each.expression for each in tests if each.expression),
        f"{kind.words} ({words})" if words else kind.words,
        tuple(note for each in tests for note in each.unchecked),
    )


def _whole(value: str) -> Test:
    """CEL has a double for what exceeds 64 bits, and for a 1.0, which Go may write as 1 on its way to the driver."""
    is_whole = f"({value} > 9e15 || {value} < -9e15 || double(int({value})) == {value})"
    return Test(f"(type({value}) == int || type({value}) == double && {is_whole})", "a whole number")


def _int_limits(shape: types.IntType, value: str) -> Iterator[Test]:
    # Inclusive bounds stay true for a number that was rounded to a double.
    least = shape.ge if shape.gt is None else shape.gt + 1
    most = shape.le if shape.lt is None else shape.lt - 1
    for bound, operator, words in ((least, ">=", "at least"), (most, "<=", "at most")):
        if bound is not None and int(bound) in _INT64:
            yield Test(f"{value} {operator} {int(bound)}", f"{words} {int(bound)}")
    if shape.multiple_of is not None and (step := int(shape.multiple_of)) in _INT64:
        yield Test(f"(type({value}) != int || {value} % {step} == 0)", f"a multiple of {step}")


def _float_limits(shape: types.FloatType, value: str) -> Iterator[Test]:
    limits = (
        (shape.ge, ">=", "at least"),
        (shape.gt, ">", "above"),
        (shape.le, "<=", "at most"),
        (shape.lt, "<", "below"),
    )
    for bound, operator, words in limits:
        if bound is not None and math.isfinite(bound):
            yield Test(f"double({value}) {operator} {literal(float(bound))}", f"{words} {bound}")
    if shape.multiple_of is not None:
        yield Test("", "", ("`multiple_of` of {}",))


def _sizes(shape: Any, value: str, unit: str) -> Iterator[Test]:
    for name, operator, words in (("min_length", ">=", "at least"), ("max_length", "<=", "at most")):
        if (bound := getattr(shape, name, None)) is None:
            continue
        if name == "max_length" and isinstance(shape, types.SetType | types.FrozenSetType):
            yield Test("", "", ("`max_length` of {}",))  # repeats do not count
        else:
            yield Test(f"size({value}) {operator} {bound}", f"{words} {bound} {unit}{'s' * (bound != 1)}")


def _pattern(shape: types.StrType, value: str) -> Iterator[Test]:
    if shape.pattern:
        pattern, loss = for_re2(shape.pattern)
        unchecked = (f"the pattern of {{}} {loss}",) if loss else ()
        yield Test(pattern and f"{value}.matches({literal(pattern)})", f"matching {shape.pattern}", unchecked)


def _has_only_its_members(kind: type[enum.Enum]) -> bool:
    """`_missing_` may take any other value, as a Flag's does."""
    return not any("_missing_" in vars(each) for each in kind.__mro__ if each is not enum.Enum)


def _one_of(values: Iterable[Any], value: str) -> Test:
    values = [each.value if isinstance(each, enum.Enum) else each for each in values]
    if any(isinstance(each, int) and each not in _INT64 for each in values):
        return Test("true", "anything", ("the value of {}",))
    # A list in CEL has items of one type.
    groups = ([each for each in values if type(each) is kind] for kind in (str, int, bool))
    tests = [f"{value} in {literal(each)}" for each in groups if each] + [f"{value} == null"] * (None in values)
    return Test(" || ".join(tests), "one of " * (len(values) > 1) + ", ".join(map(json.dumps, values)))
