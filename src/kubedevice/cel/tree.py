"""An expression as a tree, with CEL's macros as nodes of their own."""

import enum
from collections.abc import Iterator

from msgspec import Struct

from kubedevice.cel.values import Value

DEVICE = "device"


class Node(Struct, eq=False, kw_only=True):
    offset: int = 0  # into the expression, in code points
    type: bytes = b""  # serialised, as the checker inferred it


class Constant(Node):
    value: Value


class Name(Node):
    name: str


class Has(Node):
    operand: Node
    field: str


class Lookup(Node):
    """`a.b` and `a[b]`, and with `optional`, `a.?b` and `a[?b]`."""

    operand: Node
    key: Node
    optional: bool = False
    dotted: bool = False


class Call(Node):
    """A function or an operator. A method has a name that starts with a dot, and its receiver comes first."""

    function: str
    arguments: tuple[Node, ...]


class ListOf(Node):
    items: tuple[Node, ...]
    optional: frozenset[int]


class MapOf(Node):
    keys: tuple[Node, ...]
    values: tuple[Node, ...]
    optional: frozenset[int]


class Bind(Node):
    name: str
    value: Node
    body: Node


class Gather(enum.Enum):
    """What a loop makes of the values of its body."""

    ALL = enum.auto()
    EXISTS = enum.auto()
    EXISTS_ONE = enum.auto()
    LIST = enum.auto()
    MAP_VALUES = enum.auto()
    MAP_ENTRIES = enum.auto()


class Loop(Node):
    """One name is a list's item or a map's key; two are the index or key, and the value."""

    gather: Gather
    names: tuple[str, ...]
    source: Node
    filter: Node | None
    body: Node


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Has():
            return (node.operand,)
        case Lookup():
            return node.operand, node.key
        case Call():
            return node.arguments
        case ListOf():
            return node.items
        case MapOf():
            return node.keys + node.values
        case Bind():
            return node.value, node.body
        case Loop():
            return (node.source, node.filter, node.body) if node.filter else (node.source, node.body)
    return ()


def descend(node: Node) -> Iterator[Node]:
    """The node and all below it."""
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(children(node))
