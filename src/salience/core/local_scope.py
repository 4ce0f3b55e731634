"""The local store: a second file, in the user's data directory, for a store's captured text.

A store can be served, exported, backed up or copied to other people, so it never holds text from
agents' sessions. Reads merge the two stores, and a write by id goes to the one that has the memory.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import islice
from typing import Any

from salience.core.lookup import resolve_id
from salience.core.scope import Scope
from salience.errors import InvalidInput, NotFound
from salience.models.memory import SHORT_ID_LENGTH, Memory
from salience.storage.query_builder import MemoryFilter

SORT_KEYS: dict[str, Callable[[Memory], Any]] = {
    "quality": lambda memory: (memory.quality_score, memory.importance, memory.created_at),
    "newest": lambda memory: memory.created_at,
    "oldest": lambda memory: -memory.created_at.timestamp(),
    "importance": lambda memory: (memory.importance, memory.created_at),
    "uses": lambda memory: (memory.access_count + memory.retrieve_count, memory.created_at),
}
"""For each of `SORT_ORDERS`, a key that descends along that order."""


def find_local_scope(scope: Scope) -> Scope | None:
    """Return the local store of `scope`, if it has one. The HTTP server's scopes never do."""
    if not scope.is_local or not scope.engine.has_local_store():
        return None
    return open_capture_scope(scope)


def open_capture_scope(scope: Scope) -> Scope:
    """Return the local store of `scope`, creating it if necessary. A local store is its own."""
    if scope.engine.local_config is None:
        return scope
    if not scope.is_local:
        raise InvalidInput(
            "Agents' sessions are never stored on a server. Import them on the machine where they "
            "ran, without track_repository=False."
        )
    return replace(scope, engine=scope.engine.open_local_engine(scope.namespace), workspace=None)


def list_scopes(scope: Scope) -> list[Scope]:
    """Return `scope`, and its local store if it has one."""
    local_scope = find_local_scope(scope)
    return [scope, local_scope] if local_scope else [scope]


def find_owning_scope(scope: Scope, id_prefix: str) -> Scope:
    """Return the local store of `scope` if it has the memory `id_prefix`, and otherwise `scope`."""
    local_scope = find_local_scope(scope)
    if local_scope is None or not has_memory(local_scope, id_prefix):
        return scope
    if len(id_prefix) < SHORT_ID_LENGTH and has_memory(scope, id_prefix):
        raise InvalidInput(f"Several ids start with {id_prefix!r}. Use a longer prefix.")
    return local_scope


def has_memory(scope: Scope, id_prefix: str) -> bool:
    """Return whether `scope` itself has a memory, live or not, with the id `id_prefix`."""
    try:
        with scope.read() as table:
            resolve_id(table, MemoryFilter(scope.agent, live=False), scope.now(), id_prefix)
    except NotFound:
        return False
    return True


def count_merged(scope: Scope, memory_filter: MemoryFilter, now: datetime) -> int:
    """Return how many memories match `memory_filter` at `now`, in `scope` and its local store."""
    count = 0
    for each in list_scopes(scope):
        with each.read() as table:
            count += table.count(memory_filter, now)
    return count


def select_merged(
    scope: Scope,
    memory_filter: MemoryFilter,
    now: datetime,
    sort: str,
    limit: int | None,
    offset: int,
) -> list[Memory]:
    """Return the annotated result of `Table.select` over `scope` and its local store."""
    end = None if limit is None else offset + limit
    local_memories = []
    if local_scope := find_local_scope(scope):
        local_scope.usage.flush_retrievals()
        with local_scope.read() as table:
            local_memories = table.select(memory_filter, now, sort, end)
        local_memories = local_scope.annotate_memories(local_memories)
    with scope.read() as table:
        if local_memories:
            rankings = table.select(memory_filter, now, sort, end), local_memories
            merged = heapq.merge(*rankings, key=SORT_KEYS[sort], reverse=True)
            memories = list(islice(merged, offset, end))
        else:
            memories = table.select(memory_filter, now, sort, limit, offset)
    return scope.annotate_memories(memories)


def record_uses(scope: Scope, column: str, memories: Sequence[Memory]) -> None:
    """Increment the counter `column` of each of `memories`, in the store that has it."""
    local_scope = find_local_scope(scope)
    if local_scope:
        local_scope.usage.record_uses(column, [m for m in memories if m.is_local_only])
        memories = [memory for memory in memories if not memory.is_local_only]
    scope.usage.record_uses(column, memories)


def record_context(scope: Scope, channel: str, memories: Sequence[Memory], tokens: int) -> None:
    """Count a context of `tokens` on `channel`, and one retrieval of each of `memories`.

    Those outside the namespace of `scope`, such as personal memories, leave no trace in it.
    """
    memories = [memory for memory in memories if memory.namespace == scope.namespace]
    if memories:
        record_uses(scope, "retrieve_count", memories)
        totals = {"calls": 1, "memories": len(memories), "tokens": tokens}
        scope.usage.record_served(scope.namespace, channel, **totals)
