"""`Scope`: one namespace as one agent sees it. Every core operation and service takes one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from salience.core.engine import Engine
from salience.models.context import DEFAULT_BUDGET
from salience.models.filters import Condition, parse_filters
from salience.models.memory import Hit, Memory
from salience.models.scoring import ScoreWeights
from salience.storage.backend import WRITE_TIMEOUT_SECS, Backend
from salience.storage.query_builder import MemoryFilter
from salience.storage.table import Table
from salience.storage.usage import UsageTracker
from salience.utils.datetimes import DateTimeLike, parse_datetime, to_micros, to_time_zone
from salience.utils.validation import validate_name

if TYPE_CHECKING:
    from salience.core.writer import Writer
    from salience.embedding.base import Embedder
    from salience.search.evidence import Evidence
    from salience.search.request import SearchRequest
    from salience.search.searcher import Searcher
    from salience.search.vectorizer import Vectorizer


class Checkout(NamedTuple):
    """The current state of a worktree. The defaults apply outside a repository."""

    head: str | None = None
    branch: str | None = None
    hidden: frozenset[str] = frozenset()
    """The mined commits that are not reachable from HEAD."""
    weights: ScoreWeights = ScoreWeights()
    budget: int = DEFAULT_BUDGET
    briefing_ids: tuple[str, ...] | None = None
    """The mined decisions to serve unprompted, best first. None if none has been checked."""


class ReadView(NamedTuple):
    """The memories, time and checkout that one call operates on."""

    filter: MemoryFilter
    now: datetime
    checkout: Checkout


class Workspace(Protocol):
    """The git worktree that a store is used from."""

    is_local: bool
    """Whether the caller is on this machine, and not a client of its server."""

    def refresh_checkout(self, scope: Scope) -> Checkout:
        """Sync with HEAD within a time limit. Called once at the start of each store call."""

    def annotate_memories(self, memories: list[Memory]) -> list[Memory]:
        """Return `memories`, all of one namespace, with `stale` and `unmerged` set."""

    def get_path_history(self, scope: Scope, paths: Iterable[str]) -> list[str]:
        """Return `paths`, and the previous names of those files."""

    def list_branch_commits(self, checkout: Checkout) -> tuple[str, ...]:
        """Return the commits that only the checked-out branch has; on the default branch, all."""

    def read_defaults(self, scope: Scope) -> Checkout:
        """Return the configured `weights` and `budget`, without running git or writing."""


_DEFAULT_CHECKOUT = Checkout()
# A search upgrades an index of at most this size. `compact` upgrades one of any size.
_MAX_UPGRADE_SLOTS = 20_000
_MAX_QUICK_UPGRADE_SLOTS = 1000  # for a caller with no `backfill_timeout`, such as a hook


@dataclass(frozen=True, slots=True)
class Scope:
    """A namespace, an agent and per-caller options, over a shared engine."""

    engine: Engine
    namespace: str
    agent: str | None = None
    workspace: Workspace | None = None
    backfill_timeout: float = 0
    """How many seconds a search may spend embedding memories that have no vector."""
    saves_derived_data: bool = True
    """Whether a read may store the links that it finds, or rebuild an outdated index."""

    def __post_init__(self) -> None:
        validate_name(self.namespace, "namespace")
        if self.agent is not None:
            validate_name(self.agent, "agent")

    @property
    def backend(self) -> Backend:
        return self.engine.backend

    @property
    def embedder(self) -> Embedder | None:
        return self.engine.embedder

    @property
    def vectorizer(self) -> Vectorizer:
        return self.engine.vectorizer

    @property
    def usage(self) -> UsageTracker:
        return self.engine.usage

    @property
    def is_local(self) -> bool:
        """Whether the caller may use the sessions that were captured on this machine."""
        return self.workspace is not None and self.workspace.is_local

    def now(self) -> datetime:
        """Return the clock's time."""
        return self.engine.now()

    def read_defaults(self) -> Checkout:
        """Return the configured `weights` and `budget`, without running git or writing."""
        return self.workspace.read_defaults(self) if self.workspace else _DEFAULT_CHECKOUT

    def parse_filters(self, filters: Mapping[str, Any]) -> tuple[Condition, ...]:
        """Validate `filters`, whose dates are in the time zone of the clock."""
        return parse_filters(filters, self.now().tzinfo)

    def get_view(
        self,
        filters: Mapping[str, Any] | None = None,
        *,
        as_of: DateTimeLike | None = None,
        live: bool = True,
        raw: bool = True,
    ) -> ReadView:
        """Validate `filters` and `as_of`, refresh the checkout, and return the resulting view.

        `live=False` includes retired and expired memories. `raw=False` excludes the raw types.
        """
        conditions = self.parse_filters(filters) if filters else ()
        checkout = self.workspace.refresh_checkout(self) if self.workspace else _DEFAULT_CHECKOUT
        now = self.now()
        as_of_micros = None
        if as_of is not None:
            as_of_utc = parse_datetime(as_of, "as_of", now.tzinfo, end_of_day=True)
            now = to_time_zone(as_of_utc, now.tzinfo)
            as_of_micros = to_micros(now)
        selected = MemoryFilter(self.agent, checkout.hidden, conditions, as_of_micros, live, raw)
        return ReadView(selected, now, checkout)

    def read(self) -> AbstractContextManager[Table]:
        """Open a read transaction on the namespace."""
        return self.backend.read(self.namespace)

    def write(
        self, visibility: MemoryFilter, timeout: float = WRITE_TIMEOUT_SECS
    ) -> AbstractContextManager[Writer]:
        """Open a write transaction on the namespace, in which `visibility` limits what is read."""
        return self.engine.open_writer(self.namespace, visibility, timeout)

    def annotate_memories(self, memories: list[Memory]) -> list[Memory]:
        """Return `memories` with current usage counters, `stale` and `unmerged`."""
        memories = self.usage.apply_counts(memories)
        return self.workspace.annotate_memories(memories) if self.workspace else memories

    def create_searcher(self, view: ReadView) -> Searcher:
        """Return a searcher over the memories of `view`."""
        from salience.search.searcher import Searcher

        return Searcher(
            self.backend,
            self.vectorizer,
            self.usage,
            self.namespace,
            view.filter,
            view.now,
            view.checkout.weights,
            self.backfill_timeout,
        )

    @property
    def embedding_warning(self) -> str | None:
        """A fixed text, because an endpoint's own error may quote another namespace's input."""
        if self.embedder is None or not self.vectorizer.is_degraded:
            return None
        return "The embedding model is unavailable, so only keywords were searched."

    def search(self, request: SearchRequest, view: ReadView) -> list[Hit]:
        """Return the hits for `request` among the memories of `view`, without annotations."""
        if self.namespace not in self.engine.searched_namespaces:
            self._upgrade_index()
            self.engine.searched_namespaces.add(self.namespace)
        return self.create_searcher(view).search(request)

    def find_evidence(self, task: str, limit: int, view: ReadView) -> list[Evidence]:
        """Return about `limit` hits for `task` in `view`, for a context."""
        from salience.search.evidence import find_evidence

        self._upgrade_index()
        return find_evidence(self.create_searcher(view), task, limit)

    def _upgrade_index(self) -> None:
        """Rebuild an outdated index, unless that would take too long for this caller."""
        from salience.storage.index import has_outdated_index

        with self.read() as table:
            state = table.state
        max_slots = _MAX_UPGRADE_SLOTS if self.backfill_timeout else _MAX_QUICK_UPGRADE_SLOTS
        if self.saves_derived_data and has_outdated_index(state) and state.size <= max_slots:
            from salience.core.reindex import try_upgrade_index

            try_upgrade_index(self.engine, self.namespace)
