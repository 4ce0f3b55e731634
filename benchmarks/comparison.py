"""Compare Salience with other engines, on the same texts and vectors, in one run.

Each engine runs in its own process. The other engines use the interpreter given by --peers.
Salience runs with its defaults, and its memories vary in age, importance and access count.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from corpus import (
    compile_bytecode,
    format_samples,
    load_corpus,
    print_table,
    read_short_texts,
    time_calls,
    time_process,
)
from engines import ENGINES, MODEL, K

QUERY_COUNT = 300
WRITE_COUNT = 100
TEXT_CALL_COUNT = 25
WARM_UP_CALLS = 25
START_TIMEOUT_SECS = 30
ENGINES_SCRIPT = Path(__file__).with_name("engines.py")

ROW_LABELS = {
    "vector": "Warm recall by vector, ms",
    "accuracy": "Share of the true top 10, %",
    "hybrid": "Warm hybrid recall, ms",
    "text_search": "Search by text, with embedding, ms",
    "text_write": "Add by text, with embedding, ms",
    "cold": "A new process answers a query, ms",
    "context": "A new process prints `context`, ms",
    "list": "A new process prints `memory list`, ms",
    "load": "Bulk load until the first fast query, s",
    "write": "One durable write, ms",
    "disk": "Disk for each memory, bytes",
}


def generate_ranking_fields(size):
    rng = random.Random(0)
    now = datetime.now(UTC)
    return [
        {
            "created_at": now - timedelta(days=rng.uniform(0, 90)),
            "importance": rng.random(),
            "access_count": rng.choice([0, 0, 0, 1, 2, 10]),
        }
        for _ in range(size)
    ]


def measure_accuracy(name, engine, texts, vectors, queries):
    """Return recall@K against exact search: by recall score for Salience, otherwise by cosine."""
    multipliers = 1.0
    search = engine.search_vector
    if name == "Salience":
        store = engine.store
        weights = store.weights
        now = datetime.now(UTC)
        memories = {memory.content: memory for memory in store.query()}
        multipliers = [
            weights.score(
                1, (now - memory.created_at).total_seconds(), memory.importance, memory.access_count
            )
            for memory in map(memories.get, texts)
        ]

        def search(query):
            return [hit.memory.content for hit in store.recall(vector=query, k=K, track=False)]

    multipliers = np.array(multipliers)
    recalls = []
    for query in queries:
        top_indices = np.argpartition(-(vectors @ query) * multipliers, K)[:K]
        expected = {texts[index] for index in top_indices}
        recalls.append(len(expected & set(search(query))) / K)
    return float(np.mean(recalls))


def measure_in_process(name, directory, data_directory, size):
    """Return the results of the engine `name`. This runs in the worker process."""
    texts, vectors = load_corpus(data_directory, size + 2 * QUERY_COUNT + WRITE_COUNT)
    held_out = list(zip(texts[size:], vectors[size:], strict=True))
    texts = texts[:size]
    vectors = vectors[:size]
    ranking_fields = generate_ranking_fields(size)
    engine_type = ENGINES[name]
    results = {}
    # A warm-up load excludes imports from the timing.
    with closing(engine_type(tempfile.mkdtemp(dir=Path(directory).parent))) as engine:
        engine.load_texts(texts[:300], vectors[:300], ranking_fields[:300])
    with closing(engine_type(directory)) as engine:
        start = time.perf_counter()
        engine.load_texts(texts, vectors, ranking_fields)
        if hasattr(engine, "search_vector"):
            time_calls(engine.search_vector, vectors[:WARM_UP_CALLS])
            results["load"] = [time.perf_counter() - start]
    files = (file for file in Path(directory).rglob("*") if file.is_file())
    results["disk"] = [sum(file.stat().st_blocks * 512 for file in files) / size]
    with closing(engine_type(directory)) as engine:
        if hasattr(engine, "search_vector"):
            results |= measure_vector_calls(name, engine, texts, vectors, held_out)
        if hasattr(engine, "embed_and_search"):
            unseen_texts = read_short_texts(data_directory)[-2 * TEXT_CALL_COUNT :]
            assert len(engine.embed_and_search(texts[0])) == K
            results["text_search"] = time_calls(engine.embed_and_search, unseen_texts[::2])
            results["text_write"] = time_calls(engine.embed_and_write, unseen_texts[1::2])
    return results


def measure_vector_calls(name, engine, texts, vectors, held_out):
    """Return the results of the calls that are given a vector, from the pairs in `held_out`."""
    queries = [vector for _, vector in held_out[:QUERY_COUNT]]
    results = {"vector": time_calls(engine.search_vector, queries)[WARM_UP_CALLS:]}
    results["accuracy"] = [100 * measure_accuracy(name, engine, texts, vectors, queries[:200])]
    if hasattr(engine, "search_hybrid"):
        pairs = held_out[QUERY_COUNT : 2 * QUERY_COUNT]
        durations = time_calls(lambda pair: engine.search_hybrid(*pair), pairs)
        results["hybrid"] = durations[WARM_UP_CALLS:]
    results["write"] = time_calls(
        lambda pair: engine.write_text(*pair), held_out[2 * QUERY_COUNT :]
    )
    return results


def measure_engine(name, python, data_directory, size, temp_directory, timeout):
    """Return the results of the engine `name`, including its cold-start times."""
    directory = Path(temp_directory, f"{name}-{size}")
    directory.mkdir()
    worker = [python, __file__, data_directory, "--worker", name, directory, "--sizes", str(size)]
    try:
        output = subprocess.check_output(worker, timeout=timeout)
    except subprocess.SubprocessError as error:
        print(f"{name} failed on {size:,} memories: {error}")
        return {}
    results = json.loads(output.splitlines()[-1])
    texts, vectors = load_corpus(data_directory, size + 1)
    if name == "mem0":
        return results
    if name != "Salience":
        query = json.dumps(vectors[-1].tolist())
        command = [python, ENGINES_SCRIPT, name, directory]
        try:
            results["cold"] = time_process(command, query, runs=5, timeout=START_TIMEOUT_SECS)
        except subprocess.SubprocessError as error:
            print(f"{name} failed in a new process: {error}")
        return results
    command = [Path(python).with_name("salience"), "--store", directory / "memory.db"]
    os.environ["SALIENCE_EMBEDDER"] = MODEL
    results["cold"] = time_process([*command, "recall", "--", texts[-1]])
    results["context"] = time_process([*command, "context"])
    results["list"] = time_process([*command, "memory", "list", "--sort", "quality"])
    return results


def measure_baselines(temp_directory):
    """Return the times of one SQLite commit with fsync, and of a minimal Python process."""
    import apsw

    with closing(apsw.Connection(str(Path(temp_directory, "baseline.db")))) as database:
        database.execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL").fetchall()
        database.execute("CREATE TABLE baseline (data)")
        commit_times = time_calls(
            lambda value: database.execute("INSERT INTO baseline VALUES (?)", [value]),
            range(WRITE_COUNT),
        )
    startup_times = time_process([sys.executable, "-c", "import click, apsw"])
    return {"write": commit_times, "context": startup_times, "list": startup_times}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the directory that contains short-texts.txt.xz")
    parser.add_argument("--peers", metavar="PYTHON", help="an interpreter with peers.txt installed")
    parser.add_argument("--only", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--skip", nargs="+", choices=ENGINES, default=[])
    parser.add_argument("--sizes", nargs="+", type=int, default=[10_000, 100_000])
    parser.add_argument("--timeout", type=int, default=3600, help="seconds for each engine")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not (args.peers or args.worker or args.only == ["Salience"]):
        parser.error("--peers is required, except with --only Salience")
    if args.worker:
        print(json.dumps(measure_in_process(*args.worker, args.data, args.sizes[0])))
        return
    # Fill the vector cache here, since the --peers interpreter cannot embed.
    load_corpus(args.data, max(args.sizes) + 2 * QUERY_COUNT + WRITE_COUNT)
    compile_bytecode()
    names = [name for name in args.only if name not in args.skip]
    pythons = {name: sys.executable if name == "Salience" else args.peers for name in names}
    for size in args.sizes:
        with tempfile.TemporaryDirectory() as temp_directory:
            # Measured immediately before Salience, since a shared host's speed drifts.
            baselines = measure_baselines(temp_directory)
            columns = {
                name: measure_engine(name, python, args.data, size, temp_directory, args.timeout)
                for name, python in pythons.items()
            }
            columns["Baseline"] = baselines
        print(f"\n{size:,} memories (p50 / p95)\n")
        rows = [
            [label, *(format_samples(results.get(key)) for results in columns.values())]
            for key, label in ROW_LABELS.items()
        ]
        print_table(["Operation", *columns], rows)


if __name__ == "__main__":
    main()
