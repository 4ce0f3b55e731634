"""`LoadedIndex`: one namespace's search index as NumPy arrays, updated incrementally.

Of a large namespace, a process at first loads only the newest segments and the others' summaries.
"""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from salience.storage.index import Array, Boost, PassageLayout, compute_passage_length
from salience.storage.sqlite import term_buckets
from salience.storage.sqlite.arrays import ensure_capacity, select_int_arrays
from salience.storage.sqlite.deferred_segments import DeferredSegments
from salience.storage.sqlite.postings import InvertedIndex
from salience.storage.sqlite.quantization import get_codec
from salience.storage.sqlite.segments import SLOT_FIELDS, SLOT_TYPE_CODES, Segment, SegmentIndex
from salience.storage.sqlite.vectors import QuantizedVectors
from salience.storage.table import Table

CHANGED_ROWS_SQL = "memories WHERE version > :base + :since_version AND version < :end"

_SLOT_DTYPE = np.dtype(
    [(name, f"<{code}") for name, code in zip(SLOT_FIELDS, SLOT_TYPE_CODES, strict=True)]
)
_LOAD_BATCH_SLOTS = 1 << 14  # this many are still in the CPU cache after they are loaded
_SLOTS_PER_READ = 8  # the number that load in the time of one read of a vector or a bucket
_HAS_EXPIRING_SQL = "SELECT 1 FROM memories WHERE expires_at IS NOT NULL LIMIT 1"
# Multipliers only select candidates, so they may lag the clock by this fraction of a half-life.
_MAX_CLOCK_LAG = 1 / 2000


class LoadedIndex:
    """The slot records, postings and vectors of a namespace at `version`, scored by `boost`."""

    def __init__(self, boost: Boost) -> None:
        self.size = 0
        self.version = 0
        self.row_change_version = 0
        """The latest version at which updated rows were loaded."""
        self.memory_count = 0
        self.passage_count = 0
        self.total_length = 0
        self.has_passages = False
        """Whether any memory has more than one passage."""
        self.has_turns = False
        self.has_expiring = False
        self.slots = np.zeros(0, _SLOT_DTYPE)
        # Contiguous copies of two features, which scan faster and stay in the CPU cache.
        self.lengths = np.zeros(0, np.uint32)
        """The number of terms that each slot's postings were counted in."""
        self.created_at = np.zeros(0)
        self.next_turn_slots = np.zeros(0, np.int32)
        """The slot of each turn's next turn, or 0."""
        self.multipliers = np.zeros(0, np.float32)
        self.authors: set[int] = set()
        self.inverted_index = InvertedIndex()
        self.vectors: QuantizedVectors | None = None
        self.has_passage_postings = True
        """False for analyzer version 1, whose postings are all at first slots."""
        self.deferred: DeferredSegments | None = None
        """The first segments, while only their summaries are loaded."""
        self._read_count = 0
        self._boost = boost

    def set_boost(self, boost: Boost) -> None:
        """Recompute the multipliers for `boost`, unless it is close to the current boost."""
        lag = abs((boost.now - self._boost.now).total_seconds()) / boost.weights.half_life_secs
        if lag > _MAX_CLOCK_LAG or boost.weights != self._boost.weights:
            self._boost = boost
            self._update_multipliers(slice(0, self.size))

    def load_changes(self, table: Table) -> list[Array]:
        """Load what any process has written to `table` since `version`.

        Return the slots that were deleted, as one array for each segment that had any.
        """
        state = table.state
        old_size = self.size
        self.has_passage_postings = state.analyzer_version > 1
        self._reserve_slots(state.size)
        if state.encoding is not None:
            if self.vectors is None:
                self.vectors = QuantizedVectors(get_codec(state.encoding, state.dimensions))
            self.vectors.resize(state.size)
        segments = SegmentIndex(table)
        starts = segments.list_changed_starts(self.version)
        if not self.version:
            starts = starts[self._load_summaries(table, starts) :]
        elif self.deferred and starts and starts[0] < self.deferred.end:
            self._load_deferred(self.deferred)
        deletions = []
        for segment in map(segments.read_segment, starts):
            # A slot that is already loaded can only have been deleted, or given a vector or terms.
            reloaded_count = min(max(old_size - segment.start, 0), segment.size)
            deleted_slots = self._load_segment(segment, reloaded_count)
            if deleted_slots is not None:
                deletions.append(deleted_slots)
            if segment.end - self.size >= _LOAD_BATCH_SLOTS:
                self._register_new_slots(segment.end)
        if state.size > self.size:
            self._register_new_slots(state.size)
        self._load_row_changes(table)
        self.has_expiring = self.has_expiring or bool(table.execute(_HAS_EXPIRING_SQL))
        self.version = state.version
        return deletions

    def prepare_reads(self, *, vector_count: int = 0, term_count: int = 0) -> None:
        """Count the reads of `vector_count` vectors and `term_count` terms that a search will make.

        Load the deferred segments once all such reads would have cost as much as that.
        """
        if self.deferred:
            self._read_count += vector_count + term_count * self.deferred.span_count
            if self._read_count * _SLOTS_PER_READ > self.deferred.end:
                self._load_deferred(self.deferred)

    def record_access_counts(self, access_counts: Mapping[int, int]) -> None:
        """Apply a few `access_counts`, by slot, without the overhead of array operations."""
        compute_bonus = self._boost.weights.compute_usage_bonus
        counts = self.slots["uses"]
        passage_counts = self.slots["passage_count"]
        for slot, count in access_counts.items():
            old_count = counts.item(slot)
            if count > old_count:
                counts[slot] = count
                multiplier = self.multipliers.item(slot) + compute_bonus(count)
                multiplier -= compute_bonus(old_count)
                self.multipliers[slot : slot + passage_counts.item(slot)] = multiplier

    def expand_to_passages(self, first_slots: Array) -> Array:
        """Return the slots of all passages of the memories that start at `first_slots`."""
        if not self.has_passages:
            return first_slots
        slots, _ = self.layout.expand_slots(first_slots)
        return slots

    @property
    def layout(self) -> PassageLayout:
        return PassageLayout(self.slots["passage_index"], self.slots["passage_count"])

    def get_first_slots(self, slots: Array) -> Array:
        """Return the first slot of the memory that each of `slots` belongs to."""
        return self.layout.get_first_slots(slots) if self.has_passages else slots

    def _reserve_slots(self, size: int) -> None:
        self.slots = ensure_capacity(self.slots, size)
        self.lengths = ensure_capacity(self.lengths, size)
        self.created_at = ensure_capacity(self.created_at, size)
        self.next_turn_slots = ensure_capacity(self.next_turn_slots, size)
        self.multipliers = ensure_capacity(self.multipliers, size)

    def _load_summaries(self, table: Table, starts: list[int]) -> int:
        """Defer those segments at `starts` whose postings are in buckets. Return their number."""
        span_count = term_buckets.TermBuckets(table).count_spans()
        deferred = DeferredSegments(table, span_count)
        for start, end in pairwise([*starts, table.state.size]):
            if start != deferred.end or end > span_count * term_buckets.SPAN_SLOTS:
                break
            summary = SegmentIndex(table).read_summary(start)
            deferred.add_summary(summary)
            self.slots[start : deferred.end] = np.frombuffer(summary.slots, _SLOT_DTYPE)
            if self.vectors is not None:
                self.vectors.load_sketch(summary)
            if deferred.end - self.size >= _LOAD_BATCH_SLOTS:
                self._register_new_slots(deferred.end)
        if deferred.starts:
            self._set_deferred(deferred)
        return len(deferred.starts)

    def _load_deferred(self, deferred: DeferredSegments) -> None:
        self.inverted_index.remove_postings(0, deferred.end)  # those of an interrupted call
        for segment in map(SegmentIndex(deferred.table).read_segment, deferred.starts):
            self._load_contents(segment)
        self._set_deferred(None)

    def _set_deferred(self, deferred: DeferredSegments | None) -> None:
        self.deferred = deferred
        self.inverted_index.deferred = deferred
        if self.vectors is not None:
            self.vectors.deferred = deferred

    def _load_segment(self, segment: Segment, reloaded_count: int) -> Array | None:
        """Load `segment`, and return which of its first `reloaded_count` slots were deleted."""
        records = np.frombuffer(segment.slots, _SLOT_DTYPE)
        first_new_slot = segment.start + reloaded_count
        deleted_slots = None
        if reloaded_count:
            was_present = self.slots["passage_count"][segment.start : first_new_slot] != 0
            is_deleted = was_present & (records["passage_count"][:reloaded_count] == 0)
            if is_deleted.any():
                deleted_slots = np.flatnonzero(is_deleted) + segment.start
                self._delete_slots(deleted_slots)
            self.inverted_index.remove_postings(segment.start, first_new_slot)
        self.slots[first_new_slot : segment.end] = records[reloaded_count:]
        self._load_contents(segment)
        return deleted_slots

    def _load_contents(self, segment: Segment) -> None:
        self.inverted_index.add_postings(segment.postings)
        if self.vectors is not None and segment.vectors:
            self.vectors.load_records(segment.start, segment.vectors)

    def _register_new_slots(self, new_size: int) -> None:
        """Update the totals and the derived arrays for the slots from `size` to `new_size`."""
        slots = slice(self.size, new_size)
        self.size = new_size
        records = self.slots[slots]
        self.lengths[slots] = records["length"]
        if self.has_passage_postings:
            passage_counts = np.maximum(records["passage_count"], 1)
            self.lengths[slots] = compute_passage_length(records["length"], passage_counts)
        self.created_at[slots] = records["created_at"]
        is_first_passage = (records["passage_index"] == 0) & (records["passage_count"] != 0)
        first_offsets = np.flatnonzero(is_first_passage)
        self.memory_count += len(first_offsets)
        self.passage_count += int(np.count_nonzero(records["passage_count"]))
        self.total_length += int(records["length"][first_offsets].sum())
        self.has_passages = self.has_passages or bool(records["passage_index"].any())
        self.authors.update(records["author"][records["author"] != 0].tolist())
        previous_slots = records["previous"][first_offsets]
        has_previous = previous_slots >= 0
        if has_previous.any():
            turn_slots = first_offsets[has_previous] + slots.start
            self.next_turn_slots[previous_slots[has_previous]] = turn_slots
            self.has_turns = True
        self._update_multipliers(slots)

    def _load_row_changes(self, table: Table) -> None:
        """Load `importance` and `access_count` from updated rows. Segments do not track them."""
        columns = "seq - :base", "CAST(importance * 1e9 AS INTEGER)", "access_count"
        slots, scaled_importances, access_counts = select_int_arrays(
            table, columns, CHANGED_ROWS_SQL, since_version=self.version
        )
        if not len(slots):
            return
        self.slots["importance"][slots] = scaled_importances / 1e9
        # Counts never decrease, and the stored ones may lag those of this process.
        self.slots["uses"][slots] = np.maximum(self.slots["uses"][slots], access_counts)
        self._update_multipliers(self.expand_to_passages(slots))
        self.row_change_version = table.state.version

    def _delete_slots(self, slots: Array) -> None:
        first_slots = slots[self.slots["passage_index"][slots] == 0]
        self.memory_count -= len(first_slots)
        self.passage_count -= len(slots)
        self.total_length -= int(self.slots["length"][first_slots].sum())
        self.slots[slots] = 0
        if self.authors:
            self.authors = set(self.slots["author"].tolist()) - {0}

    def _update_multipliers(self, slots: Array | slice) -> None:
        records = self.slots[slots] if isinstance(slots, slice) else self.slots.take(slots)
        multipliers = self._boost.compute_multipliers(records)
        if self.has_passages:  # only the record of a memory's first slot is up to date
            multipliers = multipliers.take(np.arange(len(records)) - records["passage_index"])
        self.multipliers[slots] = multipliers
