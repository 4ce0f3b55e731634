"""Socket and uvicorn setup, for both the API server and the dashboard."""

import socket
from contextlib import suppress
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from salience.errors import InvalidInput
from salience.utils.validation import format_value

_API_SHUTDOWN_TIMEOUT_SECS = 10
# Longer than the idle timeout of common proxies, so that they never reuse a closing connection.
_API_KEEP_ALIVE_SECS = 125


def create_listener(host: str, port: int) -> socket.socket:
    """Return a socket that listens on `host` and `port`. Port 0 selects a free port."""
    if not host.strip():  # an empty host would bind to every interface
        raise InvalidInput("--host is empty. Pass an address, such as 127.0.0.1.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), port), family=family)
    except (OSError, TypeError) as error:
        raise InvalidInput(
            f"Cannot listen on port {port} of {format_value(host)}: {error}. Use another address "
            "or --port."
        ) from None
    # Connections inherit this. Without it, a small body is sent 40 ms after its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def format_url(listener: socket.socket) -> str:
    """Return the HTTP URL of `listener`."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_server(app: ASGIApp, **options: Any) -> uvicorn.Server:
    """Return a server for `app`. `options` are further arguments of `uvicorn.Config`."""
    config = uvicorn.Config(
        app,
        ws="none",
        log_config=None,
        access_log=False,  # it would log URLs, which can contain tokens and user text
        server_header=False,
        **options,
    )
    config.load()  # import the protocol classes now, instead of during the first request
    return uvicorn.Server(config)


def run_api_server(app: ASGIApp, listener: socket.socket) -> None:
    """Serve `app` on `listener` until SIGINT or SIGTERM, then finish the requests in progress."""
    with suppress(KeyboardInterrupt):
        server = create_server(
            app,
            lifespan="on",
            timeout_keep_alive=_API_KEEP_ALIVE_SECS,
            timeout_graceful_shutdown=_API_SHUTDOWN_TIMEOUT_SECS,
        )
        server.run([listener])
