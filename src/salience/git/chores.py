"""Identify the memories of routine commits."""

from salience.models.memory import Memory

_CHORE_IMPORTANCE_THRESHOLD = 0.2


def is_chore(memory: Memory) -> bool:
    """Return whether `memory` is a routine commit, such as a typo fix or a bot's update."""
    return (
        memory.mined and memory.type == "commit" and memory.importance < _CHORE_IMPORTANCE_THRESHOLD
    )
