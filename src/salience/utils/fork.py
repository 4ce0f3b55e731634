"""Making `fork` safe while a store is open.

A child process has only the thread that forked. A transaction, a lock or a native call that another
thread had begun would never finish there, so such code runs inside `fork_guard`, and `fork` waits
for it. Whatever the child must not share with its parent is reset by `call_after_fork`.
"""

import _imp
import importlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from salience.errors import StoreError

FORK_TIMEOUT_SECS = 60.0
"""How long `fork` waits for other threads. It exceeds the timeout of a blocked write."""

_ENTRY_TIMEOUT_SECS = 0.25
_POLL_INTERVAL_SECS = 0.002

_child_callbacks: weakref.WeakKeyDictionary[Any, Callable[[Any], None]] = (
    weakref.WeakKeyDictionary()
)


def call_after_fork[Owner](owner: Owner, callback: Callable[[Owner], None]) -> None:
    """Call `callback(owner)` in each child process that is forked while `owner` is alive."""
    with fork_guard:
        _child_callbacks[owner] = callback


class _ForkGuard:
    """A reentrant context manager that any number of threads can hold, and that delays `fork`."""

    _forking_thread_id: int | None

    def __init__(self) -> None:
        self._is_inconsistent = False
        self._module_count = 0
        self._reset()

    def __enter__(self) -> None:
        if self._is_inconsistent:
            raise StoreError(
                "This process was forked in the middle of a Salience operation, so it cannot use "
                "a store. Fork outside callbacks and long operations, or use the `spawn` method."
            )
        if self._module_count != len(sys.modules):
            self._register_before_fork()
        thread_id = threading.get_ident()
        with self._lock:
            depth = self._depths.get(thread_id, 0)
            if self._waiting_fork_count and not depth:
                # Bounded, because a thread that holds the guard may be waiting for this one.
                self._condition.wait_for(lambda: not self._waiting_fork_count, _ENTRY_TIMEOUT_SECS)
            self._depths[thread_id] = depth + 1

    def __exit__(self, *exception_info: object) -> None:
        thread_id = threading.get_ident()
        with self._lock:
            depth = self._depths.pop(thread_id, 1) - 1
            if depth:
                self._depths[thread_id] = depth

    def resume_parent(self) -> None:
        """Let the parent's threads enter again."""
        if self._forking_thread_id == threading.get_ident():
            _imp.release_lock()
            self._forking_thread_id = None
            self._waiting_fork_count -= 1
            self._condition.notify_all()
            self._lock.release()

    def reset_child(self) -> None:
        """Reset the guard in a new child process, and run the `call_after_fork` callbacks."""
        if self._forking_thread_id is not None:
            _imp.release_lock()
        self._is_inconsistent |= bool(self._depths)
        self._reset()
        for owner, callback in list(_child_callbacks.items()):
            callback(owner)

    def _reset(self) -> None:
        self._lock = threading.RLock()  # a finalizer or a signal handler may reenter
        self._condition = threading.Condition(self._lock)
        self._depths: dict[int, int] = {}  # by thread id
        self._waiting_fork_count = 0
        self._forking_thread_id = None

    def _register_before_fork(self) -> None:
        """Register `_wait_for_threads` again, so that it precedes the handlers of new modules.

        Handlers run in reverse order of registration. Those of `logging` and `concurrent.futures`
        acquire locks that a thread may need before it can leave the guard.
        """
        self._module_count = len(sys.modules)
        if sys.platform != "win32":
            os.register_at_fork(before=self._wait_for_threads)

    def _wait_for_threads(self) -> None:
        thread_id = threading.get_ident()
        if self._forking_thread_id == thread_id:
            return
        self._lock.acquire()
        self._waiting_fork_count += 1
        deadline = time.monotonic() + FORK_TIMEOUT_SECS
        _imp.acquire_lock()  # no import can start while it is held
        try:
            # If this thread holds the guard, the others may be waiting for it.
            while thread_id not in self._depths and time.monotonic() < deadline:
                if not (self._depths or _is_other_thread_importing()):
                    break
                _imp.release_lock()
                try:
                    self._condition.wait(_POLL_INTERVAL_SECS)
                finally:
                    _imp.acquire_lock()
        finally:
            self._forking_thread_id = thread_id


def _is_other_thread_importing() -> bool:
    """Return whether another thread is importing a module of this package, or one that it needs.

    Most are imported on first use, and a child would wait forever for that module's lock. Python
    has no public API for these locks. The application's own imports may never end.
    """
    lock_references = vars(importlib)["_bootstrap"]._module_locks.copy()
    frames = sys._current_frames()
    return any(
        name.startswith("salience.") or _is_importing_for_package(frames.get(lock.owner))
        for name, get_lock in lock_references.items()
        if (lock := get_lock()) and lock.owner not in (None, threading.get_ident())
    )


def _is_importing_for_package(frame: FrameType | None) -> bool:
    """Return whether the stack that ends in `frame` has an import that this package started."""
    is_importing = False
    while frame:
        if is_importing and frame.f_globals.get("__name__", "").startswith("salience."):
            return True
        is_importing |= frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        frame = frame.f_back
    return False


fork_guard = _ForkGuard()

if sys.platform != "win32":
    os.register_at_fork(
        after_in_parent=fork_guard.resume_parent, after_in_child=fork_guard.reset_child
    )


class ForkSafeLock:
    """A reentrant lock that holds `fork_guard`, so that a child never inherits it locked."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        fork_guard.__enter__()
        try:
            self._lock.acquire()
        except BaseException:
            fork_guard.__exit__()
            raise

    def __exit__(self, *exception_info: object) -> None:
        self._lock.release()
        fork_guard.__exit__()
