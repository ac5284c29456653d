"""The result of `usage`, for people: a table of devices, a map of nodes, and the totals."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

import click

from kubedevice.cli.render import table
from kubedevice.model.phrases import counted, some
from kubedevice.system.text import printable
from kubedevice.usage.devices import (
    CORDONED,
    MARKS,
    TAINTED_AND_HELD,
    UNREACHABLE,
    DeviceUse,
    State,
    by_class,
    by_place,
    in_words,
)
from kubedevice.usage.report import Report
from kubedevice.usage.tables import tables

MOST_LINES = 40
_HEADINGS = ("NODE", "DRIVER", "DEVICE", "STATE", "CLAIM", "PODS", "NOTES")
_SIGNS: dict[str, tuple[str, str | None]] = {
    State.HELD: ("#", "blue"),
    State.PARTLY_HELD: ("+", "cyan"),
    State.BLOCKED: ("-", None),
    TAINTED_AND_HELD: ("!", "red"),
    State.TAINTED: ("x", "yellow"),
    State.UNKNOWN: ("?", None),
    CORDONED: ("c", "magenta"),
    UNREACHABLE: ("u", "magenta"),
    State.FREE: (".", None),
}

_Tally = tuple[int, ...]
"""How many devices have each of the marks."""


def one_line(text: str) -> str:
    return printable(text.replace("\n", "\\n"))


def report_lines(report: Report) -> list[str]:
    """The totals, the fragmentation and the groups, with an empty line between them."""
    lines: list[str] = []
    for each in tables(report):
        headings = [heading.upper().replace(" ", "-") for heading in each.headings]
        lines += ("", *table([list(map(one_line, row)) for row in each.rows], headings), *map(one_line, each.notes))
    return lines[1:] or ["no devices"]


def table_lines(devices: Sequence[DeviceUse]) -> list[str]:
    return table([[one_line(cell) or "-" for cell in _cells(each)] for each in devices], _HEADINGS)


def claims_of(device: DeviceUse) -> list[str]:
    claims = (f"{x.namespace}/{x.claim}" + " (admin)" * x.admin_access for x in device.holders if x.claim)
    return list(dict.fromkeys(claims))


def pods_of(device: DeviceUse) -> list[str]:
    return list(dict.fromkeys(f"{each.namespace}/{pod}" for each in device.holders for pod in each.pods))


def notes_on(device: DeviceUse) -> list[str]:
    notes = [f"the node is {device.node_state}"] * bool(device.node_state)
    notes += (f"{each} from {each.source}" for each in device.taints)
    notes += [f"overlaps {some(device.blocked_by)}"] * bool(device.blocked_by)
    return notes + ["in no slice"] * (not device.published)


def _cells(device: DeviceUse) -> list[str]:
    return [
        device.place,
        device.driver or device.resource,
        device.name or f"({counted(device.count, 'device')})",
        device.state,
        some(claims_of(device)),
        some(pods_of(device)),
        "; ".join(notes_on(device)),
    ]


def overview_lines(devices: Sequence[DeviceUse], width: int) -> Iterator[str]:
    """The map, and the table if there is room for it."""
    yield from map_lines(devices, width)
    taken = [each for each in devices if each.holders or each.taints]
    if len(taken) > MOST_LINES:
        yield from ("For who holds what, use --by, -o table or -o html, or narrow it with --node or --state.", "")
    elif taken:
        yield from (*table_lines(taken), "")


def map_lines(devices: Sequence[DeviceUse], width: int) -> Iterator[str]:
    """A map for each class, and one legend."""
    classes = by_class(devices)
    for name, members in classes.items():
        yield from [f"{one_line(name)}:"] * (len(classes) > 1)
        yield from (*_map_of_class(members, width), "")
    if used := {each.mark for each in devices}:
        yield from ("  ".join(f"{_painted(mark, 1)} {in_words(mark)}" for mark in MARKS if mark in used), "")


def _map_of_class(devices: Sequence[DeviceUse], width: int) -> Iterator[str]:
    """A line for each node. In a large cluster, one for all the nodes that are alike, the tainted first."""
    places = by_place(devices)
    if len(places) <= MOST_LINES:
        rows = [(name, [(each.mark, each.count) for each in group]) for name, group in places.items()]
    else:
        rows = list(_rows_of_alike(places))
    names = [_shortened(one_line(name), max(12, width // 2 - 4)) for name, _ in rows]
    rooms = [f"{sum(n for mark, n in runs if mark == State.FREE)}/{sum(n for _, n in runs)} free" for _, runs in rows]
    name_width, room_width = max(map(len, names)), max(map(len, rooms))
    for name, room, (_, runs) in zip(names, rooms, rows, strict=True):
        yield f"{name:{name_width}}  {room:>{room_width}}  {_signs(runs, width - name_width - room_width - 4)}"


def _rows_of_alike(places: dict[str, list[DeviceUse]]) -> Iterator[tuple[str, list[tuple[str, int]]]]:
    alike: dict[_Tally, list[str]] = defaultdict(list)
    for name, group in places.items():
        alike[_tally([(each.mark, each.count) for each in group])].append(name)

    def rank(tally: _Tally) -> tuple[bool, int]:
        return not (tally[MARKS.index(State.TAINTED)] or tally[MARKS.index(TAINTED_AND_HELD)]), -len(alike[tally])

    order = sorted(alike, key=rank)
    for tally in order[:MOST_LINES]:
        yield some(alike[tally], 1), list(zip(MARKS, tally, strict=True))
    if rest := order[MOST_LINES:]:
        runs = [(mark, count * len(alike[tally])) for tally in rest for mark, count in zip(MARKS, tally, strict=True)]
        yield (
            f"the other {sum(len(alike[each]) for each in rest)} together",
            list(zip(MARKS, _tally(runs), strict=True)),
        )


def _tally(runs: Sequence[tuple[str, int]]) -> _Tally:
    counts: Counter[str] = Counter()
    for mark, count in runs:
        counts[mark] += count
    return tuple(counts[mark] for mark in MARKS)


def _shortened(name: str, most: int) -> str:
    """Nodes' names tend to differ at either end."""
    return name if len(name) <= most else f"{name[: most // 2 - 1]}..{name[-(most - most // 2 - 1) :]}"


def _signs(runs: Sequence[tuple[str, int]], room: int) -> str:
    """A sign for each device, or if they are too many, a bar to scale in which no state vanishes."""
    total = sum(count for _, count in runs)
    if total > room:
        spare = max(0, room - len(MARKS))
        runs = [(mark, 1 + n * spare // total) for mark, n in zip(MARKS, _tally(runs), strict=True) if n]
    joined = ((mark, sum(count for _, count in run)) for mark, run in groupby(runs, key=lambda each: each[0]))
    return "".join(_painted(mark, count) for mark, count in joined if count)


def _painted(mark: str, count: int) -> str:
    sign, colour = _SIGNS[mark]
    return click.style(sign * count, fg=colour) if colour else sign * count
