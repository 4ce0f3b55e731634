"""PostgreSQL connections: pooling, parameter binding, URL parsing and error translation."""

import os
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import psycopg
from psycopg import errors
from psycopg.adapt import Buffer, Dumper, Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Format, TransactionStatus
from psycopg.types.numeric import Int8BinaryDumper, NumericBinaryLoader

from salience.errors import InvalidInput, SalienceError, StoreBusy, StoreCorrupt, StoreError
from salience.storage.dialect import Params, Row
from salience.storage.location import strip_secrets
from salience.utils.fork import call_after_fork, fork_guard

_DEFAULT_SETTINGS = {
    "application_name": "salience",
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "tcp_user_timeout": 30_000,
}
_PLACEHOLDER_PATTERN = re.compile(r"'[^']*'|::|:(\w+)")
_MAX_ROWS_WITHOUT_COPY = 8  # up to this many, COPY's extra round trip costs more than it saves


class BinaryParam(bytes):
    """A parameter in the binary format of the type that the statement casts it to."""


class _BinaryParamDumper(Dumper):
    format = Format.BINARY

    def dump(self, obj: BinaryParam) -> Buffer:
        return obj


class _NumberLoader(Loader):
    """Loads `numeric` sums and averages as `int` or `float`, as SQLite returns them."""

    format = Format.BINARY

    def load(self, data: Buffer) -> int | float:
        number = NumericBinaryLoader(self.oid).load(data)
        return int(number) if number.as_tuple().exponent == 0 else float(number)


class Connection:
    """The PostgreSQL implementation of `salience.storage.dialect.Connection`."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.driver = psycopg.connect(**settings, autocommit=True)
        call_after_fork(self, Connection._detach_socket)
        self.driver.prepared_max = 256
        if not self._has_own_session():
            self.driver.prepare_threshold = None  # overrides `prepare=True`
        self.driver.adapters.register_dumper(int, Int8BinaryDumper)
        self.driver.adapters.register_dumper(BinaryParam, _BinaryParamDumper)
        self.driver.adapters.register_loader("numeric", _NumberLoader)
        self._cursor = psycopg.RawCursor(self.driver)
        self.copied_memory_count = 0
        """The number of memories that the current transaction has loaded with COPY."""

    def execute_script(self, sql: str) -> None:
        """Execute the statements in `sql`, which have no parameters, in one round trip."""
        self.driver.execute(sql.encode(), prepare=False)

    def fetch_rows(self, sql: str, params: Params | None = None) -> list[Row]:
        statement, names = _number_placeholders(sql)
        return self._execute_prepared(statement, [(params or {})[name] for name in names])

    def insert_rows(
        self, table: str, columns: Sequence[str], rows: Iterable[Row], types: Sequence[str] = ()
    ) -> None:
        """Insert `rows` into `table`. Given the SQL `types` of `columns`, COPY is binary."""
        rows = list(rows)
        target = f"{table} ({', '.join(columns)})"
        if len(rows) > _MAX_ROWS_WITHOUT_COPY:
            copy_sql = f"COPY {target} FROM STDIN (FORMAT {'binary' if types else 'text'})"
            with self._cursor.copy(copy_sql.encode()) as copy:
                if types:
                    copy.set_types(types)
                for row in rows:
                    copy.write_row(row)
            if table == "memories":
                self.copied_memory_count += len(rows)
        elif rows:
            numbers = iter(range(1, len(rows) * len(columns) + 1))
            values = ", ".join(f"({', '.join(f'${next(numbers)}' for _ in row)})" for row in rows)
            statement = f"INSERT INTO {target} VALUES {values}".encode()
            self._execute_prepared(statement, [value for row in rows for value in row])

    def _has_own_session(self) -> bool:
        """Return False behind a pooler, where a prepared statement may not outlive a transaction.

        A pooler announces a process id of its own, because it must route cancel requests.
        """
        cursor = self.driver.execute("SELECT pg_backend_pid()", prepare=False)
        return cursor.fetchone() == (self.driver.info.backend_pid,)

    def _detach_socket(self) -> None:
        """Close this connection in a child process, without ending the parent's session."""
        if not self.driver.closed:
            with open(os.devnull, "r+b") as null_device:  # noqa: PTH123
                os.dup2(null_device.fileno(), self.driver.fileno(), inheritable=False)
            self.driver.close()

    def _execute_prepared(self, statement: bytes, values: Sequence[Any]) -> list[Row]:
        cursor = self._cursor.execute(statement, values, prepare=True, binary=True)
        return [] if cursor.rownumber is None else cursor.fetchall()


@lru_cache(maxsize=1024)
def _number_placeholders(sql: str) -> tuple[bytes, tuple[str, ...]]:
    """Return `sql` with `$n` for each `:name` placeholder, and the names in order."""
    numbers: dict[str, int] = {}

    def replace_placeholder(match: re.Match[str]) -> str:
        return f"${numbers.setdefault(match[1], len(numbers) + 1)}" if match[1] else match[0]

    return _PLACEHOLDER_PATTERN.sub(replace_placeholder, sql).encode(), tuple(numbers)


class ConnectionPool:
    """A pool of up to `size` connections, opened on demand and replaced when broken.

    It has no threads and no backoff, so the first call after a restart succeeds, and a
    call during an outage fails at once with the server's own reason.
    """

    def __init__(self, url: str, size: int) -> None:
        self._settings = _DEFAULT_SETTINGS | _parse_url(url) | {"client_encoding": "UTF8"}
        self.location = strip_secrets(url)
        self._size = size
        self._semaphore = threading.BoundedSemaphore(size)
        self._idle_connections: list[Connection] = []
        self._closed = False
        call_after_fork(self, lambda pool: pool._idle_connections.clear())

    @contextmanager
    def transaction(self, begin_sql: str, timeout: float) -> Iterator[Connection]:
        """Run a transaction that starts with `begin_sql`.

        Raise `StoreBusy` if no connection is free within `timeout` seconds.
        """
        if self._closed:
            raise StoreError(f"The store at {self.location} is closed. Open it again.")
        description = f"{self._size} connections to {self.location}"
        try:
            with hold_semaphore(self._semaphore, timeout, description):
                connection = self._begin_transaction(begin_sql)
                try:
                    yield connection
                    self._commit_transaction(connection)
                finally:
                    self._release_connection(connection)
        except psycopg.Error as error:
            # The driver's error refers to the connection's settings, so it is not chained.
            raise _translate_error(error, self.location) from None

    def close(self) -> None:
        self._closed = True
        while connection := self._pop_idle_connection():
            connection.driver.close()

    def _begin_transaction(self, begin_sql: str) -> Connection:
        while True:
            idle_connection = self._pop_idle_connection()
            connection = idle_connection or Connection(self._settings)
            try:
                connection.execute_script(begin_sql)
            except BaseException as error:
                connection.driver.close()
                if not (idle_connection and isinstance(error, psycopg.Error)):
                    raise
            else:
                connection.copied_memory_count = 0
                return connection

    def _commit_transaction(self, connection: Connection) -> None:
        if connection.driver.info.transaction_status == TransactionStatus.INERROR:
            raise StoreError(  # COMMIT would roll back without an error
                f"A statement failed at {self.location}, so the transaction was aborted."
            )
        connection.driver.commit()

    def _pop_idle_connection(self) -> Connection | None:
        with suppress(IndexError):
            return self._idle_connections.pop()
        return None

    def _release_connection(self, connection: Connection) -> None:
        with suppress(psycopg.Error):
            connection.driver.rollback()
        if connection.driver.info.transaction_status == TransactionStatus.IDLE:
            self._idle_connections.append(connection)
        else:
            connection.driver.close()
        if self._closed:
            self.close()


@contextmanager
def hold_semaphore(
    semaphore: threading.Semaphore, timeout: float, description: str
) -> Iterator[None]:
    """Hold `semaphore`, or raise StoreBusy about `description` after `timeout` seconds."""
    with fork_guard:
        if not semaphore.acquire(timeout=timeout):
            raise StoreBusy(
                f"Timed out after {timeout:g} s waiting for one of {description}. Try again."
            )
        try:
            yield
        finally:
            semaphore.release()


def _parse_url(url: str) -> dict[str, str]:
    """Return the settings in `url`. Reject an ambiguous URL without quoting it in the error."""
    with suppress(psycopg.Error, UnicodeError):
        settings = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        # An unescaped @, / or ? moves part of a password into these, which errors do quote.
        address = "".join(settings.get(name, "") for name in ("host", "port", "dbname"))
        has_valid_ports = re.fullmatch(r"[\d,]*", settings.get("port", ""))
        if has_valid_ports and "@" not in address and not re.match(r"\w+://[^@/?]*\?[^@/]*@", url):
            return settings
    raise InvalidInput(
        "The PostgreSQL URL is not valid. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with any @ / ? & % or space in the password percent-encoded."
    )


def _translate_error(error: psycopg.Error, location: str) -> SalienceError:
    # Only the first line: the details can quote the text of a row.
    reason = (error.diag.message_primary or str(error).partition("\n")[0]).rstrip(".")
    if isinstance(error, errors.LockNotAvailable | errors.DeadlockDetected):
        return StoreBusy(f"Another transaction holds the write lock at {location}. Try again.")
    if isinstance(error, errors.DataCorrupted | errors.IndexCorrupted):
        return StoreCorrupt(f"The store at {location} is damaged: {reason}. Restore a backup.")
    if isinstance(error, errors.ProgramLimitExceeded):
        return InvalidInput(f"A value is too long for PostgreSQL: {reason}. Shorten it.")
    if isinstance(error, errors.InsufficientPrivilege | errors.ReadOnlySqlTransaction):
        return StoreError(
            f"PostgreSQL at {location} denied access: {reason}. Check the role's privileges."
        )
    if isinstance(error, psycopg.OperationalError):
        return StoreError(
            f"An operation on {location} failed: {reason}. Check the URL and the server."
        )
    return StoreError(f"PostgreSQL at {location} returned an error: {reason}.")
