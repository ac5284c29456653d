"""Writes to the terminal. Text from files and drivers is shown, never obeyed."""

import os
import sys

import click

from kubedevice.system.text import printable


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
