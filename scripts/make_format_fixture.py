"""Write the test fixtures for the current file format: stores, and their expected contents.

Run it once for each new format, with SALIENCE_TEST_POSTGRES_BIN set. The fixtures of released
formats are never regenerated.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

import salience
from salience.storage.sqlite.migrations import MIGRATIONS
from salience.upkeep import encryption

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from tests.helpers.git_repository import Repo  # noqa: E402
from tests.helpers.postgres import Cluster  # noqa: E402

OUTPUT_DIRECTORY = ROOT / "tests" / "fixtures" / "stores" / f"v{len(MIGRATIONS)}"
NOW = datetime(2026, 3, 4, 12, tzinfo=UTC)
PASSPHRASE = "fixture"


def populate_store(store):
    """Use every table, both encodings of vectors and each kind of event. Return some probes."""
    dense = np.random.default_rng(0).standard_normal(128).round(3).tolist()
    decision = store.remember(
        "Internal APIs use tRPC",
        type="decision",
        module="api",
        files=["api/router.ts"],
        tags={"team": "core"},
        metadata={"votes": [3, 1], "note": "ça va"},
        importance=0.9,
        pinned=True,
        vector=dense,
    )
    store.remember("The database is MySQL", key="database")
    store.remember("The database is PostgreSQL", key="database", ttl="30d")
    store.update(store.remember("Deploy on Fridays").id, content="Deploy on Mondays")
    store.reverse(store.remember("Indent with tabs").id, reason="Nobody liked it")
    store.restore(store.resolve(store.remember("Fix the cache", type="debt").id).id)
    store.remember("我们用中文写文档", session="s1", author="Ann")
    store.remember("Understood", session="s1", role="assistant")
    store.remember("A long text has many passages. " * 80)
    store.scope(agent="reviewer").remember("Private to the reviewer")
    other = store.scope(namespace="other")
    short = other.remember("Another namespace", vector=[1, 2, 2])
    other.save_weights(salience.ScoreWeights(half_life_secs=3600))
    return [
        {"namespace": "default", "query": "tRPC", "vector": dense, "id": decision.id},
        {"namespace": "other", "query": "namespaces", "vector": [1, 2, 2], "id": short.id},
    ]


def dump_memories(store):
    """Return every memory of every namespace, with its events."""
    return [
        {"memory": memory.to_json(), "events": [e.to_json() for e in scope.events(memory.id)]}
        for scope in (store.scope(namespace=name) for name in store.namespaces())
        for memory in scope.query(all=True, sort="oldest")
    ]


def write_json(name, data):
    text = json.dumps(data, ensure_ascii=False)
    (OUTPUT_DIRECTORY / name).write_text(text + "\n", encoding="utf-8")


def open_store(location, **options):
    return salience.open(location, embedder=None, clock=lambda: NOW, **options)


def write_sqlite_fixtures():
    with open_store(OUTPUT_DIRECTORY / "plain.db") as store:
        probes = populate_store(store)
        store.compact()
        write_json("expected.json", {"memories": dump_memories(store), "probes": probes})
    shutil.copy(OUTPUT_DIRECTORY / "plain.db", OUTPUT_DIRECTORY / "encrypted.db")
    encryption.encrypt(OUTPUT_DIRECTORY / "encrypted.db", PASSPHRASE)


def write_postgres_fixtures():
    """Write a dump of a PostgreSQL store, and an export of the same memories."""
    programs = Path(os.environ["SALIENCE_TEST_POSTGRES_BIN"])
    cluster = Cluster(programs)
    try:
        cluster.start()
        url = cluster.create_database()
        with open_store(url) as store:
            probes = populate_store(store)
            write_json("postgres.json", {"memories": dump_memories(store), "probes": probes})
            store.export_to(OUTPUT_DIRECTORY / "export.jsonl", all_namespaces=True)
        dump_path = OUTPUT_DIRECTORY / "postgres.sql"
        subprocess.run([programs / "pg_dump", "--no-owner", "--file", dump_path, url], check=True)
    finally:
        cluster.remove()


def create_repository(path):
    """Create a history with a supersession, a revert, a rename, debt and an unmerged branch."""
    repo = Repo(path)
    manifest = '[project]\nname = "shop"\ndependencies = ["{}"]\n'
    source = "def charge():\n    pass  # TODO: retry on timeout\n\n\n# FIXME: round the total\n"
    repo.commit("Initial commit", {"pyproject.toml": manifest.format("flask"), "pay.py": source})
    repo.commit("Replace flask with django", {"pyproject.toml": manifest.format("django")})
    repo.commit("Replace django with fastapi", {"pyproject.toml": manifest.format("fastapi")})
    repo.commit("Adopt Kafka for events", {"events.py": "import kafka\n"})
    repo.run_git("revert", "--no-edit", "HEAD")
    repo.commit("Rename the payment module", {"pay.py": None, "billing.py": source})
    return repo


def write_repository_fixtures():
    """Write a bundle of a repository, and its store with the sync state."""
    with tempfile.TemporaryDirectory() as directory:
        repo = create_repository(directory)
        with open_store(OUTPUT_DIRECTORY / "repository.db", directory=directory) as store:
            store.repository.init()
            store.remember("`charge` in billing.py is idempotent", files=["billing.py"])
            source = "def charge():\n    pass  # TODO: retry on timeout\n"
            repo.commit("Round the total", {"billing.py": source})
            store.repository.sync()
            repo.run_git("checkout", "-b", "queue")
            repo.commit("Adopt Celery for background jobs", {"jobs.py": "import celery\n"})
            store.repository.sync()
            repo.run_git("checkout", "main")
            store.repository.sync()
            store.compact()
            clone_id = Path(directory, ".git", "salience", "clone").read_text().strip()
            write_json("repository.json", {"memories": dump_memories(store), "clone": clone_id})
        repo.run_git("bundle", "create", str(OUTPUT_DIRECTORY / "repository.bundle"), "--all")


def main():
    shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
    write_sqlite_fixtures()
    write_postgres_fixtures()
    write_repository_fixtures()


if __name__ == "__main__":
    main()
