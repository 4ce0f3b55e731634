"""Rebuilding a namespace's search index from its rows."""

from collections.abc import Sequence
from contextlib import suppress

from salience.core.engine import Engine
from salience.core.staging import (
    MIN_STAGED_SLOTS,
    Reembedding,
    StagingCopy,
    create_drafts,
    run_staged_job,
)
from salience.core.writer import Writer
from salience.errors import StoreCorrupt, StoreError
from salience.storage import maintenance
from salience.storage.backend import Backend
from salience.storage.index import INDEX_CORRUPT_MESSAGE, has_outdated_index
from salience.storage.scan import ALL_MEMORIES, iter_batches


def try_upgrade_index(engine: Engine, namespace: str) -> None:
    """Rebuild the index of `namespace` if it is outdated.

    In a busy, read-only or damaged store nothing changes, and the outdated index stays in use.
    """
    with suppress(StoreError):
        with engine.backend.write(namespace, timeout=0) as table:
            is_outdated = has_outdated_index(table.state)
        if is_outdated:
            reindex_namespace(engine, namespace)


def reindex_namespace(
    engine: Engine,
    namespace: str,
    reembedding: Reembedding | None = None,
    *,
    allow_lost_vectors: bool = False,
) -> int:
    """Rebuild the index of `namespace` atomically, without blocking other writers for long.

    The stored vectors are reused, unless `reembedding` replaces them. Return the number of memories
    whose vectors were unreadable. Without `allow_lost_vectors`, one raises StoreCorrupt.
    """
    lost_count = 0

    def record_lost_count(count: int) -> None:
        nonlocal lost_count
        lost_count = count
        if count and not allow_lost_vectors:
            raise StoreCorrupt(INDEX_CORRUPT_MESSAGE)

    def check_copies(copies: Sequence[StagingCopy]) -> None:
        record_lost_count(copies[0].lost_vector_count)

    with engine.backend.read(namespace) as table:
        is_large = table.state.size >= MIN_STAGED_SLOTS
    if not (is_large and run_staged_job(engine, [namespace], check_copies, reembedding)):
        with engine.open_writer(namespace, ALL_MEMORIES) as writer:
            record_lost_count(rebuild_index(engine.backend, writer, reembedding))
    return lost_count


def rebuild_index(backend: Backend, writer: Writer, reembedding: Reembedding | None = None) -> int:
    """Renumber and index the slots of `writer`'s namespace in `backend`, in one transaction.

    `reembedding` and the result are as in `reindex_namespace`. The namespace moves to a new key
    range, so that the old range can be read in batches.
    """
    table = writer.table
    old_table = maintenance.begin_relocation(table)
    if reembedding:
        table.state.model = None
        table.state.model_source = None
        table.state.calibration = None
    old_index = backend.get_index(old_table)
    writer.index = backend.get_index(table)
    total_lost_count = 0
    for batch in iter_batches(old_table, writer.now):
        drafts, lost_count = create_drafts(batch, old_index, reembedding)
        writer.insert_memories(drafts)
        total_lost_count += lost_count
    maintenance.finish_relocation(table, old_table, old_index)
    return total_lost_count
