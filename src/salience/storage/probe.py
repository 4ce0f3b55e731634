"""Reading candidate rows from a store's file without opening the store.

A hook runs after every tool call, and opening a store costs several times its budget. A probe
ignores namespaces, agents, branches and statuses, so it can show only that nothing matches.
"""

import json
from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import apsw

from salience.storage.label_hash import ERROR_LABELS_VERSION, hash_error_word, hash_label
from salience.storage.location import is_url

MAX_SCANNED_NOTES = 2000

_MAX_ERROR_SCANNED_NOTES = 200
_MAX_ROWS_PER_ANCHOR = 100
_BUSY_TIMEOUT_MILLIS = 100
_SELECT_SQL = "SELECT id, type, content, files, role = 'system' AND has_commit FROM memories"
_OUTDATED_SQL = "SELECT 1 FROM spaces WHERE size > 0 AND analyzer_version < ?"
_CITING_SQL = f"""
    {_SELECT_SQL} WHERE type != 'episodic' AND seq IN (
        SELECT base + slot FROM labels
        WHERE base IN (SELECT number << 40 FROM spaces) AND label = :label
    )
"""
# The latest `:note_count` memories that are not raw. The recursion lists the types from the index,
# so that the cost does not depend on the number of rows.
_LATEST_NOTES_SQL = """
    WITH RECURSIVE types (name) AS (
        SELECT min(type) FROM memories UNION ALL
        SELECT (SELECT min(type) FROM memories WHERE type > name) FROM types WHERE name NOT NULL
    )
    SELECT seq FROM types CROSS JOIN memories ON type = name AND seq > coalesce((
        SELECT seq FROM memories WHERE type = name ORDER BY seq DESC LIMIT 1 OFFSET :note_count
    ), 0)
    WHERE name NOT IN ('commit', 'episodic', 'working') ORDER BY +seq DESC LIMIT :note_count
"""
# For each anchor, the latest rows that have its label and enough of the other words' labels.
_LABELLED_SQL = f"""
    SELECT base + slot FROM spaces, json_each(:anchor_labels) AS anchor CROSS JOIN labels AS found
    WHERE base = number << 40 AND label = anchor.value AND slot > coalesce((
        SELECT slot FROM labels WHERE base = number << 40 AND label = anchor.value
        ORDER BY slot DESC LIMIT 1 OFFSET {_MAX_ROWS_PER_ANCHOR}
    ), -1) AND :min_count <= (
        SELECT count(*) FROM json_each(:labels) AS word CROSS JOIN labels
        WHERE base = found.base AND label = word.value AND slot = found.slot
    )
"""
_MENTIONING_SQL = f"""
    {_SELECT_SQL} WHERE seq IN ({_LATEST_NOTES_SQL}) AND (
        instr(content, :name) OR instr(files, '*') OR instr(files, :top_directory) AND EXISTS (
            SELECT 1 FROM json_each(files) WHERE instr(:path, value || '/') = 1
        )
    )
"""


class ProbeRow(NamedTuple):
    """Some fields of a `Memory`."""

    id: str
    type: str
    content: str
    files: Sequence[str]
    mined: bool


def probe_file(location: str, path: str) -> list[ProbeRow] | None:
    """Return the rows that cite `path`, and the latest notes that may be about it.

    Those name it, or cite its directory or any glob. Return None if the store at `location` cannot
    be probed.
    """
    parameters: dict[str, str | int] = {
        "label": hash_label("files", None, path),
        "path": path,
        "note_count": MAX_SCANNED_NOTES,
        "name": path.rpartition("/")[2],
        "top_directory": path.partition("/")[0],
    }
    return _fetch_rows(location, f"{_CITING_SQL} UNION ALL {_MENTIONING_SQL}", parameters)


def probe_error(
    location: str, words: Collection[str], anchors: Sequence[str], min_count: int
) -> list[ProbeRow] | None:
    """Return the rows that describe an error with `min_count` of `words`, one of them in `anchors`.

    The latest notes need only contain an anchor, since a note may quote a part of an error. Return
    None if the store at `location` cannot be probed.
    """
    patterns = {f"pattern{index}": f"%{anchor}%" for index, anchor in enumerate(anchors)}
    condition = " OR ".join(f"content LIKE :{name}" for name in patterns)
    sql = f"""{_SELECT_SQL} WHERE seq IN ({_LABELLED_SQL})
        UNION ALL {_SELECT_SQL} WHERE seq IN ({_LATEST_NOTES_SQL}) AND ({condition})"""
    parameters: dict[str, str | int] = {
        "labels": str(list(map(hash_error_word, words))),
        "anchor_labels": str(list(map(hash_error_word, anchors))),
        "min_count": min_count,
        "note_count": _MAX_ERROR_SCANNED_NOTES,
    }
    return _fetch_rows(location, sql, parameters | patterns, min_version=ERROR_LABELS_VERSION)


def _fetch_rows(
    location: str, sql: str, parameters: apsw.Bindings, *, min_version: int = 0
) -> list[ProbeRow] | None:
    if is_url(location):
        return None
    try:
        path = str(Path(location).expanduser())
        with closing(apsw.Connection(path, flags=apsw.SQLITE_OPEN_READWRITE)) as connection:
            connection.set_busy_timeout(_BUSY_TIMEOUT_MILLIS)
            if min_version and connection.execute(_OUTDATED_SQL, [min_version]).fetchone():
                return None
            rows: list[Any] = connection.execute(sql, parameters).fetchall()
    except apsw.Error:  # the file is encrypted, locked or damaged
        return None
    return [
        ProbeRow(id, type, content, json.loads(files or "[]"), bool(mined))
        for id, type, content, files, mined in rows
    ]
