"""Make the shared memories match their files at HEAD.

Each version of a file is a finding, so it is visible only where its commit is reachable.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from salience.core.lookup import get_versions
from salience.git.code.blame import Origin
from salience.git.history.commits import find_last_change
from salience.git.sharing.reader import read_shared_files
from salience.git.store_locator import compute_digest
from salience.git.sync.context import SyncContext
from salience.git.sync.findings import Finding, FindingWriter
from salience.models.memory import DIGEST_KEY, SHARED_FILE_KEY, Event, Memory
from salience.storage.rows import get_identity
from salience.utils.log import log_warning

if TYPE_CHECKING:
    from salience.core.writer import Writer

_SOURCE_ID_PATTERN = re.compile(r"-([0-9a-z]{8})\.md$")
"""The end of a name that `share` generates: the short id of the memory in its author's store."""


@dataclass
class SharedMemoryPlan:
    """The `findings` at HEAD by digest, and the `stored` memories that were read from files."""

    findings: dict[str, Finding]
    stored: Sequence[Memory]

    def apply_changes(self, writer: Writer, finding_writer: FindingWriter) -> None:
        """Store the changes, and supersede the local memories that a new file replaces."""
        added = finding_writer.replace_findings(self.stored, self.findings, SHARED_FILE_KEY)
        if not added:
            return
        previous_by_path = {memory.shared_file: memory for memory in self.stored}
        duplicates = writer.table.find_by_fingerprint(writer.visibility, writer.now, added)
        for memory in added:
            sources = [other for other in duplicates if get_identity(other) == get_identity(memory)]
            if match := _SOURCE_ID_PATTERN.search(memory.shared_file or ""):
                sources += writer.table.find_by_id_prefix(writer.visibility, writer.now, match[1])
            if previous := previous_by_path.get(memory.shared_file):
                _inherit_local_fields(writer, memory, previous)
                # A local correction of the previous version either is this one, or is older.
                sources += get_versions(writer.table, writer.visibility, writer.now, previous.id)
            for source in {source.id: source for source in sources}.values():
                if source.status == "active" and source.anchor is None and source.is_written_note:
                    _inherit_local_fields(writer, memory, source)
                    event_time = max(memory.created_at, source.content_time)
                    event = Event(
                        source.id, "superseded", event_time, memory.id, memory.anchor, "shared"
                    )
                    writer.record_events([event])


def plan_shared_memories(context: SyncContext, stored: Sequence[Memory]) -> SharedMemoryPlan:
    """Read the files at the HEAD of `context`. `stored` are the memories from the last scan."""
    head = context.head_origin
    files = read_shared_files(context.git, head.commit)
    if not context.is_full:  # A full sync has them in its report.
        for warning in files.warnings:
            log_warning(warning)
    stored_digests = {memory.metadata[DIGEST_KEY] for memory in stored}
    findings: dict[str, Finding] = {}
    for path, fields in files.fields_by_path.items():
        digest = compute_digest(repr(sorted(fields.items())))
        origin = head
        if digest not in stored_digests:
            commit, date = find_last_change(context.git, head.commit, path) or head
            origin = Origin(commit, min(date, context.scope.now()))
        # With the role of a written note, it is ranked, linked and checked for staleness as one.
        note_fields = {**fields, "role": "user", "metadata": {SHARED_FILE_KEY: path}}
        findings.setdefault(digest, Finding(digest, origin, note_fields))
    return SharedMemoryPlan(findings, stored)


def _inherit_local_fields(writer: Writer, memory: Memory, predecessor: Memory) -> None:
    """Copy the fields that a file does not have from `predecessor` to the shared `memory`."""
    stored = writer.get_memory(memory.id)
    updated = replace(
        stored,
        pinned=stored.pinned or predecessor.pinned,
        key=stored.key or predecessor.key,
        metadata={**predecessor.metadata, **stored.metadata},
    )
    if updated != stored:
        writer.overwrite_memory(stored, updated)
