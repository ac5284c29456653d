"""A large JSON `List`, which is parsed a piece at a time."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple, Protocol, TypeVar

import msgspec
from msgspec import Raw

from kubedevice.manifests.json_nesting import is_too_deep

T = TypeVar("T")

PIECE_BYTES = 1 << 18
_END_BYTES = 1024

_HEADER = rb'(?:"(?:apiVersion|kind)"\s*:\s*"[^"]*"\s*,\s*)'
_METADATA = rb'(?:"metadata"\s*:\s*\{[^{}]*\}\s*,\s*)'
_HEAD = re.compile(rb'(?:\xef\xbb\xbf)?(\s*\{\s*(?:%b|%b)*"items"\s*:\s*\[)' % (_HEADER, _METADATA))
# It only suggests where an item ends. The parser has the last word.
_BETWEEN_ITEMS = re.compile(rb'\}\s*,(?=\s*\{\s*(?:%b*"metadata"|%b{2}"(?:spec|status)"))' % (_HEADER, _HEADER))
_LONE_RETURN = re.compile(rb"\r(?!\n)")


class JsonList(msgspec.Struct, rename="camel"):
    """A `List` whose items are still text."""

    api_version: str
    kind: Literal["List"]
    items: list[Raw]


_split = msgspec.json.Decoder(list[Raw]).decode


class Content(Protocol):
    """A file's bytes, which need not be in memory."""

    def __len__(self) -> int: ...
    def __getitem__(self, part: slice, /) -> bytes: ...


class NeedsWholeText(Exception):
    """What began and ended as a List is not one valid List in UTF-8, within the limit on nesting."""


class _Piece(NamedTuple):
    items: range
    start: int
    end: int


class LargeList:
    """The items of a List. They can be looked up by index once `read` has come to them."""

    def __init__(self, content: Content, outline: bytes, start: int, end: int) -> None:
        """The `outline` is the List without its items, which lie from `start` to `end`."""
        self.content, self.outline, self._start, self._end = content, outline.decode(), start, end
        self.api_version = msgspec.json.decode(outline, type=JsonList).api_version
        self._pieces: list[_Piece] = []
        self._last_split: tuple[_Piece | None, list[Raw]] = None, []

    @staticmethod
    def of(content: Content) -> "LargeList | None":
        """None unless it is large, and begins and ends as a List does."""
        if len(content) <= PIECE_BYTES or not (head := _HEAD.match(content[:_END_BYTES])):
            return None
        _, bracket, tail = content[-_END_BYTES:].rpartition(b"]")
        if _LONE_RETURN.search(outline := head[1] + bracket + tail) or is_too_deep([outline]) or b'"items"' in tail:
            return None
        try:
            return LargeList(content, outline, head.end(), len(content) - len(tail) - 1)
        except (UnicodeError, msgspec.DecodeError):
            return None

    def read(self, decode: Callable[[bytes], Sequence[T] | None]) -> Iterator[T | Raw]:
        """What `decode` makes of the items, which it is given as arrays. Raises NeedsWholeText.

        It may raise ValidationError, and must return None if they may be nested too deep. They then come as text.
        """
        self._pieces = []
        start, count, length = self._start, 0, PIECE_BYTES
        while start <= self._end:
            window = self.content[start : min(start + length + length // 8, self._end)]
            comma = _BETWEEN_ITEMS.search(window, length)
            end = start + (comma.end() - 1 if comma else len(window))
            is_last, array = end == self._end, b"".join((b"[", memoryview(window)[: end - start], b"]"))
            if not (comma or is_last) or not (items := _parsed(array, decode)):
                if is_last:
                    raise NeedsWholeText
                length = 2 * (end - start)  # there is no such comma, or it is inside an item
                continue
            self._pieces.append(_Piece(range(count, count + len(items)), start, end))
            yield from items
            start, count, length = end + 1, count + len(items), PIECE_BYTES

    def __getitem__(self, index: int) -> Raw:
        piece = self._pieces[self._piece_of(index)]
        if self._last_split[0] != piece:
            self._last_split = piece, _split(b"[%b]" % self.content[piece.start : piece.end])
        return self._last_split[1][index - piece.items.start]

    def pieces_with(self, indexes: Iterable[int]) -> Iterator[tuple[range, int, str]]:
        """Each piece that has one of the items: its indexes, how many lines end before it, and it as an array."""
        wanted = set(map(self._piece_of, indexes))
        lines = self.content[: self._start].count(b"\n")
        for number, piece in enumerate(self._pieces[: max(wanted, default=-1) + 1]):
            text = self.content[piece.start : piece.end]
            if number in wanted:
                yield piece.items, lines, f"[{text.decode()}]"
            lines += text.count(b"\n")

    def _piece_of(self, index: int) -> int:
        return bisect_right(self._pieces, index, key=lambda each: each.items.stop)


def _parsed(array: bytes, decode: Callable[[bytes], Sequence[T] | None]) -> Sequence[T | Raw] | None:
    """None if it is no array. Raises NeedsWholeText."""
    if b"\r" in array and _LONE_RETURN.search(array):
        raise NeedsWholeText
    try:
        if not array.isascii():
            array.decode()
        with suppress(msgspec.ValidationError):
            if items := decode(array):
                return items
        texts = _split(array)
    except (UnicodeError, RecursionError):
        raise NeedsWholeText from None
    except msgspec.DecodeError:
        return None
    if is_too_deep([array], around=1):
        raise NeedsWholeText
    return texts
