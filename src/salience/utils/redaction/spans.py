"""The location of a secret in a text, and the marker that replaces it."""

from typing import NamedTuple

MARKER_PREFIX = "[REDACTED:"


class Span(NamedTuple):
    """A secret of `kind` at `text[start:end]`."""

    start: int
    end: int
    kind: str


def format_marker(kind: str) -> str:
    """Return the text that replaces a secret of `kind`."""
    return f"{MARKER_PREFIX}{kind}]"


def replace_spans(text: str, spans: list[Span]) -> tuple[str, list[str]]:
    """Return `text` with `spans` replaced, and their kinds. Overlapping spans share one marker."""
    pieces: list[str] = []
    kinds = []
    position = 0
    for span in sorted(spans, key=lambda span: span.start):
        if span.start >= position:
            pieces += text[position : span.start], format_marker(span.kind)
            kinds.append(span.kind)
        position = max(position, span.end)
    return "".join((*pieces, text[position:])), kinds
