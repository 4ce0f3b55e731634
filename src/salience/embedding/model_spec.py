"""`ModelSpec`, and the table of built-in embedding models."""

from typing import Literal, NamedTuple

from salience.embedding.calibration import CosineCalibration
from salience.embedding.ranking_weights import DEFAULT_WEIGHTS, MULTILINGUAL_WEIGHTS, RankingWeights

type Pooling = Literal["cls", "lasttoken", "max", "mean"]

SAFETENSORS_FILE = "model.safetensors"


class ModelSpec(NamedTuple):
    """How to locate, run and interpret a model."""

    name: str
    """A Hugging Face repository id, or a local directory."""
    revision: str | None = None
    """A commit hash. None accepts the cached revision, or else downloads the latest."""
    weights_files: tuple[str, ...] = (
        "onnx/model_quantized.onnx",
        "onnx/model.onnx",
        "model_quantized.onnx",
        "model.onnx",
        SAFETENSORS_FILE,
    )
    """Alternatives, in order of preference."""
    pooling: Pooling = "mean"
    """How token vectors are combined, if the model has no pooled output."""
    query_prefix: str = ""
    passage_prefix: str = ""
    max_tokens: int = 256
    """The most tokens in one inference."""
    index_vocabulary: bool = False
    """Whether to tokenize through a `VocabularyIndex`."""
    calibration: CosineCalibration | None = None
    """None if it must be measured."""
    ranking_weights: RankingWeights = DEFAULT_WEIGHTS


SMALL_MODEL = ModelSpec(
    name="Xenova/all-MiniLM-L6-v2",
    revision="751bff37182d3f1213fa05d7196b954e230abad9",
    weights_files=("onnx/model_quantized.onnx",),
    calibration=CosineCalibration(baseline=0.0, is_multilingual=False),
)
MULTILINGUAL_MODEL = ModelSpec(
    name="ibm-granite/granite-embedding-97m-multilingual-r2",
    revision="d0638e6c9b1f30388df3fd3187951b547c422883",
    weights_files=(SAFETENSORS_FILE,),
    pooling="cls",
    max_tokens=1024,  # it accepts 32,768, but no passage is longer than this
    index_vocabulary=True,
    # Unrelated texts average 0.70, but at that baseline chance matches pass the relevance floor.
    calibration=CosineCalibration(baseline=0.74, is_multilingual=True),
    ranking_weights=MULTILINGUAL_WEIGHTS,
)
BUILT_IN_MODELS = {
    "small": SMALL_MODEL,
    "multilingual": MULTILINGUAL_MODEL,
    SMALL_MODEL.name: SMALL_MODEL,
    MULTILINGUAL_MODEL.name: MULTILINGUAL_MODEL,
}


def get_model_spec(name: str) -> ModelSpec:
    """Return the spec of the built-in model `name`, or else a spec with default values."""
    return BUILT_IN_MODELS.get(name) or ModelSpec(name)
