"""The store for asyncio. Each call runs the synchronous one on a worker thread.

Cancelling a call cancels only the wait: the call continues, and a write is still atomic.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from functools import wraps
from typing import Any, Concatenate, Self

from salience import factory
from salience.core.sessions import Session
from salience.models.memory import Memory
from salience.store import Store

__all__ = ["AsyncSession", "AsyncStore", "in_thread", "open"]


async def in_thread[**P, R](call: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Run `call` with `args` and `kwargs` on a worker thread, without blocking the event loop."""
    return await asyncio.to_thread(call, *args, **kwargs)


class _AsyncWrapper[S: (Store, Session)]:
    def __init__(self, sync: S) -> None:
        self.sync: S = sync
        """The synchronous object, which can be used alongside."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await in_thread(self.sync.close)

    def __repr__(self) -> str:
        return f"<Async{repr(self.sync)[1:]}"


def _make_async[S: (Store, Session), **P, R](
    method: Callable[Concatenate[S, P], R],
) -> Callable[Concatenate[_AsyncWrapper[S], P], Coroutine[Any, Any, R]]:
    """Return a method's async form, with the same signature and docstring."""
    return _make_eager_async(method, lambda result: result)


def _make_eager_async[S: (Store, Session), **P, R, T](
    method: Callable[Concatenate[S, P], R], evaluate: Callable[[R], T]
) -> Callable[Concatenate[_AsyncWrapper[S], P], Coroutine[Any, Any, T]]:
    """Like `_make_async`. `evaluate` runs a lazy result's reads off the event loop too."""

    @wraps(method)
    async def call(self: _AsyncWrapper[S], /, *args: P.args, **kwargs: P.kwargs) -> T:
        bound_method = getattr(self.sync, method.__name__)  # a remote store overrides it
        return await in_thread(lambda: evaluate(bound_method(*args, **kwargs)))

    return call


def _resolve_nearest(memory: Memory) -> Memory:
    _ = memory.nearest
    return memory


def _collect_records(records: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return list(records)


def _wrap_scope_method[**P](
    method: Callable[Concatenate[Store, P], Store],
) -> Callable[Concatenate[AsyncStore, P], AsyncStore]:
    @wraps(method)
    def call(self: AsyncStore, /, *args: P.args, **kwargs: P.kwargs) -> AsyncStore:
        return AsyncStore(getattr(self.sync, method.__name__)(*args, **kwargs))

    return call


def _wrap_open_function[**P](
    function: Callable[P, Store],
) -> Callable[P, Coroutine[Any, Any, AsyncStore]]:
    @wraps(function)
    async def call(*args: P.args, **kwargs: P.kwargs) -> AsyncStore:
        return AsyncStore(await in_thread(function, *args, **kwargs))

    return call


class AsyncSession(_AsyncWrapper[Session]):
    """A `Session` whose methods are awaited."""

    add = _make_async(Session.add)
    turns = _make_async(Session.turns)
    close = _make_async(Session.close)


class AsyncStore(_AsyncWrapper[Store]):
    """A `Store` whose methods are awaited, except those that do no I/O."""

    scope = _wrap_scope_method(Store.scope)
    namespaces = _make_async(Store.namespaces)

    remember = _make_eager_async(Store.remember, _resolve_nearest)
    remember_many = _make_async(Store.remember_many)
    update = _make_async(Store.update)
    reverse = _make_async(Store.reverse)
    resolve = _make_async(Store.resolve)
    withdraw = _make_async(Store.withdraw)
    restore = _make_async(Store.restore)
    supersede = _make_async(Store.supersede)
    dismiss_link = _make_async(Store.dismiss_link)
    mark_as_noise = _make_async(Store.mark_as_noise)
    forget = _make_async(Store.forget)
    forget_where = _make_async(Store.forget_where)
    preview_forget = _make_async(Store.preview_forget)
    checkpoint = _make_async(Store.checkpoint)

    recall = _make_async(Store.recall)
    query = _make_async(Store.query)
    count = _make_async(Store.count)
    context = _make_async(Store.context)
    get = _make_async(Store.get)
    history = _make_async(Store.history)
    events = _make_async(Store.events)
    links = _make_async(Store.links)

    get_status = _make_async(Store.get_status)
    get_stats = _make_async(Store.get_stats)
    record_served = _make_async(Store.record_served)
    record_context = _make_async(Store.record_context)
    flush_usage = _make_async(Store.flush_usage)

    import_records = _make_async(Store.import_records)
    export_records = _make_eager_async(Store.export_records, _collect_records)
    load_embedder = _make_async(Store.load_embedder)
    count_missing_vectors = _make_async(Store.count_missing_vectors)
    check_health = _make_async(Store.check_health)
    now = _make_async(Store.now)
    save_weights = _make_async(Store.save_weights)
    import_from = _make_async(Store.import_from)
    export_to = _make_async(Store.export_to)
    embed_missing = _make_async(Store.embed_missing)
    reembed = _make_async(Store.reembed)
    backup = _make_async(Store.backup)
    verify = _make_async(Store.verify)
    compact = _make_async(Store.compact)
    close = _make_async(Store.close)

    def session(self, id: str, /) -> AsyncSession:
        """Return the conversation `id`, to add turns to it or read them."""
        return AsyncSession(self.sync.session(id))


open = _wrap_open_function(factory.open)
