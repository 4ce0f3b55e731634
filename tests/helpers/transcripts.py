"""Transcripts in each client's format and directory layout, under the test's home directory."""

import json
import re
from compression import zstd
from pathlib import Path

TIME = "2026-03-01T10:00:00Z"
PROMPT = "Round half to even in the ledger."
REPLY = "Done: the auditors require it."
NARRATION = "Let me look at the file."
EDITED_FILE = "src/billing/ledger.py"


def write_records(path, records):
    """Write `records` to `path`, relative to the home directory, as JSON Lines."""
    path = Path.home() / path
    path.parent.mkdir(parents=True, exist_ok=True)
    data = "".join(json.dumps(record) + "\n" for record in records).encode()
    path.write_bytes(zstd.compress(data) if path.suffix == ".zst" else data)
    return path


def encode_directory(directory):
    return re.sub("[^A-Za-z0-9]", "-", str(directory))


def create_message(role, content, **fields):
    """Return a Claude Code record."""
    return {"type": role, "message": {"role": role, "content": content}, **fields}


def write_claude_code(directory, session="s1", prompt=PROMPT, extra_records=()):
    edit = {
        "type": "tool_use",
        "name": "Edit",
        "input": {"file_path": f"{directory}/{EDITED_FILE}"},
    }
    records = [
        create_message("user", "Injected.", isMeta=True),
        create_message("user", prompt),
        create_message("assistant", [{"type": "text", "text": NARRATION}, edit]),
        create_message("user", [{"type": "tool_result", "content": "Tool output."}]),
        create_message("assistant", "A subagent's text.", isSidechain=True),
        create_message("assistant", [{"type": "text", "text": REPLY}]),
        *extra_records,
    ]
    envelope = {"sessionId": session, "cwd": str(directory), "gitBranch": "main", "timestamp": TIME}
    path = f".claude/projects/{encode_directory(directory)}/{session}.jsonl"
    return write_records(path, [envelope | record for record in records])


def write_codex(directory, session="s1"):
    patch = f"*** Begin Patch\n*** Update File: {EDITED_FILE}\n"
    payloads = [
        ("session_meta", {"id": session, "cwd": str(directory), "git": {"branch": "main"}}),
        ("response_item", {"type": "message", "role": "user", "content": [{"text": "Injected."}]}),
        ("event_msg", {"type": "user_message", "message": PROMPT}),
        ("event_msg", {"type": "agent_message", "message": NARRATION}),
        ("response_item", {"type": "custom_tool_call", "name": "apply_patch", "input": patch}),
        ("event_msg", {"type": "agent_message", "message": REPLY, "phase": "final_answer"}),
    ]
    records = [{"timestamp": TIME, "type": kind, "payload": payload} for kind, payload in payloads]
    return write_records(f".codex/sessions/2026/03/01/rollout-{session}.jsonl.zst", records)


def write_gemini(directory, session="s1"):
    call = {"id": "c", "name": "replace", "args": {"file_path": EDITED_FILE}}
    records = [
        {"sessionId": session, "projectHash": "0"},
        {"id": "1", "timestamp": TIME, "type": "user", "content": [{"text": PROMPT}]},
        {"id": "2", "type": "gemini", "content": NARRATION, "toolCalls": [call]},
        {"id": "3", "type": "gemini", "content": "Partial"},
        {"id": "4", "type": "user", "content": "Rewound."},
        {"$rewindTo": "4"},
        {"$patch": {"id": "3", "content": REPLY}},
        {"$set": {"lastUpdated": TIME}},
    ]
    path = write_records(f".gemini/tmp/{directory.name}/chats/session-{session}.jsonl", records)
    (path.parent.parent / ".project_root").write_text(str(directory))
    return path


def write_copilot(directory, session="s1"):
    events = [
        ("session.start", {"sessionId": session, "context": {"cwd": str(directory)}}),
        ("user.message", {"content": PROMPT, "transformedContent": "Injected."}),
        ("assistant.message", {"content": NARRATION, "toolRequests": [{}]}),
        ("tool.execution_start", {"toolName": "edit", "arguments": {"path": EDITED_FILE}}),
        ("assistant.message", {"content": "A subagent's text.", "parentToolCallId": "c"}),
        ("assistant.message", {"content": REPLY, "toolRequests": []}),
    ]
    records = [{"type": kind, "data": data, "timestamp": TIME} for kind, data in events]
    return write_records(f".copilot/session-state/{session}/events.jsonl", records)


def write_cursor(directory, session="s1"):
    edit = {"type": "tool_use", "name": "StrReplace", "input": {"path": EDITED_FILE}}
    messages = [
        ("user", [{"type": "text", "text": f"<user_query>\n{PROMPT}\n</user_query>"}]),
        ("assistant", [{"type": "text", "text": NARRATION}, edit]),
        ("assistant", [{"type": "text", "text": REPLY}]),
    ]
    records = [{"role": role, "message": {"content": content}} for role, content in messages]
    project = encode_directory(directory).strip("-")
    return write_records(
        f".cursor/projects/{project}/agent-transcripts/{session}/{session}.jsonl", records
    )


WRITERS = {
    "claude-code": write_claude_code,
    "codex": write_codex,
    "gemini": write_gemini,
    "copilot": write_copilot,
    "cursor": write_cursor,
}
