"""Backup and restore."""

from contextlib import closing
from pathlib import Path

from salience.core.scope import Scope
from salience.errors import PassphraseError, StoreCorrupt
from salience.storage.location import Location
from salience.storage.sqlite import backups
from salience.storage.sqlite.connection import is_encrypted, resolve_passphrase
from salience.storage.sqlite.errors import translate_store_errors
from salience.storage.sqlite.file_operations import resolve_store_path
from salience.upkeep.integrity import verify_database
from salience.utils.fork import fork_guard


def create_backup(scope: Scope, destination: Location, *, overwrite: bool = False) -> int:
    """Write a snapshot of the whole store of `scope` to `destination`. Return its memory count.

    Writers are not blocked. The backup is itself a store, with the same passphrase. An existing
    file is replaced only with `overwrite`, which first verifies the whole store.
    """
    scope.usage.flush()
    if overwrite:
        # A snapshot with a damaged index is better than none, but not than an earlier one.
        problems = verify_database(scope).problems
        if problems:
            raise StoreCorrupt(
                f"The store at {scope.backend.location} is corrupt, so no copy was made. "
                f"{problems[0]} Run `salience verify`."
            )
    return scope.backend.write_backup(destination, overwrite=overwrite)


def restore(
    location: Location,
    source: Location,
    *,
    passphrase: str | None = None,
    source_passphrase: str | None = None,
) -> Path | None:
    """Replace the contents of the store at `location` with those of the backup at `source`.

    Return the path of a copy of the previous contents, or None if the store did not exist. An
    intact store is restored in place, even while other processes have it open. A corrupt store is
    replaced only if none has. The store keeps its `passphrase`, which is also the default for the
    backup's `source_passphrase`.
    """
    store_path = resolve_store_path(location, "restore", "pg_restore")
    backup_path = resolve_store_path(source, "restore", "`salience migrate`")
    backups.reject_store_file(store_path, backup_path)
    with fork_guard, translate_store_errors(store_path):
        store_exists = is_encrypted(store_path) is not None
        passphrase = resolve_passphrase(store_path, passphrase)
        try:
            backup = backups.open_backup(backup_path, source_passphrase or passphrase)
        except PassphraseError:
            if not store_exists and source_passphrase is None:
                raise
            raise PassphraseError(
                f"The backup {backup_path} requires the passphrase that it was created with. "
                "Provide it in SALIENCE_BACKUP_PASSPHRASE or --backup-key-file."
            ) from None
        with closing(backup):
            if not store_exists:
                passphrase = passphrase or backup.passphrase
            try:
                return backups.restore_in_place(
                    store_path, passphrase, backup, save_copy=store_exists
                )
            except StoreCorrupt:
                return backups.replace_corrupt_store(store_path, passphrase, backup)
