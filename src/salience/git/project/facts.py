"""The input and the output of the modules in this package."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from salience.git.code.snapshot import Snapshot
from salience.git.file_types import decode_text

FactKind = Literal["stack", "commands", "workspace", "ci", "policy", "rule"]

SAFE_NAME = re.compile(r"[\w@][\w@./-]{0,80}")
"""Matches a name that can be copied from an untrusted file into a sentence or a command."""

_MAX_FILE_BYTES = 300_000


@dataclass(frozen=True)
class ProjectFact:
    """One line about a project.

    Attributes:
        kind: What the line describes.
        key: Identifies the line across commits, so that a new text supersedes the old one.
        text: The line.
        sources: The paths of the files that it is derived from.
        package: The directory of the package that it applies to, if not to the whole repository.
        is_obvious: Whether a listing of the files shows as much, so that a briefing omits it.
    """

    kind: FactKind
    key: str
    text: str
    sources: tuple[str, ...]
    package: str = ""
    is_obvious: bool = False


@dataclass(frozen=True)
class ProjectDirectory:
    """The files of `snapshot` under `prefix`, which is empty or ends with a slash."""

    snapshot: Snapshot
    prefix: str = ""

    @cached_property
    def paths(self) -> set[str]:
        """The paths of the files, relative to `prefix`."""
        files = self.snapshot.files
        return {path.removeprefix(self.prefix) for path in files if path.startswith(self.prefix)}

    def find_paths(self, pattern: str) -> list[str]:
        """Return the `paths` that match `pattern` in full, shallowest first."""
        matches = filter(re.compile(pattern).fullmatch, self.paths)
        return sorted(matches, key=lambda path: (path.count("/"), path))

    def read_texts(self, paths: Iterable[str]) -> dict[str, str]:
        """Map each of the relative `paths` that exists to its text, in the order given."""
        files = self.snapshot.files
        full_paths = [
            self.prefix + path
            for path in paths
            if path in self.paths and files[self.prefix + path].size <= _MAX_FILE_BYTES
        ]
        contents = dict(self.snapshot.read_files(full_paths))
        return {
            path.removeprefix(self.prefix): decode_text(contents[path]).replace("\r\n", "\n")
            for path in full_paths
            if path in contents
        }


def load_yaml(text: str) -> object:
    """Return the document in `text` with every scalar as a string, or None if it is invalid."""
    import yaml

    try:
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError, RecursionError:
        return None
