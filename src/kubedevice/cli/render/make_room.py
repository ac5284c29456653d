"""The moves that make room, and their steps as an operator can paste them."""

from collections.abc import Iterator, Sequence

import click

from kubedevice.analysis.answers import Move, Room
from kubedevice.analysis.room_shell import script_lines
from kubedevice.cli.render import table
from kubedevice.system.text import printable


def room_lines(room: Room, moves: Sequence[Move]) -> Iterator[str]:
    yield click.style(printable(room.message, "  "), bold=True)
    rows = [(each.pod, f"{each.from_node} -> {room.destination(each)}") for each in moves]
    yield from ("  " + printable(line, "    ") for line in (*table(rows), *room.details))
    if not room.steps:
        return
    yield from ("", "Nothing has been changed: the verdicts above hold only after these steps, in this order.", "")
    yield from (printable(line, "") for line in script_lines(room.steps))
