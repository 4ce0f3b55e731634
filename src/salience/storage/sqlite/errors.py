"""Translation of SQLite and file system errors into `StoreError`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import apsw

from salience.errors import StoreBusy, StoreCorrupt, StoreError


@contextmanager
def translate_sqlite_errors(path: Path) -> Iterator[None]:
    """Re-raise SQLite errors as `StoreError` about the file at `path`."""
    try:
        yield
    except apsw.Error as error:
        raise convert_sqlite_error(error, path) from error


@contextmanager
def translate_store_errors(path: Path) -> Iterator[None]:
    """Re-raise SQLite errors and `OSError` as `StoreError` about the file at `path`."""
    try:
        with translate_sqlite_errors(path):
            yield
    except OSError as error:
        raise StoreError(f"Cannot access {error.filename or path}: {error.strerror}.") from error


def convert_sqlite_error(error: apsw.Error, path: Path) -> StoreError:
    """Return the `StoreError` that corresponds to `error` on the file at `path`."""
    match error:
        case apsw.BusyError() | apsw.LockedError():
            return StoreBusy(
                f"{path} is busy: timed out waiting for another process's write lock. "
                "Retry the call."
            )
        case apsw.CorruptError() | apsw.NotADBError():
            return StoreCorrupt(f"{path} is corrupt ({error}). Restore it from a backup.")
        case apsw.FullError():
            return StoreError(f"Cannot write {path}: the disk is full. Free disk space and retry.")
        case apsw.ReadOnlyError():
            return StoreError(
                f"{path} is read-only. Check the permissions of the file and its directory."
            )
        case apsw.CantOpenError():
            return StoreError(
                f"Cannot open {path}. Check the permissions of the file and its directory."
            )
        case apsw.IOError() if getattr(error, "extendedresult", 0) == apsw.SQLITE_IOERR_SHORT_READ:
            return StoreError(
                f"{path} does not match its write-ahead log, which happens when it is deleted "
                "while in use. Stop the agents and servers that have it open, and retry."
            )
        case apsw.IOError():
            return StoreError(f"I/O error on {path}. Check whether the disk is full.")
    return StoreError(f"SQLite error on {path}: {error}.")
