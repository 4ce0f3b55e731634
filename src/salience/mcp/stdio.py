"""The `salience mcp` process."""

import os
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, cast

from salience.mcp.handshake import SERVER_OPTIONS, StdioConnection

if TYPE_CHECKING:
    from salience.remote.store import RemoteStore

_TOKEN_TIMEOUT_SECS = 0.5  # the tools are listed after this request


def run_stdio_server(
    directory: str | None = None, *, read_only: bool = False, **store_options: str
) -> None:
    """Serve the store of `directory` on standard input and output, until the input ends.

    `read_only`, or a server's read token, removes the tools that write. `store_options` override
    the environment's.
    """
    connection = StdioConnection()
    project_directory = Path(directory or os.environ.get("CLAUDE_PROJECT_DIR") or ".").expanduser()
    read_only = read_only or _has_read_token(project_directory, store_options)
    if not connection.answer_handshake(
        preload=lambda: import_module("salience.mcp.server"), read_only=read_only
    ):
        return

    from salience.factory import StoreConfig
    from salience.mcp.server import build_server, serve_connection
    from salience.mcp.store_provider import StoreProvider

    config = StoreConfig.from_environment()._replace(**store_options)
    with closing(StoreProvider(config, project_directory)) as provider:
        server = build_server(
            provider.get_write_store,
            store_to_read=provider.get_read_store,
            may_write=lambda: not read_only,
            personal_config=config,
            **SERVER_OPTIONS,
        )
        serve_connection(server, connection)


def _has_read_token(directory: Path, store_options: dict[str, str]) -> bool:
    """Return whether the store of `directory` is on a server that lets the token only read."""
    if not os.environ.get("SALIENCE_TOKEN"):
        return False  # without the imports, which would delay the handshake
    from salience.errors import SalienceError
    from salience.factory import StoreConfig
    from salience.storage.location import is_server_url

    config = StoreConfig.from_environment()._replace(**store_options)
    with suppress(SalienceError, OSError):  # a tool call reports it
        if is_server_url(config.locate(directory)):
            with config.open(directory, timeout=_TOKEN_TIMEOUT_SECS) as store:
                return not cast("RemoteStore", store).token.grants_access("write")
    return False
