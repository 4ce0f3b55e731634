"""Find a worktree and read its HEAD from git's files. Running git would add 2 ms to every call."""

# These paths are read at every store call, and pathlib would triple the cost.
# ruff: noqa: PTH100, PTH112, PTH116, PTH118

from __future__ import annotations

import os
import re
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from salience.git.command import Git

SETTINGS_FILE = ".salience.toml"

_INITIAL_READ_BYTES = 4096
_BRANCH_REF_PREFIX = "refs/heads/"
_REMOTE_SECTION_PATTERN = r'(?m)^\s*\[remote "(.*)"\][^[]*?^\s*url\s*=\s*"?(.*?)"?\s*$'
_URL_PATTERN = r"[\w+]+://(?:[^/]*@)?([^/:]+)(?::\d*)?/(.+)"
_SCP_URL_PATTERN = r"(?:[^/]*@)?([^/:]{2,}):(?!//)(.+)"


class Head(NamedTuple):
    """HEAD. `commit` is None before the first commit, and `branch` is None when detached."""

    commit: str | None
    branch: str | None


class Remote(NamedTuple):
    """A remote. `url` is normalized to be the same for SSH and HTTPS, and has no credentials."""

    name: str
    url: str


class Worktree:
    """A worktree, or a bare repository. All the worktrees of a clone share `common_dir`."""

    def __init__(self, root: str, git_dir: str) -> None:
        self.root = root
        self.git_dir = git_dir
        relative_common_dir = read_small_file(git_dir, "commondir") or ""
        self.common_dir = os.path.realpath(os.path.join(git_dir, relative_common_dir))
        # The version and text of packed-refs, and the refs that have been looked up in it.
        self._packed_refs: tuple[str, str, dict[str, str | None]] = ("", "", {})

    @classmethod
    def find(cls, directory: str | os.PathLike[str] | None = None) -> Worktree | None:
        """Return the worktree that contains `directory`, by default the working directory."""
        try:
            candidate = os.path.realpath(directory or ".")
        except FileNotFoundError:  # The working directory was deleted.
            return None
        ceiling_directories = os.environ.get("GIT_CEILING_DIRECTORIES", "").split(os.pathsep)
        while True:
            gitfile_text = read_small_file(candidate, ".git") or ".git"
            git_dir = os.path.join(candidate, gitfile_text.removeprefix("gitdir: "))
            if read_small_file(git_dir, "HEAD"):
                return cls(candidate, os.path.realpath(git_dir))
            parent, name = os.path.split(candidate)
            bare_paths = (os.path.join(candidate, entry) for entry in ("HEAD", "objects", "refs"))
            if name != ".git" and all(map(os.path.exists, bare_paths)):
                return cls(candidate, candidate)
            if not name or parent in ceiling_directories:
                return None
            candidate = parent

    @property
    def is_bare(self) -> bool:
        return self.root == self.git_dir

    @cached_property
    def git(self) -> Git:
        from salience.git.command import Git

        git = Git(self.root)
        config = self._read_config().lower()
        if "promisor" not in config and "partialclone" not in config:
            git.is_partial = False  # Avoids running `git config`.
        return git

    @property
    def remote_url(self) -> str | None:
        """The URL of `remote`."""
        return self.remote.url if self.remote else None

    @cached_property
    def remote(self) -> Remote | None:
        """`origin`, or else the first remote."""
        urls: dict[str, str] = dict(re.findall(_REMOTE_SECTION_PATTERN, self._read_config()))
        if not urls:
            return None
        name = "origin" if "origin" in urls else next(iter(urls))
        url = urls[name]
        match = re.fullmatch(_URL_PATTERN, url) or re.fullmatch(_SCP_URL_PATTERN, url)
        if match:
            url = f"{match[1].lower()}/{match[2].lstrip('/')}"
        else:
            url = os.path.realpath(os.path.join(self.root, url.removeprefix("file://")))
        return Remote(name, url.rstrip("/").removesuffix(".git").rstrip("/"))

    def read_head(self) -> Head:
        """Return the commit and branch that are checked out now."""
        text = read_small_file(self.git_dir, "HEAD") or ""
        if not text.startswith("ref: "):
            return Head(text or None, None)
        if self._has_reftable:
            return Head(self.git.resolve_commit(), self.git.run("branch", "--show-current") or None)
        ref = text.removeprefix("ref: ")
        return Head(self._resolve_ref(ref), ref.removeprefix(_BRANCH_REF_PREFIX))

    def resolve_branch(self, branch: str) -> str | None:
        """Return the tip of the local `branch`, or else of `origin`'s, or None."""
        if ".." in branch:  # Not a valid branch name, and the name is used as a path.
            return None
        local_tip = self._resolve_ref(_BRANCH_REF_PREFIX + branch)
        return local_tip or self._resolve_ref(f"refs/remotes/origin/{branch}")

    def is_default_branch(self, branch: str | None) -> bool:
        """Return whether `branch` is `main`, `master` or the default branch of `origin`."""
        return branch in ("main", "master") or branch == self._default_branch

    def get_shallow_version(self) -> str:
        """Return a value that changes when a shallow clone is deepened."""
        return get_file_version(self.common_dir, "shallow")

    def get_relative_path(self, path: str) -> str:
        """Return `path` relative to `root`, with forward slashes, or unchanged if it is outside."""
        directory, name = os.path.split(os.path.abspath(path))
        relative_path = os.path.relpath(os.path.join(os.path.realpath(directory), name), self.root)
        relative_path = relative_path.replace(os.sep, "/")
        return path if relative_path.partition("/")[0] == os.pardir else relative_path

    @cached_property
    def _default_branch(self) -> str:
        ref = "refs/remotes/origin/HEAD"
        if self._has_reftable:
            target = self.git.run("for-each-ref", "--format=%(symref)", ref)
        else:
            target = (read_small_file(self.common_dir, ref) or "").removeprefix("ref: ")
        return target.removeprefix("refs/remotes/origin/")

    @cached_property
    def _has_reftable(self) -> bool:
        return os.path.isdir(os.path.join(self.common_dir, "reftable"))

    def _read_config(self) -> str:
        return read_small_file(self.common_dir, "config") or ""

    def _resolve_ref(self, ref: str) -> str | None:
        loose_ref = None if self._has_reftable else read_small_file(self.common_dir, ref)
        if self._has_reftable or (loose_ref and loose_ref.startswith("ref: ")):
            return self.git.resolve_commit(ref)
        if loose_ref:
            return loose_ref
        version = get_file_version(self.common_dir, "packed-refs")
        if version != self._packed_refs[0]:
            text = read_small_file(self.common_dir, "packed-refs")
            self._packed_refs = version, f"\n{text}\n", {}
        _, text, commits = self._packed_refs
        if ref not in commits:
            end = text.find(f" {ref}\n")
            commits[ref] = text[text.rfind("\n", 0, end) + 1 : end] if end > 0 else None
        return commits[ref]


def read_small_file(*parts: str) -> str | None:
    """Return the stripped text of the file whose path is `parts`, or None if it is unreadable."""
    try:
        descriptor = os.open("/".join(parts), os.O_RDONLY)
        try:
            data = os.read(descriptor, _INITIAL_READ_BYTES)
            if len(data) == _INITIAL_READ_BYTES:
                data += os.read(descriptor, os.fstat(descriptor).st_size)
        finally:
            os.close(descriptor)
    except OSError, ValueError:
        return None
    return data.decode(errors="replace").strip()


def get_file_version(*parts: str) -> str:
    """Return the mtime and size of the file whose path is `parts`, or "" if it does not exist."""
    path = "/".join(parts)
    try:
        # Most of these files are missing, and `access` is several times faster than an exception.
        stat = os.access(path, os.F_OK) and os.stat(path)
    except OSError:
        return ""
    return f"{stat.st_mtime_ns}:{stat.st_size}" if stat else ""
