"""Connections to a store's file: creation, decryption, locking mode and schema migration."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import batched, chain
from pathlib import Path
from typing import Any

import apsw

from salience.errors import PassphraseError, StoreCorrupt, StoreError
from salience.storage.backend import WRITE_TIMEOUT_SECS
from salience.storage.dialect import Params, Row
from salience.storage.sqlite import scrubbing_vfs
from salience.storage.sqlite.errors import translate_sqlite_errors
from salience.storage.sqlite.file_operations import get_real_path, get_sidecar_path
from salience.storage.sqlite.migrations import APPLICATION_ID, MIGRATIONS, upgrade_schema
from salience.utils import passphrases

CIPHER = "aegis"
PAGE_BYTES = 4096
_INVALID_TEXT_MESSAGE = "a text column is not valid UTF-8"

_PLAINTEXT_MAGIC = b"SQLite format 3\0"
# The cipher leaves header bytes 16 to 23 unencrypted. The last three are equal in every database.
_CONSTANT_HEADER_SLICE = slice(21, 24)
_CONSTANT_HEADER_VALUE = b"\x40\x20\x20"
# The others hold the page size, the journal mode (WAL or rollback) and the cipher's reserved size.
_FORMAT_HEADER_SLICE = slice(16, 21)
_FORMAT_HEADER_VALUES = b"\x10\x00\x02\x02\x40", b"\x10\x00\x01\x01\x40"

_MAX_BACKOFF_ATTEMPTS = 8  # enough attempts to reach the maximum delay
_CHECKPOINT_INTERVAL_PAGES = 1000
_ROWS_PER_INSERT = 64
_PRAGMAS_SQL = f"""
    PRAGMA max_page_count = {scrubbing_vfs.MAX_PAGE_COUNT};
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA trusted_schema = OFF;
    PRAGMA cache_size = -32000;
    PRAGMA journal_size_limit = 4194304;
"""


class Connection(apsw.Connection):
    """A connection to the store at `path`, which waits for locks until its `deadline`."""

    def __init__(self, path: Path, passphrase: str | None, *, vfs: str | None = None) -> None:
        self.path = path
        self.passphrase = passphrase
        self.deadline = time.monotonic() + WRITE_TIMEOUT_SECS
        self.is_in_memory = vfs is not None
        self._wal_page_count = 0
        self._inode = None if vfs else read_inode(path)
        # Set only for a lock-free read-only connection, which must detect writes by itself.
        self._file_signature = None if vfs or _can_use_locks(path) else _read_file_signature(path)
        if self._file_signature is None:
            flags = apsw.SQLITE_OPEN_READWRITE | (apsw.SQLITE_OPEN_CREATE if vfs else 0)
            super().__init__(os.fspath(path), flags=flags | apsw.SQLITE_OPEN_URI, vfs=vfs)
        else:
            # WAL locking needs sidecar files, which this reader cannot or should not create.
            uri_query = "vfs=multipleciphers-unix-none" if _has_wal(path) else "immutable=1"
            flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
            super().__init__(f"{path.as_uri()}?{uri_query}", flags=flags)
        self.set_busy_handler(self._wait_before_retry)
        self.set_wal_hook(_record_wal_size)  # replaces SQLite's automatic checkpoints
        # Without the query planner stability guarantee, each execution is planned again.
        self.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
        try:
            if passphrase is not None:
                self.pragma("cipher", CIPHER)
                self.pragma("key", passphrase)
            if self._file_signature is not None:
                self.pragma("locking_mode", "exclusive")  # keeps the WAL index in heap memory
            self.fetch_rows(_PRAGMAS_SQL)
        except BaseException:
            self.close()
            raise

    @property
    def is_stale(self) -> bool:
        """Whether this connection is lock-free and the file has changed since it was opened."""
        signature = self._file_signature
        return signature is not None and signature != _read_file_signature(self.path)

    def fetch_rows(self, sql: str, params: Params | None = None) -> list[Row]:
        """Execute `sql` with `params`, and return all result rows."""
        try:
            return self.execute(sql, params).fetchall()
        except UnicodeDecodeError:
            raise apsw.CorruptError(_INVALID_TEXT_MESSAGE) from None

    def iter_rows(self, sql: str) -> Iterator[Row]:
        """Yield the result rows of `sql`, without holding them all in memory."""
        with translate_sqlite_errors(self.path), closing(self.cursor()) as cursor:
            try:
                yield from cursor.execute(sql)
            except UnicodeDecodeError:
                raise apsw.CorruptError(_INVALID_TEXT_MESSAGE) from None

    def insert_rows(self, table: str, columns: Sequence[str], rows: Iterable[Row]) -> None:
        """Insert `rows`, which hold the values of `columns`, into `table`."""
        # A statement that fires a trigger journals each page that it changes, so rows are batched.
        placeholders = f"({','.join('?' * len(columns))})"
        insert_sql = f"INSERT INTO {table} ({','.join(columns)}) VALUES {placeholders}"
        batch_sql = insert_sql + f",{placeholders}" * (_ROWS_PER_INSERT - 1)
        for batch in batched(rows, _ROWS_PER_INSERT, strict=False):
            if len(batch) == _ROWS_PER_INSERT:
                self.execute(batch_sql, tuple(chain.from_iterable(batch)))
            else:
                self.executemany(insert_sql, batch)

    def set_timeout(self, timeout: float) -> None:
        """Set `deadline` to `timeout` seconds from now."""
        self.deadline = time.monotonic() + timeout

    def close(self, force: bool = False) -> None:
        """Checkpoint and close. SQLite's own final checkpoint would bypass `scrubbing_vfs`."""
        self.set_timeout(0)
        with suppress(apsw.Error):
            if not self.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, -1):
                [(_, page_count, copied_count)] = self.fetch_rows("PRAGMA wal_checkpoint(NOOP)")
                if copied_count < page_count:
                    self._checkpoint("PASSIVE")
        super().close(force)

    def checkpoint_if_due(self) -> None:
        """Checkpoint, without waiting, if the last commit left a long write-ahead log."""
        if self._wal_page_count >= _CHECKPOINT_INTERVAL_PAGES:
            self._wal_page_count = 0
            with suppress(apsw.Error):  # the commit is durable, and the next one tries again
                self._checkpoint("PASSIVE")

    def truncate_wal(self, timeout: float) -> bool:
        """Empty the write-ahead log. Return False if a reader blocks that for `timeout` seconds."""
        deadline = self.deadline
        self._checkpoint("PASSIVE")  # unlike TRUNCATE, it copies pages without the write lock
        self.set_timeout(timeout)
        try:
            while not self._checkpoint("TRUNCATE"):
                # SQLite does not call the busy handler while another connection checkpoints.
                if not self._wait_before_retry(_MAX_BACKOFF_ATTEMPTS):
                    return False
            return True
        finally:
            self.deadline = deadline

    def _checkpoint(self, mode: str) -> bool:
        """Copy the write-ahead log to the file, in `mode`. Return False if that was blocked."""
        with ExitStack() as stack:
            schema = "main"
            if self._can_attach_file():
                schema = stack.enter_context(scrubbing_vfs.attach_for_checkpoint(self))
            return not self.fetch_rows(f"PRAGMA {schema}.wal_checkpoint({mode})")[0][0]

    def _can_attach_file(self) -> bool:
        return (
            self.pragma("journal_mode") == "wal"
            and self.pragma("locking_mode") == "normal"
            and not self.readonly("main")
            and read_inode(self.path) == self._inode
        )

    def check_integrity(self) -> list[str]:
        """Run SQLite's integrity check on every page in use, and return its error messages."""
        try:
            rows = self.fetch_rows("PRAGMA integrity_check(10)")
        except (apsw.CorruptError, apsw.NotADBError) as error:
            return [str(error)]
        return [" ".join(line.split()) for (line,) in rows if line != "ok"]

    def require_integrity(self) -> None:
        """Raise StoreCorrupt if the integrity check fails."""
        errors = self.check_integrity()
        if errors:
            raise StoreCorrupt(errors[0])

    def is_unused(self) -> bool:
        """Return whether the store has never been written to."""
        return not self.fetch_rows("SELECT 1 FROM spaces UNION ALL SELECT 1 FROM records LIMIT 1")

    def apply_migrations(self) -> None:
        """Upgrade an empty or older store to the current format, under the write lock."""
        if self.read_format_version() == len(MIGRATIONS):
            return
        while True:
            try:
                self.pragma("auto_vacuum", "incremental")  # applies only to an empty file
                self.pragma("journal_mode", "wal")
                break
            except apsw.BusyError:  # raised immediately if two processes switch concurrently
                if not self._wait_before_retry(_MAX_BACKOFF_ATTEMPTS):
                    raise
        self.execute("BEGIN IMMEDIATE")
        version = self.read_format_version()
        if version == 0 and not self.is_in_memory:
            scrubbing_vfs.mark_scrubbed(self.path)
        upgrade_schema(self, version)
        self.execute("COMMIT")

    def _wait_before_retry(self, attempt_count: int) -> bool:
        # SQLite's default backoff grows to 100 ms, which starves the longest waiter.
        if time.monotonic() >= self.deadline:
            return False
        time.sleep(min(0.0005 * (attempt_count + 1), 0.004))
        return True

    def reject_newer_format(self) -> None:
        """Raise StoreError if another process has upgraded the store since it was opened."""
        if self.fetch_rows("PRAGMA user_version") != [(len(MIGRATIONS),)]:
            self.read_format_version()

    def read_format_version(self) -> int:
        """Return the format version. Raise StoreError for a newer format or a foreign database."""
        [(application_id, version, object_count)] = self.fetch_rows(
            """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
            FROM pragma_application_id, pragma_user_version"""
        )
        if application_id != APPLICATION_ID and (application_id or version or object_count):
            raise StoreError(
                f"{self.path} is another program's database (application_id {application_id}), "
                "not a Salience store."
            )
        if version > len(MIGRATIONS):
            raise StoreError(
                f"{self.path} was written by a newer version of Salience (format {version}; "
                f"this version supports up to {len(MIGRATIONS)}). Upgrade Salience."
            )
        return int(version)


def _record_wal_size(connection: Any, schema: str, page_count: int) -> int:
    connection._wal_page_count = page_count
    return apsw.SQLITE_OK


class UpgradedCopy(Connection):
    """A read-only, in-memory copy in the current format of the older store that `source` reads."""

    def __init__(self, source: Connection) -> None:
        super().__init__(Path(":memory:"), None, vfs="memdb")
        self.path = source.path
        self.passphrase = source.passphrase
        self._file_signature = _read_file_signature(source.path)
        try:
            with source, self:
                version = source.read_format_version()
                self.fetch_rows("".join(MIGRATIONS[:version]))
                for (table,) in self.fetch_rows(
                    "SELECT name FROM sqlite_schema WHERE type = 'table'"
                ):
                    columns = [
                        column[1] for column in self.fetch_rows(f"PRAGMA table_info({table})")
                    ]
                    self.insert_rows(table, columns, source.iter_rows(f"SELECT * FROM {table}"))
                upgrade_schema(self, version)
            self.pragma("query_only", True)
        except BaseException:
            self.close()
            raise


def connect(path: Path, passphrase: str | None, *, upgrade_file: bool = True) -> Connection:
    """Open the store at `path` with `passphrase`. A missing store is created with mode 0600.

    A store in an older format is upgraded. If it is read-only, or `upgrade_file` is False, the
    result is an `UpgradedCopy`, and the file is unchanged.
    """
    _create_file(path)
    while True:
        file_identity = _read_file_identity(path)
        try:
            with translate_sqlite_errors(path):
                connection = _try_connect(path, passphrase, file_identity, upgrade_file)
                if connection is not None:
                    return connection
        except StoreError:
            if _read_file_identity(path) == file_identity:
                raise


def is_encrypted(path: Path) -> bool | None:
    """Return whether the header at `path` is encrypted, or None for a missing or empty file."""
    if not path.is_file() or not path.stat().st_size:
        return None
    # Read through SQLite's VFS: closing any other descriptor releases this process's POSIX locks.
    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_MAIN_DB
    with translate_sqlite_errors(path):
        file = apsw.VFSFile("", os.path.realpath(path), [flags, 0])
        try:
            header = file.xRead(24, 0)
        finally:
            file.xClose()
    if header.startswith(_PLAINTEXT_MAGIC):
        return False
    if header[_CONSTANT_HEADER_SLICE] != _CONSTANT_HEADER_VALUE:
        raise StoreError(
            f"{path} is not a Salience store. Specify an existing store or a new file."
        )
    if header[_FORMAT_HEADER_SLICE] not in _FORMAT_HEADER_VALUES:
        raise StoreCorrupt(f"{path} has a corrupt header. Rename the file and restore a backup.")
    return True


def resolve_passphrase(path: Path, passphrase: str | None) -> str | None:
    """Return the key for the store at `path`: `passphrase`, or else the OS keychain's entry."""
    encrypted = is_encrypted(path)
    if encrypted is False and passphrase is not None:
        raise PassphraseError(
            f"A passphrase was given, but {path} is not encrypted. "
            "Omit the passphrase, or run `salience encrypt`."
        )
    if encrypted:
        passphrase = passphrase or passphrases.read_from_keychain(path)
        if not passphrase:
            raise passphrases.PassphraseRequired(
                f"{path} is encrypted. Provide its passphrase in SALIENCE_PASSPHRASE or a key "
                "file, or save it with `salience keychain`."
            )
    return passphrase and passphrases.validate_passphrase(passphrase)


def _try_connect(
    path: Path, passphrase: str | None, file_identity: tuple[int, bool], upgrade_file: bool
) -> Connection | None:
    """Return a connection, or None if `file_identity` changed while waiting for the lock."""
    key = resolve_passphrase(path, passphrase)
    _check_file_size(path)
    try:
        with ExitStack() as cleanup:
            connection = cleanup.enter_context(closing(Connection(path, key)))
            connection.fetch_rows("PRAGMA user_version")
            if _read_file_identity(path) != file_identity:
                return None
            is_outdated = 0 < connection.read_format_version() < len(MIGRATIONS)
            if is_outdated and (connection.readonly("main") or not upgrade_file):
                return UpgradedCopy(connection)
            connection.apply_migrations()
            cleanup.pop_all()
    except apsw.NotADBError:
        if key is None:
            raise
        subject = "The passphrase" if passphrase else "The passphrase in the OS keychain"
        raise PassphraseError(
            f"{subject} is wrong for {path}, or the file's first page is corrupt."
        ) from None
    return connection


def read_inode(path: Path) -> int | None:
    """Return the inode number of `path`, or None if it is inaccessible."""
    try:
        return path.stat().st_ino
    except OSError:
        return None


def _read_file_identity(path: Path) -> tuple[int, bool]:
    """Return the inode number of `path`, and whether the file is non-empty.

    A conversion replaces the inode, and the first writer of an empty file sets the cipher's salt.
    """
    status = path.stat()
    return status.st_ino, status.st_size > 0


def _create_file(path: Path) -> None:
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                path.resolve().touch(mode=0o600, exist_ok=False)
    except OSError as error:
        raise StoreError(f"Cannot create a store at {path}: {error.strerror}.") from error
    if path.is_dir():
        raise StoreError(f"{path} is a directory. Specify a file, such as {path / 'memory.db'}.")
    if not path.is_file():
        raise StoreError(f"{path} is not a regular file. Specify an existing store or a new file.")


def _check_file_size(path: Path) -> None:
    """Reject a partial last page. SQLite detects missing pages, but pads a partial one."""
    # The WAL is checked on both sides of the `stat`, because a checkpoint may be in progress.
    if not _has_wal(path) and path.stat().st_size % PAGE_BYTES and not _has_wal(path):
        raise apsw.CorruptError("the file is truncated")


def _has_wal(path: Path) -> bool:
    try:
        return get_sidecar_path(path, "-wal").stat().st_size > 0
    except FileNotFoundError:
        return False


def _can_use_locks(path: Path) -> bool:
    """Return whether the sidecar files for WAL locking exist or can be created."""
    real_path = get_real_path(path)
    if os.access(real_path, os.W_OK) and os.access(real_path.parent, os.W_OK):
        return True
    return get_sidecar_path(path, "-wal").exists() and get_sidecar_path(path, "-shm").exists()


def _read_file_signature(path: Path) -> tuple[int, ...]:
    """Return the `stat` fields of the store and its WAL that a write changes."""
    signature: list[int] = []
    for suffix in "", "-wal":
        try:
            status = get_sidecar_path(path, suffix).stat()
            signature += status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size
        except FileNotFoundError:
            signature.append(0)
    return tuple(signature)
