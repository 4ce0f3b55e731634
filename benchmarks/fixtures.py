"""The store that the benchmarks of the hooks, the MCP server and the HTTP server run on."""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import NamedTuple

from corpus import compile_bytecode, compute_p50_p95, load_corpus, read_short_texts, time_calls

import salience
from salience.agents.clients import launcher

TYPES = ("note", "decision", "convention", "debt")
COLUMNS = ("first ms", "p50 ms", "p95 ms", "runs")
WARM_UP_CALLS = 5

_PASSPHRASE_VARIABLES = ("SALIENCE_PASSPHRASE", "SALIENCE_KEY_FILE")


class BenchmarkStore(NamedTuple):
    """Describes the store that `salience.open()` and every command open by default."""

    title: str
    unseen_texts: Iterator[str]
    """Texts from the end of the corpus, which the store does not contain."""
    scratch_memories: list[salience.Memory]
    """Memories that a benchmark may modify, one for each call."""


def create_parser(description: str) -> argparse.ArgumentParser:
    epilog = "SALIENCE_PASSPHRASE encrypts a new store, or decrypts an existing one."
    parser = argparse.ArgumentParser(description=description, epilog=epilog)
    parser.add_argument("data", type=Path, help="the directory that contains short-texts.txt.xz")
    parser.add_argument("--store", help="a path or URL, which is modified; by default a new file")
    parser.add_argument("--size", type=int, default=10_000, help="memories added to an empty store")
    parser.add_argument("--calls", type=int, default=200, help="the maximum timed calls per row")
    parser.add_argument("--seconds", type=float, default=4, help="the time limit per row")
    return parser


@contextmanager
def prepare_store(options: argparse.Namespace) -> Iterator[BenchmarkStore]:
    """Enter a new home and repository. Without `options.store`, use the repository's store."""
    compile_bytecode()
    data_directory = options.data.absolute()
    unseen_texts = reversed(read_short_texts(data_directory))
    with tempfile.TemporaryDirectory() as home:
        _isolate_environment(home, options.store)
        Path(home, "project").mkdir()
        with chdir(Path(home, "project")):
            _create_repository(init_store=not options.store)
            with salience.open() as store:
                if not store.query(limit=1):
                    _populate_store(store, *load_corpus(data_directory, options.size))
                title = f"{len(store):,} memories"
                if any(name in os.environ for name in _PASSPHRASE_VARIABLES):
                    title += ", encrypted"
                scratch_memories = store.remember_many(
                    {"content": make_unique(next(unseen_texts))}
                    for _ in range(options.calls + WARM_UP_CALLS)
                )
            yield BenchmarkStore(title, unseen_texts, scratch_memories)


def make_unique(text: str) -> str:
    """Return `text` with a timestamp, since storing a duplicate is cheaper than a new memory."""
    return f"{text} ({time.time_ns() // 1000 % 10**9})"


def measure_latency(call: Callable[..., object], arguments: Iterable, seconds: float) -> tuple:
    """Time `call` on `arguments` for about `seconds` at most, and return the values of COLUMNS.

    The percentiles exclude the warm-up calls, or only the first call if there were few samples.
    """
    durations: list[float] = []
    for argument in arguments:
        durations += time_calls(call, [argument])
        if len(durations) > 2 and sum(durations[1:]) > seconds * 1000:
            break
    samples = durations[WARM_UP_CALLS:] if len(durations) > 2 * WARM_UP_CALLS else durations[1:]
    return durations[0], *compute_p50_p95(samples), len(samples)


def _isolate_environment(home: str, store: str | None) -> None:
    for name in list(os.environ):
        if name.startswith(("SALIENCE_", "XDG_", "CLAUDE_")) and name not in _PASSPHRASE_VARIABLES:
            del os.environ[name]
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
    os.environ["HOME"] = home
    if store:
        os.environ["SALIENCE_STORE"] = store if "://" in store else str(Path(store).absolute())


def _create_repository(*, init_store: bool) -> None:
    git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    if init_store:
        subprocess.run(
            [*launcher.get_installed_launcher(), "init"], check=True, capture_output=True
        )


def _populate_store(store: salience.Store, texts: list[str], vectors: Iterable) -> None:
    store.remember_many(
        {"content": text, "vector": vector, "type": TYPES[index % len(TYPES)]}
        for index, (text, vector) in enumerate(zip(texts, vectors, strict=True))
    )
