"""Row checksums, which detect a changed value that the database's own checks accept.

They are part of the store format: a change to their definition requires a migration.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from zlib import crc32

from salience.storage.dialect import Connection, Row

_BATCH_SIZE = 2048


def compute_checksum(values: Sequence[Any]) -> int:
    """Return the CRC-32 of `values`, which are strings, built-in numbers or None."""
    return crc32("\0".join([v if isinstance(v, str) else repr(v) for v in values]).encode())


def append_checksum(values: Row) -> Row:
    """Return `values`, followed by their checksum."""
    return *values, compute_checksum(values)


def strip_checksum(row: Row) -> Row:
    """Return `row` without its last value, the checksum. Raise ValueError if that is wrong."""
    values = row[:-1]
    if compute_checksum(values) != row[-1]:
        raise ValueError(f"The row does not match its stored checksum, {row[-1]!r}.")
    return values


def compute_memory_checksum(values: Sequence[Any]) -> int:
    """Return the checksum of a memory, from the `values` of `MEMORIES.columns`.

    The last three are added and not hashed, so that SQL can increment them and the checksum alike.
    """
    return compute_checksum(values[:-3]) + int(values[-3] + values[-2] + values[-1])


class ChecksummedTable(NamedTuple):
    """A table with a `checksum` column."""

    name: str
    key_columns: tuple[str, ...]
    """Indexed columns that identify a row. The first is positive in any namespace's rows."""
    columns: tuple[str, ...]
    """The columns that the checksum covers."""
    compute_checksum: Callable[[Sequence[Any]], int] = compute_checksum

    @property
    def columns_sql(self) -> str:
        """The covered columns and `checksum`, as a select list."""
        return f"{', '.join(self.columns)}, checksum"

    def is_intact(self, row: Row) -> bool:
        """Return whether `row`, which holds the values of `columns_sql`, matches its checksum."""
        try:
            return bool(self.compute_checksum(row[:-1]) == row[-1])
        except TypeError, ValueError, OverflowError:
            return False


MEMORIES = ChecksummedTable(
    "memories",
    ("seq",),
    (
        "id", "content", "type", "role", "agent", "shared", "module", "files", "tags", "metadata",
        "importance", "key", "session", "author", "pinned", "created_at", "updated_at", "edited_at",
        "expires_at", "anchor", "branch", "basis", "seq",
        "access_count", "retrieve_count", "has_events",
    ),
    compute_memory_checksum,
)  # fmt: skip
EVENTS = ChecksummedTable(
    "events",
    ("base", "memory_id", "happened_at", "position"),
    ("memory_id", "kind", "happened_at", "successor_id", "anchor", "reason"),
)
RECORDS = ChecksummedTable("records", ("base", "kind", "name"), ("kind", "name", "value"))
LINKS = ChecksummedTable(
    "links",
    ("base", "older_id", "newer_id", "kind"),
    ("older_id", "newer_id", "kind", "confidence", "state"),
)
CHECKSUMMED_TABLES = MEMORIES, EVENTS, RECORDS, LINKS


def count_damaged_rows(connection: Connection) -> dict[str, int]:
    """Return, by table name, the nonzero counts of rows that do not match their checksums."""
    counts = {
        table.name: sum(
            not table.is_intact(row)
            for batch in _iter_batches(connection, table)
            for _, row in batch
        )
        for table in CHECKSUMMED_TABLES
    }
    return {name: count for name, count in counts.items() if count}


def fill_checksums(connection: Connection) -> None:
    """Compute the checksums of all rows that format 1 stored without one."""
    for table in MEMORIES, EVENTS, RECORDS:
        # One joined UPDATE avoids a round trip for each row.
        staging_name = f"{table.name}_checksums"
        columns = *table.key_columns, "checksum"
        connection.fetch_rows(
            f"CREATE TABLE {staging_name} AS SELECT {', '.join(columns)} FROM {table.name} LIMIT 0"
        )
        for batch in _iter_batches(connection, table):
            staged_rows = []
            for key, row in batch:
                with suppress(TypeError):  # a row with NULL in a counter stays damaged
                    staged_rows.append((*key, table.compute_checksum(row[:-1])))
            connection.insert_rows(staging_name, columns, staged_rows)
        join_sql = " AND ".join(f"{table.name}.{key} = staged.{key}" for key in table.key_columns)
        connection.fetch_rows(
            f"""UPDATE {table.name} SET checksum = staged.checksum
            FROM {staging_name} AS staged WHERE {join_sql}"""
        )
        connection.fetch_rows(f"DROP TABLE {staging_name}")


def _iter_batches(
    connection: Connection, table: ChecksummedTable
) -> Iterator[list[tuple[Row, Row]]]:
    """Yield the keys and the `columns_sql` values of `table`'s rows in all namespaces."""
    keys = table.key_columns
    keys_sql = ", ".join(keys)
    where = f"{keys[0]} > 0"
    params: dict[str, Any] = {}
    while rows := connection.fetch_rows(
        f"""SELECT {keys_sql}, {table.columns_sql} FROM {table.name} WHERE {where}
        ORDER BY {", ".join(str(index + 1) for index in range(len(keys)))} LIMIT {_BATCH_SIZE}""",
        params,
    ):
        yield [(row[: len(keys)], row[len(keys) :]) for row in rows]
        if len(rows) < _BATCH_SIZE:
            return
        where = f"({keys_sql}) > ({', '.join(f':{key}' for key in keys)})"
        params = dict(zip(keys, rows[-1], strict=False))
