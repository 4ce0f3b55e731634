"""Counts, warnings and paginated lists for the dashboard. No read here counts as usage."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta
from typing import Unpack

import numpy as np

from salience.core import review
from salience.core.local_scope import count_merged, list_scopes, select_merged
from salience.core.lookup import get_by_ids
from salience.core.scope import Scope
from salience.models.analytics import (
    PAGE_SIZE,
    QUALITY_BIN_WIDTH,
    STALENESS_CHECK_LIMIT,
    ActivityPeriod,
    MemoryCounts,
    MemoryWarnings,
    Page,
    SessionSummary,
    StatusChange,
)
from salience.models.filters import SORT_ORDERS, Condition, Filters
from salience.models.link import KEPT_KIND
from salience.models.memory import Memory
from salience.models.scoring import MAX_QUALITY
from salience.storage.analytics_queries import (
    select_latest_memories,
    select_session_summaries,
)
from salience.utils.datetimes import from_micros, parse_datetime, to_micros, to_time_zone
from salience.utils.validation import validate_choice, validate_int, validate_name

_MAX_SEARCH_WORDS = 32
_QUALITY_BIN_COUNT = MAX_QUALITY // QUALITY_BIN_WIDTH
_MIN_ACTIVITY_DAYS = 14
_MAX_PERIODS = 72
# The length of each period, as a NumPy datetime unit and a multiple of it. Shortest first.
_PERIOD_LENGTHS = {
    "day": ("D", 1),
    "week": ("D", 7),
    "month": ("M", 1),
    "quarter": ("M", 3),
    "year": ("Y", 1),
}


class Analytics:
    """Aggregate queries and the review list of a namespace. Get one from `Store.analytics`."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def get_overview(self) -> tuple[MemoryCounts, MemoryWarnings]:
        """Return the results of `count_memories` and `find_warnings`."""
        # They run concurrently: the first waits on the database, and the second runs Python code.
        with ThreadPoolExecutor(1) as pool:
            counts_future = pool.submit(self.count_memories)
            warnings = self.find_warnings()
            return counts_future.result(), warnings

    def count_memories(self) -> MemoryCounts:
        """Count the live memories by type, quality and creation date."""
        self._scope.usage.flush()
        live, now, _ = self._scope.get_view()
        not_raw = live._replace(raw=False)
        with self._scope.read() as table:
            time_range = table.get_creation_time_range(live, now)
            if time_range is None:
                return MemoryCounts({}, [0] * _QUALITY_BIN_COUNT, 0, "day", [])
            type_counts = sorted(
                table.count_by_type(live, now).items(), key=lambda item: (-item[1], item[0])
            )
            histogram = [0] * _QUALITY_BIN_COUNT
            for quality, count in table.count_by_quality(not_raw, now).items():
                histogram[min(quality // QUALITY_BIN_WIDTH, _QUALITY_BIN_COUNT - 1)] += count
            unused_count = table.count(not_raw.where("uses", "eq", 0), now)
            period_name, periods = _choose_periods(*time_range, now)
            boundaries = [
                to_micros(parse_datetime(day, "day", now.tzinfo)) for day, _ in periods[1:]
            ]
            total_counts = table.count_by_period(live, now, boundaries)
            mined_counts = table.count_by_period(live.where("mined", "eq", 1), now, boundaries)
        activity = [
            ActivityPeriod(*days, total_counts[index] - mined_counts[index], mined_counts[index])
            for index, days in enumerate(periods)
        ]
        return MemoryCounts(dict(type_counts), histogram, unused_count, period_name, activity)

    def find_warnings(self) -> MemoryWarnings:
        """Return the unsettled links, and the latest written memories that cite deleted code."""
        links, is_complete = review.list_open_links(self._scope)
        self._scope.usage.flush()
        view = self._scope.get_view(raw=False)
        not_mined = view.filter.where("mined", "eq", 0)
        with self._scope.read() as table:
            slots = range(table.state.size)
            latest = select_latest_memories(
                table, not_mined, view.now, STALENESS_CHECK_LIMIT, slots
            )
            kept = table.get_records(KEPT_KIND)
            kept_unused = get_by_ids(table, view.filter.where("uses", "eq", 0), view.now, kept)
        stale = [
            memory
            for memory in self._scope.annotate_memories(list(latest.values()))
            if not set(memory.stale) <= set(kept.get(memory.id, ()))
        ]
        return MemoryWarnings(links, stale, len(kept_unused), is_complete)

    def check_backlog(self, limit: int) -> None:
        """Search up to `limit` of the memories that `find_warnings` has not yet checked."""
        review.check_backlog(self._scope, validate_int(limit, "limit", 1))

    def keep_memory(self, id: str) -> Memory:
        """Stop listing the memory `id` for review as unused, or for today's stale citations."""
        return review.keep_memory(self._scope, id)

    def list_types(self) -> list[str]:
        """Return the type of every memory, live or not, in alphabetical order."""
        view = self._scope.get_view(live=False)
        with self._scope.read() as table:
            return sorted(table.count_by_type(view.filter, view.now))

    def list_memories(
        self,
        search: str = "",
        *,
        page: int = 1,
        sort: str = "quality",
        all: bool = False,
        unused: bool = False,
        unreviewed: bool = False,
        **filters: Unpack[Filters],
    ) -> Page[Memory]:
        """Return one `page` of the result of `Store.query` for `sort`, `all` and `filters`.

        Each word of `search` must be a substring of the content. `unused` keeps only the memories
        that were never recalled or served, and `unreviewed` only those not given to `keep_memory`.
        """
        scope = self._scope
        words = validate_name(search, "search").split() if search.strip() else []
        validate_int(len(words), "The number of words in search", 0, _MAX_SEARCH_WORDS)
        validate_choice(sort, "sort", SORT_ORDERS)
        offset = _compute_offset(page)
        scope.usage.flush()
        memory_filter, now, _ = scope.get_view(filters, live=not all, raw=all)
        for word in words:
            memory_filter = memory_filter.where("content", "contains", word)
        if unused:
            memory_filter = memory_filter.where("uses", "eq", 0)
        if unreviewed:
            with scope.read() as table:
                is_kept = Condition("id", "in", tuple(table.get_records(KEPT_KIND)))
            memory_filter = memory_filter.where("id", "not", (is_kept,))

        # With `search`, both the count and the sort scan every text, so they run concurrently.
        with ThreadPoolExecutor(1) as pool:
            count_future = pool.submit(count_merged, scope, memory_filter, now)
            memories = select_merged(scope, memory_filter, now, sort, PAGE_SIZE, offset)
            return Page(memories, page, count_future.result())

    def get_status_changes(self, memories: Collection[Memory]) -> dict[str, list[StatusChange]]:
        """Return the status changes of each of `memories` by id, oldest first."""
        view = self._scope.get_view(live=False)
        changes: dict[str, list[StatusChange]] = {memory.id: [] for memory in memories}
        with self._scope.read() as table:
            events = [e for e in table.get_events(changes) if e.anchor not in view.checkout.hidden]
            successor_ids = [event.successor_id for event in events if event.successor_id]
            successors = get_by_ids(table, view.filter, view.now, successor_ids)
        successors_by_id = {memory.id: memory for memory in successors}
        for event in events:
            successor = successors_by_id.get(event.successor_id or "")
            changes[event.memory_id].append(StatusChange(event, successor))
        return changes

    def list_sessions(self, page: int = 1) -> Page[SessionSummary]:
        """Return one `page` of the sessions with a live turn, most recently active first."""
        view = self._scope.get_view()
        offset = _compute_offset(page)
        summaries: list[SessionSummary] = []
        total_count = 0
        for scope in list_scopes(self._scope):
            with scope.read() as table:
                leading, count = select_session_summaries(
                    table, view.filter, view.now, offset + PAGE_SIZE, 0
                )
            summaries += leading
            total_count += count
        summaries.sort(key=lambda summary: summary.ended_at, reverse=True)
        return Page(summaries[offset : offset + PAGE_SIZE], page, total_count)


def _choose_periods(
    earliest: int, latest: int, now: datetime
) -> tuple[str, list[tuple[date, date]]]:
    """Return the name, first days and last days of periods from `earliest` to `latest` or today.

    Those are in microseconds, and days are in the time zone of `now`. The periods are the shortest
    of which `_MAX_PERIODS` suffice. If years do not, the first period includes earlier days.
    """
    today = now.date()
    earliest_day = to_time_zone(from_micros(earliest), now.tzinfo).date()
    latest_day = to_time_zone(from_micros(latest), now.tzinfo).date()
    first_day = np.datetime64(min(earliest_day, today - timedelta(_MIN_ACTIVITY_DAYS - 1)))
    last_day = max(latest_day, today)
    for period_name, (unit, step) in _PERIOD_LENGTHS.items():  # noqa: B007
        first_index = int(np.array(first_day, f"M8[{unit}]").astype(int))
        last_index = int(np.array(last_day, f"M8[{unit}]").astype(int))
        alignment = 4 if step == 7 else 0  # weeks start on Monday, and the epoch is a Thursday
        start_indexes = range(first_index - (first_index - alignment) % step, last_index + 1, step)
        if len(start_indexes) <= _MAX_PERIODS:
            break
    starts = np.array(start_indexes[-_MAX_PERIODS:], f"M8[{unit}]").astype("M8[D]")
    starts[0] = min(starts[0], first_day)
    ends = [*(starts[1:] - np.timedelta64(1, "D")).tolist(), last_day]
    return period_name, list(zip(starts.tolist(), ends, strict=True))


def _compute_offset(page: int) -> int:
    return (validate_int(page, "page", 1) - 1) * PAGE_SIZE
