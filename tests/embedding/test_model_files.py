"""A model in a directory works as its files say. The model here looks up a vector for each word."""

import json

import numpy as np
import onnx
import pytest
import tokenizers
from onnx import TensorProto, helper, numpy_helper
from xxhash import xxh3_64_hexdigest

from salience import EmbeddingError, InvalidInput, ModelMismatch, ModelUnavailable, OnnxEmbedder
from salience.embedding.base import resolve_embedder
from tests.helpers.fakes import get_contents

WORDS = ["unknown", "red", "fox", "blue", "whale", "ask", "tell"]


def write_weights(directory, table):
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "input_ids"], ["last_hidden_state"])],
        "lookup",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, "tokens"])],
        [helper.make_tensor_value_info("last_hidden_state", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(table.astype("f4"), "table")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    (directory / "model.onnx_data").unlink(missing_ok=True)
    onnx.save_model(
        model, directory / "model.onnx", save_as_external_data=True, location="model.onnx_data"
    )


def write_config(directory, name, content):
    (directory / name).parent.mkdir(exist_ok=True)
    (directory / name).write_text(json.dumps(content))


def decode_vector(vector):
    return {word: round(float(value), 2) for word, value in zip(WORDS, vector) if value}  # noqa: B905


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "cache"))
    directory = tmp_path / "model"
    directory.mkdir()
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary, unk_token="unknown"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.save(directory / "tokenizer.json")
    write_weights(directory, np.eye(len(WORDS), 64))
    return directory


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"pooling_mode_mean_tokens": True}, {"red": 0.5, "fox": 0.5}),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, {"red": 1}),
        ({"pooling_mode_max_tokens": True}, {"red": 1, "fox": 1}),
        ({"pooling_mode": "lasttoken"}, {"fox": 1}),
    ],
)
def test_pooling_follows_config(directory, config, expected):
    write_config(directory, "1_Pooling/config.json", config)
    assert decode_vector(OnnxEmbedder(directory).embed(["red fox"])[0]) == expected


def test_unsupported_config_raises_with_cause(directory):
    write_config(directory, "modules.json", [{"type": "sentence_transformers.models.Dense"}])
    with pytest.raises(EmbeddingError, match="Dense module"):
        OnnxEmbedder(directory).embed(["red fox"])
    write_config(directory, "1_Pooling/config.json", {"pooling_mode_weightedmean_tokens": True})
    with pytest.raises(ModelUnavailable, match="weightedmean"):
        OnnxEmbedder(directory).embed(["red fox"])


def test_prompts_follow_config_unless_overridden(directory):
    prompts = {"query": "ask ", "document": "tell "}
    write_config(directory, "config_sentence_transformers.json", {"prompts": prompts})
    model = OnnxEmbedder(directory)
    assert decode_vector(model.embed(["fox"], query=True)[0]) == {"ask": 0.5, "fox": 0.5}
    assert decode_vector(model.embed(["fox"])[0]) == {"tell": 0.5, "fox": 0.5}
    model = resolve_embedder(f"{directory}?query_prefix=red%20&passage_prefix=")
    assert decode_vector(model.embed(["fox"], query=True)[0]) == {"red": 0.5, "fox": 0.5}
    assert decode_vector(model.embed(["fox"])[0]) == {"fox": 1}
    with pytest.raises(InvalidInput, match="unknown option 'prefix'"):
        resolve_embedder(f"{directory}?prefix=red")


def test_token_limit_truncates_only_queries(directory):
    write_config(directory, "sentence_bert_config.json", {"max_seq_length": 4})
    model = OnnxEmbedder(directory)
    text = "red red red red fox"
    assert decode_vector(model.embed([text], query=True)[0]) == {"red": 1}
    assert decode_vector(model.embed([text])[0]).keys() == {"red", "fox"}


def test_store_reopens_directory_with_its_prefixes(open_store, directory):
    open_store(embedder=f"{directory}?query_prefix=blue+").remember_many(
        [{"content": "red"}, {"content": "blue"}]
    )
    assert get_contents(open_store(embedder="default").recall("ask", k=1, mode="vector")) == [
        "blue"
    ]
    directory.rename(directory.with_name("moved"))
    with pytest.raises(ModelMismatch, match=r"from .*model\?query_prefix"):
        open_store(embedder="default").recall("red")


def test_changed_external_weights_raise_mismatch(open_store, directory):
    open_store(embedder=directory).remember("red fox")
    write_weights(directory, np.eye(len(WORDS), 64, 1))
    with pytest.raises(ModelMismatch):
        open_store(embedder=directory).recall("fox")


def test_namespace_from_release_0_1_keeps_mean_pooling(open_store, directory):
    store = open_store(embedder=directory)
    store.remember("red fox")
    with store._scope.backend.write("default") as table:
        table.state.model = f"onnx:{xxh3_64_hexdigest((directory / 'model.onnx').read_bytes())}"
        table.state.model_source = None
    write_config(directory, "1_Pooling/config.json", {"pooling_mode_cls_token": True})
    [hit] = open_store(embedder=directory).recall("fox red", mode="vector")
    assert hit.breakdown.similarity > 0.99
