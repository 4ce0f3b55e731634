"""Validating the values in a client's transaction, which bypass the checks of `Store`."""

import re
from collections.abc import Hashable, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Any, cast

from pydantic import TypeAdapter

from salience.core import drafts
from salience.errors import InvalidInput
from salience.git.sync_state import LogEntry, Rename, SyncRecords, SyncState, WorktreeState
from salience.models.filters import LOGICAL_OPERATORS, Condition
from salience.models.memory import STATUS_BY_EVENT_KIND, Event, Memory
from salience.storage.dialect import COMPARISON_OPERATORS
from salience.utils.datetimes import parse_datetime
from salience.utils.validation import format_value, validate_choice, validate_int

COMMIT_PATTERN = "[0-9a-f]{40,64}"

_ID_PATTERN = f"[{drafts.ID_ALPHABET}]{{{drafts.ID_LENGTH}}}"
_MAX_NEW_LOG_ENTRIES = 10
_MAX_REASON_CHARS = 10_000
# A condition's column and operator become SQL text, so only these are accepted.
_JSON_COLUMNS = ("tags", "metadata")
_JSON_OPERATORS = ("eq", "gt", "gte", "lt", "lte", "in", "contains", "exists")
_OPERATORS = (*COMPARISON_OPERATORS, "in", "contains", "distinct")
_COLUMNS = ("anchor", "content", "files", "importance", "mined", "status", "type", "updated_at")
_VALUE_TYPES = str, int, float, type(None)

_get_adapter = cache(TypeAdapter)


def validate_sync_records(
    records: SyncRecords, names_by_kind: dict[str, list[str]], previous_serial: int
) -> None:
    """Raise InvalidInput unless the server can parse the new `records` in `names_by_kind`.

    It reads the log from one serial to another, so an unbounded one would exhaust its memory.
    `previous_serial` is the state's serial before the transaction.
    """
    try:
        state = _validate_type(SyncState, records.get_state())
        validate_int(
            state.serial, "serial", previous_serial, previous_serial + _MAX_NEW_LOG_ENTRIES
        )
        records.read_log(previous_serial)
        _validate_type(
            dict[str, LogEntry], records.get("batch", names_by_kind.get("git.batch", ()))
        )
        renames = records.get("rename", names_by_kind.get("git.rename", ()))
        _validate_type(dict[str, list[Rename]], renames)
        for key in names_by_kind.get("git.outlook", ()):
            worktree_state = _validate_type(WorktreeState, records.get_worktree_state(key))
            validate_int(worktree_state.serial, "serial", 0, state.serial)
            _validate_type(dict[str, tuple[str, int]], worktree_state.debt_locations)
    except (LookupError, TypeError, ValueError) as error:
        raise InvalidInput(f"A sync record is invalid: {format_value(str(error))}") from None


def validate_conditions(conditions: Sequence[Condition]) -> tuple[Condition, ...]:
    """Return `conditions`. Raise TypeError if a value has the wrong type."""
    for condition in conditions:
        if not isinstance(condition, Condition):
            raise TypeError
        if condition.operator in LOGICAL_OPERATORS:
            validate_conditions(condition.value)
        else:
            is_json = condition.path is not None
            validate_choice(condition.column, "The column", _JSON_COLUMNS if is_json else _COLUMNS)
            operators = _JSON_OPERATORS if is_json else _OPERATORS
            validate_choice(condition.operator, "The operator", operators)
            is_list = not is_json and (condition.operator == "in" or condition.column == "files")
            values = condition.value if is_list else [condition.value]
            if not all(isinstance(value, str if is_list else _VALUE_TYPES) for value in values):
                raise TypeError
    hash(conditions)  # a compiled filter is cached by value
    return tuple(conditions)


def validate_memory(memory: Memory) -> Memory:
    """Return `memory` validated and redacted, as a memory of no agent or branch."""
    arguments = {name: getattr(memory, name) for name in drafts.FIELD_VALIDATORS}
    defaults = drafts.create_default_memory("", None, "system", datetime.now(UTC))
    fields: dict[str, Any] = {"id": _validate_pattern(memory.id, "id", _ID_PATTERN)}
    for name in "anchor", "basis":
        if (commit := getattr(memory, name)) is not None:
            fields[name] = _validate_pattern(commit, name, COMMIT_PATTERN)
    for name in "updated_at", "edited_at":
        if (time := getattr(memory, name)) is not None:
            fields[name] = parse_datetime(time, name)
    return drafts.create_draft(arguments, defaults).memory.with_fields(fields)


def validate_event(event: Event) -> Event:
    """Return `event` validated, with its reason redacted."""
    validate_choice(event.kind, "kind", tuple(STATUS_BY_EVENT_KIND))
    successor_id = event.successor_id
    return Event(
        _validate_pattern(event.memory_id, "memory_id", r"\w{1,64}"),
        event.kind,
        parse_datetime(event.at, "at"),
        successor_id and _validate_pattern(successor_id, "successor_id", r"\w{1,64}"),
        event.anchor and _validate_pattern(event.anchor, "anchor", COMMIT_PATTERN),
        event.reason and drafts.sanitize_content(str(event.reason), _MAX_REASON_CHARS),
    )


def _validate_pattern(value: object, parameter: str, pattern: str) -> str:
    if not (isinstance(value, str) and re.fullmatch(pattern, value)):
        raise InvalidInput(f"{parameter} must match {pattern}, not {format_value(value)}.")
    return value


def _validate_type[Value](expected_type: type[Value], value: object) -> Value:
    adapter: TypeAdapter[Value] = _get_adapter(cast("Hashable", expected_type))
    return adapter.validate_python(value)
