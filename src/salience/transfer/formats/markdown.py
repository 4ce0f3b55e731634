"""Read Markdown according to the kind of document that it is, and write Markdown."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any, TextIO

from salience.errors import InvalidInput
from salience.transfer.formats.decision_log import (
    has_decision_entries,
    has_log_name,
    read_decision_log,
)
from salience.transfer.formats.decision_record import read_decision_record
from salience.transfer.formats.front_matter import FrontMatter, split_front_matter
from salience.transfer.formats.markdown_blocks import (
    SKIP_REASON_COMMENT,
    normalize_markdown,
    parse_blocks,
)
from salience.transfer.formats.markdown_notes import extract_notes, split_title
from salience.transfer.formats.source import SKIP_REASON_OWN_OUTPUT, Row, Source
from salience.utils.escaping import escape_control_characters, to_single_line

_EXPORT_MARKER = "<!-- salience:export -->"
_TEMPLATE_NAME = re.compile(r"(?i)[\W\d_]*(m?adr[\W\d_]*)?template\.\w+")
_MAX_SUMMARY_CHARS = 80  # a description that serves as the title is repeated in every memory


def read_markdown_rows(stream: TextIO, source: Source) -> Iterator[Row]:
    """Yield the rows of `stream`: a decision record or log, a Claude Code memory file, or notes.

    The last component of `source.name` is recorded as `metadata["source"]`.
    """
    text = normalize_markdown(stream.read())
    if text.lstrip().startswith(_EXPORT_MARKER):
        raise InvalidInput(
            f"{source.name} is Salience's Markdown export, which cannot be imported. "
            "Import a JSON Lines or CSV export instead."
        )
    source.document_text = text
    file_name = PurePath(source.name).name
    front_matter, body = split_front_matter(text)
    fields = front_matter.to_fields(file_name)
    blocks = list(parse_blocks(body, is_index=file_name == "MEMORY.md"))
    name = front_matter.get_text("name")
    description = front_matter.get_text("description")
    is_memory_file = front_matter.get_text("type") and (name or description)
    if has_log_name(file_name, blocks) and not is_memory_file:
        yield from read_decision_log(blocks, source, fields, is_mixed=False)
    elif row := read_decision_record(text, source.name, fields):
        if _TEMPLATE_NAME.fullmatch(file_name):
            source.skip_line(1, "it is a template")
            return
        for block in blocks:
            if block.text in (SKIP_REASON_COMMENT, SKIP_REASON_OWN_OUTPUT):
                source.skip_line(block.line_number, block.text)
        yield row
    elif is_memory_file or (description and not blocks):
        yield Row(source.locate(1), {**fields, "content": _format_memory_file(front_matter, body)})
    elif has_decision_entries(blocks):
        yield from read_decision_log(blocks, source, fields, is_mixed=True)
    else:
        blocks = [block for block in blocks if block.kind != "separator"]
        summary = textwrap.shorten(description, _MAX_SUMMARY_CHARS, placeholder="…").rstrip(".")
        title, sections = split_title(blocks, front_matter.get_text("title") or name or summary)
        for line_number, content in extract_notes(sections, title, source):
            yield Row(source.locate(line_number), {**fields, "content": content})


def _format_memory_file(front_matter: FrontMatter, body: str) -> str:
    """Return the name, description and `body` of a file that is one memory, without repetition."""
    labels = [front_matter.get_text("name"), front_matter.get_text("description")]
    heading = ": ".join(label for label in dict.fromkeys(labels) if label not in body)
    return f"{heading}\n\n{body.strip()}".strip()


def write_markdown(memories: Iterable[Mapping[str, Any]], output: TextIO) -> int:
    """Write `memories`, given as JSON objects, to `output` as Markdown, and return their count."""
    output.write(f"{_EXPORT_MARKER}\n# Memories\n")
    memory_count = 0
    for memory in memories:
        title = f"{memory.get('type', 'note')} {memory.get('id', '')}"
        output.write(f"\n## {_escape_inline(title)}\n\n")
        details = _format_details(memory)
        if details:
            output.write(f"{_escape_inline(details)}\n\n")
        # The fence is longer than any backtick run in the content, which is thus never markup.
        content = escape_control_characters(memory["content"])
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", content))])
        output.write(textwrap.indent(f"{fence}text\n{content}\n{fence}\n", "  "))
        memory_count += 1
    return memory_count


def _format_details(memory: Mapping[str, Any]) -> str:
    labelled_keys = ("module", "key", "author", "agent", "session")
    parts = [
        (memory.get("createdAt") or "")[:10],
        None if memory.get("status") == "active" else memory.get("status"),
        "pinned" if memory.get("pinned") else None,
        *(f"{key}: {memory[key]}" for key in labelled_keys if memory.get(key)),
        *(f"{key}: {value}" for key, value in (memory.get("tags") or {}).items()),
        *(memory.get("files") or ()),
    ]
    return " · ".join(filter(None, parts))


def _escape_inline(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>#&|~]", r"\\\g<0>", to_single_line(text))
