"""The event logs of Copilot's CLI, editor and app."""

from collections.abc import Iterable
from typing import Any

from salience.transfer.capture.transcript import Transcript

_EDIT_TOOLS = frozenset({"edit", "create", "str_replace", "insert"})
_IGNORED_CATEGORIES = frozenset(
    ["abort", "assistant", "hook", "permission", "session", "skill", "subagent", "system", "tool"]
)


def read_copilot(records: Iterable[Any], transcript: Transcript) -> None:
    """Report `records`, the lines of an `events.jsonl`, to `transcript`."""
    for record in records:
        match record:
            case {"type": str(event_type), "data": dict(data)}:
                transcript.set_time(record.get("timestamp"))
                _read_event(event_type, data, transcript)
            case _:
                transcript.unknown_count += 1


def _read_event(event_type: str, data: dict[str, Any], transcript: Transcript) -> None:
    match event_type, data:
        case "session.start" | "session.resume" | "session.context_changed", _:
            _read_context(data, transcript)
        case "tool.execution_start", {"toolName": str(name)}:
            is_edit = name in _EDIT_TOOLS
            transcript.add_tool_call(data.get("toolCallId"), data.get("arguments"), is_edit=is_edit)
        case "tool.execution_complete", {"success": False}:
            transcript.add_failure(data.get("toolCallId"))
        case "session.compaction_complete", _:
            transcript.compaction_count += 1
            transcript.set_summary(data.get("summaryContent"))
        case _, {"parentToolCallId": str()}:
            pass  # a subagent's message
        case "user.message", {"source": str(source)} if source != "user":
            transcript.end_turn()
        case "user.message", {"content": str(text)}:
            transcript.add_prompt(text)
        case "assistant.message", {"toolRequests": [_, *_]}:
            transcript.add_tool_call()
        case "assistant.message", {"content": str(text)}:
            transcript.add_reply(text)
        case _ if event_type.partition(".")[0] not in _IGNORED_CATEGORIES:
            transcript.unknown_count += 1


def _read_context(data: dict[str, Any], transcript: Transcript) -> None:
    if isinstance(session := data.get("sessionId"), str):
        transcript.session = session
    context = data.get("context", data)
    if not isinstance(context, dict):
        return
    if isinstance(directory := context.get("cwd"), str):
        transcript.directory = transcript.directory or directory
    if isinstance(branch := context.get("branch"), str):
        transcript.branch = branch
