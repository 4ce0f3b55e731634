"""The check of mined decisions against HEAD, and the briefing that results from it."""

import json

import pytest

import salience
from salience.git import sync_state
from salience.git.sync import context as sync_context
from salience.git.sync import decisions
from salience.models.commit_text import parse_commit_text
from salience.search.neighbours import score_link
from tests.helpers.git_repository import Repo

DEPRECATED_FUNCTION = """\
def load_user():
    warn("load_user is deprecated, use fetch_user", DeprecationWarning)
"""
RULE = "Never edit generated files by hand."


def create_package(manager="pnpm@8.0.0", **dependencies):
    return {"package.json": json.dumps({"packageManager": manager, "dependencies": dependencies})}


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "repo")
    repo.commit("Start", {"app.py": "def load_user():\n    pass\n", **create_package(moment="2")})
    return repo


@pytest.fixture
def tracking_store(repo, path, clock):
    with salience.open(path, embedder=None, clock=clock, directory=repo.path) as store:
        store.repository.init()
        yield store


def get_decision(store, commit):
    [memory] = store.query(type="decision", tags={"git_commit": commit})
    return memory


def generate_block(repo, store):
    store.repository.update_agents_file("AGENTS.md")
    text = (repo.path / "AGENTS.md").read_text()
    (repo.path / "AGENTS.md").unlink()
    return text


@pytest.mark.parametrize(
    ("subject", "files", "later_files", "expected"),
    [
        (
            "Migrate to pnpm version 9",
            create_package("pnpm@9.0.0", moment="2"),
            create_package("pnpm@12.0.0", moment="2"),
            ("pnpm 9",),
        ),
        (
            "Deprecate load_user",
            {"app.py": DEPRECATED_FUNCTION},
            {"app.py": "def fetch_user():\n    pass\n"},
            ("load_user", "the deprecation"),
        ),
        (
            "Deprecate load_user",
            {"app.py": "@deprecated\ndef load_user():\n    pass\n"},
            {"app.py": ""},
            ("load_user",),
        ),
        (
            "Use UserCache instead of a dictionary, by default",
            {"app.py": "class UserCache:\n    pass\n"},
            {"app.py": "cache = {}\n"},
            ("UserCache",),
        ),
        (
            "Replace moment with dayjs",
            create_package(dayjs="1"),
            create_package(dayjs="1", moment="2"),
            ("the removal of moment",),
        ),
    ],
)
def test_contradicted_decision_is_marked_and_leaves_briefing(
    repo, tracking_store, subject, files, later_files, expected
):
    commit = repo.commit(subject, files)
    assert get_decision(tracking_store, commit).stale == ()
    assert subject in tracking_store.context().text
    assert subject in generate_block(repo, tracking_store)

    repo.commit("Tidy", later_files)
    assert subject not in tracking_store.context().text
    assert subject not in generate_block(repo, tracking_store)
    hits = [hit.memory for hit in tracking_store.recall(subject) if hit.memory.anchor == commit]
    assert [memory.stale for memory in hits] == [expected]

    repo.run_git("checkout", "-q", commit)
    assert subject in tracking_store.context().text


def test_decision_holds_after_its_code_moves(repo, tracking_store):
    commit = repo.commit("Deprecate load_user", {"app.py": DEPRECATED_FUNCTION})
    repo.commit("Tidy", {"app.py": None, "users.py": DEPRECATED_FUNCTION.replace('"', "'")})
    assert get_decision(tracking_store, commit).stale == ()


def test_tool_replacement_leaves_briefing_when_its_script_is_rewritten(repo, tracking_store):
    def create_scripts(build, **tools):
        document = {"scripts": {"build": build}, "devDependencies": tools}
        return {"package.json": json.dumps(document, indent=2)}

    repo.commit("Add a build", create_scripts("tsx ./build.ts", tsx="4"))
    repo.commit("Replace tsx with bun", create_scripts("bun run ./scripts/build.ts"))
    assert "with bun" in tracking_store.context().text
    repo.commit("Tidy", create_scripts("node ./scripts/build.ts"))
    assert "with bun" not in tracking_store.context().text


def test_decision_leaves_briefing_when_later_subject_rejects_its_choice(repo, tracking_store):
    repo.commit("Use kafka instead of rabbitmq", {"broker.py": "a\n"})
    repo.commit("Migrate the queue from kafka to nats", {"queue.py": "b\n"})
    text = tracking_store.context().text
    assert "to nats" in text
    assert "rabbitmq" not in text


def test_briefing_has_at_most_eight_decisions_and_none_that_is_vague(repo, tracking_store):
    for index in range(10):
        repo.commit(f"Decision: shard table {index}", {f"shard{index}.py": "pass\n"})
    repo.commit("Remove deprecated code", {"app.py": ""})
    tracking_store.repository.sync()
    text = tracking_store.context().text
    assert text.count("shard table") == 8
    assert "deprecated" not in text


def test_briefing_gives_reason_without_search_terms(repo, tracking_store):
    message = (
        "Replace moment with dayjs\n\nSee the thread. It is unmaintained and doubles the bundle."
    )
    repo.commit(message, create_package(dayjs="1"))
    expected = "Replace moment with dayjs. It is unmaintained and doubles the bundle.\n"
    assert expected in f"{tracking_store.context().text}\n"


def test_old_debt_is_served_only_with_its_file(repo, tracking_store):
    repo.commit("Add a cache", {"cache.py": "# FIXME: evict entries\n"})
    for index in range(9):
        repo.commit(f"Decision: shard table {index}", {f"shard{index}.py": "pass\n"})
    tracking_store.repository.sync()
    assert "evict" not in tracking_store.context().text
    assert "evict" in tracking_store.context(files="cache.py").text


def test_commit_text_excludes_search_terms():
    text = parse_commit_text(
        "Use a — adds a\nAdds a (tool).\nFiles: a.py\nIt is now a comment, not a reason."
    )
    assert text == ("Use a — adds a", "Adds a (tool).", "")


def test_rule_follows_edits_to_its_file(repo, tracking_store):
    repo.commit("Add a guide", {"docs/CONTRIBUTING.md": RULE})
    assert f'docs/CONTRIBUTING.md says: "{RULE}"' in tracking_store.context().text
    repo.commit("Reword", {"docs/CONTRIBUTING.md": "Be kind."})
    assert RULE not in tracking_store.context().text


def test_package_rule_is_served_only_with_its_files(repo, tracking_store):
    repo.commit("Add a guide", {"web/CONTRIBUTING.md": RULE})
    assert RULE not in tracking_store.context().text
    assert RULE not in tracking_store.context(files="website/a.js").text
    assert RULE in tracking_store.context(files="web/a.js").text


def test_store_from_earlier_analysis_is_reviewed_across_time_limited_syncs(repo, path, monkeypatch):
    deprecation = repo.commit("Deprecate load_user", {"app.py": DEPRECATED_FUNCTION})
    repo.commit("Replace moment with dayjs", {"app.py": "", **create_package(dayjs="1")})
    with monkeypatch.context() as patch:
        patch.setattr(sync_state, "_ANALYSIS_VERSION", "1")
        patch.setattr(
            "salience.git.sync.code_scan.review_decisions", lambda *_: sync_state.DecisionReview()
        )
        with salience.open(path, embedder=None, directory=repo.path) as store:
            store.repository.init()
    monkeypatch.setattr(sync_context, "INCREMENTAL_SYNC_SECS", 0)
    monkeypatch.setattr(decisions, "_BATCH_SIZE", 1)
    marks = []
    for _ in range(3):
        with salience.open(path, embedder=None, directory=repo.path) as store:
            marks.append(get_decision(store, deprecation).stale)
    assert marks[0] == ()
    assert marks[-1] == ("load_user", "the deprecation")


def test_path_memories_lead_with_recent_history(repo, tracking_store):
    repo.commit("Use kafka instead of rabbitmq", {"broker.py": "a\n"})
    repo.clock += 3 * 365 * 86400
    repo.commit("Fix the broker's timeout", {"broker.py": "b\n"})
    memories = tracking_store.repository.find_path_memories("broker.py")
    assert [memory.type for memory in memories] == ["commit", "decision"]


def test_static_import_is_named_by_its_member(repo, tracking_store):
    paths = [f"src/A{index}.java" for index in range(5)]
    repo.commit("Add classes", dict.fromkeys(paths, "class A {}\n"))
    commit = repo.commit(
        "Tidy", dict.fromkeys(paths, "import static org.a.Truth.that;\nclass A {}\n")
    )
    [memory] = tracking_store.query(type=["commit", "decision"], tags={"git_commit": commit})
    assert "Imports org.a.Truth.that in 5 files" in memory.content


def test_session_start_omits_what_client_has_loaded(repo, tracking_store, cli):
    repo.commit("Add guides", {"CONTRIBUTING.md": RULE, "AGENTS.md": RULE})
    tracking_store.repository.sync()

    def start_session(client):
        event = {"session_id": client, "cwd": str(repo.path), "hook_event_name": "SessionStart"}
        return cli("hook", "--client", client, input=json.dumps(event)).stdout

    assert RULE in start_session("gemini")
    response = start_session("claude-code")
    assert "Stack" in response
    assert RULE not in response


def test_stated_memories_are_those_in_loaded_instruction_file(repo, tracking_store):
    repo.commit("Add a guide", {"CONTRIBUTING.md": RULE})
    find_stated_memories = tracking_store.repository.find_stated_memories
    repo.write_files({"AGENTS.md": f"- **{RULE}**", "CLAUDE.md": "Be brief."})
    assert find_stated_memories("CLAUDE.md", "AGENTS.md") == []
    repo.write_files({"CLAUDE.md": "@AGENTS.md"})
    [memory] = find_stated_memories("CLAUDE.md", "AGENTS.md")
    assert RULE in memory.content
    assert RULE not in tracking_store.context(exclude=[memory.id]).text

    tracking_store.repository.update_agents_file("AGENTS.md")
    stated_ids = [memory.id for memory in find_stated_memories("AGENTS.md")]
    assert tracking_store.context(exclude=stated_ids).text == ""


@pytest.mark.parametrize(
    ("note", "is_update"),
    [
        ("Never edit the kafka topics by hand", False),
        ("Kafka needs TLS now", False),
        ("We dropped rabbitmq", False),
        ("We no longer use kafka", True),
        ("Don't use kafka for billing", True),
    ],
)
def test_note_updates_a_mined_decision_only_by_retracting_it(repo, tracking_store, note, is_update):
    commit = repo.commit("Use kafka instead of rabbitmq", {"broker.py": "a\n"})
    decision = get_decision(tracking_store, commit)
    link = score_link(decision, tracking_store.remember(note), cosine=0.3, baseline=0.0)
    assert (link is not None) == is_update


def test_same_choice_in_two_packages_is_briefed_once(repo, tracking_store):
    def create_manifest(package, **dependencies):
        return {f"{package}/package.json": create_package(**dependencies)["package.json"]}

    repo.commit("Add packages", create_manifest("a", got="1") | create_manifest("b", got="1"))
    for package in "ab":
        repo.commit(f"{package}: replace got with ky", create_manifest(package, ky="1"))
    assert tracking_store.context().text.count("replace got with ky") == 1
