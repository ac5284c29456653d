"""Small pieces of English for messages."""

from collections.abc import Sequence


def some(names: Sequence[str], most: int = 3) -> str:
    """A list for a message, however long."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
