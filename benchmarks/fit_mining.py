"""Fit the decision classifier's factors, and report with each repository left out in turn.

    python benchmarks/fit_mining.py DATA CLONES [--write]

The labels are those of benchmarks/data/git and DATA/git. CLONES has a clone for each repository.
"""

import argparse
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from mining_data import Outcomes, format_scores, list_label_files, read_labels

from salience.git.command import Git
from salience.git.history import classifier, classifier_factors
from salience.git.history.mining import mine_commits

Example = tuple[classifier.Evidence, bool]

REGULARIZATION = 3.0  # the precision of the normal prior on each factor's logarithm
DECISION_WEIGHT = 1.5  # decisions are rare, so F1 gains from counting a missed one more
BASE_SCORE = 0.01  # accounts for the decisions that have no trigger
ITERATION_COUNT = 20
FACTORS_MODULE = '''\
"""The decision classifier's fitted factors. benchmarks/fit_mining.py writes this file."""

FACTORS: dict[str, float] = {factors}
'''


def read_examples(labels_file: Path, clone: Path) -> list[Example]:
    """Return the evidence and the label of each scored commit of `clone` in `labels_file`."""
    labels = {sha: label for sha, label in read_labels(labels_file).items() if label != "unsure"}
    commits = mine_commits(Git(clone), labels)
    return [(commit.evidence, labels[commit.hash] == "decision") for commit in commits]


def fit_factors(examples: Sequence[Example]) -> dict[str, float]:
    """Return the factors with the highest posterior probability given `examples`.

    This is Fisher scoring on the factors' logarithms, for the model of `compute_confidence`.
    """
    examples = [
        (evidence, label)
        for evidence, label in examples
        if evidence.scores and "automated" not in evidence.contexts
    ]
    triggers = sorted({name for evidence, _ in examples for name in evidence.scores})
    contexts = sorted({name for evidence, _ in examples for name in evidence.contexts})
    scores = np.array([[e.scores.get(name, 0) for name in triggers] for e, _ in examples])
    has_context = np.array([[name in e.contexts for name in contexts] for e, _ in examples])
    labels = np.array([label for _, label in examples])
    is_explicit = np.isin(triggers, list(classifier.EXPLICIT_TRIGGERS))
    example_weights = np.where(labels, DECISION_WEIGHT, 1)

    logarithms = np.zeros(len(triggers) + len(contexts))
    for _ in range(ITERATION_COUNT):
        reliability = np.exp(has_context @ logarithms[len(triggers) :])
        terms = scores * np.exp(logarithms[: len(triggers)])
        terms *= np.where(is_explicit, 1, reliability[:, None])
        probability = -np.expm1(-terms.sum(axis=1) - BASE_SCORE)
        jacobian = np.c_[terms, has_context * terms[:, ~is_explicit].sum(axis=1, keepdims=True)]
        gradient = jacobian.T @ (example_weights * (1 - labels / probability))
        information = (jacobian.T * (example_weights * (1 / probability - 1))) @ jacobian
        step = np.linalg.solve(
            information + REGULARIZATION * np.eye(len(logarithms)),
            gradient + REGULARIZATION * logarithms,
        )
        logarithms -= 0.5 * step  # a full step oscillates
    return dict(zip(triggers + contexts, np.exp(logarithms).round(2).tolist(), strict=True))


def count_outcomes(examples: Sequence[Example], factors: Mapping[str, float]) -> Outcomes:
    """Count the outcomes of classifying `examples` with `factors`."""
    return Counter(
        (label, classifier.compute_confidence(evidence, factors) >= classifier.DECISION_THRESHOLD)
        for evidence, label in examples
    )


def cross_validate(repositories: Mapping[str, list[Example]]) -> dict[str, Outcomes]:
    """Return the outcomes for each of `repositories`, with factors fitted on all the others."""
    outcomes = {}
    for name, examples in repositories.items():
        others = [row for other, rows in repositories.items() if other != name for row in rows]
        outcomes[name] = count_outcomes(examples, fit_factors(others))
    return outcomes


def main() -> None:
    """Report the cross-validation, and fit on all repositories."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the evaluation data directory")
    parser.add_argument("clones", type=Path, help="the directory of cloned repositories")
    parser.add_argument("--write", action="store_true", help="replace the package's factors")
    args = parser.parse_args()
    repositories = {
        name: read_examples(path, args.clones / name)
        for name, path in list_label_files(args.data).items()
    }
    outcomes = cross_validate(repositories)
    for name, counts in outcomes.items():
        print(f"{name:12} {format_scores(counts)}")
    print(f"{'pooled':12} {format_scores(sum(outcomes.values(), Counter()))}")
    if args.write:
        factors = fit_factors([row for rows in repositories.values() for row in rows])
        literal = json.dumps(factors, indent=4).replace("\n}", ",\n}")
        Path(classifier_factors.__file__).write_text(FACTORS_MODULE.format(factors=literal))


if __name__ == "__main__":
    main()
