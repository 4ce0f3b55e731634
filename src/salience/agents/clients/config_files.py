"""Read config files, and replace them atomically, preserving their symlinks and permissions."""

import difflib
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from salience.errors import InvalidInput
from salience.utils.atomic_write import OWNER_ONLY_MODE, atomic_write

BOM = "\ufeff"
RETRY_HINT = " Fix the file and retry."


@dataclass(frozen=True)
class Change:
    """A config file's text before and after an edit. None means that the file does not exist."""

    path: Path
    before: str | None
    after: str | None

    @property
    def action(self) -> str:
        """One of "create", "update", "delete" and "keep"."""
        if self.before == self.after:
            return "keep"
        if self.before is None:
            return "create"
        return "delete" if self.after is None else "update"

    @property
    def diff(self) -> str:
        """A unified diff with no context lines, because adjacent lines often contain API keys."""
        old_lines = (self.before or "").splitlines()
        new_lines = (self.after or "").splitlines()
        name = str(self.path)
        return "\n".join(difflib.unified_diff(old_lines, new_lines, name, name, n=0, lineterm=""))


@contextmanager
def translate_file_errors(path: Path) -> Iterator[None]:
    """Convert a read, parse or write error in the block to an InvalidInput that names `path`."""
    try:
        yield
    except InvalidInput:  # a ValueError whose message is already complete
        raise
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        if isinstance(error, UnicodeDecodeError):
            cause = "the file is not encoded as UTF-8"
        raise InvalidInput(f"Cannot use {path}: {cause}.{RETRY_HINT}") from error


def detect_line_ending(text: str) -> str:
    """Return the last line ending in `text`, since new lines are usually added at the end."""
    return "\r\n" if text.rpartition("\n")[0].endswith("\r") else "\n"


def read_config(path: Path) -> str | None:
    """Return the text of `path` with its line endings and BOM, or None if it does not exist."""
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return None


def apply_changes(changes: Sequence[Change], *, private: bool) -> None:
    """Apply `changes`. Every temporary file is written before the first file is replaced.

    If `private` is true, a new file is readable only by its owner.
    """
    changes = [change for change in changes if change.action != "keep"]
    with ExitStack() as staged_writes:
        for change in changes:
            with translate_file_errors(change.path):
                if change.before is not None and not os.access(change.path, os.W_OK):
                    raise ValueError("the file is read-only")
            if change.after is not None:
                staged_writes.enter_context(_stage_write(change.path, change.after, private))
        for change in changes:
            # A running client may have saved its config since it was read.
            if read_config(change.path) != change.before:
                raise InvalidInput(
                    f"{change.path} changed while it was being edited. Retry the command."
                )
    for change in changes:
        if change.after is None:
            with translate_file_errors(change.path):
                change.path.unlink()


@contextmanager
def _stage_write(path: Path, text: str, private: bool) -> Iterator[None]:
    """Write `text` to a temporary file, which replaces `path` if the block succeeds."""
    with translate_file_errors(path):
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(target, mode=OWNER_ONLY_MODE if private else 0o666) as file:
            file.write(text.encode())
            file.flush()
            yield
