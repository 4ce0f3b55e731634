"""The two formulas that rank memories: the recall score and the quality score. No I/O, no model."""

import math
from dataclasses import dataclass
from typing import Any

from salience.errors import InvalidInput
from salience.utils.validation import format_value, validate_finite, validate_unit_interval

MAX_QUALITY = 100
RECENCY_DAYS = 30
REVERSED_POINTS = -25

_MAX_WEIGHT = 1e30  # the index computes scores as 32-bit floats
_LN_2 = math.log(2)
_USAGE_SCALE = 5


@dataclass(frozen=True, slots=True)
class ScoreBreakdown:
    """The four terms of a recall score, which sum to `total`."""

    similarity: float
    recency: float
    importance: float
    usage: float

    @property
    def total(self) -> float:
        return self.similarity + self.recency + self.importance + self.usage

    def to_json(self) -> dict[str, float]:
        """Return the terms as a JSON object."""
        return {name: getattr(self, name) for name in self.__slots__}


@dataclass(frozen=True, slots=True)
class ScoreWeights:
    """The weights of recency (`beta`), importance (`gamma`) and usage (`delta`) in a recall score.

    `half_life_secs` is the age at which the recency bonus halves. `alpha` is for calibration tools:
    the formula always takes it as 1, so that scores stay on the similarity scale.
    """

    alpha: float = 1.0
    beta: float = 0.3
    gamma: float = 0.2
    delta: float = 0.1
    half_life_secs: float = 604_800

    def __post_init__(self) -> None:
        for name in self.__slots__:
            value = validate_finite(getattr(self, name), name)
            if abs(value) > _MAX_WEIGHT and name in ("beta", "gamma", "delta"):
                raise InvalidInput(f"{name} must be within ±{_MAX_WEIGHT:g}, not {value:g}.")
        if self.half_life_secs <= 0:
            raise InvalidInput(f"half_life_secs must be above 0, not {self.half_life_secs}.")

    def score(
        self, similarity: float, age_secs: float, importance: float, access_count: int
    ) -> float:
        """Return the recall score for a `similarity`, `age_secs`, `importance`, `access_count`."""
        return self.breakdown(similarity, age_secs, importance, access_count).total

    def breakdown(
        self, similarity: float, age_secs: float, importance: float, access_count: int
    ) -> ScoreBreakdown:
        """Return the terms of `score`, for the same arguments."""
        if validate_finite(access_count, "access_count") < 0:
            raise InvalidInput(f"access_count must be 0 or more, not {access_count}.")
        return self.compute_breakdown(
            validate_finite(similarity, "similarity"),
            validate_finite(age_secs, "age_secs"),
            validate_unit_interval(importance, "importance"),
            access_count,
        )

    def compute_breakdown(
        self, similarity: float, age_secs: float, importance: float, access_count: int
    ) -> ScoreBreakdown:
        """Return the same as `breakdown`, without validating the arguments."""
        recency, weight, usage = self.compute_bonuses(age_secs, importance, access_count)
        gate = similarity if similarity > 0 else 0.0
        return ScoreBreakdown(similarity, gate * recency, gate * weight, gate * usage)

    def compute_bonuses(
        self, age_secs: Any, importance: Any, access_count: Any, math_module: Any = math
    ) -> tuple[Any, Any, Any]:
        """Return the recency, importance and usage bonuses per unit of similarity.

        With `math_module=numpy` the arguments can be arrays, so the index uses the same formula.
        """
        age_secs = (age_secs + abs(age_secs)) / 2  # a future date counts as age 0
        return (
            self.beta * math_module.exp(age_secs * (-_LN_2 / self.half_life_secs)),
            self.gamma * (importance - 0.5),
            self.compute_usage_bonus(access_count, math_module),
        )

    def compute_max_multiplier(self) -> float:
        """Return the upper bound of score / similarity.

        Each bonus is monotonic, so its maximum is at an extreme of age, importance or usage.
        """
        extremes = self.compute_bonuses(0, 0, 0), self.compute_bonuses(math.inf, 1, math.inf)
        return 1 + sum(map(max, *extremes, strict=True), 0.0)

    def compute_usage_bonus(self, access_count: Any, math_module: Any = math) -> Any:
        """Return the usage bonus for `access_count`, per unit of similarity."""
        return self.delta * math_module.tanh(access_count / _USAGE_SCALE)


def validate_weights(weights: object) -> None:
    """Raise InvalidInput unless `weights` is a ScoreWeights or None."""
    if not (weights is None or isinstance(weights, ScoreWeights)):
        raise InvalidInput(f"weights must be ScoreWeights, not {format_value(weights)}.")


@dataclass(frozen=True, slots=True)
class QualityBreakdown:
    """The terms of a quality score. `total` is their sum, clamped to the range 0 to 100."""

    recency: int
    commit_association: int
    manual_capture: int
    retrieval_frequency: int
    contradiction: int
    total: int

    def to_json(self) -> dict[str, int]:
        """Return the terms as a JSON object."""
        return {
            "recency": self.recency,
            "commitAssociation": self.commit_association,
            "manualCapture": self.manual_capture,
            "retrievalFrequency": self.retrieval_frequency,
            "contradiction": self.contradiction,
            "total": self.total,
        }


def compute_recency_points(days: int) -> int:
    """Return the recency points for an age of `days` whole days."""
    return round(max(0, 40 * (1 - max(days, 0) / RECENCY_DAYS)))


def compute_static_points(
    has_commit: bool, manual: bool, retrieve_count: int
) -> tuple[int, int, int]:
    """Return the commit, capture and retrieval points, which depend on no date or branch."""
    return 25 if has_commit else 0, 20 if manual else 0, min(10, 2 * retrieve_count)


def compute_quality(
    *, days: int, has_commit: bool, manual: bool, retrieve_count: int, is_reversed: bool
) -> QualityBreakdown:
    """Return the quality score of a memory that is `days` old, with its terms."""
    terms = (
        compute_recency_points(days),
        *compute_static_points(has_commit, manual, retrieve_count),
        REVERSED_POINTS if is_reversed else 0,
    )
    return QualityBreakdown(*terms, total=min(MAX_QUALITY, max(0, sum(terms))))
