"""`SyncContext`: the state that the steps of one sync share."""

from __future__ import annotations

import math
import time
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING

from salience.core.scope import Scope
from salience.git.store_locator import get_clone_id
from salience.git.sync.head_diff import HeadDiff
from salience.git.sync_state import (
    DEFAULT_BRANCH_KEY,
    SyncRecords,
    WorktreeState,
    compute_config_digest,
    get_worktree_key,
)
from salience.git.worktree import Head, Worktree
from salience.storage.backend import WRITE_TIMEOUT_SECS
from salience.storage.query_builder import MemoryFilter

if TYPE_CHECKING:
    from salience.core.writer import Writer
    from salience.git.code.blame import Origin
    from salience.git.settings import Settings

INCREMENTAL_SYNC_SECS = 0.5


class SyncContext:
    """One sync of `scope` with `worktree` at `head`, under `settings`.

    A `full` sync ignores the previous worktree state, waits for the write lock, embeds what it
    mines and has no deadline.
    """

    def __init__(
        self,
        scope: Scope,
        worktree: Worktree,
        head: Head,
        settings: Settings | None,
        *,
        full: bool,
    ) -> None:
        self.scope = scope
        self.head = head
        self.git = worktree.git
        self.is_full = full
        self.is_ignored = settings.is_ignored if settings and settings.ignore else None
        self.deadline = math.inf if full else time.monotonic() + INCREMENTAL_SYNC_SECS
        self.write_timeout = WRITE_TIMEOUT_SECS if full else 0
        self.mined_commit_count = 0
        self._worktree = worktree
        self._config_digest = compute_config_digest(worktree, settings.ignore if settings else ())
        self.diff = HeadDiff.compute(self.git, head.commit, self._read_previous_state())
        with scope.read() as table:
            self.diff.apply_log(table)

    @cached_property
    def head_origin(self) -> Origin:
        """HEAD's hash and date."""
        from salience.git.code.blame import Origin
        from salience.git.history.commits import find_last_change

        change = find_last_change(self.git, self.head.commit or "")
        assert change is not None
        return Origin(*change)

    @property
    def short_clone_id(self) -> str:
        """The prefix of the clone id that is stored with each commit that this clone mines."""
        return get_clone_id(self._worktree)[:8]

    @property
    def visibility(self) -> MemoryFilter:
        """The filter for the memories, live or not, that are visible from HEAD."""
        return MemoryFilter(hidden=frozenset(self.diff.hidden), live=False)

    def is_past_deadline(self) -> bool:
        """Return whether the sync has used up its time limit."""
        return time.monotonic() >= self.deadline

    def open_writer(self) -> AbstractContextManager[Writer]:
        """Open a write transaction over the memories that are visible from HEAD."""
        return self.scope.write(self.visibility, self.write_timeout)

    def save_worktree_state(self, writer: Writer, state: WorktreeState) -> None:
        """Store `state` through `writer`, with the fields that describe HEAD updated."""
        records = SyncRecords(writer.table)
        state = state._replace(
            head=self.head.commit or "",
            branch=self.head.branch,
            serial=self.diff.serial,
            hidden=list(self.diff.hidden),
            config_digest=self._config_digest,
        )
        records.save_worktree_state(get_worktree_key(self._worktree), state)
        if self._is_default_branch_tip(records):
            shared_state = state._replace(pending_paths=[], votes={})
            records.save_worktree_state(DEFAULT_BRANCH_KEY, shared_state)

    def _read_previous_state(self) -> WorktreeState | None:
        """Return the stored worktree state, if this sync can resume from it."""
        if self.is_full:
            return None
        with self.scope.read() as table:
            state = SyncRecords(table).get_worktree_state(get_worktree_key(self._worktree))
        return state if state and state.config_digest == self._config_digest else None

    def _is_default_branch_tip(self, records: SyncRecords) -> bool:
        """Return whether HEAD is the latest on the default branch. A clone may be behind it."""
        stored = records.get_worktree_state(DEFAULT_BRANCH_KEY)
        if stored is None:
            return True
        if self.head.branch != stored.branch:
            return self._worktree.is_default_branch(self.head.branch)
        is_behind = stored.head in self.diff.hidden and stored.head not in self.diff.removed_commits
        return not is_behind or self.head.commit in records.get_default_branch_hidden()
