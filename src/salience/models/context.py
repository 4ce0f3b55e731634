"""The result of `Store.context`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from salience.models.display import format_html
from salience.models.memory import Memory

TokenCounter = Callable[[str], int]

DEFAULT_BUDGET = 1500


@dataclass(frozen=True, slots=True)
class OmittedMemory:
    """A candidate that was not served, and the reason."""

    memory: Memory
    reason: str


@dataclass(frozen=True, slots=True)
class Context:
    """The text for an agent's prompt, within a token budget."""

    text: str
    tokens: int
    memories: tuple[Memory, ...]
    """The memories in `text`, in the order of selection."""
    omitted: int
    """How many eligible memories did not fit in the budget."""
    left_out: tuple[OmittedMemory, ...] = ()
    """The highest-ranked of the omitted memories."""
    warning: str | None = None
    """Set if the search fell back to keywords because the embedder was unavailable."""

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return (
            f"<Context memories={len(self.memories)} tokens={self.tokens} omitted={self.omitted}>"
        )

    def _repr_html_(self) -> str:
        caption = {"tokens": self.tokens, "omitted": self.omitted, "warning": self.warning}
        return format_html(caption, self.text)

    def to_json(self) -> dict[str, Any]:
        return {
            "text": self.text,
            "tokens": self.tokens,
            "memories": [memory.to_json() for memory in self.memories],
            "omitted": self.omitted,
            "warning": self.warning,
        }
