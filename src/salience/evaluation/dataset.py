"""Reading a file of labelled questions: JSON, JSON Lines, CSV or TSV."""

import io
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from salience.errors import InvalidInput, NotFound
from salience.evaluation.metrics import Question
from salience.models.memory import COMMIT_TAG
from salience.store import Store
from salience.transfer.formats.parsing import JsonScanner, parse_table, read_text
from salience.utils.validation import (
    MAX_NAME_CHARS,
    format_value,
    validate_name,
    validate_query,
    validate_text,
)

_QUERY_FIELDS = ("query", "question")
_EVIDENCE_FIELDS = ("evidence", "expected", "relevant", "ids", "keys", "commits", "shas")
_EXAMPLE_ROW = '{"query": "...", "evidence": ["ID or KEY"]}'
_MAX_HEADER_SCAN_LINES = 30

type _Row = tuple[str, Any]  # the location in the file, and the parsed value


def read_questions(path: str | os.PathLike[str], store: Store) -> list[Question]:
    """Return the questions in the file at `path`.

    Evidence is resolved against `store`, by key, id or full commit hash.
    """
    text = read_text(Path(path))
    text = re.sub(r"(?m)^```\w*$", "", text)  # text copied from a chat may have a code fence
    is_json = text.lstrip().startswith(("{", "[")) or "json" in Path(path).suffix.lower()
    parse_rows = _parse_json_rows if is_json else _parse_table_rows
    questions = []
    for location, row in parse_rows(text, str(path)):
        try:
            questions.append(_parse_question(row, store))
        except InvalidInput as error:
            raise InvalidInput(f"{location}: {error}") from None
    if not questions:
        raise InvalidInput(f"{path} contains no questions. Add one per line, like {_EXAMPLE_ROW}.")
    return questions


def _parse_json_rows(text: str, file_name: str) -> Iterator[_Row]:
    scanner = JsonScanner(io.StringIO(text), file_name)
    while scanner.peek():
        line_number = scanner.line_number
        value = scanner.read_value()
        if isinstance(value, dict):
            value = value.get("questions", value)
        if isinstance(value, list):
            for number, item in enumerate(value, 1):
                yield f"{file_name}, question {number}", item
        else:
            yield f"{file_name}, line {line_number}", value


def _parse_table_rows(text: str, file_name: str) -> Iterator[_Row]:
    if not text.strip():
        return
    header_index, delimiter = _find_header(text, file_name)
    header, rows = parse_table(
        io.StringIO(text), file_name, header_index=header_index, delimiter=delimiter
    )
    column_names = [cell.lower() for cell in header]
    for name in _QUERY_FIELDS + _EVIDENCE_FIELDS:
        if column_names.count(name) > 1:
            raise InvalidInput(f"{file_name} has two columns named {name}. Keep one.")
    for location, cells in rows:
        yield location, dict(zip(header, map(str.strip, cells), strict=False))


def _find_header(text: str, file_name: str) -> tuple[int, str]:
    """Return the header's line index and delimiter."""
    lines = text.split("\n", _MAX_HEADER_SCAN_LINES)[:_MAX_HEADER_SCAN_LINES]
    for line_index, line in enumerate(lines):
        for delimiter in ",;\t|":
            names = {cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)}
            if names.intersection(_QUERY_FIELDS) and names.intersection(_EVIDENCE_FIELDS):
                return line_index, delimiter
    raise InvalidInput(
        f"{file_name} has no header with the columns query and evidence. "
        f"Add one, or write each line as JSON, like {_EXAMPLE_ROW}."
    )


def _parse_question(row: Any, store: Store) -> Question:
    if not isinstance(row, dict):
        raise InvalidInput(f"Expected an object like {_EXAMPLE_ROW}, not {format_value(row)}.")
    query = validate_query(validate_text(_get_field(row, _QUERY_FIELDS), "The query"))
    evidence = _get_field(row, _EVIDENCE_FIELDS)
    if not isinstance(evidence, list):
        text = validate_text(evidence, "The evidence")
        # A key may contain spaces or commas, so the unsplit text is tried first.
        is_key = len(text) <= MAX_NAME_CHARS and store.count(key=text, all=True)
        evidence = [text] if is_key else re.findall(r"[^\s,;]+", text)
    references = [validate_name(item, "The evidence").strip() for item in evidence]
    id_sets = (_resolve_reference(reference, store) for reference in references)
    return Question(query, tuple(dict.fromkeys(id_sets)))


def _get_field(row: Mapping[str, Any], aliases: tuple[str, ...]) -> Any:
    """Return the value of the only field of `row` whose name is in `aliases`."""
    keys = [key for key in row if key.strip().lower() in aliases]
    if len(keys) > 1:
        raise InvalidInput(f"Fields {keys[0]} and {keys[1]} both set the {aliases[0]}. Keep one.")
    if not keys or row[keys[0]] is None:
        raise InvalidInput(f"The {aliases[0]} is missing. Expected fields like {_EXAMPLE_ROW}.")
    return row[keys[0]]


def _resolve_reference(reference: str, store: Store) -> frozenset[str]:
    """Return the ids of the memories whose key, commit hash or id is `reference`."""
    memories = store.query(key=reference, all=True)
    if not memories:
        memories = store.query(tags={COMMIT_TAG: reference}, all=True)
    if not memories and reference.isascii() and reference.isalnum():
        with suppress(NotFound):
            memories = store.history(reference)  # any version of the memory counts as evidence
    if not memories:
        raise InvalidInput(
            f"No memory has the key, id or commit {format_value(reference)}. Correct it, or check "
            "which store is selected."
        )
    return frozenset(memory.id for memory in memories)
