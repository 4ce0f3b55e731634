"""Passages, updates and personal memories in the results of the MCP tools."""

import pytest

from salience.errors import InvalidInput
from salience.factory import StoreConfig
from salience.mcp.tools import Tools
from tests.helpers.fakes import time_ago


@pytest.fixture
def store(open_store):
    return open_store(embedder=None)


@pytest.fixture
def tools(store):
    return Tools(lambda: store, lambda: store, StoreConfig())


def test_recall_shows_the_passage_that_matched(store, tools):
    store.remember("Filler about nothing. " * 200 + "The thumbnailer listens on 9417.")
    assert "9417" in tools.recall("thumbnailer")


def test_recall_brings_the_update_of_a_hit(store, tools):
    store.remember("The NAS is at 192.168.1.20", created_at=time_ago(days=9))
    store.remember("The NAS is at 192.168.1.21", type="decision")
    newer, older = tools.recall("NAS", type="note").splitlines()
    assert newer.endswith(".21") and "outdated" in older


def test_personal_memory_is_kept_out_of_the_project_store(store, tools):
    memory_id = tools.remember("Answer in British English", personal=True).split()[2]
    assert len(store) == 0
    assert "English (personal)" in tools.context()
    assert "English (personal)" in tools.recall("British English")
    assert "British" in tools.read(memory_id)
    assert "--personal" in tools.withdraw(memory_id)
    assert "British" not in tools.context()


def test_shared_server_rejects_a_personal_memory(store):
    with pytest.raises(InvalidInput, match="personal"):
        Tools(lambda: store, lambda: store).remember("Answer in British English", personal=True)
    assert len(store) == 0
