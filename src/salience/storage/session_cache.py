"""The ids that the hook has served to each session, in a separate file from the store.

The store may be locked, or on a server. The file contains ids, hashes and the paths that the
current turn has edited, never other text. If it is lost, a memory may be served twice.
"""

import os
import time
from collections.abc import Iterable
from pathlib import Path

import apsw
from xxhash import xxh3_64_intdigest

DUPLICATE_WINDOW_SECS = 5
RETENTION_SECS = 14 * 24 * 3600

CACHE_ERRORS = (OSError, apsw.Error)
"""The exceptions that an unusable cache file raises."""

_BUSY_TIMEOUT_MILLIS = 1000
_SCHEMA_SQL = """
    PRAGMA synchronous = OFF;
    PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS sessions (
        key INTEGER PRIMARY KEY, event INTEGER NOT NULL, at REAL NOT NULL, served TEXT NOT NULL
    );
    CREATE TABLE IF NOT EXISTS topics (
        key INTEGER, topic INTEGER, at REAL NOT NULL, PRIMARY KEY (key, topic)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS edits (key INTEGER, path TEXT, at REAL NOT NULL, UNIQUE (key, path));
"""
_RESET_SQL = """
    DELETE FROM sessions WHERE at < :expiry;
    DELETE FROM topics WHERE at < :expiry OR key = :key;
    DELETE FROM edits WHERE at < :expiry;
"""
_ADD_SERVED_SQL = """
    INSERT INTO sessions VALUES (:key, 0, :now, :ids)
    ON CONFLICT DO UPDATE SET served = served || ' ' || :ids
"""
_CLAIM_SQL = """
    INSERT INTO sessions VALUES (:key, :event, :now, '')
    ON CONFLICT DO UPDATE SET event = :event, at = :now, served = iif(:is_continuation, served, '')
    WHERE event != :event OR abs(:now - at) > :duplicate_window
    RETURNING served
"""


class SessionCache:
    """One session's rows in the cache."""

    def __init__(self, path: Path | None, *key_parts: object, agent_id: str | None = None) -> None:
        """Open the file `path`, or an in-memory cache if it is None.

        `key_parts` identify the session. The subagent `agent_id` shares only its edited files.
        """
        self._session_key = _compute_hash(key_parts)
        self._key = _compute_hash((key_parts, agent_id)) if agent_id else self._session_key
        try:
            self._connection = _open_database(path)
        except apsw.CorruptError, apsw.NotADBError:
            assert path is not None
            path.unlink(missing_ok=True)
            path.touch(mode=0o600)
            self._connection = _open_database(path)

    def claim_event(self, event_key: object, *, is_continuation: bool) -> set[str] | None:
        """Record `event_key` as the session's latest event, and return the ids served so far.

        Return None if a duplicate hook claimed the same event within DUPLICATE_WINDOW_SECS. Unless
        `is_continuation`, the served ids and the topics are cleared first.
        """
        now = time.time()
        parameters = {
            "key": self._key,
            "event": _compute_hash(event_key),
            "now": now,
            "is_continuation": is_continuation,
            "duplicate_window": DUPLICATE_WINDOW_SECS,
        }
        rows = self._connection.execute(_CLAIM_SQL, parameters).fetchall()
        if not is_continuation:
            self._connection.execute(_RESET_SQL, {"expiry": now - RETENTION_SECS, "key": self._key})
        return set(str(rows[0][0]).split()) if rows else None

    def add_served_ids(self, ids: Iterable[str]) -> None:
        """Record that the memories `ids` have been served."""
        parameters: apsw.Bindings = {"key": self._key, "now": time.time(), "ids": " ".join(ids)}
        self._connection.execute(_ADD_SERVED_SQL, parameters)

    def list_served_ids(self) -> set[str]:
        """Return the ids that have been served."""
        served = self._connection.execute("SELECT served FROM sessions WHERE key = ?", [self._key])
        return set((served.get or "").split())

    def claim_topic(self, topic: object) -> bool:
        """Record `topic`, such as a file, and return whether it is new to the session."""
        sql = "INSERT OR IGNORE INTO topics VALUES (?, ?, ?)"
        self._connection.execute(sql, [self._key, _compute_hash(topic), time.time()])
        return self._connection.changes() > 0

    def add_edited_files(self, paths: Iterable[str]) -> None:
        """Record that the current turn has edited `paths`."""
        rows = [(self._session_key, path, time.time()) for path in paths]
        self._connection.executemany("INSERT OR IGNORE INTO edits VALUES (?, ?, ?)", rows)

    def list_edited_files(self) -> list[str]:
        """Return the paths that have been edited since `clear_edited_files`, in order."""
        sql = "SELECT path FROM edits WHERE key = ? ORDER BY rowid"
        return [path for (path,) in self._connection.execute(sql, [self._session_key])]

    def clear_edited_files(self) -> None:
        """Delete the session's edited paths."""
        self._connection.execute("DELETE FROM edits WHERE key = ?", [self._session_key])

    def close(self) -> None:
        """Close the database connection."""
        self._connection.close()


def _open_database(path: Path | None) -> apsw.Connection:
    connection = apsw.Connection(":memory:" if path is None else os.fspath(path))
    connection.set_busy_timeout(_BUSY_TIMEOUT_MILLIS)
    try:
        connection.execute(_SCHEMA_SQL).fetchall()
    except apsw.Error:
        connection.close()
        raise
    return connection


def _compute_hash(value: object) -> int:
    """Return a 63-bit hash of `value`, which fits SQLite's signed INTEGER."""
    return xxh3_64_intdigest(ascii(value).encode()) >> 1
