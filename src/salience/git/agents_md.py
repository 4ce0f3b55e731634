"""Render the block for AGENTS.md and CLAUDE.md.

Those files are committed, so the block must not contain private memories.
"""

from salience.core.briefing import select_briefing, summarize_mined
from salience.core.context.rendering import format_heading, get_section
from salience.core.context.token_estimator import count_tokens
from salience.core.queries import query_memories
from salience.core.scope import Scope
from salience.models.memory import Memory
from salience.utils.escaping import escape_for_prompt
from salience.utils.validation import validate_int

PUBLISH_TAG = "publish"
"""`publish:yes` includes a written or edited memory, and `publish:no` excludes any memory."""

_TRUE_VALUES = ("yes", "true")


def render_agents_block(scope: Scope, budget: int | None = None) -> str:
    """Render the memories tagged `publish:yes`, then the briefing, in `budget` tokens.

    The order does not depend on the date or on usage, so the text changes only when the project
    does.
    """
    view = scope.get_view(raw=False)
    remaining_tokens = validate_int(view.checkout.budget if budget is None else budget, "budget")
    tagged = query_memories(scope, {"tags": {PUBLISH_TAG: _TRUE_VALUES}}, sort="importance")
    with scope.read() as table:
        mined = select_briefing(table, view)
    candidates = [memory for memory in tagged if not (memory.unmerged or memory.is_local_only)]
    candidates += [
        memory for memory in mined if _is_mined_verbatim(memory) and PUBLISH_TAG not in memory.tags
    ]
    sections: dict[str, list[str]] = {}
    for memory in candidates:
        section = get_section(memory)
        line = _format_line(memory)
        added_text = line if section in sections else f"{format_heading(section)}\n\n{line}\n"
        remaining_tokens -= count_tokens(added_text) + 1
        if remaining_tokens < 0:
            break
        sections.setdefault(section, []).append(line)
    return "\n\n".join(
        "\n".join([format_heading(section), "", *lines]) for section, lines in sections.items()
    )


def _is_mined_verbatim(memory: Memory) -> bool:
    return memory.anchor is not None and memory.edited_at is None


def _format_line(memory: Memory) -> str:
    text = summarize_mined(memory) if _is_mined_verbatim(memory) else memory.content
    if memory.type == "decision":
        text = f"{memory.created_at.date()}: {text}"
    if memory.stale:
        text += f" (no longer in the code: {', '.join(memory.stale)})"
    return f"- {escape_for_prompt(text)}"
