"""`migrate` copies whole stores between files and PostgreSQL."""

import numpy as np
import pytest

import salience
from salience.errors import InvalidInput, StoreBusy, StoreError
from salience.migration import migrate
from salience.models.link import Link
from salience.storage import scan
from salience.storage.table import Table
from tests.helpers.fakes import FakeClock, embed_bag_of_words, get_contents
from tests.helpers.postgres import PASSWORD


def open_test_store(location, **options):
    return salience.open(
        location, **{"embedder": embed_bag_of_words, "clock": FakeClock()} | options
    )


@pytest.fixture(params=["file to file", "file to postgres", "postgres to file"])
def locations(request, tmp_path):
    kinds = request.param.split(" to ")
    return [
        tmp_path / f"{role}.db" if kind == "file" else request.getfixturevalue("postgres_url")
        for role, kind in zip(["source", "target"], kinds, strict=True)
    ]


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(scan, "BATCH_SIZE", 10)


def populate_store(location):
    with open_test_store(location) as store:
        store.remember("Deploys go out on Monday", key="day", tags={"team": "ops"}, pinned=True)
        store.remember("Deploys go out on Friday", key="day", metadata={"n": [1, 2.5, None]})
        store.reverse(store.remember("We use Redis", type="decision").id, reason="too costly")
        store.update(store.remember("Tabs\tand \\N, 日本語", files=["a b.py"]).id, content="Spaces")
        store.forget(store.remember("A gap among the slots").id)
        store.remember(" ".join(f"Sentence {n} of a long text." for n in range(300)), ttl=60)
        store.remember_many({"content": f"Turn {n}", "session": "s"} for n in range(25))
        store.scope(agent="ada").remember("Private to Ada")
        store.save_weights(salience.ScoreWeights(beta=0.1))
        store.recall("deploys")
        older, newer = store.query(sort="oldest", limit=2)
        with store._scope.backend.write("default") as table:
            table.put_links([Link(older.id, newer.id, "conflict", 0.5, "dismissed")])
            table.add_erased_ids(["erased id"])
            table.state.calibration = "{}"
        store.scope(namespace="narrow").remember("Three dimensions", vector=[1, 2, 3])
        with store._scope.backend.write("only records") as table:
            table.put_records("token", {"hash": {"access": "read"}})
    with open_test_store(location, embedder=None) as store:
        store.remember("No vector yet")


def dump_store(location):
    with open_test_store(location, embedder=None) as store:
        with store._scope.backend.read("only records") as table:
            dump = {"tokens": table.get_records("token"), "marks": table.get_records("migration")}
        for name in store.namespaces():
            scope = store.scope(namespace=name)
            memories = scope.query(all=True, sort="oldest")
            with store._scope.backend.read(name) as table:
                state = table.state.model, table.state.dimensions, table.count_unembedded()
                state += table.state.calibration, table.get_links()
                state += (table.find_erased_ids(["erased id"]),)
            dump[name] = [(m.to_json(), scope.events(m.id)) for m in memories], scope.weights, state
        return dump


class Interrupted(Exception):
    pass


def interrupt_migration(source, target):
    def raise_after_first_batch(completed_count, total_count):
        if completed_count >= 10:
            raise Interrupted

    with pytest.raises(Interrupted):
        migrate(source, target, progress=raise_after_first_batch)


def test_migrate_preserves_all_data(locations):
    source, target = locations
    populate_store(source)
    before = dump_store(source)
    result = migrate(source, target)
    assert (result.namespaces, result.memories, result.copied) == (2, 34, 34)
    assert dump_store(target) == dump_store(source) == before
    [query] = embed_bag_of_words(["sentence 299 of a long text, and deploys"])
    with (
        open_test_store(source, embedder=None) as source_store,
        open_test_store(target, embedder=None) as target_store,
    ):
        for arguments in {"vector": query}, {"query": "friday deploys", "vector": query}:
            source_hits = source_store.recall(**arguments, k=2, track=False)
            target_hits = target_store.recall(**arguments, k=2, track=False)
            assert get_contents(target_hits) == get_contents(source_hits)
            assert np.allclose(
                [h.score for h in target_hits], [h.score for h in source_hits], atol=0.005
            )
        assert target_store.verify().ok
    assert migrate(source, target).copied == 0


def test_migrate_resumes_after_interruption(locations, small_batches):
    populate_store(locations[0])
    interrupt_migration(*locations)
    assert migrate(*locations).copied == 14
    assert dump_store(locations[1]) == dump_store(locations[0])


@pytest.mark.parametrize("whole_namespace", [False, True])
def test_resumed_migrate_drops_memories_deleted_from_source(
    locations, small_batches, whole_namespace
):
    populate_store(locations[0])
    interrupt_migration(*locations)
    with open_test_store(locations[0]) as store:
        store.forget_where(**{"everything": True} if whole_namespace else {"key": "day"})
    migrate(*locations)
    assert dump_store(locations[1]) == dump_store(locations[0])


def test_migrate_raises_store_busy_after_concurrent_source_write(locations):
    populate_store(locations[0])
    with (
        open_test_store(locations[0], namespace="late") as store,
        pytest.raises(StoreBusy, match="again"),
    ):
        migrate(*locations, progress=lambda *_: store.remember("Written meanwhile"))
    assert migrate(*locations).copied == 1


def test_unfinished_target_rejects_all_use_until_resumed(locations, small_batches):
    source, target = locations
    populate_store(source)
    with open_test_store(target) as store:
        interrupt_migration(source, target)
        store.recall("deploys")
        with pytest.raises(StoreError, match="incomplete copy"):
            store.remember("Written to the unfinished copy")
    with pytest.raises(StoreError, match="incomplete copy"):
        open_test_store(target)
    with pytest.raises(StoreError, match="incomplete copy"):
        migrate(target, "third.db")
    assert migrate(source, target).copied == 14
    assert dump_store(target) == dump_store(source)


def test_migrate_rejects_nonempty_target_without_changing_it(locations):
    populate_store(locations[0])
    with open_test_store(locations[1]) as store:
        store.remember("Written before the copy")
    before = dump_store(locations[1])
    with pytest.raises(InvalidInput, match="contains other data"):
        migrate(*locations)
    assert dump_store(locations[1]) == before


def test_migrate_raises_when_verification_fails(locations, monkeypatch):
    populate_store(locations[0])
    monkeypatch.setattr(Table, "add_events", lambda self, events: None)
    with pytest.raises(StoreError, match="its events differ"):
        migrate(*locations)


def test_migrate_rejects_alias_of_source_as_target(location, store, tmp_path):
    store.remember("Kept")
    if isinstance(location, str):
        alias = location.replace("postgresql://", "postgres://")
    else:
        alias = tmp_path / "alias.db"
        alias.symlink_to(location)
    with pytest.raises(InvalidInput, match="same store as source"):
        migrate(location, alias)


def test_migrate_with_missing_source_creates_no_files(tmp_path, cli):
    assert "no store at" in cli.run_failing("migrate", tmp_path / "typo.db", tmp_path / "new.db")
    assert not list(tmp_path.glob("*.db"))


def test_migrate_command_round_trips_encrypted_store(cli, path, postgres_url, tmp_path):
    environment = {"SALIENCE_PASSPHRASE": "correct horse"}
    copy_path = tmp_path / "copy.db"
    cli("remember", "We use tRPC", **environment)
    stderr = cli("migrate", path, postgres_url, **environment).stderr
    assert "Copied 1 memory" in stderr and "the copy is not" in stderr and PASSWORD not in stderr
    assert cli.run_json("migrate", postgres_url, copy_path, **environment)["memories"] == 1
    assert b"tRPC" not in copy_path.read_bytes()
    assert "We use tRPC" in cli("recall", "trpc", "--store", copy_path, **environment).stdout
