"""Codex's rollout files. Messages come from events, since `response_item` adds injected text."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from salience.transfer.capture.transcript import Transcript, join_text

_FAILED_EXIT = re.compile(r'(?:^Process exited with code |^Exit code: |"exit_code": ?)[1-9]', re.M)
_PATCHED_FILE = re.compile(r"(?m)^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)")


def read_codex(records: Iterable[Any], transcript: Transcript) -> None:
    """Report `records`, the lines of a rollout file, to `transcript`."""
    for record in records:
        if isinstance(record, dict):
            transcript.set_time(record.get("timestamp"))
        match record:
            case {"type": "session_meta", "payload": {"source": {"subagent": _}}}:
                return  # another agent wrote its prompts
            case {"type": "session_meta", "payload": dict(metadata)} if not transcript.directory:
                _read_metadata(metadata, transcript)
            case {"type": "event_msg", "payload": dict(event)}:
                _read_event(event, transcript)
            case {"type": "response_item", "payload": dict(item)}:
                _read_tool_item(item, transcript)
            case {"type": "compacted", "payload": dict(payload)}:
                transcript.compaction_count += 1
                transcript.set_summary(payload.get("message"))
            case {"type": "session_meta" | "turn_context" | "world_state"}:
                pass
            case _:
                transcript.unknown_count += 1


def _read_metadata(metadata: dict[str, Any], transcript: Transcript) -> None:
    if isinstance(session := metadata.get("id"), str):
        transcript.session = session
    if isinstance(directory := metadata.get("cwd"), str):
        transcript.directory = directory
    match metadata:
        case {"git": {"branch": str(branch)}}:
            transcript.branch = branch


def _read_event(event: dict[str, Any], transcript: Transcript) -> None:
    match event:
        case {"type": "user_message", "message": str(text)}:
            transcript.add_prompt(text)
        case {"type": "item_completed", "item": {"type": "UserMessage", "content": content}}:
            transcript.add_prompt(join_text(content))
        case {"phase": "commentary"} | {"item": {"phase": "commentary"}}:
            pass
        case {"type": "agent_message", "message": str(text)}:
            transcript.add_reply(text)
        case {"type": "item_completed", "item": {"type": "AgentMessage", "content": content}}:
            transcript.add_reply(join_text(content))
        case {"type": "task_complete" | "turn_complete" | "turn_aborted"}:
            transcript.end_turn()
        case {"type": "user_message" | "agent_message"}:
            transcript.unknown_count += 1


def _read_tool_item(item: dict[str, Any], transcript: Transcript) -> None:
    match item:
        case {"type": "function_call", "arguments": str(arguments)}:
            parsed = None
            with suppress(ValueError, RecursionError):  # the model wrote them
                parsed = json.loads(arguments)
            transcript.add_tool_call(item.get("call_id"), parsed)
        case {"type": "custom_tool_call", "input": str(patch)}:
            transcript.add_tool_call()
            transcript.add_edited_files(_PATCHED_FILE.findall(patch))
        case {"type": "function_call_output", "output": str(output)} if _FAILED_EXIT.search(output):
            transcript.add_failure(item.get("call_id"))
