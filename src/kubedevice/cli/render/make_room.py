"""The moves that make room, and their steps as an operator can paste them."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import click

from kubedevice.analysis.answers import Move, Room
from kubedevice.cli.render import table
from kubedevice.system.text import printable


def room_lines(room: Room, moves: Sequence[Move]) -> Iterator[str]:
    yield click.style(printable(room.message, "  "), bold=True)
    rows = [
        (each.pod, f"{each.from_node} -> {each.to_node}" + ", or another node with room" * (each.pod in room.unsteered))
        for each in moves
    ]
    yield from ("  " + printable(line, "    ") for line in (*table(rows), *room.details))
    if not room.steps:
        return
    yield from ("", "Nothing has been changed: the verdicts above hold only after these steps, in this order.")
    for is_command, steps in groupby(room.steps, lambda each: bool(each.command)):
        if is_command:
            # In a subshell, a command that fails stops the rest and leaves the terminal open.
            yield from ("", "(", "  set -e", *("  " + printable(each.command, "") for each in steps), ")")
        else:
            yield from (line for each in steps for line in ("", printable(f"Then {each.message}.", "")))
