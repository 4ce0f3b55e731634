"""`recall(rerank=...)`, through the public API."""

import json
import math

import pytest

import salience
from salience.embedding import cross_encoder
from salience.search.reranking import RERANK_DEPTH
from tests.helpers.fakes import get_contents, time_ago

NOTES = ["Deploy the site", "Deploy the site on Fridays only", "Deploy notes live in the wiki"]


@pytest.fixture
def store(open_store):
    store = open_store(embedder=None)
    store.remember_many({"content": note} for note in NOTES)
    return store


def prefer_fridays(query, passages):
    return [0.99 if "Fridays" in passage else 0.01 for passage in passages]


def test_function_reorders_hits_and_keeps_top_similarity(store):
    before = store.recall("deploy site", track=False)
    after = store.recall("deploy site", track=False, rerank=prefer_fridays)
    assert (before[0].passage, after[0].passage) == (NOTES[0], NOTES[1])
    assert "rerank" not in before[0].signals
    assert after[0].signals["rerank"] > 0 > after[1].signals["rerank"]
    assert after[0].breakdown.similarity == pytest.approx(before[0].breakdown.similarity)
    for hit in after:
        assert sum(hit.signals.values()) == pytest.approx(hit.breakdown.similarity)


def test_constant_scores_keep_first_stage(store):
    before = store.recall("deploy site", track=False)
    after = store.recall("deploy site", track=False, rerank=lambda _, texts: [7] * len(texts))
    assert [hit.score for hit in after] == pytest.approx([hit.score for hit in before])


def test_hit_below_k_is_promoted_and_only_it_is_tracked(store):
    assert get_contents(store.recall("deploy site", k=1, rerank=prefer_fridays)) == [NOTES[1]]
    assert {m.content for m in store.query() if m.access_count} == {NOTES[1]}


def test_large_k_scores_only_rerank_depth(store):
    store.remember_many({"content": f"Deploy step {number}"} for number in range(40))
    passage_counts = []

    def count_passages(query, passages):
        passage_counts.append(len(passages))
        return prefer_fridays(query, passages)

    assert len(store.recall("deploy", k=40, rerank=count_passages)) == 40
    assert passage_counts == [RERANK_DEPTH]


def test_function_can_write_to_store(store):
    def write_and_score(query, passages):
        store.remember("Written while reranking")
        store.compact()
        return prefer_fridays(query, passages)

    assert store.recall("deploy site", rerank=write_and_score)[0].passage == NOTES[1]
    assert store.count() == len(NOTES) + 1


def test_outdated_hit_stays_below_its_correction(store):
    store.remember("The staging server is 10.0.0.5", created_at=time_ago(days=2))
    store.remember("The staging server is 10.0.0.9")
    newer, older = store.recall(
        "staging server", rerank=lambda _, texts: [50 * text.endswith("5") for text in texts]
    )
    assert older.outdated_by == newer.memory.id


@pytest.mark.parametrize("scores", [[1.0], [1, math.nan, 0], None, ["a", "b", "c"], [[1, 2]] * 3])
def test_invalid_scores_are_rejected(store, scores):
    with pytest.raises(salience.InvalidInput, match="must return 3 finite numbers"):
        store.recall("deploy", rerank=lambda *_: scores)


def test_invalid_arguments_are_rejected(store):
    with pytest.raises(salience.InvalidInput, match="rerank must be True, False or a function"):
        store.recall("deploy", rerank="yes")
    with pytest.raises(salience.InvalidInput, match="rerank requires a text query"):
        store.recall(vector=[1, 0], rerank=True)


def test_cross_encoder_reads_previous_turn_unless_filtered(store, monkeypatch):
    question = "Which editor do you prefer?"
    answer = "Helix is a fine editor"
    store.remember(question, type="episodic", session="chat", role="assistant")
    store.remember(answer, type="episodic", session="chat", role="user")
    store.remember("An editor is required", role="user")
    scored_texts = []

    def record_texts(query, texts):
        scored_texts.append(set(texts))
        return [0.0] * len(texts)

    monkeypatch.setattr(cross_encoder, "score_pairs", record_texts)
    store.recall("which editor?", rerank=True)
    store.recall("which editor?", rerank=True, role="user")
    store.recall("which editor?", rerank=record_texts)
    assert store.recall("zebra", rerank=True) == []
    assert scored_texts == [
        {question, f"{question}\n{answer}", "An editor is required"},
        {answer, "An editor is required"},
        {question, answer, "An editor is required"},
    ]


def test_cross_encoder_matches_its_model_card():
    passages = [
        "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square "
        "kilometers.",
        "Berlin is well known for its museums.",
    ]
    scores = cross_encoder.score_pairs("How many people live in Berlin?", passages)
    assert scores == pytest.approx([8.607, -4.320], abs=0.6)


def test_cross_encoder_promotes_answer(cli):
    answer = "Berlin has a population of 3.5 million people"
    for text in "Many people live in Berlin for its museums", answer:
        cli("remember", text)
    query = "recall", "how many people live in Berlin?", "--mode", "keyword"
    before, after = (
        json.loads(cli(*query, "--json", *flags).stdout) for flags in ([], ["--rerank"])
    )

    def compute_answer_share(hits):
        scores = {hit["passage"]: hit["score"] for hit in hits}
        return scores[answer] / sum(scores.values())

    assert compute_answer_share(after) > compute_answer_share(before)
    assert ", rerank " in cli(*query, "--rerank", "--explain").stdout
