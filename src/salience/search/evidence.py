"""The search behind a context: ranked hits without echoes, each with what is needed to serve it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from salience.embedding.chunking import split_passages
from salience.models.memory import RAW_TYPES, Hit, Memory
from salience.search.captured_ranking import rank_captured_turns
from salience.search.matching import KeywordMatcher
from salience.search.query_parser import Intent
from salience.search.ranking import rank_candidates
from salience.search.request import SearchRequest
from salience.search.searcher import PreparedQuery, Searcher, attach_passages
from salience.search.usefulness import estimate_usefulness

_MAX_ADJACENT_TURNS = 2  # on each side
_MAX_EXTRA_NOTES = 10


@dataclass(frozen=True, slots=True)
class Evidence:
    """A hit for a task."""

    hit: Hit
    usefulness: float
    """The probability that it helps with the task. A better hit does not lower it."""
    intent: Intent
    term_weights: Mapping[str, float]
    """The task's terms, with weights that sum to 1."""
    previous_turns: Sequence[Memory]
    next_turns: Sequence[Memory]
    """Like `previous_turns`, nearest first."""


def find_evidence(searcher: Searcher, task: str, limit: int) -> list[Evidence]:
    """Return the top `limit` hits for `task` by recall score, then any other useful notes.

    Notes are also searched apart, since thousands of commits or turns can displace all of them.
    """
    query = searcher.prepare_query(SearchRequest(query=task))
    if query is None:
        return []
    evidence, has_only_notes = _search_evidence(searcher, query, limit, notes_only=False)
    if has_only_notes:
        return evidence
    note_filter = searcher.memory_filter.without_types(*RAW_TYPES).where("mined", "eq", 0)
    note_searcher = replace(searcher, memory_filter=note_filter)
    notes, _ = _search_evidence(note_searcher, query, limit, notes_only=True)
    notes.sort(key=lambda item: -item.usefulness)
    notes_by_id = {item.hit.memory.id: item for item in notes}
    for index, item in enumerate(evidence):
        if item.hit.memory.is_written_note:
            note = notes_by_id.pop(item.hit.memory.id, None)
            evidence[index] = replace(item, usefulness=note.usefulness if note else 0.0)
    return evidence + list(notes_by_id.values())[:_MAX_EXTRA_NOTES]


def _search_evidence(
    searcher: Searcher, query: PreparedQuery, limit: int, *, notes_only: bool
) -> tuple[list[Evidence], bool]:
    """Return the top `limit` hits for `query`, and whether every candidate is a written note."""
    assert query.text is not None
    with searcher.open_snapshot(None) as snapshot:
        index = snapshot.index_search
        parsed = query.parsed or searcher.parse_query(index, query.text)
        query = query._replace(parsed=parsed)
        matcher = KeywordMatcher(index, parsed.terms)
        slots, memories, features = searcher.retrieve_without_echoes(
            snapshot, matcher, query, limit
        )
        servable = [memory for memory in memories if memory]
        if not servable:
            return [], True
        has_only_notes = notes_only or all(memory.is_written_note for memory in servable)
        ranking = rank_candidates(parsed, features, query.calibration, query.weights)
        usefulness = estimate_usefulness(
            parsed, features, query.calibration, are_notes=has_only_notes
        )
        is_agent_turn = np.array([bool(memory and memory.is_agent_turn) for memory in memories])
        [rows] = (is_agent_turn & (ranking.relevance > 0)).nonzero()
        passage_indices = {}
        if len(rows):
            captured = rank_captured_turns(index, matcher, query, slots[rows])
            if not parsed.date_range:  # only the general ranking weighs dates
                ranking.relevance[rows] = ranking.relevance[rows].max() * captured.decay
            if parsed.intent != "task":
                usefulness[rows] = captured.answer_probabilities
            passage_indices = captured.passage_indices
        [matches] = (ranking.relevance > 0).nonzero()
        top = matches[index.select_top_k(slots[matches], ranking.relevance[matches], limit)]
        hits = {}
        for row, signals in zip(top.tolist(), ranking.split_by_signal(top), strict=True):
            memory = memories[row]
            assert memory is not None
            similarity = float(ranking.relevance[row])
            hits[int(slots[row])] = snapshot.boost.build_hit(memory, similarity, signals)
        if hits:
            attach_passages(index, matcher, query, hits)
    for slot in passage_indices.keys() & hits.keys():
        passages = split_passages(hits[slot].memory.content)
        hits[slot] = replace(hits[slot], passage=passages[passage_indices[slot]])
    previous_rows = dict(enumerate(features.previous_indices.tolist()))
    next_rows = {previous: row for row, previous in previous_rows.items()}
    term_weights = dict(zip(parsed.terms, features.term_weights.normalized.tolist(), strict=True))
    evidence = [
        Evidence(
            hit=hit,
            usefulness=float(usefulness[row]),
            intent=parsed.intent,
            term_weights=term_weights,
            previous_turns=_follow_turns(row, previous_rows, memories),
            next_turns=_follow_turns(row, next_rows, memories),
        )
        for row, hit in zip(top.tolist(), hits.values(), strict=True)
    ]
    return evidence, has_only_notes


def _follow_turns(
    row: int, adjacent_rows: dict[int, int], memories: Sequence[Memory | None]
) -> list[Memory]:
    """Return the turns that `adjacent_rows` leads to from `row`, up to one that is not servable."""
    turns: list[Memory] = []
    while len(turns) < _MAX_ADJACENT_TURNS:
        row = adjacent_rows.get(row, -1)
        turn = memories[row] if row >= 0 else None
        if turn is None:
            break
        turns.append(turn)
    return turns
