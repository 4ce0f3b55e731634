"""Tests of a store that tracks a repository: history, branches, rewrites, debt and staleness."""

import logging
from concurrent.futures import ThreadPoolExecutor

import pytest

import salience
from salience.git.code import staleness
from salience.git.command import Git
from salience.git.store_locator import locate_store
from salience.git.sync import debt, job
from salience.git.sync_state import SyncRecords, WorktreeState
from tests.helpers.fakes import Command, get_contents
from tests.helpers.git_repository import Repo

KAFKA_DECISION = "Use kafka instead of rabbitmq"


def create_manifest(python_version):
    return {"pyproject.toml": f'[project]\nname = "x"\nrequires-python = ">={python_version}"\n'}


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "my repo")
    repo.commit("Start", {"app.py": "def load_user():\n    pass\n"})
    return repo


@pytest.fixture
def tracking_store(repo, path, clock):
    with salience.open(path, embedder=None, clock=clock, directory=repo.path) as store:
        store.repository.init()
        yield store


def list_decisions(store, **filters):
    decisions = store.query(type="decision", **filters)
    return [memory.content.partition("\n")[0] for memory in decisions]


def get_ids(memories):
    return [memory.id for memory in memories]


def test_revert_reverses_decision_and_second_revert_restores_it(repo, tracking_store):
    commit = repo.commit(KAFKA_DECISION, {"broker.py": "a\n"})
    [memory] = tracking_store.query(type="decision")
    assert (memory.role, memory.tags) == ("system", {"git_commit": commit})
    repo.run_git("revert", "--no-edit", "HEAD")
    assert tracking_store.get(memory.id).status == "reversed"
    repo.run_git("revert", "--no-edit", "HEAD")
    assert list_decisions(tracking_store) == [KAFKA_DECISION]
    repo.run_git("checkout", "-q", "HEAD~1")
    assert list_decisions(tracking_store) == []


def test_later_minimum_version_supersedes_until_reverted(repo, tracking_store):
    repo.commit("Require Python 3.9", create_manifest("3.9"))
    repo.commit("Require Python 3.11", create_manifest("3.11"))
    assert ["3.11" in text for text in list_decisions(tracking_store)] == [True]
    assert get_contents(tracking_store.query(type="convention")) == ["Stack: Python >=3.11."]
    repo.run_git("revert", "--no-edit", "HEAD")
    assert ["3.11" in text for text in list_decisions(tracking_store)] == [False]
    assert get_contents(tracking_store.query(type="convention")) == ["Stack: Python >=3.9."]


def test_each_worktree_sees_only_reachable_memories(repo, open_store, tmp_path):
    repo.commit("Note it", {"a.py": "# TODO: retry\n"})
    main = open_store(directory=repo.path)
    main.repository.init()
    repo.run_git("worktree", "add", "-q", "-b", "feature", str(tmp_path / "feature"))
    Repo(tmp_path / "feature", create=False).commit(KAFKA_DECISION, {"a.py": "x = 1\n"})
    feature = open_store(directory=tmp_path / "feature")
    note = feature.remember("Brokers need TLS")
    assert (list_decisions(feature), feature.count(type="debt")) == ([KAFKA_DECISION], 0)
    assert (list_decisions(main), main.count(type="debt")) == ([], 1)
    assert list_decisions(open_store(directory=tmp_path)) == []
    assert (feature.get_status().on_branch, main.get(note.id).unmerged) == (2, True)
    repo.run_git("merge", "-q", "feature")
    assert (list_decisions(main), main.count(type="debt")) == ([KAFKA_DECISION], 0)
    assert not main.get(note.id).unmerged


REWRITE_COMMANDS = {
    "amend": ["commit --amend --allow-empty --no-edit"],
    "rebase": ["rebase main"],
    "cherry-pick": ["checkout main", "cherry-pick feature~1", "merge feature"],
    "squash": ["checkout main", "merge --squash feature", "commit -m Done", "branch -D feature"],
}


@pytest.mark.parametrize("action", ["edit", "reverse", "forget"])
@pytest.mark.parametrize("rewrite", REWRITE_COMMANDS)
def test_rewrite_keeps_one_copy_with_user_changes(repo, tracking_store, rewrite, action):
    repo.commit("Elsewhere", {"other.py": "x\n"})
    repo.run_git("checkout", "-qb", "feature", "HEAD~1")
    repo.commit(KAFKA_DECISION, {"broker.py": "a\n"})
    [original] = tracking_store.query(type="decision")
    if rewrite != "amend":
        repo.commit("Tidy", {"tidy.py": "b\n"})
    if action == "edit":
        tracking_store.update(original.id, content="Kafka, for replay", pinned=True)
    else:
        getattr(tracking_store, action)(original.id)
    for command in REWRITE_COMMANDS[rewrite]:
        repo.run_git(*command.split())
    for _ in "after an incremental sync", "after a full sync":
        decisions = tracking_store.query(type="decision")
        actual = [(memory.content, memory.pinned, memory.mined) for memory in decisions]
        assert actual == [("Kafka, for replay", True, True)] * (action == "edit")
        assert tracking_store.count(type="decision", status="reversed") == (action == "reverse")
        tracking_store.repository.sync()


def test_pinned_memory_is_detached_from_unreachable_commit(repo, tracking_store):
    repo.commit(KAFKA_DECISION, {"broker.py": "a\n"})
    tracking_store.update(tracking_store.query(type="decision")[0].id, pinned=True)
    repo.run_git("reset", "--hard", "HEAD~1")
    assert list_decisions(tracking_store, role="user", pinned=True) == [KAFKA_DECISION]


def test_debt_tracks_moved_comment_and_resolves_on_deletion(repo, tracking_store):
    repo.commit("Add", {"a b.py": "todo = 1\n# FIXME: leaks\n"})
    [original] = tracking_store.query(type="debt")
    repo.commit("Move", {"a b.py": None, "c.py": "\n\n# FIXME: leaks\n"})
    [moved] = tracking_store.query(type="debt")
    assert (moved.id, moved.files, moved.metadata["line"]) == (original.id, ("c.py",), 3)
    repo.commit("Fix", {"c.py": "\n"})
    assert tracking_store.query(type="debt") == []
    repo.run_git("commit", "--amend", "-m", "Fix the leak")
    assert tracking_store.query(type="debt") == []


def test_debt_location_is_per_worktree(repo, open_store, tmp_path):
    def list_locations(store):
        debts = store.query(type="debt")
        return [(memory.id, *memory.files, memory.metadata["line"]) for memory in debts]

    repo.commit("Note it", {"a.py": "# TODO: retry\n"})
    main = open_store(directory=repo.path)
    main.repository.init()
    [(debt_id, *_)] = list_locations(main)
    repo.run_git("worktree", "add", "-q", "-b", "feature", str(tmp_path / "feature"))
    feature_worktree = Repo(tmp_path / "feature", create=False)
    feature_worktree.commit("Move it", {"a.py": None, "b.py": "\n\n# TODO: retry\n"})
    feature = open_store(directory=feature_worktree.path)
    assert list_locations(feature) == [(debt_id, "b.py", 3)]
    outside = open_store(directory=tmp_path)
    assert list_locations(main) == list_locations(outside) == [(debt_id, "a.py", 1)]
    repo.commit("Retry", {"a.py": "\n"})
    assert (list_locations(main), list_locations(feature)) == ([], [(debt_id, "b.py", 3)])


def test_traced_debt_origins_match_blame(repo, open_store, monkeypatch):
    def generate_code(prefix):
        return "".join(f"{prefix}_{index} = {index}\n" for index in range(9))

    comment = "# TODO: same\n"
    first = repo.commit(
        "One", {"a.py": comment + generate_code("a"), "é b.py": "# FIXME: b\n" + generate_code("b")}
    )
    second = repo.commit("Two", {"c.py": comment + generate_code("c"), "gone.py": "# HACK: back\n"})
    repo.commit(
        "Move", {"a.py": None, "d/a.py": f"  {comment}{generate_code('a')}", "gone.py": "\n"}
    )
    last = repo.commit("Again", {"gone.py": "# HACK: back\n"})
    monkeypatch.setattr(debt, "_MAX_BLAMED_FILES", 0)
    monkeypatch.setattr(debt, "blame_lines", lambda git, head, path, lines: dict.fromkeys(lines))
    store = open_store(directory=repo.path)
    store.repository.init()
    origins = {memory.files[0]: memory.tags["git_commit"] for memory in store.query(type="debt")}
    assert origins == {"d/a.py": first, "é b.py": first, "c.py": second, "gone.py": last}


def test_path_history_has_only_previous_names_of_same_file(repo, tracking_store):
    note = tracking_store.remember("Mind the cache in app.py")
    for old_path, new_path in ("app.py", "users.py"), ("users.py", "people.py"):
        repo.run_git("mv", old_path, new_path)
        repo.commit(f"Call it {new_path}")
    repo.commit("Add an unrelated file", {"other.py": "x = 1\n"})
    repo.run_git("mv", "other.py", "app.py")
    repo.commit("Reuse the name")
    scope = tracking_store._scope
    paths = scope.workspace.get_path_history(scope, ["people.py"])
    assert paths == ["people.py", "users.py", "app.py"]
    assert note.id in get_ids(tracking_store.repository.find_path_memories("people.py"))
    repo.run_git("checkout", "-q", "HEAD~3")
    assert scope.workspace.get_path_history(scope, ["people.py"]) == ["people.py"]


def test_staleness_is_cached_until_cited_code_changes(repo, tracking_store, monkeypatch):
    repository = tracking_store.repository
    functions = [f"def step_{index}():\n    pass\n" for index in range(20)]
    repo.commit("Steps", {"steps.py": "".join(functions), "old.py": "x = 1\n"})
    tracking_store.remember_many({"content": f"`step_{index}` needs old.py"} for index in range(20))
    repo.commit("Drop", {"steps.py": "".join(functions[1:]), "old.py": None})
    stale_names = {memory.stale for memory in repository.find_stale_memories()}
    assert sorted(stale_names) == [("old.py",), ("step_0", "old.py")]
    with monkeypatch.context() as patch:
        patch.delattr(staleness, "check_citations")
        repo.commit("Elsewhere", {"app.py": "y = 2\n"})
        assert len(repository.find_stale_memories()) == 20
    repo.commit("Back", {"steps.py": "".join(functions), "old.py": "x = 1\n"})
    assert repository.find_stale_memories() == []


def test_deprecated_adr_is_retired(repo, tracking_store):
    template = "# 1. Use Kafka\n\n## Status\n\n{}\n\n## Decision\n\nEvents go to Kafka.\n"
    repo.commit("ADR: kafka", {"docs/adr/0001.md": template.format("Accepted")})
    assert list_decisions(tracking_store) == ["Use Kafka: Events go to Kafka."]
    repo.commit("Retire it", {"docs/adr/0001.md": template.format("Deprecated")})
    tracking_store.repository.sync()
    assert list_decisions(tracking_store) == []


def test_deleted_symbol_is_stale_but_renamed_file_is_not(repo, tracking_store):
    repository = tracking_store.repository
    note = tracking_store.remember("`load_user` caches", files=["app.py"])
    repo.run_git("mv", "app.py", "users.py")
    repo.commit("Rename")
    assert tracking_store.get(note.id).files == ("users.py",)
    assert repository.find_stale_memories() == []
    assert note.id in get_ids(repository.find_path_memories("users.py"))
    repo.commit("Rewrite", {"users.py": "def find_user():\n    pass\n"})
    assert [memory.stale for memory in repository.find_stale_memories()] == [("load_user",)]
    assert "stale" in tracking_store.context().text


def test_clones_sharing_a_store_see_only_their_own_history(repo, open_store, tmp_path):
    ann_clone = repo.clone(tmp_path / "ann")
    bob_clone = repo.clone(tmp_path / "bob")
    ann = open_store(directory=ann_clone.path)
    bob = open_store(directory=bob_clone.path)
    with ThreadPoolExecutor() as executor:
        reports = executor.map(lambda store: store.repository.init(), [ann, bob])
        assert sum(report.commits for report in reports) == 1
    ann_clone.commit(KAFKA_DECISION, {"broker.py": "a\n"})
    ann.update(ann.query(type="decision")[0].id, pinned=True)
    bob_clone.commit("Other work", {"b.py": "b\n"})
    assert (list_decisions(bob), bob.count(type="commit")) == ([], 2)
    bob_clone.run_git("pull", "-q", "--no-rebase", str(ann_clone.path), "main")
    assert list_decisions(bob) == list_decisions(ann) == [KAFKA_DECISION]


def test_unrelated_repository_is_not_mined(tracking_store, path, tmp_path):
    other = Repo(tmp_path / "other")
    other.commit(KAFKA_DECISION, {"broker.py": "a\n"})
    with salience.open(path, embedder=None, directory=other.path) as store:
        assert (list_decisions(store), store.remember("A note").basis) == ([], None)
        with pytest.raises(salience.RepositoryError, match="another repository"):
            store.repository.init()


def test_sync_skips_busy_store_and_unchanged_head(repo, tracking_store, monkeypatch):
    scope = tracking_store._scope
    repo.commit(KAFKA_DECISION, {"broker.py": "a\n"})
    with scope.backend.write("default"), ThreadPoolExecutor() as executor:
        assert executor.submit(list_decisions, tracking_store).result() == []
    tracking_store.repository.sync()
    repo.run_git("pack-refs", "--all")
    monkeypatch.delattr(Git, "_start_process")
    scope.workspace.clear_cache()
    assert list_decisions(tracking_store) == [KAFKA_DECISION]


def test_usage_flush_cannot_start_during_a_sync(repo, tracking_store, monkeypatch):
    lock = tracking_store._scope.usage._flush_lock._lock
    run_sync = job._run_sync

    def run_sync_if_flush_is_blocked(*args):
        with ThreadPoolExecutor() as executor:
            assert not executor.submit(lock.acquire, blocking=False).result()
        return run_sync(*args)

    monkeypatch.setattr(job, "_run_sync", run_sync_if_flush_is_blocked)
    repo.commit(KAFKA_DECISION, {"broker.py": "a\n"})
    assert list_decisions(tracking_store) == [KAFKA_DECISION]


def test_interrupted_init_resumes(repo, open_store, monkeypatch):
    def raise_interrupt(done_count, total_count):
        raise KeyboardInterrupt

    repo.commit(KAFKA_DECISION, {"broker.py": "a\n"})
    monkeypatch.setattr(job, "_MIN_BATCH_SIZE", 1)
    store = open_store(directory=repo.path)
    with pytest.raises(KeyboardInterrupt):
        store.repository.init(progress=raise_interrupt)
    assert (store.repository.init().commits, len(store)) == (1, 2)


@pytest.mark.parametrize("clone_option", ["--bare", "--depth=1", "--filter=blob:none"])
def test_init_mines_bare_shallow_and_partial_clones(repo, path, tmp_path, clone_option):
    repo.run_git("config", "uploadpack.allowFilter", "true")
    repo.run_git("update-index", "--add", "--cacheinfo", f"160000,{repo.get_head()},sub")
    repo.run_git("commit", "-m", "Add a submodule")
    files = {f"gen/{index}.py": "x\n" for index in range(300)} | {"é ü.py": b"# TODO: caf\xe9\n"}
    repo.commit(b"Caf\xe9", files | {"logo.bin": b"\0TODO: no"})
    repo.commit(KAFKA_DECISION, {"broker.py": "a\n"})
    clone = repo.clone(tmp_path / "clone", clone_option)
    with salience.open(path, embedder=None, directory=clone.path) as store:
        assert store.repository.init().mined["debt"] == 1
        assert any(KAFKA_DECISION in text for text in list_decisions(store))


def test_empty_repository_is_tracked_from_first_commit(path, tmp_path):
    repo = Repo(tmp_path / "empty")
    with salience.open(path, embedder=None, directory=repo.path) as store:
        assert store.repository.init().head is None
        repo.commit(KAFKA_DECISION, {"broker.py": "a\n"})
        assert list_decisions(store) == [KAFKA_DECISION]


def test_settings_set_budget_and_ignored_paths(repo, tracking_store):
    settings = {".salience.toml": 'ignore = ["old/"]\nbudget = 200\n'}
    repo.commit("Set up", settings | {"old/a.py": "# TODO: x\n"})
    assert tracking_store._scope.get_view().checkout.budget == 200
    assert tracking_store.count(type="debt") == 0


def test_reading_settings_does_not_run_git_or_write(repo, tracking_store, monkeypatch):
    repo.commit("Set up", {".salience.toml": "budget = 200\n[weights]\nbeta = 0.25\n"})
    monkeypatch.delattr(Git, "_start_process")
    monkeypatch.setattr(tracking_store._scope.backend, "write", None)
    assert tracking_store.default_budget == 200
    assert tracking_store.default_weights.beta == 0.25
    assert tracking_store.repository.is_tracked()


def test_settings_apply_only_after_init(repo, open_store):
    repo.commit("Set up", {".salience.toml": "budget = 200\n"})
    store = open_store(directory=repo.path)
    assert store.repository.needs_init()
    assert store.default_budget != 200
    store.repository.init()
    assert not store.repository.needs_init()
    assert store.default_budget == 200


def test_invalid_settings_pause_mining_and_warn_once(repo, tracking_store, caplog):
    expected_budget = tracking_store.default_budget
    repo.commit(KAFKA_DECISION, {"broker.py": "a\n", ".salience.toml": "budget = 1\n"})
    with caplog.at_level(logging.WARNING):
        assert tracking_store.default_budget == expected_budget
        assert list_decisions(tracking_store) == []
    assert caplog.text.count("Mining is paused") == 1


def test_worktree_state_is_stored_under_released_field_names(tracking_store):
    state = WorktreeState("h", "b", 1, ["x"], "d", ["p"], "c", {"v": 2}, 3, {"id": ["a.py", 4]})
    with tracking_store._scope.backend.write("default") as table:
        records = SyncRecords(table)
        records.save_worktree_state("key", state)
        assert records.get_worktree_state("key") == state
        assert table.get_records("git.outlook", ["key"])["key"] == {
            "head": "h",
            "branch": "b",
            "serial": 1,
            "hidden": ["x"],
            "terms": "d",
            "unread": ["p"],
            "surveyed": "c",
            "votes": {"v": 2},
            "drift": 3,
            "places": {"id": ["a.py", 4]},
            "review": None,
        }


def test_repository_commands_share_one_store_across_clones(repo, tmp_path):
    cli = Command(SALIENCE_EMBEDDER="none")
    assert "not in a git repository" in cli.run_failing("init")
    repo.commit(KAFKA_DECISION, {"broker.py": "# TODO: retry\n"})
    first_clone = repo.clone(tmp_path / "one").path
    second_clone = repo.clone(tmp_path / "two").path
    cli("remember", "A private note", cwd=first_clone)
    assert "run `salience init`" in cli("debt", "list", cwd=first_clone).stderr
    cli("remember", "Ship on Mondays", "--tag", "publish:yes", cwd=first_clone)
    assert cli.run_json("init", cwd=second_clone)["commits"] == 2
    assert len(cli.run_json("memory", "list", "--type", "note", cwd=second_clone)) == 2
    assert KAFKA_DECISION in cli("why", "broker.py", cwd=second_clone).stdout
    assert cli("decisions", cwd=second_clone).stdout.endswith(f"{KAFKA_DECISION}\n")
    assert cli("conventions", cwd=second_clone).stderr == "No conventions.\n"
    assert "broker.py:1" in cli("debt", "list", cwd=second_clone).stdout
    debt_id = cli("debt", "add", "Slow", cwd=second_clone).stdout.strip()
    cli("debt", "resolve", debt_id, cwd=second_clone)
    assert cli.run_json("debt", "report", cwd=second_clone)["open"] == 1
    cli("generate", "agents-md", cwd=second_clone)
    text = (second_clone / "AGENTS.md").read_text()
    assert KAFKA_DECISION in text
    assert "Mondays" in text
    assert "private" not in text

    store_option = ("--store", tmp_path / "copy.db")
    (tmp_path / "all.jsonl").write_text(cli("export", cwd=second_clone).stdout)
    cli("import", tmp_path / "all.jsonl", *store_option)
    report = cli.run_json("init", *store_option, cwd=second_clone)
    assert report["mined"] == {"commit": 1, "debt": 1, "decision": 1}


def test_equivalent_remote_urls_locate_same_store(repo):
    def locate_by_remote(url):
        repo.run_git("config", "remote.origin.url", url)
        return locate_store(directory=repo.path)

    expected = locate_by_remote("https://example.com/team/app")
    for url in "git@example.com:team/app.git", "ssh://me:pw@Example.com:22/team/app.git/":
        assert locate_by_remote(url) == expected
    assert locate_by_remote("https://example.com/other/app") != expected


def test_default_store_is_unchanged_after_repository_moves(repo, tmp_path):
    with salience.open(embedder=None, directory=repo.path) as store:
        store.remember("Before init")
    new_root = repo.path.rename(tmp_path / "moved")
    (new_root / "deep").mkdir()
    location = locate_store(directory=new_root / "deep")
    with salience.open(location, embedder=None, directory=new_root) as store:
        assert get_contents(store.query()) == ["Before init"]
        assert store.get_status().branch == "main"
