"""Listing and counting a large namespace from an SQL index, without a full table scan.

The index `memories_tier` groups rows by every input of the quality score except age. Within a
tier, the best rows are therefore the newest, and rows of equal age in days sort by importance. A
row that may be retired, expired, edited, private or unreachable is in an irregular tier, whose
rows are filtered individually. All other rows are live for every agent, except for unreachable
commits in the raw tier.
"""

import json
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

from salience.models.memory import RAW_TYPES, Memory
from salience.models.scoring import RECENCY_DAYS
from salience.storage.namespace import NAMESPACE_RANGE_SQL
from salience.storage.query_builder import (
    MINED_SQL,
    MemoryFilter,
    build_period_expression,
    compile_filter,
)
from salience.storage.sqlite import row_counts
from salience.storage.sqlite.migrations import MINED_FINDING_SQL, TIER_SQL
from salience.storage.table import RowFilter, Table
from salience.utils.datetimes import DAY_MICROS, to_micros

# Positive tiers hold the regular rows that do not have a raw type.
_RAW_TIER = -1
_IRREGULAR_RAW_TIER = -2
_IRREGULAR_TIER = 0

_INDEXED_ROWS_SQL = "memories INDEXED BY memories_tier WHERE seq >> 40 = :base >> 40"
_FROM_TIER_SQL = f"FROM {_INDEXED_ROWS_SQL} AND {TIER_SQL} = :tier"
_MINED_FINDINGS_SQL = f"""SELECT seq FROM memories INDEXED BY memories_mined
    WHERE seq >> 40 = :base >> 40 AND {MINED_FINDING_SQL}"""
_COMMITS_SQL = f"SELECT seq FROM memories WHERE type = 'commit' AND {NAMESPACE_RANGE_SQL}"

_MIN_INDEXED_SLOTS = 2000  # a scan of fewer takes under a millisecond
_MAX_SORTED_TIES = 2000  # more are read in order, from the index `memories_importance`
# Conditions that have the same result for all rows of a regular tier.
_TIER_CONSTANT_CONDITIONS = {
    ("mined", "eq", 0),
    ("mined", "eq", 1),
    *(("type", "ne", name) for name in (*RAW_TYPES, "checkpoint")),
}
_MAX_TIMESTAMP = 1 << 62


def build_irregular_rows_sql(memory_filter: MemoryFilter) -> str:
    """Return the FROM and WHERE text for the irregular rows that `memory_filter` can match."""
    if memory_filter.raw:
        return f"{_INDEXED_ROWS_SQL} AND {TIER_SQL} IN ({_IRREGULAR_RAW_TIER}, {_IRREGULAR_TIER})"
    return f"{_INDEXED_ROWS_SQL} AND {TIER_SQL} = {_IRREGULAR_TIER}"


class TieredTable(Table):
    """A `Table` that returns the same results, using the tier index where possible."""

    def build_row_filter(
        self, memory_filter: MemoryFilter, max_rows: int | None = None
    ) -> RowFilter:
        conditions = [condition[:3] for condition in memory_filter.conditions]
        if ("mined", "eq", 1) in conditions:
            for condition in conditions:
                match condition:
                    case "type", "eq", name if name != "commit":
                        where = f"seq IN ({_MINED_FINDINGS_SQL} AND type = :type)"
                        return RowFilter(where, {"type": name})
                    case "type", "ne", "commit":
                        return RowFilter(f"seq IN ({_MINED_FINDINGS_SQL})", {})
            if len(conditions) == 1 and memory_filter.raw:
                return RowFilter(f"seq IN ({_MINED_FINDINGS_SQL} UNION ALL {_COMMITS_SQL})", {})
        return super().build_row_filter(memory_filter, max_rows)

    def select(
        self,
        memory_filter: MemoryFilter,
        now: datetime,
        sort: str = "oldest",
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Memory]:
        is_unused_filter = [c[:3] for c in memory_filter.conditions] == [("uses", "eq", 0)]
        if (
            limit
            and sort == "oldest"
            and is_unused_filter
            and self._can_use_row_counts(memory_filter)
        ):
            return self._select_oldest(memory_filter, now, limit, offset)
        # Rows of raw types share one tier, regardless of their quality.
        is_index_order = sort == "newest" or (sort == "quality" and not memory_filter.raw)
        if not limit or not is_index_order or not self._can_use_tier_index(memory_filter):
            return super().select(memory_filter, now, sort, limit, offset)
        seqs = [
            seq
            for tier in self._list_regular_tiers(memory_filter)
            for (seq,) in self._select_tier_candidates(tier, limit + offset, to_micros(now), sort)
        ]
        irregular_sql = f"SELECT seq FROM {build_irregular_rows_sql(memory_filter)}"
        where = f"seq IN (SELECT value FROM json_each(:seqs) UNION ALL {irregular_sql})"
        row_filter = RowFilter(where, {"seqs": str(seqs)})
        return self._select(row_filter, memory_filter, now, sort, limit, offset)

    def count(self, memory_filter: MemoryFilter, now: datetime) -> int:
        if not self._can_use_row_counts(memory_filter):
            return super().count(memory_filter, now)
        return self.count_with_mined(memory_filter, now)[0]

    def count_with_mined(self, memory_filter: MemoryFilter, now: datetime) -> tuple[int, int]:
        if not self._can_use_row_counts(memory_filter):
            return super().count_with_mined(memory_filter, now)
        counts = row_counts.count_by_expression(self, memory_filter, now, MINED_SQL)
        return counts.total(), counts[1]

    def count_by_type(self, memory_filter: MemoryFilter, now: datetime) -> dict[str, int]:
        if not self._can_use_row_counts(memory_filter):
            return super().count_by_type(memory_filter, now)
        return row_counts.count_by_expression(self, memory_filter, now, "type")

    def count_by_quality(self, memory_filter: MemoryFilter, now: datetime) -> Counter[int]:
        if memory_filter.raw or not self._can_use_tier_index(memory_filter):
            return super().count_by_quality(memory_filter, now)
        irregular_rows = RowFilter(
            f"seq IN (SELECT seq FROM {build_irregular_rows_sql(memory_filter)})", {}
        )
        counts = self.count_rows(memory_filter, now, "{quality}", irregular_rows)
        boundaries = [to_micros(now) - days * DAY_MICROS + 1 for days in range(RECENCY_DAYS, 0, -1)]
        for tier in self._list_regular_tiers(memory_filter):
            # All rows of a tier with the same age in days have the same score.
            for row_count, seq in self._count_tier_by_period(tier, boundaries):
                sample = self.build_seq_filter([seq] if row_count else [])
                for quality in self.count_rows(memory_filter, now, "{quality}", sample):
                    counts[quality] += row_count
        return counts

    def count_by_period(
        self, memory_filter: MemoryFilter, now: datetime, boundaries: Sequence[int]
    ) -> Counter[int]:
        if not self._is_whole_namespace(memory_filter):
            return super().count_by_period(memory_filter, now, boundaries)
        counts = Counter[int]()
        for tier in self._list_tiers():
            for index, (row_count, _) in enumerate(self._count_tier_by_period(tier, boundaries)):
                counts[index] += row_count
        period_sql = build_period_expression(boundaries)
        return counts - row_counts.count_inactive(self, memory_filter, now, period_sql)

    def get_creation_time_range(
        self, memory_filter: MemoryFilter, now: datetime
    ) -> tuple[int, int] | None:
        if not self._is_whole_namespace(memory_filter):
            return super().get_creation_time_range(memory_filter, now)
        times = [
            created_at
            for tier in self._list_tiers()
            for direction in ("ASC", "DESC")
            for created_at in self._select_tier_times(memory_filter, now, tier, direction, 1)
        ]
        return (min(times), max(times)) if times else None

    def _can_use_row_counts(self, memory_filter: MemoryFilter) -> bool:
        return self.state.size >= _MIN_INDEXED_SLOTS and row_counts.is_counted(memory_filter)

    def _is_whole_namespace(self, memory_filter: MemoryFilter) -> bool:
        """Return whether `memory_filter` excludes only rows that are not live or not reachable."""
        is_unrestricted = memory_filter._replace(hidden=frozenset(), live=True) == MemoryFilter()
        return is_unrestricted and self.state.size >= _MIN_INDEXED_SLOTS

    def _count_tier_by_period(self, tier: int, boundaries: Sequence[int]) -> list[tuple[int, int]]:
        """Return the row count and one `seq` of `tier` before, between and after `boundaries`."""
        rows_sql = f"{_FROM_TIER_SQL} AND created_at >= value ->> 0 AND created_at < value ->> 1"
        return self.execute(
            f"""SELECT (SELECT count(*) {rows_sql}), (SELECT seq {rows_sql} LIMIT 1)
            FROM json_each(:periods)""",
            tier=tier,
            periods=json.dumps(list(pairwise([-_MAX_TIMESTAMP, *boundaries, _MAX_TIMESTAMP]))),
        )

    def _select_tier_times(
        self, memory_filter: MemoryFilter, now: datetime, tier: int, direction: str, count: int
    ) -> list[int]:
        """Return the first `count` creation times in `direction` of the matches in `tier`."""
        filter_sql = compile_filter(memory_filter, self.dialect)
        sql = f"""SELECT created_at {_FROM_TIER_SQL} AND {filter_sql.predicate}
            ORDER BY created_at {direction} LIMIT {count:d}"""
        rows = self.execute(sql, tier=tier, now=to_micros(now), **filter_sql.params)
        return [created_at for (created_at,) in rows]

    def _select_oldest(
        self, memory_filter: MemoryFilter, now: datetime, limit: int, offset: int
    ) -> list[Memory]:
        """Return a page of the oldest matches, reading each tier only until it has enough."""
        tiers = [tier for tier in self._list_tiers() if memory_filter.raw or tier >= 0]
        count = limit + offset
        times = sorted(
            created_at
            for tier in tiers
            for created_at in self._select_tier_times(memory_filter, now, tier, "ASC", count)
        )
        if not times:
            return []
        where = f"""seq IN (SELECT seq FROM {_INDEXED_ROWS_SQL}
            AND {TIER_SQL} IN (SELECT value FROM json_each(:tiers)) AND created_at <= :until)"""
        row_filter = RowFilter(where, {"tiers": str(tiers), "until": times[:count][-1]})
        return self._select(row_filter, memory_filter, now, "oldest", limit, offset)

    def _can_use_tier_index(self, memory_filter: MemoryFilter) -> bool:
        conditions = {condition[:3] for condition in memory_filter.conditions}
        if self.state.size < _MIN_INDEXED_SLOTS or memory_filter.as_of is not None:
            return False
        if not conditions <= _TIER_CONSTANT_CONDITIONS:
            return False
        if memory_filter.raw and (conditions or memory_filter.hidden):
            return False
        sql = f"SELECT 1 FROM {build_irregular_rows_sql(memory_filter)} LIMIT 1 OFFSET :max_rows"
        return not self.execute(sql, max_rows=self.state.size // 3)

    def _list_regular_tiers(self, memory_filter: MemoryFilter) -> list[int]:
        """Return the non-empty regular tiers that `memory_filter` can match."""
        return [
            tier
            for tier in self._list_tiers()
            if tier > 0 or (tier == _RAW_TIER and memory_filter.raw)
        ]

    def _list_tiers(self) -> list[int]:
        """Return the non-empty tiers, in ascending order."""
        next_tier_sql = f"""SELECT {TIER_SQL} FROM {_INDEXED_ROWS_SQL} AND {TIER_SQL} > :tier
            ORDER BY 1 LIMIT 1"""
        tiers = [_IRREGULAR_RAW_TIER - 1]
        while rows := self.execute(next_tier_sql, tier=tiers[-1]):
            tiers.append(rows[0][0])
        return tiers[1:]

    def _select_tier_candidates(
        self, tier: int, count: int, now: int, sort: str
    ) -> list[tuple[int]]:
        """Return the `seq` of a superset of the first `count` rows of `tier` in `sort` order."""
        boundary_rows = self.execute(
            f"""SELECT created_at {_FROM_TIER_SQL}
            ORDER BY created_at DESC LIMIT 1 OFFSET :count - 1""",
            tier=tier,
            count=count,
        )
        if not boundary_rows:
            return self.execute(f"SELECT seq {_FROM_TIER_SQL}", tier=tier)
        [(boundary,)] = boundary_rows
        since = boundary
        until = boundary
        order = "created_at DESC, seq DESC"
        if sort == "quality":  # all rows with the boundary row's age in days tie with it
            days = max(0, min((now - boundary) // DAY_MICROS, RECENCY_DAYS))
            since = now - (days + 1) * DAY_MICROS + 1 if days < RECENCY_DAYS else -_MAX_TIMESTAMP
            until = now - days * DAY_MICROS if days else _MAX_TIMESTAMP
            order = f"importance DESC, {order}"
        params = {"tier": tier, "since": since, "until": until}
        ties_sql = f"{_FROM_TIER_SQL} AND created_at BETWEEN :since AND :until"
        has_many_ties_sql = f"SELECT 1 {ties_sql} LIMIT 1 OFFSET {_MAX_SORTED_TIES}"
        if sort == "quality" and self.execute(has_many_ties_sql, **params):
            ties_sql = ties_sql.replace("memories_tier", "memories_importance")
            ties_sql += f" AND {TIER_SQL} > 0"
        return self.execute(
            f"""SELECT seq {_FROM_TIER_SQL} AND created_at > :until
            UNION ALL SELECT * FROM (SELECT seq {ties_sql} ORDER BY {order} LIMIT :count)""",
            count=count,
            **params,
        )
