"""Opening a PostgreSQL backend. This module is importable without the optional driver."""

from importlib.util import find_spec

from salience.errors import PassphraseError, StoreError
from salience.storage.backend import Backend


def open_postgres_backend(url: str, passphrase: str | None = None) -> Backend:
    """Open the store at `url`, creating its tables if they are missing.

    `passphrase` must be None.
    """
    if passphrase is not None:
        raise PassphraseError(
            "passphrase encrypts a file, not a PostgreSQL store. Omit it, and encrypt the "
            "server's disk instead."
        )
    if find_spec("psycopg") is None:
        raise StoreError(
            "PostgreSQL requires the psycopg driver. Install it: pip install 'salience[postgres]'"
        )
    from salience.storage.postgres.backend import PostgresBackend

    return PostgresBackend(url)
