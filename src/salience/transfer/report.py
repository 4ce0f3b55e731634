"""The result of an import."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from salience.models.display import add_display_methods

Outcome = Literal["added", "updated", "duplicate"]

MAX_PREVIEW_RECORDS = 1000
MAX_PREVIEW_CHARS = 1000


@add_display_methods
class RecordPreview(NamedTuple):
    """How one record was read. `date` is None if the record has none."""

    location: str
    type: str
    date: str | None
    status: str
    content: str
    """At most the first 1,000 characters."""

    def to_json(self) -> dict[str, Any]:
        fields = self._asdict()
        return {"where": fields.pop("location"), **fields}


@add_display_methods
@dataclass(frozen=True, slots=True)
class ImportReport:
    """What an import changed, or would change in a dry run. A location is a file and a line."""

    added: int
    updated: int
    """The number of existing memories that received a new version, an event or a counter value."""
    duplicates: tuple[str, ...]
    """The locations of the records that changed nothing."""
    skipped: tuple[tuple[str, str], ...]
    """The location of each skipped record, with the reason."""
    secrets: tuple[tuple[str, tuple[str, ...]], ...]
    """The location of each redacted record, with the kinds of secret that it contained."""
    dry_run: bool
    retired: tuple[str, ...] = ()
    """The ids of the memories that were reversed because their source no longer has them."""
    missing: int = 0
    """The number of records that a paginated export has on pages that were not imported."""
    preview: tuple[RecordPreview, ...] = ()
    """The first 1,000 records."""

    def to_json(self) -> dict[str, Any]:
        return {
            "added": self.added,
            "updated": self.updated,
            "duplicates": len(self.duplicates),
            "duplicatesAt": list(self.duplicates),
            "skipped": [{"where": location, "reason": reason} for location, reason in self.skipped],
            "secrets": [
                {"where": location, "kinds": list(kinds)} for location, kinds in self.secrets
            ],
            "retired": list(self.retired),
            "missing": self.missing,
            "preview": [record.to_json() for record in self.preview],
            "dryRun": self.dry_run,
        }
