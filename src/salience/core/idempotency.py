"""Idempotency keys. They are saved in the store, so a retry may go to any replica.

A key is reserved before its write starts, so the write runs at most once. A saved result contains
ids and counts but no text, which would otherwise outlive `forget`.
"""

import hashlib
from collections.abc import Callable
from typing import Any

from salience.core.queries import get_memory
from salience.core.scope import Scope
from salience.errors import EmbeddingError, InvalidInput, NotFound, RequestPending, StoreBusy
from salience.models.memory import Memory
from salience.models.token import TOKEN_NAMESPACE
from salience.utils.datetimes import DAY_MICROS, to_micros

# Records are partitioned by day, in a ring, so that expiry deletes one partition with no scan.
# Three are searched: yesterday's, today's, and tomorrow's for a replica whose clock is ahead.
_PARTITION_COUNT = 4
_UNCOMMITTED_ERRORS = (InvalidInput, NotFound, EmbeddingError, StoreBusy)


def run_once(scope: Scope, key: str, request: bytes, write: Callable[[], Any]) -> Any:
    """Return the result of `write`, or the saved result if `key` was used in the last day.

    `request` identifies the write: using `key` for a different one raises InvalidInput. `write`
    returns a memory, a list of memories, or a JSON value with no user text.
    """
    name = hashlib.sha256(repr((key, scope.namespace, scope.agent)).encode()).hexdigest()
    # `key` is not saved, so as a salt it prevents guessing the request from its digest.
    record = {"digest": hashlib.sha256(key.encode() + request).hexdigest()}
    day = to_micros(scope.now()) // DAY_MICROS
    kind = _get_record_kind(day)
    with scope.backend.write(TOKEN_NAMESPACE) as table:
        existing: dict[str, Any] = {}
        for offset in (-1, 0, 1):
            existing |= table.get_records(_get_record_kind(day + offset), [name])
        if not existing:
            table.delete_records(_get_record_kind(day + 2))
            table.put_records(kind, {name: record})
    if existing:
        return _replay_result(scope, existing[name], record["digest"])
    try:
        result = write()
    except _UNCOMMITTED_ERRORS:  # after any other error, the write may have been committed
        with scope.backend.write(TOKEN_NAMESPACE) as table:
            table.delete_records(kind, [name])
        raise
    with scope.backend.write(TOKEN_NAMESPACE) as table:
        table.put_records(kind, {name: record | {"result": _serialize_result(result)}})
    return result


def _get_record_kind(day: int) -> str:
    return f"request:{day % _PARTITION_COUNT}"


def _replay_result(scope: Scope, record: dict[str, Any], digest: str) -> Any:
    if record["digest"] != digest:
        raise InvalidInput("The Idempotency-Key was used for a different request. Use a new key.")
    if "result" not in record:
        raise RequestPending("An earlier request with this Idempotency-Key has not finished.")
    return _deserialize_result(scope, record["result"])


def _serialize_result(result: Any) -> Any:
    if isinstance(result, Memory):
        return {"id": result.id, "redactions": result.redactions}
    return list(map(_serialize_result, result)) if isinstance(result, list) else {"value": result}


def _deserialize_result(scope: Scope, saved: Any) -> Any:
    if isinstance(saved, list):
        return [_deserialize_result(scope, item) for item in saved]
    if "value" in saved:
        return saved["value"]
    return get_memory(scope, saved["id"]).with_fields({"redactions": tuple(saved["redactions"])})
