"""`RemoteStore`: a `Store` behind `salience serve`.

Most members are generated from `protocol.OPERATIONS`. Those written here involve the client's
files, functions or worktree.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, cast

from salience.core.engine import LocalStoreConfig
from salience.core.scope import Scope
from salience.errors import InvalidInput, StoreError
from salience.git import store_locator
from salience.git.tracker import RepositoryTracker
from salience.git.worktree import Worktree
from salience.models.context import Context
from salience.models.memory import Memory, ProgressCallback
from salience.models.scoring import ScoreWeights
from salience.models.token import Token
from salience.remote.captured import MergingCaller
from salience.remote.context import build_remote_context, record_context
from salience.remote.engine import RemoteBackend, RemoteEngine
from salience.remote.protocol import TOKEN_PATH, is_agent_transcript
from salience.remote.proxy import proxy_members
from salience.remote.transport import Transport
from salience.store import Store

if TYPE_CHECKING:
    from salience.core.documents import DocumentStore
    from salience.core.sessions import Session
    from salience.core.status import StoreStatus
    from salience.core.tokens import TokenRegistry
    from salience.embedding.base import EmbedderSpec
    from salience.git.service import Repository
    from salience.transfer.report import ImportReport

_EMBED_REQUEST_SECS = 10.0


def open_remote_store(
    transport: Transport,
    namespace: str | None,
    agent: str | None,
    worktree: Worktree | None,
    passphrase: str | None,
    embedder: EmbedderSpec,
) -> Store:
    """Return the store behind `transport`, as seen from `worktree`.

    `namespace` defaults to the one that `init` saved. Otherwise it and `agent` are the token's.
    `passphrase` and `embedder` are those of the local store, which holds the captured sessions.
    """
    is_repository_store = False
    if worktree:
        is_repository_store = store_locator.is_repository_store(worktree, transport.url)
        namespace = namespace or store_locator.get_namespace(worktree, transport.url)
    tracker = RepositoryTracker(worktree, is_repository_store=is_repository_store)
    try:
        token = _fetch_token(transport)
    except BaseException:
        transport.close()
        raise
    get_local_path = partial(store_locator.get_local_store_path, transport.url)
    engine = RemoteEngine(
        RemoteBackend(transport, token), LocalStoreConfig(get_local_path, passphrase), embedder
    )
    scope = Scope(engine, namespace or token.namespace or "default", agent or token.agent, tracker)
    return RemoteStore(scope, owns_engine=True)


def _fetch_token(transport: Transport) -> Token:
    data = transport.send_request(TOKEN_PATH, None, {})
    try:
        return Token.from_json(data)
    except LookupError, TypeError:
        raise StoreError(f"{transport.url} is not a Salience server. Check the URL.") from None


@proxy_members()
class RemoteStore(Store):
    """A store whose operations run on a server. Get one from `salience.open`."""

    namespace = Store.namespace
    agent = Store.agent
    location = Store.location
    default_budget = Store.default_budget
    default_weights = Store.default_weights
    sessions = Store.sessions
    close = Store.close

    def __init__(self, scope: Scope, *, owns_engine: bool) -> None:
        super().__init__(scope, owns_engine=owns_engine)
        backend = cast("RemoteBackend", scope.backend)
        self.token = backend.token
        self._caller = MergingCaller(backend.transport, scope.namespace, scope.agent, scope=scope)

    @property
    def weights(self) -> ScoreWeights:
        checkout = {"weights": self.default_weights}
        weights: ScoreWeights = self._caller.send_call("weights", (), None, checkout)
        return weights

    @property
    def embedder(self) -> None:
        """None, because the server embeds."""

    @property
    def repository(self) -> Repository:
        from salience.remote.members import RemoteRepository

        return RemoteRepository(self._scope, self.embed_missing)

    @property
    def documents(self) -> DocumentStore:
        from salience.remote.members import RemoteDocumentStore

        return RemoteDocumentStore(self._caller)

    @property
    def tokens(self) -> TokenRegistry:
        from salience.remote.members import RemoteTokenRegistry

        return RemoteTokenRegistry(self._caller)

    def session(self, id: str, /) -> Session:
        from salience.remote.members import RemoteSession

        return RemoteSession(self._caller, id)

    def scope(self, *, track_repository: bool = True, **changes: Any) -> Store:
        for name in "backfill_timeout", "save_derived_data":
            changes.pop(name, None)  # the server decides
        if changes.get("agent", self.agent) is None:
            changes["agent"] = self.token.agent
        if not track_repository:
            changes["workspace"] = None
        return RemoteStore(replace(self._scope, **changes), owns_engine=False)

    def context(self, task: str | None = None, **options: Any) -> Context:
        return build_remote_context(self._caller, task, **options)

    def get_status(self) -> StoreStatus:
        status: StoreStatus = self._caller.call_operation("get_status")
        on_branch = status.on_branch
        if tracker := self._caller.get_tracker():  # only git can list the branch's commits
            view = self._scope.get_view()
            if commits := tracker.list_branch_commits(view.checkout):
                with self._scope.read() as table:
                    on_branch += table.count(view.filter.where("anchor", "in", commits), view.now)
        return replace(status, location=self.location, on_branch=on_branch)

    def record_served(self, /, channel: str, **amounts: int) -> None:
        with suppress(StoreError):  # usage counters never fail a read
            self._caller.call_operation("record_served", [channel], amounts)

    def record_context(self, channel: str, memories: Sequence[Memory], tokens: int) -> None:
        record_context(self._caller, channel, memories, tokens)

    def embed_missing(
        self, *, timeout: float | None = None, progress: ProgressCallback | None = None
    ) -> int:
        from salience.search.backfill import parse_time_limit

        # One request for a long history would time out, and its retry would embed concurrently.
        remaining_secs = parse_time_limit(timeout, "timeout")
        deadline = time.monotonic() + remaining_secs
        total_count = 0
        while True:
            options = {"timeout": min(remaining_secs, _EMBED_REQUEST_SECS)}
            count: int = self._caller.call_operation("embed_missing", (), options)
            total_count += count
            remaining_secs = deadline - time.monotonic()
            if not count or remaining_secs <= 0:
                return total_count

    def flush_usage(self) -> None:
        """The server buffers and writes the counters."""

    def import_from(
        self, /, source: str | os.PathLike[str] | bytes, **options: Any
    ) -> ImportReport:
        if is_agent_transcript(source) and (report := self.sessions.import_file(source, **options)):
            return report
        if isinstance(source, str | os.PathLike):
            if not options.get("append"):
                raise InvalidInput(
                    f"A remote store cannot follow the edits of {source}. Pass --append "
                    "(append=True) to add its records."
                )
            try:
                source = Path(source).expanduser().read_bytes()
            except OSError as error:
                raise InvalidInput(f"Cannot read {source!s}: {error.strerror}.") from None
        return cast("ImportReport", self._caller.call_operation("import_from", [source], options))

    def export_to(self, /, to: str | os.PathLike[str] | TextIO, **options: Any) -> int:
        from salience.transfer.exporter import open_export_output, resolve_export_format

        overwrite = options.pop("overwrite", False)
        options["format"] = resolve_export_format(to, options.get("format"))
        text, memory_count = self._caller.call_operation("export_to", (), options)
        with open_export_output(to, options["format"], overwrite=overwrite) as output:
            output.write(text)
        return int(memory_count)

    def export_records(self, /, **options: Any) -> Iterator[dict[str, Any]]:
        records: list[dict[str, Any]] = self._caller.call_operation("export_records", (), options)
        return iter(records)
