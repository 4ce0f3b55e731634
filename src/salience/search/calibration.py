"""The confidence that any candidate answers a query. It makes queries' relevance comparable."""

import math
from typing import NamedTuple

import numpy as np

from salience.search.features import CandidateFeatures
from salience.search.query_parser import HAS_QUESTION, IS_RAW, ParsedQuery
from salience.storage.index import Array

RELEVANCE_FLOOR = 0.05
"""A memory with a lower relevance is treated as unrelated to the query."""


class _Coefficients(NamedTuple):
    """Coefficients of a logistic model. A match that is no better than chance sums to 0."""

    intercept: float
    similarity: float
    rare_terms: float
    coverage: float
    date_match: float
    # The best chance match improves with the number of terms and of memories.
    memory_length: float
    query_length: float
    memory_count: float
    is_raw: float


_HYBRID_COEFFICIENTS = _Coefficients(
    intercept=0.6,
    similarity=18.3,
    rare_terms=5.6,
    coverage=3.0,
    date_match=1.6,
    memory_length=-0.65,
    query_length=-0.75,
    memory_count=-0.9,
    is_raw=-3.0,
)
_KEYWORD_COEFFICIENTS = _Coefficients(
    intercept=-3.3,
    similarity=0.0,
    rare_terms=13.0,
    coverage=4.2,
    date_match=2.0,
    memory_length=-1.0,
    query_length=-0.2,
    memory_count=-0.3,
    is_raw=-0.8,
)
_NAMED_AUTHOR_LOGIT = 4.0
_FULL_MATCH_LOGIT = 4.0  # the minimum when one candidate contains every significant query term
_LOGIT_SCALE = 2.0  # lifts a good match far enough above the floor for the next results to pass it
_MIN_CHANCE_SIMILARITY = 0.26  # an unrelated query exceeds it about 3% of the time in 200 memories
_MAX_MEMORY_COUNT = 2000  # above this, a larger penalty loses more true than false positives


def compute_confidence(
    query: ParsedQuery,
    features: CandidateFeatures,
    similarities: Array | None,
    date_matches: Array | None,
) -> float:
    """Return the confidence, from 0 to 1, that the best candidate in `features` answers `query`.

    A chance match gives RELEVANCE_FLOOR. `similarities` are calibrated cosines, or None to use
    keywords only, as for a candidate whose similarity is NaN. `date_matches` is None if `query` has
    no date range.
    """
    is_eligible = _get_eligible_mask(features)
    is_embedded = np.zeros_like(is_eligible) if similarities is None else ~np.isnan(similarities)
    best_logit = max(
        _compute_best_logit(query, features, values, date_matches, mask)
        for values, mask in (
            (similarities, is_eligible & is_embedded),
            (None, is_eligible & ~is_embedded),
        )
        if mask.any()
    )
    return 1 / (1 + (1 / RELEVANCE_FLOOR - 1) * math.exp(-_LOGIT_SCALE * best_logit))


def _compute_best_logit(
    query: ParsedQuery,
    features: CandidateFeatures,
    similarities: Array | None,
    date_matches: Array | None,
    is_eligible: Array,
) -> float:
    """Return the highest logit among the candidates in the mask `is_eligible`."""
    coefficients = _KEYWORD_COEFFICIENTS if similarities is None else _HYBRID_COEFFICIENTS
    idf, boosts, normalized_weights = features.term_weights
    has_term = features.tf_weights > 0
    if date_matches is not None:  # a date term matches a memory's timestamp as well as its text
        has_term |= np.outer(query.is_date_term, date_matches > 0.5)
    rare_terms = (idf * np.minimum(boosts**2, 2)) @ features.tf_weights
    logits = (
        coefficients.rare_terms * np.log1p(rare_terms)
        + coefficients.coverage * (normalized_weights @ has_term) ** 2
        + coefficients.memory_length * np.log1p(features.lengths)
        + _compute_prior_logits(features, coefficients)
    )
    if similarities is not None:
        logits += coefficients.similarity * similarities
    if date_matches is not None:
        logits += coefficients.date_match * date_matches
    if query.authors:
        logits += _NAMED_AUTHOR_LOGIT * features.by_named_author
    best_logit = (
        coefficients.intercept
        + coefficients.query_length * math.log1p(len(normalized_weights))
        + float(logits[is_eligible].max())
    )
    if best_logit < _FULL_MATCH_LOGIT:
        has_significant_term = has_term[boosts >= 1]
        if len(has_significant_term) and (has_significant_term.all(axis=0) & is_eligible).any():
            best_logit = _FULL_MATCH_LOGIT
    if similarities is not None and not query.is_english:
        # A translation shares no terms with the query, so the cosine alone must be able to suffice.
        chance = max(_MIN_CHANCE_SIMILARITY, 0.125 + 0.025 * math.log1p(features.memory_count))
        margin = float(similarities[is_eligible].max()) - chance
        best_logit = max(best_logit, coefficients.similarity * margin)
    return best_logit


def _compute_prior_logits(features: CandidateFeatures, coefficients: _Coefficients) -> Array:
    """Penalize each candidate by the estimated size of its class, raw or curated.

    A note among thousands of commits belongs to a small class, so a chance match is unlikely.
    """

    def compute_penalty(fraction: float) -> float:
        class_size = min(fraction * features.memory_count, _MAX_MEMORY_COUNT)
        return coefficients.memory_count * math.log1p(class_size)

    is_raw = features.flags & IS_RAW
    raw_fraction = np.count_nonzero(is_raw) / len(is_raw)
    raw_logit = compute_penalty(raw_fraction) + coefficients.is_raw
    return np.where(is_raw, raw_logit, compute_penalty(1 - raw_fraction))


def _get_eligible_mask(features: CandidateFeatures) -> Array:
    """Return a mask of the candidates that pass the filter, and the questions they reply to."""
    if features.passes_filter.all():
        return features.passes_filter
    is_eligible = features.passes_filter.copy()
    previous = features.previous_indices[features.passes_filter & (features.previous_indices >= 0)]
    is_eligible[previous] |= features.flags[previous] & HAS_QUESTION != 0
    return is_eligible
