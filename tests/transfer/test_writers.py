"""Exported content is never interpreted as a formula or as markup, and CSV round-trips."""

import csv
import io
import re
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from salience.errors import InvalidInput
from salience.transfer.formats.csv import write_csv
from salience.transfer.formats.markdown import write_markdown
from salience.transfer.formats.reader import read_sources

MEMORY = {
    "id": "k3x9q2mf",
    "content": "Use tRPC",
    "type": "decision",
    "status": "active",
    "files": ["a, b.py"],
    "tags": {"area": "api"},
    "metadata": {"votes": [1, 2]},
    "importance": 0.0,
    "author": "@ann",
    "pinned": False,
    "createdAt": "2026-03-04T00:00:00Z",
    "accessCount": 3,
}
SPECIAL_STRINGS = [
    *"=+-@'\",;\t\r\n \\`#\x1b\x00\x9b\u202eé中a",
    "\\u001b",
    "```",
    "\n## x",
    "<b>",
    "~~~",
]
texts = st.lists(st.sampled_from(SPECIAL_STRINGS)).map("".join).filter(str.strip)
deterministic = settings(derandomize=True, deadline=None)


def write_to_string(write, *memories):
    output = io.StringIO()
    assert write(iter(memories), output) == len(memories)
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", output.getvalue())
    return output.getvalue()


@deterministic
@given(texts)
def test_csv_export_escapes_formulas_and_round_trips(text):
    csv_text = write_to_string(write_csv, {**MEMORY, "content": text, "tags": {"area": text}})
    for row in csv.reader(io.StringIO(csv_text)):
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in row)
    [record] = read_sources(csv_text.encode())[0].records
    assert record.fields == {
        **{name: MEMORY[name] for name in ("type", "files", "metadata", "importance", "author")},
        "content": text,
        "tags": {"area": text},
        "pinned": False,
        "created_at": datetime(2026, 3, 4, tzinfo=UTC),
    }


def test_csv_import_skips_reversed_memory():
    csv_text = write_to_string(
        write_csv, {**MEMORY, "content": "Use REST", "status": "reversed"}, MEMORY
    )
    [source] = read_sources(csv_text.encode())
    records = list(source.records)
    skipped_locations = [location for location, _ in source.skipped]
    assert [record.fields["content"] for record in records] == ["Use tRPC"]
    assert skipped_locations == ["standard input, line 2"]


@deterministic
@given(texts)
def test_markdown_export_structure_is_independent_of_content(text):
    markdown = write_to_string(
        write_markdown, {**MEMORY, "content": text, "tags": {text: text}}, MEMORY
    )
    tokens = MarkdownIt().parse(markdown)
    blocks = [token.tag for token in tokens if token.level == 0 and token.nesting >= 0]
    assert blocks == ["", "h1", "h2", "p", "code", "h2", "p", "code"]
    assert {child.type for token in tokens for child in token.children or ()} == {"text"}
    assert tokens[-1].content == "Use tRPC\n"


def test_markdown_export_is_rejected_on_import():
    with pytest.raises(InvalidInput, match="Markdown export"):
        list(read_sources(write_to_string(write_markdown, MEMORY).encode())[0].records)
