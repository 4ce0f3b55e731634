"""Count the questions about a repository's history that recall answers in its first five hits.

    python benchmarks/mining_questions.py CLONES [--only NAME ...] [--window COMMITS] [--misses]

benchmarks/data/git/NAME.questions.tsv lists questions, each with the commits of CLONES/NAME that
answer it. Each store holds the history that ends at the newest commit in NAME.labels.tsv.
"""

import argparse
import tempfile
from pathlib import Path

from mining_data import LABELS_DIRECTORY, read_labels
from recall_data import CachedEmbedder, open_case, read_git_case
from repository import run_git


def create_clone(source: Path, clone: Path, head: str, commit_count: int | None) -> None:
    """Create `clone` with the commits of `source` up to `head`: all, or the newest `commit_count`.

    `git clone --depth` would count generations, which merges make much larger than commits.
    """
    run_git(clone.parent, "clone", "-q", "--shared", "--no-checkout", str(source), clone.name)
    run_git(clone, "checkout", "-qB", "main", head)
    if commit_count is None:
        return
    commits = run_git(clone, "rev-list", "--boundary", f"--max-count={commit_count}", head).split()
    boundary = [f"{commit[1:]}\n" for commit in commits if commit.startswith("-")]
    (clone / ".git" / "shallow").write_text("".join(boundary))


def find_misses(case: dict, embedder: CachedEmbedder | None) -> list[str]:
    """Return the questions of `case` that have no answering commit in their first five hits."""
    with open_case(case, embedder) as (store, _, questions):
        return [
            question.query
            for question in questions
            if question.evidence[0].isdisjoint(
                hit.memory.id for hit in store.recall(question.query, k=5, track=False)
            )
        ]


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", type=Path, help="the directory of cloned repositories")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the repositories to measure")
    parser.add_argument("--window", type=int, help="mine only this many of the newest commits")
    parser.add_argument("--model", default="multilingual", help="an embedding model, or none")
    parser.add_argument("--misses", action="store_true", help="list the unanswered questions")
    args = parser.parse_args()
    embedder = None if args.model == "none" else CachedEmbedder(args.model)
    all_names = (path.name.partition(".")[0] for path in LABELS_DIRECTORY.glob("*.questions.tsv"))
    answered_total = 0
    question_total = 0
    for name in args.only or sorted(all_names):
        head = next(iter(read_labels(LABELS_DIRECTORY / f"{name}.labels.tsv")))
        with tempfile.TemporaryDirectory() as directory:
            source = (args.clones / name).resolve()
            create_clone(source, Path(directory, name), head, args.window)
            case = read_git_case(LABELS_DIRECTORY / f"{name}.questions.tsv", Path(directory))
            misses = find_misses(case, embedder)
        answered_count = len(case["questions"]) - len(misses)
        print(f"{name:10} {answered_count} of {len(case['questions'])}", flush=True)
        if args.misses:
            print(*(f"  {question}\n" for question in misses), sep="", end="")
        answered_total += answered_count
        question_total += len(case["questions"])
    print(f"{'pooled':10} {answered_total} of {question_total}")


if __name__ == "__main__":
    main()
