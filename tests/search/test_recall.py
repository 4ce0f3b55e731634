import random

import numpy as np
import pytest

import salience
from salience import InvalidInput, ScoreWeights
from tests.helpers.fakes import NOW, get_contents, time_ago


def generate_records(rng, vectors):
    return [
        {
            "content": f"text {rng.random()}",
            "vector": vector,
            "module": rng.choice("abc"),
            "importance": rng.random(),
            "access_count": rng.choice([0, 0, 1, 9]),
            "created_at": time_ago(days=rng.uniform(-1, 40)),
        }
        for vector in vectors
    ]


def compute_cosine(first, second):
    return float(first @ second / np.linalg.norm(first) / np.linalg.norm(second))


def compute_expected_score(memory, similarity, weights, now):
    age = (now - memory.created_at).total_seconds()
    return weights.score(similarity, age, memory.importance, memory.access_count)


@pytest.mark.parametrize(("seed", "dimensions"), [(0, 3), (1, 17), (2, 384)])
def test_recall_matches_brute_force_across_writes(open_store, clock, seed, dimensions):
    rng = random.Random(seed)
    vector_rng = np.random.default_rng(seed)
    reader = open_store(embedder=None)
    writer = open_store(embedder=None)
    vectors = {}
    for _ in range(40):
        batch = vector_rng.standard_normal((rng.choice([1, 2, 40]), dimensions))
        added = writer.remember_many(generate_records(rng, batch))
        vectors.update(zip((memory.id for memory in added), batch, strict=True))
        target_id = rng.choice(writer.query(all=True)).id
        rng.choice(
            [
                writer.forget,
                writer.reverse,
                writer.restore,
                lambda memory_id: writer.update(memory_id, importance=1),
                lambda memory_id: writer.update(memory_id, ttl="1d"),
            ]
        )(target_id)
        clock.advance(hours=rng.choice([0, 9]))

        query = vector_rng.standard_normal(dimensions)
        k = rng.choice([1, 10, 200])
        weights = rng.choice([ScoreWeights(), ScoreWeights(beta=2, gamma=1, half_life_secs=9e4)])
        filters = rng.choice(
            [{}, {"module": "a"}, {"since": time_ago(days=9)}, {"as_of": time_ago(days=5)}]
        )
        now = filters.get("as_of", clock.now)
        live_memories = reader.query(**filters)
        expected_scores = [
            compute_expected_score(memory, compute_cosine(vectors[memory.id], query), weights, now)
            for memory in live_memories
        ]
        hits = reader.recall(vector=query, k=k, weights=weights, **filters)

        assert [hit.score for hit in hits] == pytest.approx(
            sorted(expected_scores)[::-1][:k], abs=0.006
        )
        assert {hit.memory.id for hit in hits} <= {memory.id for memory in live_memories}
        for hit in hits:
            assert (
                abs(hit.breakdown.similarity - compute_cosine(vectors[hit.memory.id], query))
                < 0.002
            )
            assert hit.score == compute_expected_score(
                hit.memory, hit.breakdown.similarity, weights, now
            )


@pytest.mark.parametrize("distribution", ["clustered", "random", "offset"])
def test_large_store_returns_exact_top_ten(open_store, distribution):
    vector_rng = np.random.default_rng(0)
    vectors = vector_rng.standard_normal((6030, 384)).astype(np.float32)
    if distribution == "clustered":
        vectors += vectors[vector_rng.integers(300, size=len(vectors))] * 1.5
    if distribution == "offset":  # all vectors have a high cosine, as with some models
        vectors += 2 * vectors[0]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    store = open_store(embedder=None)
    memories = store.remember_many(generate_records(random.Random(0), vectors[30:]))
    boosts = np.array(
        [compute_expected_score(memory, 1, ScoreWeights(), NOW) for memory in memories]
    )
    match_count = 0
    for query in vectors[:30]:
        expected_ids = {
            memories[index].id for index in np.argsort(-(vectors[30:] @ query) * boosts)[:10]
        }
        match_count += len(
            expected_ids & {hit.memory.id for hit in store.recall(vector=query, track=False)}
        )
    assert match_count >= 0.99 * 300
    late_memory = store.remember("written after the first searches", vector=vectors[1])
    assert store.recall(vector=vectors[1], k=1)[0].memory.id == late_memory.id


def test_large_store_returns_exact_top_ten_under_filters(path, clock, monkeypatch):
    monkeypatch.setattr("salience.storage.sqlite.binary_index._PAGE_SLOTS", 2048)
    monkeypatch.setattr("salience.storage.sqlite.binary_index._MIN_PARALLEL_SLOTS", 1)
    vector_rng = np.random.default_rng(0)
    vectors = vector_rng.standard_normal((12_000, 200)).astype(np.float32)
    vectors += vectors[vector_rng.integers(300, size=len(vectors))] * 1.5
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    rows = sorted(generate_records(random.Random(0), vectors), key=lambda row: row["created_at"])
    with salience.open(path, embedder=None, clock=clock) as store:
        added = store.remember_many(rows)
        vectors_by_id = {memory.id: row["vector"] for memory, row in zip(added, rows, strict=True)}
        for filters in (
            {"module": ["a", "b"]},
            {"since": time_ago(days=20)},
            {"until": time_ago(days=38)},
        ):
            live_memories = store.query(**filters)
            boosted = np.array(
                [
                    vectors_by_id[memory.id]
                    * compute_expected_score(memory, 1, ScoreWeights(), NOW)
                    for memory in live_memories
                ]
            )
            match_count = 0
            for query in vectors[:20]:
                expected_ids = {
                    live_memories[index].id for index in np.argsort(-(boosted @ query))[:10]
                }
                hits = store.recall(vector=query, track=False, **filters)
                match_count += len(expected_ids & {hit.memory.id for hit in hits})
            assert match_count >= 0.99 * 200
        assert len(store.recall(vector=vectors[0], weights=ScoreWeights(-1, -9, 0, 0, 1e12))) == 10


@pytest.mark.parametrize("name", ["beta", "gamma", "delta"])
def test_largest_weight_does_not_overflow(store, name):
    store.remember("red fox", importance=1)
    assert store.recall("red fox", weights=ScoreWeights(**{name: 1e30}))
    with pytest.raises(salience.InvalidInput, match=name):
        ScoreWeights(**{name: -1e31})


def test_long_query_retrieves_by_rarest_terms(store, monkeypatch):
    store.remember_many(
        {"content": f"fox den{number % 7} hill{number % 2} {number}"} for number in range(300)
    )
    monkeypatch.setattr("salience.search.matching._MAX_POSTINGS", 50)
    hits = store.recall("fox hill0 hill1 den1 den2 den3 17", mode="keyword", k=100)
    assert (len(hits), hits[0].memory.content) == (100, "fox den3 hill1 17")


def test_common_term_limit_does_not_change_results(store, monkeypatch):
    store.remember_many(
        {"content": f"fox den{number % 7} hill{number % 2} {number}"} for number in range(300)
    )
    store.remember("fox", module="alone")
    searches = [
        ("fox hill1 den3", {}),
        ("fox den3", {"module": "alone"}),
        ("fox den3 hill0 17", {}),
    ]
    expected = [
        store.recall(query, mode="keyword", track=False, **filters) for query, filters in searches
    ]
    monkeypatch.setattr("salience.search.matching._MAX_RARE_FREQUENCY", 200)
    assert [
        store.recall(query, mode="keyword", track=False, **filters) for query, filters in searches
    ] == expected


def test_long_memory_matches_once_by_last_passage(store):
    filler = " ".join(f"word{number}" for number in range(2000))
    store.remember(f"{filler}\n\n" + "zebra crossing " * 30)
    store.remember("zebra")
    for mode in "vector", "keyword", "hybrid":
        hits = store.recall("zebra crossing", mode=mode)
        assert len(hits) == 2
        assert hits[0].memory.content.startswith("word0")


@pytest.mark.parametrize(
    "query", ['"', "a - b", "NEAR(x y) OR *", "'; DROP TABLE memories; --", "\0", "\ud800", "%_\\"]
)
def test_recall_accepts_special_characters(store, query):
    store.remember("plain words")
    assert get_contents(store.recall(f"{query} plain", mode="keyword")) == ["plain words"]
    assert len(store.recall(query)) <= 1


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"query": "x", "k": 0},
        {"query": "x", "k": 10**9},
        {"query": "x", "mode": "fuzzy"},
        {"query": "x" * 100_001},
        {"query": 7},
        {"vector": [1.0, 0.0]},
        {"vector": [0.0] * 384},
        {"query": "x", "vector": [1.0]},
        {"query": "x", "min_score": float("nan")},
        {"query": "x", "weights": {"beta": 1}},
    ],
    ids=lambda arguments: str(arguments)[:40],
)
def test_recall_rejects_invalid_arguments(store, arguments):
    store.remember("x")
    with pytest.raises(InvalidInput):
        store.recall(**arguments)


def test_min_score_excludes_lower_scores(store):
    store.remember_many([{"content": "red fox"}, {"content": "blue whale"}])
    assert get_contents(store.recall("red fox", mode="vector", min_score=0.5)) == ["red fox"]


def test_saved_weights_become_default(open_store):
    store = open_store()
    flat_weights = ScoreWeights(beta=0, gamma=0, delta=0)
    store.remember("x")
    store.save_weights(flat_weights)
    assert open_store().weights == flat_weights
    assert open_store().recall("x")[0].breakdown.recency == 0
    store.save_weights(None)
    assert store.recall("x")[0].breakdown.recency > 0


def test_recall_and_context_increment_separate_counters(open_store):
    def get_counts(store):
        [memory] = store.query()
        return memory.access_count, memory.retrieve_count

    store = open_store()
    memory = store.remember("x")
    store.recall("x", track=False)
    store.context("x", track=False)
    store.history(memory.id)
    assert get_counts(store) == (0, 0)
    assert [store.recall("x")[0].memory.access_count for _ in range(3)] == [0, 1, 2]
    assert store.get(memory.id).access_count == 3
    store.context("x")
    assert get_counts(store) == (3, 1)
    store.recall("x")
    store.close()
    assert get_counts(open_store()) == (4, 1)
