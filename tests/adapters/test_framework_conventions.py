"""The adapters accept the same arguments as their frameworks' own classes."""

import asyncio

import numpy as np
import pytest
from agents.memory.session_settings import SessionSettings

from salience import InvalidInput, StoreBusy
from salience.adapters.langgraph import AsyncSalienceStore, SalienceStore
from salience.adapters.openai_agents import SalienceSession
from salience.core.documents import DocumentStore
from tests.helpers.api_server import wait_until
from tests.helpers.fakes import embed_bag_of_words


def compute_cosine(first_text, second_text):
    first, second = embed_bag_of_words([first_text, second_text])
    return first @ second / np.linalg.norm(first) / np.linalg.norm(second)


def test_score_is_the_cosine_of_the_best_indexed_field(store):
    graph_store = SalienceStore(store, fields=["title", "body"])
    graph_store.put(("a",), "exact", {"title": "green tea", "body": "brewed for two minutes"})
    graph_store.put(("a",), "partial", {"title": "rain", "body": "black tea with milk"})
    expected = {"exact": 1, "partial": compute_cosine("green tea", "black tea with milk")}
    for _ in range(2):
        scores = {item.key: item.score for item in graph_store.search(("a",), query="green tea")}
        assert scores == pytest.approx(expected, abs=1e-3)
        store.reembed()
    assert store.verify().ok


def test_scores_descend_across_pages_and_are_at_most_one(store, open_store):
    texts = ["tea", "tea tea tea and a zeppelin", "zeppelin", "the zeppelin has tea on board"]
    for number, text in enumerate(texts):
        SalienceStore(store).put(("a",), str(number), {"text": text})
    for graph_store in SalienceStore(store), SalienceStore(open_store(embedder=None)):
        items = graph_store.search(("a",), query="zeppelin tea")
        scores = [item.score for item in items]
        assert len(scores) == 4 and scores == sorted(scores, reverse=True) and scores[0] <= 1
        page = graph_store.search(("a",), query="zeppelin tea", offset=2)
        assert [(item.key, item.score) for item in page] == [(i.key, i.score) for i in items[2:]]


def test_sweep_erases_only_expired_items(store, clock):
    graph_store = SalienceStore(store)
    graph_store.put(("a",), "expired", {"text": "expired"}, ttl=1)
    graph_store.put(("a",), "live", {"text": "live"}, ttl=3)
    store.remember("not an item", ttl=60)
    clock.advance(minutes=2)
    assert [graph_store.sweep_ttl(), graph_store.sweep_ttl()] == [1, 0]
    assert {memory.content for memory in store.query(all=True)} == {"live", "not an item"}


def test_sweeper_survives_a_failure_and_stops(store, clock, monkeypatch, caplog):
    errors = [StoreBusy("locked")]
    delete_expired = DocumentStore.delete_expired

    def fail_once(*arguments):
        if errors:
            raise errors.pop()
        return delete_expired(*arguments)

    monkeypatch.setattr(DocumentStore, "delete_expired", fail_once)
    graph_store = SalienceStore(store, ttl={"default_ttl": 1, "sweep_interval_minutes": 1e-4})
    graph_store.put(("a",), "key", {"text": "expired"})
    clock.advance(minutes=2)
    future = graph_store.start_ttl_sweeper()
    assert graph_store.start_ttl_sweeper() is future
    wait_until(lambda: store.count(all=True) == 0)
    assert graph_store.stop_ttl_sweeper() and future.result(0) is None
    assert "locked" in caplog.text
    with pytest.raises(InvalidInput, match="sweep_interval_minutes"):
        graph_store.start_ttl_sweeper(0)


def test_async_store_awaits_sweeps_and_rejects_blocking_calls(store, clock):
    async def run_scenario():
        graph_store = AsyncSalienceStore(store)
        await graph_store.aput(("a",), "key", {"text": "expired"}, ttl=1)
        with pytest.raises(asyncio.InvalidStateError, match="aget"):
            graph_store.get(("a",), "key")
        sweeper = await graph_store.start_ttl_sweeper()
        clock.advance(minutes=2)
        assert await graph_store.sweep_ttl() == 1
        assert await graph_store.stop_ttl_sweeper()
        await sweeper

    asyncio.run(run_scenario())


def test_concurrent_puts_share_a_transaction_and_fail_separately(store, monkeypatch):
    batch_sizes = []
    put = DocumentStore.put

    def record_put(self, documents):
        batch_sizes.append(len(documents))
        put(self, documents)

    monkeypatch.setattr(DocumentStore, "put", record_put)
    graph_store = SalienceStore(store)

    async def put_all(values):
        puts = (graph_store.aput(("a",), str(key), value) for key, value in enumerate(values))
        return await asyncio.gather(*puts, return_exceptions=True)

    assert asyncio.run(put_all([{"n": 0}] * 50)) == [None] * 50 and batch_sizes == [50]
    results = asyncio.run(put_all([{"n": 1}, {"n": object()}, {"n": 1}]))
    assert list(map(type, results)) == [type(None), InvalidInput, type(None)]
    assert [graph_store.get(("a",), key).value["n"] for key in "012"] == [1, 0, 1]


def test_concurrent_reads_return_separate_values_and_skip_cancelled_puts(store):
    graph_store = SalienceStore(store)
    graph_store.put(("a",), "key", {"list": []})

    async def run_scenario():
        put = asyncio.create_task(graph_store.aput(("a",), "cancelled", {"list": []}))
        await asyncio.sleep(0)
        put.cancel()
        return await asyncio.gather(
            graph_store.aget(("a",), "key"), graph_store.aget(("a",), "key")
        )

    first, second = asyncio.run(run_scenario())
    first.value["list"].append(1)
    assert second.value == {"list": []} and graph_store.get(("a",), "cancelled") is None


@pytest.mark.parametrize("key", ["$or", "$gt", "$.user.name"])
def test_filter_key_in_another_syntax_is_rejected(store, key):
    with pytest.raises(InvalidInput, match="Invalid filter key"):
        SalienceStore(store).search(("a",), filter={key: 1})


def test_session_speakers_become_authors(store):
    session = SalienceSession("a", store, speakers={"user": "Maya"})
    items = [{"role": "user", "content": "I keep bees"}, {"role": "assistant", "content": "Bees!"}]
    asyncio.run(session.add_items(items))
    assert asyncio.run(session.get_items()) == items
    assert [turn.author for turn in store.session("a").turns()] == ["Maya", None]
    assert "Maya: I keep bees" in store.context("Who keeps bees?").text
    with pytest.raises(InvalidInput, match="speakers"):
        SalienceSession("a", store, speakers={"human": "Maya"})


def test_dotted_filter_path_selects_a_nested_field(store):
    graph_store = SalienceStore(store)
    graph_store.put(("a",), "nested", {"user": {"address": {"floor": 3}}})
    graph_store.put(("a",), "literal", {"user.address.floor": 4})
    graph_store.put(("a",), "scalar", {"user": 3})

    def search_keys(condition):
        return {
            item.key
            for item in graph_store.search(("a",), filter={"user.address.floor": condition})
        }

    assert search_keys(3) == {"nested"}
    assert search_keys({"$gte": 3}) == {"nested", "literal"}


def test_session_settings_are_converted_and_validated(store):
    assert SalienceSession("a", store).session_settings == SessionSettings()
    assert SalienceSession("a", store, session_settings={"limit": 2}).session_settings.limit == 2
    with pytest.raises(TypeError, match="limitt"):
        SalienceSession("a", store, session_settings={"limitt": 2})
