"""Reading a model's pooling, prompts and token limit from its Sentence Transformers files."""

import json
import re
from pathlib import Path
from typing import Any

from salience.embedding.model_spec import ModelSpec, Pooling
from salience.errors import ModelUnavailable

CONFIG_FILES = (
    "config.json",
    "config_sentence_transformers.json",
    "modules.json",
    "sentence_bert_config.json",
    "tokenizer_config.json",
    "1_Pooling/config.json",
)

_MAX_TOKENS = 2048  # attention needs quadratic memory, and no passage is this long
_POOLING_FLAGS: dict[str, Pooling] = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_lasttoken": "lasttoken",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean",  # the same direction
}
# The E5 models name their prompts only in their model cards.
_E5_NAME = re.compile(r"\be5-(small|base|large)(?!.*instruct)", re.IGNORECASE)
_E5_PROMPTS = {"query": "query: ", "passage": "passage: "}


def read_model_config(spec: ModelSpec, directory: Path) -> ModelSpec:
    """Return `spec` with the settings that the files in `directory` state."""
    try:
        config, defaults, _, transformer, tokenizer, pooling = (
            _read_json(directory / name) for name in CONFIG_FILES
        )
        is_e5 = _E5_NAME.search(f"{spec.name} {config.get('_name_or_path')}")
        prompts = defaults.get("prompts") or (_E5_PROMPTS if is_e5 else {})
        default_prompt = prompts.get(defaults.get("default_prompt_name"), "")
        max_tokens = transformer.get("max_seq_length") or min(
            tokenizer.get("model_max_length", _MAX_TOKENS),
            config.get("max_position_embeddings", spec.max_tokens),
        )
        return spec._replace(
            pooling=_parse_pooling(pooling) if pooling else spec.pooling,
            query_prefix=prompts.get("query") or default_prompt,
            passage_prefix=prompts.get("document") or prompts.get("passage") or default_prompt,
            max_tokens=min(int(max_tokens), _MAX_TOKENS),
        )
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise ModelUnavailable(f"The configuration in {directory} is unusable ({error})") from error


def list_extra_modules(directory: Path) -> list[str]:
    """Return the modules of the model in `directory` that change a vector after pooling."""
    names = [module["type"].rpartition(".")[2] for module in _read_json(directory / "modules.json")]
    return [name for name in names if name not in ("Transformer", "Pooling", "Normalize")]


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}


def _parse_pooling(config: dict[str, Any]) -> Pooling:
    modes = [key for key, value in config.items() if key.startswith("pooling_mode_") and value]
    pooling = config.get("pooling_mode") or _POOLING_FLAGS.get(" ".join(modes))
    for supported in _POOLING_FLAGS.values():
        if pooling == supported:
            return supported
    raise ValueError(f"the pooling {pooling or modes} is not supported")
