"""Converting a safetensors checkpoint of a BERT-family encoder to ONNX, without PyTorch."""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto
from safetensors import safe_open

from salience.embedding.graph_builder import CONTRIB, GraphBuilder

type Config = dict[str, Any]

_ENCODER_PREFIX = re.compile(r"^(bert|roberta|model)\.")  # in a checkpoint that has a task's head


def convert_checkpoint(weights_path: Path, output_path: Path, *, first_token_only: bool) -> None:
    """Write the model in `weights_path` and the `config.json` beside it to `output_path`.

    The graph takes one sequence. Its output is `logits` for a BERT sequence classifier, such as a
    cross-encoder, and otherwise `last_hidden_state`. With `first_token_only`, the last layer skips
    the other tokens, which CLS pooling and classifiers ignore.
    """
    config = json.loads(weights_path.with_name("config.json").read_bytes())
    model_type = config.get("model_type")
    if model_type not in _ENCODERS:
        raise ValueError(
            f"its model_type is {model_type!r}, which needs ONNX weights; safetensors can be used "
            f"for {', '.join(_ENCODERS)}"
        )
    with safe_open(weights_path, "numpy") as checkpoint:
        names = {_ENCODER_PREFIX.sub("", name): name for name in checkpoint.offset_keys()}

        def get_tensor(name: str) -> Any:
            return checkpoint.get_tensor(names[name]).astype(np.float32) if name in names else None

        graph = GraphBuilder(get_tensor)
        hidden = _ENCODERS[model_type](graph, config, first_token_only)
        if config.get("architectures") == ["BertForSequenceClassification"]:
            graph.add_output("logits", _add_classifier(graph, hidden))
        else:
            graph.add_output("last_hidden_state", hidden)
    graph.save(output_path)


def _add_bert(graph: GraphBuilder, config: Config, first_token_only: bool) -> str:
    if config.get("position_embedding_type", "absolute") != "absolute":
        raise ValueError(f"position_embedding_type is {config['position_embedding_type']!r}")
    epsilon = config["layer_norm_eps"]
    token_ids = graph.add_input("input_ids")
    positions = graph.add_positions(token_ids)
    is_roberta = config["model_type"] != "bert"
    # RoBERTa's activations have outliers, which make int8 too inaccurate.
    add_linear = partial(graph.add_linear, quantize=not is_roberta)
    if is_roberta:  # its positions start after the padding token's id
        positions = graph.add_node("Add", positions, config["pad_token_id"] + 1)
    hidden = graph.add_node(
        "Sum",
        graph.add_lookup(token_ids, "embeddings.word_embeddings"),
        graph.add_lookup(positions, "embeddings.position_embeddings"),
        graph.add_lookup(graph.add_input("token_type_ids"), "embeddings.token_type_embeddings"),
    )
    hidden = graph.add_layer_norm(hidden, "embeddings.LayerNorm", epsilon)

    def add_residual(residual: str, value: str, module: str) -> str:
        total = graph.add_node("Add", residual, add_linear(value, f"{module}.dense"))
        return graph.add_layer_norm(total, f"{module}.LayerNorm", epsilon)

    for index in range(config["num_hidden_layers"]):
        layer = f"encoder.layer.{index}"
        projections = [
            add_linear(hidden, f"{layer}.attention.self.{name}")
            for name in ("query", "key", "value")
        ]
        attended = _add_attention(graph, config, *projections)
        if first_token_only and index == config["num_hidden_layers"] - 1:
            hidden = graph.add_first_token(hidden)
            attended = graph.add_first_token(attended)
        hidden = add_residual(hidden, attended, f"{layer}.attention.output")
        expanded = add_linear(hidden, f"{layer}.intermediate.dense")
        activated = _add_activation(graph, expanded, config["hidden_act"])
        hidden = add_residual(hidden, activated, f"{layer}.output")
    return hidden


def _add_classifier(graph: GraphBuilder, hidden: str) -> str:
    first_token = graph.add_node("Gather", hidden, 0, axis=1)
    pooled = graph.add_node("Tanh", graph.add_linear(first_token, "pooler.dense", quantize=False))
    return graph.add_linear(pooled, "classifier", quantize=False)


def _add_modernbert(graph: GraphBuilder, config: Config, first_token_only: bool) -> str:
    if config["mlp_bias"]:
        raise ValueError("its mlp_bias is true")
    epsilon = config["norm_eps"]
    token_ids = graph.add_input("input_ids")
    positions = graph.add_positions(token_ids)
    column = graph.add_node(
        "Unsqueeze", graph.add_node("Cast", positions, to=TensorProto.FLOAT), [1]
    )
    global_rotation = _add_rotation_tables(graph, config, column, config["global_rope_theta"])
    local_rotation = _add_rotation_tables(graph, config, column, config["local_rope_theta"])
    window_bias = _add_window_bias(graph, column, config["local_attention"] // 2)
    hidden = graph.add_lookup(token_ids, "embeddings.tok_embeddings")
    hidden = graph.add_layer_norm(hidden, "embeddings.norm", epsilon)
    for index in range(config["num_hidden_layers"]):
        layer = f"layers.{index}"
        is_global = index % config["global_attn_every_n_layers"] == 0
        rotation = global_rotation if is_global else local_rotation
        normed = graph.add_layer_norm(hidden, f"{layer}.attn_norm", epsilon) if index else hidden
        query, key, value = graph.add_split(graph.add_linear(normed, f"{layer}.attn.Wqkv"), 3)
        query, key = (
            graph.add_node("RotaryEmbedding", part, [0], *rotation, domain=CONTRIB)
            for part in (query, key)
        )
        attended = _add_attention(
            graph, config, query, key, value, "" if is_global else window_bias
        )
        if first_token_only and index == config["num_hidden_layers"] - 1:
            hidden = graph.add_first_token(hidden)
            attended = graph.add_first_token(attended)
        hidden = graph.add_node("Add", hidden, graph.add_linear(attended, f"{layer}.attn.Wo"))
        normed = graph.add_layer_norm(hidden, f"{layer}.mlp_norm", epsilon)
        expanded, gate = graph.add_split(graph.add_linear(normed, f"{layer}.mlp.Wi"), 2)
        activated = _add_activation(graph, expanded, config["hidden_activation"])
        gated = graph.add_node("Mul", activated, gate)
        output = graph.add_token_scaled_linear(gated, f"{layer}.mlp.Wo")
        hidden = graph.add_node("Add", hidden, output)
    return graph.add_layer_norm(hidden, "final_norm", epsilon)


def _add_rotation_tables(
    graph: GraphBuilder, config: Config, position_column: str, theta: float
) -> tuple[str, str]:
    """Return the cosines and sines of the rotary embedding with base `theta`, by position."""
    head_size = config["hidden_size"] // config["num_attention_heads"]
    frequencies = theta ** -(np.arange(0, head_size, 2) / head_size)
    angles = graph.add_node("Mul", position_column, frequencies.astype(np.float32))
    return graph.add_node("Cos", angles), graph.add_node("Sin", angles)


def _add_window_bias(graph: GraphBuilder, position_column: str, radius: int) -> str:
    """Return an attention bias that masks the tokens that are more than `radius` apart."""
    offsets = graph.add_node("Sub", position_column, graph.add_node("Transpose", position_column))
    is_masked = graph.add_node("Greater", graph.add_node("Abs", offsets), np.float32(radius))
    bias = graph.add_node("Where", is_masked, np.float32(-1e4), np.float32(0))
    return graph.add_node("Unsqueeze", bias, [0, 1])


def _add_attention(
    graph: GraphBuilder, config: Config, query: str, key: str, value: str, bias: str = ""
) -> str:
    head_count = config["num_attention_heads"]
    inputs = query, key, value, "", "", bias
    return graph.add_node("MultiHeadAttention", *inputs, num_heads=head_count, domain=CONTRIB)


def _add_activation(graph: GraphBuilder, value: str, name: str) -> str:
    match name:
        case "gelu":
            return graph.add_node("Gelu", value, domain=CONTRIB)
        case "gelu_new" | "gelu_pytorch_tanh":
            return graph.add_node("FastGelu", value, domain=CONTRIB)
        case "silu" | "swish":
            return graph.add_node("QuickGelu", value, alpha=1.0, domain=CONTRIB)
        case "relu":
            return graph.add_node("Relu", value)
    raise ValueError(f"its activation function, {name!r}, is not supported")


_ENCODERS: dict[str, Callable[[GraphBuilder, Config, bool], str]] = {
    "bert": _add_bert,
    "roberta": _add_bert,
    "xlm-roberta": _add_bert,
    "modernbert": _add_modernbert,
}
