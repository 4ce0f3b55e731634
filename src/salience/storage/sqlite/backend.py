"""`SqliteBackend`: a store in one SQLite file, shared by any number of threads and processes."""

import os
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import apsw

from salience.errors import PassphraseError, SalienceError, StoreBusy, StoreCorrupt, StoreError
from salience.storage.backend import WRITE_TIMEOUT_SECS, Backend, SearchFactory
from salience.storage.dialect import COMPARISON_OPERATORS
from salience.storage.index import Index
from salience.storage.location import Location
from salience.storage.namespace import NAMESPACE_RANGE_SQL
from salience.storage.sqlite import file_operations, secure_delete
from salience.storage.sqlite.connection import Connection, UpgradedCopy, connect, read_inode
from salience.storage.sqlite.errors import translate_sqlite_errors
from salience.storage.sqlite.quality_index import TieredTable
from salience.storage.sqlite.row_counts import are_counts_consistent
from salience.storage.table import Table
from salience.utils.fork import ForkSafeLock, call_after_fork, fork_guard

if TYPE_CHECKING:
    from salience.storage.sqlite.index_cache import IndexCache

_MAX_INDEX_CACHES = 1024
_WIPE_RETRY_SECS = 60.0
# How many rows of each table one transaction deletes: some tens of megabytes.
_DELETED_INDEX_ROWS = {"term_buckets": 2048, "block_summaries": 256, "blocks": 32}
_VACUUM_BATCH_PAGES = 1024


class SqliteDialect:
    """The SQLite implementation of `Dialect`."""

    lock_clause = ""
    like_operator = "LIKE"

    def build_array_select(self, param: str, item_type: type[int] | type[str], /) -> str:
        return f"SELECT value FROM json_each({param}) AS item"

    def build_json_predicate(
        self, column: str, keys: Sequence[str], operator: str, param: str
    ) -> str:
        path = "".join(f" || '.' || json_quote({key})" for key in keys)
        arguments = f"{column}, '$'{path}"
        value_type = _normalize_json_type(f"json_type({arguments})")
        value = f"json_extract({arguments})"
        if operator == "exists":
            return f"{value_type} IS NOT NULL"
        item_type = _normalize_json_type("item.type")
        param_type = _normalize_json_type(f"json_type({param})")
        if operator == "contains":
            return f"""{value_type} IS 'array' AND EXISTS (
                SELECT 1 FROM json_each({arguments}) AS item
                WHERE item.value IS json_extract({param}, '$') AND {item_type} = {param_type})"""
        if operator == "in":
            items = f"SELECT {item_type}, coalesce(value, 0) FROM json_each({param}) AS item"
            return f"(coalesce({value_type}, ''), coalesce({value}, 0)) IN ({items})"
        comparison = "IS" if operator == "eq" else COMPARISON_OPERATORS[operator]
        return f"{value} {comparison} json_extract({param}, '$') AND {value_type} IS {param_type}"


def _normalize_json_type(type_sql: str) -> str:
    return f"replace({type_sql}, 'integer', 'real')"  # 1 and 1.0 are the same number


def _close_connections(connections: list[Connection]) -> None:
    with suppress(IndexError), fork_guard:
        while True:
            connections.pop().close()


class SqliteBackend(Backend):
    """The store at `location`, opened with `passphrase`.

    Each transaction takes its own pooled connection, so a blocked write never delays a read.
    """

    dialect = SqliteDialect()
    table_type = TieredTable

    def __init__(self, location: str, passphrase: str | None = None) -> None:
        self._vfs = "memdb" if location == file_operations.IN_MEMORY else None
        with fork_guard:
            if self._vfs:
                self.path = Path(f"/salience-{os.urandom(8).hex()}")
                connection = Connection(self.path, None, vfs=self._vfs)
                connection.apply_migrations()
            else:
                self.path = Path(location).expanduser().absolute()
                connection = connect(self.path, passphrase)
                file_operations.remove_staging_file(self.path)
                call_after_fork(self, SqliteBackend._close_inherited_connections)
            self._idle_connections = [connection]
        weakref.finalize(self, _close_connections, self._idle_connections)
        self._inode = self._read_inode()
        self.location = location if self._vfs else str(self.path)
        self.passphrase = connection.passphrase
        self._is_upgraded_copy = isinstance(connection, UpgradedCopy)
        self._closed = False
        self._index_caches: dict[str, IndexCache] = {}
        self._index_caches_lock = ForkSafeLock()
        self._next_wipe_time = 0.0
        self._resume_wipe()

    @contextmanager
    def transaction(self, *, write: bool, timeout: float) -> Iterator[Connection]:
        if write and not self._closed:
            self._check_inode()  # the write would succeed, and be lost with the unlinked file
        with self._use_connection(timeout) as connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            if write:
                connection.reject_newer_format()
            wipe_was_pending = write and secure_delete.is_pending(connection)
            yield connection
            connection.execute("COMMIT")
            connection.checkpoint_if_due()
        if wipe_was_pending:
            self._resume_wipe()

    # The modification time of the write-ahead log serves as a bulk write's heartbeat.

    def signal_bulk_write(self, table: Table) -> None:
        with suppress(OSError):  # an in-memory store has no log
            os.utime(file_operations.get_sidecar_path(Path(self.location), "-wal"))

    def has_bulk_write(self, namespace: str) -> bool:
        try:
            status = file_operations.get_sidecar_path(Path(self.location), "-wal").stat()
        except OSError:
            return False
        return abs(time.time() - status.st_mtime) < WRITE_TIMEOUT_SECS

    def get_index(self, table: Table) -> Index:
        from salience.storage.sqlite.segments import SegmentIndex

        return SegmentIndex(table)

    @contextmanager
    def open_search(self, namespace: str) -> Iterator[tuple[Table, SearchFactory]]:
        cache = self._get_index_cache(namespace)
        # Take the lock first, so that the snapshot is never older than the cache.
        with cache.lock, self.read(namespace) as table:
            yield table, partial(cache.create_search, table)

    def check_format(self) -> None:
        with self.transaction(write=False, timeout=WRITE_TIMEOUT_SECS) as connection:
            connection.read_format_version()

    def get_identity(self) -> object:
        status = Path(self.location).stat()
        return status.st_dev, status.st_ino

    def close(self) -> None:
        if self._idle_connections:
            self._resume_wipe()
        self._closed = True
        self._clear_index_caches()
        _close_connections(self._idle_connections)

    # Maintenance

    def owns_file(self, path: Path) -> bool:
        return file_operations.is_store_file(Path(self.location), path)

    def get_size_bytes(self) -> int | None:
        with self._use_connection() as connection:
            return int(connection.pragma("page_count") * connection.pragma("page_size"))

    def check_integrity(self) -> list[str]:
        # Drop the index caches and the page cache, which would hide corruption on disk.
        self._clear_index_caches()
        with self._use_connection() as connection:
            connection.execute("PRAGMA shrink_memory")
            return connection.check_integrity()

    def check_derived_indexes(self, table: Table) -> list[str]:
        from salience.storage.sqlite.segments import SegmentIndex

        SegmentIndex(table).verify_derived_rows()
        return [] if are_counts_consistent(table) else ["The stored counts differ from the rows."]

    def rebuild_sql_indexes(self) -> None:
        with self._use_connection() as connection:
            connection.execute("REINDEX")

    def write_backup(self, destination: Location, *, overwrite: bool) -> int:
        from salience.storage.sqlite.backups import write_backup

        with self._use_connection() as connection:
            return write_backup(connection, destination, overwrite=overwrite)

    # Wiping deleted data

    def mark_wipe_pending(self, table: Table) -> None:
        secure_delete.mark_pending(table.connection)

    def release_free_pages(self) -> None:
        while True:
            with self.transaction(write=True, timeout=WRITE_TIMEOUT_SECS) as connection:
                connection.fetch_rows(f"PRAGMA incremental_vacuum({_VACUUM_BATCH_PAGES})")
                # A file from format 1 has no pointer map, and the wipe rewrites it with one.
                if not (connection.pragma("auto_vacuum") and connection.pragma("freelist_count")):
                    secure_delete.mark_pending(connection)
                    return
            self.yield_write_lock()

    def delete_index_batch(self, table: Table) -> bool:
        for name, limit in _DELETED_INDEX_ROWS.items():
            batch_sql = f"SELECT seq FROM {name} WHERE {NAMESPACE_RANGE_SQL} LIMIT {limit}"
            deleted = table.execute(f"DELETE FROM {name} WHERE seq IN ({batch_sql}) RETURNING 1")
            if len(deleted) == limit:
                return True
        return False

    def wipe_deleted_data(self) -> bool:
        return self._run_pending_wipe(WRITE_TIMEOUT_SECS)

    def has_restore_copies(self) -> bool:
        from salience.storage.sqlite.restore_copies import collect_restore_copies

        return bool(collect_restore_copies(self.path))

    def erase_from_restore_copies(self, erase: Callable[[Backend], None]) -> None:
        from salience.storage.sqlite.restore_copies import collect_restore_copies
        from salience.utils.log import log_warning

        for path in collect_restore_copies(self.path):
            try:
                with closing(SqliteBackend(str(path), self.passphrase)) as copy:
                    with copy._use_connection() as connection:
                        connection.require_integrity()
                    erase(copy)
                    wiped = copy.wipe_deleted_data()
            except StoreCorrupt, PassphraseError:
                log_warning(
                    f"{path}, a copy saved by `restore`, is unreadable, so nothing was erased from "
                    "it. It may be the only copy of other memories: recover them with "
                    "`salience verify --salvage`, then delete it."
                )
            else:
                if not wiped:
                    log_warning(
                        f"{path} is in use, so deleted data remains in it until it is next opened."
                    )

    def _run_pending_wipe(self, timeout: float) -> bool:
        try:
            with self._use_connection(timeout) as connection:
                return secure_delete.run_pending_wipe(connection)
        except StoreBusy:
            return False
        except StoreError:  # such as a full disk, where a retry on every write only adds latency
            self._next_wipe_time = time.monotonic() + _WIPE_RETRY_SECS
            return False

    def _resume_wipe(self) -> None:
        """Complete a wipe that any process left pending, without blocking."""
        if time.monotonic() >= self._next_wipe_time:
            self._run_pending_wipe(timeout=0)

    # The connection pool

    @contextmanager
    def _use_connection(self, timeout: float = WRITE_TIMEOUT_SECS) -> Iterator[Connection]:
        """Yield a pooled connection that waits up to `timeout` seconds for locks."""
        if self._closed:
            raise StoreError(f"The store at {self.location} is closed. Reopen it.")
        with fork_guard, translate_sqlite_errors(self.path):
            connection = self._acquire_connection()
            try:
                connection.set_timeout(timeout)
                yield connection
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                # Unencrypted pages have no checksums, so corruption can produce any value.
                if not isinstance(error, SalienceError):
                    integrity_errors = connection.check_integrity()
                    if integrity_errors:
                        raise apsw.CorruptError(integrity_errors[0]) from error
                raise
            finally:
                is_stale = connection.is_stale
                self._release_connection(connection)
                if is_stale:  # the result of the read is invalid, even if it is an error
                    raise StoreBusy(f"{self.path} was modified during the read. Retry the call.")

    def _acquire_connection(self) -> Connection:
        with suppress(IndexError):
            while (connection := self._idle_connections.pop()).is_stale:
                connection.close()
                self._inode = self._read_inode()  # a read-only store follows a replaced file
            return connection
        if self._is_upgraded_copy:
            return connect(self.path, self.passphrase)
        # A forked child holds no lock until it connects, so the file may have been replaced.
        with ExitStack() as cleanup:
            self._check_inode()
            connection = Connection(self.path, self.passphrase, vfs=self._vfs)
            cleanup.callback(connection.close)
            self._check_inode()
            cleanup.pop_all()
        return connection

    def _release_connection(self, connection: Connection) -> None:
        if connection.in_transaction:
            connection.execute("ROLLBACK")
        self._idle_connections.append(connection)
        if self._closed:
            _close_connections(self._idle_connections)

    def _close_inherited_connections(self) -> None:
        """Close the parent's connections in a child process, without writing to any file.

        A child inherits no POSIX lock, but SQLite's record of them, which new connections to the
        same file would share until the last inherited one is closed.
        """
        while self._idle_connections:
            connection = self._idle_connections.pop()
            connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            connection.close()

    def _check_inode(self) -> None:
        if self._read_inode() != self._inode:
            raise StoreError(
                f"{self.path} was deleted, moved or replaced while it was open. Reopen the store."
            )

    def _read_inode(self) -> int | None:
        return None if self._vfs else read_inode(self.path)

    # Index caches

    def _get_index_cache(self, namespace: str) -> IndexCache:
        with self._index_caches_lock:
            cache = self._index_caches.pop(namespace, None)
            if cache is None:
                from salience.storage.sqlite.index_cache import IndexCache

                cache = IndexCache()
                if len(self._index_caches) >= _MAX_INDEX_CACHES:
                    del self._index_caches[next(iter(self._index_caches))]  # least recently used
            self._index_caches[namespace] = cache
            return cache

    def _clear_index_caches(self) -> None:
        with self._index_caches_lock:
            self._index_caches.clear()
