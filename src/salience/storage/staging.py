"""The SQL for staging copies: hidden namespaces in which a job builds a namespace's replacement.

In the `spaces` table, a copy's `parent` is the number of its namespace. It is negated once the copy
is discarded, and so is the range of rows that a published copy has replaced.
"""

import json
import os
from collections.abc import Collection, Sequence

from salience.models.memory import Memory
from salience.storage.backend import WRITE_TIMEOUT_SECS, Backend
from salience.storage.checksums import EVENTS, RECORDS
from salience.storage.dialect import Connection
from salience.storage.namespace import (
    NAMESPACE_RANGE_NO_INDEX_SQL,
    NAMESPACE_RANGE_SIZE,
    NAMESPACE_RANGE_SQL,
    NamespaceState,
)
from salience.storage.rows import compute_fingerprint
from salience.storage.table import Table

RecordKey = tuple[str, str]
"""A record's kind and name."""

_BATCH_SIZE = 2048
# The tables that hold a namespace's rows, with their keys and the predicate for the namespace.
_NAMESPACE_TABLES = (
    ("memories", "seq", NAMESPACE_RANGE_SQL),
    ("labels", "base, label, slot", "base = :base"),
    ("events", "position", "base = :base"),
    ("records", "base, kind, name", "base = :base"),
    ("links", "base, older_id, newer_id, kind", "base = :base"),
)

# Reading the changes to a namespace


def select_changed_slots(table: Table, since_version: int, end_slot: int) -> list[int]:
    """Return the slots below `end_slot` whose rows were updated after `since_version`."""
    sql = """SELECT seq - :base FROM memories
        WHERE version > :base + :since AND version < :end AND +seq < :base + :end_slot"""
    return [slot for (slot,) in table.execute(sql, since=since_version, end_slot=end_slot)]


def copy_event_batch(source: Table, target: Table, positions: Sequence[int]) -> set[str]:
    """Add the events of `source` at `positions` to `target`, and return their memories' ids."""
    positions_sql = source.dialect.build_array_select(":positions", int)
    sql = f"""INSERT INTO events (base, {EVENTS.columns_sql})
        SELECT :target_base + 0, {EVENTS.columns_sql} FROM events
        WHERE position IN ({positions_sql}) ORDER BY position RETURNING memory_id"""
    rows = source.execute(sql, target_base=target.state.base, positions=str(list(positions)))
    return {memory_id for (memory_id,) in rows}


def select_event_positions(table: Table, after: int) -> list[int]:
    """Return the positions of the events of `table` that are greater than `after`, ascending."""
    sql = "SELECT position FROM events WHERE base = :base AND position > :after ORDER BY position"
    return [position for (position,) in table.execute(sql, after=after)]


def read_record_checksums(table: Table) -> dict[RecordKey, int]:
    """Return the checksum of each record of `table`."""
    rows = table.execute("SELECT kind, name, checksum FROM records WHERE base = :base")
    return {(kind, name): checksum for kind, name, checksum in rows}


def copy_records(source: Table, target: Table, kind: str, names: Collection[str]) -> None:
    """Replace the records of `kind` and `names` in `target` with those that `source` has."""
    target.delete_records(kind, names)
    sql = f"""INSERT INTO records (base, {RECORDS.columns_sql})
        SELECT :target_base + 0, {RECORDS.columns_sql} FROM records WHERE base = :base
        AND kind = :kind AND name IN ({source.dialect.build_array_select(":names", str)})"""
    source.execute(sql, target_base=target.state.base, kind=kind, names=json.dumps(list(names)))


def has_related_rows(
    table: Table, ids: Collection[str], memories: Collection[Memory], slots: range, versions: range
) -> bool:
    """Return whether `table` has a row in `slots`, or updated in `versions`, that is related.

    A related row has one of `ids`, or the key or the fingerprint of one of `memories`.
    """
    for column, item_type, values in (
        ("id", str, list(ids)),
        ("key", str, [memory.key for memory in memories if memory.key]),
        ("fingerprint", int, list(filter(None, map(compute_fingerprint, memories)))),
    ):
        sql = f"""SELECT seq - :base, coalesce(version - :base, -1) FROM memories
            WHERE {column} IN ({table.dialect.build_array_select(":values", item_type)})
            AND {NAMESPACE_RANGE_NO_INDEX_SQL}"""
        rows = table.execute(sql, values=json.dumps(values))
        if any(slot in slots or version in versions for slot, version in rows):
            return True
    return False


# Publishing and deleting copies


def publish_copy(copy: Table, original: Table) -> None:
    """Give `copy` the name and links of `original`, and discard that with its other copies."""
    original.execute("UPDATE links SET base = :new WHERE base = :base", new=copy.state.base)
    discard_copies_of(original, successor=copy)
    original.rename(f"replaced-{os.urandom(8).hex()}")
    original.state.parent = -copy.state.number
    copy.rename(original.state.name)
    copy.state.parent = None
    copy.state.version = max(copy.state.version, original.state.version)


def discard_copies_of(table: Table, *, successor: Table) -> None:
    """Discard the copies of `table`, and assign them to `successor`, which has replaced it."""
    table.execute(
        "UPDATE spaces SET parent = :discarded WHERE parent IN (:number, 0 - :number)",
        discarded=-successor.state.number,
        number=table.state.number,
    )


def delete_copies(backend: Backend, names: Collection[str] | None = None) -> None:
    """Discard and delete the copies whose rows have `names`, or all, in short transactions."""
    names_sql = backend.dialect.build_array_select(":names", str)
    where = "parent IS NOT NULL" + ("" if names is None else f" AND name IN ({names_sql})")
    params = {"names": json.dumps(list(names or ()))}
    # Also delete what is already discarded, such as the ranges that these copies have replaced.
    while backend.fetch_rows(f"SELECT 1 FROM spaces WHERE parent < 0 OR {where}", **params):
        with backend.transaction(write=True, timeout=WRITE_TIMEOUT_SECS) as connection:
            _delete_copy_batch(backend, connection, f"parent < 0 OR {where}", params)
        backend.yield_write_lock()


def delete_copy_batch(backend: Backend, table: Table) -> bool:
    """Discard the copies of `table`, and delete some of their rows. Return False if it has none."""
    where = "parent IN (:number, 0 - :number)"
    return _delete_copy_batch(backend, table.connection, where, {"number": table.state.number})


def _delete_copy_batch(
    backend: Backend, connection: Connection, where: str, params: dict[str, int] | dict[str, str]
) -> bool:
    sql = f"UPDATE spaces SET parent = -abs(parent) WHERE {where} RETURNING number"
    numbers = connection.fetch_rows(sql, params)
    if not numbers:
        return False
    state = NamespaceState("", min(numbers)[0] * NAMESPACE_RANGE_SIZE)
    copy = Table(connection, backend.dialect, state)
    for name, key, predicate in _NAMESPACE_TABLES:
        batch_sql = f"SELECT {key} FROM {name} WHERE {predicate} LIMIT {_BATCH_SIZE}"
        deleted = copy.execute(f"DELETE FROM {name} WHERE ({key}) IN ({batch_sql}) RETURNING 1")
        if len(deleted) == _BATCH_SIZE:
            return True
    if not backend.delete_index_batch(copy):
        backend.get_index(copy).clear()
        copy.execute("DELETE FROM spaces WHERE number = :number", number=state.number)
    return True
