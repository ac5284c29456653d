"""Writes to the terminal: results to standard output, and warnings and progress to standard error.

Text from files and drivers is shown, never obeyed. `formats` writes JSON and YAML, and the other modules turn one kind
of result into text. This one is loaded for `--help`, so it imports little.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import click

from kubedevice.system.text import printable

_QUIET_SECONDS = 1.0
_FRAME_SECONDS = 0.1
_WIDTH = 24
_CLEAR_LINE = "\r\x1b[K"


def _encodable(text: str, encoding: str | None) -> str:
    return text.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")


def show(*lines: str) -> None:
    """Writes lines of a result."""
    click.echo(_encodable("\n".join(lines), getattr(sys.stdout, "encoding", None)))


def table(rows: Sequence[Sequence[str]], headings: Sequence[str] = ()) -> list[str]:
    """Aligns the cells in columns. Without rows there are no headings either."""
    rows = [headings, *rows] if rows and headings else rows
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([*map(str.ljust, cells[:-1], widths), cells[-1]]) for cells in rows]


def discard_output(descriptor: int) -> None:
    """Drops a stream after a failed write, or Python would try it again at exit, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def complain(label: str, message: str) -> None:
    styled = click.style(f"{label}:", fg="red" if label == "error" else "yellow", bold=True)
    try:
        click.echo(_encodable(f"{styled} {printable(message)}", getattr(sys.stderr, "encoding", None)), err=True)
    except OSError:  # nobody is there to tell, and clean-up must go on
        discard_output(2)


def warn(*messages: str) -> None:
    for message in messages:
        complain("warning", message)


def log_as_warnings() -> None:
    """Shows what is logged as warnings. That suits a command with a result, where the log is an aside."""
    import logging

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            warn(record.getMessage())

    logging.basicConfig(level=logging.WARNING, handlers=[Handler()])


@contextmanager
def progress_bar(files: Sequence[str] = ()) -> Iterator[Callable[[str, int, int], None]]:
    """Shows a bar on a terminal once a second has passed. A thread draws it, so it also appears while `files` load."""
    state = [("reading", 0, 0)]
    finished = threading.Event()

    def draw() -> None:
        if finished.wait(_QUIET_SECONDS):
            return
        while True:
            stage, done, total = state[0]
            bar = f" [{'#' * (_WIDTH * done // total):-<{_WIDTH}}] {done}/{total}" if total else "..."
            sys.stderr.write(f"{_CLEAR_LINE}{stage}{bar}")
            sys.stderr.flush()
            if finished.wait(_FRAME_SECONDS):
                break
        sys.stderr.write(_CLEAR_LINE)
        sys.stderr.flush()

    def update(stage: str, done: int, total: int) -> None:
        state[0] = stage, done, total

    shown = "-" not in files or not sys.stdin.isatty()  # somebody who types the manifests is not waiting for us
    painter = threading.Thread(target=draw if shown and sys.stderr.isatty() else None, daemon=True)
    painter.start()
    try:
        yield update
    finally:
        finished.set()
        painter.join()
