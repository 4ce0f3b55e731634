"""Updating the search index tables of a namespace."""

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np

from salience.storage.dialect import Row
from salience.storage.index import Array, IndexEntry
from salience.storage.namespace import NAMESPACE_RANGE_SQL, SlotRange
from salience.storage.postgres.connection import Connection
from salience.storage.postgres.postings import delete_postings, insert_postings
from salience.storage.postgres.wire_format import (
    SEQ_IN_SQL,
    decode_halfvecs,
    encode_halfvecs,
    encode_seqs,
)
from salience.storage.table import Table

_FEATURE_COLUMNS = ("seq", "base", "session", "author", "previous", "length", "flags")


class PostgresIndex:
    """The PostgreSQL implementation of `Index`."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._base = table.state.base

    def append(self, entries: Sequence[IndexEntry]) -> None:
        feature_rows = map(self._encode_features, entries)
        self._table.connection.insert_rows("traits", _FEATURE_COLUMNS, feature_rows)
        self._increment_totals(
            len(entries),
            sum(entry.slot_range.passage_count for entry in entries),
            sum(entry.features.length for entry in entries),
        )
        insert_postings(self._table, entries)
        vectors = {
            entry.slot_range.slot: entry.vectors for entry in entries if entry.vectors is not None
        }
        if vectors:
            self.put_vectors(vectors)

    def put_vectors(self, vectors: Mapping[int, Array]) -> None:
        connection = self._table.connection
        assert isinstance(connection, Connection)
        self._table.state.encoding = "float16"
        keys = [
            (self._base + slot, passage)
            for slot, passage_vectors in vectors.items()
            for passage in range(len(passage_vectors))
        ]
        halfvecs = encode_halfvecs(np.concatenate(list(vectors.values())))
        connection.insert_rows(
            "vectors",
            ("seq", "passage", "vector"),
            ((*key, halfvec) for key, halfvec in zip(keys, halfvecs, strict=True)),
            types=("bigint", "integer", "bytea"),  # the bytes are already in halfvec format
        )
        self._table.execute(
            f"""INSERT INTO sketches
            SELECT seq, :version, created_at, importance, access_count, passage,
                binary_quantize(vector)
            FROM vectors, LATERAL (SELECT created_at, importance, access_count FROM memories
                WHERE seq = vectors.seq LIMIT 1) AS memory
            WHERE {SEQ_IN_SQL}""",
            seqs=encode_seqs(self._table, list(vectors)),
        )

    def replace_terms(self, entry: IndexEntry) -> None:
        delete_postings(self._table, np.array([entry.slot_range.slot]))
        insert_postings(self._table, [entry])

    def get_vectors(self, slot_ranges: Collection[SlotRange]) -> dict[int, Array]:
        rows = self._table.execute(
            f"SELECT seq - :base, vector FROM vectors WHERE {SEQ_IN_SQL} ORDER BY seq, passage",
            seqs=encode_seqs(self._table, [slot_range.slot for slot_range in slot_ranges]),
        )
        return {
            slot: decode_halfvecs([halfvec for _, halfvec in passage_rows])
            for slot, passage_rows in groupby(rows, itemgetter(0))
        }

    def delete(self, slot_ranges: Collection[SlotRange]) -> None:
        slots = np.array([slot_range.slot for slot_range in slot_ranges], np.int64)
        [(memory_count, total_length)] = self._table.execute(
            f"""WITH deleted_vectors AS (DELETE FROM vectors WHERE {SEQ_IN_SQL}),
                deleted_signs AS (DELETE FROM sketches WHERE {SEQ_IN_SQL}),
                deleted_features AS (DELETE FROM traits WHERE {SEQ_IN_SQL} RETURNING length)
            SELECT count(*), coalesce(sum(length), 0) FROM deleted_features""",
            seqs=encode_seqs(self._table, slots),
        )
        passage_count = sum(slot_range.passage_count for slot_range in slot_ranges)
        self._increment_totals(-memory_count, -passage_count, -total_length)
        delete_postings(self._table, slots)

    def clear(self) -> None:
        for table_name in ("totals", "traits", "postings", "vectors", "sketches"):
            self._table.execute(f"DELETE FROM {table_name} WHERE {NAMESPACE_RANGE_SQL}")

    def _encode_features(self, entry: IndexEntry) -> Row:
        """Return the values of `_FEATURE_COLUMNS` for `entry`."""
        base = self._base
        features = entry.features
        return (
            base + entry.slot_range.slot,
            base,
            features.session,
            features.author,
            None if features.previous < 0 else base + features.previous,
            features.length,
            features.flags,
        )

    def _increment_totals(self, memory_count: int, passage_count: int, total_length: int) -> None:
        self._table.execute(
            """INSERT INTO totals VALUES (:base, :memories, :length, :passages)
            ON CONFLICT (seq) DO UPDATE SET memories = totals.memories + :memories,
                length = totals.length + :length, passages = totals.passages + :passages""",
            memories=memory_count,
            passages=passage_count,
            length=total_length,
        )
