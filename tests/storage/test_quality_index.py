"""Listing and counting with the tier index give the same results as a full table scan."""

import random

import pytest

import salience
from salience.models.memory import RAW_TYPES
from salience.storage.scan import ALL_MEMORIES
from salience.storage.table import Table
from salience.utils.datetimes import to_micros
from tests.helpers.fakes import NOW, time_ago
from tests.helpers.storage import execute_sql


@pytest.mark.parametrize("max_age_days", [0, 3, 60])
def test_tiered_table_matches_full_scan(path, clock, monkeypatch, max_age_days):
    monkeypatch.setattr("salience.storage.sqlite.quality_index._MAX_SORTED_TIES", 30)
    rng = random.Random(max_age_days)
    rows = [
        {
            "content": f"text {n}",
            "type": rng.choice(
                ["note", "note", "decision", "commit", "checkpoint"][: rng.choice([4, 5])]
            ),
            "role": rng.choice(["user", "system", "assistant"]),
            "tags": rng.choice([{}, {"git_commit": "abc"}]),
            "importance": rng.choice([0.2, 0.5, rng.random()]),
            "retrieve_count": rng.choice([0, 0, 0, 1, 5, 9]),
            "created_at": time_ago(
                days=rng.randint(-1, max_age_days), microseconds=rng.choice([-1, 0, 1])
            ),
            "ttl": rng.choice([None] * 19 + ["2d"]),
        }
        for n in range(3000)
    ]
    with salience.open(path, embedder=None, clock=clock) as store:
        store.scope(namespace="other").remember_many(rows[:50])
        store.scope(agent="ann").remember_many(rows[:100])
        for memory in store.remember_many(rows[100:])[:20]:
            store.reverse(memory.id)
        with store._scope.backend.write("default") as table:
            for slot, memory in table.get_by_slots(
                ALL_MEMORIES, clock(), range(0, 3000, 31)
            ).items():
                table.replace(memory.id, memory.with_fields({"anchor": f"c{slot % 3}"}))
        store.forget(*(memory.id for memory in store.query(limit=30)))
        store.context()
        assert store.verify().ok
        base_filter = store._scope.get_view(raw=False).filter
        filters = [
            base_filter,
            base_filter._replace(agent="bo", hidden=frozenset({"c1"})),
            base_filter._replace(raw=True),
            base_filter._replace(raw=True, live=False),
            base_filter.where("type", "ne", "checkpoint").where("mined", "eq", 1),
            base_filter._replace(raw=True).without_types(*RAW_TYPES).where("mined", "eq", 0),
        ]
        with store._scope.backend.read("default") as table:
            scan_table = Table(table.connection, table.dialect, table.state)
            other_branch_filter = base_filter._replace(raw=True, hidden=frozenset({"c1"}))
            assert (
                table.count(other_branch_filter, NOW)
                == scan_table.count(other_branch_filter, NOW)
                < len(store)
            )
            for memory_filter in filters:
                assert table._can_use_tier_index(memory_filter)
                assert table.count(memory_filter, NOW) == scan_table.count(memory_filter, NOW)
                assert table.count_with_mined(memory_filter, NOW) == scan_table.count_with_mined(
                    memory_filter, NOW
                )
                for page in ("quality", 1, 0), ("quality", 30, 45), ("newest", 20, 5):
                    assert table.select(memory_filter, NOW, *page) == scan_table.select(
                        memory_filter, NOW, *page
                    )
            boundaries = [to_micros(time_ago(days=days)) for days in (40, 7, 2, 0)]
            unused_filter = base_filter.where("uses", "eq", 0)
            other_filters = [
                other_branch_filter,
                other_branch_filter.where("mined", "eq", 1),
                unused_filter,
                unused_filter._replace(agent="ann", raw=True),
                base_filter.where("type", "in", ("commit", "note")).where("embedded", "eq", 0),
                base_filter.where("branch", "ne", "main"),
            ]
            for memory_filter in filters + other_filters:
                for name, *arguments in (
                    ["count_by_type"],
                    ["count_with_mined"],
                    ["count_by_quality"],
                    ["count_by_period", boundaries],
                    ["get_creation_time_range"],
                    ["select", "oldest", 5, 3],
                ):
                    actual = getattr(table, name)(memory_filter, NOW, *arguments)
                    assert actual == getattr(scan_table, name)(memory_filter, NOW, *arguments)
            mined_filter = base_filter._replace(raw=True).where("mined", "eq", 1)
            for condition in ("eq", "decision"), ("eq", "commit"), ("ne", "commit"), ("ne", "note"):
                memory_filter = mined_filter.where("type", *condition)
                expected = scan_table.select(memory_filter, NOW)
                assert expected
                assert table.select(memory_filter, NOW) == expected


def test_verify_repairs_wrong_row_counts(path):
    with salience.open(path, embedder=None) as store:
        store.remember("a")
        execute_sql(path, "UPDATE row_counts SET row_count = 7")
        result = store.verify(repair=True)
    assert result.ok
    assert "counts" in result.repaired[0]
    assert execute_sql(path, "SELECT row_count FROM row_counts") == [(1,)]
