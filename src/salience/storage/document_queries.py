"""The queries behind `Store.documents`. They read single columns, without decoding memories."""

import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from salience.storage.query_builder import MemoryFilter
from salience.storage.table import Table


def select_keys(
    table: Table, memory_filter: MemoryFilter, now: datetime, *, oldest_first: bool = False
) -> dict[int, str]:
    """Return the key of each match of `memory_filter` by slot, sorted only if `oldest_first`."""
    order_sql = "ORDER BY created_at, seq" if oldest_first else ""
    return dict(table.aggregate(memory_filter, now, "seq - :base, key", order_sql))


def select_metadata(table: Table, slots: Iterable[int]) -> dict[int, dict[str, Any]]:
    """Return by slot the metadata of the memories at `slots` that have any."""
    where, params = table.build_seq_filter([table.state.base + slot for slot in slots])
    sql = f"SELECT seq - :base, metadata FROM memories WHERE {where} AND metadata IS NOT NULL"
    return {slot: json.loads(metadata) for slot, metadata in table.execute(sql, **params)}
