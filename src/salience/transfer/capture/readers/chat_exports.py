"""The `conversations.json` of ChatGPT's and Claude's data exports."""

from typing import Any

from salience.transfer.capture.transcript import Transcript, Turn, join_text

_ROLES = {"user": "user", "human": "user", "assistant": "assistant"}


def read_conversation(conversation: Any, default_session: str) -> Transcript:
    """Return one `conversation` of an export. `default_session` is its id if it has none."""
    match conversation:
        case {"mapping": dict(nodes)}:
            session = conversation.get("conversation_id") or conversation.get("id")
            transcript = Transcript("chatgpt", str(session or default_session))
            transcript.set_time(conversation.get("create_time"))
            for node in _list_branch(nodes, conversation.get("current_node")):
                _read_chatgpt_message(node.get("message"), transcript)
        case {"chat_messages": list(messages)}:
            transcript = Transcript("claude", str(conversation.get("uuid") or default_session))
            transcript.set_time(conversation.get("created_at"))
            for message in messages:
                _read_claude_message(message, transcript)
        case _:
            transcript = Transcript("unknown", default_session, unknown_count=1)
    return transcript


def _list_branch(nodes: dict[str, Any], last_id: object) -> list[dict[str, Any]]:
    """Return the nodes that lead to `last_id`. The others were edited or regenerated."""
    remaining = {node_id: node for node_id, node in nodes.items() if isinstance(node, dict)}
    node_id = str(last_id or next(reversed(remaining), None))
    branch = []
    while node_id in remaining:
        branch.append(remaining.pop(node_id))
        node_id = str(branch[-1].get("parent"))
    return branch[::-1]


def _read_chatgpt_message(message: Any, transcript: Transcript) -> None:
    match message:
        case None | {"metadata": {"is_visually_hidden_from_conversation": True}}:
            pass
        case {"recipient": str(recipient)} if recipient != "all":
            pass  # a tool call
        case {"author": {"role": str(role)}, "content": dict(content)}:
            transcript.set_time(message.get("create_time"))
            _add_message(transcript, role, join_text(content.get("parts")))
        case _:
            transcript.unknown_count += 1


def _read_claude_message(message: Any, transcript: Transcript) -> None:
    match message:
        case {"sender": str(sender)}:
            transcript.set_time(message.get("created_at"))
            # `text` also has the model's reasoning, which `content` keeps in separate blocks.
            text = join_text(message.get("content")) or join_text(message.get("text"))
            _add_message(transcript, sender, text)
        case _:
            transcript.unknown_count += 1


def _add_message(transcript: Transcript, sender: str, text: str) -> None:
    if sender in _ROLES and text.strip():
        transcript.turns.append(Turn(_ROLES[sender], text.strip(), transcript.time))
