"""How well default recall finds the evidence, compared with cosine, BM25 and rank fusion.

    python benchmarks/recall.py DATA [--model NAME] [--tables summary rerank quality ablation floor]

DATA/recall/ contains a file NAME.jsonl.xz for each data set, with one case on each line.
"""

import argparse
import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from corpus import print_table
from recall_data import (
    CachedEmbedder,
    open_case,
    read_datasets,
    sample_questions,
    score_pairs_cached,
)

import salience
from salience.embedding import cross_encoder
from salience.evaluation import Question
from salience.search import ranking
from salience.search.analyzer import extract_query_terms, extract_terms
from salience.search.calibration import RELEVANCE_FLOOR

K = 10
DEPTH = 100  # hits, enough to reach ten sessions
SESSION_K_BY_DATASET = {"locomo": 10, "longmemeval": 5}
DEFAULT_SETS = ("cross-language", "git", "locomo", "longmemeval", "madial", "xquad")
SETS_REPORTED_BY_CASE = ("cross-language", "git", "madial", "xquad")
SHORT_K = 5  # for git questions and for reranking
UNRELATED_QUERY_COUNT = 400  # from each other data set, spread over a set's cases
NO_BONUS = salience.ScoreWeights(beta=0, gamma=0, delta=0)

Observations = defaultdict[tuple[str, ...], list[float]]


class Bm25:
    """Textbook BM25 (k1 = 1.2, b = 0.75). It uses Salience's analyzer, for a strong baseline."""

    def __init__(self, memories: Sequence[salience.Memory]) -> None:
        self._memory_count = len(memories)
        self._postings: dict[str, dict[str, float]] = defaultdict(dict)
        counts_by_id = {memory.id: Counter(extract_terms(memory.content)) for memory in memories}
        mean_length = fmean(term_counts.total() for term_counts in counts_by_id.values())
        for memory_id, term_counts in counts_by_id.items():
            length_norm = 1.2 * (0.25 + 0.75 * term_counts.total() / mean_length)
            for term, count in term_counts.items():
                self._postings[term][memory_id] = count / (count + length_norm)

    def search(self, query: str) -> list[str]:
        scores = Counter[str]()
        for term in extract_query_terms(query):
            postings = self._postings.get(term, {})
            idf = math.log((self._memory_count + 1) / (len(postings) + 0.5))
            for memory_id, tf_weight in postings.items():
                scores[memory_id] += idf * tf_weight
        return [memory_id for memory_id, _ in scores.most_common(DEPTH)]


def fuse_rankings(*rankings: list[str]) -> list[str]:
    """Merge `rankings` by reciprocal rank fusion, with the usual constant of 60."""
    scores = Counter[str]()
    for ids in rankings:
        scores.update({memory_id: 1 / (60 + rank) for rank, memory_id in enumerate(ids, 1)})
    return [memory_id for memory_id, _ in scores.most_common(DEPTH)]


def ablate_signal(signal: str) -> AbstractContextManager:
    """Return a context in which `signal` is zero."""
    compute_signals = ranking.compute_signals

    def compute_ablated_signals(query, features, semantic_scores, date_matches, weights):
        # The other signals derive from these two, so their inputs are zeroed too.
        features = replace(features, tf_weights=features.tf_weights * (signal != "keywords"))
        signals = compute_signals(
            query, features, semantic_scores * (signal != "meaning"), date_matches, weights
        )
        return {name: logits * (name != signal) for name, logits in signals.items()}

    return patch.object(ranking, "compute_signals", compute_ablated_signals)


class Case:
    """One store, and the measurements that run on it."""

    def __init__(self, store: salience.Store, memories: Sequence[salience.Memory], name: str):
        self.store = store
        self.memories = memories
        self.name = name
        self._sessions_by_id = {memory.id: memory.session for memory in memories}

    def recall_ids(self, question: Question, k: int = DEPTH, **options: object) -> list[str]:
        hits = self.store.recall(question.query, k=k, **{"track": False} | options)
        return [hit.memory.id for hit in hits]

    def compute_metrics(
        self, question: Question, top_ids: list[str], deep_ids: list[str]
    ) -> Iterator[tuple]:
        yield f"memory recall@{K}", question.compute_recall(top_ids[:K])
        k = SESSION_K_BY_DATASET.get(self.name)
        if k:
            expected_sessions = {
                self._sessions_by_id[memory_id]
                for item_ids in question.evidence
                for memory_id in item_ids
            }
            top_sessions = list(dict.fromkeys(map(self._sessions_by_id.get, deep_ids)))[:k]
            yield (
                f"session recall@{k}",
                len(expected_sessions.intersection(top_sessions)) / len(expected_sessions),
            )
        yield f"MRR@{K}", question.compute_reciprocal_rank(top_ids[:K])

    def measure_summary(self, questions: Sequence[Question]) -> Iterator[tuple]:
        k = SHORT_K if self.name == "git" else K
        for question in questions:  # all defaults, so access counts accumulate
            yield f"recall@{k}", question.compute_recall(self.recall_ids(question, k, track=True))

    def measure_rerank(self, questions: Sequence[Question]) -> Iterator[tuple]:
        for question in questions:
            for rerank in False, True:
                with patch.object(cross_encoder, "score_pairs", score_pairs_cached):
                    ids = self.recall_ids(question, SHORT_K, rerank=rerank)
                yield f"recall@{SHORT_K}, rerank={rerank}", question.compute_recall(ids)

    def measure_quality(self, questions: Sequence[Question]) -> Iterator[tuple]:
        bm25 = Bm25(self.memories)
        depth = DEPTH if self.name in SESSION_K_BY_DATASET else K
        for question in questions:
            cosine_ids = self.recall_ids(question, mode="vector", weights=NO_BONUS)
            bm25_ids = bm25.search(question.query)
            rankings = {
                "cosine": cosine_ids,
                "BM25": bm25_ids,
                "rank fusion": fuse_rankings(cosine_ids, bm25_ids),
            }
            rankings["Salience, no model"] = self.recall_ids(question, depth, mode="keyword")
            for method, ids in rankings.items():
                yield from (
                    (method, *metric) for metric in self.compute_metrics(question, ids, ids)
                )
            deep_ids = self.recall_ids(question) if self.name in SESSION_K_BY_DATASET else []
            # All defaults, so access counts accumulate.
            top_ids = self.recall_ids(question, K, track=True)
            yield from (
                ("Salience", *metric)
                for metric in self.compute_metrics(question, top_ids, deep_ids)
            )

    def measure_ablation(self, questions: Sequence[Question]) -> Iterator[tuple]:
        for question in questions:
            yield "all signals", question.compute_recall(self.recall_ids(question, K))
        for signal in ranking.SIGNALS:
            with ablate_signal(signal):
                recalls = [
                    question.compute_recall(self.recall_ids(question, K)) for question in questions
                ]
            yield from ((f"without {signal}", recall) for recall in recalls)

    def measure_floor(
        self, questions: Sequence[Question], unrelated_queries: dict
    ) -> Iterator[tuple]:
        for label, mode in ("with the model", "hybrid"), ("no model", "keyword"):
            for question in questions:
                for hit in self.store.recall(question.query, k=K, mode=mode, track=False):
                    if question.compute_recall([hit.memory.id]):
                        is_relevant = hit.breakdown.similarity >= RELEVANCE_FLOOR
                        yield label, "evidence hits", is_relevant
            for source, queries in unrelated_queries.items():
                for query in queries:
                    hits = self.store.recall(query, mode=mode, relevant_only=True, track=False)
                    yield label, f"{source} queries", bool(hits)


def measure_datasets(
    datasets: dict[str, list[dict]], embedder: CachedEmbedder, table: str
) -> Observations:
    """Return the observations of `table` on `datasets` with `embedder`, keyed by (column, *row)."""
    observations: Observations = defaultdict(list)
    queries = {
        name: [question["query"] for case in cases for question in case["questions"]]
        for name, cases in datasets.items()
    }
    for name, cases in datasets.items():
        rng = random.Random(0)
        queries_per_case = math.ceil(UNRELATED_QUERY_COUNT / len(cases))
        for case_data in cases:
            splits = ["all", case_data["case"]] if name in SETS_REPORTED_BY_CASE else ["all"]
            with open_case(case_data, embedder) as (store, memories, questions):
                case = Case(store, memories, name)
                if table == "floor":
                    unrelated_queries = {
                        other: rng.choices(queries[other], k=queries_per_case)
                        for other in queries
                        if other != name and {name, other} != {"xquad", "cross-language"}
                    }
                    for *row, value in case.measure_floor(questions, unrelated_queries):
                        observations[f"{name} stores", *row].append(value)
                    continue
                for column, *row, value in getattr(case, f"measure_{table}")(questions):
                    for split in splits:
                        observations[column, name, *row, split].append(value)
    return observations


def print_observations(title: str, observations: Observations) -> None:
    columns = list(dict.fromkeys(key[0] for key in observations))
    rows = list(dict.fromkeys(key[1:] for key in observations))
    rows.sort(key=lambda row: (row[:-1], row[-1] != "all"))

    def format_cell(values: list[float] | None) -> str:
        return f"{fmean(values):.3f}" if values else ""

    cells = [
        [", ".join(row), *(format_cell(observations.get((column, *row))) for column in columns)]
        for row in rows
    ]
    print_table([title, *columns], cells)
    print()


def main() -> None:
    tables = ["summary", "rerank", "quality", "ablation", "floor"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="multilingual", help="a built-in or other model")
    parser.add_argument("--clones", type=Path, help="the directory of cloned repositories")
    parser.add_argument("--tables", nargs="+", choices=tables, default=["summary"])
    parser.add_argument("--sets", nargs="+", default=DEFAULT_SETS, help="each NAME or NAME:CASES")
    parser.add_argument("--questions", type=int, help="sample this many questions of each case")
    options = parser.parse_args()
    datasets = {
        name: [sample_questions(case, options.questions) for case in cases]
        for name, cases in read_datasets(options.data, options.clones, options.sets).items()
    }
    embedder = CachedEmbedder(options.model)
    for table in options.tables:
        print_observations(table, measure_datasets(datasets, embedder, table))


if __name__ == "__main__":
    main()
