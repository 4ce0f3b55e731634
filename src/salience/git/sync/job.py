"""Sync a store with a worktree: first mine the commits, then scan the code.

Each step is a separate transaction, so a sync can stop at any point and resume from there.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from salience.core.scope import Scope
from salience.errors import StoreError
from salience.git.sync.context import SyncContext
from salience.git.sync_state import SyncRecords
from salience.git.worktree import Head, Worktree
from salience.models.memory import ProgressCallback

if TYPE_CHECKING:
    from salience.git.settings import Settings
    from salience.git.sync.commits import CommitBatch

_INCREMENTAL_BATCH_SIZE = 40
_MIN_BATCH_SIZE = 400
_MAX_BATCH_SIZE = 1000
_MAX_PATCH_IDS = 500  # Rewrites affect recent work, so only the newest commits get a patch id.


def sync_incrementally(
    scope: Scope, worktree: Worktree, head: Head, settings: Settings | None, *, may_mine: bool
) -> tuple[frozenset[str], bool]:
    """Sync `scope` with `worktree` at `head` within a time limit, as part of another store call.

    Return the hidden commits, and whether the sync is complete. `may_mine=False` only computes the
    hidden commits.
    """
    context = SyncContext(scope, worktree, head, settings, full=False)
    try:
        with scope.usage.pause_flushes():  # This process's own flush would make the store busy.
            is_complete = not may_mine or _run_sync(context, None)
    except StoreError:  # The store is busy or read-only: the call proceeds without the new commits.
        is_complete = False
    return frozenset(context.diff.hidden), is_complete


def sync_fully(
    scope: Scope,
    worktree: Worktree,
    head: Head,
    settings: Settings | None,
    progress: ProgressCallback | None,
) -> int:
    """Sync `scope` with `worktree` at `head`, and return how many commits were mined."""
    context = SyncContext(scope, worktree, head, settings, full=True)
    _run_sync(context, progress)
    return context.mined_commit_count


def _run_sync(context: SyncContext, progress: ProgressCallback | None) -> bool:
    """Return whether the store is up to date afterwards."""
    if context.head.commit is None:
        return True
    with context.scope.backend.write(context.scope.namespace, context.write_timeout):
        pass  # Detects a busy store before any work is done.
    diff = context.diff
    unmined_commits = diff.unmined_commits
    if unmined_commits and not _mine_history(context, unmined_commits, progress):
        return False
    if diff.previous and not diff.visibility_changed and not diff.previous.has_pending_work:
        # Another worktree has mined commits, which changes only the hidden set.
        with context.open_writer() as writer:
            diff.apply_log(writer.table)
            if not diff.visibility_changed:
                context.save_worktree_state(writer, diff.previous)
                return True
    from salience.git.sync.code_scan import sync_code

    return sync_code(context)


def _mine_history(
    context: SyncContext, hashes: Sequence[str], progress: ProgressCallback | None
) -> bool:
    """Mine and store the commits in `hashes`. Return whether all were done before the deadline."""
    from salience.git.sync.commits import store_batch
    from salience.git.sync.rewrites import RewriteMatcher

    matcher = RewriteMatcher(context.git, context.diff)
    with context.scope.read() as table:
        records = SyncRecords(table)
        ranges = matcher.find_branch_ranges(records.get("commit", matcher.list_recent_hidden()))
        cached_patch_ids = records.get("range", ranges)
    matcher.index_branch_ranges(ranges, cached_patch_ids)
    clone_id = context.short_clone_id
    done_count = 0
    for batch in _mine_batches(context, hashes):
        with context.open_writer() as writer:
            context.mined_commit_count += store_batch(
                writer, batch, context.diff, matcher, clone_id
            )
        done_count += len(batch.hashes)
        if progress:
            progress(done_count, len(hashes))
        if context.is_past_deadline():
            break
    with context.scope.read() as table:
        context.diff.apply_log(table)
    return done_count == len(hashes)


def _mine_batches(context: SyncContext, hashes: Sequence[str]) -> Iterator[CommitBatch]:
    from salience.git.history.commits import compute_patch_ids
    from salience.git.history.mining import mine_commits
    from salience.git.sync.commits import CommitBatch, create_commit_draft

    batch_size = _INCREMENTAL_BATCH_SIZE
    if context.is_full:
        # Each write touches pages throughout the store, so a long history uses larger batches.
        batch_size = min(max(_MIN_BATCH_SIZE, len(hashes) // 25), _MAX_BATCH_SIZE)
    newest_hashes = set(hashes[-_MAX_PATCH_IDS:])
    parents = context.diff.added_commits
    for start in range(0, len(hashes), batch_size):
        batch_hashes = hashes[start : start + batch_size]
        non_merges = [commit for commit in batch_hashes if len(parents[commit]) < 2]
        mined = {
            commit.hash: commit
            for commit in mine_commits(context.git, non_merges, is_ignored=context.is_ignored)
        }
        drafts = {
            commit.hash: create_commit_draft(
                context.scope.namespace, commit, context.head_origin.date
            )
            for commit in mined.values()
        }
        recent = [commit for commit in mined if commit in newest_hashes]
        patch_ids = compute_patch_ids(context.git, recent) if recent else {}
        yield CommitBatch(batch_hashes, mined, drafts, patch_ids)
