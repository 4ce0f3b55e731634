"""The arguments and results of `Store.documents`.

A document is a JSON object that is saved with a memory. Its key is `COLLECTION..NAME`, where the
collection is a path of non-empty labels that are separated by dots.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from salience.errors import InvalidInput
from salience.models.display import add_display_methods
from salience.models.memory import Memory

KEY_SEPARATOR = ".."
MAX_VALUE_BYTES = 32 << 20


class NewDocument(NamedTuple):
    """A document to save under a key."""

    value: dict[str, Any]
    """A result of `normalize_value`. It is saved without redaction."""
    text: str
    """The text to index. If it is blank, a query does not rank the document."""
    ttl_secs: float | None = None


class NewTurn(NamedTuple):
    """A document to append to a session."""

    value: dict[str, Any]
    """A result of `normalize_value`. It is saved without redaction."""
    text: str
    """The text to index."""
    role: str | None
    """None if the turn is not a message, as with a tool call."""
    author: str | None = None


@add_display_methods
class Document(NamedTuple):
    """A saved value and its memory."""

    memory: Memory
    value: dict[str, Any]
    score: float | None = None
    """The similarity to the query, at most 1, if a query ranked the document."""


@add_display_methods
class Turn(NamedTuple):
    """A session's turn. `value` is None if it was not written through `Store.documents`."""

    memory: Memory
    value: dict[str, Any] | None


def normalize_value(value: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `value` after a JSON round trip. Raise InvalidInput if that fails."""
    try:
        serialized = json.dumps(dict(value))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"value must be a JSON-serializable mapping: {error}.") from None
    if len(serialized) > MAX_VALUE_BYTES:
        raise InvalidInput(
            f"value is {len(serialized):,} bytes of JSON, over the limit of {MAX_VALUE_BYTES:,}. "
            "Split it into smaller values."
        )
    normalized: dict[str, Any] = json.loads(serialized)
    return normalized
