"""Measure decision mining against labelled commits, and its speed on whole histories.

    python benchmarks/mining.py DATA CLONES [--mistakes]

NAME.labels.tsv, in benchmarks/data/git or DATA/git, labels commits of the clone CLONES/NAME as
decision, routine or unsure. Unsure ones are not scored. The classifier was fitted on these labels:
fit_mining.py reports held-out scores. Times are CPU time, git's included.
"""

import argparse
import os
from collections import Counter
from pathlib import Path

from mining_data import Outcomes, format_scores, list_label_files, read_labels

from salience.git.command import Git
from salience.git.history.commits import list_commits
from salience.git.history.mining import mine_commits


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and its terminated children."""
    return sum(os.times()[:4])


def measure_repository(labels_file: Path, clones_directory: Path, show_mistakes: bool) -> Outcomes:
    """Mine a clone up to the newest commit in `labels_file`, and print its scores and times."""
    name = labels_file.name.removesuffix(".labels.tsv")
    labels = read_labels(labels_file)
    git = Git(clones_directory / name)

    start = get_cpu_seconds()
    mined_commits = {
        commit.hash: commit for commit in mine_commits(git, list_commits(git, *labels))
    }
    history_seconds = get_cpu_seconds() - start
    start = get_cpu_seconds()
    sample = list(labels)[:50]
    for commit in sample:
        list(mine_commits(Git(git.path), [commit]))
    commit_seconds = (get_cpu_seconds() - start) / len(sample)

    counts: Outcomes = Counter()
    for commit, label in labels.items():
        if label != "unsure":
            mined_commit = mined_commits[commit]
            counts[label == "decision", mined_commit.is_decision] += 1
            if show_mistakes and mined_commit.is_decision != (label == "decision"):
                print(
                    f"  {label:8} {commit[:8]} {mined_commit.confidence:.2f} {mined_commit.summary}"
                )
    decision_count = sum(commit.is_decision for commit in mined_commits.values())
    print(
        f"{name:10} {format_scores(counts)}  "
        f"{decision_count} decisions in {len(mined_commits)} commits, "
        f"{history_seconds:.1f} s; one commit {commit_seconds * 1000:.0f} ms"
    )
    return counts


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the evaluation data directory")
    parser.add_argument("clones", type=Path, help="the directory of cloned repositories")
    parser.add_argument("--mistakes", action="store_true", help="list the misclassified commits")
    args = parser.parse_args()
    files = list_label_files(args.data).values()
    pooled_counts = sum(
        (measure_repository(file, args.clones, args.mistakes) for file in files), Counter()
    )
    print(f"{'pooled':10} {format_scores(pooled_counts)}")


if __name__ == "__main__":
    main()
