"""The aggregate queries behind `Store.analytics`."""

from datetime import datetime

from salience.models.analytics import SessionSummary
from salience.models.memory import Memory
from salience.storage.query_builder import MemoryFilter
from salience.storage.scan import get_memories_at_slots
from salience.storage.table import Table
from salience.utils.datetimes import from_micros


def select_latest_memories(
    table: Table, memory_filter: MemoryFilter, now: datetime, limit: int, slots: range
) -> dict[int, Memory]:
    """Return, by slot and newest first, the last `limit` matches of `memory_filter` in `slots`."""
    suffix_sql = f"""AND seq >= :base + {slots.start:d} AND seq < :base + {slots.stop:d}
        ORDER BY seq DESC LIMIT {limit:d}"""
    matches = [slot for (slot,) in table.aggregate(memory_filter, now, "seq - :base", suffix_sql)]
    memories = get_memories_at_slots(table, memory_filter, now, matches)
    return dict(zip(matches, memories, strict=True))


def select_session_summaries(
    table: Table, memory_filter: MemoryFilter, now: datetime, limit: int, offset: int
) -> tuple[list[SessionSummary], int]:
    """Return `limit` sessions from `offset`, most recently active first, and the total count.

    Only the turns that match `memory_filter` count. The total is 0 if the page is empty.
    """
    columns_sql = (
        "session, count(*), min(created_at), max(created_at), min(seq) - :base, count(*) OVER ()"
    )
    suffix_sql = f"""AND session IS NOT NULL GROUP BY session ORDER BY 4 DESC, 5 DESC
        LIMIT {limit:d} OFFSET {offset:d}"""
    rows = table.aggregate(memory_filter, now, columns_sql, suffix_sql)
    first_turns = get_memories_at_slots(table, memory_filter, now, [row[4] for row in rows])
    summaries = [
        SessionSummary(session, turn_count, from_micros(start), from_micros(end), first_turn)
        for (session, turn_count, start, end, *_), first_turn in zip(rows, first_turns, strict=True)
    ]
    return summaries, rows[0][5] if rows else 0
