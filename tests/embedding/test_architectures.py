"""Converting checkpoints to ONNX."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from salience.embedding.architectures import convert_checkpoint
from salience.embedding.runtime import _create_session

WIDTH = 16
CONFIG = {
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "layer_norm_eps": 1e-5,
    "hidden_act": "gelu",
    "pad_token_id": 1,
}
MODULES = (
    *(f"embeddings.{name}_embeddings" for name in ("word", "position", "token_type")),
    *(f"encoder.layer.0.attention.self.{name}" for name in ("query", "key", "value")),
    *(f"encoder.layer.0.{name}.dense" for name in ("attention.output", "intermediate", "output")),
)
NORMS = ("embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output")


def run_checkpoint(directory, model_type, tensors):
    directory.mkdir()
    save_file(tensors, directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps(CONFIG | {"model_type": model_type}))
    graph_path = directory / "model.onnx"
    convert_checkpoint(directory / "model.safetensors", graph_path, first_token_only=False)
    ids = np.array([[0, 7, 9, 2]], np.int64)
    session = _create_session(graph_path, thread_count=1)
    return session.run(None, {"input_ids": ids, "token_type_ids": 0 * ids})[0]


@pytest.mark.parametrize("model_type", ["roberta", "xlm-roberta"])
def test_roberta_equals_bert_with_positions_after_padding_id(tmp_path, model_type):
    rng = np.random.default_rng(0)
    tensors = {
        f"{name}.weight": rng.normal(0, 0.2, (WIDTH, WIDTH)).astype(np.float32) for name in MODULES
    }
    tensors |= {f"{name}.LayerNorm.weight": np.ones(WIDTH, np.float32) for name in NORMS}
    prefixed = {f"roberta.{name}": tensor for name, tensor in tensors.items()}
    output = run_checkpoint(tmp_path / "roberta", model_type, prefixed)
    positions = "embeddings.position_embeddings.weight"
    shifted = tensors | {positions: tensors[positions][2:]}
    assert output == pytest.approx(run_checkpoint(tmp_path / "bert", "bert", shifted), abs=0.1)
