"""The server's side of a client's transaction. Every argument is untrusted.

The steps reach only the namespace and the memories that the token does, and new text is validated
and redacted as in `remember`.
"""

import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Annotated, Any, get_args

from pydantic import AwareDatetime, ConfigDict, Field, InstanceOf, ValidationError, validate_call
from xxhash import xxh3_64_hexdigest

from salience.core import drafts
from salience.core.lookup import get_by_ids
from salience.core.scope import Scope
from salience.core.writer import Writer
from salience.errors import InvalidInput, StoreBusy
from salience.git.sync_state import RecordKind, SyncRecords
from salience.models.filters import SORT_ORDERS
from salience.models.memory import MUTABLE_FIELDS, Event, Memory
from salience.models.token import Token
from salience.remote import protocol
from salience.remote.codec import decode_object, encode_json
from salience.remote.transaction_validation import (
    validate_conditions,
    validate_event,
    validate_memory,
    validate_sync_records,
)
from salience.storage.backend import WRITE_TIMEOUT_SECS
from salience.storage.namespace import NAMESPACE_RANGE_SIZE
from salience.storage.query_builder import MemoryFilter
from salience.storage.table import EventColumn, Table
from salience.store import Store
from salience.utils.datetimes import parse_datetime
from salience.utils.validation import validate_choice, validate_finite

_MAX_STEPS_BYTES = 64 << 20
_RECORD_KINDS = tuple(f"git.{kind}" for kind in get_args(RecordKind))
_OVERWRITTEN_FIELDS = (*MUTABLE_FIELDS, "role", "author", "key", "anchor", "updated_at")

type _Count = Annotated[int, Field(ge=0, le=NAMESPACE_RANGE_SIZE)]
type _Memory = InstanceOf[Memory]
type _Filter = InstanceOf[MemoryFilter]
type _Event = InstanceOf[Event]

_validate_arguments = validate_call(config=ConfigDict(strict=True))


class _Rollback(Exception):
    """Ends a write transaction without committing it."""


def read_after_writes(
    store: Store, token: Token, /, payload: bytes, now: datetime, timeout: float
) -> tuple[Any, str] | str:
    """Return the result and the digest of the last step in `payload`, which is a read.

    Any earlier steps are writes at `now`, which are rolled back. `token` must permit them.
    Return BUSY if the lock of `store` is not acquired within `timeout` seconds.
    """
    scope = store._scope
    *writes, read = _decode_steps(payload)
    if not writes:
        with scope.read() as table:
            return _run_read(_Reads(table, scope.agent), read)
    protocol.require_access(token, "write")
    try:
        with suppress(_Rollback), _open_writer(scope, now, timeout) as writer:
            for write in writes:
                _run_step(_Writes(writer), write, protocol.TABLE_WRITES)
            result = _run_read(_Reads(writer.table, scope.agent), read)
            raise _Rollback
    except StoreBusy:
        return protocol.BUSY
    return result


def commit_steps(
    store: Store, token: Token, /, payload: bytes, now: datetime, timeout: float
) -> int | str:
    """Run the steps in `payload` atomically at `now`, and return how many memories they add.

    Return CONFLICT if a read does not have its digest, and BUSY if the lock is not acquired within
    `timeout` seconds.
    """
    scope = store._scope
    steps = _decode_steps(payload)
    try:
        with _open_writer(scope, now, timeout) as writer:
            reads = _Reads(writer.table, scope.agent)
            writes = _Writes(writer)
            records = SyncRecords(writer.table)
            previous_state = records.get_state()
            for step in steps:
                if step.digest is None:
                    _run_step(writes, step, protocol.TABLE_WRITES)
                elif _run_read(reads, step)[1] != step.digest:
                    raise _Rollback
            if writes.record_names:
                previous_serial = previous_state.serial if previous_state else 0
                validate_sync_records(records, writes.record_names, previous_serial)
    except _Rollback:
        return protocol.CONFLICT
    except StoreBusy:
        return protocol.BUSY
    return writes.inserted_count


@contextmanager
def _open_writer(scope: Scope, now: datetime, timeout: float) -> Iterator[Writer]:
    timeout = min(max(validate_finite(timeout, "timeout"), 0), WRITE_TIMEOUT_SECS)
    with scope.write(MemoryFilter(scope.agent, live=False), timeout) as writer:
        writer.now = parse_datetime(now, "now")  # a repeated write must give the same digests
        yield writer


def _decode_steps(payload: bytes) -> list[protocol.Step]:
    try:
        text = zlib.decompressobj().decompress(payload, _MAX_STEPS_BYTES)
        if len(text) == _MAX_STEPS_BYTES:
            raise ValueError(f"it exceeds {_MAX_STEPS_BYTES:,} bytes")
        steps = json.loads(text, object_hook=decode_object)
    except (zlib.error, RecursionError, TypeError, ValueError) as error:
        raise InvalidInput(f"Cannot decode the transaction: {error}.") from None
    if not (isinstance(steps, list) and set(map(type, steps)) == {protocol.Step}):
        raise InvalidInput("A transaction must be a list of one or more steps.")
    return steps


def _run_read(reads: _Reads, step: protocol.Step) -> tuple[Any, str]:
    result = _run_step(reads, step, protocol.TABLE_READS)
    return result, xxh3_64_hexdigest(encode_json(result))


def _run_step(target: object, step: protocol.Step, names: tuple[str, ...]) -> Any:
    method = getattr(target, validate_choice(step.name, "The step", names))
    try:
        return method(*step.args if isinstance(step.args, list) else ())
    except ValidationError as error:
        raise InvalidInput(f"Invalid step {step.name}: {error.errors()[0]['msg']}.") from None


class _Reads:
    """The reads of `table`, limited to what `agent` sees."""

    def __init__(self, table: Table, agent: str | None) -> None:
        self._table = table
        self._agent = agent

    @_validate_arguments
    def select(
        self,
        memory_filter: _Filter,
        now: AwareDatetime,
        sort: str = "oldest",
        limit: _Count | None = None,
        offset: _Count = 0,
    ) -> list[Memory]:
        sort = validate_choice(sort, "sort", SORT_ORDERS)
        return self._table.select(self._restrict_filter(memory_filter), now, sort, limit, offset)

    @_validate_arguments
    def count(self, memory_filter: _Filter, now: AwareDatetime) -> int:
        return self._table.count(self._restrict_filter(memory_filter), now)

    @_validate_arguments
    def count_by_type(self, memory_filter: _Filter, now: AwareDatetime) -> dict[str, int]:
        return self._table.count_by_type(self._restrict_filter(memory_filter), now)

    @_validate_arguments
    def count_unembedded(self) -> int:
        return self._table.count_unembedded()

    @_validate_arguments
    def get_by_slots(
        self, memory_filter: _Filter, now: AwareDatetime, slots: list[_Count]
    ) -> dict[int, Memory]:
        # A slot is an offset from the namespace's first key, so a large one is in the next.
        own_slots = [slot for slot in slots if slot < self._table.state.size]
        memories = self._table.get_by_slots(self._restrict_filter(memory_filter), now, own_slots)
        return dict(sorted(memories.items()))

    @_validate_arguments
    def find_by_id_prefix(
        self, memory_filter: _Filter, now: AwareDatetime, prefix: str
    ) -> list[Memory]:
        return self._table.find_by_id_prefix(self._restrict_filter(memory_filter), now, prefix)

    @_validate_arguments
    def find_by_fingerprint(
        self, memory_filter: _Filter, now: AwareDatetime, memories: list[_Memory]
    ) -> list[Memory]:
        valid = [validate_memory(memory) for memory in memories]
        found = self._table.find_by_fingerprint(self._restrict_filter(memory_filter), now, valid)
        return sorted(found, key=lambda memory: memory.id)

    @_validate_arguments
    def get_slot_ranges(self, ids: list[str]) -> dict[str, Any]:
        return dict(sorted(self._table.get_slot_ranges(self._keep_visible(ids)).items()))

    @_validate_arguments
    def get_events(self, ids: list[str], by: EventColumn) -> list[Event]:
        events = self._table.get_events(ids, by=by)
        visible_ids = set(self._keep_visible([event.memory_id for event in events]))
        return [event for event in events if event.memory_id in visible_ids]

    @_validate_arguments
    def find_erased_ids(self, ids: list[str]) -> list[str]:
        return sorted(self._table.find_erased_ids(ids))

    @_validate_arguments
    def list_anchors(self) -> list[str]:
        return sorted(self._table.list_anchors())

    @_validate_arguments
    def get_records(self, kind: str, names: list[str] | None) -> dict[str, Any]:
        kind = validate_choice(kind, "The record kind", _RECORD_KINDS)
        return dict(sorted(self._table.get_records(kind, names).items()))

    def _keep_visible(self, ids: list[str]) -> list[str]:
        if self._agent is None:
            return ids
        visibility = MemoryFilter(self._agent, live=False)
        return [memory.id for memory in get_by_ids(self._table, visibility, datetime.now(UTC), ids)]

    def _restrict_filter(self, memory_filter: MemoryFilter) -> MemoryFilter:
        try:
            return MemoryFilter(
                self._agent or memory_filter.agent,
                frozenset(memory_filter.hidden),
                validate_conditions(memory_filter.conditions),
                live=bool(memory_filter.live),
                raw=bool(memory_filter.raw),
            )
        except TypeError:
            raise InvalidInput("The filter has a value of the wrong type.") from None


class _Writes:
    """The writes of a sync, through `writer`."""

    def __init__(self, writer: Writer) -> None:
        self.inserted_count = 0
        self.record_names: dict[str, list[str]] = {}
        self._writer = writer
        self._table = writer.table

    @_validate_arguments
    def insert_memories(self, memories: list[_Memory]) -> None:
        new_drafts = [drafts.Draft(validate_memory(memory)) for memory in memories]
        if any(draft.memory.anchor is None for draft in new_drafts):
            raise InvalidInput("A mined memory requires an anchor.")
        ids = {draft.memory.id for draft in new_drafts}
        if len(ids) < len(new_drafts) or self._table.get_slot_ranges(ids):
            raise InvalidInput("A mined memory has the id of another memory.")
        self._writer.insert_memories(new_drafts)
        self.inserted_count += len(new_drafts)

    @_validate_arguments
    def overwrite_memory(self, id: str, memory: _Memory) -> None:
        stored = self._writer.get_memory(id)
        valid = validate_memory(memory)
        changes = {name: getattr(valid, name) for name in _OVERWRITTEN_FIELDS if name != "shared"}
        self._writer.overwrite_memory(stored, stored.with_fields(changes))

    @_validate_arguments
    def update_memory(self, id: str, changes: dict[str, Any]) -> None:
        memory = self._writer.get_memory(id)
        self._writer.update_memory(memory, *drafts.parse_changes(memory, changes, self._writer.now))

    @_validate_arguments
    def add_events(self, events: list[_Event]) -> None:
        self._table.add_events(self._validate_events(events))

    @_validate_arguments
    def record_events(self, events: list[_Event]) -> None:
        self._writer.record_events(self._validate_events(events))

    @_validate_arguments
    def put_records(self, kind: str, texts: dict[str, str]) -> None:
        kind = validate_choice(kind, "The record kind", _RECORD_KINDS)
        try:
            values = {name: json.loads(text) for name, text in texts.items()}
        except (RecursionError, ValueError) as error:
            raise InvalidInput(f"A record is not valid JSON: {error}.") from None
        self._table.put_records(kind, values)
        self.record_names.setdefault(kind, []).extend(values)

    def _validate_events(self, events: Sequence[Event]) -> list[Event]:
        """Return `events` with their reasons redacted, except those of no visible memory."""
        valid = [validate_event(event) for event in events]
        ids = {event.memory_id for event in valid}
        visible = get_by_ids(self._table, self._writer.visibility, self._writer.now, ids)
        visible_ids = {memory.id for memory in visible}
        return [event for event in valid if event.memory_id in visible_ids]
