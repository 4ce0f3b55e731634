"""Flag the written memories whose branch is unmerged, or that cite code that no longer exists.

The results are cached for each worktree, as ids, hashes and paths, so that git is not run again
until HEAD changes.
"""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from salience.errors import RepositoryError
from salience.git.store_locator import get_cache_path, write_private_file
from salience.git.worktree import Head, Worktree, read_small_file
from salience.models.memory import RAW_TYPES, Memory

if TYPE_CHECKING:
    from salience.git.code.citations import Citation

_MAX_RESULTS = 5000
_MAX_DIFFS = 16
_MAX_DIFF_BYTES = 1 << 20
_ADDED_OR_DELETED_FILE_PATTERN = r"(?m)^diff --git (.*)\n(?:new|deleted) file mode "


class _CheckResult(NamedTuple):
    """The result of checking one version of a memory at `head`. Stored by position."""

    head: str
    version: str
    broken_citations: Sequence[tuple[int, str | None]] = ()
    """The index of each citation that no longer resolves, with its new path if it was renamed."""


class _Diff(NamedTuple):
    patch: str
    file_headers: str
    """The headers of the files that were added or deleted."""

    def mentions_citation(self, citation: Citation) -> bool:
        if citation.kind == "path":
            return citation.name.rstrip("/") in self.file_headers
        return any(name in self.patch for name in re.split(r"\.|::|#", citation.name))


class StalenessCache:
    """Checks memories against the HEAD of `worktree`."""

    def __init__(self, worktree: Worktree) -> None:
        self._worktree = worktree
        self._results: dict[str, _CheckResult] = {}
        self._merged_by_range: dict[str, bool] = {}
        self._get_diff = lru_cache(_MAX_DIFFS)(self._read_diff)
        self._is_dirty = False
        with suppress(ValueError, TypeError):
            text = read_small_file(str(get_cache_path(worktree))) or ""
            results, self._merged_by_range = json.loads(text)
            self._results = {id: _CheckResult(*result) for id, result in results.items()}

    def annotate_memories(self, head: Head, memories: Sequence[Memory]) -> dict[str, Memory]:
        """Return, by id, updated copies of the `memories` that are unmerged or stale at `head`."""
        assert head.commit is not None
        branches = {memory.branch for memory in memories} - {head.branch}
        unmerged_branches = {
            branch for branch in branches if branch and self._is_unmerged(branch, head.commit)
        }
        annotated = {
            memory.id: replace(memory, unmerged=True)
            for memory in memories
            if memory.branch in unmerged_branches
        }
        # A memory from an unmerged branch may cite code that HEAD does not have yet.
        candidates = [
            memory
            for memory in memories
            if memory.basis and memory.id not in annotated and memory.type not in RAW_TYPES
        ]
        results = {memory.id: self._get_result(memory) for memory in candidates}
        outdated = [memory for memory in candidates if results[memory.id].head != head.commit]
        if outdated:
            self._update_results(head.commit, outdated)
            results |= {memory.id: self._get_result(memory) for memory in outdated}
        for memory in candidates:
            if broken_citations := results[memory.id].broken_citations:
                annotated[memory.id] = _apply_broken_citations(memory, broken_citations)
        if self._is_dirty:
            self._save_cache(head.commit)
        return annotated

    def _is_unmerged(self, branch: str, head: str) -> bool:
        if self._worktree.is_default_branch(branch):
            return False
        tip = self._worktree.resolve_branch(branch)
        if tip is None:
            return False
        commit_range = f"{head}..{tip}"
        key = f"{commit_range} {branch}"
        if key not in self._merged_by_range:
            unmerged_commit = self._worktree.git.run("rev-list", "-1", commit_range, "--")
            self._merged_by_range[key] = not (unmerged_commit or self._is_new_branch(branch))
            self._is_dirty = True
        return not self._merged_by_range[key]

    def _is_new_branch(self, branch: str) -> bool:
        """Return whether `branch` has had no commit yet. By ancestry alone, it would be merged."""
        options = ("--walk-reflogs", "--ignore-missing", "-2", "--format=%gs")
        reflog = self._worktree.git.run("log", *options, f"refs/heads/{branch}", "--")
        # A branch that was created from a remote branch of the same name already has commits.
        return reflog.startswith("branch: Created from ") and not reflog.endswith(f"/{branch}")

    def _get_result(self, memory: Memory) -> _CheckResult:
        """Return the latest result. A memory is never stale at the commit where it was written."""
        version = str(memory.updated_at)
        cached = self._results.get(memory.id)
        if cached and cached.version == version:
            return cached
        return _CheckResult(memory.basis or "", version)

    def _update_results(self, head: str, memories: Sequence[Memory]) -> None:
        citations = {
            memory.id: _find_citations(memory.files, memory.content) for memory in memories
        }
        citing = [memory for memory in memories if citations[memory.id]]
        affected = self._find_affected(head, citing, citations)
        broken_by_basis: dict[str, Any] = {}
        if affected:
            from salience.git.code.staleness import check_citations

            citations_by_basis: dict[str, set[Citation]] = defaultdict(set)
            for memory in affected.values():
                citations_by_basis[memory.basis or ""].update(citations[memory.id])
            broken_by_basis = check_citations(self._worktree.git, head, citations_by_basis)
            self._is_dirty = True
        for memory in memories:
            result = self._get_result(memory)._replace(head=head)
            if memory.id in affected:
                broken = broken_by_basis.get(memory.basis or "", {})
                broken_citations = [
                    (index, broken[citation].moved_to)
                    for index, citation in enumerate(citations[memory.id])
                    if citation in broken
                ]
                result = result._replace(broken_citations=broken_citations)
            self._results.pop(memory.id, None)  # Reinsertion keeps the most recent results last.
            self._results[memory.id] = result

    def _find_affected(
        self, head: str, memories: Sequence[Memory], citations: Mapping[str, list[Citation]]
    ) -> dict[str, Memory]:
        """Return the `memories` whose result may change: the diff to `head` mentions a citation."""
        base_counts = Counter(self._get_result(memory).head for memory in memories)
        diffs = {
            base: self._get_diff(base, head) for base, _ in base_counts.most_common(_MAX_DIFFS)
        }

        def is_affected(memory: Memory) -> bool:
            result = self._get_result(memory)
            diff = diffs.get(result.head)
            if diff is None:
                return True
            # A renamed path may be renamed again, and a deleted one may reappear as a rename.
            has_broken_path = any(
                citation.kind == "path" and index in dict(result.broken_citations)
                for index, citation in enumerate(citations[memory.id])
            )
            if diff.file_headers and has_broken_path:
                return True
            return any(map(diff.mentions_citation, citations[memory.id]))

        return {memory.id: memory for memory in memories if is_affected(memory)}

    def _read_diff(self, base: str, head: str) -> _Diff | None:
        """Return the diff, or None if it is too large to save work or the clone lacks `base`."""
        self._is_dirty = True
        options = ("-p", "-U0", "--no-renames", "--end-of-options")
        stream = self._worktree.git.open_stream("diff-tree", *options, base, head, "--")
        # Git also exits with an error if its output is not read to the end.
        with suppress(RepositoryError), stream as output:
            patch = output.read(_MAX_DIFF_BYTES).decode(errors="replace")
            if not output.read(1):
                return _Diff(patch, "\n".join(re.findall(_ADDED_OR_DELETED_FILE_PATTERN, patch)))
        return None

    def _save_cache(self, head: str) -> None:
        self._is_dirty = False
        results = dict(list(self._results.items())[-_MAX_RESULTS:])
        merged_by_range = {
            commit_range: is_merged
            for commit_range, is_merged in self._merged_by_range.items()
            if commit_range.startswith(head)
        }
        with suppress(OSError):
            text = json.dumps([results, merged_by_range])
            write_private_file(get_cache_path(self._worktree), text)


@lru_cache(1024)
def _find_citations(files: tuple[str, ...], content: str) -> list[Citation]:
    from salience.git.code.citations import Citation, find_citations

    return [*(Citation("path", path) for path in files), *find_citations(content)]


def _apply_broken_citations(
    memory: Memory, broken_citations: Sequence[tuple[int, str | None]]
) -> Memory:
    """Return `memory` with deleted names in `stale`, and renamed `files` under their new paths."""
    names = [citation.name for citation in _find_citations(memory.files, memory.content)]
    new_paths = {names[index]: path for index, path in broken_citations if index < len(names)}
    return replace(
        memory,
        stale=tuple(name for name, new_path in new_paths.items() if new_path is None),
        files=tuple(new_paths.get(path) or path for path in memory.files),
    )
