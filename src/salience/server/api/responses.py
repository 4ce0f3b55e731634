"""Response schemas for the OpenAPI document. The responses come from each value's `to_json`.

The name of each public class is a published schema name in /openapi.json.
"""

from datetime import datetime
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.alias_generators import to_camel

from salience.models import memory
from salience.models.link import LinkKind
from salience.models.memory import JSON_KEYS, EventKind
from salience.models.token import Access

_STORED_FIELD_DESCRIPTIONS = {
    "anchor": "The commit that it was mined from.",
    "basis": "The commit that was checked out when it was written.",
}


class _Response(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, use_attribute_docstrings=True)


def _create_stored_memory_model() -> Any:
    """Return a model with the name and type of each stored field of a memory."""
    field_types = get_type_hints(memory.Memory)
    fields: dict[str, Any] = {
        name: (field_types[name], Field(description=_STORED_FIELD_DESCRIPTIONS.get(name)))
        for name in JSON_KEYS
    }
    return create_model("StoredMemory", __base__=_Response, **fields)


class QualityBreakdown(_Response):
    """The components of a quality score."""

    recency: int
    commit_association: int
    manual_capture: int
    retrieval_frequency: int
    contradiction: int
    total: int


class LinkedMemory(_Response):
    """The memory at the other end of a link."""

    id: str
    content: str
    created_at: datetime
    confidence: float
    """From 0 to 1: how likely the newer of the two memories is to update the older."""
    kind: LinkKind


class Memory(_create_stored_memory_model()):  # type: ignore[misc]  # the base class is dynamic
    """A snapshot of one memory."""

    quality_score: int
    quality_breakdown: QualityBreakdown
    unmerged: bool
    stale: list[str]
    redactions: list[str]
    """From a write: the kinds of secret that were redacted."""
    conflicts: list[str]
    """From `remember`: the ids of live memories that this one seems to contradict."""
    nearest: list[LinkedMemory]
    """From `remember`: the earlier live memories that this one may replace, best first."""


class ScoreBreakdown(_Response):
    """What each signal adds to a recall score. The four sum to the score."""

    similarity: float
    recency: float
    importance: float
    usage: float


class Hit(_Response):
    """A recalled memory, with the breakdown of its score."""

    memory: Memory
    score: float
    breakdown: ScoreBreakdown
    signals: dict[str, float]
    outdated_by: str | None
    """The id of a newer match that seems to contradict this one."""
    passage: str
    """The part of the memory that matched best."""
    warning: str | None
    """Set if the search fell back to keywords because the embedder was unavailable."""


class Context(_Response):
    """The text for an agent's prompt, within a token budget."""

    text: str
    tokens: int
    memories: list[Memory]
    omitted: int
    warning: str | None
    """Set if the search fell back to keywords because the embedder was unavailable."""


class Event(_Response):
    """A timestamped change of a memory's status."""

    kind: EventKind
    at: datetime
    successor_id: str | None
    anchor: str | None
    reason: str | None


class Count(_Response):
    """How many memories match."""

    count: int


class ForgetResponse(_Response):
    """How many memories were erased, earlier versions included."""

    forgotten: int


class Token(_Response):
    """The namespace, agent and access level that a token grants."""

    id: str
    name: str | None
    namespace: str | None
    namespace_prefix: str | None
    """For a service token: the start of each namespace that it may name."""
    agent: str | None
    access: Access
    created_at: datetime
    expires_at: datetime | None


class CreatedToken(Token):
    """A new token, with its secret."""

    secret: str
    """The bearer token. It is not saved, so it cannot be shown again."""


class Status(_Response):
    """The memory counts and model of a namespace."""

    namespace: str
    memories: int
    """The number of live memories."""
    types: dict[str, int]
    """The number of live memories of each type."""
    retired: int
    unembedded: int
    model: str | None
    dimensions: int | None


class SkippedRecord(_Response):
    """A record that was not imported."""

    where: str
    reason: str


class RedactedRecord(_Response):
    """A record from which secrets were removed."""

    where: str
    kinds: list[str]


class RecordPreview(_Response):
    """How a record was read."""

    where: str
    type: str
    date: str | None
    status: str
    content: str


class ImportReport(_Response):
    """What an import changed, or would change in a dry run."""

    added: int
    updated: int
    duplicates: int
    duplicates_at: list[str]
    skipped: list[SkippedRecord]
    secrets: list[RedactedRecord]
    retired: list[str]
    missing: int
    preview: list[RecordPreview]
    dry_run: bool


class Health(_Response):
    """The server can read its store."""

    status: str
    """`ok`, or `degraded` while the embedder is unavailable and recall is by keyword."""


class ErrorDetail(_Response):
    """A stable error code, and a message with the cause and the remedy."""

    code: str
    message: str


class ErrorResponse(_Response):
    """The body of every error response."""

    error: ErrorDetail
