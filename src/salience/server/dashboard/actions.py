"""The POST handlers. Each changes the store, and redirects to a page with a notice."""

from dataclasses import replace
from typing import Any

from starlette.responses import Response

from salience.errors import InvalidInput
from salience.models.memory import Memory
from salience.server.dashboard import views
from salience.server.dashboard.request_context import RequestContext
from salience.utils.validation import validate_choice

_BACKLOG_BATCH_SIZE = 2000


def edit_memory(request: RequestContext, id: str) -> Response:
    """Apply the edit form to the memory `id`, unless it changed after the form was rendered."""
    memory = request.store.get(id)
    try:
        if request.get_text("seen") != str(memory.updated_at):
            raise InvalidInput(
                "This memory was modified while you were editing it. The current version is shown "
                "above. Save again to overwrite it."
            )
        changes = _get_changed_fields(request, memory)
        if changes:
            memory = request.store.update(id, **changes)
    except InvalidInput as error:
        return views.render_memory(request, id, str(error))
    return _redirect_to_memory(request, memory, "redacted" if memory.redactions else "saved")


def pin_memory(request: RequestContext, id: str) -> Response:
    memory = request.store.update(id, pinned=True)
    is_live = memory.status == "active" and not memory.expired
    return _redirect_to_memory(request, memory, "pinned" if is_live else "pinned-retired")


def unpin_memory(request: RequestContext, id: str) -> Response:
    return _redirect_to_memory(request, request.store.update(id, pinned=False), "unpinned")


def reverse_memory(request: RequestContext, id: str) -> Response:
    memory = request.store.reverse(id, reason=request.get_text("reason") or None)
    return _redirect_to_memory(request, memory, "reversed")


def resolve_memory(request: RequestContext, id: str) -> Response:
    memory = request.store.resolve(id, reason=request.get_text("reason") or None)
    return _redirect_to_memory(request, memory, "resolved")


def restore_memory(request: RequestContext, id: str) -> Response:
    return _redirect_after_restore(request, request.store.restore(id))


def revert_memory(request: RequestContext, id: str) -> Response:
    return _redirect_after_restore(request, request.store.restore(id, replace=True))


def mark_as_noise(request: RequestContext, id: str) -> Response:
    return _redirect_to_origin(request, request.store.mark_as_noise(id), "noise")


def keep_memory(request: RequestContext, id: str) -> Response:
    return _redirect_to_origin(request, request.store.analytics.keep_memory(id), "kept")


def supersede_memory(request: RequestContext, id: str) -> Response:
    memory = request.store.supersede(id, by=request.get_text("other"))
    return _redirect_to_origin(request, memory, "superseded")


def dismiss_link(request: RequestContext, id: str) -> Response:
    request.store.dismiss_link(id, request.get_text("other"))
    return _redirect_to_origin(request, request.store.get(id), "dismissed")


def promote_turn(request: RequestContext, id: str) -> Response:
    content = _normalize_newlines(request.fields.get("content", ""))
    return _redirect_to_memory(
        request, request.store.sessions.promote_turn(id, content), "promoted"
    )


def check_backlog(request: RequestContext) -> Response:
    request.store.analytics.check_backlog(_BACKLOG_BATCH_SIZE)
    return request.redirect("", done="checked")


def forget_memory(request: RequestContext, id: str) -> Response:
    validate_choice(request.get_text("confirm"), "To delete a memory, confirm", ("yes",))
    request.store.forget(id)
    return request.redirect("memories", done="forgotten")


def save_weights(request: RequestContext) -> Response:
    request.store.save_weights(views.parse_weights(request))
    return _redirect_to_recall(request, "weights")


def reset_weights(request: RequestContext) -> Response:
    request.store.save_weights(None)
    return _redirect_to_recall(request, "usual")


def _get_changed_fields(request: RequestContext, memory: Memory) -> dict[str, Any]:
    """Return only the fields that differ, so that unchanged content creates no new version."""
    submitted: dict[str, Any] = {
        "content": _normalize_newlines(request.fields.get("content", "")),
        "type": request.get_text("type"),
        "module": request.get_text("module") or None,
        "importance": request.get_float("importance", memory.importance),
    }
    if "files" in request.fields:
        paths = map(str.strip, _normalize_newlines(request.fields["files"]).split("\n"))
        submitted["files"] = tuple(filter(None, paths))
    current = replace(memory, content=_normalize_newlines(memory.content))
    return {name: value for name, value in submitted.items() if value != getattr(current, name)}


def _normalize_newlines(text: str) -> str:
    """Convert line endings to LF. A browser submits every line ending as CRLF."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _redirect_to_memory(request: RequestContext, memory: Memory, notice: str) -> Response:
    return request.redirect(f"memories/{memory.id}", done=notice)


def _redirect_after_restore(request: RequestContext, memory: Memory) -> Response:
    notice = "restored-expired" if memory.expired else "restored"
    return _redirect_to_memory(request, memory, notice)


def _redirect_to_origin(request: RequestContext, memory: Memory, notice: str) -> Response:
    """Redirect to the page that the form's `origin` field names, or else to that of `memory`."""
    match request.get_text("origin"):
        case "overview":
            return request.redirect("", done=notice)
        case "unreviewed":
            return request.redirect("memories", show="unreviewed", sort="oldest", done=notice)
        case "":
            return _redirect_to_memory(request, memory, notice)
        case memory_id:
            return _redirect_to_memory(request, request.store.get(memory_id), notice)


def _redirect_to_recall(request: RequestContext, notice: str) -> Response:
    query = request.get_text("q")
    return request.redirect("recall", q=query, mode=request.get_text("mode"), done=notice)
