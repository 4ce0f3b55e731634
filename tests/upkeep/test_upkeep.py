"""Backup, restore, verification, compaction and index rebuilds."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

import salience
from salience import InvalidInput, PassphraseError, StoreBusy, StoreCorrupt
from salience.core.reindex import rebuild_index
from salience.storage import scan
from salience.transfer import export_records
from salience.upkeep.backups import restore
from tests.helpers.fakes import embed_bag_of_words, get_contents, time_ago
from tests.helpers.storage import execute_sql, read_directory_bytes, spawn_store_process


@pytest.fixture
def sqlite_store(path):
    with salience.open(path, embedder=embed_bag_of_words) as store:
        store.remember_many([{"content": "red fox"}, {"content": "blue hen"}])
        store.remember("green frog")
        yield store


@pytest.fixture
def backup_path(sqlite_store, tmp_path):
    assert sqlite_store.backup(tmp_path / "saved.db") == 3
    return tmp_path / "saved.db"


def export_all_records(store):
    return list(export_records(store, vectors=True, all_namespaces=True))


@pytest.mark.parametrize("passphrase", [None, "secret"])
def test_restore_in_place_is_visible_to_running_process(path, tmp_path, passphrase):
    with (
        salience.open(path, passphrase=passphrase, embedder=None) as store,
        spawn_store_process(path, passphrase) as send_request,
    ):
        send_request("remember", "red fox")
        backup_path = tmp_path / "saved.db"
        store.backup(backup_path)
        assert (b"red fox" in backup_path.read_bytes()) == (passphrase is None)
        assert stat.S_IMODE(backup_path.stat().st_mode) == 0o600
        assert send_request("remember", "blue hen") == ["blue hen"]
        before = backup_path.read_bytes()
        restore_copy = restore(path, backup_path, passphrase=passphrase)
        # These reuse the slot and versions that the subprocess has cached for "blue hen".
        for text in "green frog", "grey seal", "black cat":
            store.remember(text)
        assert send_request("recall", "hen") == []
        assert send_request("recall", "frog fox") == ["green frog", "red fox"]
        assert store.verify().ok
    assert backup_path.read_bytes() == before
    assert sorted(tmp_path.iterdir()) == [backup_path, path.parent]
    with salience.open(restore_copy, passphrase=passphrase) as previous_store:
        assert sorted(get_contents(previous_store.query())) == ["blue hen", "red fox"]


def test_restore_from_other_store_invalidates_index_cache(sqlite_store, path, tmp_path):
    with salience.open(tmp_path / "other.db", embedder=embed_bag_of_words) as other:
        other.scope(namespace="first").remember("grey seal")
        other.remember("black cat")
        expected = export_all_records(other)
    sqlite_store.scope(namespace="removed").remember("brown owl")
    assert sqlite_store.recall("fox", track=False)
    restore(path, tmp_path / "other.db")
    assert export_all_records(sqlite_store) == expected
    assert get_contents(sqlite_store.recall("cat fox")) == ["black cat"]


@pytest.mark.parametrize("in_backup", [True, False])
def test_restore_invalidates_cache_of_recreated_namespace(
    sqlite_store, path, backup_path, in_backup
):
    scope = sqlite_store.scope(namespace="default" if in_backup else "new")
    scope.remember("brown owl", type="working")
    assert scope.recall("owl", mode="keyword", track=False)
    with salience.open(path, namespace=scope.namespace, embedder=embed_bag_of_words) as other:
        other.forget_where(everything=True)
        restore(path, backup_path)
        for text in "grey seal", "black cat", "white swan":
            other.remember(text)
    assert get_contents(scope.recall("owl seal", mode="keyword")) == ["grey seal"]


def test_restore_keeps_passphrase_of_target(backup_path, tmp_path):
    first_path = tmp_path / "one.db"
    second_path = tmp_path / "two.db"
    assert restore(first_path, backup_path, passphrase="one") is None
    salience.open(second_path, passphrase="two").close()
    with pytest.raises(PassphraseError, match="created with"):
        restore(second_path, first_path, passphrase="two")
    restore(second_path, first_path, passphrase="two", source_passphrase="one")
    with salience.open(second_path, passphrase="two") as store:
        assert len(store) == 3


def test_restore_replaces_corrupt_store_only_when_not_in_use(sqlite_store, path, backup_path):
    sqlite_store.close()
    with spawn_store_process(path):
        os.truncate(path, 8192)
        with pytest.raises(StoreBusy, match="another process"):
            restore(path, backup_path)
    corrupt_bytes = path.read_bytes()
    restore_copy = restore(path, backup_path)
    assert restore_copy.read_bytes() == corrupt_bytes
    with salience.open(path) as store:
        assert store.verify().memories == 3
        store.forget(*(memory.id for memory in store.query()))
    assert sorted(path.parent.iterdir()) == [path, restore_copy]
    assert restore_copy.read_bytes() == corrupt_bytes


@pytest.mark.parametrize(
    ("corrupt_file", "expected_message"),
    [
        (Path.unlink, "no backup"),
        (lambda file: file.write_bytes(b""), "no backup"),
        (lambda file: file.write_text("notes"), "not a Salience store"),
        (lambda file: os.truncate(file, 8192), "corrupt"),
        (lambda file: file.write_bytes(file.read_bytes()[:-4096] + bytes(4096)), "corrupt"),
    ],
)
def test_restore_rejects_invalid_backup_without_changes(
    sqlite_store, path, backup_path, corrupt_file, expected_message
):
    corrupt_file(backup_path)
    with pytest.raises(salience.SalienceError, match=expected_message):
        restore(path, backup_path)
    assert len(sqlite_store) == 3
    assert len(list(path.parent.iterdir())) == 3  # with its -wal and -shm


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm"])
@pytest.mark.parametrize("create_link", [None, Path.symlink_to, Path.hardlink_to])
def test_backup_and_restore_reject_store_files(sqlite_store, path, tmp_path, suffix, create_link):
    target = Path(f"{path}{suffix}")
    if create_link:
        create_link(tmp_path / "link", target)
        target = tmp_path / "link"
    with pytest.raises(InvalidInput, match="own file"):
        sqlite_store.backup(target, overwrite=True)
    with pytest.raises(InvalidInput, match="own file"):
        restore(path, target)
    assert sqlite_store.verify().memories == 3


def test_backup_requires_overwrite_and_rejects_open_store(sqlite_store, backup_path):
    sqlite_store.remember("one more")
    with pytest.raises(InvalidInput, match="exists"):
        sqlite_store.backup(backup_path)
    with salience.open(backup_path), pytest.raises(InvalidInput, match="in use"):
        sqlite_store.backup(backup_path, overwrite=True)
    assert sqlite_store.backup(backup_path, overwrite=True) == 4


@pytest.mark.parametrize(
    "corrupting_sql",
    [
        "UPDATE blocks SET slots = x'00' WHERE size = 1",
        "UPDATE blocks SET postings = x'010203' WHERE size = 1",
        "UPDATE blocks SET vectors = zeroblob(length(vectors)) WHERE size = 1",
        "DELETE FROM blocks WHERE size = 1",
    ],
)
def test_verify_detects_and_repairs_corrupt_segment(sqlite_store, path, corrupting_sql):
    execute_sql(path, corrupting_sql)
    if "DELETE" not in corrupting_sql:
        with (
            salience.open(path, embedder=None) as reopened,
            pytest.raises(StoreCorrupt, match="repair"),
        ):
            reopened.recall("frog")
    assert not sqlite_store.verify().ok
    result = sqlite_store.verify(repair=True)
    assert (result.ok, bool(result.repaired), result.lost_vectors) == (True, True, 1)
    assert get_contents(sqlite_store.recall("frog", mode="vector", k=1)) == ["green frog"]


def test_verify_detects_and_repairs_stale_postings(store):
    memory = store.remember("red fox")
    assert store.verify().ok
    with store._scope.backend.write("default") as table:
        table.replace(memory.id, memory.with_fields({"content": "red hen"}))
    assert "Terms" in store.verify().problems[0]
    assert store.verify(repair=True).ok
    assert get_contents(store.recall("hen", mode="keyword")) == ["red hen"]


def test_verify_repairs_sql_index_and_reports_corrupt_table(sqlite_store, path):
    sqlite_store.close()
    [(page,)] = execute_sql(path, "SELECT rootpage FROM sqlite_schema WHERE name = 'memories_type'")
    data = path.read_bytes()
    start = (page - 1) * 4096
    path.write_bytes(data[:start] + data[start:].replace(b"note", b"nope", 1))
    with salience.open(path) as store:
        assert "memories_type" in store.verify().problems[0]
        assert store.verify(repair=True).ok
    path.write_bytes(path.read_bytes().replace(b"red fox", b"red \xff\xff\xff"))
    with salience.open(path) as store:
        assert not store.verify(repair=True).ok
        with pytest.raises(StoreCorrupt):
            store.query()


def test_compact_deletes_only_expired_memories(store, clock):
    store.forget(store.remember("leaves a gap").id)
    store.remember_many({"content": f"turn {n}", "session": "s"} for n in range(3))
    store.reverse(store.remember("reversed").id, reason="why")
    store.remember("A long text has many passages. " * 80)
    store.update(store.remember("draft", ttl="1h").id, content="final", ttl=None)
    clock.advance(days=1)
    before = export_all_records(store)
    for scope in store, store.scope(namespace="other"):
        scope.remember("expired", created_at=time_ago(days=2), ttl="1d")
    assert store.compact().expired == 2
    assert export_all_records(store) == before
    assert store.verify().ok
    assert get_contents(store.recall("final", k=1)) == ["final"]


def test_compact_shrinks_file_while_another_process_has_it_open(path):
    with salience.open(path, embedder=None) as store, spawn_store_process(path) as send_request:
        expired_fields = {"created_at": "2020-01-01", "ttl": "1d"}
        store.remember_many({"content": f"zebra {n} " * 200, **expired_fields} for n in range(200))
        send_request("remember", "red fox")
        result = store.compact()
        assert path.stat().st_size == result.bytes_after < result.bytes_before / 3
        assert b"zebra" not in read_directory_bytes(path)
        assert send_request("remember", "a second fox") == ["a second fox", "red fox"]


def test_cli_backs_up_verifies_restores_and_compacts(sqlite_store, path, tmp_path, cli):
    assert cli.run_json("backup", tmp_path / "saved.db")["memories"] == 3
    execute_sql(path, "UPDATE blocks SET slots = x'00'")
    result = cli("verify", check=False)
    assert (result.returncode, "--repair" in result.stderr) == (1, True)
    assert Path(cli.run_json("restore", tmp_path / "saved.db")["kept"]).exists()
    assert cli.run_json("compact")["expired"] == 0
    assert cli.run_json("verify")["ok"]


@pytest.mark.parametrize(
    "command", [["forget", "abc"], ["verify"], ["restore", "x"], ["memory", "inspect", "abc"]]
)
def test_cli_reports_missing_store_without_creating_it(path, cli, command):
    assert cli.run_failing(*command).startswith("Error: ")
    assert not path.parent.exists()


def test_backup_of_in_memory_store_writes_file(tmp_path):
    with salience.open(":memory:", embedder=None) as store:
        store.remember("red fox")
        assert store.backup(tmp_path / "saved.db") == 1
    assert execute_sql(tmp_path / "saved.db", "PRAGMA journal_mode") == [("wal",)]


def test_backup_uses_wal_journal_mode(backup_path):
    assert execute_sql(backup_path, "PRAGMA journal_mode") == [("wal",)]


def test_backup_of_corrupt_store_keeps_existing_backup(sqlite_store, path, backup_path):
    sqlite_store.close()
    before = backup_path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"red fox", b"red \xff\xff\xff"))
    with salience.open(path) as store, pytest.raises(StoreCorrupt, match="no copy was made"):
        store.backup(backup_path, overwrite=True)
    assert backup_path.read_bytes() == before
    assert sorted(backup_path.parent.iterdir()) == [backup_path, path.parent]


def test_forget_removes_partial_restore_copy(sqlite_store, path):
    partial_path = Path(f"{path}.before-restore-20260101T000000.000000Z.partial")
    partial_path.write_bytes(bytes(4096) + b"red fox")
    sqlite_store.forget(sqlite_store.recall("red fox")[0].memory.id)
    assert not partial_path.exists()


@pytest.mark.parametrize(
    "corrupting_sql",
    [
        "DELETE FROM labels WHERE slot = 1",
        "UPDATE labels SET slot = 1 - slot",
        "UPDATE labels SET label = label + 1 WHERE slot = 0",
        "INSERT INTO labels VALUES (:base, 5, 0)",
    ],
)
def test_verify_detects_and_repairs_filter_index(store, corrupting_sql):
    store.remember_many({"content": f"fact {n}", "module": f"m{n}"} for n in range(2))
    assert store.verify().ok
    with store._scope.backend.write("default") as table:
        table.execute(corrupting_sql)
    assert "Modules" in store.verify().problems[0]
    assert store.verify(repair=True).ok
    assert get_contents(store.query(module="m1")) == ["fact 1"]


@pytest.mark.parametrize(
    "corrupting_sql",
    [
        "DELETE FROM sketches WHERE seq = :base",
        "UPDATE sketches SET signs = ~signs WHERE seq = :base",
        "UPDATE sketches SET importance = 0 WHERE seq = :base",
        "UPDATE sketches SET version = 0 WHERE seq = :base",
        "INSERT INTO sketches SELECT seq + 9, version, 0, 0, 0, 0, signs FROM sketches LIMIT 1",
    ],
)
def test_verify_detects_and_repairs_postgres_binary_index(postgres_url, corrupting_sql):
    with salience.open(postgres_url, embedder=embed_bag_of_words) as store:
        store.update(store.remember("red fox").id, importance=0.9)
        store.remember("A long text has many passages. " * 80)
        assert store.recall("fox")
        store.flush_usage()
        assert store.verify().ok
        with store._scope.backend.write("default") as table:
            table.execute(corrupting_sql)
        assert "binary index" in store.verify().problems[0]
        assert store.verify(repair=True).ok


@pytest.mark.parametrize(("expired_count", "expected_size"), [(1, 32), (15, 17)])
def test_compact_renumbers_slots_only_above_unused_threshold(
    store, clock, monkeypatch, expired_count, expected_size
):
    monkeypatch.setattr(scan, "BATCH_SIZE", 4)
    store.remember_many({"content": f"zebra {n}", "ttl": "1h"} for n in range(expired_count))
    store.remember_many({"content": f"turn {n}", "session": "s"} for n in range(30 - expired_count))
    store.update(store.remember("draft", module="m").id, content="final", importance=0.9)
    store.save_weights(salience.ScoreWeights(beta=0.25))
    assert store.recall("zebra", mode="keyword", track=False)
    clock.advance(days=1)
    before = [record for record in export_all_records(store) if "zebra" not in record["content"]]
    assert store.compact().expired == expired_count
    with store._scope.backend.read("default") as table:
        assert table.state.size == expected_size
    assert export_all_records(store) == before
    assert (store.namespaces(), store.weights.beta) == (["default"], 0.25)
    assert store.verify().ok
    assert get_contents(store.recall("final zebra", mode="keyword", module="m")) == ["final"]


def test_write_blocked_by_rebuild_uses_new_key_range(store):
    store.remember("red fox")
    with (
        ThreadPoolExecutor(1) as pool,
        store._scope.write(scan.ALL_MEMORIES) as writer,
    ):
        future = pool.submit(store.remember, "late fox")
        assert wait([future], 0.2).not_done
        rebuild_index(store._scope.backend, writer)
    future.result()
    assert sorted(get_contents(store.recall("fox"))) == ["late fox", "red fox"]
    assert store.verify().ok


def test_verify_checks_only_latest_vectors_above_max_slots(sqlite_store, path):
    assert sqlite_store.verify(max_slots=3).complete
    result = sqlite_store.verify(max_slots=2)
    assert (result.ok, result.complete, result.memories) == (True, False, 3)
    assert "complete" not in result.to_json()
    execute_sql(path, "UPDATE blocks SET slots = x'00' WHERE size = 1")
    assert not sqlite_store.verify(max_slots=2).ok
    result = sqlite_store.verify(max_slots=2, repair=True)
    assert (result.ok, result.complete, result.lost_vectors) == (True, True, 1)


def test_reembed_in_batches_preserves_memories_and_events(open_store, monkeypatch):
    monkeypatch.setattr(scan, "BATCH_SIZE", 2)
    store = open_store()
    store.remember_many({"content": f"turn {n}", "session": "s"} for n in range(3))
    memory = store.update(store.remember("draft", module="m").id, content="red fox")
    expected_records = list(export_records(store))
    expected_history = store.history(memory.id)
    migrated = open_store(embedder=lambda texts: embed_bag_of_words(texts, 128))
    assert migrated.reembed() == 5
    assert list(export_records(migrated)) == expected_records
    assert migrated.history(memory.id) == expected_history
    assert migrated.verify().ok
    assert get_contents(migrated.recall("fox", mode="vector", k=1)) == ["red fox"]
