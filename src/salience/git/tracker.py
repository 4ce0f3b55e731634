"""`RepositoryTracker`: the `Workspace` that syncs a store with its worktree at each call."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from salience.core.scope import Checkout, Scope
from salience.errors import InvalidInput, RepositoryError
from salience.git.store_locator import compute_digest, get_clone_id
from salience.git.sync_state import (
    DEFAULT_BRANCH_KEY,
    SyncRecords,
    SyncState,
    WorktreeState,
    apply_debt_locations,
    compute_config_digest,
    get_worktree_key,
    read_sync_state,
)
from salience.git.worktree import SETTINGS_FILE, Head, Worktree, get_file_version
from salience.models.memory import Memory
from salience.models.scoring import ScoreWeights
from salience.utils.fork import ForkSafeLock
from salience.utils.log import log_warning

if TYPE_CHECKING:
    from salience.git.settings import Settings
    from salience.git.staleness_cache import StalenessCache

_RETRY_SECS = 1.0
_NO_HEAD = Head(None, None)
_DEFAULT_CHECKOUT = Checkout()


class _CacheEntry(NamedTuple):
    """A namespace's checkout. It is valid while `inputs` are unchanged, until `expires_at`."""

    inputs: object
    checkout: Checkout
    worktree_state: WorktreeState | None
    expires_at: float


class RepositoryTracker:
    """Connects a store to `worktree`, which is None outside a repository.

    `is_repository_store` is true for the repository's default store. Any other store ignores the
    worktree until `init` has been run for this repository.
    """

    is_local = True

    def __init__(self, worktree: Worktree | None, *, is_repository_store: bool) -> None:
        self.worktree = worktree
        self._is_repository_store = is_repository_store
        self._cache: dict[str, _CacheEntry] = {}
        self._untracked_until: dict[str, float] = {}
        self._lock = ForkSafeLock()
        self._logged_warnings: set[str] = set()

    def refresh_checkout(self, scope: Scope) -> Checkout:
        """Sync `scope` with HEAD within a time limit, and return the checkout."""
        state = self._read_state(scope)
        if state is None:
            return Checkout(*self._read_head()) if self._is_repository_store else _DEFAULT_CHECKOUT
        worktree = self.worktree
        head = self._read_head()
        file_versions = worktree and (
            get_file_version(worktree.root, SETTINGS_FILE),
            worktree.get_shallow_version(),
        )
        inputs = head, state, file_versions
        with self._lock:
            entry = self._cache.get(scope.namespace)
            if entry is None or entry.inputs != inputs or entry.expires_at < time.monotonic():
                checkout, is_complete = self._compute_checkout(scope, head, state)
                expires_at = math.inf if is_complete else time.monotonic() + _RETRY_SECS
                worktree_state = self._read_worktree_state(scope, state)
                if worktree_state and worktree_state.review:
                    briefing_ids = tuple(worktree_state.review.briefing_ids)
                    checkout = checkout._replace(briefing_ids=briefing_ids)
                entry = _CacheEntry(inputs, checkout, worktree_state, expires_at)
                self._cache[scope.namespace] = entry
        return entry.checkout

    def read_defaults(self, scope: Scope) -> Checkout:
        """Return the `weights` and `budget` that apply to `scope`, without running git or writing.

        The settings file applies only to a namespace that tracks the repository.
        """
        if self.worktree is None or not self.is_tracked(self._read_state(scope)):
            return _DEFAULT_CHECKOUT
        settings, _ = self._load_settings(self.worktree)
        return _apply_settings(_DEFAULT_CHECKOUT, settings)

    def annotate_memories(self, memories: list[Memory]) -> list[Memory]:
        """Return `memories` with `stale`, `unmerged` and this worktree's debt locations set."""
        if not (memories and (self._is_repository_store or self._cache)):
            return memories
        entry = self._cache.get(memories[0].namespace)
        if entry and entry.worktree_state:
            memories = apply_worktree_state(memories, entry.worktree_state)
        written = [memory for memory in memories if memory.basis or memory.branch]
        if not written:
            return memories
        if entry:
            head = Head(entry.checkout.head, entry.checkout.branch)
        else:
            head = self._read_head() if self._is_repository_store else _NO_HEAD
        to_check = [memory for memory in written if Head(memory.basis, memory.branch) != head]
        if head.commit is None or not to_check:
            return memories
        try:
            with self._lock:
                annotated = self._staleness_cache.annotate_memories(head, to_check)
        except RepositoryError as error:
            self._warn_once(f"Skipped the staleness check: {error}")
            return memories
        return [annotated.get(memory.id, memory) for memory in memories] if annotated else memories

    def list_branch_commits(self, checkout: Checkout) -> tuple[str, ...]:
        """Return the commits that only the branch of `checkout` has; on the default branch, all."""
        worktree = self.worktree
        if worktree is None or checkout.head is None or checkout.branch is None:
            return ()
        try:
            exclusions = []
            if not worktree.is_default_branch(checkout.branch):
                tips = map(worktree.resolve_branch, ("main", "master", "HEAD"))
                exclusions = [f"^{tip}" for tip in tips if tip]
            return tuple(worktree.git.run("rev-list", checkout.head, *exclusions, "--").split())
        except RepositoryError as error:
            self._warn_once(f"Skipped listing the branch's commits: {error}")
            return ()

    def get_path_history(self, scope: Scope, paths: Iterable[str]) -> list[str]:
        """Return `paths`, and the previous paths of those files in the history of `scope`."""
        hidden = self.refresh_checkout(scope).hidden
        with scope.read() as table:
            return SyncRecords(table).get_path_history(paths, hidden)

    def is_tracked(self, state: SyncState | None) -> bool:
        """Return whether `state` belongs to this repository, through this clone or another."""
        if state is None or self.worktree is None:
            return False
        remote_url = self.worktree.remote_url
        return get_clone_id(self.worktree) in state.clones or (
            remote_url is not None and compute_digest(remote_url) in state.remotes
        )

    def clear_cache(self) -> None:
        """Make the next call recompute the checkout."""
        with self._lock:
            self._cache.clear()
            self._untracked_until.clear()

    @cached_property
    def _staleness_cache(self) -> StalenessCache:
        from salience.git.staleness_cache import StalenessCache

        assert self.worktree is not None
        return StalenessCache(self.worktree)

    def _read_head(self) -> Head:
        try:
            return self.worktree.read_head() if self.worktree else _NO_HEAD
        except RepositoryError as error:  # only git can read a reftable
            self._warn_once(f"Skipped reading HEAD: {error}")
            return _NO_HEAD

    def _read_state(self, scope: Scope) -> SyncState | None:
        """Return the sync state. None is cached briefly, as most stores track no repository."""
        if time.monotonic() < self._untracked_until.get(scope.namespace, 0):
            return None
        state = read_sync_state(scope)
        if state is None:
            self._untracked_until[scope.namespace] = time.monotonic() + _RETRY_SECS
        return state

    def _read_worktree_state(self, scope: Scope, state: SyncState) -> WorktreeState | None:
        key = DEFAULT_BRANCH_KEY
        if self.worktree and self.is_tracked(state):
            key = get_worktree_key(self.worktree)
        with scope.read() as table:
            return SyncRecords(table).get_worktree_state(key)

    def _compute_checkout(
        self, scope: Scope, head: Head, state: SyncState
    ) -> tuple[Checkout, bool]:
        """Return the checkout, and whether the sync is complete."""
        is_tracked = self.is_tracked(state)
        if self.worktree is not None and is_tracked and head != _NO_HEAD:
            try:
                return self._sync_worktree(scope, self.worktree, head, state)
            except RepositoryError as error:
                self._warn_once(f"Skipped the sync with the repository: {error}")
        with scope.read() as table:
            hidden = SyncRecords(table).get_default_branch_hidden()
        return Checkout(hidden=hidden), not is_tracked

    def _sync_worktree(
        self, scope: Scope, worktree: Worktree, head: Head, state: SyncState
    ) -> tuple[Checkout, bool]:
        settings, is_valid = self._load_settings(worktree)
        checkout = _apply_settings(Checkout(*head), settings)
        with scope.read() as table:
            previous = SyncRecords(table).get_worktree_state(get_worktree_key(worktree))
        config_digest = compute_config_digest(worktree, settings.ignore if settings else ())
        if (
            previous
            and previous.head == head.commit
            and previous.serial == state.serial
            and previous.config_digest == config_digest
            and not previous.has_pending_work
        ):
            return checkout._replace(hidden=frozenset(previous.hidden)), True

        from salience.git.sync.job import sync_incrementally

        hidden, is_complete = sync_incrementally(scope, worktree, head, settings, may_mine=is_valid)
        return checkout._replace(hidden=hidden), is_complete

    def _load_settings(self, worktree: Worktree) -> tuple[Settings | None, bool]:
        """Return the settings and whether they are valid. An invalid file logs a warning."""
        try:
            return load_worktree_settings(worktree), True
        except InvalidInput as error:
            self._warn_once(f"{error} Mining is paused until the file is fixed.")
            return None, False

    def _warn_once(self, message: str) -> None:
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            log_warning(message)


def load_worktree_settings(worktree: Worktree) -> Settings | None:
    """Return the settings of `worktree`, or None if it has no settings file."""
    if worktree.is_bare or not get_file_version(worktree.root, SETTINGS_FILE):
        return None

    from salience.git.settings import load_settings

    return load_settings(Path(worktree.root))


def apply_worktree_state(memories: Iterable[Memory], state: WorktreeState) -> list[Memory]:
    """Return `memories` with the debt locations and the outdated decisions of `state`."""
    located = apply_debt_locations(memories, state.debt_locations)
    return [_mark_stale_claims(memory, state) for memory in located]


def _mark_stale_claims(memory: Memory, state: WorktreeState) -> Memory:
    """Return `memory` with `stale` set, if it is a mined decision that `state` found outdated."""
    checksums = state.review and state.review.stale_claims.get(memory.id)
    if not checksums or memory.status != "active":  # A retired memory is marked by its status.
        return memory
    from salience.git.review.claims import get_claim_labels

    return replace(memory, stale=get_claim_labels(memory.content, checksums))


def _apply_settings(checkout: Checkout, settings: Settings | None) -> Checkout:
    if settings is None:
        return checkout
    return checkout._replace(
        weights=ScoreWeights(**settings.weights), budget=settings.budget or checkout.budget
    )
