"""Import records that have no id or events. Ids are derived from content, so this is idempotent."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, date
from typing import Any

from salience.core.drafts import create_draft
from salience.core.tombstones import get_content_key
from salience.core.writer import Writer
from salience.models.memory import Event, Memory
from salience.transfer.formats.source import SourceRecord
from salience.transfer.records import ImportRecord, add_aliases, derive_id, find_by_id_or_alias
from salience.transfer.report import Outcome
from salience.utils.datetimes import parse_datetime, to_micros
from salience.utils.validation import validate_name


class ExternalRecordParser:
    """Validates the external records of one import and derives their ids. Order matters."""

    def __init__(self, defaults: Memory) -> None:
        self._defaults = defaults
        self._occurrence_counts = Counter[str]()
        self._previous_turns: dict[tuple[str, str | None], str] = {}
        """The content of the last undated turn, by session and agent."""

    def parse_record(self, source: SourceRecord) -> ImportRecord:
        """Validate `source`. A date with no time is a day in the time zone of the clock."""
        # This runs once per record, and `with_fields` is much faster than `dataclasses.replace`.
        defaults = self._defaults
        arguments = dict(source.fields)
        agent = arguments.pop("agent", None)
        if agent is not None:
            defaults = defaults.with_fields({"agent": validate_name(agent, "agent")})
        if type(expiry := arguments.get("expires_at")) is date:
            time_zone = defaults.read_at.tzinfo
            arguments["expires_at"] = parse_datetime(
                expiry, "expires_at", time_zone, end_of_day=True
            )
        draft = create_draft(arguments, defaults)
        id = self._derive_id(draft.memory, source.fields)
        if source.title:
            content = f"{source.title}: {arguments['content']}"
            draft = create_draft(arguments | {"content": content}, defaults)
        draft.memory = draft.memory.with_fields({"id": id})
        if draft.vectors is not None:
            from salience.embedding.vectors import normalize_vectors

            draft.vectors = normalize_vectors([draft.vectors], "The vector")
        return ImportRecord(
            source.location,
            draft,
            has_created_at="created_at" in arguments,
            retirement=source.retirement,
            external_id=source.external_id,
        )

    def _derive_id(self, memory: Memory, arguments: Mapping[str, Any]) -> str:
        # Stores contain ids derived from these parts, so their selection and order must not change.
        # They must not depend on the time zone either, so a date counts as its start in UTC.
        created_at = arguments.get("created_at")
        if created_at is not None:
            created_at = parse_datetime(created_at, "created_at", UTC)
        expires_at = arguments.get("expires_at")
        if type(expires_at) is date:
            expires_at = parse_datetime(expires_at, "expires_at", UTC)
        parts: list[object] = [memory.content, memory.type, memory.agent, memory.author, memory.key]
        parts += [memory.module, memory.session, memory.tags, memory.metadata, created_at]
        if memory.session is None:  # a duplicate can pin or share a memory, or extend its expiry
            parts += [memory.pinned, memory.shared]
            parts += [arguments.get("ttl"), expires_at]
        elif created_at is None:  # the previous turn distinguishes one undated "yes" from another
            parts += [memory.role, self._previous_turns.get((memory.session, memory.agent))]
            self._previous_turns[memory.session, memory.agent] = memory.content
        id = derive_id(*parts)
        if memory.session is None and memory.key is None:
            return id
        # A turn can be repeated, and a key can return to an earlier value.
        self._occurrence_counts[id] += 1
        return derive_id(id, self._occurrence_counts[id])


def add_external_records(
    writer: Writer, records: Sequence[ImportRecord], matched_ids: set[str]
) -> list[Outcome]:
    """Add the `records` not imported before through `writer`, as `remember_many` would.

    `matched_ids` has the ids that belong to records of this import, in any batch, and is extended.
    Sets `local_id` and `is_added` on each record, and returns their outcomes in order.
    """
    ids = {record.memory.id for record in records}
    existing = find_by_id_or_alias(writer.table, writer.visibility, writer.now, ids)
    unseen: dict[str, ImportRecord] = {}
    for record in records:
        if record.memory.id not in existing:
            unseen.setdefault(record.memory.id, record)
    for id in writer.table.get_slot_ranges(unseen):  # imported before, and since made private
        del unseen[id]
    dated_memories = [record.memory for record in unseen.values() if record.has_created_at]
    matched_ids.update(memory.id for memory in existing.values())
    local_ids = _match_by_content_and_time(writer, dated_memories, matched_ids)
    matched_ids.update(local_ids.values())
    to_add = {id: record for id, record in unseen.items() if id not in local_ids}
    stored_memories = writer.add_drafts([record.draft for record in to_add.values()])
    for id, memory in zip(to_add, stored_memories, strict=True):
        if memory.id != id:
            local_ids[id] = memory.id
    add_aliases(writer.table, local_ids.items())
    local_ids |= {id: memory.id for id, memory in existing.items()}
    for record in records:
        id = record.memory.id
        record.is_added = to_add.get(id) is record and id not in local_ids
        record.local_id = local_ids.get(id, id if id in to_add else None)
    writer.record_events(
        [
            Event(record.memory.id, retirement.kind, writer.now, reason=retirement.reason)
            for record in records
            if record.is_added and (retirement := record.retirement)
        ]
    )
    return ["added" if record.is_added else "duplicate" for record in records]


def _match_by_content_and_time(
    writer: Writer, memories: Sequence[Memory], excluded_ids: set[str]
) -> dict[str, str]:
    """Map ids of `memories` to those of stored memories with the same content and `created_at`.

    This recognizes the rows of the store's own CSV export. Unlike the writer's duplicate
    detection, it matches turns and expired, reversed or superseded memories.
    """
    table = writer.table
    if not (table.state.size and memories):
        return {}
    same_content = table.find_by_fingerprint(writer.visibility, writer.now, memories)
    candidates = [memory for memory in same_content if memory.status != "active" or memory.expired]
    sessions = tuple({memory.session for memory in memories if memory.session})
    if sessions:
        times = [to_micros(memory.created_at) for memory in memories]
        turns = writer.visibility.where("session", "in", sessions)
        turns = turns.where("created_at", "gte", min(times)).where("created_at", "lte", max(times))
        candidates += table.select(turns, writer.now)
    ids_by_match_key = defaultdict(list)
    for candidate in candidates:
        if candidate.id not in excluded_ids:
            ids_by_match_key[get_content_key(candidate)].append(candidate.id)
    local_ids = {}
    for memory in memories:
        candidate_ids = ids_by_match_key.get(get_content_key(memory))
        if candidate_ids:
            local_ids[memory.id] = candidate_ids.pop()
    return local_ids
