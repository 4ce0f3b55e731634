"""Permanent deletion of memories from the rows, the index, free pages and restore copies."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Unpack

from salience.core.engine import Engine
from salience.core.local_scope import find_local_scope, find_owning_scope
from salience.core.lookup import get_with_predecessors, resolve_id
from salience.core.reindex import rebuild_index
from salience.core.scope import Scope
from salience.core.staging import MIN_STAGED_SLOTS
from salience.core.tokens import revoke_namespace_tokens
from salience.core.tombstones import add_tombstones
from salience.core.writer import Writer
from salience.errors import InvalidInput, StoreCorrupt
from salience.models.capture import SESSION_RECORD_KIND
from salience.models.filters import Filters
from salience.models.memory import Memory
from salience.storage import maintenance, staging
from salience.storage.backend import Backend
from salience.storage.batched_write import BatchedWrite
from salience.storage.query_builder import MemoryFilter
from salience.storage.scan import ALL_MEMORIES, iter_batches, select_ids, split_into_batches
from salience.storage.table import Table
from salience.utils.log import log_warning
from salience.utils.partial_files import delete_abandoned_files

_MAX_ATOMIC_COUNT = 100  # a deletion of more memories commits between batches


def forget_memories(scope: Scope, ids: Sequence[str]) -> int:
    """Erase the memories `ids` of `scope` and their predecessors. Return the count."""
    ids_by_scope = _group_by_scope(scope, ids)
    if len(ids_by_scope) > 1:  # two stores cannot share a transaction, so check every id first
        preview_forget(scope, ids)
    return sum(_forget_in_scope(*group) for group in ids_by_scope.items())


def _group_by_scope(scope: Scope, references: Sequence[str]) -> dict[Scope, list[str]]:
    """Return `references` by the store that has them: `scope`, or its local store."""
    groups: dict[Scope, list[str]] = {}
    for reference in references:
        groups.setdefault(find_owning_scope(scope, reference), []).append(reference)
    return groups


def _forget_in_scope(scope: Scope, ids: Sequence[str]) -> int:
    visibility, now, _ = scope.get_view(live=False)
    with scope.read() as table:
        full_ids = {resolve_id(table, visibility, now, reference).id for reference in ids}
    return _erase_everywhere(scope, lambda table: full_ids, None)


def preview_forget(
    scope: Scope,
    references: Sequence[str],
    *,
    everything: bool = False,
    **filters: Unpack[Filters],
) -> list[Memory]:
    """Return what would be erased in `scope`, in chronological order.

    That is by `forget_memories` if there are ids in `references`, and otherwise by `forget_where`
    for `everything` and `filters`.
    """
    if references:
        if everything or scope.parse_filters(filters):
            raise InvalidInput("ids cannot be combined with filters or everything=True.")
        groups = _group_by_scope(scope, references).items()
        return [memory for group in groups for memory in _preview_references(*group)]
    local_scope = find_local_scope(scope)
    local = preview_forget(local_scope, (), everything=everything, **filters) if local_scope else []
    deletion_filter = _build_deletion_filter(scope, everything, filters)
    now = scope.now()
    with scope.read() as table:
        ids = select_ids(table, deletion_filter, now)
        return _select_with_copies(table, _build_all_branches_filter(scope), now, ids) + local


def _preview_references(scope: Scope, references: Sequence[str]) -> list[Memory]:
    visibility, now, _ = scope.get_view(live=False)
    with scope.read() as table:
        ids = {resolve_id(table, visibility, now, reference).id for reference in references}
        return _select_with_copies(table, _build_all_branches_filter(scope), now, ids)


def forget_where(
    scope: Scope,
    *,
    everything: bool = False,
    only_ids: Collection[str] | None = None,
    **filters: Unpack[Filters],
) -> int:
    """Erase the memories of `scope` that match `filters`, and their predecessors.

    Retired, expired and raw memories match too, on any branch. An agent erases only its own.
    Without filters, `everything` must be True. `only_ids` restricts the matches, so that memories
    written after a preview are kept. Return the number of erased memories.
    """
    deletion_filter = _build_deletion_filter(scope, everything, filters)
    scope.usage.flush()

    def select_matches(table: Table) -> set[str]:
        ids = select_ids(table, deletion_filter, scope.now())
        return ids if only_ids is None else ids.intersection(only_ids)

    erased_count = _erase_everywhere(scope, select_matches, deletion_filter)
    if local_scope := find_local_scope(scope):
        erased_count += forget_where(
            local_scope, everything=everything, only_ids=only_ids, **filters
        )
    return erased_count


def _build_all_branches_filter(scope: Scope) -> MemoryFilter:
    return MemoryFilter(scope.agent, live=False)


def _build_deletion_filter(scope: Scope, everything: bool, filters: Filters) -> MemoryFilter:
    conditions = scope.parse_filters(filters)
    if not conditions and everything is not True:
        raise InvalidInput(
            "forget_where requires a filter, or everything=True to erase the whole namespace."
        )
    deletion_filter = _build_all_branches_filter(scope)._replace(conditions=conditions)
    if scope.agent is None:
        return deletion_filter
    return deletion_filter.where("agent", "eq", scope.agent)


def _erase_everywhere(
    scope: Scope, select: Callable[[Table], set[str]], deletion_filter: MemoryFilter | None
) -> int:
    """Erase the ids that `select` finds for `deletion_filter` from all files. Return the count."""
    backend = scope.backend
    with scope.read() as snapshot:  # sorting many ids takes too long for the write lock
        ids = select(snapshot)
        batches = split_into_batches(snapshot, ids)
    with BatchedWrite(backend) as write:
        [table] = write.lock_namespaces(scope.namespace)
        if table.state.version != snapshot.state.version + 1:  # another write came in between
            current_ids = select(table)
            batches = [[id for id in batch if id in current_ids] for batch in batches]
            batches += split_into_batches(table, current_ids - ids)
        visibility = _build_all_branches_filter(scope)
        writer = Writer(table, backend.get_index(table), scope.vectorizer, visibility, scope.now())
        while batches and staging.delete_copy_batch(backend, table):
            write.commit_if_due()
        is_atomic = len(ids) <= _MAX_ATOMIC_COUNT or backend.has_restore_copies()
        erasure = _Erasure(backend, writer, deletion_filter, None if is_atomic else write)
        erasure.erase_batches(batches)
        _erase_from_restore_copies(scope, erasure.contents, deletion_filter)
    if erasure.covers_namespace:
        revoke_namespace_tokens(backend, scope.namespace)
        staging.delete_copies(backend, names=())
    _wipe_deleted_data(backend)
    return erasure.erased_count


class _Erasure:
    """Erases memories that `deletion_filter` selected through `writer`, in `backend`.

    With `write`, it commits between batches. If an unconditional filter empties the namespace, the
    namespace is dropped too.
    """

    def __init__(
        self,
        backend: Backend,
        writer: Writer,
        deletion_filter: MemoryFilter | None,
        write: BatchedWrite | None = None,
    ) -> None:
        self._backend = backend
        self._writer = writer
        self._is_unconditional = deletion_filter is not None and not deletion_filter.conditions
        self._write = write
        self.covers_namespace = False
        self.erased_count = 0
        self.contents: dict[str, str] = {}
        """The erased texts by id. They are omitted if the erasure `covers_namespace`."""

    def erase_batches(self, batches: Sequence[Collection[str]]) -> None:
        """Erase the memories in `batches` of ids, and their predecessors."""
        id_count = sum(map(len, batches))
        self.covers_namespace = self._is_unconditional and id_count == self._count_memories()
        if self.covers_namespace:
            self._erase_namespace(batches)
            self.erased_count = id_count
            return
        for batch in batches:
            self.contents |= self._erase_batch(batch)
        self.erased_count = len(self.contents)
        if self._is_unconditional and not self._count_memories():
            self.covers_namespace = True  # all other memories were predecessors of the batches
            self._drop_namespace()

    def _erase_namespace(self, batches: Sequence[Collection[str]]) -> None:
        table = self._writer.table
        if self._write and table.state.size >= MIN_STAGED_SLOTS:
            with suppress(StoreCorrupt):  # a damaged row must not prevent the erasure
                for batch in batches:
                    self._erase_batch(batch)
                if self._count_memories():  # they were written between two transactions
                    maintenance.delete_records(table)
                else:
                    maintenance.drop_namespace(table)
                return
        self._drop_namespace()

    def _erase_batch(self, ids: Collection[str]) -> dict[str, str]:
        table = self._writer.table
        if self._write:
            self._write.commit_if_due()
        self._delete_staging_copies()
        self._backend.mark_wipe_pending(table)
        return _replace_with_tombstones(self._writer, ids, allow_mining=self.covers_namespace)

    def _drop_namespace(self) -> None:
        table = self._writer.table
        with suppress(StoreCorrupt):
            for batch in iter_batches(table, self._writer.now):
                # The sync state is dropped too, so only a deliberate `init` can mine again.
                add_tombstones(table, list(batch.values()), allow_mining=True)
        self._delete_staging_copies()
        self._backend.mark_wipe_pending(table)
        self._writer.index.clear()
        maintenance.drop_namespace(table)

    def _delete_staging_copies(self) -> None:
        while staging.delete_copy_batch(self._backend, self._writer.table):
            pass

    def _count_memories(self) -> int:
        return self._writer.table.count(ALL_MEMORIES, self._writer.now)


def _replace_with_tombstones(
    writer: Writer, ids: Collection[str], *, allow_mining: bool
) -> dict[str, str]:
    """Replace `ids` and their predecessors with tombstones, and return their contents by id."""
    table = writer.table
    memories = _select_with_copies(table, writer.visibility, writer.now, ids)
    add_tombstones(table, memories, allow_mining=allow_mining)
    deleted = writer.delete_memories([memory.id for memory in memories])
    for session in {memory.session for memory in deleted if memory.captured}:
        if not table.count(writer.visibility.where("session", "eq", session), writer.now):
            table.delete_records(SESSION_RECORD_KIND, [str(session)])
    return {memory.id: memory.content for memory in deleted}


def _select_with_copies(
    table: Table, visibility: MemoryFilter, now: datetime, ids: Collection[str]
) -> list[Memory]:
    """Return the memories `ids`, their predecessors, and the checkpoints that may quote them."""
    memories = get_with_predecessors(table, visibility, now, ids)
    sessions = tuple({m.session for m in memories if m.captured and m.type != "checkpoint"})
    if not sessions:
        return memories
    checkpoints = visibility.where("type", "eq", "checkpoint").where("session", "in", sessions)
    checkpoint_ids = select_ids(table, checkpoints, now)
    return get_with_predecessors(table, visibility, now, {*ids, *checkpoint_ids})


def _erase_from_restore_copies(
    scope: Scope, contents: Mapping[str, str], deletion_filter: MemoryFilter | None
) -> None:
    """Erase `contents`, by id or by text, and the matches of `deletion_filter` from each copy.

    Call this before the store's own commit, so that a crash cannot leave the data only in a copy.
    """
    visibility = _build_all_branches_filter(scope)

    def erase_from_copy(backend: Backend) -> None:
        with Engine(backend, None, scope.now).open_writer(scope.namespace, visibility) as writer:
            # The same text can have two ids, if it was stored before and after the restore.
            content_filter = visibility.where("content", "in", tuple(contents.values()))
            ids = select_ids(writer.table, content_filter, writer.now)
            ids.update(writer.table.get_slot_ranges(contents))
            if deletion_filter is not None:
                ids |= select_ids(writer.table, deletion_filter, writer.now)
            batches = split_into_batches(writer.table, ids)
            try:
                _Erasure(backend, writer, deletion_filter).erase_batches(batches)
            except StoreCorrupt:  # a corrupt index may have been the reason for the restore
                rebuild_index(backend, writer)
                _Erasure(backend, writer, deletion_filter).erase_batches(batches)
        if deletion_filter is not None and not deletion_filter.conditions:
            revoke_namespace_tokens(backend, scope.namespace)

    scope.backend.erase_from_restore_copies(erase_from_copy)


def _wipe_deleted_data(backend: Backend) -> None:
    delete_abandoned_files()
    if not backend.wipe_deleted_data():
        log_warning(
            "The memories are deleted, but a reader or a full disk is blocking the wipe of their "
            "data from the file. The next process that uses the store will complete it."
        )
