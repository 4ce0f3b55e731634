"""Fit the coefficients of salience/search/usefulness.py to labelled scenarios.

Usage: python benchmarks/fit_usefulness.py SCENARIO[=STORE] ... [--embedders MODEL ...]

Each scenario is stored whole and as two small samples. STORE is a store with a repository's
commits and vectors from the first model, to a copy of which the notes are added too.
"""

import argparse
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
from recall_data import CachedEmbedder
from serving import open_store
from serving_data import NoteScenario, read_note_scenario, store_notes

import salience
from salience.models.memory import COMMIT_TAG
from salience.search import evidence, usefulness

SAMPLE_SIZES = (2, 6)
L2_PENALTY = 0.03
NEWTON_STEPS = 30


def collect_examples(store: salience.Store, scenario: NoteScenario, notes: list) -> Iterator[tuple]:
    """Yield a key of COEFFICIENTS, the signals and the label for each candidate of each prompt."""
    note_ids = store_notes(store, notes)
    replaced_ids = {note.id: note.replaces for note in scenario.notes}
    retrieve_candidates = evidence._retrieve_without_echoes
    retrieved = []

    def record_candidates(*arguments):
        retrieved.append(retrieve_candidates(*arguments))
        return retrieved[-1]

    for prompt in scenario.prompts:
        retrieved.clear()
        with (
            mock.patch.object(evidence, "_retrieve_without_echoes", record_candidates),
            mock.patch.object(
                usefulness, "compute_signals", wraps=usefulness.compute_signals
            ) as spy,
        ):
            store.context(prompt.text, budget=500, unsolicited=True, track=False)
        # A replaced note is useful, because it leads to its update.
        useful = {*prompt.needed, *map(replaced_ids.get, prompt.needed), *prompt.commits} - {None}
        non_empty = [candidates for candidates in retrieved if any(candidates.memories)]
        for candidates, call in zip(non_empty, spy.call_args_list, strict=True):
            are_notes = call.kwargs["are_notes"]
            signals = usefulness.compute_signals(*call.args, **call.kwargs)
            for memory, row in zip(candidates.memories, signals.T, strict=True):
                label = note_ids.get(memory.id) or memory.tags.get(COMMIT_TAG)
                if memory.is_written_note == are_notes and label not in prompt.acceptable:
                    yield (are_notes, call.args[2] is not None), row, label in useful


def fit_logistic(signals: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the coefficients for the rows of `signals` and `labels`, by Newton's method."""
    coefficients = np.zeros(signals.shape[1])
    penalty = L2_PENALTY * np.eye(len(coefficients))
    for _ in range(NEWTON_STEPS):
        predictions = 1 / (1 + np.exp(-signals @ coefficients))
        gradient = signals.T @ (labels - predictions) - penalty @ coefficients
        hessian = (signals.T * predictions * (1 - predictions)) @ signals + penalty
        coefficients += np.linalg.solve(hessian, gradient)
    return coefficients


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="+")
    parser.add_argument("--embedders", nargs="+", default=["multilingual", "small", "none"])
    arguments = parser.parse_args()
    generator = random.Random(0)
    examples = defaultdict(list)
    for model in arguments.embedders:
        embedder = None if model == "none" else CachedEmbedder(model)
        for argument in arguments.scenarios:
            path, _, source = argument.partition("=")
            scenario = read_note_scenario(Path(path))
            variants = [(scenario.notes, None)]
            variants += [(generator.sample(scenario.notes, size), None) for size in SAMPLE_SIZES]
            if source and model in (arguments.embedders[0], "none"):
                variants.append((scenario.notes, Path(source)))
            for notes, source_path in variants:
                with open_store(embedder, source_path) as store:
                    for key, signals, label in collect_examples(store, scenario, notes):
                        examples[key].append((signals, label))
    for key, rows in examples.items():
        signals, labels = map(np.array, zip(*rows, strict=True))
        print(f"{key}: Coefficients{tuple(fit_logistic(signals, labels).round(2).tolist())},")


if __name__ == "__main__":
    main()
