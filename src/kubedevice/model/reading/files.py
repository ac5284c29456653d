"""Finds the files that `-f` names and reads them as text."""

import codecs
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from kubedevice.model.problems import InputError
from kubedevice.model.reading.limits import MAX_INPUT_BYTES

_SUFFIXES = (".json", ".yaml", ".yml")
# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
_TOO_LARGE = f"the input is larger than the limit of {MAX_INPUT_BYTES >> 30} GiB"


@dataclass(frozen=True, eq=False)
class InputFile:
    name: str
    text: str


def read_files(arguments: Iterable[str | os.PathLike[str]]) -> Iterator[InputFile]:
    """Each argument is a file, a directory (its manifests in name order) or `-` for standard input."""
    room = MAX_INPUT_BYTES
    for argument in (os.fspath(each) for each in arguments):
        try:
            for name, content in _contents(argument, room):
                room -= len(content)
                if room < 0:
                    raise InputError(f"{name}: {_TOO_LARGE}")
                yield InputFile(name, decode_text(content))
        except OSError as error:
            cause = "URLs are not read; pipe the file to `-f -`" if "://" in argument else error.strerror
            raise InputError(f"{error.filename or argument}: cannot read: {cause}") from None


def _contents(argument: str, room: int) -> Iterator[tuple[str, bytes]]:
    if argument == "-":
        yield "<stdin>", _read(sys.stdin.buffer, "<stdin>", room)
        return
    paths = [Path(argument)]
    if argument and paths[0].is_dir():
        paths = [path for path in sorted(paths[0].iterdir()) if _is_manifest(path)]
        if not paths:
            raise InputError(f"{argument}: the directory holds no {', '.join(_SUFFIXES)} file")
    if sum(path.stat().st_size for path in paths) > room:
        raise InputError(f"{argument}: {_TOO_LARGE}")
    for path in paths:
        with path.open("rb") as stream:
            yield str(path), _read(stream, str(path), room)


def _is_manifest(path: Path) -> bool:
    # Editors and macOS leave hidden files such as `.#pod.yaml` and `._pod.yaml`.
    return path.suffix.lower() in _SUFFIXES and not path.name.startswith(".") and not path.is_dir()


def _read(stream: BinaryIO, name: str, room: int) -> bytes:
    chunks = []
    while chunk := stream.read(1 << 22):
        room -= len(chunk)
        if room < 0:
            raise InputError(f"{name}: {_TOO_LARGE}")
        chunks.append(chunk)
    return b"".join(chunks)


def decode_text(content: bytes) -> str:
    """Text with plain line ends. Like kubectl, it replaces bytes that are not valid in the encoding."""
    encoding = next((name for marks, name in _MARKS if content.startswith(marks)), "utf-8")
    if encoding == "utf-8" and b"\0" in content[:2]:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    text = content.decode(encoding, errors="replace")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Files joined with `cat` have a byte order mark at the start of each.
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")
