"""Recognize the records of an import that were forgotten in the target namespace."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from salience.core.tombstones import get_content_key
from salience.models.memory import EDIT_REASON, Memory
from salience.storage.query_builder import MemoryFilter
from salience.storage.table import Table
from salience.transfer.records import ImportRecord, find_by_id_or_alias

SKIP_REASON_FORGOTTEN = "it was forgotten; --include-forgotten imports it again"


def partition_forgotten(
    table: Table, visibility: MemoryFilter, now: datetime, records: Sequence[ImportRecord]
) -> tuple[list[ImportRecord], list[ImportRecord]]:
    """Return the `records` that were not forgotten in `table`, and those that were.

    A memory that passes `visibility` at `now` is not forgotten, even if it has a tombstone: a
    backup or an earlier import has restored it.
    """
    keys = (key for record in records for key in _list_keys(record, {}))
    erased = table.find_erased_ids(keys) if table.has_erased_ids() else set()
    if not erased:
        return list(records), []
    ids = {id for record in records for id in _list_ids(record)}
    existing = find_by_id_or_alias(table, visibility, now, ids)
    kept: list[ImportRecord] = []
    forgotten: list[ImportRecord] = []
    for record in records:
        (kept if erased.isdisjoint(_list_keys(record, existing)) else forgotten).append(record)
    return kept, forgotten


def _list_keys(record: ImportRecord, existing: Mapping[str, Memory]) -> list[str]:
    """Return the tombstone keys of the parts of `record` that are not in `existing`."""
    local = existing.get(record.memory.id)
    keys = [] if local else [id for id in _list_ids(record) if id not in existing]
    if record.has_created_at and not (local and local.content == record.memory.content):
        keys.append(get_content_key(record.memory))
    return keys


def _list_ids(record: ImportRecord) -> list[str]:
    """Return the ids of `record` and, if it is an earlier text, the id of the edited memory."""
    edited_ids = [
        event.successor_id
        for event in record.events or ()
        if event.reason == EDIT_REASON and event.successor_id
    ]
    return [record.memory.id, *record.aliases, *edited_ids]
