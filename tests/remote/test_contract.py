"""The same calls give the same values and errors on SQLite, PostgreSQL and a remote store."""

import asyncio
import io
import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest

import salience
from salience import InvalidInput, NotFound, ScoreWeights, aio
from salience.core.context.token_estimator import count_tokens
from salience.models.document import NewDocument, NewTurn
from tests.helpers.fakes import NOW, embed_bag_of_words, get_contents


@pytest.fixture(params=["sqlite", "postgres", "remote"])
def store(request, clock):
    if request.param == "remote":
        yield request.getfixturevalue("open_remote")(namespace_prefix="")
        return
    location = request.getfixturevalue("path" if request.param == "sqlite" else "postgres_url")
    with salience.open(location, embedder=embed_bag_of_words, clock=clock) as local_store:
        yield local_store


def test_memory_keeps_every_field_and_type(store):
    metadata = {"$": "tuple", "value": [1, {"ü": None}]}
    memory = store.remember(
        "Deploys go out on Tuesdays 火",
        type="decision",
        files=(name for name in [Path("src/a.py")]),
        tags={"team": "core"},
        metadata=metadata,
        ttl=timedelta(days=2),
        created_at=NOW - timedelta(days=1),
    )
    assert (memory.files, memory.tags, memory.metadata) == (
        ("src/a.py",),
        {"team": "core"},
        metadata,
    )
    assert memory.created_date == date(2026, 3, 3)
    assert store.get(memory.short_id) == memory
    assert store.query(since=date(2026, 3, 3), type={"decision"}) == [memory]
    assert (len(store), store.count(type="note"), store.now()) == (1, 0, NOW)
    assert store.get_status().types == {"decision": 1}
    assert store.get_status().location == store.location


def test_recall_and_context_rank_and_count_usage(store):
    store.remember_many({"content": text} for text in ("We use tRPC", "Lunch is at noon"))
    [hit] = store.recall("tRPC", k=1, weights=ScoreWeights(beta=0))
    assert (hit.memory.content, hit.breakdown.recency) == ("We use tRPC", 0)
    vector = np.asarray(embed_bag_of_words(["Lunch is at noon"])[0], np.float32)
    assert get_contents(store.recall(vector=vector, k=1)) == ["Lunch is at noon"]
    context = store.context("tRPC")
    assert "We use tRPC" in context.text
    assert store.get_stats().served["context"].tokens == context.tokens
    store.save_weights(ScoreWeights(gamma=0.4))
    assert (store.weights.gamma, store.default_weights) == (0.4, ScoreWeights())


def test_context_fits_the_budget_of_a_custom_counter(store):
    store.remember_many({"content": f"Service {n} has its own queue"} for n in range(30))

    def count_triple(text):
        return 3 * count_tokens(text)

    context = store.context(budget=400, count_tokens=count_triple)
    assert 0 < len(context.memories) < 30
    assert count_triple(context.text) == context.tokens <= 400
    assert store.get_stats().served["context"].calls == 1


def test_lifecycle_of_a_memory(store, clock):
    old = store.remember("The API server listens on port 8080")
    clock.advance(days=1)
    new = store.remember("The API server listens on port 9090")
    assert new.conflicts == (old,)
    assert store.supersede(old.id, by=new.id, reason="moved").status == "superseded"
    assert [(event.kind, event.reason) for event in store.events(old.id)] == [
        ("superseded", "moved")
    ]
    assert store.withdraw(new.id).status == "reversed"
    assert store.restore(new.id).status == "active"
    assert store.mark_as_noise(new.id).importance == 0.25
    assert store.update(new.id, module="api").module == "api"
    assert store.history(new.id) == store.preview_forget(new.id)
    assert store.forget_where(module="api") == 2
    assert store.query(all=True) == []


@pytest.mark.parametrize(
    ("call", "error_type", "message"),
    [
        (lambda store: store.get("abcdef12"), NotFound, "abcdef12"),
        (lambda store: store.remember(" "), InvalidInput, "content"),
        (lambda store: store.query(colour="red"), InvalidInput, "colour"),
        (lambda store: store.query(since=NOW.replace(tzinfo=None)), InvalidInput, "no time zone"),
        (lambda store: store.remember("a", importance=float("nan")), InvalidInput, "finite"),
        (lambda store: store.forget_where(), InvalidInput, "requires a filter"),
        (lambda store: store.scope(namespace=""), InvalidInput, "namespace"),
    ],
)
def test_errors_have_the_same_type_and_message(store, call, error_type, message):
    with pytest.raises(error_type, match=message):
        call(store)


def test_scopes_separate_namespaces_and_agents(store):
    tenant = store.scope(namespace=" tenant/é%41\t")
    tenant.scope(agent="scout").remember("Private to scout")
    assert store.namespaces() == [" tenant/é%41\t"]
    assert (len(store), len(tenant), len(tenant.scope(agent="other"))) == (0, 1, 0)


def test_sessions_checkpoints_and_documents(store):
    with store.session("chat") as session:
        session.add("yes")
        session.add("yes")
    assert [turn.type for turn in session.turns()] == ["episodic"] * 2
    assert store.checkpoint("Add billing", next_steps=["test"]).type == "checkpoint"
    store.documents.put({"users.ann..diet": NewDocument({"likes": ["tea"]}, "likes tea")})
    [document] = store.documents.get_many(["users.ann..diet", "users.ann..absent"]).values()
    assert document.value == {"likes": ["tea"]}
    assert store.documents.list_collections("users") == {"users.ann"}
    store.documents.append_turns("run", [NewTurn({"n": 1}, "hello", "user")])
    assert [turn.value for turn in store.documents.list_turns("run")] == [{"n": 1}]


def test_export_and_import_round_trip(store, tmp_path):
    memory = store.remember("We use tRPC")
    assert store.export_to(tmp_path / "out.json") == 1
    assert json.loads((tmp_path / "out.json").read_text())[0]["id"] == memory.id
    with pytest.raises(InvalidInput, match="exists"):
        store.export_to(tmp_path / "out.json")
    output = io.StringIO()
    store.export_to(output)
    assert store.scope(namespace="a").import_from(output.getvalue().encode()).added == 1
    assert store.scope(namespace="b").import_records(store.export_records(vectors=True)).added == 1
    assert store.scope(namespace="c").import_from(tmp_path / "out.json", append=True).added == 1


def test_async_store_calls_the_same_store(store):
    async def main():
        async_store = aio.AsyncStore(store).scope(namespace="async")
        await asyncio.gather(*(async_store.remember(f"fact {n}") for n in range(10)))
        await async_store.session("chat").add("hello")
        return await async_store.count(), len(await async_store.export_records())

    assert asyncio.run(main()) == (10, 11)


def test_adapters_read_what_they_wrote(store):
    from salience.adapters.langgraph import SalienceStore

    graph_store = SalienceStore(store)
    graph_store.put(("users", "ann"), "diet", {"text": "allergic to peanuts"})
    assert [item.key for item in graph_store.search(("users",), query="peanuts")] == ["diet"]
    graph_store.delete(("users", "ann"), "diet")
    assert graph_store.get(("users", "ann"), "diet") is None
