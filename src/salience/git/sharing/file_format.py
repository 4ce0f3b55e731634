"""The file of a shared memory: optional YAML front matter, then the text."""

import re
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

import yaml

from salience.core.drafts import validate_fields
from salience.errors import InvalidInput
from salience.models.memory import CAPTURE_TAG, RAW_TYPES, Memory
from salience.utils.datetimes import parse_datetime, to_iso
from salience.utils.text_files import open_text
from salience.utils.validation import format_value

UNSHAREABLE_TYPES = (*RAW_TYPES, "checkpoint")

_DEFAULT_FIELDS = {"type": "note", "importance": 0.5}
_KEYS = ("type", "module", "files", "tags", "importance", "author", "expires")
_FRONT_MATTER_START = re.compile(r"\s*---[ \t]*$", re.MULTILINE)
_FRONT_MATTER_END = re.compile(r"^---[ \t]*$", re.MULTILINE)
_CONFLICT_MARKERS = re.compile(r"(?ms)(?>.*?^(<{7} ))(?>.*?^={7}$).*?^>{7} ")


class SharedFile(NamedTuple):
    """A parsed file."""

    fields: dict[str, Any]
    """The validated and redacted fields of its memory."""
    ignored_keys: list[str]


def render_shared_file(memory: Memory) -> str:
    """Return the file for `memory`, redacted, and without paths outside the repository."""
    values = {
        "content": memory.content,
        "type": memory.type,
        "module": memory.module,
        "files": list(filter(_is_repository_path, memory.files)),
        "tags": dict(memory.tags),
        "author": memory.author,
    }
    # An earlier version may have stored a secret that it did not recognize.
    fields = validate_fields({name: value for name, value in values.items() if value})
    if memory.importance != _DEFAULT_FIELDS["importance"]:
        fields["importance"] = memory.importance
    if memory.expires_at:
        fields["expires"] = to_iso(memory.expires_at)
    front_matter = yaml.safe_dump(
        {key: fields[key] for key in _KEYS if key in fields}, allow_unicode=True, sort_keys=False
    )
    text = "\n".join(re.split(r"\r\n?", fields["content"].strip()))
    return f"---\n{front_matter}---\n\n{text}\n"


def parse_shared_file(data: bytes) -> SharedFile:
    """Parse the file content `data`. Raise InvalidInput, with the cause, if it is malformed."""
    with open_text(data, "The file") as stream:
        text = stream.read()
    if conflict := _CONFLICT_MARKERS.match(text):
        line_number = text.count("\n", 0, conflict.start(1)) + 1
        raise InvalidInput(f"Line {line_number} starts a merge conflict. Resolve it.")
    front_matter, content = _split_front_matter(text)
    if not content:
        raise InvalidInput("It has no text. Write the memory after the front matter.")
    fields = _DEFAULT_FIELDS | {"content": content}
    for key in _KEYS:
        if value := front_matter.get(key):
            fields |= _parse_field(key, value)
    fields = validate_fields(fields)
    fields.pop("redactions", None)
    if fields["type"] in UNSHAREABLE_TYPES:
        raise InvalidInput(f"type cannot be {fields['type']}. Use one such as note or decision.")
    return SharedFile(fields, [key for key in front_matter if key not in _KEYS])


def _split_front_matter(text: str) -> tuple[dict[str, Any], str]:
    """Return the front matter of `text` by lower-case key, and the stripped text after it."""
    start = _FRONT_MATTER_START.match(text)
    if not start:
        return {}, text.strip()
    end = _FRONT_MATTER_END.search(text, start.end())
    if not end:
        raise InvalidInput("The front matter is not closed. End it with a line of ---.")
    try:
        # This loader keeps every scalar a string, so that `publish: yes` and `1.10` stay as typed.
        values = yaml.load(text[: end.start()], yaml.BaseLoader) or {}
    except yaml.MarkedYAMLError as error:
        location = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidInput(
            f"The front matter is not valid YAML{location}: {error.problem}."
        ) from None
    except yaml.YAMLError, RecursionError:
        raise InvalidInput("The front matter is not valid YAML.") from None
    if not isinstance(values, dict):
        raise InvalidInput("The front matter must consist of `key: value` lines.")
    return {key.lower(): value for key, value in values.items()}, text[end.end() :].strip()


def _parse_field(key: str, value: Any) -> dict[str, Any]:
    """Return the memory field for the front matter's `key` and `value`."""
    if key == "files":
        return {key: list(map(_parse_path, _parse_list(key, value)))}
    if key == "tags":
        return {key: _parse_tags(value)}
    if not isinstance(value, str):
        raise InvalidInput(f"{key} must be a single value, not a list or a mapping.")
    if key == "expires":
        return {"expires_at": parse_datetime(value, key, end_of_day=True)}
    if key == "importance":
        try:
            return {key: float(value)}
        except ValueError:
            raise InvalidInput(
                f"importance must be a number such as 0.8, not {format_value(value)}."
            ) from None
    return {key: value}


def _parse_list(key: str, value: Any) -> list[str]:
    """Return the items of `value`, a YAML list or a comma-separated string."""
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise InvalidInput(f"{key} must be a list of strings.")
    return [item.strip() for item in items if item.strip()]


def _parse_path(path: str) -> str:
    if not _is_repository_path(path):
        raise InvalidInput(
            f"files must be relative to the repository's root, not {format_value(path)}."
        )
    return path.replace("\\", "/")


def _parse_tags(value: Any) -> dict[str, str]:
    """Return the tags in `value`: a mapping, or a list of `name` and `name:value` items."""
    if isinstance(value, Mapping):
        if not all(isinstance(item, str) for item in value.values()):
            raise InvalidInput("Each item of tags must be `name: value`.")
        tags = dict(value)
    else:
        parts = (item.partition(":") for item in _parse_list("tags", value))
        tags = {name: tag_value.strip() or "true" for name, _, tag_value in parts}
    tags.pop(CAPTURE_TAG, None)  # It would mark the text as coming from this user's own sessions.
    return tags


def _is_repository_path(path: str) -> bool:
    parsed = PureWindowsPath(path)  # It accepts both separators, and drive letters.
    return not (parsed.anchor or ".." in parsed.parts or path.startswith("~/"))
