"""Finds which parts of a device a selector reads, and gives it the device cut down to those."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from kubedevice.cel.errors import EvaluationError
from kubedevice.cel.legacy import DOMAINS, entries_in
from kubedevice.cel.library.quantities import parse_quantity
from kubedevice.cel.library.versions import parse_version
from kubedevice.cel.tree import DEVICE, Bind, Call, Constant, Has, Lookup, Loop, Name, Node, children
from kubedevice.cel.values import Domains, Value
from kubedevice.model.quantity import Notation, Quantity
from kubedevice.model.semver import Version
from kubedevice.model.slices import Attribute, Capacity, SliceDevice

Field = Literal["driver", "allowMultipleAllocations", "attributes", "capacity"]
FIELDS: tuple[Field, ...] = ("driver", "allowMultipleAllocations", "attributes", "capacity")
SECTIONS = ("attributes", "capacity")


class Read(NamedTuple):
    """A field of `device`. Within `attributes` and `capacity`, None stands for any domain or any identifier."""

    field: Field
    domain: str | None = None
    identifier: str | None = None


# The keys that lead from `device` to a value, with None for one that is computed.
Path = tuple[str | None, ...]
Aliases = dict[str, Path | None]
_LONGEST_PATH = 3


def reads_of(tree: Node) -> frozenset[Read]:
    """Finds the parts of a device that an expression can see."""
    finder = _ReadFinder()
    finder.use(tree, {DEVICE: ()})
    found = finder.found
    return frozenset(read for read in found if not any(wider in found for wider in _wider(read)))


def _wider(read: Read) -> set[Read]:
    return {Read(read.field), read._replace(domain=None), read._replace(identifier=None)} - {read}


def constant_key(node: Node) -> str | None:
    return node.value if isinstance(node, Constant) and type(node.value) is str else None


class _ReadFinder:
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


Fingerprint = Callable[[str, SliceDevice], Hashable]
Scalar = int | bool | str | Version | Quantity
_Published = Attribute | Capacity


def view(reads: Iterable[Read], driver: str, device: SliceDevice) -> Value:
    """The value of `device` for a selector with these reads."""
    sections = {section: Domains() for section in SECTIONS}
    entries = {(read.field, *name): entry for read in reads for name, entry in _entries(read, driver, device).items()}
    # Sorted, so that the order of a loop, and with it the first error, is the same for equal fingerprints.
    for (section, domain, identifier), entry in sorted(entries.items()):
        value = parse_quantity(str(entry.value)) if isinstance(entry, Capacity) else _attribute_value(entry)
        if value is not None:
            sections[section].setdefault(domain, {})[identifier] = value
    return {"driver": driver, "allowMultipleAllocations": device.allow_multiple_allocations, **sections}


def value_of(read: Read, driver: str, device: SliceDevice) -> Scalar | tuple[Scalar, ...] | None:
    """Looks up one value of a device. None if it lacks it, or if the read covers more than one value."""
    if read.field == "driver":
        return driver
    if read.field == "allowMultipleAllocations":
        return device.allow_multiple_allocations
    if read.domain is None or read.identifier is None:
        return None
    for entry in _entries(read, driver, device).values():
        return entry.value if isinstance(entry, Capacity) else _attribute_value(entry)
    return None


@lru_cache(maxsize=4096)
def _attribute_value(attribute: Attribute) -> Scalar | tuple[Scalar, ...] | None:
    """None for one that validation would refuse."""
    try:
        if attribute.version is not None:
            return parse_version(attribute.version)
        if attribute.versions is not None:
            return tuple(map(parse_version, attribute.versions))
    except EvaluationError:
        return None
    plain = attribute.int_value, attribute.bool_value, attribute.string, attribute.ints, attribute.bools
    return next((value for value in plain if value is not None), attribute.strings)


def _entries(read: Read, driver: str, device: SliceDevice) -> dict[tuple[str, str], _Published]:
    """What a read covers, by domain and identifier. A full name wins over a bare one that means the same."""
    if read.field not in SECTIONS:
        return {}
    if read.domain in DOMAINS:
        entries = entries_in(device).items()
        return {key: entry for key, entry in entries if key[0] == read.domain and read.identifier in (key[1], None)}
    published: Mapping[str, _Published] = device.attributes if read.field == "attributes" else device.capacity
    found: dict[tuple[str, str], _Published] = {}
    for name in _candidate_names(read, published):
        domain, slash, identifier = name.partition("/")
        if not slash:
            domain, identifier = driver, name
        wanted = read.domain in (domain, None) and read.identifier in (identifier, None)
        if wanted and (slash or (domain, identifier) not in found):
            found[domain, identifier] = published[name]
    return found


def _candidate_names(read: Read, published: Mapping[str, _Published]) -> Iterator[str]:
    if read.domain is None or read.identifier is None:
        return iter(published)
    return (name for name in (read.identifier, f"{read.domain}/{read.identifier}") if name in published)


@lru_cache(maxsize=1024)
def fingerprint(reads: frozenset[Read]) -> Fingerprint:
    """A key for a driver's device. Devices with equal keys get the same outcome from any selector with these reads."""
    match [_fingerprint_part(read) for read in reads]:
        case [only]:
            return only
        case [first, second]:
            return lambda driver, device: (first(driver, device), second(driver, device))
        case parts:
            return lambda driver, device: tuple([part(driver, device) for part in parts])


def _fingerprint_part(read: Read) -> Fingerprint:
    """An Attribute is its own key: it keeps True and 1 in different fields."""
    field, domain, identifier = read
    if field == "driver":
        return lambda driver, _: driver
    if field == "allowMultipleAllocations":
        return lambda _, device: device.allow_multiple_allocations
    if domain is None or identifier is None or domain in DOMAINS:
        return lambda driver, device: frozenset(
            (name, _capacity_key(entry) if isinstance(entry, Capacity) else entry)
            for name, entry in _entries(read, driver, device).items()
        )
    full_name = f"{domain}/{identifier}"

    def attribute(driver: str, device: SliceDevice) -> Hashable:
        published = device.attributes
        return published.get(full_name) or (published.get(identifier) if driver == domain else None)

    def capacity(driver: str, device: SliceDevice) -> Hashable:
        published = device.capacity
        found = published.get(full_name) or (published.get(identifier) if driver == domain else None)
        return found and _capacity_key(found)

    return attribute if field == "attributes" else capacity


def _capacity_key(capacity: Capacity) -> Hashable:
    """`isInteger` can tell a binary quantity from an equal decimal one."""
    return capacity.value.nanos, capacity.value.notation is Notation.BINARY
