"""Review the mined decisions at HEAD: which are contradicted, and which belong in the briefing."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import batched
from posixpath import basename

from salience.core.briefing import MAX_DECISIONS
from salience.errors import RepositoryError
from salience.git.code.snapshot import Snapshot
from salience.git.history.commits import read_commits
from salience.git.history.diffs import Diff, read_diffs
from salience.git.manifests.registry import is_manifest
from salience.git.review.claims import Claim, find_claims
from salience.git.review.ranking import (
    MIN_SELECTIVE_SCORE,
    drop_repeated_decisions,
    find_overturned_ids,
    is_confirmed_by_manifests,
    score_decision,
)
from salience.git.review.verification import HeadIndex, iter_added_source_lines
from salience.git.sync.context import SyncContext
from salience.git.sync_state import DecisionReview, SyncRecords
from salience.models.memory import DIGEST_KEY, Memory

_BATCH_SIZE = 50
_MAX_BRIEFING_IDS = 4 * MAX_DECISIONS  # The extra ones replace those that a user retires.


def review_decisions(context: SyncContext, changed_paths: Collection[str] | None) -> DecisionReview:
    """Review the decisions that are new in `context`, or that `changed_paths` may affect.

    If `changed_paths` is None, review them all. Those left at the deadline are returned as pending.
    """
    previous = (context.diff.previous and context.diff.previous.review) or DecisionReview()
    decisions = _select_decisions(context)
    scores = {memory.id: score_decision(memory, context.head_origin.date) for memory in decisions}
    decisions.sort(key=lambda memory: (scores[memory.id], memory.created_at), reverse=True)
    min_score = MIN_SELECTIVE_SCORE if len(decisions) > MAX_DECISIONS else 0
    due = _select_due_decisions(context, decisions, previous, changed_paths)
    pending_ids = {memory.id for memory in due}
    stale_claims = {id: claims for id, claims in previous.stale_claims.items() if id in scores}
    confirmed_ids = set(previous.briefing_ids)
    for memory, diffs, head in _iter_with_diffs(context, due):
        pending_ids.remove(memory.id)
        stale_claims[memory.id] = [
            claim.checksum
            for claim in find_claims(memory.content)
            if head.contradicts_claim(claim, diffs)
        ]
        if not stale_claims[memory.id] and _is_confirmed(memory, diffs, head):
            confirmed_ids.add(memory.id)
        else:
            confirmed_ids.discard(memory.id)
    confirmed_ids -= find_overturned_ids(decisions)
    eligible = (m for m in decisions if m.id in confirmed_ids and scores[m.id] > min_score)
    briefing_ids = [memory.id for memory in drop_repeated_decisions(eligible)]
    return DecisionReview(
        briefing_ids=briefing_ids[:_MAX_BRIEFING_IDS],
        stale_claims={id: claims for id, claims in stale_claims.items() if claims},
        pending_ids=sorted(pending_ids),
    )


def _is_confirmed(memory: Memory, diffs: dict[str, Diff], head: HeadIndex) -> bool:
    """Return whether `head` has evidence of `memory`, a decision that it does not contradict."""
    if Claim("deprecation") in find_claims(memory.content):
        # Without a notice in the code, the later removal of what it deprecates is undetectable.
        has_notice = any("eprecat" in line for line in iter_added_source_lines(diffs))
        return has_notice and head.retains_change(diffs)
    return is_confirmed_by_manifests(memory) or head.retains_change(diffs)


def _select_decisions(context: SyncContext) -> list[Memory]:
    """Return the decisions from commits, retired ones too, since a user can restore those."""
    decision_filter = context.visibility.where("mined", "eq", 1).where("type", "eq", "decision")
    with context.scope.read() as table:
        memories = table.select(decision_filter, context.scope.now())
    return [memory for memory in memories if memory.anchor and DIGEST_KEY not in memory.metadata]


def _select_due_decisions(
    context: SyncContext,
    decisions: Sequence[Memory],
    previous: DecisionReview,
    changed_paths: Collection[str] | None,
) -> Sequence[Memory]:
    if changed_paths is None:
        return decisions
    pending_ids = set(previous.pending_ids)
    changed_names = set(map(_get_file_key, changed_paths))
    return [
        memory
        for memory in decisions
        if memory.id in pending_ids
        or memory.anchor in context.diff.added_commits
        or not changed_names.isdisjoint(map(_get_file_key, memory.files))
    ]


def _get_file_key(path: str) -> str:
    """Return a key that survives a move. All manifests share one, as they replace each other."""
    return "" if is_manifest(path) else basename(path)


def _iter_with_diffs(
    context: SyncContext, decisions: Sequence[Memory]
) -> Iterator[tuple[Memory, dict[str, Diff], HeadIndex]]:
    """Yield each of `decisions` with its diffs and an index of HEAD, until the deadline."""
    if not decisions:
        return
    git = context.git

    def get_path_history(paths: Iterable[str]) -> list[str]:
        with context.scope.read() as table:
            return SyncRecords(table).get_path_history(paths, context.visibility.hidden)

    snapshot = Snapshot.from_commit(git, context.head_origin.commit, context.is_ignored)
    head = HeadIndex(snapshot, get_path_history)
    for batch in batched(decisions, _BATCH_SIZE, strict=False):
        hashes = git.filter_existing_objects(memory.anchor or "" for memory in batch)
        diffs_by_hash: dict[str | None, dict[str, Diff]] = {}
        with suppress(RepositoryError):  # An old blob is missing.
            commits = list(read_commits(git, hashes))
            for diffs, commit in zip(read_diffs(git, commits), commits, strict=True):
                diffs_by_hash[commit.hash] = diffs
        head.load_files(path for diffs in diffs_by_hash.values() for path in diffs)
        for memory in batch:
            yield memory, diffs_by_hash.get(memory.anchor, {}), head
        if context.is_past_deadline():
            return
