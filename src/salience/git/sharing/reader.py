"""Read the shared memories of one commit."""

from typing import Any, NamedTuple

from salience.errors import InvalidInput
from salience.git.code.snapshot import Snapshot
from salience.git.command import Git
from salience.git.file_types import SHARED_DIRECTORY, is_shared_file
from salience.utils.escaping import to_single_line
from salience.utils.validation import MAX_CONTENT_BYTES, format_value


class SharedFiles(NamedTuple):
    """The contents of the directory of shared memories."""

    fields_by_path: dict[str, dict[str, Any]]
    """The memory fields of each valid file."""
    warnings: list[str]
    """One line for each file that was skipped, or that has a key that was ignored."""


def read_shared_files(git: Git, commit: str) -> SharedFiles:
    """Parse the shared files of `commit`. Symbolic links are not followed."""
    entries = [e for e in git.list_tree(commit, SHARED_DIRECTORY) if is_shared_file(e.path)]
    if not entries:
        return SharedFiles({}, [])
    from salience.git.sharing.file_format import parse_shared_file

    snapshot = Snapshot(git, {e.path: e for e in entries if e.size <= MAX_CONTENT_BYTES})
    fields_by_path = {}
    warnings = [
        f"Skipped {entry.path}: It is over the limit of {MAX_CONTENT_BYTES:,} bytes."
        for entry in entries
        if entry.path not in snapshot.files
    ]
    for path, data in sorted(snapshot.read_files(snapshot.files)):
        try:
            fields_by_path[path], ignored_keys = parse_shared_file(data)
        except InvalidInput as error:
            warnings.append(f"Skipped {path}: {error}")
            continue
        if ignored_keys:
            keys = ", ".join(map(format_value, ignored_keys))
            warnings.append(f"Ignored {keys} in {path}: a shared memory has no such field.")
    return SharedFiles(fields_by_path, list(map(to_single_line, warnings)))
