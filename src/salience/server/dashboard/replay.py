"""Answering a repeated form submission, as from a double click, without applying it twice."""

import threading
from collections.abc import Callable

from starlette.responses import Response


class ReplayGuard:
    """Runs actions one at a time, and remembers the redirect of the last one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: tuple[bytes, Response] | None = None

    def run_once(self, digest: bytes, action: Callable[[], Response]) -> Response:
        """Return the response of `action`, or the last one if it was for the same `digest`."""
        with self._lock:
            if self._last is not None and self._last[0] == digest:
                return self._last[1]
            response = action()
            self._last = (digest, response) if response.status_code == 303 else None
            return response
