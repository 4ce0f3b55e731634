"""Derive the project-level findings from a commit: stack, commands, conventions and ADRs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import batched
from typing import Any

from salience.core.briefing import BRIEFING_KEY, PACKAGE_KEY
from salience.git.code.blame import Origin
from salience.git.code.conventions import count_votes, find_conventions
from salience.git.code.layout import find_most_changed_modules
from salience.git.code.snapshot import Snapshot
from salience.git.command import Git
from salience.git.file_types import decode_text
from salience.git.history.adr import RETIREMENT_BY_STATUS, is_adr_path, parse_adr
from salience.git.history.commits import find_last_change
from salience.git.project.analysis import find_project_facts
from salience.git.project.facts import FactKind
from salience.git.project.policies import RecentCommit
from salience.git.store_locator import compute_digest
from salience.git.sync.findings import Finding, FindingWriter
from salience.models.memory import DIGEST_KEY, Memory

# These findings tie on quality, so importance orders them by their use to a new contributor.
_IMPORTANCE_BY_KIND: dict[FactKind, float] = {
    "stack": 1.0,
    "commands": 0.995,
    "workspace": 0.994,
    "ci": 0.993,
    "rule": 0.992,
    "policy": 0.991,
}
_CONVENTION_IMPORTANCE = 0.99
_MOST_CHANGED_IMPORTANCE = 0.985
_ADR_IMPORTANCE = 0.98
_PROPOSED_ADR_IMPORTANCE = 0.6

_RECENT_COMMIT_COUNT = 1000


@dataclass
class ProjectAnalysis:
    """The findings at one commit by digest, and the votes behind its conventions."""

    findings: dict[str, Finding]
    votes: Mapping[str, int]

    def apply_changes(self, writer: FindingWriter, memories: Sequence[Memory]) -> None:
        """Make `memories`, the stored findings, match `findings`, through `writer`."""
        writer.replace_findings(memories, self.findings, "topic")


def analyze_project(
    snapshot: Snapshot,
    head: Origin,
    memories: Sequence[Memory],
    baseline: tuple[Snapshot, Mapping[str, int]] | None,
) -> ProjectAnalysis:
    """Analyze `snapshot`, the files at `head`. `memories` are the stored findings.

    `baseline` is an earlier snapshot with its votes, from which only the changes are counted.
    """
    votes = count_votes(snapshot, baseline)
    commits = list(_iter_recent_commits(snapshot.git, head.commit))
    findings = []
    for fact in find_project_facts(snapshot, commits):
        metadata: dict[str, Any] = {PACKAGE_KEY: fact.package} if fact.package else {}
        if fact.is_obvious:
            metadata[BRIEFING_KEY] = False
        importance = _IMPORTANCE_BY_KIND[fact.kind]
        findings.append(
            _create_convention(head, fact.key, fact.text, importance, metadata, fact.sources)
        )
    for convention in find_conventions(snapshot.files, votes):
        metadata = {
            "evidence": [asdict(count) for count in convention.evidence],
            BRIEFING_KEY: False,  # Any source file shows it.
        }
        findings.append(
            _create_convention(
                head, convention.key, convention.text, _CONVENTION_IMPORTANCE, metadata
            )
        )
    modules = find_most_changed_modules((commit.paths for commit in commits), snapshot.files)
    if modules:
        text = f"Most often changed lately: {', '.join(sorted(name for name, _ in modules))}."
        metadata = {BRIEFING_KEY: False}
        findings.append(
            _create_convention(head, "busiest", text, _MOST_CHANGED_IMPORTANCE, metadata)
        )
    findings += _find_adrs(snapshot, head, {memory.metadata[DIGEST_KEY] for memory in memories})
    return ProjectAnalysis({finding.digest: finding for finding in findings}, votes)


def _create_convention(
    head: Origin,
    topic: str,
    text: str,
    importance: float,
    metadata: Mapping[str, Any],
    files: Sequence[str] = (),
) -> Finding:
    fields = {
        "content": text,
        "type": "convention",
        "importance": importance,
        "files": files,
        "metadata": {"topic": topic, **metadata},
    }
    return Finding(compute_digest(topic, text), head, fields)


def _find_adrs(
    snapshot: Snapshot, head: Origin, stored_digests: Collection[str]
) -> Iterator[Finding]:
    for path, data in list(snapshot.read_files(filter(is_adr_path, snapshot.files))):
        adr = parse_adr(path, decode_text(data))
        if not adr:
            continue
        digest = compute_digest(path, adr.text)
        origin = head
        if digest not in stored_digests:
            change = find_last_change(snapshot.git, head.commit, path)
            if change:
                commit, commit_date = change
                origin = Origin(commit, min(adr.date or commit_date, commit_date))
        title, _, body = adr.text.partition("\n")
        fields = {
            "content": f"{title}: {body}" if adr.decision else adr.text,
            "type": "decision",
            "files": [path],
            "importance": _PROPOSED_ADR_IMPORTANCE if adr.status == "proposed" else _ADR_IMPORTANCE,
            "metadata": {
                "topic": path,
                "status": adr.status,
                "triggers": ["record"],
                "confidence": 1.0,
            },
        }
        yield Finding(digest, origin, fields, retirement=RETIREMENT_BY_STATUS.get(adr.status))


def _iter_recent_commits(git: Git, head: str) -> Iterator[RecentCommit]:
    """Yield the recent commits that `head` reaches, newest first."""
    options = (f"-{_RECENT_COMMIT_COUNT}", "--no-merges", "--no-renames", "--name-only")
    fields = git.run("log", *options, "--format=%x00%an%x00%B%x00", head, "--").split("\0")[1:]
    for author, message, paths in batched(fields, 3, strict=True):
        yield RecentCommit(author, message, paths.strip("\n").split("\n"))
