"""The `term_buckets` table: a copy of older postings, grouped by term instead of by segment.

A new process reads only the buckets of its query's terms. Each complete span of slots has one row
for each bucket, which holds the sorted postings whose top bits are the bucket's number.
"""

import struct
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from xxhash import xxh3_64_intdigest

from salience.errors import StoreCorrupt
from salience.storage.index import COUNT_BITS, INDEX_CORRUPT_MESSAGE
from salience.storage.namespace import NAMESPACE_RANGE_SQL
from salience.storage.table import Table

# A posting is one 64-bit integer: from the high bits down, the term hash, slot and term count.
SLOT_BITS = 24
TERM_SHIFT = SLOT_BITS + COUNT_BITS
SLOT_MASK = (1 << SLOT_BITS) - 1

SPAN_SLOTS = 1 << 14
_BUCKET_COUNT = 256
_BUCKET_SHIFT = 56


class TermBuckets:
    """The buckets of the namespace of `table`. A row's key is `span * 256 + bucket`."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def count_spans(self) -> int:
        """Return the number of spans, from slot 0, that have buckets."""
        sql = f"SELECT max(seq) - :base FROM term_buckets WHERE {NAMESPACE_RANGE_SQL}"
        [(last_key,)] = self._table.execute(sql)
        return 0 if last_key is None else int(last_key) // _BUCKET_COUNT + 1

    def add_span(self, span: int, packed: bytes) -> None:
        """Write the buckets of `span`, from the postings in `packed` that are within it."""
        for key, postings in _split_span(span, packed).items():
            self._write_row(key, postings)

    def is_span_intact(self, span: int, packed: bytes) -> bool:
        """Return whether the buckets of `span` are what `add_span` would write for `packed`."""
        expected = _split_span(span, packed)
        return self._read_rows(list(expected)) == expected

    def replace_postings(self, removed: Collection[int], added: Collection[int]) -> None:
        """Delete the postings `removed` and insert those in `added`, in spans that have buckets."""
        span_count = self.count_spans()
        toggled_by_key = defaultdict(set)
        for posting in set(removed).symmetric_difference(added):
            span = (posting >> COUNT_BITS & SLOT_MASK) // SPAN_SLOTS
            if span < span_count:
                toggled_by_key[span * _BUCKET_COUNT + (posting >> _BUCKET_SHIFT)].add(posting)
        for key, toggled in toggled_by_key.items():
            old_postings = unpack_postings(self._read_rows([key])[key])
            kept = [posting for posting in old_postings if posting not in toggled]
            self._write_row(key, pack_postings(sorted([*kept, *toggled.intersection(added)])))

    def read_buckets(self, terms: Sequence[int], span_count: int) -> list[list[bytes]]:
        """Return, for each of `terms`, its bucket in each of the first `span_count` spans."""
        end_key = span_count * _BUCKET_COUNT
        keys_by_term = [
            range(term << TERM_SHIFT >> _BUCKET_SHIFT, end_key, _BUCKET_COUNT) for term in terms
        ]
        rows = self._read_rows(sorted(set().union(*keys_by_term)))
        return [[rows[key] for key in keys] for keys in keys_by_term]

    def clear(self) -> None:
        self._table.execute(f"DELETE FROM term_buckets WHERE {NAMESPACE_RANGE_SQL}")

    def _read_rows(self, keys: list[int]) -> dict[int, bytes]:
        sql = """SELECT seq - :base, checksum, postings FROM term_buckets
            WHERE seq IN (SELECT :base + value FROM json_each(:keys))"""
        rows = {
            key: postings
            for key, checksum, postings in self._table.execute(sql, keys=str(keys))
            if checksum == _compute_checksum(key, postings)
        }
        if len(rows) < len(keys):
            raise StoreCorrupt(INDEX_CORRUPT_MESSAGE)
        return rows

    def _write_row(self, key: int, postings: bytes) -> None:
        sql = "REPLACE INTO term_buckets VALUES (:base + :key, :checksum, :postings)"
        checksum = _compute_checksum(key, postings)
        self._table.execute(sql, key=key, checksum=checksum, postings=postings)


def pack_postings(postings: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(postings)}Q", *postings)


def unpack_postings(packed: bytes) -> Iterable[int]:
    return struct.unpack(f"<{len(packed) // 8}Q", packed)


def _split_span(span: int, packed: bytes) -> dict[int, bytes]:
    """Return, by key, the rows of `span` for the postings in `packed`."""
    import numpy as np

    postings = np.frombuffer(packed, "<u8")
    postings = np.sort(postings[(postings >> COUNT_BITS & SLOT_MASK) // SPAN_SLOTS == span])
    starts = postings.searchsorted(np.arange(1, _BUCKET_COUNT, dtype="<u8") << _BUCKET_SHIFT)
    buckets = np.split(postings, starts)
    return {key: bucket.tobytes() for key, bucket in enumerate(buckets, span * _BUCKET_COUNT)}


def _compute_checksum(key: int, postings: bytes) -> int:
    return xxh3_64_intdigest(postings, seed=key) >> 1
