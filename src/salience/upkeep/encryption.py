"""Encrypting, decrypting and rekeying a store.

Each operation writes a new file and renames it over the old one, so a crash leaves one or the
other. A process with the old file open would lose its writes, so each takes the exclusive lock.
"""

from contextlib import closing, suppress
from pathlib import Path

from salience.errors import PassphraseError, StoreCorrupt, StoreError
from salience.git.store_locator import get_local_store_path
from salience.storage.location import Location, is_url
from salience.storage.sqlite import snapshots
from salience.storage.sqlite.connection import Connection, connect, is_encrypted, resolve_passphrase
from salience.storage.sqlite.file_operations import (
    resolve_store_path,
    wipe_after_unlink,
)
from salience.storage.sqlite.locking import open_exclusive
from salience.storage.sqlite.restore_copies import collect_restore_copies
from salience.utils import passphrases
from salience.utils.fork import fork_guard


def encrypt(location: Location, passphrase: str) -> None:
    """Encrypt the store at `location`, its local store and its restore copies with `passphrase`."""
    path = validate_store_file(location, "encrypt")
    _convert_store(path, None, passphrases.validate_passphrase(passphrase))


def decrypt(location: Location, passphrase: str | None = None) -> None:
    """Decrypt the store at `location`. `passphrase` defaults to the OS keychain's entry."""
    path = validate_store_file(location, "decrypt")
    _convert_store(path, passphrase, None)
    if passphrases.read_from_keychain(path) is not None:
        passphrases.remove_from_keychain(path)


def rekey(location: Location, passphrase: str | None, new_passphrase: str) -> None:
    """Change the passphrase of the store at `location` from `passphrase` to `new_passphrase`.

    If the OS keychain has an entry for the store, it is updated too.
    """
    path = validate_store_file(location, "rekey")
    new_passphrase = passphrases.validate_passphrase(new_passphrase)
    _convert_store(path, passphrase, new_passphrase)
    if passphrases.read_from_keychain(path) is not None:
        passphrases.save_in_keychain(path, new_passphrase)


def save_passphrase(location: Location, passphrase: str | None) -> None:
    """Verify that `passphrase` opens the store at `location`, and save it in the OS keychain."""
    path = validate_store_file(location, "keychain")
    with fork_guard, closing(connect(path, passphrase)) as connection:
        assert connection.passphrase is not None
        passphrases.save_in_keychain(path, connection.passphrase)


def remove_passphrase(location: Location) -> tuple[Path, bool]:
    """Delete the OS keychain's entry for `location`. Return the path, and whether it had one."""
    path = _resolve_path(location, "keychain")
    return path, passphrases.remove_from_keychain(path)


def resolve_store_passphrase(location: Location, passphrase: str | None) -> str | None:
    """Return the key for the store at `location`: `passphrase`, or else the OS keychain's entry."""
    return resolve_passphrase(validate_store_file(location, "rekey"), passphrase)


def validate_store_file(location: Location, operation: str) -> Path:
    """Return the path of the store at `location`, if `operation` applies to it.

    The store must be unencrypted for "encrypt", and encrypted for every other operation.
    """
    path = _resolve_path(location, operation)
    encrypted = is_encrypted(path)
    if encrypted is None:
        raise StoreError(
            f"There is no store at {path}. To create an encrypted store, open it with a passphrase."
        )
    if encrypted and operation == "encrypt":
        raise PassphraseError(
            f"{path} is already encrypted. Run `salience rekey` to change its passphrase."
        )
    if not encrypted and operation != "encrypt":
        raise PassphraseError(f"{path} is not encrypted. Run `salience encrypt` to encrypt it.")
    return path


def _resolve_path(location: Location, operation: str) -> Path:
    """Return the file at `location` or, for a store on a server, that of its captured text."""
    if isinstance(location, str) and is_url(location) and get_local_store_path(location).exists():
        return get_local_store_path(location)
    alternative = "a password file" if operation == "keychain" else "the server's own encryption"
    return resolve_store_path(location, operation, alternative)


def _convert_store(path: Path, old_passphrase: str | None, new_passphrase: str | None) -> None:
    with open_exclusive(path, old_passphrase) as connection:
        snapshots.check_rows(connection)
        copy_passphrases = _find_copy_passphrases(path, connection.passphrase, new_passphrase)
        # In this order, a crash never leaves a restore copy less protected than the store.
        if new_passphrase is None:
            _rewrite_file(connection, new_passphrase)
        for copy_path, passphrase in copy_passphrases.items():
            with open_exclusive(copy_path, passphrase) as copy:
                _rewrite_file(copy, new_passphrase)
        if new_passphrase is not None:
            _rewrite_file(connection, new_passphrase)


def _rewrite_file(connection: Connection, passphrase: str | None) -> None:
    with wipe_after_unlink(connection.path):
        snapshots.replace_store_file(connection.path, connection, passphrase, connection.close)


def _find_copy_passphrases(
    path: Path, old_passphrase: str | None, new_passphrase: str | None
) -> dict[Path, str | None]:
    """Return the passphrase of the local store, and of each intact restore copy, of `path`.

    A corrupt copy cannot be converted, and may hold the only copy of some memories. So it is an
    error, unless the store is being decrypted.
    """
    copy_passphrases = {}
    local_path = get_local_store_path(path)
    local_paths = [local_path, *collect_restore_copies(local_path)] if local_path.exists() else []
    for copy_path in *collect_restore_copies(path), *local_paths:
        # An earlier attempt may have converted this copy before it crashed.
        for passphrase in old_passphrase, new_passphrase:
            with suppress(PassphraseError, StoreCorrupt):
                with open_exclusive(copy_path, passphrase) as copy:
                    snapshots.check_rows(copy)
                copy_passphrases[copy_path] = passphrase
                break
        if copy_path not in copy_passphrases and new_passphrase is not None:
            raise StoreCorrupt(
                f"{copy_path}, which belongs to the store, is corrupt and cannot be encrypted. "
                "Recover its memories with `salience verify --salvage`, delete it, and retry."
            )
    return copy_passphrases
