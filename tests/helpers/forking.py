"""Running a function in a forked child process."""

import multiprocessing
import warnings

_CONTEXT = multiprocessing.get_context("fork")
_TIMEOUT_SECS = 60


def start_child(function, *arguments):
    """Fork a process that calls `function` with `arguments`, and return it."""
    process = _CONTEXT.Process(target=function, args=arguments, daemon=True)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about threads
        process.start()
    return process


def join_child(process):
    """Wait for `process`, and assert that it neither hung nor raised."""
    process.join(_TIMEOUT_SECS)
    exit_code = process.exitcode
    process.kill()
    assert exit_code == 0


def create_event():
    """Return an event that is shared with the children."""
    return _CONTEXT.Event()
