"""Refuses expressions whose types would exhaust the checker.

A map's type holds those of its key and its value, so `cel.bind(b, {a: a}, ...)` doubles a type, and thirty of those
make one that fills the memory. The checker has no limit of its own, so this bounds types on the unchecked tree.
"""

from kubedevice.cel.errors import TOO_COMPLEX, CompileError
from kubedevice.cel.tree import Bind, Gather, ListOf, Loop, MapOf, Name, Node, children

_MAX_PARTS = 200


def limit_types(tree: Node) -> None:
    _parts(tree, {})


def _parts(node: Node, scope: dict[str, int]) -> int:
    """No fewer than the maps and lists that are written into the type of the node."""
    match node:
        case Name(name):
            count = scope.get(name, 0)
        case Bind(name, value, body):
            count = _parts(body, scope | {name: _parts(value, scope)})
        case Loop():
            source = _parts(node.source, scope)
            inner = scope | dict.fromkeys(node.names, source)
            *_, count = [_parts(part, inner) for part in children(node)[1:]]
            count += 1 + (source if node.gather is Gather.MAP_VALUES else 0)
        case MapOf(keys, values):
            count = 1 + _most(keys, scope) + _most(values, scope)
        case _:
            count = _most(children(node), scope) + isinstance(node, ListOf)
    if count > _MAX_PARTS:
        raise CompileError(TOO_COMPLEX)
    return count


def _most(nodes: tuple[Node, ...], scope: dict[str, int]) -> int:
    return max([_parts(node, scope) for node in nodes], default=0)
