"""Writing a backup file, and restoring a store's file from one."""

import os
from contextlib import closing
from pathlib import Path

from salience.errors import InvalidInput, StoreCorrupt, StoreError
from salience.storage.dialect import Row
from salience.storage.location import Location
from salience.storage.sqlite import restore_copies, snapshots
from salience.storage.sqlite.connection import Connection, connect, is_encrypted
from salience.storage.sqlite.errors import translate_store_errors
from salience.storage.sqlite.file_operations import (
    get_real_path,
    get_sidecar_path,
    is_store_file,
    rename_durably,
    resolve_store_path,
)
from salience.storage.sqlite.locking import lock_raw_file
from salience.utils.log import log_warning
from salience.utils.partial_files import reserve_partial_path

# A restore keeps the store's tombstones, so that a revoked token stays revoked.
_SELECT_DIGESTS_SQL = "SELECT digest FROM erased"
_INSERT_DIGEST_SQL = "INSERT INTO erased VALUES (?) ON CONFLICT DO NOTHING"


def write_backup(source: Connection, destination: Location, *, overwrite: bool) -> int:
    """Write a snapshot of `source` to `destination` atomically, and return its memory count.

    An existing file is replaced only with `overwrite`.
    """
    target = get_real_path(resolve_store_path(destination, "backup", "`salience migrate`"))
    _validate_target(source.path, target, overwrite)
    with translate_store_errors(target), reserve_partial_path(target) as partial_path:
        memory_count = snapshots.write_snapshot(source, partial_path)
        _validate_target(source.path, target, overwrite)  # it may have been created since
        rename_durably(partial_path, target)
    return memory_count


def reject_store_file(store_path: Path, path: Path) -> None:
    """Raise InvalidInput if `path` is one of the files of the store at `store_path`."""
    if is_store_file(store_path, path):
        raise InvalidInput(f"{path} is the store's own file. Specify a different path.")


def open_backup(path: Path, passphrase: str | None) -> Connection:
    """Open and verify the backup at `path` in a read transaction.

    `passphrase` is ignored if the backup is not encrypted.
    """
    encrypted = is_encrypted(path)
    if encrypted is None:
        raise InvalidInput(
            f"There is no backup at {path}. Specify a file written by `salience backup`."
        )
    backup = connect(path, passphrase if encrypted else None, upgrade_file=False)
    backup.execute("BEGIN")
    try:
        snapshots.check_rows(backup)
    except StoreCorrupt as error:
        backup.close()
        raise StoreCorrupt(
            f"The backup {path} is corrupt ({error.__cause__}). Use a different backup."
        ) from error
    return backup


def restore_in_place(
    path: Path, passphrase: str | None, backup: Connection, *, save_copy: bool
) -> Path | None:
    """Replace the rows of the store at `path` with those of `backup`, in one transaction.

    `passphrase` is the store's. With `save_copy`, first write a restore copy and return its path.
    """
    copy_path = None
    with translate_store_errors(path), closing(connect(path, passphrase)) as connection:
        connection.require_integrity()
        connection.execute("BEGIN IMMEDIATE")
        if save_copy:
            copy_path = restore_copies.generate_restore_copy_path(path)
            with closing(connect(path, passphrase)) as reader:
                restore_copies.write_restore_copy(reader, copy_path)
        [(max_number, max_version, max_generation)] = connection.fetch_rows(
            "SELECT max(number), max(version), max(generation) FROM spaces"
        )
        digests = connection.fetch_rows(_SELECT_DIGESTS_SQL)
        snapshots.replace_rows(backup, connection)
        connection.executemany(_INSERT_DIGEST_SQL, digests)
        if max_number is not None:
            _advance_counters(connection, max_number, max_version, max_generation)
        connection.execute("COMMIT")
    return copy_path


def replace_corrupt_store(path: Path, passphrase: str | None, backup: Connection) -> Path:
    """Replace the file at `path` with a copy of `backup` that has `passphrase`.

    Return the path at which the corrupt file is preserved.
    """
    digests = _recover_digests(path, passphrase)
    copy_path = restore_copies.generate_restore_copy_path(path)
    with lock_raw_file(path) as close_file:
        restore_copies.link_restore_copy(path, copy_path)
        snapshots.replace_store_file(path, backup, passphrase, close_file)
    with closing(connect(path, passphrase)) as connection, connection:
        connection.executemany(_INSERT_DIGEST_SQL, digests)
    log_warning(
        f"The store was corrupt, and is kept as {copy_path}. Recover its memories with "
        "`salience verify --salvage`, then delete it: `forget` cannot erase anything from it."
    )
    return copy_path


def _recover_digests(path: Path, passphrase: str | None) -> list[Row]:
    """Return the tombstones of the corrupt store at `path`, if they are readable."""
    try:
        with (
            translate_store_errors(path),
            closing(connect(path, passphrase, upgrade_file=False)) as connection,
        ):
            return connection.fetch_rows(_SELECT_DIGESTS_SQL)
    except StoreError:
        log_warning(
            "The corrupt store's revocations are unreadable, so every token in the backup is "
            "valid. Check `salience token list`."
        )
        return []


def _advance_counters(connection: Connection, number: int, version: int, generation: int) -> None:
    """Advance the namespace counters past `number`, `version` and `generation`.

    Running processes validate their index caches by these, so no earlier combination may recur.
    """
    connection.execute(
        """UPDATE spaces SET version = max(version, ?) + 1, generation = max(generation, ?) + 1,
            nonces = hex(randomblob(4))""",
        (version, generation),
    )
    connection.execute(  # a new namespace gets the highest number plus one
        "INSERT INTO spaces (number, name) VALUES (?, ?) ON CONFLICT DO NOTHING",
        (number, f"retired-{os.urandom(8).hex()}"),
    )


def _validate_target(store_path: Path, target: Path, overwrite: bool) -> None:
    reject_store_file(store_path, target)
    if not target.parent.is_dir():
        raise InvalidInput(f"The directory {target.parent} does not exist. Create it first.")
    if target.exists() and not target.is_file():
        raise InvalidInput(f"{target} is a directory or a device. Specify a regular file.")
    if target.exists() and not overwrite:
        raise InvalidInput(
            f"{target} exists. Specify a different path, or pass --force to overwrite it."
        )
    if get_sidecar_path(target, "-wal").exists():
        raise InvalidInput(f"{target} is a store that is in use. Specify a different path.")
