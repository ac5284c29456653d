"""`usage -o csv`: one table, in which a name stays text for a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

from kubedevice.cli.render.usage import claims_of, notes_on, one_line, pods_of
from kubedevice.model.quantity import NANO
from kubedevice.usage.devices import CAUSES, MARKS, SIZES
from kubedevice.usage.report import Report
from kubedevice.usage.tables import NO_VALUE, heading_of, name_of

_Row = Sequence[str | float | None]

_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_MONTH_ENDINGS = "uary|ruary|ch|il|e|y|ust|t|tember|ober|ember"
# Formulas, numbers and times begin with no letter. Of what does, a spreadsheet converts truth values and dates.
_CONVERTED = re.compile(rf"[^a-z]|(true|false)$|({_MONTH})({_MONTH_ENDINGS})?[-./ ]*\d[-./ \d]*$", re.IGNORECASE)
# Where the list separator is a semicolon, a new cell begins after one, whatever the quotes.
_AFTER_SEMICOLON = re.compile(r';(?=[ "]*[-=+@])')


def as_text(name: str) -> str:
    """The name, with an apostrophe before it if a spreadsheet might run it or convert it."""
    name = _AFTER_SEMICOLON.sub(";'", one_line(name))
    return f"'{name}" if name != NO_VALUE and _CONVERTED.match(name) else name


def csv_text(report: Report, by_class: bool) -> str:
    """The groups if there are any, or else the totals with the fragmentation, or the devices."""
    rows = _groups(report) if report.by else _classes(report) if by_class else _devices(report)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [as_text(x) if isinstance(x, str) else x for x in row] for row in rows
    )
    return text.getvalue()


def _groups(report: Report) -> Iterator[_Row]:
    yield heading_of(report.by), "class", "allocated", "pods"
    yield from ((name_of(each), each.class_name, each.allocated, each.pods) for each in report.groups)


def _classes(report: Report) -> Iterator[_Row]:
    """Where classes overlap, some lines have only totals and others only fragmentation."""
    counts = ["devices", "allocated", *MARKS, "free-at-once"]
    room = ["cpu-per-device", "memory-gib-per-device", "tolerates", *(f"take-{size}" for size in SIZES)]
    room += (*(f"take-{size}-without-requests" for size in SIZES), *(f"stranded-{cause}" for cause in CAUSES))
    totals: dict[str, _Row] = {
        x.class_name: (x.devices, x.allocated, *x.states.values(), x.free_at_once) for x in report.totals
    }
    rooms: dict[str, _Row] = {
        x.class_name: (
            _number(x.requests_per_device["cpu"].nanos / NANO),
            _number(x.requests_per_device["memory"].nanos / (NANO << 30)),
            " ".join(x.tolerates),
            *x.nodes.values(),
            *x.nodes_without_requests.values(),
            *x.stranded.values(),
        )
        for x in report.fragmentation or ()
    }
    yield "class", *counts, *room
    for name in sorted(totals.keys() | rooms.keys()):
        yield name, *totals.get(name, [None] * len(counts)), *rooms.get(name, [None] * len(room))


def _number(value: float) -> float:
    return int(value) if value.is_integer() else value


def _devices(report: Report) -> Iterator[_Row]:
    yield "node", "class", "driver", "pool", "device", "count", "state", "node-state", "claims", "pods", "notes"
    for each in report.usage.devices:
        where = each.node, each.class_name, each.driver, each.pool, each.name
        held = ", ".join(claims_of(each)), ", ".join(pods_of(each))
        yield *where, each.count, each.state, each.node_state, *held, "; ".join(notes_on(each))
