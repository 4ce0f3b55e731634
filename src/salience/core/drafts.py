"""Validating and redacting a caller's arguments, to produce a memory that can be stored."""

import json
import re
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from os import urandom
from typing import TYPE_CHECKING, Any

from salience.errors import InvalidInput
from salience.models.memory import MUTABLE_FIELDS, ROLES, Memory
from salience.storage.rows import to_json
from salience.utils import validation
from salience.utils.datetimes import compute_expiry, parse_datetime
from salience.utils.redaction import redact_data, redact_text
from salience.utils.validation import format_value

if TYPE_CHECKING:
    from salience.embedding.base import Embedder

ID_ALPHABET = "0123456789abcdefghjkmnpqrstvwxyz"
ID_LENGTH = 16
MAX_FILES = 1000

_ID_TRANSLATION = (ID_ALPHABET * 8).encode()
_DERIVABLE_FIELDS = frozenset({"created_at", "shared"})
_NON_FIELD_ARGUMENTS = ("ttl", "vector", "supersedes")
_UPDATE_ARGUMENTS = (
    "content",
    *(name for name in MUTABLE_FIELDS if name != "expires_at"),
    "ttl",
    "vector",
)


@dataclass(slots=True)
class Draft:
    """A validated memory that has not been stored yet."""

    memory: Memory
    vectors: Any = None
    """A unit vector for each passage; before `embed_drafts`, the caller's own vector if any."""
    supersedes: str | None = None
    embedder: Embedder | None = None
    """The model that produced `vectors`, unless they were supplied or already stored."""
    omitted: frozenset[str] = frozenset()
    """Which of `created_at` and `shared` the caller omitted, so that the writer can derive them."""


def generate_id(entropy: bytes | None = None) -> str:
    """Return a random id, or a deterministic one for the hash `entropy`."""
    return (entropy or urandom(ID_LENGTH))[:ID_LENGTH].translate(_ID_TRANSLATION).decode()


def create_default_memory(
    namespace: str, agent: str | None, role: str, now: datetime, **fields: Any
) -> Memory:
    """Return the default values of the fields that a caller omits."""
    return Memory(
        id="",
        content="",
        type="note",
        role=role,
        status="active",
        namespace=namespace,
        agent=agent,
        shared=False,
        module=None,
        files=(),
        tags={},
        metadata={},
        importance=0.5,
        key=None,
        session=None,
        author=None,
        pinned=False,
        created_at=now.astimezone(UTC),
        expires_at=None,
        read_at=now,
        **fields,
    )


def create_draft(arguments: Mapping[str, Any], defaults: Memory) -> Draft:
    """Validate the `arguments` of `remember`. Those omitted or None come from `defaults`."""
    if not isinstance(arguments, Mapping):
        raise InvalidInput(
            f"An item of memories must be a mapping with `content`, not {format_value(arguments)}."
        )
    if arguments.get("created_at") is not None:
        created_at = parse_datetime(arguments["created_at"], "created_at", defaults.read_at.tzinfo)
        arguments = {**arguments, "created_at": created_at}
    fields: dict[str, Any] = {"id": generate_id(), "tags": {}, "metadata": {}}
    fields.update(
        validate_fields({name: value for name, value in arguments.items() if value is not None})
    )
    if "content" not in fields:
        raise InvalidInput("A memory requires `content`, the text to store.")
    if "session" in fields:
        fields.setdefault("type", "episodic")
    omitted = _DERIVABLE_FIELDS.difference(fields)
    fields = vars(defaults) | fields
    fields["shared"] = fields["shared"] or fields["agent"] is None
    if arguments.get("ttl") is not None:
        fields["expires_at"] = compute_expiry(fields["created_at"], arguments["ttl"])
    memory = Memory.from_fields(fields)
    return Draft(memory, arguments.get("vector"), arguments.get("supersedes"), omitted=omitted)


def parse_changes(
    memory: Memory, changes: Mapping[str, Any], now: datetime
) -> tuple[dict[str, Any], Draft | None]:
    """Validate the `changes` of `update`. Return the fields, and a draft of any new content."""
    for name in changes:
        validation.validate_choice(name, "The field to change", _UPDATE_ARGUMENTS)
    empty_values: dict[str, Any] = {"module": None, "files": (), "tags": {}, "metadata": {}}
    cleared = {
        name: empty_values[name] for name in empty_values.keys() & changes if changes[name] is None
    }
    fields = (
        validate_fields({name: changes[name] for name in changes if name not in cleared}) | cleared
    )
    if "ttl" in changes:
        ttl = changes["ttl"]
        fields["expires_at"] = None if ttl is None else compute_expiry(now.astimezone(UTC), ttl)
    if memory.agent is None:
        fields.pop("shared", None)  # a memory without an agent is always shared
    if fields.get("content", memory.content) != memory.content:
        return fields, Draft(memory.with_fields(fields), changes.get("vector"))
    if fields.pop("content", None) is None and changes.get("vector") is not None:
        raise InvalidInput("vector can only be changed together with content. Pass both.")
    return fields, None


def validate_fields(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return `arguments` as Memory fields, with `redactions` if secrets were removed."""
    fields: dict[str, Any] = {}
    secret_kinds: tuple[str, ...] = ()
    for name, value in arguments.items():
        validator = FIELD_VALIDATORS.get(name)
        if validator is not None:
            value = validator(value, name)
            fields[name] = value
            if name in _REDACTED_FIELDS and value:
                value, kinds = redact_text(value) if isinstance(value, str) else redact_data(value)
                if kinds:
                    fields[name] = tuple(value) if name == "files" else value
                    secret_kinds += kinds
        elif name not in _NON_FIELD_ARGUMENTS:
            valid_names = ", ".join((*FIELD_VALIDATORS, *_NON_FIELD_ARGUMENTS))
            raise InvalidInput(
                f"A memory has no field {format_value(name)}. Valid fields: {valid_names}."
            )
    if secret_kinds:
        fields["redactions"] = tuple(dict.fromkeys(secret_kinds))
    return fields


def sanitize_content(text: str, max_chars: int) -> str:
    """Return `text` redacted, truncated to `max_chars`, and without NUL or lone surrogates."""
    redacted, _ = redact_text(text.replace("\0", " ").encode(errors="replace").decode())
    return redacted[:max_chars].strip()


def redact_identifier(name: str) -> tuple[str, tuple[str, ...]]:
    """Return `name` without secrets, and their kinds. Use it where the caller cannot rename it.

    A short checksum of `name` keeps different identifiers distinct.
    """
    redacted, kinds = redact_text(name)
    if not kinds:
        return name, ()
    suffix = f" {zlib.crc32(name.encode(errors='replace')):08x}"
    return redacted[: validation.MAX_NAME_CHARS - len(suffix)] + suffix, kinds


def _validate_type(value: Any, parameter: str) -> str:
    return _normalize_type(validation.validate_name(value, parameter))


@lru_cache(maxsize=256)
def _normalize_type(value: str) -> str:
    label = value.strip().lower()
    if not re.fullmatch(r"\w[\w.:-]{0,63}", label) or redact_text(value)[1]:
        raise InvalidInput(
            "type must be one word of at most 64 characters, such as note or decision."
        )
    return label


def _validate_identifier(value: Any, parameter: str) -> str:
    """Redaction could make two identifiers equal, so one that contains a secret is rejected."""
    name = validation.validate_name(value, parameter)
    if kinds := _find_secret_kinds(name):
        raise InvalidInput(
            f"{parameter} looks like a secret ({kinds[0]}). Use a name, or a hash of it."
        )
    return name


@lru_cache(maxsize=1024)
def _find_secret_kinds(name: str) -> tuple[str, ...]:
    return redact_text(name)[1]


def _validate_files(value: Any, parameter: str) -> tuple[str, ...]:
    is_collection = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    paths = list(value) if is_collection else [value]
    if len(paths) > MAX_FILES:
        raise InvalidInput(f"files has {len(paths):,} paths, over the limit of {MAX_FILES:,}.")
    return tuple(
        dict.fromkeys(validation.validate_path(path, "An item of files") for path in paths)
    )


def _validate_json_object(value: Any, parameter: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InvalidInput(f"{parameter} must be a mapping, not {format_value(value)}.")
    if not value:
        return {}
    value = dict(value)
    validation.validate_json(value, parameter)
    copy: dict[str, Any] = json.loads(
        validation.validate_text(to_json(value), parameter, validation.MAX_JSON_BYTES)
    )
    return copy


def _validate_tags(value: Any, parameter: str) -> dict[str, Any]:
    tags = _validate_json_object(value, parameter)
    for key, item in tags.items():
        if not isinstance(item, str):
            raise InvalidInput(
                f"The tag {format_value(key)} must be a string, not {format_value(item)}. "
                "Other values go in metadata."
            )
    return tags


def _validate_metadata(value: Any, parameter: str) -> dict[str, Any]:
    metadata = _validate_json_object(value, parameter)
    if "retrieveCount" in metadata:
        raise InvalidInput(
            "metadata.retrieveCount is reserved for the retrieval count. Use another key."
        )
    return metadata


FIELD_VALIDATORS: dict[str, Callable[[Any, str], Any]] = {
    "content": validation.validate_text,
    "type": _validate_type,
    "role": lambda value, parameter: validation.validate_choice(value, parameter, ROLES),
    "module": validation.validate_name,
    "files": _validate_files,
    "tags": _validate_tags,
    "metadata": _validate_metadata,
    "importance": validation.validate_unit_interval,
    "key": _validate_identifier,
    "session": _validate_identifier,
    "author": _validate_identifier,
    "shared": validation.validate_bool,
    "pinned": validation.validate_bool,
    "created_at": parse_datetime,
    "expires_at": parse_datetime,
    "access_count": lambda value, parameter: validation.validate_int(
        value, parameter, maximum=10**9
    ),
    "retrieve_count": lambda value, parameter: validation.validate_int(
        value, parameter, maximum=10**9
    ),
}
_REDACTED_FIELDS = frozenset({"content", "module", "files", "tags", "metadata"})
