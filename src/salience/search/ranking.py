"""Computing each candidate's relevance to a text query, from 0 to 1, and its breakdown by signal.

A candidate's signals sum to its logit. The top candidate's relevance is the confidence that
anything answers the query, and the others decay exponentially with their distance from it. The
steep decay limits the recency and usage bonuses to reordering near ties.
"""

import math
from dataclasses import dataclass

import numpy as np

from salience.embedding.calibration import DEFAULT_CALIBRATION, CosineCalibration
from salience.embedding.ranking_weights import DEFAULT_WEIGHTS, RankingWeights
from salience.search.calibration import compute_confidence
from salience.search.date_ranges import DateRange
from salience.search.features import CandidateFeatures
from salience.search.query_parser import (
    BY_ASSISTANT,
    ENDS_WITH_QUESTION,
    HAS_QUESTION,
    IS_RAW,
    MENTIONS_TIME,
    ParsedQuery,
)
from salience.storage.index import Array

SIGNALS = ("meaning", "keywords", "conversation", "speaker", "time", "substance")

# Factors on the semantic score for a language that the model does not support, by script.
_UNSUPPORTED_LATIN_FACTOR = 0.15
_UNSUPPORTED_SCRIPT_FACTOR = 0.02
_FIRST_NON_LATIN = "\u0370"
# In terms. A shorter turn is less informative, and a longer one depends less on adjacent turns.
_REFERENCE_TURN_LENGTH = 40
_PASSAGE_LENGTH = 120  # terms
_MAX_PENALIZED_PASSAGES = 4
_MAX_FOCUSED_TERMS = 16  # a query with more terms is a message rather than a question
_MAX_SPECIFICITY = 8.0
_REPORTING_DELAY_SECS = 5 * 86_400  # an event is often mentioned some days after it happened
_PERIOD_RELEVANCE = 0.7  # the minimum inside the period that is a query's only subject

# Decay of relevance per unit of logit, and the additional decay for a weak match.
DECAY_RATE = 0.45
_WEAK_MATCH_DECAY_RATE = 1.5


@dataclass(frozen=True, slots=True)
class Ranking:
    """The relevance of each candidate, and the signals that produced it."""

    relevance: Array
    contributions: Array
    """The positive part of the logit of each of SIGNALS (row) for each candidate (column)."""

    def split_by_signal(self, indices: Array) -> list[dict[str, float]]:
        """Return the relevance of the candidates at `indices`, each apportioned among SIGNALS."""
        parts = self.contributions.take(indices, axis=1)
        totals = parts.sum(axis=0)
        parts = parts / np.where(totals, totals, 1) * self.relevance.take(indices)
        return [dict(zip(SIGNALS, values, strict=True)) for values in parts.T.tolist()]


def rank_candidates(
    query: ParsedQuery,
    features: CandidateFeatures,
    calibration: CosineCalibration = DEFAULT_CALIBRATION,
    weights: RankingWeights = DEFAULT_WEIGHTS,
) -> Ranking:
    """Return the relevance to `query` of each candidate in `features`.

    `calibration` and `weights` belong to the model that produced the cosines.
    """
    if not features.passes_filter.any():
        no_logits = np.zeros((len(SIGNALS), len(features.passes_filter)))
        return Ranking(no_logits[0], no_logits)
    semantic_factor = 0.0 if features.cosines is None else _get_semantic_factor(query, calibration)
    signal_logits = compute_signal_logits(query, features, calibration, weights)
    contributions = np.maximum(signal_logits, 0)
    logits = signal_logits.sum(axis=0)
    deficits = 2 + 3 * semantic_factor - (logits - contributions[SIGNALS.index("substance")])
    decay = _compute_decay(logits, deficits, features.passes_filter)
    similarities = None
    if features.cosines is not None and semantic_factor == 1:
        similarities = _calibrate_cosines(features.cosines, calibration)
    date_matches = _compute_date_matches(query.date_range, features.created_at)
    confidence = compute_confidence(query, features, similarities, date_matches)
    relevance = confidence * decay * contributions.any(axis=0)
    if query.is_period_only and query.date_range:
        is_in_period = features.is_created_in(query.date_range) & features.passes_filter
        relevance = _PERIOD_RELEVANCE * is_in_period + (1 - _PERIOD_RELEVANCE) * relevance
    return Ranking(relevance, contributions)


def compute_signal_logits(
    query: ParsedQuery,
    features: CandidateFeatures,
    calibration: CosineCalibration,
    weights: RankingWeights,
) -> Array:
    """Return the logit of each of SIGNALS (row) for each candidate in `features` (column)."""
    signal_logits = np.zeros((len(SIGNALS), len(features.passes_filter)))
    if features.cosines is None:
        weights = DEFAULT_WEIGHTS
        semantic_scores = np.zeros(len(features.passes_filter))
    else:
        cosines = _impute_cosines(features.cosines)
        semantic_scores = _compute_semantic_scores(query, cosines, calibration)
    date_matches = _compute_date_matches(query.date_range, features.created_at)
    signals = compute_signals(query, features, semantic_scores, date_matches, weights)
    for name, row in signals.items():
        signal_logits[SIGNALS.index(name)] = row
    return signal_logits


def score_passages(
    query: ParsedQuery,
    bm25_scores: Array,
    cosines: Array | None,
    calibration: CosineCalibration,
    weights: RankingWeights,
) -> Array:
    """Return a logit for each passage of one memory, from its `bm25_scores` and `cosines`."""
    logits = weights.keyword * bm25_scores
    if cosines is not None:
        logits += weights.semantic * _compute_semantic_scores(query, cosines, calibration)
    return logits


def compute_signals(
    query: ParsedQuery,
    features: CandidateFeatures,
    semantic_scores: Array,
    date_matches: Array | None,
    weights: RankingWeights,
) -> dict[str, Array]:
    """Return the candidates' logits for each signal that applies to `query` and `features`.

    `semantic_scores` and `date_matches` have one element per candidate. `date_matches` is None if
    `query` has no date range.
    """
    term_weights = features.term_weights.normalized
    bm25_scores = term_weights @ features.tf_weights
    coverage = term_weights @ (features.tf_weights > 0)
    signals = {
        "meaning": weights.semantic * semantic_scores,
        "keywords": weights.keyword * _compute_specificity(features) * bm25_scores
        + weights.coverage * coverage**2,
    }
    signals["substance"] = _compute_content_prior(
        features, signals["meaning"] + signals["keywords"], weights
    )
    has_turns = features.sessions.any()
    if has_turns:
        term_scores = term_weights[:, None] * features.tf_weights
        signals["conversation"] = _compute_conversation(
            features, semantic_scores, term_scores, weights
        )
    if query.authors or (has_turns and query.is_about_user):
        is_wrong_speaker = query.is_about_user * (features.flags & BY_ASSISTANT != 0)
        signals["speaker"] = (
            weights.named_author * features.by_named_author
            - weights.assistant_penalty * is_wrong_speaker
        )
    if date_matches is not None or (has_turns and query.asks_for_time):
        mentions_time = query.asks_for_time * (features.flags & MENTIONS_TIME != 0)
        # A date in a long message is usually incidental to what it asks for.
        focus = min(_MAX_FOCUSED_TERMS / max(len(query.terms), 1), 1) ** 2
        date_logits = 0 if date_matches is None else weights.date_match * focus * date_matches
        signals["time"] = date_logits + weights.time_mention * mentions_time
    return signals


def _impute_cosines(cosines: Array) -> Array:
    """Replace NaN in `cosines` by the upper quartile of the others.

    A candidate without a vector was retrieved by keyword. With a lower value, any embedded memory
    would outrank it, and a partly embedded store would rank worse than one with no vectors.
    """
    is_missing = np.isnan(cosines)
    if not is_missing.any():
        return cosines
    known = np.sort(cosines[~is_missing])
    return np.where(is_missing, known[len(known) * 3 // 4], cosines)


def _calibrate_cosines(cosines: Array, calibration: CosineCalibration) -> Array:
    """Map `cosines` to similarities that are 0 for unrelated texts and 1 for identical ones."""
    similarities: Array = np.maximum(cosines - calibration.baseline, 0) / (1 - calibration.baseline)
    return similarities


def _compute_semantic_scores(
    query: ParsedQuery, cosines: Array, calibration: CosineCalibration
) -> Array:
    # Concave: a difference between low similarities is more informative than between high ones.
    scores: Array = np.log1p(_calibrate_cosines(cosines, calibration) / 0.25)
    return _get_semantic_factor(query, calibration) * scores


def _get_semantic_factor(query: ParsedQuery, calibration: CosineCalibration) -> float:
    if query.is_english or calibration.is_multilingual:
        return 1.0
    is_latin = max(query.terms, default="") < _FIRST_NON_LATIN
    return _UNSUPPORTED_LATIN_FACTOR if is_latin else _UNSUPPORTED_SCRIPT_FACTOR


def _compute_date_matches(date_range: DateRange | None, created_at: Array) -> Array | None:
    """Return 0 for a `created_at` before `date_range`, 1 inside it, and a decay after it."""
    if date_range is None:
        return None
    delay_secs = np.maximum(created_at - date_range.end.timestamp(), 0)
    decay = np.where(delay_secs > 0, 0.75 * np.exp(-delay_secs / _REPORTING_DELAY_SECS), 1.0)
    date_matches: Array = decay * (created_at >= date_range.start.timestamp())
    return date_matches


def _compute_decay(logits: Array, deficits: Array, passes_filter: Array) -> Array:
    """Return 1 for the top logit and exponentially less below it.

    A positive deficit is the distance below a good match's logit, and steepens the decay.
    """
    exponents = DECAY_RATE * logits - _WEAK_MATCH_DECAY_RATE * np.maximum(deficits, 0)
    exponents = np.where(passes_filter, exponents, -np.inf)
    decay: Array = np.exp(exponents - exponents.max())
    return decay


def _compute_specificity(features: CandidateFeatures) -> float:
    """Return a factor from 1 to _MAX_SPECIFICITY that increases with the query's total IDF."""
    return min(max(math.sqrt(features.term_weights.idf.sum() / 2.7), 1.0), _MAX_SPECIFICITY)


def _compute_conversation(
    features: CandidateFeatures, semantic_scores: Array, term_scores: Array, weights: RankingWeights
) -> Array:
    """Return logits for what a turn's adjacent turns and session match better than it does."""
    indices = np.arange(len(semantic_scores))
    has_previous = features.previous_indices >= 0
    previous = np.where(has_previous, features.previous_indices, indices)
    following = indices.copy()
    following[previous[has_previous]] = indices[has_previous]
    window = np.stack([indices, previous, previous[previous], following, following[following]])
    turn_scores = np.ascontiguousarray(term_scores.T)
    follows_question = features.flags[previous] & HAS_QUESTION
    question_gain = (
        np.maximum(turn_scores[previous] - turn_scores, 0).sum(axis=1) * follows_question
    )
    # Two turns back is usually the same speaker, who may still be on its subject.
    continuation_gain = np.maximum(turn_scores[previous[previous]] - turn_scores, 0).sum(axis=1)
    adjacent_logits = (
        weights.adjacent_semantic * (semantic_scores[window].max(axis=0) - semantic_scores)
        + weights.adjacent_keyword * (turn_scores[window].max(axis=0) - turn_scores).sum(axis=1)
        + weights.question_keyword * question_gain
        + weights.continuation_keyword * continuation_gain
    )
    semantic_gain = _compute_session_max(features, semantic_scores) - semantic_scores
    keyword_gain = (_compute_session_max(features, turn_scores) - turn_scores).sum(axis=1)
    session_logits = weights.session_semantic * semantic_gain
    session_logits += weights.session_keyword * keyword_gain
    logits: Array = (features.sessions != 0) * (
        _compute_context_dependence(features) * adjacent_logits + session_logits
    )
    return logits


def _compute_session_max(features: CandidateFeatures, values: Array) -> Array:
    """Return, for each candidate, the maximum of `values` over its session."""
    order = np.argsort(features.sessions)
    sessions = features.sessions[order]
    starts = np.flatnonzero(np.append(True, sessions[1:] != sessions[:-1]))
    maxima: Array = np.maximum.reduceat(values[order], starts)
    return maxima[np.searchsorted(sessions[starts], features.sessions)]


def _compute_context_dependence(features: CandidateFeatures) -> Array:
    """Return how much each turn depends on adjacent turns: 1 if short, tending to 0 if long."""
    return _REFERENCE_TURN_LENGTH / np.maximum(features.lengths, _REFERENCE_TURN_LENGTH)


def _compute_content_prior(
    features: CandidateFeatures, match_logits: Array, weights: RankingWeights
) -> Array:
    """Return a bonus for a note or a first turn, and penalties for length and for "Really?".

    The bonus scales with the candidate's own `match_logits`, so it cannot replace a match.
    """
    saturation_logit = match_logits[features.passes_filter].max() / 2 or 1.0
    novelty: Array = weights.novelty * np.minimum(match_logits / saturation_logit, 1)
    # Each passage is a chance to match by accident. The cap keeps a real match from being buried.
    passage_ratios = np.clip(features.lengths / _PASSAGE_LENGTH, 1, _MAX_PENALIZED_PASSAGES)
    length_logits: Array = -weights.length_penalty * np.log(passage_ratios)
    is_raw = features.flags & IS_RAW != 0
    if not is_raw.any():
        return length_logits + novelty
    capped_lengths = np.minimum(features.lengths + 1, _REFERENCE_TURN_LENGTH)
    brevity = np.log(_REFERENCE_TURN_LENGTH / capped_lengths)
    is_question = features.flags & ENDS_WITH_QUESTION != 0
    question_scores = _compute_context_dependence(features) * is_question
    penalty = weights.brevity_penalty * brevity + weights.question_penalty * question_scores
    return length_logits + np.where(is_raw, novelty * features.is_first_turn - penalty, novelty)
