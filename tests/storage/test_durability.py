"""Crashes, disk faults, lock timeouts and old formats. Includes a small run of the stress test."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import apsw
import pytest

import salience
from salience import StoreBusy, StoreError
from tests.helpers.fakes import NOW, get_contents
from tests.helpers.storage import read_directory_bytes, spawn_store_process

ROOT = Path(__file__).parents[2]
NOBODY_UID = 65534
FIXTURES = ROOT / "tests" / "fixtures" / "stores"


def test_quick_stress_test_passes():
    command = [sys.executable, ROOT / "scripts" / "stress.py", "--quick"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert len(result.stdout.splitlines()) == 15


def test_quick_stress_test_passes_on_postgres(postgres):
    command = [sys.executable, ROOT / "scripts" / "stress.py", "--quick"]
    command += ["--postgres", postgres.programs]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert len(result.stdout.splitlines()) == 2


@pytest.mark.parametrize("version", sorted(path.name for path in FIXTURES.iterdir()))
@pytest.mark.parametrize(
    ("file_name", "passphrase"), [("plain.db", None), ("encrypted.db", "fixture")]
)
def test_fixture_of_each_format_version_opens_intact(tmp_path, version, file_name, passphrase):
    directory = FIXTURES / version
    expected = json.loads((directory / "expected.json").read_text(encoding="utf-8"))
    path = shutil.copy(directory / file_name, tmp_path)
    with salience.open(path, passphrase=passphrase, embedder=None, clock=lambda: NOW) as store:
        result = store.verify()
        assert (result.problems, result.memories) == ((), len(expected["memories"]))
        for entry in expected["memories"]:
            scope = store.scope(namespace=entry["memory"]["namespace"])
            memory_id = entry["memory"]["id"]
            assert scope.get(memory_id).to_json().items() >= entry["memory"].items()
            assert [event.to_json() for event in scope.events(memory_id)] == entry["events"]
        for probe in expected["probes"]:
            scope = store.scope(namespace=probe["namespace"])
            [nearest_hit] = scope.recall(vector=probe["vector"], k=1)
            assert nearest_hit.memory.id == scope.recall(probe["query"])[0].memory.id == probe["id"]
            assert nearest_hit.breakdown.similarity > 0.5
        store.remember("It can still be written to")


@contextmanager
def revoke_write_access(path):
    """Make the store at `path` and its directory read-only, also when running as root."""
    files = list(path.parent.iterdir())
    is_root = os.getuid() == 0
    for file in *files, path.parent:
        file.chmod(0o555)
    if is_root:
        os.setresuid(NOBODY_UID, NOBODY_UID, 0)
    try:
        yield
    finally:
        if is_root:
            os.setresuid(0, 0, 0)
        for file in *files, path.parent:
            file.chmod(0o755)


@pytest.fixture
def public_path():
    """A store path in a directory that every user can access."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory, "memory #1?.db")


@pytest.mark.parametrize("passphrase", [None, "secret"])
def test_read_only_store_includes_wal_contents(path, public_path, passphrase):
    with salience.open(path, passphrase=passphrase, embedder=None) as store:
        store.recall(store.remember("red fox").content)
        for suffix in "", "-wal":
            subprocess.run(["cp", f"{path}{suffix}", f"{public_path}{suffix}"], check=True)
    before = read_directory_bytes(public_path)
    with (
        revoke_write_access(public_path),
        salience.open(public_path, passphrase=passphrase, embedder=None) as store,
    ):
        assert get_contents(store.recall("fox")) == ["red fox"]
        with pytest.raises(StoreError, match="read-only"):
            store.remember("blue hen")
    assert read_directory_bytes(public_path) == before


def test_read_only_connection_sees_later_writes(public_path):
    def write_as_owner(text):
        with salience.open(public_path, embedder=None) as owner:
            owner.recall(owner.remember(text).content)

    write_as_owner("red fox")
    with revoke_write_access(public_path):
        reader = salience.open(public_path, embedder=None)
        assert len(reader.recall("fox")) == 1
    write_as_owner("grey fox")
    with revoke_write_access(public_path), reader:
        assert len(reader.recall("fox")) == 2


def test_write_raises_store_busy_after_timeout(path):
    with (
        salience.open(path, embedder=None) as store,
        closing(apsw.Connection(str(path))) as other_connection,
    ):
        other_connection.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreBusy, match="busy"), store._scope.backend.write("default", 0.05):
            pass
        assert store.query() == []


def test_concurrent_creation_of_encrypted_store_keeps_all_writes(path):
    def open_and_write(thread_index):
        with salience.open(path, passphrase="secret", embedder=None) as store:
            store.remember(f"from {thread_index}")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(open_and_write, range(6)))
    with salience.open(path, passphrase="secret") as store:
        assert len(store) == 6


def test_close_during_writes_keeps_commits_and_releases_file(path):
    store = salience.open(path, embedder=None)
    written_ids = []
    writes_started = threading.Event()

    def write_until_closed(thread_index):
        with pytest.raises(StoreError, match="closed"):
            while True:
                written_ids.append(
                    store.remember(f"fox {thread_index} {len(written_ids)}", type="working").id
                )
                store.recall("fox", track=False)
                if len(written_ids) > 20:
                    writes_started.set()

    with ThreadPoolExecutor(4) as pool:
        results = pool.map(write_until_closed, range(4))
        writes_started.wait(60)
        store.close()
        list(results)
    assert list(path.parent.iterdir()) == [path]
    with salience.open(path) as reopened:
        assert {memory.id for memory in reopened.query(all=True)} == set(written_ids)


def test_write_to_deleted_store_raises(path):
    with salience.open(path, embedder=None) as store:
        path.unlink()
        with pytest.raises(StoreError, match="deleted"):
            store.remember("red fox")


def test_open_reports_store_deleted_while_in_use(path):
    with spawn_store_process(path) as send_request:
        send_request("remember", "red fox")
        path.unlink()
        with pytest.raises(StoreError, match="deleted while in use"):
            salience.open(path)
    with salience.open(path) as store:
        assert len(store) == 0
