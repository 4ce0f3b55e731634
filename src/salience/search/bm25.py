"""The factors of BM25: query term weights (IDF and boosts), and term-frequency weights."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from salience.search.analyzer import BIGRAM_SEPARATOR, COMMON_TERMS, PREFIX_MARKER
from salience.search.indexing import FIELD_ONLY_COUNT
from salience.storage.index import Array

_K1 = 0.9  # term-frequency saturation
_B = 0.6  # length normalization
_MIN_MEAN_LENGTH = 40  # terms; keeps a paragraph among one-line memories from counting as long
_FIELD_TF_WEIGHT = 0.3  # about half of one occurrence in a short text

_CODE_BOOST = 4.0
_PREFIX_BOOST = 0.7
_COMMON_WORD_BOOST = 0.5
_BIGRAM_BOOST = 0.3


class TermWeights(NamedTuple):
    """Each array has one element per query term."""

    idf: Array
    """Relative to the IDF of a term that occurs in at most one passage."""
    boosts: Array
    """1 for an ordinary word."""
    normalized: Array
    """`idf * boosts`, scaled to sum to 1."""


def compute_term_weights(
    terms: Sequence[str], document_frequencies: Sequence[int], passage_count: int
) -> TermWeights:
    """Return the weights of `terms`, from their `document_frequencies` in `passage_count`."""
    passage_count = max(passage_count, 1)
    max_idf = math.log((passage_count + 1) / 1.5)
    absolute_idf = [
        math.log((passage_count + 1) / (min(frequency or 1, passage_count) + 0.5))
        for frequency in document_frequencies
    ]
    idf = np.array(absolute_idf) / max_idf
    boosts = np.array([_get_term_boost(term) for term in terms])
    weights = idf * boosts
    return TermWeights(idf, boosts, weights / (weights.sum() or 1.0))


def compute_tf_weights(term_counts: Array, lengths: Array, mean_length: float) -> Array:
    """Return `term_counts` saturated to [0, 1), normalized by `lengths` over `mean_length`."""
    length_norms = _K1 * (1 - _B) + _K1 * _B / max(mean_length, _MIN_MEAN_LENGTH) * lengths
    tf_weights: Array = term_counts / (term_counts + length_norms)
    tf_weights[term_counts == FIELD_ONLY_COUNT] = _FIELD_TF_WEIGHT
    return tf_weights


@lru_cache(maxsize=1 << 12)
def _get_term_boost(term: str) -> float:
    if term.isalpha():
        return _COMMON_WORD_BOOST if term in COMMON_TERMS else 1.0
    if BIGRAM_SEPARATOR in term:
        return _BIGRAM_BOOST
    if term.endswith(PREFIX_MARKER):
        return _PREFIX_BOOST
    # Embeddings do not distinguish error codes or versions. Paths and names score by their parts.
    return _CODE_BOOST if not term.isdigit() and any(map(str.isdigit, term)) else 1.0
