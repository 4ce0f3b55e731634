"""Recall on PostgreSQL, in one large namespace and across many small ones.

Pass the URL of a database that the benchmark may write to. Namespaces from an earlier run are
reused. The memories are commit subjects with random ages, importances and access counts, and the
queries are other commit subjects.
"""

import argparse
import random
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
from corpus import compute_p50_p95, load_corpus, print_table, time_calls

import salience
from salience.utils.redaction import redact_text

K = 10
TEXT_COUNT = 100_000  # memories are sampled from this many texts; the queries follow them
NOW = datetime(2026, 1, 1, tzinfo=UTC)


class Shape(NamedTuple):
    namespace_count: int
    namespace_size: int

    def format_namespace(self, number):
        return f"{self.namespace_count}x{self.namespace_size}-{number}"


def open_store(url):
    return salience.open(url, embedder=None, clock=lambda: NOW)


def generate_namespace(shape, number):
    """Return the text indices of namespace `number`, and their ages, importances and counts."""
    size = shape.namespace_size
    rng = np.random.default_rng([*shape, number])
    boost_inputs = (
        rng.uniform(0, 90 * 86_400, size),
        rng.random(size),
        rng.choice([0, 0, 0, 1, 2, 10], size),
    )
    return rng.choice(TEXT_COUNT, size, replace=False), boost_inputs


def load_namespaces(store, shape, texts, vectors):
    """Load the missing namespaces of `shape`. Return memories per second, or "-" for none."""
    existing_namespaces = set(store.namespaces())
    loaded_count = 0
    start = time.perf_counter()
    for number in range(shape.namespace_count):
        namespace = shape.format_namespace(number)
        if namespace in existing_namespaces:
            continue
        text_indices, boost_inputs = generate_namespace(shape, number)
        loaded_count += len(text_indices)
        store.scope(namespace=namespace).remember_many(
            {
                "content": texts[index],
                "vector": vectors[index],
                "created_at": NOW - timedelta(seconds=age),
                "importance": importance,
                "access_count": access_count,
            }
            for index, age, importance, access_count in zip(
                text_indices, *(column.tolist() for column in boost_inputs), strict=True
            )
        )
    return loaded_count / (time.perf_counter() - start) if loaded_count else "-"


def measure_top_k_recall(store, shape, namespace_numbers, texts, vectors):
    """Return the percentage of the exact top `K` by score that `store.recall` finds."""
    fractions = []
    current_number = None
    for number, query in zip(namespace_numbers, vectors[TEXT_COUNT:], strict=True):
        if number != current_number:
            current_number = number
            text_indices, boost_inputs = generate_namespace(shape, number)
            multipliers = 1 + sum(salience.ScoreWeights().compute_bonuses(*boost_inputs, np))
            namespace_vectors = vectors[text_indices]
        cosines = namespace_vectors @ query
        scores = np.where(cosines > 0, cosines * multipliers, cosines)
        top_k = text_indices[np.argsort(-scores)[:K]]
        scoped_store = store.scope(namespace=shape.format_namespace(number))
        hits = scoped_store.recall(vector=query, k=K, track=False)
        expected = {redact_text(texts[index])[0] for index in top_k}
        fractions.append(len(expected & {hit.memory.content for hit in hits}) / len(top_k))
    return 100 * float(np.mean(fractions))


def run_client(url, calls):
    """Return the latency of each of `calls` in milliseconds, and the total time in seconds."""
    with open_store(url) as store:

        def run_recall(call):
            namespace, text, vector = call
            store.scope(namespace=namespace).recall(text, vector=vector, k=K, track=False)

        time_calls(run_recall, calls)  # warms the server's caches
        start = time.perf_counter()
        return time_calls(run_recall, calls), time.perf_counter() - start


def measure_shape(options, shape, texts, vectors):
    """Yield one table row for recall by vector, and one for recall by text."""
    numbers = random.Random(0).choices(range(shape.namespace_count), k=options.queries)
    namespaces = [shape.format_namespace(number) for number in numbers]
    with open_store(options.url) as store:
        load_rate = load_namespaces(store, shape, texts, vectors)
        top_k_recall = measure_top_k_recall(store, shape, numbers, texts, vectors)
    label = f"{shape.namespace_count * shape.namespace_size:,} in {shape.namespace_count:,}"
    for kind, queries in ("vector", [None] * len(namespaces)), ("text", texts[TEXT_COUNT:]):
        calls = list(zip(namespaces, queries, vectors[TEXT_COUNT:], strict=True))
        latencies, _ = run_client(options.url, calls)
        with ProcessPoolExecutor(options.clients) as pool:
            runs = pool.map(run_client, [options.url] * options.clients, [calls] * options.clients)
            throughput = len(calls) * options.clients / max(seconds for _, seconds in runs)
        recall_cell = top_k_recall if kind == "vector" else "-"
        yield label, kind, *compute_p50_p95(latencies), throughput, recall_cell, load_rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the directory that contains short-texts.txt.xz")
    parser.add_argument("url", help="a postgresql:// URL")
    parser.add_argument(
        "--shapes",
        nargs="+",
        type=lambda text: Shape(*map(int, text.split("x"))),
        default=[Shape(1, 100_000), Shape(1000, 1000)],
        metavar="NAMESPACESxSIZE",
    )
    parser.add_argument("--queries", type=int, default=300)
    parser.add_argument("--clients", type=int, default=2, help="processes, for throughput")
    options = parser.parse_args()
    texts, vectors = load_corpus(options.data, TEXT_COUNT + options.queries)
    print_table(
        ["memories", "recall by", "p50 ms", "p95 ms", "recalls/s", "true top 10, %", "loaded/s"],
        (row for shape in options.shapes for row in measure_shape(options, shape, texts, vectors)),
    )


if __name__ == "__main__":
    main()
