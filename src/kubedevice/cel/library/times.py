"""Durations and timestamps, exact to the nanosecond."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from kubedevice.cel.errors import EvaluationError
from kubedevice.cel.library.registry import builtin, free
from kubedevice.cel.library.standard import quotient, unconvertible
from kubedevice.cel.values import Duration, Timestamp, checked_int
from kubedevice.system.clock import NANOS_IN, SECOND, nanos_of

_RFC_3339 = r"(?a)(\d{4})-(\d\d)-(\d\d)T(\d\d?):(\d\d):(\d\d)(?:[.,](\d+))?(?:Z|([-+])([01]\d|2[0-4]):([0-5]\d|60))"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_799
# Loading a time zone reads a file.
_ZONE_COST = 200


@builtin("duration(string) -> duration", cost=len)
def parse_duration(text: str) -> Duration:
    if (nanos := nanos_of(text)) is None:
        raise unconvertible(Duration.type_name)
    return Duration(nanos)


@builtin("timestamp(string) -> timestamp", cost=len)
def parse_timestamp(text: str) -> Timestamp:
    found = re.fullmatch(_RFC_3339, text)
    if not found:
        raise unconvertible(Timestamp.type_name)
    year, month, day, hour, minute, second = map(int, found.groups()[:6])
    fraction, sign, hours, minutes = found.groups("0")[6:]
    try:
        wall = datetime(year, month, day, hour, minute, second, tzinfo=UTC)
    except ValueError:
        raise unconvertible(Timestamp.type_name) from None
    offset = (int(hours) * 3600 + int(minutes) * 60) * (-1 if sign == "-" else 1)
    seconds = (wall - _EPOCH) // timedelta(seconds=1) - offset
    return _timestamp(seconds * SECOND + int(fraction[:9].ljust(9, "0")), offset)


def _timestamp(nanos: int, offset: int = 0) -> Timestamp:
    if not _FIRST_SECOND <= nanos // SECOND <= _LAST_SECOND:
        raise EvaluationError("timestamp overflow")
    return Timestamp(nanos, offset)


def _duration(nanos: int) -> Duration:
    return Duration(checked_int(nanos))


def _fraction(nanos: int) -> str:
    return f".{nanos % SECOND:09}".rstrip("0").rstrip(".")


@builtin("string(duration) -> string")
def duration_to_string(duration: Duration) -> str:
    return f"{'-' if duration.nanos < 0 else ''}{abs(duration.nanos) // SECOND}{_fraction(abs(duration.nanos))}s"


@builtin("string(timestamp) -> string", cost=lambda _: 5)
def timestamp_to_string(time: Timestamp) -> str:
    hours, minutes = divmod(abs(time.offset) // 60, 60)
    zone = f"{'-' if time.offset < 0 else '+'}{hours:02}:{minutes:02}" if time.offset else "Z"
    return f"{_wall_clock(time, time.offset).isoformat()[:19]}{_fraction(time.nanos)}{zone}"


def _wall_clock(time: Timestamp, offset: int) -> datetime:
    """To the second."""
    try:
        return _EPOCH + timedelta(seconds=time.nanos // SECOND + offset)
    except OverflowError:
        raise EvaluationError("timestamp overflow") from None


def _offset_in(time: Timestamp, zone: str) -> int:
    if found := re.fullmatch(r"([-+]?)([0-9]{1,2}):([0-9]{1,2})", zone):
        return (int(found[2]) * 3600 + int(found[3]) * 60) * (-1 if found[1] == "-" else 1)
    if zone in ("", "UTC"):
        return 0
    import zoneinfo

    try:
        offset = _wall_clock(time, 0).astimezone(zoneinfo.ZoneInfo(zone[:100])).utcoffset()
    except (KeyError, ValueError, OSError, OverflowError, TypeError):
        raise EvaluationError(f"unknown time zone {zone[:100]}") from None
    return offset // timedelta(seconds=1) if offset else 0


def _add_accessor(name: str, read: Callable[[datetime], int]) -> None:
    def run(time: Timestamp, zone: str = "UTC") -> int:
        wall = _wall_clock(time, _offset_in(time, zone))
        return read(wall.replace(microsecond=time.nanos % SECOND // 1000))

    builtin.add(f"timestamp {name}() -> int", run, lambda _: 3)
    builtin.add(f"timestamp {name}(string) -> int", run, lambda *_: _ZONE_COST)


_add_accessor("getFullYear", lambda wall: wall.year)
_add_accessor("getMonth", lambda wall: wall.month - 1)
_add_accessor("getDayOfYear", lambda wall: wall.timetuple().tm_yday - 1)
_add_accessor("getDayOfMonth", lambda wall: wall.day - 1)
_add_accessor("getDate", lambda wall: wall.day)
_add_accessor("getDayOfWeek", lambda wall: wall.isoweekday() % 7)
_add_accessor("getHours", lambda wall: wall.hour)
_add_accessor("getMinutes", lambda wall: wall.minute)
_add_accessor("getSeconds", lambda wall: wall.second)
_add_accessor("getMilliseconds", lambda wall: wall.microsecond // 1000)

builtin.add("duration getHours() -> int", lambda span: quotient(span.nanos, NANOS_IN["h"]), free)
builtin.add("duration getMinutes() -> int", lambda span: quotient(span.nanos, NANOS_IN["m"]), free)
builtin.add("duration getSeconds() -> int", lambda span: quotient(span.nanos, NANOS_IN["s"]), free)
builtin.add("duration getMilliseconds() -> int", lambda span: quotient(span.nanos, NANOS_IN["ms"]), free)
builtin.add("timestamp(int) -> timestamp", lambda seconds: _timestamp(seconds * SECOND))
builtin.add("int(timestamp) -> int", lambda time: time.nanos // SECOND)
builtin.add("int(duration) -> int", lambda span: span.nanos)
builtin.add("_+_(duration, duration) -> duration", lambda left, right: _duration(left.nanos + right.nanos))
builtin.add("_-_(duration, duration) -> duration", lambda left, right: _duration(left.nanos - right.nanos))
builtin.add("_-_(timestamp, timestamp) -> duration", lambda left, right: _duration(left.nanos - right.nanos))
builtin.add("_+_(timestamp, duration) -> timestamp", lambda at, span: _timestamp(at.nanos + span.nanos, at.offset))
builtin.add("_+_(duration, timestamp) -> timestamp", lambda span, at: _timestamp(at.nanos + span.nanos, at.offset))
builtin.add("_-_(timestamp, duration) -> timestamp", lambda at, span: _timestamp(at.nanos - span.nanos, at.offset))
