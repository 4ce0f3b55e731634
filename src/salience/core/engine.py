"""The state that all scopes of one open store share."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from salience.errors import InvalidInput, StoreError
from salience.models.memory import LinkedMemory
from salience.storage.backend import WRITE_TIMEOUT_SECS, Backend
from salience.storage.factory import open_backend
from salience.storage.query_builder import MemoryFilter
from salience.storage.usage import UsageTracker
from salience.utils.fork import ForkSafeLock

if TYPE_CHECKING:
    from salience.core.writer import Writer
    from salience.embedding.base import Embedder
    from salience.search.vectorizer import Vectorizer

NearestSearch = Callable[[], tuple[LinkedMemory, ...]]


class DeferredSearch:
    """A search for `Memory.nearest` that runs at most once, when its result is first needed."""

    def __init__(self, search: NearestSearch) -> None:
        self._search: NearestSearch | None = search
        self._result: tuple[LinkedMemory, ...] = ()

    def __call__(self) -> tuple[LinkedMemory, ...]:
        search = self._search
        if search is not None:
            self._result = search()
            self._search = None
        return self._result

    def finalize(self) -> None:
        """Run the search now, while the backend is open. If it fails, the result is empty."""
        with suppress(StoreError):
            self()
        self._search = None


class LocalStoreConfig(NamedTuple):
    """How to open the local store, which holds an engine's captured text."""

    get_path: Callable[[], Path] | None
    """Returns its file. None keeps it in memory."""
    passphrase: str | None


class Engine:
    """A backend, with the embedder, clock and usage counters that are used with it.

    `close_timeout` is how many seconds `close` waits for the write lock to save usage counters.
    Without `local_config`, the engine holds its own captured text.
    """

    def __init__(
        self,
        backend: Backend,
        embedder: Embedder | None,
        clock: Callable[[], datetime],
        *,
        close_timeout: float = 0,
        local_config: LocalStoreConfig | None = None,
    ) -> None:
        self.backend = backend
        self.embedder = embedder
        self.local_config = local_config
        self.usage = UsageTracker(backend)
        self.searched_namespaces: set[str] = set()
        self._clock = clock
        self._close_timeout = close_timeout
        self._deferred_searches: weakref.WeakSet[DeferredSearch] = weakref.WeakSet()
        self._deferred_lock = ForkSafeLock()
        self._local_engines: dict[str, Engine] = {}  # by namespace
        self._local_backend: Backend | None = None
        self._local_lock = ForkSafeLock()

    @cached_property
    def vectorizer(self) -> Vectorizer:
        from salience.search.vectorizer import Vectorizer

        return Vectorizer(self.backend, self.embedder)

    def now(self) -> datetime:
        """Return the clock's time."""
        now = self._clock()
        if not isinstance(now, datetime) or now.utcoffset() is None:
            raise InvalidInput(f"clock must return a datetime with a time zone, not {now!r}.")
        return now

    @contextmanager
    def open_writer(
        self, namespace: str, visibility: MemoryFilter, timeout: float = WRITE_TIMEOUT_SECS
    ) -> Iterator[Writer]:
        """Open a write transaction on `namespace`, in which `visibility` limits what is read."""
        from salience.core.writer import Writer

        with self.backend.write(namespace, timeout) as table:
            index = self.backend.get_index(table)
            yield Writer(table, index, self.vectorizer, visibility, self.now())

    def defer_search(self, search: NearestSearch) -> NearestSearch:
        """Return a memoized `search`. `close` runs it if it is still referenced and has not run."""
        deferred = DeferredSearch(search)
        with self._deferred_lock:
            self._deferred_searches.add(deferred)
        return deferred

    @cached_property
    def local_path(self) -> Path | None:
        """The file of the local store, which may not exist. None if it is not in a file."""
        get_path = self.local_config and self.local_config.get_path
        return get_path() if get_path else None

    def has_local_store(self) -> bool:
        """Return whether the local store exists. Another process may create it at any time."""
        path = self.local_path
        return self._local_backend is not None or (path is not None and path.exists())

    def open_local_engine(self, namespace: str) -> Engine:
        """Return an engine on the local store, with the model of `namespace`. Creates the file."""
        with self._local_lock:
            if namespace not in self._local_engines:
                self._local_backend = self._local_backend or self._open_local_backend()
                embedder = self._get_local_embedder(namespace)
                engine = Engine(self._local_backend, embedder, self._clock)
                if embedder:
                    engine.vectorizer.share_queries(self.vectorizer)
                self._local_engines[namespace] = engine
            return self._local_engines[namespace]

    def _get_local_embedder(self, namespace: str) -> Embedder | None:
        return self.embedder and self.vectorizer.get_local_embedder(namespace)

    def _open_local_backend(self) -> Backend:
        assert self.local_config is not None
        if self.local_path is None:
            return open_backend(":memory:", None)
        self.local_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return open_backend(str(self.local_path), self.local_config.passphrase)

    def reset_local_engine(self, namespace: str) -> None:
        """Discard the local engine of `namespace`, so that the next one has its current model."""
        with self._local_lock:
            if engine := self._local_engines.pop(namespace, None):
                engine.usage.close()

    def close(self) -> None:
        """Finish deferred work and close the backend."""
        with self._deferred_lock:
            pending = list(self._deferred_searches)
        for deferred in pending:
            deferred.finalize()
        for engine in self._local_engines.values():
            engine.usage.flush(self._close_timeout)
        if self._local_backend:
            self._local_backend.close()
        self.usage.flush(self._close_timeout)
        self.backend.close()
