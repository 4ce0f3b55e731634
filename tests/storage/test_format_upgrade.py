"""Opening format 1 stores, and running processes whose store changes format or is restored."""

import json
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import apsw
import numpy as np
import psycopg
import pytest

import salience
from salience.errors import StoreError
from salience.storage import checksums
from salience.storage.postgres import binary_index, search
from salience.upkeep.backups import restore
from tests.helpers.fakes import NOW
from tests.helpers.storage import execute_sql
from tests.storage.test_durability import revoke_write_access

FIXTURES = Path(__file__).parents[1] / "fixtures" / "stores" / "v1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text(encoding="utf-8"))["memories"]

for_each_file = pytest.mark.parametrize(
    ("name", "passphrase"), [("plain.db", None), ("encrypted.db", "fixture")]
)


def open_store(location, **options):
    return salience.open(location, embedder=None, clock=lambda: NOW, **options)


def assert_has_fixture_memories(store):
    result = store.verify()
    assert (result.problems, result.memories) == ((), len(EXPECTED))
    for entry in EXPECTED:
        scope = store.scope(namespace=entry["memory"]["namespace"])
        assert scope.get(entry["memory"]["id"]).to_json().items() >= entry["memory"].items()


def execute_statement(location, statement):
    if isinstance(location, Path):
        return execute_sql(location, statement)
    with psycopg.connect(location, options="-c search_path=salience") as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


@pytest.fixture
def format_1_url(postgres):
    url = postgres.create_database("TEMPLATE template0")
    command = [postgres.programs / "psql", "-q", "-v", "ON_ERROR_STOP=1"]
    subprocess.run([*command, "-f", FIXTURES / "postgres.sql", url], check=True)
    return url


@pytest.fixture(params=["sqlite", "postgres"])
def format_1_location(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("format_1_url")
    return Path(shutil.copy(FIXTURES / "plain.db", tmp_path))


def test_concurrent_openers_upgrade_once(format_1_location, monkeypatch):
    monkeypatch.setattr(checksums, "_BATCH_SIZE", 2)
    [(memory_count,)] = execute_statement(format_1_location, "SELECT count(*) FROM memories")

    def open_and_write(index):
        with open_store(format_1_location) as store:
            store.remember(f"Written by opener {index}")

    with ThreadPoolExecutor(6) as executor:
        list(executor.map(open_and_write, range(6)))
    with open_store(format_1_location) as store:
        result = store.verify()
    assert (result.problems, result.memories) == ((), memory_count + 6)


def test_interrupted_upgrade_leaves_format_1_intact(format_1_location, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    before = execute_statement(format_1_location, "SELECT * FROM memories ORDER BY seq")
    with monkeypatch.context() as patch:
        patch.setattr(checksums, "_iter_batches", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            open_store(format_1_location)
    assert execute_statement(format_1_location, "SELECT * FROM memories ORDER BY seq") == before
    with open_store(format_1_location) as store:
        assert store.verify().ok


@pytest.mark.parametrize("assignment", ["version = version + 1", "name = name || 'x', size = 0"])
def test_upgraded_store_rejects_format_1_writer(format_1_location, assignment):
    """Each write transaction of Salience 0.1 includes one of these statements."""
    statement = f"UPDATE spaces SET {assignment}"
    open_store(format_1_location).close()
    with pytest.raises((apsw.Error, psycopg.Error), match="Upgrade Salience"):
        execute_statement(format_1_location, statement)


def test_open_store_stops_writing_to_newer_format(store, location):
    store.remember("Written before the upgrade")
    is_file = isinstance(location, Path)
    execute_statement(
        location, "PRAGMA user_version = 99" if is_file else "UPDATE format SET version = 99"
    )
    with pytest.raises(StoreError, match="Upgrade Salience"):
        store.remember("Written after the upgrade")
    assert execute_statement(location, "SELECT count(*) FROM memories") == [(1,)]


@for_each_file
def test_read_only_format_1_file_opens_unchanged(name, passphrase):
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as output:
        path = Path(shutil.copy(FIXTURES / name, directory))
        Path(output).chmod(0o777)
        backup_path = Path(output, "backup.db")
        with open_store(shutil.copy(path, output), passphrase=passphrase) as store:
            store.verify()  # imports the modules that another user could not read
            store.backup(backup_path)
        with revoke_write_access(path), open_store(path, passphrase=passphrase) as store:
            assert_has_fixture_memories(store)
            with pytest.raises(StoreError, match="read-only"):
                store.remember("Not written")
            store.backup(backup_path, overwrite=True)
        assert path.read_bytes() == (FIXTURES / name).read_bytes()
        with open_store(backup_path, passphrase=passphrase) as store:
            assert_has_fixture_memories(store)


@for_each_file
def test_format_1_backup_restores_unchanged(path, tmp_path, name, passphrase):
    backup_path = Path(shutil.copy(FIXTURES / name, tmp_path))
    with open_store(path, passphrase=passphrase) as store:
        store.remember("Replaced by the backup")
        restore(path, backup_path, passphrase=passphrase)
        assert_has_fixture_memories(store)
    assert backup_path.read_bytes() == (FIXTURES / name).read_bytes()


def test_upgrade_gives_other_roles_access_to_new_tables(format_1_url):
    execute_statement(format_1_url, "GRANT SELECT ON ALL TABLES IN SCHEMA salience TO PUBLIC")
    open_store(format_1_url).close()
    sql = """SELECT has_table_privilege('public', 'links', 'SELECT'),
        has_table_privilege('public', 'links', 'INSERT')"""
    assert execute_statement(format_1_url, sql) == [(True, False)]


def test_postgres_statistics_hold_no_stored_value(format_1_url):
    statistics_sql = """SELECT tablename, attname, concat(most_common_vals, histogram_bounds)
        FROM pg_stats WHERE schemaname = 'salience'"""
    execute_statement(format_1_url, "ANALYZE")
    old_columns = {row[:2] for row in execute_statement(format_1_url, statistics_sql)}
    with open_store(format_1_url, namespace="zebra-user", agent="zebra-agent") as store:
        names = "content", "author", "key", "session", "module"
        memories = store.remember_many(
            {name: f"zebra-{name}-{index}" for name in names} | {"type": "zebra"}
            for index in range(5)
        )
        for memory in memories:
            store.reverse(memory.id, reason="zebra")
        with store._scope.backend.write("zebra-user") as table:
            table.put_records("aliases", {memory.id: ["zebra"] for memory in memories})
    execute_statement(format_1_url, "ANALYZE")
    rows = execute_statement(format_1_url, statistics_sql)
    assert ("spaces", "name") in old_columns - {row[:2] for row in rows}
    for value in "zebra", memories[0].id:
        assert [row for row in rows if value in row[2]] == []


@pytest.mark.parametrize("write_count", [1, 4, 12, 70])
def test_cache_is_discarded_after_database_restore(postgres, monkeypatch, write_count):
    monkeypatch.setattr(search, "BRUTE_FORCE_LIMIT", 10)
    monkeypatch.setattr(binary_index, "_SEARCHES_BEFORE_CACHING", 0)
    vectors = np.random.default_rng(1).normal(size=(3100, 128))
    url = postgres.create_database()
    database = url.rpartition("/")[2]

    def write_and_search(store, indexes):
        for index in indexes:
            store.remember(f"memory {index}", vector=vectors[index])
        for index in indexes[:4]:
            [hit] = store.recall(vector=vectors[index], k=1, track=False)
            assert hit.memory.content == f"memory {index}"

    with open_store(url) as store:
        store.remember_many({"content": f"memory {i}", "vector": vectors[i]} for i in range(3000))
    postgres.execute_sql(f"CREATE DATABASE {database}_copy TEMPLATE {database}")
    with open_store(url) as store:
        write_and_search(store, range(3000, 3004))
        postgres.execute_sql(f"DROP DATABASE {database} WITH (FORCE)")
        postgres.execute_sql(f"ALTER DATABASE {database}_copy RENAME TO {database}")
        write_and_search(store, range(3010, 3010 + write_count))
