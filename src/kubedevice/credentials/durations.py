"""Durations as Go writes them, such as `1h30m`."""

import re

_SECOND = 10**9
_UNITS = {"ns": 1, "us": 10**3, "\xb5s": 10**3, "\u03bcs": 10**3, "ms": 10**6, "s": _SECOND}
_UNITS |= {"m": 60 * _SECOND, "h": 3600 * _SECOND}
_PART = rf"(?=\.?[0-9])0*+([0-9]{{0,19}}+)(?:\.([0-9]*+))?({'|'.join(_UNITS)})"
HOW_TO_WRITE = "must be a duration such as 0s, 10m or 1h30m"


def parse_duration(text: str) -> float | None:
    """In seconds, or None if Go would refuse it."""
    if not re.fullmatch(rf"[-+]?(?:0|(?:{_PART})+)", text):
        return None
    nanos = sum(
        int(f"0{whole}{fraction[:18]}") * _UNITS[unit] // 10 ** len(fraction[:18])
        for whole, fraction, unit in re.findall(_PART, text)
    )
    return None if nanos >= 2**63 else (-nanos if text.startswith("-") else nanos) / _SECOND


def duration_text(seconds: float) -> str:
    minutes, rest = divmod(seconds, 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{round(number, 3):.10g}{unit}" for number, unit in parts if number) or "0s"
