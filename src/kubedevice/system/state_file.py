"""Small JSON files with a format number, which a program can do without."""

import logging
from pathlib import Path
from typing import TypeVar

import msgspec

from kubedevice.system.files import write_atomically

log = logging.getLogger(__name__)


class StateFile(msgspec.Struct):
    """A subclass narrows `format` to the `Literal` numbers that it reads: those of all earlier releases too."""

    format: int


T = TypeVar("T", bound=StateFile)


def load(path: Path, kind: type[T], loss: str) -> T | None:
    """None if the file is absent, damaged or of another format. For the last two, `loss` is logged."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        return None
    except (ValueError, OSError) as error:
        log.warning("cannot read %s, so %s: %s", path, loss, error)
        return None


def save(path: Path, content: StateFile, *, durable: bool = False) -> None:
    """Raises OSError."""
    write_atomically(path, msgspec.json.encode(content), durable=durable)
