"""The file tree of one commit."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from salience.git.command import Git, TreeEntry

MAX_FILE_BYTES = 8 * 1024 * 1024


class Snapshot(NamedTuple):
    """A commit's tree entries by path. File contents are read on demand."""

    git: Git
    files: Mapping[str, TreeEntry]

    @classmethod
    def from_commit(
        cls, git: Git, commit: str, is_ignored: Callable[[str], bool] | None = None
    ) -> Snapshot:
        """List the files of `commit`, except the paths for which `is_ignored` is true."""
        files = {
            entry.path: entry
            for entry in git.list_tree(commit)
            if not (is_ignored and is_ignored(entry.path))
        }
        return cls(git, files)

    def read_files(self, paths: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Yield (path, content) for `paths`, skipping absent files and those over 8 MB.

        All files are read through one git process.
        """
        paths_by_blob: dict[str, list[str]] = {}
        for path in paths:
            entry = self.files.get(path)
            if entry and entry.size <= MAX_FILE_BYTES:
                paths_by_blob.setdefault(entry.blob, []).append(path)
        if paths_by_blob:
            for blob, data in self.git.read_blobs(paths_by_blob):
                for path in paths_by_blob[blob]:
                    yield path, data

    def list_changed_paths(self, other: Snapshot | None) -> list[str]:
        """Return the paths in this snapshot that are absent from `other` or differ there."""
        other_files = other.files if other else {}
        return [path for path, entry in self.files.items() if other_files.get(path) != entry]
