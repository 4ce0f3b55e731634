"""Gemini CLI's chats: a log of changes to a list of messages or, in older versions, the list."""

import re
from collections.abc import Iterable
from typing import Any

from salience.transfer.capture.transcript import Transcript, join_text

_EDIT_TOOLS = frozenset({"replace", "write_file"})
_FAILED_EXIT = re.compile(r"Exit Code: [1-9]")

type _Messages = dict[str, dict[str, Any]]


def read_gemini(records: Iterable[Any], transcript: Transcript) -> None:
    """Replay `records`, and report the resulting messages to `transcript`."""
    messages: _Messages = {}
    for record in records:
        match record:
            case {"kind": "subagent"}:
                return
            case {"$rewindTo": str(message_id)}:
                while message_id in messages:
                    messages.popitem()
            case {"$patch": dict(patch)}:
                _apply_patch(patch, messages)
            case {"$set": dict(metadata)} | ({"sessionId": str()} as metadata) if (
                "type" not in record
            ):
                _apply_metadata(metadata, messages, transcript)
            case {"id": str(message_id), "type": str()}:
                messages[message_id] = record
            case _:
                transcript.unknown_count += 1
    for message in messages.values():
        _read_message(message, transcript)


def _apply_metadata(metadata: dict[str, Any], messages: _Messages, transcript: Transcript) -> None:
    if isinstance(session := metadata.get("sessionId"), str):
        transcript.session = session
    # After a compression this list has only the recent messages, but the others were still said.
    for index, message in enumerate(_list_objects(metadata.get("messages"))):
        messages[str(message.get("id", index))] = message


def _apply_patch(patch: dict[str, Any], messages: _Messages) -> None:
    for update in [patch, *_list_objects(patch.get("updates"))]:
        message = messages.get(str(update.get("id")))
        if message is None:
            continue
        if "content" in update:
            message["content"] = update["content"]
        calls = {str(call.get("id")): call for call in _list_objects(message.get("toolCalls"))}
        for call_update in _list_objects(update.get("toolCalls")):
            calls.get(str(call_update.get("id")), {}).update(call_update)
    if isinstance(removed_ids := patch.get("removeIds"), list):
        for message_id in removed_ids:
            messages.pop(str(message_id), None)


def _read_message(message: dict[str, Any], transcript: Transcript) -> None:
    transcript.set_time(message.get("timestamp"))
    text = join_text(message.get("displayContent") or message.get("content"))
    match message.get("type"):
        case "user" if text:  # a tool's response has no text
            transcript.add_prompt(text)
        case "gemini":
            transcript.add_reply(text)
            for call in _list_objects(message.get("toolCalls")):
                is_edit = str(call.get("name")) in _EDIT_TOOLS
                transcript.add_tool_call(call.get("id"), call.get("args"), is_edit=is_edit)
                if call.get("status") == "error" or _FAILED_EXIT.search(str(call.get("result"))):
                    transcript.add_failure(call.get("id"))
        case "user" | "info" | "error" | "warning":
            pass
        case _:
            transcript.unknown_count += 1


def _list_objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
