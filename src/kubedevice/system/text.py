"""Text from outside, made safe to show."""

import re

# Control characters but the line feed, and those that reorder text.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str, indent: str = "  ") -> str:
    """Escapes control characters. Later lines are indented, so that none can pass for a line of ours."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text).replace("\n", "\n" + indent)


def as_unicode(text: str) -> str:
    """Escapes the bytes of a file's name that are not UTF-8, which JSON cannot hold."""
    return text.encode(errors="backslashreplace").decode()
