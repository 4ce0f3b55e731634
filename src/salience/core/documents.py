"""JSON documents, by key or by session, that are saved as searchable memories."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import batched, chain, islice
from typing import Any, Unpack

from salience.core.deletion import forget_where
from salience.core.document_filters import matches_filter, validate_filter
from salience.core.drafts import create_default_memory, sanitize_content
from salience.core.payloads import (
    Payload,
    encode_payload,
    insert_payloads,
    read_inline_values,
    read_value,
)
from salience.core.scope import ReadView, Scope
from salience.core.writer import embed_drafts
from salience.models.document import KEY_SEPARATOR, Document, NewDocument, NewTurn, Turn
from salience.models.filters import Filters
from salience.models.memory import Memory
from salience.search.request import SearchRequest
from salience.storage.document_queries import select_keys
from salience.storage.query_builder import MemoryFilter
from salience.storage.scan import select_ids
from salience.storage.table import Table
from salience.utils.datetimes import compute_expiry, to_micros
from salience.utils.validation import MAX_K, validate_int

MAX_INDEXED_CHARS = 20_000

_RANKED_TYPE = "semantic"
_UNRANKED_TYPE = "working"
_PLACEHOLDER_CONTENT = "(no text)"
_TTL_METADATA_KEY = "ttlSeconds"
_FILTER_BATCH_SIZE = 256


class DocumentStore:
    """The documents that one agent wrote in one namespace. Get one from `Store.documents`."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    # Documents by key

    def get_many(self, keys: Collection[str], *, refresh_ttl: bool = False) -> dict[str, Document]:
        """Return the documents for those of `keys` that exist. `refresh_ttl` restarts their TTL."""
        view = self._get_view()
        with self._scope.read() as table:
            memories = table.select(view.filter.where("key", "in", tuple(keys)), view.now)
            documents = [_read_document(table, memory) for memory in memories]
        if refresh_ttl:
            self._refresh_ttls(view, documents)
        return {str(document.memory.key): document for document in documents}

    def search(
        self,
        collection: str,
        *,
        query: str | None = None,
        value_filter: dict[str, Any] | None = None,
        offset: int = 0,
        limit: int = 10,
        refresh_ttl: bool = False,
    ) -> list[Document]:
        """Return `limit` documents from `offset` in `collection` and its subcollections.

        Their values match `value_filter`. With a `query` they are in the order of `recall`, and
        those without text come last. `refresh_ttl` restarts the time to live of the results.
        """
        stop = validate_int(offset, "offset") + validate_int(limit, "limit")
        validate_filter(value_filter or {})
        view = self._get_view()
        if query and query.strip() and stop:
            documents = self._rank_documents(view, collection, query, value_filter, stop)[offset:]
        else:
            in_collection = _filter_by_collection(view.filter, collection)
            documents = self._list_documents(in_collection, view.now, value_filter, offset, stop)
        if refresh_ttl:
            self._refresh_ttls(view, documents)
        return documents

    def list_collections(self, collection: str) -> set[str]:
        """Return those of `collection` and its subcollections that contain a document."""
        view = self._get_view()
        with self._scope.read() as table:
            keys = select_keys(table, _filter_by_collection(view.filter, collection), view.now)
        return set(map(_get_collection, keys.values()))

    def put(self, documents: Mapping[str, NewDocument]) -> None:
        """Insert or replace `documents`, by key, in one transaction."""
        view = self._get_view()
        payloads = self._prepare_payloads(
            view, [(new.value, _build_document_fields(key, new)) for key, new in documents.items()]
        )
        same_keys = view.filter._replace(live=False).where("key", "in", tuple(documents))
        with self._scope.write(same_keys._replace(conditions=())) as writer:
            existing = writer.table.select(same_keys, view.now)
            live_by_key = {m.key: m for m in existing if m.status == "active" and not m.expired}
            for index, (key, payload) in enumerate(zip(documents, payloads, strict=True)):
                replaced = live_by_key.get(key)
                changes: dict[str, Any]
                if replaced is None:
                    # Distinct timestamps preserve the batch's order, even after a replacement.
                    changes = {"created_at": writer.now + timedelta(microseconds=index)}
                else:
                    changes = {
                        "id": replaced.id,
                        "created_at": replaced.created_at,
                        "updated_at": writer.now,
                        "edited_at": writer.now,
                    }
                payload.draft.memory = payload.draft.memory.with_fields(changes)
            if existing:
                writer.delete_memories([memory.id for memory in existing])
            insert_payloads(writer, payloads)

    def delete(self, keys: Collection[str]) -> None:
        """Permanently delete the documents for `keys`."""
        self._forget_matches(key=keys)

    def delete_expired(self, collection: str) -> int:
        """Permanently delete the expired documents in and under `collection`. Return the count."""
        view = self._get_view()
        expired = _filter_by_collection(view.filter._replace(live=False), collection).where(
            "expires_at", "lte", to_micros(view.now)
        )
        with self._scope.read() as table:
            ids = select_ids(table, expired, view.now)
            keys = set(select_keys(table, expired, view.now).values())
        if ids:  # by id, since a key may be written again in the meantime
            forget_where(self._scope, only_ids=ids, key=keys)
        return len(keys)

    # Documents by session

    def list_turns(self, session: str, limit: int | None = None) -> list[Turn]:
        """Return the turns of `session`, or the last `limit` of them, oldest first."""
        view = self._get_view()
        limit = None if limit is None else validate_int(limit, "limit")
        in_session = view.filter.where("session", "eq", session)
        with self._scope.read() as table:
            memories = table.select(in_session, view.now, "newest", limit)
            return [Turn(memory, read_value(table, memory)) for memory in reversed(memories)]

    def append_turns(self, session: str, turns: Sequence[NewTurn]) -> None:
        """Append `turns` to `session` in one transaction."""
        view = self._get_view()
        payloads = self._prepare_payloads(
            view, [(turn.value, _build_turn_fields(session, turn)) for turn in turns]
        )
        in_session = view.filter.where("session", "eq", session)
        with self._scope.write(in_session) as writer:
            # Turns are ordered by `created_at`, and the clock can go backwards.
            latest = writer.table.select(in_session, view.now, "newest", 1)
            created_at = max([writer.now, *(memory.created_at for memory in latest)])
            for payload in payloads:
                payload.draft.memory = payload.draft.memory.with_fields({"created_at": created_at})
            insert_payloads(writer, payloads)

    def clear_session(self, session: str) -> None:
        """Permanently delete the turns of `session`."""
        self._forget_matches(session=session)

    def _get_view(self) -> ReadView:
        """Return the live memories that this scope can have written, and no other agent's."""
        view = self._scope.get_view()
        if self._scope.agent is None:
            return view._replace(filter=view.filter.where("shared", "eq", 1))
        return view._replace(filter=view.filter.where("agent", "eq", self._scope.agent))

    def _list_documents(
        self,
        memory_filter: MemoryFilter,
        now: datetime,
        value_filter: dict[str, Any] | None,
        start: int,
        stop: int,
    ) -> list[Document]:
        """Return the matches from `start` to `stop`, grouped by collection, oldest first."""
        with self._scope.read() as table:
            slots_by_collection = defaultdict(list)
            for slot, key in select_keys(table, memory_filter, now, oldest_first=True).items():
                slots_by_collection[_get_collection(key)].append(slot)
            slots: Iterable[int] = chain.from_iterable(slots_by_collection.values())
            if value_filter:
                slots = _iter_matching_slots(table, now, slots, value_filter)
            page_slots = list(islice(slots, start, stop))
            memories = table.get_search_results(memory_filter, now, page_slots)
            return [_read_document(table, memory) for memory in memories]

    def _rank_documents(
        self,
        view: ReadView,
        collection: str,
        query: str,
        value_filter: dict[str, Any] | None,
        limit: int,
    ) -> list[Document]:
        """Return up to `limit` documents: the hits for `query`, then those that have no text."""
        in_collection = _filter_by_collection(view.filter, collection)
        # With an equality on `type`, SQLite would scan that type instead of the key range.
        ranked = in_collection.where("type", "lt", _UNRANKED_TYPE)
        unranked = in_collection.where("type", "gte", _UNRANKED_TYPE)
        if value_filter:  # applied before the limit, or matches could be missed
            with self._scope.read() as table:
                keys = select_keys(table, ranked, view.now)
                slots = _iter_matching_slots(table, view.now, keys, value_filter)
                ranked = view.filter.where("key", "in", tuple(keys[slot] for slot in slots))
        request = SearchRequest(
            query=sanitize_content(query, MAX_INDEXED_CHARS),
            k=min(limit, MAX_K),
            score_by_cosine=True,
        )
        hits = self._scope.search(request, view._replace(filter=ranked))
        with self._scope.read() as table:
            documents = [_read_document(table, hit.memory, hit.score) for hit in hits]
        if len(documents) < limit:
            remaining = limit - len(documents)
            documents += self._list_documents(unranked, view.now, value_filter, 0, remaining)
        return documents

    def _refresh_ttls(self, view: ReadView, documents: Sequence[Document]) -> None:
        memories = (document.memory for document in documents)
        keys = tuple(memory.key for memory in memories if _TTL_METADATA_KEY in memory.metadata)
        if not keys:
            return
        same_keys = view.filter.where("key", "in", keys)
        with self._scope.write(same_keys) as writer:
            for memory in writer.table.select(same_keys, view.now):
                ttl_secs = memory.metadata.get(_TTL_METADATA_KEY)
                if ttl_secs:
                    expires_at = compute_expiry(writer.now, ttl_secs)
                    writer.update_memory(memory, {"expires_at": expires_at})

    def _prepare_payloads(
        self, view: ReadView, entries: Sequence[tuple[dict[str, Any], dict[str, Any]]]
    ) -> list[Payload]:
        """Encode and embed `entries`, pairs of a value and fields, before the write lock."""
        scope = self._scope
        defaults = create_default_memory(
            scope.namespace, scope.agent, "system", view.now, branch=view.checkout.branch
        )
        payloads = [encode_payload(value, fields, defaults) for value, fields in entries]
        embed_drafts(scope.vectorizer, scope.namespace, [payload.draft for payload in payloads])
        return payloads

    def _forget_matches(self, **filters: Unpack[Filters]) -> None:
        """Delete this scope's own memories that match `filters`, live or not."""
        view = self._get_view()
        conditions = view.filter.conditions + self._scope.parse_filters(filters)
        own_matches = view.filter._replace(conditions=conditions, live=False)
        with self._scope.read() as table:
            ids = select_ids(table, own_matches, view.now)
        if ids:  # otherwise no write lock is needed
            forget_where(self._scope, only_ids=ids, **filters)


def _build_document_fields(key: str, document: NewDocument) -> dict[str, Any]:
    content = sanitize_content(document.text, MAX_INDEXED_CHARS)
    return {
        "content": content or _PLACEHOLDER_CONTENT,
        "type": _RANKED_TYPE if content else _UNRANKED_TYPE,
        "key": key,
        "ttl": document.ttl_secs,
        "metadata": document.ttl_secs and {_TTL_METADATA_KEY: document.ttl_secs},
    }


def _build_turn_fields(session: str, turn: NewTurn) -> dict[str, Any]:
    return {
        "content": sanitize_content(turn.text, MAX_INDEXED_CHARS) or _PLACEHOLDER_CONTENT,
        "session": session,
        "type": "episodic" if turn.role else "working",
        "role": turn.role or "tool",
        "author": turn.author,
    }


def _get_collection(key: str) -> str:
    return key.partition(KEY_SEPARATOR)[0]


def _filter_by_collection(memory_filter: MemoryFilter, collection: str) -> MemoryFilter:
    """Add the key range of `collection` to `memory_filter`. In ASCII, "/" follows "."."""
    return memory_filter.where("key", "gte", f"{collection}.").where("key", "lt", f"{collection}/")


def _iter_matching_slots(
    table: Table, now: datetime, slots: Iterable[int], value_filter: dict[str, Any]
) -> Iterator[int]:
    """Yield those of `slots` whose values match `value_filter`, reading one batch at a time."""
    for batch in batched(slots, _FILTER_BATCH_SIZE, strict=False):
        values = read_inline_values(table, batch)
        others = table.get_by_slots(MemoryFilter(live=False), now, set(batch) - values.keys())
        values |= {slot: _read_document(table, memory).value for slot, memory in others.items()}
        yield from (slot for slot in batch if matches_filter(values[slot], value_filter))


def _read_document(table: Table, memory: Memory, score: float | None = None) -> Document:
    """Return the document of `memory`. If it has no value, the value is built from its content."""
    value = read_value(table, memory)
    return Document(memory, {"content": memory.content} if value is None else value, score)
