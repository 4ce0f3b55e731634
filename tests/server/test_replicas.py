"""Several real server processes on one store, with server and database crashes."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count

import httpx2
import pytest

import salience
from tests.helpers.api_server import ApiClient, create_secret, parse_error, run_server, wait_until
from tests.helpers.postgres import PASSWORD

WRITER_COUNT = 4
# This release, with one more migration on each backend.
NEXT_RELEASE_SOURCE = """
from salience.storage.postgres import migrations as postgres
from salience.storage.sqlite import migrations as sqlite
for module in postgres, sqlite:
    module.MIGRATIONS += ("CREATE TABLE added_by_the_next_release (number integer)",)
from salience.__main__ import main
main()
"""


@contextmanager
def run_two_servers(location, log_directory):
    with (
        run_server(location, log_directory / "first.log", "--rate", "10000") as first,
        run_server(location, log_directory / "second.log", "--rate", "10000") as second,
    ):
        yield first, second


class WriteLoad:
    """Threads that write to `servers` round-robin, and retry each note until it is acknowledged."""

    def __init__(self, servers, secret):
        self.acknowledged = {}
        self.outcomes = []
        self.clients = [ApiClient(server.http, secret) for server in servers]
        self._stop_event = threading.Event()

    @contextmanager
    def run_writers(self):
        with ThreadPoolExecutor(WRITER_COUNT) as pool:
            writers = [pool.submit(self._write_notes, writer) for writer in range(WRITER_COUNT)]
            try:
                yield
            finally:
                self._stop_event.set()
            for writer in writers:
                writer.result()

    def wait_for_writes(self, write_count=30):
        expected_count = len(self.acknowledged) + write_count
        wait_until(lambda: len(self.acknowledged) >= expected_count)

    def assert_no_lost_writes(self, store):
        """Assert that each acknowledged note is in `store` exactly once, and is indexed."""
        memories = store.query()
        assert self.acknowledged.items() <= {m.content: m.id for m in memories}.items()
        assert set(Counter(memory.content for memory in memories).values()) == {1}
        assert len(store.recall("note", k=10_000, track=False)) == len(memories)

    def _write_notes(self, writer):
        number = 0
        for attempt in count():
            content = f"note {writer}-{number}"
            client = self.clients[attempt % len(self.clients)]
            try:
                response = client.request("POST", "/v1/memories", {"content": content})
                outcome = response.status_code
            except httpx2.TransportError:
                outcome = "no response"
            self.outcomes.append(outcome)
            if outcome == 201:
                self.acknowledged[content] = response.json()["id"]
                number += 1
            if self._stop_event.wait(0.03):
                return


def test_replicas_are_consistent_and_killing_one_loses_no_write(location, tmp_path):
    with (
        salience.open(location, embedder=None) as store,
        run_two_servers(location, tmp_path) as servers,
    ):
        secret = create_secret(store, namespace="acme")
        writer, reader = (ApiClient(server.http, secret) for server in servers)
        for word in "apple", "birch", "cedar", "daisy":
            assert reader.recall(word) == []
            memory = writer.remember(f"The {word} note")
            assert reader.recall(word) == [f"The {word} note"]
            assert word in reader.call_tool("recall", query=word)[1]
            reader.request_json("DELETE", f"/v1/memories/{memory['id']}")
            assert writer.recall(word) == []
            writer, reader = reader, writer  # swap the roles of the replicas
        store.tokens.revoke(secret)
        assert [client.request("GET", "/v1/token").status_code for client in (writer, reader)] == [
            401,
            401,
        ]

        load = WriteLoad(servers, create_secret(store))
        with load.run_writers():
            load.wait_for_writes()
            servers[0].process.kill()
            servers[0].process.wait()
            load.wait_for_writes()
        assert set(load.outcomes) == {201, "no response"}
        load.assert_no_lost_writes(store)


def test_rolling_upgrade_to_a_newer_format_loses_no_write(location, tmp_path):
    with salience.open(location, embedder=None) as store:
        secret = create_secret(store)
    with ExitStack() as stack:
        old_servers = stack.enter_context(run_two_servers(location, tmp_path))
        load = WriteLoad(old_servers, secret)
        with load.run_writers():
            for index, old_server in enumerate(old_servers):
                load.wait_for_writes(10)
                old_server.process.terminate()
                old_server.process.wait()
                new_server = stack.enter_context(
                    run_server(
                        location,
                        tmp_path / f"new-{index}.log",
                        "--rate=10000",
                        python_arguments=("-c", NEXT_RELEASE_SOURCE),
                    )
                )
                load.clients[index] = ApiClient(new_server.http, secret)
                assert new_server.http.get("/health").status_code == 200
                if index == 0:  # a load balancer must drop the replica that can no longer write
                    assert old_servers[1].http.get("/health").status_code == 503
                    wait_until(lambda: 503 in load.outcomes)
            load.wait_for_writes(10)
        assert set(load.outcomes) <= {201, 503, "no response"}
        for client in load.clients:
            records = client.request_json("POST", "/v1/export")
            assert load.acknowledged.items() <= {r["content"]: r["id"] for r in records}.items()
            assert len({record["content"] for record in records}) == len(records)
    with pytest.raises(salience.StoreError, match="Upgrade Salience"):
        salience.open(location, embedder=None)


def test_service_resumes_after_postgresql_crashes(postgres, postgres_url, tmp_path):
    with (
        salience.open(postgres_url, embedder=None) as store,
        run_two_servers(postgres_url, tmp_path) as servers,
    ):
        secret = create_secret(store)
        load = WriteLoad(servers, secret)
        with load.run_writers():
            load.wait_for_writes()
            postgres.stop()
            try:
                error_responses = [server.http.get("/health") for server in servers]
                error_responses += [
                    ApiClient(server.http, secret).request("POST", "/mcp") for server in servers
                ]
                wait_until(lambda: 503 in load.outcomes)
            finally:
                postgres.start()
            load.wait_for_writes()
        assert set(load.outcomes) == {201, 503}
        assert {parse_error(response) for response in error_responses} == {(503, "unavailable")}
        load.assert_no_lost_writes(store)
        for server in servers:
            assert server.http.get("/health").status_code == 200
            assert ApiClient(server.http, secret).recall("note")
            assert "ERROR" in server.log and "Traceback" not in server.log
            assert PASSWORD not in server.log + "".join(
                response.text for response in error_responses
            )


def test_connection_errors_omit_the_password(cli, postgres_url):
    wrong_url = postgres_url.replace(PASSWORD, "not-the-one-9")
    for command in ("serve", "--port", "0"), ("token", "list"):
        assert "not-the-one" not in cli.run_failing(*command, SALIENCE_STORE=wrong_url)
    result = cli("token", "create", SALIENCE_STORE=postgres_url)
    assert "127.0.0.1" in result.stderr and PASSWORD not in result.stderr
