"""PostgreSQL behind PgBouncer in transaction mode, with fewer server connections than clients."""

import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import salience
from tests.helpers.fakes import embed_bag_of_words
from tests.helpers.postgres import PASSWORD

CONFIG = """
[databases]
* = host=127.0.0.1 port={server_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
log_connections = 0
log_disconnections = 0
"""


@pytest.fixture
def pooler_url(postgres):
    """The URL, through PgBouncer, of a database that has no tables yet."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        abort_test = pytest.fail if os.environ.get("CI_REQUIRE_ALL") == "1" else pytest.skip
        abort_test("needs PgBouncer: apt-get install pgbouncer")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    config = CONFIG.format(server_port=postgres.port, port=port)
    (postgres.directory / "pgbouncer.ini").write_text(config)
    (postgres.directory / "users.txt").write_text(f'"salience" "{PASSWORD}"\n')
    url = postgres.create_database("TEMPLATE template0")
    with subprocess.Popen(
        [program, "pgbouncer.ini"],
        cwd=postgres.directory,
        user=postgres.directory.owner() if os.geteuid() == 0 else None,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert any("process up" in line for line in process.stderr)
            yield url.replace(f":{postgres.port}/", f":{port}/")
        finally:
            process.kill()


def test_concurrent_stores_work_through_transaction_pooler(pooler_url):
    def use_namespace(name):
        with salience.open(pooler_url, namespace=name, embedder=embed_bag_of_words) as store:
            memories = store.remember_many({"content": f"{name} note {n}"} for n in range(20))
            for memory in memories[:5]:
                store.update(memory.id, content=f"{memory.content} about the cat")
                assert {hit.memory.namespace for hit in store.recall("cat")} == {name}
                assert name in store.context("cat").text
            store.forget(memories[-1].id)
            return len(store)

    with ThreadPoolExecutor(6) as executor:
        assert list(executor.map(use_namespace, [f"user{n}" for n in range(6)])) == [19] * 6
    with salience.open(pooler_url, embedder=embed_bag_of_words) as store:
        store.compact()
        assert store.verify().ok


def test_store_leaves_no_state_in_pooled_session(postgres, pooler_url):
    sql = """SELECT current_setting('search_path'), current_setting('enable_seqscan'),
        (SELECT count(*) FROM pg_prepared_statements)"""
    expected_state = postgres.execute_sql(sql, pooler_url)
    with salience.open(pooler_url, embedder=None) as store:
        store.remember("the office cat")
        store.recall("cat")
        assert postgres.execute_sql(sql, pooler_url) == expected_state


def test_direct_connection_prepares_statements(postgres_url):
    with salience.open(postgres_url, embedder=None) as store:
        store.remember("the office cat")
        backend = store._scope.backend
        assert backend.fetch_rows("SELECT count(*) FROM pg_prepared_statements")[0][0] > 1
