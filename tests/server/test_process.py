"""The `salience serve` process, over real sockets on loopback."""

import asyncio
import http.client
import signal
import socket
from contextlib import closing

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

import salience
from salience.server.api import limits
from salience.server.api.app import create_app
from tests.helpers.api_server import (
    ApiClient,
    build_auth_header,
    create_secret,
    parse_error,
    run_server,
    wait_until,
)


@pytest.fixture(scope="module")
def server_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def served_store(server_directory):
    with salience.open(server_directory / "memory.db", embedder=None) as store:
        yield store


@pytest.fixture(scope="module")
def server(server_directory, served_store):
    options = "--access-log", "--rate", "10000"
    with run_server(served_store.location, server_directory / "log", *options) as server_process:
        yield server_process


def test_serve_listens_on_loopback_and_prints_token_hint(server):
    assert server.url.startswith("http://127.0.0.1:")
    assert server.http.get("/health").status_code == 200
    assert "salience token create" in server.log


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_concurrent_mcp_clients_are_isolated_by_namespace(server, served_store, mode):
    async def write_and_recall(name):
        headers = build_auth_header(create_secret(served_store, namespace=name))
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as transport,
            mcp.Client(
                streamable_http_client(f"{server.url}/mcp", http_client=transport), mode=mode
            ) as client,
        ):
            notes = [{"content": f"note {n} of {name}"} for n in range(5)]
            await asyncio.gather(*(client.call_tool("remember", note) for note in notes))
            return (await client.call_tool("recall", {"query": "note", "k": 50})).content[0].text

    async def run_concurrently():
        return await asyncio.gather(*map(write_and_recall, names))

    names = [f"{mode}-{letter}" for letter in "abc"]
    for name, text in zip(names, asyncio.run(run_concurrently()), strict=True):
        assert text.count(f" of {name}") == len(text.splitlines()) == 5


@pytest.mark.parametrize("route", ["/v1/memories", "/mcp"])
def test_oversized_body_returns_413_whether_declared_or_streamed(server, served_store, route):
    client = ApiClient(server.http, create_secret(served_store))
    chunks = (b" " * (1 << 16) for _ in range((limits.MAX_BODY_BYTES >> 16) + 1))
    assert parse_error(client.request("POST", route, content=chunks)) == (413, "tooLarge")
    headers = build_auth_header(client.secret) | {"Content-Length": str(limits.MAX_BODY_BYTES + 1)}
    with closing(http.client.HTTPConnection(server.url.removeprefix("http://"))) as connection:
        connection.request("POST", route, headers=headers)  # no body is sent
        assert connection.getresponse().status == 413


def test_truncated_body_stores_nothing(server, served_store):
    headers = build_auth_header(create_secret(served_store, namespace="cut")) | {
        "Content-Length": "100"
    }
    with closing(http.client.HTTPConnection(server.url.removeprefix("http://"))) as connection:
        connection.request("POST", "/v1/memories", b'{"content": "half"}', headers)
    wait_until(lambda: "remember 400" in server.log)
    assert len(served_store.scope(namespace="cut")) == 0
    assert "Traceback" not in server.log


def test_stalled_body_returns_408(served_store, monkeypatch):
    async def send_request(app):
        async def stream_stalled_body():
            yield b"{"
            await asyncio.Event().wait()

        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as client:
            headers = build_auth_header(create_secret(served_store))
            return await client.post(
                "http://testserver/v1/count", content=stream_stalled_body(), headers=headers
            )

    monkeypatch.setattr(limits, "BODY_TIMEOUT_SECS", 0.01)
    assert parse_error(asyncio.run(send_request(create_app(served_store)))) == (408, "timeout")


def test_access_log_has_token_id_and_no_request_data(server, served_store):
    client = ApiClient(server.http, create_secret(served_store, namespace="logged"))
    token = client.request_json("GET", "/v1/token")
    client.remember("confidential")
    client.request("GET", f"/{client.secret}?q=confidential")
    wait_until(lambda: "none 404" in server.log)
    assert f"token={token['id']}" in server.log
    assert client.secret not in server.log and "confidential" not in server.log


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_shutdown_saves_usage_counters(path, tmp_path, signal_number):
    with salience.open(path, embedder=None) as store, run_server(path, tmp_path / "log") as server:
        client = ApiClient(server.http, create_secret(store))
        memory = client.remember("Use tRPC")
        client.recall("tRPC")
        server.process.send_signal(signal_number)
        assert server.process.wait(30) in (0, -signal.SIGTERM)
        assert store.get(memory["id"]).access_count == 1
        assert "Error" not in server.log


def test_invalid_serve_options_print_one_line_error(cli):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        assert "Cannot listen" in cli.run_failing(
            "serve", "--port", occupied_socket.getsockname()[1]
        )
    assert "comes from each token" in cli.run_failing("serve", "--namespace", "acme")
    assert "--host is empty" in cli.run_failing("serve", "--host", "")
