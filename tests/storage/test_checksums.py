"""A changed row is never served, backed up or accepted by a repair."""

from pathlib import Path

import pytest

import salience
from salience.errors import StoreCorrupt
from salience.models.link import Link
from salience.storage.checksums import MEMORIES, compute_checksum
from salience.upkeep.backups import restore
from tests.storage.test_format_upgrade import execute_statement

FIELDS = {
    "module": "pay",
    "files": ["pay.py"],
    "tags": {"a": "b"},
    "metadata": {"n": 1},
    "key": "limit",
    "session": "s",
    "author": "ann",
    "ttl": "9d",
}


def test_checksum_definition_is_stable():
    assert compute_checksum(["é", None, 1, 0.5]) == 2967339389


def test_change_to_any_column_is_detected_on_read(store, location):
    memory = store.update(store.remember("The limit is 1000 euros", **FIELDS).id, importance=1)
    for column in set(MEMORIES.columns) - {"seq"}:
        [(value,)] = execute_statement(location, f"SELECT {column} FROM memories")
        changed_sql = f"{column} || ' '" if isinstance(value, str) else f"{column} + 1"
        if value is None:
            changed_sql = "'1'"
        execute_statement(location, f"UPDATE memories SET {column} = {changed_sql}")
        with pytest.raises(StoreCorrupt, match="salvage"):
            store.query(all=True)
        original_sql = "NULL" if value is None else f"'{value}'"
        execute_statement(location, f"UPDATE memories SET {column} = {original_sql}")
    assert store.get(memory.id).content == memory.content


@pytest.mark.parametrize("importance", [0, -0.0, 1, 0.1 + 0.2, 1e-300])
def test_checksum_survives_every_kind_of_write(store, importance):
    memory = store.remember("red fox", importance=importance)
    store.recall("fox")
    store.context("fox")
    store.flush_usage()
    store.update(memory.id, content="blue fox", pinned=True)
    store.update(memory.id, type="episodic")
    store.reverse(memory.id)
    store.compact()
    assert store.verify().problems == ()
    assert store.get(memory.id).access_count == 1


def test_damaged_event_does_not_revive_memory(store, location):
    store.reverse(store.remember("We use Redis").id)
    execute_statement(location, "UPDATE events SET kind = 'restored'")
    with pytest.raises(StoreCorrupt):
        store.recall("Redis")


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE memories SET content = replace(content, '1000', '9000')",
        "UPDATE events SET reason = 'changed'",
        "UPDATE records SET value = '2' WHERE kind = 'test'",
        "UPDATE links SET state = 'dismissed'",
    ],
)
def test_damaged_row_fails_repair_backup_and_restore(store, location, tmp_path, statement):
    older = store.remember("The limit is 1000 euros")
    newer = store.reverse(store.remember("There is no limit").id, reason="wrong")
    with store._scope.backend.write("default") as table:
        table.put_records("test", {"name": 1})
        table.put_links([Link(older.id, newer.id, "conflict", 1)])
    backup_path = tmp_path / "backup.db"
    if isinstance(location, Path):
        store.backup(backup_path)
    execute_statement(location, statement)
    for _ in range(2):
        assert "checksums" in store.verify(repair=True).problems[0]
    if isinstance(location, Path):
        backup_bytes = backup_path.read_bytes()
        with pytest.raises(StoreCorrupt):
            store.backup(backup_path, overwrite=True)
        assert backup_path.read_bytes() == backup_bytes
        with pytest.raises(StoreCorrupt):
            restore(tmp_path / "other.db", location)
        store.close()
        restore(location, backup_path)
        with salience.open(location, embedder=None) as restored:
            assert restored.verify().ok


def test_backup_with_damaged_vectors_does_not_replace_earlier_backup(path, tmp_path):
    backup_path = tmp_path / "backup.db"
    with salience.open(path, embedder=None) as store:
        store.remember("red fox", vector=[1, 2, 3])
        store.backup(backup_path)
        backup_bytes = backup_path.read_bytes()
        execute_statement(path, "UPDATE blocks SET vectors = zeroblob(length(vectors))")
        with pytest.raises(StoreCorrupt, match="no copy was made"):
            store.backup(backup_path, overwrite=True)
        assert backup_path.read_bytes() == backup_bytes
        assert store.backup(tmp_path / "new.db") == 1


def test_damaged_event_index_does_not_revive_memory(path):
    with salience.open(path, embedder=None) as store:
        memory = store.reverse(store.remember("We use Redis").id)
    [(page_number,)] = execute_statement(
        path, "SELECT rootpage FROM sqlite_schema WHERE name = 'events_memory'"
    )
    data = bytearray(path.read_bytes())
    data[data.index(memory.id.encode(), (page_number - 1) * 4096)] ^= 1
    path.write_bytes(data)
    with salience.open(path, embedder=None) as store:
        with pytest.raises(StoreCorrupt, match="repair"):
            store.query()
        assert store.verify(repair=True).ok
        assert store.query() == []
