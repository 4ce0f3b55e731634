"""Compare the CPU time of `SalienceStore` and LangGraph's `AsyncSqliteStore`, without embedding.

Each workload is 1,200 concurrent operations on a file.
"""

import argparse
import asyncio
import lzma
import random
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from itertools import islice
from pathlib import Path

from langgraph.store.base import BaseStore, PutOp
from langgraph.store.sqlite import AsyncSqliteStore

import salience
from salience.adapters.langgraph import SalienceStore

OPERATION_COUNT = 1200
USER_COUNT = 50

type Workload = Callable[[BaseStore, list[str]], Iterator[Awaitable[object]]]


def get_item_path(number: int) -> tuple[tuple[str, str], str]:
    """Return the namespace and key of the item `number`."""
    return ("users", f"user{number % USER_COUNT}"), f"key{number}"


def iter_repeated_operations(store: BaseStore, texts: list[str]) -> Iterator[Awaitable[object]]:
    """Put, get, list, search, put and delete each of 200 keys, as LangGraph's batch test does."""
    for number in range(OPERATION_COUNT // 6):
        path = get_item_path(number)
        yield store.aput(*path, {"text": texts[number]})
        yield store.aget(*path)
        yield store.alist_namespaces(max_depth=number % 2 + 1)
        yield store.asearch(("users",))
        yield store.aput(*path, {"text": texts[number]})
        yield store.adelete(*path)


def iter_random_operations(store: BaseStore, texts: list[str]) -> Iterator[Awaitable[object]]:
    """Yield the same mix on random keys and namespaces, so that few operations can be merged."""
    generator = random.Random(0)
    for _ in range(OPERATION_COUNT // 6):
        paths = [get_item_path(generator.randrange(len(texts))) for _ in range(6)]
        yield store.aput(*paths[0], {"text": generator.choice(texts)})
        yield store.aget(*paths[1])
        yield store.alist_namespaces(prefix=paths[2][0])
        yield store.asearch(paths[3][0])
        yield store.aput(*paths[4], {"text": generator.choice(texts)})
        yield store.adelete(*paths[5])


async def measure_workload(
    store: BaseStore, workload: Workload, texts: list[str], item_count: int
) -> float:
    """Store `item_count` of `texts`, and return the CPU seconds that `workload` then takes."""
    await store.abatch(
        [PutOp(*get_item_path(number), {"text": texts[number]}) for number in range(item_count)]
    )
    start = time.process_time()
    await asyncio.gather(*workload(store, texts))
    return time.process_time() - start


async def run_round(workload: Workload, texts: list[str], item_count: int) -> tuple[float, float]:
    """Return the CPU seconds of `measure_workload` for Salience and for LangGraph's store."""
    with tempfile.TemporaryDirectory() as directory:
        with salience.open(Path(directory, "salience.db"), embedder=None) as memories:
            own_secs = await measure_workload(SalienceStore(memories), workload, texts, item_count)
        async with AsyncSqliteStore.from_conn_string(f"{directory}/peer.db") as peer:
            await peer.setup()
            return own_secs, await measure_workload(peer, workload, texts, item_count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that contains short-texts.txt.xz")
    parser.add_argument("--sizes", type=int, nargs="+", default=[0, 1000, 10_000])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    workloads = {"repeated": iter_repeated_operations, "random": iter_random_operations}
    print("| Keys | Stored items | Salience, ms | AsyncSqliteStore, ms | Ratio |")
    print("|---|---|---|---|---|")
    for size in args.sizes:
        with lzma.open(args.data / "short-texts.txt.xz", "rt", encoding="utf-8") as lines:
            texts = [line.strip() for line in islice(lines, max(size, OPERATION_COUNT))]
        for name, workload in workloads.items():
            rounds = [asyncio.run(run_round(workload, texts, size)) for _ in range(args.rounds)]
            own_secs, peer_secs = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"| {name} | {size:,} | {own_secs * 1000:.0f} | {peer_secs * 1000:.0f} "
                f"| {own_secs / peer_secs:.1f} |"
            )


if __name__ == "__main__":
    main()
