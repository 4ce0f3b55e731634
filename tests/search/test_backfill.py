"""Embedding stored memories within a time limit, and searching while vectors are missing."""

import json
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import salience
from salience import InvalidInput, OnnxEmbedder
from salience.agents.hooks.backfill import embed_pending_memories
from salience.agents.hooks.events import parse_event
from salience.cli import root_group
from salience.factory import StoreConfig
from salience.search import backfill
from tests.helpers.fakes import embed_bag_of_words, get_contents

BYTES_PER_SEC = 4000
TURNS = [f"Turn {number:03} is about the weather. " + "It rains. " * 17 for number in range(400)]


@pytest.fixture
def model(monkeypatch):
    """Replaces the local models with one that takes simulated time, and records its `texts`."""
    state = SimpleNamespace(texts=[], elapsed_secs=0.0)

    def embed_slowly(self, texts, *, query=False):
        state.texts += texts
        state.elapsed_secs += sum(map(len, texts)) / BYTES_PER_SEC
        return embed_bag_of_words(texts)

    monkeypatch.setattr(OnnxEmbedder, "embed", embed_slowly)
    monkeypatch.setattr(OnnxEmbedder, "preload", lambda self: None)
    monkeypatch.setattr(backfill, "time", SimpleNamespace(monotonic=lambda: state.elapsed_secs))
    return state


def remember_turns(store, contents):
    store.remember_many({"content": content, "type": "episodic"} for content in contents)


def test_embed_missing_stops_at_timeout_and_resumes(open_store, model):
    remember_turns(open_store(embedder=None), TURNS)
    store = open_store(embedder="small")
    embedded_count = store.embed_missing(timeout=2.5)
    assert model.elapsed_secs == pytest.approx(2.5, abs=0.1)
    assert embedded_count + store.count_missing_vectors() == len(TURNS)
    assert store.embed_missing() == len(TURNS) - embedded_count


def test_memory_that_exceeds_timeout_is_left_to_unlimited_call(open_store, model):
    remember_turns(open_store(embedder=None), ["short", "A long report. " * 2000])
    store = open_store(embedder="small")
    assert store.embed_missing(timeout=2) == 1
    assert model.elapsed_secs < 2
    assert store.embed_missing() == 1


def test_recall_embeds_its_keyword_matches_first(open_store, model):
    oldest = "The lighthouse key is with the harbour master"
    remember_turns(open_store(embedder=None), [oldest, *TURNS])
    store = open_store(embedder="small")
    [hit] = store.recall("lighthouse key", k=1)
    assert hit.memory.content == oldest
    assert oldest in model.texts
    assert TURNS[0] not in model.texts


def test_unembedded_match_is_scored_as_in_store_without_model(open_store):
    note = "Invoices are archived by the ledger_sync job"
    query = "why does the ledger_sync job skip some invoices on weekends?"
    keyword_store = open_store(embedder=None)
    keyword_store.remember(note)
    store = open_store(backfill_timeout=0)
    store.remember_many({"content": f"Office plant {number} needs water"} for number in range(9))
    [expected] = keyword_store.recall(query, k=1, track=False)
    [hit] = store.recall(query, k=1, track=False)
    assert hit.memory.content == note
    assert hit.breakdown.similarity == pytest.approx(expected.breakdown.similarity)
    assert get_contents(store.context(query, unsolicited=True).memories) == [note]


def test_import_command_leaves_remaining_vectors_to_later_calls(path, tmp_path, model):
    source = tmp_path / "turns.jsonl"
    source.write_text("\n".join(json.dumps({"content": turn}) for turn in TURNS))
    options = ["--store", str(path), "--embedder", "small"]
    result = CliRunner().invoke(
        root_group, ["import", str(source), *options], catch_exceptions=False
    )
    assert "Added 400 memories" in result.stdout
    assert model.elapsed_secs == pytest.approx(5, abs=0.1)
    missing_count = len(set(TURNS) - set(model.texts))
    assert f"{missing_count} memories can be found by keyword only" in result.stderr


@pytest.mark.parametrize("timeout", [-1, float("nan"), "5"])
def test_invalid_timeout_is_rejected_before_import(store, timeout):
    with pytest.raises(InvalidInput, match="timeout must"):
        store.embed_missing(timeout=timeout)
    with pytest.raises(InvalidInput, match="embed_timeout must"):
        store.import_from(b'{"content": "note"}', embed_timeout=timeout)
    assert len(store) == 0


def test_reply_hook_embeds_for_one_second(path, model, monkeypatch):
    monkeypatch.setattr(OnnxEmbedder, "is_downloaded", True)
    event = parse_event(b'{"hook_event_name": "Stop", "cwd": "."}')
    with salience.open(path, embedder=None) as store:
        remember_turns(store, TURNS)
        embed_pending_memories(event, StoreConfig(str(path)))
        assert model.elapsed_secs == pytest.approx(1, abs=0.1)
        assert store.get_status().unembedded == len(set(TURNS) - set(model.texts))
