"""Takes selectors apart, writes new ones, and finds the attribute or capacity that a mistyped name was meant to be."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from kubedevice import cel
from kubedevice.cel import legacy
from kubedevice.model.phrases import nearest, some
from kubedevice.model.problems import did_you_mean, quoted
from kubedevice.model.quantity import Quantity
from kubedevice.model.semver import Version
from kubedevice.model.slices import NAMED_RESOURCES_MARK, SliceDevice
from kubedevice.system.caches import distinct_by_identity

Seen = Sequence[tuple[str, SliceDevice]]
"""Devices, each with its driver."""

_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*")


@lru_cache(maxsize=1024)
def parts_of(expression: str) -> tuple[str, ...]:
    """The operands of its `&&`. If one could not be a selector by itself, they are left together."""
    parts = tuple(part.expression for part in cel.compile_selector(expression).parts)
    mark = NAMED_RESOURCES_MARK * cel.is_legacy(expression)
    return (expression,) if any(cel.check_selector(mark + part) for part in parts) else parts


def one_line(expression: str) -> str:
    text = " ".join(expression.split())
    return text if len(text) <= 160 else text[:157] + "..."


def single_reads(expression: str) -> list[cel.Read]:
    reads = cel.compile_selector(expression).reads
    return sorted(read for read in reads if read.field == "driver" or (read.domain and read.identifier))


def read_of(section: str, name: str, driver: str = "") -> cel.Read:
    """For a name as slices and constraints write it."""
    domain, _, identifier = name.rpartition("/")
    return cel.Read("capacity" if section == "capacity" else "attributes", domain or driver, identifier)


def values_of(read: cel.Read, devices: Seen) -> list[Any]:
    """The commonest first."""
    counts, repeats = Counter[tuple[type, Any]](), Counter(map(id, devices))
    for each in distinct_by_identity(devices):
        if (value := cel.value_of(read, *each)) is not None:
            counts[type(value), value] += repeats[id(each)]
    return [value for (_, value), _ in counts.most_common()]


def path_of(read: cel.Read) -> str:
    if read.identifier is None:
        return f"device.{read.field}"
    step = f".{read.identifier}" if _PLAIN_NAME.fullmatch(read.identifier) else f"[{json.dumps(read.identifier)}]"
    return _map_of(read) + step


def _map_of(read: cel.Read) -> str:
    if read.domain in legacy.DOMAINS:
        return f"{legacy.VARIABLE}{read.domain}"
    return f"device.{read.field}[{json.dumps(read.domain)}]"


def condition(read: cel.Read, operator: str, value: object) -> str:
    if isinstance(value, Quantity | Version):
        function = "quantity" if isinstance(value, Quantity) else "semver"
        return f'{path_of(read)}.compareTo({function}("{value}")) {operator} 0'
    return f"{path_of(read)} {operator} {json.dumps(value, ensure_ascii=False)}"


def guard_for(read: cel.Read) -> str:
    """A condition that is false for the devices that lack what is read."""
    return f"{json.dumps(read.identifier)} in {_map_of(read)}"


@lru_cache(maxsize=256)
def bound_of(expression: str) -> cel.Comparison | None:
    found = cel.comparison(expression)
    return found if found and found.operator in ("<", "<=", ">", ">=") else None


def reaches(bound: cel.Comparison, value: Any) -> bool:
    if value == bound.value:
        return "=" in bound.operator
    return bool(value > bound.value) == bound.operator.startswith(">")


def near_value(found: cel.Comparison, values: Sequence[Any]) -> Any:
    """For `==` and `in`: a value that devices have, which one of those wanted is a slip for. Else None."""
    wanted = found.value if isinstance(found.value, tuple) else (found.value,)
    by_text = {str(value): value for value in values if not isinstance(value, tuple) and value not in wanted}
    close = (nearest(str(each), by_text) for each in wanted if isinstance(each, str | int) and each not in values)
    return next((by_text[each] for each in close if each is not None), None) if found.operator in ("==", "in") else None


def nearer_conditions(expression: str, devices: Seen) -> Iterator[str]:
    """Selectors like this one that some of the devices pass, the least changed first."""
    if not (found := cel.comparison(expression)):
        return
    values = values_of(found.read, devices)
    if (close := near_value(found, values)) is not None:
        yield condition(found.read, "==", close)
    elif bound_of(expression):
        upward = found.operator.startswith(">")
        failing = [value for value in values if type(value) is type(found.value) and not reaches(found, value)]
        yield from (
            condition(found.read, ">=" if upward else "<=", each) for each in sorted(failing, reverse=upward)[:8]
        )


def _published(devices: Seen, like: cel.Read) -> set[cel.Read]:
    """As a selector with that read would spell them."""
    if like.domain in legacy.DOMAINS:
        keys = {key for _, device in devices for key in legacy.entries_in(device)}
        return {read_of(legacy.section_of(domain), name, domain) for domain, name in keys}
    names = {("attributes", name, driver) for driver, device in devices for name in device.attributes}
    names |= {("capacity", name, driver) for driver, device in devices for name in device.capacity}
    return {read_of(*each) for each in names}


def _meant(read: cel.Read, published: Iterable[cel.Read]) -> cel.Read | None:
    """The same name in another domain or section, or else a similar name."""
    known = sorted(published, key=lambda each: (each.field != read.field, each.domain != read.domain, each))
    name = nearest(read.identifier or "", (each.identifier or "" for each in known))
    return next((each for each in known if each.identifier == name), None)


def correction(read: cel.Read, devices: Seen) -> cel.Read | None:
    """None if some device has it, or none has anything like it."""
    published = _published(devices, read)
    return None if not read.identifier or read in published else _meant(read, published)


def misspelt(expression: str, devices: Seen) -> Iterator[tuple[cel.Read, cel.Read]]:
    for read in single_reads(expression):
        if meant := correction(read, devices):
            yield read, meant


def respelt(expression: str, read: cel.Read, meant: cel.Read) -> str:
    for old, new in zip(read, meant, strict=True):
        if old and new and old != new:
            pattern = rf"(?<=[.?\"']){re.escape(old.removeprefix('.'))}(?![\w-])"
            expression = re.sub(pattern, new.removeprefix("."), expression)
    return expression


def describe_absence(expression: str, devices: Seen) -> str:
    """Names what the selector reads and no device has, or nothing."""
    reads = [read for read in single_reads(expression) if read.identifier]
    published = _published(distinct_by_identity(devices), reads[0]) if reads else set()
    absent = [read for read in reads if read not in published]
    return " Also, ".join(describe_absent(read, devices) for read in absent[:3])


def describe_absent(read: cel.Read, devices: Seen) -> str:
    published, is_named = _published(devices, read), read.domain in legacy.DOMAINS
    noun = "attribute" if read.field == "attributes" else "capacity"
    text = f"no device has {path_of(read) if is_named else f'the {noun} {read.domain}/{read.identifier}'}"
    if meant := _meant(read, published):
        if meant.field != read.field or is_named:
            return f"{text}; did you mean {path_of(meant)}?"
        name = meant.identifier if meant.domain == read.domain else f"{meant.domain}/{meant.identifier}"
        return f"{text}; did you mean {quoted(name)}?"
    domains = {each.domain or "" for each in published}
    if not is_named and read.domain not in domains and (hint := did_you_mean(read.domain or "", sorted(domains))):
        return text + hint
    others = sorted(f"{each.identifier}" for each in published if each[:2] == read[:2])
    return f"{text}; they have {some(others, 8)}" if others else text
