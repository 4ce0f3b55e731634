"""Split a Markdown document into notes, each of which is intelligible without the rest."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from salience.transfer.formats.markdown_blocks import SKIP_REASON_COMMENT, Block, join_blocks
from salience.transfer.formats.source import Source

_MAX_CONTEXT_CHARS = 200  # a heading or list introduction is repeated in every memory below it
_BLOCK_STARTS = ("```", "~~~", "|", ">", "    ")
# A title of only these words says what kind of file it is, which is of no use in each memory.
_GENERIC_TITLE = re.compile(
    r"(?i)(?:(?:\S+\.mdc?|agents?|ai|claude|code|coding|copilot|cursor|for|guide(?:line)?s?"
    r"|instructions|memory|notes|project|repo(?:sitory)?|rules)\b\W*+)++"
)
_BOLD_LABEL = re.compile(r"(\*\*|__)[^*_\n]+\1")


class Note(NamedTuple):
    line_number: int
    content: str


def split_title(blocks: Sequence[Block], fallback: str) -> tuple[str, Sequence[Block]]:
    """Return the title of the document `blocks`, or else `fallback`, and the other blocks."""
    visible = [block for block in blocks if block.kind != "skipped"]
    levels = [block.level for block in visible]
    if levels.count(1) != 1 or levels[0] != 1 or len(blocks) == 1:
        return fallback, blocks
    heading = visible[0]
    is_generic = _GENERIC_TITLE.fullmatch(heading.text)
    # A generic h1 directly above notes is their only heading, so it is kept.
    if is_generic and (fallback or 2 in levels or heading.text.lower().endswith(".md")):
        return fallback, [block for block in blocks if block is not heading]
    return "", blocks


def extract_notes(blocks: Sequence[Block], title: str, source: Source) -> Iterator[Note]:
    """Yield a note for each statement in `blocks`, prefixed with `title` and its headings.

    What is not a statement is reported to `source`.
    """
    headings = {0: title}
    list_intro = ""
    index = 0
    while index < len(blocks):
        block = blocks[index]
        following = blocks[index + 1] if index + 1 < len(blocks) else None
        end = index + 1
        if block.kind != "item":
            list_intro = ""
        if block.kind == "skipped":
            source.skip_line(block.line_number, block.text)
        elif block.kind == "heading":
            headings = {level: text for level, text in headings.items() if level < block.level}
            is_empty = _is_empty_section(blocks, index)
            if is_empty and _is_single_word(block.text):
                source.skip_line(block.line_number, "it is the heading of an empty section")
            elif is_empty or len(block.text) > _MAX_CONTEXT_CHARS:
                yield _create_note(block, [*headings.values()], block.text)
            headings[block.level] = block.text.rstrip(":")
        elif _is_list_intro(block) and following and following.kind == "item":
            list_intro = _to_label(block.text)
        else:
            end = _find_statement_end(blocks, index)
            text = "\n\n".join([block.text, *(join_blocks([b]) for b in blocks[index + 1 : end])])
            yield _create_note(block, [*headings.values(), list_intro], text)
        index = end


def _is_empty_section(blocks: Sequence[Block], start: int) -> bool:
    """Return whether the heading at `start` has no subsection, and no body other than comments."""
    for index in range(start + 1, len(blocks)):
        if blocks[index].text != SKIP_REASON_COMMENT:
            return 0 < blocks[index].level <= blocks[start].level
    return True


def _create_note(block: Block, labels: Sequence[str], text: str) -> Note:
    context = " > ".join(label[:_MAX_CONTEXT_CHARS] for label in dict.fromkeys(labels) if label)
    separator = "\n" if text.startswith(_BLOCK_STARTS) else " "
    return Note(block.line_number, f"{context}:{separator}{text}" if context else text)


def _find_statement_end(blocks: Sequence[Block], start: int) -> int:
    """Return the index after the block at `start`, its code examples and what it introduces."""
    end = start + 1
    while end < len(blocks):
        block = blocks[end]
        is_introduced = _is_intro(blocks[end - 1]) and block.kind == "text"
        is_in_list = (
            block.kind == "item" and _is_intro(blocks[start]) and blocks[end - 1].kind != "code"
        )
        if not (block.kind == "code" or is_introduced or is_in_list):
            break
        end += 1
    return end


def _is_intro(block: Block) -> bool:
    """Return whether `block`, like "Never:", determines the meaning of what follows it."""
    is_label = block.text.rstrip("*_").endswith((":", "：")) or _BOLD_LABEL.fullmatch(block.text)
    return block.kind == "text" and bool(is_label)


def _is_list_intro(block: Block) -> bool:
    return _is_intro(block) and len(block.text) <= _MAX_CONTEXT_CHARS


def _to_label(intro: str) -> str:
    """Return `intro` without its colon, and without emphasis that spans all of it."""
    text = intro.rstrip(":：")
    return text[2:-2].rstrip(":：") if _BOLD_LABEL.fullmatch(text) else text


def _is_single_word(text: str) -> bool:
    # Without spaces, as in Chinese, more than a few characters are more than a word.
    return " " not in text and (text.isascii() or len(text) <= 4)
