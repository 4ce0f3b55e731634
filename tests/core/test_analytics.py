"""`Store.analytics`: the counts and lists that the dashboard shows."""

from collections import Counter
from datetime import UTC, date, datetime, timedelta
from itertools import count, pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from salience import InvalidInput
from salience.models.analytics import MemoryWarnings
from salience.models.memory import RAW_TYPES
from tests.helpers.fakes import NOW, get_contents, time_ago

_namespace_numbers = count()
_memory_fields = st.fixed_dictionaries(
    {
        "type": st.sampled_from(["note", "decision", "commit", "a:b-c"]),
        "role": st.sampled_from(["user", "assistant", "system"]),
        "tags": st.sampled_from([{}, {"git_commit": "abc"}]),
        "created_at": st.one_of(st.integers(-48, 24 * 40), st.integers(0, 24 * 9000)).map(
            lambda hours: time_ago(hours=hours)
        ),
    }
)


def get_pairs(store):
    return [(link.older, link.newer) for link in store.analytics.find_warnings().links]


@settings(max_examples=25)
@given(st.lists(_memory_fields, min_size=1, max_size=12))
def test_counts_agree_with_query_results(store, entries):
    store = store.scope(namespace=f"case {next(_namespace_numbers)}")
    first, *_ = store.remember_many({"content": f"fact {n}", **m} for n, m in enumerate(entries))
    store.reverse(store.remember("no longer so").id)
    store.recall(first.content, k=1)
    live = store.query(all=True, status="active")
    ranked = [memory for memory in live if memory.type not in RAW_TYPES]

    counts = store.analytics.count_memories()

    assert counts.type_counts == Counter(memory.type for memory in live)
    bin_counts = Counter(memory.quality_score // 10 for memory in ranked)
    assert counts.quality_histogram == [bin_counts[bin_index] for bin_index in range(10)]
    assert counts.unused_count == sum(not memory.access_count for memory in ranked)
    activity_count = sum(p.written_count + p.mined_count for p in counts.activity)
    assert counts.total_count == activity_count == len(live)
    for period in counts.activity:
        counts_by_mined = Counter(
            m.mined for m in live if period.first_day <= m.created_at.date() <= period.last_day
        )
        assert period.written_count == counts_by_mined[False]
        assert period.mined_count == counts_by_mined[True]
    assert all(b.first_day - a.last_day == timedelta(1) for a, b in pairwise(counts.activity))


def test_empty_store_has_zero_counts_and_no_warnings(store):
    counts = store.analytics.count_memories()
    assert (counts.total_count, counts.activity, sum(counts.quality_histogram)) == (0, [], 0)
    assert store.analytics.find_warnings() == MemoryWarnings([], [])


@pytest.mark.parametrize(
    ("days", "period", "start"),
    [
        (1, "day", date(2026, 2, 19)),
        (200, "week", date(2025, 8, 11)),
        (1000, "month", date(2023, 6, 1)),
        (4000, "quarter", date(2015, 1, 1)),
        (9000, "year", date(2001, 1, 1)),
    ],
)
def test_activity_periods_align_to_calendar_boundaries(store, days, period, start):
    store.remember("old", created_at=time_ago(days=days))
    counts = store.analytics.count_memories()
    assert (counts.period_name, counts.activity[0].first_day) == (period, start)
    assert counts.activity[-1].last_day == NOW.date()


def test_extreme_dates_keep_period_count_bounded(store):
    for year in 1, 1969, 9999:
        store.remember(f"in {year}", created_at=datetime(year, 1, 1, 6, tzinfo=UTC))
    counts = store.analytics.count_memories()
    assert len(counts.activity) < 100
    assert sum(period.written_count for period in counts.activity) == 3


def test_results_are_scoped_to_namespace_and_agent(store):
    store.scope(namespace="other").remember("elsewhere", session="s")
    store.scope(agent="bob").remember("private", session="s")
    store.remember("shared")
    ann = store.scope(agent="ann")
    assert ann.analytics.count_memories().type_counts == {"note": 1}
    assert get_contents(ann.analytics.list_memories(all=True).items) == ["shared"]
    assert ann.analytics.list_sessions().total_count == 0


@pytest.mark.parametrize("options", [{}, {"embedder": None}])
def test_conflict_is_reported_until_one_memory_is_reversed(open_store, options):
    store = open_store(**options)
    old = store.remember("The API listens on port 8080", created_at=time_ago(days=3))
    store.remember("Deploys happen from the main branch")
    new = store.remember("The API listens on port 9090")
    assert get_pairs(store) == [(old, new)]
    assert [link.memory for link in store.links(old.id).newer] == [new]

    old = store.reverse(old.id)
    assert get_pairs(store) == []
    assert store.links(old.id).newer == []


def remember_fillers(store, count):
    store.remember_many({"content": f"Invoice {number}"} for number in range(count))


def test_conflict_stays_listed_until_dismissed(open_store):
    store = open_store()
    old = store.remember("The CI build runs on Linux")
    new = store.remember("The CI build runs on Windows")
    assert get_pairs(store) == [(old, new)]
    remember_fillers(store, 210)
    assert get_pairs(open_store()) == [(old, new)]
    store.dismiss_link(old.id, new.id)
    store.analytics.check_backlog(1000)
    assert store.analytics.find_warnings() == MemoryWarnings([], [])


def test_conflict_in_backlog_is_reported_as_unchecked_and_then_found(store):
    old, new = store.remember_many({"content": f"The port is {port}"} for port in (80, 90))
    remember_fillers(store, 205)
    for _ in range(2):
        assert store.analytics.find_warnings() == MemoryWarnings([], [], is_complete=False)
        store.analytics.check_backlog(4)
    assert get_pairs(store) == [(old, new)]
    assert store.analytics.find_warnings().is_complete


def test_restored_memory_is_checked_again(store):
    old = store.reverse(store.remember("The port is 80").id)
    new = store.remember("The port is 90")
    assert get_pairs(store) == []
    old = store.restore(old.id)
    assert get_pairs(store) == [(old, new)]


def test_kept_memory_is_unused_but_not_unreviewed(store):
    kept, other = store.remember_many({"content": text} for text in ("Use tabs", "Ship weekly"))
    store.analytics.keep_memory(kept.short_id)
    assert store.analytics.find_warnings().kept_unused_count == 1
    assert store.analytics.list_memories(unused=True, unreviewed=True).items == [other]
    assert store.analytics.list_memories(unused=True).total_count == 2


@pytest.mark.parametrize("zone", ["Asia/Kathmandu", "America/Los_Angeles"])
def test_activity_uses_days_of_clock(store, clock, zone):
    midnight = datetime(2026, 3, 8, tzinfo=ZoneInfo(zone))  # DST starts on this day in the USA
    clock.now = midnight + timedelta(days=2)
    for days in 0, 1:
        for seconds in -1, 0:
            store.remember(f"{days} {seconds}", created_at=midnight + timedelta(days, seconds))
    counts = {p.first_day.day: p.written_count for p in store.analytics.count_memories().activity}
    assert [counts[day] for day in (7, 8, 9, 10)] == [1, 2, 1, 0]


def test_list_memories_sorts_before_paginating(store):
    store.remember_many({"content": f"fact {n}", "importance": n / 100} for n in range(60))
    pages = [store.analytics.list_memories("FAC", page=n, sort="importance") for n in (1, 2, 3, 4)]
    assert [memory for page in pages for memory in page.items] == store.query(sort="importance")
    assert {(page.total_count, page.page_count) for page in pages} == {(60, 3)}


@pytest.mark.parametrize(
    ("search", "expected"),
    [
        ("cov 100%", ["100% coverage"]),
        ("%", ["100% coverage"]),
        ("_", ["snake_case"]),
        ("über", ["Über uns"]),
        ("数据", ["使用数据库"]),
        ("cov uns", []),
    ],
)
def test_search_matches_literal_substrings(store, search, expected):
    for text in "100% coverage", "snake_case", "Über uns", "使用数据库":
        store.remember(text)
    assert get_contents(store.analytics.list_memories(search).items) == expected


def test_list_memories_rejects_invalid_arguments(store):
    for invalid_arguments in {"page": 0}, {"sort": "best"}, {"search": "a " * 40}, {"search": "\0"}:
        with pytest.raises(InvalidInput):
            store.analytics.list_memories(**invalid_arguments)


def test_status_changes_include_successor(store):
    old = store.remember("Use REST", key="api")
    new = store.remember("Use tRPC", key="api")
    changes = store.analytics.get_status_changes([old, new])
    assert [(c.event.kind, c.successor) for c in changes[old.id]] == [("superseded", new)]
    assert changes[new.id] == []


def test_sessions_are_sorted_by_last_activity(store):
    for session, text, days in ("a", "hello", 9), ("b", "other", 5), ("a", "goodbye", 1):
        store.remember(text, session=session, created_at=time_ago(days=days))
    page = store.analytics.list_sessions()
    assert page.total_count == 2
    assert [(s.id, s.turn_count, s.first_turn.content, s.ended_at) for s in page.items] == [
        ("a", 2, "hello", time_ago(days=1)),
        ("b", 1, "other", time_ago(days=5)),
    ]
