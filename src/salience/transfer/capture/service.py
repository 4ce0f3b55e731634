"""`CapturedSessions`: the operations on the sessions of coding agents."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from salience.core.local_scope import find_local_scope, open_capture_scope, select_merged
from salience.core.scope import Scope
from salience.errors import InvalidInput, NotFound, RepositoryError
from salience.git.tracker import RepositoryTracker
from salience.git.worktree import Worktree
from salience.models.capture import (
    SESSION_RECORD_KIND,
    TRANSCRIPT_RECORD_KIND,
    CapturedSession,
    SessionImportReport,
)
from salience.models.memory import CAPTURE_TAG, Memory, ProgressCallback
from salience.storage.backend import WRITE_TIMEOUT_SECS
from salience.storage.query_builder import MemoryFilter
from salience.transfer.capture import recorder
from salience.transfer.capture.transcript import Transcript, Turn
from salience.utils.validation import validate_name

if TYPE_CHECKING:
    from salience.transfer.capture.importer import TranscriptImporter
    from salience.transfer.report import ImportReport

_GOAL_CHARS = 300
_STATE_CHARS = 600
_CHECKPOINT_FILE_COUNT = 12


class CapturedSessions:
    """The sessions of coding agents in one repository. Get it from `Store.sessions`.

    Captured text is cleaned and redacted, and is stored on this machine. Recording loads no model:
    a turn is searchable by keyword at once, and a later search or sync embeds it.
    """

    def __init__(self, scope: Scope, remember: Callable[..., Memory]) -> None:
        self._scope = scope
        self._remember = remember
        tracker = scope.workspace
        self._worktree = tracker.worktree if isinstance(tracker, RepositoryTracker) else None

    @property
    def location(self) -> str:
        """The file that holds the captured text. It is a store, and may not exist yet."""
        return str(self._scope.engine.local_path or ":memory:")

    def record_exchange(
        self,
        session: str,
        *,
        client: str,
        prompt: str | None = None,
        reply: str | None = None,
        files: Iterable[str] = (),
        timeout: float = WRITE_TIMEOUT_SECS,
    ) -> list[Memory]:
        """Store the user's `prompt`, the final `reply` or both, and return the new turns.

        `session` is the id that `client` gave it, and `files` are the paths that were edited. A
        turn that the session already has, or that was forgotten, is skipped. `timeout` is how many
        seconds to wait for another writer.
        """
        transcript = self._create_transcript(session, client)
        transcript.add_prompt(prompt or "")
        transcript.add_reply(reply or "")
        transcript.add_edited_files(files)
        transcript.end_turn()
        scope = open_capture_scope(self._scope)
        drafts = recorder.create_turn_drafts(scope, self._worktree, transcript)
        return recorder.record_drafts(scope, drafts, timeout)

    def record_summary(
        self, session: str, summary: str, *, client: str, timeout: float = WRITE_TIMEOUT_SECS
    ) -> Memory | None:
        """Store the compaction `summary` as a checkpoint, and return it unless it was skipped.

        `session`, `client` and `timeout` are as in `record_exchange`.
        """
        transcript = self._create_transcript(session, client)
        transcript.set_summary(summary)
        return self._record_checkpoint(transcript, transcript.summary, timeout)

    def end_session(self, session: str, *, timeout: float = WRITE_TIMEOUT_SECS) -> Memory | None:
        """Store the goal, last state and files of `session` as a checkpoint, and return it.

        Return None if the session edited no file, or if a checkpoint was saved by hand during it.
        `timeout` is as in `record_exchange`.
        """
        turns = _select_turns(
            open_capture_scope(self._scope), recorder.normalize_session_id(session)
        )
        files = tuple(dict.fromkeys(path for turn in reversed(turns) for path in turn.files))
        if not files or self._has_manual_checkpoint(turns):
            return None
        prompts = [turn.content for turn in turns if turn.role == "user"]
        replies = [turn.content for turn in turns if turn.role == "assistant"]
        sections = {
            "Goal": _shorten_text(prompts[0], _GOAL_CHARS) if prompts else "",
            "State": _shorten_text(replies[-1], _STATE_CHARS) if replies else "",
            "Files": ", ".join(files[:_CHECKPOINT_FILE_COUNT]),
        }
        text = "\n".join(f"{label}: {text}" for label, text in sections.items() if text)
        transcript = self._create_transcript(session, turns[0].tags[CAPTURE_TAG])
        turn = Turn("assistant", text, branch=transcript.branch, files=files)
        return self._record_checkpoint(transcript, turn, timeout)

    def get_reply(self, prompt: Memory) -> Memory | None:
        """Return the reply that directly follows the captured turn `prompt`, if there is one."""
        if prompt.is_local_only:
            turns = _select_turns(open_capture_scope(self._scope), prompt.session)
        else:  # a server's store cannot be read by session
            turns = [turn for turn in _select_turns(self._scope) if turn.session == prompt.session]
        following = (second for first, second in pairwise(turns) if first.id == prompt.id)
        return next((turn for turn in following if turn.role == "assistant"), None)

    def import_transcripts(
        self, *, progress: ProgressCallback | None = None
    ) -> SessionImportReport:
        """Import the repository's new and changed transcripts, and Claude Code's memory directory.

        `progress` is called with the number of transcripts read and the total.
        """
        report = self._create_importer().import_files(open_capture_scope(self._scope), progress)
        try:
            return report._replace(note_count=self.sync_memory_directory())
        except InvalidInput as error:
            return report._replace(errors=(*report.errors, str(error)))

    def count_pending_transcripts(self) -> int:
        """Return how many transcripts `import_transcripts` would read."""
        return len(self._create_importer().list_pending_files())

    def sync_memory_directory(self) -> int:
        """Import the changes in Claude Code's memory directory, and return their count."""
        from salience.transfer.capture.discovery import TranscriptLocator
        from salience.transfer.capture.memory_directory import sync_memory_directory

        directory = TranscriptLocator(self._require_worktree()).get_memory_directory()
        if not (find_local_scope(self._scope) or directory.is_dir()):
            return 0
        return sync_memory_directory(open_capture_scope(self._scope), directory)

    def import_file(self, source: object, **options: Any) -> ImportReport | None:
        """Import `source`, a path or bytes, if it is a transcript or a `conversations.json`.

        Return None if it is not. `options` are those of `Store.import_from`.
        """
        from salience.transfer.capture.file_import import import_transcripts, read_transcripts

        is_json = options.pop("format", None) in (None, "json", "jsonl")
        transcripts = read_transcripts(source) if is_json else None
        if transcripts is None:
            return None
        for name in "date_order", "append", "all_namespaces":  # they do not apply to turns
            options.pop(name, None)
        return import_transcripts(self._scope, self._worktree, transcripts, **options)

    def count_unknown_records(self) -> dict[str, int]:
        """Return, by client, how many records were skipped because their shape is unknown."""
        counts = Counter[str]()
        for state in self._read_records(TRANSCRIPT_RECORD_KIND).values():
            if state.get("unknown"):
                counts[state["client"]] += state["unknown"]
        return dict(counts)

    def list_sessions(self) -> list[CapturedSession]:
        """Return the sessions that have a live turn, most recently active first."""
        turns_by_session = defaultdict(list)
        for turn in _select_turns(self._scope):
            turns_by_session[str(turn.session)].append(turn)
        records = self._read_records(SESSION_RECORD_KIND)
        sessions = [
            _create_session(id, turns, records.get(id, {}))
            for id, turns in turns_by_session.items()
        ]
        return sorted(sessions, key=lambda session: session.ended_at, reverse=True)

    def get_session(self, id: str, /) -> CapturedSession:
        """Return the session `id`, or the only one that starts with it, or raise NotFound."""
        validate_name(id, "id")
        matches = [session for session in self.list_sessions() if session.id.startswith(id)]
        matches = [session for session in matches if session.id == id] or matches
        if not matches:
            raise NotFound(f"No session has the id {id!r}. See `salience sessions list`.")
        if len(matches) > 1:
            raise InvalidInput(
                f"{len(matches)} session ids start with {id!r}. Use a longer prefix."
            )
        return matches[0]

    def promote_turn(self, id: str, /, content: str | None = None) -> Memory:
        """Store `content`, by default the text of the turn `id`, as a note with the turn's files.

        Unlike the turn, the note is in the repository's store, even if that is a team's.
        """
        from salience.core.queries import get_memory

        turn = get_memory(self._scope, id)
        return self._remember(turn.content if content is None else content, files=turn.files)

    def _create_importer(self) -> TranscriptImporter:
        from salience.transfer.capture.importer import TranscriptImporter

        return TranscriptImporter(
            self._require_worktree(), self._read_records(TRANSCRIPT_RECORD_KIND)
        )

    def _require_worktree(self) -> Worktree:
        if self._worktree is None:
            raise RepositoryError(
                "Sessions are found by repository, and the working directory is not in one. "
                "Change to one, or pass a transcript to `salience import`."
            )
        return self._worktree

    def _read_records(self, kind: str) -> dict[str, Any]:
        scope = find_local_scope(self._scope)
        if scope is None:
            return {}
        with scope.read() as table:
            return table.get_records(kind)

    def _create_transcript(self, session: str, client: str) -> Transcript:
        branch = self._worktree.read_head().branch if self._worktree else None
        return Transcript(
            validate_name(client, "client"), validate_name(session, "session"), branch=branch
        )

    def _record_checkpoint(
        self, transcript: Transcript, turn: Turn | None, timeout: float
    ) -> Memory | None:
        if turn is None:
            return None
        scope = open_capture_scope(self._scope)
        draft = recorder.create_checkpoint_draft(scope, self._worktree, transcript, turn)
        return next(iter(recorder.record_drafts(scope, [draft], timeout)), None)

    def _has_manual_checkpoint(self, turns: list[Memory]) -> bool:
        checkpoint_filter = MemoryFilter(self._scope.agent).where("type", "eq", "checkpoint")
        with self._scope.read() as table:
            checkpoints = table.select(checkpoint_filter, self._scope.now())
        return any(
            not checkpoint.captured
            and checkpoint.branch == turns[-1].branch
            and checkpoint.created_at >= turns[0].created_at
            for checkpoint in checkpoints
        )


def _select_turns(scope: Scope, session: str | None = None) -> list[Memory]:
    """Return the live captured turns of `session`, or of every session, oldest first."""
    turn_filter = MemoryFilter(scope.agent).where("type", "eq", "episodic")
    if session is not None:
        turn_filter = turn_filter.where("session", "eq", session)
    turns = select_merged(scope, turn_filter, scope.now(), "oldest", None, 0)
    return [turn for turn in turns if turn.captured]


def _create_session(id: str, turns: list[Memory], record: dict[str, Any]) -> CapturedSession:
    from salience.git.file_types import infer_module

    files = tuple(dict.fromkeys(path for turn in turns for path in turn.files))
    return CapturedSession(
        id=id,
        client=turns[0].tags[CAPTURE_TAG],
        turns=tuple(turns),
        files=files,
        modules=tuple(sorted({module for path in files if (module := infer_module([path]))})),
        compaction_count=record.get("compactions", 0),
        repeated_failures=record.get("failures", {}),
    )


def _shorten_text(text: str, max_chars: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= max_chars else f"{line[:max_chars]}…"
