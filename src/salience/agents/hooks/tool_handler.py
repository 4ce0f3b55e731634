"""Responding to a tool call. It runs after each one, so the store opens only for a likely match."""

from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from pathlib import Path

from salience.agents.hooks.capture_consent import read_consent
from salience.agents.hooks.error_signatures import ErrorSignature, extract_signatures
from salience.agents.hooks.events import HookEvent
from salience.agents.hooks.file_notes import is_about_file
from salience.agents.hooks.session_state import open_session_cache
from salience.agents.hooks.tool_calls import parse_tool_call
from salience.factory import StoreConfig
from salience.git.store_locator import get_local_store_path
from salience.git.worktree import Worktree
from salience.storage.probe import probe_error, probe_file
from salience.storage.session_cache import SessionCache

_MAX_FILES = 10
_CLOSE_TIMEOUT_SECS = 0.05


def handle_tool_event(
    event: HookEvent, config: StoreConfig, location: str, send_response: Callable[[str], None]
) -> None:
    """Call `send_response` with what is known about the files or the error of `event`, if any.

    `config` selects the store, and `location` is its resolved path or URL.
    """
    call = parse_tool_call(event)
    worktree = Worktree.find(event.directory)
    edited_paths = _get_repository_paths(worktree, call.edited_paths)
    paths = (edited_paths + _get_repository_paths(worktree, call.read_paths))[:_MAX_FILES]
    signatures = extract_signatures(call.output, has_failed=event.kind == "failure")
    if not (paths or signatures):
        return
    local_path = get_local_store_path(location)
    locations = [location, str(local_path)] if local_path.exists() else [location]
    with ExitStack() as stack:
        cache, revision_ids = open_session_cache(
            stack, event, config, location, SessionCache.list_served_ids
        )
        served_ids = {revision_id.partition("@")[0] for revision_id in revision_ids}
        if edited_paths and read_consent(event.client, worktree):
            cache.add_edited_files(edited_paths)
        paths = [
            path
            for path in paths
            if any(_may_have_notes(each, path, served_ids) for each in locations)
            and cache.claim_topic(path)
        ]
        signatures = [
            signature
            for signature in signatures
            if any(_may_be_explained(each, signature, served_ids) for each in locations)
            and cache.claim_topic(sorted(signature.terms))
        ]
        if not (paths or signatures):
            return
        from salience.agents.hooks.tool_context import build_tool_context

        store = config.open(event.directory, embedder=None, close_timeout=_CLOSE_TIMEOUT_SECS)
        stack.enter_context(store)
        context = build_tool_context(store, paths, signatures, served_ids)
        if context.memories:
            send_response(event.format_response(context.text))
            store.record_context("prompt", context.memories, context.token_count)
            cache.add_served_ids(memory.revision_id for memory in context.memories)


def _get_repository_paths(worktree: Worktree | None, paths: Iterable[Path]) -> list[str]:
    """Return those of `paths` that are in `worktree`, relative to its root."""
    if worktree is None:
        return []
    relative_paths = (worktree.get_relative_path(str(path.absolute())) for path in paths)
    return [path for path in relative_paths if not Path(path).is_absolute()]


def _may_have_notes(location: str, path: str, served_ids: Collection[str]) -> bool:
    rows = probe_file(location, path)
    return rows is None or any(is_about_file(row, path) for row in rows if row.id not in served_ids)


def _may_be_explained(
    location: str, signature: ErrorSignature, served_ids: Collection[str]
) -> bool:
    rows = probe_error(location, signature.terms, signature.anchors, signature.needed_count)
    return rows is None or any(
        signature.find_match(row.content) is not None for row in rows if row.id not in served_ids
    )
