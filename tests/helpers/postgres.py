"""A private PostgreSQL cluster for the tests. `scripts/postgres.sh` installs its programs."""

import os
import shutil
import socket
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import pytest

import salience

PASSWORD = "open-sesame-4711"

_BIN_DIRECTORY = os.environ.get("SALIENCE_TEST_POSTGRES_BIN")
# No test simulates power loss, and a killed server's writes survive in the kernel's page cache.
_FAST_SETTINGS = {
    "fsync": "off",
    "shared_buffers": "64MB",
    "wal_level": "minimal",
    "max_wal_senders": 0,
}


class Cluster:
    """A server on a free loopback port, with its files in a temporary directory."""

    def __init__(self, programs, settings=_FAST_SETTINGS):
        self.programs = Path(programs)
        self._user = "nobody" if os.name == "posix" and os.geteuid() == 0 else None
        self._database_numbers = count()
        self.directory = Path(tempfile.mkdtemp(prefix="salience-postgres-"))
        if self._user:
            shutil.chown(self.directory, self._user)
        (self.directory / "password").write_text(PASSWORD)
        self._run_program(
            "initdb",
            "--username=salience",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
            "--set=scram_iterations=1",
        )
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        address_settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
        }
        with (self.directory / "data" / "postgresql.conf").open("a") as file:
            file.writelines(
                f"{name} = '{value}'\n" for name, value in (settings | address_settings).items()
            )

    def start(self):
        self._run_program("pg_ctl", "start", "--wait", "--log=log")

    def stop(self):
        """Stop without a checkpoint, which simulates a crash."""
        self._run_program("pg_ctl", "stop", "--wait", "--mode=immediate")

    def restart(self):
        self.stop()
        self.start()

    def remove(self):
        if (self.directory / "data" / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.directory)

    def get_url(self, database):
        return f"postgresql://salience:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def execute_sql(self, statement, url=None):
        """Execute `statement`, in the database at `url` if given, and return any rows."""
        import psycopg

        with psycopg.connect(url or self.get_url("postgres"), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def create_database(self, options="TEMPLATE template1"):
        """Return the URL of a new database: by default, an empty store."""
        name = f"test_{next(self._database_numbers)}"
        self.execute_sql(f"CREATE DATABASE {name} {options}")
        return self.get_url(name)

    def _run_program(self, program, *arguments):
        process = subprocess.run(
            [self.programs / program, "--pgdata=data", *arguments],
            cwd=self.directory,
            user=self._user,
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stdout + process.stderr


@pytest.fixture(scope="session")
def postgres():
    """The cluster. Each process of a parallel run has its own, so a test may restart it."""
    if not _BIN_DIRECTORY:
        abort_test = pytest.fail if os.environ.get("CI_REQUIRE_ALL") == "1" else pytest.skip
        abort_test("needs PostgreSQL: set SALIENCE_TEST_POSTGRES_BIN=$(scripts/postgres.sh)")
    cluster = Cluster(_BIN_DIRECTORY)
    try:
        cluster.start()
        salience.open(cluster.get_url("template1"), embedder=None).close()
        yield cluster
    finally:
        cluster.remove()


@pytest.fixture
def postgres_url(postgres):
    """The URL of an empty store."""
    url = postgres.create_database()
    yield url
    postgres.execute_sql(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")
