"""Cached filter results as slot masks, updated by evaluating only the rows that changed."""

import json
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from salience.models.filters import Condition
from salience.storage.index import Array, TimestampRange
from salience.storage.namespace import NAMESPACE_RANGE_NO_INDEX_SQL
from salience.storage.query_builder import MemoryFilter, compile_filter
from salience.storage.sqlite.arrays import ensure_capacity, select_int_arrays
from salience.storage.sqlite.loaded_index import CHANGED_ROWS_SQL, LoadedIndex
from salience.storage.sqlite.quality_index import build_irregular_rows_sql
from salience.storage.table import Table

_MAX_CACHED_FILTERS = 16
_NEW_ROWS_SQL = "memories WHERE seq >= :base + :old_size AND seq < :end"
# The clock can move in either direction between two searches.
_EXPIRY_CROSSED_ROWS_SQL = f"""memories WHERE expires_at > min(:old_now, :now)
    AND expires_at <= max(:old_now, :now) AND {NAMESPACE_RANGE_NO_INDEX_SQL}"""
_UNREACHABLE_ROWS_SQL = f"""memories WHERE anchor IN (SELECT value FROM json_each(:hidden))
    AND {NAMESPACE_RANGE_NO_INDEX_SQL}"""


class SlotSet:
    """The slots at which `mask` is true."""

    def __init__(self, mask: Array) -> None:
        self.mask = mask
        self.size = int(np.count_nonzero(mask))
        self.is_full = self.size == len(mask)

    @cached_property
    def slots(self) -> Array:
        return self.mask.nonzero()[0]

    def filter_by_time(self, time_range: TimestampRange, created_at: Array) -> SlotSet:
        """Return the slots whose timestamp in `created_at` is within `time_range`."""
        since, until = time_range
        created_at = created_at[: len(self.mask)]
        return SlotSet(self.mask & (created_at >= since) & (created_at <= until))


class FilterCache:
    """An LRU cache of the slots of one `LoadedIndex` that match each filter."""

    def __init__(self) -> None:
        self._masks: dict[MemoryFilter, _FilterMask] = {}

    def get_matches(
        self, table: Table, index: LoadedIndex, memory_filter: MemoryFilter, now: int
    ) -> SlotSet:
        """Return the slots of `index` whose rows in `table` match `memory_filter` at `now`."""
        memory_filter, time_range = _split_time_range(memory_filter)
        mask = self._masks.pop(memory_filter, None) or _FilterMask(memory_filter)
        if len(self._masks) >= _MAX_CACHED_FILTERS:
            del self._masks[next(iter(self._masks))]  # least recently used
        self._masks[memory_filter] = mask
        matches = mask.get_matches(table, index, now)
        return matches.filter_by_time(time_range, index.created_at) if time_range else matches

    def remove_slots(self, slots: Array) -> None:
        """Remove the deleted `slots` from every cached result."""
        for mask in self._masks.values():
            mask.remove_slots(slots)


class _MaskUpdate(NamedTuple):
    """A query for the rows of `from_sql` for which the filter's result is `is_match`."""

    from_sql: str
    is_match: bool
    params: Mapping[str, Any]


class _FilterMask:
    """The slots that matched `memory_filter` when it was last used."""

    def __init__(self, memory_filter: MemoryFilter) -> None:
        self._filter = memory_filter
        self._size = 0
        self._version = 0
        self._now = 0
        self._mask = np.zeros(0, np.bool_)
        self._matches: SlotSet | None = None

    def remove_slots(self, slots: Array) -> None:
        self._mask[slots[slots < self._size]] = False
        self._matches = None

    def get_matches(self, table: Table, index: LoadedIndex, now: int) -> SlotSet:
        """Evaluate the filter on the rows whose result may have changed, and return all matches."""
        updates = self._add_new_slots(table, index) if self._size < index.size else []
        if self._size and self._version < index.row_change_version:
            updates += _build_reevaluation(CHANGED_ROWS_SQL)
        if self._size and self._now != now and index.has_expiring:
            updates += _build_reevaluation(_EXPIRY_CROSSED_ROWS_SQL)
        for update in updates:
            slots = index.expand_to_passages(self._select_slots(table, update, now))
            if len(slots) and (self._mask[slots] != update.is_match).any():
                self._mask[slots] = update.is_match
                self._matches = None
        self._size = index.size
        self._version = table.state.version
        self._now = now
        if self._matches is None:
            self._matches = SlotSet(self._mask[: self._size])
        return self._matches

    def _add_new_slots(self, table: Table, index: LoadedIndex) -> list[_MaskUpdate]:
        """Give the new slots their more common value, and return queries for the exceptions."""
        memory_filter = self._filter
        self._mask = ensure_capacity(self._mask, index.size)
        self._matches = None
        if memory_filter.conditions or not memory_filter.raw:
            if self._size:
                return [_MaskUpdate(_NEW_ROWS_SQL, True, {})]
            where, params = table.build_row_filter(memory_filter)
            return [_MaskUpdate(f"memories WHERE {where}", True, params)]
        new_slots = slice(self._size, index.size)
        self._mask[new_slots] = index.slots["passage_count"][new_slots]
        if self._size:
            return [_MaskUpdate(_NEW_ROWS_SQL, False, {})]
        hidden = json.dumps(list(memory_filter.hidden))
        return [
            _MaskUpdate(build_irregular_rows_sql(memory_filter), False, {}),
            _MaskUpdate(_UNREACHABLE_ROWS_SQL, False, {"hidden": hidden}),
        ]

    def _select_slots(self, table: Table, update: _MaskUpdate, now: int) -> Array:
        sql = compile_filter(self._filter, table.dialect)
        predicate = sql.predicate if update.is_match else f"({sql.predicate}) IS NOT TRUE"
        [slots] = select_int_arrays(
            table,
            ["seq - :base"],
            f"{update.from_sql} AND {predicate}",
            now=now,
            old_now=self._now,
            since_version=self._version,
            old_size=self._size,
            **sql.params,
            **update.params,
        )
        return slots


def _build_reevaluation(from_sql: str) -> list[_MaskUpdate]:
    return [_MaskUpdate(from_sql, True, {}), _MaskUpdate(from_sql, False, {})]


def _split_time_range(memory_filter: MemoryFilter) -> tuple[MemoryFilter, TimestampRange | None]:
    """Return `memory_filter` without its `created_at` bounds, and those bounds as a range.

    The bounds often change with the clock, so they are kept out of the cache key.
    """
    since = -math.inf
    until = math.inf if memory_filter.as_of is None else memory_filter.as_of
    other_conditions = []
    for condition in memory_filter.conditions:
        match condition:
            case Condition("created_at", "gte", timestamp):
                since = max(since, timestamp)
            case Condition("created_at", "lte", timestamp):
                until = min(until, timestamp)
            case _:
                other_conditions.append(condition)
    if (since, until) == (-math.inf, math.inf):
        return memory_filter, None
    return memory_filter._replace(conditions=tuple(other_conditions)), (since / 1e6, until / 1e6)
