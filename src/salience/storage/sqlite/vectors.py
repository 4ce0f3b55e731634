"""Quantized vectors in memory, and SIMD scans over them."""

from typing import Any

import numkong
import numpy as np

from salience.storage.index import Array
from salience.storage.sqlite.arrays import ensure_capacity
from salience.storage.sqlite.binary_index import BinaryIndex
from salience.storage.sqlite.deferred_segments import DeferredSegments
from salience.storage.sqlite.quantization import Codec
from salience.storage.sqlite.segments import SegmentSummary
from salience.storage.sqlite.sketch import Sketch

# Sketching the vectors costs about as much as this many scans of them.
_SCANS_BEFORE_SKETCHING = 16
_MAX_BATCH_ROWS = 4096


class QuantizedVectors:
    """One vector for each slot, in the encoding of `codec`."""

    def __init__(self, codec: Codec) -> None:
        self.deferred: DeferredSegments | None = None
        """The source of the first vectors, while they are not loaded."""
        self._codec = codec
        self._binary_index = BinaryIndex(codec.dimensions)
        self._records = np.zeros((0, codec.stride), np.uint8)
        self._is_embedded = np.zeros(0, np.bool_)
        self._bounds_buffer = np.zeros(0, np.float32)
        self._size = 0
        self._scan_count = 0
        self._cached_query: tuple[Any, ...] = (None,)  # the last query, its codes and their scale

    def resize(self, size: int) -> None:
        """Grow to `size` slots."""
        self._records = ensure_capacity(self._records, size)
        self._is_embedded = ensure_capacity(self._is_embedded, size)
        self._bounds_buffer = ensure_capacity(self._bounds_buffer, size)
        self._size = size

    def load_sketch(self, summary: SegmentSummary) -> None:
        """Load the sketch in `summary`, whose segment follows those that were loaded so far."""
        sketch = Sketch.from_bytes(summary.sketch, summary.size, self._codec.dimensions)
        is_embedded = self._is_embedded[summary.start : summary.start + summary.size]
        np.logical_or(sketch.projections, sketch.remainder_norms, out=is_embedded)
        self._binary_index.append_sketch(sketch)

    def load_records(self, start: int, packed: bytes) -> None:
        """Load the records in `packed`, from slot `start`."""
        records = np.frombuffer(packed, np.uint8).reshape(-1, self._codec.stride)
        end = start + len(records)
        is_embedded = self._view_fields(records)["scale"] != 0
        # The sketch of a deleted vector can remain, but a backfilled vector needs a new one.
        if (is_embedded > self._is_embedded[start:end]).any():
            self._binary_index.truncate(start)
        self._records[start:end] = records
        self._is_embedded[start:end] = is_embedded

    def get_embedded_mask(self, slots: Array) -> Array:
        """Return whether each of `slots` has a vector."""
        return self._is_embedded.take(slots)

    def get_unit_vectors(self, slots: Array) -> Array:
        """Return the unit vectors of `slots`, with NaN for a slot that has none."""
        vectors = self._codec.decode(self._get_records(slots))
        vectors[~self.get_embedded_mask(slots)] = np.nan
        return vectors

    def compute_cosines(self, slots: Array, query: Array) -> Array:
        """Return the cosines of `slots` to `query` at full stored precision; 0 for no vector."""
        if len(slots) > _MAX_BATCH_ROWS:
            batches = np.array_split(slots, 8)
            return np.concatenate([self.compute_cosines(batch, query) for batch in batches])
        records = self._get_records(slots)
        cosines: Array = np.vecdot(self._codec.add_residuals(records), query) * records["scale"]
        return cosines

    def estimate_cosines(self, slots: Array, query: Array) -> Array:
        """Return the cosines of `slots` to the quantized `query`, without the residuals."""
        if self.deferred or len(slots) < self._size // 3:  # otherwise a full scan is faster
            return self._scan_records(self._get_records(slots), query)
        return self._scan_records(self._view_fields(self._records[: self._size]), query).take(slots)

    def compute_upper_bounds(self, query: Array, multipliers: Array) -> Array | None:
        """Return a probable upper bound on each slot's cosine to `query`, times `multipliers`.

        Return None if the vectors must be scanned instead. The next call overwrites the result.
        """
        binary_index = self._binary_index
        self._scan_count += 1
        if self._scan_count > _SCANS_BEFORE_SKETCHING and not self.deferred:
            binary_index.update(self._size, self._decode_range)
        bounds = self._bounds_buffer[: self._size]
        if not binary_index.compute_upper_bounds(query, multipliers, bounds):
            return None
        tail = slice(binary_index.end, self._size)
        if tail.start < tail.stop:
            cosines = self._scan_records(self._view_fields(self._records[tail]), query)
            np.multiply(cosines, multipliers[tail], out=bounds[tail])
        return bounds

    def _scan_records(self, records: Array, query: Array) -> Array:
        if self._cached_query[0] is not query:
            self._cached_query = query, *self._codec.quantize_query(query)
        _, query_codes, query_scale = self._cached_query
        cosines = np.empty(len(records), np.float32)
        numkong.dot(records["codes"], query_codes, out=cosines)  # `cdist` would copy the codes
        cosines *= records["scale"]
        cosines *= query_scale
        return cosines

    def _decode_range(self, start: int, end: int) -> Array:
        """Return the vectors from slot `start` up to `end`, without the residuals."""
        records = self._view_fields(self._records[start:end])
        vectors = np.empty(records["codes"].shape, np.float32)
        numkong.astype(records["codes"], "float32", out=vectors)
        vectors *= records["scale"][:, None]
        return vectors

    def _get_records(self, slots: Array) -> Array:
        records = self._records.take(slots, axis=0)
        if self.deferred:
            is_deferred = (slots < self.deferred.end) & self.get_embedded_mask(slots)
            packed = self.deferred.read_vectors(slots[is_deferred].tolist(), self._codec.stride)
            records[is_deferred] = np.frombuffer(packed, np.uint8).reshape(-1, self._codec.stride)
        return self._view_fields(records)

    def _view_fields(self, records: Array) -> Array:
        return records.view(self._codec.record_dtype)[:, 0]
