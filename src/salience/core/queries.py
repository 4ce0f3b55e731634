"""The read operations behind `Store`: recall, listing and lookup by id."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from salience.core.local_scope import (
    count_merged,
    find_local_scope,
    find_owning_scope,
    list_scopes,
    record_uses,
    select_merged,
)
from salience.core.lookup import get_versions, resolve_id
from salience.core.scope import ReadView, Scope
from salience.models.filters import SORT_ORDERS
from salience.models.memory import Event, Hit, Memory
from salience.models.scoring import ScoreWeights
from salience.utils.datetimes import DateTimeLike
from salience.utils.validation import validate_choice, validate_int

if TYPE_CHECKING:
    from salience.search.request import SearchRequest


def recall_memories(
    scope: Scope, request: SearchRequest, filters: Mapping[str, Any], as_of: DateTimeLike | None
) -> list[Hit]:
    """Return the annotated hits for `request` among the live memories that match `filters`."""
    if request.needs_embedding:
        scope.vectorizer.preload(scope.namespace)
    view = scope.get_view(filters, as_of=as_of)
    local_scope = find_local_scope(scope) if request.query is not None else None
    if local_scope:
        hits = _search_both_stores(scope, local_scope, request, view)
    else:
        hits = scope.search(request, view)
    if request.needs_embedding and scope.embedding_warning:
        hits = [replace(hit, warning=scope.embedding_warning) for hit in hits]
    if scope.workspace is None:
        return hits
    memories = scope.workspace.annotate_memories([hit.memory for hit in hits])
    return [
        hit if hit.memory is memory else replace(hit, memory=memory)
        for hit, memory in zip(hits, memories, strict=True)
    ]


def _search_both_stores(
    scope: Scope, local_scope: Scope, request: SearchRequest, view: ReadView
) -> list[Hit]:
    """Return the top hits of `scope` and `local_scope`. Only those are counted as used."""
    untracked = replace(request, track=False)
    hits = scope.search(untracked, view)
    if local_scope.embedder or request.mode != "vector":
        hits += local_scope.search(untracked, view)
    hits = sorted(hits, key=lambda hit: hit.score, reverse=True)[: request.k]
    if request.track and hits:
        record_uses(scope, "access_count", [hit.memory for hit in hits])
        scope.usage.record_served(scope.namespace, "recall", calls=1, memories=len(hits))
    return hits


def query_memories(
    scope: Scope,
    filters: Mapping[str, Any],
    *,
    sort: str = "quality",
    limit: int | None = None,
    offset: int = 0,
    include_all: bool = False,
    as_of: DateTimeLike | None = None,
) -> list[Memory]:
    """Return the memories that match `filters`, sorted by `sort` before `limit` and `offset`."""
    view = scope.get_view(filters, as_of=as_of, live=not include_all, raw=include_all)
    validate_choice(sort, "sort", SORT_ORDERS)
    limit = None if limit is None else validate_int(limit, "limit")
    offset = validate_int(offset, "offset")
    scope.usage.flush_retrievals()
    return select_merged(scope, view.filter, view.now, sort, limit, offset)


def count_memories(
    scope: Scope,
    filters: Mapping[str, Any],
    *,
    live: bool,
    raw: bool,
    as_of: DateTimeLike | None = None,
) -> int:
    """Return how many memories match `filters`. `live` and `raw` are as in `Scope.get_view`."""
    view = scope.get_view(filters, as_of=as_of, live=live, raw=raw)
    return count_merged(scope, view.filter, view.now)


def list_namespaces(scope: Scope) -> list[str]:
    """Return the namespaces that contain a memory, in the store of `scope` or its local store."""
    return sorted({name for each in list_scopes(scope) for name in each.backend.list_namespaces()})


def get_memory(scope: Scope, id_prefix: str) -> Memory:
    """Return the memory, live or not, whose id starts with `id_prefix`."""
    scope = find_owning_scope(scope, id_prefix)
    view = scope.get_view(live=False)
    with scope.read() as table:
        memory = resolve_id(table, view.filter, view.now, id_prefix)
    return scope.annotate_memories([memory])[0]


def get_history(scope: Scope, id_prefix: str) -> list[Memory]:
    """Return every version of the memory whose id starts with `id_prefix`, oldest first."""
    scope = find_owning_scope(scope, id_prefix)
    view = scope.get_view(live=False)
    with scope.read() as table:
        memory = resolve_id(table, view.filter, view.now, id_prefix)
        versions = get_versions(table, view.filter, view.now, memory.id)
    return scope.annotate_memories(versions)


def get_events(scope: Scope, id_prefix: str) -> list[Event]:
    """Return the status events of the memory whose id starts with `id_prefix`, oldest first."""
    scope = find_owning_scope(scope, id_prefix)
    view = scope.get_view(live=False)
    with scope.read() as table:
        events = table.get_events([resolve_id(table, view.filter, view.now, id_prefix).id])
    return [event for event in events if event.anchor not in view.checkout.hidden]


def get_weights(scope: Scope) -> ScoreWeights:
    """Return the namespace's saved weights, or else the repository's, or else the defaults."""
    with scope.read() as table:
        saved_weights = table.state.saved_weights
    return saved_weights or scope.read_defaults().weights
