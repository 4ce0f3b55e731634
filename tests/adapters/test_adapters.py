"""The LangGraph store and the OpenAI Agents session."""

import asyncio
import importlib
import random
import runpy
import sys
from base64 import b64encode
from itertools import count
from pathlib import Path

import pytest
from agents.memory import Session, SessionSettings
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.store.base import GetOp, Item, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

import salience
from salience import InvalidInput
from salience.adapters.langgraph import SalienceStore
from salience.adapters.openai_agents import SalienceSession
from salience.transfer import export_records, import_records
from tests.helpers.fakes import get_contents

SECRET = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6"
LARGE_TEXT = b64encode(random.Random(0).randbytes(300_000)).decode()

PATHS = [("a",), ("a", "b"), ("a", "b", "c"), ("ab",), ("a/",), ("%", "b")]
NAMESPACES = st.sampled_from(PATHS)
KEYS = st.sampled_from(["k", "", ".k", "b..k"])
EDGE_CASE_VALUES = st.sampled_from(
    [None, True, 1, 1.5, "", " ", "x", "\0", "\ud800", [1], {"y": 1}]
)
VALUES = st.fixed_dictionaries({"n": st.integers(0, 2)}, optional={"x": EDGE_CASE_VALUES})
ORDERINGS = st.dictionaries(st.sampled_from(["$gt", "$gte", "$lt", "$lte"]), st.integers(0, 2))
EQUALITIES = EDGE_CASE_VALUES | st.dictionaries(st.sampled_from(["$eq", "$ne"]), EDGE_CASE_VALUES)
FILTERS = st.fixed_dictionaries({}, optional={"n": ORDERINGS, "x": EQUALITIES})
PATTERNS = st.builds(
    MatchCondition,
    st.sampled_from(["prefix", "suffix"]),
    st.lists(st.sampled_from("ab*"), max_size=2).map(tuple),
)
PAGINATION = {"limit": st.sampled_from([10, 2, 0]), "offset": st.integers(0, 1)}
OPS = st.one_of(
    st.builds(PutOp, NAMESPACES, KEYS, VALUES, st.none(), st.none()),
    st.builds(PutOp, NAMESPACES, KEYS, st.none(), st.none(), st.none()),
    st.builds(GetOp, NAMESPACES, KEYS),
    st.builds(SearchOp, st.just(()) | NAMESPACES, FILTERS, query=st.none(), **PAGINATION),
    st.builds(ListNamespacesOp, st.tuples(PATTERNS), st.none() | st.integers(1, 2), **PAGINATION),
)


def normalize_result(result):
    if isinstance(result, list):
        return [normalize_result(item) for item in result]
    return (result.namespace, result.key, result.value) if isinstance(result, Item) else result


def test_langgraph_store_matches_in_memory_store(store, clock):
    namespace_numbers = count()

    @given(st.lists(st.lists(OPS, min_size=1, max_size=4), min_size=3, max_size=12))
    @settings(max_examples=40)
    def compare_results(batches):
        adapter = SalienceStore(store.scope(namespace=str(next(namespace_numbers))))
        reference = InMemoryStore()
        # InMemoryStore lists any namespace that was ever used, so keep every namespace non-empty.
        seed_ops = [PutOp(path, "first", {"n": 0}) for path in PATHS]
        for ops in seed_ops, *batches, [SearchOp((), limit=100)]:
            clock.advance(seconds=1)
            assert normalize_result(adapter.batch(ops)) == normalize_result(reference.batch(ops))

    compare_results()


def test_search_with_query_respects_prefix_and_filter(store):
    adapter = SalienceStore(store)
    adapter.batch(
        [PutOp(("u", "1"), str(n), {"text": "likes green tea", "n": n}) for n in range(30)]
    )
    adapter.put(("u", "1"), "pet", {"text": "has a dog", "n": -1})
    adapter.put(("u", "10"), "pet", {"text": "has a dog named dog"})
    adapter.put(("u", "1"), "hidden", {"text": "dog"}, index=False)
    adapter.put(("u", "1"), "title", {"title": "cats", "body": "dog"}, index=["title"])
    [top_item] = adapter.search(("u", "1"), query="dog", limit=1)
    assert (top_item.namespace, top_item.key) == (("u", "1"), "pet") and top_item.score > 0
    assert adapter.search(("u",), query="green tea", filter={"n": -1}, limit=1)[0].key == "pet"
    last = asyncio.run(adapter.asearch(("u", "1"), query="dog", limit=99))[-1]
    assert (last.key, last.score) == ("hidden", None)
    assert SalienceStore(store.scope(agent="a")).search(()) == []


@pytest.mark.parametrize("query", [None, "tea"])
def test_filter_matches_all_value_encodings_beyond_first_batch(store, query):
    adapter = SalienceStore(store)
    adapter.batch([PutOp(("a",), str(n), {"text": "tea", "n": n}) for n in range(300)])
    adapter.put(("a", "b"), "packed", {"text": "tea\0", "n": 300})
    adapter.put(("a", "b"), "unsearched", {"n": 301}, index=False)
    adapter.put(("b",), "elsewhere", {"text": "tea", "n": 302})
    store.remember("tea", key="langgraph.a..by hand")

    def search_keys(**filter):
        return {item.key for item in adapter.search(("a",), query=query, filter=filter)}

    assert search_keys(n={"$gte": 299}) == {"299", "packed", "unsearched"}
    assert search_keys(content="tea") == {"by hand"}
    assert search_keys(n=-1) == set()


@pytest.mark.parametrize("value", [{}, {"retrieveCount": 1}, {"blob": LARGE_TEXT}], ids=len)
def test_value_survives_export_and_delete_removes_all_chunks(store, value):
    adapter = SalienceStore(store)
    copy_store = store.scope(namespace="copy")
    adapter.put(("a",), "k", {"blob": LARGE_TEXT[::-1]})
    adapter.put(("a",), "k", value)
    import_records(copy_store, list(export_records(store)))
    assert (
        adapter.get(("a",), "k").value == SalienceStore(copy_store).get(("a",), "k").value == value
    )
    assert len(store) == 1
    adapter.delete(("a",), "k")
    assert (store.count(all=True), adapter.list_namespaces()) == (0, [])


def test_delete_removes_item_text_from_files(path):
    with salience.open(path, embedder=None) as store:
        adapter = SalienceStore(store)
        for text in "xylophone", "xylophones":
            adapter.put(("a",), "k", {"text": text})
        adapter.delete(("a",), "k")
        assert not any(b"xyloph" in file.read_bytes() for file in path.parent.iterdir())


def test_batch_with_invalid_value_stores_nothing(store):
    with pytest.raises(InvalidInput, match="JSON"):
        SalienceStore(store).batch([PutOp(("a",), "1", {}), PutOp(("a",), "2", {"x": object()})])
    assert len(store) == 0


def test_get_refreshes_ttl_only_when_requested(store, clock):
    adapter = SalienceStore(store)
    adapter.put(("a",), "k", {}, ttl=10)
    for refresh in True, False:
        clock.advance(minutes=8)
        assert adapter.get(("a",), "k", refresh_ttl=refresh)
    clock.advance(minutes=8)
    assert adapter.get(("a",), "k") is None


@pytest.mark.parametrize("redact", [True, False])
def test_secrets_are_kept_only_with_redact_false_and_never_indexed(store, caplog, redact):
    adapter = SalienceStore(store, redact=redact)
    session = SalienceSession("s", store, redact=redact)
    adapter.put(("a",), "k", {"text": SECRET})
    asyncio.run(session.add_items([{"role": "user", "content": f"use {SECRET}"}]))
    for result in adapter.get(("a",), "k").value, asyncio.run(session.get_items()):
        assert (SECRET in str(result)) is not redact
    assert SECRET not in str(get_contents(store.query(all=True)))
    assert caplog.text.count("redacted") == 2 * redact


ITEMS = [
    {"role": "user", "content": "What is the weather in Oslo?"},
    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SECRET},
    {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": '{"city":"Oslo"}'},
    {"type": "function_call_output", "call_id": "c1", "output": "\0 -3°"},
    {
        "role": "user",
        "content": [{"type": "input_image", "image_url": f"data:image/png,{LARGE_TEXT}"}],
    },
    {"role": "assistant", "content": [{"type": "output_text", "text": "Snow", "annotations": []}]},
    {"role": "user", "content": ""},
    {"role": "user", "content": ""},
]


def test_session_round_trips_items_in_order(store, clock):
    async def run_scenario():
        session = SalienceSession("s", store)
        other = SalienceSession("t", store)
        assert isinstance(session, Session)
        await other.add_items(ITEMS[:1])
        await session.add_items(ITEMS[:3])
        clock.advance(hours=-1)
        await session.add_items(ITEMS[3:])
        assert await session.get_items() == ITEMS
        assert (await session.get_items(3), await session.get_items(0)) == (ITEMS[-3:], [])
        limited = SalienceSession("s", store, session_settings=SessionSettings(limit=1))
        assert await limited.get_items() == ITEMS[-1:]
        assert get_contents(store.recall("snow", k=1)) == ["Snow"]
        assert [await session.pop_item() for _ in range(3)] == ITEMS[:-4:-1]
        await session.clear_session()
        assert (await session.pop_item(), await other.get_items()) == (None, ITEMS[:1])
        assert store.count(all=True) == 1

    asyncio.run(run_scenario())


@pytest.mark.parametrize(
    ("adapter", "package"), [("langgraph", "langgraph.store"), ("openai_agents", "agents.items")]
)
def test_missing_extra_raises_import_error_with_its_name(monkeypatch, adapter, package):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"salience.adapters.{adapter}")
    with pytest.raises(ImportError, match=rf"salience\[{adapter.replace('_', '-')}\]"):
        importlib.import_module(f"salience.adapters.{adapter}")


@pytest.mark.parametrize(
    ("example", "expected_output"),
    [
        ("langgraph_store", "food {'text': 'Is allergic to peanuts'}\n"),
        ("openai_agents_session", "4 items\nWe deploy on Tuesdays.\n"),
    ],
)
def test_examples_print_expected_output(monkeypatch, capsys, example, expected_output):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setitem(salience.open.__kwdefaults__, "embedder", None)  # so nothing is downloaded
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{example}.py"))
    assert capsys.readouterr().out == expected_output
