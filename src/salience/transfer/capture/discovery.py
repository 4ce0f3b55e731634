"""Finding the current user's transcripts for one repository, in each client's directory."""

import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from salience.git.worktree import Worktree, read_small_file

_CLAUDE_NAME_CHARS = 200  # a longer name is cut, and gets a hash as its suffix


class TranscriptFile(NamedTuple):
    """A transcript of `client`. `version` changes when the file does."""

    client: str
    path: Path
    version: str
    modified_at: float
    directory: str | None
    """The session's working directory, for a client that does not record it in the file."""


class TranscriptLocator:
    """Finds the sessions that ran in any directory of any worktree of the clone of `worktree`."""

    def __init__(self, worktree: Worktree) -> None:
        self._worktree = worktree
        common_directory = Path(worktree.common_dir)
        self._main_root = Path(worktree.common_dir.removesuffix(f"{os.sep}.git"))
        linked_roots = (
            Path(os.path.normpath(path.parent / git_file)).parent
            for path in common_directory.glob("worktrees/*/gitdir")
            if (git_file := read_small_file(str(path)))
        )
        self._roots = {self._main_root, Path(worktree.root), *linked_roots}

    def contains_directory(self, directory: str | None) -> bool:
        """Return whether `directory` is in this repository, and not in one that is nested in it."""
        if not directory or "\0" in directory or not Path(directory).is_absolute():
            return False
        owner = Worktree.find(directory)
        if owner and owner.common_dir == self._worktree.common_dir:
            return True
        # Git still lists a worktree whose directory was deleted.
        return any(
            Path(directory).is_relative_to(root) and not root.exists() for root in self._roots
        )

    def list_candidates(self) -> list[TranscriptFile]:
        """Return, oldest first, the files that may be this repository's, without opening them.

        One without a `directory` must be checked against the directory in its first records.
        """
        files = [
            *self._find_claude_code_files(),
            *self._find_codex_files(),
            *self._find_gemini_files(),
            *self._find_copilot_files(),
            *self._find_cursor_files(),
        ]
        return sorted(files, key=lambda file: (file.modified_at, file.path))

    def get_memory_directory(self) -> Path:
        """Return the directory of Claude Code's own notes, which a clone's worktrees share."""
        name = _encode_claude_name(self._main_root)
        projects_directory = _get_claude_projects_directory()
        if len(name) > _CLAUDE_NAME_CHARS:
            pattern = f"{name[:_CLAUDE_NAME_CHARS]}-*/memory"
            matches = list(projects_directory.glob(pattern))
            if len(matches) == 1:
                return matches[0]
        return projects_directory / name / "memory"

    def _find_claude_code_files(self) -> Iterator[TranscriptFile]:
        prefixes = tuple(_encode_claude_name(root)[:_CLAUDE_NAME_CHARS] for root in self._roots)
        for project in _get_claude_projects_directory().glob("*/"):
            if project.name.startswith(prefixes):
                yield from _describe_files("claude-code", project.glob("*.jsonl"))

    def _find_codex_files(self) -> Iterator[TranscriptFile]:
        home = _get_client_home("CODEX_HOME", ".codex")
        for name in "sessions", "archived_sessions":
            yield from _describe_files("codex", (home / name).rglob("rollout-*.jsonl*"))

    def _find_gemini_files(self) -> Iterator[TranscriptFile]:
        roots_by_hash = {hashlib.sha256(bytes(root)).hexdigest(): str(root) for root in self._roots}
        for project in _get_client_home("GEMINI_CLI_HOME", "").glob(".gemini/tmp/*/"):
            directory = read_small_file(str(project), ".project_root")
            directory = directory or roots_by_hash.get(project.name)
            if self.contains_directory(directory):
                yield from _describe_files(
                    "gemini", project.glob("chats/session-*.json*"), directory
                )

    def _find_copilot_files(self) -> Iterator[TranscriptFile]:
        home = _get_client_home("COPILOT_HOME", ".copilot")
        yield from _describe_files("copilot", home.glob("session-state/*/events.jsonl"))

    def _find_cursor_files(self) -> Iterator[TranscriptFile]:
        for project in Path.home().glob(".cursor/projects/*/"):
            name = _encode_cursor_name(project.name)
            directories = {d for root in self._roots for d in _match_cursor_name(name, root)}
            # `app-web` is the name of both `app/web` and `app-web`, which is another project.
            siblings = (d for root in self._roots for d in _match_cursor_name(name, root.parent))
            if directories and all(
                self.contains_directory(str(d)) for d in {*directories, *siblings}
            ):
                paths = [
                    *project.glob("agent-transcripts/*.jsonl"),
                    *project.glob("agent-transcripts/*/*.jsonl"),
                ]
                yield from _describe_files("cursor", paths, str(min(directories)))


def is_own_file(status: os.stat_result) -> bool:
    """Return whether `status` is that of a regular file of the current user."""
    return stat.S_ISREG(status.st_mode) and (os.name != "posix" or status.st_uid == os.geteuid())


def _describe_files(
    client: str, paths: Iterable[Path], directory: str | None = None
) -> Iterator[TranscriptFile]:
    for path in paths:
        with suppress(OSError):  # the client deletes old transcripts
            status = path.stat()
            if is_own_file(status):
                version = f"{status.st_mtime_ns}:{status.st_size}"
                yield TranscriptFile(client, path, version, status.st_mtime, directory)


def _get_client_home(variable: str, default_name: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default_name)


def _get_claude_projects_directory() -> Path:
    return _get_client_home("CLAUDE_CONFIG_DIR", ".claude") / "projects"


def _encode_claude_name(directory: Path) -> str:
    return re.sub("[^A-Za-z0-9]", "-", str(directory))


def _encode_cursor_name(directory: Path | str) -> str:
    return re.sub("[^a-z0-9]+", "-", str(directory).lower()).strip("-")


def _match_cursor_name(name: str, directory: Path) -> Iterator[Path]:
    """Yield `directory`, and the directories below it, whose encoded path is `name`."""
    prefix = _encode_cursor_name(directory)
    if name == prefix:
        yield directory
    elif name.startswith(f"{prefix}-"):
        for child in directory.glob("*/"):
            if _encode_cursor_name(child.name):
                yield from _match_cursor_name(name, child)
