"""Markdown front matter. It is often invalid YAML, with unquoted colons and globs."""

import re
from dataclasses import dataclass
from typing import Any

from salience.transfer.formats.dates import find_date

_FRONT_MATTER = re.compile(
    r"(?m)\s*+---[ \t]*\n((?:#.*+\n|\n)*+[\w-]++:.*+\n(?:.*+\n){0,200}?)---[ \t]*$"
)
_KEY = re.compile(r"(?m)^[ \t]*+([\w-]++):(?: [>|]-?$|(?=\s))")
# A comma inside braces belongs to a glob such as "*.{ts,tsx}".
_LIST_ITEM = re.compile(r"(?:\{[^{}\n]*+\}|[^,\n])++")
_DATE_KEYS = ("created", "created_at", "date", "modified", "updated")
_FILE_KEYS = ("globs", "paths", "applyto", "files")


@dataclass(frozen=True, slots=True)
class FrontMatter:
    """The source text of each value, by key. Nested keys are flattened."""

    values: dict[str, str]

    def get_text(self, key: str) -> str:
        """Return the value of the lower-case `key` as one line, or "" if there is none."""
        return _to_scalar(self._get_source(key))

    def get_list(self, key: str) -> list[str]:
        """Return the items of a block list, a flow list or a comma-separated string."""
        text = re.sub(r"(?s)^\[(.*)\]$", r"\1", self._get_source(key).strip())
        items = (item.strip().removeprefix("- ").strip(" \"'") for item in _LIST_ITEM.findall(text))
        return [item for item in items if item not in ("", "-", "null", "~")]

    def to_fields(self, file_name: str) -> dict[str, Any]:
        """Return the fields that every memory of the document `file_name` has."""
        dates = (find_date(self.get_text(key)) for key in _DATE_KEYS)
        scalars = {key: _to_scalar(value) for key, value in self.values.items()}
        return {
            "date": next(filter(None, dates), None),
            "tags": [tag.removeprefix("#") for tag in self.get_list("tags")] or None,
            "files": [path for key in _FILE_KEYS for path in self.get_list(key)] or None,
            "metadata": {key: text for key, text in scalars.items() if text}
            | {"source": file_name},
        }

    def _get_source(self, key: str) -> str:
        return next((value for name, value in self.values.items() if name.lower() == key), "")


def split_front_matter(text: str) -> tuple[FrontMatter, str]:
    """Return the front matter of `text`, and the rest with its line numbers preserved."""
    match = _FRONT_MATTER.match(text)
    if not match:
        return FrontMatter({}), text
    parts = _KEY.split(re.sub(r"(?m)^#.*", "", match[1]))
    values = dict(zip(parts[1::2], parts[2::2], strict=True))
    return FrontMatter(values), "\n" * match[0].count("\n") + text[match.end() :]


def _to_scalar(source: str) -> str:
    return re.sub(r"^([\"'])(.*)\1$", r"\2", " ".join(source.split()))
