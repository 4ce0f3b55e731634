"""The relevance floor in small stores of project notes, and how many corrections are detected.

python benchmarks/relevance_threshold.py
"""

import json
import random
from pathlib import Path
from statistics import fmean

from corpus import print_table

import salience

DATA = json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))
MODELS = {"multilingual": "multilingual", "small": "small", "none": None}


def measure_hit_rates(store: salience.Store, size: int) -> list[str]:
    """Return the hit rate of each kind of query, in namespaces of `store` with `size` notes."""
    notes = random.Random(0).sample(DATA["notes"], len(DATA["notes"]))
    outcomes_by_kind: dict[str, list[bool]] = {"question": [], "prompt": [], "unrelated": []}
    for start in range(0, len(notes), size):
        scope = store.scope(namespace=f"{size}/{start}")
        batch = notes[start : start + size]
        scope.remember_many({"content": item["note"]} for item in batch)
        queries = [
            (kind, item[kind], item["note"]) for item in batch for kind in ("question", "prompt")
        ]
        queries += [("unrelated", text, None) for text in DATA["unrelated"]]
        for kind, query, note in queries:
            hits = scope.recall(query, relevant_only=True, track=False)
            outcomes_by_kind[kind].append(any(note in (None, hit.memory.content) for hit in hits))
    return [f"{fmean(outcomes):.0%}" for outcomes in outcomes_by_kind.values()]


def format_conflict_count(store: salience.Store, pairs: list[list[str]]) -> str:
    """Return how many of `pairs` `store` reports as a conflict, as a table cell."""
    conflict_count = 0
    for older, newer in pairs:
        scope = store.scope(namespace=older + newer)
        scope.remember(older)
        conflict_count += bool(scope.remember(newer).conflicts)
    return f"{conflict_count} of {len(pairs)}"


def main() -> None:
    floor_rows = []
    conflict_rows = []
    for model, embedder in MODELS.items():
        with salience.open(":memory:", embedder=embedder) as store:
            floor_rows += [[model, size, *measure_hit_rates(store, size)] for size in (3, 10, 30)]
            conflict_rows += [
                [
                    model,
                    split,
                    format_conflict_count(store, pairs),
                    format_conflict_count(store, DATA["compatible"][split]),
                ]
                for split, pairs in DATA["corrections"].items()
            ]
    print_table(
        ["model", "notes", "short question", "chatty prompt", "unrelated prompt"], floor_rows
    )
    print()
    print_table(
        ["model", "pairs", "corrections flagged", "compatible facts flagged"], conflict_rows
    )


if __name__ == "__main__":
    main()
