"""Links between a memory and the later ones that may update it. A link retires nothing.

Links are computed from stored vectors when they are needed, so that a write pays for no search.
The `links` table adds those that were found earlier, and those that a person has dismissed.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from salience.core.local_scope import find_local_scope, find_owning_scope, list_scopes
from salience.core.lookup import get_by_ids, resolve_id
from salience.core.queries import get_memory
from salience.core.scope import ReadView, Scope
from salience.errors import InvalidInput, StoreError
from salience.models.link import MIN_CONFIDENCE, Link
from salience.models.memory import RAW_TYPES, LinkedMemory, Memory, MemoryLinks
from salience.models.scoring import ScoreWeights
from salience.search.neighbours import NeighbourSearch, is_linkable
from salience.storage.index import Boost
from salience.storage.namespace import NamespaceState
from salience.storage.table import Table
from salience.utils.validation import validate_bool

_MAX_LINK_COUNT = 3
_MIN_NEAREST_CONFIDENCE = 0.01  # a shared subject, and no other evidence
_SIMILARITY_ONLY = ScoreWeights(beta=0, gamma=0, delta=0)

type _Match = tuple[Link, Memory]
"""A link, and the memory at its other end."""


def find_updates(
    scope: Scope,
    view: ReadView,
    memories: Collection[Memory],
    min_confidence: float = MIN_CONFIDENCE,
) -> dict[str, list[LinkedMemory]]:
    """Return, by id, the memories of `view` that may update each of `memories`, newest first.

    Each has the three most confident from `min_confidence` up. Nothing is embedded or written.
    """
    updates: dict[str, list[LinkedMemory]] = {memory.id: [] for memory in memories}
    subjects = list(filter(is_linkable, memories))
    if not subjects:
        return updates
    with ExitStack() as stack:
        searches = [stack.enter_context(open_neighbour_search(s, view)) for s in list_scopes(scope)]
        stored_links = [search.table.get_links(updates) for search in searches]
        for memory in subjects:
            owner = searches[-1] if memory.is_local_only else searches[0]
            matches = [
                match
                for search in searches
                for match in search.find_links(memory, later_only=True, owner=owner)
            ]
            for search, links in zip(searches, stored_links, strict=True):
                matches = _merge_stored_links(search.table, view, memory, matches, links)
            later = [match for match in matches if match[0].older_id == memory.id]
            updates[memory.id] = _sort_newest_first(_select_best(later, min_confidence))
    return updates


def find_predecessor_confidences(
    scope: Scope, view: ReadView, memories: Collection[Memory]
) -> dict[str, float]:
    """Return, by id, the confidence of the best link to each of `memories` from an earlier one."""
    with open_neighbour_search(scope, view) as search:
        return {
            memory.id: max(
                (
                    link.confidence
                    for link, _ in search.find_links(memory)
                    if link.newer_id == memory.id
                ),
                default=0,
            )
            for memory in memories
        }


def get_links(scope: Scope, id_prefix: str, *, include_older: bool) -> MemoryLinks:
    """Return the links of the memory whose id starts with `id_prefix`: none unless it is live."""
    scope = find_owning_scope(scope, id_prefix)
    view = scope.get_view()
    with open_neighbour_search(scope, view) as search:
        memory = resolve_id(search.table, view.filter._replace(live=False), view.now, id_prefix)
        if memory.status != "active" or memory.expired:
            return MemoryLinks([], [])
        matches = search.find_links(memory) if validate_bool(include_older, "older") else []
        matches += search.find_links(memory, later_only=True)
        stored_links = search.table.get_links([memory.id])
        matches = _merge_stored_links(search.table, view, memory, matches, stored_links)
    later = [match for match in matches if match[0].older_id == memory.id]
    earlier = [match for match in matches if include_older and match[0].newer_id == memory.id]
    return MemoryLinks(
        newer=_sort_newest_first(_select_best(later, MIN_CONFIDENCE)),
        older=_sort_newest_first(_select_best(earlier, MIN_CONFIDENCE)),
    )


def find_nearest_earlier(
    scope: Scope, view: ReadView, memory: Memory, written_state: NamespaceState
) -> tuple[LinkedMemory, ...]:
    """Return the memories that the new `memory` may replace, best first, and store their links.

    `written_state` is the namespace's state just after the write. Later writes are excluded.
    """
    with open_neighbour_search(scope, view) as search:
        table = search.table
        matches = search.find_links(memory, end_slot=_get_end_slot(table, memory, written_state))
        matches = _remove_dismissed(matches, table.get_links([memory.id]))
    nearest = _select_best(
        [match for match in matches if match[1].type not in RAW_TYPES or match[0].is_confident],
        _MIN_NEAREST_CONFIDENCE,
    )
    confident = [match for match in nearest if match[0].is_confident]
    if confident:
        # The links can be found again, so they are not worth waiting or failing for.
        with suppress(StoreError), scope.backend.write(scope.namespace, 0) as table:
            add_current_links(table, view, [(link, memory, other) for link, other in confident])
    return tuple(LinkedMemory(other, link.confidence, link.kind) for link, other in nearest)


def add_current_links(
    table: Table, view: ReadView, links: Collection[tuple[Link, Memory, Memory]]
) -> None:
    """Store each of `links`, unless one of its memories was edited or erased since it was read."""
    ids = {memory.id for _, *pair in links for memory in pair}
    contents = {m.id: m.content for m in get_by_ids(table, view.filter, view.now, ids)}
    table.add_links(
        link for link, *pair in links if all(contents.get(m.id) == m.content for m in pair)
    )


def dismiss_link(scope: Scope, first_prefix: str, second_prefix: str) -> None:
    """Record that the memories whose ids start with the two prefixes are both true."""
    pair = get_memory(scope, first_prefix), get_memory(scope, second_prefix)
    older, newer = sorted(pair, key=lambda memory: memory.content_time)
    if older.id == newer.id:
        raise InvalidInput(
            f"A link requires two different memories, but both ids are {older.short_id}."
        )
    if older.is_local_only or newer.is_local_only:
        scope = find_local_scope(scope) or scope
    with scope.write(scope.get_view(live=False).filter) as writer:
        stored = writer.table.get_links([older.id])
        links = [link for link in stored if newer.id in link.ids]
        links = links or [Link(older.id, newer.id, "update", 0)]
        writer.table.put_links(link._replace(state="dismissed") for link in links)


@contextmanager
def open_neighbour_search(scope: Scope, view: ReadView) -> Iterator[NeighbourSearch]:
    """Open a read transaction, to search for links among the memories of `view`."""
    with scope.backend.open_search(scope.namespace) as (table, create_search):
        index_search = create_search(view.filter, Boost(_SIMILARITY_ONLY, view.now))
        yield NeighbourSearch(table, index_search, view.filter, view.now)


def _merge_stored_links(
    table: Table, view: ReadView, memory: Memory, matches: list[_Match], links: Iterable[Link]
) -> list[_Match]:
    """Return `matches` with the open stored `links` of `memory`, and without the dismissed ones."""
    stored = [link for link in links if memory.id in link.ids]
    by_other_id = {other.id: (link, other) for link, other in matches}
    unseen = {id: link for link in stored for id in link.ids - {memory.id, *by_other_id}}
    if unseen:
        for other in get_by_ids(table, view.filter, view.now, unseen):
            by_other_id[other.id] = unseen[other.id], other
    return _remove_dismissed(by_other_id.values(), stored)


def _remove_dismissed(matches: Iterable[_Match], stored: Iterable[Link]) -> list[_Match]:
    dismissed = {link.ids for link in stored if link.state == "dismissed"}
    return [match for match in matches if match[0].ids not in dismissed]


def _select_best(matches: Iterable[_Match], min_confidence: float) -> list[_Match]:
    """Return the best `matches` from `min_confidence` up: conflicts first, then by confidence."""
    eligible = [match for match in matches if match[0].confidence >= min_confidence]
    eligible.sort(
        key=lambda match: (match[0].kind == "conflict", match[0].confidence, match[1].content_time),
        reverse=True,
    )
    return eligible[:_MAX_LINK_COUNT]


def _sort_newest_first(matches: Iterable[_Match]) -> list[LinkedMemory]:
    linked = [LinkedMemory(other, link.confidence, link.kind) for link, other in matches]
    return sorted(linked, key=lambda item: item.memory.content_time, reverse=True)


def _get_end_slot(table: Table, memory: Memory, written_state: NamespaceState) -> int | None:
    """Return the exclusive upper bound of the slots that were written no later than `memory`."""
    if written_state.generation == table.state.generation:
        return written_state.size
    # The slots were renumbered, which preserves their order.
    slot_range = table.get_slot_ranges([memory.id]).get(memory.id)
    return slot_range and slot_range.slot + slot_range.passage_count
