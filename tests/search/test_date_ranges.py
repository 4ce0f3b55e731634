from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from salience.search.date_ranges import parse_date_range

TOKYO = timezone(timedelta(hours=9))
NOW = datetime(2024, 5, 15, 1, 30, tzinfo=TOKYO)  # A Wednesday; still Tuesday in UTC.


@pytest.mark.parametrize(
    ("query", "start", "end"),
    [
        ("what did we decide in March 2024?", "2024-03-01", "2024-04-01"),
        ("in December", "2023-12-01", "2024-01-01"),
        ("in June last year", "2023-06-01", "2023-07-01"),
        ("on 7 July, 2023", "2023-07-07", "2023-07-08"),
        ("on Oct 3rd, 2022", "2022-10-03", "2022-10-04"),
        ("on 3 May", "2024-05-03", "2024-05-04"),
        ("the outage of 2024-02-29", "2024-02-29", "2024-03-01"),
        ("2023-11", "2023-11-01", "2023-12-01"),
        ("during 2022", "2022-01-01", "2023-01-01"),
        ("between 2024-01-05 and 2024-01-09", "2024-01-05", "2024-01-10"),
        ("since March", "2024-03-01", "2024-05-15T01:30"),
        ("Yesterday's deploy", "2024-05-14", "2024-05-15"),
        ("the day before yesterday", "2024-05-13", "2024-05-14"),
        ("last week", "2024-05-06", "2024-05-13"),
        ("last weekend", "2024-05-11", "2024-05-13"),
        ("last Friday", "2024-05-10", "2024-05-11"),
        ("last month", "2024-04-01", "2024-05-01"),
        ("3 days ago", "2024-05-12", "2024-05-13"),
        ("two weeks ago", "2024-04-27T13:30", "2024-05-04T13:30"),
        ("in the last 10 days", "2024-05-05T01:30", "2024-05-15T01:30"),
        ("over the past month", "2024-04-15T01:30", "2024-05-15T01:30"),
        ("2024年3月5日的会议", "2024-03-05", "2024-03-06"),
        ("２０２３年１２月に", "2023-12-01", "2024-01-01"),
        ("去年三月", "2023-03-01", "2023-04-01"),
        ("我昨天说了什么", "2024-05-14", "2024-05-15"),
        ("先週の会議", "2024-05-06", "2024-05-13"),
        ("我三天前说的", "2024-05-12", "2024-05-13"),
    ],
)
def test_parse_date_range_uses_time_zone_of_now(query, start, end):
    date_range = parse_date_range(query, NOW)
    assert date_range.start == datetime.fromisoformat(start).replace(tzinfo=TOKYO)
    assert date_range.end == datetime.fromisoformat(end).replace(tzinfo=TOKYO)


@pytest.mark.parametrize(
    "query",
    [
        "how do services talk?",
        "this may fail",
        "Python 3 may break",
        "CVE-2024-10 and port 2022",
        "2024-02-31",
        "what is in April's bag?",
        "what time do I wake up on Tuesdays?",
        "the last day of the sprint",
        "9999 years ago",
    ],
)
def test_parse_date_range_returns_none_without_date(query):
    assert parse_date_range(query, NOW) is None


WORDS = "since in last past the 0 31 2024 9999 - may feb year days ago 年 月 日 前 十 去年 ٣"


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*WORDS.split(), " "])), st.sampled_from(["", " "]))
def test_parse_date_range_returns_ordered_range_or_none(words, separator):
    date_range = parse_date_range(separator.join(words), NOW)
    assert date_range is None or date_range.start <= date_range.end
