"""Conversion between a `Memory` and a row of the `memories` table."""

import json
from datetime import datetime
from operator import itemgetter

from salience.models.memory import COMMIT_TAG, DIGEST_KEY, SHARED_FILE_KEY, Memory
from salience.storage.checksums import MEMORIES, compute_memory_checksum
from salience.storage.dialect import Row
from salience.utils.datetimes import from_micros, to_micros

FIELDS = (
    "id", "content", "type", "role", "agent", "shared", "module", "files", "tags", "metadata",
    "importance", "key", "session", "author", "pinned", "created_at", "updated_at", "edited_at",
    "expires_at", "access_count", "retrieve_count", "anchor", "branch", "basis",
)  # fmt: skip
DERIVED_COLUMNS = ("has_commit", "fingerprint")
STORED_COLUMNS = (*FIELDS, *DERIVED_COLUMNS, "seq", "has_events", "checksum")

to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_get_checksummed_values = itemgetter(*map(STORED_COLUMNS.index, MEMORIES.columns))
_to_canonical_json = json.JSONEncoder(sort_keys=True).encode


def get_identity(memory: Memory) -> tuple[str | None, ...] | None:
    """Return the fields that a duplicate of `memory` has in common with it.

    Return None for a session turn, since turns are never deduplicated.
    """
    if memory.session is not None:
        return None
    json_fields = None
    metadata = memory.metadata
    if memory.shared_file:  # so that the same note, when it is written here, is its duplicate
        metadata = {key: metadata[key] for key in metadata.keys() - {DIGEST_KEY, SHARED_FILE_KEY}}
    if memory.tags or metadata:
        json_fields = _to_canonical_json((memory.tags, metadata))
    return (
        memory.content,
        memory.type,
        memory.agent,
        memory.author,
        memory.key,
        memory.module,
        json_fields,
    )


def compute_fingerprint(memory: Memory) -> int | None:
    """Return the hash of `get_identity(memory)`, by which duplicates are looked up."""
    from xxhash import xxh3_64_intdigest

    identity = get_identity(memory)
    if identity is None:
        return None
    return xxh3_64_intdigest("\0".join(filter(None, identity)).encode()) >> 17


def encode_memory(memory: Memory) -> Row:
    """Return the values of `FIELDS` and `DERIVED_COLUMNS` for `memory`."""
    return (
        memory.id,
        memory.content,
        memory.type,
        memory.role,
        memory.agent,
        int(memory.shared),
        memory.module,
        to_json(memory.files) if memory.files else None,
        to_json(memory.tags) if memory.tags else None,
        to_json(memory.metadata) if memory.metadata else None,
        float(memory.importance) + 0.0,  # as it is read back: SQLite does not preserve -0.0
        memory.key,
        memory.session,
        memory.author,
        int(memory.pinned),
        to_micros(memory.created_at),
        memory.updated_at and to_micros(memory.updated_at),
        memory.edited_at and to_micros(memory.edited_at),
        memory.expires_at and to_micros(memory.expires_at),
        memory.access_count,
        memory.retrieve_count,
        memory.anchor,
        memory.branch,
        memory.basis,
        int(COMMIT_TAG in memory.tags),
        compute_fingerprint(memory),
    )


def encode_new_row(memory: Memory, seq: int) -> Row:
    """Return the values of `STORED_COLUMNS` for `memory` at `seq`, with no events."""
    row = *encode_memory(memory), seq, 0
    return *row, compute_memory_checksum(_get_checksummed_values(row))


def decode_memory(row: Row, namespace: str, now: datetime) -> Memory:
    """Return the memory of `namespace` in `row`, as read at `now`.

    `row` holds the values of `MEMORIES.columns`, the checksum and the status. Raise ValueError or
    TypeError if it is damaged.
    """
    (
        id, content, type, role, agent, shared, module, files, tags, metadata,
        importance, key, session, author, pinned, created_at, updated_at, edited_at,
        expires_at, anchor, branch, basis, _, access_count, retrieve_count, _, checksum, status,
    ) = row  # fmt: skip
    if compute_memory_checksum(row[:-2]) != checksum:
        raise ValueError(f"The row of memory {id!r} does not match its checksum, {checksum!r}.")
    return Memory.from_fields(
        {
            "id": id,
            "content": content,
            "type": type,
            "role": role,
            "status": status,
            "namespace": namespace,
            "agent": agent,
            "shared": shared == 1,
            "module": module,
            "files": tuple(json.loads(files)) if files else (),
            "tags": json.loads(tags) if tags else {},
            "metadata": json.loads(metadata) if metadata else {},
            "importance": importance,
            "key": key,
            "session": session,
            "author": author,
            "pinned": pinned == 1,
            "created_at": from_micros(created_at),
            "updated_at": None if updated_at is None else from_micros(updated_at),
            "edited_at": None if edited_at is None else from_micros(edited_at),
            "expires_at": None if expires_at is None else from_micros(expires_at),
            "access_count": access_count,
            "retrieve_count": retrieve_count,
            "anchor": anchor,
            "branch": branch,
            "basis": basis,
            "read_at": now,
        }
    )
