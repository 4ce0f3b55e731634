"""A resumable, verified copy of a whole store into another, on either backend."""

import hashlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import batched, zip_longest
from pathlib import Path
from typing import Any

from salience.core.drafts import Draft
from salience.core.engine import Engine
from salience.core.writer import Writer
from salience.errors import InvalidInput, StoreBusy, StoreError
from salience.git.store_locator import get_local_store_path, locate_store
from salience.models.memory import ProgressCallback
from salience.storage import copy_queries, scan
from salience.storage.backend import PARTIAL_COPY_KIND, Backend
from salience.storage.dialect import Row
from salience.storage.factory import open_backend
from salience.storage.location import Location, is_url
from salience.storage.maintenance import clear_namespace
from salience.storage.rows import encode_memory
from salience.storage.scan import ALL_MEMORIES, iter_batches
from salience.storage.table import Table
from salience.utils.datetimes import get_local_time
from salience.utils.log import log_warning
from salience.utils.passphrases import read_from_keychain, resolve_passphrase, save_in_keychain
from salience.utils.validation import format_value

_MIN_COPY_COSINE = 0.998  # below 1, because each backend quantizes vectors differently
_SETTING_NAMES = ("model", "dimensions", "weights", "chunker_version", "calibration")


@dataclass(frozen=True)
class Migration:
    """The contents of the target after `migrate`."""

    namespaces: int
    memories: int
    copied: int
    """The number of memories that this call copied. Earlier calls copied the rest."""

    def to_json(self) -> dict[str, int]:
        return {"namespaces": self.namespaces, "memories": self.memories, "copied": self.copied}


def migrate(
    source: Location,
    target: Location,
    *,
    passphrase: str | None = None,
    progress: ProgressCallback | None = None,
) -> Migration:
    """Copy every namespace of the store at `source` into the empty store at `target`, and verify.

    If it is interrupted, call it again to resume: until then, `target` cannot be opened.
    `passphrase` applies to whichever of the two is a file. `progress` is called with the number of
    memories completed and the total.
    """
    source = locate_store(source)
    target = locate_store(target)
    passphrase = resolve_passphrase(passphrase)
    if not is_url(source) and not Path(source).expanduser().is_file():
        raise InvalidInput(f"There is no store at {source}. Pass the store to copy as source.")
    if target == ":memory:":
        raise InvalidInput(
            "target cannot be ':memory:', since the copy would be discarded. Pass a path or a URL."
        )
    with _open_with_file_passphrase(source, passphrase) as source_backend:
        if not copy_queries.read_namespace_versions(source_backend):
            raise InvalidInput(
                f"The store at {source_backend.location} is empty. "
                "Pass the store to copy as source."
            )
        source_passphrase = source_backend.passphrase  # it may come from the keychain
        target_passphrase = source_passphrase or passphrase
        with _open_with_file_passphrase(
            target, target_passphrase, is_copy_target=True
        ) as target_backend:
            if source_backend.get_identity() == target_backend.get_identity():
                raise InvalidInput(
                    f"target {target_backend.location} is the same store as source. "
                    "Pass a different target."
                )
            result = _MigrationJob(source_backend, target_backend, progress).run()
    _copy_local_store(source, target, target_passphrase)
    if source_passphrase and is_url(target):
        log_warning("The source is encrypted. In PostgreSQL, the copy is not.")
    return result


def _copy_local_store(source: str, target: str, passphrase: str | None) -> None:
    """Give `target` the captured text of `source`. It stays in the user's data directory."""
    source_path = get_local_store_path(source)
    target_path = get_local_store_path(target)
    if not source_path.exists() or target_path.exists():
        return
    with closing(open_backend(str(source_path), passphrase)) as backend:
        backend.write_backup(target_path, overwrite=False)
    if is_url(target) and passphrase and read_from_keychain(Path(source).expanduser()):
        save_in_keychain(target_path, passphrase)


def _open_with_file_passphrase(
    location: str, passphrase: str | None, *, is_copy_target: bool = False
) -> closing[Backend]:
    passphrase = None if is_url(location) else passphrase
    return closing(open_backend(location, passphrase, is_copy_target=is_copy_target))


class _MigrationJob:
    """One run of `migrate`, between two open backends."""

    def __init__(self, source: Backend, target: Backend, progress: ProgressCallback | None) -> None:
        self._source = source
        self._target = target
        self._progress = progress
        self._target_engine = Engine(target, None, get_local_time)
        self._marker_name = hashlib.sha256(source.location.encode()).hexdigest()
        self._source_versions = copy_queries.read_namespace_versions(source)
        self._memory_count = copy_queries.count_all_memories(source)
        self._copied_count = 0
        self._step_count = 0

    def run(self) -> Migration:
        """Copy and verify each namespace that is not complete yet, then delete the markers."""
        target_namespaces = copy_queries.read_namespace_versions(self._target).keys()
        complete = {namespace for namespace in target_namespaces if self._is_complete(namespace)}
        for namespace in sorted({*self._source_versions, *target_namespaces} - complete):
            self._copy_namespace(namespace)  # this clears one that the source no longer has
        differences = {
            namespace: part
            for namespace in sorted(self._source_versions.keys() - complete)
            if (part := self._find_difference(namespace))
        }
        if copy_queries.read_namespace_versions(self._source) != self._source_versions:
            raise StoreBusy(
                f"The source {self._source.location} was modified during the copy. "
                "Stop its writers and migrate again: only the modified namespaces are recopied."
            )
        if differences:
            namespace, part = next(iter(differences.items()))
            raise StoreError(
                f"The copy failed verification: its {part} differ from the source's in namespace "
                f"{format_value(namespace)}. Run `salience verify` on both stores."
            )
        copy_queries.copy_erased_ids(self._source, self._target)
        copy_queries.delete_all_records(self._target, PARTIAL_COPY_KIND)
        namespace_count = len(self._target.list_namespaces())
        return Migration(namespace_count, self._memory_count, self._copied_count)

    def _is_complete(self, namespace: str) -> bool:
        """Return whether the target's `namespace` is a complete copy, as opposed to a partial one.

        Raise `InvalidInput` if it is neither.
        """
        with self._target.read(namespace) as target:
            if self._read_marker(target, target.state.version):
                return False
        if self._find_difference(namespace):
            raise self._build_not_empty_error(namespace)
        return True

    def _copy_namespace(self, namespace: str) -> None:
        with self._source.read(namespace) as source:
            source_version = [source.state.base, source.state.version]
            with self._target.read(namespace) as target:
                can_resume = self._read_marker(target, target.state.version) == source_version
                resume_offset = target.count(ALL_MEMORIES, get_local_time()) if can_resume else 0
            if not can_resume:
                marked_version = source_version if namespace in self._source_versions else None
                with self._open_writer(namespace, marked_version) as writer:
                    _initialize_target(source, writer)
            self._report_progress(resume_offset)
            ids_with_events = {event.memory_id for event in source.get_events()}
            for drafts in _iter_draft_batches(self._source, source, resume_offset):
                with self._open_writer(namespace, source_version) as writer:
                    writer.insert_memories(drafts)
                    batch_ids = {draft.memory.id for draft in drafts}
                    writer.table.set_has_events(ids_with_events & batch_ids)
                self._copied_count += len(drafts)
                self._report_progress(len(drafts))

    @contextmanager
    def _open_writer(self, namespace: str, source_version: list[int] | None) -> Iterator[Writer]:
        """Write to the target's `namespace`, and mark it as a partial copy of `source_version`."""
        with self._target_engine.open_writer(namespace, ALL_MEMORIES) as writer:
            target = writer.table
            is_partial_copy = self._read_marker(target, target.state.version - 1)
            if not is_partial_copy and copy_queries.has_data(target):
                raise self._build_not_empty_error(namespace)
            copy_queries.mark_partial_copy(target)
            yield writer
            if source_version:
                marker = {"source": source_version, "target": target.state.version}
                target.put_records(PARTIAL_COPY_KIND, {self._marker_name: marker})

    def _read_marker(self, target: Table, expected_version: int) -> list[int] | None:
        """Return the source version in the marker of `target`.

        Return None unless the marker was written at `expected_version`: otherwise another writer
        has modified the namespace since.
        """
        marker = target.get_records(PARTIAL_COPY_KIND).get(self._marker_name)
        return list(marker["source"]) if marker and marker["target"] == expected_version else None

    def _find_difference(self, namespace: str) -> str | None:
        """Return the name of the first part of `namespace` that differs between the stores."""
        with self._source.read(namespace) as source, self._target.read(namespace) as target:
            copied_parts = _read_parts(target)
            for part, value in _read_parts(source).items():
                if value != copied_parts[part]:
                    return part
            for originals, copies in zip_longest(
                _iter_draft_batches(self._source, source),
                _iter_draft_batches(self._target, target),
                fillvalue=list[Draft](),
            ):
                if list(map(_encode_draft, originals)) != list(map(_encode_draft, copies)):
                    return "memories"
                if not all(map(_has_same_vectors, originals, copies, strict=True)):
                    return "vectors"
                self._report_progress(len(originals))
        return None

    def _report_progress(self, step_count: int) -> None:
        self._step_count += step_count
        if self._progress:  # each memory takes two steps: copying and verification
            self._progress(min(self._step_count // 2, self._memory_count), self._memory_count)

    def _build_not_empty_error(self, namespace: str) -> InvalidInput:
        return InvalidInput(
            f"target {self._target.location} contains other data in namespace "
            f"{format_value(namespace)}. "
            "Pass an empty target, or merge with `salience export` and `salience import`."
        )


def _initialize_target(source: Table, writer: Writer) -> None:
    """Clear the namespace of `writer`, and copy what `_read_parts` returns for `source`."""
    parts = _read_parts(source)
    target = writer.table
    clear_namespace(target, writer.index)
    vars(target.state).update(parts["settings"])
    target.put_links(parts["links"])
    target.add_events(parts["events"])
    copy_queries.insert_raw_records(target, parts["records"])


def _iter_draft_batches(backend: Backend, table: Table, offset: int = 0) -> Iterator[list[Draft]]:
    """Yield the memories of `table`, with their vectors, from `offset` on."""
    drafts = _iter_drafts(backend, table, offset)
    return map(list, batched(drafts, scan.BATCH_SIZE, strict=False))


def _iter_drafts(backend: Backend, table: Table, offset: int) -> Iterator[Draft]:
    start_slot = copy_queries.get_slot_at_offset(table, offset)
    if start_slot is None:
        return
    for batch in iter_batches(table, get_local_time(), start_slot):
        vectors = backend.get_index(table).get_vectors(batch)
        for slot_range, memory in batch.items():
            yield Draft(memory, vectors.get(slot_range.slot))


def _read_parts(table: Table) -> dict[str, Any]:
    """Return the data of `table` other than memories."""
    records = copy_queries.read_raw_records(table, excluded_kind=PARTIAL_COPY_KIND)
    return {
        "settings": {name: getattr(table.state, name) for name in _SETTING_NAMES},
        "events": table.get_events(),
        "links": table.get_links(),
        "records": records,
    }


def _encode_draft(draft: Draft) -> Row:
    return *encode_memory(draft.memory), draft.memory.status


def _has_same_vectors(original: Draft, copy: Draft) -> bool:
    if original.vectors is None or copy.vectors is None:
        return original.vectors is copy.vectors
    if original.vectors.shape != copy.vectors.shape:
        return False
    return bool((original.vectors * copy.vectors).sum(axis=1).min() > _MIN_COPY_COSINE)
