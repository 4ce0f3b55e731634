"""Run git on one worktree: read-only, offline, and independent of the user's configuration."""

import os
import re
import subprocess
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

from salience.errors import RepositoryError

# Git sets many GIT_* variables for its hooks, which would redirect a command to another repository.
# These only locate git itself, and its configuration, such as safe.directory.
_INHERITED_VARIABLE_PREFIXES = (
    "GIT_CONFIG_",
    "GIT_EXEC_PATH",
    "GIT_CEILING_DIRECTORIES",
    "GIT_DISCOVERY_",
)

_ENVIRONMENT_OVERRIDES = {
    "LC_ALL": "C",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    # A partial clone would otherwise fetch each missing blob over the network.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_FLUSH": "0",
}

_CONFIG_OVERRIDES = (
    "color.ui=false",
    f"core.attributesFile={os.devnull}",
    "core.fsmonitor=false",
    "core.quotePath=false",
    "diff.suppressBlankEmpty=false",
    "i18n.logOutputEncoding=UTF-8",
    "log.follow=false",
    "log.showRoot=true",
    "log.showSignature=false",
)

# No config key disables external diff drivers, so each command that could run one gets options.
_DIFF_COMMANDS = frozenset({"diff", "diff-tree", "log", "show"})
_DIFF_OPTIONS = ("--no-ext-diff", "--no-textconv", "--no-color")

_READ_CHUNK_BYTES = 1 << 16
_MAX_DIFF_FILE_SIZE = "512k"
_MAX_TIMESTAMP = 253_402_214_400  # Git accepts dates after the year 9999; datetime does not.


class TreeEntry(NamedTuple):
    """A regular file in a commit."""

    path: str
    blob: str
    size: int


def make_literal_pathspec(path: str) -> str:
    """Return a pathspec that matches only `path`, even if it contains wildcard characters."""
    return f":(literal){path}"


def parse_timestamp(seconds: str) -> datetime:
    """Convert the Unix time `seconds`, as git prints it. An invalid or too large one is clamped."""
    timestamp = min(int(seconds), _MAX_TIMESTAMP) if seconds.isdigit() else 0
    return datetime.fromtimestamp(timestamp, UTC)


class Git:
    """Runs git in the worktree or bare repository at `path`, and decodes its output as UTF-8.

    `config` contains additional `key=value` configuration overrides.
    """

    def __init__(self, path: str | os.PathLike[str], *, config: Iterable[str] = ()) -> None:
        self.path = Path(path)
        self._config = (*_CONFIG_OVERRIDES, *config)

    @classmethod
    def discover(cls, directory: str | os.PathLike[str]) -> Git:
        """Return an instance for the root of the repository that contains `directory`."""
        git = cls(directory)
        is_in_worktree = git.run("rev-parse", "--is-inside-work-tree") == "true"
        option = "--show-toplevel" if is_in_worktree else "--absolute-git-dir"
        with git.open_stream("rev-parse", option) as output:
            root = os.fsdecode(output.read().removesuffix(b"\n"))
        return cls(root)

    @cached_property
    def is_partial(self) -> bool:
        """Whether this is a partial clone, which lacks most past versions of its files."""
        pattern = r"^(remote\..+\.promisor=true|extensions\.partialclone=)"
        return re.search(pattern, self.run("config", "--list"), re.MULTILINE) is not None

    def as_partial_clone(self) -> Git:
        """Return an instance for this repository with `is_partial` set."""
        git = Git(self.path)
        git.is_partial = True
        return git

    def with_diff_size_limit(self) -> Git:
        """Return an instance for this repository whose diffs treat large files as binary."""
        return Git(self.path, config=[f"core.bigFileThreshold={_MAX_DIFF_FILE_SIZE}"])

    def run(self, *args: str, input: Iterable[str] = ()) -> str:
        """Run git with `args` and the lines of `input`. Return stdout without its last newline."""
        with self.open_stream(*args, input=input) as output:
            return output.read().decode(errors="replace").removesuffix("\n")

    def iter_records(self, *args: str, input: Iterable[str] = ()) -> Generator[str]:
        """Run git with `args` and the lines of `input`, and yield its NUL-terminated records."""
        with self.open_stream(*args, input=input) as output:
            buffer = bytearray()
            while chunk := output.read(_READ_CHUNK_BYTES):
                complete, separator, remainder = chunk.rpartition(b"\0")
                if separator:
                    yield from (buffer + complete).decode(errors="replace").split("\0")
                    buffer.clear()
                buffer += remainder
            if buffer:
                yield buffer.decode(errors="replace")

    @contextmanager
    def open_stream(
        self, *args: str, input: Iterable[str] = (), pipe: IO[bytes] | None = None
    ) -> Iterator[IO[bytes]]:
        """Run git with `args` and open its binary stdout, which must be read to the end.

        Its stdin is `pipe`, another command's output, or else the lines of `input`.
        """
        # Files, unlike pipes, have no buffer limit, so the two processes cannot deadlock.
        with tempfile.TemporaryFile() as input_file, tempfile.TemporaryFile() as error_file:
            input_file.writelines(f"{line}\n".encode() for line in input)
            input_file.seek(0)
            with self._start_process(args, pipe or input_file, error_file) as process:
                assert process.stdout is not None
                try:
                    yield process.stdout
                except BaseException:
                    process.kill()
                    raise
            if process.returncode:
                error_file.seek(0)
                stderr = error_file.read().decode(errors="replace")
                raise self._create_error(args[0], process.returncode, stderr)

    def resolve_commit(self, revision: str = "HEAD") -> str | None:
        """Return the full hash of the commit that `revision` names, or None if there is none."""
        if "\n" in revision:
            return None
        fields = self.run("cat-file", "--batch-check", input=[f"{revision}^{{commit}}"]).split()
        return fields[0] if fields[1:2] == ["commit"] and fields[-1].isdigit() else None

    def filter_existing_objects(self, hashes: Iterable[str]) -> set[str]:
        """Return the `hashes` of the objects that exist in this clone."""
        lines = self.run("cat-file", "--batch-check=%(objectname)", input=hashes).splitlines()
        return {line for line in lines if " " not in line}

    def list_tree(self, commit: str = "HEAD", *paths: str) -> list[TreeEntry]:
        """List the regular files of `commit`, limited to `paths` if any are given.

        Symbolic links and submodules are excluded.
        """
        entries = []
        options = ("-rlz", "--full-tree", "--end-of-options")
        pathspecs = map(make_literal_pathspec, paths)
        for record in self.iter_records("ls-tree", *options, commit, *pathspecs):
            details, _, path = record.partition("\t")
            mode, _, blob, size = details.split()
            if mode.startswith("100") and size.isdigit():
                entries.append(TreeEntry(path, blob, int(size)))
        return entries

    def list_differing_files(self, commit: str, other: str) -> list[TreeEntry]:
        """List the regular files of `commit` that are missing or different in `other`."""
        options = ("-r", "-z", "--no-renames", "--end-of-options")
        records = self.iter_records("diff-tree", *options, commit, other, "--")
        changes = zip(records, records, strict=True)
        blobs = {path: header.split()[2] for header, path in changes if header.startswith(":100")}
        if not blobs:
            return []
        sizes = self.run("cat-file", "--batch-check=%(objectsize)", input=blobs.values())
        return [
            TreeEntry(path, blob, int(size))
            for (path, blob), size in zip(blobs.items(), sizes.split("\n"), strict=True)
            if size.isdigit()
        ]

    def read_blobs(self, ids: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Yield (id, content) for each of `ids` that exists, in order, from a single process."""
        with self.open_stream("cat-file", "--batch", "--buffer", input=ids) as output:
            for header in output:
                blob, *_, size = header.split()
                if size.isdigit():
                    yield blob.decode(), output.read(int(size))
                    output.read(1)

    def _start_process(
        self, args: tuple[str, ...], stdin: IO[bytes], stderr: IO[bytes]
    ) -> subprocess.Popen[bytes]:
        command = ["git", "--no-pager", "-C", str(self.path)]
        for override in self._config:
            command += ["-c", override]
        command += [args[0], *(_DIFF_OPTIONS if args[0] in _DIFF_COMMANDS else ()), *args[1:]]
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(_INHERITED_VARIABLE_PREFIXES)
        }
        try:
            return subprocess.Popen(
                command,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=environment | _ENVIRONMENT_OVERRIDES,
            )
        except OSError as error:
            raise RepositoryError(
                f"Cannot run git ({error.strerror}). Install git and add it to PATH."
            ) from error

    def _create_error(self, subcommand: str, exit_code: int, stderr: str) -> RepositoryError:
        if "not a git repository" in stderr:
            return RepositoryError(
                f"{self.path} is not in a git repository. Change to one, or run `git init` there."
            )
        reason = " ".join(stderr.split()).removeprefix("fatal: ") or f"exit code {exit_code}"
        return RepositoryError(f"`git {subcommand}` failed in {self.path}: {reason}")
