"""How the cost of single operations grows with a store, and how long jobs block other writers.

The stores have the mix of memories of `library.py`. Their vectors and those of the queries are the
small model's, since a search can skip most memories only if some are much nearer than the rest.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import library
import upkeep
from corpus import (
    compile_bytecode,
    load_corpus,
    print_table,
    read_short_texts,
    time_calls,
    time_process,
)

import salience

RUN_COUNT = 9
PROGRAM = Path(sys.executable).with_name("salience")


def build_store(path, size, data_directory, passphrase):
    texts, vectors = load_corpus(data_directory, min(size, library.CORPUS_SIZE))
    with salience.open(path, embedder="small", passphrase=passphrase) as store:
        store.remember("The first memory is embedded, so that the store records its model.")
        library.populate_store(store, size - 1, texts, vectors)


def measure_operations(path, passphrase, query):
    """Return the median milliseconds of each operation on the store at `path`, by name."""
    command = [PROGRAM, "--store", path]
    with salience.open(path, passphrase=passphrase) as store:
        memories = store.query(sort="importance", limit=RUN_COUNT + 1)
        analytics = store.analytics
        calls = {
            "`context` with no task": lambda _: store.context(),
            "`len`": lambda _: len(store),
            "`stats`": lambda _: store.get_stats(),
            "A metadata range": lambda n: store.query(metadata={"n": {"gt": 2000 + n}}, limit=50),
            "The dashboard's counts": lambda _: analytics.count_memories(),
            "The dashboard's search": lambda _: analytics.list_memories("zebra"),
            "The dashboard's sessions": lambda _: analytics.list_sessions(),
        }
        samples = {
            "Forgetting one memory": time_calls(store.forget, [m.id for m in memories])[1:],
            "A new process answers a query": time_process([*command, "recall", query]),
            "`salience status`": time_process([*command, "status"]),
        } | {name: time_calls(call, range(RUN_COUNT + 1))[1:] for name, call in calls.items()}
    return {name: statistics.median(durations) for name, durations in samples.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the directory that contains short-texts.txt.xz")
    parser.add_argument("--sizes", nargs=2, type=int, default=[10_000, 300_000])
    parser.add_argument("--encrypted", action="store_true")
    parser.add_argument("--keep", metavar="DIRECTORY", help="where to save and reuse the stores")
    parser.add_argument("--only", choices=["build", "operations", "jobs"])
    parser.add_argument("--jobs", nargs="+", choices=upkeep.JOBS, default=upkeep.JOBS)
    options = parser.parse_args()
    passphrase = library.PASSPHRASE if options.encrypted else None
    if passphrase:
        os.environ["SALIENCE_PASSPHRASE"] = passphrase
    texts = read_short_texts(options.data)
    compile_bytecode()
    with tempfile.TemporaryDirectory() as directory:
        results = []
        for size in options.sizes:
            name = f"{size}-{'encrypted' if passphrase else 'plain'}.db"
            original = Path(options.keep or directory, name)
            if not original.exists():
                build_store(original, size, options.data, passphrase)
            if options.only != "build":
                path = Path(shutil.copy2(original, Path(directory, f"copy-of-{name}")))
                os.sync()  # or the first commit waits for the copy to reach the disk
            if options.only in (None, "operations"):
                results.append(measure_operations(path, passphrase, texts[-1]))
        if results:
            small, large = results
            header = "Milliseconds", *(f"At {size:,}" for size in options.sizes), "Ratio"
            print_table(header, [(n, small[n], large[n], large[n] / small[n]) for n in small])
        if options.only in (None, "jobs"):
            header = f"At {size:,}", "Seconds", "CPU s", "Peak MB", "Longest wait of a writer, s"
            print_table(header, upkeep.measure_jobs(path, passphrase, options.jobs))


if __name__ == "__main__":
    main()
