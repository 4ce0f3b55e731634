"""Time every page of the dashboard over HTTP, on a large store.

    python benchmarks/dashboard.py DATA_DIRECTORY [--size 100000] [--encrypted] [--store FILE]

The real command serves the pages, with the default model. It loads the model and the index
before it prints its URL, which is not timed. Before each "after a write" request, another process
stores a memory, as an agent would.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

from corpus import compile_bytecode, compute_p50_p95, load_corpus, print_table, time_calls
from library import BATCH_SIZE, CORPUS_SIZE, PASSPHRASE

import salience

TYPE_WEIGHTS = {
    "note": 40,
    "episodic": 30,
    "commit": 16,
    "decision": 10,
    "debt": 3,
    "convention": 1,
}
PAGES = {
    "Overview": "",
    "Memories": "memories",
    "Memories, newest first": "memories?sort=newest",
    "Memories, page 40": "memories?page=40",
    "Memories, search": "memories?q=the",
    "Memories, search beyond ASCII": "memories?q=caf%C3%A9",
    "One memory": "memories/{id}",
    "Recall": "recall?q=how+are+errors+handled",
    "Recall, a slider moved": "recall?q=how+are+errors+handled&beta=0.{run_index}",
    "Context": "context",
    "Context, with a task": "context?task=handle+errors&budget=4000",
    "Decisions": "decisions",
    "Debt": "debt",
    "Conventions": "conventions",
    "Sessions": "sessions",
    "One session": "sessions?id=session0",
}


def generate_memories(data_directory: str, size: int) -> Iterator[dict[str, Any]]:
    """Yield a year's mix of notes, conversations and mined memories, oldest first.

    Beyond the corpus's size, a text is two of its lines and its vector is the sum of theirs.
    """
    rng = random.Random(0)
    now = datetime.now(UTC)
    types = rng.choices(list(TYPE_WEIGHTS), list(TYPE_WEIGHTS.values()), k=size)
    texts, vectors = load_corpus(data_directory, min(size, CORPUS_SIZE))
    for n in range(size):
        lines = [n] if n < CORPUS_SIZE else rng.sample(range(CORPUS_SIZE), 2)
        text = ". ".join(texts[line] for line in lines)
        vector = vectors[lines].sum(axis=0)
        memory = {"content": text, "vector": vector, "type": types[n], "role": "user"}
        if types[n] == "episodic":
            memory["session"] = f"session{n // 100}"
        elif types[n] != "note":
            memory |= {"role": "system", "tags": {"git_commit": f"{n:040x}"}}
        yield memory | {"created_at": now - timedelta(days=365 * (1 - n / size))}


def measure_pages(store: salience.Store, url: str, runs: int) -> Iterator[tuple[object, ...]]:
    opener = build_opener(ProxyHandler({}))
    id = store.query(limit=1)[0].id
    for name, path in PAGES.items():

        def fetch_page(run_index: object, path: str = path) -> None:
            with opener.open(url + path.format(id=id, run_index=run_index)) as response:
                response.read()

        first, *later = time_calls(fetch_page, range(runs + 1))
        after_write = []
        for run_index in range(runs):
            store.remember(f"The page {name} was visited, for time number {run_index}")
            after_write += time_calls(fetch_page, [run_index])
        yield name, first, *compute_p50_p95(later), *compute_p50_p95(after_write)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", help="the directory that contains short-texts.txt.xz")
    parser.add_argument("--size", type=int, default=100_000, help="how many memories")
    parser.add_argument("--runs", type=int, default=20, help="requests of each kind for each page")
    parser.add_argument("--encrypted", action="store_true")
    parser.add_argument("--store", help="a store that library.py kept, instead of a new one")
    options = parser.parse_args()
    if options.encrypted:
        os.environ["SALIENCE_PASSPHRASE"] = PASSPHRASE
    compile_bytecode()
    with (
        tempfile.TemporaryDirectory() as directory,
        salience.open(options.store or Path(directory, "m.db")) as store,
    ):
        pending_memories = generate_memories(options.data, options.size)
        while not options.store and (batch := list(islice(pending_memories, BATCH_SIZE))):
            store.remember_many(batch)
        command = [sys.executable, "-m", "salience", "ui", "--no-browser"]
        command += ["--store", store.location]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                print_table(
                    (f"ms at {len(store):,}", "first", "p50", "p95", "after a write: p50", "p95"),
                    list(measure_pages(store, server.stdout.readline().strip(), options.runs)),
                )
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
