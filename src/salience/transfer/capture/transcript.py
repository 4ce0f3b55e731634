"""`Transcript`: what a reader extracts from one session, in the same form for every client."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from salience.transfer.capture.cleaning import clean_summary, clean_turn

_PATH_ARGUMENTS = ("file_path", "notebook_path", "path", "target_file")


class Turn(NamedTuple):
    """A cleaned text. `files` are the paths that were edited, as the client gave them."""

    role: str
    text: str
    created_at: datetime | None = None
    branch: str | None = None
    files: tuple[str, ...] = ()


@dataclass
class Transcript:
    """One session of `client`. A reader reports the records in order, and then calls `end_turn`."""

    client: str
    session: str
    directory: str | None = None
    """The working directory at the start of the session."""
    branch: str | None = None
    """The branch of the current record."""
    time: datetime | None = None
    """The time of the current record."""
    turns: list[Turn] = field(default_factory=list)
    summary: Turn | None = None
    """The last compaction summary."""
    compaction_count: int = 0
    failure_counts: Counter[str] = field(default_factory=Counter)
    """How often each shell command failed."""
    unknown_count: int = 0
    """The number of records that were skipped because their shape is unknown."""
    _reply_parts: list[Turn] = field(default_factory=list)
    _edited_files: dict[str, None] = field(default_factory=dict)
    _commands: dict[str, str] = field(default_factory=dict)

    def set_time(self, value: object) -> None:
        """Set `time` from `value`, ISO 8601 or Unix seconds. Any other value is ignored."""
        with suppress(ValueError, OverflowError, OSError):
            if isinstance(value, str):
                time = datetime.fromisoformat(value)
                self.time = time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
            elif isinstance(value, int | float):
                self.time = datetime.fromtimestamp(value, UTC)

    def add_prompt(self, text: str) -> None:
        """End the current turn, and add `text` as the user's unless a program wrote it."""
        self.end_turn()
        self.add_turn("user", text)

    def add_turn(self, role: str, text: str) -> None:
        """Add `text`, by `role`, without ending the current turn."""
        if text := clean_turn(text):
            self.turns.append(self._create_turn(role, text))

    def add_reply(self, text: str) -> None:
        """Add `text` to the reply. It is the final one unless a tool call follows in this turn."""
        self._reply_parts.append(self._create_turn("assistant", text))

    def add_tool_call(
        self, call_id: object = None, arguments: object = None, *, is_edit: bool = False
    ) -> None:
        """Discard the narration before the call, and note the file or command in `arguments`."""
        self._reply_parts.clear()
        if not isinstance(arguments, Mapping):
            return
        if is_edit:
            self.add_edited_files(arguments.get(name) for name in _PATH_ARGUMENTS)
        command = arguments.get("command") or arguments.get("cmd")
        if isinstance(command, list):
            command = " ".join(map(str, command))
        if isinstance(command, str) and not is_edit:
            self._commands[str(call_id)] = command

    def add_edited_files(self, paths: Iterable[object]) -> None:
        """Attach the strings among `paths` to the current turn."""
        self._edited_files.update(dict.fromkeys(path for path in paths if isinstance(path, str)))

    def add_failure(self, call_id: object) -> None:
        """Count the failure of the tool call `call_id`, if it ran a shell command."""
        if command := self._commands.pop(str(call_id), None):
            self.failure_counts[command] += 1

    def set_summary(self, text: object) -> None:
        """Keep `text`, if it is not empty, as the last compaction summary."""
        if isinstance(text, str) and (summary := clean_summary(text)):
            self.summary = self._create_turn("assistant", summary)

    def end_turn(self) -> None:
        """Add the final reply, and attach the edited files to it or else to the prompt."""
        if text := clean_turn("\n\n".join(part.text for part in self._reply_parts)):
            self.turns.append(self._reply_parts[-1]._replace(text=text))
        self._reply_parts.clear()
        if self.turns and self._edited_files:
            last_turn = self.turns[-1]
            self.turns[-1] = last_turn._replace(files=(*last_turn.files, *self._edited_files))
            self._edited_files.clear()

    def _create_turn(self, role: str, text: str) -> Turn:
        return Turn(role, text, self.time, self.branch)


def join_text(content: Any) -> str:
    """Return the text of `content`: a string, a block with `text`, or a list of those."""
    match content:
        case str():
            return content
        case {"thought": True}:
            return ""
        case {"text": str(text)}:
            return text
        case list():
            return "\n\n".join(filter(None, map(join_text, content)))
    return ""
