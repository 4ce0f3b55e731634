"""Guards that keep an import or export from damaging an existing file, above all the store's."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from salience.core.scope import Scope
from salience.errors import InvalidInput
from salience.utils.atomic_write import OWNER_ONLY_MODE, atomic_write
from salience.utils.partial_files import reserve_partial_path


def reject_store_file(scope: Scope, path: Path) -> None:
    """Raise InvalidInput if `path` is, or links to, the database file of `scope` or a sidecar."""
    if scope.backend.owns_file(path):
        raise InvalidInput(f"{path} is the store's own file. Pass a different path.")


@contextmanager
def open_output_file(path: Path, *, overwrite: bool) -> Iterator[TextIO]:
    """Write `path` atomically, with owner-only permissions. It may exist only if `overwrite`."""
    target = Path(os.path.realpath(path))
    exists_error = InvalidInput(f"{path} exists. Pass a different path, or --force to replace it.")
    try:
        if target.exists() and not target.is_file():
            raise InvalidInput(f"{path} is a directory or a device. Pass a regular file's path.")
        if target.exists() and not overwrite:
            raise exists_error
        with (
            reserve_partial_path(target) as partial_path,
            atomic_write(
                target, mode=OWNER_ONLY_MODE, keep_mode=False, temporary_path=partial_path
            ) as binary_file,
        ):
            output = io.TextIOWrapper(binary_file, "utf-8", newline="")
            yield output
            output.detach()
            if not overwrite:
                # Another process may have created the file since the check above.
                target.touch(OWNER_ONLY_MODE, exist_ok=False)
    except FileExistsError:
        raise exists_error from None
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}.") from error
