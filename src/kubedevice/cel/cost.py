"""The worst-case cost of an expression, in the units of the API server's estimate.

The estimate knows the largest size of each part of a device and of each literal, and follows sizes through the
functions for which Kubernetes does. Any other size is unbounded, and so is the cost of work that depends on it.
"""

from typing import NamedTuple

from kubedevice.cel.decoding import describe_type
from kubedevice.cel.errors import TOO_COMPLEX, CompileError
from kubedevice.cel.library.quantities import CelQuantity
from kubedevice.cel.tree import DEVICE, Bind, Call, Constant, Has, ListOf, Lookup, Loop, Macro, MapOf, Name, Node
from kubedevice.cel.values import MAX_STEPS

_UNBOUNDED = 2**64
_SCALARS = frozenset({"bool", "int", "uint", "double", "duration", "timestamp"})


class _Size(NamedTuple):
    """The most characters, items or entries in a value, and the sizes of its members where they are known."""

    most: int
    item: "_Size | None" = None
    key: "_Size | None" = None


class _Estimate(NamedTuple):
    cost: int
    size: _Size


_UNKNOWN, _ONE = _Size(_UNBOUNDED), _Size(1)
_ATTRIBUTE = _Size(64, _Size(64))
_DEVICE = _Size(_UNBOUNDED)
_FIELDS = {
    "driver": _Size(63),
    "attributes": _Size(32, _Size(32, _ATTRIBUTE, _Size(32)), _Size(63)),
    "capacity": _Size(32, _Size(32, _Size(0), _Size(32)), _Size(63)),
}
_NEW_LIST, _NEW_MAP = 10, 30
# What a macro spends on its own before the first round and in each.
_OVERHEAD = {
    Macro.ALL: (1, 3),
    Macro.EXISTS: (1, 4),
    Macro.EXISTS_ONE: (2, 2),
    Macro.LIST: (_NEW_LIST + 1, _NEW_LIST + 2),
    Macro.MAP_VALUES: (_NEW_MAP + 1, 3),
    Macro.MAP_ENTRIES: (_NEW_MAP + 1, 2),
}
_Scope = dict[str, _Size]


class _TooCostly(Exception):
    def __init__(self, node: Node, cost: int) -> None:
        self.node, self.cost = node, cost


def check_cost(tree: Node, expression: str) -> int:
    """Returns the most that an expression may cost, unless that is too much.

    Raises CompileError, at the smallest part that exceeds the limit by itself.
    """
    try:
        return _estimate(tree, {DEVICE: _DEVICE}).cost
    except _TooCostly as excess:
        why = ": Kubernetes knows no bound for the size of an operand" if excess.cost >= _scan(_UNBOUNDED) else ""
        raise CompileError.at(TOO_COMPLEX + why, expression, excess.node.offset) from None


def _scan(count: int) -> int:
    """The cost of passing over so many characters."""
    return -(-count // 10)


def _largest(sizes: list[_Size | None]) -> _Size | None:
    known = [size for size in sizes if size]
    if not known or len(known) < len(sizes):
        return None
    items, keys = [size.item for size in known], [size.key for size in known]
    return _Size(max(size.most for size in known), _largest(items), _largest(keys))


def _estimate(node: Node, scope: _Scope) -> _Estimate:
    cost, size = _by_kind(node, scope)
    if cost > MAX_STEPS:
        raise _TooCostly(node, cost)
    scalar = describe_type(node.type).replace("optional_type(", "").rstrip(")") in _SCALARS
    return _Estimate(cost, _ONE if scalar else size)


def _by_kind(node: Node, scope: _Scope) -> _Estimate:
    match node:
        case Constant(value):
            return _Estimate(0, _Size(len(value)) if isinstance(value, str | bytes) else _ONE)
        case Name(name):
            return _Estimate(1, scope.get(name, _UNKNOWN))
        case Has(operand):
            return _Estimate(_estimate(operand, scope).cost, _ONE)
        case Lookup(operand, key):
            cost, size = _estimate(operand, scope)
            return _Estimate(cost + _estimate(key, scope).cost + 1, _member(node, size) or _UNKNOWN)
        case ListOf(items):
            cost, item = _members(items, scope)
            return _Estimate(_NEW_LIST + cost, _Size(len(items), item))
        case MapOf(keys, values):
            (keys_cost, key_size), (values_cost, item) = _members(keys, scope), _members(values, scope)
            return _Estimate(_NEW_MAP + keys_cost + values_cost, _Size(len(keys), item, key_size))
        case Bind(name, value, body):
            bound = _estimate(value, scope)
            cost, size = _estimate(body, scope | {name: bound.size})
            return _Estimate(_NEW_LIST + bound.cost + cost, size)
        case Call("_?_:_", arguments):
            condition, then, otherwise = [_estimate(argument, scope) for argument in arguments]
            cost = condition.cost + max(then.cost, otherwise.cost)
            return _Estimate(cost, _largest([then.size, otherwise.size]) or _UNKNOWN)
        case Call(_, arguments):
            estimates = [_estimate(argument, scope) for argument in arguments]
            cost, size = _call(node, [estimate.size for estimate in estimates])
            return _Estimate(cost + sum(estimate.cost for estimate in estimates), size)
    assert isinstance(node, Loop)
    return _loop(node, scope)


def _member(node: Lookup, container: _Size) -> _Size | None:
    """Sizes are known through `[...]`, but through a dot only for the device's fields and for attributes."""
    if container is _DEVICE and isinstance(node.key, Constant):
        return _FIELDS.get(node.key.value)
    if node.optional or (node.dotted and container.item is not _ATTRIBUTE):
        return None
    return container.item


def _members(nodes: tuple[Node, ...], scope: _Scope) -> tuple[int, _Size | None]:
    estimates = [_estimate(node, scope) for node in nodes]
    return sum(cost for cost, _ in estimates), _largest([size for _, size in estimates])


def _loop(node: Loop, scope: _Scope) -> _Estimate:
    source_cost, source = _estimate(node.source, scope)
    once, each = _OVERHEAD[node.macro]
    if not source.most:
        return _Estimate(source_cost + once, source)
    key, item = source.key or _ONE, source.item or _UNKNOWN
    sizes = (key, item) if len(node.names) == 2 else (source.key or item,)
    inner = scope | dict(zip(node.names, sizes, strict=True))
    body = _estimate(node.body, inner)
    each += body.cost + (_estimate(node.filter, inner).cost if node.filter else 0)
    size = _Size(source.most, body.size, None if node.macro is Macro.LIST else key)
    return _Estimate(source_cost + once + source.most * each, size)


def _call(node: Call, sizes: list[_Size]) -> _Estimate:
    """The call's own cost and the size of its result."""
    counts = [size.most for size in sizes]
    kinds = [describe_type(argument.type, depth=0) for argument in node.arguments]
    of_text = bool(kinds) and describe_type(node.arguments[0].type) in ("list(string)", "list(bytes)")
    match node.function, counts:
        case "_&&_" | "_||_", _:
            return _Estimate(0, _ONE)
        case "dyn", _:
            return _Estimate(1, sizes[0])
        case "_==_", _ if CelQuantity.type_name in kinds or (kinds[0] == kinds[1] and "." in kinds[0]):
            # The types of Kubernetes' own libraries. A capacity reached through an alias of `device` is dyn to us.
            return _Estimate(1, _ONE)
        case "_==_" | "_!=_" | "_<_" | "_<=_" | "_>_" | "_>=_", _:
            return _Estimate(_scan(min(counts)), _ONE)
        case "@in", [_, count] if kinds[1] != "map":
            return _Estimate(count, _ONE)
        case "_+_", _ if _SCALARS.isdisjoint(kinds):
            item = _largest([size.item for size in sizes if size.most])
            return _Estimate(1 if "list" in kinds else _scan(sum(counts)), _Size(sum(counts), item))
        case "bytes", [count] if kinds[0] != "bytes":
            return _Estimate(_scan(count), _Size(4 * count))
        case "string", [count] if kinds[0] in ("bytes", "dyn"):
            return _Estimate(_scan(count), _Size(count))
        case ".startsWith" | ".endsWith", [_, count]:
            return _Estimate(_scan(count), _ONE)
        case ".contains", [text, part]:
            return _Estimate(_scan(text) * _scan(part), _ONE)
        case ".matches" | ".find" | ".findAll", [text, pattern, *_]:
            return _Estimate(_scan(text + 1) * -(-pattern // 4), _Size(text))
        case ".lowerAscii" | ".upperAscii" | ".trim" | ".substring" | "url", [text, *_]:
            return _Estimate(_scan(text), _Size(text))
        case "strings.quote", [text]:
            return _Estimate(_scan(text), _Size(2 * text + 2))
        case ".format" | "quantity" | "isQuantity" | "semver" | "isSemver", [text, *_]:
            return _Estimate(_scan(text), _UNKNOWN)
        case "ip" | "isIP" | "cidr" | "isCIDR" | "ip.isCanonical", [text]:
            return _Estimate(_scan(text), _UNKNOWN)
        case ".containsIP" | ".containsCIDR", [_, text]:
            return _Estimate(4 + (0 if kinds[1].startswith("net.") else _scan(text)), _ONE)
        case ".validate", [_, text]:
            return _Estimate(_scan(text) * 32, _UNKNOWN)
        case ".replace", [text, _, new, *_]:
            return _Estimate(_scan(2 * text), _Size(_replaced_length(text, node.arguments[1], new)))
        case ".split", [text, *_]:
            limit = _whole_constant(node.arguments[-1])
            return _Estimate(_scan(2 * text), _Size(text if limit is None else limit))
        case ".isSorted" | ".min" | ".max" | ".indexOf" | ".lastIndexOf", [count, *_] if count and of_text:
            return _Estimate(_UNBOUNDED, _UNKNOWN)  # Kubernetes does not follow the sizes of the items here
        case ".join", [count, *_] if count and kinds[0] == "list":
            return _Estimate(_UNBOUNDED, _UNKNOWN)
        case ".join", [count, *separator]:
            length = max(count - 1, 0) * sum(separator)
            return _Estimate(_scan(length), _Size(length))
        case ".indexOf" | ".lastIndexOf", [text, *_] if kinds[0] != "list":
            return _Estimate(_scan(text), _ONE)
        case ".isSorted" | ".sum" | ".min" | ".max" | ".indexOf" | ".lastIndexOf" | ".includes", [count, *_]:
            return _Estimate(count, _UNKNOWN)
        case "sets.contains" | "sets.intersects", [left, right]:
            return _Estimate(1 + left * right, _ONE)
        case "sets.equivalent", [left, right]:
            return _Estimate(1 + 2 * left * right, _ONE)
        case "lists.range", _:
            limit = _whole_constant(node.arguments[0])
            count = _UNBOUNDED if limit is None else limit
            return _Estimate(_NEW_LIST + 1 + count, _Size(count, _ONE))
        case ".slice" | ".reverse" | ".sort" | ".distinct" | ".@sortByAssociatedKeys", [count, *_]:
            return _Estimate(_NEW_LIST + 1 + count, sizes[0])
        case ".flatten", [count, *_]:
            inner = sizes[0].item or _UNKNOWN
            return _Estimate(_NEW_LIST + 1 + count, _Size(count * inner.most, inner.item))
    return _Estimate(1, _UNKNOWN)


def _whole_constant(node: Node) -> int | None:
    return node.value if isinstance(node, Constant) and type(node.value) is int and node.value >= 0 else None


def _replaced_length(text: int, old: Node, new: int) -> int:
    shortest = len(old.value) if isinstance(old, Constant) else 0
    if not shortest:
        return text + (text + 1) * new
    return text if new <= shortest else -(-text // shortest) * new
