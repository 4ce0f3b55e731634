"""Counting a namespace's memories from the `row_counts` table, without a full table scan.

Triggers keep a count for each combination of the columns that the usual counts filter on. Whether a
memory is live also depends on the time and the branch. So the few rows that have events, have
expired or are unreachable are read, and subtracted if they do not match.
"""

import json
from collections import Counter
from datetime import datetime
from typing import Any

from salience.models.filters import LOGICAL_OPERATORS
from salience.storage.namespace import NAMESPACE_RANGE_NO_INDEX_SQL, NAMESPACE_RANGE_SQL
from salience.storage.query_builder import MemoryFilter, compile_filter
from salience.storage.sqlite.migrations import build_count_key_sql
from salience.storage.table import RowFilter, Table

_COUNTED_COLUMNS = {"type", "role", "mined", "agent", "branch", "embedded"}
# The counts, with the columns of `memories` that a filter reads.
_COUNTS_SQL = """(SELECT type, role, has_commit, used AS access_count, 0 AS retrieve_count, shared,
    nullif(agent, '') AS agent, nullif(branch, '') AS branch, embedded, row_count
    FROM row_counts WHERE base = :base)"""
_UNREACHABLE_ROWS_SQL = "anchor IN (SELECT value FROM json_each(:hidden))"
_INACTIVE_ROWS_SQL = (
    "id IN (SELECT memory_id FROM events WHERE base = :base)",
    "expires_at <= :now",
)


def is_counted(memory_filter: MemoryFilter) -> bool:
    """Return whether `count_by_expression` supports `memory_filter`."""
    return memory_filter.as_of is None and all(
        (column in _COUNTED_COLUMNS and operator not in LOGICAL_OPERATORS)
        or (column, operator, value) == ("uses", "eq", 0)
        for column, operator, value, _ in memory_filter.conditions
    )


def count_by_expression(
    table: Table, memory_filter: MemoryFilter, now: datetime, expression_sql: str
) -> Counter[Any]:
    """Count the matches of `memory_filter` by `expression_sql`, which reads counted columns."""
    filter_sql = compile_filter(_include_inactive(memory_filter), table.dialect)
    sql = f"""SELECT {expression_sql}, sum(row_count) FROM {_COUNTS_SQL}
        WHERE {filter_sql.predicate} GROUP BY 1"""
    counts = Counter[Any](dict(table.execute(sql, **filter_sql.params)))
    return counts - count_inactive(table, memory_filter, now, expression_sql)


def count_inactive(
    table: Table, memory_filter: MemoryFilter, now: datetime, expression_sql: str
) -> Counter[Any]:
    """Count, by `expression_sql`, what `memory_filter` excludes as not live or as unreachable."""
    predicates = _UNREACHABLE_ROWS_SQL, *(_INACTIVE_ROWS_SQL if memory_filter.live else ())
    seqs_sql = " UNION ALL ".join(
        f"SELECT seq FROM memories WHERE {predicate} AND {NAMESPACE_RANGE_NO_INDEX_SQL}"
        for predicate in predicates
    )
    candidates = RowFilter(
        f"seq IN ({seqs_sql})", {"hidden": json.dumps(list(memory_filter.hidden))}
    )
    counts = table.count_rows(_include_inactive(memory_filter), now, expression_sql, candidates)
    return counts and counts - table.count_rows(memory_filter, now, expression_sql, candidates)


def are_counts_consistent(table: Table) -> bool:
    """Return whether the counts of `table` agree with its rows."""
    key_sql = build_count_key_sql("memories")
    expected = table.execute(
        f"""SELECT {key_sql}, count(*) FROM memories WHERE {NAMESPACE_RANGE_SQL}
        GROUP BY {key_sql}"""
    )
    return set(expected) == set(table.execute("SELECT * FROM row_counts WHERE base = :base"))


def _include_inactive(memory_filter: MemoryFilter) -> MemoryFilter:
    return memory_filter._replace(live=False, hidden=frozenset())
