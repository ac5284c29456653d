"""Recognises the selectors that compare one value of a device with constants, so that they can be put into words."""

from typing import Literal, NamedTuple

from kubedevice.cel.devices import FIELDS, SECTIONS, Read, Scalar, constant_key
from kubedevice.cel.errors import CompileError, EvaluationError
from kubedevice.cel.evaluation import build
from kubedevice.cel.library.quantities import CelQuantity
from kubedevice.cel.selector import compile_selector
from kubedevice.cel.tree import DEVICE, Call, Constant, ListOf, Lookup, Name, Node, children, descend
from kubedevice.model.semver import Version

Operator = Literal["==", "!=", "<", "<=", ">", ">=", "in", "not in", "includes"]

_RELATIONS: dict[str, Operator] = {"_==_": "==", "_!=_": "!=", "_<_": "<", "_<=_": "<=", "_>_": ">", "_>=_": ">="}
_METHODS: dict[str, Operator] = {".isGreaterThan": ">", ".isLessThan": "<", ".includes": "includes"}
_MIRRORED: dict[Operator, Operator] = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_OPPOSITES: dict[Operator, Operator] = {"==": "!=", "<": ">=", ">": "<=", "in": "not in"}
_OPPOSITES |= {opposite: operator for operator, opposite in _OPPOSITES.items()}
# `compareTo` gives -1, 0 or 1, so these too say how its operands relate.
_BY_SIGN: dict[tuple[Operator, int], Operator] = {
    ("==", 1): ">",
    (">=", 1): ">",
    ("==", -1): "<",
    ("<=", -1): "<",
    ("!=", 1): "<=",
    ("<", 1): "<=",
    ("!=", -1): ">=",
    (">", -1): ">=",
}


class Comparison(NamedTuple):
    """A selector of the form `read operator value`, with the device's side on the left.

    For `in` and `not in` the value is a tuple.
    """

    read: Read
    operator: Operator
    value: Scalar | tuple[Scalar, ...]


def comparison(expression: str) -> Comparison | None:
    """Reads an expression as a comparison. None if it has any other shape, or is invalid."""
    try:
        return _comparison(compile_selector(expression).tree)
    except CompileError:
        return None


def _comparison(node: Node) -> Comparison | None:
    match node:
        case Call("!_", (operand,)):
            found = _comparison(operand)
            if found and found.operator == "==" and isinstance(found.value, bool):
                return found._replace(value=not found.value)
            if found and found.operator in _OPPOSITES:
                return found._replace(operator=_OPPOSITES[found.operator])
        case Call("_||_", operands):
            return _any_of([_comparison(operand) for operand in operands])
        case Call("@in", (left, ListOf(items))):
            read, values = _read(left), tuple(value for value in map(_constant, items) if value is not None)
            if read and len(values) == len(items):
                return Comparison(read, "in", values)
        case Call(function, (left, right)) if function in _RELATIONS:
            return _related(left, _RELATIONS[function], right)
        case Call(function, (left, right)) if function in _METHODS:
            return _related(left, _METHODS[function], right)
        case Lookup():
            return _related(node, "==", Constant(True))
    return None


def _related(left: Node, operator: Operator, right: Node) -> Comparison | None:
    if _constant(left) is not None and operator in _MIRRORED:
        left, operator, right = right, _MIRRORED[operator], left
    value = _constant(right)
    if isinstance(left, Call) and left.function == ".compareTo" and type(value) is int:
        relation = operator if value == 0 else _BY_SIGN.get((operator, value))
        return _related(left.arguments[0], relation, left.arguments[1]) if relation else None
    read = _read(left)
    return Comparison(read, operator, value) if read and value is not None else None


def _any_of(alternatives: list[Comparison | None]) -> Comparison | None:
    first, values = alternatives[0], list[Scalar]()
    for found in alternatives:
        if not first or not found or found.read != first.read or found.operator not in ("==", "in"):
            return None
        values += found.value if isinstance(found.value, tuple) else (found.value,)
    return first and Comparison(first.read, "in", tuple(values))


def _read(node: Node) -> Read | None:
    keys: list[str] = []
    while isinstance(node, Lookup) and not node.optional and (key := constant_key(node.key)) is not None:
        keys, node = [key, *keys], node.operand
    if isinstance(node, Name) and node.name == DEVICE:
        for field in FIELDS:
            if keys[:1] == [field] and len(keys) == (3 if field in SECTIONS else 1):
                return Read(field, *keys[1:])
    return None


def _constant(node: Node) -> Scalar | None:
    match node:
        case Constant() | Call("quantity" | "semver", (Constant(),) | (Constant(), Constant())):
            try:
                value = build(node)(None)
            except EvaluationError:
                return None
            if isinstance(value, CelQuantity):
                return value.quantity
            if isinstance(value, int | str | Version):
                return value
    return None


def bad_constants(expression: str) -> list[str]:
    """The errors of calls such as `quantity("10GB")`, which compile, and fail on every device that reaches them."""
    errors = []
    for node in descend(compile_selector(expression).tree):
        is_parsed = isinstance(node, Call) and node.function in ("quantity", "semver", "url", "ip", "cidr")
        if is_parsed and all(isinstance(each, Constant) for each in children(node)):
            try:
                build(node)(None)
            except EvaluationError as error:
                errors.append(str(error))
    return errors
