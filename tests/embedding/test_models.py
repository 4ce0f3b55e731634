"""The built-in models, and how a namespace selects its model."""

import json

import numpy as np
import pytest
import tokenizers
from hypothesis import example, given, settings
from hypothesis import strategies as st

import salience
from salience import ModelMismatch, OnnxEmbedder
from salience.embedding.base import compute_vectors
from salience.embedding.calibration import measure_calibration
from salience.embedding.model_spec import MULTILINGUAL_MODEL, SMALL_MODEL
from tests.helpers.fakes import embed_bag_of_words, get_contents

FACTS = ["Internal APIs use tRPC", "The office cat is called Mango", "Invoices are sent monthly"]
E5_MODEL = "intfloat/e5-small-v2"


def remember_facts(store):
    store.remember_many({"content": fact} for fact in FACTS)


def test_multilingual_model_matches_its_model_card():
    texts = [
        "富士山は、静岡県と山梨県にまたがる活火山で、標高3776.12 mで日本最高峰の独立峰である。",
        "What is the tallest mountain in Japan?",
        "Wer hat das Lied Achy Breaky Heart geschrieben?",
        "ドイツの首都はどこですか？",
    ]
    model = OnnxEmbedder("multilingual")
    vectors = compute_vectors(model, texts)
    assert vectors[1:] @ vectors[0] == pytest.approx([0.8869, 0.6792, 0.7534], abs=0.015)
    assert np.array_equal(model.embed(texts)[1], model.embed(texts[1:2])[0])


@pytest.fixture(scope="module")
def full_tokenizer():
    definition = tokenizers.Tokenizer.from_file(
        OnnxEmbedder("multilingual")._resolve_files().tokenizer
    )
    definition.padding = None
    return definition.compile()


@settings(max_examples=30)
@given(st.text())
@example("")
@example("Кошка спит. 明天我坐火车去上班。แมวนอนหลับ Donaudampfschifffahrt it's 12345 🙂\0")
@example("def parse_args(self):\n\t" + " " * 200 + "return [MASK] <|return|>\r\n" + "=" * 99)
def test_vocabulary_index_gives_ids_of_full_tokenizer(full_tokenizer, text):
    tokenizer = OnnxEmbedder("multilingual")._load_runtime().get_tokenizer([text])
    assert tokenizer.encode(text).ids == full_tokenizer.encode(text).ids


def test_new_namespace_recalls_across_languages(path):
    with salience.open(path) as store:
        remember_facts(store)
        assert store.embedder.name == MULTILINGUAL_MODEL.name
        assert get_contents(store.recall("Как зовут кошку в офисе?", k=1)) == [FACTS[1]]
        assert get_contents(store.recall("发票多久发送一次？", k=1)) == [FACTS[2]]


def test_namespace_keeps_small_model_until_reembed(open_store):
    remember_facts(open_store(embedder="small"))
    store = open_store(embedder="default")
    other_store = open_store(embedder="default")
    assert store.scope(namespace="new").embedder.name == MULTILINGUAL_MODEL.name
    store.remember("Deploys happen on Tuesdays")
    assert get_contents(store.recall("pet", k=1, mode="vector")) == [FACTS[1]]
    assert store.embedder.name == SMALL_MODEL.name
    assert other_store.reembed() == 4
    assert get_contents(store.recall("кошка", k=1, mode="vector")) == [FACTS[1]]
    with pytest.raises(ModelMismatch):
        open_store(embedder="small").recall("pet")


def test_small_namespace_never_locates_multilingual_model(path, monkeypatch):
    with salience.open(path, embedder="small") as store:
        remember_facts(store)
    with open_without_multilingual_model(path, monkeypatch) as store:
        store.remember("Deploys happen on Tuesdays")
        assert get_contents(store.recall("pet", k=1, mode="vector")) == [FACTS[1]]
        assert store.count_missing_vectors() == 0


def open_without_multilingual_model(path, monkeypatch):
    list_snapshots = salience.embedding.model_files._list_snapshots

    def list_small_snapshots(spec):
        assert spec.name == SMALL_MODEL.name
        return list_snapshots(spec)

    monkeypatch.setattr(salience.embedding.model_files, "_list_snapshots", list_small_snapshots)
    return salience.open(path)


def test_write_is_rejected_if_model_changes_during_embedding(path):
    with salience.open(path, embedder="small") as store:
        remember_facts(store)
    with salience.open(path) as store, salience.open(path) as other_store:
        with pytest.raises(ModelMismatch):
            store.remember_many([{"content": "red fox"}], progress=lambda *_: other_store.reembed())
        assert len(store) == len(FACTS)


@pytest.mark.parametrize(
    "filler",
    ["Съешь же ещё этих мягких булок. " * 11, json.dumps({f"k{n}": n for n in range(60)})],
    ids=["Russian", "JSON"],
)
def test_tail_of_passage_over_token_limit_is_embedded(filler):
    texts = [f"{filler} The key is under the mat.", f"{filler} Invoices are sent monthly."]
    assert max(len(text.encode()) for text in texts) <= 700
    model = OnnxEmbedder("small")
    query_vectors = compute_vectors(model, ["where is the key", "billing invoices"], query=True)
    cosines = query_vectors @ compute_vectors(model, texts).T
    assert cosines.argmax(axis=1).tolist() == [0, 1]


def test_e5_is_recorded_with_revision_prompts_and_calibration(path, monkeypatch):
    with salience.open(path, embedder=E5_MODEL) as store:
        remember_facts(store)
        [hit, *_] = store.recall("what is our pet's name?")
        assert hit.memory.content == FACTS[1]
        assert not store.recall("how far away is Jupiter?", relevant_only=True)
    monkeypatch.delattr("salience.search.namespace_models.measure_calibration")
    with salience.open(path) as store:
        assert store.embedder.name.startswith(f"{E5_MODEL}@")
        assert store.embedder.name.endswith(" (passage:)")
        assert store.recall("what is our pet's name?")[0].breakdown.similarity == pytest.approx(
            hit.breakdown.similarity
        )
        with store._scope.read() as table:
            calibration = json.loads(table.state.calibration)
    assert calibration == {"baseline": pytest.approx(0.755, abs=0.02), "is_multilingual": False}


@pytest.mark.parametrize("spec", [SMALL_MODEL, MULTILINGUAL_MODEL], ids=lambda spec: spec.name)
def test_measured_calibration_agrees_with_built_in_one(spec):
    model = OnnxEmbedder(spec.name)

    def embed_in_narrow_range(texts, query):
        vectors = compute_vectors(model, texts, query=query)
        return np.hstack([np.full((len(texts), 1), 0.8), 0.6 * vectors])

    calibration = measure_calibration(embed_in_narrow_range)
    assert calibration.baseline == pytest.approx(0.66 + 0.36 * spec.calibration.baseline, abs=0.05)
    assert calibration.is_multilingual == spec.calibration.is_multilingual


def test_backfill_embeds_written_notes_first(open_store):
    embedded_texts = []

    def embed_and_record(texts):
        embedded_texts.extend(texts)
        return embed_bag_of_words(texts)

    store = open_store(embedder=None)
    store.remember("note")
    store.remember("important note", importance=0.9)
    store.remember_many({"content": f"turn {n}", "type": "episodic"} for n in range(40))
    assert open_store(embedder=embed_and_record).embed_missing() == 42
    assert {"important note", "note", "turn 39"} <= set(embedded_texts[:8])


def test_store_searches_by_keyword_without_onnx_runtime(cli, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys; sys.modules.update(onnxruntime=None, onnx=None, tokenizers=None)"
    )
    environment = {"SALIENCE_EMBEDDER": "default", "PYTHONPATH": str(tmp_path)}
    cache = tmp_path / "cache"
    result = cli("remember", FACTS[1], HF_HUB_CACHE=str(cache), **environment)
    assert "onnxruntime is not installed" in result.stderr
    assert not cache.exists()
    assert FACTS[1] in cli("recall", "mango", HF_HUB_CACHE=str(cache), **environment).stdout
