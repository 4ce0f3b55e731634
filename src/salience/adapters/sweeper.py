"""A background thread that deletes expired items at an interval."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from salience.errors import SalienceError
from salience.utils.log import log_warning


class Sweeper:
    """Calls `sweep` on a daemon thread, from `start` until `stop`."""

    def __init__(self, sweep: Callable[[], object]) -> None:
        self._sweep = sweep
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._future = Future[None]()
        self._stop_event = threading.Event()

    def start(self, interval_secs: float) -> Future[None]:
        """Sweep every `interval_secs`, unless already running. Cancelling the result stops it."""
        with self._lock:
            if self._thread is None or self._stop_event.is_set() or not self._thread.is_alive():
                stop_event = threading.Event()
                self._stop_event = stop_event
                self._future = Future()
                self._future.add_done_callback(lambda _: stop_event.set())
                arguments = min(interval_secs, threading.TIMEOUT_MAX), stop_event, self._future
                self._thread = threading.Thread(target=self._run, args=arguments, daemon=True)
                self._thread.start()
            return self._future

    def stop(self, timeout: float | None) -> bool:
        """Stop sweeping. Return False if a sweep is still running after `timeout` seconds."""
        with self._lock:
            self._stop_event.set()
            thread = self._thread
        if thread is None:
            return True
        thread.join(timeout)
        return not thread.is_alive()

    def _run(self, interval_secs: float, stop_event: threading.Event, future: Future[None]) -> None:
        try:
            while not stop_event.wait(interval_secs):
                try:
                    self._sweep()
                except SalienceError as error:
                    log_warning(f"A sweep of expired items failed, and will be retried: {error}")
        finally:
            if future.set_running_or_notify_cancel():
                future.set_result(None)
