"""Split Markdown into its top-level blocks, and mark those that are not statements."""

import os
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from salience.core.drafts import ID_ALPHABET
from salience.models.memory import SHORT_ID_LENGTH
from salience.transfer.formats.source import SKIP_REASON_OWN_OUTPUT
from salience.utils.managed_block import strip_block

SKIP_REASON_COMMENT = "it is a comment"

_OWN_OUTPUT_MARKER = "<!-- salience:output -->"
# "[accepted 2026-03-04]" has the form of an id, but is a user's label.
_SERVED_LINE = re.compile(
    rf"(?m)^ {{0,3}}(?:[-*] \\?\[(?![a-z]+ed )[{ID_ALPHABET}]{{{SHORT_ID_LENGTH}}} "
    r"\d{4}-\d\d-\d\d\\?\] .*|\(\d+ more left out.*\)|From Salience\b.*\[id date\].*)$"
)
_LIST_MARKER = re.compile(r"\s*(?:[-*+]|\d+[.)])[ \t]*")
# An include such as "@AGENTS.md", or an entry in a table of contents, has no content of its own.
_REFERENCE_ONLY = re.compile(
    r"(?:@\S*[./]\S*+\s*+)++|(?:(?:[-*+] |\d+\. )?\[[^\]]*\]\(#[^)]*\)\s*+)++"
)
_INDEX_ENTRY = re.compile(r"\[[^\]]*\]\([^):/]*\.md\)")

BlockKind = Literal["heading", "item", "code", "text", "separator", "skipped"]


@dataclass(frozen=True, slots=True)
class Block:
    """A top-level block, or an item of a top-level list."""

    kind: BlockKind
    line_number: int
    text: str
    """The source text without a heading's or an item's marker or, if skipped, the reason."""
    level: int = 0
    """The level of a heading, from 1 to 6."""
    marker: str = ""
    """The marker of an item, such as "-" or "2."."""


def normalize_markdown(text: str) -> str:
    """Return `text` with markers in place of Salience's output. Line numbers are preserved."""
    stripped = strip_block(text)
    if len(stripped) < len(text):
        start = len(os.path.commonprefix([text, stripped]))  # noqa: RUF071 - strings, not paths
        blank_lines = "\n" * (text.count("\n") - stripped.count("\n"))
        text = stripped[:start] + _OWN_OUTPUT_MARKER + blank_lines + stripped[start:]
    # Text pasted from a web page has no-break spaces, after which "#" and "-" are not markup.
    text = "\n".join(line.rstrip() for line in text.replace("\xa0", " ").split("\n"))
    return _SERVED_LINE.sub(_OWN_OUTPUT_MARKER, text)


def parse_blocks(text: str, *, is_index: bool = False) -> Iterator[Block]:
    """Yield the blocks of the normalized `text`. If `is_index`, links to notes are skipped."""
    from markdown_it import MarkdownIt

    lines = text.split("\n")
    parser = MarkdownIt("commonmark", {"inline_definitions": True})
    tokens = parser.enable("table").disable("inline").parse(text)
    for index, token in enumerate(tokens):
        is_item = token.type == "list_item_open" and token.level == 1
        if not token.map or not (is_item or (token.level == 0 and token.tag not in ("ul", "ol"))):
            continue
        start, end = token.map
        line_number = start + 1
        body = "\n".join(lines[start:end]).rstrip()
        if token.type == "heading_open":
            yield Block("heading", line_number, tokens[index + 1].content, int(token.tag[1]))
        elif token.type == "hr":
            yield Block("separator", line_number, "")
        elif token.tag == "code":
            yield Block("code", line_number, body)
        elif is_item:
            item = Block(
                "item", line_number, _strip_list_marker(body), 0, token.info + token.markup
            )
            yield from _classify_block(item, is_index)
        else:
            if token.type == "html_block" and body.lstrip().startswith("<!--"):
                is_own_output = _OWN_OUTPUT_MARKER in body
                reason = SKIP_REASON_OWN_OUTPUT if is_own_output else SKIP_REASON_COMMENT
                yield Block("skipped", line_number, reason)
                body = body.partition("-->")[2].strip()
            yield from _classify_block(Block("text", line_number, body), is_index)


def _classify_block(block: Block, is_index: bool) -> Iterator[Block]:
    """Yield `block`, a skipped block in its place, or nothing if it is blank."""
    if _REFERENCE_ONLY.fullmatch(block.text) or (is_index and _INDEX_ENTRY.match(block.text)):
        yield Block("skipped", block.line_number, "it only refers to another file or section")
    elif block.text.strip("-*_ \n"):
        yield block


def _strip_list_marker(item: str) -> str:
    """Return `item` without its marker, with continuation lines dedented unless they are a list."""
    first_line, _, continuation = item.partition("\n")
    indent = "  " if _LIST_MARKER.match(continuation) else ""
    continuation = textwrap.indent(textwrap.dedent(continuation), indent)
    return f"{_LIST_MARKER.sub('', first_line, count=1)}\n{continuation}".strip()


def join_blocks(blocks: list[Block]) -> str:
    """Return `blocks` as one text, in which a heading is a label."""
    parts = []
    for block in blocks:
        if block.kind == "heading":
            parts.append(f"{block.text.rstrip(':')}:")
        else:
            parts.append(f"{block.marker} {block.text}" if block.marker else block.text)
    return "\n".join(parts)
