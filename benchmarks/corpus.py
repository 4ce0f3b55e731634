"""Shared by the benchmarks: real texts with their vectors, timing functions and table output."""

import compileall
import lzma
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

CACHE_DIRECTORY = Path(
    os.environ.get("SALIENCE_BENCH_CACHE", Path.home() / ".cache" / "salience-bench")
)
# Embedding takes 2 to 12 ms a text. Beyond this many, `load_corpus` combines embedded texts.
MAX_EMBEDDED = int(os.environ.get("SALIENCE_BENCH_MAX_EMBEDDED", sys.maxsize))
_HELD_OUT_COUNT = 1000


def read_short_texts(data_directory: str | Path) -> list[str]:
    """Return the lines of short-texts.txt.xz in `data_directory`."""
    with lzma.open(Path(data_directory, "short-texts.txt.xz"), "rt", encoding="utf-8") as file:
        return file.read().removesuffix("\n").split("\n")


def load_corpus(data_directory: str | Path, count: int) -> tuple[list[str], np.ndarray]:
    """Return the first `count` short texts, and their unit vectors from the small model."""
    if count > MAX_EMBEDDED:
        return _extend_corpus(*load_corpus(data_directory, MAX_EMBEDDED), count)
    texts = read_short_texts(data_directory)[:count]
    cache_path = CACHE_DIRECTORY / "short-texts.npy"
    vectors = np.zeros((0, 384), np.float32)
    if cache_path.exists():
        vectors = np.load(cache_path, mmap_mode="r")
    if len(vectors) < len(texts):
        from salience import OnnxEmbedder

        new_vectors = np.array(OnnxEmbedder().embed(texts[len(vectors) :]))
        new_vectors = new_vectors / np.linalg.norm(new_vectors, axis=1, keepdims=True)
        vectors = np.concatenate([vectors, new_vectors])
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        np.save(cache_path, vectors)
    return texts, np.array(vectors[: len(texts)])


def _extend_corpus(
    texts: list[str], vectors: np.ndarray, count: int
) -> tuple[list[str], np.ndarray]:
    """Prepend joined pairs of `texts`, with the sums of their `vectors`, up to `count` in all.

    The last texts, which benchmarks use as queries, are in no pair.
    """
    shape = count - len(texts), 2
    pairs = np.random.default_rng(0).integers(len(texts) - _HELD_OUT_COUNT, size=shape)
    sums = vectors[pairs[:, 0]] + vectors[pairs[:, 1]]
    sums /= np.linalg.norm(sums, axis=1, keepdims=True)
    joined = [f"{texts[a]}. {texts[b]} ({index})" for index, (a, b) in enumerate(pairs.tolist())]
    return joined + texts, np.concatenate([sums, vectors])


def time_calls(call: Callable[..., object], arguments: Iterable[object]) -> list[float]:
    """Return the duration of `call` in milliseconds, for each of `arguments`."""
    durations = []
    for argument in arguments:
        start = time.perf_counter()
        call(argument)
        durations.append((time.perf_counter() - start) * 1000)
    return durations


def time_process(
    command: Sequence[str | Path], stdin: str = "", runs: int = 9, timeout: float | None = None
) -> list[float]:
    """Return the durations of `runs` runs of `command` in milliseconds, after one warm-up run.

    A run that exceeds `timeout` seconds raises `subprocess.TimeoutExpired`.
    """

    def run_command(_: object) -> None:
        subprocess.run(
            command, input=stdin.encode(), capture_output=True, check=True, timeout=timeout
        )

    return time_calls(run_command, range(runs + 1))[1:]


def compile_bytecode() -> None:
    """Compile Salience, as an installer does, so that start-up times are those that users see."""
    import salience

    compileall.compile_dir(Path(salience.__file__).parent, quiet=1)


def compute_p50_p95(durations: Sequence[float]) -> tuple[float, float]:
    return statistics.median(durations), float(np.percentile(durations, 95))


def format_samples(values: Sequence[float] | None) -> str:
    """Format one value as a number, and several `values` as "p50 / p95"."""
    if not values:
        return ""
    return " / ".join(map(_format_cell, values if len(values) == 1 else compute_p50_p95(values)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `header` and `rows` as a Markdown table, with floats to three significant figures."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(_format_cell, row)) + " |", flush=True)


def _format_cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
