"""Tests of `Git`, and of reading commits from real repositories."""

from datetime import UTC, datetime

import pytest

from salience.errors import RepositoryError
from salience.git.command import Git
from salience.git.history.commits import compute_patch_ids, list_commits, read_commits
from salience.git.history.mining import mine_commits
from tests.helpers.git_repository import Repo

LINES = "".join(f"line {number}\n" for number in range(30))


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "my project")


def read_history(git):
    return list(read_commits(git, list_commits(git)))


def test_list_tree_and_read_blobs_return_committed_files(repo):
    files = {"a b/é.txt": b"one\n", "data.bin": b"\0\xff\n" * 50_000, "empty": b""}
    repo.commit("Start", files)
    entries = repo.git.list_tree()
    assert {entry.path: entry.size for entry in entries} == {
        path: len(content) for path, content in files.items()
    }
    blobs = dict(repo.git.read_blobs(["0" * 40, *(entry.blob for entry in entries)]))
    assert {entry.path: blobs[entry.blob] for entry in entries} == files
    assert len(blobs) == 3


def test_read_blobs_can_close_early_without_deadlock(repo):
    repo.commit("Start", {"a": LINES})
    blobs = repo.git.read_blobs([repo.git.list_tree()[0].blob] * 50_000)
    assert next(blobs)[1] == LINES.encode()
    blobs.close()


def test_discover_finds_root_from_subdirectory_and_bare_clone(repo, tmp_path):
    repo.commit("Start", {"a/b/c.py": ""})
    assert Git.discover(repo.path / "a/b").path == repo.path.resolve()
    bare = Git.discover(repo.clone(tmp_path / "bare.git", "--bare").path)
    assert [commit.files for commit in mine_commits(bare, list_commits(bare))] == [("a/b/c.py",)]


def test_git_failure_raises_repository_error_with_cause(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    with pytest.raises(RepositoryError, match="not in a git repository"):
        Git.discover(tmp_path)
    with pytest.raises(RepositoryError, match="nowhere"):
        list_commits(repo.git, "nowhere")
    with pytest.raises(RepositoryError):
        list_commits(repo.git, "--all")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RepositoryError, match="Install git"):
        repo.git.resolve_commit()


def test_empty_repository_has_no_commits(repo):
    assert repo.git.resolve_commit() is None
    assert read_history(repo.git) == []
    assert compute_patch_ids(repo.git, []) == {}


def test_git_ignores_inherited_git_dir_variable(repo, tmp_path, monkeypatch):
    head = repo.commit("Ours")
    other = Repo(tmp_path / "other")
    other.commit("Theirs")
    monkeypatch.setenv("GIT_DIR", str(other.path / ".git"))
    assert repo.git.resolve_commit() == head


def test_git_config_does_not_alter_output_or_run_programs(repo, tmp_path):
    repo.commit("Start", {".gitattributes": "* diff=own\n", "é.py": LINES})
    repo.commit("Änderung", {"é.py": LINES + "@deprecated\n", "CHANGES.md": "It is gone.\n"})
    hashes = list_commits(repo.git)
    expected = list(mine_commits(repo.git, hashes)), compute_patch_ids(repo.git, hashes)
    program = f"touch '{tmp_path / 'ran'}'; true"
    for name in ("diff.external", "diff.own.textconv", "diff.own.command", "core.pager"):
        repo.run_git("config", name, program)
    for name in ("diff.noprefix", "core.quotePath", "log.showSignature"):
        repo.run_git("config", name, "true")
    repo.run_git("config", "color.ui", "always")
    repo.run_git("config", "i18n.logOutputEncoding", "ISO-8859-1")
    assert (list(mine_commits(repo.git, hashes)), compute_patch_ids(repo.git, hashes)) == expected
    assert "+@deprecated" in repo.git.run("show")
    assert not (tmp_path / "ran").exists()


def test_read_commits_returns_oldest_first_with_changes(repo):
    first = repo.commit("Start", {"old name.py": LINES, "gone.txt": "x"})
    changes = {"old name.py": None, ":new.py": LINES + "more\n", "gone.txt": None}
    second = repo.commit("Move it\n\n:Because.", changes)
    start, move = read_history(repo.git)
    assert (start.hash, start.parents, move.parents) == (first, (), (first,))
    assert (move.author, move.subject, move.body.strip()) == ("Test", "Move it", ":Because.")
    assert move.date == datetime.fromtimestamp(int(repo.run_git("log", "-1", "--format=%at")), UTC)
    assert {(change.status, change.old_path, change.path) for change in move.changes} == {
        ("R", "old name.py", ":new.py"),
        ("D", "gone.txt", "gone.txt"),
    }
    assert list_commits(repo.git, f"{first}..HEAD") == [second]


def test_mining_accepts_latin1_binary_files_and_empty_messages(repo):
    repo.run_git("config", "i18n.commitEncoding", "ISO-8859-1")
    repo.commit("Café".encode("latin-1"), {"a.py": b"# caf\xe9\n", "b.png": b"\0\1"})
    repo.commit("", {"late nul.txt": "x\n" * 5000 + "\0" + "0" * 40})
    repo.commit("Nothing")
    repo.commit("Warn", {"a.py": "@deprecated\n"})
    latin1, no_message, no_changes, deprecation = mine_commits(repo.git, list_commits(repo.git))
    assert (latin1.summary, no_changes.summary) == ("Café", "Nothing")
    assert no_message.summary == f"Commit {no_message.hash[:7]}"
    assert deprecation.triggers == ("deprecation",)


def test_submodule_is_a_changed_path_but_not_a_tree_entry(repo):
    head = repo.commit("Start", {"a.py": ""})
    repo.run_git("update-index", "--add", "--cacheinfo", f"160000,{head},package.json")
    repo.run_git("commit", "-m", "Add a submodule")
    assert [entry.path for entry in repo.git.list_tree()] == ["a.py"]
    (commit,) = mine_commits(repo.git, [repo.get_head()])
    assert commit.files == ("package.json",)


def test_shallow_boundary_commit_has_no_changes(repo, tmp_path):
    repo.commit("Start", {"requirements.txt": "flask\n"})
    repo.commit("Tidy", {"a.py": ""})
    repo.commit("Cache", {"requirements.txt": "flask\nredis\n"})
    git = repo.clone(tmp_path / "shallow", "--depth=2").git
    boundary, cache = mine_commits(git, list_commits(git))
    assert (boundary.text, boundary.files, boundary.is_decision) == ("Tidy", (), False)
    assert cache.summary == "Cache — adds redis"


def test_partial_clone_is_mined_without_fetching(repo, tmp_path):
    repo.commit("Start", {"requirements.txt": "flask\n", "a.py": LINES})
    repo.commit("Adopt Redis", {"requirements.txt": "redis\n", "a.py": None, "b.py": LINES + "x"})
    repo.run_git("config", "uploadpack.allowFilter", "true")
    clone = repo.clone(tmp_path / "partial", "--filter=blob:none")
    object_counts = clone.run_git("count-objects", "-v")
    assert list(mine_commits(clone.git, list_commits(clone.git)))[1].is_decision
    assert clone.run_git("count-objects", "-v") == object_counts


def test_patch_ids_are_stable_across_rebase_and_squash(repo):
    repo.commit("Start", {"a": LINES})
    repo.run_git("switch", "-c", "topic")
    one = repo.commit("One", {"a": LINES.replace("line 9\n", "nine\n")})
    two = repo.commit("Two", {"b.bin": b"\0two"})
    repo.run_git("switch", "main")
    nearby = repo.commit("Nearby", {"a": LINES.replace("line 7\n", "seven\n")})
    repo.run_git("merge", "--squash", "topic")
    squash = repo.commit("Both")
    empty = repo.commit("Nothing")
    repo.run_git("switch", "--detach", nearby)
    repo.run_git("cherry-pick", one)
    copy = repo.get_head()
    other = repo.commit("Two", {"b.bin": b"\0other"})

    ids = compute_patch_ids(repo.git, [one, two, empty, squash, copy, other])
    assert ids[one] == ids[copy] != ids[two] != ids[other]
    assert empty not in ids
    base = repo.git.resolve_commit(f"{one}^")
    assert compute_patch_ids(repo.git, [f"{two} {base}"]) == {two: ids[squash]}


def test_missing_blob_affects_only_its_own_commit(repo):
    repo.commit("Start", {"requirements.txt": "flask\n"})
    repo.commit("Data", {"data.txt": LINES})
    blob = repo.run_git("rev-parse", "HEAD:data.txt")
    repo.commit("Cache", {"requirements.txt": "flask\nredis\n"})
    (repo.path / ".git/objects" / blob[:2] / blob[2:]).rename(repo.path / "lost")
    summaries = [commit.summary for commit in mine_commits(repo.git, list_commits(repo.git))]
    assert summaries == ["Start — adds flask", "Data", "Cache — adds redis"]
