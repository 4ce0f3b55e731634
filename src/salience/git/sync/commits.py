"""Store mined commits as memories, and record the reverts and supersessions between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from salience.core.briefing import MAX_DECISION_IMPORTANCE
from salience.core.drafts import Draft
from salience.git.file_types import is_shared_file
from salience.git.history.adr import is_adr_path
from salience.git.history.mining import MinedCommit, find_supersessions
from salience.git.sync.head_diff import HeadDiff
from salience.git.sync.mined_memories import create_mined_draft, derive_id, fetch_memories
from salience.git.sync.rewrites import CommitRecord, RewriteMatcher
from salience.git.sync_state import LogEntry, Rename, SyncRecords
from salience.models.memory import REWRITE_REASON, Event, EventKind

if TYPE_CHECKING:
    from salience.core.writer import Writer

# Old mined memories all tie on quality, so importance decides which are served. An older decision
# is more likely to be obsolete in a way that no diff shows.
_IMPORTANCE_DECAY_PER_YEAR = 0.02
_MAX_IMPORTANCE_DECAY = 0.2
_PARTLY_SUPERSEDED_IMPORTANCE = 0.7


class CommitBatch(NamedTuple):
    """Consecutive commits, ready to store. `hashes` includes merges, which have no draft."""

    hashes: Sequence[str]
    mined: dict[str, MinedCommit]
    drafts: dict[str, Draft]
    patch_ids: dict[str, str]


class Effect(NamedTuple):
    """The data that decides which commits a commit reverts or supersedes. Stored by position."""

    order: int
    hash: str
    time: float
    reverts: Sequence[str]
    decided_subjects: Sequence[str]
    basis_subjects: Sequence[str]
    summary_subjects: Sequence[str]
    """The `decided_subjects` that the commit's summary line mentions."""


class _StatusChange(NamedTuple):
    commit: str
    kind: EventKind
    cause: Effect
    successor: str | None = None


def create_commit_draft(namespace: str, commit: MinedCommit, head_date: datetime) -> Draft:
    """Return the draft for `commit`. A decision's importance decays with its age at `head_date`.

    The first line of the content is self-contained, because a context includes only that line.
    """
    title, _, body = commit.text.partition("\n")
    details = body if commit.summary.startswith(title) else commit.text
    fields: dict[str, Any] = {
        "content": "\n".join(filter(None, (commit.summary, details))),
        "type": "commit",
        "module": commit.module,
        "files": commit.files,
        "author": commit.author,
        "importance": commit.importance,
    }
    # A decision record or a shared file gets a separate memory, which follows the file.
    has_own_memories = all(is_adr_path(path) or is_shared_file(path) for path in commit.files)
    if commit.is_decision and not (commit.files and has_own_memories):
        age_days = max((head_date - commit.date).days, 0)
        decay = min(_IMPORTANCE_DECAY_PER_YEAR * age_days / 365, _MAX_IMPORTANCE_DECAY)
        fields["type"] = "decision"
        fields["importance"] = round(min(commit.importance, MAX_DECISION_IMPORTANCE) - decay, 3)
        fields["metadata"] = {"triggers": list(commit.triggers), "confidence": commit.confidence}
    return create_mined_draft(namespace, derive_id(commit.hash), commit.hash, commit.date, fields)


def store_batch(
    writer: Writer, batch: CommitBatch, diff: HeadDiff, matcher: RewriteMatcher, clone_id: str
) -> int:
    """Store the commits of `batch` that no other process has stored, and return their number."""
    records = SyncRecords(writer.table)
    stored = records.get("commit", batch.hashes)
    state = records.get_state()
    new_hashes = [commit for commit in batch.hashes if commit not in stored]
    if not new_hashes or state is None:
        return 0
    commit_records: dict[str, CommitRecord] = {
        commit: {"order": order, "parents": diff.added_commits[commit], "by": clone_id}
        for order, commit in enumerate(new_hashes, state.commits)
    }
    mined = [batch.mined[commit] for commit in new_hashes if commit in batch.mined]
    drafts, events = matcher.reconcile_commits(
        writer, mined, batch.drafts, batch.patch_ids, commit_records
    )
    imported = writer.table.get_slot_ranges([draft.memory.id for draft in drafts])
    new_ids = {draft.memory.id for draft in drafts} - imported.keys()
    forgotten_ids = writer.table.find_erased_ids(new_ids)
    new_ids -= forgotten_ids
    writer.insert_memories([draft for draft in drafts if draft.memory.id in new_ids])
    events = [
        event
        for event in events
        if event.memory_id not in forgotten_ids
        and (event.memory_id not in imported or event.anchor)
    ]
    if events:
        writer.table.add_events(events)
    effects = {
        commit.hash: _create_effect(commit, commit_records[commit.hash]["order"])
        for commit in mined
        if commit.reverts or commit.decided_subjects or commit.basis_subjects
    }
    renames = [
        (new_path, Rename(commit_records[commit.hash]["order"], commit.hash, old_path))
        for commit in mined
        for old_path, new_path in commit.renames
    ]
    records.put("commit", commit_records)
    records.put("effect", effects)
    records.add_renames(renames)
    records.append_log(LogEntry(new_hashes, []))
    return len(new_hashes)


def record_status_events(writer: Writer, diff: HeadDiff) -> None:
    """Add the reversed, restored and superseded events that the history of `diff` implies."""
    records = SyncRecords(writer.table)
    if diff.previous is not None and not records.get("effect", diff.added_commits):
        return
    effects = (Effect(*values) for values in records.get("effect").values())
    history = sorted(effect for effect in effects if effect.hash not in diff.hidden)
    changes = list(_replay_history(history))
    _demote_partly_superseded(writer, history)
    commit_records = records.get("commit", {change.commit for change in changes})
    ids_by_commit = {commit: record.get("ids", ()) for commit, record in commit_records.items()}
    existing_ids = writer.table.get_slot_ranges(
        [id for ids in ids_by_commit.values() for id in ids]
    )
    events_by_id = defaultdict(list)
    for event in writer.table.get_events(existing_ids):
        events_by_id[event.memory_id].append(event)
    new_events = []
    for commit, kind, cause, successor in changes:
        for id in ids_by_commit.get(commit, ()):
            if id in existing_ids and _should_add_event(events_by_id[id], kind, cause.hash):
                earlier_times = (event.at for event in events_by_id[id] if event.anchor)
                event_time = max([datetime.fromtimestamp(cause.time, UTC), *earlier_times])
                event = Event(id, kind, event_time, successor and derive_id(successor), cause.hash)
                events_by_id[id].append(event)
                new_events.append(event)
    if new_events:
        writer.table.add_events(new_events)


def _create_effect(commit: MinedCommit, order: int) -> Effect:
    summary_subjects = [
        subject
        for subject in dict.fromkeys(commit.decided_subjects)
        if _strip_directory(subject).removeprefix("use of ") in commit.summary
    ]
    return Effect(
        order,
        commit.hash,
        commit.date.timestamp(),
        commit.reverts,
        commit.decided_subjects,
        commit.basis_subjects,
        summary_subjects,
    )


def _strip_directory(subject: str) -> str:
    """Return the project-wide form of `subject`, without its " in DIRECTORY" suffix."""
    return subject.partition(" in ")[0]


def _demote_partly_superseded(writer: Writer, history: Sequence[Effect]) -> None:
    """Lower the importance of the decisions whose summary a later commit contradicts.

    They stay live because they still apply in part, but would mislead in an unprompted context.
    """
    later_subjects: set[str] = set()
    ids = []
    for effect in reversed(history):
        if any(
            subject in later_subjects or _strip_directory(subject) in later_subjects
            for subject in effect.summary_subjects
        ):
            ids.append(derive_id(effect.hash))
        later_subjects.update(effect.decided_subjects)
    for memory in fetch_memories(writer, ids).values():
        if memory.importance > _PARTLY_SUPERSEDED_IMPORTANCE and memory.updated_at is None:
            demoted = replace(memory, importance=_PARTLY_SUPERSEDED_IMPORTANCE)
            writer.table.replace(memory.id, demoted)


def _should_add_event(events: Sequence[Event], kind: EventKind, anchor: str) -> bool:
    """Return whether a memory that has `events` needs an event of `kind` at `anchor`.

    A commit never restores a memory that the user retired or that a rewrite superseded.
    """
    if any(event.kind == kind and event.anchor == anchor for event in events):
        return False
    if kind != "restored":
        return True
    user_kinds = [event.kind for event in events if event.anchor is None]
    is_retired_by_user = bool(user_kinds) and user_kinds[-1] != "restored"
    return not is_retired_by_user and not any(event.reason == REWRITE_REASON for event in events)


def _find_reverted(reverts: Sequence[Effect]) -> set[str]:
    """Return the commits that `reverts` undo. A revert that is itself undone has no effect."""
    reverted: set[str] = set()
    for revert in reversed(reverts):
        if revert.hash not in reverted:
            reverted.update(revert.reverts)
    return reverted


def _replay_history(history: Sequence[Effect]) -> Iterator[_StatusChange]:
    """Yield the status changes that `history` causes, oldest first."""
    effects_by_hash = {effect.hash: effect for effect in history}
    reverted: set[str] = set()
    successors: dict[str, str] = {}

    def update_successors(end: int, revert: Effect | None) -> Iterator[_StatusChange]:
        nonlocal successors
        current = find_supersessions(
            effect for effect in history[:end] if effect.hash not in reverted
        )
        if revert:
            for commit in sorted(successors.keys() - current.keys() - reverted):
                yield _StatusChange(commit, "restored", revert)
        for commit, successor in current.items():
            if successors.get(commit) != successor:
                cause = revert or effects_by_hash[successor]
                yield _StatusChange(commit, "superseded", cause, successor)
        successors = current

    reverts: list[Effect] = []
    for index, effect in enumerate(history):
        if not effect.reverts:
            continue
        reverts.append(effect)
        now_reverted = _find_reverted(reverts)
        affects_successors = not effects_by_hash.keys().isdisjoint(now_reverted ^ reverted)
        if affects_successors:
            yield from update_successors(index, None)
        for commit in sorted(now_reverted - reverted):
            yield _StatusChange(commit, "reversed", effect)
        for commit in sorted(reverted - now_reverted):
            yield _StatusChange(commit, "restored", effect)
        reverted = now_reverted
        if affects_successors:
            yield from update_successors(index + 1, effect)
    yield from update_successors(len(history), None)
