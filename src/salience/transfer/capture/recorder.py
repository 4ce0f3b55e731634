"""Storing captured turns and checkpoints. Nothing is embedded here, so a hook loads no model.

An id is derived from the session, role and text. A hook and a later import of the transcript
therefore store a turn once, and a forgotten turn is recognized by its tombstone.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from datetime import timedelta
from pathlib import Path, PurePosixPath

from salience.core.drafts import (
    MAX_FILES,
    Draft,
    create_default_memory,
    generate_id,
    redact_identifier,
    sanitize_content,
)
from salience.core.scope import Scope
from salience.core.tombstones import get_captured_text_key
from salience.core.writer import Writer
from salience.git.worktree import Worktree
from salience.models.memory import CAPTURE_TAG, CHAT_CLIENTS, Memory
from salience.storage.query_builder import MemoryFilter
from salience.storage.table import Table
from salience.transfer.capture.cleaning import shorten_code_blocks
from salience.transfer.capture.transcript import Transcript, Turn
from salience.utils.redaction import redact_text
from salience.utils.validation import MAX_CONTENT_BYTES, MAX_NAME_CHARS

CHECKPOINT_TTL = timedelta(days=14)
"""Nobody closes an automatic checkpoint, so it must not outlive the work indefinitely."""

_MAX_TURN_CHARS = MAX_CONTENT_BYTES // 4


def normalize_session_id(session: str) -> str:
    """Return the client's id `session` in the form in which it is stored."""
    name = "".join(filter(str.isprintable, session)).strip()[:MAX_NAME_CHARS]
    return redact_identifier(name or "unnamed")[0]


def create_turn_drafts(
    scope: Scope, worktree: Worktree | None, transcript: Transcript
) -> list[Draft]:
    """Return a redacted draft of each turn of `transcript`, with paths relative to `worktree`."""
    return [
        _create_draft(scope, worktree, transcript, turn, "episodic") for turn in transcript.turns
    ]


def create_checkpoint_draft(
    scope: Scope, worktree: Worktree | None, transcript: Transcript, turn: Turn
) -> Draft:
    """Return `turn` of `transcript` as a draft that supersedes its branch's captured checkpoint."""
    draft = _create_draft(scope, worktree, transcript, turn, "checkpoint")
    memory = draft.memory
    key = f"captured-checkpoint:{memory.branch or ''}"
    draft.memory = memory.with_fields({"key": key, "expires_at": memory.read_at + CHECKPOINT_TTL})
    return draft


def record_drafts(scope: Scope, drafts: Sequence[Draft], timeout: float) -> list[Memory]:
    """Store the new `drafts` of a running session, waiting `timeout` seconds for the lock."""
    if not drafts:
        return []
    with scope.write(MemoryFilter(scope.agent, live=False), timeout) as writer:
        kept, _ = partition_forgotten(writer.table, drafts, match_text=False)
        return add_new_drafts(writer, kept)


def partition_forgotten(
    table: Table, drafts: Sequence[Draft], *, match_text: bool
) -> tuple[list[Draft], list[Draft]]:
    """Return the `drafts` that were not forgotten in `table`, and those that were.

    `match_text` also matches a text that was forgotten in another session: a client copies the
    earlier turns into the transcript of a resumed or forked session.
    """
    keys = [
        (draft.memory.id, get_captured_text_key(draft.memory)) if match_text else (draft.memory.id,)
        for draft in drafts
    ]
    erased = table.find_erased_ids(key for draft_keys in keys for key in draft_keys)
    kept: list[Draft] = []
    forgotten: list[Draft] = []
    for draft, draft_keys in zip(drafts, keys, strict=True):
        (kept if erased.isdisjoint(draft_keys) else forgotten).append(draft)
    return kept, forgotten


def add_new_drafts(writer: Writer, drafts: Sequence[Draft]) -> list[Memory]:
    """Store those of `drafts` whose ids are new, and return their memories."""
    existing_ids = writer.table.get_slot_ranges([draft.memory.id for draft in drafts])
    new_drafts: dict[str, Draft] = {}
    for draft in drafts:
        if draft.memory.id in existing_ids:
            continue
        first = new_drafts.setdefault(draft.memory.id, draft)
        files = tuple(dict.fromkeys(first.memory.files + draft.memory.files))
        first.memory = first.memory.with_fields({"files": files[:MAX_FILES]})
    return writer.add_drafts(list(new_drafts.values()))


def _create_draft(
    scope: Scope,
    worktree: Worktree | None,
    transcript: Transcript,
    turn: Turn,
    memory_type: str,
) -> Draft:
    now = scope.now()
    session = normalize_session_id(transcript.session)
    # Redaction comes first, because it would not recognize a secret that was cut in two.
    text, secret_kinds = redact_text(turn.text.replace("\0", " ").encode(errors="replace").decode())
    # Clients join the blocks of a message with different separators in a hook and a transcript.
    identity = json.dumps([CAPTURE_TAG, memory_type, session, turn.role, "".join(text.split())])
    if transcript.client not in CHAT_CLIENTS:  # no repository has the code in a chat
        text = shorten_code_blocks(text)
    defaults = create_default_memory(scope.namespace, scope.agent, turn.role, now)
    fields = {
        "id": generate_id(hashlib.sha256(identity.encode()).digest()),
        "content": text[:_MAX_TURN_CHARS],
        "type": memory_type,
        "shared": True,
        "session": session,
        "tags": {CAPTURE_TAG: transcript.client},
        "files": _list_repository_paths(worktree, transcript.directory, turn.files),
        "branch": turn.branch and sanitize_content(turn.branch, MAX_NAME_CHARS),
        "created_at": min(turn.created_at or defaults.created_at, defaults.created_at),
        "redactions": secret_kinds,
    }
    return Draft(defaults.with_fields(fields))


def _list_repository_paths(
    worktree: Worktree | None, directory: str | None, paths: Iterable[str]
) -> tuple[str, ...]:
    """Return those of `paths`, relative to `directory`, that are in the clone of `worktree`."""
    if worktree is None:
        return ()
    relative_paths = (
        _get_repository_path(worktree, Path(directory or worktree.root, path))
        for path in dict.fromkeys(paths)
        if path.isprintable() and 0 < len(path) <= MAX_NAME_CHARS
    )
    redacted = (sanitize_content(path, MAX_NAME_CHARS) for path in relative_paths if path)
    return tuple(dict.fromkeys(redacted))[:MAX_FILES]


def _get_repository_path(worktree: Worktree, path: Path) -> str | None:
    owner = Worktree.find(path.parent)
    if owner and owner.common_dir == worktree.common_dir:
        return owner.get_relative_path(str(path))
    if path.parent.exists():
        return None
    # The worktree has been moved or removed since. A file name alone would match by chance.
    suffixes = (PurePosixPath(*path.parts[start:]) for start in range(1, len(path.parts) - 1))
    return next((str(s) for s in suffixes if Path(worktree.root, s).is_file()), None)
