"""Replacing a file atomically."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

OWNER_ONLY_MODE = 0o600


@contextmanager
def atomic_write(
    target: Path, *, mode: int = 0o666, keep_mode: bool = True, temporary_path: Path | None = None
) -> Iterator[BinaryIO]:
    """Yield a file that replaces `target` if the block ends without an error.

    It has the permissions of the file that it replaces. If there is none, or without `keep_mode`,
    it has `mode` minus the umask. A symlink is replaced too: resolve it to write through it.
    `temporary_path`, in the same directory, is where it is written first.
    """
    temporary_path = temporary_path or target.with_name(f".salience-{os.urandom(6).hex()}.partial")
    existing_mode = target.stat().st_mode if keep_mode and target.exists() else None
    temporary_path.touch(mode if existing_mode is None else OWNER_ONLY_MODE, exist_ok=False)
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if existing_mode is not None:
            temporary_path.chmod(existing_mode)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
