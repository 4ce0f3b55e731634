"""File system operations on a store's file and its sidecar files."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from salience.errors import InvalidInput, StoreBusy
from salience.storage.location import Location, is_url
from salience.utils.validation import format_value, validate_text

IN_MEMORY = ":memory:"
JOURNAL_SUFFIXES = ("-wal", "-shm", "-journal")
STAGING_SUFFIX = ".converting"
"""The suffix of a store's replacement file while it is being written."""

CAN_UNLINK_OPEN_FILE = os.name != "nt"
"""False on Windows, which refuses to delete or replace a file that any process has open."""

_WIPE_LINK_SUFFIX = ".wiping"
_WIPE_CHUNK_BYTES = 1 << 20


def resolve_store_path(location: Location, operation: str, postgres_alternative: str) -> Path:
    """Return `location` as an absolute path, for an `operation` that requires a file.

    `postgres_alternative` is what the error message recommends if `location` is a URL.
    """
    if not isinstance(location, str | os.PathLike):
        raise InvalidInput(f"`{operation}` requires a path, not {format_value(location)}.")
    text = validate_text(os.fspath(location), "path")
    if is_url(text):
        raise InvalidInput(
            f"`{operation}` requires a SQLite file. With PostgreSQL, use {postgres_alternative}."
        )
    if text == IN_MEMORY:
        raise InvalidInput(f"`{operation}` requires a SQLite file, not {IN_MEMORY!r}.")
    return Path(text).expanduser().absolute()


def get_real_path(path: Path) -> Path:
    """Return `path` with its symbolic links resolved."""
    return Path(os.path.realpath(path))


def get_sidecar_path(path: Path, suffix: str) -> Path:
    """Return the path of the file with `suffix`, such as `-wal`, next to the store at `path`."""
    return Path(os.path.realpath(path) + suffix)


def is_store_file(store_path: Path, path: Path) -> bool:
    """Return whether `path` is, or links to, the store at `store_path` or one of its sidecars."""
    real_path = os.path.realpath(path)
    for suffix in "", *JOURNAL_SUFFIXES, STAGING_SUFFIX:
        store_file = get_sidecar_path(store_path, suffix)
        if real_path.casefold() == str(store_file).casefold():  # some file systems ignore case
            return True
        with suppress(OSError):
            if store_file.samefile(real_path):
                return True
    return False


def remove_store(path: Path) -> None:
    """Delete the store at `path` and its journal files."""
    for suffix in *JOURNAL_SUFFIXES, "":
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def remove_staging_file(path: Path) -> None:
    """Delete the staging file that a crashed conversion left next to the store at `path`.

    The caller must have the store open, which proves that no conversion is running.
    """
    staging_path = get_sidecar_path(path, STAGING_SUFFIX)
    if staging_path.exists() and os.access(path, os.W_OK):
        with suppress(OSError):
            remove_store(staging_path)
    if not CAN_UNLINK_OPEN_FILE:
        _remove_wipe_link(path)


@contextmanager
def prepare_unlink(path: Path, close: Callable[[], None]) -> Iterator[None]:
    """Allow the locked store at `path` to be deleted or replaced. `close` closes its descriptor.

    On POSIX it stays open, because only its lock excludes other processes. On Windows it is closed,
    and the operation fails if another process opens it, which also deletes the staging file.
    """
    if CAN_UNLINK_OPEN_FILE:
        yield
        return
    close()
    try:
        yield
    except (PermissionError, FileNotFoundError) as error:
        raise create_in_use_error(path) from error


def create_in_use_error(path: Path) -> StoreBusy:
    """Return the error for an operation that needs exclusive access to the store at `path`."""
    return StoreBusy(
        f"{path} is open in another process, so nothing was changed. "
        "Stop the agents and servers that use it, and retry."
    )


def rename_durably(source: Path, target: Path) -> None:
    """Rename `source` to `target` atomically, and fsync the directory."""
    source.replace(target)
    with suppress(OSError):  # not every platform can fsync a directory
        directory_fd = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(directory_fd)
        finally:
            os.close(directory_fd)


@contextmanager
def wipe_after_unlink(path: Path) -> Iterator[None]:
    """Overwrite the file now at `path` with zeros on exit, if no hard link to it remains."""
    if CAN_UNLINK_OPEN_FILE:
        with path.open("r+b") as file:
            yield
            _zero_file(file.fileno(), link_count=0)
        return
    with suppress(OSError):  # FAT has no hard links
        get_sidecar_path(path, _WIPE_LINK_SUFFIX).hardlink_to(get_real_path(path))
    try:
        yield
    finally:
        _remove_wipe_link(path)


def _remove_wipe_link(path: Path) -> None:
    """Delete the hard link that `wipe_after_unlink` made to `path`. Wipe it if it is the last."""
    link_path = get_sidecar_path(path, _WIPE_LINK_SUFFIX)
    with suppress(OSError):
        with link_path.open("r+b") as file:
            _zero_file(file.fileno(), link_count=1)
        link_path.unlink()


def _zero_file(descriptor: int, link_count: int) -> None:
    """Overwrite the file of `descriptor` with zeros, if it has exactly `link_count` hard links."""
    status = os.fstat(descriptor)
    if status.st_nlink == link_count:
        # A copy-on-write file system may run out of space, and gains nothing from this.
        with suppress(OSError):
            for offset in range(0, status.st_size, _WIPE_CHUNK_BYTES):
                os.write(descriptor, bytes(min(_WIPE_CHUNK_BYTES, status.st_size - offset)))
            os.fsync(descriptor)


def wipe_store(path: Path) -> None:
    """Delete the store at `path`, and overwrite its contents with zeros."""
    with wipe_after_unlink(path):
        remove_store(path)
