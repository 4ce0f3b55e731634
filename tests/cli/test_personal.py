"""Personal memories, which are served in every repository and stored in none."""

import json

import pytest

from tests.helpers.git_repository import Repo

PREFERENCE = "Answer in British English"


@pytest.fixture
def repo(cli, tmp_path):
    del cli.env["SALIENCE_STORE"]
    repo = Repo(tmp_path / "repo")
    repo.commit("Adopt Kafka instead of RabbitMQ for events", {"app.py": "import kafka\n"})
    return repo


def test_personal_memory_is_served_with_a_label_and_never_copied(cli, repo):
    cli("remember", "Buy milk")
    cli("init", cwd=repo.path)
    memory_id = cli("remember", "--personal", PREFERENCE, cwd=repo.path).stdout.strip()
    text = cli("context", cwd=repo.path).stdout
    assert f"{PREFERENCE} (personal)" in text and "milk" not in text
    assert "British" not in cli("export", "-", cwd=repo.path).stdout
    cli("forget", "--personal", memory_id, "--yes", cwd=repo.path)
    assert "British" not in cli("context", cwd=repo.path).stdout


def test_session_start_serves_personal_memory_without_a_repository_store(cli, repo):
    cli("remember", "--personal", PREFERENCE)
    event = {"hook_event_name": "SessionStart", "session_id": "s", "cwd": str(repo.path)}
    assert f"{PREFERENCE} (personal)" in cli("hook", input=json.dumps(event)).stdout
