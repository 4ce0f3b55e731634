"""Convert commits into `MinedCommit` values, ready to be stored as memories."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import batched
from typing import NamedTuple, Protocol

from salience.errors import RepositoryError
from salience.git.command import Git
from salience.git.file_types import classify_path, infer_module, is_shared_file
from salience.git.history import classifier, message_parser, summary, supersession
from salience.git.history.change_rules import extract_change_facts
from salience.git.history.commits import Change, Commit, read_commits
from salience.git.history.diff_analysis import (
    Fact,
    ManifestsByBlob,
    extract_diff_facts,
    is_project_manifest,
    list_new_package_candidates,
    list_sibling_manifest_candidates,
)
from salience.git.history.diffs import Diff, read_diffs
from salience.git.history.message_rules import extract_message_facts
from salience.git.history.reverts import find_reverted_commits, is_revert
from salience.git.manifests.registry import parse_manifest

PathPredicate = Callable[[str], bool]

MAX_FILES = 50
_MAX_WORDS = 100
_BATCH_SIZE = 500


class MinedCommit(NamedTuple):
    """The result of mining one commit. `text` is indexed for search; `summary` is one line.

    `decided_subjects` are the subjects that its diff sets, such as "use of redis". A decision is
    superseded once later commits have decided all its `basis_subjects`, and never if it has none.
    """

    hash: str
    date: datetime
    author: str
    text: str
    summary: str
    files: tuple[str, ...]  # at most MAX_FILES, source files first
    renames: tuple[tuple[str, str], ...]  # (old path, new path)
    module: str | None
    is_decision: bool
    triggers: tuple[str, ...]
    evidence: classifier.Evidence
    confidence: float
    importance: float
    reverts: tuple[str, ...]
    decided_subjects: tuple[str, ...]
    basis_subjects: tuple[str, ...]


class CommitSubjects(Protocol):
    """The fields of a `MinedCommit` that determine supersession."""

    @property
    def hash(self) -> str: ...
    @property
    def decided_subjects(self) -> Sequence[str]: ...
    @property
    def basis_subjects(self) -> Sequence[str]: ...


def mine_commits(
    git: Git, hashes: Iterable[str], *, is_ignored: PathPredicate | None = None
) -> Iterator[MinedCommit]:
    """Mine `hashes` in the order given. Each commit's result is independent of the others.

    Merges are skipped, as are commits that change only paths for which `is_ignored` is true.
    """
    for batch in batched(hashes, _BATCH_SIZE, strict=False):
        yield from _mine_batch_with_fallback(git, batch, is_ignored)


def find_supersessions(history: Iterable[CommitSubjects]) -> dict[str, str]:
    """Map the hash of each superseded decision to the hash of its successor.

    `history` has one branch's commits, oldest first, without those that have been reverted.
    """
    successors = {}
    remaining_subjects: dict[str, set[str]] = {}
    commits_by_subject: dict[str, list[str]] = {}
    for commit in history:
        for subject in commit.decided_subjects:
            for earlier_hash in commits_by_subject.pop(subject, []):
                remaining_subjects[earlier_hash].discard(subject)
                if not remaining_subjects[earlier_hash]:
                    successors[earlier_hash] = commit.hash
        remaining_subjects[commit.hash] = set(commit.basis_subjects)
        for subject in commit.basis_subjects:
            commits_by_subject.setdefault(subject, []).append(commit.hash)
    return successors


def _mine_batch_with_fallback(
    git: Git, hashes: Sequence[str], is_ignored: PathPredicate | None
) -> list[MinedCommit]:
    """Mine `hashes`, bisecting on failure, so that a missing blob loses only its commit's diff."""
    try:
        return list(_mine_batch(git, hashes, is_ignored))
    except RepositoryError:
        if len(hashes) == 1:
            return list(_mine_batch(git.as_partial_clone(), hashes, is_ignored))
    middle = len(hashes) // 2
    return [
        *_mine_batch_with_fallback(git, hashes[:middle], is_ignored),
        *_mine_batch_with_fallback(git, hashes[middle:], is_ignored),
    ]


def _mine_batch(
    git: Git, hashes: Sequence[str], is_ignored: PathPredicate | None
) -> Iterator[MinedCommit]:
    commits = list(_filter_commits(read_commits(git, hashes), is_ignored))
    siblings = _find_sibling_manifests(git, commits)
    manifests = _read_manifests(git, [*(commit.changes for commit in commits), *siblings.values()])
    package_facts = _find_new_packages(git, commits)
    for all_diffs, commit in zip(read_diffs(git, commits), commits, strict=True):
        paths = (change.path for change in commit.changes)
        diffs = {path: all_diffs[path] for path in paths if path in all_diffs}
        facts = extract_diff_facts(commit.changes, diffs, manifests, siblings.get(commit.hash, []))
        facts += package_facts.get(commit.hash, [])
        yield _build_mined_commit(commit, diffs, facts, find_reverted_commits(git, commit))


def _filter_commits(
    commits: Iterable[Commit], is_ignored: PathPredicate | None
) -> Iterator[Commit]:
    def is_mined(path: str) -> bool:
        # A shared file is a memory of its own, and its commit would outlive its removal.
        return not (is_shared_file(path) or (is_ignored and is_ignored(path)))

    for commit in commits:
        changes = tuple(change for change in commit.changes if is_mined(change.path))
        if len(commit.parents) < 2 and (changes or not commit.changes):
            yield commit._replace(changes=changes)


def _read_manifests(git: Git, changesets: Iterable[Sequence[Change]]) -> ManifestsByBlob:
    paths_by_blob = {
        blob: change.path
        for changes in changesets
        for change in changes
        if is_project_manifest(change.path)
        for blob in (change.old_blob, change.blob)
        if blob
    }
    if not paths_by_blob or git.is_partial:
        return {}
    manifests = {}
    for blob, content in git.read_blobs(paths_by_blob):
        manifest = parse_manifest(paths_by_blob[blob], content)
        if manifest and manifest.is_comparable:
            manifests[blob] = manifest
    return manifests


def _find_sibling_manifests(git: Git, commits: Sequence[Commit]) -> dict[str, list[Change]]:
    """Map each commit's hash to the unchanged manifests in the directories of its changed ones."""
    siblings: dict[str, list[Change]] = {}
    for commit, path, blob in _resolve_parent_objects(
        git, commits, list_sibling_manifest_candidates
    ):
        if blob:
            siblings.setdefault(commit, []).append(Change("M", path, path, blob, blob))
    return siblings


def _find_new_packages(git: Git, commits: Sequence[Commit]) -> dict[str, list[Fact]]:
    """Map each commit's hash to a fact for each source directory that its parent lacks."""
    facts: dict[str, list[Fact]] = {}
    for commit, directory, tree in _resolve_parent_objects(
        git, commits, list_new_package_candidates
    ):
        if not tree:
            fact = Fact("package", 0.55, "creates", f"the package {directory}")
            facts.setdefault(commit, []).append(fact)
    return facts


def _resolve_parent_objects(
    git: Git, commits: Sequence[Commit], list_paths: Callable[[Sequence[Change]], list[str]]
) -> Iterator[tuple[str, str, str | None]]:
    """Yield (commit hash, path, object ID in the commit's parent) for each of `list_paths`."""
    requests = [
        (commit, path)
        for commit in commits
        if commit.parents
        for path in list_paths(commit.changes)
        if path.isprintable()
    ]
    if requests and not git.is_partial:
        names = [f"{commit.parents[0]}:{path}" for commit, path in requests]
        responses = git.run("cat-file", "--batch-check=%(objectname)", input=names).split("\n")
        for (commit, path), response in zip(requests, responses, strict=True):
            yield commit.hash, path, None if response.endswith(" missing") else response


def _build_mined_commit(
    commit: Commit, diffs: Mapping[str, Diff], facts: list[Fact], reverts: tuple[str, ...]
) -> MinedCommit:
    paths = [change.path for change in commit.changes]
    paths.sort(key=lambda path: classify_path(path) != "source")
    roles = set(map(classify_path, paths))
    title = message_parser.normalize_subject(commit.subject) or f"Commit {commit.hash[:7]}"
    rationale = ""
    if not classifier.is_automated(commit):
        rationale = message_parser.extract_rationale(commit.subject, commit.body)
    changelog_entry = summary.extract_changelog_entry(diffs)
    if not is_revert(commit):  # a revert's message quotes another commit's
        facts = [
            *facts,
            *extract_message_facts(commit, rationale, changelog_entry, facts, roles),
            *extract_change_facts(commit, diffs),
        ]
    evidence = classifier.collect_evidence(commit, [] if reverts else facts, roles)
    confidence = classifier.compute_confidence(evidence)
    is_decision = confidence >= classifier.DECISION_THRESHOLD

    # Embedding time grows with length, so only likely search targets get the longer text.
    is_notable = is_decision or (evidence.scores and not evidence.is_chore) or roles == {"other"}
    sections = [rationale, changelog_entry]
    if is_notable:
        sections += summary.extract_search_sections(paths, diffs)
    text = summary.build_text(title, facts, sections, _MAX_WORDS if is_notable else _MAX_WORDS // 2)

    return MinedCommit(
        hash=commit.hash,
        date=commit.date,
        author=commit.author,
        text=text or f"Commit {commit.hash[:7]}",
        summary=summary.build_summary(title, facts),
        files=tuple(paths[:MAX_FILES]),
        renames=tuple(
            (change.old_path, change.path) for change in commit.changes if change.status == "R"
        ),
        module=infer_module(paths),
        is_decision=is_decision,
        triggers=tuple(
            dict.fromkeys(fact.trigger for fact in facts if fact.weight and is_decision)
        ),
        evidence=evidence,
        confidence=confidence,
        importance=classifier.compute_importance(evidence, confidence),
        reverts=reverts,
        decided_subjects=() if reverts else supersession.get_subjects(facts),
        basis_subjects=supersession.find_basis_subjects(title, facts) if is_decision else (),
    )
