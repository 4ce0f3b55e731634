"""Verification and repair of a store's pages, rows and search indexes."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from salience.core.local_scope import find_local_scope
from salience.core.reindex import reindex_namespace
from salience.core.scope import Scope
from salience.errors import StoreCorrupt
from salience.storage import maintenance
from salience.storage.scan import (
    BATCH_SIZE,
    count_embedded,
    iter_batches,
    read_valid_vectors,
)
from salience.upkeep.index_check import check_indexes
from salience.utils.validation import validate_int


@dataclass(frozen=True)
class VerificationResult:
    """The result of `Store.verify`."""

    memories: int
    """The number of memories that were checked, live or not."""
    problems: tuple[str, ...] = ()
    """The problems that remain."""
    repaired: tuple[str, ...] = ()
    """The problems that the repair fixed."""
    lost_vectors: int = 0
    """The number of memories that must be embedded again after the repair."""
    complete: bool = True
    """False if only the vectors of one namespace's latest memories were checked."""

    @property
    def ok(self) -> bool:
        """Whether no problem remains."""
        return not self.problems

    def to_json(self) -> dict[str, Any]:
        """Return the result as a JSON object."""
        return {
            "ok": self.ok,
            "memories": self.memories,
            "problems": list(self.problems),
            "repaired": list(self.repaired),
            "lostVectors": self.lost_vectors,
        }


def verify_store(
    scope: Scope, *, repair: bool = False, max_slots: int | None = None
) -> VerificationResult:
    """Call `verify_database` with `repair` and `max_slots`, on `scope` and on its local store."""
    result = verify_database(scope, repair=repair, max_slots=max_slots)
    local_scope = find_local_scope(scope)
    if local_scope is None:
        return result
    local = verify_database(local_scope, repair=repair, max_slots=max_slots)
    prefix = f"Captured sessions, in {local_scope.backend.location}: "
    return VerificationResult(
        memories=result.memories + local.memories,
        problems=(*result.problems, *(prefix + problem for problem in local.problems)),
        repaired=(*result.repaired, *(prefix + problem for problem in local.repaired)),
        lost_vectors=result.lost_vectors + local.lost_vectors,
        complete=result.complete and local.complete,
    )


def verify_database(
    scope: Scope, *, repair: bool = False, max_slots: int | None = None
) -> VerificationResult:
    """Check the whole store of `scope`. With `repair`, rebuild corrupt indexes from the rows.

    If the store has more than `max_slots` slots, check only the latest vectors of the namespace,
    which takes constant time. With `repair`, a problem found there starts a full check.
    """
    if max_slots is not None:
        validate_int(max_slots, "max_slots", minimum=0)
        if maintenance.count_allocated_slots(scope.backend) > max_slots:
            result = _verify_latest_vectors(scope)
            if result.ok or not repair:
                return result
    before, corrupt_namespaces = _check_store(scope)
    if before.ok or not repair:
        return before
    if corrupt_namespaces is None:
        with suppress(StoreCorrupt):
            scope.backend.rebuild_sql_indexes()
        _, corrupt_namespaces = _check_store(scope)
    lost_count = 0
    for namespace in corrupt_namespaces or ():
        with suppress(StoreCorrupt):
            lost_count += reindex_namespace(scope.engine, namespace, allow_lost_vectors=True)
    after, _ = _check_store(scope)
    repaired = tuple(problem for problem in before.problems if problem not in after.problems)
    return replace(after, repaired=repaired, lost_vectors=lost_count)


def _verify_latest_vectors(scope: Scope) -> VerificationResult:
    with scope.read() as table:
        start_slot = max(table.state.size - BATCH_SIZE, 0)
        batch = next(iter_batches(table, scope.now(), start_slot), {})
        vectors = read_valid_vectors(scope.backend.get_index(table), batch)
    problems = ("Vectors are missing or damaged.",) if len(vectors) < count_embedded(batch) else ()
    return VerificationResult(len(batch), problems, complete=False)


def _check_store(scope: Scope) -> tuple[VerificationResult, list[str] | None]:
    """Return the result, and the corrupt namespaces or None if the pages are corrupt."""
    backend = scope.backend
    now = scope.now()
    problems = [f"The file is damaged: {error}" for error in backend.check_integrity()]
    if problems:
        return VerificationResult(0, tuple(problems)), None
    try:
        problems = [
            f"Rows of `{table_name}` do not match their checksums ({row_count:,})."
            for table_name, row_count in backend.count_damaged_rows().items()
        ]
    except StoreCorrupt as error:
        problems = [str(error)]
    total_count = 0
    corrupt_namespaces = []
    for namespace in maintenance.list_indexed_namespaces(backend):
        try:
            memory_count, index_problems = check_indexes(backend, namespace, now)
            total_count += memory_count
        except StoreCorrupt as error:
            index_problems = [str(error)]
        if index_problems:
            problems += [f"Namespace {namespace!r}: {problem}" for problem in index_problems]
            corrupt_namespaces.append(namespace)
    return VerificationResult(total_count, tuple(problems)), corrupt_namespaces
