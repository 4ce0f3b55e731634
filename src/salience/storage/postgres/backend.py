"""The PostgreSQL backend: its transactions and its SQL dialect."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from salience.errors import InvalidInput, StoreError
from salience.storage.backend import WRITE_TIMEOUT_SECS, Backend, SearchFactory
from salience.storage.dialect import COMPARISON_OPERATORS
from salience.storage.index import Index
from salience.storage.postgres import migrations
from salience.storage.postgres.connection import Connection, ConnectionPool, hold_semaphore
from salience.storage.table import Table

if TYPE_CHECKING:
    from salience.storage.postgres.binary_index import SearchCache

_DEFAULT_POOL_SIZE = 16
_MIN_ROWS_FOR_ANALYZE = 1000

# Table statistics do not describe one namespace among many, so each statement gets one generic
# plan that uses indexes. SET LOCAL lasts one transaction, so a pooling proxy can share connections.
_PLANNER_SETTINGS_SQL = """
    SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL enable_seqscan = off;
    SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0"""
_SYNCHRONOUS_COMMIT_SQL = """SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off'"""
_BEGIN_READ_SQL = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# A writer first locks its namespace, and must then see everything that the previous writer wrote.
# If its machine fails, TCP keepalives make the server release that lock within a minute.
_BEGIN_WRITE_SQL = f"""BEGIN ISOLATION LEVEL READ COMMITTED; {_SYNCHRONOUS_COMMIT_SQL};
    SET LOCAL tcp_keepalives_idle = 20; SET LOCAL tcp_keepalives_interval = 10;
    SET LOCAL tcp_keepalives_count = 3"""
_BULK_LOCK_KEY_SQL = "hashtext(current_schema()), hashtext(:name)"


class PostgresDialect:
    """The PostgreSQL implementation of `Dialect`."""

    lock_clause = "FOR UPDATE"
    like_operator = "ILIKE"

    def build_array_select(self, param: str, item_type: type[int] | type[str]) -> str:
        # The planner estimates ten rows for `unnest`, so it uses an index lookup for each item.
        sql_type = "bigint" if item_type is int else "text"
        item_sql = f"json_array_elements_text({param}::text::json)::{sql_type}"
        return f"SELECT value FROM unnest(ARRAY(SELECT {item_sql})) AS value"

    def build_json_predicate(
        self, column: str, keys: Sequence[str], operator: str, param: str
    ) -> str:
        path = "".join(f" -> {key}::text" for key in keys)
        entry = f"({column}::jsonb{path})"
        operand = f"{param}::text::jsonb"
        if operator == "exists":
            return f"{entry} IS NOT NULL"
        if operator == "in":
            predicate = f"{entry} IN (SELECT jsonb_array_elements({operand}))"
        elif operator == "contains":
            predicate = f"""CASE WHEN jsonb_typeof({entry}) = 'array'
                THEN {operand} IN (SELECT jsonb_array_elements({entry})) END"""
        elif operator == "eq":
            predicate = f"{entry} = {operand}"
        else:
            comparison = COMPARISON_OPERATORS[operator]
            predicate = f"""CASE WHEN jsonb_typeof({entry}) <> jsonb_typeof({operand}) THEN FALSE
                WHEN jsonb_typeof({operand}) = 'number' THEN {entry} {comparison} {operand}
                ELSE ({entry} #>> '{{}}') COLLATE "C" {comparison} ({operand} #>> '{{}}') END"""
        return f"coalesce({predicate}, FALSE)"


def _extract_pool_size(url: str) -> tuple[str, int]:
    """Return `url` without its `pool_size` parameter, which libpq would reject, and that size."""
    match = re.search(r"(?<=[?&])pool_size=([^&]*)&?", url)
    if match is None:
        return url, _DEFAULT_POOL_SIZE
    if not re.fullmatch("[0-9]{1,4}", match[1]) or int(match[1]) < 2:
        # The value is not quoted, because in a malformed URL it can be part of a password.
        raise InvalidInput("pool_size in the PostgreSQL URL must be an integer from 2 to 9999.")
    return (url[: match.start()] + url[match.end() :]).rstrip("?&"), int(match[1])


class PostgresBackend(Backend):
    """The store at `url`. All state is in the database, so any number of processes can share it."""

    dialect = PostgresDialect()

    def __init__(self, url: str) -> None:
        url, pool_size = _extract_pool_size(url)
        self._pool = ConnectionPool(url, pool_size)
        self.location = self._pool.location
        # The other connections are reserved for reads, which must not wait for a writer.
        self._max_writers = pool_size // 2
        self._write_semaphore = threading.BoundedSemaphore(self._max_writers)
        try:
            search_path = self._ensure_schema()
        except BaseException:
            self.close()
            raise
        self._settings_sql = f"SET LOCAL search_path = {search_path}; {_PLANNER_SETTINGS_SQL}"

    def _ensure_schema(self) -> str | None:
        """Apply any pending migrations, and return the `search_path` for statements."""
        with self._pool.transaction(_BEGIN_READ_SQL, WRITE_TIMEOUT_SECS) as connection:
            if migrations.is_schema_current(connection, self.location):
                return migrations.get_search_path(connection)
        with self._pool.transaction(_BEGIN_WRITE_SQL, WRITE_TIMEOUT_SECS) as connection:
            migrations.apply_migrations(connection, self.location)
            return migrations.get_search_path(connection)

    @contextmanager
    def transaction(self, *, write: bool, timeout: float) -> Iterator[Connection]:
        if not write:
            begin_sql = f"{_BEGIN_READ_SQL}; {self._settings_sql}"
            with self._pool.transaction(begin_sql, WRITE_TIMEOUT_SECS) as connection:
                yield connection
            return
        description = f"{self._max_writers} write connections to {self.location}"
        with hold_semaphore(self._write_semaphore, timeout, description):
            lock_timeout_sql = f"SET LOCAL lock_timeout = {max(round(timeout * 1000), 1)}"
            begin_sql = f"{_BEGIN_WRITE_SQL}; {self._settings_sql}; {lock_timeout_sql}"
            with self._pool.transaction(begin_sql, timeout) as connection:
                migrations.require_current_schema(connection, self.location)
                yield connection
                copied_count = connection.copied_memory_count
        if copied_count >= _MIN_ROWS_FOR_ANALYZE:
            self._analyze_after_bulk_load(copied_count)

    def check_format(self) -> None:
        with self.transaction(write=False, timeout=WRITE_TIMEOUT_SECS) as connection:
            migrations.require_current_schema(connection, self.location)

    def signal_bulk_write(self, table: Table) -> None:
        table.execute(
            f"SELECT pg_advisory_xact_lock({_BULK_LOCK_KEY_SQL})::text", name=table.state.name
        )

    def has_bulk_write(self, namespace: str) -> bool:
        sql = f"SELECT pg_try_advisory_xact_lock_shared({_BULK_LOCK_KEY_SQL})::int"
        return not self.fetch_rows(sql, name=namespace)[0][0]

    def _analyze_after_bulk_load(self, copied_count: int) -> None:
        """Run ANALYZE if `copied_count` rows doubled `memories`. Autovacuum takes a minute."""
        begin_sql = f"BEGIN; {self._settings_sql}"
        with suppress(StoreError), self._pool.transaction(begin_sql, timeout=0) as connection:
            sql = "SELECT reltuples FROM pg_class WHERE oid = 'memories'::regclass"
            if connection.fetch_rows(sql)[0][0] <= copied_count:
                tables = "spaces, memories, labels, events, traits, postings, vectors, sketches"
                connection.execute_script(f"ANALYZE (SKIP_LOCKED) {tables}")

    def get_index(self, table: Table) -> Index:
        from salience.storage.postgres.index import PostgresIndex

        return PostgresIndex(table)

    @contextmanager
    def open_search(self, namespace: str) -> Iterator[tuple[Table, SearchFactory]]:
        from salience.storage.postgres.search import PostgresSearch

        with self.read(namespace) as table:
            yield table, partial(PostgresSearch, table, self._search_cache)

    @cached_property
    def _search_cache(self) -> SearchCache:
        from salience.storage.postgres.binary_index import SearchCache

        return SearchCache()

    def get_identity(self) -> object:
        return self.fetch_rows("SELECT pg_postmaster_start_time(), current_database()")

    def check_derived_indexes(self, table: Table) -> list[str]:
        from salience.storage.postgres.binary_index import count_inconsistent_rows

        row_count = count_inconsistent_rows(table)
        if not row_count:
            return []
        return [f"The binary index differs from the vectors or the memories (rows: {row_count:,})."]

    def wipe_deleted_data(self) -> bool:
        """Return True at once. The server reuses dead rows and its log on its own schedule."""
        return True

    def close(self) -> None:
        self._pool.close()
