"""Kubernetes quantities, exact to the nano-unit."""

import enum
import re
import reprlib
from functools import lru_cache, total_ordering
from typing import Final

NANO = 10**9
_BINARY_SUFFIXES = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_DECIMAL_EXPONENTS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_DECIMAL_SUFFIXES = {exponent: suffix for suffix, exponent in _DECIMAL_EXPONENTS.items()}
_SYNTAX = re.compile(r"([-+]?)([0-9]*)(?:\.([0-9]*))?(?:([KMGTPE]i|[numkMGTPE]?)|[eE]([-+]?[0-9]+))")
_LARGEST_BINARY = (2**63 - 1) * NANO
# Far beyond any real amount, and low enough that `1e999999999` cannot exhaust memory.
_MAX_DIGITS = 1000


class Notation(enum.Enum):
    """How a quantity is written, which Kubernetes calls its Format."""

    DECIMAL = "DecimalSI"
    BINARY = "BinarySI"
    EXPONENT = "DecimalExponent"


@total_ordering
class Quantity:
    """An amount such as `80Gi` or `500m`. Comparison is by value; the notation only affects printing."""

    # Not a dataclass: msgspec would then read and write it as an object with two fields.
    __slots__ = ("nanos", "notation")

    def __init__(self, nanos: int, notation: Notation = Notation.DECIMAL) -> None:
        self.nanos: Final = nanos
        self.notation: Final = notation

    @staticmethod
    def parse(value: "str | int | float | Quantity") -> "Quantity":
        """Raises ValueError for anything that Kubernetes would refuse."""
        if isinstance(value, Quantity):
            return value
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise ValueError(f"expected a quantity such as 80Gi, 500m or 4, got {reprlib.repr(value)}")
        return _parse(str(value))

    @staticmethod
    def decode(value: "str | int | float | Quantity") -> "Quantity":
        """As `parse`, for a field of an object. There, unlike in a selector, spaces may surround it."""
        return Quantity.parse(value.strip(" \xa0") if isinstance(value, str) else value)

    def __eq__(self, other: object) -> bool:
        return self.nanos == other.nanos if isinstance(other, Quantity) else NotImplemented

    def __lt__(self, other: "Quantity") -> bool:
        return self.nanos < other.nanos if isinstance(other, Quantity) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.nanos)

    def __add__(self, other: "Quantity") -> "Quantity":
        return Quantity(self.nanos + other.nanos, self.notation if self.nanos else other.notation)

    def __sub__(self, other: "Quantity") -> "Quantity":
        return Quantity(self.nanos - other.nanos, self.notation if self.nanos else other.notation)

    def __int__(self) -> int:
        """Whole units, rounded away from zero as Kubernetes does."""
        whole = -(-abs(self.nanos) // NANO)
        return whole if self.nanos >= 0 else -whole

    def __float__(self) -> float:
        return self.nanos / NANO

    def __str__(self) -> str:
        """The canonical form: a whole mantissa and the largest suffix possible."""
        if self.nanos == 0:
            return "0"
        if self.notation is Notation.BINARY and self.nanos % NANO == 0 and abs(self.nanos) >= 1024 * NANO:
            mantissa, power = self.nanos // NANO, 0
            while mantissa % 1024 == 0 and power < len(_BINARY_SUFFIXES) - 1:
                mantissa, power = mantissa // 1024, power + 1
            return f"{mantissa}{_BINARY_SUFFIXES[power]}"
        mantissa, exponent = self.nanos, -9
        while mantissa % 1000 == 0:
            mantissa, exponent = mantissa // 1000, exponent + 3
        if exponent and (self.notation is Notation.EXPONENT or exponent not in _DECIMAL_SUFFIXES):
            return f"{mantissa}e{exponent}"
        return f"{mantissa}{_DECIMAL_SUFFIXES[exponent]}"

    def __repr__(self) -> str:
        return f"Quantity({str(self)!r})"


def _may_lack_digits(suffix: str | None, exponent: str | None) -> bool:
    """Kubernetes reads `Ki` and `.` as zero, except at scales for which its parser leaves 64 bits."""
    return suffix not in ("Pi", "Ei") and int(exponent or 0) >= -9


@lru_cache(maxsize=4096)
def _parse(text: str) -> Quantity:
    found = _SYNTAX.fullmatch(text) if 0 < len(text) <= _MAX_DIGITS else None
    if not found or not (found[2] or found[3] or _may_lack_digits(found[4], found[5])):
        raise ValueError(
            f"{text[:64]!r} is not a quantity: expected a number with one of the suffixes "
            "Ki Mi Gi Ti Pi Ei, n u m k M G T P E, or none"
        )
    sign, whole, fraction, suffix, exponent = found.groups("")
    mantissa, scale = int(whole + fraction or 0), 9 - len(fraction)
    if exponent:
        if int(exponent) > _MAX_DIGITS:
            raise ValueError(f"the quantity {text!r} is too large")
        notation, scale = Notation.EXPONENT, scale + max(int(exponent), -2 * _MAX_DIGITS)
    elif suffix.endswith("i"):
        notation, mantissa = Notation.BINARY, mantissa * 1024 ** _BINARY_SUFFIXES.index(suffix)
    else:
        notation, scale = Notation.DECIMAL, scale + _DECIMAL_EXPONENTS[suffix]
    nanos = mantissa * 10**scale if scale >= 0 else -(-mantissa // 10**-scale)
    if notation is Notation.BINARY:
        nanos = min(nanos, _LARGEST_BINARY)
    return Quantity(-nanos if sign == "-" else nanos, notation)
