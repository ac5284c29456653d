"""Writes to the terminal. Text from files and drivers is shown, never obeyed."""

import os
import re
import sys

import click

# Control characters but the line feed, and those that reorder text.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str, indent: str = "  ") -> str:
    """Later lines are indented, so that none can pass for a line of ours."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text).replace("\n", "\n" + indent)


def _encodable(text: str, encoding: str | None) -> str:
    return text.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")


def show(text: str) -> None:
    click.echo(_encodable(text, getattr(sys.stdout, "encoding", None)))


def discard_output(descriptor: int) -> None:
    """After a failed write, or Python would try it again at exit, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def complain(label: str, message: str) -> None:
    styled = click.style(f"{label}:", fg="red" if label == "error" else "yellow", bold=True)
    try:
        click.echo(_encodable(f"{styled} {printable(message)}", getattr(sys.stderr, "encoding", None)), err=True)
    except OSError:  # nobody is there to tell, and clean-up must go on
        discard_output(2)


def warn(message: str) -> None:
    complain("warning", message)


def log_as_warnings() -> None:
    """For a command with a result, where what the libraries log is an aside."""
    import logging

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            warn(record.getMessage())

    logging.basicConfig(level=logging.WARNING, handlers=[Handler()])
