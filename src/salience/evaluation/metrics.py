"""Ranking metrics: recall, reciprocal rank and drift. Evaluation does not modify a store."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from statistics import fmean
from typing import Any

from salience.errors import InvalidInput
from salience.models.display import add_display_methods
from salience.models.memory import Hit
from salience.models.scoring import ScoreWeights
from salience.store import Store
from salience.utils.validation import MAX_K, format_value, validate_int

MAX_PASSES = 100
_EXTRA_HITS = 20  # fetched beyond k, because simulated usage may move them into the top k


@dataclass(frozen=True, slots=True)
class Question:
    """A `query` and its `evidence`. Each set of ids is one item, matched by any of its ids."""

    query: str
    evidence: tuple[frozenset[str], ...]

    def __post_init__(self) -> None:
        if not self.evidence:
            raise InvalidInput(
                f"Query {format_value(self.query)} has no evidence. List at least one memory."
            )

    def compute_recall(self, ranked_ids: Sequence[str]) -> float:
        """Return the fraction of the evidence items that are in `ranked_ids`."""
        return fmean(not item_ids.isdisjoint(ranked_ids) for item_ids in self.evidence)

    def compute_reciprocal_rank(self, ranked_ids: Sequence[str]) -> float:
        """Return 1 / the rank of the first evidence in `ranked_ids`, or 0 if there is none."""
        evidence_ids = frozenset[str]().union(*self.evidence)
        for rank, memory_id in enumerate(ranked_ids, 1):
            if memory_id in evidence_ids:
                return 1 / rank
        return 0.0


@add_display_methods
@dataclass(frozen=True, slots=True)
class Evaluation:
    """The metrics for one set of weights. Each is a mean over the questions, from 0 to 1."""

    weights: ScoreWeights
    questions: int
    k: int
    passes: int
    recall: float
    mrr: float
    drift: float
    """The fraction of questions whose top hit changes in any of the simulated passes."""
    missed: tuple[str, ...]
    """The queries with no evidence in the top `k` hits."""

    def to_json(self) -> dict[str, Any]:
        """Return the fields as a JSON-serializable dictionary."""
        fields = asdict(self)
        fields["weights"]["halfLifeSecs"] = fields["weights"].pop("half_life_secs")
        return fields


def evaluate(
    store: Store,
    questions: Sequence[Question],
    *,
    k: int = 10,
    passes: int = 5,
    weights: ScoreWeights | None = None,
    mode: str = "hybrid",
) -> Evaluation:
    """Run `questions` against `store` and score the top `k` hits, without changing access counts.

    `weights` and `mode` are passed to `Store.recall`. Drift is measured by simulating `passes`
    repetitions of all questions, in which each hit counts as an access.
    """
    if not questions:
        raise InvalidInput("questions is empty. Pass at least one Question.")
    fetch_count = min(validate_int(k, "k", 1, MAX_K) + _EXTRA_HITS, MAX_K)
    validate_int(passes, "passes", 0, MAX_PASSES)
    weights = weights or store.weights
    hit_lists = [
        store.recall(question.query, k=fetch_count, mode=mode, weights=weights, track=False)
        for question in questions
    ]
    rankings = [
        (question, [hit.memory.id for hit in hits[:k]])
        for question, hits in zip(questions, hit_lists, strict=True)
    ]
    return Evaluation(
        weights=weights,
        questions=len(questions),
        k=k,
        passes=passes,
        recall=fmean(question.compute_recall(ids) for question, ids in rankings),
        mrr=fmean(question.compute_reciprocal_rank(ids) for question, ids in rankings),
        drift=_simulate_drift(hit_lists, weights, k, passes),
        missed=tuple(
            question.query for question, ids in rankings if not question.compute_recall(ids)
        ),
    )


def _simulate_drift(
    hit_lists: Sequence[Sequence[Hit]], weights: ScoreWeights, k: int, passes: int
) -> float:
    simulated_accesses = Counter[str]()
    drifted_indices = set()
    compute_bonus = cache(weights.compute_usage_bonus)

    def compute_score(hit: Hit) -> float:
        stored_count = hit.memory.access_count
        simulated_count = stored_count + simulated_accesses[hit.memory.id]
        gain: float = compute_bonus(simulated_count) - compute_bonus(stored_count)
        return hit.score + max(hit.breakdown.similarity, 0) * gain

    for _ in range(passes):
        for index, hits in enumerate(hit_lists):
            top = sorted(hits, key=compute_score, reverse=True)[:k]
            simulated_accesses.update(hit.memory.id for hit in top)
            # An outdated memory ranks below its correction, whatever its access count.
            if top and top[0] is not hits[0] and top[0].outdated_by != hits[0].memory.id:
                drifted_indices.add(index)
    return len(drifted_indices) / len(hit_lists)
