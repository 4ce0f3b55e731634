"""The in-memory inverted index: sorted arrays of postings, looked up by binary search."""

from collections.abc import Sequence

import numpy as np

from salience.storage.index import COUNT_BITS, Array, PassageLayout, Postings
from salience.storage.sqlite.deferred_segments import DeferredSegments
from salience.storage.sqlite.term_buckets import SLOT_MASK, TERM_SHIFT

_MAX_DELTA_POSTINGS = 1 << 16
_MAX_UNSORTED_RUNS = 32  # each is filtered whenever a segment is reloaded
_MIN_AND_MAX_LOW_BITS = np.array([[0], [(1 << TERM_SHIFT) - 1]])


class InvertedIndex:
    """A main run and a small delta run, so that a write does not sort all postings again."""

    def __init__(self) -> None:
        self.deferred: DeferredSegments | None = None
        """The source of the first slots' postings, while they are not loaded."""
        self._main_run = np.zeros(0, np.int64)
        self._delta_run = np.zeros(0, np.int64)
        self._unsorted: list[Array] = []
        self._stale_ranges: list[slice] = []

    def add_postings(self, packed: bytes) -> None:
        """Add the postings in `packed`."""
        self._unsorted.append(np.frombuffer(packed, "<i8"))

    def remove_postings(self, start: int, end: int) -> None:
        """Remove the postings added so far for the slots from `start` up to `end`."""
        if len(self._unsorted) > _MAX_UNSORTED_RUNS:
            self._apply_changes()
        self._unsorted = [_remove_slots(run, [slice(start, end)]) for run in self._unsorted]
        self._stale_ranges.append(slice(start, end))

    def get_postings(
        self, terms: Sequence[int], lengths: Array, layout: PassageLayout | None
    ) -> Postings:
        """Return the postings of `terms`, with the namespace's `lengths` and `layout`."""
        self._apply_changes()
        bounds = np.array(terms, np.int64) << TERM_SHIFT | _MIN_AND_MAX_LOW_BITS
        lists = _slice_run(self._main_run, bounds)
        if len(self._delta_run):
            lists = list(map(_merge_runs, lists, _slice_run(self._delta_run, bounds), strict=True))
        if self.deferred:
            lists = list(map(_merge_runs, self.deferred.read_postings(terms), lists, strict=True))
        return Postings(lists, bounds[0], SLOT_MASK, lengths, layout)

    def _apply_changes(self) -> None:
        if self._stale_ranges:
            self._main_run = _remove_slots(self._main_run, self._stale_ranges)
            self._delta_run = _remove_slots(self._delta_run, self._stale_ranges)
            self._stale_ranges = []
        if self._unsorted:
            self._merge_unsorted()

    def _merge_unsorted(self) -> None:
        added = np.concatenate(self._unsorted)
        added.sort()
        self._unsorted = []
        self._delta_run = _merge_runs(self._delta_run, added)
        if len(self._delta_run) > _MAX_DELTA_POSTINGS or not len(self._main_run):
            self._main_run = _merge_runs(self._main_run, self._delta_run)
            self._delta_run = np.zeros(0, np.int64)


def _remove_slots(run: Array, ranges: Sequence[slice]) -> Array:
    is_kept = np.ones(max(slots.stop for slots in ranges) + 1, np.bool_)
    for slots in ranges:
        is_kept[slots] = False
    remaining: Array = run[is_kept.take(run >> COUNT_BITS & SLOT_MASK, mode="clip")]
    return remaining


def _slice_run(run: Array, bounds: Array) -> list[Array]:
    return [run[start:end] for start, end in zip(*run.searchsorted(bounds).tolist(), strict=True)]


def _merge_runs(first: Array, second: Array) -> Array:
    if not (len(first) and len(second)):
        return first if len(first) else second
    merged = np.concatenate([first, second])
    merged.sort(kind="stable")  # linear time, because Timsort detects the two sorted runs
    return merged
