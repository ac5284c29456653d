"""Finds how deep valid JSON text is nested, from its brackets. This beats walking the values."""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate
from operator import indexOf

MAX_NESTING = 100

_ESCAPE = re.compile(rb"\\.")
_ESCAPE_OF_NO_QUOTE = re.compile(rb'\\[^"]')
_STRING = re.compile(rb'"[^"]*"')
_CURLY, _SQUARE = b"{["
_ALL_SQUARE = bytes.maketrans(b"{}", b"[]")
_NO_PUNCTUATION = bytes(set(range(256)) - set(b'"[]{}\\'))
_STEPS = {ord("["): 1, ord("]"): -1, ord("\n"): 0}


def is_too_deep(values: Iterable[bytes], around: int = 0) -> bool:
    """Whether any of the values passes the limit, if it has so many levels `around` it."""
    levels = MAX_NESTING - around
    doubtful = set(_with_many_brackets(values, levels))
    brackets = b"".join(map(_outside_strings, set(map(_punctuation, doubtful))))  # like objects have the same
    for _ in range(levels):
        brackets = brackets.replace(b"[]", b"")
    return bool(brackets)


def line_past_the_limit(content: bytes) -> int:
    """The line on which a value that is too deep passes the limit."""
    brackets = _outside_strings(_punctuation(content, _NO_PUNCTUATION.replace(b"\n", b"")))
    position = indexOf(accumulate(map(_STEPS.__getitem__, brackets)), MAX_NESTING + 1)
    return brackets.count(b"\n", 0, position) + 1


def _with_many_brackets(values: Iterable[bytes], most: int) -> Iterator[bytes]:
    """All that open more than `most` brackets, and a few more. `replace` finds them much faster than `count`."""
    square = most // 4
    for value in values:
        if _CURLY in value.replace(b"{", b" ", most - square) or _SQUARE in value.replace(b"[", b" ", square):
            yield value


def _punctuation(content: bytes, dropped: bytes = _NO_PUNCTUATION) -> bytes:
    """The quotes, escaped or not, and the brackets, all made square."""
    if b"\\" in content and _ESCAPE_OF_NO_QUOTE.search(content):
        content = _ESCAPE.sub(b"", content)
    return content.translate(_ALL_SQUARE, dropped)


def _outside_strings(punctuation: bytes) -> bytes:
    return _STRING.sub(b"", punctuation.replace(b'\\"', b"").replace(b'""', b""))
