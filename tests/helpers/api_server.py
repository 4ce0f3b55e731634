"""Clients for the API server, and a real `salience serve` subprocess."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx2
from starlette.testclient import TestClient

from salience.server.api.app import create_app

MCP_HEADERS = {"Accept": "application/json, text/event-stream"}


def create_secret(store, access="write", **scope):
    """Create a token with `access` for `store.scope(**scope)`, and return its secret."""
    return store.scope(**scope).tokens.create(access)[1]


def build_auth_header(secret):
    return {"Authorization": f"Bearer {secret}"}


def create_test_client(store, **options):
    return TestClient(create_app(store, **{"rate": 10**6} | options))


class ApiClient:
    """Sends requests through `http`, authenticated with `secret`."""

    def __init__(self, http, secret):
        self.http = http
        self.secret = secret

    def request(self, method, path, body=None, headers=None, **options):
        headers = build_auth_header(self.secret) | (headers or {})
        return self.http.request(method, path, json=body, headers=headers, **options)

    def request_json(self, method, path, body=None):
        """Assert that the request succeeds, and return its JSON."""
        response = self.request(method, path, body)
        assert response.is_success, response.text
        return response.json()

    def remember(self, content, **fields):
        return self.request_json("POST", "/v1/memories", {"content": content, **fields})

    def recall(self, query, **fields):
        hits = self.request_json("POST", "/v1/recall", {"query": query, **fields})
        return [hit["memory"]["content"] for hit in hits]

    def call_rpc(self, method, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        response = self.request("POST", "/mcp", message, MCP_HEADERS)
        assert response.status_code == 200, response.text
        return response.json()["result"]

    def call_tool(self, name, **arguments):
        """Return whether the MCP tool `name` succeeded, and its text."""
        result = self.call_rpc("tools/call", name=name, arguments=arguments)
        return not result.get("isError"), result["content"][0]["text"]


def parse_error(response):
    """Assert that `response` has the error schema, and return its status and error code."""
    [error] = response.json().values()
    assert set(error) == {"code", "message"}
    return response.status_code, error["code"]


def wait_until(predicate, timeout=60):
    """Poll `predicate` for up to `timeout` seconds, and return its first truthy result."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"Timed out after {timeout} s"
        time.sleep(0.02)
    return result


class ServerProcess:
    """A running server, with its URL, its log and an HTTP client for it."""

    def __init__(self, process, log_path):
        self.process = process
        self._log_path = log_path
        self.url = wait_until(self._find_url)
        self.http = httpx2.Client(base_url=self.url, timeout=60, trust_env=False)

    @property
    def log(self):
        return self._log_path.read_text()

    def _find_url(self):
        assert self.process.poll() is None, self.log
        match = re.search(r" at (http://\S+)\n", self.log)
        return match and match[1]


def run_server(location, log_path, *options, python_arguments=("-m", "salience")):
    """Run `salience serve` for `location` without an embedder, on a free loopback port."""
    command = sys.executable, *python_arguments, "serve", "--port", "0", "--embedder", "none"
    return run_server_command([*command, *options], log_path, {"SALIENCE_STORE": str(location)})


@contextmanager
def run_server_command(command, log_path, env):
    """Run the server `command`, with the variables `env` added to the environment."""
    with log_path.open("w") as log_file:
        process = subprocess.Popen(command, env=os.environ | env, stdout=log_file, stderr=log_file)
    try:
        server = ServerProcess(process, log_path)
        with server.http:
            yield server
    finally:
        process.kill()
        process.wait()
