"""The interface that each database implements. The SQL that they share is in `table`."""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from salience.errors import InvalidInput, StoreBusy, StoreError
from salience.storage.checksums import RECORDS, count_damaged_rows, strip_checksum
from salience.storage.dialect import Connection, Dialect, Row
from salience.storage.index import Boost, Index, IndexSearch
from salience.storage.namespace import (
    NAMESPACE_BASE_SQL,
    NAMESPACE_HAS_MEMORIES_SQL,
    translate_decode_errors,
)
from salience.storage.query_builder import MemoryFilter
from salience.storage.table import Table

SearchFactory = Callable[[MemoryFilter, Boost], IndexSearch]

WRITE_TIMEOUT_SECS = 30.0
"""How long a write waits for the write lock before it raises `StoreBusy`."""

PARTIAL_COPY_KIND = "migration"
"""The record kind that marks an unfinished copy: of a namespace, or at base 0 of the store."""

_YIELD_SECS = 0.02  # longer than the interval at which a SQLite writer polls the lock
_SELECT_PARTIAL_COPY_SQL = f"SELECT 1 FROM records WHERE base = 0 AND kind = '{PARTIAL_COPY_KIND}'"
_SELECT_RECORD_SQL = f"""SELECT {RECORDS.columns_sql} FROM records
    WHERE kind = :kind AND name = :name
    AND base = (SELECT {NAMESPACE_BASE_SQL} FROM spaces WHERE name = :namespace)"""


class Backend(ABC):
    """A database of namespaces. Thread-safe."""

    location: str
    """The path or URL, without any password."""
    passphrase: str | None = None
    """The passphrase of an encrypted file."""
    dialect: Dialect
    table_type: type[Table] = Table
    is_copy_target = False
    """Whether `migrate` opened this backend as its target, which may be an unfinished copy."""

    @abstractmethod
    def transaction(self, *, write: bool, timeout: float) -> AbstractContextManager[Connection]:
        """Run one transaction, and translate the driver's errors into `StoreError`.

        With `write`, wait up to `timeout` seconds for other writers. For use inside
        `salience.storage` only.
        """

    @abstractmethod
    def check_format(self) -> None:
        """Raise `StoreError` if a newer release has upgraded the store since it was opened."""

    @abstractmethod
    def get_index(self, table: Table) -> Index:
        """Return the search index of `table`, which is updated in the same transaction."""

    @abstractmethod
    def open_search(self, namespace: str) -> AbstractContextManager[tuple[Table, SearchFactory]]:
        """Open a read transaction on `namespace`, with a factory for searches of its snapshot."""

    @abstractmethod
    def get_identity(self) -> object:
        """Return a value that is equal for any two backends on the same database."""

    @abstractmethod
    def wipe_deleted_data(self) -> bool:
        """Remove deleted data from logs and free pages. Return False if a reader blocks that."""

    @abstractmethod
    def close(self) -> None:
        """Close all connections."""

    # Transactions

    @contextmanager
    def read(self, namespace: str) -> Iterator[Table]:
        """Open a read transaction on `namespace`. It never waits for a writer."""
        with self.transaction(write=False, timeout=WRITE_TIMEOUT_SECS) as connection:
            yield self.table_type.open_for_read(connection, self.dialect, namespace)

    @contextmanager
    def write(self, namespace: str, timeout: float = WRITE_TIMEOUT_SECS) -> Iterator[Table]:
        """Open an atomic, durable transaction that holds the write lock of `namespace`.

        Raise `StoreBusy` if the lock is not acquired within `timeout` seconds. With the default
        timeout, the wait continues while the lock is held by a bulk write that is making progress.
        """
        with self.write_namespaces([namespace], timeout) as tables:
            yield tables[namespace]

    @contextmanager
    def write_namespaces(
        self, namespaces: Iterable[str], timeout: float = WRITE_TIMEOUT_SECS
    ) -> Iterator[dict[str, Table]]:
        """Like `write`, for one transaction on all of `namespaces`. Yield their tables by name."""
        # Locks are acquired in sorted order, so that two such transactions cannot deadlock.
        names = sorted(set(namespaces))
        tables = None
        while tables is None:
            try:
                with self.transaction(write=True, timeout=timeout) as connection:
                    self.reject_partial_copy(connection)
                    tables = {
                        name: self.table_type.open_for_write(connection, self.dialect, name)
                        for name in names
                    }
                    yield tables
                    for table in tables.values():
                        table.save_state()
            except StoreBusy:
                may_retry = tables is None and timeout >= WRITE_TIMEOUT_SECS
                if not (may_retry and any(map(self.has_bulk_write, names))):
                    raise

    def yield_write_lock(self) -> None:
        """Pause between two transactions of a job, so that a waiting writer acquires the lock."""
        time.sleep(_YIELD_SECS)

    @abstractmethod
    def signal_bulk_write(self, table: Table) -> None:
        """Make other writers keep waiting for the transaction of `table`. Call it per batch."""

    @abstractmethod
    def has_bulk_write(self, namespace: str) -> bool:
        """Return whether a transaction that calls `signal_bulk_write` may hold `namespace`."""

    def reject_partial_copy(self, connection: Connection) -> None:
        """Raise `StoreError` if `connection` sees a copy that `migrate` has not finished."""
        if not self.is_copy_target and connection.fetch_rows(_SELECT_PARTIAL_COPY_SQL):
            raise StoreError(
                f"The store at {self.location} is an incomplete copy. "
                "Run the same `salience migrate` command again to finish it."
            )

    # Reads that need no Table

    def fetch_rows(self, sql: str, **params: Any) -> list[Row]:
        """Execute `sql` with `params` in its own read transaction. For `salience.storage` only."""
        with self.transaction(write=False, timeout=WRITE_TIMEOUT_SECS) as connection:
            return connection.fetch_rows(sql, params)

    def list_namespaces(self) -> list[str]:
        """Return the sorted names of the namespaces that contain a memory."""
        rows = self.fetch_rows(f"SELECT name FROM spaces WHERE {NAMESPACE_HAS_MEMORIES_SQL}")
        return sorted(name for (name,) in rows)

    def read_record(self, namespace: str, kind: str, name: str) -> str | None:
        """Return the JSON text of the record `name` of `kind` in `namespace`, if it exists.

        This takes one statement, where `read` and `Table.get_records` take two.
        """
        rows = self.fetch_rows(_SELECT_RECORD_SQL, namespace=namespace, kind=kind, name=name)
        with translate_decode_errors("record", namespace):
            return strip_checksum(rows[0])[-1] if rows else None

    def count_damaged_rows(self) -> dict[str, int]:
        """Return, by table name, the nonzero counts of rows that do not match their checksums."""
        with self.transaction(write=False, timeout=WRITE_TIMEOUT_SECS) as connection:
            return count_damaged_rows(connection)

    # Maintenance. The defaults apply to a database server, which manages its own files.

    def owns_file(self, path: Path) -> bool:
        """Return whether `path` is the store's file or one of its sidecar files."""
        return False

    def get_size_bytes(self) -> int | None:
        """Return the size of the store, or None if it is not a file."""
        return None

    def mark_wipe_pending(self, table: Table) -> None:  # noqa: B027
        """Record, in the transaction of `table`, that `wipe_deleted_data` must run."""

    def release_free_pages(self) -> None:  # noqa: B027
        """Remove the unused pages in short transactions. `wipe_deleted_data` shrinks the file."""

    def delete_index_batch(self, table: Table) -> bool:
        """Delete part of the index of the discarded `table`. Return False if little is left."""
        return False

    def has_restore_copies(self) -> bool:
        """Return whether `restore` has kept a previous copy of the store."""
        return False

    def check_integrity(self) -> list[str]:
        """Return the page-level errors of the database, read from disk and not from a cache."""
        return []

    def check_derived_indexes(self, table: Table) -> list[str]:
        """Return the errors in any other data that this backend derives from `table`."""
        return []

    def rebuild_sql_indexes(self) -> None:  # noqa: B027
        """Rebuild the database's own indexes from their tables."""

    def write_backup(self, destination: str | os.PathLike[str], *, overwrite: bool) -> int:
        """Copy the store to `destination`, which may exist only with `overwrite`."""
        raise InvalidInput(
            f"`backup` requires a store in a file, not {self.location}. "
            "With PostgreSQL, use pg_dump."
        )

    def erase_from_restore_copies(self, erase: Callable[[Backend], None]) -> None:  # noqa: B027
        """Call `erase` on each previous copy of the store that `restore` kept."""
