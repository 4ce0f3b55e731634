"""`Store.context`: retrieving the memories that are relevant to a request, then building it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cache
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from salience.core.briefing import select_package_conventions, select_unprompted
from salience.core.context.builder import (
    ContextBuilder,
    LocalMemories,
    Selection,
    build_checkpoint_filter,
)
from salience.core.context.excerpts import Candidate
from salience.core.context.token_estimator import count_tokens
from salience.core.context.updates import (
    keep_likely_updates,
    link_new_notes,
    read_updates,
    remove_misplaced_updates,
    search_updates,
)
from salience.core.local_scope import find_local_scope, record_context, select_merged
from salience.core.scope import ReadView, Scope
from salience.errors import InvalidInput
from salience.models.context import Context, TokenCounter
from salience.models.filters import Condition, parse_filters
from salience.models.memory import RAW_TYPES, Memory
from salience.storage.table import Table
from salience.utils.datetimes import DateTimeLike
from salience.utils.globs import WILDCARD, matches_any_glob
from salience.utils.validation import MAX_BUDGET, MAX_K, validate_int, validate_name

_TOKENS_PER_HIT = 35  # few lines with their adjacent turns take less
_MIN_HIT_COUNT = 10
_MAX_SEARCHED_COUNT = 12  # each costs a search for updates; the others use their stored links
_FOCUS_FILTERS = ("files", "module")


class ContextRequest(NamedTuple):
    """The arguments of `Store.context`."""

    task: str | None
    budget: int | None
    count_tokens: TokenCounter | None
    track: bool
    as_of: DateTimeLike | None
    relevant_only: bool
    unsolicited: bool
    exclude: Collection[str]
    exclude_session: str | None
    personal: Scope | None
    filters: Mapping[str, Any]

    @property
    def is_full(self) -> bool:
        """Whether the context also has memories that are unrelated to the task."""
        return not (self.relevant_only or self.unsolicited)


def build_context(scope: Scope, request: ContextRequest) -> Context:
    """Return the context for `request`."""
    view = _get_view(scope, request)
    budget = view.checkout.budget if request.budget is None else request.budget
    budget = validate_int(budget, "budget", 0, MAX_BUDGET)
    if request.count_tokens is not None:
        validate_int(request.count_tokens("a test"), "The result of count_tokens")
    scope.usage.flush_retrievals()
    limit = min(budget // _TOKENS_PER_HIT + _MIN_HIT_COUNT, MAX_K)
    relevant = _select_relevant(scope, view, request, limit)
    personal = _select_personal(request, limit)
    unsaved_links = [] if request.unsolicited else link_new_notes(scope, view)
    local = _read_local_memories(scope, view, request, relevant)
    with scope.read() as table:
        builder = ContextBuilder(
            table=table,
            view=view,
            annotate_memories=scope.annotate_memories,
            budget=budget,
            count_tokens=cache(request.count_tokens or count_tokens),
            relevant=relevant,
            personal=personal,
            unsaved_links=unsaved_links,
            local=local,
            briefing=_select_briefing(table, view, request) if request.is_full else [],
        )
        if request.is_full:
            context = builder.build_full_context()
        else:
            context = builder.build_relevant_context()
    if request.track:
        channel = "context" if request.is_full else "prompt"
        record_context(scope, channel, context.memories, context.tokens)
    return replace(context, warning=scope.embedding_warning) if request.task else context


def _get_view(scope: Scope, request: ContextRequest) -> ReadView:
    """Return the view for the filters of `request`. `files` and `module` only set priority."""
    filters = {name: value for name, value in request.filters.items() if name not in _FOCUS_FILTERS}
    view = scope.get_view(filters, as_of=request.as_of)
    conditions = view.filter.conditions
    if any(c.column == "status" and c.value != ("active",) for c in conditions):
        raise InvalidInput("status must be 'active': a context never has retired memories.")
    if request.exclude_session is not None:
        session = validate_name(request.exclude_session, "exclude_session")
        conditions += (Condition("session", "distinct", session),)
    return view._replace(filter=view.filter._replace(conditions=conditions))


def _read_local_memories(
    scope: Scope, view: ReadView, request: ContextRequest, relevant: Selection
) -> LocalMemories:
    """Return what the local store of `scope` adds to a context, besides its `relevant` memories."""
    local_scope = find_local_scope(scope)
    if local_scope is None:
        return LocalMemories()
    with local_scope.read() as table:
        turn_ids = [memory.id for memory in relevant.list_memories() if memory.is_turn]
        slot_ranges = table.get_slot_ranges(turn_ids)
        if not request.is_full:
            return LocalMemories(slot_ranges)
        notes = view.filter.without_types(*RAW_TYPES, "checkpoint")
        return LocalMemories(
            slot_ranges,
            pinned=table.select(view.filter.where("pinned", "eq", 1), view.now),
            checkpoints=table.select(build_checkpoint_filter(view), view.now, "newest", 1),
            notes=table.select(notes, view.now, "quality"),
        )


def _select_briefing(table: Table, view: ReadView, request: ContextRequest) -> list[Memory]:
    return [
        memory
        for memory in select_unprompted(table, view)
        if memory.id not in request.exclude and memory.revision_id not in request.exclude
    ]


def _select_relevant(
    scope: Scope, view: ReadView, request: ContextRequest, limit: int
) -> Selection:
    """Return the memories of `view` that are relevant to `request`, with their updates."""
    focus = parse_filters({name: request.filters.get(name) or None for name in _FOCUS_FILTERS})
    rankings = [] if request.task is None else [_search_task(scope, view, request, limit)]
    for condition in focus:
        rankings += _search_focus(scope, view, condition, limit)
    candidates = _deduplicate(chain.from_iterable(zip_longest(*rankings)))[:limit]
    if not candidates:
        return Selection([], {})
    memories = scope.annotate_memories([candidate.memory for candidate in candidates])
    candidates = [replace(c, memory=m) for c, m in zip(candidates, memories, strict=True)]
    updates = search_updates(scope, view, memories[:_MAX_SEARCHED_COUNT], request.task or "")
    if request.unsolicited:
        updates = remove_misplaced_updates(scope, view, updates)
        candidates, updates = keep_likely_updates(candidates, updates)
    return Selection(candidates, updates).exclude_ids(request.exclude)


def _search_task(
    scope: Scope, view: ReadView, request: ContextRequest, limit: int
) -> list[Candidate]:
    assert request.task is not None
    scope.vectorizer.preload(scope.namespace)
    from salience.core.context import selection

    evidence = scope.find_evidence(request.task, limit, view)
    if local_scope := find_local_scope(scope):
        evidence += local_scope.find_evidence(request.task, limit, view)
        evidence.sort(key=lambda item: item.hit.score, reverse=True)
    if request.unsolicited:
        return selection.select_unsolicited(evidence, scope.annotate_memories)
    return selection.select_requested(evidence, relevant_only=request.relevant_only)


def _search_focus(
    scope: Scope, view: ReadView, condition: Condition, limit: int
) -> list[list[Candidate]]:
    """Return rankings of the memories that mention or cite the files or module in `condition`."""
    rankings = []
    if condition.column == "files":
        from salience.search.request import SearchRequest

        with scope.read() as table:
            conventions = select_package_conventions(table, view, condition.value)
            rules = _select_glob_rules(table, view, condition.value)
        rankings.append(list(map(Candidate, [*conventions, *rules[:limit]])))
        query = " ".join(condition.value)
        request = SearchRequest(query=query, mode="keyword", k=limit, relevant_only=True)
        hits = scope.search(request, view)
        rankings.append([Candidate(hit.memory, passage=hit.passage) for hit in hits])
        if scope.workspace:
            paths = scope.workspace.get_path_history(scope, condition.value)
            condition = condition._replace(value=tuple(paths))
    matching = view.filter._replace(raw=False).where(*condition[:3])
    memories = select_merged(scope, matching, view.now, "quality", limit, 0)
    # A mined decision that HEAD contradicts is history, which only a question can ask for.
    current = [m for m in memories if not (m.mined and m.stale)]
    return [*rankings, list(map(Candidate, current))]


def _select_glob_rules(table: Table, view: ReadView, paths: Collection[str]) -> list[Memory]:
    """Return the memories that cite a glob which matches one of `paths`, by quality."""
    with_globs = view.filter._replace(raw=False).where("files", "contains", WILDCARD)
    return [
        memory
        for memory in table.select(with_globs, view.now, "quality")
        if any(matches_any_glob(path, memory.files) for path in paths)
    ]


def _select_personal(request: ContextRequest, limit: int) -> Selection:
    """Return the relevant personal memories and, for a full context, the others by quality."""
    scope = request.personal
    if scope is None:
        return Selection([], {})
    view = scope.get_view(as_of=request.as_of, raw=False)
    with scope.read() as table:
        memories = table.select(view.filter, view.now, "quality", limit)
    if not memories:
        return Selection([], {})
    relevant = _select_relevant(scope, view, request._replace(filters={}), limit)
    if not request.is_full:
        return relevant
    unsaved_links = link_new_notes(scope, view)
    with scope.read() as table:
        updates = read_updates(table, view, memories, unsaved_links)
    candidates = _deduplicate([*relevant.candidates, *map(Candidate, memories)])
    return Selection(candidates, updates | relevant.updates)


def _deduplicate(candidates: Iterable[Candidate | None]) -> list[Candidate]:
    """Return the first of `candidates` for each memory."""
    unique: dict[str, Candidate] = {}
    for candidate in filter(None, candidates):
        unique.setdefault(candidate.memory.id, candidate)
    return list(unique.values())
