"""The inverted index: one row of packed postings for each term in each block of slots."""

from collections.abc import Sequence

import numpy as np

from salience.storage.index import (
    COUNT_BITS,
    MAX_TERM_COUNT,
    Array,
    IndexEntry,
    PassageLayout,
    Postings,
    compute_passage_length,
)
from salience.storage.postgres.wire_format import encode_bigints
from salience.storage.table import Table

_BLOCK_SIZE = 4096  # with larger blocks, a search reads fewer rows and a write rewrites longer ones

# A posting is a 64-bit integer. From the high bits: the memory's first slot, the passage's index,
# its length, and the term count. In analyzer version 1, the length also has the index's bits.
_POSTING_DTYPE = np.dtype("<i8")
_SLOT_SHIFT = 32
_PASSAGE_SHIFT = 20
_PASSAGE_MASK = (1 << _SLOT_SHIFT - _PASSAGE_SHIFT) - 1
_MAX_LENGTH = (1 << _PASSAGE_SHIFT - COUNT_BITS) - 1


def insert_postings(table: Table, entries: Sequence[IndexEntry]) -> None:
    """Add the postings of `entries`."""
    passages = [terms for entry in entries for terms in entry.passage_terms]
    prefixes = [prefix for entry in entries for prefix in _encode_prefixes(entry)]
    terms = np.array([term for passage in passages for term in passage], np.int64)
    counts = np.array([count for passage in passages for count in passage.values()], np.int64)
    _append_postings(table, terms, np.repeat(prefixes, list(map(len, passages))) | counts)


def _encode_prefixes(entry: IndexEntry) -> list[int]:
    """Return, for each passage of `entry`, the bits of its postings above the term count."""
    passage_count = len(entry.passage_terms)
    length = min(compute_passage_length(entry.features.length, passage_count), _MAX_LENGTH)
    prefix = entry.slot_range.slot << _SLOT_SHIFT | length << COUNT_BITS
    return [prefix | index << _PASSAGE_SHIFT for index in range(passage_count)]


def _append_postings(table: Table, terms: Array, postings: Array) -> None:
    if not len(terms):
        return
    blocks = _get_block_starts(postings >> _SLOT_SHIFT)
    order = np.lexsort((terms, blocks))
    terms = terms[order]
    blocks = blocks[order]
    starts = np.flatnonzero(np.diff(terms, prepend=-1) | np.diff(blocks, prepend=-1))
    table.execute(
        """INSERT INTO postings SELECT :base + block, term, substr(:packed, start::int, size::int)
        FROM unnest(:blocks::bigint[], :terms::bigint[], :starts::bigint[], :sizes::bigint[])
            AS added (block, term, start, size)
        ON CONFLICT (seq, term) DO UPDATE SET packed = postings.packed || excluded.packed""",
        packed=postings[order].astype(_POSTING_DTYPE).tobytes(),
        blocks=encode_bigints(blocks[starts]),
        terms=encode_bigints(terms[starts]),
        starts=encode_bigints(starts * _POSTING_DTYPE.itemsize + 1),
        sizes=encode_bigints(np.diff(starts, append=len(terms)) * _POSTING_DTYPE.itemsize),
    )


def fetch_postings(table: Table, terms: Sequence[int]) -> Postings:
    """Return the postings of the term hashes in `terms`."""
    packed_by_term: dict[int, bytes] = dict(
        table.execute(
            """SELECT term, string_agg(packed, '' ORDER BY seq) FROM postings
            WHERE seq = ANY(:blocks::bigint[]) AND term = ANY(:terms::bigint[]) GROUP BY term""",
            blocks=encode_bigints(table.state.base + np.arange(0, table.state.size, _BLOCK_SIZE)),
            terms=encode_bigints(terms),
        )
    )
    posting_lists = []
    lengths = np.zeros(table.state.size, np.uint32)
    layout = PassageLayout(*np.zeros((2, table.state.size), np.uint16))
    passage_mask = _PASSAGE_MASK if table.state.analyzer_version > 1 else 0
    has_passages = False
    for term in terms:
        postings = np.frombuffer(packed_by_term.get(term, b""), _POSTING_DTYPE)
        postings = np.sort(postings, kind="stable")  # replaced postings are appended to their block
        slots = postings >> _SLOT_SHIFT
        passage_indices = postings >> _PASSAGE_SHIFT & passage_mask
        if passage_indices.any():
            has_passages = True
            np.maximum.at(layout.counts, slots, passage_indices.astype(np.uint16) + 1)
            slots += passage_indices
            layout.indices[slots] = passage_indices
        lengths[slots] = postings >> COUNT_BITS & _MAX_LENGTH
        posting_lists.append(slots << COUNT_BITS | postings & MAX_TERM_COUNT)
    prefixes = np.zeros(len(terms), np.int64)
    return Postings(posting_lists, prefixes, -1, lengths, layout if has_passages else None)


def delete_postings(table: Table, slots: Array) -> None:
    """Delete the postings of the memories at `slots`, and the rows that become empty."""
    for block in np.unique(_get_block_starts(slots)).tolist():
        sql = "SELECT term, packed FROM postings WHERE seq = :base + :block"
        rows = table.execute(sql, block=block)
        postings = np.frombuffer(b"".join(packed for _, packed in rows), _POSTING_DTYPE)
        terms = np.repeat(
            np.array([term for term, _ in rows], np.int64),
            [len(packed) // _POSTING_DTYPE.itemsize for _, packed in rows],
        )
        deleted_mask = np.isin(postings >> _SLOT_SHIFT, slots)
        affected_terms = np.unique(terms[deleted_mask])
        table.execute(
            "DELETE FROM postings WHERE seq = :base + :block AND term = ANY(:terms::bigint[])",
            block=block,
            terms=encode_bigints(affected_terms),
        )
        reinsert_mask = np.isin(terms, affected_terms) & ~deleted_mask
        _append_postings(table, terms[reinsert_mask], postings[reinsert_mask])


def _get_block_starts(slots: Array) -> Array:
    starts: Array = slots - slots % _BLOCK_SIZE
    return starts
