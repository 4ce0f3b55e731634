"""The records that a store keeps about its repository. They contain hashes and paths, no text.

Each write of mined memories appends an entry to a log, under an increasing serial number. A
worktree stores the last serial that it read, so it detects what others mine without running git.
"""

import json
import math
import os
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import starmap
from typing import Any, Literal, NamedTuple

from salience.core.scope import Scope
from salience.git.store_locator import compute_digest, get_clone_id
from salience.git.worktree import Worktree
from salience.models.memory import Memory
from salience.storage.table import Table

DEFAULT_BRANCH_KEY = "trunk"
"""The key of the default branch's `WorktreeState`, which readers outside the repository use."""

RecordKind = Literal[
    "state",  # The one SyncState.
    "outlook",  # A WorktreeState, by worktree key.
    "batch",  # A LogEntry, by serial.
    "commit",  # A CommitRecord, by hash.
    "effect",  # An Effect, by hash.
    "rename",  # A list of Rename, by new path.
    "mark",  # A list of commit hashes, by fingerprint.
    "range",  # The patch id of a commit range, by "TIP BASE".
    "finding",  # A list of memory ids, by finding digest.
]
"""The kinds of record. Each is stored with the prefix `git.`."""

_ANALYSIS_VERSION = "2"  # Increment it to make every worktree rescan its code at its next sync.

DebtLocations = Mapping[str, Sequence[Any]]
"""The path and line of each debt comment, by memory id. They differ between worktrees."""


class SyncState(NamedTuple):
    """The repository that a namespace tracks, and how much is mined. Stored by field name."""

    clones: list[str]
    """The clone ids."""
    remotes: list[str]
    """The digests of the remote URLs."""
    serial: int = 0
    commits: int = 0


class DecisionReview(NamedTuple):
    """The result of checking the mined decisions against one HEAD. Stored by position."""

    briefing_ids: Sequence[str] = ()
    """The decisions that hold and are worth serving unprompted, best first."""
    stale_claims: Mapping[str, Sequence[int]] = {}
    """The checksums of the claims that HEAD contradicts, by memory id."""
    pending_ids: Sequence[str] = ()
    """The decisions that have yet to be checked."""


class WorktreeState(NamedTuple):
    """A worktree at the last time that its whole history was mined."""

    head: str
    branch: str | None
    serial: int
    hidden: list[str]
    """The mined commits that are not reachable from `head`, oldest first."""
    config_digest: str
    """The result of `compute_config_digest`. The state is invalid once that changes."""
    pending_paths: list[str]
    """The files that have yet to be scanned for debt."""
    votes_commit: str | None = None
    """The commit at which the convention `votes` were counted."""
    votes: Mapping[str, int] = {}
    commits_since_votes: int = 0
    """How many commits have been added or removed since `votes_commit`."""
    debt_locations: Mapping[str, Sequence[Any]] = {}
    review: DecisionReview | None = None
    """None in a state that predates the review."""

    @property
    def has_pending_work(self) -> bool:
        """Whether the last sync reached its deadline before it had scanned everything."""
        return bool(self.pending_paths or (self.review and self.review.pending_ids))


_STORED_FIELD_NAMES = {
    "head": "head",
    "branch": "branch",
    "serial": "serial",
    "hidden": "hidden",
    "config_digest": "terms",
    "pending_paths": "unread",
    "votes_commit": "surveyed",
    "votes": "votes",
    "commits_since_votes": "drift",
    "debt_locations": "places",
    "review": "review",
}
"""The JSON key under which each field of `WorktreeState` is stored."""


class LogEntry(NamedTuple):
    """The changes of one write. Stored by position."""

    commits: list[str]
    """The commits that were mined."""
    anchors: list[str]
    """The commits at which findings were added or changed status."""


class Rename(NamedTuple):
    """A file rename. `order` increases with each mined commit. Stored by position."""

    order: int
    commit: str
    old_path: str


def read_sync_state(scope: Scope) -> SyncState | None:
    """Return the sync state of `scope` in one statement, because every store call reads it."""
    text = scope.backend.read_record(scope.namespace, "git.state", "state")
    return None if text is None else _parse_sync_state(text)


@lru_cache(maxsize=16)
def _parse_sync_state(text: str) -> SyncState:
    return SyncState(**json.loads(text))


def get_worktree_key(worktree: Worktree) -> str:
    """Return the key under which the state of `worktree` is stored."""
    relative_git_dir = os.path.relpath(worktree.git_dir, worktree.common_dir)
    return compute_digest(get_clone_id(worktree), relative_git_dir)


def compute_config_digest(worktree: Worktree, ignore_patterns: Sequence[str]) -> str:
    """Return a digest of `ignore_patterns`, the analysis version and the depth of `worktree`."""
    return compute_digest(_ANALYSIS_VERSION, worktree.get_shallow_version(), *ignore_patterns)


def apply_debt_locations(memories: Iterable[Memory], locations: DebtLocations) -> list[Memory]:
    """Return `memories`, with the stored path and line replaced by those in `locations`."""

    def apply_location(memory: Memory) -> Memory:
        path, line = locations[memory.id]
        return replace(memory, files=(path,), metadata={**memory.metadata, "line": line})

    return [apply_location(memory) if memory.id in locations else memory for memory in memories]


class SyncRecords:
    """Reads and writes a namespace's repository records, within one transaction."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def get(self, kind: RecordKind, names: Collection[str] | None = None) -> dict[str, Any]:
        """Return the records of `kind` by name: those in `names`, or else all."""
        return self._table.get_records(f"git.{kind}", names)

    def put(self, kind: RecordKind, values: Mapping[str, Any]) -> None:
        """Insert or replace the records of `kind` in `values`."""
        if values:
            self._table.put_records(f"git.{kind}", values)

    def get_state(self) -> SyncState | None:
        """Return the sync state, or None if the namespace tracks no repository."""
        records = self.get("state")
        return SyncState(**records["state"]) if records else None

    def save_state(self, state: SyncState) -> None:
        """Store `state` as the namespace's sync state."""
        self.put("state", {"state": state._asdict()})

    def get_worktree_state(self, key: str) -> WorktreeState | None:
        """Return the worktree state that is stored under `key`, if any."""
        record = self.get("outlook", [key]).get(key)
        if record is None:
            return None
        state = WorktreeState(
            **{field: record[name] for field, name in _STORED_FIELD_NAMES.items() if name in record}
        )
        return state._replace(review=state.review and DecisionReview(*state.review))

    def save_worktree_state(self, key: str, state: WorktreeState) -> None:
        """Store `state` under `key`."""
        record = {_STORED_FIELD_NAMES[field]: value for field, value in state._asdict().items()}
        self.put("outlook", {key: record})

    def append_log(self, entry: LogEntry) -> None:
        """Append `entry` to the log, under the next serial."""
        state = self.get_state()
        assert state is not None
        serial = state.serial + 1
        self.put("batch", {str(serial): entry})
        self.save_state(state._replace(serial=serial, commits=state.commits + len(entry.commits)))

    def read_log(self, after_serial: int) -> tuple[LogEntry, int]:
        """Return the log entries after `after_serial`, merged into one, and the latest serial."""
        state = self.get_state()
        latest_serial = state.serial if state else 0
        names = [str(serial) for serial in range(after_serial + 1, latest_serial + 1)]
        entries = self.get("batch", names) if names else {}
        merged = LogEntry([], [])
        for name in names:
            commits, anchors = entries[name]
            merged.commits.extend(commits)
            merged.anchors.extend(anchors)
        return merged, latest_serial

    def add_renames(self, renames: Sequence[tuple[str, Rename]]) -> None:
        """Record `renames`, each of which is paired with the file's new path."""
        records = self.get("rename", {path for path, _ in renames}) if renames else {}
        for path, rename in renames:
            records.setdefault(path, []).append(rename)
        self.put("rename", records)

    def get_path_history(self, paths: Iterable[str], hidden: Container[str]) -> list[str]:
        """Return `paths` and those files' previous paths, ignoring the commits in `hidden`."""
        # Each path is mapped to the order of the commit that renamed the file away from it.
        frontier = dict.fromkeys(paths, math.inf)
        history = dict(frontier)
        while frontier:
            next_frontier: dict[str, float] = {}
            for path, records in self.get("rename", frontier).items():
                earlier_renames = [
                    rename
                    for rename in starmap(Rename, records)
                    if rename.order < frontier[path] and rename.commit not in hidden
                ]
                if earlier_renames:
                    latest = max(earlier_renames)
                    next_frontier[latest.old_path] = latest.order
            frontier = next_frontier
            history |= frontier
        return list(history)

    def get_default_branch_hidden(self) -> frozenset[str]:
        """Return the mined commits that the default branch did not reach at its last sync."""
        state = self.get_worktree_state(DEFAULT_BRANCH_KEY)
        if state is None:
            return frozenset()
        mined_since, _ = self.read_log(state.serial)
        return frozenset((*state.hidden, *mined_since.commits))
