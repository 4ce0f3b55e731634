"""The memories, events and records of one namespace, in SQL that every backend executes."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from salience.errors import StoreCorrupt
from salience.models.link import KEPT_KIND
from salience.models.memory import CHANGES_KIND, Event, Memory
from salience.storage import filter_index, rows
from salience.storage.checksums import (
    EVENTS,
    MEMORIES,
    RECORDS,
    ChecksummedTable,
    append_checksum,
    strip_checksum,
)
from salience.storage.dialect import Row
from salience.storage.erased import ErasedIdQueries
from salience.storage.index import INDEX_CORRUPT_MESSAGE
from salience.storage.links import LinkQueries
from salience.storage.namespace import (
    NAMESPACE_RANGE_NO_INDEX_SQL,
    NAMESPACE_RANGE_SIZE,
    NAMESPACE_RANGE_SQL,
    SlotRange,
    translate_decode_errors,
)
from salience.storage.query_builder import (
    MINED_SQL,
    SORT_COLUMNS_SQL,
    FilterSql,
    MemoryFilter,
    build_period_expression,
    compile_filter,
)
from salience.utils.datetimes import from_micros, to_micros

EventColumn = Literal["memory_id", "successor_id", "anchor"]

_MIN_CANDIDATE_LIMIT = 64
_MEMORY_COLUMNS_SQL = MEMORIES.columns_sql
_SEQ_INDEX = MEMORIES.columns.index("seq")
_HAS_EVENTS_INDEX = MEMORIES.columns.index("has_events")

# Records quote repository files, and only an escape can store a lone surrogate.
_to_ascii_json = json.JSONEncoder(separators=(",", ":")).encode
_PLAIN_COMMIT_SQL = f"{MINED_SQL} = 1 AND type = 'commit'"


class RowFilter(NamedTuple):
    """A SQL predicate that limits which rows a statement reads, and its parameters."""

    where: str
    params: Mapping[str, Any]


class UnembeddedMemory(NamedTuple):
    """A memory that has no vector."""

    id: str
    slot: int
    content_bytes: int
    is_plain_commit: bool


class UnembeddedText(NamedTuple):
    """The content of a memory that has no vector."""

    id: str
    content: str
    is_plain_commit: bool


class Table(LinkQueries, ErasedIdQueries):
    """The memories, events and records of one namespace, within one transaction.

    A method that takes `memory_filter` and `now` reads only the memories that match the filter at
    that time.
    """

    # SQL building blocks, for use inside `salience.storage` only

    def build_row_filter(
        self, memory_filter: MemoryFilter, max_rows: int | None = None
    ) -> RowFilter:
        """Return the candidate rows for `memory_filter`.

        These are the rows with its most selective label if there are fewer than `max_rows`, and
        otherwise the whole namespace.
        """
        max_rows = max_rows or max(self.state.size // 8, _MIN_CANDIDATE_LIMIT)
        seqs = filter_index.find_candidate_seqs(self, memory_filter.conditions, max_rows)
        return RowFilter(NAMESPACE_RANGE_SQL, {}) if seqs is None else self.build_seq_filter(seqs)

    def build_seq_filter(self, seqs: list[int]) -> RowFilter:
        """Return a filter for the rows whose primary keys are `seqs`."""
        seqs_sql = self.dialect.build_array_select(":seqs", int)
        return RowFilter(f"seq IN ({seqs_sql})", {"seqs": str(seqs)})

    def aggregate(
        self,
        memory_filter: MemoryFilter,
        now: datetime,
        columns_sql: str,
        suffix_sql: str = "",
        row_filter: RowFilter | None = None,
    ) -> list[Row]:
        """Select `columns_sql`, in which `{status}` and `{quality}` are replaced by their SQL.

        `suffix_sql` is appended to the WHERE clause. `row_filter` overrides the rows to read.
        """
        filter_sql = compile_filter(memory_filter, self.dialect)
        where, params = row_filter or self.build_row_filter(memory_filter)
        columns_sql = columns_sql.format(
            status=filter_sql.status, quality=filter_sql.build_quality_expression()
        )
        sql = f"""SELECT {columns_sql} FROM memories
            WHERE {where} AND {filter_sql.predicate} {suffix_sql}"""
        return self.execute(sql, now=to_micros(now), **filter_sql.params, **params)

    def count_rows(
        self,
        memory_filter: MemoryFilter,
        now: datetime,
        expression_sql: str,
        row_filter: RowFilter | None = None,
    ) -> Counter[Any]:
        """Read the matches of `memory_filter` in `row_filter`, and count by `expression_sql`."""
        columns_sql = f"{expression_sql}, count(*)"
        return Counter(
            dict(self.aggregate(memory_filter, now, columns_sql, "GROUP BY 1", row_filter))
        )

    def insert_checksummed_rows(self, table: ChecksummedTable, value_rows: Iterable[Row]) -> None:
        """Insert `value_rows`, which hold the values of `table.columns`, into this namespace."""
        self.connection.insert_rows(
            table.name,
            ("base", *table.columns, "checksum"),
            ((self.state.base, *append_checksum(values)) for values in value_rows),
        )

    # Counting memories

    def count(self, memory_filter: MemoryFilter, now: datetime) -> int:
        """Return the number of memories that match `memory_filter`."""
        return int(self.aggregate(memory_filter, now, "count(*)")[0][0])

    def count_with_mined(self, memory_filter: MemoryFilter, now: datetime) -> tuple[int, int]:
        """Return the number of memories that match `memory_filter`, and how many are mined."""
        columns_sql = f"count(*), coalesce(sum({MINED_SQL}), 0)"
        [(total_count, mined_count)] = self.aggregate(memory_filter, now, columns_sql)
        return total_count, mined_count

    def count_by_type(self, memory_filter: MemoryFilter, now: datetime) -> dict[str, int]:
        """Return the number of memories of each type that match `memory_filter`, in any order."""
        return self.count_rows(memory_filter, now, "type")

    def count_by_quality(self, memory_filter: MemoryFilter, now: datetime) -> Counter[int]:
        """Return the number of memories with each quality score that match `memory_filter`."""
        return self.count_rows(memory_filter, now, "{quality}")

    def count_by_period(
        self, memory_filter: MemoryFilter, now: datetime, boundaries: Sequence[int]
    ) -> Counter[int]:
        """Count the matches of `memory_filter` by how many `boundaries` they were created since.

        `boundaries` are ascending timestamps, in microseconds.
        """
        return self.count_rows(memory_filter, now, build_period_expression(boundaries))

    def get_creation_time_range(
        self, memory_filter: MemoryFilter, now: datetime
    ) -> tuple[int, int] | None:
        """Return the first and last `created_at` that match `memory_filter`, in microseconds."""
        [(first, last)] = self.aggregate(memory_filter, now, "min(created_at), max(created_at)")
        return None if first is None else (first, last)

    def count_unembedded(self, limit: int = NAMESPACE_RANGE_SIZE) -> int:
        """Return the number of memories without a vector, counting no further than `limit`."""
        sql = f"SELECT 1 FROM memories WHERE embedded = 0 AND {NAMESPACE_RANGE_SQL} LIMIT {limit:d}"
        return int(self.execute(f"SELECT count(*) FROM ({sql}) AS unembedded")[0][0])

    # Reading memories

    def select(
        self,
        memory_filter: MemoryFilter,
        now: datetime,
        sort: str = "oldest",
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Memory]:
        """Return up to `limit` matches of `memory_filter` in `sort` order, from `offset` on."""
        row_filter = self.build_row_filter(memory_filter)
        return self._select(row_filter, memory_filter, now, sort, limit, offset)

    def _select(
        self,
        row_filter: RowFilter,
        memory_filter: MemoryFilter,
        now: datetime,
        sort: str,
        limit: int | None,
        offset: int,
    ) -> list[Memory]:
        filter_sql = compile_filter(memory_filter, self.dialect)
        where, params = row_filter
        order_sql = f"ORDER BY {filter_sql.build_order_by(sort)}"
        if limit is None:
            order_sql += f" LIMIT {NAMESPACE_RANGE_SIZE} OFFSET {offset:d}"
        else:
            # Sort only the key columns, and scan the likely top rows first, so that the top-N sort
            # can discard most of the others without inserting them.
            direction = "ASC" if sort in ("oldest", "written") else "DESC"
            scan_sql = f"""SELECT {SORT_COLUMNS_SQL} FROM memories
                WHERE {where} AND {filter_sql.predicate}
                ORDER BY seq {direction} LIMIT {NAMESPACE_RANGE_SIZE}"""
            page_sql = f"LIMIT {limit:d} OFFSET {offset:d}"
            where = f"seq IN (SELECT seq FROM ({scan_sql}) AS memories {order_sql} {page_sql})"
        return list(self._fetch_filtered(memory_filter, now, where, order_sql, **params).values())

    def select_slots_by_creation_time(
        self, memory_filter: MemoryFilter, now: datetime
    ) -> list[int]:
        """Return the slots of the memories that match `memory_filter`, oldest first."""
        slot_rows = self.aggregate(memory_filter, now, "seq - :base", "ORDER BY created_at, seq")
        return [slot for (slot,) in slot_rows]

    def get_by_slots(
        self, memory_filter: MemoryFilter, now: datetime, slots: Iterable[int]
    ) -> dict[int, Memory]:
        """Return, by slot, the memories at `slots` that match `memory_filter`."""
        where, params = self.build_seq_filter([self.state.base + slot for slot in slots])
        return self._fetch_filtered(memory_filter, now, where, **params)

    def get_search_results(
        self, memory_filter: MemoryFilter, now: datetime, slots: list[int]
    ) -> list[Memory]:
        """Return, in order, the memories at `slots`, which a search with `memory_filter` found."""
        where, params = self.build_seq_filter([self.state.base + slot for slot in slots])
        filter_sql = compile_filter(memory_filter, self.dialect)
        memories = self._fetch_memories(filter_sql, now, where, params)
        if len(memories) < len(slots):
            raise StoreCorrupt(INDEX_CORRUPT_MESSAGE)
        return [memories[slot] for slot in slots]

    def find_by_id_prefix(
        self, memory_filter: MemoryFilter, now: datetime, prefix: str
    ) -> list[Memory]:
        """Return up to five memories whose ids start with `prefix`."""
        where = f"id >= :prefix AND id < :prefix || '~' AND {NAMESPACE_RANGE_NO_INDEX_SQL}"
        memories = self._fetch_filtered(memory_filter, now, where, "LIMIT 5", prefix=prefix)
        return list(memories.values())

    def find_by_fingerprint(
        self, memory_filter: MemoryFilter, now: datetime, memories: Iterable[Memory]
    ) -> list[Memory]:
        """Return the stored memories that have the same fingerprint as any of `memories`."""
        fingerprints = list(filter(None, map(rows.compute_fingerprint, memories)))
        fingerprints_sql = self.dialect.build_array_select(":fingerprints", int)
        where = f"fingerprint IN ({fingerprints_sql}) AND {NAMESPACE_RANGE_NO_INDEX_SQL}"
        matches = self._fetch_filtered(memory_filter, now, where, fingerprints=str(fingerprints))
        return list(matches.values())

    def _fetch_filtered(
        self,
        memory_filter: MemoryFilter,
        now: datetime,
        where: str,
        suffix_sql: str = "",
        **params: Any,
    ) -> dict[int, Memory]:
        filter_sql = compile_filter(memory_filter, self.dialect)
        where = f"{where} AND {filter_sql.predicate} {suffix_sql}"
        return self._fetch_memories(filter_sql, now, where, params)

    def _fetch_memories(
        self, filter_sql: FilterSql, now: datetime, where: str, params: Mapping[str, Any]
    ) -> dict[int, Memory]:
        sql = f"SELECT {_MEMORY_COLUMNS_SQL}, {filter_sql.status} FROM memories WHERE {where}"
        memory_rows = self.execute(sql, now=to_micros(now), **filter_sql.params, **params)
        namespace = self.state.name
        with translate_decode_errors("memory", namespace):
            memories = {
                row[_SEQ_INDEX] - self.state.base: rows.decode_memory(row, namespace, now)
                for row in memory_rows
            }
        active_ids = [
            row[0] for row in memory_rows if row[_HAS_EVENTS_INDEX] and row[-1] == "active"
        ]
        if active_ids:
            self._verify_events(active_ids)
        return memories

    def get_slot_ranges(self, ids: Collection[str]) -> dict[str, SlotRange]:
        """Return, by id, the slot range of each memory in `ids` that exists."""
        where = self._build_id_predicate()
        sql = f"SELECT id, seq - :base, passages, embedded FROM memories WHERE {where}"
        return {row[0]: SlotRange(*row[1:]) for row in self.execute(sql, ids=_encode_array(ids))}

    def list_unembedded(self) -> list[UnembeddedMemory]:
        """Return the memories that have no vector, most useful first.

        Written notes precede mined findings, then conversations, then plain commits.
        """
        sql = f"""SELECT id, seq - :base, octet_length(content), {_PLAIN_COMMIT_SQL} FROM memories
            WHERE embedded = 0 AND {NAMESPACE_RANGE_SQL}
            ORDER BY type = 'commit', type IN ('episodic', 'working'), {MINED_SQL},
                importance DESC, seq DESC"""
        return [UnembeddedMemory(*row) for row in self.execute(sql)]

    def get_unembedded_texts(self, ids: Collection[str]) -> list[UnembeddedText]:
        """Return the memories in `ids` that exist and have no vector."""
        sql = f"""SELECT id, content, {_PLAIN_COMMIT_SQL} FROM memories
            WHERE {self._build_id_predicate()} AND +embedded = 0"""
        return [UnembeddedText(*row) for row in self.execute(sql, ids=_encode_array(ids))]

    def sample_embedded_texts(self, limit: int) -> dict[str, str]:
        """Return, by id, the content of up to `limit` memories that have a vector."""
        sql = f"""SELECT id, content FROM memories WHERE embedded = 1 AND {NAMESPACE_RANGE_SQL}
            LIMIT {limit:d}"""
        return dict(self.execute(sql))

    def get_last_turn_slot(self, session: str, agent: str | None) -> int | None:
        """Return the slot of the latest turn that `agent` added to `session`, if there is one."""
        sql = f"""SELECT seq - :base FROM memories
            WHERE session = :session AND {NAMESPACE_RANGE_SQL} AND coalesce(agent, '') = :agent
            ORDER BY seq DESC LIMIT 1"""
        slot_rows = self.execute(sql, session=session, agent=agent or "")
        return slot_rows[0][0] if slot_rows else None

    def get_last_turn_time(self, session: str) -> datetime | None:
        """Return the latest `created_at` of the turns of `session`, if it has any."""
        sql = f"""SELECT max(created_at) FROM memories
            WHERE session = :session AND {NAMESPACE_RANGE_NO_INDEX_SQL}"""
        [(micros,)] = self.execute(sql, session=session)
        return None if micros is None else from_micros(micros)

    def list_anchors(self) -> list[str]:
        """Return the distinct commits that any memory or event is anchored to."""
        sql = f"""SELECT anchor FROM memories WHERE anchor IS NOT NULL AND {NAMESPACE_RANGE_SQL}
            UNION SELECT anchor FROM events WHERE anchor IS NOT NULL AND base = :base"""
        return [anchor for (anchor,) in self.execute(sql)]

    # Writing memories. Each update sets the row's `version`, by which index caches detect it.

    def insert(self, memories: Sequence[Memory], slot_ranges: Sequence[SlotRange]) -> None:
        """Insert `memories`, each at the corresponding item of `slot_ranges`."""
        base = self.state.base
        pairs = list(zip(slot_ranges, memories, strict=True))
        self.connection.insert_rows(
            "memories",
            ("passages", "embedded", *rows.STORED_COLUMNS),
            (
                (passage_count, int(embedded), *rows.encode_new_row(memory, base + slot))
                for (slot, passage_count, embedded), memory in pairs
            ),
        )
        filter_index.insert_labels(self, {slot_range.slot: memory for slot_range, memory in pairs})

    def replace(self, memory_id: str, memory: Memory) -> None:
        """Overwrite the row of `memory_id` with `memory`.

        The content must be unchanged, because the search index is not updated.
        """
        previous_by_slot = self._fetch_by_ids([memory_id])
        filter_index.delete_labels(self, previous_by_slot)
        filter_index.insert_labels(self, dict.fromkeys(previous_by_slot, memory))
        for slot in previous_by_slot:
            row = rows.encode_new_row(memory, self.state.base + slot)
            values = dict(zip(rows.STORED_COLUMNS, row, strict=True))
            columns = *rows.FIELDS, *rows.DERIVED_COLUMNS
            assignments = [f"{column} = :{column}" for column in columns]
            assignments.append("checksum = :checksum + has_events")
            self._update_rows([memory_id], ", ".join(assignments), **values)

    def increment_counters(self, column: str, increments: Mapping[str, int]) -> None:
        """Add `increments`, by memory id, to `column`: `access_count` or `retrieve_count`."""
        ids_by_amount: dict[int, list[str]] = {}
        for memory_id, amount in increments.items():
            ids_by_amount.setdefault(amount, []).append(memory_id)
        for amount, ids in ids_by_amount.items():
            assignments_sql = f"{column} = {column} + :amount, checksum = checksum + :amount"
            self._update_rows(ids, assignments_sql, amount=amount)

    def mark_embedded(self, ids: Collection[str]) -> None:
        """Record that the memories in `ids` have vectors."""
        self._update_rows(ids, "embedded = 1")

    def delete(self, ids: Collection[str]) -> None:
        """Delete the memories in `ids`, their events and links, and the records named by them."""
        self.delete_links(ids)
        self.delete_records("aliases", ids)
        self.delete_records(CHANGES_KIND, ids)
        self.delete_records(KEPT_KIND, ids)
        self.delete_rows(ids)
        where = self._build_event_predicate("memory_id")
        self.execute(f"DELETE FROM events WHERE {where}", ids=_encode_array(ids))

    def delete_rows(self, ids: Collection[str]) -> None:
        """Delete the memories in `ids` before reinserting them. Events and records are kept."""
        filter_index.delete_labels(self, self._fetch_by_ids(ids))
        where = self._build_id_predicate()
        self.execute(f"DELETE FROM memories WHERE {where}", ids=_encode_array(ids))

    def clear(self) -> None:
        """Delete all memories. Events and records are kept."""
        self.execute("DELETE FROM labels WHERE base = :base")
        self.execute(f"DELETE FROM memories WHERE {NAMESPACE_RANGE_SQL}")

    def _fetch_by_ids(self, ids: Collection[str]) -> dict[int, Memory]:
        where = self._build_id_predicate()
        return self._fetch_filtered(
            MemoryFilter(live=False), from_micros(0), where, ids=_encode_array(ids)
        )

    def _update_rows(self, ids: Collection[str], assignments_sql: str, /, **params: Any) -> None:
        where = self._build_id_predicate()
        sql = f"UPDATE memories SET {assignments_sql}, version = :version WHERE {where}"
        self.execute(sql, ids=_encode_array(ids), **params)

    def _build_id_predicate(self) -> str:
        ids_sql = self.dialect.build_array_select(":ids", str)
        return f"id IN ({ids_sql}) AND {NAMESPACE_RANGE_NO_INDEX_SQL}"

    # Events

    def get_events(
        self, ids: Collection[str] | None = None, *, by: EventColumn = "memory_id"
    ) -> list[Event]:
        """Return, oldest first, all events, or those whose column `by` holds one of `ids`."""
        where = "base = :base" if ids is None else self._build_event_predicate(by)
        sql = f"""SELECT {EVENTS.columns_sql} FROM events WHERE {where}
            ORDER BY happened_at, position"""
        event_rows = self.execute(sql, ids=_encode_array(ids or ()))
        with translate_decode_errors("event", self.state.name):
            return [
                Event(memory_id, kind, from_micros(happened_at), *other_fields)
                for memory_id, kind, happened_at, *other_fields in map(strip_checksum, event_rows)
            ]

    def add_events(self, events: Sequence[Event]) -> None:
        """Append `events`, and set `has_events` on their memories."""
        event_rows = (
            (e.memory_id, e.kind, to_micros(e.at), e.successor_id, e.anchor, e.reason)
            for e in events
        )
        self.insert_checksummed_rows(EVENTS, event_rows)
        self.set_has_events({event.memory_id for event in events})

    def set_has_events(self, ids: Collection[str]) -> None:
        """Flag those of `ids` that have events. Queries skip the event lookup for the others."""
        flag_sql = """CASE WHEN EXISTS (SELECT 1 FROM events
            WHERE base = :base AND memory_id = memories.id) THEN 1 ELSE 0 END"""
        self._update_rows(
            ids, f"checksum = checksum - has_events + {flag_sql}, has_events = {flag_sql}"
        )

    def _verify_events(self, flagged_ids: Collection[str]) -> None:
        """Raise StoreCorrupt if damage to their events may have made `flagged_ids` active."""
        found_ids = {event.memory_id for event in self.get_events(flagged_ids)}
        missing_ids = set(flagged_ids) - found_ids
        if not missing_ids:
            return
        # Selecting `kind` and comparing expressions avoids the index, which may be damaged.
        sql = f"""SELECT kind FROM events WHERE base + 0 = :base
            AND memory_id || '' IN ({self.dialect.build_array_select(":ids", str)}) LIMIT 1"""
        if self.execute(sql, ids=_encode_array(missing_ids)):
            raise StoreCorrupt(INDEX_CORRUPT_MESSAGE)

    def _build_event_predicate(self, column: EventColumn) -> str:
        return f"base = :base AND {column} IN ({self.dialect.build_array_select(':ids', str)})"

    # Records: named JSON values for state other than memories, such as which commits are mined

    def get_records(self, kind: str, names: Collection[str] | None = None) -> dict[str, Any]:
        """Return, by name, all records of `kind`, or those in `names`."""
        where = self._build_record_predicate(names)
        sql = f"SELECT {RECORDS.columns_sql} FROM records WHERE {where}"
        record_rows = self.execute(sql, kind=kind, names=_encode_array(names or ()))
        with translate_decode_errors("record", self.state.name):
            return {name: json.loads(value) for _, name, value in map(strip_checksum, record_rows)}

    def put_records(self, kind: str, values: Mapping[str, Any]) -> None:
        """Insert or replace the records of `kind` in `values`, which maps names to values."""
        self.delete_records(kind, values)
        record_rows = ((kind, name, _to_ascii_json(value)) for name, value in values.items())
        self.insert_checksummed_rows(RECORDS, record_rows)

    def delete_records(self, kind: str, names: Collection[str] | None = None) -> None:
        """Delete all records of `kind`, or those in `names`."""
        sql = f"DELETE FROM records WHERE {self._build_record_predicate(names)}"
        self.execute(sql, kind=kind, names=_encode_array(names or ()))

    def _build_record_predicate(self, names: Collection[str] | None) -> str:
        predicate = "base = :base AND kind = :kind"
        if names is None:
            return predicate
        return f"{predicate} AND name IN ({self.dialect.build_array_select(':names', str)})"


def _encode_array(values: Iterable[str]) -> str:
    return json.dumps(list(values))
