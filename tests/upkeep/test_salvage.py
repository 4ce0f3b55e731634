"""`salvage` copies every intact memory out of a damaged file, and counts the rest."""

import random
import shutil
from pathlib import Path

import pytest

import salience
from salience.errors import InvalidInput, PassphraseError
from salience.upkeep.salvage import SalvageResult, salvage
from tests.helpers.fakes import FakeClock, embed_bag_of_words
from tests.helpers.storage import execute_sql

PAGE_BYTES = 4096
MEMORY_COUNT = 203


def open_store(path, passphrase=None):
    return salience.open(
        path, passphrase=passphrase, embedder=embed_bag_of_words, clock=FakeClock()
    )


def dump_memories(path, passphrase=None):
    with open_store(path, passphrase) as store:
        assert store.verify().problems == ()
        scopes = [store.scope(namespace=name) for name in store.namespaces()]
        return {m.id: m.to_json() for scope in scopes for m in scope.query(all=True)}


def create_store(path, passphrase=None):
    with open_store(path, passphrase) as store:
        store.remember_many(
            {"content": f"Memory <{index}> " + "filler " * 20, "tags": {"n": str(index)}}
            for index in range(MEMORY_COUNT - 3)
        )
        store.remember("This text needs overflow pages. " * 400, importance=1)
        store.reverse(store.remember("We use Redis").id, reason="too costly")
        store.scope(namespace="other").remember("日本語", metadata={"a": [1.5, None]})
    return dump_memories(path, passphrase)


def overwrite_page(path, page_number):
    with path.open("r+b") as file:
        file.seek((page_number - 1) * PAGE_BYTES)
        file.write(b"\xff" * PAGE_BYTES)


@pytest.fixture
def destination(tmp_path):
    return tmp_path / "salvaged.db"


@pytest.mark.parametrize("passphrase", [None, "correct horse"])
def test_salvage_of_intact_store_loses_nothing(path, destination, passphrase):
    expected = create_store(path, passphrase)
    data = path.read_bytes()
    assert salvage(path, destination, passphrase=passphrase) == SalvageResult(MEMORY_COUNT, 0, 0, 0)
    assert dump_memories(destination, passphrase) == expected
    assert path.read_bytes() == data
    assert (b"Redis" in destination.read_bytes()) == (passphrase is None)


@pytest.mark.parametrize("name", ["sqlite_schema", "memories", "memories_id", "spaces", "blocks"])
def test_salvage_recovers_all_memories_after_loss_of_root_page(path, destination, name):
    expected = create_store(path)
    rows = execute_sql(path, "SELECT rootpage FROM sqlite_schema WHERE name = ?", name)
    overwrite_page(path, rows[0][0] if rows else 1)
    result = salvage(path, destination)
    assert (result.memories, result.lost_memories) == (MEMORY_COUNT, 0)
    assert dump_memories(destination) == expected


@pytest.mark.parametrize("passphrase", [None, "correct horse"])
def test_salvage_accounts_for_each_memory_after_random_page_loss(path, tmp_path, passphrase):
    expected = create_store(path, passphrase)
    data = path.read_bytes()
    lost_counts = []
    for page_number in random.Random(0).sample(range(2, len(data) // PAGE_BYTES), 12):
        path.write_bytes(data)
        overwrite_page(path, page_number)
        destination = tmp_path / f"{page_number}.db"
        result = salvage(path, destination, passphrase=passphrase)
        actual = dump_memories(destination, passphrase)
        assert len(actual) == result.memories == MEMORY_COUNT - result.lost_memories
        assert result.lost_events or actual.items() <= expected.items()
        if passphrase is None:
            assert result.memories >= path.read_bytes().count(b"Memory <")
        lost_counts.append(result.lost_memories)
    assert 0 < max(lost_counts) < 30


def test_salvage_reads_truncated_file(path, destination):
    expected = create_store(path)
    data = path.read_bytes()
    path.write_bytes(data[: data.index(b"Memory <100>")])
    result = salvage(path, destination)
    assert 50 < result.memories < MEMORY_COUNT
    assert dump_memories(destination).keys() < expected.keys()


def test_salvage_includes_write_ahead_log(path, destination):
    with open_store(path) as store:
        store.remember("Only in the log")
        assert salvage(path, destination).memories == 1


@pytest.mark.parametrize(("name", "passphrase"), [("plain.db", None), ("encrypted.db", "fixture")])
def test_salvage_reads_format_1(tmp_path, destination, name, passphrase):
    path = shutil.copy(Path(__file__).parents[1] / "fixtures" / "stores" / "v1" / name, tmp_path)
    result = salvage(path, destination, passphrase=passphrase)
    expected = dump_memories(path, passphrase)
    assert result == SalvageResult(len(expected), 0, 0, 0)
    assert dump_memories(destination, passphrase) == expected


def test_salvage_rejects_existing_destination_and_wrong_passphrase(path, destination):
    create_store(path, "correct horse")
    with pytest.raises(PassphraseError):
        salvage(path, destination, passphrase="wrong horse")
    assert not destination.exists()
    destination.write_text("Kept")
    with pytest.raises(InvalidInput, match="exists"):
        salvage(path, destination, passphrase="correct horse")
    assert destination.read_text() == "Kept"


def test_salvage_command_omits_and_counts_changed_rows(cli, path, destination):
    expected = create_store(path)
    data = path.read_bytes().replace(b"Memory <100>", b"Memory <900>")
    path.write_bytes(data.replace(b"too costly", b"too costlx"))
    assert "--salvage" in cli("verify", "--repair", check=False).stderr
    result = cli("verify", "--salvage", destination)
    assert result.stdout == f"Copied 202 memories to {destination}. Lost: 1.\n"
    assert "Lost 1 status change" in result.stderr
    [lost_id] = expected.keys() - dump_memories(destination).keys()
    assert "<100>" in expected[lost_id]["content"]
