"""Merge native records into a namespace, which may hold another copy of the same memories.

"Local" refers to the namespace, and "incoming" to the records.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from datetime import datetime

from salience.core.drafts import Draft
from salience.core.writer import Writer, merge_duplicate_fields
from salience.models.memory import CHANGES_KIND, EDIT_REASON, Event, Memory
from salience.storage.rows import get_identity
from salience.transfer.reconcile import (
    is_incoming_content_newer,
    reconcile_fields,
)
from salience.transfer.records import (
    ChangeTimes,
    ImportRecord,
    add_aliases,
    derive_id,
    find_by_id_or_alias,
)
from salience.transfer.report import Outcome
from salience.utils.datetimes import to_micros

_VersionKey = tuple[str, str, datetime | None]
"""Identifies an earlier version in any store: the edited memory's id, `content` and `edited_at`."""


def merge_records(
    writer: Writer, records: Sequence[ImportRecord], incoming_ids: Set[str]
) -> list[Outcome]:
    """Add or update the memory of each of `records` through `writer`, and return the outcomes.

    Content that loses a conflict is kept as an earlier version. `incoming_ids` has the ids of all
    batches of the import. Call `resolve_key_conflicts` after the last one.
    """
    outcomes: dict[int, Outcome] = {}
    for indexes in _split_into_passes(records):
        pass_outcomes = _MergePass(
            writer, [records[index] for index in indexes], incoming_ids
        ).run()
        outcomes.update(zip(indexes, pass_outcomes, strict=True))
    return [outcomes[index] for index in range(len(records))]


def _split_into_passes(records: Sequence[ImportRecord]) -> list[list[int]]:
    """Group the indexes of `records` so that no group repeats an id.

    Concatenated exports contain an id more than once. Its most recently edited record goes in the
    first pass, and each of the others in a later one.
    """
    entries_by_id = defaultdict(list)
    for index, record in enumerate(records):
        edited_at = record.memory.edited_at
        sort_key = -edited_at.timestamp() if edited_at else math.inf
        entries_by_id[record.memory.id].append((sort_key, index))
    passes = defaultdict(list)
    for entries in entries_by_id.values():
        for pass_number, (_, index) in enumerate(sorted(entries)):
            passes[pass_number].append(index)
    return list(passes.values())


class _MergePass:
    """Merges records whose ids are all distinct."""

    def __init__(
        self, writer: Writer, records: Sequence[ImportRecord], incoming_ids: Set[str]
    ) -> None:
        self._incoming_ids = incoming_ids
        self._writer = writer
        self._table = writer.table
        self._records = records
        self._local_ids: dict[str, str] = {}
        """The local id for each incoming id, where the two differ."""
        self._local_memories: dict[str, Memory] = {}
        """The stored memories that correspond to incoming ones, by local id."""
        self._local_versions: dict[_VersionKey, Memory] = {}
        self._incoming_versions: dict[_VersionKey, Memory] = {}
        self._paired_ids: set[str] = set()
        """The incoming ids that this pass has paired with a stored memory of another id."""
        self._pending_drafts: dict[str, Draft] = {}
        """The memories to insert and index, by local id."""
        self._overwritten_ids: set[str] = set()
        """The ids of earlier versions that reuse an existing row, and so are not inserted."""
        self._pending_events: list[Event] = []
        self._change_times: dict[str, ChangeTimes] = {}

    def run(self) -> list[Outcome]:
        if self._table.state.size:
            self._match_ids()
            self._match_aliases()
            self._match_duplicates()
            self._match_versions()
        self._save_aliases()
        self._change_times = self._table.get_records(CHANGES_KIND, self._local_memories)
        local_events = Counter(self._table.get_events(self._local_memories))
        outcomes = [self._merge_record(record) for record in self._records]
        for index, record in enumerate(self._records):
            new_events = record.events and self._collect_new_events(record.events, local_events)
            if new_events:
                self._pending_events += new_events
                if outcomes[index] != "added":
                    outcomes[index] = "updated"
        self._writer.insert_memories(
            [draft for id, draft in self._pending_drafts.items() if id not in self._overwritten_ids]
        )
        self._table.add_events(self._pending_events)
        self._table.put_records(CHANGES_KIND, self._change_times)
        ids_with_events = {event.memory_id for event in local_events}
        self._table.set_has_events(ids_with_events & self._pending_drafts.keys())
        return outcomes

    # Matching incoming memories to local ones

    def _match_ids(self) -> None:
        ids = {record.memory.id for record in self._records}
        ids |= {event.successor_id for event in self._iter_incoming_events() if event.successor_id}
        matches = self._find_local_memories(ids)
        # An id that belongs to another agent's private memory is replaced by a derived one.
        for id in self._table.get_slot_ranges(ids - matches.keys()):
            self._local_ids[id] = derive_id(id, self._writer.visibility.agent)
        self._local_ids |= {id: memory.id for id, memory in matches.items() if memory.id != id}
        matches |= self._find_local_memories(self._local_ids.values())
        self._local_memories = {memory.id: memory for memory in matches.values()}

    def _match_aliases(self) -> None:
        """Pair the memories that the exporting store has already recorded as identical."""
        matches = self._find_local_memories(
            alias for record in self._records for alias in record.aliases
        )
        for record in self._records:
            for alias in record.aliases:
                self._pair_memories(record.memory, matches.get(alias))

    def _match_duplicates(self) -> None:
        """Pair unmatched live memories with duplicates that were written independently here."""
        unmatched = [
            memory
            for memory in (record.memory for record in self._records)
            if not self._is_matched(memory.id) and memory.status == "active" and not memory.expired
        ]
        live_filter = self._writer.visibility._replace(live=True)
        duplicates = {
            get_identity(memory): memory
            for memory in self._table.find_by_fingerprint(live_filter, self._writer.now, unmatched)
            if memory.id not in self._local_memories and memory.id not in self._incoming_ids
        }
        for memory in unmatched:
            self._pair_memories(memory, duplicates.get(get_identity(memory)))

    def _match_versions(self) -> None:
        """Pair earlier versions, which get a different id in each store that makes the edit."""
        local_edits = _map_edits(self._table.get_events(self._local_memories, by="successor_id"))
        self._local_versions = {
            _get_version_key(local_edits[id], memory): memory
            for id, memory in self._find_local_memories(local_edits).items()
        }
        incoming_edits = _map_edits(self._iter_incoming_events())
        for record in self._records:
            memory = record.memory
            if memory.id in incoming_edits:
                key = _get_version_key(self._get_local_id(incoming_edits[memory.id]), memory)
                self._incoming_versions[key] = memory
                self._pair_memories(memory, self._local_versions.get(key))

    def _pair_memories(self, incoming: Memory, local: Memory | None) -> None:
        """Treat `incoming` and `local` as one memory, unless either is already matched."""
        if local is None or local.id in self._incoming_ids:
            return
        if local.id not in self._local_memories and not self._is_matched(incoming.id):
            self._local_ids[incoming.id] = local.id
            self._local_memories[local.id] = local
            self._paired_ids.add(incoming.id)

    def _save_aliases(self) -> None:
        alias_pairs = [
            (alias, self._get_local_id(record.memory.id))
            for record in self._records
            for alias in record.aliases
        ]
        alias_pairs += [(id, self._local_ids[id]) for id in self._paired_ids]
        add_aliases(self._table, alias_pairs)

    def _find_local_memories(self, ids: Iterable[str]) -> dict[str, Memory]:
        return find_by_id_or_alias(self._table, self._writer.visibility, self._writer.now, set(ids))

    def _iter_incoming_events(self) -> Iterable[Event]:
        return (event for record in self._records for event in record.events or ())

    def _get_local_id(self, incoming_id: str) -> str:
        return self._local_ids.get(incoming_id, incoming_id)

    def _is_matched(self, incoming_id: str) -> bool:
        return self._get_local_id(incoming_id) in self._local_memories

    # Applying the records

    def _merge_record(self, record: ImportRecord) -> Outcome:
        incoming = record.memory
        id = self._get_local_id(incoming.id)
        local = self._local_memories.get(id)
        if local is None:
            draft = record.draft
            if id != incoming.id:
                draft = replace(draft, memory=replace(incoming, id=id))
            self._pending_drafts[id] = draft
            if record.change_times:
                self._change_times[id] = record.change_times
            return "added"
        if incoming == local and record.change_times == self._change_times.get(id, {}):
            return "duplicate"  # the fast path, which most records take
        merged = self._merge_fields(record, local)
        if local.content != incoming.content:
            return self._merge_content(record, local, merged)
        return "updated" if self._update_memory(local, merged) else "duplicate"

    def _merge_fields(self, record: ImportRecord, local: Memory) -> Memory:
        incoming = record.memory
        merged, change_times = reconcile_fields(
            local, incoming, self._change_times.get(local.id, {}), record.change_times
        )
        if incoming.id in self._paired_ids:
            for name, value in merge_duplicate_fields(local, incoming).items():
                if value != getattr(merged, name):
                    merged = merged.with_fields({name: value})
                    change_times[name] = to_micros(self._writer.now)
        if change_times:
            self._change_times[local.id] = change_times
        return merged

    def _merge_content(self, record: ImportRecord, local: Memory, merged: Memory) -> Outcome:
        """Make the newer content current, and ensure that the older one is in the history."""
        incoming = record.memory
        # The version in the incoming history that has the local content, if there is one.
        incoming_version = self._incoming_versions.get(_get_version_key(local.id, local))
        local_has_incoming = _get_version_key(local.id, incoming) in self._local_versions
        if not is_incoming_content_newer(
            local,
            incoming,
            local_has_incoming=local_has_incoming,
            incoming_has_local=incoming_version is not None,
        ):
            if not local_has_incoming:
                earlier = self._create_earlier_version(replace(incoming, agent=local.agent), merged)
                self._pending_drafts[earlier.id] = replace(record.draft, memory=earlier)
            is_changed = self._update_memory(local, merged)
            return "updated" if is_changed or not local_has_incoming else "duplicate"

        merged = replace(merged, content=incoming.content, edited_at=incoming.edited_at)
        # As in any edit, the row that is indexed under the old content becomes the earlier version.
        if incoming_version is None or self._is_matched(incoming_version.id):
            earlier = self._create_earlier_version(local, merged)
        else:
            earlier_id = self._get_local_id(incoming_version.id)
            earlier = replace(incoming_version, id=earlier_id, agent=local.agent)
        if local.id in self._pending_drafts:
            local_draft = self._pending_drafts.pop(local.id)
            self._pending_drafts[earlier.id] = replace(local_draft, memory=earlier)
        else:
            self._writer.overwrite_memory(local, earlier)
            self._overwritten_ids.add(earlier.id)
        self._pending_drafts[local.id] = replace(record.draft, memory=merged)
        self._local_memories[local.id] = merged
        return "updated"

    def _create_earlier_version(self, memory: Memory, current: Memory) -> Memory:
        """Return `memory` as a version superseded by `current`, with a deterministic id."""
        version_key = _get_version_key(current.id, memory)
        id = derive_id(*version_key)
        while (
            id in self._local_memories
            or id in self._pending_drafts
            or self._table.get_slot_ranges([id])
        ):
            id = derive_id(id)
        superseded_at = current.edited_at or current.created_at
        self._pending_events.append(
            Event(id, "superseded", superseded_at, current.id, reason=EDIT_REASON)
        )
        earlier = replace(memory, id=id, pinned=False)
        self._local_versions[version_key] = earlier
        return earlier

    def _update_memory(self, local: Memory, merged: Memory) -> bool:
        """Replace `local` with `merged`, and return whether they differ."""
        if merged == local:
            return False
        self._local_memories[local.id] = merged
        if local.id in self._pending_drafts:
            self._pending_drafts[local.id].memory = merged
        else:
            self._writer.overwrite_memory(local, merged)
        return True

    def _collect_new_events(
        self, events: Sequence[Event], local_events: Counter[Event]
    ) -> list[Event]:
        """Return the `events` missing from `local_events`, with local ids, and count them there."""
        incoming_events = Counter[Event]()
        new_events = []
        for incoming_event in events:
            memory_id = self._get_local_id(incoming_event.memory_id)
            successor_id = incoming_event.successor_id
            successor_id = successor_id and self._get_local_id(successor_id)
            event = replace(incoming_event, memory_id=memory_id, successor_id=successor_id)
            incoming_events[event] += 1
            if incoming_events[event] > local_events[event] and successor_id != memory_id:
                local_events[event] += 1
                new_events.append(event)
        return new_events


def resolve_key_conflicts(writer: Writer, keys: set[str]) -> None:
    """Where one of `keys` has several active memories, supersede the rest with the latest."""
    key_filter = writer.visibility.where("key", "in", tuple(keys)).where("status", "eq", "active")
    groups = defaultdict(list)
    for memory in writer.table.select(key_filter, writer.now) if keys else ():
        if memory.anchor is None:  # a mined memory may validly differ between branches
            groups[memory.agent, memory.author, memory.key].append(memory)
    conflicts = [group for group in groups.values() if len(group) > 1]
    past_events = writer.table.get_events([memory.id for group in conflicts for memory in group])
    # These memories are active, so the last event of each, if it has any, restored it.
    restored_at = {event.memory_id: event.at for event in past_events}
    events = []
    for group in conflicts:
        *older, (active_since, latest_id) = sorted(
            (restored_at.get(memory.id, memory.created_at), memory.id) for memory in group
        )
        superseded_at = min(active_since, writer.now)
        events += [Event(id, "superseded", superseded_at, latest_id) for _, id in older]
    writer.record_events(events)


def _map_edits(events: Iterable[Event]) -> dict[str, str]:
    """Map the id of each earlier version in `events` to the id of the memory that was edited."""
    return {
        event.memory_id: event.successor_id
        for event in events
        if event.reason == EDIT_REASON and event.successor_id
    }


def _get_version_key(current_id: str, version: Memory) -> _VersionKey:
    return current_id, version.content, version.edited_at
