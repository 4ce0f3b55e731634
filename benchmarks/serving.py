"""Score the text that is served for labelled prompts and questions.

Usage: python benchmarks/serving.py [SCENARIO ...] [--embedder MODEL] [--store FILE] [--verbose]

A SCENARIO is a file in benchmarks/scenarios, or a JSON file with the same labels. `--store` names a
store with a repository's commits, to a copy of which each scenario's notes are added.
"""

import argparse
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from recall_data import CachedEmbedder
from serving_data import (
    NOW,
    SCENARIO_DIRECTORY,
    ChatScenario,
    NoteScenario,
    read_chat_scenario,
    read_note_scenario,
    store_notes,
)

import salience
from salience.agents.hooks.handler import MAX_PROMPT_TOKENS
from salience.models.memory import COMMIT_TAG

CHAT_BUDGET = 800


@contextmanager
def open_store(embedder: CachedEmbedder | None, source: Path | None) -> Iterator[salience.Store]:
    """Open a temporary store: an empty one, or a copy of `source`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "store.db")
        if source:
            shutil.copy(source, path)
        with salience.open(
            path, embedder=embedder, clock=lambda: NOW, directory=directory
        ) as store:
            yield store


def score_notes(store: salience.Store, scenario: NoteScenario, *, verbose: bool) -> Counter[str]:
    """Count what the prompt hook would serve from `store` for the prompts of `scenario`."""
    note_ids = store_notes(store, scenario.notes)
    replacements = {note.replaces: note.id for note in scenario.notes if note.replaces}
    counts: Counter[str] = Counter()
    for prompt in scenario.prompts:
        context = store.context(
            prompt.text, budget=MAX_PROMPT_TOKENS, unsolicited=True, track=False
        )
        served = {m: note_ids.get(m.id) or m.tags.get(COMMIT_TAG) for m in context.memories}
        labels = list(served.values())
        relevant = {*prompt.needed, *prompt.acceptable, *prompt.commits}
        needs_nothing = not prompt.needed and not prompt.is_history
        outcome = {
            "needed": len(prompt.needed),
            "needed served": len(set(prompt.needed) & set(labels)),
            "lines": len(labels),
            "relevant lines": sum(label in relevant for label in labels),
            "need nothing": needs_nothing,
            "silent": needs_nothing and not labels,
            "history": prompt.is_history,
            "history answered": prompt.is_history and not set(prompt.commits).isdisjoint(labels),
            "outdated alone": any(
                label in replacements
                and replacements[label] not in labels
                and not re.search(rf"\[{memory.short_id} .*outdated", context.text)
                for memory, label in served.items()
            ),
        }
        counts.update(outcome)
        if verbose and (outcome["lines"] > outcome["relevant lines"] or (relevant and not labels)):
            print(f"> {prompt.text[:100]!r} needs {prompt.needed}, got {labels}\n{context.text}")
    return counts


def score_chat(store: salience.Store, scenario: ChatScenario, *, verbose: bool) -> Counter[str]:
    """Count the questions of `scenario` that are answered. Each is stored as a turn first."""
    store.remember_many(scenario.turns)
    counts: Counter[str] = Counter()
    for index, (question, expected) in enumerate(scenario.questions.items()):
        with store.session(f"question {index}") as session:
            session.add(question)
            text = store.context(question, budget=CHAT_BUDGET).text
        is_right = all(substring.casefold() in text.casefold() for substring in expected)
        counts.update({"questions": 1, "right": is_right})
        if verbose and not is_right:
            print(f"> {question!r} needs {expected}\n{text}")
    return counts


def format_counts(counts: Counter[str]) -> str:
    ratios = {
        "needed served": "needed",
        "relevant lines": "lines",
        "silent": "need nothing",
        "history answered": "history",
        "outdated alone": "needed",
        "right": "questions",
    }
    return ", ".join(
        f"{name} {counts[name]}/{counts[total]}" for name, total in ratios.items() if counts[total]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="*", type=Path)
    parser.add_argument("--embedder", default="multilingual", help="a model, or none")
    parser.add_argument("--store", type=Path)
    parser.add_argument("--verbose", action="store_true", help="print each wrong context")
    arguments = parser.parse_args()
    embedder = None if arguments.embedder == "none" else CachedEmbedder(arguments.embedder)
    total: Counter[str] = Counter()
    for path in arguments.scenarios or sorted(SCENARIO_DIRECTORY.iterdir()):
        is_chat = path.name.endswith(".turns.txt") or path.name.startswith("assistant-")
        with open_store(embedder, None if is_chat else arguments.store) as store:
            if is_chat:
                counts = score_chat(store, read_chat_scenario(path), verbose=arguments.verbose)
            else:
                counts = score_notes(store, read_note_scenario(path), verbose=arguments.verbose)
        print(f"{path.name}: {format_counts(counts)}", flush=True)
        total += counts
    print(f"total: {format_counts(total)}")


if __name__ == "__main__":
    main()
