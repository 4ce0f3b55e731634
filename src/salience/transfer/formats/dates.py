"""Parse dates in the formats that people and programs write. An ambiguous date is an error."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time, timedelta

_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d\d?)([./-]) ?(\d\d?)\2 ?(?:\d{4}|\d\d)(?!\d)")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)?")
# JavaScript writes "GMT+0100 (CET)", which dateutil would parse with the sign reversed, as POSIX
# does. Only the numeric offset is kept.
_ZONE_LABEL = re.compile(r"(?:GMT|UTC)(?=[+-]\d)|\([\w ]+\)$|\[[\w/]+\]$")
_TIME_OF_DAY = re.compile(r"(?i)\d[:ht]\d|\d ?[ap]\.?m|\d\d ?z$|utc|gmt")
_UTC_OFFSET_HOURS = {"CET": 1, "CEST": 2, "JST": 9, "EST": -5, "EDT": -4, "PST": -8, "PDT": -7}
_MIN_UNIX_TIME = 1e8
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_MISSING_YEAR_SENTINEL = datetime(4, 1, 1, tzinfo=UTC)

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"
_YEAR = r"(?:19|20)\d\d"
DATE_PATTERN = (
    rf"\b(?:{_YEAR}[-/.](?:1[0-2]|0?[1-9])[-/.]{_DAY}|{_DAY}[-/.]{_DAY}[-/.]{_YEAR}"
    rf"|{_MONTH} {_DAY}(?:st|nd|rd|th)?,? {_YEAR}|{_DAY}(?:st|nd|rd|th)?[ -]{_MONTH},?[ -]{_YEAR})"
    r"(?!\d)(?:(?:,? |T)(?:2[0-3]|[01]?\d):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?(?: ?[AP]M)?"
    r"(?:Z| UTC| ?[+-][01]\d:?[0-5]\d)?)?"
)
"""A date with a year and, optionally, a time, as written in prose."""


def find_date(text: str) -> str | None:
    """Return the first date in `text`, for `DateParser`, or None if there is none."""
    match = re.search(DATE_PATTERN, text)
    return match[0] if match else None


def find_period_start(text: str) -> str | None:
    """Return the first day of the month or year that `text` names, such as "Dec 2024" or "2024"."""
    match = re.fullmatch(rf"\W*(?:({_MONTH}),? )?({_YEAR})(?:-(1[0-2]|0[1-9]))?\W*", text)
    if not match:
        return None
    month_name, year, month_number = match.groups()
    return f"{month_name[:3]} 1, {year}" if month_name else f"{year}-{month_number or '01'}-01"


class DateParser:
    """Parses the dates of one file.

    `order` is "dmy", "mdy" or None. If it is None and a date is ambiguous, the order is inferred
    from all of the file's dates, which `get_all_dates` returns. It is not called otherwise.
    """

    def __init__(self, order: str | None, get_all_dates: Callable[[], Iterable[object]]) -> None:
        self._order = order
        self._is_order_explicit = order is not None
        self._get_all_dates = get_all_dates

    def parse(self, value: object) -> date:
        """Return `value` as an aware datetime, or as a date if it has no time of day.

        Raises a ValueError whose message completes the sentence "the value ...".
        """
        text = str(value).strip()
        parsed = self._parse_datetime(text)
        is_unix_time = _NUMBER.fullmatch(text) and float(text.replace(",", ".")) >= _MIN_UNIX_TIME
        has_time = is_unix_time or _TIME_OF_DAY.search(text)
        if has_time or parsed.utcoffset() or parsed.time() != time.min:
            return parsed
        return parsed.date()

    def _parse_datetime(self, text: str) -> datetime:
        if len(text) < 10 or text[4] == "-" or "T" in text:  # a longer number is a Unix time
            try:
                parsed = datetime.fromisoformat(text)
            except ValueError:
                pass
            else:
                return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)
        day_first = self._is_day_first(text)
        try:
            if _NUMBER.fullmatch(text):
                return _parse_numeric_date(text)
            return _parse_free_form_date(text, day_first)
        except ValueError, ArithmeticError:
            raise ValueError(
                "is not a date. Use a format such as 2026-03-04 or 2026-03-04T09:30+01:00"
            ) from None

    def _is_day_first(self, text: str) -> bool:
        orders = _get_possible_orders(text)
        if self._is_order_explicit and orders and self._order not in orders:
            raise ValueError(f"is not in {self._order} order. Correct it, or change --date-order")
        if len(orders) < 2:
            return orders == {"dmy"}
        if self._order is None:
            constraints = {
                frozenset(_get_possible_orders(str(value))) for value in self._get_all_dates()
            }
            consistent_orders = orders.intersection(*filter(None, constraints))
            if len(consistent_orders) != 1:
                raise ValueError(
                    "is ambiguous: the day or the month could be first. Pass --date-order dmy|mdy"
                )
            self._order = consistent_orders.pop()
        return self._order == "dmy"


def _get_possible_orders(text: str) -> set[str]:
    """Return the orders in which `text` is valid, or an empty set if the order is irrelevant."""
    match = _DAY_AND_MONTH.search(text)
    if not match or int(match[1]) == int(match[3]):
        return set()
    return {order for order, month in (("dmy", match[3]), ("mdy", match[1])) if int(month) <= 12}


def _parse_numeric_date(text: str) -> datetime:
    """Parse a spreadsheet serial date, or a Unix time in s, ms, µs or ns."""
    number = float(text.replace(",", "."))
    if 20_000 <= number < 80_000:
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))
    for units_per_second in (1, 1e3, 1e6, 1e9):
        seconds = number / units_per_second
        if _MIN_UNIX_TIME <= seconds < 1e10:
            return _UNIX_EPOCH + timedelta(seconds=seconds)
    raise ValueError(f"{text} is outside the range of serial dates and Unix times")


def _parse_free_form_date(text: str, day_first: bool) -> datetime:
    from dateutil import parser

    if len(text) > 100:
        raise ValueError(f"a date of {len(text)} characters exceeds the limit of 100")
    text = _ZONE_LABEL.sub("", text)
    parsed = parser.parse(
        text, default=_MISSING_YEAR_SENTINEL, dayfirst=day_first, tzinfos=_get_utc_offset
    )
    if parsed.year == _MISSING_YEAR_SENTINEL.year:
        raise ValueError(f"{text!r} has no year")
    parsed.utcoffset()  # raises ValueError if the offset is 24 hours or more
    return parsed


def _get_utc_offset(zone_name: str | None, offset_secs: int | None) -> int:
    if offset_secs is not None or zone_name is None:
        return offset_secs or 0
    if zone_name not in _UTC_OFFSET_HOURS:  # IST and CST, for example, each name several zones
        raise ValueError(f"the time zone {zone_name!r} is unknown or ambiguous")
    return _UTC_OFFSET_HOURS[zone_name] * 3600
