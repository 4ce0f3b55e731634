"""How a document's value is encoded in the memory that makes it searchable.

A value is saved inline in the memory's metadata. If its size or its characters prevent that, it is
compressed and hex-encoded. If that is still too large, it is split into chunks. The extra chunks
are saved as earlier versions of the memory, so they are never served and are deleted with it.
"""

import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from salience.core.drafts import Draft, create_draft, generate_id, validate_fields
from salience.core.lookup import get_by_ids
from salience.core.writer import Writer
from salience.errors import InvalidInput, StoreCorrupt
from salience.models.document import MAX_VALUE_BYTES
from salience.models.memory import Event, Memory
from salience.storage.document_queries import select_metadata
from salience.storage.query_builder import MemoryFilter
from salience.storage.table import Table
from salience.utils.validation import MAX_JSON_BYTES

_CHUNK_CHARS = MAX_JSON_BYTES - 16_384  # the margin is for the ids of the other chunks


@dataclass(frozen=True, slots=True)
class Payload:
    """The rows that encode one value: its memory, and any chunks after the first."""

    draft: Draft
    chunks: list[Draft]


def encode_payload(value: dict[str, Any], fields: Mapping[str, Any], defaults: Memory) -> Payload:
    """Encode `value` in a new memory with `fields`, the arguments of `remember`, and `defaults`."""
    draft = create_draft(fields, defaults)
    metadata: dict[str, Any] = {"value": value}
    chunks = []
    if _needs_packing(metadata):
        packed = zlib.compress(json.dumps(value).encode()).hex()
        template = replace(draft.memory, content="Part of a large value", key=None, session=None)
        for start in range(_CHUNK_CHARS, len(packed), _CHUNK_CHARS):
            chunk_metadata = {"packed": packed[start : start + _CHUNK_CHARS]}
            chunks.append(Draft(replace(template, id=generate_id(), metadata=chunk_metadata)))
        metadata = {"packed": packed[:_CHUNK_CHARS], "parts": [chunk.memory.id for chunk in chunks]}
    draft.memory = draft.memory.with_fields({"metadata": {**draft.memory.metadata, **metadata}})
    return Payload(draft, chunks)


def insert_payloads(writer: Writer, payloads: Sequence[Payload]) -> None:
    """Insert `payloads` through `writer`, in order."""
    writer.insert_memories(
        [draft for payload in payloads for draft in (*payload.chunks, payload.draft)]
    )
    writer.record_events(
        [
            Event(chunk.memory.id, "superseded", writer.now, payload.draft.memory.id)
            for payload in payloads
            for chunk in payload.chunks
        ]
    )


def read_value(table: Table, memory: Memory) -> dict[str, Any] | None:
    """Return the value that is encoded in `memory` and its chunks in `table`, if there is one."""
    is_packed = "packed" in memory.metadata
    value = _unpack_value(table, memory) if is_packed else memory.metadata.get("value")
    return value if isinstance(value, dict) else None


def read_inline_values(table: Table, slots: Iterable[int]) -> dict[int, dict[str, Any]]:
    """Return by slot the inline values at `slots`. This is much faster than decoding memories."""
    return {
        slot: metadata["value"]
        for slot, metadata in select_metadata(table, slots).items()
        if isinstance(metadata.get("value"), dict)
    }


def _needs_packing(metadata: dict[str, Any]) -> bool:
    """Return whether `metadata` is too large, or validation would reject or redact it."""
    try:
        validated = validate_fields({"metadata": metadata})
    except InvalidInput:
        return True
    return "redactions" in validated or len(json.dumps(metadata)) > _CHUNK_CHARS


def _unpack_value(table: Table, memory: Memory) -> Any:
    try:
        chunk_ids = memory.metadata["parts"]
        rows = get_by_ids(table, MemoryFilter(memory.agent, live=False), memory.read_at, chunk_ids)
        chunks = {row.id: row.metadata["packed"] for row in rows}
        packed = "".join([memory.metadata["packed"], *(chunks[id] for id in chunk_ids)])
        return json.loads(zlib.decompressobj().decompress(bytes.fromhex(packed), MAX_VALUE_BYTES))
    except KeyError, TypeError, ValueError, zlib.error:
        raise StoreCorrupt(
            f"A chunk of the value in memory {memory.short_id} was modified or deleted. "
            "Forget that memory, and store the value again."
        ) from None
