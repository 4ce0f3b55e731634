"""Long-term memory for AI agents: one file, no LLM, no API key, no daemon."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from salience.embedding.base import Embedder
    from salience.embedding.onnx import OnnxEmbedder
    from salience.embedding.openai import OpenAIEmbedder
    from salience.errors import (
        AccessDenied,
        EmbeddingError,
        InvalidInput,
        ModelMismatch,
        ModelUnavailable,
        NotFound,
        PassphraseError,
        RepositoryError,
        SalienceError,
        StoreBusy,
        StoreCorrupt,
        StoreError,
    )
    from salience.factory import open
    from salience.models.context import Context
    from salience.models.memory import Event, Hit, Memory
    from salience.models.scoring import QualityBreakdown, ScoreBreakdown, ScoreWeights
    from salience.store import Store

__version__ = "0.2.0"

__all__ = [
    "AccessDenied",
    "Context",
    "Embedder",
    "EmbeddingError",
    "Event",
    "Hit",
    "InvalidInput",
    "Memory",
    "ModelMismatch",
    "ModelUnavailable",
    "NotFound",
    "OnnxEmbedder",
    "OpenAIEmbedder",
    "PassphraseError",
    "QualityBreakdown",
    "RepositoryError",
    "SalienceError",
    "ScoreBreakdown",
    "ScoreWeights",
    "Store",
    "StoreBusy",
    "StoreCorrupt",
    "StoreError",
    "open",
]

_MODULES = (
    "errors",
    "models.scoring",
    "models.memory",
    "models.context",
    "embedding.base",
    "factory",
    "store",
)

if not TYPE_CHECKING:  # a type checker would accept any name

    def __getattr__(name):
        """Import a name on first use, since a hook with no output needs none of them."""
        for module_name in _MODULES if name in __all__ else ():
            if name in (namespace := vars(import_module(f"salience.{module_name}"))):
                return globals().setdefault(name, namespace[name])
        raise AttributeError(f"module 'salience' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
