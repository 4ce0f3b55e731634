"""The values that a store returns."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from datetime import date, datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple

from salience.models.display import add_display_methods, format_excerpt, format_html
from salience.models.link import OUTDATED_CONFIDENCE, LinkKind
from salience.models.scoring import QualityBreakdown, ScoreBreakdown, compute_quality
from salience.utils.datetimes import to_iso, to_micros, to_time_zone

Status = Literal["active", "reversed", "superseded"]
EventKind = Literal["reversed", "superseded", "resolved", "restored"]
ProgressCallback = Callable[[int, int], None]
"""Called with the number of completed items and the total."""
Reranker = Callable[[str, list[str]], Iterable[float]]
"""Called with a query and passages. It returns each passage's log-odds or probability."""

ROLES = ("user", "assistant", "system", "tool")
STATUSES = ("active", "reversed", "superseded")
TURN_TYPES = ("episodic", "working")
RAW_TYPES = ("commit", *TURN_TYPES)
"""Types that are searchable, but listed or served only on request."""
DIGEST_KEY = "finding"
"""The metadata key under which a memory that was mined from the code stores its digest."""
SHARED_FILE_KEY = "shared_file"
"""The metadata key under which a memory that was read from a committed file stores its path."""

COMMIT_TAG = "git_commit"
CAPTURE_TAG = "captured"
"""The tag of text that was taken from an agent's session. Its value is the client's name."""
CHAT_CLIENTS = ("chatgpt", "claude")
"""The clients whose conversations arrive only by an explicit import, into any store."""
CAPTURED_NOTE_CLIENT = "claude-code-memory"
"""The value of `CAPTURE_TAG` on a note from Claude Code's memory directory."""
SHORT_ID_LENGTH = 8

EDIT_REASON = "edited"
"""The reason of the event in which a memory's new text supersedes its earlier text."""
REWRITE_REASON = "rewritten"
"""The reason of the event in which a rebased or amended commit supersedes its original."""
CHANGES_KIND = "changes"
"""The kind of record that has the time at which each field of a memory was last changed."""

STATUS_BY_EVENT_KIND: Mapping[str, Status] = {
    "reversed": "reversed",
    "superseded": "superseded",
    "resolved": "superseded",
    "restored": "active",
}


@dataclass(frozen=True, kw_only=True)
class Memory:
    """One memory, as it was when it was read."""

    id: str
    content: str
    type: str
    role: str
    status: Status
    namespace: str
    agent: str | None
    shared: bool
    module: str | None
    files: tuple[str, ...]
    tags: Mapping[str, str]
    metadata: Mapping[str, Any]
    importance: float
    key: str | None
    session: str | None
    author: str | None
    pinned: bool
    created_at: datetime
    updated_at: datetime | None = None
    """When any field was last changed."""
    edited_at: datetime | None = None
    """When the text was last changed."""
    expires_at: datetime | None
    access_count: int = 0
    retrieve_count: int = 0
    anchor: str | None = None
    """The commit that it was mined from. It is visible only where that commit is reachable."""
    branch: str | None = None
    """The branch that it was written on."""
    basis: str | None = None
    """The commit that was checked out when it was written."""

    read_at: datetime = field(compare=False, repr=False)
    """The time at which its quality score is computed, in the time zone of the store's clock."""
    stale: tuple[str, ...] = field(default=(), compare=False)
    """The paths and symbols that it cites and that no longer exist."""
    unmerged: bool = field(default=False, compare=False)
    """Whether `branch` still exists and is not merged into what is checked out."""
    redactions: tuple[str, ...] = field(default=(), compare=False)
    """From a write: the kinds of secret that were removed."""

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        label = self.type if self.status == "active" else f"{self.status} {self.type}"
        return f"<Memory {self.short_id} {label} {format_excerpt(self.content)}>"

    def _repr_html_(self) -> str:
        caption = {
            "id": self.short_id,
            "type": self.type,
            "status": self.status,
            "date": self.created_date,
            "module": self.module,
        }
        return format_html(caption, self.content)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Memory:
        """Wrap the validated `fields`, ten times faster than a frozen dataclass's constructor."""
        memory = object.__new__(cls)
        object.__setattr__(memory, "__dict__", fields)
        return memory

    def with_fields(self, changes: Mapping[str, Any]) -> Memory:
        """Return a copy with `changes`, for field names that are known only at run time.

        Otherwise use `dataclasses.replace`, whose arguments mypy checks. Nothing is stored.
        """
        if not changes.keys() <= _FIELD_NAMES:
            raise TypeError(f"Memory has no field {min(changes.keys() - _FIELD_NAMES)!r}.")
        return Memory.from_fields({**vars(self), **changes})

    def with_nearest(self, find_nearest: Callable[[], tuple[LinkedMemory, ...]]) -> Memory:
        """Return a copy whose `nearest` is the result of `find_nearest`."""
        return Memory.from_fields(vars(self) | {"_find_nearest": find_nearest})

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"nearest": self.nearest}
        state.pop("_find_nearest", None)
        return state

    @cached_property
    def nearest(self) -> tuple[LinkedMemory, ...]:
        """From `remember`: up to three earlier live memories that this one may replace, best first.

        The search runs on first access, or when the store closes, so a write does not wait for it.
        """
        find = vars(self).get("_find_nearest")
        return () if find is None else find()

    @property
    def conflicts(self) -> tuple[Memory, ...]:
        """From `remember`: the memories in `nearest` that this one seems to contradict."""
        return tuple(linked.memory for linked in self.nearest if linked.kind == "conflict")

    @property
    def short_id(self) -> str:
        return self.id[:SHORT_ID_LENGTH]

    @property
    def revision_id(self) -> str:
        """Identifies the current text: unlike `id`, it changes with each edit."""
        return f"{self.id}@{to_micros(self.content_time)}"

    @property
    def content_time(self) -> datetime:
        """When the current text was written."""
        return self.edited_at or self.created_at

    @property
    def created_date(self) -> date:
        """The date of `created_at` in the time zone of the store's clock."""
        return self.to_local_time(self.created_at).date()

    def to_local_time(self, value: datetime) -> datetime:
        """Return `value` in the time zone of the store's clock."""
        return to_time_zone(value, self.read_at.tzinfo)

    @property
    def mined(self) -> bool:
        """Whether it came from a repository rather than from a person or an agent."""
        return self.role == "system" and COMMIT_TAG in self.tags

    @property
    def shared_file(self) -> str | None:
        """The file in the repository that it was read from, if it is shared through git."""
        return self.metadata.get(SHARED_FILE_KEY) if self.anchor else None

    @property
    def captured(self) -> bool:
        """Whether it was taken from an agent's session, so that nobody chose to store it."""
        return self.session is not None and CAPTURE_TAG in self.tags

    @property
    def is_local_only(self) -> bool:
        """Whether it must stay on this machine, and out of generated files."""
        client = self.tags.get(CAPTURE_TAG)
        return client == CAPTURED_NOTE_CLIENT or (self.captured and client not in CHAT_CLIENTS)

    @property
    def is_agent_turn(self) -> bool:
        """Whether it is a turn that was captured from a coding agent's session."""
        return self.is_turn and self.is_local_only

    @property
    def is_turn(self) -> bool:
        """Whether it is a turn of a conversation."""
        return self.type in TURN_TYPES

    @property
    def is_written_note(self) -> bool:
        """Whether a person or an agent chose to store it: it is neither raw nor mined."""
        return self.type not in RAW_TYPES and not self.mined

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= self.read_at

    @property
    def quality_breakdown(self) -> QualityBreakdown:
        return compute_quality(
            days=(self.read_at - self.created_at).days,
            has_commit=COMMIT_TAG in self.tags,
            manual=self.role == "user",
            retrieve_count=self.retrieve_count,
            is_reversed=self.status == "reversed",
        )

    @property
    def quality_score(self) -> int:
        return self.quality_breakdown.total

    def to_json(self) -> dict[str, Any]:
        """Return the JSON object that every interface uses for a memory."""
        record = self.to_stored_json()
        breakdown = self.quality_breakdown
        record["metadata"]["retrieveCount"] = self.retrieve_count
        record["qualityScore"] = breakdown.total
        record["qualityBreakdown"] = breakdown.to_json()
        record["unmerged"] = self.unmerged
        record["stale"] = list(self.stale)
        record["redactions"] = list(self.redactions)
        record["conflicts"] = [other.id for other in self.conflicts]
        record["nearest"] = [linked.to_json() for linked in self.nearest]
        return record

    def to_stored_json(self) -> dict[str, Any]:
        """Return the part of `to_json` that depends on neither the date nor the checkout."""
        record = {key: getattr(self, name) for name, key in JSON_KEYS.items()}
        record["files"] = list(self.files)
        record["tags"] = dict(self.tags)
        record["metadata"] = dict(self.metadata)
        for key in ("createdAt", "updatedAt", "editedAt", "expiresAt"):
            record[key] = to_iso(record[key])
        return record


def _to_camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest))


_FIELD_NAMES = frozenset(each.name for each in fields(Memory))

JSON_KEYS: Mapping[str, str] = {
    each.name: _to_camel_case(each.name) for each in fields(Memory) if each.compare
}
"""The JSON key of each stored field, in output order. Other field lists derive from this."""

COMPUTED_JSON_KEYS = (
    "qualityScore",
    "qualityBreakdown",
    "unmerged",
    "stale",
    "redactions",
    "conflicts",
    "nearest",
)
"""The keys that `Memory.to_json` adds to those of `JSON_KEYS`."""

MUTABLE_FIELDS = (
    "type",
    "module",
    "files",
    "tags",
    "metadata",
    "importance",
    "pinned",
    "shared",
    "expires_at",
)
"""The fields that an update changes in place, without creating a version."""


class LinkedMemory(NamedTuple):
    """The memory at the other end of a link."""

    memory: Memory
    confidence: float
    """From 0 to 1: how likely the newer of the two memories is to update the older."""
    kind: LinkKind
    """`conflict` if the two make the same statement with one detail changed, or else `update`."""

    @property
    def is_confident(self) -> bool:
        """Whether the older of the two memories is probably outdated."""
        return self.confidence >= OUTDATED_CONFIDENCE

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.memory.id,
            "content": self.memory.content,
            "createdAt": to_iso(self.memory.created_at),
            "confidence": round(self.confidence, 3),
            "kind": self.kind,
        }


@add_display_methods
class MemoryLinks(NamedTuple):
    """The links of one memory. Each list is newest first."""

    newer: list[LinkedMemory]
    """The later memories that may update it."""
    older: list[LinkedMemory]
    """The earlier memories that it may update."""

    def to_json(self) -> dict[str, Any]:
        return {
            "newer": [linked.to_json() for linked in self.newer],
            "older": [linked.to_json() for linked in self.older],
        }


@add_display_methods
@dataclass(frozen=True, slots=True)
class Event:
    """A dated change of a memory's status. The latest applicable one sets the status."""

    memory_id: str
    kind: EventKind
    at: datetime
    successor_id: str | None = None
    """The memory that superseded it."""
    anchor: str | None = None
    """The commit that caused it. It applies only where that commit is reachable."""
    reason: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "at": to_iso(self.at),
            "successorId": self.successor_id,
            "anchor": self.anchor,
            "reason": self.reason,
        }


@dataclass(frozen=True, slots=True)
class Hit:
    """A recalled memory, with the terms of its score."""

    memory: Memory
    score: float
    breakdown: ScoreBreakdown
    signals: Mapping[str, float] = field(default_factory=dict, hash=False)
    """For a text query: each signal's share of the similarity."""
    outdated_by: str | None = None
    """The id of a newer match that seems to contradict this one."""
    passage: str = ""
    """The part that matched best: all of a short memory, or about 700 bytes of a long one."""
    warning: str | None = None
    """Set if the search fell back to keywords because the embedder was unavailable."""

    def __repr__(self) -> str:
        return f"<Hit {self.score:.3f} {self.memory.short_id} {format_excerpt(self.excerpt)}>"

    def _repr_html_(self) -> str:
        caption = {
            "score": f"{self.score:.3f}",
            "id": self.memory.short_id,
            "date": self.memory.created_date,
            "outdated by": self.outdated_by,
        }
        return format_html(caption, self.excerpt)

    @property
    def excerpt(self) -> str:
        """`passage`, with an ellipsis where the memory's text precedes or follows it."""
        before, passage, after = self.memory.content.partition(self.passage or self.memory.content)
        if not passage:
            return self.passage
        return f"{'…' if before.strip() else ''}{passage.strip()}{'…' if after.strip() else ''}"

    def to_json(self) -> dict[str, Any]:
        return {
            "memory": self.memory.to_json(),
            "score": self.score,
            "breakdown": self.breakdown.to_json(),
            "signals": dict(self.signals),
            "outdatedBy": self.outdated_by,
            "passage": self.passage,
            "warning": self.warning,
        }
