"""Usage counters, buffered in memory so that counting never slows a read or makes it fail."""

import atexit
import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress

from salience.errors import StoreBusy, StoreError
from salience.models.memory import Memory
from salience.storage.backend import Backend
from salience.utils.fork import ForkSafeLock, call_after_fork

_FLUSH_DELAY_SECS = 1.0
_CLOSE_TIMEOUT_SECS = 0.5
_MAX_CACHED_TOTALS = 10_000

SERVED_RECORD_KIND = "served"
"""The record kind of the totals of what was served, with names such as `context.tokens`."""

_CounterKey = tuple[str, str]
"""A namespace, and one of `access_count`, `retrieve_count` and `SERVED_RECORD_KIND`."""


class _NamespaceMissing(Exception):
    """Rolls back a flush that would write the name of a forgotten namespace again."""


class UsageTracker:
    """Counters that are visible at once in this process, and written after a delay or on close."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._pending: dict[_CounterKey, Counter[str]] = {}
        # The latest totals that this process has seen. The maximum of these and the stored totals
        # is correct even for a reader whose snapshot is older than the last flush.
        self._cached_totals: dict[_CounterKey, dict[str, int]] = {}
        self._lock = ForkSafeLock()
        self._flush_lock = ForkSafeLock()
        self._timer: threading.Timer | None = None
        call_after_fork(self, UsageTracker._discard_inherited_counts)

    def record_uses(self, column: str, memories: Sequence[Memory]) -> list[int]:
        """Increment `column` for `memories`, all of one namespace, and return their new totals."""
        if not memories:
            return []
        key = memories[0].namespace, column
        with self._lock:
            cached_totals = self._cached_totals.setdefault(key, {})
            totals = {
                memory.id: max(cached_totals.get(memory.id, 0), getattr(memory, column)) + 1
                for memory in memories
            }
            cached_totals.update(totals)
            self._get_pending_counter(key).update(list(totals))
        return list(totals.values())

    def record_served(self, namespace: str, channel: str, **amounts: int) -> None:
        """Add `amounts` of `calls`, `memories` or `tokens` to the totals of `channel`."""
        with self._lock:
            totals = self._get_pending_counter((namespace, SERVED_RECORD_KIND))
            for unit, amount in amounts.items():
                totals[f"{channel}.{unit}"] += amount

    def apply_counts(self, memories: Iterable[Memory]) -> list[Memory]:
        """Return `memories`, all of one namespace, with their current counters."""
        updated = list(memories)
        if not updated:
            return updated
        for column in "access_count", "retrieve_count":
            cached_totals = self._cached_totals.get((updated[0].namespace, column))
            if not cached_totals:
                continue
            for index, memory in enumerate(updated):
                total = cached_totals.get(memory.id, 0)
                if total > getattr(memory, column):
                    updated[index] = memory.with_fields({column: total})
        return updated

    def flush(self, timeout: float = 0) -> None:
        """Write the pending increments, waiting up to `timeout` seconds for each write lock.

        Increments that cannot be written stay pending.
        """
        with self._flush_lock:
            with self._lock:
                pending = self._pending
                self._pending = {}
                if self._timer is not None:
                    self._timer.cancel()
                    self._timer = None
                    atexit.unregister(self.close)
            counters_by_namespace: dict[str, dict[str, Counter[str]]] = {}
            for (namespace, column), increments in pending.items():
                counters_by_namespace.setdefault(namespace, {})[column] = increments
            for namespace, counters in counters_by_namespace.items():
                self._write_counters(namespace, counters, timeout)

    def pause_flushes(self) -> AbstractContextManager[None]:
        """Return a context that waits for a running flush, and blocks those of other threads."""
        return self._flush_lock

    def flush_retrievals(self) -> None:
        """Flush if `retrieve_count` is pending, because the database's quality order reads it."""
        if any(column == "retrieve_count" for _, column in list(self._pending)):
            self.flush()

    def close(self) -> None:
        """Flush, with a short timeout."""
        self.flush(_CLOSE_TIMEOUT_SECS)

    def _discard_inherited_counts(self) -> None:
        """Leave the pending increments to the parent process, which also has the timer's thread."""
        self._pending = {}
        self._timer = None
        atexit.unregister(self.close)

    def _write_counters(
        self, namespace: str, counters: dict[str, Counter[str]], timeout: float
    ) -> None:
        try:
            with suppress(_NamespaceMissing), self._backend.write(namespace, timeout) as table:
                if table.state.version == 1:  # this transaction created the namespace
                    raise _NamespaceMissing
                for column, increments in counters.items():
                    if column == SERVED_RECORD_KIND:
                        stored_totals = Counter(table.get_records(SERVED_RECORD_KIND))
                        table.put_records(SERVED_RECORD_KIND, stored_totals + increments)
                    else:
                        table.increment_counters(column, increments)
        except StoreError as error:
            with self._lock:
                for column, increments in counters.items():
                    self._pending.setdefault((namespace, column), Counter()).update(increments)
                if isinstance(error, StoreBusy):
                    self._schedule_flush()
        else:
            with self._lock:
                for column in counters:
                    self._trim_cached_totals((namespace, column))

    def _trim_cached_totals(self, key: _CounterKey) -> None:
        """If too many totals are cached for `key`, keep only those with pending increments."""
        totals = self._cached_totals.get(key, {})
        if len(totals) > _MAX_CACHED_TOTALS:
            pending_ids = self._pending.get(key, ())
            self._cached_totals[key] = {memory_id: totals[memory_id] for memory_id in pending_ids}

    def _get_pending_counter(self, key: _CounterKey) -> Counter[str]:
        """Return the pending increments for `key`, and schedule a flush."""
        if key not in self._pending:
            self._pending[key] = Counter()
        self._schedule_flush()
        return self._pending[key]

    def _schedule_flush(self) -> None:
        if self._timer is None:
            self._timer = threading.Timer(_FLUSH_DELAY_SECS, self.flush)
            self._timer.daemon = True
            atexit.register(self.close)
            with suppress(RuntimeError):  # no thread can start during interpreter shutdown
                self._timer.start()
