"""The hook process. It has a timeout, and always exits with status 0."""

import gc
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NoReturn, TextIO

from salience.agents.hooks.error_log import log_failure
from salience.agents.hooks.events import MAX_EVENT_BYTES, HookEvent, parse_event
from salience.errors import SalienceError
from salience.factory import StoreConfig
from salience.git.store_locator import get_default_location
from salience.storage.location import is_missing

TIMEOUT_SECS = 5.0


def run_hook(config: StoreConfig, client: str | None) -> NoReturn:
    """Respond to the event on stdin from the store in `config`, and exit.

    `client` is the one whose settings contain the hook.
    """
    output = sys.stdout
    sys.stdout = sys.stderr  # output from a library would corrupt the JSON response
    gc.disable()  # the process is short-lived
    worker = threading.Thread(target=_process_stdin, args=(config, client, output), daemon=True)
    try:
        worker.start()
        worker.join(TIMEOUT_SECS)
        if worker.is_alive():
            log_and_exit(client, f"The hook timed out after {TIMEOUT_SECS:g} seconds.")
    finally:
        os._exit(0)  # does not wait for the worker, or for the model to be unloaded


def log_and_exit(client: str | None, message: str) -> NoReturn:
    """Log `message` for `client`, and exit with 0. Any other status may block the user's prompt."""
    with suppress(BaseException):
        log_failure(client, message)
    os._exit(0)


def _process_stdin(config: StoreConfig, client: str | None, output: TextIO) -> None:
    def send_response(text: str) -> None:
        output.write(text + "\n")
        output.flush()

    try:
        event = parse_event(sys.stdin.buffer.read(MAX_EVENT_BYTES + 1), client)
        if event is None:
            return
        location = config.locate(event.directory)
        key_file = config.get_key_file()
        if key_file and event.kind == "start":
            from salience.utils.key_file_paths import save_key_file_path

            with suppress(OSError):  # the state directory may be read-only
                save_key_file_path(key_file, location)
        if not is_missing(location):
            _dispatch_event(event, config, location, send_response)
        elif event.kind == "start" and not is_missing(get_default_location(None)):
            from salience.agents.hooks.handler import handle_event

            # A project with no store still gets the personal memories.
            handle_event(event, config._replace(store=":memory:"), location, send_response)
    except SalienceError as error:
        log_and_exit(client, str(error))
    except Exception as error:  # noqa: BLE001
        log_and_exit(client, f"{type(error).__name__}: {error}")


def _dispatch_event(
    event: HookEvent, config: StoreConfig, location: str, send_response: Callable[[str], None]
) -> None:
    """Serve and then capture `event`. Imports are deferred: they are most of the run time."""
    if event.kind in ("tool", "failure"):
        from salience.agents.hooks.tool_handler import handle_tool_event

        if event.accepts_context:
            handle_tool_event(event, config, location, send_response)
        return
    from salience.agents.hooks.capture import capture_event, sync_memory_directory

    with ExitStack() as steps:  # they run last to first, and each runs even if another fails
        if event.kind == "reply":
            from salience.agents.hooks.backfill import embed_pending_memories

            steps.callback(embed_pending_memories, event, config)
        if event.kind not in ("start", "subagent"):
            steps.callback(capture_event, event, config, location)
        if event.accepts_context:
            from salience.agents.hooks.handler import handle_event

            steps.callback(handle_event, event, config, location, send_response)
        if event.kind == "start":
            sync_memory_directory(event, config)
