"""Split a decision log, such as a memory bank's decisionLog.md, into whole decisions.

Logs have no common format. An entry may start with a title, a timestamp or a "Decision" label, and
its fields may be headings or list items.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from salience.git.history.adr import find_field, parse_status
from salience.transfer.formats.dates import DATE_PATTERN, find_date, find_period_start
from salience.transfer.formats.decision_record import (
    format_decision,
    get_retirement,
    is_numbered_name,
)
from salience.transfer.formats.markdown_blocks import Block, join_blocks
from salience.transfer.formats.markdown_notes import extract_notes
from salience.transfer.formats.source import Row, Source

_LOG_NAME = re.compile(r"(?i)(?:.*decisions?[ _-]?log\b.*|(?:\S+[ _-]){0,2}decisions(?:\.md)?)")
_FIELD = re.compile(
    r"(?i)\W*(decision|date|status|context|problem|rationale|reason(?:s|ing)?|why|consequences"
    r"|implementation(?: details| notes)?|implications(?:/details)?|impact|details|outcome"
    r"|trade-?offs|(?:alternatives|options)(?: considered)?)[ *_]*(?::|$)"
)
_BOLD_LABEL = re.compile(r"\*\*([^*\n]{1,40})(?::\*\*|\*\*:|：\*\*|\*\*：)")
# Authors leave pipes in code spans unescaped.
_TABLE_CELL = re.compile(r"\|((?:`[^`]*`|\\.|[^|])*+)")
_NUMBERED_TITLE = re.compile(r"(?i)\W*(?:decision|adr|dec|d)[ #-]*\d")
_TIMESTAMP_PREFIX = re.compile(
    rf"[\[(*_ ]*({DATE_PATTERN})(?:[\])*_]+|(?= ?[-–—:|]|\n|$))[-–—:| ]*"
)
_TEMPLATE_LINE = re.compile(
    r"(?m)^ *(?:This file records architectural and impl.*|.* - Log of updates made\.?)$\n?"
)


@dataclass(slots=True)
class _Entry:
    parents: list[Block]
    """The headings above the entry, such as a day or a topic."""
    blocks: list[Block] = field(default_factory=list)
    field_names: set[str] = field(default_factory=set)
    timestamp: str | None = None
    has_body: bool = False

    @property
    def title(self) -> Block | None:
        first = self.blocks[0]
        return first if first.level and not _is_field_heading(first) else None

    @property
    def is_structured(self) -> bool:
        """Whether it has a timestamp or a field, rather than only a title and prose."""
        return bool(self.timestamp or self.field_names)

    def append(self, block: Block) -> None:
        self.blocks.append(block)
        self.timestamp = self.timestamp or _get_timestamp(block)
        self.has_body = self.has_body or block.kind not in ("heading", "skipped")
        if name := _get_field_name(block):
            self.field_names.add(name)


def has_log_name(file_name: str, blocks: Sequence[Block]) -> bool:
    """Return whether `file_name`, or the title in `blocks`, is that of a decision log."""
    names = [file_name, *(block.text for block in blocks[:1] if block.level == 1)]
    return any(map(_LOG_NAME.fullmatch, names)) and not is_numbered_name(file_name)


def has_decision_entries(blocks: Sequence[Block]) -> bool:
    """Return whether several of `blocks` are labelled "Decision"."""
    return sum(_get_field_name(block) == "decision" for block in blocks) > 1


def read_decision_log(
    blocks: Sequence[Block], source: Source, fields: dict[str, Any], *, is_mixed: bool
) -> Iterator[Row]:
    """Yield a row for each entry in `blocks`, with the front matter's `fields`.

    If `is_mixed`, only the entries with a "Decision" label are decisions, and the rest are notes.
    """
    entries = _split_entries(list(_expand_blocks(blocks, source)))
    _add_recurring_fields(entries)
    for entry in entries:
        is_preface = not entry.is_structured and entry.blocks[0].kind == "text"
        is_decision = "decision" in entry.field_names or not (is_mixed or is_preface)
        values = {**fields, "type": "decision" if is_decision else None}
        parent_dates = (find_date(parent.text) for parent in reversed(entry.parents))
        values["date"] = next(filter(None, parent_dates), fields["date"])
        topic = " > ".join(filter(None, (_strip_timestamp(p.text) for p in entry.parents)))
        if is_decision and (entry.is_structured or _NUMBERED_TITLE.match(entry.blocks[0].text)):
            yield from _convert_entry(entry, topic, values, source)
            continue
        for line_number, content in extract_notes(entry.blocks, topic, source):
            yield Row(source.locate(line_number), {**values, "content": content})


def _convert_entry(
    entry: _Entry, topic: str, values: dict[str, Any], source: Source
) -> Iterator[Row]:
    line_number = entry.blocks[0].line_number
    blocks = []
    for block in entry.blocks:
        if block.kind == "skipped":
            source.skip_line(block.line_number, block.text)
        else:
            blocks.append(replace(block, text=_strip_timestamp(block.text)))
    title = blocks.pop(0).text.rstrip(":") if entry.title else ""
    while blocks and _is_field_heading(blocks[-1]):  # an unused section of the template
        blocks.pop()
    if blocks and _is_field_heading(blocks[0]) and _get_field_name(blocks[0]) == "decision":
        blocks.pop(0)
    if blocks and not any(block.marker for block in blocks[1:2]):
        blocks[0] = replace(blocks[0], marker="")
    body = join_blocks([block for block in blocks if block.text])
    if not (title or body):
        source.skip_line(line_number, "it is an empty entry")
        return
    labelled_text = re.sub(r":\**\n(?:[-*] )?", ": ", body)
    status = parse_status(find_field("status", labelled_text))
    label = " > ".join(filter(None, (topic, title)))
    bracketed_date = re.search(rf"\[({DATE_PATTERN})\]", body)
    date_field = find_field("date", labelled_text)
    date = find_date(date_field) or entry.timestamp
    date = date or (bracketed_date[1] if bracketed_date else values["date"])
    date = date or find_period_start(date_field)
    values = {**values, "content": format_decision(label, status, [body]), "date": date}
    yield Row(source.locate(line_number), values, get_retirement(status))


def _expand_blocks(blocks: Sequence[Block], source: Source) -> Iterator[Block]:
    """Yield `blocks` without the title and template text, split where a line starts an entry."""
    for block in blocks:
        if block.kind == "text" and block.text.startswith("|"):
            yield from _expand_table(block)
        elif block.kind in ("text", "item"):
            text = _TEMPLATE_LINE.sub("", block.text)
            if text != block.text:
                source.skip_line(block.line_number, "it is the log's template text")
            first, *appended = re.split(rf"\n(?=\[(?:{DATE_PATTERN})\])", text)
            if first.strip():
                yield replace(block, text=first)
            line_number = block.line_number + first.count("\n") + 1
            for part in appended:
                yield Block("text", line_number, part)
                line_number += part.count("\n") + 1
        elif not (block.level == 1 and _LOG_NAME.fullmatch(block.text)):
            yield block


def _expand_table(table: Block) -> Iterator[Block]:
    """Yield an entry for each row if `table` has a "Decision" column, and otherwise `table`."""
    rows = [
        [cell.strip() for cell in _TABLE_CELL.findall(f"|{line.strip().strip('|')}")]
        for line in table.text.split("\n")
    ]
    columns = [cell.strip("*") for cell in rows[0]]
    if "decision" not in map(str.lower, columns):
        yield table
        return
    for line_number, cells in enumerate(rows[2:], table.line_number + 2):
        cells[len(columns) - 1 :] = [" | ".join(cells[len(columns) - 1 :])]
        pairs = sorted(zip(columns, cells, strict=False), key=lambda p: p[0].lower() != "decision")
        yield Block("separator", line_number, "")
        yield Block(
            "text", line_number, "\n".join(f"{name}: {cell}" for name, cell in pairs if cell)
        )


def _split_entries(blocks: Sequence[Block]) -> list[_Entry]:
    entries: list[_Entry] = []
    parents: list[Block] = []
    entry: _Entry | None = None
    entries_by_timestamp: dict[str | None, _Entry] = {}
    section: Block | None = None  # the heading above the current block
    for index, block in enumerate(blocks):
        following = blocks[index + 1] if index + 1 < len(blocks) else None
        if block.kind == "separator":
            is_complete = entry and (entry.has_body or not entry.title)
            if is_complete and not (following and _is_detail(following)):
                entry = section = None
            continue
        section = block if block.level else section
        # A log with one list of decisions and one of rationales relates them by timestamp.
        timestamp = _get_timestamp(block) if section and _is_detail(section) else None
        owner = entries_by_timestamp.get(timestamp) if timestamp and block.marker else None
        if section and owner and owner is not entry:
            owner.blocks += [section, block]
            continue
        is_detail_text = timestamp and (owner or blocks[index - 1] is section)
        if entry is None or (not is_detail_text and _starts_entry(entry, block, following)):
            if entry and _is_parent(entry, block):
                parents = [*parents, entry.blocks[0]]
            if block.level:
                parents = [parent for parent in parents if parent.level < block.level]
            entry = _Entry(parents)
            entries.append(entry)
        entry.append(block)
        entries_by_timestamp[entry.timestamp] = entry
    parent_lines = {parent.line_number for entry in entries for parent in entry.parents}
    return [e for e in entries if e.has_body or e.blocks[0].line_number not in parent_lines]


def _add_recurring_fields(entries: Sequence[_Entry]) -> None:
    """Count a bold label that several titled `entries` have as a field, in whatever language."""
    titled = [entry for entry in entries if entry.title]
    label_sets = [
        {match[1] for block in entry.blocks if (match := _BOLD_LABEL.match(block.text))}
        for entry in titled
    ]
    counts = Counter(label for labels in label_sets for label in labels)
    for entry, labels in zip(titled, label_sets, strict=True):
        entry.field_names.update(label for label in labels if counts[label] > 1)


def _starts_entry(entry: _Entry, block: Block, following: Block | None) -> bool:
    """Return whether `block`, which precedes `following`, is not a part of `entry`."""
    if block.level and not _is_field_heading(block):
        if entry.title and (block.level <= entry.title.level or not entry.has_body):
            return True
        is_identified = _get_timestamp(block) or _NUMBERED_TITLE.match(block.text)
        has_own_fields = following and _get_field_name(following) in ("decision", "date")
        return bool(is_identified or has_own_fields) or not entry.is_structured
    name = _get_field_name(block)
    if name in ("decision", "date"):
        return name in entry.field_names or not (entry.title or entry.is_structured)
    return _get_timestamp(block) is not None and (entry.has_body or not entry.is_structured)


def _is_parent(entry: _Entry, block: Block) -> bool:
    """Return whether the title of `entry` also applies to the entry that `block` starts."""
    if entry.title is None or entry.field_names:
        return False
    return block.level > entry.title.level if block.level else entry.timestamp is None


def _get_field_name(block: Block) -> str | None:
    match = _FIELD.match(block.text.partition("\n")[0]) if block.kind != "code" else None
    return match[1].lower() if match else None


def _is_field_heading(block: Block) -> bool:
    return bool(block.level and _FIELD.fullmatch(block.text.rstrip("*_")))


def _is_detail(block: Block) -> bool:
    """Return whether `block` is a heading such as "Rationale", which cannot start an entry."""
    return _is_field_heading(block) and _get_field_name(block) not in (
        "decision",
        "date",
        "context",
    )


def _get_timestamp(block: Block) -> str | None:
    """Return the date in a heading, or the one that any other block starts with."""
    if block.level:
        return find_date(block.text)
    match = _TIMESTAMP_PREFIX.match(block.text)
    return match[1] if match else None


def _strip_timestamp(text: str) -> str:
    match = _TIMESTAMP_PREFIX.match(text)
    return text[match.end() :].strip() if match else text
