"""Recording prompts, final replies, compaction summaries and the end of a session."""

from contextlib import ExitStack

from salience.agents.hooks.capture_consent import read_consent
from salience.agents.hooks.events import HookEvent, get_string
from salience.agents.hooks.session_state import open_session_cache
from salience.factory import StoreConfig
from salience.git.worktree import Worktree
from salience.storage.session_cache import SessionCache

_WRITE_TIMEOUT_SECS = 1.0  # the client waits for the hook; `sessions import` recovers a lost turn
_USER_SOURCES = ("", "user", "sdk")  # the others are timers and notifications


def sync_memory_directory(event: HookEvent, config: StoreConfig) -> None:
    """Import the changes in Claude Code's memory directory, if capture is on for that client."""
    worktree = Worktree.find(event.directory)
    if worktree and read_consent("claude-code", worktree):
        with config.open(event.directory, embedder=None, close_timeout=0) as store:
            store.sessions.sync_memory_directory()


def capture_event(event: HookEvent, config: StoreConfig, location: str) -> None:
    """Record `event` in the store that `config` selects at `location`, if capture is on."""
    session = event.session_id
    is_machine_prompt = event.kind == "prompt" and event.source not in _USER_SOURCES
    if session is None or event.agent_id or is_machine_prompt:
        return
    worktree = Worktree.find(event.directory)
    if worktree is None or not read_consent(event.client, worktree):
        return
    with ExitStack() as stack:
        cache, files = open_session_cache(
            stack, event, config, location, SessionCache.list_edited_files
        )
        sessions = stack.enter_context(config.open(event.directory, embedder=None)).sessions
        if event.kind == "summary":
            sessions.record_summary(
                session, event.text, client=event.client, timeout=_WRITE_TIMEOUT_SECS
            )
            return
        transcript_path = get_string(event.fields, "transcript_path")
        if event.client == "copilot" and transcript_path:  # its event does not contain the reply
            sessions.import_file(transcript_path)
        is_reply = event.kind == "reply"
        turns = sessions.record_exchange(
            session,
            client=event.client,
            prompt=event.text if event.kind == "prompt" else None,
            reply=event.text if is_reply else None,
            files=files if is_reply else (),
            timeout=_WRITE_TIMEOUT_SECS,
        )
        cache.add_served_ids(turn.id for turn in turns)  # the conversation contains them
        if is_reply and turns:
            cache.clear_edited_files()
        # A client that is killed sends no end event, and others allow the hook only a second.
        if event.kind != "prompt":
            checkpoint = sessions.end_session(session, timeout=_WRITE_TIMEOUT_SECS)
            cache.add_served_ids([checkpoint.id] if checkpoint else [])
        if is_reply and event.client == "claude-code":
            sessions.sync_memory_directory()
