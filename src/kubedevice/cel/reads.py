"""Which parts of a device an expression can see."""

from typing import Literal, NamedTuple

from kubedevice.cel.tree import DEVICE, Bind, Call, Constant, Has, Lookup, Loop, Name, Node, children

Field = Literal["driver", "allowMultipleAllocations", "attributes", "capacity"]
FIELDS: tuple[Field, ...] = ("driver", "allowMultipleAllocations", "attributes", "capacity")
SECTIONS = ("attributes", "capacity")


class Read(NamedTuple):
    """A field of `device`. Within `attributes` and `capacity`, None stands for any domain or any identifier."""

    field: Field
    domain: str | None = None
    identifier: str | None = None


EVERYTHING = frozenset(Read(field) for field in FIELDS)

# The keys that lead from `device` to a value, with None for one that is computed.
Path = tuple[str | None, ...]
Aliases = dict[str, Path | None]
_LONGEST_PATH = 3


def reads_of(tree: Node) -> frozenset[Read]:
    finder = _Finder()
    finder.use(tree, {DEVICE: ()})
    found = finder.found
    return frozenset(read for read in found if not any(wider in found for wider in _wider(read)))


def _wider(read: Read) -> set[Read]:
    return {Read(read.field), read._replace(domain=None), read._replace(identifier=None)} - {read}


def constant_key(node: Node) -> str | None:
    return node.value if isinstance(node, Constant) and type(node.value) is str else None


class _Finder:
    """Follows a path for as long as it is only looked into, and records it once its value is used in any other way."""

    def __init__(self) -> None:
        self.found: set[Read] = set()

    def use(self, node: Node, aliases: Aliases) -> None:
        self._record(self._follow(node, aliases))

    def _record(self, path: Path | None) -> None:
        if path is None:
            return
        for field in FIELDS:
            if not path or path[0] in (field, None):
                self.found.add(Read(field, *path[1:_LONGEST_PATH]) if field in SECTIONS else Read(field))

    def _follow(self, node: Node, aliases: Aliases) -> Path | None:
        match node:
            case Name(name):
                return aliases.get(name)
            case Lookup(operand, key):
                return self._extend(operand, key, aliases)
            case Has(operand, field):
                self._record(self._extend(operand, Constant(field), aliases))
            case Call("@in", (key, container)):
                self._record(self._extend(container, key, aliases))
            case Bind(name, value, body):
                return self._follow(body, aliases | {name: self._follow(value, aliases)})
            case Loop():
                self.use(node.source, aliases)
                for part in children(node)[1:]:
                    self.use(part, aliases | dict.fromkeys(node.names))
            case _:
                for child in children(node):
                    self.use(child, aliases)
        return None

    def _extend(self, operand: Node, key: Node, aliases: Aliases) -> Path | None:
        self.use(key, aliases)
        path = self._follow(operand, aliases)
        return None if path is None else (*path, constant_key(key))
