"""Small pieces of English for messages."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice

_MOST_SUGGESTIONS = 1000


def some(names: Sequence[str], most: int = 3) -> str:
    """Joins the first few names for a message, and says how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def counted(number: int, noun: str) -> str:
    """The number with its noun, as in `1 pod` or `2 pods`."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def nearest(word: str, known: Iterable[str], likeness: float = 0.7) -> str | None:
    """The known name that was probably meant, if one is close."""
    return _nearest(word[:256], tuple(islice(known, _MOST_SUGGESTIONS)), likeness)


@lru_cache(maxsize=256)  # like nodes have the same labels
def _nearest(word: str, known: tuple[str, ...], likeness: float) -> str | None:
    import difflib  # a daemon rarely needs it

    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=likeness)
    return by_lower_case[close[0]] if close else None
