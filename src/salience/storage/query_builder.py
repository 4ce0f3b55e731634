"""`MemoryFilter`, and its compilation to WHERE and ORDER BY clauses.

This is the only definition of "visible" and of "live". Every read uses it.
"""

import json
import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from salience.models.filters import LOGICAL_OPERATORS, Condition
from salience.models.memory import RAW_TYPES, STATUS_BY_EVENT_KIND
from salience.models.scoring import (
    MAX_QUALITY,
    RECENCY_DAYS,
    REVERSED_POINTS,
    compute_recency_points,
    compute_static_points,
)
from salience.storage.dialect import COMPARISON_OPERATORS, Dialect
from salience.utils.datetimes import DAY_MICROS

SORT_COLUMNS_SQL = """seq, id, has_events, has_commit, role, retrieve_count, access_count,
    created_at, edited_at, importance"""
"""The columns that any sort order reads."""
MINED_SQL = "CASE role WHEN 'system' THEN has_commit ELSE 0 END"
"""1 for a memory that was mined from a commit, and otherwise 0."""

# An edit moves a memory to a new row, and its first version keeps the original one.
_ORIGINAL_SEQ_SQL = """CASE WHEN edited_at IS NULL THEN seq ELSE coalesce((
    SELECT min(version.seq) FROM events JOIN memories AS version ON version.id = events.memory_id
    WHERE events.base = :base AND successor_id = memories.id AND reason = 'edited'
        AND +version.seq >= :base AND +version.seq < :end), seq) END"""
_USE_COUNT_SQL = "access_count + retrieve_count"


class MemoryFilter(NamedTuple):
    """A subset of the memories of a namespace."""

    agent: str | None = None
    """Include only this agent's memories and shared memories."""
    hidden: frozenset[str] = frozenset()
    """Unreachable commits. Memories and events that are anchored to them are ignored."""
    conditions: tuple[Condition, ...] = ()
    as_of: int | None = None
    """If set, ignore memories and events that are later than the query's `now`."""
    live: bool = True
    """Exclude expired memories and, unless a condition selects a status, inactive ones."""
    raw: bool = True
    """Include `RAW_TYPES` even if no condition selects a type or a session."""

    def where(self, column: str, operator: str, value: Any) -> MemoryFilter:
        """Return a copy with one more condition, which compares `column` with `value`."""
        return self._replace(conditions=(*self.conditions, Condition(column, operator, value)))

    def without_types(self, *types: str) -> MemoryFilter:
        """Return a copy that excludes `types`, even if another condition selects one."""
        excluded = (Condition("type", "ne", name) for name in types)
        raw = self.raw and not set(RAW_TYPES).issubset(types)
        return self._replace(conditions=(*self.conditions, *excluded), raw=raw)


class FilterSql:
    """The SQL of a `MemoryFilter` over `memories`. It uses `params`, `:now` and `:base`."""

    def __init__(self, memory_filter: MemoryFilter, dialect: Dialect) -> None:
        self.params: dict[str, Any] = {}
        self._filter = memory_filter
        self._dialect = dialect
        self._reachable_sql = "TRUE"
        if memory_filter.hidden:
            hidden_sql = self._bind_array(tuple(memory_filter.hidden))
            self._reachable_sql = f"(anchor IS NULL OR anchor NOT IN ({hidden_sql}))"
        self.status = self._build_status_expression()
        self.predicate = " AND ".join(self._build_predicates())

    def build_order_by(self, sort: str) -> str:
        """Return the ORDER BY terms for `sort`: one of `SORT_ORDERS`, or "written"."""
        seq_sql = _ORIGINAL_SEQ_SQL if self._has_positive_condition("session") else "seq"
        newest_sql = f"created_at DESC, {seq_sql} DESC"
        if sort == "quality":
            return f"{self.build_quality_expression()} DESC, importance DESC, {newest_sql}"
        return {
            "newest": newest_sql,
            "oldest": f"created_at, {seq_sql}",
            "written": "seq",
            "importance": f"importance DESC, {newest_sql}",
            "uses": f"{_USE_COUNT_SQL} DESC, {newest_sql}",
        }[sort]

    def build_quality_expression(self) -> str:
        """Return a SQL expression for the quality score."""
        points_sql = _build_points_expression()
        if self._is_active_only():
            return points_sql
        penalty_sql = f"CASE {self.status} WHEN 'reversed' THEN {REVERSED_POINTS} ELSE 0 END"
        total_sql = f"{points_sql} + {penalty_sql}"
        return f"CASE WHEN {total_sql} < 0 THEN 0 ELSE {total_sql} END"

    def _is_active_only(self) -> bool:
        return self._filter.live and not self._has_positive_condition("status")

    def _has_positive_condition(self, *columns: str) -> bool:
        return any(
            condition.column in columns and condition.operator not in ("ne", "distinct")
            for condition in self._filter.conditions
        )

    def _build_status_expression(self) -> str:
        cases_sql = " ".join(
            f"WHEN '{kind}' THEN '{status}'" for kind, status in STATUS_BY_EVENT_KIND.items()
        )
        as_of_sql = "TRUE" if self._filter.as_of is None else "happened_at <= :now"
        return f"""CASE WHEN has_events = 0 THEN 'active' ELSE coalesce((
            SELECT CASE kind {cases_sql} END FROM events
            WHERE base = :base AND memory_id = memories.id AND {self._reachable_sql} AND {as_of_sql}
            ORDER BY happened_at DESC, position DESC LIMIT 1), 'active') END"""

    def _build_predicates(self) -> list[str]:
        memory_filter = self._filter
        predicates = [*map(self._compile_condition, memory_filter.conditions), self._reachable_sql]
        if memory_filter.agent is not None:
            predicates.append(f"(shared = 1 OR agent = {self._bind_value(memory_filter.agent)})")
        if memory_filter.as_of is not None:
            predicates.append("coalesce(edited_at, created_at) <= :now")
        if not memory_filter.raw and not self._has_positive_condition("type", "session"):
            predicates += [f"type <> '{raw_type}'" for raw_type in RAW_TYPES]
        if memory_filter.live:
            predicates.append("(expires_at IS NULL OR expires_at > :now)")
        if self._is_active_only():
            predicates.append(f"(has_events = 0 OR {self.status} = 'active')")
        return predicates

    def _compile_condition(self, condition: Condition) -> str:
        column, operator, value, path = condition
        if operator in LOGICAL_OPERATORS:
            separator = " AND " if operator == "and" else " OR "
            operands_sql = separator.join(map(self._compile_condition, value))
            return f"NOT ({operands_sql})" if operator == "not" else f"({operands_sql})"
        if path is not None:
            keys = [self._bind_value(key) for key in path]
            param = self._bind_value(value)
            return f"({self._dialect.build_json_predicate(column, keys, operator, param)})"
        if column == "files" and operator == "in":
            return self._compile_files_condition(value)
        if column == "pinned":
            return f"pinned = {int(value)}"  # a literal, so that the partial index applies
        if operator == "distinct":  # unlike `ne`, it holds for NULL
            return f"{column} IS DISTINCT FROM {self._bind_value(value)}"
        if operator == "contains":
            return self._compile_contains_condition(column, value)
        computed_columns = {"status": self.status, "mined": MINED_SQL, "uses": _USE_COUNT_SQL}
        column_sql = computed_columns.get(column, column)
        if operator != "in":
            return f"{column_sql} {COMPARISON_OPERATORS[operator]} {self._bind_value(value)}"
        if len(value) == 1:
            return f"{column_sql} = {self._bind_value(value[0])}"
        return f"{column_sql} IN ({self._bind_array(value)})"

    def _compile_contains_condition(self, column: str, text: str) -> str:
        """Match `text` as given and in lower, upper and title case: SQLite folds only ASCII."""
        text = re.sub(r"[\\%_]", r"\\\g<0>", text)
        variants = text, text.lower(), text.upper(), text.title()
        ascii_folded = {variant.encode().lower().decode() for variant in variants}
        patterns = [self._bind_value(f"%{variant}%") for variant in sorted(ascii_folded)]
        like_operator = self._dialect.like_operator
        predicates = (f"{column} {like_operator} {pattern} ESCAPE '\\'" for pattern in patterns)
        return f"({' OR '.join(predicates)})"

    def _compile_files_condition(self, paths: tuple[str, ...]) -> str:
        """Match a cited file that equals one of `paths` or is in a directory of that name."""
        paths_sql = self._bind_array(tuple(path.rstrip("/") for path in paths))
        cited_sql = self._dialect.build_array_select("memories.files", str)
        return f"""files IS NOT NULL AND EXISTS (
            SELECT 1 FROM ({cited_sql}) AS cited, ({paths_sql}) AS path
            WHERE substr(cited.value || '/', 1, length(path.value) + 1) = path.value || '/')"""

    def _bind_array(self, values: tuple[str, ...]) -> str:
        return self._dialect.build_array_select(self._bind_value(json.dumps(values)), str)

    def _bind_value(self, value: Any) -> str:
        name = f"p{len(self.params)}"
        self.params[name] = value
        return f":{name}"


compile_filter = lru_cache(maxsize=256)(FilterSql)


def build_period_expression(boundaries: Sequence[int]) -> str:
    """Return SQL for the number of the ascending `boundaries` that are at most `created_at`."""
    return _build_step_expression(
        lambda index: index,
        lambda index: f"created_at < {boundaries[index - 1]:d}",
        range(len(boundaries) + 1),
    )


@cache
def _build_points_expression() -> str:
    """Tabulate the Python quality formula as SQL, so that the formula is defined only once."""
    commit_points, manual_points, _ = compute_static_points(True, True, 0)
    retrieval_sql = _build_step_expression(
        lambda count: compute_static_points(False, False, count)[2],
        lambda count: f"retrieve_count < {count}",
        range(MAX_QUALITY),
    )
    recency_sql = _build_step_expression(
        compute_recency_points,
        lambda days: f"created_at > :now - {days * DAY_MICROS}",
        range(RECENCY_DAYS + 1),
    )
    return (
        f"(has_commit * {commit_points} + CASE role WHEN 'user' THEN {manual_points} ELSE 0 END"
        f" + {retrieval_sql} + {recency_sql})"
    )


def _build_step_expression(
    function: Callable[[int], int], build_less_than: Callable[[int], str], domain: range
) -> str:
    """Return the monotonic step `function` over `domain` as a binary search of CASE expressions.

    `build_less_than(x)` is the SQL predicate that the function's argument is less than `x`.
    """
    if function(domain[0]) == function(domain[-1]):
        return str(function(domain[0]))
    breakpoints = [x for x in domain[1:] if function(x) != function(x - 1)]
    pivot = breakpoints[len(breakpoints) // 2]
    low_sql = _build_step_expression(function, build_less_than, range(domain.start, pivot))
    high_sql = _build_step_expression(function, build_less_than, range(pivot, domain.stop))
    return f"CASE WHEN {build_less_than(pivot)} THEN {low_sql} ELSE {high_sql} END"
