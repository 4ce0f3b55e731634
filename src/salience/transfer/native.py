"""The native record format: a memory's stored JSON, its events and, optionally, its vectors."""

import re
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, get_args

from salience.core.drafts import (
    FIELD_VALIDATORS,
    ID_LENGTH,
    Draft,
    redact_identifier,
    validate_fields,
)
from salience.embedding.chunking import split_passages
from salience.errors import InvalidInput
from salience.models.memory import (
    CHANGES_KIND,
    COMPUTED_JSON_KEYS,
    JSON_KEYS,
    MUTABLE_FIELDS,
    STATUS_BY_EVENT_KIND,
    Event,
    EventKind,
    Memory,
)
from salience.storage.table import Table
from salience.transfer.records import ALIASES_KIND, ChangeTimes, ImportRecord
from salience.utils.datetimes import from_micros, parse_datetime, to_iso, to_micros
from salience.utils.redaction import redact_text
from salience.utils.validation import MAX_JSON_BYTES, format_value, validate_name, validate_text

# These two map a JSON key to its field.
_REMEMBER_FIELDS = {key: field for field, key in JSON_KEYS.items() if field in FIELD_VALIDATORS}
_MUTABLE_FIELDS = {key: field for field, key in JSON_KEYS.items() if field in MUTABLE_FIELDS}
# The computed keys of `Memory.to_json` are accepted and ignored.
_ALLOWED_KEYS = {*JSON_KEYS.values(), *COMPUTED_JSON_KEYS}
_ALLOWED_KEYS |= {"events", "changedAt", "aliases", "embedding"}
_EMPTY_VALUES: dict[str, object] = {"files": [], "tags": {}, "metadata": {}}
_EVENT_KINDS: tuple[EventKind, ...] = get_args(EventKind)
_ID_PATTERN = re.compile(f"[0-9a-z]{{{ID_LENGTH}}}")
_COMMIT_PATTERN = re.compile("[0-9a-f]{4,64}")
# Float16 is more precise than a store's quantization, and a third of the size of decimal text.
_VECTOR_DTYPE = "<f2"


def serialize_memories(
    table: Table, memories: Sequence[Memory], vectors_by_id: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """Yield a native record for each of `memories`, which are from `table`.

    A record includes an embedding if its id is in `vectors_by_id`.
    """
    ids = [memory.id for memory in memories]
    events_by_id = defaultdict(list)
    for event in table.get_events(ids):
        events_by_id[event.memory_id].append(event.to_json())
    aliases_by_id = table.get_records(ALIASES_KIND, ids)
    change_times_by_id = table.get_records(CHANGES_KIND, ids)
    for id, memory in zip(ids, memories, strict=True):
        record = memory.to_stored_json()
        record["events"] = events_by_id.get(id, [])
        if id in change_times_by_id and (
            changed_at := _format_change_times(change_times_by_id[id])
        ):
            record["changedAt"] = changed_at
        if id in aliases_by_id:
            record["aliases"] = aliases_by_id[id]
        if id in vectors_by_id:
            vectors = vectors_by_id[id].astype(_VECTOR_DTYPE)
            encoded_vectors = [b64encode(vector.tobytes()).decode() for vector in vectors]
            record["embedding"] = {"model": table.state.model, "vectors": encoded_vectors}
        yield record


def parse_native_record(location: str, record: Mapping[str, Any], defaults: Memory) -> ImportRecord:
    """Validate and redact the untrusted `record` at `location`. `defaults` fills missing fields."""
    unknown_keys = record.keys() - _ALLOWED_KEYS
    if unknown_keys:
        raise InvalidInput(
            f"An exported memory has no field {format_value(min(unknown_keys))}. "
            "Remove it or, if a newer version wrote it, upgrade Salience."
        )
    for key in "id", "content", "createdAt":
        if record.get(key) is None:
            raise InvalidInput(f"The required field `{key}` is missing or null.")
    arguments = {
        field: value
        for key, field in _REMEMBER_FIELDS.items()
        if (value := record.get(key)) is not None and value != _EMPTY_VALUES.get(key)
    }
    metadata = arguments.get("metadata")
    if isinstance(metadata, dict) and "retrieveCount" in metadata:
        arguments["metadata"] = {key: metadata[key] for key in metadata if key != "retrieveCount"}
    fields: dict[str, Any] = vars(defaults) | {"tags": {}, "metadata": {}}
    secret_kinds: tuple[str, ...] = ()
    for field in "key", "session", "author":  # an earlier version may have accepted a secret
        if field in arguments:
            arguments[field], kinds = redact_identifier(validate_name(arguments[field], field))
            secret_kinds += kinds
    fields |= validate_fields(arguments)
    fields["redactions"] = tuple(dict.fromkeys((*fields.get("redactions", ()), *secret_kinds)))
    for field, validate in _STORE_FIELD_VALIDATORS.items():
        fields[field] = _get_optional(record, JSON_KEYS[field], validate)
    fields["namespace"] = _get_optional(record, "namespace", validate_name) or defaults.namespace
    fields["shared"] = fields["shared"] or fields["agent"] is None
    events = _parse_events(record, fields)
    result = ImportRecord(location, Draft(Memory.from_fields(fields)), events)
    result.aliases = _get_optional(record, "aliases", _validate_ids) or ()
    result.change_times = _get_optional(record, "changedAt", _parse_change_times) or {}
    embedding = record.get("embedding")
    if embedding is not None:
        result.model, result.draft.vectors = _parse_embedding(embedding, fields["content"])
    return result


def _parse_events(record: Mapping[str, Any], fields: dict[str, Any]) -> list[Event]:
    """Return the events of `record`, oldest first. Set `status` and `redactions` in `fields`."""
    events = []
    for item in record["events"]:
        if not isinstance(item, dict) or item.get("kind") not in _EVENT_KINDS:
            raise InvalidInput(
                f"An event must be an object whose `kind` is one of {', '.join(_EVENT_KINDS)}, "
                f"not {format_value(item.get('kind') if isinstance(item, dict) else item)}."
            )
        reason = item.get("reason")
        if reason is not None:
            reason, secrets = redact_text(validate_text(reason, "reason", MAX_JSON_BYTES))
            fields["redactions"] = tuple(dict.fromkeys((*fields.get("redactions", ()), *secrets)))
        event = Event(
            memory_id=fields["id"],
            kind=item["kind"],
            at=parse_datetime(item.get("at"), "An event's `at`"),
            successor_id=_get_optional(item, "successorId", _validate_id),
            anchor=_get_optional(item, "anchor", _validate_commit),
            reason=reason,
        )
        events.append(event)
    events.sort(key=lambda event: event.at)
    fields["status"] = STATUS_BY_EVENT_KIND[events[-1].kind] if events else "active"
    if record.get("status") not in (None, fields["status"]):
        raise InvalidInput(
            f"status is {format_value(record['status'])}, but `events` implies "
            f"{fields['status']!r}. Change the status with Salience, or add the event."
        )
    return events


def _parse_embedding(embedding: Any, content: str) -> tuple[str | None, Any]:
    """Return the model's name and the vectors, or None for vectors that do not match `content`."""
    import numpy as np

    from salience.embedding.vectors import normalize_vectors

    try:
        rows = [
            np.frombuffer(b64decode(encoded, validate=True), _VECTOR_DTYPE)
            for encoded in embedding["vectors"]
        ]
    except TypeError, KeyError, ValueError:
        raise InvalidInput(
            "embedding.vectors must be a list of base64-encoded float16 arrays. "
            "Remove `embedding`, and it will be recomputed."
        ) from None
    vectors = normalize_vectors(rows, "The embedding")
    # A manual edit of the content may have changed the number of passages.
    matches_content = len(vectors) in (1, len(split_passages(content)))
    return _get_optional(embedding, "model", validate_name), vectors if matches_content else None


def _format_change_times(change_times: ChangeTimes) -> dict[str, str | None]:
    return {
        key: to_iso(from_micros(change_times[field]))
        for key, field in _MUTABLE_FIELDS.items()
        if field in change_times
    }


def _parse_change_times(value: Any, name: str) -> ChangeTimes:
    if not (isinstance(value, dict) and value.keys() <= _MUTABLE_FIELDS.keys()):
        raise InvalidInput(
            f"{name} must be an object that maps any of {', '.join(_MUTABLE_FIELDS)} to a date, "
            f"not {format_value(value)}."
        )
    return {
        _MUTABLE_FIELDS[key]: to_micros(parse_datetime(date, name)) for key, date in value.items()
    }


def _get_optional[T](
    mapping: Mapping[str, Any], key: str, validate: Callable[[Any, str], T]
) -> T | None:
    """Return `mapping[key]` as converted by `validate`, or None if it is missing or null."""
    value = mapping.get(key)
    return None if value is None else validate(value, key)


def _validate_id(value: Any, name: str) -> str:
    if isinstance(value, str) and _ID_PATTERN.fullmatch(value):
        return value
    raise InvalidInput(
        f"{name} must be {ID_LENGTH} lower-case letters and digits, not {format_value(value)}."
    )


def _validate_ids(value: Any, name: str) -> list[str]:
    if not isinstance(value, list):
        raise InvalidInput(f"{name} must be a list of ids, not {format_value(value)}.")
    return [_validate_id(id, f"Each item of {name}") for id in value]


def _validate_commit(value: Any, name: str) -> str:
    if isinstance(value, str) and _COMMIT_PATTERN.fullmatch(value):
        return value
    raise InvalidInput(f"{name} must be a commit hash, not {format_value(value)}.")


def _validate_branch(value: Any, name: str) -> str:
    return redact_text(validate_name(value, name))[0]


# The fields that the store assigns, for which `remember` has no argument and so no validator.
_STORE_FIELD_VALIDATORS: dict[str, Callable[[Any, str], Any]] = {
    "id": _validate_id,
    "agent": validate_name,
    "updated_at": parse_datetime,
    "edited_at": parse_datetime,
    "anchor": _validate_commit,
    "basis": _validate_commit,
    "branch": _validate_branch,
}
