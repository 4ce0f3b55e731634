"""Read commits, and the patch IDs that identify a change after its commit is rewritten."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from salience.git.command import Git, make_literal_pathspec, parse_timestamp
from salience.utils.redaction import redact_text

_FORMAT_FIELDS = ("%H", "%P", "%at", "%an", "%B")
_MAX_WRAPPED_SUBJECT_CHARS = 100


class Change(NamedTuple):
    """One path that a commit changed. A blob is None unless that side is a regular file."""

    status: str  # A added, M modified, D deleted, R renamed, T type changed
    path: str
    old_path: str  # differs from `path` only in a rename
    old_blob: str | None
    blob: str | None


class Commit(NamedTuple):
    """A commit. `date` is the author date, which a rebase preserves.

    `changes` is empty for a merge, and for the oldest commit of a shallow clone, whose parent is
    not available to diff against.
    """

    hash: str
    parents: tuple[str, ...]
    date: datetime
    author: str
    subject: str
    body: str
    changes: tuple[Change, ...]


def list_commits(git: Git, *revisions: str) -> list[str]:
    """List the hashes in `revisions`, such as `"main..HEAD"` or `"HEAD", "^v1"`, parents first.

    The default is the history of HEAD, which is empty before the first commit.
    """
    if not revisions and git.resolve_commit() is None:
        return []
    options = ("--reverse", "--date-order")
    return git.run("rev-list", *options, "--end-of-options", *(revisions or ["HEAD"]), "--").split()


def read_commits(git: Git, hashes: Iterable[str]) -> Iterator[Commit]:
    """Yield the commits with the full `hashes`, in the order given."""
    # Detecting the rename of an edited file needs its content, which a partial clone lacks.
    rename_option = "-M100%" if git.is_partial else "-M"
    options = (
        "--stdin",
        "--root",
        "--always",
        "-r",
        "-z",
        "--raw",
        "--no-abbrev",
        rename_option,
        "-l200",
        f"--format={'%x00'.join(_FORMAT_FIELDS)}",
    )
    records = git.iter_records("diff-tree", *options, input=hashes)
    header: list[str] = []
    changes: list[Change] = []
    for record in records:
        if record.startswith((":", "\n:")):
            changes.append(_parse_change(record, records))
            continue
        if header:
            yield _parse_commit(git, header, changes)
        header = [record.strip(), *islice(records, len(_FORMAT_FIELDS) - 1)]
        changes = []
    if header:
        yield _parse_commit(git, header, changes)


def compute_patch_ids(git: Git, hashes: Iterable[str]) -> dict[str, str]:
    """Map each of `hashes` to its patch ID, which amend, rebase and cherry-pick preserve.

    An item "TIP BASE" gives TIP the ID that a squash of BASE..TIP would have. Merges and empty
    commits have no ID, nor does any commit of a partial clone.
    """
    if git.is_partial:
        return {}
    # Context lines are omitted, because a rebase onto nearby edits changes them.
    options = ("--stdin", "--root", "-p", "-U0", "--full-index", "--no-renames")
    with (
        git.open_stream("diff-tree", *options, "--format=commit %H", input=hashes) as patches,
        git.open_stream("patch-id", "--stable", pipe=patches) as output,
    ):
        return {commit: patch_id for patch_id, commit in (line.decode().split() for line in output)}


def find_last_change(git: Git, head: str, *paths: str) -> tuple[str, datetime] | None:
    """Return the hash and date of the last commit to change `paths`; with none, those of `head`."""
    pathspecs = map(make_literal_pathspec, paths)
    fields = git.run("rev-list", "-1", "--format=%at", head, "--", *pathspecs).split()
    return (fields[1], parse_timestamp("".join(fields[2:]))) if fields else None


def _parse_change(record: str, records: Iterator[str]) -> Change:
    old_mode, mode, old_blob, blob, status = record.lstrip("\n:").split()
    old_path = next(records)
    return Change(
        status=status[0],
        path=next(records) if status[0] == "R" else old_path,
        old_path=old_path,
        old_blob=old_blob if old_mode.startswith("100") else None,
        blob=blob if mode.startswith("100") else None,
    )


def _parse_commit(git: Git, header: list[str], changes: list[Change]) -> Commit:
    commit, parents, timestamp, author, message = header
    # git reports no parents at the boundary of a shallow clone, but the raw object has them.
    if not parents and "\nparent " in git.run("cat-file", "commit", commit).partition("\n\n")[0]:
        changes = []
    message, _ = redact_text(message)  # before lines are joined, which hides where a value ends
    first_paragraph, _, body = message.strip().replace("\r", "").partition("\n\n")
    subject = " ".join(first_paragraph.split())
    if len(subject) > _MAX_WRAPPED_SUBJECT_CHARS:  # the body follows without a blank line
        subject, _, body = message.strip().partition("\n")
    date = parse_timestamp(timestamp)
    return Commit(commit, tuple(parents.split()), date, author, subject, body, tuple(changes))
