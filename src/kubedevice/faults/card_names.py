"""The names that MindCluster gives to cards, and to parts of them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_FAMILY = r"[a-z](?:[a-z0-9._-]{0,54}[a-z0-9])?"
_FLAGS = re.ASCII | re.IGNORECASE
# A virtual NPU, as in Ascend310P-4c.3cpu-100-3: its template, its own id, the card, and perhaps a group.
_VIRTUAL = re.compile(rf"({_FAMILY})-[0-9]+c(?:[.-][0-9]*[a-z]+)*-[0-9]+-([0-9]{{1,4}})(?:_[0-9]+)?", _FLAGS)
# One share of a card, as in Ascend310P-3-99: the card, then the share.
_SHARE = re.compile(r"(ascend[0-9]{3}[a-z]?|npu)-([0-9]{1,2})-[0-9]+", _FLAGS)
# After a prefix of a site's own, the first of two small numbers could be the card or the end of the prefix.
_WHOLE = re.compile(rf"(?!.*-[0-9]{{1,2}}-[0-9]+$)({_FAMILY})-([0-9]{{1,4}})", _FLAGS)


class Card(NamedTuple):
    """One NPU of a node, as in `Ascend910-3`."""

    id: int
    """Unique on its node, whatever the family."""
    family: str
    """`Ascend910`, `Ascend310P-VPro`, `npu`, or a prefix of the site's own."""

    def __str__(self) -> str:
        return f"{self.family}-{self.id}"

    def is_among(self, cards: Iterable["Card"]) -> bool:
        return any(each.id == self.id for each in cards)


def card_of(name: str) -> Card | None:
    """The card that has this name, or of which it names a part. None if we cannot tell."""
    found = _VIRTUAL.fullmatch(name) or _SHARE.fullmatch(name) or _WHOLE.fullmatch(name)
    return Card(int(found[2]), found[1]) if found else None


def names_in(text: str) -> list[str]:
    """The names in a comma-separated list."""
    return [name for each in text.split(",") if (name := each.strip())]


def cards_in(names: Iterable[str]) -> frozenset[Card]:
    """The cards that the names mean, where a part stands for its card. See `unknown_among` for the rest."""
    return frozenset(filter(None, map(card_of, names)))


def whole_cards_in(names: Iterable[str]) -> frozenset[Card]:
    """The cards that are named as a whole, and not by a virtual NPU or a share."""
    return cards_in(each for each in names if not _VIRTUAL.fullmatch(each) and not _SHARE.fullmatch(each))


def unknown_among(names: Iterable[str]) -> frozenset[str]:
    """The names that do not tell which card is meant."""
    return frozenset(each for each in names if card_of(each) is None)
