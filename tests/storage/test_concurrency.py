"""Concurrent threads and processes on one store, and files that are not usable stores."""

import sqlite3
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import apsw
import pytest

import salience
from salience import StoreError
from tests.helpers.fakes import get_contents


def test_threads_read_their_own_writes_and_deduplicate(store):
    def write_and_recall(thread_index):
        for n in range(70):
            memory = store.remember(f"thread{thread_index} item{n}")
            assert memory.id in {hit.memory.id for hit in store.recall(memory.content)}
            store.remember("everyone says this")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_and_recall, range(4)))
    assert len(store) == 281


def test_open_store_sees_writes_of_other_process(path, cli):
    with salience.open(path, embedder=None) as store:
        assert store.recall("fox") == []
        memory = cli.run_json("remember", "red fox")
        assert get_contents(store.recall("fox")) == ["red fox"]
        cli("forget", memory["id"])
        assert store.recall("fox") == []


def test_locked_store_serves_reads_and_flushes_counters_after_unlock(path):
    with (
        salience.open(path, embedder=None) as store,
        closing(apsw.Connection(str(path))) as other_connection,
    ):
        store.remember("red fox")
        other_connection.execute("BEGIN IMMEDIATE")
        assert (
            get_contents(store.recall("fox"))
            == get_contents(store.context().memories)
            == ["red fox"]
        )
        assert store.query()[0].access_count == 1
        other_connection.execute("ROLLBACK")
        for _ in range(600):
            counter_product = other_connection.execute(
                "SELECT access_count * retrieve_count FROM memories"
            ).get
            if counter_product:
                break
            time.sleep(0.05)
        assert counter_product == 1


def test_new_store_files_have_mode_0600(path):
    with salience.open(path, embedder=None) as store:
        store.remember("private")
        assert {stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()} == {0o600}


def _create_foreign_database(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE foreign_table (x)")


def _create_newer_format_store(path):
    salience.open(path).close()
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 999")


@pytest.mark.parametrize(
    ("create_file", "expected_message"),
    [
        (lambda path: path.write_text("my notes\n" * 500), "not a Salience store"),
        (lambda path: path.write_text("x"), "not a Salience store"),
        (_create_foreign_database, "another program's database"),
        (_create_newer_format_store, "newer version"),
    ],
)
def test_open_rejects_unusable_file_without_modifying_it(tmp_path, create_file, expected_message):
    path = tmp_path / "file"
    create_file(path)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=expected_message):
        salience.open(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_close_on_scope_is_noop_and_closed_store_raises(store):
    with store.scope(namespace="other"):
        pass
    store.remember("still open")
    store.close()
    with pytest.raises(StoreError, match="closed"):
        store.query()
