import pytest

import salience
from tests.helpers.git_repository import Repo


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.delenv("COPILOT_HOME", raising=False)
    return Repo(tmp_path / "app")


@pytest.fixture
def project_store(repo):
    with salience.open(directory=repo.path, embedder=None) as store:
        yield store
