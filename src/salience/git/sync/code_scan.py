"""The second step of a sync: rescan the files whose findings may have changed."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from salience.core.lookup import get_by_ids
from salience.errors import RepositoryError
from salience.git.code.snapshot import Snapshot
from salience.git.file_types import is_shared_file
from salience.git.history.adr import is_adr_path
from salience.git.manifests.registry import is_manifest
from salience.git.sync.commits import record_status_events
from salience.git.sync.context import SyncContext
from salience.git.sync.debt import get_debt_paths, plan_debt_changes
from salience.git.sync.decisions import review_decisions
from salience.git.sync.findings import FindingWriter, get_active_findings
from salience.git.sync.rewrites import detach_orphaned_memories
from salience.git.sync.shared_memories import plan_shared_memories
from salience.git.sync_state import WorktreeState, apply_debt_locations
from salience.models.filters import parse_filters
from salience.models.memory import DIGEST_KEY, SHARED_FILE_KEY, Memory
from salience.storage.table import Table

if TYPE_CHECKING:
    from salience.core.writer import Writer
    from salience.git.sync.conventions import ProjectAnalysis

_ANALYSIS_INTERVAL_COMMITS = 20  # Conventions change too slowly to recount at every commit.
_MAX_PATH_ARGUMENTS = 100
_MAX_ATTEMPTS = 3
_PROJECT_FILE_PATTERN = re.compile(
    r"(?i)(^|/)(noxfile\.py|(gnu)?makefile|justfile|scripts?/[^/]+|go\.work|settings\.gradle.*"
    r"|[^/]*[.-]lock(b|\.json|\.yaml)?|(contributing|pull_request_template|ai_policy)[^/]*"
    r"|[^/]+\.slnx?)$"
    # Tools are configured at the root, or in a dot directory such as .github.
    r"|^(\..+|[^/]+\.(toml|ini|cfg|json|ya?ml|config\.\w+)|mvnw|gradlew)$"
)


def sync_code(context: SyncContext) -> bool:
    """Sync the findings with the HEAD of `context`, and save the worktree state.

    Return whether every file was processed before the deadline.
    """
    diff = context.diff
    for retries_left in reversed(range(_MAX_ATTEMPTS)):
        scan = _CodeScan(context)
        with context.open_writer() as writer:
            scanned_serial = diff.serial
            diff.apply_log(writer.table)
            if diff.serial != scanned_serial and retries_left:
                continue  # Another process may have stored the same findings since the scan.
            record_status_events(writer, diff)
            scan.apply_changes(writer)
            if diff.hidden and scan.is_complete:
                detach_orphaned_memories(writer, context.git, diff.hidden, context.short_clone_id)
            diff.apply_log(writer.table)
            context.save_worktree_state(writer, scan.build_worktree_state())
            break
    return scan.is_complete


def _is_project_file(path: str) -> bool:
    """Return whether the project analysis may read `path`."""
    if is_shared_file(path):
        return False
    return bool(_PROJECT_FILE_PATTERN.search(path)) or is_manifest(path) or is_adr_path(path)


class _CodeScan:
    """The changes to the findings at HEAD, computed before the write lock is taken."""

    def __init__(self, context: SyncContext) -> None:
        previous = context.diff.previous
        self._context = context
        self._previous = previous
        self._head = context.head_origin.commit
        self._now = context.scope.now()
        self._commit_count = len(context.diff.added_commits) + len(context.diff.removed_commits)
        self._debt_locations = previous.debt_locations if previous else {}
        changed_paths = self._list_changed_paths()
        with context.scope.read() as table:
            affected = self._find_affected_findings(table) if previous else []
            shared = self._find_shared_memories(table, changed_paths, affected)
            affected = [memory for memory in affected if not memory.shared_file]
            rescan_paths = {
                *get_debt_paths(affected),
                *(previous.pending_paths if previous else ()),
            }
            # None means every file.
            self._paths = None if changed_paths is None else changed_paths | rescan_paths
            debts = apply_debt_locations(self._find_debts(table, affected), self._debt_locations)
            needs_analysis = self._needs_analysis(changed_paths, affected)
            self._project_memories = (
                self._find_active_findings(table, "convention", "decision")
                if needs_analysis
                else []
            )
        head_only_paths: set[str] = set()
        if changed_paths and self._is_single_new_commit():
            head_only_paths = changed_paths - rescan_paths
        self._debt_plan = plan_debt_changes(
            self._create_snapshot(self._paths),
            debts,
            context.head_origin,
            head_only_paths=head_only_paths,
            deadline=context.deadline,
        )
        self._analysis = self._analyze_project() if needs_analysis else None
        self._shared_plan = None if shared is None else plan_shared_memories(context, shared)
        self._review = review_decisions(context, changed_paths)

    @property
    def is_complete(self) -> bool:
        return not (self._debt_plan.pending_paths or self._review.pending_ids)

    def apply_changes(self, writer: Writer) -> None:
        """Store the changes through `writer`, and log them."""
        finding_writer = FindingWriter(writer, self._context.head_origin)
        if self._shared_plan:
            self._shared_plan.apply_changes(writer, finding_writer)
        self._debt_plan.apply_changes(finding_writer)
        if self._analysis:
            self._analysis.apply_changes(finding_writer, self._project_memories)
        finding_writer.append_log()

    def build_worktree_state(self) -> WorktreeState:
        """Return the state after this scan. `SyncContext.save_worktree_state` completes it."""
        scanned_paths = self._paths or ()
        unchanged_locations = {
            id: location
            for id, location in self._debt_locations.items()
            if location[0] not in scanned_paths
        }
        state = self._previous or WorktreeState("", None, 0, [], "", [])
        state = state._replace(
            pending_paths=self._debt_plan.pending_paths,
            debt_locations={**unchanged_locations, **self._debt_plan.locations},
            review=self._review,
        )
        if self._analysis:
            return state._replace(
                votes_commit=self._head, votes=self._analysis.votes, commits_since_votes=0
            )
        return state._replace(commits_since_votes=state.commits_since_votes + self._commit_count)

    def _is_single_new_commit(self) -> bool:
        """Return whether the only parent of HEAD is the previous HEAD."""
        diff = self._context.diff
        return (
            self._previous is not None
            and not diff.removed_commits
            and list(diff.added_commits.values()) == [[self._previous.head]]
        )

    def _list_changed_paths(self) -> set[str] | None:
        """Return the files that differ from the previous HEAD, or None if there is none."""
        if self._previous is None:
            return None
        options = ("-r", "-z", "--name-only", "--no-renames")
        git = self._context.git
        return set(git.iter_records("diff-tree", *options, self._previous.head, self._head))

    def _find_affected_findings(self, table: Table) -> list[Memory]:
        """Return the findings with an anchor or an event at a commit whose visibility changed."""
        commits = tuple(self._context.diff.visibility_changed)
        all_branches = self._context.visibility._replace(hidden=frozenset())
        anchored = all_branches.where("anchor", "in", commits).where("type", "ne", "commit")
        event_memory_ids = {event.memory_id for event in table.get_events(commits, by="anchor")}
        memories = table.select(anchored, self._now)
        memories += get_by_ids(table, all_branches, self._now, event_memory_ids)
        findings = [memory for memory in memories if DIGEST_KEY in memory.metadata]
        return apply_debt_locations(findings, self._debt_locations)

    def _find_debts(self, table: Table, affected: Sequence[Memory]) -> list[Memory]:
        """Return the debt that the files to scan had at the last scan, or have gained since."""
        if self._paths is None:
            return self._find_active_findings(table, "debt")
        ids = [id for id, (path, _) in self._debt_locations.items() if path in self._paths]
        ids += [memory.id for memory in affected]
        debt_filter = self._context.visibility.where("type", "eq", "debt")
        memories = get_by_ids(table, debt_filter, self._now, ids)
        return get_active_findings(table, memories, debt_filter.hidden)

    def _find_active_findings(self, table: Table, *types: str) -> list[Memory]:
        memories = self._select_findings(table, DIGEST_KEY, type=types)
        return [memory for memory in memories if not memory.shared_file]

    def _find_shared_memories(
        self, table: Table, changed_paths: Collection[str] | None, affected: Sequence[Memory]
    ) -> list[Memory] | None:
        """Return the shared memories of the last scan, or None if they cannot have changed."""
        if (
            changed_paths is None
            or any(map(is_shared_file, changed_paths))
            or any(memory.shared_file for memory in affected)
        ):
            return self._select_findings(table, SHARED_FILE_KEY)
        return None

    def _select_findings(self, table: Table, metadata_key: str, **filters: object) -> list[Memory]:
        conditions = parse_filters({**filters, "metadata": {metadata_key: {"exists": True}}})
        finding_filter = self._context.visibility._replace(conditions=conditions)
        memories = table.select(finding_filter, self._now)
        return get_active_findings(table, memories, finding_filter.hidden)

    def _needs_analysis(
        self, changed_paths: Collection[str] | None, affected: Sequence[Memory]
    ) -> bool:
        if self._previous is None or changed_paths is None:
            return True
        if any(memory.type != "debt" for memory in affected):
            return True
        if any(map(_is_project_file, changed_paths)):
            return True
        commit_count = self._previous.commits_since_votes + self._commit_count
        return commit_count >= _ANALYSIS_INTERVAL_COMMITS and not self._context.is_past_deadline()

    def _create_snapshot(self, paths: Collection[str] | None) -> Snapshot:
        """Return a snapshot of `paths` at HEAD, or of every file if `paths` is None."""
        git = self._context.git
        is_ignored = self._context.is_ignored
        if paths is None:
            return Snapshot.from_commit(git, self._head, is_ignored)
        # A path that was not valid UTF-8 cannot be passed back to git.
        can_pass_paths = len(paths) <= _MAX_PATH_ARGUMENTS and not any(
            "\ufffd" in path for path in paths
        )
        entries = git.list_tree(self._head, *(paths if can_pass_paths else ())) if paths else []
        files = {
            entry.path: entry
            for entry in entries
            if entry.path in paths and not (is_ignored and is_ignored(entry.path))
        }
        return Snapshot(git, files)

    def _analyze_project(self) -> ProjectAnalysis:
        from salience.git.sync.conventions import analyze_project

        context = self._context
        previous = self._previous
        baseline = None
        if previous and previous.votes_commit:
            with suppress(RepositoryError):  # The commit has been pruned.
                snapshot = Snapshot.from_commit(
                    context.git, previous.votes_commit, context.is_ignored
                )
                baseline = snapshot, previous.votes
        return analyze_project(
            self._create_snapshot(None), context.head_origin, self._project_memories, baseline
        )
