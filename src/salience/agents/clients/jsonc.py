"""Edit JSON with comments and trailing commas by splicing its text, leaving the rest unchanged.

`delete_value` undoes `set_value` byte for byte. It needs no copy of the original, because the
layout shows which code created a container: those created here span several lines, whereas a
user's `{}` gets no line break inside its brackets when a member is added. Only the former are
deleted when they become empty.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

from salience.agents.clients.config_files import detect_line_ending

KeyPath = tuple[str | int, ...]
"""The object keys and array indexes that lead from the root to a value."""

_STRING = r'"(?:[^"\\]|\\.)*+"'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?\*/)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|[\[{{]\s*,|(,)(?=\s*[\]}}])")
_TOKEN_START = re.compile(r"[^\s,:]")
_EMPTY_DOCUMENT = "{\n}\n"


@dataclass(frozen=True)
class _Node:
    """The key and text offsets of a member of an object or array, or of the root."""

    key: str | int
    start: int
    value_start: int
    end: int


def parse_object(text: str) -> dict[str, Any]:
    """Parse `text`, whose top-level value must be an object. Blank text is an empty object."""
    json_text = _to_standard_json(text)
    value = json.loads(json_text) if json_text.strip() else {}
    if not isinstance(value, dict):
        raise ValueError(
            f"the top-level value is not a JSON object: it is a {type(value).__name__}"
        )
    return value


def set_value(text: str, key_path: KeyPath, value: object) -> str:
    """Return `text` with `value` at `key_path`, creating any missing containers.

    An index past the end of an array appends to it.
    """
    newline = detect_line_ending(text)
    if not _to_standard_json(text).strip():
        comments = text.rstrip() + newline if text.strip() else ""
        text = comments + _EMPTY_DOCUMENT.replace("\n", newline)
    json_text = _to_standard_json(text)
    nodes = _resolve_path(json_text, key_path)
    node = nodes[-1]
    missing_keys = key_path[len(nodes) - 1 :]
    if missing_keys:
        for key in reversed(missing_keys[1:]):
            value = {key: value} if isinstance(key, str) else [value]
        return _append_member(text, node, missing_keys[0], value)
    if json.loads(json_text[node.value_start : node.end]) == value:
        return text
    return text[: node.value_start] + json.dumps(value, ensure_ascii=False) + text[node.end :]


def delete_value(text: str, key_path: KeyPath) -> str:
    """Return `text` without the value at `key_path`, which must exist.

    Containers that `set_value` created are deleted too if they become empty.
    """
    *_, parent, node = _resolve_path(_to_standard_json(text), key_path)
    edited = _remove_member(text, parent, node)
    removed_length = len(text) - len(edited)
    parent_body = edited[parent.value_start + 1 : parent.end - 1 - removed_length]
    if parent_body.strip() or "\n" not in parent_body:
        return edited
    if len(key_path) > 1:
        return delete_value(edited, key_path[:-1])
    return "" if edited.replace("\r", "") == _EMPTY_DOCUMENT else edited


def _mask_matches(pattern: re.Pattern[str], text: str) -> str:
    """Replace group 1 of `pattern` with spaces. Line breaks stay, so errors keep line numbers."""
    return pattern.sub(lambda match: re.sub(".", " ", match[1]) if match[1] else match[0], text)


def _to_standard_json(text: str) -> str:
    """Return standard JSON in which every token has the same offset as in `text`."""
    return _mask_matches(_TRAILING_COMMA, _mask_matches(_COMMENT, text))


def _find_next_token(json_text: str, offset: int) -> int:
    match = _TOKEN_START.search(json_text, offset)
    return match.start() if match else len(json_text)


def _parse_members(json_text: str, container: _Node) -> list[_Node]:
    decode = json.JSONDecoder().raw_decode
    is_object = json_text[container.value_start] == "{"
    members: list[_Node] = []
    end = container.value_start + 1
    while (start := _find_next_token(json_text, end)) < container.end - 1:
        if is_object:
            key, key_end = decode(json_text, start)
            value_start = _find_next_token(json_text, key_end)
        else:
            key = len(members)
            value_start = start
        _, end = decode(json_text, value_start)
        members.append(_Node(key, start, value_start, end))
    return members


def _resolve_path(json_text: str, key_path: KeyPath) -> list[_Node]:
    """Return the root, followed by the node for each key in the existing prefix of `key_path`."""
    start = _find_next_token(json_text, 0)
    nodes = [_Node("", start, start, len(json_text.rstrip()))]
    for key in key_path:
        matches = [member for member in _parse_members(json_text, nodes[-1]) if member.key == key]
        if len(matches) > 1:
            raise ValueError(f'the key "{key}" appears twice')
        if not matches:
            break
        nodes += matches
    return nodes


def _get_indentation(text: str, offset: int) -> str:
    line = text[text.rfind("\n", 0, offset) + 1 : offset]
    return line[: len(line) - len(line.lstrip())]


def _append_member(text: str, container: _Node, key: str | int, value: object) -> str:
    """Append a member to `container`, after any comments, formatted like its siblings."""
    siblings = _parse_members(_to_standard_json(text), container)
    newline = detect_line_ending(text)
    first_indent = re.search(r'^[ \t]+(?=")', text, re.MULTILINE)
    indent_unit = first_indent[0] if first_indent else "  "
    close_offset = container.end - 1
    insert_offset = len(text[:close_offset].rstrip())

    if siblings and text[: siblings[-1].start].rstrip(" \t").endswith("\n"):
        indent = _get_indentation(text, siblings[-1].start)
        separator = newline + indent
    elif "\n" in text[insert_offset:close_offset]:
        indent = _get_indentation(text, close_offset) + indent_unit
        separator = newline + indent
    else:
        indent = _get_indentation(text, insert_offset)
        separator = " " if siblings else ""

    key_text = f"{json.dumps(key)}: " if isinstance(key, str) else ""
    value_text = json.dumps(value, indent=indent_unit, ensure_ascii=False)
    member = separator + key_text + value_text.replace("\n", newline + indent)
    before = text[:insert_offset]
    after = text[insert_offset:]
    if not siblings:
        return before + member + after
    sibling_end = siblings[-1].end
    has_trailing_comma = "," in _mask_matches(_COMMENT, text[sibling_end:close_offset])
    if has_trailing_comma:
        return f"{before}{member},{after}"
    return f"{before[:sibling_end]},{before[sibling_end:]}{member}{after}"


def _remove_member(text: str, container: _Node, member: _Node) -> str:
    """Remove `member`, one comma and the preceding whitespace. Adjacent comments are kept."""
    uncommented = _mask_matches(_COMMENT, text)
    before = text[: member.start].rstrip()
    whitespace = text[len(before) : member.start]
    after = text[member.end :]
    follows_line_comment = _mask_matches(_COMMENT, before + "x").endswith(" ")
    if uncommented[member.end : container.end].lstrip().startswith(","):
        comma_offset = uncommented.index(",", member.end) - member.end
        after = after[:comma_offset] + after[comma_offset + 1 :]
    else:
        comma_offset = len(uncommented[: member.start].rstrip()) - 1
        if comma_offset > container.value_start:
            before = before[:comma_offset] + before[comma_offset + 1 :]
    if follows_line_comment and after.partition("\n")[0].strip():
        # Without its line break, the `//` comment would extend over the rest of this line.
        before += whitespace
    return before + after
