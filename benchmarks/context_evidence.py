"""Compare the share of a question's evidence in its context with that in recall's top ten.

Usage: python benchmarks/context_evidence.py DATA_DIRECTORY [--sets NAME[:CASES] ...]

Each question is stored as a turn before its context is built, as in a chat loop.
"""

import argparse
from pathlib import Path
from statistics import fmean

from recall_data import CachedEmbedder, open_case, read_datasets, sample_questions

from salience import Memory

BUDGET = 1500


def compute_share(evidence: tuple[frozenset[str], ...], memories: list[Memory]) -> float:
    ids = {memory.id for memory in memories}
    return fmean(not ids.isdisjoint(item) for item in evidence)


def score_case(case: dict, embedder: CachedEmbedder | None) -> list[tuple[float, float]]:
    """Return the share in recall@10 and the share in the context, for each question of `case`."""
    shares = []
    with open_case(case, embedder) as (store, _, questions):
        for question in questions:
            recalled = [hit.memory for hit in store.recall(question.query, track=False)]
            turn = store.session("current").add(question.query)
            served = store.context(question.query, budget=BUDGET, track=False).memories
            store.forget(turn.id)
            shares.append(
                (
                    compute_share(question.evidence, recalled),
                    compute_share(question.evidence, list(served)),
                )
            )
    return shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--sets", nargs="+", default=["locomo", "longmemeval"])
    parser.add_argument("--embedder", default="multilingual", help="a model, or none")
    parser.add_argument("--questions", type=int, help="the sample size for each case")
    arguments = parser.parse_args()
    embedder = None if arguments.embedder == "none" else CachedEmbedder(arguments.embedder)
    for name, cases in read_datasets(arguments.data_directory, None, arguments.sets).items():
        samples = (sample_questions(case, arguments.questions) for case in cases)
        shares = [share for case in samples for share in score_case(case, embedder)]
        recall, context = map(fmean, zip(*shares, strict=True))
        print(
            f"{name}: {len(shares)} questions, recall@10 {recall:.3f}, context {context:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
