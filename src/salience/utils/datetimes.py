"""Datetimes and durations: parsing arguments, and converting for JSON and storage."""

import re
from datetime import MAXYEAR, MINYEAR, UTC, date, datetime, time, timedelta, tzinfo
from typing import Any

from salience.errors import InvalidInput
from salience.utils.validation import format_value, validate_finite

DateTimeLike = datetime | date | str
DurationLike = timedelta | float | str

DAY_MICROS = 86_400_000_000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_END_OF_DAY = time.max.replace(fold=1)  # the later one, where DST ends at midnight
_MICROSECOND = timedelta(microseconds=1)
_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


class _LocalTimeZone(tzinfo):
    """The system's time zone. `astimezone()` alone gives only today's offset, without DST rules."""

    def utcoffset(self, value: datetime | None) -> timedelta | None:
        return value.replace(tzinfo=None).astimezone().utcoffset() if value else None

    def tzname(self, value: datetime | None) -> str | None:
        return value.replace(tzinfo=None).astimezone().tzname() if value else None

    def dst(self, value: datetime | None) -> None:
        return None

    def fromutc(self, value: datetime) -> datetime:
        timestamp = value.replace(tzinfo=UTC).timestamp()
        return datetime.fromtimestamp(timestamp).replace(tzinfo=self)  # noqa: DTZ006


LOCAL_TIME_ZONE = _LocalTimeZone()


def get_local_time() -> datetime:
    """Return the current time in the system's time zone."""
    return datetime.now().replace(tzinfo=LOCAL_TIME_ZONE)  # noqa: DTZ005


def to_time_zone(value: datetime, time_zone: tzinfo | None) -> datetime:
    """Return `value` in `time_zone`, or unchanged if that is outside the range of `datetime`."""
    try:
        return value.astimezone(time_zone)
    except OverflowError, ValueError, OSError:
        return value


def parse_datetime(
    value: Any, parameter: str, time_zone: tzinfo | None = UTC, *, end_of_day: bool = False
) -> datetime:
    """Return `value`, an aware datetime, a date or an ISO 8601 string, in UTC.

    A date is the start of that day in `time_zone`, or its end if `end_of_day`. A string with a time
    but no offset is in UTC.
    """
    try:
        parsed = _parse_iso(value.strip()) if isinstance(value, str) else value
        if type(parsed) is date:
            # The first and last dates mean "unbounded", and would overflow in another time zone.
            time_zone = time_zone if MINYEAR < parsed.year < MAXYEAR else UTC
            parsed = datetime.combine(parsed, _END_OF_DAY if end_of_day else time.min, time_zone)
        if isinstance(parsed, datetime) and parsed.utcoffset() is not None:
            return parsed.astimezone(UTC)
    except ValueError, OverflowError, OSError:
        pass
    if isinstance(value, datetime) and value.tzinfo is None:
        raise InvalidInput(f"{parameter} has no time zone: {value}. Add one, such as tzinfo=UTC.")
    raise InvalidInput(
        f"{parameter} is not a date: {format_value(value)}. "
        "Use the form 2026-03-04 or 2026-03-04T15:30:00Z."
    )


def _parse_iso(text: str) -> date:
    if len(text) <= len("2026-03-04"):
        return date.fromisoformat(text)
    parsed = datetime.fromisoformat(text)
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def compute_expiry(start: datetime, ttl: Any) -> datetime:
    """Return `start` plus `ttl`: a timedelta, seconds, or a string such as "90m" or "7d"."""
    if isinstance(ttl, timedelta):
        seconds = ttl.total_seconds()
    elif not isinstance(ttl, str):
        seconds = validate_finite(ttl, "ttl")
    elif match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw]?)", ttl.strip()):
        seconds = float(match[1]) * _UNIT_SECONDS[match[2]]
    else:
        raise InvalidInput(
            f"ttl is not a duration: {format_value(ttl)}. Use the form 90m, 12h or 7d."
        )
    if seconds <= 0:
        raise InvalidInput(f"ttl must be above 0, not {format_value(ttl)}.")
    try:
        return start + timedelta(seconds=seconds)
    except OverflowError:
        raise InvalidInput(f"ttl {format_value(ttl)} ends after the year 9999. Omit it.") from None


def to_micros(value: datetime) -> int:
    return (value - _EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    return _EPOCH + _MICROSECOND * micros


def to_iso(value: datetime | None) -> str | None:
    return None if value is None else value.isoformat().replace("+00:00", "Z")
