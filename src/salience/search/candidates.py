"""Retrieving the few hundred candidates that are ranked for a text query."""

import numpy as np

from salience.search.features import CandidateFeatures
from salience.search.indexing import hash_name
from salience.search.matching import KeywordMatcher
from salience.search.query_parser import ParsedQuery
from salience.storage.index import Array, IndexSearch, TimestampRange

# Each count applies twice: to the vector results and to the keyword results.
_MIN_CANDIDATES = 60
_SEED_COUNT = 20  # top results whose adjacent turns are added
_DATE_RANGE_CANDIDATES = 20  # additional results from the query's date range
_MAX_REPORTING_DELAY_SECS = 6 * 86_400  # an event may be recorded this long after it happened
_NO_SLOTS = np.zeros(0, np.intp)


def retrieve_candidates(
    index: IndexSearch,
    matcher: KeywordMatcher,
    query: ParsedQuery,
    vector: Array | None,
    k: int,
    extra_slots: Array = _NO_SLOTS,
) -> tuple[Array, CandidateFeatures]:
    """Return the ascending slots and the features of the candidates for the top `k` of `query`.

    They come from `index` by keyword through `matcher` and, if `vector` is given, by cosine.
    `extra_slots` are candidates too.
    """

    def find_top_slots(limit: int, time_range: TimestampRange | None = None) -> list[Array]:
        vector_slots = _NO_SLOTS
        if vector is not None:
            vector_slots, _ = index.find_nearest(vector, limit, time_range, exact_k=k)
        return [vector_slots, matcher.find_top_slots(limit, time_range)]

    results = find_top_slots(max(_MIN_CANDIDATES, 2 * k))
    seed_slots = np.concatenate([top_slots[:_SEED_COUNT] for top_slots in results])
    if query.date_range:
        start = query.date_range.start.timestamp()
        end = query.date_range.end.timestamp() + _MAX_REPORTING_DELAY_SECS
        results += find_top_slots(_DATE_RANGE_CANDIDATES, (start, end))
    top_slots = np.concatenate([*results, extra_slots])
    slots, passes_filter = _add_adjacent_turns(index, top_slots, seed_slots)
    stored = index.get_ranking_features(slots)
    sessions = stored["session"]
    previous_slots = stored["previous"]
    lengths = stored["length"].astype(np.intp)
    cosines = None if vector is None else index.compute_cosines(slots, vector)
    return slots, CandidateFeatures(
        memory_count=index.memory_count,
        term_weights=matcher.term_weights,
        tf_weights=matcher.get_tf_weights(slots, lengths),
        lengths=lengths,
        cosines=None if cosines is None or np.isnan(cosines).all() else cosines,
        created_at=stored["created_at"],
        sessions=sessions,
        previous_indices=_find_indices(slots, previous_slots),
        is_first_turn=(previous_slots < 0) & (sessions != 0),
        by_named_author=_is_in(stored["author"], [hash_name(name) for name in query.authors]),
        flags=stored["flags"],
        passes_filter=passes_filter,
    )


def _add_adjacent_turns(
    index: IndexSearch, top_slots: Array, seed_slots: Array
) -> tuple[Array, Array]:
    """Add two turns on each side of each seed. Return the slots and which pass the filter."""
    adjacent = index.get_adjacent_turns(seed_slots)
    if not len(adjacent):
        slots = _sort_unique(top_slots)
        return slots, np.ones(len(slots), np.bool_)
    slots = _sort_unique(np.concatenate([top_slots, adjacent, index.get_adjacent_turns(adjacent)]))
    passes_filter = np.zeros(len(slots), np.bool_)
    passes_filter[index.select_top_k(slots, np.ones(len(slots)), len(slots))] = True
    return slots, passes_filter


def _sort_unique(slots: Array) -> Array:
    """Equivalent to `np.unique`, which is slower and imports more of NumPy on its first call."""
    return np.array(sorted(set(slots.tolist())), np.intp)


def _find_indices(sorted_slots: Array, targets: Array) -> Array:
    """Return the index in `sorted_slots` of each of `targets`, or -1 if it is absent."""
    indices = sorted_slots.searchsorted(targets)
    return np.where(sorted_slots.take(indices, mode="clip") == targets, indices, -1)


def _is_in(values: Array, targets: list[int]) -> Array:
    if not targets:
        return np.zeros(len(values), np.bool_)
    mask: Array = (values[:, None] == np.array(targets, values.dtype)).any(axis=1)
    return mask
