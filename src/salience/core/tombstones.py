"""Tombstones: the keys in the `erased` table, by which a forgotten memory is recognized."""

import json
from collections.abc import Sequence

from salience.models.memory import Memory
from salience.storage.table import Table
from salience.utils.datetimes import to_micros


def add_tombstones(table: Table, memories: Sequence[Memory], *, allow_mining: bool = False) -> None:
    """Record in `table` that `memories` are forgotten. Call it before they are deleted.

    With `allow_mining`, memories from a repository cannot be imported again, but can be synced.
    """
    ids = [m.id for m in memories if not (allow_mining and (m.mined or m.shared_file))]
    aliases = [alias for aliases in table.get_records("aliases", ids).values() for alias in aliases]
    text_keys = [get_captured_text_key(memory) for memory in memories if memory.captured]
    table.add_erased_ids([*ids, *aliases, *text_keys, *map(get_content_key, memories)])


def get_captured_text_key(memory: Memory) -> str:
    """Return what identifies the captured `memory` in the transcript of any session."""
    return json.dumps(["captured", memory.role, "".join(memory.content.split())])


def get_content_key(memory: Memory) -> str:
    """Return what identifies `memory` without its id, as in a CSV export or an earlier version."""
    origin = memory.session, memory.agent, memory.author, memory.key, memory.module
    return json.dumps([memory.content, to_micros(memory.created_at), *origin])
