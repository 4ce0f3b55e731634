"""The difference in commits between a worktree's last synced state and its HEAD."""

from contextlib import suppress
from dataclasses import dataclass, field

from salience.errors import RepositoryError
from salience.git.command import Git
from salience.git.sync_state import SyncRecords, WorktreeState
from salience.storage.table import Table

_REV_LIST_OPTIONS = ("--parents", "--reverse", "--date-order")


@dataclass
class HeadDiff:
    """The commits between the `previous` state, or an empty history if that is None, and HEAD."""

    previous: WorktreeState | None
    added_commits: dict[str, list[str]]
    """The commits that became reachable, in topological order, each with its parents."""
    removed_commits: set[str] = field(default_factory=set)
    """The commits that became unreachable."""
    hidden: dict[str, None] = field(default_factory=dict)
    """An ordered set of the mined commits that are not reachable from HEAD, oldest first."""
    visibility_changed: set[str] = field(default_factory=set)
    """The commits whose findings became visible or hidden."""
    serial: int = 0
    """The serial of the last log entry that was applied."""
    _mined_commits: set[str] = field(default_factory=set)

    @classmethod
    def compute(cls, git: Git, head: str | None, previous: WorktreeState | None) -> HeadDiff:
        """Compute the diff from `previous` to `head` with `git`. Call `apply_log` next."""
        if head is None:
            return cls(None, {})
        if previous is not None:
            with suppress(RepositoryError):  # The previous HEAD has been pruned.
                return cls._compute_incremental(git, head, previous)
        lines = git.run("rev-list", *_REV_LIST_OPTIONS, "--end-of-options", head, "--").splitlines()
        return cls(None, {commit: parents for commit, *parents in map(str.split, lines)})

    @classmethod
    def _compute_incremental(cls, git: Git, head: str, previous: WorktreeState) -> HeadDiff:
        diff = cls(previous, {}, serial=previous.serial)
        removed_commits = []
        if head != previous.head:
            range_args = ("--left-right", "--end-of-options", f"{previous.head}...{head}", "--")
            for line in git.run("rev-list", *_REV_LIST_OPTIONS, *range_args).splitlines():
                commit, *parents = line[1:].split()
                if line[0] == ">":
                    diff.added_commits[commit] = parents
                else:
                    removed_commits.append(commit)
        diff.removed_commits = set(removed_commits)
        diff.visibility_changed = {*removed_commits, *diff.added_commits}
        diff._mark_mined([*previous.hidden, *removed_commits])
        return diff

    @property
    def unmined_commits(self) -> list[str]:
        """The added commits that no process has mined yet, in topological order."""
        return [commit for commit in self.added_commits if commit not in self._mined_commits]

    def apply_log(self, table: Table) -> None:
        """Apply the log entries that any process has appended to `table` since `serial`.

        The whole history of `previous` was already mined. A commit that was mined later is
        therefore reachable only if it is in `added_commits`.
        """
        if self.previous is None and not self.serial:
            # Imported memories have anchors, but no log entries.
            self.hidden |= dict.fromkeys(
                anchor for anchor in table.list_anchors() if anchor not in self.added_commits
            )
        entry, self.serial = SyncRecords(table).read_log(self.serial)
        self._mark_mined(entry.commits)
        self.visibility_changed.update(
            anchor for anchor in entry.anchors if anchor not in self.hidden
        )

    def _mark_mined(self, commits: list[str]) -> None:
        for commit in commits:
            if commit in self.added_commits:
                self._mined_commits.add(commit)
            else:
                self.hidden.pop(commit, None)
                self.hidden[commit] = None
