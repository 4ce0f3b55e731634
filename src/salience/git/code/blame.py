"""Find the commit that introduced a line."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from datetime import datetime
from posixpath import basename
from typing import NamedTuple

from salience.errors import RepositoryError
from salience.git.code.snapshot import Snapshot
from salience.git.command import Git, parse_timestamp
from salience.utils.lazy_regex import compile_lazy

_BLAME_HEADER = compile_lazy(r"([0-9a-f]{40,64}) \d+ (\d+)")
_LOG_HEADER = compile_lazy(r"([0-9a-f]{40,64}) (\d*)\n")
_MAX_RANGES = 200  # Above this the whole file is blamed, to keep the command line short.

LineLocation = tuple[str, int]
"""A path and a line number."""


class Origin(NamedTuple):
    """A commit hash and its author date."""

    commit: str
    date: datetime


def blame_lines(git: Git, commit: str, path: str, lines: Iterable[int]) -> dict[int, Origin]:
    """Return the origin of `lines` of `path` at `commit`, ignoring renames and whitespace."""
    line_numbers = set(lines)
    if not line_numbers or "\ufffd" in path:  # A non-UTF-8 name cannot be passed back to git.
        return {}
    ranges = []
    if len(line_numbers) <= _MAX_RANGES:
        ranges = [f"-L{number},{number}" for number in sorted(line_numbers)]
    # blame.ignoreRevsFile is a local setting, and git fails if that file is missing.
    options = ("--line-porcelain", "-w", "--no-textconv", "--no-ignore-revs-file")
    origins = {}
    origin_commit = ""
    line_number = 0
    for row in git.run("blame", *options, *ranges, commit, "--", path).split("\n"):
        if header := _BLAME_HEADER.match(row):
            origin_commit = header[1]
            line_number = int(header[2])
        elif row.startswith("author-time ") and line_number in line_numbers:
            origins[line_number] = Origin(origin_commit, parse_timestamp(row.split()[1]))
    return origins


def trace_line_origins(
    snapshot: Snapshot, commit: str, lines: Mapping[str, Iterable[int]], pattern: str
) -> dict[LineLocation, Origin]:
    """Return the origins of `lines` (numbers by path) in `snapshot`, the files of `commit`.

    This walks the history once, where `blame_lines` walks it once for each file. Every line must
    match `pattern`, ignoring case. A line that only a merge introduced is omitted.
    """
    # Keyed by line text, then by the file's path at the commit being visited.
    pending: dict[str, dict[str, list[LineLocation]]] = defaultdict(dict)
    line_count = 0
    for path, data in snapshot.read_files(lines):
        rows = data.decode(errors="replace").split("\n")
        for line in sorted(lines[path]):
            pending[_remove_whitespace(rows[line - 1])].setdefault(path, []).append((path, line))
            line_count += 1
    origins = {}
    options = ("-p", "-U0", "--no-renames", "--no-prefix", "--date-order", "-i", f"-G{pattern}")
    git = snapshot.git.with_diff_size_limit()
    log = git.iter_records("log", *options, "--format=%x00%H %at", commit, "--")
    with closing(log), suppress(RepositoryError):  # an old blob is missing
        for record in log:
            if header := _LOG_HEADER.match(record):
                for text, (added_to, removed_from) in _find_changed_lines(record, pending).items():
                    for location in _pop_introduced_lines(pending[text], added_to, removed_from):
                        origins[location] = Origin(header[1], parse_timestamp(header[2]))
            if len(origins) == line_count:
                break
    return origins


def _find_changed_lines(
    patch: str, texts: Container[str]
) -> dict[str, tuple[list[str], list[str]]]:
    """Map each of `texts` to the paths that `patch` adds it to, and those it removes it from."""
    changes: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for section in patch.split("\ndiff --git ")[1:]:
        header, _, hunks = section.partition("\n")
        path = header[: len(header) // 2]  # with --no-renames, the header has the same path twice
        for row in hunks.split("\n"):
            if row.startswith(("+", "-")) and (text := _remove_whitespace(row[1:])) in texts:
                changes[text][row[0] == "-"].append(path)
    return changes


def _pop_introduced_lines(
    pending: dict[str, list[LineLocation]], added_to: list[str], removed_from: list[str]
) -> Iterator[LineLocation]:
    """Pop the copies of one line that a commit introduced; re-key moved ones by their old path."""
    additions = Counter(added_to)
    removals = Counter(removed_from)
    old_paths = sorted((removals - additions).elements(), key=basename, reverse=True)
    for path in sorted((additions - removals).elements(), key=basename):
        old_path = old_paths.pop() if old_paths else None
        if pending.get(path) and old_path:
            pending.setdefault(old_path, []).append(pending[path].pop())
        elif pending.get(path):
            yield pending[path].pop()


def _remove_whitespace(text: str) -> str:
    return "".join(text.split())
