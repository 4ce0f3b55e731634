"""Terminal output. Data goes to stdout and notices to stderr, with control characters escaped."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any
from unicodedata import east_asian_width

import click

from salience.core.context.rendering import list_warnings
from salience.models.memory import Memory, ProgressCallback
from salience.utils.escaping import dump_json, to_single_line

if TYPE_CHECKING:
    from salience.store import Store

MAX_EXCERPT_CHARS = 200

_COLUMN_SEPARATOR = "  "
_MIN_LAST_COLUMN_WIDTH = 20
_MIN_PROGRESS_ITEMS = 200  # a smaller job finishes before a progress bar could be read


def print_notice(message: str) -> None:
    """Print `message` on stderr, as one line."""
    click.echo(to_single_line(message), err=True)


def print_unembedded_notice(count: int) -> None:
    """Explain how `count` memories get their vectors, unless it is 0."""
    if count:
        print_notice(
            f"{pluralize(count)} can be found by keyword only, so far. Each search embeds some, "
            "and `salience reembed --missing` embeds all of them."
        )


def pluralize(count: int, noun: str = "memory") -> str:
    """Return `count` followed by the singular or plural form of `noun`."""
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{count:,} {noun if count == 1 else plural}"


def add_init_hint(store: Store, message: str) -> str:
    """Return `message`, with a hint to run `init` if `store` does not track the repository."""
    if store.repository.needs_init():
        return f"{message} This repository has not been read: run `salience init`."
    return message


def print_json(data: Any) -> None:
    """Print `data` as indented JSON."""
    click.echo(dump_json(data, indent=2))


def print_fields(fields: Mapping[str, object]) -> None:
    """Print each label and value in `fields` on its own line."""
    label_width = max(map(len, fields), default=0)
    for label, value in fields.items():
        styled_label = click.style(label.ljust(label_width), bold=True)
        click.echo(styled_label + _COLUMN_SEPARATOR + to_single_line(str(value)))


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    """Return aligned lines for `header` and `rows`. In a terminal, truncate the last column."""
    cells = [[to_single_line(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [
        max(_get_display_width(row[column]) for row in cells) for column in range(len(header) - 1)
    ]
    remaining_width = _get_terminal_width() - sum(widths) - len(_COLUMN_SEPARATOR) * len(widths)
    last_width = max(remaining_width, _MIN_LAST_COLUMN_WIDTH)
    lines = []
    for *leading_cells, last_cell in cells:
        row = [
            cell + " " * (width - _get_display_width(cell))
            for cell, width in zip(leading_cells, widths, strict=True)
        ]
        row.append(_truncate_to_width(last_cell, last_width))
        lines.append(_COLUMN_SEPARATOR.join(row).rstrip())
    return [click.style(lines[0], bold=True), *lines[1:]]


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print `header` and `rows` as aligned columns."""
    click.echo("\n".join(format_table(header, rows)))


def format_memory(memory: Memory, text: str = "", *, outdated: bool = False) -> str:
    """Return `text`, or else the content of `memory`, after labels such as `outdated`."""
    labels = ["pinned"] if memory.pinned else []
    labels += list_warnings(memory, outdated=outdated)
    return "".join(f"[{label}] " for label in labels) + (text or memory.content)


def print_memories(
    memories: Sequence[Memory], as_json: bool, empty_message: str = "No memories."
) -> None:
    """Print `memories` as JSON if `as_json`, or else as a table or, if empty, `empty_message`."""
    if as_json:
        print_json([memory.to_json() for memory in memories])
    elif not memories:
        print_notice(empty_message)
    else:
        print_table(("ID", "QUALITY", "TYPE", "DATE", "MEMORY"), list(map(_format_row, memories)))


def print_created_memory(memory: Memory, as_json: bool) -> None:
    """Print the id of `memory`, or all of it if `as_json`, and report its redactions."""
    if as_json:
        print_json(memory.to_json())
    else:
        click.echo(memory.id)
    _report_redactions(memory)


def print_updated_memory(memory: Memory, verb: str, as_json: bool) -> None:
    """Print `verb` and an excerpt of `memory`, or JSON if `as_json`, and report its redactions."""
    if as_json:
        print_json(memory.to_json())
    else:
        print_notice(f"{verb} {memory.short_id}: {memory.content[:MAX_EXCERPT_CHARS]}")
    _report_redactions(memory)


@contextmanager
def show_progress(label: str, min_total: int = _MIN_PROGRESS_ITEMS) -> Iterator[ProgressCallback]:
    """Yield a callback that draws a bar with `label` in a terminal, from `min_total` items up."""
    with ExitStack() as stack:
        bar: Any = None

        def update_progress(completed: int, total: int) -> None:
            nonlocal bar
            if bar is None and total >= min_total and sys.stderr.isatty():
                bar = stack.enter_context(
                    click.progressbar(length=total, label=label, file=sys.stderr, show_pos=True)
                )
            if bar is not None:
                bar.update(completed - bar.pos)

        yield update_progress


def _format_row(memory: Memory) -> tuple[object, ...]:
    date = memory.created_date
    return memory.short_id, memory.quality_score, memory.type, date, format_memory(memory)


def _report_redactions(memory: Memory) -> None:
    if memory.redactions:
        print_notice(f"Secrets were redacted: {', '.join(memory.redactions)}.")


def _get_terminal_width() -> int:
    if not sys.stdout.isatty():
        return sys.maxsize
    from shutil import get_terminal_size

    return get_terminal_size().columns


def _get_display_width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in text)


def _truncate_to_width(text: str, max_width: int) -> str:
    if len(text) <= max_width // 2 or _get_display_width(text[: max_width + 1]) <= max_width:
        return text
    text = text[:max_width]
    while _get_display_width(text) >= max_width:
        text = text[:-1]
    return text + "…"
