"""The GET handlers. None of them changes a memory or its usage counters."""

from dataclasses import replace
from typing import Any

from starlette.responses import Response

from salience.models.analytics import (
    MAX_LISTED_LINKS,
    QUALITY_BIN_WIDTH,
    STALENESS_CHECK_LIMIT,
    Page,
)
from salience.models.memory import RAW_TYPES, Memory
from salience.models.scoring import ScoreWeights
from salience.search.calibration import RELEVANCE_FLOOR
from salience.server.dashboard.request_context import RequestContext

_FILTER_NAMES = ("type", "role", "module", "files", "session", "author", "since", "until")
_TYPE_OPTIONS = ("note", "decision", "convention", "debt", "checkpoint", "semantic", "procedural")
_MAX_TURN_HITS = 30
_WEIGHT_NAMES = ("beta", "gamma", "delta", "half_life_secs")
_HALF_LIFE_OPTIONS_SECS = (
    *(hours * 3600 for hours in (1, 3, 6, 12)),
    *(days * 86_400 for days in (1, 2, 3, 5, 7, 14, 30, 60, 90, 180, 365, 1825)),
)


def render_overview(request: RequestContext) -> Response:
    counts, warnings = request.store.analytics.get_overview()
    return request.render(
        "overview",
        counts=counts,
        warnings=warnings,
        bin_width=QUALITY_BIN_WIDTH,
        max_listed_links=MAX_LISTED_LINKS,
        staleness_check_limit=STALENESS_CHECK_LIMIT,
    )


def render_memories(request: RequestContext) -> Response:
    show = request.get_text("show")
    filters: dict[str, Any] = {name: request.get_text(name) or None for name in _FILTER_NAMES}
    page = request.store.analytics.list_memories(
        request.get_text("q"),
        page=request.get_int("page", 1),
        sort=request.get_text("sort") or "quality",
        all=show == "all",
        unused=show in ("unused", "unreviewed"),
        unreviewed=show == "unreviewed",
        pinned=show == "pinned" or None,
        status=None if show in ("", "all", "unused", "unreviewed", "pinned") else show,
        **filters,
    )
    stored_types = request.store.analytics.list_types()
    names = *_TYPE_OPTIONS, *RAW_TYPES, *stored_types, filters["type"]
    types = {name: name for name in names if name}
    return request.render("memories", page=page, types=types)


def render_memory(request: RequestContext, id: str, error: str = "") -> Response:
    """Render the memory `id`. With an `error`, the edit form is open, with the submitted values."""
    store = request.store
    memory = store.get(id)
    versions = store.history(id)
    return request.render(
        "memory",
        400 if error else 200,
        memory=memory,
        versions=versions,
        changes=store.analytics.get_status_changes([memory, *versions]),
        links=store.links(memory.id),
        to_erase=store.preview_forget(memory.id),
        error=error,
    )


def render_recall(request: RequestContext) -> Response:
    store = request.store
    query = request.get_text("q")
    weights = parse_weights(request)
    mode = request.get_text("mode") or "hybrid"
    hits = store.recall(query, mode=mode, weights=weights, track=False) if query else []
    return request.render(
        "recall",
        hits=hits,
        hits_by_similarity=sorted(hits, key=lambda hit: -hit.breakdown.similarity),
        weights=weights,
        active_weights=store.weights,
        default_weights=store.default_weights,
        half_lives=sorted({weights.half_life_secs, *_HALF_LIFE_OPTIONS_SECS}),
        relevance_floor=RELEVANCE_FLOOR,
    )


def parse_weights(request: RequestContext) -> ScoreWeights:
    """Return the store's weights, overridden by those in the fields of `request`."""
    weights = request.store.weights
    overrides = {name: request.get_float(name, getattr(weights, name)) for name in _WEIGHT_NAMES}
    return replace(weights, **overrides)


def render_context(request: RequestContext) -> Response:
    budget = request.get_int("budget", request.store.default_budget)
    context = request.store.context(request.get_text("task") or None, budget=budget, track=False)
    return request.render("context", context=context, budget=budget)


def render_decisions(request: RequestContext) -> Response:
    page = _list_by_type(request, "decision", "newest", all=True)
    changes = request.store.analytics.get_status_changes(page.items)
    return request.render("decisions", page=page, changes=changes)


def render_debt(request: RequestContext) -> Response:
    page = _list_by_type(request, "debt", request.get_text("sort") or "importance")
    changes = request.store.analytics.get_status_changes(page.items)
    return request.render("debt", page=page, changes=changes)


def render_conventions(request: RequestContext) -> Response:
    return request.render("conventions", page=_list_by_type(request, "convention", "importance"))


def render_sessions(request: RequestContext) -> Response:
    """Render the session list, the turns of the session `id`, or the turns that match `q`."""
    store = request.store
    page_number = request.get_int("page", 1)
    session = request.fields.get("id")
    if session:
        turns = store.analytics.list_memories(page=page_number, sort="oldest", session=session)
        return request.render("session", page=turns, session=session)
    if query := request.get_text("q"):
        hits = store.recall(query, k=_MAX_TURN_HITS, track=False, type=("episodic", "working"))
        return request.render("sessions", hits=hits)
    checkpoints = store.query(type="checkpoint", sort="newest", limit=1)
    sessions = store.analytics.list_sessions(page_number)
    return request.render("sessions", page=sessions, checkpoints=checkpoints)


def _list_by_type(
    request: RequestContext, type: str, sort: str, *, all: bool = False
) -> Page[Memory]:
    return request.store.analytics.list_memories(
        request.get_text("q"),
        page=request.get_int("page", 1),
        sort=sort,
        all=all,
        type=type,
        status=request.get_text("status") or None,
    )
