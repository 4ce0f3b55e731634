"""Large jobs run in short transactions, stay atomic, and keep what others write meanwhile."""

import json
import random

import pytest

import salience
from salience.core import deletion, reindex
from salience.core.writer import Writer
from salience.storage import batched_write, scan, staging
from salience.transfer import importer, spool
from tests.helpers.fakes import embed_bag_of_words, get_contents
from tests.helpers.storage import read_directory_bytes


@pytest.fixture(autouse=True)
def use_small_batches(monkeypatch):
    for module in deletion, importer, reindex:
        monkeypatch.setattr(module, "MIN_STAGED_SLOTS", 1)
    monkeypatch.setattr(importer, "_STAGING_COST_PER_NAMESPACE", 0)
    monkeypatch.setattr(deletion, "_MAX_ATOMIC_COUNT", 1)
    monkeypatch.setattr(batched_write, "_MAX_TRANSACTION_SECS", 0)
    monkeypatch.setattr(scan, "BATCH_SIZE", 5)
    monkeypatch.setattr(spool, "BATCH_SIZE", 5)
    monkeypatch.setattr(staging, "_BATCH_SIZE", 16)


def run_between_transactions(monkeypatch, store, actions):
    """Call the next of `actions`, unless it is None, each time that a job releases the lock."""
    is_running = False

    def run_next_action():
        nonlocal is_running
        if actions and not is_running:
            is_running = True
            if action := actions.pop(0):
                action()
            is_running = False

    monkeypatch.setattr(store._scope.backend, "yield_write_lock", run_next_action)


def encode_records(count, **fields):
    return "\n".join(
        json.dumps({"content": f"record {n}", **fields}) for n in range(count)
    ).encode()


def describe_memories(store):
    """Return what is stored, without ids and times."""
    return sorted(
        (memory.content, memory.status, memory.importance, len(store.history(memory.id)))
        for memory in store.query(all=True)
    )


def count_staging_copies(store):
    return len(store._scope.backend.fetch_rows("SELECT 1 FROM spaces WHERE parent IS NOT NULL"))


def write_randomly(store, rng, step):
    memory = rng.choice(sorted(store.query(type="decision"), key=lambda memory: memory.content))
    rng.choice(
        [
            lambda: store.remember(f"new {step}", type="decision"),
            lambda: store.remember(f"value {step}", key="key"),
            lambda: store.update(memory.id, importance=step / 100),
            lambda: store.update(memory.id, content=f"edited {step}"),
            lambda: store.reverse(memory.id),
        ]
    )()


@pytest.mark.parametrize("job", ["import", "reembed"])
def test_job_keeps_concurrent_writes(store, monkeypatch, job):
    expected_store = store.scope(namespace="expected")
    for scope in store, expected_store:
        scope.remember_many({"content": f"old {n}", "type": "decision"} for n in range(22))
    expected_rng = random.Random(0)
    for step in range(30):
        write_randomly(expected_store, expected_rng, step)
    if job == "import":
        expected_store.import_from(encode_records(23))
    rng = random.Random(0)
    actions = [
        lambda start=start: [write_randomly(store, rng, start + n) for n in range(3)]
        for start in range(0, 30, 3)
    ]
    run_between_transactions(monkeypatch, store, actions)
    monkeypatch.setattr(reindex, "rebuild_index", None)  # the fallback must not be needed
    monkeypatch.setattr(store._scope.backend, "signal_bulk_write", None)
    store.import_from(encode_records(23)) if job == "import" else store.reembed()
    assert len(actions) < 5
    for action in actions:
        action()
    assert describe_memories(store) == describe_memories(expected_store)
    assert store.verify().ok
    assert count_staging_copies(store) == 0


def test_import_is_invisible_until_it_is_complete(store, monkeypatch):
    store.remember("old")
    observed = []

    def observe_store():
        observed.append((len(store), len(store.recall("record", k=50, mode="keyword"))))
        assert store.namespaces() == ["default"]

    run_between_transactions(monkeypatch, store, [observe_store] * 100)
    assert store.import_from(encode_records(20)).added == 20
    assert set(observed) == {(1, 0), (21, 20)}
    assert observed.count((1, 0)) > 4


@pytest.mark.parametrize("dry_run", [False, True])
def test_failed_or_dry_import_changes_nothing(store, monkeypatch, dry_run):
    def interrupt():
        raise KeyboardInterrupt

    store.remember("old")
    if dry_run:
        assert store.import_from(encode_records(20), dry_run=True).added == 20
    else:
        run_between_transactions(monkeypatch, store, [None, None, None, None, interrupt])
        with pytest.raises(KeyboardInterrupt):
            store.import_from(encode_records(20))
    assert get_contents(store.query(all=True)) == ["old"]
    assert count_staging_copies(store) == 0


@pytest.mark.parametrize("conflict_count", [1, 100])
def test_import_starts_again_after_conflict(store, monkeypatch, conflict_count):
    store.remember("old")
    add_drafts = Writer.add_drafts
    actions = []
    duplicate_count = 0

    def schedule_duplicate(writer, drafts):
        nonlocal duplicate_count
        is_first_batch = len(drafts) > 1 and drafts[0].memory.content == "record 0"
        if is_first_batch and writer.table.state.parent and duplicate_count < conflict_count:
            text = f"record {duplicate_count}"
            actions.append(lambda: store.remember(text))
            duplicate_count += 1
        return add_drafts(writer, drafts)

    monkeypatch.setattr(Writer, "add_drafts", schedule_duplicate)
    run_between_transactions(monkeypatch, store, actions)
    report = store.import_from(encode_records(20))
    assert duplicate_count == min(conflict_count, 3)
    assert (report.added, len(report.duplicates)) == (20 - duplicate_count, duplicate_count)
    assert len(store) == 21


def test_forget_during_job_erases_memory_from_staging_copy(path, monkeypatch):
    def forget_and_search():
        assert count_staging_copies(store) == 1
        store.forget(memory.id)
        assert b"zebra" not in read_directory_bytes(path)

    with salience.open(path, embedder=embed_bag_of_words) as store:
        memory = store.remember("zebra")
        actions = [None, None, None, forget_and_search]
        run_between_transactions(monkeypatch, store, actions)
        assert store.import_from(encode_records(20)).added == len(store) == 20
        assert not actions
        assert store.verify().ok


@pytest.mark.parametrize("operation", ["compact", "forget"])
def test_copy_of_killed_job_is_hidden_and_later_deleted(store, monkeypatch, operation):
    memory = store.remember("old")
    with monkeypatch.context() as patch:
        patch.setattr(staging, "delete_copies", lambda backend, names: None)
        store.import_from(encode_records(20), dry_run=True)
    assert (count_staging_copies(store), store.verify().memories) == (1, 1)
    store.compact() if operation == "compact" else store.forget(memory.id)
    assert count_staging_copies(store) == 0
    assert store._scope.backend.fetch_rows("SELECT count(*) FROM memories") == [(len(store),)]


@pytest.mark.parametrize("filters", [{"module": "old"}, {"everything": True}])
def test_large_forget_keeps_concurrent_write(store, monkeypatch, filters):
    store.remember_many({"content": f"old {n}", "module": "old"} for n in range(20))
    run_between_transactions(monkeypatch, store, [None, lambda: store.remember("new")])
    assert store.forget_where(**filters) == 20
    assert get_contents(store.query(all=True)) == ["new"]
    assert store.verify().ok


def test_large_forget_of_everything_drops_namespace_and_keeps_tombstones(path):
    with salience.open(path, embedder=embed_bag_of_words, namespace="ann@example.org") as store:
        store.import_from(encode_records(20, module="zebra"))
        assert store.forget_where(everything=True) == 20
        data = read_directory_bytes(path)
        assert b"zebra" not in data
        assert b"ann@example" not in data
        assert count_staging_copies(store) == 0
        assert store.import_from(encode_records(20, module="zebra")).added == 0


def test_forget_of_everything_includes_write_that_precedes_its_lock(store, monkeypatch):
    def split_after_write(table, ids):
        monkeypatch.setattr(deletion, "split_into_batches", scan.split_into_batches)
        store.remember("new")
        return scan.split_into_batches(table, ids)

    store.remember("old")
    monkeypatch.setattr(deletion, "split_into_batches", split_after_write)
    assert store.forget_where(everything=True) == 2
    assert store.namespaces() == []
