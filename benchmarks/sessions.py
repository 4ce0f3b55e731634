"""Count the questions about past sessions whose answer is in the text that Salience serves.

Usage: python benchmarks/sessions.py QUESTIONS HOME REPOSITORY [--store FILE] [--verbose]

QUESTIONS has one JSON object a line, with a `question` and a regular expression as its `answer`.
HOME is a home directory with the clients' transcripts, for sessions that ran in the git repository
REPOSITORY. The repository's history is mined too, so that its commits compete for the budget.
"""

import argparse
import json
import os
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

from recall_data import CachedEmbedder

import salience
from salience.agents.hooks.handler import MAX_PROMPT_TOKENS

BUDGET = 1500


def import_sessions(store: salience.Store) -> None:
    """Import the transcripts into `store` twice, and print the CPU time of each import."""
    for label in "first import", "second import":
        start_time = time.process_time()
        report = store.sessions.import_transcripts()
        elapsed_secs = time.process_time() - start_time
        print(f"{label}: {report.session_count} sessions, {elapsed_secs:.2f} s of CPU")


def score_questions(store: salience.Store, path: Path, *, verbose: bool) -> Counter[str]:
    """Count the questions in `path` whose answer `store` has captured, and those that it serves."""
    turns = [turn for session in store.sessions.list_sessions() for turn in session.turns]
    counts: Counter[str] = Counter()
    for line in path.read_text(encoding="utf-8").splitlines():
        record = json.loads(line)
        question = record["question"]
        texts = {
            "captured": "\n".join(turn.content for turn in turns),
            "context": store.context(question, budget=BUDGET, track=False).text,
            "prompt hook": store.context(
                question, budget=MAX_PROMPT_TOKENS, unsolicited=True, track=False
            ).text,
        }
        outcome = {
            name: bool(re.search(record["answer"], text, re.IGNORECASE))
            for name, text in texts.items()
        }
        counts.update({"questions": 1, **outcome})
        for name in "context", "prompt hook":
            if verbose and outcome["captured"] and not outcome[name]:
                print(f"> {name}: {question!r} needs {record['answer']!r}\n{texts[name]}")
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in "questions", "home", "repository":
        parser.add_argument(name, type=Path)
    parser.add_argument("--embedder", default="multilingual", help="a model, or none")
    parser.add_argument("--verbose", action="store_true", help="print each context that fails")
    arguments = parser.parse_args()
    embedder = None if arguments.embedder == "none" else CachedEmbedder(arguments.embedder)
    for name in "CLAUDE_CONFIG_DIR", "CODEX_HOME", "COPILOT_HOME", "GEMINI_CLI_HOME":
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as directory:
        os.environ |= {"HOME": str(arguments.home.resolve()), "XDG_DATA_HOME": directory}
        path = Path(directory, "store.db")
        with salience.open(path, embedder=embedder, directory=arguments.repository) as store:
            store.repository.init()
            import_sessions(store)
            store.embed_missing()
            counts = score_questions(store, arguments.questions, verbose=arguments.verbose)
    print(", ".join(f"{name} {count}" for name, count in counts.items()))


if __name__ == "__main__":
    main()
