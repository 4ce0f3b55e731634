"""What was forgotten or revoked does not return, and nothing else is erased with it."""

import subprocess
import sys
from pathlib import Path

import pytest

import salience
from salience.errors import InvalidInput
from salience.upkeep.backups import restore
from salience.utils.partial_files import reserve_partial_path
from tests.helpers.fakes import get_contents
from tests.helpers.git_repository import Repo
from tests.helpers.storage import run_in_terminal

KILL_BEFORE_RENAME = """
import os, pathlib, signal, sys
import salience
store = salience.open(sys.argv[1], embedder=None)
pathlib.Path.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
getattr(store, sys.argv[2])(sys.argv[3])
"""


def damage_last_page(path):
    path.write_bytes(path.read_bytes()[:-4096] + b"\xff" * 4096)


@pytest.mark.parametrize("name", ["export.jsonl", "export.csv"])
@pytest.mark.parametrize("is_namespace_dropped", [False, True])
def test_import_skips_forgotten_memory_unless_included(store, tmp_path, name, is_namespace_dropped):
    memory = store.remember("Ann lives at 1 Main Street")
    store.export_to(tmp_path / name)
    if is_namespace_dropped:
        store.forget_where(everything=True)
    else:
        store.forget(memory.id)

    report = store.import_from(tmp_path / name)
    [(_, reason)] = report.skipped
    assert "forgotten" in reason
    assert store.query(all=True) == []
    assert store.scope(namespace="other").import_from(tmp_path / name).added == 1
    assert store.import_from(tmp_path / name, include_forgotten=True).added == 1
    assert store.import_from(tmp_path / name).skipped == ()


def test_import_skips_alias_of_forgotten_memory(store):
    data = b'{"content": "Ann lives at 1 Main Street"}\n{"content": "Bob likes tea"}\n'
    memory = store.remember("Ann lives at 1 Main Street")
    store.import_from(data)
    store.forget(memory.id)
    assert len(store.import_from(data).skipped) == 1
    assert get_contents(store.query(all=True)) == ["Bob likes tea"]


def test_import_skips_versions_that_another_copy_made(store, clock):
    memory = store.remember("Ann lives at 1 Main Street")
    other = store.scope(namespace="other")
    other.import_records(store.export_records())
    for content in "Ann lives at 2 Main Street", "Ann lives at 3 Main Street":
        clock.advance(days=1)
        other.update(memory.id, content=content)
    store.forget(memory.id)
    assert len(store.import_records(other.export_records()).skipped) == 3
    assert store.query(all=True) == []


def test_import_skips_forgotten_earlier_text(store, clock):
    memory = store.remember("Ann lives at 1 Main Street")
    records = list(store.export_records())
    clock.advance(days=1)
    store.update(memory.id, content="Ann has moved")
    store.forget(store.history(memory.id)[0].id)
    store.import_records(records)
    assert get_contents(store.query(all=True)) == ["Ann has moved"]


def test_sync_skips_forgotten_imported_memories(tmp_path, location):
    repo = Repo(tmp_path / "repo")
    repo.commit("Add the parser", {"a.py": "# TODO: handle empty input\n"})
    with salience.open(location, embedder=None, directory=repo.path) as store:
        mined = store.repository.init().mined
        assert mined.keys() >= {"commit", "debt"}
        copy = store.scope(namespace="copy")
        copy.import_records(store.export_records())
        copy.forget_where(type=list(mined))
        assert copy.repository.init().mined == {}

        store.forget_where(everything=True)
        assert store.repository.init().mined == mined


def test_forget_keeps_superseded_decision_of_another_commit(tmp_path, location):
    repo = Repo(tmp_path / "repo")
    repo.commit("Initial commit", {"requirements.txt": "urllib3\n"})
    repo.commit("Switch from urllib3 to requests", {"requirements.txt": "requests\n"})
    repo.commit("Switch from requests to httpx", {"requirements.txt": "httpx\n"})
    with salience.open(location, embedder=None, directory=repo.path) as store:
        store.repository.init()
        *_, older, newer = store.query(type="decision", all=True, sort="oldest")
        assert store.events(older.id)[-1].successor_id == newer.id
        store.update(newer.id, content="Use httpx")
        assert get_contents(store.preview_forget(newer.id)) == [newer.content, "Use httpx"]
        assert store.forget(newer.id) == 2
        store.repository.sync()
        assert store.get(older.id).content == older.content


def test_preview_rejects_ids_with_filters(store):
    with pytest.raises(InvalidInput, match="cannot be combined"):
        store.preview_forget(store.remember("A note").id, type="note")


def test_cli_confirms_earlier_versions_of_id(path, cli):
    with salience.open(path, embedder=None) as store:
        versions = store.remember_many({"content": f"value {n}.", "key": "k"} for n in range(12))
        assert len(cli.run_json("forget", versions[-1].id, "--dry-run")) == 12
        output = run_in_terminal(cli, "forget", versions[-1].id, answers=["n"])
        assert all(version.short_id in output for version in versions)
        assert store.count(all=True) == 12


def test_pending_counts_do_not_recreate_forgotten_namespace(open_store):
    server = open_store(namespace="ann@example.com")
    server.remember("Prefers short answers")
    server.recall("answers")
    open_store(namespace="ann@example.com").forget_where(everything=True)
    server.flush_usage()
    assert server._scope.backend.fetch_rows("SELECT 1 FROM spaces WHERE name LIKE 'ann@%'") == []


def test_forgetting_namespace_revokes_only_its_tokens(store):
    ann = store.scope(namespace="ann")
    ann.remember("A note")
    _, secret = ann.tokens.create("write")
    other_token, _ = store.tokens.create("write")
    ann.scope(agent="reviewer").forget_where(everything=True)
    assert store.tokens.find(secret)
    ann.forget_where(everything=True)
    assert store.tokens.find(secret) is None
    assert store.tokens.list_all() == [other_token]


@pytest.mark.parametrize("is_corrupt", [False, True])
def test_restore_keeps_token_revoked(path, tmp_path, is_corrupt):
    with salience.open(path, embedder=None) as store:
        _, secret = store.tokens.create("write")
        valid_token, _ = store.tokens.create("read")
        store.backup(tmp_path / "backup.db")
        store.tokens.revoke(secret)
        store.remember_many({"content": f"later {index}"} for index in range(500))
    if is_corrupt:
        damage_last_page(path)
    restore(path, tmp_path / "backup.db")
    with salience.open(path, embedder=None) as store:
        assert store.tokens.find(secret) is None
        assert store.tokens.list_all() == [valid_token]


def test_forget_keeps_corrupt_restore_copy(path, tmp_path):
    with salience.open(path, embedder=None) as store:
        memory = store.remember("In the backup")
        store.backup(tmp_path / "backup.db")
        store.remember_many({"content": f"later {index}"} for index in range(500))
    damage_last_page(path)
    copy_path = restore(path, tmp_path / "backup.db")
    data = copy_path.read_bytes()
    with salience.open(path, embedder=None) as store:
        store.forget_where(author="nobody")
        store.forget(memory.id)
    assert copy_path.read_bytes() == data


@pytest.mark.parametrize("method", ["backup", "export_to"])
def test_forget_deletes_partial_file_of_killed_process(path, tmp_path, method):
    output_directory = tmp_path / "output"
    output_directory.mkdir()
    with salience.open(path, embedder=None) as store:
        memory = store.remember("zebra diagnosis")
        command = [sys.executable, "-c", KILL_BEFORE_RENAME, path, method, output_directory / "a"]
        subprocess.run(command, check=False)
        [partial_path] = output_directory.glob(".*.partial")
        assert b"zebra" in partial_path.read_bytes()
        store.forget(memory.id)
    assert list(output_directory.glob(".*")) == []
    assert list(Path.home().rglob("*.path")) == []


def test_forget_keeps_partial_file_of_running_writer(store, tmp_path):
    with reserve_partial_path(tmp_path / "backup.db") as partial_path:
        partial_path.touch()
        store.forget(store.remember("A note").id)
        assert partial_path.exists()
    assert not partial_path.exists()
