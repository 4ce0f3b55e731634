"""An `Engine` whose transactions run on a server, so that `git` works on a remote store as is."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast

from salience.core.engine import Engine, LocalStoreConfig
from salience.models.token import Token
from salience.remote.protocol import require_access
from salience.remote.proxy import Caller
from salience.remote.transaction import RemoteTable, RemoteWriter
from salience.remote.transport import Transport
from salience.storage.backend import WRITE_TIMEOUT_SECS, Backend
from salience.storage.query_builder import MemoryFilter
from salience.utils.datetimes import get_local_time

if TYPE_CHECKING:
    from salience.core.writer import Writer
    from salience.embedding.base import Embedder, EmbedderSpec

_RECORD_CACHE_SECS = 1.0


class RemoteBackend:
    """The part of `Backend` that `git` uses, on the server of `transport`, with `token`."""

    def __init__(self, transport: Transport, token: Token) -> None:
        self.location = transport.url
        self.transport = transport
        self.token = token
        self.stored_commit_count = 0
        """How many mined commits this client has stored."""
        self._cached_records: dict[tuple[str, str, str], str | None] = {}
        self._cache_expires_at = -math.inf

    @contextmanager
    def read(self, namespace: str) -> Iterator[RemoteTable]:
        """Yield a table of `namespace`. Each of its reads is a request, with its own snapshot."""
        table = self._create_table(namespace, 0)
        yield table
        if table.has_read_sync_state:  # the cached state must not be older than one in use
            self._cached_records = {}

    @contextmanager
    def write(self, namespace: str, timeout: float = WRITE_TIMEOUT_SECS) -> Iterator[RemoteTable]:
        """Yield a table of `namespace`, and commit it, waiting up to `timeout` for the lock."""
        require_access(self.token, "write")
        table = self._create_table(namespace, timeout)
        try:
            yield table
            table.commit()
            self.stored_commit_count += len(table.buffered_records.get("git.commit", ()))
        finally:
            self._cached_records = {}

    def read_record(self, namespace: str, kind: str, name: str) -> str | None:
        """Return the JSON text of the record `name` of `kind` in `namespace`, if it exists.

        Every store call reads the sync state, so the text is cached briefly. The server hides the
        commits that were mined since.
        """
        if time.monotonic() > self._cache_expires_at:
            self._cached_records = {}
            self._cache_expires_at = time.monotonic() + _RECORD_CACHE_SECS
        cache = self._cached_records
        key = namespace, kind, name
        if key not in cache:
            records = self._create_table(namespace, 0).get_records(kind, [name])
            cache[key] = json.dumps(records[name]) if records else None
        return cache[key]

    def close(self) -> None:
        """Close the connections."""
        self.transport.close()

    def _create_table(self, namespace: str, timeout: float) -> RemoteTable:
        return RemoteTable(Caller(self.transport, namespace, None), get_local_time(), timeout)


class RemoteEngine(Engine):
    """An engine over `backend` and `local_config`.

    The server embeds its own memories. `embedder` is only for the local store.
    """

    def __init__(
        self, backend: RemoteBackend, local_config: LocalStoreConfig, embedder: EmbedderSpec
    ) -> None:
        super().__init__(cast("Backend", backend), None, get_local_time, local_config=local_config)
        self._remote_backend = backend
        self._embedder_spec = embedder

    def _get_local_embedder(self, namespace: str) -> Embedder | None:
        if self._embedder_spec is None:
            return None
        from salience.embedding.base import is_remote_endpoint, resolve_embedder

        embedder = resolve_embedder(self._embedder_spec)
        return None if embedder is None or is_remote_endpoint(embedder) else embedder

    @contextmanager
    def open_writer(
        self, namespace: str, visibility: MemoryFilter, timeout: float = WRITE_TIMEOUT_SECS
    ) -> Iterator[Writer]:
        with self._remote_backend.write(namespace, timeout) as table:
            yield cast("Writer", RemoteWriter(table, visibility, self.now()))
