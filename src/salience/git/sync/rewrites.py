"""Recognize a commit after an amend, a rebase, a cherry-pick or a squash merge.

The new commit gets its own memory, which inherits the user's changes to the old one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from salience.core.drafts import Draft
from salience.core.lookup import get_by_ids
from salience.git.command import Git
from salience.git.history.commits import compute_patch_ids
from salience.git.history.mining import MinedCommit
from salience.git.store_locator import compute_digest
from salience.git.sync.head_diff import HeadDiff
from salience.git.sync.mined_memories import (
    ALL_BRANCHES_FILTER,
    derive_id,
    fetch_memories,
    inherit_user_changes,
)
from salience.git.sync_state import SyncRecords
from salience.models.memory import Event, Memory

if TYPE_CHECKING:
    from salience.core.writer import Writer

CommitRecord = dict[str, Any]
"""The stored record of a commit. A merge commit has only the first three keys.

- `order`: the commit's position in mining order.
- `parents`: the hashes of its parents.
- `by`: the short id of the clone that mined it.
- `time`: the author date, as a Unix timestamp.
- `stamp`: a digest of the author, the author date and the title.
- `shape`: a digest of the changed paths.
- `patch`: the patch id, or None.
- `ids`: the ids of its memories.
"""

_MAX_HIDDEN_COMMITS = 500  # How many unmerged commits are searched for a squashed branch.
_MAX_LISTED_COMMITS = 1000
_MAX_TIPS = 20
_MAX_COMMITS_PER_FINGERPRINT = 4


class RewriteMatcher:
    """Matches the commits that `diff` adds with previously mined commits."""

    def __init__(self, git: Git, diff: HeadDiff) -> None:
        self._git = git
        self._diff = diff
        self._branches_by_patch_id: dict[str, list[str]] = {}
        self._unsaved_patch_ids: dict[str, str | None] = {}

    def list_recent_hidden(self) -> list[str]:
        """Return the hidden commits whose records `find_branch_ranges` needs."""
        return list(self._diff.hidden)[-_MAX_HIDDEN_COMMITS:]

    def find_branch_ranges(self, records: Mapping[str, CommitRecord]) -> dict[str, list[str]]:
        """Return the commits, oldest first, of each unmerged branch in `records`, by "TIP BASE"."""
        graph = {
            commit: records[commit]["parents"]
            for commit in self.list_recent_hidden()
            if commit in records
        }
        if not graph:
            return {}
        self._add_descendants(graph)
        all_parents = {parent for parents in graph.values() for parent in parents}
        tips = [commit for commit in graph if commit not in all_parents][-_MAX_TIPS:]
        ranges = {}
        for tip in dict.fromkeys([*tips, *list(graph)[-_MAX_TIPS:]]):
            commits, bases = _traverse_branch(graph, tip)
            if bases and not records.keys().isdisjoint(commits):
                ranges[f"{tip} {bases[0]}"] = commits
        return ranges

    def index_branch_ranges(
        self, ranges: Mapping[str, list[str]], cached_patch_ids: Mapping[str, str | None]
    ) -> None:
        """Index `ranges` by the patch id that each would have if it were squashed.

        Only the ids that are not in `cached_patch_ids` are computed.
        """
        uncached = [name for name in ranges if name not in cached_patch_ids]
        if uncached:
            existing = self._git.filter_existing_objects(
                commit for name in uncached for commit in name.split()
            )
            uncached = [name for name in uncached if existing.issuperset(name.split())]
            patch_ids = compute_patch_ids(self._git, uncached)
            self._unsaved_patch_ids = {name: patch_ids.get(name.split()[0]) for name in uncached}
        for name, patch_id in {**cached_patch_ids, **self._unsaved_patch_ids}.items():
            if patch_id and len(ranges[name]) >= len(self._branches_by_patch_id.get(patch_id, ())):
                self._branches_by_patch_id[patch_id] = ranges[name]

    def reconcile_commits(
        self,
        writer: Writer,
        commits: Sequence[MinedCommit],
        drafts: Mapping[str, Draft],
        patch_ids: Mapping[str, str],
        new_records: dict[str, CommitRecord],
    ) -> tuple[list[Draft], list[Event]]:
        """Return the drafts and events to store for `commits`, and complete their `new_records`.

        `drafts`, `patch_ids` and `new_records` are keyed by commit hash.
        """
        sync_records = SyncRecords(writer.table)
        for commit in commits:
            new_records[commit.hash] |= _compute_match_fields(commit, patch_ids.get(commit.hash))
        fingerprints = {
            fingerprint
            for commit in commits
            for fingerprint in _get_fingerprints(new_records[commit.hash])
        }
        commits_by_fingerprint: dict[str, list[str]] = sync_records.get("mark", fingerprints)
        candidates = {commit for hashes in commits_by_fingerprint.values() for commit in hashes}
        for fingerprint in fingerprints:
            candidates.update(self._branches_by_patch_id.get(fingerprint, ()))
        records = sync_records.get("commit", candidates)
        memories = fetch_memories(
            writer, [id for record in records.values() for id in record.get("ids", ())]
        )
        new_drafts = []
        events = []
        for commit in commits:
            record = new_records[commit.hash]
            draft = drafts[commit.hash]
            sources = self._find_squashed_commits(record, records) or self._find_original_commit(
                record, commits_by_fingerprint, records, memories
            )
            pairs = self._pair_with_predecessors(writer, draft, sources, records, memories)
            for successor, predecessor in pairs:
                if predecessor:
                    events += inherit_user_changes(writer, successor, predecessor)
                new_drafts.append(successor)
                memories[successor.memory.id] = successor.memory
            # With no pairs, the memory was deleted. Its id is the tombstone for later rewrites.
            record["ids"] = [successor.memory.id for successor, _ in pairs] or [draft.memory.id]
            records[commit.hash] = record
            for fingerprint in _get_fingerprints(record):
                hashes = [*commits_by_fingerprint.get(fingerprint, ()), commit.hash]
                commits_by_fingerprint[fingerprint] = hashes[-_MAX_COMMITS_PER_FINGERPRINT:]
        sync_records.put("mark", commits_by_fingerprint)
        sync_records.put("range", self._unsaved_patch_ids)
        self._unsaved_patch_ids = {}
        return new_drafts, events

    def _add_descendants(self, graph: dict[str, list[str]]) -> None:
        """Add the descendants of its commits to `graph`, which maps a commit to its parents.

        A branch may gain commits and be deleted between two syncs. Git is asked for its newest
        commits, because listing the unmerged ones would traverse back to the oldest branch.
        """
        options = ("--parents", f"-{_MAX_LISTED_COMMITS}", "--branches", "--reflog")
        lines = self._git.run("rev-list", *options, "--").splitlines()
        children = defaultdict(list)
        for commit, *parents in map(str.split, lines):
            for parent in parents:
                children[parent].append((commit, parents))
        queue = list(graph)
        for ancestor in queue:
            for commit, parents in children[ancestor]:
                if commit not in graph:
                    graph[commit] = parents
                    queue.append(commit)

    def _find_squashed_commits(
        self, record: CommitRecord, records: Mapping[str, CommitRecord]
    ) -> list[str]:
        """Return the mined commits of the branch whose combined diff is that of `record`."""
        branch = self._branches_by_patch_id.get(record["patch"], [])
        mined = [commit for commit in branch if "ids" in records.get(commit, ())]
        is_reworded = len(branch) == 1 and mined and records[mined[0]]["time"] == record["time"]
        return [] if is_reworded else mined

    def _find_original_commit(
        self,
        record: CommitRecord,
        commits_by_fingerprint: Mapping[str, list[str]],
        records: Mapping[str, CommitRecord],
        memories: Mapping[str, Memory],
    ) -> list[str]:
        """Return a list of the one commit that `record` is a rewrite of, or an empty list."""

        def is_match(commit: str) -> bool:
            # Within one history, the same patch with another author date is a separate change.
            other = records[commit]
            key = "patch" if record["patch"] and other["patch"] else "shape"
            is_same = other["stamp"] == record["stamp"] and other[key] == record[key]
            return is_same or commit in self._diff.hidden

        def get_priority(commit: str) -> tuple[bool, bool, int]:
            is_changed_by_user = any(
                id not in memories or memories[id].updated_at for id in records[commit]["ids"]
            )
            is_removed = commit in self._diff.removed_commits
            return is_removed, is_changed_by_user, records[commit]["order"]

        candidates = [
            commit
            for fingerprint in _get_fingerprints(record)
            for commit in commits_by_fingerprint.get(fingerprint, ())
        ]
        return sorted(filter(is_match, candidates), key=get_priority)[-1:]

    def _pair_with_predecessors(
        self,
        writer: Writer,
        draft: Draft,
        sources: Sequence[str],
        records: Mapping[str, CommitRecord],
        memories: Mapping[str, Memory],
    ) -> list[tuple[Draft, Memory | None]]:
        """Return the drafts for a rewrite of `sources`, each with the memory that it supersedes."""
        ids = [id for commit in sources for id in records[commit]["ids"]]
        if not ids:
            return [(draft, None)]
        existing = [memories[id] for id in ids if id in memories]
        if not existing:
            return []
        if len(ids) == 1 and records[sources[0]]["time"] == draft.memory.created_at.timestamp():
            return [(draft, existing[0])]
        # A squash merge's message seldom repeats its branch's decisions, so those are copied.
        retained = self._select_retained(writer, sources, existing)
        if not retained:
            return [(draft, None)]
        if len(retained) == 1 and (
            draft.memory.type == "decision" or retained[0].type != "decision"
        ):
            return [(draft, retained[0])]
        return [
            (_copy_to_commit(draft, memory, is_first=index == 0), memory)
            for index, memory in enumerate(retained)
        ]

    def _select_retained(
        self, writer: Writer, branch_commits: Collection[str], memories: Sequence[Memory]
    ) -> list[Memory]:
        """Return the `memories` that the user changed, and the branch's active decisions."""
        ids = [memory.id for memory in memories]
        hidden = frozenset(self._diff.hidden).difference(branch_commits)
        branch_filter = ALL_BRANCHES_FILTER._replace(hidden=hidden)
        active_ids = {
            memory.id
            for memory in get_by_ids(writer.table, branch_filter, writer.now, ids)
            if memory.status == "active"
        }
        user_event_ids = {
            event.memory_id for event in writer.table.get_events(ids) if event.anchor is None
        }
        return [
            memory
            for memory in memories
            if memory.updated_at
            or memory.id in user_event_ids
            or (memory.type == "decision" and memory.id in active_ids)
        ]


def detach_orphaned_memories(
    writer: Writer, git: Git, hidden: Collection[str], clone_id: str
) -> None:
    """Convert edited or pinned memories to written ones, if no local ref reaches their commit.

    Only the commits in `hidden` that were mined by `clone_id` are considered: a teammate's commit
    is also unreachable in this clone, but may still be reachable in theirs.
    """
    updated_filter = (
        ALL_BRANCHES_FILTER.where("anchor", "in", tuple(hidden))
        .where("updated_at", "gt", 0)
        .where("status", "eq", "active")
    )
    updated = writer.table.select(updated_filter, writer.now)
    candidates = [m for m in updated if m.edited_at or (m.pinned and not m.shared_file)]
    anchors = {memory.anchor or "" for memory in candidates}
    records = SyncRecords(writer.table).get("commit", anchors)
    own_commits = {commit for commit, record in records.items() if record["by"] == clone_id}
    if not own_commits:
        return
    existing = git.filter_existing_objects(own_commits)
    exclusions = ("--not", "--exclude=refs/remotes/*", "--exclude=refs/stash", "--all")
    unreachable = git.run("rev-list", "--stdin", *exclusions, input=existing).split()
    orphaned = (own_commits - existing) | own_commits.intersection(unreachable)
    for memory in candidates:
        if memory.anchor in orphaned:
            writer.table.replace(memory.id, replace(memory, anchor=None, role="user", author=None))


def _compute_match_fields(commit: MinedCommit, patch_id: str | None) -> CommitRecord:
    """Return the record fields that rewrites are matched by.

    An amend, a rebase and a cherry-pick all preserve the author and the author date.
    """
    timestamp = commit.date.timestamp()
    return {
        "time": timestamp,
        "stamp": compute_digest(commit.author, str(timestamp), commit.text.partition("\n")[0]),
        "shape": compute_digest(*commit.files)[:8],
        "patch": patch_id,
    }


def _get_fingerprints(record: CommitRecord) -> list[str]:
    return [fingerprint for fingerprint in (record["stamp"], record["patch"]) if fingerprint]


def _traverse_branch(graph: Mapping[str, list[str]], tip: str) -> tuple[list[str], list[str]]:
    """Return the commits in `graph` that `tip` reaches, oldest first, and their base commits.

    A base is a parent outside `graph`. The nearest comes first.
    """
    queue = [tip]
    visited = {tip}
    for commit in queue:
        unvisited = [parent for parent in graph.get(commit, ()) if parent not in visited]
        visited.update(unvisited)
        queue += unvisited
    commits = [commit for commit in reversed(queue) if commit in graph]
    bases = [commit for commit in queue if commit not in graph]
    return commits, bases


def _copy_to_commit(draft: Draft, memory: Memory, *, is_first: bool) -> Draft:
    """Return a copy of `memory` anchored at the commit of `draft`. The first replaces `draft`."""
    base = draft.memory
    title = base.content.partition("\n")[0]
    copy = replace(
        base,
        content=memory.content,
        type=memory.type,
        importance=memory.importance,
        metadata=memory.metadata,
    )
    if not is_first:
        copy_id = derive_id(base.id, memory.id)
        copy = replace(copy, id=copy_id, files=memory.files, module=memory.module)
    elif title not in memory.content:
        copy = replace(copy, content=f"{memory.content}\n{title}")
    return replace(draft, memory=copy, vectors=None)
