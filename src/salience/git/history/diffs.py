"""Read the patches of many commits through one git process, with size limits."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from salience.git.command import Git
from salience.git.file_types import GENERATED_SUFFIXES
from salience.git.history.commits import Commit

_MAX_FILES = 400  # a larger commit is an import or a reformatting, so its patch is uninformative
_MAX_PATCH_CHARS = 60_000


class Diff(NamedTuple):
    """One file's patch, without context lines."""

    patch: str

    @property
    def added_lines(self) -> list[str]:
        """The lines that the commit added."""
        return [line[1:] for line in self.patch.split("\n") if line[:1] == "+"]

    @property
    def removed_lines(self) -> list[str]:
        """The lines that the commit removed."""
        return [line[1:] for line in self.patch.split("\n") if line[:1] == "-"]


def read_diffs(git: Git, commits: Sequence[Commit]) -> Iterator[dict[str, Diff]]:
    """Yield the diffs of each of `commits`, by path.

    Deleted, binary, oversized and generated files have no diff.
    """
    hashes = [
        commit.hash
        for commit in commits
        if 0 < len(commit.changes) <= _MAX_FILES and not git.is_partial
    ]
    options = ("--stdin", "--root", "--always", "-p", "-U0", "-M", "-l200", "--irreversible-delete")
    exclusions = [f":(top,exclude)*{suffix}" for suffix in GENERATED_SUFFIXES]
    records = git.with_diff_size_limit().iter_records(
        "diff-tree", *options, "--format=%x00%H", "--", *exclusions, input=hashes
    )
    requested_hashes = set(hashes)
    for commit in commits:
        if commit.hash in requested_hashes:
            # A NUL byte in a text file also starts a record; the rest of that patch is skipped.
            patch = next((record for record in records if record.startswith(commit.hash)), "")
            yield _split_patch(patch)
        else:
            yield {}
    if hashes:
        deque(records, maxlen=0)  # git's exit status is checked only at the end of its output


def _split_patch(patch: str) -> dict[str, Diff]:
    diffs = {}
    for section in patch.split("\ndiff --git ")[1:]:
        header, _, hunks = section[:_MAX_PATCH_CHARS].partition("\n@@ ")
        path = header.partition("\n+++ b/")[2].removesuffix("\t")
        if path:
            diffs[path] = Diff(hunks.partition("\n")[2])
    return diffs
