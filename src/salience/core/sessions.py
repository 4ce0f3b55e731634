"""Conversation sessions and checkpoints."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from salience.core.drafts import redact_identifier
from salience.core.mutations import add_memory
from salience.core.queries import query_memories
from salience.core.scope import Scope
from salience.models.filters import OneOrMany
from salience.models.memory import Memory
from salience.utils.datetimes import DateTimeLike
from salience.utils.redaction import redact_text
from salience.utils.validation import validate_name, validate_text


class Session:
    """One conversation. Each turn is durable when `add` returns, so a crash loses none.

    It holds no state: open the same `id` again, in any process, to continue the conversation.
    """

    def __init__(self, scope: Scope, id: str) -> None:
        self._scope = scope
        self.id = validate_name(id, "session id")

    def add(
        self,
        content: str,
        *,
        role: str = "user",
        author: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        shared: bool = False,
        created_at: DateTimeLike | None = None,
    ) -> Memory:
        """Store `content` as a turn of type `working`.

        `role`, `author`, `metadata`, `shared` and `created_at` are as in `Store.remember`.
        """
        fields = {
            "content": content,
            "type": "working",
            "session": self.id,
            "role": role,
            "author": author,
            "metadata": metadata,
            "shared": shared,
            "created_at": created_at,
        }
        return add_memory(self._scope, fields)

    def turns(self, limit: int | None = None) -> list[Memory]:
        """Return the turns, oldest first: all of them, or the last `limit`."""
        filters = {"session": self.id, "type": ("working", "episodic")}
        return query_memories(self._scope, filters, sort="newest", limit=limit)[::-1]

    def close(self) -> int:
        """Change the type of the `working` turns to `episodic`, and return their count."""
        view = self._scope.get_view({"session": self.id, "type": "working"})
        with self._scope.write(view.filter) as writer:
            turns = writer.table.select(view.filter, view.now)
            for turn in turns:
                writer.update_memory(turn, {"type": "episodic"})
        return len(turns)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Session {self.id!r}>"


def save_checkpoint(
    scope: Scope, goal: str, state: str, next_steps: OneOrMany, role: str
) -> Memory:
    """Store `goal`, `state` and `next_steps`, superseding the current branch's checkpoint."""
    if isinstance(next_steps, str) or not isinstance(next_steps, Iterable):
        next_steps = [next_steps]
    steps = [_validate_optional_text(step, "An item of next_steps") for step in next_steps]
    texts = [validate_text(goal, "goal").strip(), _validate_optional_text(state, "state"), *steps]
    # Each is redacted separately, because joining them would hide where a value ends.
    results = [redact_text(text) for text in texts]
    goal, state, *steps = (text for text, _ in results)
    sections = {
        "Goal": goal,
        "State": state,
        "Next": "; ".join(filter(None, steps)),
    }
    content = "\n".join(f"{label}: {text}" for label, text in sections.items() if text)
    branch = scope.get_view().checkout.branch
    key, _ = redact_identifier("checkpoint" if branch is None else f"checkpoint:{branch}")
    memory = add_memory(scope, {"content": content, "type": "checkpoint", "role": role, "key": key})
    secret_kinds = [kind for _, kinds in results for kind in kinds]
    return memory.with_fields(
        {"redactions": tuple(dict.fromkeys((*secret_kinds, *memory.redactions)))}
    )


def _validate_optional_text(text: object, parameter: str) -> str:
    """Return `text` stripped, or an empty string if it is None or blank."""
    is_blank = text is None or (isinstance(text, str) and not text.strip())
    return "" if is_blank else validate_text(text, parameter).strip()
