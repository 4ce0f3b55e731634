"""The write operations on one namespace, within one transaction."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

from salience.core.drafts import Draft, generate_id, validate_fields
from salience.core.lookup import get_by_ids, get_with_predecessors, resolve_id
from salience.embedding.chunking import split_passages
from salience.errors import InvalidInput
from salience.models.link import LINK_SCAN_KIND
from salience.models.memory import (
    CHANGES_KIND,
    EDIT_REASON,
    RAW_TYPES,
    STATUS_BY_EVENT_KIND,
    Event,
    EventKind,
    Memory,
    ProgressCallback,
)
from salience.search.indexing import build_index_entry, get_field_text, get_title
from salience.search.vectorizer import Vectorizer, validate_dimensions
from salience.storage.index import ANALYZER_VERSION, Array, Index
from salience.storage.namespace import SlotRange
from salience.storage.query_builder import MemoryFilter
from salience.storage.rows import get_identity
from salience.storage.table import Table
from salience.utils.datetimes import to_micros

_BATCH_SIZE = 4096
_ScopedKey = tuple[str | None, str | None, str | None]


def embed_drafts(
    vectorizer: Vectorizer,
    namespace: str,
    drafts: Sequence[Draft],
    progress: ProgressCallback | None = None,
) -> None:
    """Normalize the callers' vectors in `drafts`, and embed the rest. Call it before locking."""
    without_vectors = [draft for draft in drafts if draft.vectors is None]
    with_vectors = [draft for draft in drafts if draft.vectors is not None]
    if with_vectors:
        from salience.embedding.vectors import normalize_vector

        for draft in with_vectors:
            draft.vectors = normalize_vector(draft.vectors, "vector")[None]
    embedded = vectorizer.embed_texts(
        namespace, [draft.memory.content for draft in without_vectors], progress
    )
    if embedded:
        for draft, vectors in zip(without_vectors, embedded.matrices, strict=True):
            draft.vectors = vectors
            draft.embedder = embedded.embedder


class Writer:
    """Keeps a namespace's rows, events and index consistent."""

    def __init__(
        self,
        table: Table,
        index: Index,
        vectorizer: Vectorizer,
        visibility: MemoryFilter,
        now: datetime,
    ) -> None:
        self.table = table
        self.index = index
        self.visibility = visibility
        """The memories that the caller can read, live or not."""
        self.now = now.astimezone(UTC)
        self._read_at = now  # a returned memory prints its dates in this time zone
        self._vectorizer = vectorizer

    def get_memory(self, reference: str | Memory) -> Memory:
        return resolve_id(self.table, self.visibility, self._read_at, reference)

    def add_drafts(self, drafts: Sequence[Draft]) -> list[Memory]:
        """Deduplicate and store `drafts`, record supersessions, and return the memory for each."""
        live = self._find_live_duplicates(drafts)
        keyed = [draft.memory for draft in drafts if draft.memory.key is not None]
        holders = self._find_memories_by_key(keyed, "reversed") | self._find_memories_by_key(
            keyed, "active"
        )
        new_drafts: list[Draft] = []
        results = []
        events = []
        self._order_turns(drafts)
        for draft in drafts:
            _inherit_shared(draft, holders)
            memory = draft.memory
            identity = get_identity(memory)
            if identity is not None and identity in live:
                memory = self._merge_duplicate(live[identity], memory, new_drafts)
                live[identity] = memory
            else:
                new_drafts.append(draft)
                if identity is not None and not memory.expired:
                    live[identity] = memory
            results.append(memory)
            if memory.key is not None or draft.supersedes is not None:
                for old, new in self._find_supersessions(memory, draft, holders):
                    superseded_at = min(max(new.created_at, old.created_at), self.now)
                    events.append(Event(old.id, "superseded", superseded_at, new.id))
                    if (duplicate := live.get(get_identity(old))) and duplicate.id == old.id:
                        del live[get_identity(old)]
        self.insert_memories(new_drafts)
        self.record_events(events)
        superseded_ids = {event.memory_id for event in events}
        for key in {
            _get_scoped_key(d.memory)
            for d in new_drafts
            if d.memory.key and d.memory.id in superseded_ids
        }:
            self._link_key_versions(key)
        return [replace(m, status="superseded") if m.id in superseded_ids else m for m in results]

    def insert_memories(self, drafts: Sequence[Draft]) -> None:
        """Store `drafts` unchanged, with no deduplication or supersession."""
        self._validate_vectors(drafts)
        state = self.table.state
        if not state.size:
            state.analyzer_version = ANALYZER_VERSION
        last_turn_slots: dict[tuple[str, str | None], int] = {}
        for start in range(0, len(drafts), _BATCH_SIZE):
            entries = []
            batch = drafts[start : start + _BATCH_SIZE]
            for draft in batch:
                memory = draft.memory
                vectors = draft.vectors
                previous_slot = None
                passage_count = len(split_passages(memory.content) if vectors is None else vectors)
                if memory.session is not None:
                    conversation = memory.session, memory.agent
                    previous_slot = last_turn_slots.get(conversation)
                    if previous_slot is None:
                        previous_slot = self.table.get_last_turn_slot(*conversation)
                    last_turn_slots[conversation] = state.size
                slot_range = SlotRange(state.size, passage_count, vectors is not None)
                entries.append(
                    build_index_entry(
                        memory, slot_range, previous_slot, vectors, state.analyzer_version
                    )
                )
                state.size += passage_count
            self.table.insert([draft.memory for draft in batch], [e.slot_range for e in entries])
            self.index.append(entries)

    def record_events(self, events: Sequence[Event]) -> None:
        """Add `events`, each dated no earlier than its memory's latest event."""
        if events:
            past_events = self.table.get_events({event.memory_id for event in events})
            latest = {event.memory_id: event.at for event in past_events}
            self.table.add_events(
                [replace(e, at=max(e.at, latest.get(e.memory_id, e.at))) for e in events]
            )

    def update_memory(
        self, memory: Memory, changes: Mapping[str, Any], content_draft: Draft | None = None
    ) -> Memory:
        """Apply `changes` to `memory`. With `content_draft`, the old content becomes a version."""
        self._record_change_times(memory, changes)
        updated = replace(memory.with_fields(changes), updated_at=self.now)
        if memory.shared and not updated.shared:  # its earlier versions become private too
            memory = replace(memory, shared=False)
            for version in get_with_predecessors(
                self.table, self.visibility, self.now, [memory.id]
            ):
                if version.agent == memory.agent:
                    self.table.replace(version.id, replace(version, shared=False))
        if content_draft is None:
            self.overwrite_memory(memory, updated)
            return updated
        updated = replace(updated, edited_at=self.now)
        earlier = replace(memory, id=generate_id(), pinned=False)
        past_events = [
            replace(event, memory_id=earlier.id) for event in self.table.get_events([memory.id])
        ]
        if content_draft.vectors is None and self.table.state.model is None:
            # The caller supplied the vector, so no embedder can compute another.
            content_draft = replace(content_draft, vectors=self._get_vectors(memory))
        self.table.delete_links([memory.id])  # they were judged on the earlier text
        self.table.replace(memory.id, earlier)
        self.insert_memories([replace(content_draft, memory=updated)])
        self.table.add_events(past_events)
        self.table.set_has_events([memory.id])
        self.record_events(
            [Event(earlier.id, "superseded", self.now, memory.id, reason=EDIT_REASON)]
        )
        return updated

    def overwrite_memory(self, old: Memory, new: Memory) -> None:
        """Write `new` into the row of `old`, which must have the same content."""
        self.table.replace(old.id, new)
        if _get_indexed_fields(old) != _get_indexed_fields(new):
            self._reindex_memory(new)
        elif (get_title(old), get_field_text(old)) != (get_title(new), get_field_text(new)):
            [slot_range] = self.table.get_slot_ranges([new.id]).values()
            version = self.table.state.analyzer_version
            self.index.replace_terms(build_index_entry(new, slot_range, analyzer_version=version))

    def set_status(self, memory: Memory, kind: EventKind, reason: str | None = None) -> Memory:
        """Record an event of `kind` for `memory`. A restored memory supersedes its key holder."""
        status = STATUS_BY_EVENT_KIND[kind]
        if memory.status == status:
            return memory
        events = [Event(memory.id, kind, self.now, reason=reason)]
        if status == "active" and (
            holder := self._find_memories_by_key([memory], status).get(_get_scoped_key(memory))
        ):
            events.append(Event(holder.id, "superseded", self.now, memory.id))
        self.record_events(events)
        return replace(memory, status=status)

    def restore_memory(self, memory: Memory, *, replace_successor: bool) -> Memory:
        """Make `memory` active. With `replace_successor`, it supersedes its live successor.

        An earlier text of an edited memory always does, since a memory has one text at a time.
        """
        successor, is_edit = self._find_live_successor(memory)
        if memory.status != "active":  # it was not among the candidates of earlier searches
            self.table.delete_records(LINK_SCAN_KIND)
        memory = self.set_status(memory, "restored")
        if successor is None or not (replace_successor or is_edit):
            return memory
        if self.get_memory(successor.id).status == "active":  # unless their key has superseded it
            _validate_successor_visibility(successor, memory)
            reason = EDIT_REASON if is_edit else None
            self.record_events(
                [Event(successor.id, "superseded", self.now, memory.id, reason=reason)]
            )
        if successor.pinned and not memory.pinned:
            memory = self.update_memory(memory, {"pinned": True})
        return memory

    def supersede_memory(self, memory: Memory, successor: Memory, reason: str | None) -> Memory:
        """Record that the stored `successor` supersedes `memory` for `reason`. Return `memory`."""
        if memory.id == successor.id:
            raise InvalidInput(f"Memory {memory.short_id} cannot supersede itself.")
        if successor.status != "active" or successor.expired:
            state = "expired" if successor.expired else successor.status
            raise InvalidInput(
                f"The successor {successor.short_id} is not live: it is {state}. Pass a live one."
            )
        draft = Draft(successor, supersedes=memory.id)
        if self._find_supersessions(successor, draft, {}):
            self.record_events(
                [Event(memory.id, "superseded", self.now, successor.id, reason=reason)]
            )
        return replace(memory, status="superseded")

    def delete_memories(self, ids: Collection[str]) -> list[Memory]:
        """Delete the memories `ids` and their predecessors, with index entries, and return them."""
        to_delete = get_with_predecessors(self.table, self.visibility, self.now, ids)
        slot_ranges = self.table.get_slot_ranges([memory.id for memory in to_delete])
        self.index.delete(slot_ranges.values())
        self.table.delete(slot_ranges)
        return to_delete

    def _find_live_successor(self, memory: Memory) -> tuple[Memory | None, bool]:
        """Return the active memory that has replaced `memory`, and whether only edits led to it."""
        visited = {memory.id}
        is_edit = True
        while memory.status == "superseded":
            events = self.table.get_events([memory.id])
            last = [event for event in events if event.anchor not in self.visibility.hidden][-1]
            is_edit &= last.reason == EDIT_REASON
            successor_ids = {last.successor_id or memory.id} - visited
            successors = get_by_ids(self.table, self.visibility, self.now, successor_ids)
            if not successors:
                break
            [memory] = successors
            visited.add(memory.id)
            if memory.status == "active":
                return memory, is_edit
        return None, False

    def _order_turns(self, drafts: Sequence[Draft]) -> None:
        """Date each undated turn no earlier than its session's last: the clock can go back."""
        last_times: dict[str, datetime] = {}
        for draft in drafts:
            session = draft.memory.session
            if session is None or "created_at" not in draft.omitted:
                continue
            if session not in last_times:
                last_times[session] = (
                    self.table.get_last_turn_time(session) or draft.memory.created_at
                )
            if draft.memory.created_at < last_times[session]:
                draft.memory = replace(draft.memory, created_at=last_times[session])

    def _link_key_versions(self, key: _ScopedKey) -> None:
        """Supersede each version of `key` when the next was created, in any insertion order."""
        found = self.table.select(self.visibility.where("key", "eq", key[2]), self.now, "oldest")
        chain = [memory for memory in found if _get_scoped_key(memory) == key]
        end_times = {
            e.memory_id: e.at for e in reversed(self.table.get_events([m.id for m in chain]))
        }
        self.table.add_events(
            [
                Event(old.id, "superseded", new.created_at, new.id)
                for old, new in pairwise(chain)
                if old.status == "superseded"
                and old.created_at < new.created_at < end_times[old.id]
            ]
        )

    def _reindex_memory(self, memory: Memory) -> None:
        """Move `memory` to new slots, because its indexed fields have changed."""
        vectors = self._get_vectors(memory)
        self.index.delete(self.table.get_slot_ranges([memory.id]).values())
        self.table.delete_rows([memory.id])
        self.insert_memories([Draft(memory, vectors)])
        self.table.set_has_events([memory.id])

    def _get_vectors(self, memory: Memory) -> Array | None:
        [slot_range] = self.table.get_slot_ranges([memory.id]).values()
        return self.index.get_vectors([slot_range]).get(slot_range.slot)

    def _record_change_times(self, memory: Memory, changes: Mapping[str, Any]) -> None:
        """Record when each field changed, so that two copies can be merged field by field."""
        changed = changes.keys() - {"content", "redactions"}
        change_times = {
            name: to_micros(self.now) for name in changed if changes[name] != getattr(memory, name)
        }
        if change_times:
            earlier = self.table.get_records(CHANGES_KIND, [memory.id]).get(memory.id, {})
            self.table.put_records(CHANGES_KIND, {memory.id: earlier | change_times})

    def _validate_vectors(self, drafts: Sequence[Draft]) -> None:
        state = self.table.state
        sources = {
            (draft.embedder is not None, draft.vectors.shape[1]): draft.embedder
            for draft in drafts
            if draft.vectors is not None
        }
        for (_, dimensions), embedder in sorted(sources.items(), reverse=True):
            if embedder is not None:
                self._vectorizer.models.record_model(state, embedder, dimensions)
            else:
                validate_dimensions(state, dimensions)
                state.dimensions = dimensions

    def _find_live_duplicates(self, drafts: Sequence[Draft]) -> dict[Any, Memory]:
        if not self.table.state.size:
            return {}
        live = self.visibility._replace(live=True)
        found = self.table.find_by_fingerprint(
            live, self._read_at, (draft.memory for draft in drafts)
        )
        return {get_identity(memory): memory for memory in found}

    def _merge_duplicate(
        self, existing: Memory, duplicate: Memory, new_drafts: Sequence[Draft]
    ) -> Memory:
        """Update `existing` with what `duplicate` adds, as `merge_duplicate_fields` defines it."""
        merged_fields = merge_duplicate_fields(existing, duplicate)
        validate_fields({"files": merged_fields["files"]})
        if any(getattr(existing, name) != value for name, value in merged_fields.items()):
            existing = self.update_memory(existing, merged_fields)
            for draft in new_drafts:  # `existing` may be earlier in the same batch
                if draft.memory.id == existing.id:
                    draft.memory = existing
        return replace(existing, redactions=duplicate.redactions)

    def _find_memories_by_key(
        self, memories: Sequence[Memory], status: str
    ) -> dict[_ScopedKey, Memory]:
        keys = tuple({memory.key for memory in memories if memory.key is not None})
        if not keys:
            return {}
        keyed = self.visibility.where("key", "in", keys).where("status", "eq", status)
        return {_get_scoped_key(memory): memory for memory in self.table.select(keyed, self.now)}

    def _find_supersessions(
        self, memory: Memory, draft: Draft, holders: dict[_ScopedKey, Memory]
    ) -> list[tuple[Memory, Memory]]:
        """Return the (predecessor, successor) pairs from storing `draft` as `memory`."""
        pairs = []
        target = None if draft.supersedes is None else self.get_memory(draft.supersedes)
        if target is not None and target.id != memory.id:
            _validate_successor_visibility(target, memory)
            if target.status != "superseded":
                pairs.append((target, memory))
                if holders.get(_get_scoped_key(target)) == target:
                    del holders[_get_scoped_key(target)]
            elif self.table.get_events([target.id])[-1].successor_id != memory.id:
                raise InvalidInput(
                    f"Memory {target.short_id} was already superseded. "
                    "Supersede the last version in its history."
                )
        if memory.key is not None:
            holder = holders.setdefault(_get_scoped_key(memory), memory)
            is_backdated = "created_at" not in draft.omitted and memory.created_at < self.now
            if is_backdated and holder.status == "active" and memory.created_at < holder.created_at:
                pairs.append((memory, holder))
            elif holder.id != memory.id:
                pairs.append((holder, memory))
                holders[_get_scoped_key(memory)] = memory
        return pairs


def merge_duplicate_fields(first: Memory, second: Memory) -> dict[str, Any]:
    """Return the OR of `pinned` and `shared`, the later `expires_at`, and all `files`."""
    expires_at = None
    if first.expires_at and second.expires_at:
        expires_at = max(first.expires_at, second.expires_at)
    return {
        "pinned": first.pinned or second.pinned,
        "shared": first.shared or second.shared,
        "expires_at": expires_at,
        "files": tuple(dict.fromkeys(first.files + second.files)),
    }


def _validate_successor_visibility(memory: Memory, successor: Memory) -> None:
    if memory.shared and not successor.shared and memory.agent != successor.agent:
        raise InvalidInput(
            f"Memory {memory.short_id} is shared, so its successor cannot have shared=False. "
            "Omit shared, or set it to true."
        )


def _inherit_shared(draft: Draft, holders: Mapping[_ScopedKey, Memory]) -> None:
    """Share a key's new value if the previous one is shared, or other agents would see neither."""
    memory = draft.memory
    if memory.key is not None and not memory.shared and "shared" in draft.omitted:
        holder = holders.get(_get_scoped_key(memory))
        if holder is not None and holder.shared:
            draft.memory = replace(memory, shared=True)


def _get_indexed_fields(memory: Memory) -> object:
    """Return the fields, other than content, from which immutable ranking features derive."""
    turn = memory.session and (memory.session, memory.agent, memory.role)
    return memory.type in RAW_TYPES, memory.created_at, memory.author, turn


def _get_scoped_key(memory: Memory) -> _ScopedKey:
    return memory.agent, memory.author, memory.key
