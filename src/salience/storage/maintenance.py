"""SQL that clears, relocates and checks whole namespaces, on any backend."""

import os
from collections.abc import Iterable
from dataclasses import replace

from salience.errors import StoreCorrupt
from salience.storage import staging
from salience.storage.backend import Backend
from salience.storage.index import Index
from salience.storage.namespace import NAMESPACE_RANGE_SQL
from salience.storage.table import Table

_CHECKSUM_MODULUS = 2**31 - 1
_TABLES_KEYED_BY_BASE = ("events", "records", "links")


def list_indexed_namespaces(backend: Backend) -> list[str]:
    """Return the namespaces of `backend` that have memories or allocated slots."""
    rows = backend.fetch_rows("SELECT name FROM spaces WHERE size > 0 AND parent IS NULL")
    return sorted({*(name for (name,) in rows), *backend.list_namespaces()})


def count_allocated_slots(backend: Backend) -> int:
    """Return the number of slots in all namespaces of `backend`, including deleted ones."""
    return int(backend.fetch_rows("SELECT coalesce(sum(size), 0) FROM spaces")[0][0])


def count_used_slots(table: Table) -> int:
    """Return the number of slots that the memories of `table` occupy."""
    sql = f"SELECT coalesce(sum(passages), 0) FROM memories WHERE {NAMESPACE_RANGE_SQL}"
    return int(table.execute(sql)[0][0])


def clear_namespace(table: Table, index: Index) -> None:
    """Delete all memories, events, links and records of `table` and all entries of `index`."""
    table.clear()
    index.clear()
    _delete_keyed_rows(table)
    _reset_slots(table)


def drop_namespace(table: Table) -> None:
    """Delete the contents of `table` and its name, which may identify a person.

    Its index is left as a discarded staging copy, which the caller must delete.
    """
    table.clear()
    _delete_keyed_rows(table)
    # A new row with a higher number ensures that this key range is never assigned again.
    name = f"forgotten-{os.urandom(8).hex()}"
    Table.open_for_write(table.connection, table.dialect, name)
    table.rename(f"{name}-index")
    table.state.parent = -table.state.number


def delete_records(table: Table) -> None:
    """Delete all records of `table`."""
    table.execute("DELETE FROM records WHERE base = :base")


def begin_relocation(table: Table) -> Table:
    """Assign `table` a new, empty key range, and return a table for its previous range."""
    state = table.state
    old_state = replace(state, name=f"rebuilt-{os.urandom(8).hex()}")
    table.rename(old_state.name)
    state.base = Table.open_for_write(table.connection, table.dialect, state.name).state.base
    _reset_slots(table)
    return Table(table.connection, table.dialect, old_state)


def finish_relocation(table: Table, old_table: Table, old_index: Index) -> None:
    """Move the rows keyed by base from `old_table` to `table`, and delete it and `old_index`."""
    old_table.clear()
    old_index.clear()
    for name in _TABLES_KEYED_BY_BASE:
        old_table.execute(f"UPDATE {name} SET base = :new WHERE base = :base", new=table.state.base)
    staging.discard_copies_of(old_table, successor=table)
    old_table.execute("DELETE FROM spaces WHERE name = :name", name=old_table.state.name)
    rows = table.execute("SELECT DISTINCT memory_id FROM events WHERE base = :base")
    table.set_has_events([memory_id for (memory_id,) in rows])


def validate_row_keys(table: Table) -> int:
    """Return the row count of `table`. Raise StoreCorrupt for a duplicate id or invalid slot."""
    [(row_count, id_count, end_slot, indexed_count)] = table.execute(
        f"""SELECT count(*), count(DISTINCT id), coalesce(max(seq - :base + passages), 0),
            count(*) FILTER (WHERE passages > 0)
        FROM memories WHERE {NAMESPACE_RANGE_SQL}"""
    )
    if id_count < row_count:
        raise StoreCorrupt(f"Duplicate memory ids: {row_count:,} rows have {id_count:,} ids.")
    if indexed_count < row_count:
        raise StoreCorrupt(
            f"{row_count - indexed_count:,} of {row_count:,} memories have no passage."
        )
    if end_slot > table.state.size:
        raise StoreCorrupt(
            f"Memories occupy {end_slot:,} slots, but the index size is {table.state.size:,}."
        )
    return int(row_count)


def read_label_checksum(table: Table) -> tuple[int, int]:
    """Return the count and the checksum of the filter index rows of `table`."""
    [(label_count, checksum)] = table.execute(
        f"""SELECT count(*), coalesce(sum((label + 1) * (slot + 1) % {_CHECKSUM_MODULUS}), 0)
        FROM labels WHERE base = :base"""
    )
    return label_count, checksum


def compute_label_checksum(slot: int, labels: Iterable[int]) -> int:
    """Return what the `labels` of `slot` contribute to the checksum of `read_label_checksum`."""
    return sum((label + 1) * (slot + 1) % _CHECKSUM_MODULUS for label in labels)


def _delete_keyed_rows(table: Table) -> None:
    for name in _TABLES_KEYED_BY_BASE:
        table.execute(f"DELETE FROM {name} WHERE base = :base")


def _reset_slots(table: Table) -> None:
    state = table.state
    state.size = 0
    state.dimensions = None
    state.encoding = None
    state.generation += 1
