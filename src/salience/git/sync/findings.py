"""Findings: the memories that are derived from files: debt, conventions, ADRs and shared memories.

A finding is anchored at the commit that introduced it. The event that retires it is anchored at
the commit where it was first missing. Each worktree therefore sees the findings of its own code.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from salience.core.drafts import Draft
from salience.git.code.blame import Origin
from salience.git.sync.mined_memories import (
    create_mined_draft,
    derive_id,
    fetch_memories,
    inherit_user_changes,
)
from salience.git.sync_state import LogEntry, SyncRecords
from salience.models.memory import DIGEST_KEY, EDIT_REASON, Event, EventKind, Memory

if TYPE_CHECKING:
    from salience.core.writer import Writer
    from salience.storage.table import Table

_MAX_IDS_PER_DIGEST = 8


class Finding(NamedTuple):
    """A fact about the code. `digest` identifies its content, and is the same on every branch."""

    digest: str
    origin: Origin
    fields: Mapping[str, Any]
    path: str = ""
    """Distinguishes findings that have the same content."""
    retirement: EventKind | None = None
    """The event to add for a finding that declares itself obsolete."""

    @property
    def id(self) -> str:
        return derive_id(self.digest, self.origin.commit, self.path)


def get_active_findings(
    table: Table, memories: Iterable[Memory], hidden: Container[str]
) -> list[Memory]:
    """Return the `memories` that were in the code at the last scan, even if the user retired them.

    Events anchored in `hidden` are ignored. Memories that the user changed come first, so that
    deduplication keeps them.
    """
    findings = [memory for memory in memories if memory.anchor and DIGEST_KEY in memory.metadata]
    anchors = {memory.id: memory.anchor for memory in findings}
    old_version_ids = set()
    is_retired = {}
    for event in table.get_events(anchors):
        if event.anchor is None:
            if event.reason == EDIT_REASON:
                old_version_ids.add(event.memory_id)
        elif event.anchor != anchors[event.memory_id] and event.anchor not in hidden:
            is_retired[event.memory_id] = event.kind != "restored"
    active = [
        memory
        for memory in findings
        if memory.id not in old_version_ids and not is_retired.get(memory.id)
    ]
    return sorted(active, key=lambda memory: (memory.updated_at is None, memory.status == "active"))


class FindingWriter:
    """Changes findings in the transaction of `writer`, as of the commit `head`."""

    def __init__(self, writer: Writer, head: Origin) -> None:
        self._writer = writer
        self._head = head
        self._records = SyncRecords(writer.table)
        self._changed_anchors: set[str] = set()

    def add_findings(self, findings: Sequence[Finding]) -> dict[str, Memory]:
        """Store `findings`, except those that the user deleted. Return the memories by digest."""
        writer = self._writer
        digests = {finding.digest for finding in findings}
        ids_by_digest: dict[str, list[str]] = self._records.get("finding", digests)
        new_ids = [finding.id for finding in findings]
        recorded_ids = (id for ids in ids_by_digest.values() for id in ids)
        existing = fetch_memories(writer, {*new_ids, *recorded_ids})
        deleted_digests = {
            digest for digest, ids in ids_by_digest.items() if not existing.keys() >= set(ids)
        }
        # An imported finding has no record until it is mined, so only a tombstone identifies it.
        forgotten_ids = writer.table.find_erased_ids(set(new_ids) - existing.keys())
        drafts: dict[str, Draft] = {}
        events = []
        added = {}
        for id, finding in zip(new_ids, findings, strict=True):
            if finding.digest in deleted_digests or id in forgotten_ids:
                continue
            draft = self._create_draft(id, finding)
            if id in existing:
                self._restore_finding(existing[id], draft.memory, finding)
            else:
                earlier_ids = ids_by_digest.get(finding.digest, ())
                predecessors = [
                    existing[earlier_id]
                    for earlier_id in earlier_ids
                    if earlier_id in existing
                    and self._is_rewritten(existing[earlier_id], draft.memory)
                ]
                if predecessors:
                    events += inherit_user_changes(writer, draft, predecessors[-1])
                origin = finding.origin
                if finding.retirement:
                    events.append(Event(id, finding.retirement, origin.date, anchor=origin.commit))
                drafts[id] = draft
                ids_by_digest[finding.digest] = [*earlier_ids, id][-_MAX_IDS_PER_DIGEST:]
                self._changed_anchors.add(origin.commit)
            added[finding.digest] = draft.memory
        writer.insert_memories(list(drafts.values()))
        if events:
            writer.table.add_events(events)
        self._records.put("finding", ids_by_digest)
        return added

    def replace_findings(
        self, memories: Sequence[Memory], findings: Mapping[str, Finding], topic_key: str
    ) -> list[Memory]:
        """Make the stored `memories` match `findings`, by digest, and return those it adds.

        A memory that is no longer found is superseded by the new one, if any, that has the same
        metadata value for `topic_key`.
        """
        new_findings = dict(findings)
        obsolete = []
        for memory in memories:
            finding = new_findings.pop(memory.metadata[DIGEST_KEY], None)
            if finding:
                self.update_finding(memory, memory.files, finding.fields["metadata"])
            else:
                obsolete.append(memory)
        added = list(self.add_findings(list(new_findings.values())).values())
        successors = {memory.metadata[topic_key]: memory for memory in added}
        for memory in obsolete:
            self.retire_finding(memory, successors.get(memory.metadata.get(topic_key)))
        return added

    def update_finding(
        self, memory: Memory, files: Sequence[str], metadata: Mapping[str, Any]
    ) -> None:
        """Set the `files` of `memory` and merge in `metadata`, without marking it as updated."""
        updated = replace(memory, files=tuple(files), metadata={**memory.metadata, **metadata})
        if updated != memory:
            self._writer.overwrite_memory(memory, updated)

    def retire_finding(self, memory: Memory, successor: Memory | None = None) -> None:
        """Mark `memory` as resolved, or as superseded by `successor`, which inherits its pin."""
        if successor is None:
            self._add_event(memory, "resolved")
            return
        self._add_event(memory, "superseded", successor.id)
        if memory.pinned:
            [stored_successor] = fetch_memories(self._writer, [successor.id]).values()
            self._writer.update_memory(stored_successor, {"pinned": True})

    def append_log(self) -> None:
        """Log the commits whose findings changed, so that other worktrees rescan them."""
        if self._changed_anchors:
            self._records.append_log(LogEntry([], sorted(self._changed_anchors)))

    def _create_draft(self, memory_id: str, finding: Finding) -> Draft:
        metadata = {**finding.fields["metadata"], DIGEST_KEY: finding.digest}
        return create_mined_draft(
            self._writer.table.state.name,
            memory_id,
            finding.origin.commit,
            finding.origin.date,
            {**finding.fields, "metadata": metadata},
        )

    def _is_rewritten(self, old: Memory, new: Memory) -> bool:
        is_unreachable = old.anchor is None or old.anchor in self._writer.visibility.hidden
        return is_unreachable and (old.type != "debt" or old.files == new.files)

    def _restore_finding(self, stored: Memory, current: Memory, finding: Finding) -> None:
        """Update a `stored` memory that was retired in error, or was moved on another branch."""
        self.update_finding(stored, current.files, current.metadata)
        hidden = self._writer.visibility.hidden
        events = [
            event
            for event in self._writer.table.get_events([stored.id])
            if event.anchor not in hidden
        ]
        is_retired = bool(events) and events[-1].kind != "restored"
        is_retired_by_user = any(
            event.anchor is None and event.kind != "restored" for event in events
        )
        if is_retired and not is_retired_by_user and not finding.retirement:
            self._add_event(stored, "restored")

    def _add_event(self, memory: Memory, kind: EventKind, successor_id: str | None = None) -> None:
        event_time = max(self._head.date, memory.created_at)
        event = Event(memory.id, kind, event_time, successor_id, self._head.commit)
        self._writer.record_events([event])
        self._changed_anchors.add(self._head.commit)
