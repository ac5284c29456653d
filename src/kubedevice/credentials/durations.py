"""Durations as Go writes them, such as `1h30m`."""

from kubedevice.system.clock import SECOND, nanos_of

HOW_TO_WRITE = "must be a duration such as 0s, 10m or 1h30m"


def parse_duration(text: str) -> float | None:
    """In seconds, or None if Go would refuse it."""
    return None if (nanos := nanos_of(text)) is None else nanos / SECOND


def duration_text(seconds: float) -> str:
    minutes, rest = divmod(seconds, 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{round(number, 3):.10g}{unit}" for number, unit in parts if number) or "0s"
