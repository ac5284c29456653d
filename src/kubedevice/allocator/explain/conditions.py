"""Puts a selector into words, beside the values that devices have."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from kubedevice import cel
from kubedevice.allocator.explain.funnel import one_line
from kubedevice.model.phrases import nearest, some
from kubedevice.model.problems import did_you_mean, quoted
from kubedevice.model.quantity import Quantity
from kubedevice.model.semver import Version
from kubedevice.model.slices import SliceDevice

Seen = Sequence[tuple[str, SliceDevice]]
"""Devices, each with its driver."""

_WANTS = {
    "==": "{}",
    "!=": "anything but {}",
    ">=": "{} or more",
    ">": "more than {}",
    "<=": "{} or less",
    "<": "less than {}",
    "in": "one of {}",
    "not in": "none of {}",
    "includes": "a list with {}",
}
_TYPES = {bool: "a bool", int: "an int", str: "a string", Version: "a version", Quantity: "a quantity", tuple: "a list"}
_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*")


def read_of(section: str, name: str, driver: str = "") -> cel.Read:
    """For a name as slices and constraints write it."""
    domain, _, identifier = name.rpartition("/")
    return cel.Read("capacity" if section == "capacity" else "attributes", domain or driver, identifier)


def shown(value: object) -> str:
    if isinstance(value, tuple):
        return some([shown(each) for each in value], 5)
    return quoted(value) if isinstance(value, str | bool) else str(value)


def path_of(read: cel.Read) -> str:
    """As a selector writes it."""
    if read.identifier is None:
        return f"device.{read.field}"
    step = f".{read.identifier}" if _PLAIN_NAME.fullmatch(read.identifier) else f"[{json.dumps(read.identifier)}]"
    return f"device.{read.field}[{json.dumps(read.domain)}]{step}"


def condition(read: cel.Read, operator: str, value: object) -> str:
    """A selector that compares with a value."""
    if isinstance(value, Quantity | Version):
        function = "quantity" if isinstance(value, Quantity) else "semver"
        return f'{path_of(read)}.compareTo({function}("{value}")) {operator} 0'
    return f"{path_of(read)} {operator} {json.dumps(value, ensure_ascii=False)}"


def presence_of(read: cel.Read) -> str:
    """A selector that is true if the device has it."""
    return f"{json.dumps(read.identifier)} in device.{read.field}[{json.dumps(read.domain)}]"


def all_have(read: cel.Read, devices: Seen) -> bool:
    return all(cel.value_of(read, *each) is not None for each in devices)


def values_of(read: cel.Read, devices: Seen) -> list[Any]:
    """The commonest first."""
    counts = Counter((type(value), value) for each in devices if (value := cel.value_of(read, *each)) is not None)
    return [value for (_, value), _ in counts.most_common()]


def describe(expression: str, devices: Seen) -> str:
    """Why these devices, which the selector was shown, are not enough."""
    if absent := describe_absence(expression, devices):
        return absent
    if (found := cel.comparison(expression)) and (values := values_of(found.read, devices)):
        name = found.read.identifier or found.read.field
        return f"{name}: wants {_WANTS[found.operator].format(shown(found.value))}; {_beside(found, values)}"
    seen = [
        f"{read.identifier or read.field} is {shown(tuple(values))}"
        for read in single_reads(expression)
        if (values := values_of(read, devices))
    ]
    return "; ".join([f"wants {one_line(expression)}", *seen[:3]])


def _beside(found: cel.Comparison, values: list[Any]) -> str:
    wanted = found.value[0] if isinstance(found.value, tuple) and found.value else found.value
    alike = [value for value in values if type(value) is type(wanted)]
    if not alike and found.operator != "includes":
        return f"devices have {shown(tuple(values))}: {_TYPES[type(values[0])]}, not {_TYPES[type(wanted)]}"
    if found.operator in (">", ">=") and not _reaches(found, max(alike)):
        return f"the largest is {shown(max(alike))}"
    if found.operator in ("<", "<=") and not _reaches(found, min(alike)):
        return f"the smallest is {shown(min(alike))}"
    mistyped = found.operator == "==" and isinstance(wanted, str) and wanted not in alike
    return f"devices have {shown(tuple(values))}{did_you_mean(str(wanted), map(str, alike)) if mistyped else ''}"


def _reaches(found: cel.Comparison, value: Any) -> bool:
    if value == found.value:
        return "=" in found.operator
    return bool(value > found.value) == found.operator.startswith(">")


@lru_cache(maxsize=256)
def bound_of(expression: str) -> cel.Comparison | None:
    found = cel.comparison(expression)
    return found if found and found.operator in ("<", "<=", ">", ">=") else None


def nearer_conditions(expression: str, devices: Seen) -> Iterator[str]:
    """Selectors like this one that some of the devices pass, the least changed first."""
    found = cel.comparison(expression)
    if not found or found.operator not in ("==", "<", "<=", ">", ">="):
        return
    values = [value for value in values_of(found.read, devices) if not isinstance(value, tuple)]
    if found.operator == "==":
        by_text = {str(value): value for value in values if value != found.value}
        if isinstance(found.value, str | int) and (close := nearest(str(found.value), by_text)):
            yield condition(found.read, "==", by_text[close])
        return
    upward = found.operator.startswith(">")
    failing = [value for value in values if type(value) is type(found.value) and not _reaches(found, value)]
    for value in sorted(failing, reverse=upward)[:8]:
        yield condition(found.read, ">=" if upward else "<=", value)


def single_reads(expression: str) -> list[cel.Read]:
    reads = cel.compile_selector(expression).reads
    return sorted(read for read in reads if read.field == "driver" or (read.domain and read.identifier))


def _published(devices: Seen) -> set[cel.Read]:
    names = {(section, name, driver) for driver, device in devices for section, name in _names(device)}
    return {read_of(*each) for each in names}


def _names(device: SliceDevice) -> Iterator[tuple[str, str]]:
    yield from (("attributes", name) for name in device.attributes)
    yield from (("capacity", name) for name in device.capacity)


def _meant(read: cel.Read, published: Iterable[cel.Read]) -> cel.Read | None:
    """The same name in another domain or section, or else a similar name."""
    known = sorted(published, key=lambda each: (each.field != read.field, each.domain != read.domain, each))
    name = nearest(read.identifier or "", (each.identifier or "" for each in known))
    return next((each for each in known if each.identifier == name), None)


def misspelt(expression: str, devices: Seen) -> Iterator[tuple[cel.Read, cel.Read]]:
    published = _published(devices)
    for read in single_reads(expression):
        if read.identifier and read not in published and (meant := _meant(read, published)):
            yield read, meant


def respelt(expression: str, read: cel.Read, meant: cel.Read) -> str:
    for old, new in zip(read, meant, strict=True):
        if old and new and old != new:
            expression = re.sub(rf"(?<=[.?\"']){re.escape(old)}(?![\w-])", new, expression)
    return expression


def describe_absence(expression: str, devices: Seen) -> str:
    """Names what the selector reads and no device has, or nothing."""
    published = _published(devices)
    absent = (read for read in single_reads(expression) if read.identifier and read not in published)
    return next((describe_absent(read, devices) for read in absent), "")


def describe_absent(read: cel.Read, devices: Seen) -> str:
    published = _published(devices)
    noun = "attribute" if read.field == "attributes" else "capacity"
    text = f"no device has the {noun} {read.domain}/{read.identifier}"
    if meant := _meant(read, published):
        if meant.field != read.field:
            return f"{text}; did you mean {path_of(meant)}?"
        same_domain = meant.domain == read.domain
        return (
            f"{text}; did you mean {quoted(meant.identifier if same_domain else f'{meant.domain}/{meant.identifier}')}?"
        )
    domains = {each.domain or "" for each in published}
    if read.domain not in domains and (hint := did_you_mean(read.domain or "", sorted(domains))):
        return text + hint
    others = sorted(f"{each.identifier}" for each in published if each[:2] == read[:2])
    return f"{text}; they have {some(others, 8)}" if others else text
