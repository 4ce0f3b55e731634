"""Reading the labelled scenarios of benchmarks/serving.py, and storing their memories."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from salience import Store

SCENARIO_DIRECTORY = Path(__file__).with_name("scenarios")
NOW = datetime(2026, 12, 14, 19, tzinfo=UTC)


class Note(NamedTuple):
    id: str
    days_ago: int
    replaces: str | None
    content: str


class Prompt(NamedTuple):
    text: str
    needed: list[str]
    acceptable: list[str]
    commits: list[str]
    """The hashes of the commits that are relevant."""
    is_history: bool


class NoteScenario(NamedTuple):
    name: str
    notes: list[Note]
    prompts: list[Prompt]


class ChatScenario(NamedTuple):
    name: str
    turns: list[dict]
    questions: dict[str, list[str]]
    """For each question, the substrings that its context must contain."""


def read_note_scenario(path: Path) -> NoteScenario:
    """Read a `.notes.txt` file, or a `coding-*.json` file, at `path`."""
    if path.suffix == ".json":
        data = json.loads(path.read_text(encoding="utf-8"))
        notes = [Note(*map(note.get, Note._fields)) for note in data["notes"]]
        prompts = [
            Prompt(p["text"], p["needed"], p["acceptable"], p["commits"], p["kind"] == "history")
            for p in data["prompts"]
        ]
        return NoteScenario(path.stem, notes, prompts)
    scenario = NoteScenario(path.name.removesuffix(".notes.txt"), [], [])
    for line in _read_lines(path):
        labels, text = line.split("| ", 1)
        if labels.startswith("?"):
            needed, _, acceptable = labels[1:].partition("~")
            text = text.replace("\\n", "\n")
            scenario.prompts.append(Prompt(text, needed.split(), acceptable.split(), [], False))
        else:
            note_id, days_ago, *replaces = labels.split()
            scenario.notes.append(Note(note_id, int(days_ago), "".join(replaces) or None, text))
    return scenario


def read_chat_scenario(path: Path) -> ChatScenario:
    """Read a `.turns.txt` file, or an `assistant-*.json` file, at `path`."""
    if path.suffix == ".json":
        data = json.loads(path.read_text(encoding="utf-8"))
        questions = {question["text"]: question["expected"] for question in data["questions"]}
        return ChatScenario(path.stem, data["turns"], questions)
    scenario = ChatScenario(path.name.removesuffix(".turns.txt"), [], {})
    days_ago = 0
    for line in _read_lines(path):
        if line.startswith("= "):
            days_ago = int(line[2:])
        elif line.startswith("? "):
            question, *expected = line[2:].split(" | ")
            scenario.questions[question] = expected
        else:
            index = len(scenario.turns)
            turn = {
                "content": line,
                "session": f"{days_ago} days ago",
                "role": "assistant" if index % 2 else "user",
                "created_at": NOW - timedelta(days=days_ago, minutes=-index),
            }
            scenario.turns.append(turn)
    return scenario


def store_notes(store: Store, notes: list[Note]) -> dict[str, str]:
    """Store `notes`, without their labels. Return their ids by memory id."""
    notes = sorted(notes, key=lambda note: -note.days_ago)
    memories = store.remember_many(
        {"content": note.content, "role": "user", "created_at": NOW - timedelta(note.days_ago)}
        for note in notes
    )
    return {memory.id: note.id for memory, note in zip(memories, notes, strict=True)}


def _read_lines(path: Path) -> list[str]:
    lines = path.read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]
