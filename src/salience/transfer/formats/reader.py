"""Read records from a file, a directory or bytes: decode, detect the format and map the fields."""

import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from salience.errors import InvalidInput
from salience.transfer.formats.csv import MAX_HEADER_SEARCH_CHARS, has_header, read_csv_rows
from salience.transfer.formats.dates import DateParser
from salience.transfer.formats.field_mapping import (
    get_date_values,
    get_title,
    is_inactive_listing_row,
    is_native_record,
    map_fields,
)
from salience.transfer.formats.json import read_json_rows
from salience.transfer.formats.markdown import read_markdown_rows
from salience.transfer.formats.parsing import read_bytes
from salience.transfer.formats.source import Row, Source, SourceRecord
from salience.utils.text_files import open_text, translate_read_errors

_RowReader = Callable[[TextIO, Source], Iterator[Row]]

_READERS: dict[str, _RowReader] = {
    "jsonl": read_json_rows,
    "json": read_json_rows,
    "mem0": read_json_rows,
    "mcp": read_json_rows,
    "csv": read_csv_rows,
    "tsv": read_csv_rows,
    "markdown": read_markdown_rows,
}
_MARKDOWN_SUFFIXES = ("md", "mdc", "mdx", "markdown")
_FORMATS_BY_SUFFIX = {"ndjson": "jsonl", **dict.fromkeys(_MARKDOWN_SUFFIXES, "markdown")}
# Data copied from a chat often includes the enclosing code fence.
_FENCED_DATA = re.compile(r"(?s)(\s*+)```(?:jsonl?|[ct]sv)?(\n(?:[^`]++|`(?!``))*+)```\s*+")
_STDIN_NAME = "standard input"
_SKIP_REASON_INACTIVE = "it was reversed or superseded, and this format carries no history"

FORMATS = tuple(_READERS)
DATE_ORDERS = ("dmy", "mdy")


def read_sources(
    source: Path | bytes,
    *,
    format: str | None = None,
    date_order: str | None = None,
    track: bool = True,
) -> list[Source]:
    """Return a `Source` for each file in `source`: a file, a directory or a file's bytes.

    `format` is one of `FORMATS` and `date_order` one of `DATE_ORDERS`. Each is detected if None.
    With `track`, a regular file's source has a `path`. Files are read, and errors raised, during
    iteration of `records`, so exhaust them before committing any record.
    """
    if format is not None and format not in FORMATS:
        raise InvalidInput(f"Unknown format {format!r}. Use one of: {', '.join(FORMATS)}.")
    if date_order is not None and date_order not in DATE_ORDERS:
        raise InvalidInput(f"Unknown date order {date_order!r}. Use dmy or mdy.")

    def create_source(data: Path | bytes, name: str) -> Source:
        path = Path(os.path.realpath(data)) if track and isinstance(data, Path) else None
        result = Source(name, path)
        result.records = _read_records(data, result, format, date_order)
        return result

    if isinstance(source, bytes):
        return [create_source(source, _STDIN_NAME)]
    if os.path.isfile(source):  # noqa: PTH113 - Path.is_file raises if permission is denied
        return [create_source(source, str(source))]
    if not os.path.isdir(source):  # noqa: PTH112
        return [create_source(read_bytes(source), str(source))]  # a pipe can be read only once
    directory = Source(str(source))
    paths = sorted(_find_markdown_files(source, directory.skipped))
    if not paths:
        raise InvalidInput(
            f"The directory {source} contains no .md or .mdc files. "
            "Pass the path of a file in it instead."
        )
    return [*(create_source(path, str(path)) for path in paths), directory]


def _find_markdown_files(directory: Path, skipped: list[tuple[str, str]]) -> Iterator[Path]:
    """Yield the Markdown files below `directory`, and add what is passed over to `skipped`."""
    with translate_read_errors(directory):
        paths = sorted(directory.iterdir())
    # A repository's subdirectories have its manual and its dependencies, rather than notes.
    is_repository = directory / ".git" in paths
    for path in paths:
        if path.is_file() and path.suffix[1:].lower() in _MARKDOWN_SUFFIXES:
            yield path
        elif not path.is_dir():
            skipped.append((str(path), "it is not a Markdown file"))
        elif is_repository or path.is_symlink() or path.name.startswith((".", "node_modules")):
            skipped.append((str(path), "this directory is imported only if it is named"))
        else:
            yield from _find_markdown_files(path, skipped)


def _read_records(
    data: Path | bytes, source: Source, format: str | None, date_order: str | None
) -> Iterator[SourceRecord]:
    def iter_all_dates() -> Iterator[object]:
        with _open_rows(data, Source(source.name), format) as all_rows:
            yield from (value for row in all_rows for value in get_date_values(row.values))

    date_parser = DateParser(date_order, iter_all_dates)
    with _open_rows(data, source, format) as rows:
        for location, values, retirement, external_id in rows:
            if is_native_record(values):
                yield SourceRecord(location, values, native=True)
            elif is_inactive_listing_row(values):  # without its events, it would become active
                source.skipped.append((location, _SKIP_REASON_INACTIVE))
            else:
                fields = map_fields(values, location, date_parser)
                title = get_title(values, fields)
                yield SourceRecord(location, fields, False, title, retirement, external_id)


@contextmanager
def _open_rows(data: Path | bytes, source: Source, format: str | None) -> Iterator[Iterator[Row]]:
    suffix = Path(source.name).suffix[1:].lower()
    reader = _READERS.get(format or _FORMATS_BY_SUFFIX.get(suffix, suffix))
    with open_text(data, source.name) as stream:
        head = stream.read(MAX_HEADER_SEARCH_CHARS)
        is_fenced = reader is not read_markdown_rows and head.lstrip().startswith("```")
        if is_fenced and (match := _FENCED_DATA.fullmatch(head + stream.read())):
            text = "".join(match.groups())
            head = text[:MAX_HEADER_SEARCH_CHARS]
            stream = io.StringIO(text)
        stream.seek(0)
        yield (reader or _detect_reader(head, source.name, suffix))(stream, source)


def _detect_reader(text: str, name: str, suffix: str) -> _RowReader:
    if re.match(r'\s*(?:\{|\[\s*[]["{])', text):
        return read_json_rows
    if has_header(text):
        return read_csv_rows
    if suffix in ("", "txt"):
        return read_markdown_rows
    raise InvalidInput(
        f"Cannot detect the format of {name}. Pass --format jsonl, json, csv or markdown."
    )
