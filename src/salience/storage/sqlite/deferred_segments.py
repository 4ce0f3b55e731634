"""Reading single vectors and terms from the segments that a process has not loaded.

Each read has its own checksum. With `auto_vacuum`, SQLite seeks within a blob without reading the
pages before the offset.
"""

from collections.abc import Sequence
from contextlib import closing
from typing import cast
from zlib import crc32

import apsw
import numpy as np

from salience.errors import StoreCorrupt
from salience.storage.index import COUNT_BITS, INDEX_CORRUPT_MESSAGE, Array
from salience.storage.sqlite.segments import SegmentSummary
from salience.storage.sqlite.term_buckets import TERM_SHIFT, TermBuckets
from salience.storage.table import Table


class DeferredSegments:
    """The segments of `table` before slot `end`, all within its first `span_count` spans.

    They must not have changed since their summaries were added.
    """

    def __init__(self, table: Table, span_count: int) -> None:
        self.table = table
        """The open transaction."""
        self.starts: list[int] = []
        self.end = 0
        self.span_count = span_count
        self._vector_checksums: list[Array] = []
        self._records: dict[int, bytes] = {}

    def add_summary(self, summary: SegmentSummary) -> None:
        """Add the segment of `summary`, which starts at `end`."""
        self.starts.append(summary.start)
        self._vector_checksums.append(np.frombuffer(summary.vector_checksums, "<u4"))
        self.end += summary.size

    def read_postings(self, terms: Sequence[int]) -> list[Array]:
        """Return the sorted postings of each of `terms`."""
        buckets_by_term = TermBuckets(self.table).read_buckets(terms, self.span_count)
        posting_lists = []
        for term, buckets in zip(terms, buckets_by_term, strict=True):
            bounds = np.array([0, self.end << COUNT_BITS], "<u8") + (term << TERM_SHIFT)
            runs = [np.frombuffer(bucket, "<u8") for bucket in buckets]
            postings = np.concatenate([run[slice(*run.searchsorted(bounds))] for run in runs])
            posting_lists.append(postings.view("<i8"))
        return posting_lists

    def read_vectors(self, slots: list[int], stride: int) -> bytes:
        """Return the records, of `stride` bytes each, of the embedded `slots`."""
        missing = np.array(sorted(set(slots).difference(self._records)), np.intp)
        if len(missing):
            indices = np.searchsorted(self.starts, missing, side="right") - 1
            try:
                self._read_records(missing.tolist(), indices.tolist(), stride)
            except (apsw.SQLError, ValueError) as error:  # the row is missing, or too short
                raise StoreCorrupt(INDEX_CORRUPT_MESSAGE) from error
        return b"".join(map(self._records.__getitem__, slots))

    def _read_records(self, slots: list[int], segment_indices: list[int], stride: int) -> None:
        """Read and verify the ascending `slots`, each from its item of `segment_indices`."""
        base = self.table.state.base
        connection = cast("apsw.Connection", self.table.connection)
        start = self.starts[segment_indices[0]]
        with closing(
            connection.blob_open("main", "blocks", "vectors", base + start, False)
        ) as blob:
            for slot, index in zip(slots, segment_indices, strict=True):
                if start != self.starts[index]:
                    start = self.starts[index]
                    blob.reopen(base + start)
                blob.seek((slot - start) * stride)
                record = blob.read(stride)
                if crc32(record) != self._vector_checksums[index].item(slot - start):
                    raise StoreCorrupt(INDEX_CORRUPT_MESSAGE)
                self._records[slot] = record
