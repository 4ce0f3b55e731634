"""Detecting stored text that only repeats a task or an earlier context, and so is not evidence."""

import re
from functools import cached_property

from salience.models.memory import SHORT_ID_LENGTH, Memory
from salience.utils.redaction import redact_text

_SERVED_LINE = rf"- \[[0-9a-z]{{{SHORT_ID_LENGTH}}} \d{{4}}-\d\d-\d\d\] .*"
_SPEAKER_LABEL = r"^\W*(?:user|human|question|q)\s*:"
_MAX_EXTRA_CHARS = 100  # by which an echo may be longer than the task


class EchoDetector:
    """Compares memories with `task`, ignoring case, punctuation and a speaker's label."""

    def __init__(self, task: str) -> None:
        self._task = task

    @cached_property
    def _texts(self) -> set[str]:
        task, _ = redact_text(self._task)  # as its stored copy was
        # A chat loop may pass its latest turns as the task, one on each line.
        return set(map(_normalize_text, [task, *task.splitlines()])) - {""}

    def is_echo(self, memory: Memory) -> bool:
        """Return whether `memory` repeats the task, or mostly consists of served lines."""
        content = memory.content
        if 2 * len(remove_served_lines(content)) < len(content):
            return True
        # A note with the words of the task is its best match, unless the note is a question too.
        may_repeat = memory.is_turn or content.rstrip().endswith(("?", "？"))
        return (
            may_repeat
            and len(content) <= len(self._task) + _MAX_EXTRA_CHARS
            and _normalize_text(content) in self._texts
        )


def remove_served_lines(text: str) -> str:
    """Return `text` without the lines that it quotes from a context."""
    return re.sub(_SERVED_LINE, "", text) if "- [" in text else text


def _normalize_text(text: str) -> str:
    return " ".join(re.findall(r"\w+", re.sub(_SPEAKER_LABEL, "", text.casefold())))
