"""Each project gets its own store and namespace, and each branch's notes are labelled."""

import json
import os
import shutil
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import salience
from salience.errors import PassphraseError
from salience.factory import StoreConfig
from salience.git.worktree import Worktree
from salience.mcp.store_provider import StoreProvider
from tests.helpers.fakes import Command, get_contents
from tests.helpers.git_repository import Repo

GIT_BIN = os.environ.get("SALIENCE_TEST_GIT_BIN")

run_cli = Command(SALIENCE_EMBEDDER="none")


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "starter")
    repo.commit("Initial commit")
    return repo


@pytest.fixture
def reftable_clone(repo, tmp_path, monkeypatch):
    """A reftable clone whose default branch is `trunk`. It needs git 2.45."""
    if GIT_BIN:
        monkeypatch.setenv("PATH", GIT_BIN, prepend=os.pathsep)
    version = tuple(map(int, repo.run_git("version").split()[2].split(".")[:2]))
    if version < (2, 45) and not os.environ.get("CI_REQUIRE_ALL"):
        pytest.skip("Set SALIENCE_TEST_GIT_BIN to a directory with git 2.45 or later")
    repo.run_git("branch", "-m", "trunk")
    return repo.clone(tmp_path / "reftable", "--ref-format=reftable")


def open_store(repo, location=None):
    return salience.open(location, embedder=None, directory=repo.path)


def remember(repo, content):
    with open_store(repo) as store:
        return store.remember(content)


def list_notes(repo):
    with open_store(repo) as store:
        return get_contents(store.query(type="note"))


def run_start_hook(directory, **env):
    event = {"hook_event_name": "SessionStart", "source": "startup", "cwd": str(directory)}
    return run_cli("hook", input=json.dumps(event), **env).stdout


def provide_store(directory):
    return closing(StoreProvider(StoreConfig(embedder="none"), directory))


def test_init_namespace_applies_to_every_interface_and_later_clone(
    repo, location, tmp_path, monkeypatch
):
    monkeypatch.setenv("PGPASSWORD", urlsplit(str(location)).password or "")
    with salience.open(location, embedder=None) as store:
        store.remember("Another project's note")
    clone = repo.clone(tmp_path / "shop")
    run_cli("init", "--default", "--store", location, "--namespace", "shop", cwd=clone.path)
    run_cli("remember", "A shop note", cwd=clone.path)

    assert list_notes(clone) == ["A shop note"]
    assert "A shop note" in run_start_hook(clone.path)
    with provide_store(clone.path) as provider:
        assert provider.get_read_store().namespace == "shop"
    with salience.open(embedder=None, directory=clone.path, namespace="default") as store:
        assert get_contents(store.query()) == ["Another project's note"]
    with open_store(clone, tmp_path / "other.db") as store:
        assert store.namespace == "default"
    later_clone = repo.clone(tmp_path / "later")
    for _ in range(2):  # the first open writes the clone's own pointer
        assert list_notes(later_clone) == ["A shop note"]


def test_running_server_follows_init_namespace(repo):
    with provide_store(repo.path) as provider:
        assert provider.get_write_store().namespace == "default"
        run_cli("init", "--namespace", "shop", cwd=repo.path)
        assert provider.get_write_store().namespace == "shop"


@pytest.mark.parametrize("is_used_afterwards", [False, True])
@pytest.mark.parametrize(
    "command", ["set-url origin ../alder.git", "remove origin", "rename origin template"]
)
def test_new_clone_of_starter_has_own_store(repo, tmp_path, command, is_used_afterwards):
    first = repo.clone(tmp_path / "first")
    remember(first, "For the Alder bakery")
    first.run_git("remote", *command.split())
    if is_used_afterwards:
        assert list_notes(first) == ["For the Alder bakery"]
        shutil.rmtree(first.path)
    second = repo.clone(tmp_path / "second")
    assert list_notes(second) == []
    remember(second, "For the Birch bakery")
    if not is_used_afterwards:
        assert list_notes(first) == ["For the Alder bakery"]


def test_new_clone_of_starter_has_own_store_after_git_directory_is_replaced(repo, tmp_path):
    first = repo.clone(tmp_path / "first")
    remember(first, "For the Alder bakery")
    shutil.rmtree(first.path / ".git")
    Repo(first.path)
    assert list_notes(repo.clone(tmp_path / "second")) == []


def test_store_follows_clone_to_new_remote(repo, tmp_path):
    alder = repo.clone(tmp_path / "alder")
    first = repo.clone(tmp_path / "first")
    first_note = remember(first, "For the Alder bakery")
    first.run_git("remote", "set-url", "origin", str(alder.path))
    list_notes(first)
    shutil.rmtree(first.path)
    assert list_notes(alder.clone(tmp_path / "second")) == [first_note.content]


def test_hook_names_the_project_only_for_its_own_store(repo, tmp_path):
    shared = {"SALIENCE_STORE": str(tmp_path / "shared.db")}
    run_cli("remember", "A personal note")
    run_cli("remember", "A shared note", **shared)
    remember(repo, "A project note")
    assert "this project's" in run_start_hook(repo.path)
    for output in run_start_hook(tmp_path), run_start_hook(repo.path, **shared):
        assert "may be about another project" in output
        assert "this project's" not in output


@pytest.mark.parametrize("source", ["setup", "project setup", "hook"])
def test_server_without_key_file_variable_creates_encrypted_store(repo, tmp_path, source):
    key_file = tmp_path / "key"
    key_file.write_text("correct horse")
    if source == "hook":
        run_start_hook(repo.path, SALIENCE_KEY_FILE=str(key_file))
    else:
        options = ["--project"] if source == "project setup" else []
        run_cli("setup", "gemini", *options, cwd=repo.path, SALIENCE_KEY_FILE=str(key_file))
    for content in "Written at creation", "Written after reopening":
        with provide_store(repo.path) as provider:
            provider.get_write_store().remember(content)

    with pytest.raises(PassphraseError):
        open_store(repo)
    with salience.open(embedder=None, directory=repo.path, passphrase="correct horse") as store:
        assert len(store) == 2
    for path in *Path.home().rglob("*"), *repo.path.rglob("*"):
        assert path.is_dir() or b"correct horse" not in path.read_bytes()


def test_saved_key_file_does_not_apply_to_existing_plain_store(repo, tmp_path):
    remember(repo, "Plain")
    run_cli("setup", "gemini", SALIENCE_KEY_FILE=str(tmp_path / "key"))
    with provide_store(repo.path) as provider:
        assert len(provider.get_read_store()) == 1


def test_codex_forwards_postgres_password_by_name():
    run_cli("setup", "codex", PGPASSWORD="hunter2")
    text = (Path.home() / ".codex/config.toml").read_text()
    assert '"PGPASSWORD"' in text
    assert "hunter2" not in text


def test_note_before_first_commit_of_branch_is_labelled_until_merge(repo):
    def is_labelled_on_main():
        repo.run_git("switch", "main")
        with open_store(repo) as store:
            return "(on branch broker)" in store.context().text

    repo.run_git("switch", "-c", "broker")
    remember(repo, "Events go through Kafka")
    assert is_labelled_on_main()
    repo.run_git("switch", "broker")
    repo.commit("Work in progress", {"change.txt": "work\n"})
    assert is_labelled_on_main()
    repo.run_git("merge", "broker")
    assert not is_labelled_on_main()


def test_reftable_clone_has_default_branch(reftable_clone):
    worktree = Worktree.find(reftable_clone.path)
    assert worktree.is_default_branch("trunk")
    assert not worktree.is_default_branch("feature")


@pytest.mark.parametrize("repo_fixture", ["repo", "reftable_clone"])
def test_status_works_without_git(repo_fixture, request, monkeypatch):
    repo = request.getfixturevalue(repo_fixture)
    with open_store(repo) as store:
        store.repository.init()
        store.remember("A note")
    monkeypatch.setenv("PATH", "")
    with open_store(repo) as store:
        assert store.get_status().types == {"commit": 1, "note": 1}


def test_root_entry_starting_with_two_dots_is_inside_worktree(repo):
    worktree = Worktree.find(repo.path)
    assert worktree.get_relative_path(str(repo.path / "..data/a.txt")) == "..data/a.txt"
    for outside_path in str(repo.path.parent), str(repo.path.parent / "a.txt"):
        assert worktree.get_relative_path(outside_path) == outside_path
