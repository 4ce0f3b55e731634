"""Fit the ranking weights for an embedding model, and report with each data set left out in turn.

    python benchmarks/fit_ranking.py DATA --model multilingual [--clones CLONES] [--sets NAME ...]

Each question is searched once. Its candidates' features are cached, and the fit uses only them.
Copy the printed weights to salience/embedding/ranking_weights.py.
"""

import argparse
import pickle
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple
from unittest.mock import patch
from urllib.parse import quote

import numpy as np
from corpus import CACHE_DIRECTORY, print_table
from recall_data import CachedEmbedder, open_case, read_datasets, sample_questions

import salience
from salience.embedding.calibration import CosineCalibration
from salience.embedding.model_spec import get_model_spec
from salience.embedding.ranking_weights import DEFAULT_WEIGHTS, RankingWeights
from salience.evaluation import Question
from salience.search import searcher
from salience.search.candidates import retrieve_candidates
from salience.search.features import CandidateFeatures
from salience.search.query_parser import ParsedQuery
from salience.search.ranking import DECAY_RATE, compute_signal_logits, rank_candidates
from salience.storage.index import Boost

DEFAULT_SETS = ("cross-language", "git", "locomo", "longmemeval-pooled", "madial", "xquad")
PRIOR_STRENGTH = 0.02  # pulls each weight towards its default, relative to that default's size
NEWTON_STEPS = 12
DIFFERENCE_STEP = 1e-3


class Sample(NamedTuple):
    """One question: the arguments of `rank_candidates`, and the labels."""

    query: ParsedQuery
    features: CandidateFeatures
    calibration: CosineCalibration
    multipliers: np.ndarray
    """The ratio of each candidate's score to its relevance."""
    evidence: np.ndarray
    """Whether each candidate (column) is each item of evidence (row)."""


class Design(NamedTuple):
    """The logits of one question's candidates, as `offsets + matrix @ weights`."""

    matrix: np.ndarray
    offsets: np.ndarray
    evidence: np.ndarray


def record_sample(store: salience.Store, question: Question) -> Sample:
    """Search `store` for `question`, and return the input of the ranking."""
    retrieved = {}

    def retrieve_and_record(index, *arguments):
        slots, features = retrieve_candidates(index, *arguments)
        retrieved.update(slots=slots, stored=index.get_ranking_features(slots))
        return slots, features

    with (
        patch.object(searcher, "retrieve_candidates", retrieve_and_record),
        patch.object(searcher, "rank_candidates", wraps=rank_candidates) as ranker,
    ):
        store.recall(question.query, track=False)
    with store._scope.read() as table:
        slot_ranges = [table.get_slot_ranges(ids).values() for ids in question.evidence]
    evidence = [np.isin(retrieved["slots"], [item.slot for item in items]) for items in slot_ranges]
    boost = Boost(salience.ScoreWeights(), store._scope.now())
    multipliers = boost.compute_multipliers(retrieved["stored"])
    return Sample(*ranker.call_args.args[:3], multipliers, np.array(evidence))


def load_samples(case: dict, embedder: CachedEmbedder, cache_path: Path) -> list[Sample]:
    """Return the samples of `case` under `embedder`, from `cache_path` if it exists."""
    if not cache_path.exists():
        with open_case(case, embedder) as (store, _, questions):
            samples = [tuple(record_sample(store, question)) for question in questions]
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        cache_path.write_bytes(pickle.dumps(samples))
    return list(map(Sample._make, pickle.loads(cache_path.read_bytes())))


def build_designs(samples: Sequence[Sample], weights: RankingWeights) -> Iterator[Design]:
    """Linearize the ranking of each of `samples` around `weights`, by finite differences."""
    steps = DIFFERENCE_STEP * np.eye(len(weights))
    variants = [RankingWeights(*variant) for variant in (weights + steps).tolist()]
    for query, features, calibration, multipliers, evidence in samples:
        if evidence.any():
            base, *shifted = (
                compute_signal_logits(query, features, calibration, variant).sum(axis=0)
                for variant in (weights, *variants)
            )
            matrix = (np.array(shifted) - base).T / DIFFERENCE_STEP
            yield Design(matrix, np.log(multipliers) / DECAY_RATE, evidence[evidence.any(axis=1)])


def fit_weights(datasets: Sequence[Sequence[Design]]) -> RankingWeights:
    """Minimize the softmax loss of the evidence by Newton's method. `datasets` count equally."""
    prior = np.array(DEFAULT_WEIGHTS)
    precisions = PRIOR_STRENGTH / (1 + prior) ** 2
    weights = prior.copy()
    for _ in range(NEWTON_STEPS):
        gradient = precisions * (weights - prior)
        hessian = np.diag(precisions)
        for designs in datasets:
            share = 1 / len(designs) / len(datasets)
            for matrix, offsets, evidence in designs:
                logits = offsets + matrix @ weights
                probabilities = np.exp(logits - logits.max())
                probabilities /= probabilities.sum()
                targets = evidence * probabilities
                targets = (targets / targets.sum(axis=1, keepdims=True)).mean(axis=0)
                centered = matrix - probabilities @ matrix
                gradient -= share * targets @ centered
                hessian += share * (centered.T * probabilities) @ centered
        is_free = (weights > 0) | (gradient < 0)  # no weight may be negative
        step = np.linalg.solve(hessian[np.ix_(is_free, is_free)], gradient[is_free])
        weights[is_free] = np.maximum(weights[is_free] - step / max(abs(step).max() / 3, 1), 0)
    return RankingWeights(*weights.round(1).tolist())


def compute_recall(samples: Sequence[Sample], weights: RankingWeights, k: int) -> float:
    """Return the mean recall@`k` of `samples` under `weights`."""
    recalls = []
    for query, features, calibration, multipliers, evidence in samples:
        scores = multipliers * rank_candidates(query, features, calibration, weights).relevance
        recalls.append(evidence[:, scores.argsort()[-k:]].any(axis=1).mean())
    return fmean(recalls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="multilingual", help="a built-in or other model")
    parser.add_argument("--clones", type=Path, help="the directory of cloned repositories")
    parser.add_argument("--sets", nargs="+", default=DEFAULT_SETS, help="each NAME or NAME:CASES")
    parser.add_argument("--questions", type=int, default=300, help="the most questions of a case")
    parser.add_argument("--refresh", action="store_true", help="ignore the cached features")
    options = parser.parse_args()
    embedder = CachedEmbedder(options.model)
    cache_directory = CACHE_DIRECTORY / "features" / quote(embedder.name, safe="")
    if options.refresh:
        shutil.rmtree(cache_directory, ignore_errors=True)
    samples = {
        name: [
            sample
            for case in cases
            for sample in load_samples(
                sample_questions(case, options.questions),
                embedder,
                cache_directory / f"{name}-{case['case']}-{options.questions}",
            )
        ]
        for name, cases in read_datasets(options.data, options.clones, options.sets).items()
    }
    current = get_model_spec(embedder.name).ranking_weights
    designs = {name: list(build_designs(items, current)) for name, items in samples.items()}
    fitted = fit_weights(list(designs.values()))
    rows = []
    for name, items in samples.items():
        held_out = fit_weights([designs[other] for other in designs if other != name])
        k = 5 if name == "git" else 10
        variants = DEFAULT_WEIGHTS, current, fitted, held_out
        recalls = [f"{compute_recall(items, weights, k):.3f}" for weights in variants]
        rows.append([f"{name}, recall@{k}", len(items), *recalls])
    print_table(["", "questions", "default", "current", "fitted on all", "left out"], rows)
    print(f"\n{fitted}")


if __name__ == "__main__":
    main()
