"""Logic common to all mined memories: ids, drafts, and inheritance of the user's changes."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_128_digest

from salience.core.drafts import (
    MAX_FILES,
    Draft,
    create_default_memory,
    create_draft,
    generate_id,
    sanitize_content,
    validate_fields,
)
from salience.core.lookup import get_by_ids
from salience.errors import InvalidInput
from salience.models.memory import COMMIT_TAG, REWRITE_REASON, Event, Memory
from salience.storage.query_builder import MemoryFilter
from salience.utils.validation import MAX_JSON_BYTES

if TYPE_CHECKING:
    from salience.core.writer import Writer

ALL_BRANCHES_FILTER = MemoryFilter(live=False)
"""Matches memories on every branch, live or not."""

_MAX_REPAIRED_CHARS = 10_000
_COUNTER_FIELDS = ("access_count", "retrieve_count")
_UPDATED_FIELDS = ("pinned", "importance", "type", "module", "expires_at", "updated_at")


def derive_id(*parts: str) -> str:
    """Return a memory id that depends only on `parts`, so that no store gets a duplicate."""
    return generate_id(xxh3_128_digest("\0".join(parts).encode(errors="replace")))


def create_mined_draft(
    namespace: str, memory_id: str, commit: str, date: datetime, fields: Mapping[str, Any]
) -> Draft:
    """Return a validated and redacted draft of `fields`, visible wherever `commit` is reachable.

    History cannot be corrected, so invalid `fields` are repaired instead of rejected.
    """
    values = {**fields, "created_at": date}
    defaults = create_default_memory(namespace, None, "system", date)
    try:
        draft = create_draft(values, defaults)
    except InvalidInput:
        draft = create_draft(_repair_fields(values), defaults)
    memory = replace(draft.memory, id=memory_id, anchor=commit)
    if memory.shared_file:
        draft.memory = replace(memory, basis=commit)
    else:
        draft.memory = replace(memory, tags={COMMIT_TAG: commit})
    return draft


def fetch_memories(writer: Writer, ids: Collection[str]) -> dict[str, Memory]:
    """Return the memories with `ids`, by id, from any branch."""
    if not ids:
        return {}
    memories = get_by_ids(writer.table, ALL_BRANCHES_FILTER, writer.now, ids)
    return {memory.id: memory for memory in memories}


def inherit_user_changes(writer: Writer, successor: Draft, predecessor: Memory) -> list[Event]:
    """Copy the edits, pin and usage counters of `predecessor` into `successor`.

    Return the events to add: copies of the user's status events, and one that supersedes
    `predecessor` wherever both memories are visible.
    """
    memory = successor.memory
    changes = {name: getattr(predecessor, name) for name in _COUNTER_FIELDS}
    if predecessor.updated_at:
        changes |= {name: getattr(predecessor, name) for name in _UPDATED_FIELDS}
        changes["tags"] = {**predecessor.tags, **memory.tags}
        changes["metadata"] = {**predecessor.metadata, **memory.metadata}
    if predecessor.edited_at:
        changes["content"] = predecessor.content
        changes["edited_at"] = predecessor.edited_at
        successor.vectors = None
    successor.memory = memory.with_fields(changes)
    user_events = [
        event for event in writer.table.get_events([predecessor.id]) if event.anchor is None
    ]
    event_time = max([memory.created_at, *(event.at for event in user_events)])
    return [
        *(replace(event, memory_id=memory.id) for event in user_events),
        Event(predecessor.id, "superseded", event_time, memory.id, memory.anchor, REWRITE_REASON),
    ]


def _repair_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return `fields` with storable content, and without the values that fail validation."""
    metadata = fields.get("metadata", {})
    files = [path for path in fields.get("files", ()) if _is_valid_field("files", path)]
    return {
        **{name: value for name, value in fields.items() if _is_valid_field(name, value)},
        "content": sanitize_content(fields["content"], _MAX_REPAIRED_CHARS) or "(no text)",
        "files": files[:MAX_FILES],
        "metadata": {
            key: value
            for key, value in metadata.items()
            if _is_valid_field("metadata", {key: value})
            and len(json.dumps(value)) <= MAX_JSON_BYTES // (2 * len(metadata))
        },
    }


def _is_valid_field(name: str, value: object) -> bool:
    try:
        validate_fields({name: value})
    except InvalidInput:
        return False
    return True
