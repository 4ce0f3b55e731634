"""Row-level copies of a store. A copy holds only current rows, so it contains no deleted data."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import apsw

from salience.errors import StoreCorrupt
from salience.storage.checksums import count_damaged_rows
from salience.storage.namespace import COUNT_ALL_MEMORIES_SQL
from salience.storage.sqlite.connection import Connection, connect
from salience.storage.sqlite.errors import translate_sqlite_errors
from salience.storage.sqlite.file_operations import (
    JOURNAL_SUFFIXES,
    STAGING_SUFFIX,
    get_real_path,
    get_sidecar_path,
    prepare_unlink,
    remove_store,
    rename_durably,
)


def check_rows(connection: Connection) -> None:
    """Raise StoreCorrupt if a row of `connection` is damaged. SQL indexes are not checked."""
    with translate_sqlite_errors(connection.path):
        [(result,)] = connection.fetch_rows("PRAGMA quick_check(1)")
        if result != "ok":
            raise apsw.CorruptError(" ".join(result.split()))
        damaged_counts = count_damaged_rows(connection)
        if damaged_counts:
            raise apsw.CorruptError(f"wrong checksums in `{'`, `'.join(damaged_counts)}`")
    for table, column_types in _read_schema(connection).items():
        text_columns = [name for name, sql_type in column_types.items() if sql_type == "TEXT"]
        if text_columns:
            sql = f"SELECT concat_ws(' ', {','.join(text_columns)}) FROM {table}"
            deque(connection.iter_rows(sql), maxlen=0)


def replace_rows(source: Connection, target: Connection) -> None:
    """Replace all rows of `target` with those of `source`. Both must be in a transaction."""
    # Building an index with one sort is much faster than updating it for each row.
    indexes = target.fetch_rows(
        "SELECT name, sql FROM sqlite_schema WHERE type = 'index' AND sql > ''"
    )
    for name, _ in indexes:
        target.execute(f"DROP INDEX {name}")
    for table, column_types in _read_schema(target).items():
        columns = list(column_types)
        target.execute(f"DELETE FROM {table}")
        rows = source.iter_rows(f"SELECT {','.join(columns)} FROM {table}")
        target.insert_rows(table, columns, rows)
    for _, create_sql in indexes:
        target.execute(create_sql)


def write_snapshot(source: Connection, path: Path) -> int:
    """Write a verified copy of `source` to a new file at `path`, and return its memory count.

    The copy has the same passphrase. `source` must not be in a transaction. `VACUUM INTO` is
    several times faster than copying rows.
    """
    with _remove_on_error(path):
        if not source.filename or source.open_vfs.endswith(
            "memdb"
        ):  # VACUUM INTO would create an in-memory database
            with source:
                _write_row_copy(source, path, source.passphrase)
        else:
            path.touch(0o600, exist_ok=False)
            try:
                source.execute("VACUUM INTO ?", (os.fspath(path),))
            except (apsw.CorruptError, apsw.ConstraintError) as error:
                raise _create_corrupt_source_error(source) from error
        with closing(connect(path, source.passphrase)) as snapshot:
            try:
                check_rows(snapshot)
            except StoreCorrupt as error:
                raise _create_corrupt_source_error(source) from error
            snapshot.pragma("journal_mode", "wal")
            return int(snapshot.fetch_rows(COUNT_ALL_MEMORIES_SQL)[0][0])


def replace_store_file(
    path: Path, source: Connection, passphrase: str | None, close: Callable[[], None]
) -> None:
    """Atomically replace the store at `path` with a copy of `source` that has `passphrase`.

    The caller must hold the exclusive lock on `path`, which `close` releases.
    """
    real_path = get_real_path(path)
    staging_path = get_sidecar_path(path, STAGING_SUFFIX)
    remove_store(staging_path)
    _write_row_copy(source, staging_path, passphrase)
    try:
        old_status = real_path.stat()
        staging_path.chmod(old_status.st_mode)
        if staging_path.stat().st_uid != old_status.st_uid:  # preserve the owner under sudo
            os.chown(staging_path, old_status.st_uid, old_status.st_gid)
        with prepare_unlink(path, close):
            for suffix in JOURNAL_SUFFIXES:
                get_sidecar_path(path, suffix).unlink(missing_ok=True)
            rename_durably(staging_path, real_path)
    finally:
        remove_store(staging_path)


def _write_row_copy(source: Connection, path: Path, passphrase: str | None) -> None:
    """Write the rows that `source` sees to a new store at `path` that has `passphrase`."""
    with _remove_on_error(path), closing(connect(path, passphrase)) as target:
        target.pragma("journal_mode", "off")  # a journal would write every page twice
        target.execute("BEGIN IMMEDIATE")
        replace_rows(source, target)
        target.execute("COMMIT")
        target.pragma("journal_mode", "wal")


def _read_schema(connection: Connection) -> dict[str, dict[str, str]]:
    """Return the column types, by table name and column name."""
    return {
        table: dict(connection.fetch_rows(f"SELECT name, type FROM pragma_table_info('{table}')"))
        for (table,) in connection.fetch_rows("SELECT name FROM sqlite_schema WHERE type = 'table'")
    }


def _create_corrupt_source_error(source: Connection) -> StoreCorrupt:
    return StoreCorrupt(f"{source.path} is corrupt, so no copy was made. Run `salience verify`.")


@contextmanager
def _remove_on_error(path: Path) -> Iterator[None]:
    try:
        with translate_sqlite_errors(path):
            yield
    except BaseException:
        remove_store(path)
        raise
