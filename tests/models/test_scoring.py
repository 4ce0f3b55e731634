import dataclasses
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from salience import InvalidInput, ScoreWeights
from salience.models.scoring import compute_quality

DAY = 86_400
WEIGHTS = ScoreWeights()

similarities = st.floats(-1, 1)
ages = st.floats(-1e9, 1e10)
importances = st.floats(0, 1)
uses = st.integers(0, 10**6)


@pytest.mark.parametrize(
    ("similarity", "days", "importance", "count", "score"),
    [
        (0.8, 0, 0.5, 0, 1.04),
        (0.8, 7, 0.5, 0, 0.92),
        (0.5, 14, 1.0, 5, 0.62558),
        (-0.2, 0, 1.0, 100, -0.2),
    ],
)
def test_recall_score_matches_reference_values(similarity, days, importance, count, score):
    assert WEIGHTS.score(similarity, days * DAY, importance, count) == pytest.approx(
        score, abs=5e-6
    )


@pytest.mark.parametrize(
    ("days", "has_commit", "manual", "served", "is_reversed", "parts"),
    [
        (0, False, True, 0, False, (40, 0, 20, 0, 0, 60)),
        (15, True, True, 0, False, (20, 25, 20, 0, 0, 65)),
        (0, True, False, 5, False, (40, 25, 0, 10, 0, 75)),
        (31, False, False, 0, True, (0, 0, 0, 0, -25, 0)),
    ],
)
def test_quality_score_matches_reference_values(
    days, has_commit, manual, served, is_reversed, parts
):
    breakdown = compute_quality(
        days=days,
        has_commit=has_commit,
        manual=manual,
        retrieve_count=served,
        is_reversed=is_reversed,
    )
    assert dataclasses.astuple(breakdown) == parts


@given(similarities, ages, importances, uses)
def test_terms_sum_to_score_and_bonuses_require_positive_similarity(similarity, age, weight, n):
    parts = WEIGHTS.breakdown(similarity, age, weight, n)
    score = WEIGHTS.score(similarity, age, weight, n)
    assert sum(dataclasses.astuple(parts)) == pytest.approx(score)
    if similarity <= 0:
        assert score == similarity
    else:
        assert 0.9 * similarity - 1e-12 <= score <= 1.5 * similarity + 1e-12


@given(similarities, ages, importances, uses, st.floats(0, 1))
def test_score_is_monotonic_in_each_signal(similarity, age, weight, n, step):
    floor = WEIGHTS.score(similarity, age, weight, n) - 1e-12
    assert WEIGHTS.score(similarity + step, age, weight, n) >= floor
    assert WEIGHTS.score(similarity, age - step * DAY, weight, n) >= floor
    assert WEIGHTS.score(similarity, age, min(1, weight + step), n) >= floor
    assert WEIGHTS.score(similarity, age, weight, n + 1) >= floor


@given(st.integers(-99, 999), st.booleans(), st.booleans(), uses, st.booleans())
def test_quality_is_clamped_sum_of_integer_terms(days, has_commit, manual, served, is_reversed):
    *parts, total = dataclasses.astuple(
        compute_quality(
            days=days,
            has_commit=has_commit,
            manual=manual,
            retrieve_count=served,
            is_reversed=is_reversed,
        )
    )
    assert all(isinstance(part, int) for part in parts)
    assert 0 <= parts[0] <= 40
    assert total == max(0, sum(parts)) <= 100


def test_future_date_has_age_zero_and_alpha_is_ignored():
    assert ScoreWeights(alpha=7).score(0.8, -DAY, 0.5, 0) == WEIGHTS.score(0.8, 0, 0.5, 0)


@pytest.mark.parametrize(
    "weights",
    [
        {"beta": math.nan},
        {"alpha": math.inf},
        {"half_life_secs": 0},
        {"half_life_secs": -1},
        {"gamma": "1"},
    ],
)
def test_invalid_weight_raises_error_with_its_name(weights):
    with pytest.raises(InvalidInput, match=next(iter(weights))):
        ScoreWeights(**weights)


@pytest.mark.parametrize(
    "arguments", [(math.nan, 0, 0.5, 0), (1, math.inf, 0.5, 0), (1, 0, 1.1, 0), (1, 0, 0.5, -1)]
)
def test_invalid_score_argument_raises_invalid_input(arguments):
    with pytest.raises(InvalidInput):
        WEIGHTS.score(*arguments)
