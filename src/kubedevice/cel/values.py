"""CEL's values in Python, and what all of them have: a type, equality, order and a weight.

`int`, `double`, `bool`, `string`, `bytes` and `null` are Python's own, a list is a tuple and a map is a dict.
Dispatch is on the exact class, since Python counts a bool as an int.
"""

import enum
from dataclasses import dataclass, field
from typing import Any, ClassVar

from kubedevice.cel.errors import Aborted, EvaluationError
from kubedevice.model.semver import Version

Value = Any
INT_MIN, INT_MAX, UINT_MAX = -(2**63), 2**63 - 1, 2**64 - 1
# The limit on both the estimated and the actual cost of a selector.
MAX_STEPS = 1_000_000
CHARACTERS_PER_STEP = 10


class Uint(int):
    """CEL's `uint`."""

    __slots__ = ()


class Domains(dict[str, dict[str, Value]]):
    """`device.attributes` or `device.capacity`, where an unknown domain reads as an empty map."""

    def __missing__(self, key: str) -> dict[str, Value]:
        return {}


class BoolKey(enum.Enum):
    """Stands for a bool among the keys of a map, where Python would take True for 1."""

    FALSE = False
    TRUE = True


class Opaque:
    """A value of a library's own type."""

    __slots__ = ()
    type_name: ClassVar[str]
    # Whether `==` fails, rather than being false, when this is on the left and another type is on the right.
    strict: ClassVar[bool] = True


@dataclass(frozen=True, slots=True)
class TypeValue(Opaque):
    """A type as a value, as `type(x)` gives it."""

    type_name = "type"
    strict = False
    name: str


@dataclass(frozen=True, slots=True)
class Optional(Opaque):
    """An optional value, whose `content` is empty or holds it."""

    type_name = "optional_type"
    strict = False
    content: tuple[()] | tuple[Value] = ()


@dataclass(frozen=True, order=True, slots=True)
class Duration(Opaque):
    """CEL's `duration`."""

    type_name = "google.protobuf.Duration"
    strict = False
    nanos: int


@dataclass(frozen=True, order=True, slots=True)
class Timestamp(Opaque):
    """CEL's `timestamp`."""

    type_name = "google.protobuf.Timestamp"
    strict = False
    nanos: int  # since 1970
    offset: int = field(default=0, compare=False)  # seconds east of UTC, as it was written


_TYPE_NAMES: dict[type, str] = {
    bool: "bool",
    int: "int",
    Uint: "uint",
    float: "double",
    str: "string",
    bytes: "bytes",
    type(None): "null_type",
    tuple: "list",
    dict: "map",
    Domains: "map",
    Version: "kubernetes.Semver",
}
NUMBERS = frozenset({int, Uint, float})
_ORDERED = frozenset({bool, str, bytes, Duration, Timestamp})


def name_of_type(kind: type) -> str:
    return kind.type_name if issubclass(kind, Opaque) else _TYPE_NAMES[kind]


def no_overload() -> EvaluationError:
    return EvaluationError("no such overload")


def checked_int(number: int) -> int:
    if not INT_MIN <= number <= INT_MAX:
        raise EvaluationError("integer overflow")
    return number


def checked_uint(number: int) -> Uint:
    if not 0 <= number <= UINT_MAX:
        raise EvaluationError("unsigned integer overflow")
    return Uint(number)


def hashable(value: Value) -> Value:
    if type(value) is Version:
        raise Aborted("hash of unhashable type: a version can only be compared with semver('...')")
    return value


def to_key(value: Value) -> Value:
    kind = type(value)
    if kind is str or kind in NUMBERS:
        return value
    if kind is bool:
        return BoolKey(value)
    if kind in (tuple, dict, Domains, Optional):
        raise EvaluationError(f"unsupported key type: {name_of_type(kind)}")
    return hashable(value)


def from_key(key: Value) -> Value:
    return key.value if type(key) is BoolKey else key


def equal(left: Value, right: Value) -> bool:
    """Equality as `!=`, `in` and collections see it: values of different types are simply unequal."""
    kind = type(left)
    if isinstance(left, dict):
        return (
            isinstance(right, dict)
            and len(left) == len(right)
            and all(key in right and equal(value, right[key]) for key, value in left.items())
        )
    if kind is not type(right):
        return kind in NUMBERS and type(right) in NUMBERS and _same_number(left, right)
    if kind is tuple:
        return len(left) == len(right) and all(map(equal, left, right))
    if kind is Optional:
        return equal(left.content, right.content)
    return bool(left == right)


def _same_number(left: float, right: float) -> bool:
    return float(left) == float(right) if float in (type(left), type(right)) else left == right


def strictly_equal(left: Value, right: Value) -> bool:
    """The `==` operator."""
    strict = type(left) is Version or (isinstance(left, Opaque) and left.strict)
    if strict and type(left) is not type(right) and right is not None:
        raise no_overload()
    return equal(left, right)


def compare(left: Value, right: Value) -> int:
    """Negative, zero or positive. Numbers compare across their types; a whole number meets a double as a double."""
    kind, other = type(left), type(right)
    if kind in NUMBERS and other in NUMBERS:
        if kind is float or other is float:
            left, right = float(left), float(right)
            if left != left or right != right:
                raise EvaluationError("NaN values cannot be ordered")
    elif kind is not other or kind not in _ORDERED:
        raise no_overload()
    return int(left > right) - int(left < right)


def weigh(values: tuple[Value, ...], most: int) -> int:
    """The steps needed to visit all that the values hold. Stops early past `most`: shared parts can make it vast."""
    total, waiting = 0, list(values)
    while waiting and total <= most:
        value = waiting.pop()
        kind = type(value)
        if kind is str or kind is bytes:
            total += len(value) // CHARACTERS_PER_STEP
        elif kind is tuple:
            total += len(value)
            waiting += value
        elif kind is dict or kind is Domains:
            total += len(value)
            waiting += (*value, *value.values())
        elif kind is Optional:
            waiting.append(value.content)
    return total
