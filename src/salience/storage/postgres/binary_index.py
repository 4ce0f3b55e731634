"""The `sketches` table: each vector's sign bits and its memory's boost inputs, in about 80 bytes.

It only selects the candidates whose exact cosines are computed. For a new process, the server
scans it. A process that repeatedly searches a large namespace caches it, and refreshes the cache
within the transaction of each search.
"""

import math
import threading
import time
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from salience.storage.index import Array, TimestampRange
from salience.storage.namespace import NAMESPACE_RANGE_SQL, NamespaceState
from salience.storage.postgres.wire_format import (
    SEQ_IN_SQL,
    encode_seqs,
    encode_signs,
    fetch_columns,
)
from salience.storage.table import Table

BOOST_COLUMNS = {
    "created_at / 1e6::float8": "float8",
    "importance": "float8",
    "access_count": "real",
}
"""The inputs of a score multiplier, with their SQL types, in both `sketches` and `memories`."""

_SEARCHES_BEFORE_CACHING = 3  # for a command that searches once, caching costs more than it saves
_MAX_CACHE_BYTES = 256 << 20
_MAX_CACHED_NAMESPACES = 1024
_SAMPLE_SIZE = 400
_ACCESS_COUNT_TTL_SECS = 1.5  # a count is kept for at least this long, by when it is flushed
_MAX_SNAPSHOT_LAG_SECS = 0.25  # how long after a refresh an older snapshot is not a restore
_CHANGED_SINCE_SQL = "version > :base + :since_version AND version < :end"
_COUNT_INCONSISTENT_SQL = f"""SELECT count(*)
    FROM (SELECT seq, passage, binary_quantize(vector)::varbit AS signs,
            created_at, importance, access_count::real AS access_count
        FROM vectors JOIN memories USING (seq) WHERE {NAMESPACE_RANGE_SQL}) AS expected
    FULL JOIN (SELECT * FROM sketches WHERE {NAMESPACE_RANGE_SQL}) AS actual USING (seq, passage)
    WHERE (expected.signs, expected.created_at, expected.importance, expected.access_count, TRUE)
        IS DISTINCT FROM (actual.signs, actual.created_at, actual.importance, actual.access_count,
            actual.version > :base AND actual.version <= :version)"""


class Candidates(NamedTuple):
    """The passages whose sign bits have the smallest Hamming distances to a query's."""

    slots: Array
    """The first slot of each passage's memory."""
    signs: Array
    """One row of packed bits for each passage."""
    distances: Array
    boost_inputs: Array
    """One row for each of `BOOST_COLUMNS`."""
    cutoff: float | None
    """All other passages have a greater distance than this. None if there are no others."""


def compute_cosine_bound(distances: Any, bit_count: int, sigmas: float) -> Any:
    """Return a probable upper bound on the cosine at each of the Hamming `distances`.

    Vectors at an angle θ differ in about θ/π of their `bit_count` signs, with a binomial error.
    The bound allows for `sigmas` standard deviations of that error.
    """
    min_distances = np.maximum(distances - sigmas * math.sqrt(bit_count) / 2, 0)
    return np.cos(math.pi * min_distances / bit_count)


def estimate_cosines(signs: Array, vector: Array) -> Array:
    """Estimate the cosine of each row of `signs` to `vector`.

    Using the components of `vector`, and not only their signs, halves the error.
    """
    bits = np.unpackbits(signs, axis=1, count=len(vector))
    dot_products: Array = 2 * np.einsum("ij,j->i", bits, vector) - vector.sum()
    return dot_products * math.sqrt(math.pi / 2 / len(vector))


def fetch_candidates(table: Table, vector: Array, target_count: int) -> Candidates:
    """Return about `target_count` passages near `vector`, by a scan on the server.

    The distance cutoff is a percentile of a sample.
    """
    slot_count = table.state.size
    distance_sql = "signs <~> :signs::varbit"
    slots, signs, distances, *boost_inputs = fetch_columns(
        table,
        {"seq - :base": "bigint", "signs": "varbit", distance_sql: "float8"} | BOOST_COLUMNS,
        f"""sketches WHERE {_CHANGED_SINCE_SQL} AND {distance_sql} <= (
            SELECT percentile_disc(:fraction::float8) WITHIN GROUP (ORDER BY {distance_sql})
            FROM sketches WHERE {SEQ_IN_SQL})""",
        since_version=0,
        signs=encode_signs(vector),
        fraction=min(target_count / slot_count, 1.0),
        seqs=encode_seqs(table, np.linspace(0, slot_count - 1, _SAMPLE_SIZE)),
    )
    return Candidates(slots, signs, distances, np.array(boost_inputs), distances.max(initial=0))


def count_inconsistent_rows(table: Table) -> int:
    """Return the number of missing, extra or incorrect `sketches` rows of `table`."""
    return int(table.execute(_COUNT_INCONSISTENT_SQL)[0][0])


class CachedBinaryIndex:
    """A namespace's binary index in memory, by slot.

    It may contain deleted memories, or be newer than a reader's snapshot.
    """

    def __init__(self, bit_count: int) -> None:
        self.search_count = 0
        self._lock = threading.Lock()
        self._state: NamespaceState | None = None
        self._refreshed_at = 0.0
        self._slots = np.zeros(0, np.int32)
        """The first slot of each passage's memory, or -1 if the passage has no vector."""
        self._sign_words = np.zeros((math.ceil(bit_count / 64), 0), np.uint64)
        self._boost_inputs = np.zeros((len(BOOST_COLUMNS), 0))

    def compute_size_bytes(self, slot_count: int) -> int:
        """Return the memory that `slot_count` slots need."""
        return slot_count * (4 + 8 * len(self._sign_words) + 8 * len(self._boost_inputs))

    @property
    def size_bytes(self) -> int:
        return self.compute_size_bytes(len(self._slots))

    def refresh(self, table: Table) -> bool:
        """Fetch the rows of `table` that any process has written since the last refresh.

        Return False, and fetch nothing, if the database may have been restored since then.
        """
        with self._lock:
            cached_state = self._state
            if cached_state is not None:
                if table.state.version < cached_state.version:
                    is_recent = time.monotonic() < self._refreshed_at + _MAX_SNAPSHOT_LAG_SECS
                    return is_recent and cached_state.descends_from(table.state)
                if not table.state.descends_from(cached_state):
                    return False
                if table.state.version == cached_state.version:
                    return True
            slots, passages, signs, *boost_inputs = fetch_columns(
                table,
                {"seq - :base": "bigint", "passage": "integer", "signs": "varbit"} | BOOST_COLUMNS,
                f"sketches WHERE {_CHANGED_SINCE_SQL}",
                since_version=0 if cached_state is None else cached_state.version,
            )
            self._ensure_capacity(table.state.size)
            passage_slots = slots + passages
            if len(passage_slots):
                self._slots[passage_slots] = slots
                self._boost_inputs[:, passage_slots] = boost_inputs
                self._sign_words[:, passage_slots] = _pack_words(signs).T
            self._state = replace(table.state)
            self._refreshed_at = time.monotonic()
            return True

    def find_candidates(
        self, vector: Array, min_count: int, time_range: TimestampRange | None
    ) -> Candidates:
        """Return at least `min_count` passages near `vector` in `time_range`, or all in it."""
        slots, sign_words, boost_inputs = self._get_arrays()
        query_words = _pack_words(np.packbits(vector > 0)[None])[0]
        distances = np.zeros(len(slots), np.uint16)
        for words, query_word in zip(sign_words, query_words, strict=True):
            distances += np.bitwise_count(words ^ query_word)
        excluded_mask = slots < 0
        if time_range:
            created_at = boost_inputs[0]
            excluded_mask |= (created_at < time_range[0]) | (created_at > time_range[1])
        distances[excluded_mask] = len(vector) + 1
        cumulative_counts = np.bincount(distances, minlength=1)[: len(vector) + 1].cumsum()
        cutoff = None
        if cumulative_counts[-1] > min_count:
            cutoff = int(cumulative_counts.searchsorted(min_count))
        indices = np.flatnonzero(~excluded_mask if cutoff is None else distances <= cutoff)
        return Candidates(
            slots[indices].astype(np.int64),
            np.ascontiguousarray(sign_words.take(indices, axis=1).T).view(np.uint8),
            distances[indices],
            boost_inputs.take(indices, axis=1),
            cutoff,
        )

    def get_boost_inputs(self, slots: Array) -> Array:
        """Return the `BOOST_COLUMNS` of `slots`; NaN for a memory that has no vector."""
        _, _, boost_inputs = self._get_arrays()
        return boost_inputs.take(slots, axis=1)

    def _ensure_capacity(self, slot_count: int) -> None:
        missing_count = slot_count - len(self._slots)
        if missing_count <= 0:
            return
        padding = (0, missing_count + slot_count // 64)
        # Allocate all three before assigning any, so that a MemoryError leaves them consistent.
        slots = np.pad(self._slots, padding, constant_values=-1)
        sign_words = np.pad(self._sign_words, ((0, 0), padding))
        boost_inputs = np.pad(self._boost_inputs, ((0, 0), padding), constant_values=np.nan)
        self._slots = slots
        self._sign_words = sign_words
        self._boost_inputs = boost_inputs

    def _get_arrays(self) -> tuple[Array, Array, Array]:
        with self._lock:
            return self._slots, self._sign_words, self._boost_inputs


class SearchCache:
    """The binary indexes and unflushed access counts that a process keeps between searches.

    A search works without any of it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._indexes: dict[Hashable, CachedBinaryIndex] = {}
        self._access_counts: dict[Hashable, dict[int, int]] = {}
        self._previous_access_counts: dict[Hashable, dict[int, int]] = {}
        self._rotated_at = 0.0

    def get_index(self, key: Hashable, table: Table) -> CachedBinaryIndex | None:
        """Return the refreshed binary index of `table`, cached under `key`.

        Return None for the first `_SEARCHES_BEFORE_CACHING` calls, if it is too large, or if it
        is stale, which discards it.
        """
        with self._lock:
            index = self._indexes.pop(key, None) or CachedBinaryIndex(table.state.dimensions or 0)
            required_bytes = index.compute_size_bytes(table.state.size)
            if required_bytes > _MAX_CACHE_BYTES:
                return None
            index.search_count += 1
            should_load = index.search_count > _SEARCHES_BEFORE_CACHING
            while len(self._indexes) >= _MAX_CACHED_NAMESPACES or (
                should_load and required_bytes + self._compute_size_bytes() > _MAX_CACHE_BYTES
            ):
                del self._indexes[next(iter(self._indexes))]  # the least recently used
            self._indexes[key] = index
        if not should_load:
            return None
        if index.refresh(table):
            return index
        with self._lock:
            self._indexes.pop(key, None)
        return None

    def get_access_counts(self, key: Hashable) -> tuple[Array, Array]:
        """Return the sorted slots and the access counts, possibly unflushed, under `key`."""
        with self._lock:
            counts = self._previous_access_counts.get(key, {}) | self._access_counts.get(key, {})
        slots = np.fromiter(counts, np.int64)
        order = slots.argsort()
        return slots[order], np.fromiter(counts.values(), np.int64)[order]

    def record_access_counts(self, key: Hashable, access_counts: Mapping[int, int]) -> None:
        """Keep `access_counts`, by slot, under `key` for at least `_ACCESS_COUNT_TTL_SECS`."""
        with self._lock:
            now = time.monotonic()
            if now > self._rotated_at + _ACCESS_COUNT_TTL_SECS:
                self._previous_access_counts = self._access_counts
                self._access_counts = {}
                self._rotated_at = now
            self._access_counts.setdefault(key, {}).update(access_counts)

    def _compute_size_bytes(self) -> int:
        return sum(index.size_bytes for index in self._indexes.values())


def _pack_words(signs: Array) -> Array:
    """Return each row of the packed bits in `signs` as 64-bit words, padded with zeros."""
    return np.pad(signs, ((0, 0), (0, -signs.shape[1] % 8))).view(np.uint64)
