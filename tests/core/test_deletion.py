"""Deletion by id and by filter, and wiping of the deleted data from disk."""

import random
import re
from contextlib import closing

import apsw
import pytest

import salience
from salience import InvalidInput
from salience.search.indexing import hash_term
from salience.storage import scan
from salience.storage.sqlite import secure_delete
from salience.storage.sqlite.segments import COUNT_BITS, TERM_SHIFT
from salience.upkeep import backups
from tests.helpers.fakes import embed_bag_of_words, get_contents, time_ago
from tests.helpers.storage import (
    execute_sql,
    read_directory_bytes,
    run_in_terminal,
    spawn_store_process,
)


@pytest.fixture
def sqlite_store(path, monkeypatch):
    monkeypatch.setattr(secure_delete, "_READER_TIMEOUT_SECS", 0.05)
    with salience.open(path, embedder=embed_bag_of_words) as store:
        yield store


def test_forget_wipes_text_from_rebalanced_pages(path):
    rng = random.Random(1)
    with salience.open(path, embedder=None) as store:
        memories = store.remember_many(
            {"content": f"mark{n}x " + "w " * rng.choice([5, 50, 300, 3000]), "key": f"mark{n}x"}
            for n in rng.sample(range(1200), 1200)
        )
        for memory in rng.sample(memories, 250):
            store.update(memory.id, metadata={"padding": "b" * rng.randrange(900)})
        rng.shuffle(memories)
        for start in range(0, 800, 200):
            store.forget(*(memory.id for memory in memories[start : start + 200]))
        stored_keys = set(re.findall(r"mark\d+x", read_directory_bytes(path).decode("latin-1")))
    assert stored_keys == {memory.key for memory in memories[800:]}


def test_forget_wipes_versions_postings_and_vectors_from_merged_segments(sqlite_store, path):
    memory = sqlite_store.remember("zebra")
    [(vector,)] = execute_sql(path, "SELECT vectors FROM blocks")
    posting = (hash_term("zebra") << TERM_SHIFT | 0 << COUNT_BITS | 1).to_bytes(8, "little")
    sqlite_store.update(memory.id, content="quagga")
    sqlite_store.reverse(memory.id, reason="extinct")
    for n in range(30):
        sqlite_store.remember_many({"content": f"filler {n} {m}"} for m in range(10))
    byte_patterns = [b"zebra", b"quagga", b"extinct", posting, vector[4:36]]
    data = read_directory_bytes(path)
    assert all(pattern in data for pattern in byte_patterns)
    assert sqlite_store.forget(memory.id) == 2
    data = read_directory_bytes(path)
    assert not any(pattern in data for pattern in byte_patterns)


@pytest.mark.parametrize("next_operation", ["write", "open", "close"])
def test_wipe_blocked_by_reader_is_completed_by_any_process(
    path, caplog, next_operation, monkeypatch
):
    monkeypatch.setattr(secure_delete, "_READER_TIMEOUT_SECS", 0.05)
    with salience.open(path, embedder=None) as store:
        store.remember("zebra")
    with closing(apsw.Connection(str(path))) as reader:
        with spawn_store_process(path) as send_request:
            with salience.open(path, embedder=None) as store:
                reader.execute("BEGIN; SELECT count(*) FROM memories").fetchall()
                store.forget(store.query()[0].id)
            assert "blocking the wipe" in caplog.text
            assert send_request("recall", "zebra") == []
            reader.execute("COMMIT")
            assert b"zebra" in read_directory_bytes(path)
            if next_operation == "write":
                send_request("remember", "anything")
            elif next_operation == "open":
                salience.open(path).close()
            assert (b"zebra" in read_directory_bytes(path)) == (next_operation == "close")
        assert b"zebra" not in read_directory_bytes(path)


@pytest.mark.parametrize("is_corrupt", [False, True])
def test_forget_erases_only_matching_memories_from_restore_copy(
    sqlite_store, path, tmp_path, is_corrupt
):
    memory = sqlite_store.remember("zebra")
    sqlite_store.backup(tmp_path / "backup")
    sqlite_store.update(memory.id, content="zebra, edited")
    sqlite_store.remember_many([{"content": "okapi"}, {"content": "tapir", "session": "s"}])
    sqlite_store.remember("only in the restore copy")
    execute_sql(path, "UPDATE blocks SET slots = x'00' WHERE ?", is_corrupt)
    restore_copy = backups.restore(path, tmp_path / "backup")
    sqlite_store.forget(memory.id, sqlite_store.remember("okapi").id)
    assert sqlite_store.forget_where(session="s") == 0
    assert not re.search(b"zebra|okapi|tapir", read_directory_bytes(path))
    with salience.open(restore_copy) as copy:
        assert get_contents(copy.query(all=True)) == ["only in the restore copy"]


def test_forget_where_matches_retired_expired_and_raw_memories(store):
    author_filter = {"author": "Ann"}
    store.remember_many(
        {"content": f"turn {n}", "session": "s", **author_filter} for n in range(150)
    )
    store.remember("expired", created_at=time_ago(days=2), ttl="1d", **author_filter)
    store.reverse(store.remember("reversed", **author_filter).id)
    store.remember("new", supersedes=store.remember("replaced, and by nobody").id, **author_filter)
    store.remember("stays", author="Anna")
    store.scope(namespace="other").remember("stays", **author_filter)
    assert len(store.preview_forget(**author_filter)) == store.forget_where(**author_filter) == 154
    assert get_contents(store.query(all=True)) == ["stays"]
    assert len(store.scope(namespace="other")) == 1


def test_forget_where_with_agent_erases_only_its_memories(store):
    store.remember("everyone's")
    for name in "al", "bo":
        store.scope(agent=name).remember(f"{name} private")
        store.scope(agent=name).remember(f"{name} shared", shared=True)
    assert store.scope(agent="al").forget_where(everything=True) == 2
    assert store.forget_where(agent="bo") == 2
    assert get_contents(store.query()) == ["everyone's"]


@pytest.mark.parametrize("filters", [{}, {"session": None}, {"tags": {}}])
def test_forget_where_rejects_empty_filter(store, filters):
    store.remember("stays")
    with pytest.raises(InvalidInput, match="requires a filter"):
        store.forget_where(**filters)
    assert store.forget_where(session=[]) == 0
    assert len(store) == 1


def test_forget_where_erases_predecessors_across_batches(store, monkeypatch):
    monkeypatch.setattr(scan, "BATCH_SIZE", 2)
    for n in range(7):
        store.remember(f"value {n}", key="k", module="deleted" if n in (1, 2, 5) else None)
    assert store.forget_where(module="deleted") == 6
    assert get_contents(store.query(all=True)) == ["value 6"]
    assert store.verify().ok


def test_forget_where_with_only_ids_keeps_later_writes(store):
    store.remember("seen")
    previewed_ids = {memory.id for memory in store.preview_forget(everything=True)}
    store.remember("unseen")
    assert store.forget_where(everything=True, only_ids=previewed_ids) == 1
    assert get_contents(store.recall("unseen")) == ["unseen"]


def test_dropped_namespace_can_be_reused(store):
    store.remember("old fox")
    assert store.recall("fox", track=False)
    assert store.forget_where(everything=True) == 1
    assert store.namespaces() == []
    store.remember("new hen")
    assert get_contents(store.recall("hen", mode="keyword")) == ["new hen"]
    assert store.recall("fox", mode="keyword") == []


def test_dropped_namespace_name_is_wiped(sqlite_store, path):
    user_store = sqlite_store.scope(namespace="ann@example.org")
    user_store.recall(user_store.remember("zebra").content)
    user_store.forget_where(everything=True)
    sqlite_store.close()
    assert not re.search(b"ann@example|zebra", read_directory_bytes(path))


def test_cli_forget_previews_confirms_and_reports_count(sqlite_store, cli):
    sqlite_store.remember_many({"content": f"turn {n}", "session": "s"} for n in range(12))
    sqlite_store.remember("a note")
    assert "12 memories" in cli.run_failing("forget", "--session", "s")
    assert "exactly one" in cli.run_failing("forget", "--yes")
    assert len(cli.run_json("forget", "--session", "s", "--dry-run")) == 12
    output = run_in_terminal(cli, "forget", "--session", "s", answers=["n"])
    assert "turn 9" in output
    assert len(sqlite_store) == 13
    assert "Forgot 12" in run_in_terminal(cli, "forget", "--session", "s", answers=["y"])
    assert cli.run_json("forget", "--all", "--yes") == {"forgotten": 1}
