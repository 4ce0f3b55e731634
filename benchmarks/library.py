"""The latency of common library calls and commands, on plain and encrypted stores of several sizes.

The stores contain a realistic mix of short notes, decisions, conversations and long texts. Beyond
CORPUS_SIZE, a text joins two lines of the corpus, and its vector is the sum of their vectors.
The operations that cover a whole store are in `upkeep.py`.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from itertools import count, cycle, product
from pathlib import Path

from corpus import (
    compile_bytecode,
    format_samples,
    load_corpus,
    print_table,
    read_short_texts,
    time_calls,
    time_process,
)

import salience

CORPUS_SIZE = 100_000
BATCH_SIZE = 50_000
QUERY_COUNT = 30
PASSPHRASE = "a passphrase for benchmarks"
PASSPHRASE_BY_KIND = {"plain": None, "encrypted": PASSPHRASE}
COMMAND_TEMPLATES = (
    "recall TEXT",
    "remember TEXT",
    "context",
    "context TEXT",
    "memory list",
    "memory inspect ID",
    "memory history ID",
    "memory edit ID --importance 0.9",
    "decisions --limit 20",
    "checkpoint TEXT",
    "status",
    "stats",
    "doctor",
)
PEAK_MEMORY_SCRIPT = """
import re, sys, salience
with salience.open(sys.argv[1]) as store:
    for query in sys.argv[2:]:
        store.recall(query)
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024)
"""


def generate_memory(index, texts, vectors, rng, now):
    lines = [index]
    if index >= CORPUS_SIZE:
        lines = [rng.randrange(CORPUS_SIZE), rng.randrange(CORPUS_SIZE)]
    fields = {
        "content": ". ".join(texts[line] for line in lines),
        "vector": vectors[lines].sum(axis=0),
        "created_at": now - timedelta(days=rng.uniform(0, 365)),
        "importance": rng.random(),
        "module": f"module{index % 500}",
    }
    if index // 20 % 3 == 0:
        return fields | {"session": f"session{index // 20}", "author": ("Ann", "Bo")[index % 2]}
    memory_type = "decision" if index % 50 == 0 else "note"
    return fields | {"type": memory_type, "metadata": {"n": index % 1000}}


def get_past_time(days):
    return datetime.now(UTC) - timedelta(days=days)


def populate_store(store, size, texts, vectors):
    rng = random.Random(0)
    now = datetime.now(UTC)
    for start in range(0, size, BATCH_SIZE):
        indices = range(start, min(start + BATCH_SIZE, size))
        store.remember_many(generate_memory(index, texts, vectors, rng, now) for index in indices)


def build_library_calls(store, other_store, queries):
    """Return each call by name: a function of a query, or a pair of an untimed setup and a call."""
    memories = store.remember_many({"content": f"Note: {query}"} for query in queries)
    ids = cycle([memory.id for memory in memories])
    counter = count()
    return {
        "recall": store.recall,
        "recall, by keyword": lambda q: store.recall(q, mode="keyword"),
        "recall, k=200": lambda q: store.recall(q, k=200),
        "recall, naming a period": lambda q: store.recall(f"{q} last month"),
        "recall, a 2,000-character query": lambda q: store.recall(" ".join([q, *queries])[:2000]),
        "recall, in one session": lambda q: store.recall(q, session=f"session{3 * next(counter)}"),
        "recall, of one type": lambda q: store.recall(q, type="decision"),
        "recall, by a new metadata value": lambda q: store.recall(q, metadata={"n": next(counter)}),
        "recall, by a new metadata range": lambda q: store.recall(
            q, metadata={"n": {"lt": next(counter)}}
        ),
        "recall, since a week ago": lambda q: store.recall(q, since=get_past_time(7)),
        "recall, as of a week ago": lambda q: store.recall(q, as_of=get_past_time(7)),
        "recall, as a new agent": lambda q: store.scope(agent=f"agent{next(counter)}").recall(q),
        "recall, after another's write": (other_store.remember, store.recall),
        "context": lambda q: store.context(),
        "context, with a task": store.context,
        "context, with a file": lambda q: store.context(files=[f"src/{next(counter)}.py"]),
        "query, limit=50": lambda q: store.query(limit=50),
        "query, decisions, limit=50": lambda q: store.query(type="decision", limit=50),
        "query, one module, limit=50": lambda q: store.query(module="module7", limit=50),
        "len": lambda q: len(store),
        "get": lambda q: store.get(next(ids)),
        "history": lambda q: store.history(next(ids)),
        "remember": lambda q: store.remember(f"{q} again"),
        "remember, and read conflicts": lambda q: store.remember(f"{q} anew").conflicts,
        "remember, with a key": lambda q: store.remember(q, key="latest"),
        "remember, a turn": lambda q: store.remember(q, session="session0"),
        "remember, 5,000 characters": lambda q: store.remember(" ".join([q, *queries * 9])[:5000]),
        "checkpoint": store.checkpoint,
        "update": lambda q: store.update(next(ids), importance=random.random()),
        "reverse": lambda q: store.reverse(next(ids)),
        "restore": lambda q: store.restore(next(ids)),
    }


def build_commands(memory_id, queries):
    """Return the arguments of each command, by its label."""
    return {
        f"`salience {template}`": [
            {"TEXT": query, "ID": memory_id}.get(word, word) for word in template.split()
        ]
        for template, query in zip(COMMAND_TEMPLATES, queries, strict=False)
    }


def time_operation(operation, queries):
    """Return the duration of `operation`, from `build_library_calls`, for each of `queries`."""
    setup, call = operation if isinstance(operation, tuple) else (None, operation)
    durations = []
    for query in queries:
        if setup:
            setup(query)
        durations += time_calls(call, [query])
    return durations


def measure_store(location, size, passphrase, corpus, queries):
    results = {}
    os.environ.pop("SALIENCE_PASSPHRASE", None)
    if passphrase:
        os.environ["SALIENCE_PASSPHRASE"] = passphrase
    with salience.open(location, passphrase=passphrase) as store:
        results["remember_many, all of them"] = (
            [] if len(store) else time_calls(lambda _: populate_store(store, size, *corpus), [0])
        )
        time_calls(store.recall, queries[:5])
        with salience.open(location, passphrase=passphrase) as other_store:
            for name, operation in build_library_calls(store, other_store, queries).items():
                results[name] = time_operation(operation, queries)
        memory_id = store.query(limit=1)[0].id
    program = [Path(sys.executable).with_name("salience"), "--store", location]
    for name, arguments in build_commands(memory_id, queries).items():
        results[name] = time_process([*program, *arguments], runs=5)
    if sys.platform == "linux":
        command = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, location, *queries]
        peak_mb = float(subprocess.check_output(command))
        results["Peak memory of a process that recalls, MB"] = [peak_mb]
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the directory that contains short-texts.txt.xz")
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 1_000_000])
    parser.add_argument("--only", choices=["plain", "encrypted"])
    parser.add_argument("--keep", metavar="DIRECTORY", help="where to save and reuse the stores")
    parser.add_argument("--postgres", metavar="URL", help="an empty database, for the last size")
    args = parser.parse_args()
    corpus = load_corpus(args.data, min(max(args.sizes), CORPUS_SIZE))
    queries = read_short_texts(args.data)[CORPUS_SIZE : CORPUS_SIZE + QUERY_COUNT]
    compile_bytecode()
    columns = {}
    if args.postgres:
        size = args.sizes[-1]
        columns[f"{size:,}, PostgreSQL"] = measure_store(args.postgres, size, None, corpus, queries)
    for size, kind in product(args.sizes, [] if args.postgres else PASSPHRASE_BY_KIND):
        if args.only in (None, kind):
            with tempfile.TemporaryDirectory() as directory:
                path = Path(args.keep or directory, f"{size}-{kind}.db")
                results = measure_store(path, size, PASSPHRASE_BY_KIND[kind], corpus, queries)
                columns[f"{size:,}, {kind}"] = results
    names = next(iter(columns.values()))
    rows = [
        [name, *(format_samples(column[name]) for column in columns.values())] for name in names
    ]
    print_table(["Milliseconds, p50 / p95", *columns], rows)


if __name__ == "__main__":
    main()
