"""Finding the memories near a stored one, and judging whether one of a pair updates the other."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import batched

import numpy as np

from salience.models.link import OUTDATED_CONFIDENCE, Link
from salience.models.memory import RAW_TYPES, Memory
from salience.search.analyzer import extract_query_terms
from salience.search.conflicts import is_conflict
from salience.search.matching import KeywordMatcher
from salience.search.namespace_models import read_calibration
from salience.search.update_model import compute_confidence, compute_signals, retracts_subject
from salience.storage.index import Array, IndexSearch, TimestampRange
from salience.storage.namespace import NamespaceState
from salience.storage.query_builder import MemoryFilter
from salience.storage.table import Table

# Commits and assistants' turns are discarded after the search: a filter would need a table scan.
_CANDIDATE_COUNT = 16
_MAX_JUDGED_COUNT = 8  # by descending cosine, since comparing wording is the slowest step
_FETCH_BATCH_SIZE = 10  # most searches need only the first batch
_MAX_QUERY_CHARS = 500
_WIDENING_FACTOR = 8
_MAX_TIMESTAMP = datetime.max.replace(tzinfo=UTC).timestamp()


def is_linkable(memory: Memory) -> bool:
    """Return whether `memory` can state a fact: it is a note, or a person's turn."""
    if memory.type in ("commit", "checkpoint"):
        return False
    speakers = memory.role, (memory.author or "").casefold()
    return not _is_turn(memory) or {"assistant", "tool"}.isdisjoint(speakers)


def score_link(
    older: Memory, newer: Memory, cosine: float | None, baseline: float | None
) -> Link | None:
    """Return the link from `older` to `newer`, at any confidence. None if there can be none.

    `cosine` is that of their vectors, and `baseline` that of unrelated texts, if known.
    """
    if not _is_comparable(older, newer):
        return None
    similarity = None if cosine is None else (cosine - (baseline or 0)) / (1 - (baseline or 0))
    calibrated_similarity = None if baseline is None else similarity
    is_turn = _is_turn(older) and _is_turn(newer)
    signals = compute_signals(older.content, newer.content, calibrated_similarity, is_turn=is_turn)
    confidence = compute_confidence(signals, has_similarity=calibrated_similarity is not None)
    if is_conflict(older.content, newer.content, similarity):
        return Link(older.id, newer.id, "conflict", max(confidence, OUTDATED_CONFIDENCE))
    # A mined memory is checked against HEAD, and most later notes on its subject build on it.
    is_doubtful = older.mined and confidence < OUTDATED_CONFIDENCE
    if is_doubtful and not retracts_subject(older.content, newer.content):
        return None
    return Link(older.id, newer.id, "update", confidence)


def get_baseline(state: NamespaceState) -> float | None:
    """Return the cosine of unrelated texts for the vectors in `state`, if it is known."""
    calibration = read_calibration(state)
    return calibration.baseline if calibration else None


class NeighbourSearch:
    """Links from and to stored memories, among those that pass `memory_filter` at `now`."""

    def __init__(
        self,
        table: Table,
        index_search: IndexSearch,
        memory_filter: MemoryFilter,
        now: datetime,
    ) -> None:
        self.table = table
        self._index_search = index_search
        self._filter = memory_filter
        self._now = now
        self._baseline = get_baseline(table.state)

    def find_links(
        self,
        memory: Memory,
        *,
        later_only: bool = False,
        end_slot: int | None = None,
        owner: NeighbourSearch | None = None,
    ) -> list[tuple[Link, Memory]]:
        """Return each link between `memory` and a neighbour, at any confidence, with the neighbour.

        `later_only` keeps the links to newer memories, and `end_slot` those to lower slots. `owner`
        is the search over the store that has `memory`, if that is another store.
        """
        owner = owner or self
        slot_range = owner.table.get_slot_ranges([memory.id]).get(memory.id)
        if slot_range is None or not is_linkable(memory):
            return []
        own_slot = slot_range.slot if owner is self else -1
        vector = None
        if slot_range.embedded and owner.table.state.model == self.table.state.model:
            [vector] = owner._index_search.get_unit_vectors(np.array([slot_range.slot]))
        # A timestamp in seconds is rounded, so the range starts a little early.
        time_range = (memory.content_time.timestamp() - 1, _MAX_TIMESTAMP) if later_only else None
        slots = self._find_candidates(memory, vector, time_range, end_slot or self.table.state.size)
        cosines = self._compute_cosines(sorted(slots - {own_slot}), vector)
        links = []
        embedded_count = 0
        for slot, other in self._iter_memories(sorted(cosines, key=lambda s: -(cosines[s] or 1))):
            is_newer = (other.content_time, slot) > (memory.content_time, own_slot)
            if later_only and not is_newer:
                continue
            older, newer = (memory, other) if is_newer else (other, memory)
            link = score_link(older, newer, cosines[slot], self._baseline)
            if link is not None:
                links.append((link, other))
                embedded_count += cosines[slot] is not None
                if embedded_count == _MAX_JUDGED_COUNT:
                    break
        return links

    def _iter_memories(self, slots: list[int]) -> Iterator[tuple[int, Memory]]:
        """Yield, in order, those of `slots` that pass the filter, each with its memory."""
        for batch in batched(slots, _FETCH_BATCH_SIZE, strict=False):
            memories = self.table.get_by_slots(self._filter, self._now, batch)
            yield from ((slot, memories[slot]) for slot in batch if slot in memories)

    def _find_candidates(
        self, memory: Memory, vector: Array | None, time_range: TimestampRange | None, end_slot: int
    ) -> set[int]:
        """Return the slots below `end_slot` that are nearest by vector or by keyword."""
        terms = extract_query_terms(memory.content[:_MAX_QUERY_CHARS])
        matcher = KeywordMatcher(self._index_search, terms)
        limit = _CANDIDATE_COUNT
        # Slots from `end_slot` on may fill a ranking, so `limit` grows until they do not.
        while True:
            rankings = [matcher.find_top_slots(limit, time_range)]
            if vector is not None:
                rankings.append(self._index_search.find_nearest(vector, limit, time_range)[0])
            candidates = [slots[slots < end_slot][:_CANDIDATE_COUNT].tolist() for slots in rankings]
            if all(
                len(kept) == _CANDIDATE_COUNT or len(slots) < limit
                for kept, slots in zip(candidates, rankings, strict=True)
            ):
                return set().union(*candidates)
            limit *= _WIDENING_FACTOR

    def _compute_cosines(self, slots: list[int], vector: Array | None) -> dict[int, float | None]:
        if vector is None or not slots:
            return dict.fromkeys(slots)
        cosines = self._index_search.compute_cosines(np.array(slots), vector).tolist()
        return {
            slot: None if math.isnan(cosine) else cosine
            for slot, cosine in zip(slots, cosines, strict=True)
        }


def _is_turn(memory: Memory) -> bool:
    return memory.type in RAW_TYPES


def _is_comparable(older: Memory, newer: Memory) -> bool:
    """Return whether `newer` can update `older`, whatever their wording.

    Statements with different authors, modules or keys can both be true. Mining itself decides
    which mined memory supersedes which.
    """
    pairs = (newer.author, older.author), (newer.module, older.module), (newer.key, older.key)
    return (
        all(new == old for new, old in pairs if new and old)
        and is_linkable(older)
        and is_linkable(newer)
        and not (older.mined and newer.mined)
        and older.content.casefold().split() != newer.content.casefold().split()
    )
