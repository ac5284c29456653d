"""Reads durations as Go writes them, such as `1h30m`."""

import re

SECOND = 10**9
NANOS_IN = {"ns": 1, "us": 10**3, "\xb5s": 10**3, "\u03bcs": 10**3, "ms": 10**6, "s": SECOND}
NANOS_IN |= {"m": 60 * SECOND, "h": 3600 * SECOND}
_PART = rf"(?=\.?[0-9])0*+([0-9]{{0,19}}+)(?:\.([0-9]*+))?({'|'.join(NANOS_IN)})"


def nanos_of(text: str) -> int | None:
    """None if Go would refuse it."""
    if not re.fullmatch(rf"[-+]?(?:0|(?:{_PART})+)", text):
        return None
    size: int = sum(
        int(f"0{whole}{fraction[:18]}") * NANOS_IN[unit] // 10 ** len(fraction[:18])
        for whole, fraction, unit in re.findall(_PART, text)
    )
    nanos = -size if text.startswith("-") else size
    return nanos if -(2**63) <= nanos < 2**63 else None
