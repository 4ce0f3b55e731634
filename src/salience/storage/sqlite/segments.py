"""The on-disk search index: segments of consecutive slots, packed into blobs that load by memcpy.

A segment is a row of the `blocks` table. Each write appends its own segment, which keeps commits
small, and small segments are merged periodically. A row of `block_summaries` lets a search defer
loading a segment. NumPy is imported only where it is needed, so a text-only write does not load it.
"""

from __future__ import annotations

import struct
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple
from zlib import crc32

from xxhash import xxh3_64

from salience.errors import StoreCorrupt, StoreError
from salience.storage.index import (
    COUNT_BITS,
    FEATURE_TYPE_CODES,
    INDEX_CORRUPT_MESSAGE,
    Array,
    IndexEntry,
    RankingFeatures,
)
from salience.storage.namespace import NAMESPACE_RANGE_SQL, SlotRange
from salience.storage.sqlite import term_buckets
from salience.storage.sqlite.term_buckets import (
    SLOT_BITS,
    SLOT_MASK,
    TERM_SHIFT,
    TermBuckets,
    pack_postings,
    unpack_postings,
)
from salience.storage.table import Table

if TYPE_CHECKING:
    from salience.storage.sqlite.quantization import Codec

# A slot record holds its memory's ranking features, the passage's index within the memory, and the
# memory's passage count, which is 0 once it is deleted.
SLOT_FIELDS = (*RankingFeatures._fields, "passage_index", "passage_count")
SLOT_TYPE_CODES = f"{FEATURE_TYPE_CODES}HH"
_SLOT_STRUCT = struct.Struct(f"<{SLOT_TYPE_CODES}")

_SEGMENT_SLOTS = 1024
_MERGE_INTERVAL_SLOTS = 256
_MIN_SUMMARIZED_SLOTS = 64  # a smaller segment is summarized when it is read


@dataclass
class Segment:
    """The index data of `size` slots from slot `start`, last written at `version`."""

    start: int
    size: int
    version: int
    slots: bytes
    postings: bytes
    vectors: bytes
    """Empty if no slot has a vector. Otherwise a slot without a vector holds zeros."""

    @property
    def end(self) -> int:
        return self.start + self.size

    def compute_checksum(self) -> int:
        """Hash the blobs. SQLite does not check them, and a bit flip would silently skew ranks."""
        return _hash_blobs(self.start, self.size, self.slots, self.postings, self.vectors)


class SegmentSummary(NamedTuple):
    """What a search needs of every slot of a segment. Without vectors, the last two are empty."""

    start: int
    size: int
    slots: bytes
    vector_checksums: bytes
    """The CRC-32 of each vector's record."""
    sketch: bytes


class SegmentIndex:
    """The SQLite implementation of `Index`, for the namespace and transaction of `table`."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._buckets = TermBuckets(table)

    def list_changed_starts(self, since_version: int) -> list[int]:
        """Return the ascending first slots of the segments written after `since_version`."""
        sql = "SELECT seq - :base FROM blocks WHERE version > :base + :since AND version < :end"
        return sorted(start for (start,) in self._table.execute(sql, since=since_version))

    def read_summary(self, start: int) -> SegmentSummary:
        """Return the summary of the segment whose first slot is `start`."""
        rows = self._table.execute(
            """SELECT summary.checksum, size, slots, vector_checksums, sketch
            FROM blocks JOIN block_summaries AS summary USING (seq) WHERE seq = :base + :start""",
            start=start,
        )
        if not rows:
            return self._summarize(self.read_segment(start))
        [(checksum, *fields)] = rows
        if _hash_blobs(start, *fields) != checksum:
            raise StoreCorrupt(INDEX_CORRUPT_MESSAGE)
        return SegmentSummary(start, *fields)

    def verify_derived_rows(self) -> None:
        """Raise StoreCorrupt unless all summaries and term buckets agree with their segments."""
        for start in self.list_changed_starts(0):
            expected = _compute_vector_checksums(self.read_segment(start))
            if self.read_summary(start).vector_checksums != expected:
                raise StoreCorrupt(INDEX_CORRUPT_MESSAGE)
        for span in range(self._buckets.count_spans()):
            if not self._buckets.is_span_intact(span, self._read_span_postings(span)):
                raise StoreCorrupt(INDEX_CORRUPT_MESSAGE)

    def append(self, entries: Sequence[IndexEntry]) -> None:
        start = entries[0].slot_range.slot
        end = _get_end_slot(entries[-1])
        if end > SLOT_MASK:
            raise StoreError(
                f"A SQLite namespace is limited to {SLOT_MASK:,} passages, and this write needs "
                f"{end:,}. Run `salience compact`, use another namespace, or migrate to PostgreSQL."
            )
        if start // _MERGE_INTERVAL_SLOTS < end // _MERGE_INTERVAL_SLOTS:
            self._merge_segments(start - start % _MERGE_INTERVAL_SLOTS)
        start_index = 0
        for end_index, entry in enumerate(entries, 1):
            size = _get_end_slot(entry) - entries[start_index].slot_range.slot
            if size >= _SEGMENT_SLOTS or end_index == len(entries):
                self._write_segment(self._build_segment(entries[start_index:end_index], size))
                start_index = end_index
        completed_spans = range(start // term_buckets.SPAN_SLOTS, end // term_buckets.SPAN_SLOTS)
        # A large store of format 1 has no buckets until its index is rebuilt.
        if completed_spans and completed_spans.start == self._buckets.count_spans():
            for span in completed_spans:
                self._buckets.add_span(span, self._read_span_postings(span))

    def put_vectors(self, vectors: Mapping[int, Array]) -> None:
        codec = self._get_codec(next(iter(vectors.values())))
        for segment, slots in self._group_by_segment(vectors):
            packed = bytearray(segment.vectors or segment.size * codec.stride)
            for slot in slots:
                encoded = codec.encode([vectors[slot]])
                offset = (slot - segment.start) * codec.stride
                packed[offset : offset + len(encoded)] = encoded
            segment.vectors = bytes(packed)
            self._update_segment(segment)

    def replace_terms(self, entry: IndexEntry) -> None:
        segment = self.read_segment(entry.slot_range.slot)
        slots = range(entry.slot_range.slot, _get_end_slot(entry))
        added = _encode_postings([entry])
        self._buckets.replace_postings(_remove_postings(segment, slots), added)
        segment.postings += pack_postings(added)
        self._update_segment(segment)

    def get_vectors(self, slot_ranges: Collection[SlotRange]) -> dict[int, Array]:
        passage_counts = {
            slot_range.slot: slot_range.passage_count
            for slot_range in slot_ranges
            if slot_range.embedded
        }
        vectors = {}
        for segment, slots in self._group_by_segment(passage_counts):
            codec = self._get_codec()
            stride = codec.stride
            packed = memoryview(segment.vectors)
            chunks = [
                packed[(slot - segment.start) * stride :][: passage_counts[slot] * stride]
                for slot in slots
            ]
            decoded = codec.decode(b"".join(chunks))
            start = 0
            for slot, chunk in zip(slots, chunks, strict=True):
                row_count = len(chunk) // stride
                if row_count == 0 or row_count != passage_counts[slot]:
                    raise StoreCorrupt(INDEX_CORRUPT_MESSAGE)
                vectors[slot] = decoded[start : start + row_count]
                start += row_count
        return vectors

    def delete(self, slot_ranges: Collection[SlotRange]) -> None:
        passage_counts = {slot_range.slot: slot_range.passage_count for slot_range in slot_ranges}
        removed = []
        for segment, slots in self._group_by_segment(passage_counts):
            deleted = {slot + offset for slot in slots for offset in range(passage_counts[slot])}
            removed += _remove_postings(segment, deleted)
            segment.slots = _zero_records(segment, segment.slots, deleted)
            segment.vectors = _zero_records(segment, segment.vectors, deleted)
            self._update_segment(segment)
        self._buckets.replace_postings(removed, ())

    def clear(self) -> None:
        self._delete_segments(NAMESPACE_RANGE_SQL)
        self._buckets.clear()

    def _build_segment(self, entries: Sequence[IndexEntry], size: int) -> Segment:
        slots = b"".join(
            _SLOT_STRUCT.pack(*features, passage_index, slot_range.passage_count)
            for slot_range, features, _, _ in entries
            for passage_index in range(slot_range.passage_count)
        )
        return Segment(
            entries[0].slot_range.slot,
            size,
            self._table.state.version,
            slots,
            pack_postings(_encode_postings(entries)),
            self._encode_vectors(entries),
        )

    def _encode_vectors(self, entries: Sequence[IndexEntry]) -> bytes:
        sample = next((entry.vectors for entry in entries if entry.vectors is not None), None)
        if sample is None:
            return b""
        codec = self._get_codec(sample)
        return codec.encode(
            [
                codec.create_zero_vectors(slot_range.passage_count) if vectors is None else vectors
                for slot_range, _, _, vectors in entries
            ]
        )

    def _merge_segments(self, start_slot: int) -> None:
        """Merge the segments from `start_slot` on. A cache that has them all need not reload."""
        where = "seq >= :base + :slot AND seq < :end"
        segments = self._select_segments(f"{where} ORDER BY seq", start_slot)
        if len(segments) < 2:
            return
        stride = max(len(segment.vectors) // segment.size for segment in segments)
        self._delete_segments(where, slot=start_slot)
        self._write_segment(
            Segment(
                segments[0].start,
                sum(segment.size for segment in segments),
                max(segment.version for segment in segments),
                b"".join(segment.slots for segment in segments),
                b"".join(segment.postings for segment in segments),
                b"".join(segment.vectors or bytes(segment.size * stride) for segment in segments),
            )
        )

    def _delete_segments(self, where: str, **params: int) -> None:
        for name in "blocks", "block_summaries":
            self._table.execute(f"DELETE FROM {name} WHERE {where}", **params)

    def _read_span_postings(self, span: int) -> bytes:
        """Return the postings of the segments that overlap `span`."""
        slot = span * term_buckets.SPAN_SLOTS
        end = slot + term_buckets.SPAN_SLOTS
        postings = []
        while slot < end:
            segment = self.read_segment(slot)
            postings.append(segment.postings)
            slot = segment.end
        return b"".join(postings)

    def _summarize(self, segment: Segment) -> SegmentSummary:
        sketch = b""
        if segment.vectors:
            from salience.storage.sqlite.sketch import Sketch

            sketch = Sketch.from_vectors(self._get_codec().decode(segment.vectors)).to_bytes()
        checksums = _compute_vector_checksums(segment)
        return SegmentSummary(segment.start, segment.size, segment.slots, checksums, sketch)

    def _group_by_segment(self, slots: Iterable[int]) -> Iterator[tuple[Segment, list[int]]]:
        """Yield each segment that contains any of `slots`, with the slots that it contains."""
        remaining = sorted(slots, reverse=True)
        while remaining:
            segment = self.read_segment(remaining[-1])
            end = segment.end
            group = [remaining.pop()]
            while remaining and remaining[-1] < end:
                group.append(remaining.pop())
            yield segment, group

    def read_segment(self, slot: int) -> Segment:
        """Return the segment that contains `slot`."""
        segments = self._select_segments(
            "seq >= :base AND seq <= :base + :slot ORDER BY seq DESC LIMIT 1", slot
        )
        if not segments or slot >= segments[0].end:
            raise StoreCorrupt(INDEX_CORRUPT_MESSAGE)
        return segments[0]

    def _select_segments(self, where: str, slot: int) -> list[Segment]:
        columns = "checksum, seq - :base, size, version - :base, slots, postings, vectors"
        rows = self._table.execute(f"SELECT {columns} FROM blocks WHERE {where}", slot=slot)
        segments = []
        for checksum, *fields in rows:
            segment = Segment(*fields)
            if segment.compute_checksum() != checksum:
                raise StoreCorrupt(INDEX_CORRUPT_MESSAGE)
            segments.append(segment)
        return segments

    def _update_segment(self, segment: Segment) -> None:
        segment.version = self._table.state.version
        self._write_segment(segment)

    def _write_segment(self, segment: Segment) -> None:
        self._table.execute(
            """REPLACE INTO blocks VALUES (:base + :start, :size, :base + :segment_version,
                :checksum, :slots, :postings, :vectors)""",
            start=segment.start,
            size=segment.size,
            segment_version=segment.version,
            checksum=segment.compute_checksum(),
            slots=segment.slots,
            postings=segment.postings,
            vectors=segment.vectors,
        )
        if segment.size >= _MIN_SUMMARIZED_SLOTS:
            summary = self._summarize(segment)
            self._table.execute(
                """REPLACE INTO block_summaries
                VALUES (:base + :start, :checksum, :vector_checksums, :sketch)""",
                checksum=_hash_blobs(*summary),
                **summary._asdict(),
            )

    def _get_codec(self, sample: Array | None = None) -> Codec:
        """Return the namespace's codec. If it has no encoding yet, `sample` determines it."""
        from salience.storage.sqlite.quantization import choose_encoding, get_codec

        state = self._table.state
        if state.encoding is None and sample is not None:
            state.encoding = choose_encoding(sample)
        return get_codec(state.encoding, state.dimensions)


def _get_end_slot(entry: IndexEntry) -> int:
    return entry.slot_range.slot + entry.slot_range.passage_count


def _hash_blobs(start: int, size: int, *blobs: bytes) -> int:
    digest = xxh3_64(seed=start << SLOT_BITS | size)
    for blob in blobs:
        digest.update(blob)
    return digest.intdigest() >> 1


def _compute_vector_checksums(segment: Segment) -> bytes:
    records = struct.iter_unpack(f"{len(segment.vectors) // segment.size or 1}s", segment.vectors)
    checksums = [crc32(record) for (record,) in records]
    return struct.pack(f"<{len(checksums)}I", *checksums)


def _encode_postings(entries: Iterable[IndexEntry]) -> list[int]:
    return [
        term << TERM_SHIFT | slot << COUNT_BITS | count
        for entry in entries
        for slot, terms in enumerate(entry.passage_terms, entry.slot_range.slot)
        for term, count in terms.items()
    ]


def _remove_postings(segment: Segment, slots: Container[int]) -> list[int]:
    """Remove the postings of `slots` from `segment`, and return them."""
    kept: list[int] = []
    removed: list[int] = []
    for posting in unpack_postings(segment.postings):
        (removed if posting >> COUNT_BITS & SLOT_MASK in slots else kept).append(posting)
    segment.postings = pack_postings(kept)
    return removed


def _zero_records(segment: Segment, records: bytes, slots: Iterable[int]) -> bytes:
    """Return `records`, a blob of `segment` with one record for each slot, with `slots` zeroed."""
    stride = len(records) // segment.size
    buffer = bytearray(records)
    for slot in slots:
        offset = (slot - segment.start) * stride
        buffer[offset : offset + stride] = bytes(stride)
    return bytes(buffer)
