"""Every test runs in its own home and working directory. Only the model's cache is shared."""

import os
import random
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import salience
from tests.helpers.fakes import Command, FakeClock, embed_bag_of_words
from tests.helpers.postgres import postgres, postgres_url  # noqa: F401

os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

_USER_VARIABLE_PREFIXES = ("SALIENCE_", "XDG_", "CLAUDE_", "CODEX_", "CURSOR_", "GEMINI_")


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path_factory, monkeypatch):
    for name in os.environ:
        if name.startswith(_USER_VARIABLE_PREFIXES):
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.fixture(autouse=True)
def seeded_ids(request, monkeypatch):
    """Gives a test the same ids on every run, since they affect token counts and the order of ties.

    A forked process gets random ids, because it would otherwise repeat its parent's.
    """
    generator = random.Random(request.node.nodeid)
    pid = os.getpid()

    def generate_bytes(size):
        return generator.randbytes(size) if os.getpid() == pid else os.urandom(size)

    monkeypatch.setattr("salience.core.drafts.urandom", generate_bytes)


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def path(tmp_path):
    """A path for a store, for tests that are specific to SQLite."""
    return tmp_path / "store" / "memory.db"


@pytest.fixture(params=["sqlite", "postgres"])
def location(request):
    """A location for a store, parametrized over the backends."""
    return request.getfixturevalue("path" if request.param == "sqlite" else "postgres_url")


@pytest.fixture
def open_store(location, clock):
    """Opens the test's store with a fake embedder and a fake clock, and closes it afterwards."""
    opened = []

    def open_tracked_store(**options):
        opened.append(
            salience.open(location, **{"embedder": embed_bag_of_words, "clock": clock} | options)
        )
        return opened[-1]

    yield open_tracked_store
    for each in opened:
        each.close()


@pytest.fixture
def store(open_store):
    return open_store()


@pytest.fixture
def cli(path):
    """Runs the real command on the store at `path`, with no model unless an option selects one."""
    return Command(SALIENCE_STORE=str(path), SALIENCE_EMBEDDER="none")
