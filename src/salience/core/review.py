"""What a person has to review: links that nobody has settled, and memories to keep or retire."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import batched, islice
from typing import NamedTuple

from salience.core.links import add_current_links, open_neighbour_search
from salience.core.lookup import get_by_ids
from salience.core.queries import get_memory
from salience.core.scope import ReadView, Scope
from salience.errors import StoreError
from salience.models.analytics import MAX_LISTED_LINKS, OpenLink
from salience.models.link import KEPT_KIND, LINK_SCAN_KIND, Link
from salience.models.memory import RAW_TYPES, Memory
from salience.search.indexing import hash_name
from salience.storage.analytics_queries import select_latest_memories
from salience.storage.table import Table

_PAGE_SCAN_LIMIT = 200
_WRITE_TIMEOUT_SECS = 0.2


class _Scan(NamedTuple):
    """The result of searching some unchecked memories for links."""

    links: list[tuple[Link, Memory, Memory]]
    progress: dict[str, object] | None
    """The record to store, or None if it is unchanged."""
    is_complete: bool


def list_open_links(scope: Scope) -> tuple[list[OpenLink], bool]:
    """Check the latest writes, and return the unsettled links between live notes, newest first.

    The second result is whether every written memory has been checked.
    """
    view = scope.get_view()
    scan = _scan_memories(scope, view, _PAGE_SCAN_LIMIT, include_backlog=False)
    with suppress(StoreError):  # in a read-only or busy store, the next call repeats the scan
        _save_scan(scope, view, scan)
    with scope.read() as table:
        links = {link.ids: link for link, *_ in scan.links}
        stored = table.get_links()
        links |= {link.ids: link for link in stored}
        dismissed = {link.ids for link in stored if link.state == "dismissed"}
        unsettled = (link for link in links.values() if link.ids not in dismissed)
        open_links = list(islice(_join_memories(table, view, unsettled), MAX_LISTED_LINKS))
    open_links.sort(key=lambda link: link.newer.content_time, reverse=True)
    return open_links, scan.is_complete


def check_backlog(scope: Scope, limit: int) -> None:
    """Search up to `limit` unchecked memories for links, newest first, and store the result."""
    view = scope.get_view()
    _save_scan(scope, view, _scan_memories(scope, view, limit, include_backlog=True))


def keep_memory(scope: Scope, id_prefix: str) -> Memory:
    """Record that the memory with `id_prefix` is still true, though unused or stale. Return it."""
    stale = get_memory(scope, id_prefix).stale
    with scope.write(scope.get_view(live=False).filter) as writer:
        memory = writer.get_memory(id_prefix)
        writer.table.put_records(KEPT_KIND, {memory.id: list(stale)})
    return scope.annotate_memories([memory])[0]


def _scan_memories(scope: Scope, view: ReadView, limit: int, *, include_backlog: bool) -> _Scan:
    """Search `limit` of the memories written since the last scan, or also of those it skipped."""
    subjects = view.filter._replace(raw=False).where("mined", "eq", 0)
    links = []
    with open_neighbour_search(scope, view) as search:
        table = search.table
        state = table.state
        name = _get_progress_name(scope)
        saved = table.get_records(LINK_SCAN_KIND, [name]).get(name)
        if saved is None or saved["generation"] != state.generation:  # slots were renumbered
            saved = {"generation": state.generation, "size": 0, "backlog": []}
        slot_ranges = [*saved["backlog"], [saved["size"], state.size]]
        while slot_ranges and limit:
            start, end = slot_ranges.pop()
            memories = select_latest_memories(table, subjects, view.now, limit, range(start, end))
            links += [
                (link, memory, other)
                for memory in memories.values()
                for link, other in search.find_links(memory)
                if link.is_confident and other.type not in RAW_TYPES
            ]
            limit -= len(memories)
            if not limit:
                slot_ranges.append([start, min(memories)])
            if not include_backlog:
                break
    progress = saved | {"size": state.size, "backlog": slot_ranges}
    return _Scan(links, None if progress == saved else progress, not slot_ranges)


def _save_scan(scope: Scope, view: ReadView, scan: _Scan) -> None:
    if scan.progress is not None:
        with scope.backend.write(scope.namespace, _WRITE_TIMEOUT_SECS) as table:
            if table.state.size:  # or else the namespace was erased during the scan
                add_current_links(table, view, scan.links)
                table.put_records(LINK_SCAN_KIND, {_get_progress_name(scope): scan.progress})


def _get_progress_name(scope: Scope) -> str:
    """Each agent sees other memories. Its name is hashed, because the record outlives them."""
    return str(hash_name(scope.agent))


def _join_memories(table: Table, view: ReadView, links: Iterable[Link]) -> Iterable[OpenLink]:
    """Yield those of `links` whose memories are both live notes of `view`."""
    notes = view.filter._replace(raw=False)
    for batch in batched(links, MAX_LISTED_LINKS, strict=False):
        ids = {id for link in batch for id in link.ids}
        memories = {memory.id: memory for memory in get_by_ids(table, notes, view.now, ids)}
        for older_id, newer_id, kind, confidence, _ in batch:
            if older_id in memories and newer_id in memories:
                yield OpenLink(memories[older_id], memories[newer_id], kind, confidence)
