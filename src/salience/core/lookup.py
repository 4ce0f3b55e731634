"""Finding a memory by its id, and its other versions through their events."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from salience.errors import InvalidInput, NotFound
from salience.models.memory import DIGEST_KEY, REWRITE_REASON, Event, Memory
from salience.storage.query_builder import MemoryFilter
from salience.storage.table import Table
from salience.utils.validation import format_value


def resolve_id(table: Table, visibility: MemoryFilter, now: datetime, reference: Any) -> Memory:
    """Return the one memory for `reference`: an id, a prefix of one, or a Memory."""
    prefix = reference.id if isinstance(reference, Memory) else reference
    if not isinstance(prefix, str) or not (prefix.isascii() and prefix.strip().isalnum()):
        raise InvalidInput(f"id must be letters and digits, not {format_value(reference)}.")
    matches = table.find_by_id_prefix(visibility, now, prefix.strip().lower())
    if not matches:
        raise NotFound(
            f"No memory has the id {format_value(prefix)}. List the memories to find it."
        )
    if len(matches) > 1:
        ids = ", ".join(memory.id for memory in matches)
        raise InvalidInput(
            f"Several ids start with {format_value(prefix)}: {ids}. Use a longer prefix."
        )
    return matches[0]


def get_by_ids(
    table: Table, visibility: MemoryFilter, now: datetime, ids: Collection[str]
) -> list[Memory]:
    """Return the memories among `ids` that match `visibility`, oldest content first."""
    slots = [slot_range.slot for slot_range in table.get_slot_ranges(ids).values()]
    memories = table.get_by_slots(visibility, now, slots)
    order = sorted(memories, key=lambda slot: (memories[slot].content_time, slot))
    return [memories[slot] for slot in order]


def find_version_chain(table: Table, memory_id: str) -> set[str]:
    """Return `memory_id` and the ids of its predecessors and successors, transitively."""
    visited = {memory_id}
    frontier = {memory_id}
    while frontier:
        linked = {event.memory_id for event in table.get_events(frontier, by="successor_id")}
        linked |= {event.successor_id for event in table.get_events(frontier) if event.successor_id}
        frontier = linked - visited
        visited |= frontier
    return visited


def get_versions(
    table: Table, visibility: MemoryFilter, now: datetime, memory_id: str
) -> list[Memory]:
    """Return the versions of `memory_id` that match `visibility`, oldest first.

    A version precedes its successor even if it has a later date, as after a clock change.
    """
    ids = find_version_chain(table, memory_id)
    slots = {id: slot_range.slot for id, slot_range in table.get_slot_ranges(ids).items()}
    versions = list(table.get_by_slots(visibility, now, slots.values()).values())
    successor_ids = {
        event.memory_id: event.successor_id for event in reversed(table.get_events(ids))
    }
    times = {memory.id: memory.content_time for memory in versions}
    for id in sorted(times, key=slots.__getitem__, reverse=True):
        successor_id = successor_ids.get(id)
        if successor_id in times and slots[successor_id] > slots[id]:
            times[id] = min(times[id], times[successor_id])
    return sorted(versions, key=lambda memory: (times[memory.id], slots[memory.id]))


def find_predecessor_ids(table: Table, ids: Collection[str]) -> set[str]:
    """Return `ids` and, transitively, the ids that they superseded and that were not restored.

    A decision that another commit superseded is a memory of its own, and is excluded.
    """
    visited = set(ids)
    frontier = set(ids)
    while frontier:
        candidates = {event.memory_id for event in table.get_events(frontier, by="successor_id")}
        superseded: set[str] = set()
        events = table.get_events(candidates)
        commit_events = _find_commit_supersessions(table, events)
        for event in events:
            if event.kind == "restored":
                superseded.discard(event.memory_id)
            elif event.successor_id in frontier and event not in commit_events:
                superseded.add(event.memory_id)
        frontier = superseded - visited
        visited |= frontier
    return visited


def get_with_predecessors(
    table: Table, visibility: MemoryFilter, now: datetime, ids: Collection[str]
) -> list[Memory]:
    """Return the memories `ids` and their predecessors, on any branch.

    Superseding another agent's memory grants no rights over it, so such predecessors are excluded.
    """
    all_branches = visibility._replace(hidden=frozenset())
    memories = get_by_ids(table, all_branches, now, find_predecessor_ids(table, ids))
    requested = set(ids)
    owners = {visibility.agent, *(memory.agent for memory in memories if memory.id in requested)}
    return [memory for memory in memories if visibility.agent is None or memory.agent in owners]


def _find_commit_supersessions(table: Table, events: Collection[Event]) -> set[Event]:
    """Return the `events` in which one commit's decision supersedes another commit's.

    The other anchored events link versions: of a rewritten commit, a shared memory or a finding.
    """
    anchored = [e for e in events if e.anchor and e.reason not in (REWRITE_REASON, "shared")]
    if not anchored:
        return set()
    ids = {event.memory_id for event in anchored}
    memories = get_by_ids(table, MemoryFilter(live=False), datetime.now(UTC), ids)
    finding_ids = {memory.id for memory in memories if DIGEST_KEY in memory.metadata}
    return {event for event in anchored if event.memory_id not in finding_ids}
