"""Precision and recall of the links between a memory and its updates.

python benchmarks/updates.py [PAIRS.jsonl.xz]    PAIRS has `old`, `new`, `label` and `kind` keys
python benchmarks/updates.py --fit               print the coefficients of search/update_model.py

data/updates.tsv is model-written and model-labelled. Each row has a statement, its update, and a
later statement on the same subject that leaves it true. Only the `train` rows are fitted.
"""

import argparse
import csv
import json
import lzma
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
from corpus import print_table

import salience
from salience.embedding.base import resolve_embedder
from salience.embedding.model_spec import get_model_spec
from salience.models.link import MIN_CONFIDENCE, OUTDATED_CONFIDENCE
from salience.search.update_model import UpdateSignals, compute_signals

MODELS = ("multilingual", "small")
L2_PENALTY = 0.1

type Row = dict[str, str]
type Outcome = tuple[float, bool]
"""A confidence, and whether the pair is an update."""


def read_stores(split: str) -> list[list[Row]]:
    """Return the rows of `split`, grouped by store."""
    stores = defaultdict(list)
    with (Path(__file__).parent / "data" / "updates.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
            if row["split"] == split:
                stores[row["store"]].append(row)
    return list(stores.values())


def iter_examples(model: str) -> Iterator[tuple[UpdateSignals, bool]]:
    """Yield the signals and the label of each training pair, with cosines from `model`."""
    embedder = resolve_embedder(model)

    @cache
    def embed_text(text: str) -> np.ndarray:
        vector = np.asarray(embedder.embed([text])[0])
        return vector / np.linalg.norm(vector)

    for rows in read_stores("train"):
        for row in rows:
            for other in rows:
                for column in "update", "compatible":
                    similarity = None
                    if embedder is not None:
                        baseline = get_model_spec(model).calibration.baseline
                        cosine = embed_text(row["older"]) @ embed_text(other[column])
                        similarity = (cosine - baseline) / (1 - baseline)
                    is_turn = row["kind"] == "turns"
                    signals = compute_signals(
                        row["older"], other[column], similarity, is_turn=is_turn
                    )
                    yield signals, other is row and column == "update"


def fit_coefficients(*models: str) -> UpdateSignals:
    """Fit one logistic regression to the examples of all `models`, by Newton's method."""
    examples = [example for model in models for example in iter_examples(model)]
    signals, labels = (np.array(column, float) for column in zip(*examples, strict=True))
    coefficients = np.zeros(signals.shape[1])
    penalty = L2_PENALTY * len(models) * np.eye(len(coefficients))
    for _ in range(30):
        predicted = 1 / (1 + np.exp(-signals @ coefficients))
        gradient = signals.T @ (predicted - labels) + penalty @ coefficients
        hessian = (signals.T * predicted * (1 - predicted)) @ signals + penalty
        coefficients -= np.linalg.solve(hessian, gradient)
    return UpdateSignals(*coefficients.round(1).tolist())


def score_store(store: salience.Store, rows: list[Row]) -> Iterator[Outcome]:
    """Write all of `rows` to `store`, and yield an outcome for each update and each wrong link."""
    type = "episodic" if rows[0]["kind"] == "turns" else "note"
    older, updates, _ = (
        store.remember_many({"content": row[column], "type": type} for row in rows)
        for column in ("older", "update", "compatible")
    )
    for memory, update in zip(older, updates, strict=True):
        confidences = {link.memory.id: link.confidence for link in store.links(memory.id).newer}
        yield confidences.pop(update.id, 0), True
        yield from ((confidence, False) for confidence in confidences.values())


def score_pair(store: salience.Store, pair: Row) -> Outcome:
    """Write the two texts of `pair` to the empty `store` as turns, and return the outcome."""
    older, _ = store.remember_many(
        {"content": pair[key], "type": "episodic"} for key in ("old", "new")
    )
    confidence = max((link.confidence for link in store.links(older.id).newer), default=0)
    return confidence, pair["label"] == "replaces"


def format_scores(outcomes: list[Outcome]) -> list[str]:
    """Return the number of updates in `outcomes`, then precision and recall at each threshold."""
    update_count = sum(is_update for _, is_update in outcomes)
    cells = [str(update_count)]
    for threshold in MIN_CONFIDENCE, OUTDATED_CONFIDENCE:
        labels = [is_update for confidence, is_update in outcomes if confidence >= threshold]
        cells += [f"{sum(labels) / max(len(labels), 1):.2f}", f"{sum(labels) / update_count:.2f}"]
    return cells


def measure_model(model: str, pairs: list[Row]) -> Iterator[list[str]]:
    """Yield a table row for each kind of held-out data, and each kind of `pairs`."""
    outcomes = defaultdict(list)
    with salience.open(":memory:", embedder=model) as store:
        for rows in read_stores("test"):
            scope = store.scope(namespace=rows[0]["store"])
            outcomes[f"held-out {rows[0]['kind']}"] += score_store(scope, rows)
        for index, pair in enumerate(pairs):
            outcomes[pair["kind"]].append(score_pair(store.scope(namespace=str(index)), pair))
    for name, items in outcomes.items():
        yield [model, name, *format_scores(items)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="?", type=Path)
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    if arguments.fit:
        print(f"_HYBRID_COEFFICIENTS = {fit_coefficients(*MODELS)}")
        print(f"_KEYWORD_COEFFICIENTS = {fit_coefficients('none')}")
        return
    lines = lzma.decompress(arguments.pairs.read_bytes()).splitlines() if arguments.pairs else []
    pairs = list(map(json.loads, lines))
    print_table(
        ["model", "data", "updates", "link precision", "recall", "outdated precision", "recall"],
        [row for model in (*MODELS, "none") for row in measure_model(model, pairs)],
    )


if __name__ == "__main__":
    main()
