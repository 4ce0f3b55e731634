"""Parsing the date range in a query, such as "in March 2024", "last week" or "昨天"."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

_MAX_SCAN_CHARS = 2000  # a date further into a query is probably part of pasted text


@dataclass(frozen=True, slots=True)
class DateRange:
    """The half-open interval from `start` to `end`."""

    start: datetime
    end: datetime


_DateFormat = tuple[str, Callable[[re.Match[str], datetime], DateRange]]


def parse_date_range(query: str, now: datetime) -> DateRange | None:
    """Return the date range that `query` mentions, in the time zone of `now`, or None.

    Several dates give the range that covers them. A date with no year is its latest occurrence.
    Formats like 03/04/2024 are ignored, since the order of day and month depends on the locale.
    """
    text = unicodedata.normalize("NFKC", query[:_MAX_SCAN_CHARS]).lower()
    text = " ".join(text.split())
    ranges = []
    for pattern, parse_match in _select_formats(text):
        for match in re.finditer(pattern, text):
            try:
                date_range = parse_match(match, now)
            except ValueError, OverflowError:  # such as 31 February
                continue
            if "since " in text[max(0, match.start() - 6) : match.end()]:
                date_range = DateRange(date_range.start, max(date_range.end, now))
            ranges.append(date_range)
        text = re.sub(pattern, "|", text)  # hides the match from less specific formats
    if not ranges:
        return None
    return DateRange(min(item.start for item in ranges), max(item.end for item in ranges))


def _select_formats(text: str) -> list[_DateFormat]:
    return [
        date_format
        for prefilter, formats in _FORMAT_GROUPS
        if re.search(prefilter, text)
        for date_format in formats
    ]


def _enumerate_words(words: str, start: int) -> dict[str, int]:
    return {word: number for number, word in enumerate(words.split(), start)}


_MONTHS = _enumerate_words("jan feb mar apr may jun jul aug sep oct nov dec", 1)
_WEEKDAYS = _enumerate_words("monday tuesday wednesday thursday friday saturday sunday", 0)
_COUNTS = {
    **_enumerate_words("one two three four five six seven eight nine ten eleven twelve", 1),
    **_enumerate_words("一 二 三 四 五 六 七 八 九 十 十一 十二", 1),
    **{"a couple of": 2, "couple of": 2, "a few": 3, "few": 3, "an": 1, "a": 1, "两": 2, "兩": 2},
}
_UNITS = {
    name: unit
    for unit, names in {
        "hour": "hour 小时 小時 時間",
        "day": "day 天 日",
        "week": "week 星期 週間 周 週",
        "month": "month 月",
        "year": "year 年",
    }.items()
    for name in names.split()
}
# Maps a phrase to a calendar unit, and the number of such units before the current one.
_RELATIVE_PHRASES = {
    name: offset
    for offset, names in {
        ("day", 2): "day before yesterday,前天,一昨日,おととい",
        ("day", 1): "yesterday,last night,昨天,昨日,昨晚,昨夜,きのう",
        ("day", 0): "today,tonight,this morning,this afternoon,this evening,今天,今日,今朝",
        ("week", 2): "上上周,先々週",
        ("week", 1): "last week,上周,上週,上个星期,上星期,先週",
        ("week", 0): "this week,本周,本週,这周,這週,这个星期,今週",
        ("month", 1): "last month,上个月,上個月,上月,先月",
        ("month", 0): "this month,这个月,這個月,本月,今月",
        ("year", 1): "last year,去年,昨年",
        ("year", 0): "this year,今年",
    }.items()
    for name in names.split(",")
}


def _get_calendar_range(unit: str, timestamp: datetime, units_back: int = 0) -> DateRange:
    """Return the calendar `unit` that contains `timestamp`, or the one `units_back` earlier."""
    start = timestamp.replace(minute=0, second=0, microsecond=0)
    if unit != "hour":
        start = start.replace(hour=0)
    if unit == "week":
        start -= timedelta(days=start.weekday())
    elif unit in ("month", "year"):
        start = start.replace(day=1, month=start.month if unit == "month" else 1)
    return DateRange(_add_units(start, unit, -units_back), _add_units(start, unit, 1 - units_back))


def _add_units(timestamp: datetime, unit: str, count: int) -> datetime:
    if unit not in ("month", "year"):
        return timestamp + timedelta(**{f"{unit}s": count})
    years, month = divmod(timestamp.month - 1 + count * (12 if unit == "year" else 1), 12)
    return timestamp.replace(
        year=timestamp.year + years, month=month + 1, day=min(timestamp.day, 28)
    )


def _parse_count(word: str) -> int:
    return _COUNTS.get(word) or int(word)


def _parse_date(match: re.Match[str], now: datetime) -> DateRange:
    groups = match.groupdict()
    month = _MONTHS.get(groups["month"][:3]) or _parse_count(groups["month"])
    day = int(groups.get("day") or 1)
    year_text = groups.get("year") or ""
    if year_text.isdigit():
        year = int(year_text)
    elif year_text:
        year = now.year - _RELATIVE_PHRASES[year_text][1]
    else:
        year = now.year - ((month, day) > (now.month, now.day))
    start = datetime(year, month, day, tzinfo=now.tzinfo)
    return _get_calendar_range("day" if groups.get("day") else "month", start)


def _parse_year(match: re.Match[str], now: datetime) -> DateRange:
    return _get_calendar_range("year", datetime(int(match["year"]), 1, 1, tzinfo=now.tzinfo))


def _parse_time_ago(match: re.Match[str], now: datetime) -> DateRange:
    unit = _UNITS[match["unit"]]
    timestamp = _add_units(now, unit, -_parse_count(match["count"]))
    # "Two weeks ago" is approximate: it means the week around that day, not a calendar week.
    half_width = timedelta(
        hours={"hour": 1, "day": 0, "week": 84, "month": 360, "year": 4380}[unit]
    )
    return (
        DateRange(timestamp - half_width, timestamp + half_width)
        if half_width
        else _get_calendar_range(unit, timestamp)
    )


def _parse_past_interval(match: re.Match[str], now: datetime) -> DateRange:
    return DateRange(
        _add_units(now, _UNITS[match["unit"]], -_parse_count(match["count"] or "1")), now
    )


def _parse_weekday(match: re.Match[str], now: datetime) -> DateRange:
    is_weekend = match[1] == "weekend"
    units_back = (now.weekday() - _WEEKDAYS["sunday" if is_weekend else match[1]]) % 7 or 7
    day = _get_calendar_range("day", now, units_back)
    return DateRange(day.start - timedelta(days=is_weekend), day.end)


def _parse_relative_phrase(match: re.Match[str], now: datetime) -> DateRange:
    unit, units_back = _RELATIVE_PHRASES[match[0]]
    return _get_calendar_range(unit, now, units_back)


_YEAR = r"(?P<year>(?:19|20)\d\d)"
_YEAR_SUFFIX = r",? (?:of )?(?P<year>(?:19|20)\d\d|last year|this year)\b"
_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?\b"
_COUNT = rf"(?P<count>\d{{1,4}}|{'|'.join(_COUNTS)})"
_UNIT = rf"(?P<unit>{'|'.join(_UNITS)})"
_DATE_PREPOSITION = (
    r"\b(?:in|during|since|throughout|early|late|mid|last|(?:end|start|week|half) of)[ -]"
)
_SEASON = r"\b(?:spring|summer|autumn|fall|winter) (?:of )?"
_PAST_PREFIX = r"(?:\b(?:past|the last|last(?! week| month| year)) |过去|過去|最近)"
_CJK_DATE = (
    r"(?:(?P<year>\d{4}(?=年)|去年|昨年|今年)年?[ の]?)?(?<![\d十])"
    r"(?P<month>\d\d?|十[一二]?|[一二三四五六七八九])月(?: ?(?P<day>\d\d?)[日号號])?"
)
_LEFT_BOUNDARY = r"(?<![a-z0-9._/-])"  # excludes the end of an identifier like CVE-2024-10

# The most specific formats come first. Each group has a cheap prefilter pattern, so that most
# queries avoid the milliseconds that it takes to compile the group's patterns.
_FORMAT_GROUPS: tuple[tuple[str, list[_DateFormat]], ...] = (
    (
        r"\d\d\d\d[-/]",
        [
            (rf"{_LEFT_BOUNDARY}{_YEAR}[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)(?!\d)", _parse_date),
            (rf"{_LEFT_BOUNDARY}{_YEAR}-(?P<month>\d\d)(?![\d-])", _parse_date),
        ],
    ),
    ("月", [(_CJK_DATE, _parse_date)]),
    (
        _MONTH,
        [
            (rf"{_LEFT_BOUNDARY}{_DAY} (?:of )?{_MONTH}{_YEAR_SUFFIX}", _parse_date),
            (rf"\b{_MONTH} (?:the )?{_DAY}(?:{_YEAR_SUFFIX})?", _parse_date),
            (rf"\b{_MONTH}{_YEAR_SUFFIX}", _parse_date),
            # "Python 3 may break" contains no date.
            (
                rf"{_LEFT_BOUNDARY}(?:(?<=\bon )|(?<=since )|(?!\d+ may)){_DAY} (?:of )?{_MONTH}",
                _parse_date,
            ),
            (rf"{_DATE_PREPOSITION}{_MONTH}(?!['’]s)", _parse_date),
        ],
    ),
    (
        " ago|前",
        [
            (
                rf"{_LEFT_BOUNDARY}{_COUNT} ?[个個ヶかカ]?{_UNIT}(?:s? ago\b|[之以]?前)",
                _parse_time_ago,
            )
        ],
    ),
    (
        "ast |去|最近",
        [(rf"{_PAST_PREFIX}{_COUNT}? ?[个個ヶかカ]?{_UNIT}s?(?![a-z]| of)", _parse_past_interval)],
    ),
    (
        "day|weekend",
        [(rf"\b(?:last|on|past|since) ({'|'.join(_WEEKDAYS)}|weekend)\b", _parse_weekday)],
    ),
    (
        r"day|night|last |this [maewy]|[^\x00-\u00ff]",
        [(rf"(?<![a-z])(?:{'|'.join(_RELATIVE_PHRASES)})(?![a-z]| of)", _parse_relative_phrase)],
    ),
    (
        r"\d\d\d\d",
        [
            (rf"(?:{_DATE_PREPOSITION}|{_SEASON}){_YEAR}\b", _parse_year),
            (rf"(?<!\d){_YEAR}年", _parse_year),
        ],
    ),
)
