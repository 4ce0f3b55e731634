"""`Repository`: the operations that involve both a store and its git repository."""

from pathlib import Path
from typing import NamedTuple

from salience.core.queries import query_memories
from salience.core.scope import Scope
from salience.errors import InvalidInput, RepositoryError
from salience.git import store_locator
from salience.git.chores import is_chore
from salience.git.sync_state import DEFAULT_BRANCH_KEY, SyncRecords, SyncState, read_sync_state
from salience.git.tracker import RepositoryTracker, load_worktree_settings
from salience.git.worktree import Worktree
from salience.models.display import add_display_methods
from salience.models.memory import Memory, ProgressCallback

_NOT_TRACKED_MESSAGE = "The store does not track this repository. Run `salience init`."
_HISTORY_SAMPLE_SIZE = 200
# A decision ranks with the fixes that are this much newer. A commit to more than
# `_MAX_FOCUSED_FILES` files says little about any one of them, and ranks this much lower.
_DECISION_BONUS_SECS = 365 * 86400
_MAX_FOCUSED_FILES = 20


@add_display_methods
class SyncReport(NamedTuple):
    """The result of a sync."""

    commits: int
    """How many commits this sync mined."""
    mined: dict[str, int]
    """The number of live mined memories, by type."""
    unembedded: int
    head: str | None
    shallow: bool
    shared: int
    """The number of valid files in `.salience/memories`."""
    warnings: list[str]
    """One line for each of those files that is malformed, with the cause."""

    def to_json(self) -> dict[str, object]:
        return self._asdict()


class Repository:
    """The git repository that a store was opened from. Get it from `Store.repository`.

    Outside a repository, `init`, `sync`, `find_stale_memories`, `share_memory` and
    `update_agents_file` raise `RepositoryError`.
    """

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._tracker = scope.workspace if isinstance(scope.workspace, RepositoryTracker) else None
        self._worktree = self._tracker.worktree if self._tracker else None

    @property
    def root(self) -> str | None:
        """The top-level directory of the worktree, or None outside a repository."""
        return self._worktree.root if self._worktree else None

    def is_tracked(self) -> bool:
        """Return whether `init` has been run for this repository. It does not sync or write."""
        if self._tracker is None or self._worktree is None:
            return False
        return self._tracker.is_tracked(read_sync_state(self._scope))

    def owns_store(self) -> bool:
        """Return whether the store is this repository's, by default or through `init`."""
        if self._worktree is None:
            return False
        location = self._scope.backend.location
        return self.is_tracked() or store_locator.is_repository_store(self._worktree, location)

    def needs_init(self) -> bool:
        """Return whether the store was opened from a repository that it does not track."""
        return self._worktree is not None and not self.is_tracked()

    def init(self, *, progress: ProgressCallback | None = None, embed: bool = True) -> SyncReport:
        """Start tracking the repository, then `sync` with `progress` and `embed`."""
        tracker, worktree = self._require_worktree()
        # Fail before any write if git refuses the repository or the settings are invalid.
        worktree.git.run("rev-parse", "--git-dir")
        load_worktree_settings(worktree)
        store_locator.save_clone_id(worktree)
        backend = self._scope.backend
        with backend.write(self._scope.namespace) as table:
            records = SyncRecords(table)
            state = records.get_state() or SyncState([], [])
            if (
                state.commits
                and not tracker.is_tracked(state)
                and not _has_common_history(worktree, records)
            ):
                raise RepositoryError(
                    f"Namespace {self._scope.namespace!r} of the store at {backend.location} "
                    "tracks another repository. Use a different --store or --namespace."
                )
            records.save_state(_register_clone(state, worktree))
        return self.sync(progress=progress, embed=embed)

    def sync(self, *, progress: ProgressCallback | None = None, embed: bool = True) -> SyncReport:
        """Sync fully with HEAD, and embed the memories that have no vector.

        `progress` is called with the number of commits mined so far and the total. `embed=False`
        returns as soon as the memories are searchable by keyword.
        """
        from salience.core.mutations import embed_missing
        from salience.git.sharing.reader import read_shared_files
        from salience.git.sync.job import sync_fully

        scope = self._scope
        tracker, worktree = self._require_worktree()
        with scope.backend.write(scope.namespace) as table:
            records = SyncRecords(table)
            state = records.get_state()
            if state is None or not tracker.is_tracked(state):
                raise RepositoryError(_NOT_TRACKED_MESSAGE)
            records.save_state(_register_clone(state, worktree))
        head = worktree.read_head()
        settings = load_worktree_settings(worktree)
        commit_count = sync_fully(scope, worktree, head, settings, progress)
        tracker.clear_cache()
        if embed:
            embed_missing(scope)
        self.find_stale_memories()  # Fills the staleness cache in bulk, for later reads.
        view = scope.get_view()
        with scope.read() as table:
            type_counts = table.count_by_type(view.filter.where("mined", "eq", 1), view.now)
            unembedded_count = table.count_unembedded()
        shared, warnings = read_shared_files(worktree.git, head.commit) if head.commit else ({}, [])
        return SyncReport(
            commits=commit_count,
            mined=dict(sorted(type_counts.items())),
            unembedded=unembedded_count,
            head=head.commit,
            shallow=Path(worktree.common_dir, "shallow").exists(),
            shared=len(shared),
            warnings=warnings,
        )

    def find_path_memories(self, path: str, *, all: bool = False) -> list[Memory]:
        """Return the written memories about `path`, then its decisions and other commits.

        Recent decisions come first among the mined memories, and those that no longer hold last.

        `path` is a file or directory relative to the repository root. A file's previous names
        match too. `all=True` includes chores, and retired and expired memories.
        """
        scope = self._scope
        view = scope.get_view(live=False, raw=False)
        written_filter = view.filter.where("mined", "eq", 0)
        paths: list[str] = []
        citing: list[Memory] = []
        if path != ".":
            with scope.read() as table:
                paths = SyncRecords(table).get_path_history([path], view.checkout.hidden)
                for name in paths:
                    citing_filter = written_filter.where("content", "contains", name)
                    citing += table.select(citing_filter, view.now, "newest")
        matches = query_memories(scope, {"files": paths or None}, sort="newest", include_all=True)
        matches += scope.annotate_memories(citing)
        memories = [
            memory
            for memory in {memory.id: memory for memory in matches}.values()
            if all or (memory.status == "active" and not memory.expired and not is_chore(memory))
        ]
        return sorted(memories, key=_get_path_sort_key)

    def find_stale_memories(self) -> list[Memory]:
        """Return the live memories that cite a path or a symbol that no longer exists."""
        self._require_worktree()
        view = self._scope.get_view(raw=False)
        with self._scope.read() as table:
            written = table.select(view.filter.where("mined", "eq", 0), view.now, "newest")
        return [memory for memory in self._scope.annotate_memories(written) if memory.stale]

    def find_stated_memories(self, *names: str) -> list[Memory]:
        """Return the briefing's memories that an instruction file, such as AGENTS.md, states.

        The file is the first of `names` that exists at the repository root, with its `@` imports.
        """
        if self._worktree is None:
            return []
        from salience.git.instruction_files import find_stated_memories

        return find_stated_memories(self._scope, Path(self._worktree.root), names)

    def share_memory(self, id: str, /) -> str:
        """Write the memory `id` as a file to commit, and return its path in the repository.

        Once it is committed, every clone reads it at its next sync. If an earlier version of the
        memory is shared, its file is rewritten.
        """
        from salience.git.sharing.writer import share_memory

        return share_memory(self._scope, self._require_writable_worktree("a memory").git, id)

    def update_agents_file(self, name: str, *, budget: int | None = None) -> bool:
        """Update the managed block in the file `name`, and return whether the file changed.

        `name` is relative to the repository root. `budget` is the block's limit in tokens.
        """
        from salience.git.agents_md import render_agents_block
        from salience.utils.managed_block import write_block

        root = Path(self._require_writable_worktree(name).root)
        return write_block(root, name, render_agents_block(self._scope, budget))

    def _require_writable_worktree(self, subject: str) -> Worktree:
        """Return the tracked worktree in which to write `subject`."""
        _, worktree = self._require_worktree()
        if worktree.is_bare:
            raise InvalidInput(
                f"Cannot write {subject}: {worktree.root} is a bare repository. "
                "Run this in a worktree."
            )
        if not self.is_tracked():
            raise RepositoryError(_NOT_TRACKED_MESSAGE)
        return worktree

    def _require_worktree(self) -> tuple[RepositoryTracker, Worktree]:
        if self._tracker is None or self._worktree is None:
            raise RepositoryError(
                "The directory is not in a git repository. Change to one, or run `git init`."
            )
        return self._tracker, self._worktree


def _get_path_sort_key(memory: Memory) -> tuple[bool, bool, float]:
    date_secs = memory.created_at.timestamp()
    if memory.mined and memory.type != "commit":
        date_secs += _DECISION_BONUS_SECS
    if memory.mined and len(memory.files) > _MAX_FOCUSED_FILES:
        date_secs -= _DECISION_BONUS_SECS
    return memory.mined, memory.mined and bool(memory.stale), -date_secs


def _register_clone(state: SyncState, worktree: Worktree) -> SyncState:
    """Return `state` with the clone id and the remote of `worktree` added."""
    clones = {*state.clones, store_locator.get_clone_id(worktree)}
    remotes = set(state.remotes)
    if worktree.remote_url:
        remotes.add(store_locator.compute_digest(worktree.remote_url))
    return state._replace(clones=sorted(clones), remotes=sorted(remotes))


def _has_common_history(worktree: Worktree, records: SyncRecords) -> bool:
    """Return whether `worktree` shares commits with the store, as a fork or a mirror does."""
    head = worktree.read_head().commit
    if head is None:
        return False
    git = worktree.git
    recent_commits = git.run("rev-list", f"-{_HISTORY_SAMPLE_SIZE}", head, "--").split()
    root_commits = git.run("rev-list", "--max-parents=0", head, "--").split()
    if records.get("commit", recent_commits + root_commits):
        return True
    default_branch = records.get_worktree_state(DEFAULT_BRANCH_KEY)
    return bool(default_branch and git.resolve_commit(default_branch.head))
