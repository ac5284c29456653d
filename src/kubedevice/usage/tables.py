"""A report's figures as tables for people. The terminal and the page show these same ones."""

from collections.abc import Sequence
from typing import NamedTuple

from kubedevice.usage.devices import CORDONED, MARKS, SIZES, UNREACHABLE, State, in_words
from kubedevice.usage.report import Fragmentation, Group, Report, Total

NO_VALUE = "<none>"
"""In place of a label that is missing, as kubectl has it. No label has that value."""


class Table(NamedTuple):
    """Rows of text under headings, and sentences on how to read them."""

    title: str
    headings: list[str]
    rows: list[list[str]]
    notes: list[str]


def tables(report: Report) -> list[Table]:
    """Those that have rows."""
    found = [_totals(report.totals), _fragmentation(report.fragmentation or ()), _groups(report.by, report.groups)]
    return [each for each in found if each.rows]


def heading_of(by: str) -> str:
    """A label's key, unless another column has that name."""
    key = by.removeprefix("label=")
    return by if key in ("class", "allocated", "pods") else key


def name_of(group: Group) -> str:
    return NO_VALUE if group.name is None else group.name


def _groups(by: str, groups: Sequence[Group]) -> Table:
    rows = [[name_of(each) or '""', each.class_name, str(each.allocated), str(each.pods)] for each in groups]
    return Table(f"Held by {by.replace('=', ' ')}", [heading_of(by), "class", "allocated", "pods"], rows, [])


def _totals(totals: Sequence[Total]) -> Table:
    """A column that says nothing is left out."""
    marks = [x for x in MARKS if x in (State.HELD, State.FREE) or any(each.states[x] for each in totals)]
    columns = {"class": [each.class_name for each in totals], "devices": [str(each.devices) for each in totals]}
    notes = []
    if any(each.allocated != each.states[State.HELD] for each in totals):
        columns["allocated"] = [str(each.allocated) for each in totals]
    columns |= {in_words(mark): [str(each.states[mark]) for each in totals] for mark in marks}
    if apart := [each for each in (CORDONED, UNREACHABLE) if each in marks]:
        notes.append(f"Idle devices on {' or '.join(apart)} nodes are not counted as free.")
    if any(each.free_at_once != each.states[State.FREE] for each in totals):
        columns["free at once"] = [str(each.free_at_once) for each in totals]
        notes.append("Some free devices are partitions that overlap, so fewer can be held at once.")
    return Table("Totals", list(columns), [list(row) for row in zip(*columns.values(), strict=True)], notes)


def _fragmentation(classes: Sequence[Fragmentation]) -> Table:
    def nodes(of: Fragmentation, size: str) -> str:
        fitting, having = of.nodes[size], of.nodes_without_requests[size]
        return str(fitting) if fitting == having else f"{fitting} of {having}"

    def stranded(of: Fragmentation) -> str:
        causes = {"cpu": "for CPU", "memory": "for memory", "pods": "by pod limits", "taints": "by node taints"}
        return ", ".join(f"{count} {causes[cause]}" for cause, count in of.stranded.items() if count) or "0"

    rows = [
        [x.class_name, *map(str, x.requests_per_device.values()), *(nodes(x, size) for size in x.nodes), stranded(x)]
        for x in classes
    ]
    notes = [
        "Nodes that can still take a pod of 1, 2, 4 or 8 devices, which requests that CPU and memory for each.",
        "That is the median of the pods that hold such devices, or 100m and 200Mi if it is zero.",
    ]
    if any(each.nodes != each.nodes_without_requests for each in classes):
        notes.append('"2 of 5" means that 5 nodes have the devices, and 2 of those also the CPU and memory.')
    if any(any(each.stranded.values()) for each in classes):
        notes.append("Stranded devices stay free when every node has taken all the one-device pods that it can.")
    notes += (f"The pod of {x.class_name} tolerates {', '.join(x.tolerates)}." for x in classes if x.tolerates)
    headings = ["class", "CPU", "memory", *(f"take {size}" for size in SIZES), "stranded"]
    return Table("Fragmentation", headings, rows, notes)
