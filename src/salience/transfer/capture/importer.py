"""Importing a repository's transcripts. Each batch commits, so an interrupted import resumes."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from compression.zstd import ZstdError
from itertools import batched
from typing import Any

from salience.core.drafts import Draft, sanitize_content
from salience.core.scope import Scope
from salience.core.writer import Writer
from salience.git.store_locator import compute_digest
from salience.git.worktree import Worktree
from salience.models.capture import SESSION_RECORD_KIND, TRANSCRIPT_RECORD_KIND, SessionImportReport
from salience.models.memory import ProgressCallback
from salience.storage.query_builder import MemoryFilter
from salience.transfer.capture import recorder
from salience.transfer.capture.discovery import TranscriptFile, TranscriptLocator
from salience.transfer.capture.readers.files import (
    READER_VERSION,
    open_transcript,
    read_directory,
    read_transcript,
)
from salience.transfer.capture.transcript import Transcript

READ_ERRORS = (OSError, EOFError, ZstdError)

_BATCH_SIZE = 25
_MAX_FAILURES = 10
_MAX_COMMAND_CHARS = 160


class TranscriptImporter:
    """Imports the transcripts of the clone of `worktree`. `states` are those of earlier imports."""

    def __init__(self, worktree: Worktree, states: Mapping[str, Any]) -> None:
        self._states = states
        self._worktree = worktree
        self._locator = TranscriptLocator(worktree)
        self._errors: list[str] = []

    def list_pending_files(self) -> list[TranscriptFile]:
        """Return the transcripts that are new or have changed, oldest first."""
        return [
            file
            for file in self._locator.list_candidates()
            if self._states.get(_get_record_name(file), {}).get("version")
            != _get_state_version(file)
            and self._is_in_repository(file)
        ]

    def import_files(self, scope: Scope, progress: ProgressCallback | None) -> SessionImportReport:
        """Import the pending transcripts into `scope`, and call `progress` after each batch."""
        files = self.list_pending_files()
        counts = Counter[str]()
        for batch in batched(files, _BATCH_SIZE, strict=False):
            transcripts = {file: t for file in batch if (t := self._read_file(file))}
            counts["turns"] += self._write_batch(scope, transcripts, latest_file=files[-1])
            counts["sessions"] += len(transcripts)
            counts["unknown"] += sum(each.unknown_count for each in transcripts.values())
            counts["files"] += len(batch)
            if progress:
                progress(counts["files"], len(files))
        errors = tuple(self._errors)
        return SessionImportReport(
            counts["sessions"], counts["turns"], 0, counts["unknown"], errors
        )

    def _is_in_repository(self, file: TranscriptFile) -> bool:
        if file.directory:
            return True
        try:
            with open_transcript(file.path) as stream:
                return self._locator.contains_directory(read_directory(stream, file.client))
        except READ_ERRORS as error:
            self._errors.append(f"Cannot read {file.path}: {error}")
            return False

    def _read_file(self, file: TranscriptFile) -> Transcript | None:
        transcript = Transcript(file.client, file.path.stem, file.directory)
        transcript.set_time(file.modified_at)  # Cursor's records have no time
        try:
            with open_transcript(file.path) as stream:
                read_transcript(stream, transcript)
        except READ_ERRORS as error:
            self._errors.append(f"Cannot read {file.path}: {error}")
            return None
        return transcript

    def _write_batch(
        self,
        scope: Scope,
        transcripts: dict[TranscriptFile, Transcript],
        latest_file: TranscriptFile,
    ) -> int:
        """Store `transcripts` and their files' versions, and return the number of new turns."""
        drafts = create_drafts(scope, self._worktree, transcripts.values())
        # An earlier session's summary does not say where work stopped.
        if (latest := transcripts.get(latest_file)) and latest.summary:
            drafts.append(
                recorder.create_checkpoint_draft(scope, self._worktree, latest, latest.summary)
            )
        states = {
            _get_record_name(file): {
                "version": _get_state_version(file),
                "client": file.client,
                "unknown": transcript.unknown_count,
            }
            for file, transcript in transcripts.items()
        }
        with scope.write(MemoryFilter(scope.agent, live=False)) as writer:
            kept, _ = recorder.partition_forgotten(writer.table, drafts, match_text=True)
            added = recorder.add_new_drafts(writer, kept)
            save_session_records(writer, transcripts.values(), kept)
            writer.table.put_records(TRANSCRIPT_RECORD_KIND, states)
        return sum(memory.type == "episodic" for memory in added)


def create_drafts(
    scope: Scope, worktree: Worktree | None, transcripts: Iterable[Transcript]
) -> list[Draft]:
    """Return the drafts of the turns of `transcripts`, with paths relative to `worktree`."""
    return [
        draft
        for transcript in transcripts
        for draft in recorder.create_turn_drafts(scope, worktree, transcript)
    ]


def save_session_records(
    writer: Writer, transcripts: Collection[Transcript], drafts: Sequence[Draft]
) -> None:
    """Store the compactions and failures of those `transcripts` that have a turn in `drafts`."""
    sessions = {draft.memory.session for draft in drafts}
    records = {
        session: _create_session_record(transcript)
        for transcript in transcripts
        if (session := recorder.normalize_session_id(transcript.session)) in sessions
    }
    writer.table.put_records(SESSION_RECORD_KIND, records)


def _create_session_record(transcript: Transcript) -> dict[str, Any]:
    failures = {
        " ".join(sanitize_content(command, _MAX_COMMAND_CHARS).split()): count
        for command, count in transcript.failure_counts.most_common(_MAX_FAILURES)
        if count > 1
    }
    return {"compactions": transcript.compaction_count, "failures": failures}


def _get_state_version(file: TranscriptFile) -> str:
    return f"{READER_VERSION}:{file.version}"


def _get_record_name(file: TranscriptFile) -> str:
    return compute_digest(str(file.path))
