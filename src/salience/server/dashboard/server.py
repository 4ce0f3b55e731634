"""The dashboard's HTTP server, which listens only on the loopback address."""

import asyncio
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from starlette.concurrency import run_in_threadpool

from salience.errors import EmbeddingError
from salience.server.dashboard.app import create_app
from salience.server.runner import create_listener, create_server, format_url
from salience.store import Store

_HOST = "127.0.0.1"
_SHUTDOWN_TIMEOUT_SECS = 2


class Dashboard:
    """A dashboard for `store`. It binds `port` at once, so `url` can be opened before `run`."""

    def __init__(self, store: Store, port: int = 0) -> None:
        self._listener = create_listener(_HOST, port)
        token = secrets.token_urlsafe(24)
        self._origin = format_url(self._listener)
        self.url = f"{self._origin}/{token}/"
        self._app = create_app(store, token)
        self._server = create_server(
            self._app,
            log_level="error",
            lifespan="off",
            proxy_headers=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECS,
        )
        # Use Starlette's thread pool, so that its modules are loaded too. That takes a new thread,
        # because the calling thread may already run an event loop.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(asyncio.run, run_in_threadpool(_warm_caches, store)).result()

    def create_one_time_url(self) -> str:
        """Return a URL that redirects to `url` once, and is invalid afterwards."""
        return f"{self._origin}/{self._app.create_one_time_token()}/"

    def run(self) -> None:
        """Serve until `stop` is called or the process is interrupted."""
        with self._listener:
            self._server.run([self._listener])

    def stop(self) -> None:
        """Make `run` return."""
        self._server.should_exit = True


def _warm_caches(store: Store) -> None:
    """Load the index and the model. The Recall page reports any failure to load the model."""
    store.analytics.get_overview()
    with suppress(EmbeddingError):
        store.context("warm up", budget=100, track=False)
