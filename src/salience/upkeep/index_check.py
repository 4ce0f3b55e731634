"""Comparison of a namespace's indexes with the entries that its rows should produce."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from itertools import batched

import numpy as np

from salience.models.scoring import ScoreWeights
from salience.search.indexing import build_index_entry
from salience.storage import filter_index, maintenance
from salience.storage.backend import Backend
from salience.storage.index import COUNT_BITS, Boost, IndexSearch, RankingFeatures
from salience.storage.scan import (
    ALL_MEMORIES,
    Batch,
    count_embedded,
    iter_batches,
    read_valid_vectors,
)
from salience.storage.table import Table

_IMMUTABLE_FEATURES = ("created_at", "length", "session", "author", "flags")
_TERM_BATCH_SIZE = 100


def check_indexes(backend: Backend, namespace: str, now: datetime) -> tuple[int, list[str]]:
    """Return the memory count of `namespace` in `backend` at `now`, and its index problems."""
    with backend.open_search(namespace) as (table, create_search):
        row_count = maintenance.validate_row_keys(table)
        search = create_search(ALL_MEMORIES, Boost(ScoreWeights(), now))
        if search.memory_count != row_count:
            problem = f"The index has {search.memory_count:,} memories and the table {row_count:,}."
            return row_count, [problem]
        checker = _IndexChecker(table, search)
        index = backend.get_index(table)
        invalid_count = 0
        for batch in iter_batches(table, now):
            checker.add_batch(batch)
            invalid_count += count_embedded(batch) - len(read_valid_vectors(index, batch))
        problems = list(checker.iter_problems())
        if invalid_count:
            problems.append(f"Vectors are missing or damaged ({invalid_count:,}).")
        problems += backend.check_derived_indexes(table)
    return row_count, problems


class _IndexChecker:
    """Accumulates the expected index contents by batch, at one integer for each posting."""

    def __init__(self, table: Table, search: IndexSearch) -> None:
        self._table = table
        self._search = search
        self._mismatched_features: set[str] = set()
        self._expected_postings: dict[int, array[int]] = defaultdict(partial(array, "q"))
        self._label_count = 0
        self._label_checksum = 0

    def add_batch(self, batch: Batch) -> None:
        slots = np.array([slot_range.slot for slot_range in batch])
        actual = self._search.get_ranking_features(slots)
        if actual["passage_count"].tolist() != [slot_range.passage_count for slot_range in batch]:
            self._mismatched_features.add("passages")  # no entry can be built from a corrupt count
            return
        version = self._table.state.analyzer_version
        entries = [
            build_index_entry(memory, slot_range, analyzer_version=version)
            for slot_range, memory in batch.items()
        ]
        columns = zip(*(entry.features for entry in entries), strict=True)
        expected = dict(zip(RankingFeatures._fields, columns, strict=True))
        self._mismatched_features.update(
            name for name in _IMMUTABLE_FEATURES if not np.array_equal(actual[name], expected[name])
        )
        postings = self._expected_postings
        for entry in entries:
            for slot, terms in enumerate(entry.passage_terms, entry.slot_range.slot):
                for term, count in terms.items():
                    postings[term].append(slot << COUNT_BITS | count)
        for slot_range, memory in batch.items():
            labels = filter_index.compute_labels(memory, version)
            if labels:
                self._label_count += len(labels)
                self._label_checksum += maintenance.compute_label_checksum(slot_range.slot, labels)

    def iter_problems(self) -> Iterator[str]:
        for name in sorted(self._mismatched_features):
            yield f"The index disagrees with the table about `{name}`."
        term_count = self._count_mismatched_terms()
        if term_count:
            yield f"Terms are indexed wrongly ({term_count:,})."
        expected_labels = self._label_count, self._label_checksum
        if maintenance.read_label_checksum(self._table) != expected_labels:
            yield "Modules, authors, tags or metadata are indexed wrongly."

    def _count_mismatched_terms(self) -> int:
        mismatch_count = 0
        for terms in batched(list(self._expected_postings), _TERM_BATCH_SIZE, strict=False):
            postings = self._search.get_postings(list(terms))
            slots, counts = postings.unpack()
            actual = (slots.astype(np.int64) << COUNT_BITS | counts).data
            start = 0
            for term, frequency in zip(terms, postings.document_frequencies, strict=True):
                expected = self._expected_postings.pop(term)
                mismatch_count += actual[start : start + frequency].tobytes() != expected.tobytes()
                start += frequency
        return mismatch_count
