"""Detect stale citations.

A citation is stale only if its target was in the repository when the memory was written and is now
absent. A file that was only modified is not stale, nor is a name that the project never defined.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from posixpath import basename

from salience.git.code.citations import Citation, is_compound_identifier
from salience.git.code.snapshot import Snapshot
from salience.git.code.symbols import find_symbols
from salience.git.command import Git
from salience.git.file_types import is_source, is_test, is_vendored_or_generated

# A definition at the start of a line shows that a name exists, without the cost of parsing.
_DEFINITION = re.compile(
    rb"\n[ \t]*(?:(?:pub|export|async) )*(?:def|class|fn|func|function|struct|enum|type) (\w+)"
)
_MAX_SUBSTRING_SEARCHES = 16
_ASCII_WORD = re.compile(r"\w+", re.ASCII)
_NON_WORD_TO_SPACE = re.sub(rb"\W", b" ", bytes(range(256)))


@dataclass(frozen=True)
class Drift:
    """A citation whose target was removed, or was renamed to `moved_to`."""

    citation: Citation
    moved_to: str | None = None

    @property
    def is_stale(self) -> bool:
        """Whether the target was removed rather than renamed."""
        return self.moved_to is None


def check_citations(
    git: Git, head: str, citations_by_commit: Mapping[str, Collection[Citation]]
) -> dict[str, dict[Citation, Drift]]:
    """Check `citations_by_commit`, keyed by the commit at which they were written, against `head`.

    The result has only the commits and citations that drifted. `head` is read once. An earlier
    commit is read only if one of its citations is missing now, and only where it differs.
    """
    citations = {citation for group in citations_by_commit.values() for citation in group}
    if not citations:
        return {}
    current = Snapshot.from_commit(git, head)
    resolved_paths = _resolve_paths(current, citations)
    symbols = {citation for citation in citations if citation.kind == "symbol"}
    names = {name for symbol in symbols for name in _split_symbol(symbol)}
    missing_names = _find_missing_names(current, names)
    unresolved = {symbol for symbol in symbols if missing_names.intersection(_split_symbol(symbol))}
    unresolved |= {
        path for path in citations - symbols if path.name.rstrip("/") not in resolved_paths
    }
    if not unresolved:
        return {}

    # A commit can be absent: pruned after a rebase, or beyond the depth of a shallow clone.
    existing_commits = git.filter_existing_objects(filter(str.isalnum, citations_by_commit))
    drifts_by_commit = {}
    names_by_blob: dict[str, set[str]] = {}
    for commit, group in citations_by_commit.items():
        candidates = unresolved.intersection(group)
        if commit not in existing_commits or not candidates:
            continue
        entries = git.list_differing_files(commit, head)
        previous = Snapshot(git, {entry.path: entry for entry in entries})
        drifts = _find_path_drifts(previous, current, f"{commit}..{head}", candidates)
        drifts += _find_symbol_drifts(previous, candidates, missing_names, names_by_blob)
        if drifts:
            drifts_by_commit[commit] = {drift.citation: drift for drift in drifts}
    return drifts_by_commit


def _split_symbol(citation: Citation) -> list[str]:
    return re.split(r"\.|::|#", citation.name)


def _resolve_paths(snapshot: Snapshot, citations: Iterable[Citation]) -> dict[str, set[str]]:
    """Map each cited file or directory (`a/b.py`, `b.py`) to the full paths that end with it."""
    names = {citation.name.rstrip("/") for citation in citations if citation.kind == "path"}
    basenames = set(map(basename, names))
    paths = set(snapshot.files if names else ())
    parents = paths
    while parents := {path.rpartition("/")[0] for path in parents} - {""}:
        paths |= parents
    resolved_paths: dict[str, set[str]] = {}
    for path in paths:
        parts = path.split("/")
        if parts[-1] in basenames:
            for name in names.intersection("/".join(parts[index:]) for index in range(len(parts))):
                resolved_paths.setdefault(name, set()).add(path)
    return resolved_paths


def _list_source_paths(snapshot: Snapshot) -> list[str]:
    return [
        path for path in snapshot.files if is_source(path) and not is_vendored_or_generated(path)
    ]


def _find_missing_names(snapshot: Snapshot, names: set[str]) -> set[str]:
    """Return those `names` that no source file in `snapshot` defines or uses."""
    missing_names = set(names)
    files_to_parse = []
    find_names = _build_name_matcher(names)
    for path, data in snapshot.read_files(_list_source_paths(snapshot) if names else ()):
        matched_names = missing_names & find_names(data)
        if matched_names:
            missing_names.difference_update(name.decode() for name in _DEFINITION.findall(data))
            if not missing_names.isdisjoint(matched_names):
                files_to_parse.append((len(data), path, data, matched_names))
    for _, path, data, matched_names in sorted(files_to_parse):
        missing_names -= find_symbols(path, data, missing_names & matched_names).used
    return missing_names


def _build_name_matcher(names: set[str]) -> Callable[[bytes], set[str]]:
    """Return a fast prefilter that lists which of `names` a file may contain."""
    # With many names, splitting the text into words is faster than a substring search for each.
    word_names = set()
    if len(names) > _MAX_SUBSTRING_SEARCHES:
        word_names = set(filter(_ASCII_WORD.fullmatch, names))
    substrings = {name: name.encode() for name in names - word_names}

    def find_names(data: bytes) -> set[str]:
        words = data.translate(_NON_WORD_TO_SPACE).decode().split() if word_names else ()
        substring_matches = {name for name, substring in substrings.items() if substring in data}
        return word_names.intersection(words) | substring_matches

    return find_names


def _find_symbol_drifts(
    previous: Snapshot,
    candidates: Iterable[Citation],
    missing_names: set[str],
    names_by_blob: dict[str, set[str]],
) -> list[Drift]:
    """`names_by_blob` caches the `missing_names` in each blob, since commits share most blobs."""
    symbols = [citation for citation in candidates if citation.kind == "symbol"]
    if not symbols:
        return []
    names = missing_names.intersection(name for symbol in symbols for name in _split_symbol(symbol))
    blobs = {path: previous.files[path].blob for path in _list_source_paths(previous)}
    paths = [path for path, blob in blobs.items() if names & names_by_blob.get(blob, names)]
    definition_paths: dict[str, list[str]] = {}
    find_names = _build_name_matcher(missing_names)
    for path, data in previous.read_files(paths):
        names_by_blob[blobs[path]] = find_names(data)
        for name in find_symbols(path, data, names & names_by_blob[blobs[path]]).defined:
            definition_paths.setdefault(name, []).append(path)
    return [
        Drift(symbol)
        for symbol in symbols
        if _was_defined_by_project(previous, _split_symbol(symbol), definition_paths)
    ]


def _was_defined_by_project(
    previous: Snapshot, parts: list[str], definition_paths: Mapping[str, list[str]]
) -> bool:
    """Return whether the project, not a library, defined a missing part of a qualified name."""
    for qualifier, name in zip(["", *parts], parts, strict=False):
        # A test's `get` or `Client` is a stub, and `json.loads` is not the project's `loads`.
        is_compound = is_compound_identifier(name)
        paths = [
            path for path in definition_paths.get(name, ()) if is_compound or not is_test(path)
        ]
        if paths and (not qualifier or is_compound):
            return True
        for path, data in list(previous.read_files(paths)):
            if (
                qualifier in re.split(r"[/.]", path)
                or find_symbols(path, data, [qualifier]).defined
            ):
                return True
    return False


def _find_path_drifts(
    previous: Snapshot, current: Snapshot, revision_range: str, candidates: Iterable[Citation]
) -> list[Drift]:
    citations = [citation for citation in candidates if citation.kind == "path"]
    resolved_paths = _resolve_paths(previous, citations)
    citations = [citation for citation in citations if citation.name.rstrip("/") in resolved_paths]
    renames = _list_renames(previous.git, revision_range) if citations else []
    drifts = []
    for citation in citations:
        name = citation.name.rstrip("/")
        paths = [name] if name in resolved_paths[name] else sorted(resolved_paths[name])
        new_paths = (_follow_renames(path, previous, current, renames) for path in paths)
        drifts.append(Drift(citation, next(filter(None, new_paths), None)))
    return drifts


def _list_renames(git: Git, revision_range: str) -> list[tuple[str, str]]:
    """List (old path, new path) commit by commit, so that later edits cannot hide a rename."""
    options = ("--reverse", "--topo-order", "-M", "--diff-filter=R", "--name-status", "--format=")
    records = list(
        git.iter_records("log", "-z", *options, "--end-of-options", revision_range, "--")
    )
    return list(zip(records[1::3], records[2::3], strict=True))


def _follow_renames(
    path: str, previous: Snapshot, current: Snapshot, renames: list[tuple[str, str]]
) -> str | None:
    """Return the current path of a file, or the directory that has most of a directory's files."""
    original_paths = {
        file: file for file in previous.files if file == path or file.startswith(f"{path}/")
    }
    file_count = len(original_paths)
    for old_path, new_path in renames:
        if old_path in original_paths:
            original_paths[new_path] = original_paths.pop(old_path)
    targets = [
        new_path.removesuffix(old_path[len(path) :])
        for new_path, old_path in original_paths.items()
        if new_path in current.files and new_path.endswith(old_path[len(path) :])
    ]
    return next((target for target in set(targets) if targets.count(target) > file_count / 2), None)
