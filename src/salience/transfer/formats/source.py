"""What a reader produces: a source, and the records in it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from salience.models.memory import EventKind

SKIP_REASON_OWN_OUTPUT = "it is Salience's own output"


class Retirement(NamedTuple):
    """The event with which a record arrives if its source says that it no longer holds."""

    kind: EventKind
    reason: str


class ExternalId(NamedTuple):
    """A record's id in another tool, which is the same in each of that tool's exports."""

    value: str
    updated_at: str
    """The time of the record's last change in ISO 8601, or "" if it is unknown."""


class Row(NamedTuple):
    """A record as a format's reader finds it."""

    location: str
    """For example "notes.csv, line 3"."""
    values: dict[str, Any]
    """The values by the file's column names."""
    retirement: Retirement | None = None
    external_id: ExternalId | None = None


@dataclass(frozen=True, slots=True)
class SourceRecord:
    """One memory as read from a source, before validation."""

    location: str
    fields: dict[str, Any]
    """The arguments of `remember` or, if `native`, an unmodified object of a Salience export."""
    native: bool = False
    title: str | None = None
    """A prefix for the content. It does not affect the derived id."""
    retirement: Retirement | None = None
    external_id: ExternalId | None = None


@dataclass(slots=True)
class Source:
    """One file or stream. Its reader sets the fields after `records` as they are consumed."""

    name: str
    """The start of each location."""
    path: Path | None = None
    """The resolved path under which the source is tracked, or None if it is not tracked."""
    records: Iterable[SourceRecord] = ()
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """The location of each part that is not imported, with the reason."""
    missing_count: int = 0
    """The number of records that the source says are on other pages."""
    is_partial: bool = False
    """Whether a record may be absent although it was not deleted, as on one page of an export."""
    document_text: str | None = None
    """The text of a Markdown document, or None for a data file."""

    def locate(self, line_number: int) -> str:
        """Return the location of `line_number`."""
        return f"{self.name}, line {line_number}"

    def skip_line(self, line_number: int, reason: str) -> None:
        """Report that the part at `line_number` is not imported, "since" `reason`."""
        self.skipped.append((self.locate(line_number), reason))
