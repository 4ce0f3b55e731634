"""Claude Code's transcripts, and Cursor's, which have the same content blocks."""

import re
from collections.abc import Iterable
from typing import Any

from salience.transfer.capture.transcript import Transcript, join_text

_EDIT_TOOLS = frozenset({"Edit", "MultiEdit", "Write", "NotebookEdit", "StrReplace", "Delete"})
_IGNORED_TYPE = re.compile(
    r"agent-\w+|\w+-title|[\w-]+-snapshot|attachment|content-replacement|last-prompt|[\w-]*mode"
    r"|pr-link|progress|queue-operation|summary|system|tag|turn_ended|worktree-state"
)
# The user's answers to a question, and the reason for refusing a call, arrive as tool results.
_USER_FEEDBACK = re.compile(
    r"(?s)User has answered your questions?: (.*?)(?:\. You can now continue.*)?"
    r"|The user doesn't want to proceed.*?the user said:(.*)"
)


def read_claude_code(records: Iterable[Any], transcript: Transcript) -> None:
    """Report `records`, the lines of a Claude Code transcript, to `transcript`."""
    for record in records:
        _read_envelope(record, transcript)
        match record:
            case {"isSidechain": True} | {"isApiErrorMessage": True}:
                pass
            case {"isMeta": True} | {"origin": {"kind": "task-notification"}}:
                if "sourceToolUseID" not in record:
                    transcript.end_turn()
            case {"isCompactSummary": True, "message": {"content": content}}:
                transcript.set_summary(join_text(content))
            case {"type": "user", "message": {"content": str() | list() as content}}:
                _read_user_content(content, transcript)
            case {
                "type": "assistant",
                "message": {"content": str() | list() as content} as message,
            }:
                _read_assistant_content(content, transcript)
                if message.get("stop_reason") == "tool_use":  # the call may not be written yet
                    transcript.add_tool_call()
            case {"type": "system", "subtype": "compact_boundary"}:
                transcript.compaction_count += 1
            case {"attachment": {"type": "queued_command", "prompt": prompt}}:
                transcript.add_turn("user", join_text(prompt))
            case {"type": str(record_type)} if _IGNORED_TYPE.fullmatch(record_type):
                pass
            case _:
                transcript.unknown_count += 1


def read_cursor(records: Iterable[Any], transcript: Transcript) -> None:
    """Report `records`, the lines of a Cursor transcript, to `transcript`."""
    for record in records:
        match record:
            case {"role": "user", "message": {"content": str() | list() as content}}:
                _read_user_content(content, transcript)
            case {"role": "assistant", "message": {"content": str() | list() as content}}:
                _read_assistant_content(content, transcript)
            case {"type": str(record_type)} if _IGNORED_TYPE.fullmatch(record_type):
                pass
            case _:
                transcript.unknown_count += 1


def _read_envelope(record: object, transcript: Transcript) -> None:
    if not isinstance(record, dict):
        return
    transcript.set_time(record.get("timestamp"))
    if isinstance(session := record.get("sessionId"), str):
        transcript.session = session
    if isinstance(directory := record.get("cwd"), str):
        transcript.directory = transcript.directory or directory
    if isinstance(branch := record.get("gitBranch"), str):
        transcript.branch = None if branch in ("", "HEAD") else branch


def _read_user_content(content: str | list[Any], transcript: Transcript) -> None:
    results = [b for b in content if isinstance(b, dict) and b.get("type") == "tool_result"]
    for result in results:
        if match := _USER_FEEDBACK.fullmatch(join_text(result.get("content"))):
            transcript.add_turn("user", match[1] or match[2] or "")
        elif result.get("is_error"):
            transcript.add_failure(result.get("tool_use_id"))
    if results:
        transcript.add_turn("user", join_text(content))
    else:
        transcript.add_prompt(join_text(content))


def _read_assistant_content(content: str | list[Any], transcript: Transcript) -> None:
    blocks: list[Any] = [content] if isinstance(content, str) else content
    for block in blocks:
        match block:
            case {"type": "tool_use", "name": str(name)}:
                is_edit = name in _EDIT_TOOLS
                transcript.add_tool_call(block.get("id"), block.get("input"), is_edit=is_edit)
            case str(text) | {"type": "text", "text": str(text)}:
                transcript.add_reply(text)
