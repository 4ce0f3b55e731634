"""A LangGraph store in which each item is a memory, and a search with a query is a recall."""

import asyncio
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import cache, partial
from itertools import takewhile
from typing import Any

try:
    from langgraph.store import base
except ModuleNotFoundError as error:
    raise ImportError(
        "This adapter requires LangGraph. Run: pip install 'salience[langgraph]'"
    ) from error

from salience.adapters.batching import Batcher
from salience.adapters.redaction_log import log_redactions
from salience.adapters.sweeper import Sweeper
from salience.aio import AsyncStore, in_thread
from salience.embedding.chunking import PASSAGE_BREAK
from salience.errors import InvalidInput
from salience.models.document import KEY_SEPARATOR, Document, NewDocument, normalize_value
from salience.store import Store
from salience.utils.redaction import redact_data
from salience.utils.validation import format_value, validate_choice, validate_finite, validate_name

# An item's key is `langgraph.LABEL.LABEL..KEY`. A label is never empty and contains no dot.
_ROOT_COLLECTION = "langgraph"

_DEFAULT_SWEEP_INTERVAL_MINUTES = 5

type _ItemFields = dict[str, Any]


class _BaseStore(base.BaseStore):
    supports_ttl = True

    def __init__(
        self,
        store: Store | AsyncStore,
        *,
        fields: Sequence[str] | None = None,
        ttl: base.TTLConfig | None = None,
        redact: bool = True,
    ) -> None:
        self._documents = (store.sync if isinstance(store, AsyncStore) else store).documents
        self._fields = [fields] if isinstance(fields, str) else fields
        self._redact = redact
        self._batcher = Batcher(self.batch)
        self._sweeper = Sweeper(self._delete_expired)
        self.ttl_config = ttl

    def batch(self, ops: Iterable[base.Op]) -> list[base.Result]:
        """Run the reads in `ops` on the state before the batch, then apply its puts and deletes."""
        ops = list(ops)
        writes: dict[str, base.PutOp] = {}
        for op in ops:
            base.validate_op_namespace(op)
            if isinstance(op, base.PutOp):
                value = None if op.value is None else normalize_value(op.value)
                writes[_build_key(op.namespace, op.key)] = op._replace(value=value)
        results = self._run_reads(ops)
        new_documents = {
            key: self._build_document(op, op.value)
            for key, op in writes.items()
            if op.value is not None
        }
        deleted_keys = writes.keys() - new_documents.keys()
        if new_documents:
            self._documents.put(new_documents)
        if deleted_keys:
            self._documents.delete(deleted_keys)
        return results

    async def abatch(self, ops: Iterable[base.Op]) -> list[base.Result]:
        """Run `ops` on a worker thread, in one `batch` with those of any concurrent calls."""
        return await self._batcher.submit(list(ops))

    def _delete_expired(self) -> int:
        return self._documents.delete_expired(_ROOT_COLLECTION)

    def _start_sweeper(self, interval_minutes: float | None) -> Future[None]:
        if interval_minutes is None:
            configured = (self.ttl_config or {}).get("sweep_interval_minutes")
            interval_minutes = configured or _DEFAULT_SWEEP_INTERVAL_MINUTES
        if validate_finite(interval_minutes, "sweep_interval_minutes") <= 0:
            raise InvalidInput(f"sweep_interval_minutes must be above 0, not {interval_minutes}.")
        return self._sweeper.start(interval_minutes * 60)

    def _run_reads(self, ops: Sequence[base.Op]) -> list[base.Result]:
        """Return the result of each of `ops`, None for a put. Equal reads run only once."""
        item_fields = self._get_fields([op for op in ops if isinstance(op, base.GetOp)])
        run_search = _cache_by_repr(self._search_fields)
        run_listing = _cache_by_repr(
            partial(_list_namespaces, cache(self._documents.list_collections))
        )
        results: list[base.Result] = []
        for op in ops:
            match op:
                case base.PutOp():
                    results.append(None)
                case base.GetOp():
                    fields = item_fields.get(_build_key(op.namespace, op.key))
                    results.append(None if fields is None else base.Item(**_copy_value(fields)))
                case base.SearchOp():
                    results.append(
                        [base.SearchItem(**_copy_value(each)) for each in run_search(op)]
                    )
                case base.ListNamespacesOp():
                    results.append(list(run_listing(op)))
                case _:
                    raise InvalidInput(
                        f"ops must contain LangGraph store operations, not {format_value(op)}."
                    )
        return results

    def _get_fields(self, ops: Sequence[base.GetOp]) -> dict[str, _ItemFields]:
        """Return the items that `ops` name, by their full keys."""
        documents: dict[str, Document] = {}
        for refresh_ttl in {op.refresh_ttl for op in ops}:
            keys = {_build_key(op.namespace, op.key) for op in ops if op.refresh_ttl == refresh_ttl}
            documents |= self._documents.get_many(keys, refresh_ttl=refresh_ttl)
        return {key: _build_item_fields(document) for key, document in documents.items()}

    def _search_fields(self, op: base.SearchOp) -> list[_ItemFields]:
        documents = self._documents.search(
            _build_collection(op.namespace_prefix),
            query=op.query,
            value_filter=op.filter,
            offset=op.offset,
            limit=op.limit,
            refresh_ttl=op.refresh_ttl,
        )
        return [_build_item_fields(document) | {"score": document.score} for document in documents]

    def _build_document(self, op: base.PutOp, value: Mapping[str, Any]) -> NewDocument:
        redacted, secret_kinds = redact_data(value)
        if self._redact:
            log_redactions(secret_kinds, f"the item {format_value(op.key)}")
        paths = self._fields if op.index is None else op.index or []
        if paths is None:
            text = "\n".join(_iter_text_lines(redacted, ""))
        else:
            texts = (text for path in paths for text in base.get_text_at_path(redacted, path))
            text = PASSAGE_BREAK.join(texts)
        ttl_secs = None if op.ttl is None else validate_finite(op.ttl, "ttl") * 60
        return NewDocument(redacted if self._redact else dict(value), text, ttl_secs)


class SalienceStore(_BaseStore):
    """A LangGraph `BaseStore` backed by `store`. Pass it as `graph.compile(store=...)`.

    `fields` are the paths within a value that a query searches; the default is the whole value.
    `ttl` is LangGraph's time-to-live configuration. Values are returned after a JSON round trip,
    with secrets redacted. `redact=False` keeps secrets in the value only: the text that is indexed
    and embedded is always redacted.
    """

    def sweep_ttl(self) -> int:
        """Erase the expired items, which reads already omit, and return their count."""
        return self._delete_expired()

    def start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> Future[None]:
        """Call `sweep_ttl` on a thread every `sweep_interval_minutes`: by default, that of `ttl`.

        The result completes when the sweeper stops, and cancelling it stops the sweeper.
        """
        return self._start_sweeper(sweep_interval_minutes)

    def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        """Stop the sweeper. Return False if a sweep is still running after `timeout` seconds."""
        return self._sweeper.stop(timeout)


class AsyncSalienceStore(_BaseStore):
    """A `SalienceStore` whose TTL methods are awaited, as in LangGraph's asynchronous stores.

    A synchronous call, such as `put`, raises InvalidStateError if it would block an event loop.
    """

    def batch(self, ops: Iterable[base.Op]) -> list[base.Result]:
        """Run `ops` as `SalienceStore.batch` does, unless this thread is running an event loop."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise asyncio.InvalidStateError(
                "A synchronous call would block the event loop. Use aget, aput, asearch and so on."
            )
        return super().batch(ops)

    async def sweep_ttl(self) -> int:
        """Erase the expired items, which reads already omit, and return their count."""
        return await in_thread(self._delete_expired)

    async def start_ttl_sweeper(
        self, sweep_interval_minutes: float | None = None
    ) -> asyncio.Future[None]:
        """Sweep every `sweep_interval_minutes`, until the result is cancelled or it is stopped."""
        return asyncio.wrap_future(self._start_sweeper(sweep_interval_minutes))

    async def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        """Stop the sweeper. Return False if a sweep is still running after `timeout` seconds."""
        return await in_thread(self._sweeper.stop, timeout)


def _list_namespaces(
    list_collections: Callable[[str], set[str]], op: base.ListNamespacesOp
) -> list[tuple[str, ...]]:
    conditions = op.match_conditions or ()
    prefix = next((path for match_type, path in conditions if match_type == "prefix"), ())
    literal_prefix = list(takewhile(lambda label: label != "*", prefix))
    matches = {
        namespace[: op.max_depth]
        for namespace in map(_parse_namespace, list_collections(_build_collection(literal_prefix)))
        if all(_matches_path(namespace, *condition) for condition in conditions)
    }
    return sorted(matches)[op.offset : op.offset + op.limit]


def _cache_by_repr[Op, Result](function: Callable[[Op], Result]) -> Callable[[Op], Result]:
    """Return a memoized `function`. `functools.cache` cannot hash an operation with a filter."""
    results: dict[str, Result] = {}

    def call(op: Op) -> Result:
        cache_key = repr(op)
        if cache_key not in results:
            results[cache_key] = function(op)
        return results[cache_key]

    return call


def _build_collection(namespace: Sequence[str]) -> str:
    return validate_name(".".join((_ROOT_COLLECTION, *namespace)), "namespace")


def _build_key(namespace: Sequence[str], key: str) -> str:
    full_key = f"{_build_collection(namespace)}{KEY_SEPARATOR}{key}"
    return validate_name(full_key, "The joined namespace and key")


def _parse_namespace(collection: str) -> tuple[str, ...]:
    return tuple(collection.split(".")[1:])


def _matches_path(namespace: Sequence[str], match_type: str, path: Sequence[str]) -> bool:
    """Return whether `path` is a prefix or suffix of `namespace`. `*` matches any one label."""
    step = 1 if validate_choice(match_type, "match_type", ("prefix", "suffix")) == "prefix" else -1
    pairs = zip(namespace[::step], path[::step], strict=False)
    return len(path) <= len(namespace) and all(pattern in ("*", label) for label, pattern in pairs)


def _build_item_fields(document: Document) -> _ItemFields:
    memory = document.memory
    collection, _, key = str(memory.key).partition(KEY_SEPARATOR)
    return {
        "namespace": _parse_namespace(collection),
        "key": key,
        "value": document.value,
        "created_at": memory.created_at,
        "updated_at": memory.edited_at or memory.created_at,
    }


def _copy_value(fields: _ItemFields) -> _ItemFields:
    """Return `fields` with a deep copy of its value, since several operations can return it."""
    return fields | {"value": pickle.loads(pickle.dumps(fields["value"]))}  # faster than deepcopy


def _iter_text_lines(value: Any, field_name: str) -> Iterator[str]:
    """Yield one line for each scalar in `value`, prefixed with the name of its field."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _iter_text_lines(child, key)
    elif isinstance(value, list):
        for child in value:
            yield from _iter_text_lines(child, field_name)
    elif value not in (None, ""):
        yield str(value) if field_name in ("text", "content") else f"{field_name}: {value}"
