"""Parsing the events that clients send, and formatting the responses that they expect."""

import json
import os
from pathlib import Path
from typing import Any, Literal, NamedTuple

from salience.errors import InvalidInput

MAX_EVENT_BYTES = 32 << 20
MAX_PROMPT_CHARS = 2000

EventKind = Literal["start", "subagent", "prompt", "tool", "failure", "reply", "summary", "end"]

_EVENT_KINDS: dict[str, EventKind] = {
    **dict.fromkeys(("SessionStart", "sessionStart"), "start"),
    "SubagentStart": "subagent",
    **dict.fromkeys(("UserPromptSubmit", "BeforeAgent", "beforeSubmitPrompt"), "prompt"),
    **dict.fromkeys(("PostToolUse", "postToolUse", "AfterTool"), "tool"),
    **dict.fromkeys(("PostToolUseFailure", "postToolUseFailure"), "failure"),
    **dict.fromkeys(("Stop", "AfterAgent", "afterAgentResponse"), "reply"),
    "PostCompact": "summary",
    **dict.fromkeys(("SessionEnd", "sessionEnd"), "end"),
}
_TEXT_FIELDS = {
    "prompt": ("prompt",),
    "reply": ("last_assistant_message", "prompt_response", "text"),
    "summary": ("compact_summary",),
}
_CONTINUATION_SOURCES = ("resume", "fork")
_DIRECTORY_VARIABLES = ("CURSOR_PROJECT_DIR", "GEMINI_PROJECT_DIR", "CLAUDE_PROJECT_DIR")


class HookEvent(NamedTuple):
    """An event in a session of `client`."""

    name: str
    kind: EventKind
    client: str
    session_id: str | None
    agent_id: str | None
    """The subagent, which shares `session_id` with its parent but not the conversation."""
    directory: Path
    source: str
    """The cause of a session start (startup, resume, clear, compact or fork) or of a prompt."""
    text: str
    """The whole prompt, final reply or compaction summary."""
    fields: dict[str, Any]
    """The payload of a tool event or a reply."""

    @property
    def prompt(self) -> str | None:
        """The query for a prompt: what the user wrote, truncated. None for other events."""
        if self.kind != "prompt":
            return None
        from salience.transfer.capture.cleaning import clean_turn

        return _truncate_prompt(clean_turn(self.text))

    @property
    def is_continuation(self) -> bool:
        """Whether the conversation still contains the memories that were served earlier."""
        if self.kind != "start":
            return True
        # Gemini CLI drops a session start's context when it resumes the session.
        return self.source in _CONTINUATION_SOURCES and self.client != "gemini"

    @property
    def accepts_context(self) -> bool:
        """Whether the client adds a response to the conversation."""
        if self.kind == "prompt":
            return self.client not in ("cursor", "copilot")
        if self.kind == "subagent":
            return self.client != "cursor"
        if self.kind == "failure":
            return self.client != "copilot"  # only with exit status 2
        return self.kind in ("start", "tool")

    def format_response(self, text: str) -> str:
        """Return the JSON that makes the client add `text` to the conversation."""
        if self.client == "cursor":
            return json.dumps({"additional_context": text})
        if self.client == "copilot":
            return json.dumps({"additionalContext": text})
        output = {"hookEventName": self.name, "additionalContext": text}
        return json.dumps({"hookSpecificOutput": output})


def parse_event(data: bytes, client: str | None = None) -> HookEvent | None:
    """Return the event in the JSON `data`, or None if Salience does not handle its type.

    `client` is the one whose settings contain the hook.
    """
    if len(data) > MAX_EVENT_BYTES:
        raise InvalidInput(f"The event on stdin exceeds the limit of {MAX_EVENT_BYTES:,} bytes.")
    try:
        fields = json.loads(data.decode("utf-8-sig", errors="replace"))
    except ValueError, RecursionError:
        fields = None
    name = get_string(fields, "hook_event_name")
    if not name:
        raise InvalidInput("The input is not a JSON object with a `hook_event_name`.")
    kind = _EVENT_KINDS.get(name)
    client = _detect_client(name, fields, client)
    if kind is None or (client == "cursor" and name == "UserPromptSubmit"):
        return None
    session_id = get_string(fields, "conversation_id", "session_id")
    agent_id = get_string(fields, "agent_id")
    if kind == "subagent" and not agent_id:
        session_id = ""  # the parent's record of served memories does not apply
    return HookEvent(
        name=name,
        kind=kind,
        client=client,
        session_id=session_id or None,
        agent_id=agent_id or None,
        directory=_find_project_directory(fields),
        source="" if client == "cursor" else get_string(fields, "source"),
        text=get_string(fields, *_TEXT_FIELDS.get(kind, ())),
        fields=fields if kind in ("tool", "failure", "reply") else {},
    )


def get_string(fields: object, *names: str) -> str:
    """Return the first non-empty string under one of `names`, if `fields` is a JSON object."""
    values = map(fields.get, names) if isinstance(fields, dict) else ()
    return next((value for value in values if value and isinstance(value, str)), "")


def _detect_client(name: str, fields: dict[str, Any], configured_client: str | None) -> str:
    """Return the sender. Cursor and Copilot also run the hooks in Claude Code's settings."""
    if name[0].islower() or "cursor_version" in fields:
        return "cursor"
    if configured_client not in (None, "claude-code"):
        return configured_client
    if "turn_id" in fields:
        return "codex"
    if "timestamp" in fields:
        return "copilot" if configured_client else "gemini"
    return "claude-code"


def _find_project_directory(fields: dict[str, Any]) -> Path:
    """Return the first existing directory in `fields` or in the clients' environment variables."""
    roots = fields.get("workspace_roots")
    candidates = [*(roots if isinstance(roots, list) else ()), fields.get("cwd")]
    candidates += map(os.environ.get, _DIRECTORY_VARIABLES)
    paths = (candidate for candidate in candidates if isinstance(candidate, str))
    return Path(next(filter(os.path.isdir, paths), "."))


def _truncate_prompt(prompt: str) -> str:
    """Keep both ends of a long `prompt`, since the question precedes or follows pasted text."""
    if len(prompt) <= MAX_PROMPT_CHARS:
        return prompt
    half_length = MAX_PROMPT_CHARS // 2
    return f"{prompt[:half_length]}\n{prompt[-half_length:]}"
