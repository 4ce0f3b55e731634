"""A validated record awaiting import, and the ids under which a store may already have it."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime

from salience.core.drafts import Draft, generate_id
from salience.models.memory import Event, Memory
from salience.storage.query_builder import MemoryFilter
from salience.storage.table import Table
from salience.transfer.formats.source import ExternalId, Retirement

ALIASES_KIND = "aliases"
"""The stored record kind that maps a memory's id to the other ids that it was imported with."""

ChangeTimes = Mapping[str, int]
"""For each mutable field that has been changed, the time of the last change in microseconds."""

_encode_canonical_json = json.JSONEncoder(sort_keys=True, default=str).encode


@dataclass(slots=True)
class ImportRecord:
    """One record, validated and redacted."""

    location: str
    draft: Draft
    events: list[Event] | None = None
    """The memory's events if the record is native, and None otherwise."""
    model: str | None = None
    """The model that produced `draft.vectors`, or None for caller-supplied vectors."""
    has_created_at: bool = True
    """Whether `created_at` came from the record, rather than being the time of the import."""
    aliases: Sequence[str] = ()
    change_times: ChangeTimes = field(default_factory=dict)
    source_index: int = 0
    """The position of the record's source among those of its import."""
    retirement: Retirement | None = None
    external_id: ExternalId | None = None
    local_id: str | None = None
    """Once an external record is written, the id of the stored memory that has its content."""
    is_added: bool = False
    """Whether writing an external record created that memory."""

    @property
    def memory(self) -> Memory:
        return self.draft.memory

    @property
    def is_native(self) -> bool:
        """Whether the record is from a Salience export, and so has its own id and events."""
        return self.events is not None


def derive_id(*parts: object) -> str:
    """Return an id that is a hash of `parts`, and therefore the same in every store."""
    return generate_id(hashlib.sha256(_encode_canonical_json(parts).encode()).digest())


def find_by_id_or_alias(
    table: Table, visibility: MemoryFilter, now: datetime, ids: Set[str]
) -> dict[str, Memory]:
    """Map each of `ids` to the memory in `table` with that id or alias, if there is one.

    Only memories that pass `visibility` at `now` are returned.
    """
    if not table.state.size:
        return {}
    alias_pairs = [
        (alias, local_id)
        for local_id, aliases in table.get_records(ALIASES_KIND).items()
        for alias in aliases
        if alias in ids
    ]
    slot_ranges = table.get_slot_ranges({*ids, *(local_id for _, local_id in alias_pairs)})
    slots = [slot_range.slot for slot_range in slot_ranges.values()]
    by_id = {memory.id: memory for memory in table.get_by_slots(visibility, now, slots).values()}
    by_alias = {
        alias: by_id[local_id] for alias, local_id in sorted(alias_pairs) if local_id in by_id
    }
    return by_alias | {id: memory for id, memory in by_id.items() if id in ids}


def add_aliases(table: Table, alias_pairs: Iterable[tuple[str, str]]) -> None:
    """Store each (alias, local id) of `alias_pairs` in `table`, for later imports to resolve."""
    aliases_by_id = defaultdict(set)
    for alias, local_id in alias_pairs:
        if alias != local_id:
            aliases_by_id[local_id].add(alias)
    for local_id, stored_aliases in table.get_records(ALIASES_KIND, aliases_by_id).items():
        aliases_by_id[local_id].update(stored_aliases)
    table.put_records(ALIASES_KIND, {id: sorted(aliases) for id, aliases in aliases_by_id.items()})
