"""Full scans of a namespace. Memories are read in batches, so memory use stays constant."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from itertools import batched, groupby

from salience.errors import StoreCorrupt
from salience.models.memory import Memory
from salience.storage.index import Array, Index
from salience.storage.namespace import NAMESPACE_RANGE_SQL, SlotRange
from salience.storage.query_builder import MemoryFilter
from salience.storage.table import Table

ALL_MEMORIES = MemoryFilter(live=False)
BATCH_SIZE = 1024

Batch = dict[SlotRange, Memory]

_MAX_BATCH_SLOT_SPAN = 8192
_NORM_TOLERANCE = 0.02  # the maximum difference between a stored vector's squared norm and 1


def iter_batches(table: Table, now: datetime, start_slot: int = 0) -> Iterator[Batch]:
    """Yield all memories of `table` from `start_slot`, in slot order, as read at `now`."""
    sql = f"""SELECT seq - :base, passages, embedded FROM memories
        WHERE seq >= :base + :start AND seq < :end ORDER BY seq LIMIT {BATCH_SIZE}"""
    while slot_ranges := list(map(SlotRange._make, table.execute(sql, start=start_slot))):
        slots = [slot_range.slot for slot_range in slot_ranges]
        memories = get_memories_at_slots(table, ALL_MEMORIES, now, slots)
        yield dict(zip(slot_ranges, memories, strict=True))
        start_slot = slots[-1] + 1


def get_memories_at_slots(
    table: Table, memory_filter: MemoryFilter, now: datetime, slots: Sequence[int]
) -> list[Memory]:
    """Return the memories at `slots`, in that order.

    `slots` must come from a scan of `table` with `memory_filter` and `now`.
    """
    memories = table.get_by_slots(memory_filter, now, slots)
    if memories.keys() != set(slots):
        raise StoreCorrupt(
            "The `memories` table is corrupt: a lookup by primary key disagrees with a scan. "
            "Restore the store from a backup."
        )
    return [memories[slot] for slot in slots]


def select_ids(table: Table, memory_filter: MemoryFilter, now: datetime) -> set[str]:
    """Return the ids of the memories in `table` that match `memory_filter` at `now`."""
    return {memory_id for (memory_id,) in table.aggregate(memory_filter, now, "id")}


def split_into_batches(table: Table, ids: Collection[str]) -> list[list[str]]:
    """Return the existing `ids` in slot order, in batches that each cover few index segments."""
    slots = sorted((slot_range.slot, id) for id, slot_range in table.get_slot_ranges(ids).items())
    return [
        [id for _, id in batch]
        for _, group in groupby(slots, lambda pair: pair[0] // _MAX_BATCH_SLOT_SPAN)
        for batch in batched(group, BATCH_SIZE, strict=False)
    ]


def list_contents(table: Table) -> list[str]:
    """Return the `content` of every memory in `table`, live or not."""
    rows = table.execute(f"SELECT content FROM memories WHERE {NAMESPACE_RANGE_SQL}")
    return [content for (content,) in rows]


def count_embedded(batch: Batch) -> int:
    """Return the number of memories in `batch` that should have vectors."""
    return sum(slot_range.embedded for slot_range in batch)


def read_valid_vectors(index: Index, slot_ranges: Collection[SlotRange]) -> dict[int, Array]:
    """Return the vectors in `index` for `slot_ranges`, by slot, omitting any that are corrupt."""
    embedded = [slot_range for slot_range in slot_ranges if slot_range.embedded]
    if not embedded:
        return {}
    try:
        vectors = index.get_vectors(embedded)
        if _are_vectors_valid(vectors, embedded):
            return vectors
    except StoreCorrupt, ValueError:  # ValueError if the stored dimension count is damaged
        pass
    if len(embedded) == 1:
        return {}
    # Bisect to isolate the corrupt vectors.
    half = len(embedded) // 2
    return read_valid_vectors(index, embedded[:half]) | read_valid_vectors(index, embedded[half:])


def _are_vectors_valid(vectors: dict[int, Array], slot_ranges: list[SlotRange]) -> bool:
    """Return whether `vectors` has one unit vector for each passage of `slot_ranges`."""
    import numpy as np

    if not vectors:
        return False
    for slot_range in slot_ranges:
        if len(vectors.get(slot_range.slot, ())) != slot_range.passage_count:
            return False
    matrix = np.concatenate(list(vectors.values()))
    return bool((abs(np.vecdot(matrix, matrix) - 1) < _NORM_TOLERANCE).all())
