"""The write operations behind `Store`: adding, updating and changing the status of memories."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from salience.core.drafts import Draft, create_default_memory, create_draft, parse_changes
from salience.core.local_scope import find_local_scope, find_owning_scope
from salience.core.lookup import resolve_id
from salience.core.queries import get_memory
from salience.core.scope import ReadView, Scope
from salience.core.writer import embed_drafts
from salience.errors import InvalidInput
from salience.models.memory import RAW_TYPES, EventKind, LinkedMemory, Memory, ProgressCallback
from salience.models.scoring import ScoreWeights, validate_weights
from salience.search.backfill import backfill_embeddings, parse_time_limit
from salience.storage.backend import WRITE_TIMEOUT_SECS
from salience.storage.namespace import NamespaceState
from salience.utils.redaction import redact_text
from salience.utils.validation import MAX_JSON_BYTES, validate_bool, validate_text

_NOISE_PENALTY = 0.25


def add_memory(scope: Scope, fields: Mapping[str, Any]) -> Memory:
    """Store one memory from `fields`, the arguments of `Store.remember`, and return it."""
    predecessor = fields.get("supersedes")
    if predecessor is not None and find_owning_scope(scope, predecessor) is not scope:
        memory = add_memory(scope, {**fields, "supersedes": None})
        supersede_memory(scope, predecessor, memory.id, None)
        return memory
    view = scope.get_view()
    draft = _create_draft(scope, view, fields, _create_defaults(scope, view, "user"))
    [memory], state = _write_drafts(scope, view, [draft])
    if memory.type in RAW_TYPES or memory.status != "active":
        return memory

    def find_nearest() -> tuple[LinkedMemory, ...]:
        from salience.core.links import find_nearest_earlier

        return find_nearest_earlier(scope, view, memory, state)

    return memory.with_nearest(scope.engine.defer_search(find_nearest))


def add_memories(
    scope: Scope, records: Iterable[Mapping[str, Any]], progress: ProgressCallback | None = None
) -> list[Memory]:
    """Store `records` in one transaction, and return the memory for each."""
    if isinstance(records, Mapping | str) or not isinstance(records, Iterable):
        raise InvalidInput(
            f"memories must be an iterable of mappings, not {type(records).__name__}."
        )
    view = scope.get_view()
    defaults = _create_defaults(scope, view, "system")
    drafts = []
    for number, fields in enumerate(records, 1):
        try:
            drafts.append(_create_draft(scope, view, fields, defaults))
        except InvalidInput as error:
            raise InvalidInput(f"Memory {number}: {error}") from None
    memories, _ = _write_drafts(scope, view, drafts, progress)
    return memories


def update_memory(scope: Scope, id_prefix: str, changes: Mapping[str, Any]) -> Memory:
    """Apply `changes` to the memory whose id starts with `id_prefix`, and return it."""
    scope = find_owning_scope(scope, id_prefix)
    view = scope.get_view(live=False)
    memory = get_memory(scope, id_prefix)
    fields, content_draft = parse_changes(memory, changes, view.now)
    embed_drafts(scope.vectorizer, scope.namespace, [content_draft] if content_draft else [])
    with scope.write(view.filter) as writer:
        memory = writer.update_memory(writer.get_memory(memory.id), fields, content_draft)
    return scope.annotate_memories([memory])[0]


def set_status(scope: Scope, id_prefix: str, kind: EventKind, reason: str | None = None) -> Memory:
    """Record an event of `kind` for the memory whose id starts with `id_prefix`, and return it."""
    scope = find_owning_scope(scope, id_prefix)
    reason = _prepare_reason(reason)
    with scope.write(scope.get_view(live=False).filter) as writer:
        memory = writer.set_status(writer.get_memory(id_prefix), kind, reason)
    return scope.annotate_memories([memory])[0]


def restore_memory(scope: Scope, id_prefix: str, *, replace: bool) -> Memory:
    """Make the memory with `id_prefix` active. With `replace`, it supersedes its successor."""
    scope = find_owning_scope(scope, id_prefix)
    validate_bool(replace, "replace")
    with scope.write(scope.get_view(live=False).filter) as writer:
        memory = writer.restore_memory(writer.get_memory(id_prefix), replace_successor=replace)
    return scope.annotate_memories([memory])[0]


def withdraw_memory(scope: Scope, id_prefix: str, reason: str | None) -> Memory:
    """Resolve the memory whose id starts with `id_prefix` if it is debt, or else reverse it."""
    memory = get_memory(scope, id_prefix)
    return set_status(scope, memory.id, "resolved" if memory.type == "debt" else "reversed", reason)


def supersede_memory(
    scope: Scope, id_prefix: str, successor_prefix: str, reason: str | None
) -> Memory:
    """Supersede one memory by another that exists, each given by an id prefix. Return the first."""
    owner = find_owning_scope(scope, id_prefix)
    if owner != find_owning_scope(scope, successor_prefix):
        # An event cannot refer to a memory in another store.
        successor = get_memory(scope, successor_prefix)
        return set_status(scope, id_prefix, "resolved", reason or f"See {successor.short_id}.")
    scope = owner
    reason = _prepare_reason(reason)
    with scope.write(scope.get_view(live=False).filter) as writer:
        memory = writer.supersede_memory(
            writer.get_memory(id_prefix), writer.get_memory(successor_prefix), reason
        )
    return scope.annotate_memories([memory])[0]


def mark_as_noise(scope: Scope, id_prefix: str) -> Memory:
    """Lower the importance of the memory whose id starts with `id_prefix`, and return it."""
    scope = find_owning_scope(scope, id_prefix)
    with scope.write(scope.get_view(live=False).filter) as writer:
        memory = writer.get_memory(id_prefix)
        importance = max(0.0, round(memory.importance - _NOISE_PENALTY, 6))
        memory = writer.update_memory(memory, {"importance": importance})
    return scope.annotate_memories([memory])[0]


def save_weights(scope: Scope, weights: ScoreWeights | None) -> None:
    """Save `weights` as the namespace's defaults. None deletes the saved weights."""
    validate_weights(weights)
    with scope.backend.write(scope.namespace) as table:
        table.state.weights = json.dumps(asdict(weights)) if weights else None


def embed_missing(
    scope: Scope, timeout: float | None = None, progress: ProgressCallback | None = None
) -> int:
    """Embed memories that have no vector, and return their count. `timeout` is for each file."""
    time_limit_secs = parse_time_limit(timeout, "timeout")
    local_scope = find_local_scope(scope)
    local_count = embed_missing(local_scope, timeout, progress) if local_scope else 0
    write_timeout = min(WRITE_TIMEOUT_SECS, time_limit_secs)
    return local_count + backfill_embeddings(
        scope.vectorizer, scope.namespace, time_limit_secs, write_timeout, progress
    )


def _prepare_reason(reason: str | None) -> str | None:
    if reason is None:
        return None
    return redact_text(validate_text(reason, "reason", MAX_JSON_BYTES))[0]


def _create_defaults(scope: Scope, view: ReadView, role: str) -> Memory:
    checkout = view.checkout
    return create_default_memory(
        scope.namespace, scope.agent, role, view.now, branch=checkout.branch, basis=checkout.head
    )


def _create_draft(
    scope: Scope, view: ReadView, fields: Mapping[str, Any], defaults: Memory
) -> Draft:
    if isinstance(fields, Mapping) and fields.get("supersedes") is not None:
        with scope.read() as table:
            visibility = view.filter._replace(live=False)
            predecessor = resolve_id(table, visibility, view.now, fields["supersedes"])
        defaults = _inherit_fields(defaults, predecessor)
    return create_draft(fields, defaults)


def _inherit_fields(defaults: Memory, predecessor: Memory) -> Memory:
    """Return `defaults` for a correction, so that the filters that found `predecessor` find it."""
    inherited = ["module", "files", "shared"]
    if predecessor.type not in RAW_TYPES:
        inherited.append("type")
    return defaults.with_fields({name: getattr(predecessor, name) for name in inherited})


def _write_drafts(
    scope: Scope, view: ReadView, drafts: Sequence[Draft], progress: ProgressCallback | None = None
) -> tuple[list[Memory], NamespaceState]:
    """Embed and store `drafts`. Return their memories, and the namespace's state afterwards."""
    embed_drafts(scope.vectorizer, scope.namespace, drafts, progress)
    with scope.write(view.filter._replace(live=False)) as writer:
        memories = scope.usage.apply_counts(writer.add_drafts(drafts))
    return memories, writer.table.state
