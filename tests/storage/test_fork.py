"""A store that was opened before `fork` works in the child, and still works in the parent."""

import importlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import salience
from salience.upkeep import encryption
from tests.helpers.forking import create_event, join_child, start_child


@pytest.mark.parametrize("passphrase", [None, "correct horse"])
def test_child_writes_survive_close_in_parent(path, passphrase):
    stores = [salience.open(path, passphrase=passphrase, embedder=None) for _ in range(2)]
    stores[0].remember("before the fork")
    child_wrote = create_event()
    parent_closed = create_event()

    def write_memories():
        stores[0].remember("before the close")
        child_wrote.set()
        parent_closed.wait()
        for index in range(20):
            stores[0].remember(f"child write {index}")

    child = start_child(write_memories)
    assert child_wrote.wait(60)
    for store in stores:
        store.close()
    parent_closed.set()
    join_child(child)
    with salience.open(path, passphrase=passphrase, embedder=None) as reopened:
        assert len(reopened) == 22
        assert reopened.verify().ok


def test_children_read_only_their_namespace_and_leave_parent_connected(store):
    def use_namespace(name):
        scoped = store.scope(namespace=name)
        for index in range(10):
            scoped.remember(f"{name} note {index}")
            assert {hit.memory.namespace for hit in scoped.recall("note")} == {name}
        store.close()

    store.remember("parent note")
    store.recall("note")
    names = [f"user-{index}" for index in range(4)]
    for child in [start_child(use_namespace, name) for name in names]:
        join_child(child)
    store.remember("another parent note")
    assert [len(store.scope(namespace=name)) for name in ["default", *names]] == [2, 10, 10, 10, 10]
    assert store.verify().ok


def test_child_does_not_end_postgres_session_of_parent(postgres, postgres_url):
    sql = "SELECT pid FROM pg_stat_activity WHERE application_name = 'salience'"
    sql += " AND datname = current_database()"
    with salience.open(postgres_url, embedder=None) as store:
        process_ids = postgres.execute_sql(sql, postgres_url)
        join_child(start_child(store.close))
        store.remember("after the fork")
        assert postgres.execute_sql(sql, postgres_url) == process_ids != []


def test_each_process_saves_only_its_own_usage_counts(open_store):
    store = open_store()
    memory = store.remember("the office cat")
    store.recall("cat")
    for _ in range(3):
        join_child(start_child(store.recall, "cat"))
    store.close()
    assert open_store().get(memory.id).access_count == 4


def test_fork_waits_for_transactions_of_other_threads(store):
    stop = threading.Event()

    def write_until_stopped(name):
        write_count = 0
        while not stop.is_set():
            store.remember(f"{name} note {write_count}")
            store.recall("note")
            write_count += 1
        return write_count

    def write_once(index):
        store.remember(f"child note {index}")
        assert store.recall("note")

    write_once(-1)
    with ThreadPoolExecutor(2) as executor:
        futures = [executor.submit(write_until_stopped, name) for name in ("first", "second")]
        try:
            for index in range(8):
                join_child(start_child(write_once, index))
        finally:
            stop.set()
    assert len(store) == 9 + sum(future.result() for future in futures)
    assert store.verify().ok


def test_child_forked_inside_transaction_raises_and_parent_continues(store):
    store.remember("the office cat")

    def expect_error():
        with pytest.raises(salience.StoreError, match="forked in the middle"):
            store.remember("not stored")

    def count_tokens(text):
        if "cat" in text:
            join_child(start_child(expect_error))
        return len(text)

    assert "cat" in store.context(count_tokens=count_tokens).text
    assert len(store) == 1


def test_child_refuses_file_that_was_replaced_before_it_connected(path):
    store = salience.open(path, embedder=None)
    store.remember("before the fork")
    started = create_event()
    replaced = create_event()

    def expect_error():
        started.set()
        replaced.wait()
        with pytest.raises(salience.StoreError, match="replaced"):
            store.remember("not stored")

    child = start_child(expect_error)
    started.wait(60)
    store.close()
    encryption.encrypt(path, "correct horse")
    replaced.set()
    join_child(child)


def test_child_keeps_its_copy_of_in_memory_store():
    with salience.open(":memory:", embedder=None) as store:
        store.remember("before the fork")

        def write_memory():
            store.remember("in the child")
            assert len(store) == 2

        join_child(start_child(write_memory))
        assert len(store) == 1


@pytest.mark.parametrize("module_name", ["salience.slow", "slow"])
def test_fork_waits_for_lazy_import_in_other_thread(path, tmp_path, monkeypatch, module_name):
    salience.open(path, embedder=None).close()  # registers the fork handlers
    (tmp_path / "slow.py").write_text(
        "import time, salience\nsalience.import_started.set()\ntime.sleep(0.5)\n"
    )
    (tmp_path / "lazy.py").write_text(f"def load_module():\n    import {module_name}\n")
    started = threading.Event()
    monkeypatch.setattr(salience, "import_started", started, raising=False)
    monkeypatch.setattr(salience, "__path__", [*salience.__path__, str(tmp_path)])
    monkeypatch.syspath_prepend(tmp_path)
    load_module = importlib.import_module("salience.lazy").load_module
    thread = threading.Thread(target=load_module)
    thread.start()
    assert started.wait(60)
    join_child(start_child(load_module))
    thread.join()
    del sys.modules[module_name], sys.modules["salience.lazy"], salience.lazy
    vars(salience).pop("slow", None)
