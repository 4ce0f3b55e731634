"""Restore copies: the files next to a store in which `restore` saves its previous contents."""

from datetime import UTC, datetime
from glob import escape
from pathlib import Path

from salience.storage.sqlite.connection import Connection
from salience.storage.sqlite.file_operations import get_sidecar_path, rename_durably, wipe_store
from salience.storage.sqlite.snapshots import write_snapshot

_RESTORE_COPY_SUFFIX = ".before-restore-"
_PARTIAL_SUFFIX = ".partial"


def generate_restore_copy_path(store_path: Path) -> Path:
    """Return a new, timestamped path for a restore copy of the store at `store_path`."""
    timestamp = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"
    return get_sidecar_path(store_path, _RESTORE_COPY_SUFFIX + timestamp)


def write_restore_copy(source: Connection, copy_path: Path) -> None:
    """Write a snapshot of `source` to `copy_path`. The caller must hold the store's write lock."""
    partial_path = Path(f"{copy_path}{_PARTIAL_SUFFIX}")
    write_snapshot(source, partial_path)
    rename_durably(partial_path, copy_path)


def link_restore_copy(store_path: Path, copy_path: Path) -> None:
    """Hard-link the store at `store_path` and its WAL to `copy_path`, without reading them."""
    for suffix in "", "-wal":
        original = get_sidecar_path(store_path, suffix)
        if original.exists():
            get_sidecar_path(copy_path, suffix).hardlink_to(original)


def collect_restore_copies(store_path: Path) -> list[Path]:
    """Return the restore copies of `store_path`, oldest first, and delete the partial ones.

    The caller must hold the store's write lock, which proves that a crash left any partial copy.
    """
    prefix = get_sidecar_path(store_path, _RESTORE_COPY_SUFFIX)
    pattern = f"{escape(prefix.name)}[0-9]*T*[0-9]Z"
    for partial_path in prefix.parent.glob(pattern + _PARTIAL_SUFFIX):
        wipe_store(partial_path)
    return sorted(prefix.parent.glob(pattern))
