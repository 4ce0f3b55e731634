"""Keeping the notes in Claude Code's memory directory in step with the store."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from salience.core.scope import Scope
from salience.git.store_locator import compute_digest
from salience.models.capture import TRANSCRIPT_RECORD_KIND
from salience.models.memory import CAPTURE_TAG, CAPTURED_NOTE_CLIENT
from salience.transfer.capture.discovery import is_own_file

if TYPE_CHECKING:
    from salience.transfer.formats.source import SourceRecord


def sync_memory_directory(scope: Scope, directory: Path) -> int:
    """Import `directory` into `scope` if it has changed. Return the number of changed notes."""
    versions = _read_file_versions(directory)
    record_name = compute_digest(str(directory))
    state = {"version": compute_digest(repr(versions))}
    with scope.read() as table:
        saved_state = table.get_records(TRANSCRIPT_RECORD_KIND, [record_name]).get(record_name)
    if saved_state == state or not (saved_state or versions):
        return 0
    from salience.transfer.formats.reader import read_sources
    from salience.transfer.importer import import_sources

    sources = [source for path in versions for source in read_sources(path)]
    for source in sources:
        source.records = _mark_as_captured(source.records)
    report = import_sources(scope, sources, directory=directory.resolve(), embed_timeout=0)
    with scope.backend.write(scope.namespace) as table:
        table.put_records(TRANSCRIPT_RECORD_KIND, {record_name: state})
    return report.added + report.updated + len(report.retired)


def _read_file_versions(directory: Path) -> dict[Path, tuple[int, int]]:
    versions = {}
    for path in sorted(directory.rglob("*.md")):
        with suppress(FileNotFoundError):  # the agent may be deleting it
            status = path.lstat()  # a link may lead to any of the user's files
            if is_own_file(status):
                versions[path] = status.st_mtime_ns, status.st_size
    return versions


def _mark_as_captured(records: Iterable[SourceRecord]) -> Iterator[SourceRecord]:
    for record in records:
        tags = {**record.fields.get("tags", {}), CAPTURE_TAG: CAPTURED_NOTE_CLIENT}
        yield replace(record, fields=record.fields | {"tags": tags, "role": "assistant"})
