"""Find secrets in the columns of Markdown, CSV and tab-separated tables."""

from collections.abc import Iterator

from salience.utils.redaction.labels import Label, classify_label
from salience.utils.redaction.policy import Link, is_secret
from salience.utils.redaction.spans import Span

_MAX_HEADING_CHARS = 40
_CELL_PADDING = " \r\"'`*"


def find_column_secrets(text: str) -> Iterator[Span]:
    """Yield the secrets in `text` that are below a column heading such as "Password"."""
    for delimiter in "|,\t":
        if delimiter in text:
            yield from _scan_rows(text, delimiter)


def _scan_rows(text: str, delimiter: str) -> Iterator[Span]:
    header: list[str] = []
    labels: list[Label | None] | None = None
    line_start = 0
    for line in text.split("\n"):
        cells = line.split(delimiter)
        if len(cells) != len(header):
            header = cells
            labels = None
        elif len(cells) > 1:
            labels = labels or [_classify_heading(cell) for cell in header]
            if any(labels):
                yield from _scan_cells(cells, labels, line_start)
        line_start += len(line) + 1


def _classify_heading(cell: str) -> Label | None:
    heading = cell.strip(_CELL_PADDING)
    is_name = heading.replace("_", "").replace(" ", "").isalpha() and heading.count(" ") < 3
    return classify_label(heading) if is_name and len(heading) <= _MAX_HEADING_CHARS else None


def _scan_cells(cells: list[str], labels: list[Label | None], position: int) -> Iterator[Span]:
    for cell, label in zip(cells, labels, strict=True):
        value = cell.strip(_CELL_PADDING)
        if label and is_secret(label, Link.STATED, value):
            start = position + len(cell) - len(cell.lstrip(_CELL_PADDING))
            yield Span(start, start + len(value), label.kind)
        position += len(cell) + 1
