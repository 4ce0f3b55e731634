"""Cleanup of a store file that a failed command created."""

from contextlib import suppress
from pathlib import Path

from salience.errors import StoreError
from salience.storage.sqlite.file_operations import prepare_unlink, remove_store
from salience.storage.sqlite.locking import open_exclusive


def remove_if_unused(path: Path, passphrase: str | None) -> None:
    """Delete the store at `path` if it was never written to and no process has it open.

    `passphrase` is the key of an encrypted store.
    """
    with suppress(StoreError), open_exclusive(path, passphrase) as connection:
        if connection.is_unused():
            with prepare_unlink(path, connection.close):
                remove_store(path)
