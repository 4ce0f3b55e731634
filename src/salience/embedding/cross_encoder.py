"""The built-in reranker: a cross-encoder, which reads a query and a passage together."""

from collections.abc import Sequence
from functools import cache

from salience.embedding.model_files import resolve_model_files
from salience.embedding.model_spec import SAFETENSORS_FILE, ModelSpec
from salience.embedding.runtime import ModelRuntime
from salience.errors import ModelUnavailable

CROSS_ENCODER = ModelSpec(
    name="cross-encoder/ms-marco-MiniLM-L6-v2",
    revision="233902d25c440f23af6f7d6e94d2946bac0bee0a",
    weights_files=(SAFETENSORS_FILE,),
    pooling="cls",
    max_tokens=512,
)


def score_pairs(query: str, passages: Sequence[str]) -> list[float]:
    """Return the log-odds that each of `passages` answers `query`. The first call downloads."""
    runtime = _load_runtime()
    try:
        tokenizer = runtime.get_tokenizer([query, *passages])
        encodings = (tokenizer.encode((query, passage)) for passage in passages)
        return [float(runtime.run_inference(pair.ids, pair.type_ids)[0]) for pair in encodings]
    except ModelUnavailable:  # the files may be repaired before the next call
        _load_runtime.cache_clear()
        raise


@cache
def _load_runtime() -> ModelRuntime:
    return ModelRuntime(resolve_model_files(CROSS_ENCODER), CROSS_ENCODER)
