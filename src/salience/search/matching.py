"""Top-k BM25 retrieval that avoids scoring every passage. A memory scores as its best passage."""

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from salience.search.bm25 import compute_term_weights, compute_tf_weights
from salience.search.indexing import FIELD_ONLY_COUNT, hash_term
from salience.storage.index import Array, IndexSearch, TimestampRange

# A term with a higher document frequency adds to candidates' scores, but supplies no candidates.
_MAX_RARE_FREQUENCY = 10_000
_MAX_POSTINGS = 100_000  # to unpack, and as many to look up, whatever the query's length
_NO_SLOTS = np.zeros(0, np.intp)


class KeywordMatcher:
    """Scores the passages of `index` against `terms`. A term index is a position in `terms`."""

    def __init__(self, index: IndexSearch, terms: Sequence[str]) -> None:
        self._index = index
        self._postings = index.get_postings([hash_term(term) for term in terms])
        self.document_frequencies = self._postings.document_frequencies
        self.term_weights = compute_term_weights(
            terms, self.document_frequencies, index.passage_count
        )

    def get_tf_weights(self, slots: Array, lengths: Array) -> Array:
        """Return the TF weight of each term (row) in the memories at `slots` (columns).

        It is the term's weight in the memory's best passage or, if higher, in its whole text, which
        has `lengths` terms. The latter credits a match that spans passages.
        """
        layout = self._postings.layout
        if layout is None:
            return self._compute_tf_weights(slots, self._postings.get_term_counts(slots))
        passage_slots, starts = layout.expand_slots(slots)
        term_counts = self._postings.get_term_counts(passage_slots)
        tf_weights = self._compute_tf_weights(passage_slots, term_counts)
        if len(passage_slots) == len(slots):
            return tf_weights
        scores = self.term_weights.normalized @ tf_weights
        best = np.lexsort((-scores, layout.get_first_slots(passage_slots))).take(starts)
        is_field_only = term_counts == FIELD_ONLY_COUNT
        total_counts = np.add.reduceat(np.where(is_field_only, 1, term_counts), starts, axis=1)
        total_counts = np.minimum(total_counts, FIELD_ONLY_COUNT - 1)
        whole_weights = compute_tf_weights(total_counts, lengths, self._index.mean_length)
        is_split = np.diff(starts, append=len(passage_slots)) > 1
        return np.maximum(tf_weights.take(best, axis=1), whole_weights * is_split)

    def score_passages(self, slots: Array) -> Array:
        """Return the BM25 score of each passage at `slots`."""
        return self._score_slots(slots, list(range(len(self.document_frequencies))))

    def find_top_slots(self, limit: int, time_range: TimestampRange | None = None) -> Array:
        """Return the slots of the top `limit` matches created in `time_range`, best first."""
        frequencies = self.document_frequencies
        term_indices = [term_index for term_index, count in enumerate(frequencies) if count]
        if not term_indices:
            return _NO_SLOTS
        term_indices.sort(key=frequencies.__getitem__)
        slots = self._index.get_filtered_slots(time_range)
        if slots is not None and len(slots) * len(term_indices) < sum(frequencies):
            if self._postings.layout:
                slots, _ = self._postings.layout.expand_slots(slots)
            scores = self._score_slots(slots, term_indices)
            return self._select_top_slots(slots[scores > 0], scores[scores > 0], limit, time_range)
        sorted_frequencies = [frequencies[term_index] for term_index in term_indices]
        rare_count = min(
            bisect(sorted_frequencies, _MAX_RARE_FREQUENCY),
            bisect(list(accumulate(sorted_frequencies)), _MAX_POSTINGS),
        )
        rare_count = max(rare_count, 1)
        while True:  # more frequent terms supply candidates only if the rarer ones supply too few
            top_slots = self._find_by_rare_terms(
                term_indices[:rare_count], term_indices[rare_count:], limit, time_range
            )
            if len(top_slots) == limit or rare_count >= len(term_indices):
                return top_slots
            rare_count += 1 + rare_count // 2

    def _find_by_rare_terms(
        self,
        rare_terms: list[int],
        common_terms: list[int],
        limit: int,
        time_range: TimestampRange | None,
    ) -> Array:
        slots, scores = self._score_postings(rare_terms)
        if common_terms:
            if len(slots) * len(common_terms) > _MAX_POSTINGS:
                top = np.sort(self._select_top_passages(slots, scores, 16 * limit, time_range))
                slots = slots[top]
                scores = scores[top]
            scores += self._score_slots(slots, common_terms)
        return self._select_top_slots(slots, scores, limit, time_range)

    def _score_postings(self, term_indices: list[int]) -> tuple[Array, Array]:
        """Return the ascending slots that contain any of `term_indices`, and their BM25 scores."""
        slots, term_counts = self._postings.unpack(term_indices)
        scores = self._compute_tf_weights(slots, term_counts)
        frequencies = [self.document_frequencies[term_index] for term_index in term_indices]
        scores *= self.term_weights.normalized.take(term_indices).repeat(frequencies)
        if len(term_indices) == 1:
            return slots, scores
        order = slots.argsort(kind="stable")  # merges the terms' sorted runs
        slots = slots.take(order)
        is_first = np.empty(len(slots), np.bool_)
        is_first[0] = True
        is_first[1:] = slots[1:] != slots[:-1]
        [starts] = is_first.nonzero()
        return slots.take(starts), np.add.reduceat(scores.take(order), starts)

    def _score_slots(self, slots: Array, term_indices: list[int]) -> Array:
        weights = self.term_weights.normalized.take(term_indices)
        term_counts = self._postings.get_term_counts(slots, term_indices)
        scores: Array = weights.dot(self._compute_tf_weights(slots, term_counts))
        return scores

    def _compute_tf_weights(self, slots: Array, term_counts: Array) -> Array:
        lengths = self._postings.lengths.take(slots)
        return compute_tf_weights(term_counts, lengths, self._index.mean_length)

    def _select_top_slots(
        self, slots: Array, scores: Array, limit: int, time_range: TimestampRange | None
    ) -> Array:
        top_slots = slots.take(self._select_top_passages(slots, scores, limit, time_range))
        layout = self._postings.layout
        return layout.get_first_slots(top_slots) if layout else top_slots

    def _select_top_passages(
        self, slots: Array, scores: Array, limit: int, time_range: TimestampRange | None
    ) -> Array:
        """Return the index in the ascending `slots` of the top `limit` memories' best passages."""
        layout = self._postings.layout
        if layout is None or not len(slots):
            return self._index.select_top_k(slots, scores, limit, time_range)
        first_slots = layout.get_first_slots(slots)
        is_first = np.diff(first_slots, prepend=-1) != 0
        best_scores = np.maximum.reduceat(scores, is_first.nonzero()[0])
        [best] = (scores == best_scores.take(is_first.cumsum() - 1)).nonzero()
        best = best[np.diff(first_slots.take(best), prepend=-1) != 0]  # the first of any tie
        top_k = self._index.select_top_k(first_slots[best], best_scores, limit, time_range)
        indices: Array = best.take(top_k)
        return indices
