"""Sync debt memories with their comments: track moves, and resolve a memory on deletion."""

import math
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import batched, groupby
from typing import NamedTuple

from salience.git.code.blame import Origin, blame_lines, trace_line_origins
from salience.git.code.snapshot import Snapshot
from salience.git.code.todo_comments import MARKER_PATTERN, Debt, diff_debt, find_snapshot_debt
from salience.git.file_types import infer_module
from salience.git.store_locator import compute_digest
from salience.git.sync.findings import Finding, FindingWriter
from salience.git.sync_state import DebtLocations
from salience.models.debt import SEVERITY_IMPORTANCE
from salience.models.memory import DIGEST_KEY, Memory

_PROMOTED_COUNT = 2
_PROMOTED_IMPORTANCE = 0.975
_MAX_PROMOTED_CHARS = 200
_BLAME_CONCURRENCY = 8
_MAX_BLAMED_FILES = 24  # For more files, one traversal of the whole history is faster.


class DebtPlan(NamedTuple):
    """The changes to make to the debt memories of some files."""

    kept: list[tuple[Memory, Debt]]
    resolved: list[Memory]
    added: list[Finding]
    pending_paths: list[str]
    """The files that were not processed before the deadline."""

    def apply_changes(self, writer: FindingWriter) -> None:
        """Update, resolve and add the memories through `writer`."""
        for memory, debt in self.kept:
            metadata = {**_get_tracking_metadata(debt), DIGEST_KEY: debt.identity}
            writer.update_finding(memory, [debt.path], metadata)
        for memory in self.resolved:
            writer.retire_finding(memory)
        writer.add_findings(self.added)

    @property
    def locations(self) -> DebtLocations:
        """The path and line of each added or kept comment, by memory id."""
        added = {
            finding.id: (finding.path, finding.fields["metadata"]["line"]) for finding in self.added
        }
        return added | {memory.id: (debt.path, debt.line) for memory, debt in self.kept}


def plan_debt_changes(
    snapshot: Snapshot,
    memories: Sequence[Memory],
    head: Origin,
    *,
    head_only_paths: Collection[str],
    deadline: float,
) -> DebtPlan:
    """Compare the debt comments in `snapshot` with `memories`, the stored debt of the same files.

    A new comment in one of `head_only_paths` was added by `head` itself, so it needs no blame.
    Files that are not blamed by `deadline`, a `time.monotonic` value, are left pending.
    """
    # A memory's content may have been edited or redacted, so comments are compared by digest.
    stored = {_create_memory_key(memory): memory for memory in memories}
    current = {
        _create_comment_key(debt): debt for debt in find_snapshot_debt(snapshot, snapshot.files)
    }
    changes = diff_debt(stored, current)
    added = sorted((current[key] for key in changes.added), key=lambda debt: debt.path)
    added_lines = {
        path: {debt.line for debt in debts}
        for path, debts in groupby(added, key=lambda debt: debt.path)
    }
    lines_to_blame = {
        path: lines for path, lines in added_lines.items() if path not in head_only_paths
    }
    origins: dict[str, dict[int, Origin]] = {
        path: {} for path in added_lines if path in head_only_paths
    }
    origins |= _find_origins(snapshot, head.commit, lines_to_blame, deadline)
    dated_debts = [
        (debt, origins[debt.path].get(debt.line, head)) for debt in added if debt.path in origins
    ]
    promoted = set() if head_only_paths else _select_promoted(dated_debts)
    return DebtPlan(
        kept=[(stored[old_key], current[new_key]) for old_key, new_key in changes.kept],
        resolved=[stored[key] for key in changes.resolved],
        added=[
            _create_finding(debt, origin, is_promoted=debt in promoted)
            for debt, origin in dated_debts
        ],
        pending_paths=[path for path in added_lines if path not in origins],
    )


def get_debt_paths(memories: Iterable[Memory]) -> set[str]:
    """Return the files that contain the debt comments among `memories`."""
    return {path for memory in memories if memory.type == "debt" for path in memory.files[:1]}


def _select_promoted(dated_debts: Sequence[tuple[Debt, Origin]]) -> set[Debt]:
    """Return the few comments that fit in a context: the most severe, then the newest."""
    candidates = [pair for pair in dated_debts if 0 < len(pair[0].text) <= _MAX_PROMOTED_CHARS]
    candidates.sort(key=lambda pair: (SEVERITY_IMPORTANCE[pair[0].severity], pair[1].date))
    return {debt for debt, _ in candidates[-_PROMOTED_COUNT:] if debt.severity != "low"}


def _find_origins(
    snapshot: Snapshot, head: str, lines: Mapping[str, set[int]], deadline: float
) -> dict[str, dict[int, Origin]]:
    """Return the origins of `lines` by path, for the files that are blamed before `deadline`."""
    git = snapshot.git
    if not lines or git.is_partial:  # A partial clone lacks the past versions that blame reads.
        return {path: {} for path in lines}
    from concurrent.futures import ThreadPoolExecutor

    should_trace = deadline == math.inf and len(lines) > _MAX_BLAMED_FILES
    traced = trace_line_origins(snapshot, head, lines, MARKER_PATTERN) if should_trace else {}

    def find_file_origins(path: str) -> dict[int, Origin]:
        known = {line: traced[path, line] for line in lines[path] if (path, line) in traced}
        return known | blame_lines(git, head, path, lines[path] - known.keys())

    origins: dict[str, dict[int, Origin]] = {}
    with ThreadPoolExecutor(_BLAME_CONCURRENCY) as executor:
        for paths in batched(lines, _BLAME_CONCURRENCY, strict=False):
            origins.update(zip(paths, executor.map(find_file_origins, paths), strict=True))
            if time.monotonic() >= deadline:
                break
    return origins


def _create_finding(debt: Debt, origin: Origin, *, is_promoted: bool) -> Finding:
    marker = f"{debt.marker}({debt.owner})" if debt.owner else debt.marker
    if debt.text:
        content = f"{marker}: {debt.text}"
    else:
        content = f"{marker} at `{debt.code}`" if debt.code else marker
    fields = {
        "content": content,
        "type": "debt",
        "files": [debt.path],
        "module": infer_module([debt.path]),
        "importance": _PROMOTED_IMPORTANCE if is_promoted else SEVERITY_IMPORTANCE[debt.severity],
        "metadata": {
            "marker": debt.marker,
            "severity": debt.severity,
            **_get_tracking_metadata(debt),
        },
    }
    return Finding(debt.identity, origin, fields, path=debt.path)


def _get_tracking_metadata(debt: Debt) -> dict[str, object]:
    return {"line": debt.line, "shape": _compute_text_digest(debt)}


def _compute_text_digest(debt: Debt) -> str:
    return compute_digest(debt.text, debt.code)[:12]


def _create_comment_key(debt: Debt) -> Debt:
    """Return `debt` with its text and code replaced by their digest."""
    return debt._replace(text=_compute_text_digest(debt), code="")


def _create_memory_key(memory: Memory) -> Debt:
    """Return the key of the comment that `memory` was mined from, made unique by its id."""
    metadata = memory.metadata
    path = memory.files[0] if memory.files else ""
    marker = str(metadata.get("marker"))
    text_digest = str(metadata.get("shape"))
    return Debt(str(metadata[DIGEST_KEY]), path, 0, marker, text_digest, memory.id, "low", "")
