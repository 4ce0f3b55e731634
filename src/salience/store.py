"""`Store`: the public API, and the only entry point for the interfaces.

Each method delegates to a core operation or a service. Most are imported inside the method, so that
a short-lived process loads only what it calls.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self, TextIO, Unpack

from salience.core import local_scope, queries
from salience.core.scope import Scope
from salience.models.context import Context, TokenCounter
from salience.models.filters import Filters, OneOrMany
from salience.models.memory import Event, Hit, Memory, MemoryLinks, ProgressCallback, Reranker
from salience.models.scoring import ScoreWeights
from salience.utils.datetimes import DateTimeLike, DurationLike

if TYPE_CHECKING:
    from salience.core.analytics import Analytics
    from salience.core.documents import DocumentStore
    from salience.core.sessions import Session
    from salience.core.statistics import Stats
    from salience.core.status import StoreStatus
    from salience.core.tokens import TokenRegistry
    from salience.embedding.base import Embedder
    from salience.git.service import Repository
    from salience.transfer.capture.service import CapturedSessions
    from salience.transfer.report import ImportReport
    from salience.upkeep.compaction import CompactionResult
    from salience.upkeep.integrity import VerificationResult

_UNCHANGED: Any = object()


class Store:
    """The memories of one namespace, as one agent sees them. Get one from `salience.open`.

    Every method is thread-safe. Wherever an `id` is taken, a unique prefix of it works too.
    """

    def __init__(self, scope: Scope, *, owns_engine: bool) -> None:
        self._scope = scope
        self._owns_engine = owns_engine

    # Properties

    @property
    def namespace(self) -> str:
        """The name of the namespace."""
        return self._scope.namespace

    @property
    def agent(self) -> str | None:
        """The agent whose private memories are visible. None sees those of every agent."""
        return self._scope.agent

    @property
    def location(self) -> str:
        """The path or URL of the store, without any password."""
        return self._scope.backend.location

    @property
    def embedder(self) -> Embedder | None:
        """The embedder of this namespace."""
        return self._scope.vectorizer.get_embedder(self.namespace)

    @property
    def weights(self) -> ScoreWeights:
        """The weights that `recall` uses by default: those saved, or else `default_weights`."""
        return queries.get_weights(self._scope)

    @property
    def default_weights(self) -> ScoreWeights:
        """The weights in the repository's settings, or else the built-in ones."""
        return self._scope.read_defaults().weights

    @property
    def default_budget(self) -> int:
        """The token budget that `context` uses by default."""
        return self._scope.read_defaults().budget

    @property
    def repository(self) -> Repository:
        """The operations on the git repository that the store was opened from."""
        from salience.git.service import Repository

        return Repository(self._scope)

    @property
    def sessions(self) -> CapturedSessions:
        """The sessions of coding agents that are captured from hooks and transcripts."""
        from salience.transfer.capture.service import CapturedSessions

        return CapturedSessions(self._scope, self.remember)

    @property
    def analytics(self) -> Analytics:
        """The aggregate queries behind the dashboard."""
        from salience.core.analytics import Analytics

        return Analytics(self._scope)

    @property
    def documents(self) -> DocumentStore:
        """The JSON documents of the framework adapters."""
        from salience.core.documents import DocumentStore

        return DocumentStore(self._scope)

    @property
    def tokens(self) -> TokenRegistry:
        """The access tokens of the HTTP server."""
        from salience.core.tokens import TokenRegistry

        return TokenRegistry(self._scope)

    def scope(
        self,
        *,
        namespace: str = _UNCHANGED,
        agent: str | None = _UNCHANGED,
        backfill_timeout: float = _UNCHANGED,
        track_repository: bool = True,
        save_derived_data: bool = True,
    ) -> Store:
        """Return a store for another `namespace` or `agent`, on the same connection and model.

        `backfill_timeout` is as in `salience.open`. `track_repository=False` ignores the repository
        that this store was opened from. With `save_derived_data=False`, a read stores no vector,
        link or index. Options that are omitted are inherited.
        """
        options = {"namespace": namespace, "agent": agent, "backfill_timeout": backfill_timeout}
        changes: dict[str, Any] = {k: v for k, v in options.items() if v is not _UNCHANGED}
        if not track_repository:
            changes["workspace"] = None
        if not save_derived_data:
            changes |= {"saves_derived_data": False, "backfill_timeout": 0}
        return Store(replace(self._scope, **changes), owns_engine=False)

    def namespaces(self) -> list[str]:
        """Return the names of the namespaces that contain a memory."""
        return queries.list_namespaces(self._scope)

    def now(self) -> datetime:
        """Return the time of the store's clock."""
        return self._scope.now()

    # Writing

    def remember(
        self,
        content: str,
        *,
        type: str | None = None,
        role: str = "user",
        module: str | None = None,
        files: Iterable[str] | None = None,
        tags: Mapping[str, str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        importance: float = 0.5,
        key: str | None = None,
        supersedes: str | None = None,
        session: str | None = None,
        author: str | None = None,
        shared: bool | None = None,
        pinned: bool = False,
        ttl: DurationLike | None = None,
        created_at: DateTimeLike | None = None,
        vector: Any = None,
    ) -> Memory:
        """Store `content` and return the memory, or return the live memory that it duplicates.

        `type`, `role`, `module`, `files`, `tags`, `metadata`, `session` and `author` describe it,
        and can be filtered on. `importance` is from 0 to 1. `shared` shows it to other agents, and
        `pinned` puts it first in every context. `ttl` expires it, `created_at` backdates it, and
        `vector` replaces the embedder's vector.

        An equal `key`, or an id in `supersedes`, supersedes an earlier memory. With `supersedes`,
        an omitted `type`, `module`, `files` or `shared` is inherited from that memory.

        The result's `nearest` are the earlier memories that it may replace (see `supersede`), and
        its `conflicts` are those of them that it seems to contradict. Its `redactions` are the
        kinds of secret that were removed.
        """
        fields = {name: value for name, value in locals().items() if name != "self"}
        from salience.core.mutations import add_memory

        return add_memory(self._scope, fields)

    def remember_many(
        self, memories: Iterable[Mapping[str, Any]], *, progress: ProgressCallback | None = None
    ) -> list[Memory]:
        """Store `memories`, mappings of the arguments of `remember`, in one transaction.

        `role` defaults to `system`, since a bulk load is not a manual capture. `progress` is called
        with the number of texts embedded and the total.
        """
        from salience.core.mutations import add_memories

        return add_memories(self._scope, memories, progress)

    def update(self, id: str, /, **changes: Any) -> Memory:
        """Apply `changes` to the memory `id` and return it. Old `content` stays in its history.

        `ttl` counts from now. None clears `ttl`, `module`, `files`, `tags` or `metadata`.
        """
        from salience.core.mutations import update_memory

        return update_memory(self._scope, id, changes)

    def reverse(self, id: str, /, *, reason: str | None = None) -> Memory:
        """Mark the memory `id` as no longer true, with a `reason`. `restore` undoes it."""
        from salience.core.mutations import set_status

        return set_status(self._scope, id, "reversed", reason)

    def resolve(self, id: str, /, *, reason: str | None = None) -> Memory:
        """Mark the memory `id`, such as debt, as done, with a `reason`. `restore` undoes it."""
        from salience.core.mutations import set_status

        return set_status(self._scope, id, "resolved", reason)

    def withdraw(self, id: str, /, *, reason: str | None = None) -> Memory:
        """Call `resolve` with `id` and `reason` if the memory is debt, and `reverse` otherwise."""
        from salience.core.mutations import withdraw_memory

        return withdraw_memory(self._scope, id, reason)

    def restore(self, id: str, /, *, replace: bool = False) -> Memory:
        """Make the reversed, resolved or superseded memory `id` active again.

        With `replace`, it supersedes the memory that had replaced it. An earlier text of an edited
        memory always does.
        """
        from salience.core.mutations import restore_memory

        return restore_memory(self._scope, id, replace=replace)

    def supersede(self, id: str, /, *, by: str, reason: str | None = None) -> Memory:
        """Mark the memory `id` as replaced `by` another, with a `reason`. `restore` undoes it."""
        from salience.core.mutations import supersede_memory

        return supersede_memory(self._scope, id, by, reason)

    def dismiss_link(self, id: str, other_id: str, /) -> None:
        """Record that `id` and `other_id` are both true. They stay unlinked until one is edited."""
        from salience.core.links import dismiss_link

        dismiss_link(self._scope, id, other_id)

    def mark_as_noise(self, id: str, /) -> Memory:
        """Lower the importance of the memory `id` by 0.25, because it did not help."""
        from salience.core.mutations import mark_as_noise

        return mark_as_noise(self._scope, id)

    def forget(self, *ids: str) -> int:
        """Erase the memories `ids` and their earlier versions. Return the count."""
        from salience.core.deletion import forget_memories

        return forget_memories(self._scope, ids)

    def forget_where(
        self,
        *,
        everything: bool = False,
        only_ids: Collection[str] | None = None,
        **filters: Unpack[Filters],
    ) -> int:
        """Erase every memory that matches `filters`, live or not, and return the count.

        Without filters it requires `everything=True`. `only_ids` limits it to those ids, such as
        the result of `preview_forget`. An agent erases only its own memories.
        """
        from salience.core.deletion import forget_where

        return forget_where(self._scope, everything=everything, only_ids=only_ids, **filters)

    def preview_forget(
        self, *ids: str, everything: bool = False, **filters: Unpack[Filters]
    ) -> list[Memory]:
        """Return what `forget` would erase for `ids`, with earlier versions, oldest first.

        Without `ids`, return what `forget_where` would erase for `everything` and `filters`.
        """
        from salience.core.deletion import preview_forget

        return preview_forget(self._scope, ids, everything=everything, **filters)

    def session(self, id: str, /) -> Session:
        """Return the conversation `id`, to add turns to it or read them."""
        from salience.core.sessions import Session

        return Session(self._scope, id)

    def checkpoint(
        self, goal: str, state: str = "", next_steps: OneOrMany = (), *, role: str = "assistant"
    ) -> Memory:
        """Store the `goal`, `state` and `next_steps` of unfinished work, written by `role`.

        The latest checkpoint of a branch is in the next context on that branch.
        """
        from salience.core.sessions import save_checkpoint

        return save_checkpoint(self._scope, goal, state, next_steps, role)

    def save_weights(self, weights: ScoreWeights | None) -> None:
        """Save `weights` as the namespace's defaults. None deletes the saved weights."""
        from salience.core.mutations import save_weights

        save_weights(self._scope, weights)

    # Reading

    def recall(
        self,
        query: str | None = None,
        *,
        vector: Any = None,
        k: int = 10,
        mode: str = "hybrid",
        weights: ScoreWeights | None = None,
        track: bool = True,
        as_of: DateTimeLike | None = None,
        min_score: float | None = None,
        relevant_only: bool = False,
        rerank: bool | Reranker = False,
        **filters: Unpack[Filters],
    ) -> list[Hit]:
        """Return the top `k` live memories for `query`, `vector` or both, by recall score.

        `mode` is hybrid, vector or keyword, and `weights` overrides the store's. `filters` apply
        before ranking, and `as_of` reads the store as it was at that time. `min_score` drops lower
        scores, and `relevant_only` drops hits below the relevance floor. `track=False` does not
        increment access counts.

        `rerank=True` rescores the top 25 hits with a cross-encoder. `rerank` may also be a function
        of the query and a list of passages, which returns a log-odds or a probability for each.
        """
        from salience.search.request import SearchRequest

        request = SearchRequest(
            query=query,
            vector=vector,
            mode=mode,
            k=k,
            weights=weights,
            min_score=min_score,
            relevant_only=relevant_only,
            track=track,
            rerank=rerank,
        )
        return queries.recall_memories(self._scope, request, filters, as_of)

    def query(
        self,
        *,
        sort: str = "quality",
        limit: int | None = None,
        offset: int = 0,
        all: bool = False,
        as_of: DateTimeLike | None = None,
        **filters: Unpack[Filters],
    ) -> list[Memory]:
        """Return the memories that match `filters`, sorted before `limit` and `offset` apply.

        `sort` is quality, newest, oldest, importance or uses. `all` adds retired and expired
        memories, and the raw types that no `type` or `session` filter selects. `as_of` reads the
        store as it was at that time.
        """
        return queries.query_memories(
            self._scope,
            filters,
            sort=sort,
            limit=limit,
            offset=offset,
            include_all=all,
            as_of=as_of,
        )

    def count(
        self, *, all: bool = False, as_of: DateTimeLike | None = None, **filters: Unpack[Filters]
    ) -> int:
        """Return how many memories `query` would return for `all`, `as_of` and `filters`."""
        return queries.count_memories(self._scope, filters, live=not all, raw=all, as_of=as_of)

    def context(
        self,
        task: str | None = None,
        *,
        budget: int | None = None,
        count_tokens: TokenCounter | None = None,
        track: bool = True,
        as_of: DateTimeLike | None = None,
        relevant_only: bool = False,
        unsolicited: bool = False,
        exclude: Collection[str] = (),
        exclude_session: str | None = None,
        personal: Store | None = None,
        **filters: Unpack[Filters],
    ) -> Context:
        """Return the text for an agent's prompt, as Markdown of at most `budget` tokens.

        Pinned memories are first, then those relevant to `task`, then the rest by quality. Each
        brings the later memories that may update it. `filters` are those of `recall`, except that
        `files` and `module` add relevant memories and exclude none.

        `relevant_only` returns only the relevant memories. `unsolicited` returns only the few that
        are likely to help, for a prompt that did not ask for any. `exclude` skips relevant memories
        by `id` or `revision_id`, and `exclude_session` skips a session, such as the current one.
        `personal` is a second store, whose memories are labelled as the user's preferences.

        `count_tokens` replaces the built-in estimate. `track=False` does not increment retrieval
        counts, and `as_of` reads the store as it was at that time.
        """
        from salience.core.context.retrieval import ContextRequest, build_context

        request = ContextRequest(
            task=task,
            budget=budget,
            count_tokens=count_tokens,
            track=track,
            as_of=as_of,
            relevant_only=relevant_only,
            unsolicited=unsolicited,
            exclude=exclude,
            exclude_session=exclude_session,
            personal=None if personal is None else personal._scope,
            filters=filters,
        )
        return build_context(self._scope, request)

    def get(self, id: str, /) -> Memory:
        """Return the memory `id`, live or not. Raise NotFound if it does not exist."""
        return queries.get_memory(self._scope, id)

    def history(self, id: str, /) -> list[Memory]:
        """Return every version of the memory `id`, oldest first."""
        return queries.get_history(self._scope, id)

    def events(self, id: str, /) -> list[Event]:
        """Return the status changes of the memory `id`, oldest first."""
        return queries.get_events(self._scope, id)

    def links(self, id: str, /, *, older: bool = True) -> MemoryLinks:
        """Return the live memories that may update the memory `id`, and those it may update.

        `older=False` omits the latter, which halves the search.
        """
        from salience.core.links import get_links

        return get_links(self._scope, id, include_older=older)

    def __len__(self) -> int:
        """Return the number of live memories, including the raw types."""
        return queries.count_memories(self._scope, {}, live=True, raw=True)

    def __bool__(self) -> bool:
        return True

    # Statistics

    def get_status(self) -> StoreStatus:
        """Return the namespace's memory counts and model."""
        from salience.core.status import get_status

        return get_status(self._scope)

    def get_stats(self, *, unused: int = 5) -> Stats:
        """Return the usage totals, with the `unused` oldest memories that were never served."""
        from salience.core.statistics import get_stats

        return get_stats(self._scope, unused=unused)

    def record_served(self, /, channel: str, **amounts: int) -> None:
        """Add `amounts` of `calls`, `memories` or `tokens` to the usage totals of `channel`."""
        self._scope.usage.record_served(self.namespace, channel, **amounts)

    def record_context(self, channel: str, memories: Sequence[Memory], tokens: int) -> None:
        """Count an untracked context of `memories` and `tokens` that was sent through `channel`."""
        local_scope.record_context(self._scope, channel, memories, tokens)

    def flush_usage(self) -> None:
        """Write the buffered usage counters now, unless another writer holds the lock."""
        for scope in local_scope.list_scopes(self._scope):
            scope.usage.close()

    # Import, export and maintenance

    def import_from(
        self, /, source: str | os.PathLike[str] | bytes, **options: Any
    ) -> ImportReport:
        """Import the file or bytes `source`, atomically. Existing memories are not duplicated.

        `options` are those of `salience import`, such as `format` and `dry_run`, and
        `embed_timeout`, the seconds after which embedding is left to later calls.
        """
        from salience.transfer.importer import import_memories

        report = self.sessions.import_file(source, **options)
        return report or import_memories(self._scope, source, **options)

    def import_records(
        self, /, records: Iterable[Mapping[str, Any]], **options: Any
    ) -> ImportReport:
        """Import `records` from `export_records`, atomically, with the `options` of an import."""
        from salience.transfer.importer import import_records

        return import_records(self._scope, records, **options)

    def export_to(self, /, to: str | os.PathLike[str] | TextIO, **options: Any) -> int:
        """Write the memories, live or not, to the new file or stream `to`. Return the count.

        `options` are filters and those of `salience export`, such as `format` and `vectors`.
        """
        from salience.transfer.exporter import export_memories

        return export_memories(self._scope, to, **options)

    def export_records(self, /, **options: Any) -> Iterator[dict[str, Any]]:
        """Yield the records that `export_to` would write as JSON for the same `options`."""
        from salience.transfer.exporter import export_records

        return export_records(self._scope, **options)

    def load_embedder(self) -> None:
        """Load the embedding model now. Raise ModelUnavailable if it cannot be loaded."""
        self._scope.vectorizer.load_model(self.namespace)

    def count_missing_vectors(self) -> int:
        """Return how many memories `embed_missing` could embed. Raise ModelMismatch if none can."""
        from salience.core.status import count_missing_vectors

        return count_missing_vectors(self._scope)

    def embed_missing(
        self, *, timeout: float | None = None, progress: ProgressCallback | None = None
    ) -> int:
        """Embed the memories that have no vector, for up to `timeout` seconds. Return the count."""
        from salience.core.mutations import embed_missing

        return embed_missing(self._scope, timeout, progress)

    def reembed(self, *, progress: ProgressCallback | None = None) -> int:
        """Replace every vector with this embedder's, reporting to `progress`. Return the count."""
        from salience.upkeep.reindex import reembed_namespace

        return reembed_namespace(self._scope, progress)

    def backup(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> int:
        """Write a snapshot of the whole store to `path`, and return its memory count.

        An existing file is replaced only with `overwrite`.
        """
        from salience.upkeep.backups import create_backup

        return create_backup(self._scope, path, overwrite=overwrite)

    def verify(self, *, repair: bool = False, max_slots: int | None = None) -> VerificationResult:
        """Check the pages and indexes of the whole store. `repair` rebuilds the indexes.

        If the store has more than `max_slots` passages, only the latest memories are checked.
        """
        from salience.upkeep.integrity import verify_store

        return verify_store(self._scope, repair=repair, max_slots=max_slots)

    @property
    def embedding_warning(self) -> str | None:
        """A notice for users while the embedder is unavailable, as of its last call."""
        return self._scope.embedding_warning

    def check_health(self) -> None:
        """Raise StoreError unless the store is readable, in a format that this release supports."""
        self._scope.backend.check_format()
        with self._scope.read():
            pass

    def compact(self) -> CompactionResult:
        """Delete the expired memories of every namespace, and shrink the file."""
        from salience.upkeep.compaction import compact_store

        return compact_store(self._scope)

    def close(self) -> None:
        """Save usage counters and close the database. Closing a `scope` result does nothing."""
        if self._owns_engine:
            self._scope.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Store {self.location!r} namespace={self.namespace!r} agent={self.agent!r}>"
