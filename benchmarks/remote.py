"""Time a recall and the hooks through a real `salience serve` on loopback, beside direct access.

The two stores are called alternately, so that a change in the machine's load affects both. No model
is loaded: it would cost the same on both sides, and hide the difference.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path

from corpus import print_table
from server import run_server

import salience

COLUMNS = "Call", "Direct, ms", "Remote, ms", "Added, ms", "Added at p10, ms"


def create_repository(path: Path, commit_count: int) -> None:
    """Create a repository at `path` with `commit_count` commits."""
    git = "git", "-C", str(path), "-c", "user.name=Test", "-c", "user.email=test@example.com"
    path.mkdir()
    subprocess.run([*git, "init", "-qb", "main"], check=True)
    for index in range(commit_count):
        (path / f"queue{index}.py").write_text(f"# TODO: drain topic t{index}\n")
        subprocess.run([*git, "add", "."], check=True)
        subprocess.run([*git, "commit", "-qm", f"Fix the retry of queue {index}"], check=True)


def generate_note(index: int) -> str:
    """Return about 150 characters of random words, on one of 50 topics."""
    words = (f"w{number}" for number in random.Random(index).sample(range(5000), 24))
    return f"Kafka topic t{index % 50}: {' '.join(words)}"


def compare_latency(
    name: str, call_direct: Callable[[], object], call_remote: Callable[[], object], run_count: int
) -> tuple[str, ...]:
    """Return the row for `run_count` alternating calls of `call_direct` and `call_remote`."""
    samples: dict[Callable[[], object], list[float]] = {call_direct: [], call_remote: []}
    for _ in range(run_count):
        for call, millis in samples.items():
            start_time = time.perf_counter()
            call()
            millis.append((time.perf_counter() - start_time) * 1000)
    direct, remote = (statistics.quantiles(millis, n=10) for millis in samples.values())
    figures = direct[4], remote[4], remote[4] - direct[4], remote[0] - direct[0]
    return name, *(f"{figure:.2f}" for figure in figures)


def create_recall(store: salience.Store) -> Callable[[], object]:
    topics = count()

    def recall() -> None:
        hits = store.recall(f"topic t{next(topics) % 50}", track=False)
        assert len(hits) == 10

    return recall


def create_hook(location: str, directory: Path, event: Mapping[str, object]) -> Callable[[], None]:
    def run_hook() -> None:
        fields = {**event, "cwd": str(directory), "session_id": uuid.uuid4().hex}
        command = sys.executable, "-m", "salience", "hook"
        env = os.environ | {"SALIENCE_STORE": location}
        output = subprocess.check_output(command, input=json.dumps(fields).encode(), env=env)
        assert b"Kafka" in output, f"{event} served nothing from {location}"

    return run_hook


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recalls", type=int, default=1000)
    parser.add_argument("--hooks", type=int, default=15, help="runs of each hook")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        path = str(Path(root, "memory.db"))
        clone = Path(root, "clone")
        os.environ |= {"SALIENCE_STORE": path, "SALIENCE_EMBEDDER": "none"}
        os.environ |= {f"XDG_{name}_HOME": root for name in ("DATA", "STATE", "CACHE", "CONFIG")}
        create_repository(clone, 50)
        with salience.open(embedder=None, directory=clone) as store:
            store.repository.init()
            store.remember_many({"content": generate_note(index)} for index in range(1000))
            store.remember("Invoices are published to Kafka by billing.py", files=["billing.py"])
            os.environ["SALIENCE_TOKEN"] = store.tokens.create("write")[1]
        events = {
            "SessionStart": {"source": "startup"},
            "UserPromptSubmit": {"prompt": "How are invoices published by billing.py?"},
            "PostToolUse": {
                "tool_name": "Read",
                "tool_input": {"file_path": str(clone / "billing.py")},
            },
        }
        rows = []
        with run_server() as address:
            locations = path, f"http://{address}"
            for name, directory in ("`recall`", root), ("`recall` in a clone", clone):
                stores = [salience.open(at, embedder=None, directory=directory) for at in locations]
                rows.append(compare_latency(name, *map(create_recall, stores), options.recalls))
                for store in stores:
                    store.close()
            for name, event in events.items():
                fields = {"hook_event_name": name, **event}
                hooks = (create_hook(location, clone, fields) for location in locations)
                rows.append(compare_latency(f"{name} hook", *hooks, options.hooks))
    print("Medians, with 1,100 memories in SQLite. A recall returns 10.\n")
    print_table(COLUMNS, rows)


if __name__ == "__main__":
    main()
