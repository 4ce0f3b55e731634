"""Import memories: validate every record, write them atomically, then embed the new ones.

Records pass through in batches, so only their ids stay in memory.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

from salience.core.drafts import create_default_memory
from salience.core.scope import Scope
from salience.core.staging import MIN_STAGED_SLOTS, StagingCopy, run_staged_job
from salience.core.writer import Writer
from salience.embedding.base import UNNAMED_MODEL, supports_model
from salience.errors import InvalidInput, SalienceError, StoreCorrupt
from salience.models.memory import STATUS_BY_EVENT_KIND, ProgressCallback
from salience.search.backfill import backfill_embeddings, parse_time_limit
from salience.search.vectorizer import validate_dimensions
from salience.storage.backend import WRITE_TIMEOUT_SECS
from salience.storage.index import INDEX_CORRUPT_MESSAGE
from salience.storage.location import is_url
from salience.storage.namespace import NamespaceState
from salience.storage.query_builder import MemoryFilter
from salience.storage.table import Table
from salience.transfer.external import ExternalRecordParser, add_external_records
from salience.transfer.files import reject_store_file
from salience.transfer.forgotten import SKIP_REASON_FORGOTTEN, partition_forgotten
from salience.transfer.formats.field_mapping import is_native_record
from salience.transfer.formats.reader import read_sources
from salience.transfer.formats.source import Source, SourceRecord
from salience.transfer.merge import merge_records, resolve_key_conflicts
from salience.transfer.native import parse_native_record
from salience.transfer.records import ImportRecord
from salience.transfer.report import (
    MAX_PREVIEW_CHARS,
    MAX_PREVIEW_RECORDS,
    ImportReport,
    Outcome,
    RecordPreview,
)
from salience.transfer.spool import BATCH_SIZE, RecordSpool
from salience.transfer.tracking import SourceChanges, SourceTracker
from salience.utils.log import log_warning
from salience.utils.validation import format_value

_SKIP_REASON_LOCAL = "it was captured from a session, and this store is on a server"
_SKIP_REASON_PRIVATE = "it is private to another agent"
# Staging copies each namespace. An import that is small beside them holds the write lock instead.
_MAX_STAGING_COST_PER_RECORD = 20
_STAGING_COST_PER_NAMESPACE = 500  # in copied slots


class _DryRunRollback(Exception):
    """Raised to roll back the transaction of a dry run."""


def import_memories(
    scope: Scope,
    source: str | os.PathLike[str] | bytes,
    *,
    format: str | None = None,
    date_order: str | None = None,
    append: bool = False,
    include_forgotten: bool = False,
    all_namespaces: bool = False,
    dry_run: bool = False,
    embed_timeout: float | None = None,
    progress: ProgressCallback | None = None,
) -> ImportReport:
    """Import `source`, a file, a directory of notes or a file's bytes, into `scope` atomically.

    Existing memories are not added again, and an export of another copy of the store is merged.
    Unless `append`, what has changed in a file since its last import is superseded, and what was
    removed is retired. `format` and `date_order` are detected if None. The other options are as
    in `import_sources`.
    """
    if not isinstance(source, str | os.PathLike | bytes):
        raise InvalidInput(f"source must be a path or bytes, not {format_value(source)}.")
    if not isinstance(source, bytes):
        source = Path(source).expanduser()
        reject_store_file(scope, source)
    return import_sources(
        scope,
        read_sources(source, format=format, date_order=date_order, track=not append),
        directory=None if append or isinstance(source, bytes) else Path(os.path.realpath(source)),
        all_namespaces=all_namespaces,
        include_forgotten=include_forgotten,
        dry_run=dry_run,
        embed_timeout=embed_timeout,
        progress=progress,
    )


def import_sources(
    scope: Scope,
    sources: Sequence[Source],
    *,
    directory: Path | None = None,
    all_namespaces: bool = False,
    include_forgotten: bool = False,
    dry_run: bool = False,
    embed_timeout: float | None = None,
    progress: ProgressCallback | None = None,
) -> ImportReport:
    """Import the records of `sources` into `scope` atomically, and track those that have a `path`.

    The memories of tracked files that were deleted from `directory`, a resolved path, are retired.
    `all_namespaces` puts exported memories in the namespaces that their records name. `dry_run`
    reports the outcome without writing, and `progress` is called during embedding. Records that
    were forgotten in the namespace are skipped, unless `include_forgotten`. `embed_timeout` limits
    the seconds of embedding in each namespace, and leaves the rest to a later search or sync.
    """
    embed_secs = parse_time_limit(embed_timeout, "embed_timeout")
    try:
        with ExitStack() as stack:
            job = _ImportJob(scope, sources, directory, all_namespaces, include_forgotten, stack)
            return job.run(dry_run, embed_secs, progress)
    except MemoryError:
        raise InvalidInput(
            "The import does not fit in memory, so nothing was stored. "
            "Split the file, or convert it to JSON Lines or CSV."
        ) from None


def import_records(
    scope: Scope,
    records: Iterable[Mapping[str, Any]],
    *,
    all_namespaces: bool = False,
    include_forgotten: bool = False,
    dry_run: bool = False,
    progress: ProgressCallback | None = None,
) -> ImportReport:
    """Merge `records`, from `export_records`, into `scope` atomically.

    `all_namespaces`, `include_forgotten`, `dry_run` and `progress` are as in `import_sources`.
    """
    sources = [Source("records", records=_number_records(records))]
    return import_sources(
        scope,
        sources,
        all_namespaces=all_namespaces,
        include_forgotten=include_forgotten,
        dry_run=dry_run,
        progress=progress,
    )


def _number_records(records: Iterable[Mapping[str, Any]]) -> Iterator[SourceRecord]:
    for number, record in enumerate(records, 1):
        fields = dict(record) if isinstance(record, Mapping) else {}
        if not is_native_record(fields):
            raise InvalidInput(
                f"Record {number} is not from an export: it must be a mapping with id, content, "
                "createdAt and a list of events. Pass other records to remember_many."
            )
        yield SourceRecord(f"Record {number}", fields, native=True)


@dataclass(slots=True)
class _Target:
    """The validated records for one namespace."""

    state: NamespaceState
    """From a read transaction, so the changes that validation makes to it are not saved."""
    spool: RecordSpool
    ids: set[str] = field(default_factory=set)
    linked_ids: set[str] = field(default_factory=set)
    """The ids that the events of native records refer to."""
    native_keys: set[str] = field(default_factory=set)

    def append(self, record: ImportRecord) -> None:
        self.spool.append(record)
        self.ids.add(record.memory.id)
        if record.is_native and record.memory.key:
            self.native_keys.add(record.memory.key)
        for event in record.events or ():
            if event.successor_id:
                self.linked_ids |= {event.memory_id, event.successor_id}


@dataclass(slots=True)
class _WriteResult:
    """The outcomes of one attempt to write the records."""

    outcome_counts: Counter[Outcome] = field(default_factory=Counter)
    duplicates: list[str] = field(default_factory=list)
    forgotten: list[tuple[int, str]] = field(default_factory=list)
    """The source index and the location of each record that was skipped as forgotten."""
    changes: SourceChanges = field(default_factory=lambda: SourceChanges(0, 0, []))


class _ImportJob:
    """The state of one import. `stack` closes its temporary files."""

    def __init__(
        self,
        scope: Scope,
        sources: Sequence[Source],
        directory: Path | None,
        all_namespaces: bool,
        include_forgotten: bool,
        stack: ExitStack,
    ) -> None:
        self._scope = scope
        self._sources = sources
        self._directory = directory
        self._all_namespaces = all_namespaces
        self._include_forgotten = include_forgotten
        self._stack = stack
        self._view = scope.get_view(live=False)
        # This includes memories mined on other branches, which must not be duplicated either.
        self._all_branches_filter = MemoryFilter(scope.agent, live=False)
        self._targets: dict[str, _Target] = {}
        self._native_namespace: str | None = None
        self._adopted_models: dict[str, str | None] = {}
        """For each namespace whose first vectors are imported, the model that produced them."""
        self._discarded_vector_count = 0
        self._secrets: list[tuple[str, tuple[str, ...]]] = []
        self._preview: list[RecordPreview] = []
        self._result = _WriteResult()

    def run(
        self, dry_run: bool, embed_secs: float, progress: ProgressCallback | None
    ) -> ImportReport:
        self._read_records()
        should_embed = embed_secs > 0 and not dry_run
        namespaces_to_embed = list(filter(self._can_embed, self._targets)) if should_embed else []
        for namespace in namespaces_to_embed:
            self._scope.vectorizer.check_model(namespace)
        self._scope.usage.flush()
        with suppress(_DryRunRollback):
            self._write_records(dry_run)
        for source_index, location in self._result.forgotten:
            self._sources[source_index].skipped.append((location, SKIP_REASON_FORGOTTEN))
        for namespace in namespaces_to_embed:
            self._embed_namespace(namespace, embed_secs, progress)
        replaced_count, restored_count, retired_ids = self._result.changes
        return ImportReport(
            added=self._result.outcome_counts["added"] - replaced_count,
            updated=self._result.outcome_counts["updated"] + replaced_count + restored_count,
            duplicates=tuple(self._result.duplicates),
            skipped=tuple(entry for source in self._sources for entry in source.skipped),
            secrets=tuple(self._secrets),
            dry_run=dry_run,
            retired=tuple(retired_ids),
            missing=sum(source.missing_count for source in self._sources),
            preview=tuple(self._preview),
        )

    # Reading and validating

    def _read_records(self) -> None:
        for record in self._restrict_to_agent(self._parse_records()):
            target = self._get_target(self._select_namespace(record))
            self._validate_vectors(target.state, record)
            target.append(record)
            if record.memory.redactions:
                self._secrets.append((record.location, record.memory.redactions))
            if len(self._preview) < MAX_PREVIEW_RECORDS:
                self._preview.append(_create_preview(record))
        # A source that is now empty may have memories to retire.
        namespace = self._scope.namespace
        if self._directory and not self._targets and not self._get_target(namespace).state.size:
            del self._targets[namespace]
        if self._discarded_vector_count:
            log_warning(
                f"Discarded the vectors of {self._discarded_vector_count:,} records, which may be "
                "from a different model. This store will compute its own."
            )

    def _parse_records(self) -> Iterator[ImportRecord]:
        defaults = create_default_memory(
            self._scope.namespace,
            self._scope.agent,
            "system",
            self._view.now,
            branch=self._view.checkout.branch,
            basis=self._view.checkout.head,
        )
        external_parser = ExternalRecordParser(defaults)
        for source_index, source in enumerate(self._sources):
            for item in source.records:
                try:
                    if item.native:
                        record = parse_native_record(item.location, item.fields, defaults)
                    else:
                        record = external_parser.parse_record(item)
                except InvalidInput as error:
                    raise InvalidInput(f"{item.location}: {error}") from None
                record.source_index = source_index
                yield record

    def _restrict_to_agent(self, records: Iterable[ImportRecord]) -> Iterator[ImportRecord]:
        """Reassign other agents' shared records to the scope's agent, and skip their private ones.

        An agent may write only under its own name, and only what it is allowed to read. Captured
        text is never written to a server.
        """
        is_on_server = is_url(self._scope.backend.location)
        agent = self._scope.agent
        for record in records:
            memory = record.memory
            if is_on_server and memory.is_local_only:
                source = self._sources[record.source_index]
                source.skipped.append((record.location, _SKIP_REASON_LOCAL))
            elif agent in (None, memory.agent):
                yield record
            elif memory.shared:
                record.draft.memory = memory.with_fields({"agent": agent})
                yield record
            else:
                source = self._sources[record.source_index]
                source.skipped.append((record.location, _SKIP_REASON_PRIVATE))

    def _select_namespace(self, record: ImportRecord) -> str:
        namespace = record.memory.namespace
        if self._all_namespaces:
            return namespace
        if record.is_native:
            self._native_namespace = self._native_namespace or namespace
            if namespace != self._native_namespace:
                raise InvalidInput(
                    f"{record.location} has the namespace {format_value(namespace)}, "
                    f"but earlier records have {format_value(self._native_namespace)}. "
                    "Pass --all-namespaces to import each record into its own namespace."
                )
        return self._scope.namespace

    def _get_target(self, namespace: str) -> _Target:
        if namespace not in self._targets:
            with self._scope.backend.read(namespace) as table:
                self._targets[namespace] = _Target(table.state, self._create_spool())
        return self._targets[namespace]

    def _create_spool(self) -> RecordSpool:
        spool = RecordSpool(may_use_disk=self._scope.backend.passphrase is None)
        return self._stack.enter_context(closing(spool))

    # Vectors

    def _validate_vectors(self, state: NamespaceState, record: ImportRecord) -> None:
        """Discard the vectors of `record` if their model is incompatible, or else check them."""
        vectors = record.draft.vectors
        if vectors is None:
            return
        if record.is_native and not self._is_model_compatible(state, record.model):
            record.draft.vectors = None
            self._discarded_vector_count += 1
            return
        try:
            validate_dimensions(state, vectors.shape[1])
        except InvalidInput as error:
            raise InvalidInput(f"{record.location}: {error}") from None
        if state.dimensions is None and record.is_native:
            state.model = record.model
            self._adopted_models[state.name] = record.model
        state.dimensions = vectors.shape[1]

    def _is_model_compatible(self, state: NamespaceState, model: str | None) -> bool:
        embedder = self._scope.embedder
        if model == UNNAMED_MODEL:  # all plain functions share this name, whatever their model
            return embedder is None and (
                state.dimensions is None or state.name in self._adopted_models
            )
        if state.dimensions is not None:
            return model == state.model
        return model is None or embedder is None or supports_model(embedder, model)

    def _can_embed(self, namespace: str) -> bool:
        """Return whether there is an embedder, and it matches any model that `namespace` adopts."""
        embedder = self._scope.embedder
        if embedder is None:
            return False
        adopted_models = self._adopted_models
        return namespace not in adopted_models or supports_model(
            embedder, adopted_models[namespace]
        )

    def _embed_namespace(
        self, namespace: str, time_limit_secs: float, progress: ProgressCallback | None
    ) -> None:
        """Embed the committed records. A failure leaves them searchable by keyword."""
        vectorizer = self._scope.vectorizer
        try:
            backfill_embeddings(
                vectorizer, namespace, time_limit_secs, WRITE_TIMEOUT_SECS, progress
            )
        except SalienceError as error:
            log_warning(f"The records were imported, but not all were embedded. {error}")

    # Writing

    def _write_records(self, dry_run: bool) -> None:
        """Write all targets atomically: through staging copies if there are many records."""

        def write_copies(copies: Sequence[StagingCopy]) -> None:
            self._result = _WriteResult()
            for copy, target in zip(copies, self._targets.values(), strict=True):
                if copy.lost_vector_count:
                    raise StoreCorrupt(INDEX_CORRUPT_MESSAGE)
                copy.lock()
                target.spool.flush()
                self._write_batches(copy.table, target, copy.commit_if_due)
            if dry_run:
                raise _DryRunRollback

        if self._should_stage() and run_staged_job(self._scope.engine, self._targets, write_copies):
            return
        self._result = _WriteResult()
        backend = self._scope.backend
        with backend.write_namespaces(self._targets) as tables:
            for namespace, table in tables.items():
                signal_progress = partial(backend.signal_bulk_write, table)
                self._write_batches(table, self._targets[namespace], signal_progress)
            if dry_run:
                raise _DryRunRollback

    def _should_stage(self) -> bool:
        targets = self._targets.values()
        record_count = sum(len(target.ids) for target in targets)
        cost = sum(target.state.size + _STAGING_COST_PER_NAMESPACE for target in targets)
        return record_count >= max(MIN_STAGED_SLOTS, cost / _MAX_STAGING_COST_PER_RECORD)

    def _write_batches(
        self, table: Table, target: _Target, before_batch: Callable[[], None]
    ) -> None:
        index = self._scope.backend.get_index(table)
        vectorizer = self._scope.vectorizer
        now = self._view.now
        native_writer = Writer(table, index, vectorizer, self._all_branches_filter, now)
        external_writer = Writer(table, index, vectorizer, self._view.filter, now)
        is_tracked = table.state.name == self._scope.namespace
        tracker = (
            SourceTracker(external_writer, self._sources, self._directory) if is_tracked else None
        )
        # A memory and its earlier versions can be matched to stored ones only in the same batch.
        must_defer = table.state.size and target.spool.has_multiple_batches
        deferred_ids = target.linked_ids if must_defer else set()
        deferred: list[ImportRecord] = []
        matched_ids = set(target.ids)
        for batch in target.spool:
            before_batch()
            kept, forgotten = self._partition_forgotten(table, batch)
            self._result.forgotten += [(r.source_index, r.location) for r in forgotten]
            native = [record for record in kept if record.is_native]
            deferred += [record for record in native if record.memory.id in deferred_ids]
            native = [record for record in native if record.memory.id not in deferred_ids]
            self._merge_batch(native_writer, native, matched_ids)
            external = [record for record in kept if not record.is_native]
            if tracker and external:
                outcomes = add_external_records(external_writer, external, matched_ids)
                self._count_outcomes(external, outcomes)
                tracker.track_records(external)
        before_batch()
        self._merge_batch(native_writer, deferred, matched_ids)
        for keys in batched(target.native_keys, BATCH_SIZE, strict=False):
            before_batch()
            resolve_key_conflicts(native_writer, set(keys))
        if tracker:
            self._result.changes = tracker.finish()

    def _partition_forgotten(
        self, table: Table, batch: Sequence[ImportRecord]
    ) -> tuple[Sequence[ImportRecord], Sequence[ImportRecord]]:
        """Return the records of `batch` to import into `table`, and those to skip as forgotten."""
        if self._include_forgotten:
            return batch, ()
        return partition_forgotten(table, self._all_branches_filter, self._view.now, batch)

    def _merge_batch(self, writer: Writer, batch: Sequence[ImportRecord], ids: set[str]) -> None:
        state = writer.table.state
        had_vectors = state.dimensions is not None
        self._count_outcomes(batch, merge_records(writer, batch, ids))
        if not had_vectors and state.dimensions is not None:
            state.model = state.model or self._adopted_models.get(state.name)

    def _count_outcomes(self, records: Sequence[ImportRecord], outcomes: Sequence[Outcome]) -> None:
        self._result.outcome_counts.update(outcomes)
        pairs = zip(records, outcomes, strict=True)
        self._result.duplicates += [
            record.location for record, outcome in pairs if outcome == "duplicate"
        ]


def _create_preview(record: ImportRecord) -> RecordPreview:
    memory = record.memory
    return RecordPreview(
        location=record.location,
        type=memory.type,
        date=memory.created_date.isoformat() if record.has_created_at else None,
        status=STATUS_BY_EVENT_KIND[record.retirement.kind] if record.retirement else memory.status,
        content=memory.content[:MAX_PREVIEW_CHARS],
    )
