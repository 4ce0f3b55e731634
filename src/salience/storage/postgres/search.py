"""Candidate retrieval. The server computes cosines, and sends numbers and not whole rows."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from salience.storage.index import (
    BRUTE_FORCE_LIMIT,
    FEATURE_TYPE_CODES,
    Array,
    Boost,
    Postings,
    RankingFeatures,
    TimestampRange,
)
from salience.storage.namespace import NAMESPACE_RANGE_SQL
from salience.storage.postgres.binary_index import (
    BOOST_COLUMNS,
    CachedBinaryIndex,
    SearchCache,
    compute_cosine_bound,
    estimate_cosines,
    fetch_candidates,
)
from salience.storage.postgres.postings import fetch_postings
from salience.storage.postgres.wire_format import (
    SEQ_IN_SQL,
    decode_halfvecs,
    encode_halfvecs,
    encode_seqs,
    fetch_columns,
)
from salience.storage.query_builder import MemoryFilter, compile_filter
from salience.storage.table import Table
from salience.utils.datetimes import to_micros

_FEATURE_NAMES = (*RankingFeatures._fields, "passage_count")
_FEATURES_DTYPE = np.dtype(list(zip(_FEATURE_NAMES, f"{FEATURE_TYPE_CODES}H", strict=True)))
_INTEGER_FEATURE_COLUMNS = dict.fromkeys(
    ("length", "session", "author", "coalesce(previous - :base, -1)", "flags", "passages"), "bigint"
)
_SLOT_COLUMN = {"seq - :base": "bigint"}
_MAX_PREFETCHED_AUTHORS = 200

_MIN_BINARY_INDEX_DIMENSIONS = 128
# Margins, in standard deviations of the error of an approximate cosine:
_HAMMING_SIGMAS = 1.6  # for the bound from a candidate's Hamming distance
_ESTIMATE_SIGMAS = 3.0  # for `estimate_cosines`, whose error is measured on the probes
_CUTOFF_SIGMAS = 0.5  # for passages beyond the cutoff, which also get the maximum multiplier

_SlotValues = tuple[Array, Array]
"""Slots, and one number for each."""


class _Totals(NamedTuple):
    memory_count: int
    passage_count: int
    total_length: int
    server_epoch: Hashable
    """Changes when a backup is restored or a standby is promoted."""


class PostgresSearch:
    """The PostgreSQL implementation of `IndexSearch`."""

    def __init__(
        self, table: Table, cache: SearchCache, memory_filter: MemoryFilter, boost: Boost
    ) -> None:
        self._table = table
        self._state = table.state
        self._cache = cache
        self._cache_key = (table.state.base, table.state.generation)
        self._filter = memory_filter
        self._boost = boost
        self._filtered_slots: dict[TimestampRange | None, Array | None] = {}
        filter_sql = compile_filter(memory_filter, table.dialect)
        self._predicate = filter_sql.predicate
        self._params = {"now": to_micros(boost.now), **filter_sql.params}

    @property
    def memory_count(self) -> int:
        return self._totals.memory_count

    @property
    def passage_count(self) -> int:
        return self._totals.passage_count

    @property
    def mean_length(self) -> float:
        return self._totals.total_length / max(self.passage_count, 1)

    def find_nearest(
        self,
        vector: Array,
        limit: int,
        time_range: TimestampRange | None = None,
        *,
        exact_k: int | None = None,
    ) -> _SlotValues:
        filtered_slots = self.get_filtered_slots(time_range)
        if filtered_slots is None and self._uses_binary_index():
            nearest = self._search_binary_index(vector, limit, time_range)
            if nearest is not None:
                return nearest
        slots, cosines = self._fetch_cosines(vector, filtered_slots)
        top_k = self.select_top_k(slots, cosines, limit, time_range)
        return slots[top_k], cosines[top_k]

    def select_top_k(
        self, slots: Array, values: Array, limit: int, time_range: TimestampRange | None = None
    ) -> Array:
        max_multipliers: Array | float = self._boost.weights.compute_max_multiplier()
        if len(slots) > 8 * limit and self._cached_index:
            boost_inputs = self._cached_index.get_boost_inputs(slots)
            multipliers = self._compute_multipliers(slots, boost_inputs)
            max_multipliers = np.where(np.isnan(multipliers), max_multipliers, multipliers)
        top_k, _ = self._score_top_k(slots, values, max_multipliers, limit, time_range)
        return top_k

    def get_filtered_slots(self, time_range: TimestampRange | None = None) -> Array | None:
        if not self._filter.conditions and (not time_range or self._cached_index):
            return None
        if time_range not in self._filtered_slots:
            slots, _ = self._fetch_multipliers(None, time_range)
            is_selective = len(slots) <= BRUTE_FORCE_LIMIT
            self._filtered_slots[time_range] = np.sort(slots) if is_selective else None
        return self._filtered_slots[time_range]

    def compute_cosines(self, slots: Array, vector: Array) -> Array:
        return _align_values(slots, *self._fetch_cosines(vector, slots), np.nan)

    def compute_passage_cosines(self, slots: Array, vector: Array) -> dict[int, Array]:
        rows = self._table.execute(
            f"""SELECT seq - :base,
                array_agg(inner_product(vector, :vector::halfvec) ORDER BY passage)
            FROM vectors WHERE {SEQ_IN_SQL} GROUP BY seq""",
            vector=encode_halfvecs(vector[None])[0],
            seqs=encode_seqs(self._table, slots),
        )
        return {slot: np.array(cosines) for slot, cosines in rows}

    def get_unit_vectors(self, slots: Array) -> Array:
        sql = f"SELECT seq - :base, vector FROM vectors WHERE {SEQ_IN_SQL} AND passage = 0"
        rows = self._table.execute(sql, seqs=encode_seqs(self._table, slots))
        halfvecs: dict[int, bytes] = dict(rows)
        vectors = np.full((len(slots), self._state.dimensions or 1), np.nan, np.float32)
        indices = [index for index, slot in enumerate(slots.tolist()) if slot in halfvecs]
        if indices:
            vectors[indices] = decode_halfvecs([halfvecs[slot] for slot in slots[indices].tolist()])
        return vectors

    def get_postings(self, terms: Sequence[int]) -> Postings:
        return fetch_postings(self._table, terms)

    def get_ranking_features(self, slots: Array) -> Array:
        row_slots, *columns = fetch_columns(
            self._table,
            _SLOT_COLUMN | BOOST_COLUMNS | _INTEGER_FEATURE_COLUMNS,
            f"""traits, LATERAL (SELECT created_at, importance, access_count, passages
                FROM memories WHERE seq = traits.seq LIMIT 1) AS memory WHERE {SEQ_IN_SQL}""",
            seqs=encode_seqs(self._table, slots),
        )
        features = np.empty(len(row_slots), _FEATURES_DTYPE)
        for name, column in zip(_FEATURE_NAMES, columns, strict=True):
            features[name] = column
        return _align_values(slots, row_slots, features, 0)

    def get_adjacent_turns(self, slots: Array) -> Array:
        if not len(slots):
            return slots
        [adjacent_slots] = fetch_columns(
            self._table,
            _SLOT_COLUMN,
            f"""(SELECT seq FROM traits WHERE previous = ANY(:seqs::bigint[])
            UNION ALL SELECT seq FROM traits
                WHERE seq = ANY(ARRAY(SELECT previous FROM traits WHERE {SEQ_IN_SQL}))
            ) AS adjacent""",
            seqs=encode_seqs(self._table, slots),
        )
        return adjacent_slots

    def has_author(self, author: int) -> bool:
        if len(self._prefetched_authors) < _MAX_PREFETCHED_AUTHORS:
            return author in self._prefetched_authors
        sql = "SELECT 1 FROM traits WHERE base = :base AND author = :author AND author > 0 LIMIT 1"
        return bool(self._table.execute(sql, author=author))

    def record_access_counts(self, access_counts: Mapping[int, int]) -> None:
        self._cache.record_access_counts(self._cache_key, access_counts)

    @cached_property
    def _totals(self) -> _Totals:
        sql = """SELECT memories, passages, length, tableoid || ' ' || pg_postmaster_start_time()
            FROM totals WHERE seq = :base"""
        rows = self._table.execute(sql)
        return _Totals(*rows[0]) if rows else _Totals(0, 0, 0, None)

    @cached_property
    def _cached_index(self) -> CachedBinaryIndex | None:
        if not self._uses_binary_index():
            return None
        return self._cache.get_index((*self._cache_key, self._totals.server_epoch), self._table)

    @cached_property
    def _unflushed_access_counts(self) -> _SlotValues:
        return self._cache.get_access_counts(self._cache_key)

    @cached_property
    def _prefetched_authors(self) -> set[int]:
        """The first author hashes, by a skip scan. A query calls `has_author` for every word."""
        next_sql = """SELECT min(author) FROM traits
            WHERE base = :base AND author > 0 AND author > last"""
        sql = f"""WITH RECURSIVE authors (last) AS (
            SELECT 0::bigint UNION ALL SELECT ({next_sql}) FROM authors WHERE last IS NOT NULL
        ) SELECT last FROM authors WHERE last > 0 LIMIT {_MAX_PREFETCHED_AUTHORS}"""
        return {author for (author,) in self._table.execute(sql)}

    def _uses_binary_index(self) -> bool:
        return self._state.size > BRUTE_FORCE_LIMIT and bool(self._state.dimensions)

    def _score_top_k(
        self,
        slots: Array,
        values: Array,
        max_multipliers: Array | float,
        limit: int,
        time_range: TimestampRange | None,
    ) -> tuple[Array, Array]:
        """Return the indices in `slots` and the scores of the top `limit` matches of the filter.

        `values` and `max_multipliers` give an upper bound on each score. Rows are fetched in
        descending order of that bound, until no remaining row can reach the top `limit`.
        """
        upper_bounds = _compute_scores(values, max_multipliers)
        pending = upper_bounds.argsort()[::-1]
        indices = pending[:0]
        scores = np.zeros(0)
        batch_size = 16 + limit * (4 if isinstance(max_multipliers, float) else 1)
        while len(pending):
            batch = pending[:batch_size]
            pending = pending[batch_size:]
            batch_size *= 16
            matches = self._fetch_multipliers(slots[batch], time_range)
            multipliers = _align_values(slots[batch], *matches, np.nan)
            match_mask = ~np.isnan(multipliers)
            indices = np.append(indices, batch[match_mask])
            scores = np.append(scores, _compute_scores(values[batch], multipliers)[match_mask])
            # A tie goes to the later slot.
            top_k = np.lexsort((slots[indices], scores))[: -limit - 1 : -1]
            indices = indices[top_k]
            scores = scores[top_k]
            if len(top_k) == limit:
                pending = pending[upper_bounds[pending] >= scores[-1]]
        return indices, scores

    def _search_binary_index(
        self, vector: Array, limit: int, time_range: TimestampRange | None
    ) -> _SlotValues | None:
        """Return the result of `find_nearest`, or None if the binary index cannot determine it.

        The candidates with the highest upper bounds are probed first, which sets a score
        threshold. Another candidate's exact cosine is fetched only if both its upper bound and its
        estimated score reach that threshold.
        """
        bit_count = len(vector)
        if bit_count < _MIN_BINARY_INDEX_DIMENSIONS:
            return None
        candidate_count = 6000 + 50 * limit
        if self._cached_index:
            candidates = self._cached_index.find_candidates(vector, candidate_count, time_range)
        else:
            candidates = fetch_candidates(self._table, vector, candidate_count)
        multipliers = self._compute_multipliers(candidates.slots, candidates.boost_inputs)
        cosine_bounds = compute_cosine_bound(candidates.distances, bit_count, _HAMMING_SIGMAS)
        upper_bounds = _compute_scores(cosine_bounds, multipliers)

        def get_multipliers(slots: Array) -> Array:
            return _align_values(slots, candidates.slots, multipliers, np.nan)

        def keep_top_k(slots: Array, cosines: Array) -> tuple[Array, Array, float]:
            """Return the top `limit` of `slots`, their cosines, and the score threshold."""
            top_k, scores = self._score_top_k(
                slots, cosines, get_multipliers(slots), limit, time_range
            )
            return slots[top_k], cosines[top_k], scores[-1] if len(top_k) == limit else -np.inf

        probes = upper_bounds.argsort()[: -(100 + 4 * limit) : -1]
        probe_slots, cosines = self._fetch_cosines(vector, candidates.slots[probes])
        exact_cosines = _align_values(candidates.slots[probes], probe_slots, cosines, np.nan)
        if np.count_nonzero(exact_cosines > cosine_bounds[probes]) > len(exact_cosines) / 4:
            return None  # the bounds do not hold for these vectors
        slots, cosines, threshold = keep_top_k(probe_slots, cosines)

        shortlist = np.flatnonzero(upper_bounds >= threshold)
        if len(shortlist) > len(probes) and len(probe_slots) > 50:
            errors = exact_cosines - estimate_cosines(candidates.signs[probes], vector)
            margin = max(np.nanmean(errors), 0) + _ESTIMATE_SIGMAS * np.nanstd(errors)
            estimates = estimate_cosines(candidates.signs[shortlist], vector) + margin
            shortlist = shortlist[_compute_scores(estimates, multipliers[shortlist]) >= threshold]
        unprobed_slots = np.setdiff1d(candidates.slots[shortlist], probe_slots)
        if len(unprobed_slots):
            other_slots, other_cosines = self._fetch_cosines(vector, unprobed_slots)
            mask = _compute_scores(other_cosines, get_multipliers(other_slots)) >= threshold
            if mask.any():
                slots, cosines, threshold = keep_top_k(
                    np.append(slots, other_slots[mask]), np.append(cosines, other_cosines[mask])
                )

        if candidates.cutoff is None:
            return slots, cosines
        cutoff_cosine = compute_cosine_bound(candidates.cutoff + 1, bit_count, _CUTOFF_SIGMAS)
        cutoff_score = _compute_scores(cutoff_cosine, self._boost.weights.compute_max_multiplier())
        return (slots, cosines) if threshold >= cutoff_score else None

    def _fetch_cosines(self, vector: Array, slots: Array | None) -> _SlotValues:
        """Return each memory's best passage cosine to `vector`, for `slots` or, if None, all."""
        if self._state.dimensions is None or (slots is not None and not len(slots)):
            return np.zeros(0, np.int64), np.zeros(0)
        row_slots, cosines = fetch_columns(
            self._table,
            _SLOT_COLUMN | {"inner_product(vector, :vector::halfvec)": "float8"},
            f"vectors WHERE {NAMESPACE_RANGE_SQL if slots is None else SEQ_IN_SQL}",
            vector=encode_halfvecs(vector[None])[0],
            seqs=None if slots is None else encode_seqs(self._table, slots),
        )
        order = row_slots.argsort(kind="stable")
        group_starts = np.flatnonzero(np.diff(row_slots[order], prepend=-1))
        return row_slots[order[group_starts]], np.maximum.reduceat(cosines[order], group_starts)

    def _fetch_multipliers(
        self, slots: Array | None, time_range: TimestampRange | None
    ) -> _SlotValues:
        """Return those of `slots` that match the filter and `time_range`, and their multipliers.

        If `slots` is None, scan the namespace for at most `BRUTE_FORCE_LIMIT` + 1 matches.
        """
        where = self._predicate
        params = dict(self._params)
        if time_range:
            where += " AND created_at BETWEEN :earliest AND :latest"
            params["earliest"] = round(time_range[0] * 1e6)
            params["latest"] = round(time_range[1] * 1e6)
        if slots is None:
            row_filter = self._table.build_row_filter(self._filter, BRUTE_FORCE_LIMIT)
            where += f" AND {row_filter.where} LIMIT {BRUTE_FORCE_LIMIT + 1}"
            params |= row_filter.params
        else:
            where += f" AND {SEQ_IN_SQL}"
            params["seqs"] = encode_seqs(self._table, slots)
        source_sql = f"(SELECT * FROM memories WHERE {where}) AS selected"
        row_slots, *boost_inputs = fetch_columns(
            self._table, _SLOT_COLUMN | BOOST_COLUMNS, source_sql, **params
        )
        return row_slots, self._compute_multipliers(row_slots, np.array(boost_inputs))

    def _compute_multipliers(self, slots: Array, boost_inputs: Array) -> Array:
        created_at, importance, stored_counts = boost_inputs
        unflushed_counts = _align_values(slots, *self._unflushed_access_counts, 0)
        access_counts = np.maximum(stored_counts, unflushed_counts)
        features = {"created_at": created_at, "importance": importance, "uses": access_counts}
        return self._boost.compute_multipliers(cast(Array, features))


def _compute_scores(similarities: Array, multipliers: Array | float) -> Array:
    return np.where(similarities > 0, similarities * multipliers, similarities)


def _align_values(slots: Array, value_slots: Array, values: Array, default: float) -> Array:
    """Return for each of `slots` its item of `values`, keyed by `value_slots`, or `default`."""
    aligned = np.full(len(slots), default, values.dtype)
    if len(value_slots):
        order = value_slots.argsort(kind="stable")
        indices = order.take(value_slots[order].searchsorted(slots), mode="clip")
        match_mask = value_slots[indices] == slots
        aligned[match_mask] = values[indices[match_mask]]
    return aligned
