"""Limiting how long a call waits for a model's download."""

import threading
from collections.abc import Callable

from salience.errors import ModelUnavailable
from salience.utils.fork import ForkSafeLock

DOWNLOAD_TIMEOUT_SECS = 10.0


class BackgroundDownload:
    """Runs `download`, which fetches the model `name`, in a thread that outlives its callers."""

    def __init__(self, name: str, download: Callable[[], object]) -> None:
        self._name = name
        self._download = download
        self._thread: threading.Thread | None = None
        self._error: ModelUnavailable | None = None
        self._lock = ForkSafeLock()

    def wait_for_completion(self, timeout: float) -> None:
        """Start the download unless it is running, and wait up to `timeout` seconds for it.

        Raise ModelUnavailable if it failed or is still running.
        """
        with self._lock:
            if self._thread is None or not self._thread.is_alive():
                self._error = None
                self._thread = threading.Thread(target=self._run_download, daemon=True)
                self._thread.start()
            thread = self._thread
        thread.join(timeout)
        if thread.is_alive():
            raise ModelUnavailable(f"{self._name} is still being downloaded")
        if self._error:
            raise self._error

    def _run_download(self) -> None:
        try:
            self._download()
        except ModelUnavailable as error:
            self._error = error
