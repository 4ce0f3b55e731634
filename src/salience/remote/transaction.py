"""The client's side of a transaction, through which `git` reads and writes a remote store.

A server keeps no transaction open between requests, so a client never holds its write lock.
Writes are buffered and then committed in one request, with a digest of each read. The server
repeats the reads, and commits only if their results are unchanged.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from salience.core.lookup import resolve_id
from salience.errors import StoreBusy
from salience.models.memory import Event, Memory
from salience.remote import protocol
from salience.remote.codec import encode_json
from salience.remote.proxy import Caller
from salience.storage.namespace import NamespaceState
from salience.storage.query_builder import MemoryFilter

if TYPE_CHECKING:
    from salience.core.drafts import Draft


class TransactionConflict(StoreBusy):
    """Another writer changed what a transaction had read. Nothing was written."""


class RemoteTable:
    """The part of `Table` that `git` uses, in the namespace of `caller`.

    `now` dates the writes, and each request waits up to `timeout` seconds for the write lock.
    """

    def __init__(self, caller: Caller, now: datetime, timeout: float) -> None:
        self.state = NamespaceState(caller.namespace)
        self.has_read_sync_state = False
        self._caller = caller
        self._now = now
        self._timeout = timeout
        self._steps: list[protocol.Step] = []
        self.buffered_records: dict[str, dict[str, str]] = {}
        """The JSON text of the buffered records, by kind and name."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in protocol.TABLE_READS:
            raise AttributeError(f"A remote table has no method {name!r}.")
        return partial(self._read, name)

    def get_events(self, ids: Collection[str], *, by: str = "memory_id") -> list[Event]:
        return self._read("get_events", list(ids), by) if ids else []

    def get_slot_ranges(self, ids: Collection[str]) -> dict[str, Any]:
        return self._read("get_slot_ranges", list(ids)) if ids else {}

    def find_erased_ids(self, ids: Collection[str]) -> set[str]:
        return set(self._read("find_erased_ids", list(ids))) if ids else set()

    def get_by_slots(
        self, memory_filter: MemoryFilter, now: datetime, slots: Iterable[int]
    ) -> dict[int, Memory]:
        slots = list(slots)
        return self._read("get_by_slots", memory_filter, now, slots) if slots else {}

    def get_records(self, kind: str, names: Collection[str] | None = None) -> dict[str, Any]:
        self.has_read_sync_state |= kind == "git.state"
        buffered = {
            name: json.loads(text)
            for name, text in self.buffered_records.get(kind, {}).items()
            if names is None or name in names
        }
        missing_names = None if names is None else [name for name in names if name not in buffered]
        if missing_names == []:
            return buffered
        stored: dict[str, Any] = self._read("get_records", kind, missing_names)
        return stored | buffered

    def put_records(self, kind: str, values: Mapping[str, Any]) -> None:
        texts = {name: json.dumps(value) for name, value in values.items()}
        self.buffered_records.setdefault(kind, {}).update(texts)

    def add_events(self, events: Sequence[Event]) -> None:
        self.buffer_write("add_events", list(events))

    def replace(self, memory_id: str, memory: Memory) -> None:
        self.buffer_write("overwrite_memory", memory_id, memory)

    def buffer_write(self, name: str, *args: Any) -> None:
        """Add the write `name` with `args` to the transaction."""
        self._steps.append(protocol.Step(name, list(args)))

    def commit(self) -> None:
        """Apply the buffered writes atomically, or raise StoreBusy."""
        # These are last, because the digests of `get_records` are those of the stored values.
        for kind, texts in self.buffered_records.items():
            self.buffer_write("put_records", kind, texts)
        if any(step.digest is None for step in self._steps):
            self._send_steps("transaction.commit", self._steps)

    def _read(self, name: str, *args: Any) -> Any:
        """Return the result of the read `name` for `args`, as it is after the buffered writes."""
        writes = [step for step in self._steps if step.digest is None and name != "get_records"]
        step = protocol.Step(name, list(args))
        result, digest = self._send_steps("transaction.read", [*writes, step])
        self._steps.append(step._replace(digest=digest))
        return result

    def _send_steps(self, operation: str, steps: list[protocol.Step]) -> Any:
        payload = zlib.compress(encode_json(steps), level=1)
        result = self._caller.call_operation(operation, [payload, self._now, self._timeout])
        if result == protocol.CONFLICT:
            raise TransactionConflict("Another clone changed the store during the sync. Try again.")
        if result == protocol.BUSY:
            raise StoreBusy(f"The store at {self._caller.transport.url} is busy. Try again.")
        return result


class RemoteWriter:
    """The part of `Writer` that `git` uses, over `table`."""

    def __init__(self, table: RemoteTable, visibility: MemoryFilter, now: datetime) -> None:
        self.table: Any = table
        self.visibility = visibility
        self.now = now

    def get_memory(self, reference: str | Memory) -> Memory:
        return resolve_id(self.table, self.visibility, self.now, reference)

    def insert_memories(self, drafts: Sequence[Draft]) -> None:
        if drafts:
            self.table.buffer_write("insert_memories", [draft.memory for draft in drafts])

    def overwrite_memory(self, old: Memory, new: Memory) -> None:
        self.table.replace(old.id, new)

    def update_memory(self, memory: Memory, changes: Mapping[str, Any]) -> None:
        self.table.buffer_write("update_memory", memory.id, changes)

    def record_events(self, events: Sequence[Event]) -> None:
        self.table.buffer_write("record_events", list(events))
