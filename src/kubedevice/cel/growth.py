"""Refuses expressions whose types would exhaust the checker.

A map's type holds those of its key and its value, so `cel.bind(b, {a: a}, ...)` doubles a type, and thirty of those
make one that fills the memory. The checker has no limit of its own, so this bounds types on the unchecked tree.
"""

from kubedevice.cel.errors import TOO_COMPLEX, CompileError
from kubedevice.cel.tree import Bind, Call, Constant, Gather, ListOf, Loop, MapOf, Name, Node, children, descend

# The checker writes out a type for each node. This bounds the parts of all of them together.
_MAX_PARTS = 200_000


def limit_types(tree: Node) -> None:
    nodes = list(descend(tree))
    allowed = _MAX_PARTS // len(nodes)
    _parts(tree, {}, allowed)
    if any(map(_names_an_open_type, nodes)):
        # Later comparisons fill in an open type, so any type of the expression may end up inside any other.
        wrappers, forks = sum(map(_wraps, nodes)), sum(map(_forks, nodes))
        if wrappers << forks > allowed:
            raise CompileError(TOO_COMPLEX)


def _wraps(node: Node) -> bool:
    """Whether the node's type is built around other types."""
    if isinstance(node, Call):
        return node.function in ("type", ".of", ".ofNonZeroValue", ".first", ".last")
    return isinstance(node, ListOf | MapOf | Loop)


def _forks(node: Node) -> bool:
    """Whether the node is a map whose keys, like its values, may have a type of any size."""
    if isinstance(node, MapOf):
        return not any(isinstance(key, Constant) for key in node.keys)
    return isinstance(node, Loop) and node.gather is Gather.MAP_VALUES


def _names_an_open_type(node: Node) -> bool:
    """Whether a variable takes its type from `[]`, `{}` or `optional.none()`, which leave theirs open."""
    if not isinstance(node, Bind | Loop):
        return False
    return any(
        (isinstance(part, ListOf | MapOf) and not children(part))
        or (isinstance(part, Call) and part.function == ".none")
        for part in descend(children(node)[0])
    )


def _parts(node: Node, scope: dict[str, int], allowed: int) -> int:
    """No fewer than the maps, lists and other wrappers that are written into the type of the node."""

    def most(nodes: tuple[Node, ...], names: dict[str, int] = scope) -> int:
        return max([_parts(each, names, allowed) for each in nodes], default=0)

    match node:
        case Name(name):
            count = scope.get(name, 0)
        case Bind(name, value, body):
            count = most((body,), scope | {name: most((value,))})
        case Loop():
            source = most((node.source,))
            count = most(children(node)[1:], scope | dict.fromkeys(node.names, source)) + source * _forks(node)
        case MapOf(keys, values):
            count = most(keys) + most(values)
        case _:
            count = most(children(node))
    if count > allowed:
        raise CompileError(TOO_COMPLEX)
    return count + _wraps(node)
