"""The labelled commits of the mining benchmarks."""

import csv
from collections import Counter
from pathlib import Path

LABELS_DIRECTORY = Path(__file__).parent / "data" / "git"

Outcomes = Counter[tuple[bool, bool]]  # keyed by (expected, predicted)


def read_labels(path: Path) -> dict[str, str]:
    """Map each commit hash in the file at `path` to its label, newest commit first."""
    with path.open(encoding="utf-8", newline="") as file:
        return {row["sha"]: row["label"] for row in csv.DictReader(file, delimiter="\t")}


def list_label_files(data_directory: Path) -> dict[str, Path]:
    """Map each repository's name to its labels, in `data_directory` or in `LABELS_DIRECTORY`."""
    paths = [*data_directory.glob("git/*.labels.tsv"), *LABELS_DIRECTORY.glob("*.labels.tsv")]
    return {path.name.partition(".")[0]: path for path in sorted(paths)}


def format_scores(counts: Outcomes) -> str:
    """Format precision, recall and F1 from `counts`."""
    true_positives = counts[True, True]
    false_positives = counts[False, True]
    false_negatives = counts[True, False]
    precision = true_positives / max(true_positives + false_positives, 1)
    recall = true_positives / max(true_positives + false_negatives, 1)
    f1 = 2 * true_positives / max(2 * true_positives + false_positives + false_negatives, 1)
    return (
        f"precision {precision:.2f}  recall {recall:.2f}  F1 {f1:.2f}  "
        f"({true_positives} found, {false_negatives} missed, {false_positives} false)"
    )
