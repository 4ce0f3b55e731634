"""An API server on a thread of the test process, so that it can share a fake clock and embedder."""

import threading
from contextlib import contextmanager

from salience.server import runner
from tests.helpers.api_server import wait_until


@contextmanager
def serve_in_thread(app, **options):
    """Serve `app` on a free loopback port, and yield its URL. `options` are for uvicorn."""
    with runner.create_listener("127.0.0.1", 0) as listener:
        server = runner.create_server(app, **options)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield runner.format_url(listener)
        finally:
            server.should_exit = True
            thread.join()
