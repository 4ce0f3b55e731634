"""Short text and HTML forms of results, for an interactive prompt and for notebooks."""

from collections.abc import Mapping
from typing import Any

from salience.utils.escaping import escape_control_characters

_MAX_EXCERPT_CHARS = 60
_MAX_HTML_ITEMS = 20


def format_excerpt(text: str) -> str:
    """Return the start of `text` as a string literal."""
    return repr(text if len(text) <= _MAX_EXCERPT_CHARS else f"{text[: _MAX_EXCERPT_CHARS - 1]}…")


def format_html(fields: Mapping[str, object], text: str) -> str:
    """Return escaped HTML: a line of the `fields` that have a value, above `text`."""
    caption = " · ".join(f"{name}: {value}" for name, value in fields.items() if value is not None)
    body = f'<pre style="white-space: pre-wrap">{_escape_html(text)}</pre>'
    return f"<div><small>{_escape_html(caption)}</small>{body}</div>"


def add_display_methods[T](cls: type[T]) -> type[T]:
    """Give the dataclass or named tuple `cls` a short `repr`, and a table for notebooks."""
    result_type: Any = cls
    result_type.__repr__ = _format_short_repr
    result_type._repr_html_ = _format_field_table
    return cls


def _get_fields(result: Any) -> dict[str, Any]:
    return {name: getattr(result, name) for name in result.__match_args__}


def _format_short_repr(result: Any) -> str:
    """Return the fields of `result` that are set, with only the length of each collection."""
    parts = [type(result).__name__]
    for name, value in _get_fields(result).items():
        if isinstance(value, Mapping | list | tuple):
            parts.append(f"{name}=({len(value)} items)")
        elif isinstance(value, str):
            parts.append(f"{name}={format_excerpt(value)}")
        elif value is not None:
            parts.append(f"{name}={value}")
    return f"<{' '.join(parts)}>"


def _format_field_table(result: Any) -> str:
    rows = (
        f'<tr><th>{name}</th><td style="text-align: left">{_format_cell(value)}</td></tr>'
        for name, value in _get_fields(result).items()
    )
    return f"<table><caption>{type(result).__name__}</caption>{''.join(rows)}</table>"


def _format_cell(value: object) -> str:
    """Return `value` as escaped HTML, with a line for each of the first items of a collection."""
    if isinstance(value, Mapping):
        value = [f"{key}: {item}" for key, item in value.items()]
    items = value if isinstance(value, list | tuple) else [value]
    lines = [_escape_html(str(item)) for item in items[:_MAX_HTML_ITEMS]]
    if len(items) > _MAX_HTML_ITEMS:
        lines.append(f"… {len(items) - _MAX_HTML_ITEMS:,} more")
    return "<br>".join(lines)


def _escape_html(text: str) -> str:
    from html import escape

    return escape(escape_control_characters(text))
