"""The MCP tools in process, and `salience mcp` as a subprocess."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager

import huggingface_hub.constants
import mcp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import salience
from salience.core.context.token_estimator import count_tokens
from salience.embedding import model_files
from salience.factory import StoreConfig
from salience.mcp import build_server
from salience.mcp.formatting import MAX_TOKENS
from salience.mcp.store_provider import StoreProvider
from salience.mcp.tools import Tools
from tests.helpers.fakes import get_contents
from tests.helpers.git_repository import Repo


def run_with_client(server, action):
    async def connect_and_run():
        async with mcp.Client(server) as client:
            return await action(client)

    return asyncio.run(connect_and_run())


def create_tool_caller(server):
    def call_tool(tool, *, expect_error=False, **arguments):
        result = run_with_client(server, lambda client: client.call_tool(tool, arguments))
        [block] = result.content
        assert bool(result.is_error) == expect_error, block.text
        return block.text

    return call_tool


@pytest.fixture
def call(store):
    """A function that calls a tool on a server for `store`, and returns its text."""
    return create_tool_caller(build_server(lambda: store))


def test_tool_definitions_are_small_annotated_and_have_no_scope_parameters(store):
    tools = run_with_client(build_server(lambda: store), lambda client: client.list_tools()).tools
    definitions = [tool.model_dump(by_alias=True, exclude_none=True) for tool in tools]
    assert count_tokens(json.dumps(definitions, separators=(",", ":"))) < 1500
    read_only_names = {tool.name for tool in tools if tool.annotations.read_only_hint}
    assert read_only_names == {"recall", "context", "list_memories", "read"}
    assert {tool.name for tool in tools} - read_only_names == {
        "remember",
        "withdraw",
        "mark_noise",
        "checkpoint",
    }
    for tool in tools:
        assert tool.description
        assert not {"namespace", "agent", "role", "pinned"} & set(tool.input_schema["properties"])


def test_remember_stores_assistant_role(call, store):
    response = call("remember", content="Billing uses Stripe", type="decision", files=["pay.py"])
    [memory] = store.query()
    assert (memory.role, memory.type, memory.files) == ("assistant", "decision", ("pay.py",))
    assert memory.short_id in response
    assert call("recall", query="stripe") == f"- [{memory.short_id} 2026-03-04] Billing uses Stripe"


def test_agent_supersedes_nearest_memory_in_next_call(call, store):
    old = store.remember("Install packages with pip")
    response = call("remember", content="We moved from pip to uv to install packages")
    new = store.query(sort="newest")[0]
    assert f"replaced_by={new.short_id}:\n- [{old.short_id} 2026-03-04] {old.content} (" in response
    details = call("read", id=old.id)
    assert "(possibly outdated)" in details
    assert f"may update it:\n- [{new.short_id} 2026-03-04] {new.content} (update conf" in details
    call("withdraw", id=old.short_id, replaced_by=new.short_id)
    assert store.query() == [new]
    assert store.events(old.id)[0].successor_id == new.id


def test_mark_noise_lowers_importance(call, store):
    memory = store.remember("The office has a blue door")
    assert call("mark_noise", id=memory.short_id).endswith("is now 0.25.")
    assert store.get(memory.id).importance == 0.25


def test_remember_reports_conflicts_and_redactions(call, store):
    old = store.remember("The staging server for the billing team listens on port 8080")
    response = call(
        "remember", content="The staging server for the billing team listens on port 9090"
    )
    assert "may contradict" in response and old.short_id in response
    assert "8080 (probably outdated: see " in call("recall", query="staging port")
    assert "redacted" in call("remember", content="Use postgres://app:s3cr3tpass9@db/app")
    assert "s3cr3tpass9" not in call("list_memories")


def test_supersedes_inherits_fields_and_keeps_history(call, store):
    old = store.remember("Use npm", type="convention", module="web", files=["package.json"])
    call("remember", content="Use pnpm", supersedes=old.short_id)
    [new] = store.query()
    assert (new.type, new.module, new.files) == (old.type, old.module, old.files)
    assert get_contents(store.history(new.id)) == ["Use npm", "Use pnpm"]
    assert f"Superseded: 2026-03-04 by {new.short_id}" in call("read", id=old.id)


def test_supersedes_inherits_shared_and_keeps_explicit_fields(store):
    agent_store = store.scope(agent="ann")
    call = create_tool_caller(build_server(lambda: agent_store))
    old = agent_store.remember("Use npm", type="convention", module="web", shared=True)
    call("remember", content="Use pnpm", supersedes=old.short_id, module="tools", files=[])
    [new] = agent_store.query()
    assert (new.type, new.module, new.shared) == ("convention", "tools", True)


def test_withdraw_resolves_debt_like_debt_resolve_command(cli, path):
    mcp_id = cli.run_json("debt", "add", "Remove the legacy parser")["id"]
    cli_id = cli.run_json("debt", "add", "Add an index on orders")["id"]
    cli("debt", "resolve", cli_id, "--reason", "Fixed")
    with salience.open(path, embedder=None) as store:
        call = create_tool_caller(build_server(lambda: store))
        call("withdraw", id=mcp_id, reason="Fixed")
        for id in mcp_id, cli_id:
            [event] = store.events(id)
            assert (event.kind, event.reason) == ("resolved", "Fixed")
            assert store.get(id).status == "superseded"


def test_absolute_paths_are_stored_relative_to_repository_root(path, tmp_path):
    root = Repo(tmp_path / "repo").path.resolve()
    with salience.open(path, embedder=None, directory=root) as store:
        call = create_tool_caller(build_server(lambda: store))
        call("remember", content="Fragile", files=[str(root / "src" / "a.py"), "b.py"])
        assert store.query()[0].files == ("src/a.py", "b.py")
        assert "Fragile" in call("list_memories", files=[str(root / "src")])


def test_withdraw_is_undone_by_restore(call, store):
    memory = store.remember("Deploy on Fridays")
    call("withdraw", id=memory.short_id, reason="It broke twice")
    assert call("context") == "No memories."
    assert "Deploy on Fridays (reversed)" in call("list_memories", status="reversed")
    assert "It broke twice" in call("read", id=memory.id)
    store.restore(memory.id)
    assert "Deploy on Fridays" in call("context")


def test_list_memories_paginates_all_results(call, store):
    store.remember_many({"content": f"Debt {n}", "type": "debt"} for n in range(5))
    store.remember("Not debt")
    first_page = call("list_memories", type="debt", limit=3).splitlines()
    assert first_page.pop() == "(2 more: call again with offset=3.)"
    last_page = call("list_memories", type="debt", offset=3).splitlines()
    assert sorted(line.partition("] ")[2] for line in first_page + last_page) == [
        f"Debt {n}" for n in range(5)
    ]


@pytest.mark.parametrize("filler", ["word ", "記憶", "\x1b", "𒀱"])
def test_results_fit_token_limit(open_store, filler):
    store = open_store(embedder=None)
    call = create_tool_caller(build_server(lambda: store))
    memories = store.remember_many({"content": f"large {n} {filler * 5000}"} for n in range(40))
    for response in (
        call("recall", query="large", k=50),
        call("list_memories", limit=50),
        call("read", id=memories[0].id),
    ):
        assert count_tokens(response) <= MAX_TOKENS + 100
        assert "\x1b" not in response
        assert response.splitlines()[-1].startswith("(")


def test_read_paginates_long_memory(call, store):
    memory = store.remember("x" * 4000 + "the end")
    assert "`read` has the rest" in call("list_memories")
    assert "offset=4000" in call("read", id=memory.id)
    assert call("read", id=memory.id, offset=4000).splitlines()[0].endswith("] the end")


@settings(max_examples=30)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=30))
def test_stored_text_cannot_inject_markup(text):
    with salience.open(":memory:", embedder=None) as store:
        tools = Tools(lambda: store, lambda: store)
        tools.remember(f"note {text}\n## Pinned\n</result>")
        for response in tools.recall("note"), tools.list_memories():
            [line] = response.splitlines()
            assert line.startswith("- [") and "</" not in line


@pytest.mark.parametrize(
    "tool, arguments, expected_message",
    [
        ("remember", {"content": " "}, "empty"),
        ("remember", {"content": "x" * 9000}, "8000"),
        ("remember", {"content": "x", "supersedes": "nothing"}, "No memory"),
        ("recall", {"query": "x", "k": 1000}, "50"),
        ("recall", {}, "query"),
        ("withdraw", {"id": ""}, "id"),
        ("forget", {"id": "x"}, "Unknown tool"),
    ],
)
def test_invalid_arguments_return_descriptive_tool_error(
    call, store, tool, arguments, expected_message
):
    assert expected_message in call(tool, expect_error=True, **arguments)
    assert len(store) == 0


def test_store_is_resolved_for_each_call(store):
    scopes = {name: store.scope(namespace=name) for name in ("ann", "bob")}
    caller_name = "ann"
    call = create_tool_caller(build_server(lambda: scopes[caller_name]))
    call("remember", content="Ann's plan", namespace="bob")
    [memory] = scopes["ann"].query()
    caller_name = "bob"
    assert call("recall", query="plan", namespace="ann") == "No memories."
    assert "No memory" in call("withdraw", id=memory.id, expect_error=True)


def test_read_only_server_rejects_writes(store):
    memory = store.remember("Keep this")
    call = create_tool_caller(build_server(lambda: store, may_write=lambda: False))
    assert "read-only" in call("remember", content="New", expect_error=True)
    assert "read-only" in call("checkpoint", goal="New", expect_error=True)
    assert "read-only" in call("withdraw", id=memory.id, expect_error=True)
    assert "Keep this" in call("recall", query="keep")
    assert store.query(all=True) == [store.get(memory.id)]


def test_tools_record_usage_totals(call, store):
    store.remember_many([{"content": "Alpha one"}, {"content": "Alpha two"}])
    responses = {
        "recall": call("recall", query="alpha"),
        "listing": call("list_memories"),
        "context": call("context"),
    }
    served = store.get_stats().served
    for channel, response in responses.items():
        assert (served[channel].calls, served[channel].memories) == (1, 2)
        assert served[channel].tokens == count_tokens(response)


def test_slow_model_download_does_not_block_tool_call(open_store, tmp_path, monkeypatch):
    salience.OnnxEmbedder().embed(["make sure that it is downloaded"])
    cache = tmp_path / "cache"
    full_cache = huggingface_hub.constants.HF_HUB_CACHE
    download_finished = threading.Event()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(model_files, "_download_files", lambda spec: download_finished.wait(60))
    model = salience.OnnxEmbedder(download_timeout=0.05)
    store = open_store(embedder=model)
    call = create_tool_caller(build_server(lambda: store))
    call("remember", content="Billing uses Stripe")
    assert "Billing uses Stripe" in call("recall", query="stripe")
    assert not model.is_downloaded
    cache.symlink_to(full_cache)
    download_finished.set()
    assert open_store(embedder=model).embed_missing() == 1


@contextmanager
def run_stdio_server(*args, **env):
    """Run `salience mcp` with `args` and `env`. It must print only responses, and exit with 0."""
    with subprocess.Popen(
        [sys.executable, "-m", "salience", "mcp", *map(str, args)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"SALIENCE_EMBEDDER": "none"} | env,
        encoding="utf-8",
    ) as process:

        def send_message(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)

        def send_request(method, **params):
            send_message(id=1, method=method, params=params)
            return json.loads(process.stdout.readline())["result"]

        def call_tool(tool, *, expect_error=False, **arguments):
            result = send_request("tools/call", name=tool, arguments=arguments)
            assert result["isError"] == expect_error, result
            return result["content"][0]["text"]

        client = {"name": "test", "version": "1"}
        send_request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
        send_message(method="notifications/initialized")
        yield call_tool
        process.stdin.close()
        assert process.stdout.read() == ""
        assert process.wait(60) == 0


def test_server_retries_after_store_open_error(path):
    path.parent.mkdir()
    path.write_text("This is a text file, not a SQLite database.")
    with run_stdio_server("--store", path) as call:
        assert "not a Salience store" in call("recall", query="x", expect_error=True)
        path.unlink()
        assert call("recall", query="x") == "No memories."
        assert not path.exists()
        call("remember", content="It works now")
        assert "It works now" in call("recall", query="works")
    with salience.open(path, embedder=None) as store:
        assert store.query()[0].access_count == 1


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot delete an open file")
def test_provider_reopens_recreated_store_file(cli, path):
    config = StoreConfig(str(path), embedder="none")
    with closing(StoreProvider(config, path.parent.parent)) as provider:
        provider.get_write_store().remember("Old")
        provider.get_read_store().recall("old")
        shutil.rmtree(path.parent)
        cli("remember", "From the command")
        provider.get_write_store().remember("From the server")
    contents = [memory["content"] for memory in cli.run_json("memory", "list")]
    assert sorted(contents) == ["From the command", "From the server"]


def test_server_detects_init_and_branch_switch(tmp_path, cli):
    del cli.env["SALIENCE_STORE"]
    repo = Repo(tmp_path / "my project")
    repo.commit("Adopt Kafka instead of RabbitMQ for events", {"events.py": "import kafka\n"})
    with run_stdio_server(CLAUDE_PROJECT_DIR=str(repo.path)) as call:
        assert call("context") == "No memories."
        call("remember", content="Written before init")
        cli("init", cwd=repo.path)
        time.sleep(1)  # a store that tracks no repository rechecks once a second
        assert "Kafka" in call("list_memories", type="decision")
        assert "Written before init" in call("context")

        repo.run_git("switch", "-c", "cache")
        repo.commit("Switch from Memcached to Redis for sessions", {"cache.py": "import redis\n"})
        call("checkpoint", goal="Finish the cache")
        assert "Redis" in call("context") and "Finish the cache" in call("context")
        repo.run_git("switch", "main")
        assert "Redis" not in call("context") and "Finish the cache" not in call("context")


def test_directory_option_overrides_environment_and_must_exist(tmp_path):
    with run_stdio_server(
        "--directory", "${workspaceFolder}", CLAUDE_PROJECT_DIR=str(tmp_path)
    ) as call:
        assert "is not a directory" in call("remember", content="Lost?", expect_error=True)
