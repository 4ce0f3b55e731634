"""The results of `Store.analytics`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import NamedTuple

from salience.models.link import LinkKind
from salience.models.memory import Event, Memory

PAGE_SIZE = 25
QUALITY_BIN_WIDTH = 10
MAX_LISTED_LINKS = 200
"""How many unsettled links are listed at a time."""
STALENESS_CHECK_LIMIT = 100
"""How many of the latest written memories are checked for stale citations."""


class ActivityPeriod(NamedTuple):
    """The number of live memories created from `first_day` to `last_day`, inclusive."""

    first_day: date
    last_day: date
    written_count: int
    mined_count: int


@dataclass(frozen=True, slots=True)
class MemoryCounts:
    """Counts of the live memories. `quality_histogram` and `unused_count` omit the raw types."""

    type_counts: dict[str, int]
    """In descending order of count."""
    quality_histogram: list[int]
    """The counts for scores 0 to 9, 10 to 19, and so on. The last bin includes 100."""
    unused_count: int
    period_name: str
    """The length of each period in `activity`: day, week, month, quarter or year."""
    activity: list[ActivityPeriod]

    @property
    def total_count(self) -> int:
        return sum(self.type_counts.values())

    @property
    def mined_count(self) -> int:
        return sum(period.mined_count for period in self.activity)


class OpenLink(NamedTuple):
    """Two live memories, of which `newer` probably replaces `older`."""

    older: Memory
    newer: Memory
    kind: LinkKind
    confidence: float


@dataclass(frozen=True, slots=True)
class MemoryWarnings:
    """What a person has yet to review."""

    links: list[OpenLink]
    """Newest first."""
    stale: list[Memory]
    """Among the latest written memories."""
    kept_unused_count: int = 0
    """How many of the unused memories a person has kept."""
    is_complete: bool = True
    """Whether every written memory has been searched for links."""


@dataclass(frozen=True, slots=True)
class Page[Item]:
    """One page of a result list. `number` starts at 1, and `total_count` covers all pages."""

    items: Sequence[Item]
    number: int
    total_count: int

    @property
    def page_count(self) -> int:
        return max(1, -(-self.total_count // PAGE_SIZE))


class StatusChange(NamedTuple):
    """An event, and its successor memory if that still exists."""

    event: Event
    successor: Memory | None


class SessionSummary(NamedTuple):
    """The size, time range and first turn of a session."""

    id: str
    turn_count: int
    started_at: datetime
    ended_at: datetime
    first_turn: Memory
