"""Convert a row of any format to the arguments of `remember`, without dropping any value."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from salience.errors import InvalidInput
from salience.models.memory import COMPUTED_JSON_KEYS, JSON_KEYS
from salience.transfer.formats.dates import DateParser
from salience.utils.validation import format_value

# The column names accepted for each argument, in lower case without separators. If a row has
# several of them, the first in this list is used.
_COLUMN_ALIASES = {
    "content": "content memory text note fact observation body message notes description",
    "type": "type memorytype kind",
    "role": "role",
    "module": "module",
    "files": "files file",
    "tags": "tags tag labels categories",
    "metadata": "metadata meta",
    "importance": "importance",
    "key": "key",
    "session": "session sessionid conversationid",
    "author": "author speaker createdby user userid",
    "agent": "agent agentid",
    "shared": "shared",
    "pinned": "pinned pin",
    "ttl": "ttl",
    "created_at": "createdat created createdon createdtime datecreated timestamp datetime date",
    "expires_at": "expiresat expires expiry expirationdate",
    "vector": "vector",
}
_FIELD_AND_RANK_BY_ALIAS = {
    alias: (field, rank)
    for field, aliases in _COLUMN_ALIASES.items()
    for rank, alias in enumerate(aliases.split())
}
_DATE_FIELDS = ("created_at", "expires_at")
# The keys of a Salience listing that describe a memory's state in the source store. If they were
# kept as metadata, each import of the same memory would derive a different id.
_STORE_STATE_KEYS = frozenset(
    {key for field, key in JSON_KEYS.items() if field not in _COLUMN_ALIASES}
    | {*COMPUTED_JSON_KEYS, "model"}
)
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1", "x", "on"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "0", "off"), False)
_ROLE_ALIASES = {"user": "user", "human": "user", "assistant": "assistant", "system": "system"}
_TYPE_LABEL = re.compile(r"[a-z][a-z0-9_-]{0,31}")


def get_field_name(column: str) -> str | None:
    """Return the field that `column`, a column name or JSON key, maps to, or None."""
    return _get_field_and_rank(column)[0]


def is_native_record(row: dict[str, Any]) -> bool:
    """Return whether `row` is from Salience's JSON or JSON Lines export, which includes events."""
    return type(row.get("events")) is list and row.keys() >= {"id", "content", "createdAt"}


def is_inactive_listing_row(row: dict[str, Any]) -> bool:
    """Return whether `row` is a reversed or superseded memory from a Salience listing."""
    return row.get("status") in ("reversed", "superseded") and _is_listing_row(row)


def get_title(row: dict[str, Any], fields: dict[str, Any]) -> str | None:
    """Return the title or name in `row` that the content in its mapped `fields` lacks, if any."""
    if "metadata" not in fields or fields.keys() & {"role", "session"}:
        return None  # in a conversation, they are the conversation's title and the speaker's name
    titles = {column.strip().lower(): value for column, value in row.items()}
    title = titles.get("title") or titles.get("name")
    if not isinstance(title, str) or title.strip().lower() in fields["content"].lower():
        return None
    return title.strip()


def get_date_values(row: dict[str, Any]) -> Iterator[object]:
    """Return the values in `row` whose columns map to date fields."""
    return (row[column] for column, field in _map_columns(tuple(row)) if field in _DATE_FIELDS)


def map_fields(row: dict[str, Any], location: str, date_parser: DateParser) -> dict[str, Any]:
    """Convert `row` to the arguments of `remember`. Values that map to none go into `metadata`.

    `date_parser` parses the dates, and `location` starts each error message.
    """
    fields: dict[str, Any] = {}
    unmapped: dict[str, Any] = {}
    for column, field in _map_columns(tuple(row)):
        value = row[column]
        if value is None or value == "":
            continue
        if field is None or field in fields:
            unmapped[column] = value
            continue
        try:
            converted = _CONVERTERS.get(field, date_parser.parse)(value)
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"{location}: {column} {format_value(value)} {error}.") from None
        if converted is None:
            unmapped[column] = value
        else:
            fields[field] = converted
    if not fields.get("content", "").strip():
        raise InvalidInput(
            f"{location} has no content field (its fields are {format_value(list(row))}). "
            "Set content, text or memory, or remove the record."
        )
    if unmapped:
        _add_to_metadata(unmapped, fields, from_listing=_is_listing_row(row))
    return fields


def _get_field_and_rank(column: str) -> tuple[str | None, int]:
    return _FIELD_AND_RANK_BY_ALIAS.get(re.sub(r"[\W_]+", "", column).lower(), (None, 0))


@lru_cache(maxsize=256)
def _map_columns(columns: tuple[str, ...]) -> list[tuple[str, str | None]]:
    """Pair each column with its field, by rank. Cached, since most rows have the same columns."""
    ranked_columns = sorted(columns, key=lambda column: _get_field_and_rank(column)[1])
    return [(column, get_field_name(column)) for column in ranked_columns]


def _is_listing_row(row: dict[str, Any]) -> bool:
    """Return whether `row` is from Salience's `--json` output or CSV export."""
    return ("accessCount" in row or "qualityScore" in row) and "createdAt" in row


def _add_to_metadata(
    unmapped: dict[str, Any], fields: dict[str, Any], *, from_listing: bool
) -> None:
    metadata = dict(fields.pop("metadata", ()))
    if from_listing:
        metadata.pop("retrieveCount", None)
    for key, value in unmapped.items():
        if not (from_listing and key in _STORE_STATE_KEYS):
            has_conflict = metadata.get(key, value) != value
            metadata[f"imported_{key}" if has_conflict else key] = value
    if metadata:
        fields["metadata"] = metadata


# A converter returns None for a value whose meaning in Salience differs from that in its source,
# such as the role "tool". It raises a ValueError that completes the sentence "the value ...".


def _convert_text(value: Any) -> str:
    if type(value) is str:
        return value
    if type(value) in (int, float):
        return str(value)
    raise ValueError("is not text. Use a string")


def _convert_name(value: Any) -> str | None:
    return (str(value).strip() or None) if type(value) in (str, int) else None


def _convert_type(value: Any) -> str | None:
    label = "-".join(str(value).lower().split())
    return label if type(value) is str and _TYPE_LABEL.fullmatch(label) else None


def _convert_bool(value: Any) -> bool:
    try:
        return _BOOLEANS[str(value).strip().lower()]
    except KeyError:
        raise ValueError("is not a boolean. Use true, false, yes or no") from None


def _convert_importance(value: Any) -> float | None:
    text = unicodedata.normalize("NFKC", str(value)).strip().replace(",", ".")
    if text.lower() in ("", "-", "n/a", "na", "null"):
        return None
    try:
        number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number <= 1:
        raise ValueError("is not a number from 0 to 1. Rescale it, or rename the field")
    return number


def _parse_embedded_json(value: Any) -> Any:
    """Parse `value` if it is a cell that contains a JSON array or object, or else return it."""
    if not (isinstance(value, str) and value.lstrip().startswith(("{", "["))):
        return value
    try:
        return json.loads(value)
    except json.JSONDecodeError:
        raise ValueError("is not valid JSON. Check its quotes and brackets") from None
    except ValueError:
        raise ValueError("contains a number with too many digits. Quote it") from None


def _convert_string_list(value: Any) -> list[str] | None:
    value = _parse_embedded_json(value)
    if isinstance(value, str):
        return [part.strip() for part in re.split(r"[,;\n]", value) if part.strip()]
    if isinstance(value, list) and all(type(item) in (str, int) for item in value):
        return list(map(str, value))
    return None


def _convert_tags(value: Any) -> dict[str, str] | None:
    value = _parse_embedded_json(value)
    if isinstance(value, dict):
        return {key: tag if isinstance(tag, str) else json.dumps(tag) for key, tag in value.items()}
    items = _convert_string_list(value)
    if items is None:
        return None
    tags: dict[str, str] = {}
    for item in filter(None, items):
        pair = re.fullmatch(r"([^:=]+)[:=](.+)", item)
        if pair and pair[1].strip() not in tags:
            tags[pair[1].strip()] = pair[2].strip()
        else:
            tags[item] = "true"
    return tags


def _convert_metadata(value: Any) -> dict[str, Any] | None:
    value = _parse_embedded_json(value)
    return value if isinstance(value, dict) else None


def _convert_vector(value: Any) -> list[float]:
    value = _parse_embedded_json(value)
    if not (isinstance(value, list) and set(map(type, value)) <= {int, float}):
        raise ValueError("is not a list of numbers. Use a JSON array such as [0.1, -0.2]")
    return value


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "content": _convert_text,
    "type": _convert_type,
    "role": lambda value: _ROLE_ALIASES.get(str(value).strip().lower()),
    "files": _convert_string_list,
    "tags": _convert_tags,
    "metadata": _convert_metadata,
    "importance": _convert_importance,
    "ttl": lambda value: value,  # `remember` accepts both seconds and strings such as "7d"
    "vector": _convert_vector,
    **dict.fromkeys(("module", "key", "session", "author", "agent"), _convert_name),
    **dict.fromkeys(("shared", "pinned"), _convert_bool),
}
