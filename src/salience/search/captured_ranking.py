"""Ranking the captured turns of coding agents, each by its best passage.

The general ranking is fitted to chat, where turns are short and a question shares words with its
answer. In an agent's session a long plan contains almost any word, and the answer to "what did I
decide?" is as often the assistant's. `benchmarks/sessions.py` measures the result.
"""

from typing import NamedTuple

import numpy as np

from salience.search.matching import KeywordMatcher
from salience.search.searcher import PreparedQuery
from salience.storage.index import Array, IndexSearch

# In units of calibrated similarity.
_KEYWORD_WEIGHT = 0.2
_LATER_PASSAGE_PENALTY = 0.1  # a plan or a report opens with the problem and its cause
_DECAY_RATE = 15.0  # of relevance, per unit


class _Coefficients(NamedTuple):
    """The log-odds that one unit of each signal adds to a passage's answering a question."""

    intercept: float
    similarity: float
    keywords: float
    known_terms: float
    """The share of the question's terms that any turn has. An unrelated subject has few."""


_COEFFICIENTS = _Coefficients(-9.2, 10.5, 6.2, 2.3)
_KEYWORD_COEFFICIENTS = _Coefficients(-7.1, 0.0, 6.8, 4.3)


class CapturedRanking(NamedTuple):
    """The arrays are parallel to the turns' slots."""

    decay: Array
    """1 for the best turn, and exponentially less below it."""
    answer_probabilities: Array
    """The probability that a turn is on the subject of the query, if the query is a question."""
    passage_indices: dict[int, int]
    """Which passage of a turn matches best, by slot."""


def rank_captured_turns(
    index: IndexSearch, matcher: KeywordMatcher, query: PreparedQuery, slots: Array
) -> CapturedRanking:
    """Rank the turns at `slots` of `index` for `query`, whose terms are those of `matcher`."""
    counts = index.get_ranking_features(slots)["passage_count"].astype(np.intp)
    starts = counts.cumsum() - counts
    offsets = np.arange(counts.sum()) - starts.repeat(counts)
    idf, boosts, normalized_weights = matcher.term_weights
    keywords = matcher.score_passages(slots.repeat(counts) + offsets) * (idf @ boosts)
    similarities = _compute_similarities(index, query, slots, counts)
    has_vector = ~np.isnan(similarities)
    mean_similarity = similarities[has_vector].mean() if has_vector.any() else 0
    # Without a vector, the keywords also predict the similarity.
    similarities = np.where(has_vector, similarities, mean_similarity + _KEYWORD_WEIGHT * keywords)
    scores = similarities + _KEYWORD_WEIGHT * keywords - _LATER_PASSAGE_PENALTY * (offsets > 0)
    best = np.lexsort((-scores, slots.repeat(counts))).take(starts)
    known_terms = normalized_weights @ (np.array(matcher.document_frequencies) > 0)
    signals = np.stack(np.broadcast_arrays(1.0, similarities[best], keywords[best], known_terms))
    logits = np.where(
        has_vector[best],
        np.array(_COEFFICIENTS) @ signals,
        np.array(_KEYWORD_COEFFICIENTS) @ signals,
    )
    decay = np.exp(_DECAY_RATE * (scores[best] - scores.max()))
    passage_indices = dict(zip(slots.tolist(), offsets[best].tolist(), strict=True))
    return CapturedRanking(decay, 1 / (1 + np.exp(-logits)), passage_indices)


def _compute_similarities(
    index: IndexSearch, query: PreparedQuery, slots: Array, counts: Array
) -> Array:
    """Return the calibrated cosine of each of the `counts` passages at `slots`, or else NaN."""
    cosines = {}
    is_english = query.parsed is not None and query.parsed.is_english
    if query.vector is not None and (is_english or query.calibration.is_multilingual):
        cosines = index.compute_passage_cosines(slots, query.vector)
    parts = [
        cosines.get(slot, np.full(count, np.nan))
        for slot, count in zip(slots.tolist(), counts.tolist(), strict=True)
    ]
    baseline = query.calibration.baseline
    similarities: Array = (np.concatenate(parts) - baseline) / (1 - baseline)
    return similarities
