"""Wiping deleted data from a store's file and its write-ahead log (WAL).

`PRAGMA secure_delete` zeroes a deleted row, and `scrubbing_vfs` keeps other copies of it out of the
file. That leaves the old pages in the WAL, which is truncated once no reader needs them. A file
that was last written in another way is first rewritten, by VACUUM.

A marker record, committed with the deletion, says that a wipe is pending, so any process can
complete it after a crash or a long-running reader.
"""

import json
import os
import time
from contextlib import suppress

import apsw

from salience.storage.backend import WRITE_TIMEOUT_SECS
from salience.storage.dialect import Connection as Transaction
from salience.storage.sqlite.connection import Connection
from salience.storage.sqlite.scrubbing_vfs import is_scrubbed, mark_scrubbed

_READER_TIMEOUT_SECS = 1.0
_MARKER_KIND = "scrub"
_MARKER_SQL = f"base = 0 AND kind = '{_MARKER_KIND}'"  # no namespace has base 0
_NAMED_MARKERS_SQL = f"{_MARKER_SQL} AND name IN (SELECT value FROM json_each(:names))"
# A marker's value is the next stage of the wipe, as JSON.
_VACUUM_STAGE = '"file"'
_WAL_STAGE = '"log"'
_REWRITTEN_STAGE = '"rewritten"'


def mark_pending(transaction: Transaction) -> None:
    """Record in `transaction` that the data it deletes must be wiped."""
    row = 0, _MARKER_KIND, os.urandom(8).hex(), _WAL_STAGE
    transaction.insert_rows("records", ("base", "kind", "name", "value"), [row])


def is_pending(connection: Connection) -> bool:
    """Return whether `connection` sees a pending wipe, recorded by any process."""
    return bool(connection.fetch_rows(f"SELECT 1 FROM records WHERE {_MARKER_SQL} LIMIT 1"))


def run_pending_wipe(connection: Connection) -> bool:
    """Complete any pending wipe on `connection`. Return False if a reader still needs the WAL."""
    # Process only these markers: later ones are for deletions that this wipe may miss.
    stages = _read_stages(connection)
    if not stages:
        return True
    names = json.dumps(list(stages))
    is_blocking = connection.deadline > time.monotonic()
    reader_timeout = _READER_TIMEOUT_SECS if is_blocking else 0
    if not connection.truncate_wal(reader_timeout):
        return False
    has_residue = _WAL_STAGE in stages.values() and _may_have_residue(connection, reader_timeout)
    current_stages = _read_stages(connection)  # another process may have just marked the file
    if has_residue or _VACUUM_STAGE in current_stages.values():
        # The file is marked first, so that the checkpoint of the new pages preserves the mark.
        # Until they are committed, the markers' stage overrides it.
        _set_stage(connection, names, _VACUUM_STAGE)
        mark_scrubbed(connection.path)
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
        connection.set_timeout(WRITE_TIMEOUT_SECS if is_blocking else 0)
        _set_stage(connection, names, _REWRITTEN_STAGE)
    is_rewritten = has_residue or set(current_stages.values()) - {_WAL_STAGE}
    if is_rewritten and not connection.truncate_wal(reader_timeout):
        return False
    connection.set_timeout(reader_timeout)
    with suppress(apsw.BusyError):  # the data is wiped, and a leftover marker is harmless
        connection.execute(f"DELETE FROM records WHERE {_NAMED_MARKERS_SQL}", {"names": names})
    return True


def _may_have_residue(connection: Connection, timeout: float) -> bool:
    """Return whether the file of `connection` may contain copies of deleted rows."""
    if connection.is_in_memory:
        return False
    if not connection.pragma("auto_vacuum"):  # `scrubbing_vfs` assumes a pointer map
        return True
    if not is_scrubbed(connection.path):
        connection.truncate_wal(timeout)  # the mark is absent during another process's checkpoint
    return not is_scrubbed(connection.path)


def _read_stages(connection: Connection) -> dict[str, str]:
    return dict(connection.fetch_rows(f"SELECT name, value FROM records WHERE {_MARKER_SQL}"))


def _set_stage(connection: Connection, names: str, stage: str) -> None:
    """Set the markers in `names`, a JSON array, to `stage`."""
    sql = f"UPDATE records SET value = :stage WHERE {_NAMED_MARKERS_SQL}"
    connection.execute(sql, {"names": names, "stage": stage})
