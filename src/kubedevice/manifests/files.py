"""Finds input files and reads them as text, within the limits on all input."""

import codecs
import os
import re
import stat
import sys
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, BinaryIO

from msgspec import Struct
from msgspec.structs import replace

from kubedevice.manifests.json_nesting import MAX_NESTING
from kubedevice.manifests.large_list import Content, LargeList
from kubedevice.manifests.skipped import Skipped
from kubedevice.model.problems import InputError

# Input beyond these limits is refused. docs/reference/input.md states them.
MAX_INPUT_BYTES = 1 << 30
MAX_CONFIG_BYTES = 1 << 20
# YAML aliases are refused when they exceed both.
MAX_ALIAS_FACTOR = 100
MAX_ALIAS_NODES = 1_000_000
# Repeating a long string costs as much as repeating many short ones.
CHARACTERS_PER_NODE = 64

TOO_DEEP = f"nested deeper than the limit of {MAX_NESTING} levels"


class SyntaxProblem(Exception):
    """Raised for text that is not valid YAML or JSON, or is past a limit. Line 0 is the file as a whole."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class Unreadable(InputError):
    """A file cannot be read, or is not text. Line 0 is the file as a whole."""

    def __init__(self, name: str, cause: str, line: int = 0) -> None:
        super().__init__(f"{name}:{line}: {cause}" if line else f"{name}: {cause}")
        self.name, self.cause, self.line = name, cause, line


STANDARD_INPUT = "<stdin>"
SUFFIXES = (".json", ".yaml", ".yml")
# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
# Control characters that not even a terminal or an old editor leaves in text.
_BINARY = re.compile(r"[\x00-\x06\x0e-\x19\x1c-\x1f]")
_HEAD_BYTES = 1 << 16
_CHUNK_BYTES = 1 << 20
_MOST_BUFFERED_BYTES = 1 << 25
_TOO_LARGE = f"the input is larger than the limit of {MAX_INPUT_BYTES >> 30} GiB"


class InputFile(Struct, frozen=True, eq=False):
    """A file's text, with the name that messages give it."""

    name: str
    text: str
    has_invalid_bytes: bool = False
    """They stand as U+FFFD in the text. That is harmless in a comment, and an error in a value."""
    found_in: str = ""
    """The named directory, if it was found below one rather than named itself. It then need not be a manifest."""
    namespace_may_change: bool = False
    """It is in a kustomization that sets the namespace of its objects."""
    labels_may_change: bool = False
    """It is in one that sets labels, and with them selectors."""
    may_be_patched: bool = False
    """It is in one with patches or plugins."""
    is_part_of_more: bool = False
    """It is in a chart or kustomization whose rendering may add objects that were not read."""
    is_unlisted: bool = False
    """It was found beside a kustomization, and none has it among its resources."""
    skipped: Skipped | None = None
    """Set, in place of the text, if it is not to be read as a manifest."""
    large_list: LargeList | None = None
    """Set, in place of the text, if it is one."""

    @property
    def size(self) -> int:
        return len(self.large_list.content if self.large_list else self.text)

    def with_text(self) -> "InputFile":
        """The file with its text, even if it is a large List."""
        if not self.large_list:
            return self
        whole = decode_file(self.name, self.large_list.content[:])
        return replace(self, text=whole.text, has_invalid_bytes=whole.has_invalid_bytes, large_list=None)


class _OnDisk:
    """The bytes of an open file, which are read as they are needed."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        self._name, self._descriptor = name, os.dup(stream.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._version = self._size_and_time()

    def __len__(self) -> int:
        return self._version[0]

    def __getitem__(self, part: slice) -> bytes:
        start, end, _ = part.indices(len(self))
        with reporting(self._name):
            content = os.pread(self._descriptor, end - start, start)
        if self._size_and_time() != self._version:
            raise Unreadable(self._name, "it was changed while it was being read")
        return content

    def _size_and_time(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns


def read_files(arguments: Iterable[str | os.PathLike[str]]) -> Iterator[InputFile]:
    """Reads files as kubectl does. Raises InputError.

    Each argument is a file, a directory (its own manifests in name order) or `-` for standard input.
    """
    room = MAX_INPUT_BYTES
    for path in _paths(os.fspath(each) for each in arguments):
        file = read_file(path, room)
        room -= file.size
        yield file


def read_file(path: str, room: int, is_manifest: bool = False) -> InputFile:
    """Reads a file or `-`. Raises Unreadable, or InputError if it has more than `room` bytes."""
    name = STANDARD_INPUT if path == "-" else path
    with reporting(name), nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
        content = _read(stream, name, room)
    if is_manifest and (items := LargeList.of(content)):
        return InputFile(name, "", large_list=items)
    return decode_file(name, content[:])


def check_size(argument: str, size: int) -> None:
    if size > MAX_INPUT_BYTES:
        raise InputError(f"{argument}: {_TOO_LARGE}")


def no_manifests_in(directory: str) -> InputError:
    return InputError(f"{directory}: the directory holds no {', '.join(SUFFIXES)} file")


@contextmanager
def reporting(name: str) -> Iterator[None]:
    """Turns an OSError into Unreadable."""
    try:
        yield
    except OSError as error:
        cause = "URLs are not read; pipe the file to `-f -`" if "://" in name else error.strerror
        raise Unreadable(error.filename or name, f"cannot read: {cause}") from None


def _paths(arguments: Iterable[str]) -> list[str]:
    """All of them at once, so that a missing file or too much input is refused before any work is done."""
    paths, size = [], 0
    for argument in arguments:
        if argument == "-":
            paths.append(argument)
            continue
        with reporting(argument):
            found = _manifests_in(argument) if stat.S_ISDIR(os.stat(argument).st_mode) else [argument]
            size += sum(map(os.path.getsize, found))
        check_size(argument, size)
        paths += found
    return paths


def _manifests_in(directory: str) -> list[str]:
    # Editors and macOS leave hidden files such as `.#pod.yaml` and `._pod.yaml`.
    visible = (path for path in sorted(Path(directory).iterdir()) if not path.name.startswith("."))
    paths = [str(path) for path in visible if path.suffix.lower() in SUFFIXES and not path.is_dir()]
    if not paths:
        raise no_manifests_in(directory)
    return paths


def _read(stream: BinaryIO, name: str, room: int) -> Content:
    chunk = stream.read(_HEAD_BYTES)
    head = decode_file(name, chunk).text
    if found := _BINARY.search(head):
        line = head.count("\n", 0, found.start()) + 1
        raise Unreadable(name, f"not YAML or JSON text: it holds the control character {ord(found[0]):#04x}", line)
    if name != STANDARD_INPUT and _MOST_BUFFERED_BYTES <= os.fstat(stream.fileno()).st_size <= room:
        return _OnDisk(name, stream)
    chunk += stream.read(_MOST_BUFFERED_BYTES - len(chunk)) if len(chunk) == _HEAD_BYTES else b""
    if len(chunk) < _MOST_BUFFERED_BYTES and len(chunk) <= room:
        return chunk
    from tempfile import TemporaryFile

    # A pipe's size shows only at its end, and an endless one must not fill the memory first.
    with TemporaryFile() as spool:
        while chunk:
            room -= len(chunk)
            if room < 0:
                raise InputError(f"{name}: {_TOO_LARGE}")
            spool.write(chunk)
            chunk = stream.read(_CHUNK_BYTES)
        spool.flush()
        return _OnDisk(name, spool)


def decode_file(name: str, content: bytes) -> InputFile:
    """Decodes a file's bytes to text with plain line ends."""
    encoding = next((encoding for marks, encoding in _MARKS if content.startswith(marks)), "utf-8")
    if encoding == "utf-8" and b"\0" in content[:2]:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    try:
        text, has_invalid_bytes = content.decode(encoding), False
    except UnicodeDecodeError:
        text, has_invalid_bytes = content.decode(encoding, errors="replace"), True
    if "\r" in text:
        # Converting a file to CRLF twice doubles the CR, not the lines.
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    # Files joined with `cat` have a byte order mark at the start of each.
    text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")
    return InputFile(name, text, has_invalid_bytes)


def read_config_file(path: str | Path) -> InputFile:
    """Reads one config file, which may be no larger than a ConfigMap. Raises InputError."""
    if os.path.isdir(path):
        raise InputError(f"{path}: is a directory, not a config file")
    if os.path.isfile(path) and os.path.getsize(path) > MAX_CONFIG_BYTES:
        raise InputError(f"{path}: is larger than the limit of {MAX_CONFIG_BYTES >> 20} MiB")
    return next(read_files([path]))
