"""Fixtures that a release wrote must open with the same contents in every later version."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import salience
from tests.helpers.fakes import NOW
from tests.helpers.git_repository import Repo

FIXTURES = Path(__file__).parents[1] / "fixtures" / "stores"


@pytest.fixture(params=sorted(path.name for path in FIXTURES.iterdir()))
def fixture_directory(request):
    return FIXTURES / request.param


@pytest.fixture
def repo(fixture_directory, tmp_path):
    """A clone of the repository that `repository.db` was mined from."""
    repo = Repo(tmp_path / "shop")
    bundle = str(fixture_directory / "repository.bundle")
    repo.run_git("fetch", "--update-head-ok", bundle, "refs/heads/*:refs/heads/*")
    repo.run_git("reset", "--hard")
    repo.clock += 86_400
    return repo


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def open_store(location, **options):
    return salience.open(location, embedder=None, clock=lambda: NOW, **options)


def assert_has_memories(store, expected):
    for record in expected["memories"]:
        scope = store.scope(namespace=record["memory"]["namespace"])
        memory_id = record["memory"]["id"]
        assert scope.get(memory_id).to_json().items() >= record["memory"].items()
        assert [event.to_json() for event in scope.events(memory_id)] == record["events"]


def test_postgres_dump_restores_with_same_memories(fixture_directory, postgres):
    url = postgres.create_database("TEMPLATE template0")
    psql = postgres.programs / "psql"
    dump_path = fixture_directory / "postgres.sql"
    subprocess.run([psql, "-q", "-v", "ON_ERROR_STOP=1", "-f", dump_path, url], check=True)
    expected = read_json(fixture_directory / "postgres.json")
    with open_store(url) as store:
        assert store.verify().problems == ()
        assert_has_memories(store, expected)
        for probe in expected["probes"]:
            scope = store.scope(namespace=probe["namespace"])
            assert scope.recall(vector=probe["vector"])[0].memory.id == probe["id"]
            assert scope.recall(probe["query"])[0].memory.id == probe["id"]
        assert store.get(store.remember("The store is writable").id).status == "active"


def test_export_imports_with_same_memories(fixture_directory, path):
    with open_store(path) as store:
        store.import_from(fixture_directory / "export.jsonl", all_namespaces=True)
        assert_has_memories(store, read_json(fixture_directory / "postgres.json"))


def test_repository_store_resumes_from_its_sync_state(fixture_directory, repo, tmp_path):
    expected = read_json(fixture_directory / "repository.json")
    repo.write_files({".git/salience/clone": expected["clone"]})
    location = shutil.copy(fixture_directory / "repository.db", tmp_path)
    with open_store(location, directory=repo.path) as store:
        assert_has_memories(store, expected)
        assert store.repository.sync().commits == 0
        assert store.count(all=True) == len(expected["memories"])
        assert store.query(files="pay.py", type="debt") == []
        assert "retry on timeout" in store.context(files="billing.py", relevant_only=True).text
        assert store.recall("Celery") == []

        repo.run_git("checkout", "queue")
        assert len(store.recall("Celery", type="decision")) == 1
        manifest = '[project]\nname = "shop"\ndependencies = ["litestar"]\n'
        repo.commit("Replace fastapi with litestar", {"pyproject.toml": manifest})
        store.repository.sync()
        superseded = store.query(type="decision", status="superseded", sort="newest")
        assert superseded[0].content.startswith("Replace django with fastapi")


def test_mining_derives_same_ids_as_release(fixture_directory, repo, path):
    expected = read_json(fixture_directory / "repository.json")
    expected_ids = {
        record["memory"]["id"]
        for record in expected["memories"]
        if record["memory"]["type"] in ("decision", "commit")
    }
    with open_store(path, directory=repo.path) as store:
        store.repository.init()
        mined = store.query(type=["decision", "commit"], all=True)
    assert {memory.id for memory in mined} == expected_ids
