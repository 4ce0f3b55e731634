"""What is specific to a remote store: tokens, retries, limits and the interfaces."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from starlette.responses import Response

import salience
from salience import AccessDenied, InvalidInput, Store, StoreError
from salience.agents.clients.registry import CLIENTS
from salience.agents.diagnostics import run_diagnostics
from salience.cli.setup import configure_client
from salience.factory import StoreConfig
from salience.mcp.tools import Tools
from salience.remote.proxy import proxy_members
from salience.server import runner
from salience.server.api.app import create_app
from tests.helpers.api_server import create_secret
from tests.helpers.fakes import Command, get_contents
from tests.helpers.git_repository import Repo
from tests.helpers.remote import serve_in_thread
from tests.mcp.test_handshake import ENVELOPE, format_request


def test_results_equal_those_of_the_servers_store(open_remote, server_store):
    remote = open_remote()
    remote.remember_many({"content": f"Queue {n} uses Kafka"} for n in range(5))
    assert remote.recall("Kafka", track=False) == server_store.recall("Kafka", track=False)
    assert remote.context("Kafka", track=False) == server_store.context("Kafka", track=False)
    assert list(remote.export_records()) == list(server_store.export_records())


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("http://memory.invalid", "cleartext"),
        ("HTTP://localhost.invalid:7411", "cleartext"),
        ("https://user:SECRET@memory.invalid", "credentials"),
        ("https://memory.invalid?token=SECRET", "credentials"),
        ("https://memory.invalid:SECRET", "not a valid URL"),
        ("https://", "not a valid URL"),
    ],
)
def test_unsafe_url_is_rejected_before_connecting(location, message, monkeypatch):
    monkeypatch.setattr(socket, "create_connection", lambda *args: pytest.fail("It connected"))
    with pytest.raises(InvalidInput, match=message) as caught:
        salience.open(location, token="SECRET")
    assert "SECRET" not in str(caught.value)


def test_token_errors_name_the_cause(url, open_remote, path):
    with pytest.raises(AccessDenied, match="SALIENCE_TOKEN"):
        salience.open(url)
    with pytest.raises(AccessDenied, match="unknown, revoked or expired"):
        salience.open(url, token="salience_0")
    with pytest.raises(InvalidInput, match="token must be"):
        salience.open(url, token="a\r\nb")
    with pytest.raises(InvalidInput, match="requires a server"):
        salience.open(path, token="salience_0")
    with pytest.raises(AccessDenied, match="requires write access"):
        open_remote("read").remember("New")
    with pytest.raises(AccessDenied, match="namespace 'other'"):
        open_remote().scope(namespace="other").count()


def test_local_only_members_and_arguments_raise_a_clear_error(open_remote):
    remote = open_remote()
    for call in (
        remote.compact,
        lambda: remote.analytics,
        lambda: remote.export_records(all_namespaces=True),
    ):
        with pytest.raises(InvalidInput, match="not available on a remote store"):
            call()
    with pytest.raises(InvalidInput, match="cannot be sent"):
        remote.recall("a", rerank=lambda query, passages: [])
    with pytest.raises(InvalidInput, match="--append"):
        remote.import_from("notes.md")
    remote.close()
    with pytest.raises(StoreError, match="closed"):
        remote.count()


def test_member_missing_from_the_table_is_unavailable():
    class NewerStore(Store):
        def summarize_week(self):
            return self._scope

    @proxy_members()
    class NewerRemoteStore(NewerStore):
        pass

    with pytest.raises(InvalidInput, match="`summarize_week` is not available"):
        NewerRemoteStore(None, owns_engine=False).summarize_week()


def test_write_whose_response_is_lost_is_applied_once(server_store):
    app = create_app(server_store)
    seen_keys = set()

    async def discard_message(message):
        pass

    async def lose_first_response(scope, receive, send):
        key = dict(scope.get("headers", ())).get(b"idempotency-key")
        if key is None or key in seen_keys:
            return await app(scope, receive, send)
        seen_keys.add(key)
        await app(scope, receive, discard_message)
        return await Response(status_code=502)(scope, receive, send)

    with (
        serve_in_thread(lose_first_response) as url,
        salience.open(url, token=create_secret(server_store)) as remote,
    ):
        turn = remote.session("chat").add("yes")
        assert server_store.session("chat").turns() == [turn]
        assert remote.mark_as_noise(turn.id).importance == 0.25
        assert remote.forget(turn.id) == 1
    assert len(seen_keys) == 3


def test_rate_limited_calls_are_retried(server_store):
    with (
        serve_in_thread(create_app(server_store, rate=1)) as url,
        salience.open(url, token=create_secret(server_store)) as remote,
    ):
        assert [remote.count() for _ in range(2)] == [0, 0]


def test_unresponsive_server_times_out():
    with (
        runner.create_listener("127.0.0.1", 0) as listener,
        pytest.raises(StoreError, match="timed out"),
    ):
        salience.open(runner.format_url(listener), token="salience_0", timeout=0.1)


def test_https_requires_a_trusted_certificate(server_store, tmp_path, monkeypatch):
    key_path = tmp_path / "key.pem"
    certificate_path = tmp_path / "certificate.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1"]
    command += ["-keyout", key_path, "-out", certificate_path]
    subprocess.run(command, check=True, capture_output=True)
    secret = create_secret(server_store)
    app = create_app(server_store)
    with serve_in_thread(app, ssl_keyfile=key_path, ssl_certfile=certificate_path) as http_url:
        url = http_url.replace("http:", "https:")
        with pytest.raises(StoreError, match="certificate verify failed"):
            salience.open(url, token=secret)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
        with salience.open(url, token=secret) as remote:
            assert remote.remember("We use tRPC") == server_store.query()[0]


def test_redirect_is_not_followed():
    paths = []

    async def redirect(scope, receive, send):
        paths.append(scope["path"])
        await Response(status_code=307, headers={"Location": "/other"})(scope, receive, send)

    with serve_in_thread(redirect, lifespan="off") as url, pytest.raises(StoreError, match="307"):
        salience.open(f"{url}/memory/", token="salience_0")
    assert paths == ["/memory/v1/token"]


def test_mcp_tools_use_a_remote_store(open_remote):
    remote = open_remote()
    tools = Tools(lambda: remote, lambda: remote)
    tools.remember("We use tRPC", files=["src/api.ts"])
    [memory] = remote.query()
    for text in tools.recall("tRPC"), tools.context(), tools.list_memories(), tools.read(memory.id):
        assert "We use tRPC" in text


def test_context_includes_personal_memories_without_sending_them(open_remote, server_store):
    remote = open_remote()
    remote.remember("We use tRPC", type="decision")
    with salience.open(":memory:", namespace="personal", embedder=None) as personal:
        personal.remember("Answer in British English")
        context = remote.context(personal=personal, budget=400)
        assert personal.namespaces() == ["personal"]
    assert get_contents(context.memories) == ["Answer in British English", "We use tRPC"]
    assert context.text.startswith("## The user's preferences")
    assert context.tokens <= 400
    assert server_store.get_stats().served["context"].memories == 1


def test_agent_transcript_is_not_sent(open_remote, server_store):
    record = {
        "type": "user",
        "sessionId": "abc",
        "uuid": "1",
        "timestamp": "2026-03-04T10:00:00Z",
        "message": {"role": "user", "content": "Rename the billing module"},
    }
    source = json.dumps(record).encode() + b"\n"
    remote = open_remote()
    assert remote.import_from(source).added == 1
    with pytest.raises(InvalidInput, match="never stored on a server"):
        remote._caller.send_call("import_from", [source], None)
    assert len(server_store) == 0


def test_doctor_checks_the_connection_and_the_token(url, server_store, monkeypatch, tmp_path):
    def get_store_level():
        return run_diagnostics(StoreConfig(url), tmp_path)[0].level

    assert get_store_level() == "fault"
    monkeypatch.setenv("SALIENCE_TOKEN", create_secret(server_store, "read"))
    assert get_store_level() == "ok"


def test_two_clones_share_memory_through_commands_and_hooks(url, server_store, tmp_path):
    secret = create_secret(server_store, namespace="team")
    cli = Command(SALIENCE_STORE=url, SALIENCE_TOKEN=secret)
    first, second = tmp_path / "first", tmp_path / "second"
    for clone in first, second:
        subprocess.run(["git", "init", "-q", clone], check=True)
    cli("remember", "Internal APIs use tRPC", "--type", "decision", cwd=first)
    assert "use tRPC" in cli("recall", "tRPC", cwd=second).stdout
    event = {"hook_event_name": "SessionStart", "source": "startup", "cwd": str(second)}
    assert "use tRPC" in cli("hook", input=json.dumps(event), cwd=second).stdout
    assert get_contents(server_store.scope(namespace="team").query()) == ["Internal APIs use tRPC"]
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(secret.encode() in file.read_bytes() for file in files)


@pytest.mark.parametrize(("access", "has_write_tools"), [("read", False), ("write", True)])
def test_stdio_server_lists_write_tools_only_for_a_write_token(
    url, server_store, access, has_write_tools
):
    cli = Command(SALIENCE_STORE=url, SALIENCE_TOKEN=create_secret(server_store, access))
    program = (
        "from salience.mcp import stdio; stdio._TOKEN_TIMEOUT_SECS = 60; stdio.run_stdio_server()"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program],
        input=format_request("tools/list", _meta=ENVELOPE),
        env=os.environ | cli.env,
        text=True,
    )
    names = {tool["name"] for tool in json.loads(output)["result"]["tools"]}
    assert "recall" in names
    assert ("remember" in names) == has_write_tools


def test_setup_writes_the_token_to_no_file(url, server_store, tmp_path, monkeypatch):
    secret = create_secret(server_store)
    monkeypatch.setenv("SALIENCE_STORE", url)
    monkeypatch.setenv("SALIENCE_TOKEN", secret)
    for name in "COPILOT_HOME", "CONTINUE_GLOBAL_DIR", "APPDATA", "LOCALAPPDATA":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(Repo(tmp_path / "clone").path)
    for name, client in CLIENTS.items():
        for options in [[], ["--project"]] if client.has_project_settings else [[]]:
            result = CliRunner().invoke(configure_client, [name, *options])
            assert result.exit_code == 0, (name, result.output)
            assert secret not in result.output
    files = [
        file for root in (Path.cwd(), Path.home()) for file in root.rglob("*") if file.is_file()
    ]
    assert {".mcp.json", ".claude.json"} <= {file.name for file in files}
    assert not any(secret.encode() in file.read_bytes() for file in files)


def test_server_in_a_pointer_file_gets_no_token_until_the_user_chooses_it(
    url, server_store, tmp_path, monkeypatch
):
    repo = Repo(tmp_path / "unpacked")
    repo.write_files({".git/salience/store": url})
    monkeypatch.setenv("SALIENCE_TOKEN", create_secret(server_store))
    with monkeypatch.context() as patch:
        patch.setattr(socket, "create_connection", lambda *args: pytest.fail("It connected"))
        with pytest.raises(InvalidInput, match="salience init --store"):
            salience.open(directory=repo.path)
    with salience.open(url, directory=repo.path) as store:
        store.repository.init()
    with salience.open(directory=repo.path) as store:
        assert store.location == url
