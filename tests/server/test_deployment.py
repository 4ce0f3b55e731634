"""The Dockerfile, the Compose file, and the database setup in the documentation.

No container engine is needed: their commands run on this machine, on loopback.
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

import salience
from tests.helpers.api_server import ApiClient, run_server_command
from tests.helpers.fakes import embed_bag_of_words
from tests.helpers.postgres import PASSWORD

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
COMPOSE = yaml.safe_load((ROOT / "compose.yaml").read_text())


def read_docker_command(instruction):
    """Return the JSON array of `instruction`, with this environment's path for its program."""
    match = re.search(rf"^{instruction} [^\[]*(\[.*\])$", DOCKERFILE, re.MULTILINE)
    return [
        str(Path(sys.executable).with_name(word)) if word in ("salience", "python") else word
        for word in json.loads(match[1])
    ]


def run_psql(postgres, url, sql, **env):
    command = [postgres.programs / "psql", "--no-psqlrc", "-q", "-v", "ON_ERROR_STOP=1", url]
    subprocess.run(command, input=sql, text=True, env=os.environ | env, check=True)


def replace_role(url, role):
    return url.replace("//salience:", f"//{role}:")


def test_compose_file_has_safe_defaults():
    server = COMPOSE["services"]["server"]
    database = COMPOSE["services"]["database"]
    assert server["ports"] == ["127.0.0.1:7411:7411"] and "ports" not in database
    for password in server["environment"]["PGPASSWORD"], *database["environment"].values():
        assert password.startswith("${SALIENCE_DB_PASSWORD:?")
    assert re.search(r"^USER [1-9]", DOCKERFILE, re.MULTILINE)
    assert f"FROM python:{(ROOT / '.python-version').read_text().strip()}-" in DOCKERFILE


def test_container_commands_serve_a_new_database(postgres, tmp_path):
    postgres.execute_sql(f"CREATE ROLE bootstrap SUPERUSER LOGIN PASSWORD '{PASSWORD}'")
    superuser_url = replace_role(postgres.get_url("postgres"), "bootstrap")
    password = "it's @ny/thing"
    init_sql = COMPOSE["configs"]["create-database"]["content"]
    run_psql(postgres, superuser_url, init_sql, POSTGRES_PASSWORD=password)
    sql = "SELECT rolpassword FROM pg_authid WHERE rolname = 'bootstrap'"
    assert postgres.execute_sql(sql) == [(None,)]

    url = COMPOSE["services"]["server"]["environment"]["SALIENCE_STORE"]
    env = {
        "SALIENCE_STORE": url.replace("@database/", f"@127.0.0.1:{postgres.port}/"),
        "SALIENCE_EMBEDDER": "none",
        "PGPASSWORD": password,
        "PATH": str(tmp_path),  # the image has no git
    }
    entrypoint = read_docker_command("ENTRYPOINT")
    command = [*entrypoint, *read_docker_command("CMD"), "--host", "127.0.0.1", "--port", "0"]
    with run_server_command(command, tmp_path / "server.log", env) as server:
        secret = subprocess.check_output(
            [*entrypoint, "token", "create", "--write"], env=os.environ | env, text=True
        )
        client = ApiClient(server.http, secret.strip())
        client.remember("Internal APIs use tRPC")
        assert client.recall("tRPC") == ["Internal APIs use tRPC"]
        port = server.url.rpartition(":")[2]
        health_check = [word.replace("7411", port) for word in read_docker_command("HEALTHCHECK")]
        assert subprocess.run(health_check).returncode == 0
        postgres.execute_sql("DROP DATABASE salience WITH (FORCE)")
        assert subprocess.run(health_check).returncode == 1


def test_documented_grants_allow_every_operation_but_schema_changes(postgres, postgres_url):
    [sql] = re.findall(r"```sql\n(.*?)```", (ROOT / "docs" / "postgres.md").read_text(), re.DOTALL)
    postgres.execute_sql(f"CREATE ROLE ann LOGIN PASSWORD '{PASSWORD}'")
    url = replace_role(postgres_url, "ann")
    with pytest.raises(salience.StoreError, match="denied access"):
        salience.open(url, embedder=None)
    run_psql(postgres, postgres_url, sql)
    with salience.open(url, embedder=embed_bag_of_words, namespace="new") as store:
        memory, *_ = store.remember_many({"content": f"note {number}"} for number in range(20))
        store.update(memory.id, content="Internal APIs use tRPC", importance=0.9)
        assert store.recall("tRPC")[0].memory.id == memory.id
        assert "tRPC" in store.context("APIs").text
        store.reverse(memory.id)
        store.tokens.revoke(store.tokens.create("read")[1])
        assert store.reembed() == 21
        store.compact()
        assert store.verify(repair=True).ok
        assert store.forget_where(everything=True) == 21
    postgres.execute_sql("CREATE TABLE salience.added_by_an_upgrade ()", postgres_url)
    assert postgres.execute_sql("SELECT FROM salience.added_by_an_upgrade", url) == []
    with pytest.raises(Exception, match="must be owner"):
        postgres.execute_sql("DROP TABLE salience.memories", url)


def test_pool_size_limits_connections(postgres, postgres_url):
    url = f"{postgres_url}?pool_size=2&application_name=pooled"
    with salience.open(url, embedder=embed_bag_of_words) as store, ThreadPoolExecutor(8) as pool:

        def write_and_read(number):
            memory = store.remember(f"note {number}")
            return memory.nearest, store.context(memory.content)

        list(pool.map(write_and_read, range(16)))
        sql = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pooled'"
        assert postgres.execute_sql(sql)[0][0] in (1, 2) and len(store) == 16


@pytest.mark.parametrize("size", ["1", "", "many", "-4"])
def test_invalid_pool_size_is_rejected(postgres_url, size):
    with pytest.raises(salience.InvalidInput, match="pool_size"):
        salience.open(f"{postgres_url}?pool_size={size}", embedder=None)
