"""Deciding which memories are about a file."""

import re
from collections.abc import Sequence
from typing import Protocol

from salience.utils.globs import matches_any_glob

# A commit that changes more files than this is not about any one of them.
_MAX_COMMIT_FILES = 8
_FIX_PATTERN = r"(?i)\b(fix(e[sd])?|bug(fix)?|hotfix|regression|crash|prevent|workaround)\b"
_CHORE_PATTERN = r"(?i)typo|spell|lint|format|style|\bdoc|readme|comment|warning|\bci\b|\btests?\b"
# Many files have these stems, so a note must also name the directory.
_COMMON_STEMS = ("__init__", "index", "lib", "main", "mod", "page", "route", "types", "utils")


class Note(Protocol):
    """The fields that a `Memory` and a probe's row share."""

    @property
    def type(self) -> str: ...
    @property
    def content(self) -> str: ...
    @property
    def files(self) -> Sequence[str]: ...
    @property
    def mined(self) -> bool: ...


def is_about_file(note: Note, path: str) -> bool:
    """Return whether `note` is a written note, a decision or a bug fix for the file `path`."""
    if note.mined:
        if path not in note.files or len(note.files) > _MAX_COMMIT_FILES:
            return False
        return note.type == "decision" or (note.type == "commit" and _is_bug_fix(note.content))
    if note.type in ("checkpoint", "episodic", "working"):
        return False
    is_cited = any(f"{path}/".startswith(f"{cited_path}/") for cited_path in note.files)
    return is_cited or matches_any_glob(path, note.files) or _mentions_path(note.content, path)


def _is_bug_fix(message: str) -> bool:
    subject = message.partition("\n")[0]
    return bool(re.search(_FIX_PATTERN, subject)) and not re.search(_CHORE_PATTERN, subject)


def _mentions_path(text: str, path: str) -> bool:
    """Return whether `text` contains `path`, or a suffix of it that identifies the file."""
    name = path.rpartition("/")[2]
    if name not in text or (name.isalpha() and name.islower()):
        return False  # a name such as "build" is also a word
    is_common = name != path and name.partition(".")[0] in _COMMON_STEMS
    mentions = (word.removeprefix("./").rstrip(".") for word in re.findall(r"[\w./@+-]+", text))
    return any(
        f"/{path}".endswith(f"/{mention}") and not (is_common and mention == name)
        for mention in mentions
    )
