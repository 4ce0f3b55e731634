"""The framework adapters on a remote store."""

import asyncio

import pytest

from salience import AccessDenied
from salience.adapters.langgraph import SalienceStore
from salience.adapters.openai_agents import SalienceSession


def test_langgraph_store_searches_and_sweeps(open_remote, server_store, clock):
    graph_store = SalienceStore(open_remote())
    graph_store.put(("a",), "key", {"text": "green tea"}, ttl=1)
    [item] = graph_store.search(("a",), query="green tea")
    assert item.score == pytest.approx(1, abs=1e-3)
    clock.advance(minutes=2)
    assert graph_store.sweep_ttl() == 1 and server_store.count(all=True) == 0


def test_denied_put_does_not_fail_a_concurrent_get(open_remote):
    SalienceStore(open_remote()).put(("a",), "key", {"n": 1})
    graph_store = SalienceStore(open_remote("read"))

    async def run_scenario():
        calls = graph_store.aget(("a",), "key"), graph_store.aput(("a",), "key", {"n": 2})
        return await asyncio.gather(*calls, return_exceptions=True)

    item, error = asyncio.run(run_scenario())
    assert item.value == {"n": 1} and isinstance(error, AccessDenied)


def test_session_stores_items_and_speakers(open_remote, server_store):
    session = SalienceSession("chat", open_remote(), speakers={"user": "Maya"})
    items = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    asyncio.run(session.add_items(items))
    assert asyncio.run(session.pop_item()) == items[1]
    assert asyncio.run(session.get_items()) == items[:1]
    assert [turn.author for turn in server_store.session("chat").turns()] == ["Maya"]
