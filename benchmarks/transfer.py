"""Time import and export, without embedding."""

import argparse
import json
import lzma
import statistics
import tempfile
import time
from collections import defaultdict
from itertools import islice
from pathlib import Path

import salience


def run_round(source: Path, directory: Path) -> dict[str, float]:
    """Import `source` into new stores in `directory`, and return the CPU seconds of each step."""
    seconds = {}
    export_path = directory / "export.jsonl"
    with (
        salience.open(directory / "first.db", embedder=None) as first,
        salience.open(directory / "second.db", embedder=None) as second,
    ):
        steps = {
            "import JSON Lines": lambda: first.import_from(source),
            "import them again": lambda: first.import_from(source),
            "export": lambda: first.export_to(export_path),
            "import the export": lambda: second.import_from(export_path),
            "merge it again": lambda: second.import_from(export_path),
        }
        for name, step in steps.items():
            start = time.process_time()
            step()
            seconds[name] = time.process_time() - start
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that contains short-texts.txt.xz")
    parser.add_argument("--size", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    samples_by_step = defaultdict(list)
    with tempfile.TemporaryDirectory() as temporary_directory:
        source = Path(temporary_directory, "texts.jsonl")
        with lzma.open(args.data / "short-texts.txt.xz", "rt", encoding="utf-8") as texts:
            rows = ({"content": text.strip()} for text in islice(texts, args.size))
            source.write_text("".join(json.dumps(row) + "\n" for row in rows))
        for _ in range(args.rounds):
            round_directory = Path(tempfile.mkdtemp(dir=temporary_directory))
            for name, seconds in run_round(source, round_directory).items():
                samples_by_step[name].append(seconds)
    print(f"| {args.size:,} memories | p50, CPU s | slowest, CPU s |\n|---|---|---|")
    for name, samples in samples_by_step.items():
        print(f"| {name} | {statistics.median(samples):.2f} | {max(samples):.2f} |")


if __name__ == "__main__":
    main()
