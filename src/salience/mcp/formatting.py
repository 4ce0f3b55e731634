"""Formatting tool results as escaped lines with ids and dates, within a token limit."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from salience.core.context import rendering
from salience.core.context.token_estimator import count_tokens
from salience.models.memory import (
    COMMIT_TAG,
    SHORT_ID_LENGTH,
    Event,
    Hit,
    LinkedMemory,
    Memory,
    MemoryLinks,
)
from salience.utils.escaping import escape_for_prompt

EMPTY_RESULT = "No memories."
MAX_TOKENS = 4000

_MAX_LINE_CHARS = 600
_MAX_EXCERPT_CHARS = 900
_MAX_PAGE_CHARS = 4000
_MAX_FIELD_CHARS = 300
_MAX_LINK_TOKENS = 150
_MAX_EVENTS = 5


class ToolResult(NamedTuple):
    """A tool's text, with the amounts to record as served."""

    text: str
    memory_count: int
    token_count: int


def format_hits(
    hits: Sequence[Hit], updates: Mapping[str, LinkedMemory], personal_hits: Sequence[Hit]
) -> ToolResult:
    """Return a line for each of `hits`, then for each of `personal_hits`, with a label.

    `updates` has, by a hit's id, a later memory. Its line precedes the hit's.
    """
    excerpts = {hit.memory.id: hit.excerpt for hit in hits}
    lines: dict[str, str] = {}
    for hit in hits:
        update = updates.get(hit.memory.id)
        if update:
            later = update.memory
            lines.setdefault(later.id, _format_line(later, excerpts.get(later.id)))
        is_outdated = bool(hit.outdated_by) and not update
        lines[hit.memory.id] = _format_line(
            hit.memory, hit.excerpt, outdated=is_outdated, update=update
        )
    for hit in personal_hits:
        lines[hit.memory.id] = _format_line(hit.memory, hit.excerpt, is_personal=True)
    return _pack_lines(lines.values(), len(lines), rendering.format_footer)


def format_page(memories: Sequence[Memory], offset: int, total: int) -> ToolResult:
    """Return a line for each of `memories`, which start at `offset` in a list of length `total`.

    A footer gives the offset of the next page.
    """

    def format_footer(omitted_count: int) -> str:
        return f"({omitted_count} more: call again with offset={total - omitted_count}.)"

    return _pack_lines(map(_format_line, memories), total - offset, format_footer)


def format_details(
    memory: Memory, events: Sequence[Event], links: MemoryLinks, offset: int
) -> ToolResult:
    """Return a page of `memory` from `offset`, its fields, `events` and `links`."""
    link_lines = [
        *_format_links("Later memories that may update it:", links.newer),
        *_format_links("Earlier memories that it may update:", links.older),
    ]
    max_tokens = MAX_TOKENS - sum(map(count_tokens, link_lines))
    end = offset + _fit_length(memory.content[offset:], _MAX_PAGE_CHARS, max_tokens)
    fields = [
        ("Type", memory.type),
        ("From", "the repository" if memory.mined else memory.role),
        ("Module", memory.module),
        ("Files", ", ".join(memory.files)),
        ("Commit", memory.tags.get(COMMIT_TAG)),
        *(
            (event.kind.capitalize(), _format_event(event, memory))
            for event in events[-_MAX_EVENTS:]
        ),
    ]
    is_outdated = any(linked.is_confident for linked in links.newer)
    lines = [rendering.format_line(memory, memory.content[offset:end], outdated=is_outdated)]
    lines += [
        f"{label}: {_truncate_text(escape_for_prompt(value), _MAX_FIELD_CHARS)}"
        for label, value in fields
        if value
    ]
    lines += link_lines
    if end < len(memory.content):
        lines.append(f"(The text goes on: call again with offset={end}.)")
    text = "\n".join(lines)
    return ToolResult(text, 1, count_tokens(text))


def format_confirmation(memory: Memory, verb: str) -> str:
    """Return `verb` and the id of the new `memory`, then its redactions and nearest memories."""
    lines = [f"{verb} as {memory.short_id} ({memory.created_date})."]
    if memory.redactions:
        lines.append(f"Secrets were redacted: {', '.join(memory.redactions)}.")
    relation = "It may contradict" if memory.conflicts else "It is nearest to"
    heading = (
        f"{relation} these earlier memories. If one no longer holds, `withdraw` it with "
        f"replaced_by={memory.short_id}:"
    )
    return "\n".join(lines + _format_links(heading, memory.nearest))


def _format_links(heading: str, links: Sequence[LinkedMemory]) -> list[str]:
    """Return `heading` and a line for each of `links`, or no lines if there are none."""
    lines = []
    for linked in links:
        content = linked.memory.content
        text = _truncate_text(content, _fit_length(content, _MAX_FIELD_CHARS, _MAX_LINK_TOKENS))
        line = rendering.format_line(linked.memory, text)
        lines.append(f"{line} (update confidence {linked.confidence:.2f})")
    return [heading, *lines] if lines else []


def _format_line(memory: Memory, excerpt: str | None = None, **labels: Any) -> str:
    """Return `memory`, cut to `excerpt` if it is long. `labels` are for `rendering.format_line`."""
    text = memory.content
    if len(text) > _MAX_LINE_CHARS:
        text = excerpt[:_MAX_EXCERPT_CHARS] if excerpt else text[:_MAX_LINE_CHARS]
    if text.strip() != memory.content.strip():
        text = f"{text.rstrip('…')}… (`read` has the rest)"
    return rendering.format_line(memory, text, **labels)


def _format_event(event: Event, memory: Memory) -> str:
    successor = event.successor_id and f"by {event.successor_id[:SHORT_ID_LENGTH]}"
    date = memory.to_local_time(event.at).date()
    return " ".join(filter(None, [str(date), successor, event.reason]))


def _fit_length(text: str, length: int, max_tokens: int) -> int:
    """Return `length`, halved until that much of `text` is within `max_tokens`."""
    while length > 1 and count_tokens(escape_for_prompt(text[:length])) > max_tokens:
        length //= 2
    return length


def _truncate_text(text: str, max_length: int, suffix: str = "…") -> str:
    return text if len(text) <= max_length else text[:max_length] + suffix


def _pack_lines(
    lines: Iterable[str], total: int, format_footer: Callable[[int], str]
) -> ToolResult:
    """Join the first `lines` that fit in MAX_TOKENS, and at least one.

    If they are fewer than `total`, append `format_footer` of the number omitted.
    """
    packed: list[str] = []
    used_tokens = 0
    for line in lines:
        token_cost = count_tokens(line) + (1 if packed else 0)  # a newline is one token
        if packed and used_tokens + token_cost > MAX_TOKENS:
            break
        packed.append(line)
        used_tokens += token_cost
    if not packed:
        return ToolResult(EMPTY_RESULT, 0, 0)
    omitted_count = total - len(packed)
    footer = f"\n{format_footer(omitted_count)}" if omitted_count > 0 else ""
    return ToolResult("\n".join(packed) + footer, len(packed), used_tokens + count_tokens(footer))
