"""Parsing JSON values and CSV rows, independently of what the rows describe.

Every error is an InvalidInput that names the file and, if there is one, the line.
"""

import csv
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from salience.errors import InvalidInput
from salience.utils.text_files import open_text, translate_read_errors
from salience.utils.validation import MAX_CONTENT_BYTES

_VALUE_START = re.compile(r"[^\s\ufeff]")  # files joined with `cat` contain byte-order marks
_BLOCK_SIZE = 1 << 20
_MAX_TOKEN_CHARS = 16  # a truncated literal or escape fails at most this far from the buffer's end
_MAX_CELL_CHARS = 16 * MAX_CONTENT_BYTES

TableRow = tuple[str, list[str]]
"""A row's location, such as "notes.csv, line 3", and its cells."""


def read_text(path: Path) -> str:
    """Return the contents of `path`, decoded by `open_text`."""
    with open_text(read_bytes(path), str(path)) as stream:
        return stream.read()


def read_bytes(path: Path) -> bytes:
    """Return the contents of `path`, or raise InvalidInput if it cannot be read."""
    with translate_read_errors(path):
        return path.read_bytes()


class JsonScanner:
    """Reads the JSON values in `stream` one at a time: a document, or JSON Lines.

    A syntax error's message starts with `name` and ends with `remedy`.
    """

    def __init__(self, stream: TextIO, name: str, remedy: str = "Correct the syntax.") -> None:
        self.line_number = 1
        """The line of the character that `peek` last returned."""
        self._stream = stream
        self._name = name
        self._remedy = remedy
        self._decode = json.JSONDecoder().raw_decode
        self._buffer = ""
        self._position = 0

    def peek(self) -> str:
        """Skip white space, and return the next character, or "" at the end of the stream."""
        while not (match := _VALUE_START.search(self._buffer, self._position)):
            self._advance(len(self._buffer))
            if not self._extend_buffer():
                return ""
        self._advance(match.start())
        return match[0]

    def read_value(self) -> Any:
        """Return the next value."""
        self.peek()
        while True:
            try:
                value, end = self._decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                is_near_end = error.pos >= len(self._buffer) - _MAX_TOKEN_CHARS
                is_truncated = is_near_end or error.msg.startswith("Unterminated string")
                if not (is_truncated and self._extend_buffer()):
                    raise self._create_syntax_error(error.msg, error.pos) from None
            except ValueError, RecursionError:
                raise InvalidInput(
                    f"{self._name}, line {self.line_number} is nested too deeply or contains a "
                    "number with too many digits. Simplify the value."
                ) from None
            else:
                self._advance(end)
                return value

    def iter_array_items(self) -> Iterator[Any]:
        """Yield the items of the array that starts at the next character."""
        self._read_delimiter("[")
        if self.peek() == "]":
            self._read_delimiter("]")
            return
        yield self.read_value()
        while self._read_delimiter(",]") == ",":
            yield self.read_value()

    def _read_delimiter(self, expected: str) -> str:
        character = self.peek()
        if not character or character not in expected:
            raise self._create_syntax_error(f"Expecting {' or '.join(expected)}", self._position)
        self._position += 1
        return character

    def _advance(self, position: int) -> None:
        self.line_number += self._buffer.count("\n", self._position, position)
        self._position = position

    def _extend_buffer(self) -> bool:
        """At least double the unread text, and return False at the end of the stream."""
        text = self._stream.read(max(len(self._buffer) - self._position, _BLOCK_SIZE))
        if text:
            self._buffer = self._buffer[self._position :] + text
            self._position = 0
        return bool(text)

    def _create_syntax_error(self, message: str, position: int) -> InvalidInput:
        error_line = self.line_number + self._buffer.count("\n", self._position, position)
        column = position - self._buffer.rfind("\n", 0, position)
        return InvalidInput(
            f"{self._name}, line {self.line_number} is not valid JSON "
            f"({message}: line {error_line}, column {column}). {self._remedy}"
        )


def parse_table(
    stream: TextIO, name: str, *, header_index: int, delimiter: str
) -> tuple[list[str], Iterator[TableRow]]:
    """Return the stripped header cells of the table in `stream`, and an iterator over its rows.

    `header_index` is the number of lines above the header, `delimiter` separates cells, and `name`
    starts each location. Data cells are not stripped. Blank rows and repeats of the header are
    skipped, and a row with a value beyond the last column is an error.
    """
    rows = _parse_rows(stream, name, header_index, delimiter)
    _, header_cells = next(rows)
    header = [cell.strip() for cell in header_cells]

    def iter_data_rows() -> Iterator[TableRow]:
        for location, cells in rows:
            stripped_cells = [cell.strip() for cell in cells]
            if any(stripped_cells[len(header) :]):
                raise InvalidInput(
                    f"{location} has {len(cells)} cells, but the header has {len(header)}. "
                    f"Quote any cell that contains {delimiter!r}."
                )
            if any(stripped_cells) and stripped_cells != header:
                yield location, cells

    return header, iter_data_rows()


def _parse_rows(stream: TextIO, name: str, header_index: int, delimiter: str) -> Iterator[TableRow]:
    # The csv module's limit of 128 KiB a cell is below Salience's, and cannot be set per reader.
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARS))
    body = islice(stream, header_index, None)
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = header_index + 1
    try:
        for cells in reader:
            yield f"{name}, line {line_number}", cells
            line_number = header_index + reader.line_num + 1
    except csv.Error as error:
        raise InvalidInput(
            f"{name}, line {line_number} has a misplaced or unclosed quote ({error}). "
            'Quote the whole cell, and write a quote inside it as "".'
        ) from None
