"""Puts a selector into words, beside the values that devices have."""

from typing import Any

from kubedevice import cel
from kubedevice.allocator.explain.selectors import (
    Seen,
    describe_absence,
    near_value,
    one_line,
    reaches,
    single_reads,
    values_of,
)
from kubedevice.model.phrases import some
from kubedevice.model.problems import quoted
from kubedevice.model.quantity import Quantity
from kubedevice.model.semver import Version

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


def shown(value: object) -> str:
    if isinstance(value, tuple):
        return some([shown(each) for each in value], 5)
    return quoted(value) if isinstance(value, str | bool) else str(value)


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
    if found.operator in (">", ">=") and not reaches(found, max(alike)):
        return f"the largest is {shown(max(alike))}"
    if found.operator in ("<", "<=") and not reaches(found, min(alike)):
        return f"the smallest is {shown(min(alike))}"
    close = near_value(found, values)
    return f"devices have {shown(tuple(values))}{'' if close is None else f'; did you mean {shown(close)}?'}"


def describe_failure(expression: str, devices: Seen) -> str:
    """For a selector that ends in an error: what it reads is missing, or else perhaps of another type."""
    kinds = (
        f"{read.identifier} is {' or '.join(sorted({_TYPES[type(each)] for each in values}))}"
        for read in single_reads(expression)
        if read.identifier and (values := values_of(read, devices))
    )
    return describe_absence(expression, devices) or ", ".join(kinds)
