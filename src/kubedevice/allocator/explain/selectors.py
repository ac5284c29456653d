"""Takes selectors apart, and writes new ones."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from kubedevice import cel
from kubedevice.cel import legacy
from kubedevice.model.phrases import nearest
from kubedevice.model.quantity import Quantity
from kubedevice.model.semver import Version
from kubedevice.model.slices import NAMED_RESOURCES_MARK, SliceDevice

Seen = Sequence[tuple[str, SliceDevice]]
"""Devices, each with its driver."""

_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*")


@lru_cache(maxsize=1024)
def parts_of(expression: str) -> tuple[str, ...]:
    """The operands of its `&&`. If one could not be a selector by itself, they are left together."""
    parts = tuple(part.expression for part in cel.compile_selector(expression).parts)
    mark = NAMED_RESOURCES_MARK * cel.is_named(expression)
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
    counts = Counter((type(value), value) for each in devices if (value := cel.value_of(read, *each)) is not None)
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


def guard_for(expression: str, devices: Seen) -> str:
    """A condition that is false for the devices that lack something that the selector reads, or nothing."""
    lacking = (read for read in single_reads(expression) if any(cel.value_of(read, *each) is None for each in devices))
    return " && ".join(f"{json.dumps(each.identifier)} in {_map_of(each)}" for each in lacking)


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
