"""Files that a reader, or a restart after a crash, sees with the old content or the new and nothing between.

A daemon gives the name of each claim's file as text. pathlib would intern it, and Python 3.12 never frees those.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

log = logging.getLogger(__name__)


class Identity(NamedTuple):
    """What tells a file or socket from one made anew, even with the same inode. A later one is greater."""

    written_ns: int
    inode: int


def identity(path: Path) -> Identity | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return Identity(found.st_mtime_ns, found.st_ino)


def write_atomically(path: Path | str, content: bytes, *, mode: int = 0o600, durable: bool = False) -> None:
    """Replace `path`. With `durable`, the new content also survives a power cut once this returns.

    The draft's name is fixed, so that a crash leaves at most one, which the next write or `remove` clears.
    Callers therefore do not write one path from two places at once.
    """
    draft = _draft_of(path)
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, mode), "wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise
    if durable:
        _sync_directory(os.path.dirname(path) or ".")


def remove(path: Path | str) -> None:
    """Remove a file that `write_atomically` wrote or began to write. An absent one is fine."""
    for each in (_draft_of(path), path):
        if os.path.lexists(each):  # on a read-only file system, unlink fails even for an absent file
            with suppress(FileNotFoundError):
                os.unlink(each)


def _draft_of(path: Path | str) -> str:
    directory, name = os.path.split(path)
    return os.path.join(directory, f".{name}.tmp")


def _sync_directory(directory: str) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class StateFile(msgspec.Struct):
    """The content of a small JSON file that a program can do without.

    A subclass narrows `format` to the `Literal` numbers that it reads: those of all earlier releases too.
    """

    format: int


T = TypeVar("T", bound=StateFile)


def load_state(path: Path, kind: type[T], loss: str) -> T | None:
    """Reads a state file. None if it is absent, damaged or of another format; for the last two, `loss` is logged."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        return None
    except (ValueError, OSError) as error:
        log.warning("cannot read %s, so %s: %s", path, loss, error)
        return None


def save_state(path: Path, content: StateFile, *, durable: bool = False) -> None:
    """Replaces a state file. Raises OSError."""
    write_atomically(path, msgspec.json.encode(content), durable=durable)
