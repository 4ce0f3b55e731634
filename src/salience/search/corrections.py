"""Ranking a hit below a newer hit that probably replaces it."""

import math
from dataclasses import replace

import numpy as np

from salience.models.memory import RAW_TYPES, Hit, Memory
from salience.search.calibration import RELEVANCE_FLOOR
from salience.search.conflicts import MIN_COSINE, is_conflict
from salience.search.neighbours import get_baseline, is_linkable, score_link
from salience.search.update_model import has_change_wording
from salience.storage.index import Boost, IndexSearch
from salience.storage.table import Table

_MAX_COMPARED_HITS = 50
_MAX_LENGTH_DIFFERENCE = 8  # terms; a conflict is about as long as the text that it contradicts
_MIN_UPDATE_SIMILARITY = 0.35  # below this calibrated cosine, no wording makes a link confident
_OUTDATED_SCORE_RATIO = 0.98  # the highest score of an outdated hit, relative to its correction's


def demote_outdated_hits(
    table: Table, index: IndexSearch, boost: Boost, hits: dict[int, Hit]
) -> None:
    """Set `outdated_by` on each hit with a confident link to a newer hit, and score it below that.

    `hits` maps slots of `index` to hits, and is updated in place. `boost` recomputes the scores.
    """
    slots = [slot for slot in list(hits)[:_MAX_COMPARED_HITS] if is_linkable(hits[slot].memory)]
    if len(slots) < 2:
        return
    slots.sort(key=lambda slot: (hits[slot].memory.content_time, slot), reverse=True)
    slot_array = np.array(slots)
    baseline = get_baseline(table.state)
    vectors = index.get_unit_vectors(slot_array)
    cosines = np.vecdot(vectors[:, None], vectors)  # matmul would start BLAS threads
    similarities = ((cosines - (baseline or 0)) / (1 - (baseline or 0))).tolist()
    lengths = index.get_ranking_features(slot_array)["length"].tolist()
    for older_index, slot in enumerate(slots):
        older = hits[slot]
        for newer_index, similarity in enumerate(similarities[older_index][:older_index]):
            if similarity < _MIN_UPDATE_SIMILARITY:
                continue
            newer = hits[slots[newer_index]]
            length_difference = abs(lengths[older_index] - lengths[newer_index])
            if not _is_candidate(older.memory, newer.memory, similarity, length_difference):
                continue
            cosine = None if math.isnan(similarity) else cosines.item(older_index, newer_index)
            link = score_link(older.memory, newer.memory, cosine, baseline)
            if link and link.is_confident and not _is_dismissed(table, link.ids):
                hits[slot] = _demote_hit(boost, older, newer)
                break


def _is_candidate(older: Memory, newer: Memory, similarity: float, length_difference: int) -> bool:
    """Return whether the pair is worth judging, which is too slow for every pair of hits.

    Between turns only a conflict counts, because a question can be about what was said earlier.
    """
    if {older.type, newer.type}.isdisjoint(RAW_TYPES) and has_change_wording(newer.content):
        return True
    if similarity < MIN_COSINE or length_difference > _MAX_LENGTH_DIFFERENCE:
        return False
    return is_conflict(older.content, newer.content, None if math.isnan(similarity) else similarity)


def _is_dismissed(table: Table, ids: frozenset[str]) -> bool:
    return any(link.ids == ids for link in table.get_links([min(ids)], state="dismissed"))


def _demote_hit(boost: Boost, older: Hit, newer: Hit) -> Hit:
    """Return `older` marked as outdated, and scored below `newer` unless only it is relevant."""
    can_demote = (
        newer.breakdown.similarity >= RELEVANCE_FLOOR
        or older.breakdown.similarity < RELEVANCE_FLOOR
    )
    max_score = newer.score * _OUTDATED_SCORE_RATIO
    if can_demote and 0 < max_score < older.score:
        factor = max_score / older.score
        signals = {name: value * factor for name, value in older.signals.items()}
        older = boost.build_hit(older.memory, older.breakdown.similarity * factor, signals)
    return replace(older, outdated_by=newer.memory.id)
