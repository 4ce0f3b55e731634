"""Dates with no time, and printed dates, are in the time zone of the store's clock."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest


@pytest.mark.parametrize(
    ("zone", "hour"), [("Asia/Tokyo", 7), ("America/Los_Angeles", 22), ("Pacific/Kiritimati", 0)]
)
def test_dates_use_time_zone_of_clock(store, clock, zone, hour):
    clock.now = datetime(2026, 9, 4, hour, 30, tzinfo=ZoneInfo(zone))
    today = clock.now.date()
    yesterday = today - timedelta(days=1)
    memory = store.remember("Rotated the certificate")
    assert store.count(since=today, until=str(today)) == store.count(as_of=today) == 1
    assert store.count(since="0001-01-01", until="9999-12-31") == 1
    assert store.count(as_of=yesterday) == store.forget_where(until=yesterday) == 0
    assert f" {today}]" in store.context().text
    assert f" {today}]" in store.context(as_of=today).text
    assert store.remember(memory.content).created_date == today
    assert store.reverse(memory.id).created_date == today
    assert store.remember("Backdated", created_at="2026-01-15").created_date.day == 15
    assert store.count(since="2026-01-15", until="2026-01-15") == 1


def test_default_clock_applies_daylight_saving_rules_of_each_date(cli):
    cli.env["TZ"] = "America/New_York"
    for created_at in "2025-01-16T04:30:00Z", "2025-07-16T04:30:00Z":
        cli("import", "-", input=f'{{"content": "At {created_at}", "createdAt": "{created_at}"}}')
    for day in "2025-01-15", "2025-07-16":
        assert len(cli.run_json("memory", "list", "--since", day, "--until", day)) == 1
        assert f" {day}]" in cli("context").stdout
