"""A registry of partial backups and exports, so that those of a killed process can be deleted.

The writer holds a lock for each entry, which the operating system releases when the process ends.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from salience.utils.user_directories import get_user_directory

_FILE_SUFFIXES = ("-wal", "-shm", "-journal", "")


@contextmanager
def reserve_partial_path(target: Path) -> Iterator[Path]:
    """Yield an unused path next to `target`. A file that remains there afterwards is deleted."""
    from filelock import FileLock

    delete_abandoned_files()
    name = os.urandom(6).hex()
    partial_path = target.absolute().with_name(f".salience-{name}.partial")
    entry_path = _get_registry_directory() / f"{name}.path"
    with ExitStack() as stack:
        stack.callback(_delete_entry, entry_path, partial_path)
        with suppress(OSError):  # a backup must be possible without a writable home directory
            entry_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(FileLock(entry_path.with_suffix(".lock")))
            entry_path.write_bytes(os.fsencode(partial_path))
        yield partial_path


def delete_abandoned_files() -> None:
    """Delete the partial files of the current user's processes that have ended."""
    for entry_path in _get_registry_directory().glob("*.path"):
        from filelock import FileLock

        with suppress(OSError):  # includes the TimeoutError for a running writer
            with FileLock(entry_path.with_suffix(".lock"), timeout=0):
                partial_path = Path(os.fsdecode(entry_path.read_bytes()))
            # The entry is incomplete if its writer was killed while writing it.
            is_complete = partial_path.name == f".salience-{entry_path.stem}.partial"
            _delete_entry(entry_path, partial_path if is_complete else entry_path)


def _delete_entry(entry_path: Path, partial_path: Path) -> None:
    """Delete `partial_path` and then its entry, which is kept for a retry if that fails."""
    with suppress(OSError):
        for suffix in _FILE_SUFFIXES:
            Path(f"{partial_path}{suffix}").unlink(missing_ok=True)
        entry_path.unlink(missing_ok=True)
        entry_path.with_suffix(".lock").unlink(missing_ok=True)


def _get_registry_directory() -> Path:
    return get_user_directory("state") / "partial-files"
