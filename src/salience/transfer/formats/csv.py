"""Read CSV and TSV as spreadsheets save them, and write CSV that is safe to open in one."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, TextIO

from salience.errors import InvalidInput
from salience.transfer.formats.field_mapping import get_field_name
from salience.transfer.formats.parsing import parse_table
from salience.transfer.formats.source import Row, Source

# The selection and order of these JSON keys are part of the file format.
COLUMNS = (
    *("id", "content", "type", "role", "status", "module", "files", "tags", "metadata"),
    *("importance", "key", "session", "author", "agent", "shared", "pinned"),
    *("createdAt", "updatedAt", "expiresAt", "accessCount", "retrieveCount"),
)
_COLUMNS_BY_LOWERCASE = {column.lower(): column for column in COLUMNS}
MAX_HEADER_SEARCH_CHARS = 100_000
_MAX_HEADER_SEARCH_LINES = 30
_NO_DELIMITER = "\x1f"  # in a single-column table, commas are part of the text
# A spreadsheet evaluates a cell with this prefix as a formula, unless an apostrophe precedes it.
_FORMULA_PREFIX = r"[\s'=+\-@＝＋－＠]"
# Characters that a terminal interprets are written as escapes such as "\u001b". Unlike escaping for
# display, this must be reversible, so a backslash that would parse as an escape is escaped too.
_UNSAFE_CHARACTER = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]|\\(?=u[0-9a-f]{4})"


@dataclass(frozen=True, slots=True)
class _Header:
    line_index: int
    delimiter: str
    field_count: int  # distinct memory fields that it names
    cell_count: int  # non-blank cells


def has_header(text: str) -> bool:
    """Return whether `text`, whose format is unknown, starts with a header of memory fields."""
    header = _find_header(text)
    if header is None:
        return False
    starts_with_header = header.line_index == 0 and text.lstrip('"')[:1].isalpha()
    return header.field_count > 1 or starts_with_header


def read_csv_rows(stream: TextIO, source: Source) -> Iterator[Row]:
    """Yield the non-blank rows below the header in `stream`, the text of `source`."""
    name = source.name
    text = stream.read(MAX_HEADER_SEARCH_CHARS)
    stream.seek(0)
    if not text.strip():
        return
    header = _find_header(text)
    if header is None:
        raise InvalidInput(
            f"{name} has no header row with a content column. Add a first row of column names, "
            "one of which is content, text or memory."
        )
    columns, rows = parse_table(
        stream, name, header_index=header.line_index, delimiter=header.delimiter
    )
    is_own_export = {"accesscount", "retrievecount"} <= {column.lower() for column in columns}
    if is_own_export:
        columns = [_COLUMNS_BY_LOWERCASE.get(column.lower(), column) for column in columns]
    columns = _deduplicate_columns(columns)
    for location, cells in rows:
        values = [_unescape_cell(cell) if is_own_export else cell.strip() for cell in cells]
        if not is_own_export and values[0].lower().rstrip(":") in ("total", "grand total", "sum"):
            raise InvalidInput(f"{location} looks like a row of totals, not a memory. Remove it.")
        pairs = zip_longest(columns, values, fillvalue="")
        yield Row(location, {column: value for column, value in pairs if column})


def write_csv(memories: Iterable[Mapping[str, Any]], output: TextIO) -> int:
    """Write `memories`, given as JSON objects, to `output` as CSV, and return their count."""
    # Every cell is quoted, so that a semicolon in the text cannot be read as a delimiter.
    writer = csv.writer(output, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(COLUMNS)
    row_count = 0
    for memory in memories:
        writer.writerow([_escape_cell(memory.get(column)) for column in COLUMNS])
        row_count += 1
    return row_count


def _find_header(text: str) -> _Header | None:
    """Return the first line that names a content column, unless it is a title above a wider one."""
    best = None
    lines = text.split("\n")[:_MAX_HEADER_SEARCH_LINES]
    for line_index, line in enumerate(lines):
        candidates = (
            _parse_header(line_index, line, delimiter) for delimiter in (_NO_DELIMITER, *",;\t|")
        )
        header = max(
            filter(None, candidates),
            key=lambda candidate: (candidate.field_count, candidate.cell_count),
            default=None,
        )
        if header and (
            best is None
            or (header.field_count > best.field_count and header.cell_count > best.cell_count)
        ):
            best = header
    if best and best.cell_count > 1:
        # Full-width rows above it mean that it is a data row whose values resemble column names.
        full_row_count = sum(
            len(_parse_nonblank_cells(line, best.delimiter)) >= best.cell_count
            for line in lines[: best.line_index]
        )
        if full_row_count > (1 if best.field_count > 1 else 0):
            return None
    return best


def _parse_header(line_index: int, line: str, delimiter: str) -> _Header | None:
    cells = _parse_nonblank_cells(line, delimiter)
    fields = {get_field_name(cell) for cell in cells} - {None}
    # In a row that contains a sentence, "note" is a memory type rather than a column name.
    is_data_row = "note" in cells and any(len(cell.split()) > 3 for cell in cells)
    if "content" not in fields or is_data_row:
        return None
    return _Header(line_index, delimiter, len(fields), len(cells))


def _parse_nonblank_cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell for cell in cells if cell.strip()]


def _deduplicate_columns(columns: list[str]) -> list[str]:
    """Give each unnamed or repeated column a unique name, so that its values are kept."""
    occurrences = Counter[str]()
    unique_names = []
    for number, column in enumerate(columns, 1):
        occurrences[column] += 1
        is_usable = column and occurrences[column] == 1
        unique_names.append(column if is_usable else f"{column or 'column'} {number}")
    return unique_names


def _escape_cell(value: Any) -> str:
    if value in (None, [], (), {}):
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = re.sub(_UNSAFE_CHARACTER, lambda match: f"\\u{ord(match[0]):04x}", text)
    return f"'{text}" if re.match(_FORMULA_PREFIX, text) else text


def _unescape_cell(cell: str) -> str:
    text = cell[1:] if re.match(f"'{_FORMULA_PREFIX}", cell) else cell
    return re.sub(r"\\u([0-9a-f]{4})", lambda match: chr(int(match[1], 16)), text)
