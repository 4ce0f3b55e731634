"""The context for some files, in a store that tracks their repository."""

import salience
from tests.helpers.git_repository import Repo


def test_file_context_includes_decisions_under_previous_path(tmp_path, path):
    repo = Repo(tmp_path / "repo")
    repo.commit("Use kafka instead of rabbitmq", {"broker": "def publish():\n    pass\n"})
    repo.run_git("mv", "broker", "events")
    repo.commit("Rename")
    with salience.open(path, embedder=None, directory=repo.path) as store:
        store.repository.init()
        assert "kafka" in store.context(files=["events"], relevant_only=True).text
