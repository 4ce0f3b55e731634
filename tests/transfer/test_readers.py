"""Each source format is converted to the arguments of `remember`, in any supported encoding."""

import json
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from salience.errors import InvalidInput
from salience.transfer.formats.reader import read_sources
from salience.transfer.formats.source import SourceRecord

FIXTURES = Path(__file__).parents[1] / "fixtures" / "formats"
CSV_TEXT = "content,importance,pinned,date\nZoë’s café,0.5,true,2026-03-04\nB,1,false,2026-03-25\n"


def make_date(month, day):
    return date(2026, month, day)


def read_records(source, **options):
    return [record for file in read_sources(source, **options) for record in file.records]


def read_fields(source, **options):
    source = source.encode() if isinstance(source, str) else source
    return [record.fields for record in read_records(source, **options)]


def read_contents(source, **options):
    return [row["content"] for row in read_fields(source, **options)]


def test_csv_and_jsonl_yield_same_fields():
    rows = read_fields(FIXTURES / "notes.csv")
    assert rows == read_fields(FIXTURES / "notes.jsonl")
    assert rows[0] == {
        "content": "Internal APIs use tRPC",
        "type": "decision",
        "importance": 0.9,
        "pinned": True,
        "created_at": make_date(3, 4),
        "author": "Zoë",
        "tags": {"area": "api"},
        "metadata": {"ticket": "T-1"},
    }


@pytest.mark.parametrize("file_name", ["notes.csv", "notes.jsonl", "mem0.json", "agent-notes.md"])
def test_format_is_detected_without_file_name(file_name):
    assert read_contents((FIXTURES / file_name).read_bytes()) == read_contents(FIXTURES / file_name)


@pytest.mark.parametrize(
    "source",
    [
        *(CSV_TEXT.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "cp1252")),
        CSV_TEXT.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        CSV_TEXT.replace("\n", "\r"),
        "sep=;\n" + CSV_TEXT.replace(",", ";").replace("0.5", "0,5"),
        "Notes,,,\nExported:,today\n\n" + CSV_TEXT.replace("\nB", "\n,,,\n\nB"),
        CSV_TEXT.replace("content", " Text ").replace("date", "Created At"),
        CSV_TEXT.replace("true", "YES").replace("0.5", "50%"),
        CSV_TEXT.replace("2026-03-04", "04/03/2026").replace("2026-03-25", "25/03/2026"),
        CSV_TEXT.replace("2026-03-04", "3/4/26").replace("2026-03-25", "3/25/26"),
        f"```csv\n{CSV_TEXT}```\n",
    ],
)
def test_csv_variants_yield_same_fields(source):
    assert read_fields(source) == [
        {"content": "Zoë’s café", "importance": 0.5, "pinned": True, "created_at": make_date(3, 4)},
        {"content": "B", "importance": 1, "pinned": False, "created_at": make_date(3, 25)},
    ]


@pytest.mark.parametrize(
    "date_value",
    [
        "Mar 4, 2026 12:00 AM",
        *("2026-03-04T01:00+01:00", "2026-03-03 19:00 EST", "2026-03-04 00:00:00 UTC"),
        *("Wed Mar 04 2026 01:00:00 GMT+0100 (CET)", 1772582400, 1772582400000),
    ],
)
def test_date_formats_parse_to_same_datetime(date_value):
    rows = read_fields(json.dumps({"text": "a", "timestamp": date_value}))
    assert rows[0]["created_at"] == datetime(2026, 3, 4, tzinfo=UTC)


@pytest.mark.parametrize("value", ["2026/03/04", "20260304", "4 March 2026", "4-Mar-26", 46085])
def test_date_without_time_parses_to_date(value):
    [row] = read_fields(json.dumps({"text": "a", "timestamp": value}))
    assert row["created_at"] == make_date(3, 4)


def test_ambiguous_date_requires_date_order():
    csv_text = "content,date\na,2026-01-01\nb,03/04/2026\n"
    with pytest.raises(InvalidInput, match=r"line 3: date '03/04/2026'.*--date-order dmy\|mdy"):
        read_fields(csv_text)
    with pytest.raises(InvalidInput, match="line 3"):
        read_fields(csv_text + "c,25/03/2026\nd,03/25/2026\n")
    assert read_fields(csv_text, date_order="dmy")[1]["created_at"] == make_date(4, 3)
    assert read_fields(csv_text, date_order="mdy")[1]["created_at"] == make_date(3, 4)
    with pytest.raises(InvalidInput, match=r"line 4.*not in mdy order"):
        read_fields(csv_text + "c,25/03/2026\n", date_order="mdy")


@pytest.mark.parametrize(
    ("format", "text", "message"),
    [
        ("jsonl", '{"content": "a"}\n\n{"content": \n', "line 3 is not valid JSON"),
        ("json", '[{"content": "a"}, 3]', "record 2 .* is not a memory"),
        ("json", "[" * 100_000, "nested too deeply"),
        ("json", '{"title": "a"}', "no content field"),
        ("json", '{"content": ["a"]}', "is not text"),
        ("json", '{"content": "a", "importance": NaN}', "not a number from 0 to 1"),
        ("json", '{"content": "a", "vector": ["b"]}', "not a list of numbers"),
        ("json", '{"content": "a", "date": "March 4"}', "not a date"),
        ("json", '{"content": "a", "date": "4 March 2026 9:00 IST"}', "not a date"),
        ("mcp", '{"entityType": "service"}', "needs name"),
        ("csv", "a,b\n1,note\n", "no header"),
        ("csv", "Internal APIs use tRPC,note\n", "no header"),
        ("csv", 'content,type\n"a\nb",note\n"c,note\n', "line 4 has a misplaced or unclosed quote"),
        ("csv", "content,type\na, b,note\n", "line 2 has 3 cells"),
        ("csv", "content,pinned\na,maybe\n", "line 2: pinned 'maybe'"),
        ("csv", "content,hours\na,1\nTotal,1\n", "line 3 looks like a row of totals"),
        (None, "PK\3\4" + "\0\1\2" * 50, "not a text file"),
        ("xml", "", "Unknown format"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_input_error_names_cause(format, text, message):
    with pytest.raises(InvalidInput, match=message):
        read_fields(text, format=format)


def test_missing_file_error_names_path(tmp_path):
    with pytest.raises(InvalidInput, match=r"Cannot read .*missing\.csv"):
        read_records(tmp_path / "missing.csv")


def test_data_row_resembling_header_is_read_as_data():
    assert read_contents("text,a,b\nx,y,z\nhello,note,user\n") == ["x", "hello"]


def test_single_column_csv_keeps_commas_and_long_cells():
    long_cell = "x" * 200_000
    assert read_contents(f'Memory\na, b\n"c, d"\n{long_cell}\n') == ["a, b", "c, d", long_cell]


def test_unmapped_columns_are_kept_in_metadata():
    row = {"text": "b", "content": "a", "id": 7, "role": "tool", "metadata": {"id": 1}}
    metadata = {"id": 1, "imported_id": 7, "role": "tool", "text": "b"}
    assert read_fields(json.dumps(row)) == [{"content": "a", "metadata": metadata}]
    assert read_fields("content,x,x,\na,1,2,3\n")[0]["metadata"] == {
        "x": "1",
        "x 3": "2",
        "column 4": "3",
    }


def test_export_record_is_native_and_listing_row_is_not():
    common_fields = {"id": "k3x9q2mf", "content": "a", "createdAt": "2026-03-04T00:00:00Z"}
    export_record = {**common_fields, "events": []}
    assert read_records(json.dumps(export_record).encode()) == [
        SourceRecord("standard input, line 1", export_record, native=True)
    ]
    listing_row = {
        **common_fields,
        "status": "active",
        "qualityScore": 60,
        "metadata": {"retrieveCount": 2},
    }
    assert read_fields(json.dumps([listing_row])) == [
        {"content": "a", "created_at": datetime(2026, 3, 4, tzinfo=UTC)}
    ]


def test_mem0_export_maps_to_fields():
    first, second = read_fields(FIXTURES / "mem0.json")
    assert first["created_at"] == datetime(2026, 3, 4, 17, 30, tzinfo=UTC)
    assert second == {
        "content": "Drinks café au lait",
        "author": "u2",
        "agent": "barista",
        "created_at": datetime(2026, 3, 25, 10, tzinfo=UTC),
        "expires_at": date(2030, 1, 31),
        "metadata": {"topic": "food", "id": "2", "run_id": "r7"},
    }


def test_mcp_memory_graph_yields_observations_and_relations():
    assert read_contents(FIXTURES / "mcp-memory.jsonl") == [
        "api (service): Uses Postgres",
        "api (service): Runs in Zürich",
        "web (service)",
        "web depends on api",
    ]


def test_markdown_keeps_headings_and_code_and_skips_managed_block():
    records = list(read_records(FIXTURES / "agent-notes.md"))
    assert [record.fields["content"] for record in records] == [
        "The café service takes orders.",
        "Testing: Run the quick suite first\n  - It takes a minute",
        "Testing: Use real databases",
        "Testing: Reset the database like this:\n\n```sh\n# not a heading\n\n- not a bullet\n```",
        "Testing > Fixtures > Never: share state between tests",
    ]
    assert records[-1].location.endswith("agent-notes.md, line 29")


def test_markdown_with_no_break_spaces_is_parsed():
    assert read_contents("##\xa0Style\n-\xa0Use\xa0tabs \n") == ["Style: Use tabs"]


def test_claude_code_memory_directory_yields_notes_with_front_matter():
    list_item, note = sorted(read_fields(FIXTURES / "memory"), key=len)
    assert list_item["content"] == "Memory: The staging host sleeps at night"
    assert note["content"].startswith(
        "No mocks: Tests: use a real database\n\nDo not mock the database.\n\n**Why:**"
    )
    assert note["created_at"] == datetime(2026, 3, 4, 9, 30, tzinfo=UTC)
    assert note["metadata"]["type"] == "feedback"
    assert note["metadata"]["description"] == "Tests: use a real database"
