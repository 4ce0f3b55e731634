"""Mining redacts secrets, and no commit makes a store unusable."""

import io
import json

import pytest

import salience
from tests.helpers.git_repository import Repo

TOKEN = "gh" + "p_" + "aB3dE5" * 6
SETTINGS = "user: admin\npassword: sunshine\nhost: db"


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "repo")
    repo.commit("Start", {"package.json": '{"name": "app", "dependencies": {"react": "19"}}'})
    return repo


def export_text(store):
    store.export_to(output := io.StringIO())
    return output.getvalue()


@pytest.mark.parametrize(
    ("message", "files"),
    [
        (f"Configure the database\n\n{SETTINGS}", {"a.py": "a = 1\n"}),
        (f"Configure\n{SETTINGS}", {"a.py": "a = 1\n"}),
        ("Add a", {"a.py": "# TODO: rotate this\n# password: sunshine\n# before launch\n"}),
        ("Add a", {"docs/adr/0001-db.md": f"# Use a database\n\n## Decision\n\n{SETTINGS}\n"}),
        ("Add a", {"CHANGELOG.md": f"Connect with these settings\n{SETTINGS}\n"}),
    ],
    ids=["body", "wrapped subject", "debt", "decision record", "changelog"],
)
def test_mining_redacts_before_joining_lines(repo, path, message, files):
    repo.commit(message, files)
    with salience.open(path, embedder=None, directory=repo.path) as store:
        store.repository.init()
        exported = export_text(store)
    assert "password: [REDACTED:password]" in exported
    assert "sunshine" not in exported


def create_manifest(text):
    manifest = {
        "name": text,
        "dependencies": {text: text, "vue": text},
        "scripts": {"test": f"vitest {text}", f"lint{text}": "eslint"},
        "engines": {"node": f">=26 {text}"},
        "packageManager": f"pnpm@{text}",
    }
    return {"package.json": json.dumps(manifest)}


@pytest.mark.parametrize(
    ("files", "author"),
    [
        ({"a.py": "a = 1\n"}, TOKEN),
        ({"a.py": "a = 1\n"}, "password=Tr0ub4dor3x"),
        ({"a.py": "a = 1\n"}, "a" * 2000),
        (create_manifest("a\ud800"), "Ann"),
        (create_manifest("a\0"), "Ann"),
        (create_manifest("é" * 5000), "Ann"),
        ({"docs/adr/0001-a.md": "---\ntitle: a\0b\nstatus: accepted\n---\n"}, "Ann"),
    ],
    ids=["token", "password", "long author", "surrogate", "nul", "long name", "nul in record"],
)
def test_commit_with_invalid_fields_is_mined(repo, location, files, author):
    with salience.open(location, embedder=None, directory=repo.path) as store:
        store.repository.init()
        commit = repo.commit("Replace react with vue", files, f"--author={author} <a@example.com>")
        store.remember("Internal APIs use tRPC")
        assert store.count(tags={"git_commit": commit}, all=True) >= 1
        assert "tRPC" in store.context().text
        store.repository.sync()
        assert store.verify().problems == ()
        exported = export_text(store)
    assert TOKEN not in exported
    assert "Tr0ub4dor3x" not in exported
