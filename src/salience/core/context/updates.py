"""Finding the later memories that may update those of a context."""

import heapq
from collections.abc import Collection, Iterable
from contextlib import suppress

from salience.core.context.excerpts import Candidate
from salience.core.lookup import get_by_ids
from salience.core.scope import ReadView, Scope
from salience.errors import StoreError
from salience.models.link import MIN_CONFIDENCE, POSSIBLE_CONFIDENCE, Link
from salience.models.memory import RAW_TYPES, LinkedMemory, Memory
from salience.storage.query_builder import MemoryFilter
from salience.storage.table import Table

type Updates = dict[str, list[LinkedMemory]]
"""By a memory's id, the later memories that may update it, newest first."""

_MAX_CHAIN_LENGTH = 3
_LIKELY_CONFIDENCE = 0.1
_REPLACED_CONFIDENCE = 0.9
# A reworded update has a low confidence, yet often several times that of any other later memory.
_MIN_OUTSTANDING = 0.01
_MIN_LEAD = 3
_MAX_PREDECESSOR_RATIO = 3
_MAX_NEW_NOTES = 100  # linked in one call; more would delay the start of a session
_MAX_STATEMENT_CHARS = 300
_RECORD_KIND = "links"
_RECORD_NAME = "searched"


def _widen_view(view: ReadView) -> ReadView:
    """Return `view` for updates, which may differ in type and date from what they update."""
    conditions = view.filter.conditions
    kept = tuple(c for c in conditions if c.column not in ("type", "created_at", "pinned"))
    return view._replace(filter=view.filter._replace(conditions=kept))


def search_updates(
    scope: Scope, view: ReadView, memories: Collection[Memory], task: str
) -> Updates:
    """Return the updates of `memories`, and their own likely updates. None repeats `task`."""
    from salience.core.links import find_updates
    from salience.search.echoes import EchoDetector
    from salience.search.query_parser import is_only_question

    detector = EchoDetector(task)

    def is_statement(memory: Memory) -> bool:
        is_question = memory.is_turn and is_only_question(memory.content)
        return not (
            is_question
            or is_one_word_prompt(memory)
            or _is_captured_document(memory)
            or detector.is_echo(memory)
        )

    # Without a model, an unlikely link is only a shared word.
    min_confidence = MIN_CONFIDENCE if scope.embedder is None else _MIN_OUTSTANDING / _MIN_LEAD
    updates: Updates = {memory.id: [] for memory in memories if _is_captured_document(memory)}
    memories = [memory for memory in memories if memory.id not in updates]
    for _ in range(_MAX_CHAIN_LENGTH):
        found = find_updates(scope, _widen_view(view), memories, min_confidence)
        for memory in memories:
            links = [linked for linked in found[memory.id] if is_statement(linked.memory)]
            updates[memory.id] = _filter_links_by_confidence(
                [x for x in links if _is_update_candidate(x, memory)]
            )
            if memory.is_turn:  # a long conversation returns to each subject many times
                updates[memory.id] = heapq.nlargest(1, updates[memory.id], lambda x: x.confidence)
        later = {
            linked.memory
            for links in updates.values()
            for linked in links
            if linked.is_confident or not linked.memory.is_turn
        }
        memories = [memory for memory in later if memory.id not in updates]
        min_confidence = POSSIBLE_CONFIDENCE
        if not memories:
            break
    return updates


def remove_misplaced_updates(scope: Scope, view: ReadView, updates: Updates) -> Updates:
    """Return `updates` without the unlikely ones that update another memory much more probably.

    The wording of a change, such as "we now use", links it weakly to every earlier note.
    """
    from salience.core.links import find_predecessor_confidences

    unlikely = {
        linked.memory
        for links in updates.values()
        for linked in links
        if linked.confidence < POSSIBLE_CONFIDENCE
    }
    if not unlikely:
        return updates
    best = find_predecessor_confidences(scope, _widen_view(view), unlikely)

    def is_kept(linked: LinkedMemory) -> bool:
        required = best.get(linked.memory.id, 0) / _MAX_PREDECESSOR_RATIO
        return linked.confidence >= min(required, POSSIBLE_CONFIDENCE)

    return {memory_id: list(filter(is_kept, links)) for memory_id, links in updates.items()}


def keep_likely_updates(
    candidates: Iterable[Candidate], updates: Updates
) -> tuple[list[Candidate], Updates]:
    """Shorten a context that nobody asked for: keep the likeliest update of each of `candidates`.

    A memory that is almost certainly outdated is replaced by its update.
    """
    best = {
        memory_id: max(links, key=lambda linked: linked.confidence)
        for memory_id, links in updates.items()
        if links
    }

    def find_latest_candidate(candidate: Candidate) -> Candidate:
        linked = best.get(candidate.memory.id)
        if linked and (linked.kind == "conflict" or linked.confidence >= _REPLACED_CONFIDENCE):
            return find_latest_candidate(Candidate(linked.memory))
        return candidate

    return list(map(find_latest_candidate, candidates)), {
        key: [linked] for key, linked in best.items()
    }


def read_updates(
    table: Table, view: ReadView, memories: Collection[Memory], unsaved_links: Iterable[Link]
) -> Updates:
    """Return the updates of `memories` by the stored links and `unsaved_links`, with no search."""
    ids = {memory.id for memory in memories}
    links = [*table.get_links(ids), *unsaved_links]
    dismissed = {link.ids for link in links if link.state == "dismissed"}
    links = [link for link in links if link.older_id in ids and link.ids not in dismissed]
    updates: Updates = {}
    if links:
        newer_ids = {link.newer_id for link in links}
        for newer in reversed(get_by_ids(table, _widen_view(view).filter, view.now, newer_ids)):
            for link in {
                link.older_id: link for link in links if link.newer_id == newer.id
            }.values():
                linked = LinkedMemory(newer, link.confidence, link.kind)
                updates.setdefault(link.older_id, []).append(linked)
    return updates


def link_new_notes(scope: Scope, view: ReadView) -> list[Link]:
    """Store the links of the notes that were written since the last call.

    Most calls find no such note, and so need neither NumPy nor a search. Return the links that
    could not be stored, because the store is busy or read-only.
    """
    everything = view._replace(filter=MemoryFilter(), now=scope.now())
    notes = everything.filter.without_types(*RAW_TYPES, "checkpoint").where("mined", "eq", 0)
    with scope.read() as table:
        state = table.state
        generation, size = table.get_records(_RECORD_KIND).get(_RECORD_NAME, (None, 0))
        first_slot = size if generation == state.generation else 0
        if state.size < 2 or first_slot >= state.size:
            return []
        new_notes = notes.where("seq", "gte", state.base + first_slot)
        memories = table.select(new_notes, everything.now, "newest", _MAX_NEW_NOTES)
    if not memories:
        return []
    from salience.core.links import add_current_links, open_neighbour_search

    with open_neighbour_search(scope, everything) as search:
        found = [
            (link, memory, other)
            for memory in memories
            for link, other in search.find_links(memory)
            if link.confidence >= _LIKELY_CONFIDENCE
            and _is_update_candidate(LinkedMemory(other, link.confidence, link.kind), memory)
        ]
    if scope.saves_derived_data:
        with suppress(StoreError):
            with scope.backend.write(scope.namespace, 0) as table:
                add_current_links(table, everything, found)
                table.put_records(_RECORD_KIND, {_RECORD_NAME: (state.generation, state.size)})
            return []
    return [link for link, _, _ in found]


def _filter_links_by_confidence(links: list[LinkedMemory]) -> list[LinkedMemory]:
    """Return those of one memory's `links` that are likely, or that stand out from the rest."""
    best, second, *_ = *sorted((linked.confidence for linked in links), reverse=True), 0, 0
    stands_out = best >= max(_MIN_OUTSTANDING, _MIN_LEAD * second)
    threshold = min(best, _LIKELY_CONFIDENCE) if stands_out else _LIKELY_CONFIDENCE
    return [linked for linked in links if linked.confidence >= threshold]


def is_one_word_prompt(memory: Memory) -> bool:
    """Return whether `memory` is a captured prompt such as "commit", which states nothing."""
    is_word = memory.content.isascii() and memory.content.rstrip(".!").isalpha()
    return is_word and memory.is_agent_turn and memory.role == "user"


def _is_captured_document(memory: Memory) -> bool:
    """Plans and reports on one project resemble each other, whether or not one updates another."""
    return memory.captured and len(memory.content) > _MAX_STATEMENT_CHARS


def _is_update_candidate(linked: LinkedMemory, memory: Memory) -> bool:
    """Return whether `linked` is confident, or else of a kind that often updates `memory`.

    Memories that were written together, as by an import, seldom update each other, and a captured
    prompt on an earlier subject is usually a request.
    """
    is_simultaneous = linked.memory.content_time == memory.content_time
    is_request = linked.memory.is_agent_turn or linked.memory.captured != memory.captured
    return linked.is_confident or not (is_simultaneous or is_request)
