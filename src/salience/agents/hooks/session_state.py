"""Opening the cache of the session that an event belongs to."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from salience.agents.hooks.error_log import ensure_private_file, get_state_directory
from salience.agents.hooks.events import HookEvent
from salience.factory import StoreConfig
from salience.storage.session_cache import CACHE_ERRORS, SessionCache


def open_session_cache[Result](
    stack: ExitStack,
    event: HookEvent,
    config: StoreConfig,
    location: str,
    first_action: Callable[[SessionCache], Result],
) -> tuple[SessionCache, Result]:
    """Open the cache of `event` on `stack`. Return it and the result of `first_action` on it.

    `config` and `location` identify the store.
    """
    key_parts = event.session_id, (location, config.namespace, config.agent)

    def open_and_run(path: Path | None) -> tuple[SessionCache, Result]:
        cache = SessionCache(path, *key_parts, agent_id=event.agent_id)
        stack.enter_context(closing(cache))
        return cache, first_action(cache)

    if event.session_id is None:
        return open_and_run(None)
    try:
        return open_and_run(ensure_private_file(get_state_directory() / "sessions.db"))
    except CACHE_ERRORS:  # serving a memory twice is preferable to serving nothing
        return open_and_run(None)
