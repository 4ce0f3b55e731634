"""Choosing and opening the backend for a location. Drivers are imported only when needed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from salience.errors import InvalidInput
from salience.storage.location import is_server_url, is_url

if TYPE_CHECKING:
    from salience.storage.backend import Backend


def open_backend(location: str, passphrase: str | None, *, is_copy_target: bool = False) -> Backend:
    """Open the database at `location`. `passphrase` is the key of an encrypted file.

    A copy that `migrate` has not finished is rejected, unless `is_copy_target` is set.
    """
    from salience.storage.backend import WRITE_TIMEOUT_SECS

    backend = _create_backend(location, passphrase)
    backend.is_copy_target = is_copy_target
    try:
        with backend.transaction(write=False, timeout=WRITE_TIMEOUT_SECS) as connection:
            backend.reject_partial_copy(connection)
    except BaseException:
        backend.close()
        raise
    return backend


def _create_backend(location: str, passphrase: str | None) -> Backend:
    if location.startswith(("postgresql://", "postgres://")):
        from salience.storage.postgres.factory import open_postgres_backend

        return open_postgres_backend(location, passphrase)
    if is_server_url(location):
        raise InvalidInput(
            "This operation is not available on a remote store. "
            "Pass a file path or a postgresql:// URL."
        )
    if is_url(location):
        scheme = location.partition("://")[0]  # the rest can contain a password
        raise InvalidInput(
            f"location has the unsupported URL scheme {scheme}://. "
            "Pass a file path, a postgresql:// URL or a server's https:// URL."
        )
    from salience.storage.sqlite.backend import SqliteBackend

    return SqliteBackend(location, passphrase)
