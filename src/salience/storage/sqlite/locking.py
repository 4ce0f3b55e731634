"""Exclusive locks on a store's file, for operations that replace or delete it."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import apsw

from salience.storage.sqlite.connection import Connection, connect
from salience.storage.sqlite.errors import translate_store_errors
from salience.storage.sqlite.file_operations import create_in_use_error, get_real_path
from salience.utils.fork import fork_guard

_LOCK_TIMEOUT_SECS = 1.0  # long enough for a hook or a command to finish


@contextmanager
def open_exclusive(path: Path, passphrase: str | None) -> Iterator[Connection]:
    """Open the store at `path` with `passphrase`, and hold its exclusive lock until exit."""
    with fork_guard, translate_store_errors(path), closing(connect(path, passphrase)) as connection:
        connection.set_timeout(_LOCK_TIMEOUT_SECS)
        _acquire_exclusive_lock(connection)
        yield connection


@contextmanager
def lock_raw_file(path: Path) -> Iterator[Callable[[], None]]:
    """Hold the exclusive lock on `path` without reading it, for a store too corrupt to open.

    Yield a function that closes the file early.
    """
    flags = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_MAIN_DB
    file = apsw.VFSFile("", os.path.realpath(path), [flags, 0])
    with fork_guard, ExitStack() as cleanup:
        cleanup.callback(file.xClose)
        try:
            for level in apsw.SQLITE_LOCK_SHARED, apsw.SQLITE_LOCK_EXCLUSIVE:
                file.xLock(level)
        except apsw.BusyError:
            raise create_in_use_error(path) from None
        yield cleanup.close


def _acquire_exclusive_lock(connection: Connection) -> None:
    """Take the exclusive lock until `connection` closes, and truncate the write-ahead log."""
    directory = get_real_path(connection.path).parent
    if connection.readonly("main") or not os.access(directory, os.W_OK):
        raise apsw.ReadOnlyError
    try:
        connection.pragma("locking_mode", "exclusive")
        connection.fetch_rows("BEGIN IMMEDIATE; COMMIT")
    except apsw.BusyError:
        raise create_in_use_error(connection.path) from None
    if not connection.truncate_wal(_LOCK_TIMEOUT_SECS):
        raise create_in_use_error(connection.path)
