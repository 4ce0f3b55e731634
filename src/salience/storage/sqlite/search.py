"""Candidate retrieval from a namespace's in-memory index."""

from collections.abc import Mapping, Sequence

import numpy as np

from salience.storage.index import BRUTE_FORCE_LIMIT, Array, Postings, TimestampRange
from salience.storage.sqlite.filter_cache import SlotSet
from salience.storage.sqlite.loaded_index import LoadedIndex
from salience.storage.sqlite.vectors import QuantizedVectors

_QUANTIZATION_ERROR = 0.005  # the maximum difference between an estimated and an exact score
# The number of binary vectors that are scanned in the time to fetch and score one int8 vector.
_BINARY_SCAN_SPEEDUP = 20
_EMPTY_RESULT = np.zeros(0, np.intp), np.zeros(0, np.float32)


class LoadedIndexSearch:
    """The SQLite implementation of `IndexSearch`, over the slots `matches` of `index`."""

    def __init__(self, index: LoadedIndex, matches: SlotSet) -> None:
        self._index = index
        self._matches_by_range: dict[TimestampRange | None, SlotSet] = {None: matches}
        self._bounds_query: Array | None = None
        self._upper_bounds: Array | None = None  # cached for `_bounds_query`
        self.memory_count = index.memory_count
        self.passage_count = index.passage_count
        self.mean_length = index.total_length / max(index.passage_count, 1)

    def find_nearest(
        self,
        vector: Array,
        limit: int,
        time_range: TimestampRange | None = None,
        *,
        exact_k: int | None = None,
    ) -> tuple[Array, Array]:
        vectors = self._index.vectors
        if vectors is None:
            return _EMPTY_RESULT
        matches = self._get_matches(time_range)
        slots = self._prune_slots(vectors, vector, matches, limit, min(exact_k or limit, limit))
        if slots is None:
            slots = matches.slots.compress(vectors.get_embedded_mask(matches.slots))
        self._index.prepare_reads(vector_count=len(slots))
        if len(slots) > 4 * limit:
            cosines = vectors.estimate_cosines(slots, vector)
            scores = self._compute_scores(slots, cosines)
            top_k = self._select_top_passages(slots, scores, limit)
            if exact_k is not None and exact_k < limit:
                return self._index.get_first_slots(slots.take(top_k)), cosines.take(top_k)
            slots = slots.compress(scores >= scores.item(top_k.item(-1)) - _QUANTIZATION_ERROR)
        cosines = vectors.compute_cosines(slots, vector)
        top_k = self._select_top_passages(slots, self._compute_scores(slots, cosines), limit)
        return self._index.get_first_slots(slots.take(top_k)), cosines.take(top_k)

    def select_top_k(
        self, slots: Array, values: Array, limit: int, time_range: TimestampRange | None = None
    ) -> Array:
        matches = self._get_matches(time_range)
        scores = values * self._index.multipliers.take(slots)
        if matches.is_full:
            return _argsort_top_k(scores, limit)
        [indices] = matches.mask.take(slots).nonzero()
        return indices.take(_argsort_top_k(scores.take(indices), limit))

    def get_filtered_slots(self, time_range: TimestampRange | None = None) -> Array | None:
        matches = self._get_matches(time_range)
        if matches.is_full or matches.size > BRUTE_FORCE_LIMIT:
            return None
        return matches.slots.compress(self._index.get_first_slots(matches.slots) == matches.slots)

    def compute_cosines(self, slots: Array, vector: Array) -> Array:
        index = self._index
        if index.vectors is None or not len(slots):
            return np.full(len(slots), np.nan)
        passage_slots = index.expand_to_passages(slots)
        cosines = index.vectors.compute_cosines(passage_slots, vector)
        if len(passage_slots) > len(slots):
            first_indices = np.flatnonzero(index.slots["passage_index"][passage_slots] == 0)
            cosines = np.maximum.reduceat(cosines, first_indices)
        cosines[~index.vectors.get_embedded_mask(slots)] = np.nan
        return cosines

    def compute_passage_cosines(self, slots: Array, vector: Array) -> dict[int, Array]:
        vectors = self._index.vectors
        if vectors is None:
            return {}
        slots = slots.compress(vectors.get_embedded_mask(slots))
        if not len(slots):
            return {}
        passage_slots, starts = self._index.layout.expand_slots(slots)
        cosines = vectors.compute_cosines(passage_slots, vector)
        return dict(zip(slots.tolist(), np.split(cosines, starts[1:]), strict=True))

    def get_unit_vectors(self, slots: Array) -> Array:
        if self._index.vectors is None:
            return np.full((len(slots), 1), np.nan)
        return self._index.vectors.get_unit_vectors(slots)

    def get_postings(self, terms: Sequence[int]) -> Postings:
        index = self._index
        index.prepare_reads(term_count=len(terms))
        layout = index.layout if index.has_passages and index.has_passage_postings else None
        return index.inverted_index.get_postings(terms, index.lengths, layout)

    def get_ranking_features(self, slots: Array) -> Array:
        return self._index.slots.take(slots)

    def get_adjacent_turns(self, slots: Array) -> Array:
        index = self._index
        if not index.has_turns:
            return slots[:0]
        previous_slots = index.slots["previous"][slots]
        next_slots = index.next_turn_slots[slots]
        adjacent = np.concatenate([previous_slots[previous_slots >= 0], next_slots[next_slots > 0]])
        return adjacent.compress(index.slots["passage_count"][adjacent] != 0)

    def has_author(self, author: int) -> bool:
        return author in self._index.authors

    def record_access_counts(self, access_counts: Mapping[int, int]) -> None:
        self._index.record_access_counts(access_counts)

    def _get_matches(self, time_range: TimestampRange | None) -> SlotSet:
        cache = self._matches_by_range
        if time_range and time_range not in cache:
            cache[time_range] = cache[None].filter_by_time(time_range, self._index.created_at)
        return cache[time_range]

    def _prune_slots(
        self, vectors: QuantizedVectors, query: Array, matches: SlotSet, limit: int, exact_k: int
    ) -> Array | None:
        """Return the slots of `matches` that can be in the top `limit`, or None to scan them all.

        The slots with the highest upper bounds are scored first. Their scores give a threshold for
        the top `limit`, and only slots whose upper bound reaches it remain candidates.
        """
        index = self._index
        probe_count = 48 + 4 * limit
        min_size = 0 if index.deferred else index.size // _BINARY_SCAN_SPEEDUP
        if matches.size < max(min_size, BRUTE_FORCE_LIMIT, 16 * probe_count):
            return None
        upper_bounds = self._get_upper_bounds(vectors, query, matches)
        if upper_bounds is None:
            return None
        # The passages of a few long memories can fill the first probe.
        for count in probe_count, 8 * probe_count:
            probe_slots = _select_approximate_top_k(upper_bounds, count)
            cosines = vectors.estimate_cosines(probe_slots, query)
            scores = cosines * index.multipliers.take(probe_slots)
            top_k = self._select_top_passages(probe_slots, scores, limit)
            if len(top_k) == limit:
                break
        else:
            return None
        margins = upper_bounds.take(probe_slots) - scores
        violation_count = np.count_nonzero(margins < -_QUANTIZATION_ERROR)
        kth_score = scores.item(top_k.item(-1))
        if kth_score <= 0 or violation_count > len(probe_slots) // 16:
            return None
        threshold = scores.item(top_k.item(exact_k - 1))
        if exact_k < limit:  # the other results get half of a bound's margin
            threshold = min(threshold, kth_score + margins.mean() / 2)
        candidate_mask = upper_bounds >= threshold - _QUANTIZATION_ERROR
        candidate_mask[probe_slots] = True
        [slots] = candidate_mask.nonzero()
        return slots if len(slots) < index.size // 3 else None

    def _get_upper_bounds(
        self, vectors: QuantizedVectors, query: Array, matches: SlotSet
    ) -> Array | None:
        """Return each slot's upper bound for `query`, with 0 outside `matches`."""
        all_matches = self._matches_by_range[None]
        if self._bounds_query is not query:
            self._upper_bounds = vectors.compute_upper_bounds(query, self._index.multipliers)
            self._bounds_query = query
            if self._upper_bounds is not None and not all_matches.is_full:
                self._upper_bounds *= all_matches.mask
        if self._upper_bounds is None or matches is all_matches:
            return self._upper_bounds
        masked_bounds: Array = self._upper_bounds * matches.mask
        return masked_bounds

    def _select_top_passages(self, slots: Array, scores: Array, limit: int) -> Array:
        """Return the index in `slots` of the best passage of each of the top `limit` memories."""
        if not self._index.has_passages:
            return _argsort_top_k(scores, limit)
        depth = 2 * limit
        while True:
            top_k = _argsort_top_k(scores, depth)
            first_slots = self._index.get_first_slots(slots[top_k])
            best_by_memory: dict[int, int] = {}
            for first_slot, position in zip(first_slots.tolist(), top_k.tolist(), strict=True):
                best_by_memory.setdefault(first_slot, position)
            if len(best_by_memory) >= limit or depth >= len(slots):
                return np.array(list(best_by_memory.values())[:limit], np.intp)
            depth *= 8

    def _compute_scores(self, slots: Array, similarities: Array) -> Array:
        boosted = similarities * self._index.multipliers.take(slots)
        return np.where(similarities > 0, boosted, similarities)


def _select_approximate_top_k(values: Array, count: int) -> Array:
    """Return the indices of approximately the `count` highest positive `values`.

    One pass computes strided maxima, which give a cutoff much faster than a full partition.
    """
    width = min(8 * count + 1, len(values))
    maxima = values[: len(values) - len(values) % width].reshape(-1, width).max(axis=0)
    maxima.partition(-count)
    cutoff = maxima.item(-count)
    return (values >= cutoff if cutoff > 0 else values > 0).nonzero()[0]


def _argsort_top_k(scores: Array, limit: int) -> Array:
    """Return the indices of the `limit` highest `scores`, descending. Later indices win ties."""
    if len(scores) <= max(2 * limit, 256):
        return scores.argsort(kind="stable")[: -limit - 1 : -1]
    partitioned = scores.copy()
    partitioned.partition(-limit)
    [indices] = (scores >= partitioned[-limit]).nonzero()
    top_k: Array = indices.take(scores.take(indices).argsort(kind="stable")[: -limit - 1 : -1])
    return top_k
