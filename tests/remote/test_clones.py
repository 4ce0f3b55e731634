"""Clones of one repository that share a store through a server."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

import salience
from salience import AccessDenied
from salience.core import mutations
from salience.factory import StoreConfig
from salience.git.command import Git
from salience.git.sync import job
from salience.mcp.store_provider import StoreProvider
from salience.mcp.tools import Tools
from salience.remote import engine
from tests.helpers.api_server import ApiClient, create_secret, create_test_client, run_server
from tests.helpers.fakes import Command, get_contents
from tests.helpers.git_repository import Repo

KAFKA_DECISION = "Use kafka instead of rabbitmq"
REDIS_DECISION = "Use redis instead of memcached"

on_both_backends = pytest.mark.parametrize("server_store", ["path", "postgres_url"], indirect=True)


@pytest.fixture
def origin(tmp_path):
    origin = Repo(tmp_path / "origin")
    origin.commit("Start", {"app.py": "def load_user():\n    pass  # TODO: cache the user\n"})
    origin.commit(REDIS_DECISION, {"cache.py": "import redis\n"})
    return origin


@pytest.fixture
def clones(origin, tmp_path):
    """Two clones: one on `main`, and one on a branch with a decision that is not pushed."""
    main = origin.clone(tmp_path / "main")
    feature = origin.clone(tmp_path / "feature")
    feature.run_git("switch", "-qc", "feature")
    feature.commit(KAFKA_DECISION, {"broker.py": "import kafka\n", "app.py": "x = 1\n"})
    return main, feature


@pytest.fixture
def open_clone(url, server_store):
    with ExitStack() as stack:

        def open_with_token(clone, access="write", **scope):
            secret = create_secret(server_store, access, **scope)
            return stack.enter_context(salience.open(url, token=secret, directory=clone.path))

        yield open_with_token


def list_decisions(store):
    return sorted(memory.content.partition("\n")[0] for memory in store.query(type="decision"))


def test_team_setup_from_the_manual_gives_each_clone_its_own_view(clones, path, tmp_path):
    main, feature = clones
    operator = Command(SALIENCE_STORE=str(path))
    create_token = "token", "create", "--write", "--namespace", "shop"
    secrets = {name: operator(*create_token).stdout.strip() for name in ("ann", "bob")}
    ann, bob = (
        Command(SALIENCE_TOKEN=secret, HOME=str(tmp_path / name))
        for name, secret in secrets.items()
    )

    def run_hook(cli, clone, name, **fields):
        event = {"hook_event_name": name, "cwd": str(clone.path), "session_id": name, **fields}
        return cli("hook", input=json.dumps(event), cwd=clone.path).stdout

    with run_server(path, tmp_path / "server.log") as server:
        reports = [
            cli.run_json("init", "--store", server.url, cwd=clone.path)
            for cli, clone in ((ann, main), (bob, feature))
        ]
        assert [report["commits"] for report in reports] == [2, 1]
        ann("remember", "`load_user` in app.py must not log emails", cwd=main.path)

        main_briefing = run_hook(ann, main, "SessionStart", source="startup")
        assert "this project's memory" in main_briefing
        assert "redis" in main_briefing
        assert "cache the user" in main_briefing
        assert "kafka" not in main_briefing
        assert "stale" not in main_briefing
        feature_context = bob("context", cwd=feature.path).stdout
        assert "kafka" in feature_context
        assert "cache the user" not in feature_context
        assert "no longer in the code: load_user" in feature_context

        tool_input = {"file_path": str(feature.path / "broker.py")}
        assert "kafka" in run_hook(
            bob, feature, "PostToolUse", tool_name="Read", tool_input=tool_input
        )
        assert ann.run_json("why", "broker.py", cwd=main.path) == []
        bob("generate", "agents-md", cwd=feature.path)
        assert "kafka" in (feature.path / "AGENTS.md").read_text()
        assert f"{server.url} serves 'shop'" in bob("doctor", cwd=feature.path).stdout
    contents = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(secret.encode() in text for text in contents for secret in secrets.values())


def test_mcp_tools_follow_the_clone(clones, url, server_store, monkeypatch):
    monkeypatch.setenv("SALIENCE_TOKEN", create_secret(server_store))
    with ExitStack() as stack:
        tools = []
        for clone in clones:
            provider = StoreProvider(StoreConfig(url, embedder="none"), clone.path)
            stack.enter_context(closing(provider)).get_write_store().repository.init()
            tools.append(Tools(provider.get_read_store, provider.get_write_store))
        tools[1].checkpoint("Finish the broker")
        main_context, feature_context = (each.context() for each in tools)
    assert "redis" in main_context
    assert not {"kafka", "Finish"} & set(main_context.split())
    assert {"kafka", "Finish"} <= set(feature_context.split())


@on_both_backends
def test_merged_branch_is_visible_without_being_mined_again(clones, open_clone, monkeypatch):
    main, feature = clones
    main_store = open_clone(main)
    main_store.repository.init()
    feature_store = open_clone(feature)
    note = feature_store.remember("Brokers need TLS")
    assert list_decisions(feature_store) == [KAFKA_DECISION, REDIS_DECISION]
    main.run_git("fetch", "-q", str(feature.path), "feature:feature")
    assert list_decisions(main_store) == [REDIS_DECISION]
    assert "on branch feature" in main_store.context("TLS").text
    assert main_store.recall("TLS")[0].memory.unmerged
    assert main_store.get_stats().served["context"].calls == 1

    monkeypatch.setattr(job, "_mine_history", lambda *args: pytest.fail("It mined again"))
    main.run_git("merge", "-q", "feature")
    assert list_decisions(main_store) == [KAFKA_DECISION, REDIS_DECISION]
    assert not main_store.get(note.id).unmerged


def test_commit_mined_after_the_cached_sync_state_is_hidden(clones, open_clone, monkeypatch):
    monkeypatch.setattr(engine, "_RECORD_CACHE_SECS", 3600)
    main_store, feature_store = map(open_clone, clones)
    main_store.repository.init()
    assert list_decisions(main_store) == [REDIS_DECISION]
    feature_store.repository.sync()
    assert list_decisions(main_store) == [REDIS_DECISION]


def test_clients_without_a_clone_see_the_default_branch(clones, open_clone, url, server_store):
    for clone in clones:
        open_clone(clone).repository.init()
    secret = create_secret(server_store, "read")
    with create_test_client(server_store) as http:
        client = ApiClient(http, secret)
        assert client.recall("kafka", mode="keyword") == []
        assert "redis" in client.call_tool("context")[1]
        assert "kafka" not in client.call_tool("context")[1]
    assert len(open_clone(clones[0]).scope(track_repository=False).query(type="decision")) == 2


def test_read_token_sees_what_others_mined_and_mines_nothing(clones, open_clone):
    main, feature = clones
    open_clone(feature).repository.init()
    main.commit("Use postgres instead of mysql", {"db.py": "import psycopg\n"})
    reader = open_clone(main, "read")
    assert list_decisions(reader) == [REDIS_DECISION]
    with pytest.raises(AccessDenied, match="requires write access"):
        reader.repository.sync()


@on_both_backends
def test_concurrent_clones_store_each_commit_once(
    origin, open_clone, server_store, tmp_path, monkeypatch
):
    monkeypatch.setattr(job, "_MIN_BATCH_SIZE", 2)
    for index in range(6):
        origin.commit(
            f"Fix the retry of queue {index}", {f"q{index}.py": f"# TODO: drain {index}\n"}
        )
    stores = [open_clone(origin.clone(tmp_path / f"clone{index}")) for index in range(3)]
    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(lambda store: store.repository.init(embed=False), stores))
    assert sum(report.commits for report in reports) == 8
    assert server_store.count(type=["commit", "decision"], all=True) == 8
    assert server_store.count(type="debt", all=True) == 7


def test_edit_between_a_read_and_the_commit_is_not_overwritten(origin, open_clone, server_store):
    store = open_clone(origin)
    store.repository.init()
    [debt] = store.query(type="debt")

    def overwrite_after_concurrent_edit():
        with store._scope.write(store._scope.get_view().filter) as writer:
            memory = writer.get_memory(debt.id)
            server_store.update(debt.id, pinned=True)
            writer.overwrite_memory(memory, memory.with_fields({"files": ("moved.py",)}))

    with pytest.raises(salience.StoreBusy, match="changed the store"):
        overwrite_after_concurrent_edit()
    assert (server_store.get(debt.id).pinned, server_store.get(debt.id).files) == (
        True,
        ("app.py",),
    )


def test_server_runs_no_git_for_a_client(clones, open_clone, monkeypatch):
    directories = set()
    initialize = Git.__init__

    def record_thread(self, path, *args, **kwargs):
        directories.add((str(path), threading.current_thread().name))
        initialize(self, path, *args, **kwargs)

    monkeypatch.setattr(Git, "__init__", record_thread)
    store = open_clone(clones[1])
    store.repository.init()
    assert "kafka" in store.context("kafka", files=["broker.py"]).text
    assert directories == {(str(clones[1].path), "MainThread")}


def test_busy_store_does_not_block_a_read(origin, open_clone, server_store):
    store = open_clone(origin)
    store.repository.init()
    origin.commit(KAFKA_DECISION, {"broker.py": "import kafka\n"})
    with server_store._scope.backend.write("default"):
        assert list_decisions(store) == [REDIS_DECISION]
    assert store.repository.sync().commits == 1


def test_sync_embeds_in_several_requests(origin, open_clone, monkeypatch):
    store = open_clone(origin)
    unembedded_count = store.repository.init(embed=False).unembedded
    counts = iter([unembedded_count - 1, 1, 0])
    monkeypatch.setattr(mutations, "embed_missing", lambda scope, timeout, progress: next(counts))
    assert unembedded_count > 1
    assert store.repository.sync().unembedded == 0


def test_settings_file_sets_the_budget_and_the_weights(origin, open_clone):
    origin.commit("Tune", {".salience.toml": "budget = 100\n[weights]\nbeta = 0\n"})
    store = open_clone(origin)
    store.repository.init()
    store.remember_many({"content": f"Service {n} has its own queue"} for n in range(30))
    assert (store.default_budget, store.weights.beta) == (100, 0)
    assert store.recall("queue")[0].breakdown.recency == 0
    assert store.context().tokens <= 100
    assert get_contents(store.repository.find_stale_memories()) == []
