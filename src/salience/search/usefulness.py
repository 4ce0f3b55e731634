"""The probability that a memory helps with a task: a logistic model over a few signals.

Unlike relevance, it is not relative to the best hit. `benchmarks/fit_usefulness.py` computes the
coefficients.
"""

import math
from typing import NamedTuple

import numpy as np

from salience.embedding.calibration import CosineCalibration
from salience.search.features import CandidateFeatures
from salience.search.query_parser import ParsedQuery, is_informative_term
from salience.storage.index import Array

_MAX_SUBJECT_TERMS = 3  # with this many, a prompt certainly has a subject
# The background of a store with few memories is estimated from these imaginary ones too.
_PRIOR_COUNT = 2
_PRIOR_BACKGROUND = 0.1
_MAX_NOTE_BACKGROUND = 0.3  # above it, the other notes are on the subject, not chance matches
_PERIOD_USEFULNESS = 0.7
_BYTES_PER_TERM = 10  # of an English prompt, for each informative term


class Coefficients(NamedTuple):
    """The log-odds that one unit of each signal adds."""

    intercept: float
    similarity: float
    """The calibrated cosine: 0 for unrelated texts."""
    background: float
    """The mean similarity of the other candidates. A vague prompt is near all of them."""
    rare_terms: float
    """How rare the matching terms are, both in the store and among the candidates."""
    coverage: float
    """The square of the fraction of the prompt that matches."""
    subject_terms: float
    """How many informative terms the prompt has, up to three. "y" and "do it" have none."""
    prompt_length: float
    candidate_count: float
    """Like `prompt_length`, a logarithm. Both make a chance match more likely."""


# By whether the memories are written notes, and whether there are similarities.
COEFFICIENTS = {
    (True, True): Coefficients(-6.57, 14.31, -18.99, 1.8, 0.17, 1.43, -1.15, -0.16),
    (True, False): Coefficients(-9.56, 0.0, 0.0, 2.95, 4.22, 2.44, -0.98, -0.11),
    (False, True): Coefficients(-7.02, 6.37, -6.68, 4.99, 0.36, 1.62, -0.83, -1.0),
    (False, False): Coefficients(-12.51, 0.0, 0.0, 5.55, 1.97, 1.92, -1.16, 0.18),
}


def estimate_usefulness(
    query: ParsedQuery,
    features: CandidateFeatures,
    calibration: CosineCalibration,
    *,
    are_notes: bool,
) -> Array:
    """Return the probability that each candidate in `features` helps with `query`.

    `calibration` belongs to the model of the cosines. Unless `are_notes`, the candidates are
    history, such as commits and turns, which helps far less often.
    """
    has_similarity = features.cosines is not None and (
        query.is_english or calibration.is_multilingual
    )
    signals = compute_signals(
        query, features, calibration if has_similarity else None, are_notes=are_notes
    )
    logits = np.array(COEFFICIENTS[are_notes, has_similarity]) @ signals
    if has_similarity and not query.is_english:
        translation_signals = _to_translation_signals(query, signals)
        logits = np.maximum(logits, np.array(COEFFICIENTS[are_notes, True]) @ translation_signals)
    # A candidate without a vector is scored as in a store with no model.
    keyword_logits = np.array(COEFFICIENTS[are_notes, False]) @ np.nan_to_num(signals)
    logits = np.where(np.isnan(logits), keyword_logits, logits)
    usefulness: Array = 1 / (1 + np.exp(-logits))
    if query.is_period_only and query.date_range:
        is_in_period = features.is_created_in(query.date_range)
        usefulness = np.maximum(usefulness, _PERIOD_USEFULNESS * is_in_period)
    return usefulness


def _to_translation_signals(query: ParsedQuery, signals: Array) -> Array:
    """Return `signals` for candidates in another language than `query`, which share no terms.

    The query's length comes from its bytes: its n-grams would make a question look like a page.
    """
    term_count = len(query.topic.encode(errors="replace")) / _BYTES_PER_TERM
    rows = Coefficients(*signals)._replace(
        rare_terms=0.0,
        coverage=0.0,
        subject_terms=min(term_count, _MAX_SUBJECT_TERMS),
        prompt_length=math.log1p(term_count),
    )
    return np.stack(np.broadcast_arrays(*rows))


def compute_signals(
    query: ParsedQuery,
    features: CandidateFeatures,
    calibration: CosineCalibration | None,
    *,
    are_notes: bool,
) -> Array:
    """Return each signal of `Coefficients` (row) for each candidate in `features` (column).

    Without `calibration`, the similarities are 0. With it, a candidate without a vector has NaN.
    """
    candidate_count = len(features.lengths)
    idf, boosts, normalized_weights = features.term_weights
    is_informative = np.array(list(map(is_informative_term, query.terms)), np.bool_)
    term_count = float((is_informative * np.minimum(boosts, 1) ** 2).sum())
    similarities = np.zeros(candidate_count)
    backgrounds = np.zeros(candidate_count)
    if calibration is not None and features.cosines is not None:
        similarities = (features.cosines - calibration.baseline) / (1 - calibration.baseline)
        similarities = np.maximum(similarities, 0)
        others = np.nansum(similarities) - similarities + _PRIOR_COUNT * _PRIOR_BACKGROUND
        backgrounds = others / (np.count_nonzero(~np.isnan(similarities)) - 1 + _PRIOR_COUNT)
    rare_terms = (is_informative * idf * np.minimum(boosts**2, 2)) @ features.tf_weights
    has_term = features.tf_weights > 0
    coverage = (is_informative * normalized_weights) @ has_term
    exclusivity = is_informative * np.minimum(boosts, 1) ** 2 / np.maximum(has_term.sum(axis=1), 1)
    rows = np.broadcast_arrays(
        1.0,
        similarities,
        np.minimum(backgrounds, _MAX_NOTE_BACKGROUND) if are_notes else backgrounds,
        np.log1p(rare_terms) + np.log1p(exclusivity @ has_term),
        coverage**2,
        min(term_count, _MAX_SUBJECT_TERMS),
        math.log1p(term_count),
        math.log(candidate_count),
    )
    return np.stack(rows)
