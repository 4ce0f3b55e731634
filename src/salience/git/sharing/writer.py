"""Write a memory into the worktree, as a file to commit."""

import os
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from salience.core.queries import get_history, get_memory
from salience.core.scope import Scope
from salience.errors import InvalidInput, RepositoryError
from salience.git.command import Git, make_literal_pathspec
from salience.git.file_types import SHARED_DIRECTORY, is_shared_file
from salience.git.sharing.file_format import (
    UNSHAREABLE_TYPES,
    parse_shared_file,
    render_shared_file,
)
from salience.models.memory import Memory
from salience.utils.atomic_write import atomic_write

_MAX_SLUG_WORDS = 6
_MAX_SLUG_CHARS = 48


def share_memory(scope: Scope, git: Git, id_prefix: str) -> str:
    """Write the memory with `id_prefix` into the worktree of `git`, and return the relative path.

    If another version of the memory has a file, that file is rewritten.
    """
    memory = get_memory(scope, id_prefix)
    versions = get_history(scope, memory.id)
    if memory.status == "superseded":
        for version in versions:
            if version.shared_file and version.status == "active":
                return version.shared_file  # The committed file has already replaced it.
    _validate_memory(memory)
    data = render_shared_file(memory).encode()
    try:
        fields = parse_shared_file(data).fields
    except InvalidInput as error:
        raise InvalidInput(f"Memory {memory.short_id} would be an invalid file. {error}") from None
    root = git.path.resolve()
    name = _find_existing_file(root, versions) or _generate_file_name(memory, fields["content"])
    path = root / name
    if Path(os.path.realpath(path)) != path or not is_shared_file(name):
        raise InvalidInput(
            f"{name} resolves to {os.path.realpath(path)!r}. Replace the symbolic link in that "
            "path with a regular file or directory."
        )
    _validate_not_ignored(git, name)
    if path.is_file():
        with suppress(InvalidInput):
            if parse_shared_file(path.read_bytes()).fields == fields:
                return name
        if _has_manual_changes(git, name, versions):
            raise InvalidInput(f"{name} has uncommitted changes. Commit or delete it, and retry.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(data)
    except OSError as error:
        raise InvalidInput(
            f"Cannot write {name}: {error.strerror}. Check the path and its permissions."
        ) from error
    return name


def _validate_memory(memory: Memory) -> None:
    remedy = "Store what the team should know with `salience remember`, and share that."
    if memory.is_turn or memory.captured or memory.is_local_only:
        problem = f"comes from a conversation. {remedy}"
    elif memory.mined:
        problem = f"was mined from the repository, so every clone already has it. {remedy}"
    elif memory.type in UNSHAREABLE_TYPES:
        problem = f"is a {memory.type}. {remedy}"
    elif memory.status != "active" or memory.expired:
        problem = f"is {'expired' if memory.expired else memory.status}. Share a live memory."
    else:
        return
    raise InvalidInput(f"Cannot share memory {memory.short_id}: it {problem}")


def _find_existing_file(root: Path, versions: Sequence[Memory]) -> str | None:
    """Return the file of the latest of `versions` that has one, committed or not."""
    for version in reversed(versions):
        if version.shared_file:
            return version.shared_file
        for path in sorted((root / SHARED_DIRECTORY).rglob(f"*-{version.short_id}.md")):
            return path.relative_to(root).as_posix()
    return None


def _generate_file_name(memory: Memory, content: str) -> str:
    """Return a name from the first words of `content`. The id of `memory` makes it unique."""
    ascii_text = unicodedata.normalize("NFKD", content).encode("ascii", "ignore").decode()
    words = re.findall(r"[a-z0-9]+", ascii_text.lower())[:_MAX_SLUG_WORDS]
    slug = "-".join(words)[:_MAX_SLUG_CHARS].rstrip("-") or "memory"
    return f"{SHARED_DIRECTORY}/{slug}-{memory.short_id}.md"


def _validate_not_ignored(git: Git, name: str) -> None:
    with suppress(RepositoryError):  # Git exits with an error if no pattern matches.
        git.run("check-ignore", "--", name)
        source = git.run("check-ignore", "--verbose", "--", name).partition("\t")[0]
        raise InvalidInput(
            f"Git ignores {SHARED_DIRECTORY} ({source}), so the file would not be committed. "
            "Change that pattern, and retry."
        )


def _has_manual_changes(git: Git, name: str, versions: Sequence[Memory]) -> bool:
    """Return whether the file `name` differs from HEAD, and from each of `versions`."""
    text = (git.path / name).read_text("utf-8", errors="replace")
    if any(text == render_shared_file(version) for version in versions):
        return False
    return bool(git.run("status", "--porcelain", "-uall", "--", make_literal_pathspec(name)))
