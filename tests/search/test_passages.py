"""Keyword scores for each passage, `Hit.passage`, and the indexed fields."""

import pytest

from salience.core import scope, writer
from salience.embedding.chunking import MAX_PASSAGE_BYTES
from tests.helpers.fakes import get_contents

FACT = "The lighthouse spare key is with the harbour master."
QUERY = "who holds the lighthouse spare key"
FILLER = [f"Report {number} says that the weekly numbers were as usual." for number in range(400)]
NOTES = ["Fix for lighthouse #6741", "Invoices go out monthly", "The logo is teal"]


def build_long_text(fact_index, sentence_count=400):
    return " ".join([*FILLER[:fact_index], FACT, *FILLER[fact_index:sentence_count]])


@pytest.fixture
def keyword_store(open_store):
    store = open_store(embedder=None)
    store.remember_many({"content": note} for note in NOTES)
    return store


def get_analyzer_version(store):
    with store._scope.read() as table:
        return table.state.analyzer_version


@pytest.mark.parametrize("fact_index", [0, 200, 400])
def test_match_in_long_memory_outranks_partial_match(keyword_store, fact_index):
    memory = keyword_store.remember(build_long_text(fact_index))
    top, second = keyword_store.recall(QUERY)
    assert top.memory.id == memory.id
    assert FACT in top.passage
    assert len(top.passage) <= MAX_PASSAGE_BYTES
    assert top.to_json()["passage"] == top.passage
    assert second.passage == NOTES[0]


def test_terms_in_one_passage_outrank_scattered_terms(keyword_store):
    together = keyword_store.remember(build_long_text(30, 60))
    sentences = ["A lighthouse.", *FILLER[:30], "A spare.", *FILLER[30:60], "A key."]
    scattered = keyword_store.remember(" ".join(sentences))
    ids = [hit.memory.id for hit in keyword_store.recall(QUERY)]
    assert ids[0] == together.id
    assert scattered.id in ids


def test_filter_finds_later_passage(keyword_store):
    keyword_store.remember_many({"content": f"Spare part {number}"} for number in range(30))
    memory = keyword_store.remember(build_long_text(30, 30), module="harbour")
    [hit] = keyword_store.recall("spare lighthouse", module="harbour")
    assert hit.memory.id == memory.id
    assert FACT in hit.passage


def test_deleted_memory_leaves_no_passage_postings(keyword_store):
    memory = keyword_store.remember(build_long_text(30, 60))
    assert keyword_store.recall("harbour")
    keyword_store.forget(memory.id)
    assert keyword_store.recall("harbour") == []
    assert keyword_store.verify().problems == ()


@pytest.mark.parametrize("mode", ["hybrid", "vector"])
def test_passage_is_located_by_cosine(open_store, mode):
    def embed_texts(texts):
        return [[1.0, 0.1] if "harbour" in text or text == "port" else [0.1, 1.0] for text in texts]

    store = open_store(embedder=embed_texts)
    store.remember(build_long_text(30, 60))
    [hit] = store.recall("port", mode=mode)
    assert FACT in hit.passage
    assert len(hit.passage) <= MAX_PASSAGE_BYTES


def test_long_memory_with_own_vector_is_one_passage(keyword_store):
    text = build_long_text(30, 60)
    keyword_store.remember(text, vector=[1.0, 0.0])
    assert keyword_store.recall("harbour")[0].passage == text


@pytest.mark.parametrize(
    "fields",
    [
        {"tags": {"team": "zanzibar"}},
        {"tags": {"zanzibar": "true"}},
        {"key": "auth/zanzibar"},
        {"module": "zanzibar"},
        {"files": ["src/auth/zanzibar.py"]},
        {"metadata": {"title": "Zanzibar rollout"}},
        {"metadata": {"name": "zanzibar-rollout"}},
        {"metadata": {"description": "About Zanzibar", "name": 7}},
    ],
    ids=str,
)
def test_word_in_field_is_found(keyword_store, fields):
    keyword_store.remember("Permissions are tuples", **fields)
    hits = keyword_store.recall("zanzibar", relevant_only=True)
    assert get_contents(hits) == ["Permissions are tuples"]


def test_word_in_content_outranks_word_in_field(keyword_store):
    keyword_store.remember("Zanzibar stores tuples")
    keyword_store.remember("Permissions are tuples", module="zanzibar")
    assert keyword_store.recall("zanzibar")[0].passage == "Zanzibar stores tuples"


def test_updated_fields_are_reindexed_for_every_connection(keyword_store, open_store):
    first = keyword_store.remember("Permissions are tuples", session="s", module="zanzibar")
    second = keyword_store.remember("Roles are groups", session="s", module="spanner")
    reader = open_store(embedder=None)
    assert reader.recall("zanzibar")[0].memory.id == first.id
    keyword_store.update(first.id, module="spanner")
    assert reader.recall("zanzibar") == []
    assert {hit.memory.id for hit in reader.recall("spanner")} == {first.id, second.id}
    assert keyword_store.verify().problems == ()


@pytest.fixture
def outdated_store(open_store, monkeypatch):
    """A store with an index of analyzer version 1."""
    store = open_store(embedder=None)
    with monkeypatch.context() as patch:
        patch.setattr(writer, "ANALYZER_VERSION", 1)
        store.remember_many({"content": note, "module": "zanzibar"} for note in NOTES)
    store.remember(build_long_text(200))
    assert store.verify().problems == ()
    return store


def test_search_upgrades_outdated_index(outdated_store):
    assert get_analyzer_version(outdated_store) == 1
    assert FACT in outdated_store.recall(QUERY)[0].passage
    assert len(outdated_store.recall("zanzibar")) == len(NOTES)
    assert outdated_store.verify().problems == ()


def test_large_outdated_index_works_until_compacted(outdated_store, monkeypatch):
    monkeypatch.setattr(scope, "_MAX_UPGRADE_SLOTS", 1)
    assert len(outdated_store.recall(QUERY)) == 2
    assert outdated_store.recall("zanzibar") == []
    outdated_store.compact()
    assert FACT in outdated_store.recall(QUERY)[0].passage
