"""The values that describe captured sessions."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from salience.models.display import add_display_methods
from salience.models.memory import Memory
from salience.utils.datetimes import to_iso

SESSION_RECORD_KIND = "captured-sessions"
"""The records of each session's compactions and failures, by session id."""
TRANSCRIPT_RECORD_KIND = "transcripts"
"""The records of the version of each file that was imported, by a hash of its path."""


@add_display_methods
class CapturedSession(NamedTuple):
    """One session of a coding agent. Compactions and failures are known once it is imported."""

    id: str
    client: str
    turns: tuple[Memory, ...]
    """The user's turns and the final replies, oldest first. There is at least one."""
    files: tuple[str, ...]
    """The files that were edited."""
    modules: tuple[str, ...]
    compaction_count: int
    repeated_failures: Mapping[str, int]
    """The shell commands that failed more than once, with their counts."""

    @property
    def started_at(self) -> datetime:
        return self.turns[0].created_at

    @property
    def ended_at(self) -> datetime:
        return self.turns[-1].created_at

    @property
    def minutes(self) -> int:
        return round((self.ended_at - self.started_at).total_seconds() / 60)

    @property
    def branch(self) -> str | None:
        return self.turns[-1].branch

    @property
    def title(self) -> str:
        """The first line of the first turn."""
        return self.turns[0].content.partition("\n")[0].lstrip("# ")

    def to_json(self) -> dict[str, Any]:
        """Return the summary, without the turns."""
        return {
            "id": self.id,
            "client": self.client,
            "title": self.title,
            "branch": self.branch,
            "startedAt": to_iso(self.started_at),
            "endedAt": to_iso(self.ended_at),
            "turnCount": len(self.turns),
            "files": list(self.files),
            "modules": list(self.modules),
            "compactions": self.compaction_count,
            "repeatedFailures": dict(self.repeated_failures),
        }


class SessionImportReport(NamedTuple):
    """The result of importing a repository's transcripts."""

    session_count: int
    """The transcripts that were new or had changed."""
    turn_count: int
    """The turns that were added."""
    note_count: int
    """The notes from Claude Code's memory directory that were added, changed or retired."""
    unknown_count: int
    """The records that were skipped because their shape is unknown."""
    errors: tuple[str, ...]
    """A message for each file that could not be read."""

    def to_json(self) -> dict[str, Any]:
        return {
            "sessions": self.session_count,
            "turns": self.turn_count,
            "notes": self.note_count,
            "unknownRecords": self.unknown_count,
            "errors": list(self.errors),
        }
