"""Keep imported memories consistent with their sources.

A manifest lists the memories that a file had when it was last imported. The next import supersedes
those that changed, retires those that were removed, and restores those that have returned.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched, chain, islice
from pathlib import Path
from typing import NamedTuple

from salience.core.lookup import get_by_ids
from salience.core.writer import Writer
from salience.models.filters import parse_filters
from salience.models.memory import Event, Memory
from salience.transfer.formats.source import Source
from salience.transfer.records import ImportRecord, derive_id
from salience.transfer.spool import BATCH_SIZE

_MANIFESTS_KIND = "sources"
_EXTERNAL_IDS_KIND = "external_ids"
_CHANGED_REASON = "changed in its source"
_REMOVED_REASON = "removed from its source"
_EXPORTED_REASON = "a later export has another version"
_MIN_SIMILARITY = 0.5
_MAX_COMPARED_MEMORIES = 1000  # comparison is quadratic; it only decides what a history shows


class _Manifest(NamedTuple):
    path: Path
    ids: list[str]


class _Version(NamedTuple):
    id: str
    updated_at: str


@dataclass(slots=True)
class _TrackedFile:
    source: Source
    path: Path
    previous_ids: set[str]
    ids: list[str] = field(default_factory=list)
    added_ids: list[str] = field(default_factory=list)
    """The ids that this import created, if there are `previous_ids` that they could replace."""


class SourceChanges(NamedTuple):
    """What `SourceTracker.finish` changed."""

    replaced_count: int
    """The number of added memories that are new versions of existing ones."""
    restored_count: int
    retired_ids: list[str]


class SourceTracker:
    """Tracks the `sources` of one import. Create it before `writer` adds any of their records.

    A tracked file below `directory` that no longer exists counts as an empty source.
    """

    def __init__(self, writer: Writer, sources: Sequence[Source], directory: Path | None) -> None:
        self._writer = writer
        self._table = writer.table
        self._agent = writer.visibility.agent
        self._was_empty = not self._table.state.size
        self._replaced_ids: set[str] = set()
        self._latest_version_ids: set[str] = set()
        self._restored_count = 0
        self._manifests = {
            name: _Manifest(Path.from_uri(value["uri"]), value["ids"].split())
            for name, value in self._table.get_records(_MANIFESTS_KIND).items()
            if value["agent"] == self._agent
        }
        self._tracked_ids = {id for manifest in self._manifests.values() for id in manifest.ids}
        deleted_sources = [
            Source(str(path), path, document_text="")
            for path, _ in self._manifests.values()
            if directory and path.is_relative_to(directory) and not os.path.lexists(path)
        ]
        self._files = {
            index: _TrackedFile(source, source.path, self._find_previous_ids(source, source.path))
            for index, source in enumerate([*sources, *deleted_sources])
            if source.path
        }

    def track_records(self, records: Sequence[ImportRecord]) -> None:
        """Register the external `records` after they are written."""
        self._supersede_by_external_id(records)
        for record in records:
            file = self._files.get(record.source_index)
            id = record.local_id
            # Turns are a log, which may be truncated without becoming untrue.
            if file is None or id is None or record.memory.session is not None:
                continue
            # An identical memory that someone wrote by hand does not belong to the file.
            if id == record.memory.id or id in self._tracked_ids:
                file.ids.append(id)
            if file.previous_ids and record.is_added:
                file.added_ids.append(id)

    def finish(self) -> SourceChanges:
        """Apply the differences between each file and its manifest, and save the new manifests."""
        removed_ids: set[str] = set()
        for file in self._files.values():
            if file.source.is_partial:
                file.ids += file.previous_ids.difference(file.ids)
            elif _is_new_version(file):
                removed_ids |= file.previous_ids.difference(file.ids)
        self._save_manifests()
        for path, ids in self._manifests.values() if removed_ids else ():
            if os.path.lexists(path):  # another file may still have the same record
                removed_ids.difference_update(ids)
        removed_ids -= self._latest_version_ids
        retired_ids = self._retire_memories(removed_ids)
        for file in () if self._was_empty else self._files.values():
            self._restore_memories(file.ids, (_CHANGED_REASON, _REMOVED_REASON), removed_ids)
        return SourceChanges(len(self._replaced_ids), self._restored_count, retired_ids)

    # Manifests

    def _find_previous_ids(self, source: Source, path: Path) -> set[str]:
        """Return the ids that the file at `path` had, even if its import left no manifest."""
        manifest = self._manifests.get(self._get_manifest_name(path))
        if manifest:
            return set(manifest.ids)
        if self._was_empty or source.document_text is None:
            return set()
        conditions = parse_filters({"metadata": {"source": path.name}, "role": "system"})
        same_name = self._writer.visibility._replace(conditions=conditions)
        text = " ".join(source.document_text.split())
        return {
            memory.id
            for memory in self._table.select(same_name, self._writer.now)
            if memory.id not in self._tracked_ids and _is_excerpt(memory.content, text)
        }

    def _save_manifests(self) -> None:
        values = {}
        for file in self._files.values():
            name = self._get_manifest_name(file.path)
            self._manifests[name] = _Manifest(file.path, file.ids)
            uri = file.path.as_uri()
            values[name] = {"uri": uri, "agent": self._agent, "ids": " ".join(file.ids)}
        self._table.delete_records(_MANIFESTS_KIND, values)
        self._table.put_records(_MANIFESTS_KIND, {n: v for n, v in values.items() if v["ids"]})

    def _get_manifest_name(self, path: Path) -> str:
        return derive_id(self._agent, path.as_uri())

    # Status changes

    def _retire_memories(self, ids: Collection[str]) -> list[str]:
        """Supersede or reverse the memories `ids`, and return the ids that were reversed."""
        if not ids:
            return []
        added_ids = [id for file in self._files.values() for id in file.added_ids]
        added = list(self._iter_memories(added_ids[:_MAX_COMPARED_MEMORIES]))
        # A correction made in the store outlives the line that it corrected.
        removed = (memory for memory in self._iter_memories(ids) if memory.edited_at is None)
        compared = list(islice(removed, _MAX_COMPARED_MEMORIES))
        successors = _match_successors(compared, added)
        self._replaced_ids.update(memory.id for memory in successors.values())
        retired_ids = []
        for memory in chain(compared, removed):
            if memory.id in successors:
                self._supersede_memory(memory, successors[memory.id], _CHANGED_REASON)
            elif memory.status == "active":
                retired_ids.append(memory.id)
        self._writer.record_events(
            [Event(id, "reversed", self._writer.now, reason=_REMOVED_REASON) for id in retired_ids]
        )
        return retired_ids

    def _supersede_memory(self, old: Memory, new: Memory, reason: str) -> None:
        """Make `new` the next version of `old`, and keep what a user has decided about `old`."""
        if old.status == "active":
            event = Event(old.id, "superseded", self._writer.now, new.id, reason=reason)
            self._writer.record_events([event])
            # A data file has its own column for this, but a document cannot express a pin.
            if old.pinned and not new.pinned and "source" in new.metadata:
                self._writer.update_memory(new, {"pinned": True})
        elif _get_statement(old) == _get_statement(new) and old.metadata == new.metadata:
            self._writer.set_status(new, "reversed", f"it repeats {old.short_id}")

    def _restore_memories(
        self, ids: Iterable[str], reasons: Collection[str], removed_ids: Collection[str] = ()
    ) -> None:
        """Restore those of `ids` that were retired for one of `reasons`, or by `removed_ids`."""
        for batch in batched(ids, BATCH_SIZE, strict=False):
            last_events = {event.memory_id: event for event in self._table.get_events(batch)}
            for memory in self._iter_memories(last_events):
                event = last_events[memory.id]
                if event.reason in reasons or event.successor_id in removed_ids:
                    self._writer.set_status(memory, "restored", "returned to its source")
                    self._restored_count += 1

    def _supersede_by_external_id(self, records: Sequence[ImportRecord]) -> None:
        """Keep only the latest version of each of `records` active, whichever file it was in."""
        entries = []
        for record in records:
            if record.external_id and record.local_id:
                name = derive_id(
                    record.memory.agent, record.memory.author, record.external_id.value
                )
                version = _Version(record.local_id, record.external_id.updated_at)
                entries.append((name, version, record.is_added))
        if not entries:
            return
        values = self._table.get_records(_EXTERNAL_IDS_KIND, [name for name, _, _ in entries])
        latest_versions = {name: _Version(*value) for name, value in values.items()}
        for name, incoming, is_added in entries:
            stored = latest_versions.setdefault(name, incoming)
            if stored.id == incoming.id:
                continue
            old, new = sorted([stored, incoming], key=lambda version: version.updated_at)
            latest_versions[name] = new
            self._latest_version_ids.add(new.id)
            if new is incoming:
                self._restore_memories([new.id], [_EXPORTED_REASON])
            memories = {memory.id: memory for memory in self._iter_memories([old.id, new.id])}
            if len(memories) == 2 and memories[old.id].status == "active":
                self._supersede_memory(memories[old.id], memories[new.id], _EXPORTED_REASON)
                if is_added:
                    self._replaced_ids.add(incoming.id)
        self._table.put_records(_EXTERNAL_IDS_KIND, latest_versions)

    def _iter_memories(self, ids: Iterable[str]) -> Iterator[Memory]:
        """Yield the memories among `ids` that the importing agent may change."""
        for batch in batched(ids, BATCH_SIZE, strict=False):
            memories = get_by_ids(self._table, self._writer.visibility, self._writer.now, batch)
            yield from (memory for memory in memories if self._agent in (None, memory.agent))


def _is_new_version(file: _TrackedFile) -> bool:
    """Return False for a data file with all new records, whose name was reused for a new batch."""
    return file.source.document_text is not None or not file.previous_ids.isdisjoint(file.ids)


def _is_excerpt(content: str, text: str) -> bool:
    """Return whether each heading of `content`, and its statement, occurs in `text`."""
    return all(part in text for part in re.split(r": | > ", " ".join(content.split())))


def _match_successors(removed: Sequence[Memory], added: Sequence[Memory]) -> dict[str, Memory]:
    """Map the ids of `removed` to the most similar of `added`, each of which is used once."""
    added_statements = [_get_statement(memory) for memory in added]
    added_words = [_get_words(statement) for statement in added_statements]
    candidates = []
    for old in removed:
        old_statement = _get_statement(old)
        old_words = _get_words(old_statement)
        for index, new_words in enumerate(added_words):
            similarity = 2 * len(old_words & new_words) / (len(old_words) + len(new_words) or 1)
            is_extended = added_statements[index].endswith(old_statement)
            if similarity >= _MIN_SIMILARITY or is_extended:
                candidates.append((-similarity, old.id, index))
    successors: dict[str, Memory] = {}
    used_indexes = set()
    for _, old_id, index in sorted(candidates):
        if old_id not in successors and index not in used_indexes:
            successors[old_id] = added[index]
            used_indexes.add(index)
    return successors


def _get_statement(memory: Memory) -> str:
    """Return the content of `memory` without the headings that precede it."""
    return re.split(r":\s", memory.content, maxsplit=1)[-1]


def _get_words(text: str) -> set[str]:
    # Each character counts as a word in the scripts that are written without spaces.
    return set(re.findall(r"[\u3040-\u9fff]|\w+", text.lower()))
