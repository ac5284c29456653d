"""An expression as a tree, with CEL's macros as nodes of their own."""

import enum
from collections.abc import Iterator

from msgspec import Struct

from kubedevice.cel.values import Value

VARIABLES = "variables"  # of an admission policy
DEVICE = "device"


class Node(Struct, eq=False, kw_only=True):
    """A node of the tree."""

    offset: int = 0  # into the expression, in code points
    type: bytes = b""  # serialised, as the checker inferred it


class Constant(Node):
    """A literal, such as `1` or `"a"`."""

    value: Value


class Name(Node):
    """A variable, or the name of a type."""

    name: str


class Has(Node):
    """The macro `has(operand.field)`."""

    operand: Node
    field: str


class Lookup(Node):
    """A field selection or an index: `a.b` and `a[b]`, and with `optional`, `a.?b` and `a[?b]`."""

    operand: Node
    key: Node
    optional: bool = False
    dotted: bool = False


class Call(Node):
    """A function or an operator. A method has a name that starts with a dot, and its receiver comes first."""

    function: str
    arguments: tuple[Node, ...]


class ListOf(Node):
    """A list literal. `optional` has the positions of the items written with `?`."""

    items: tuple[Node, ...]
    optional: frozenset[int]


class MapOf(Node):
    """A map literal. `optional` has the positions of the entries written with `?`."""

    keys: tuple[Node, ...]
    values: tuple[Node, ...]
    optional: frozenset[int]


class Bind(Node):
    """The macro `cel.bind(name, value, body)`."""

    name: str
    value: Node
    body: Node


class Macro(enum.Enum):
    """The macro that a loop came from, which says what it makes of the values of its body."""

    ALL = enum.auto()
    EXISTS = enum.auto()
    EXISTS_ONE = enum.auto()
    LIST = enum.auto()
    MAP_VALUES = enum.auto()
    MAP_ENTRIES = enum.auto()


class Loop(Node):
    """A comprehension, such as `all` or `map`.

    One name is a list's item or a map's key; two are the index or key, and the value.
    """

    macro: Macro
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
