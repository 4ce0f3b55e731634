"""Count the instructions of a tool hook that has nothing to say. It requires Valgrind.

Usage: python benchmarks/tool_hooks.py [MEMORY_COUNT ...]

Each figure is relative to `python -c "import click, apsw"`. A tenth of the synthetic memories are
notes, a fifth mention an error, and the local store has another 500 turns.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import salience

# Valgrind is too slow for the hook's timeout.
HOOK_CODE = """
import threading
join = threading.Thread.join
threading.Thread.join = lambda thread, timeout=None: join(thread)
from salience.__main__ import main
main()
"""
WORDS = "cache client config connection index listen parser queue request router session".split()  # noqa: SIM905
ERROR = "Error: connection refused by the upstream gateway while reading the response header"
EVENTS = {
    "A command succeeds": {"tool_name": "Bash", "tool_response": {"stdout": "3 passed"}},
    "A file is read": {"tool_name": "Read"},
    "A command fails": {
        "hook_event_name": "PostToolUseFailure",
        "tool_name": "Bash",
        "error": ERROR,
    },
}


def count_instructions(code: str, *arguments: str, stdin_text: str = "") -> int:
    """Return the instructions that Python executes for `code`, which must print nothing."""
    command = [sys.executable, "-c", code, *arguments]
    subprocess.run(command, input=stdin_text, text=True, check=True)  # compiles the bytecode
    valgrind = ["valgrind", "--tool=cachegrind", "--cachegrind-out-file=/dev/null"]
    process = subprocess.run(
        [*valgrind, *command], input=stdin_text, text=True, capture_output=True, check=True
    )
    if process.stdout:
        sys.exit(f"The hook was not silent: {process.stdout}")
    return int(re.findall(r"refs:\s+([\d,]+)", process.stderr)[0].replace(",", ""))


def create_store(directory: Path, memory_count: int) -> None:
    """Create a repository in `directory`, whose store has `memory_count` memories."""
    generator = random.Random(0)

    def generate_text(number: int) -> str:
        words = [*generator.choices(WORDS, k=12), *(f"w{generator.randrange(9999)}" for _ in "abc")]
        return " ".join(words) + (" failed" if number % 5 == 0 else "")

    subprocess.run(["git", "init", "--quiet", directory], check=True)
    with salience.open(directory=directory, embedder=None) as store:
        store.remember_many(
            {"content": generate_text(number), "type": "commit" if number % 10 else "semantic"}
            for number in range(memory_count)
        )
        for number in range(500):
            store.sessions.record_exchange("s1", client="codex", prompt=generate_text(number))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("memory_counts", nargs="*", type=int, default=[10_000, 100_000])
    memory_counts = parser.parse_args().memory_counts
    with tempfile.TemporaryDirectory() as root:
        os.environ |= {"XDG_DATA_HOME": root, "XDG_STATE_HOME": root, "PYTHONHASHSEED": "0"}
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        baseline = count_instructions("import click, apsw")
        for memory_count in memory_counts:
            directory = Path(root, str(memory_count))
            create_store(directory, memory_count)
            for name, fields in EVENTS.items():
                event = {
                    "hook_event_name": "PostToolUse",
                    "session_id": "s2",
                    "cwd": str(directory),
                    "tool_input": {"command": "make", "file_path": str(directory / "src/app.py")},
                }
                count = count_instructions(HOOK_CODE, "hook", stdin_text=json.dumps(event | fields))
                print(f"{memory_count:,} memories. {name}: {count / baseline:.2f}", flush=True)


if __name__ == "__main__":
    main()
