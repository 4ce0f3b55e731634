"""Find the lines of the briefing that a client has already loaded from an instruction file."""

import re
from collections.abc import Iterable
from pathlib import Path

from salience.core.briefing import select_briefing, summarize_mined
from salience.core.scope import Scope
from salience.models.memory import Memory

# Codex reads only this much of an instruction file.
_MAX_FILE_BYTES = 32 * 1024
_MAX_IMPORTS = 10


def find_stated_memories(scope: Scope, root: Path, names: Iterable[str]) -> list[Memory]:
    """Return the briefing's memories that the first file of `names` in `root` states."""
    name = next((name for name in names if (root / name).is_file()), None)
    if name is None:
        return []
    text = _read_text(root, name)
    imports = re.findall(r"(?<!\S)@(\S+\.md)\b", text)[:_MAX_IMPORTS]
    instructions = _normalize_text(" ".join([text, *(_read_text(root, path) for path in imports)]))
    view = scope.get_view()
    with scope.read() as table:
        briefing = select_briefing(table, view)
    return [memory for memory in briefing if _is_stated(memory, instructions)]


def _read_text(root: Path, name: str) -> str:
    """Return the start of the file `name`, or "" unless it is a readable file under `root`."""
    try:
        path = (root / name).resolve()
        if not (path.is_relative_to(root.resolve()) and path.is_file()):
            return ""
        with path.open("rb") as file:
            return file.read(_MAX_FILE_BYTES).decode(errors="replace")
    except OSError, ValueError:
        return ""


def _is_stated(memory: Memory, instructions: str) -> bool:
    """Return whether `instructions` has the line of `memory`, its quotation or its commands."""
    line = summarize_mined(memory)
    phrases = re.findall(r' says: "(.*)"$', line)
    if line.startswith(("Commands", "CI ")):
        # The form of a command that runs one test is evident from any example of it.
        phrases = [re.sub(r" \S*[A-Z]{4}.*", "", span) for span in re.findall(r"`(.+?)`", line)]
    return all(_normalize_text(phrase) in instructions for phrase in phrases or [line])


def _normalize_text(text: str) -> str:
    """Return the words of `text` between spaces. `npm run test` equals `npm test`."""
    return f" {' '.join(word for word in re.findall(r'\w+', text.lower()) if word != 'run')} "
