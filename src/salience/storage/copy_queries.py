"""The queries with which `salience.migration` copies and compares whole stores."""

from collections.abc import Iterable

from salience.storage.backend import PARTIAL_COPY_KIND, WRITE_TIMEOUT_SECS, Backend
from salience.storage.checksums import RECORDS, append_checksum, strip_checksum
from salience.storage.dialect import Row
from salience.storage.erased import insert_digests
from salience.storage.namespace import (
    COUNT_ALL_MEMORIES_SQL,
    NAMESPACE_BASE_SQL,
    NAMESPACE_HAS_MEMORIES_SQL,
    NAMESPACE_RANGE_SIZE,
    NAMESPACE_RANGE_SQL,
    translate_decode_errors,
)
from salience.storage.table import Table

_HAS_DATA_SQL = f"""parent IS NULL AND (weights IS NOT NULL
    OR EXISTS (SELECT 1 FROM records WHERE base = {NAMESPACE_BASE_SQL})
    OR {NAMESPACE_HAS_MEMORIES_SQL})"""


def read_namespace_versions(backend: Backend) -> dict[str, tuple[int, int]]:
    """Return, by name, the number and version of each namespace of `backend` that has data.

    Any write to a namespace changes that pair.
    """
    rows = backend.fetch_rows(f"SELECT name, number, version FROM spaces WHERE {_HAS_DATA_SQL}")
    return {name: (number, version) for name, number, version in rows}


def has_data(table: Table) -> bool:
    """Return whether the namespace of `table` has memories, records or saved weights."""
    sql = f"SELECT 1 FROM spaces WHERE {_HAS_DATA_SQL} AND number = :base / {NAMESPACE_RANGE_SIZE}"
    return bool(table.execute(sql))


def count_all_memories(backend: Backend) -> int:
    """Return the number of memories in all namespaces of `backend`, live or not."""
    return int(backend.fetch_rows(COUNT_ALL_MEMORIES_SQL)[0][0])


def get_slot_at_offset(table: Table, offset: int) -> int | None:
    """Return the slot of the memory that follows the first `offset` in `table`, if any does."""
    rows = table.execute(
        f"""SELECT seq - :base FROM memories WHERE {NAMESPACE_RANGE_SQL}
        ORDER BY seq LIMIT 1 OFFSET {offset:d}"""
    )
    return rows[0][0] if rows else None


def read_raw_records(table: Table, *, excluded_kind: str) -> list[Row]:
    """Return the sorted (kind, name, JSON text) of `table`'s records, except `excluded_kind`."""
    sql = f"SELECT {RECORDS.columns_sql} FROM records WHERE base = :base AND kind <> :kind"
    rows = table.execute(sql, kind=excluded_kind)
    with translate_decode_errors("record", table.state.name):
        return sorted(map(strip_checksum, rows))


def insert_raw_records(table: Table, records: Iterable[Row]) -> None:
    """Insert `records`, as `read_raw_records` returns them, into `table`."""
    table.insert_checksummed_rows(RECORDS, records)


def copy_erased_ids(source: Backend, target: Backend) -> None:
    """Add the erased ids of all namespaces of `source`, even deleted ones, to `target`."""
    digests = [digest for (digest,) in source.fetch_rows("SELECT digest FROM erased")]
    with target.transaction(write=True, timeout=WRITE_TIMEOUT_SECS) as connection:
        insert_digests(connection, target.dialect, digests)


def mark_partial_copy(table: Table) -> None:
    """Block use of the store of `table` until its `PARTIAL_COPY_KIND` records are deleted."""
    kind, name, value, checksum = append_checksum((PARTIAL_COPY_KIND, "", "null"))
    table.execute(
        f"""INSERT INTO records (base, {RECORDS.columns_sql})
        VALUES (0, :kind, :name, :value, :checksum) ON CONFLICT DO NOTHING""",
        kind=kind,
        name=name,
        value=value,
        checksum=checksum,
    )


def delete_all_records(backend: Backend, kind: str) -> None:
    """Delete the records of `kind` from all namespaces of `backend`, in one transaction."""
    with backend.transaction(write=True, timeout=WRITE_TIMEOUT_SECS) as connection:
        connection.fetch_rows("DELETE FROM records WHERE kind = :kind", {"kind": kind})
