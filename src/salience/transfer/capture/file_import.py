"""`salience import` of a transcript, or of a chat application's `conversations.json`."""

import io
import os
import re
from pathlib import Path
from typing import BinaryIO, cast

from salience.core.drafts import Draft
from salience.core.local_scope import open_capture_scope
from salience.core.scope import Scope
from salience.errors import InvalidInput
from salience.git.worktree import Worktree
from salience.models.memory import ProgressCallback
from salience.search.backfill import backfill_embeddings, parse_time_limit
from salience.storage.backend import WRITE_TIMEOUT_SECS
from salience.storage.query_builder import MemoryFilter
from salience.transfer.capture import recorder
from salience.transfer.capture.importer import READ_ERRORS, create_drafts, save_session_records
from salience.transfer.capture.readers.chat_exports import read_conversation
from salience.transfer.capture.readers.files import (
    READERS,
    detect_client,
    open_transcript,
    read_transcript,
)
from salience.transfer.capture.transcript import Transcript
from salience.transfer.forgotten import SKIP_REASON_FORGOTTEN
from salience.transfer.formats.parsing import JsonScanner
from salience.transfer.report import (
    MAX_PREVIEW_CHARS,
    MAX_PREVIEW_RECORDS,
    ImportReport,
    RecordPreview,
)

_HEAD_BYTES = 1 << 16
_CHAT_EXPORT = re.compile(
    rb'(?s)(?:\xef\xbb\xbf)?\s*\[\s*\{(?:(?!"content"\s*:).)*?"(?:mapping"\s*:\s*\{|chat_messages"\s*:\s*\[)'
)
_JSON_OBJECT = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")


def read_transcripts(source: object) -> list[Transcript] | None:
    """Return the sessions in `source`, a path or bytes, or None if it has another format."""
    if isinstance(source, bytes):
        return _read_stream(io.BytesIO(source), "standard input")
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source).expanduser()
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):  # noqa: PTH113 - never raises
        return None
    try:
        with open_transcript(path) as stream:
            return _read_stream(stream, str(path))
    except READ_ERRORS as error:
        raise InvalidInput(f"Cannot read {path}: {error}") from error


def import_transcripts(
    scope: Scope,
    worktree: Worktree | None,
    transcripts: list[Transcript],
    *,
    include_forgotten: bool = False,
    dry_run: bool = False,
    embed_timeout: float | None = None,
    progress: ProgressCallback | None = None,
) -> ImportReport:
    """Store `transcripts` atomically, then embed them. The options are those of any import."""
    embed_secs = parse_time_limit(embed_timeout, "embed_timeout")
    if any(each.client in READERS for each in transcripts):
        scope = open_capture_scope(scope)
    drafts = create_drafts(scope, worktree, transcripts)
    kept = drafts
    forgotten: list[Draft] = []
    with scope.read() as table:
        if not include_forgotten:
            kept, forgotten = recorder.partition_forgotten(table, drafts, match_text=True)
        new_ids = {draft.memory.id for draft in kept}
        new_ids -= table.get_slot_ranges(new_ids).keys()
    if not dry_run:
        with scope.write(MemoryFilter(scope.agent, live=False)) as writer:
            recorder.add_new_drafts(writer, kept)
            save_session_records(writer, transcripts, kept)
        if new_ids and scope.embedder:
            backfill_embeddings(
                scope.vectorizer, scope.namespace, embed_secs, WRITE_TIMEOUT_SECS, progress
            )
    skipped = [(_locate_turn(draft), SKIP_REASON_FORGOTTEN) for draft in forgotten]
    skipped += [
        (f"Session {each.session}", f"{each.unknown_count:,} of its records have an unknown shape")
        for each in transcripts
        if each.unknown_count
    ]
    return ImportReport(
        added=len(new_ids),
        updated=0,
        duplicates=tuple(_locate_turn(draft) for draft in kept if draft.memory.id not in new_ids),
        skipped=tuple(skipped),
        secrets=tuple((_locate_turn(d), d.memory.redactions) for d in kept if d.memory.redactions),
        dry_run=dry_run,
        preview=tuple(map(_create_preview, kept[:MAX_PREVIEW_RECORDS])),
    )


def _read_stream(stream: io.BufferedIOBase, name: str) -> list[Transcript] | None:
    head = stream.read(_HEAD_BYTES)
    stream.seek(0)
    if _CHAT_EXPORT.match(head):
        with io.TextIOWrapper(cast(BinaryIO, stream), "utf-8-sig", errors="replace") as text:
            items = JsonScanner(text, name).iter_array_items()
            return [read_conversation(item, f"conversation-{n}") for n, item in enumerate(items, 1)]
    # An indented document is read whole, so only one with Gemini's header is tried.
    is_other_document = head.split(b"\n", 1)[0].strip() == b"{" and b'"projectHash"' not in head
    client = None if is_other_document or not _JSON_OBJECT.match(head) else detect_client(stream)
    if client is None:
        return None
    stream.seek(0)
    transcript = Transcript(client, Path(name).stem)
    read_transcript(stream, transcript)
    return [transcript]


def _locate_turn(draft: Draft) -> str:
    return f"Session {draft.memory.session}, turn {draft.memory.short_id}"


def _create_preview(draft: Draft) -> RecordPreview:
    memory = draft.memory
    date = memory.created_date.isoformat()
    content = memory.content[:MAX_PREVIEW_CHARS]
    return RecordPreview(_locate_turn(draft), memory.type, date, memory.status, content)
