"""The parameters of one search."""

from dataclasses import dataclass
from typing import Any

from salience.errors import InvalidInput
from salience.models.filters import SEARCH_MODES
from salience.models.memory import Reranker
from salience.models.scoring import ScoreWeights, validate_weights
from salience.utils.validation import (
    MAX_K,
    format_value,
    validate_choice,
    validate_finite,
    validate_int,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class SearchRequest:
    """The validated arguments of `Store.recall`, other than its filters."""

    query: str | None = None
    vector: Any = None
    mode: str = "hybrid"
    k: int = 10
    weights: ScoreWeights | None = None
    min_score: float | None = None
    relevant_only: bool = False
    track: bool = False
    rerank: bool | Reranker = False
    score_by_cosine: bool = False
    """Keep the order of the hits, but set each `score` to a similarity of at most 1."""

    def __post_init__(self) -> None:
        if self.query is None and (self.vector is None or self.mode == "keyword"):
            raise InvalidInput(
                "query is required, unless vector is passed with a mode other than 'keyword'."
            )
        if not (isinstance(self.rerank, bool) or callable(self.rerank)):
            raise InvalidInput(
                f"rerank must be True, False or a function, not {format_value(self.rerank)}."
            )
        if self.rerank and self.query is None:
            raise InvalidInput("rerank requires a text query: pass query as well as vector.")
        validate_weights(self.weights)
        # The validators also convert other numeric types, such as NumPy's, to int and float.
        object.__setattr__(self, "k", validate_int(self.k, "k", 1, MAX_K))
        validate_choice(self.mode, "mode", SEARCH_MODES)
        if self.min_score is not None:
            object.__setattr__(self, "min_score", validate_finite(self.min_score, "min_score"))

    @property
    def needs_embedding(self) -> bool:
        """Whether the search embeds `query`."""
        return bool(self.query) and self.vector is None and self.mode != "keyword"
