"""Compaction: deleting expired memories and reclaiming the space of deleted ones."""

from dataclasses import dataclass
from datetime import datetime

from salience.core.local_scope import find_local_scope
from salience.core.lookup import find_predecessor_ids, get_by_ids
from salience.core.reindex import reindex_namespace
from salience.core.scope import Scope
from salience.storage import maintenance, staging
from salience.storage.backend import Backend
from salience.storage.batched_write import BatchedWrite
from salience.storage.index import has_outdated_index
from salience.storage.scan import ALL_MEMORIES, select_ids, split_into_batches
from salience.storage.table import Table
from salience.utils.datetimes import to_micros

# Reclaiming unused slots rewrites the whole namespace, so this fraction of them is tolerated.
_MAX_UNUSED_SLOT_FRACTION = 0.2


@dataclass(frozen=True)
class CompactionResult:
    """The result of `Store.compact`. The sizes are None if the store is not a file."""

    expired: int
    """The number of expired memories that were deleted."""
    bytes_before: int | None = None
    bytes_after: int | None = None
    finished: bool = True
    """False if a reader or a full disk prevented the file from shrinking."""

    def to_json(self) -> dict[str, int | None]:
        """Return the fields as a JSON object."""
        return {
            "expired": self.expired,
            "bytesBefore": self.bytes_before,
            "bytesAfter": self.bytes_after,
            "finished": self.finished,
        }


def compact_store(scope: Scope) -> CompactionResult:
    """Compact the store of `scope` and its local store in place. Other processes can use them."""
    backend = scope.backend
    scope.usage.flush()
    bytes_before = backend.get_size_bytes()
    local_scope = find_local_scope(scope)
    expired_count = compact_store(local_scope).expired if local_scope else 0
    staging.delete_copies(backend)
    for namespace in maintenance.list_indexed_namespaces(backend):
        expired_count += _delete_expired(backend, namespace, scope.now())
        with backend.read(namespace) as table:
            min_used_slots = table.state.size * (1 - _MAX_UNUSED_SLOT_FRACTION)
            is_sparse = maintenance.count_used_slots(table) < min_used_slots
        if is_sparse or has_outdated_index(table.state):
            reindex_namespace(scope.engine, namespace)
    backend.release_free_pages()
    finished = backend.wipe_deleted_data()
    return CompactionResult(expired_count, bytes_before, backend.get_size_bytes(), finished)


def _delete_expired(backend: Backend, namespace: str, now: datetime) -> int:
    """Delete the memories of `namespace` that have expired at `now`, and return their count."""
    deleted_count = 0
    with backend.read(namespace) as table:
        batches = split_into_batches(table, _find_deletable_ids(table, now))
    with BatchedWrite(backend) as write:
        [table] = write.lock_namespaces(namespace)
        for batch in batches:
            # Another writer may have extended an expiry since the last transaction.
            memories = get_by_ids(table, ALL_MEMORIES, now, batch)
            expired = table.get_slot_ranges([memory.id for memory in memories if memory.expired])
            backend.get_index(table).delete(expired.values())
            table.delete(expired)
            deleted_count += len(expired)
            write.commit_if_due()
    return deleted_count


def _find_deletable_ids(table: Table, now: datetime) -> set[str]:
    """Return the ids of the expired memories that are not predecessors of a remaining memory.

    A version chain must stay complete, because `forget` follows it.
    """
    expired_filter = ALL_MEMORIES.where("expires_at", "lte", to_micros(now))
    expired_ids = select_ids(table, expired_filter, now)
    events = table.get_events(expired_ids)
    successor_ids = {event.successor_id for event in events if event.successor_id}
    remaining_successors = table.get_slot_ranges(successor_ids - expired_ids)
    return expired_ids - find_predecessor_ids(table, remaining_successors)
