"""Atomic changes to a large namespace that hold the write lock only briefly.

A job copies the namespace to a hidden one and changes the copy, in short transactions. A last
transaction applies what others have written in the meantime, and swaps the two.
"""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from itertools import batched, groupby
from operator import itemgetter
from typing import NamedTuple

from salience.core.drafts import Draft
from salience.core.engine import Engine
from salience.core.lookup import get_by_ids
from salience.core.writer import Writer
from salience.embedding.base import Embedder
from salience.errors import StoreError
from salience.models.memory import Memory
from salience.storage import staging
from salience.storage.batched_write import BatchedWrite, WriteConflict
from salience.storage.index import Array, Index
from salience.storage.scan import (
    ALL_MEMORIES,
    BATCH_SIZE,
    Batch,
    count_embedded,
    iter_batches,
    read_valid_vectors,
)

MIN_STAGED_SLOTS = 5000
"""A job that writes fewer takes under a second, and runs in one transaction."""

_MAX_ATTEMPTS = 3
_SETTING_NAMES = ("weights", "chunker_version")
_MODEL_SETTING_NAMES = ("model", "model_source", "calibration")


class Reembedding(NamedTuple):
    """The vectors of `embedder`, by content, that replace those of a namespace."""

    embedder: Embedder
    vectors: Mapping[str, Array]


def create_drafts(
    batch: Batch, index: Index, reembedding: Reembedding | None
) -> tuple[list[Draft], int]:
    """Return drafts of `batch`, with the vectors of `reembedding`, or else of `index`.

    Also return the number of memories whose stored vectors were needed but unreadable.
    """
    if reembedding:
        embedder, by_content = reembedding
        return [Draft(m, by_content.get(m.content), embedder=embedder) for m in batch.values()], 0
    vectors = read_valid_vectors(index, batch)
    drafts = [Draft(memory, vectors.get(slot_range.slot)) for slot_range, memory in batch.items()]
    return drafts, count_embedded(batch) - len(vectors)


def run_staged_job(
    engine: Engine,
    namespaces: Collection[str],
    job: Callable[[Sequence[StagingCopy]], None],
    reembedding: Reembedding | None = None,
) -> bool:
    """Copy `namespaces`, call `job` on the copies, and publish them all in one transaction.

    If `job` raises an error, nothing changes. If concurrent writes conflict with it, it is called
    again on new copies. Return False, with nothing changed, if that happens too often.
    """
    for _ in range(_MAX_ATTEMPTS):
        # The name sorts after the namespace's, so that every writer locks the two in that order.
        suffix = f" staging-{os.urandom(8).hex()}"
        names = {namespace: namespace + suffix for namespace in namespaces}
        try:
            with suppress(WriteConflict), BatchedWrite(engine.backend) as write:
                copies = [StagingCopy(engine, write, *pair, reembedding) for pair in names.items()]
                job(copies)
                write.lock_namespaces(*names, *names.values())
                for copy in copies:
                    copy.publish()
                return True
        finally:
            with suppress(StoreError):  # `compact` and `forget` delete what remains
                staging.delete_copies(engine.backend, names.values())
    return False


class StagingCopy:
    """A new hidden namespace `copy_name`, filled through `write` with the contents of `namespace`.

    Call `lock` before writing to `table`, and `commit_if_due` between batches.
    """

    def __init__(
        self,
        engine: Engine,
        write: BatchedWrite,
        namespace: str,
        copy_name: str,
        reembedding: Reembedding | None,
    ) -> None:
        self._original, self.table = write.lock_namespaces(namespace, copy_name)
        self.commit_if_due = write.commit_if_due
        self.lost_vector_count = 0
        self._backend = engine.backend
        self._write = write
        self._copy_name = copy_name
        self._reembedding = reembedding
        index = engine.backend.get_index(self.table)
        self._writer = Writer(self.table, index, engine.vectorizer, ALL_MEMORIES, engine.now())
        state = self.table.state
        state.name = namespace
        state.parent = self._original.state.number
        state.generation = self._original.state.generation + 1

        # What has been copied from the original
        names = _SETTING_NAMES + (() if reembedding else _MODEL_SETTING_NAMES)
        self._settings = {name: getattr(state, name) for name in names}
        self._version = self._original.state.version
        self._next_slot = 0
        self._ids_by_slot: dict[int, str] = {}
        self._event_position = 0
        self._record_checksums: dict[staging.RecordKey, int] = {}
        # What the job has written to the copy
        self._job_slots = range(0)
        self._job_versions = range(0)

        self._copy_changes(write.commit_if_due)
        self._job_start = self.table.state.size, self.table.state.version + 1

    def lock(self) -> None:
        """Begin a transaction on the copy alone."""
        self._write.lock_namespaces(self._copy_name)

    def publish(self) -> None:
        """Apply the original's latest changes, and replace it. Both must be newly locked."""
        state = self.table.state
        original = self._original.state
        has_other_model = (state.model, state.dimensions) != (original.model, original.dimensions)
        is_job_model = state.size > self._job_start[0] and state.dimensions
        if is_job_model and original.dimensions and has_other_model:
            raise WriteConflict
        self._job_slots = range(self._job_start[0], state.size)
        self._job_versions = range(self._job_start[1], state.version)
        lost_vector_count = self.lost_vector_count
        self._copy_changes(lambda: None)
        if self.lost_vector_count > lost_vector_count:
            raise WriteConflict
        staging.publish_copy(self.table, self._original)

    def _copy_changes(self, commit_if_due: Callable[[], None]) -> None:
        """Bring the copy up to date. `commit_if_due` is called between batches."""
        while self._copy_memory_batch() or self._copy_events(commit_if_due):
            commit_if_due()
        if self._original.count(ALL_MEMORIES, self._writer.now) != len(self._ids_by_slot):
            raise WriteConflict  # a row was deleted, or moved to another slot
        self._copy_records()

    def _copy_memory_batch(self) -> bool:
        """Copy the changed memories and a batch of new ones. Return whether there were new ones."""
        original = self._original
        now = self._writer.now
        if (original.state.number, original.state.generation + 1) != (
            self.table.state.parent,
            self.table.state.generation,
        ):
            raise WriteConflict  # its slots were renumbered
        self._copy_settings()
        slots = staging.select_changed_slots(original, self._version, self._next_slot)
        self._version = original.state.version
        for slot, memory in original.get_by_slots(ALL_MEMORIES, now, slots).items():
            previous_id = self._ids_by_slot[slot]  # an edit gives the row another id
            self._check_unrelated({previous_id, memory.id}, [memory])
            [previous] = get_by_ids(self.table, ALL_MEMORIES, now, [previous_id])
            self._writer.overwrite_memory(previous, memory)
            self.table.set_has_events([memory.id])
            self._ids_by_slot[slot] = memory.id
        batch = next(iter_batches(original, now, self._next_slot), None)
        if batch is None:
            return False
        ids_by_slot = {slot_range.slot: memory.id for slot_range, memory in batch.items()}
        self._check_unrelated(ids_by_slot.values(), batch.values())
        index = self._backend.get_index(original)
        drafts, lost_count = create_drafts(batch, index, self._reembedding)
        self._writer.insert_memories(drafts)
        if self._event_position:
            self.table.set_has_events(ids_by_slot.values())
        self.lost_vector_count += lost_count
        self._ids_by_slot |= ids_by_slot
        self._next_slot = max(ids_by_slot) + 1
        return True

    def _copy_events(self, commit_if_due: Callable[[], None]) -> bool:
        """Copy the new events. Return whether there were any."""
        positions = staging.select_event_positions(self._original, self._event_position)
        for batch in batched(positions, BATCH_SIZE, strict=False):
            ids = staging.copy_event_batch(self._original, self.table, batch)
            self._check_unrelated(ids, ())
            self.table.set_has_events(ids)
            self._event_position = batch[-1]
            commit_if_due()
        return bool(positions)

    def _copy_records(self) -> None:
        previous = self._record_checksums
        current = staging.read_record_checksums(self._original)
        staged = staging.read_record_checksums(self.table)
        changed_keys = sorted({key for key, _ in previous.items() ^ current.items()})
        if any(staged.get(key) != previous.get(key) for key in changed_keys):
            raise WriteConflict
        for kind, keys in groupby(changed_keys, itemgetter(0)):
            staging.copy_records(self._original, self.table, kind, [name for _, name in keys])
        self._record_checksums = current

    def _copy_settings(self) -> None:
        for name, previous in self._settings.items():
            current = getattr(self._original.state, name)
            if current != previous:
                setattr(self.table.state, name, current)
                self._settings[name] = current

    def _check_unrelated(self, ids: Collection[str], memories: Collection[Memory]) -> None:
        """Raise WriteConflict if the job wrote one of `ids`, or a duplicate of `memories`."""
        if self._job_versions and staging.has_related_rows(
            self.table, ids, memories, self._job_slots, self._job_versions
        ):
            raise WriteConflict
