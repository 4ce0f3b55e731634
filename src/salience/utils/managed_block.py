"""Maintain one generated block, between markers, in a Markdown file that users also edit."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from salience.errors import InvalidInput
from salience.utils.atomic_write import atomic_write

BEGIN_MARKER = "<!-- salience:begin (generated: edits inside this block are overwritten) -->"
END_MARKER = "<!-- salience:end -->"

_BOM = "\ufeff"
_MARKER_PATTERN = re.compile(r" {0,3}<!--\s*salience:(begin|end)\b(?:[^>]*-->\s*$)?")
_FENCE_PATTERN = re.compile(r"[ \t]*(?:(?:[-*+]|\d+[.)]) +)?(`{3,}(?!.*`)|~{3,})(.*)")
_LINE_PATTERN = re.compile(r"[^\r\n]+")
_MAX_REPORTED_MARKERS = 6


class _Marker(NamedTuple):
    kind: str
    start: int
    end: int


def write_block(root: Path, name: str, body: str) -> bool:
    """Write `body` to the block in the file `name` under `root`. Return whether the file changed.

    The write is atomic. A symbolic link is followed and preserved.
    """
    path = _resolve_path(root, name)
    try:
        # Surrogate escapes preserve any bytes that are not valid UTF-8.
        old_text = path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""
        new_text = upsert_block(old_text, body, name=name)
        if new_text != old_text:
            with atomic_write(path) as file:
                file.write(new_text.encode(errors="surrogateescape"))
    except OSError as error:
        raise InvalidInput(
            f"Cannot update {name}: {error.strerror}. Check the path and its permissions."
        ) from error
    return new_text != old_text


def upsert_block(text: str, body: str, *, name: str = "The file") -> str:
    """Return `text` with `body` in its block, which is appended if there is none.

    `name` identifies the file in error messages.
    """
    if "\0" in text:
        raise InvalidInput(f"{name} is UTF-16 or binary. Save it as UTF-8 and retry.")
    newline_match = re.search(r"\r\n?|\n", text)
    newline = newline_match[0] if newline_match else "\n"
    block = newline.join([BEGIN_MARKER, *_escape_body(body), END_MARKER])

    markers = list(_find_markers(text))
    if markers:
        if [marker.kind for marker in markers] != ["begin", "end"]:
            locations = ", ".join(
                f"{marker.kind} on line {_get_line_number(text, marker.start)}"
                for marker in markers[:_MAX_REPORTED_MARKERS]
            )
            raise InvalidInput(
                f"{name} has unbalanced or duplicate Salience markers ({locations}). "
                "Keep one begin marker followed by one end marker, or remove them all."
            )
        return text[: markers[0].start] + block + text[markers[1].end :]

    separator = ""
    if text.removeprefix(_BOM) and not text.endswith(newline * 2):
        separator = newline if text.endswith(newline) else newline * 2
    new_text = text + separator + block + newline
    if not any(_find_markers(new_text)):
        raise InvalidInput(f"{name} ends inside a code fence. Close the fence and retry.")
    return new_text


def strip_block(text: str) -> str:
    """Return `text` without its complete blocks, so that generated text is never imported."""
    parts = []
    position = 0
    block_start = None
    for marker in _find_markers(text):
        if marker.kind == "begin":
            block_start = marker.start
        elif marker.kind == "end" and block_start is not None:
            parts.append(text[position:block_start])
            position = marker.end
            block_start = None
    return "".join([*parts, text[position:]])


def _find_markers(text: str) -> Iterator[_Marker]:
    """Yield each marker line in `text` that is outside a code fence."""
    open_fence = ""
    is_in_block = False
    for line in _LINE_PATTERN.finditer(text, int(text.startswith(_BOM))):
        match = None if open_fence else _MARKER_PATTERN.match(line[0])
        if match:
            is_in_block = match[1] == "begin"
            is_complete = match[0].rstrip().endswith("-->")
            yield _Marker(match[1] if is_complete else f"a malformed {match[1]}", *line.span())
        elif not is_in_block:  # An unclosed fence in the block must not hide the end marker.
            open_fence = _update_open_fence(line[0], open_fence)


def _update_open_fence(line: str, open_fence: str) -> str:
    """Return the fence that is open after `line`, where `open_fence` was open before it."""
    match = _FENCE_PATTERN.match(line)
    if not match:
        return open_fence
    if not open_fence:
        return match[1]
    return "" if match[1].startswith(open_fence) and not match[2].strip() else open_fence


def _escape_body(body: str) -> list[str]:
    """Return the lines of `body`, changed so that they contain no marker and no unclosed fence."""
    body = body.encode(errors="replace").decode().replace("\0", "").replace("<!--", "&lt;!--")
    lines = body.strip().splitlines()
    open_fence = ""
    for line in lines:
        open_fence = _update_open_fence(line, open_fence)
    return [*lines, open_fence] if open_fence else lines


def _get_line_number(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _resolve_path(root: Path, name: str) -> Path:
    """Return the real path of `name`. Symbolic links can be committed, so they are not trusted."""
    root = root.resolve()
    path = Path(os.path.realpath(root / name))
    if not path.is_relative_to(root) or ".git" in map(str.lower, path.relative_to(root).parts):
        raise InvalidInput(
            f"{name} resolves to {str(path)!r}, which is outside the worktree. "
            "Replace it with a regular file, or with a symbolic link to one in the worktree."
        )
    if os.path.lexists(path) and not path.is_file():
        raise InvalidInput(f"{name} is not a regular file. Move or delete it, and retry.")
    return path
