"""A cache of files that are derived from a model's files and load faster than them."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def load_cached[T](
    source_path: Path, variant: str, build: Callable[[Path], None], load: Callable[[Path], T]
) -> T:
    """Return `load(directory)`, for a directory that `build(directory)` filled.

    The directory is reused until `source_path` or `variant` changes, and rebuilt if `load` fails.
    """
    directory = _get_cache_directory(source_path, variant)
    with suppress(Exception):  # the entry is missing or corrupt
        return load(directory)
    with suppress(Exception):  # the cache is read-only or full, or another process wrote it first
        _build_atomically(directory, build)
    with suppress(Exception):
        return load(directory)
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        build(Path(temporary_directory))
        return load(Path(temporary_directory))


def _build_atomically(directory: Path, build: Callable[[Path], None]) -> None:
    """Build in a sibling of `directory`: partially written weights would load without an error."""
    from shutil import rmtree

    temporary_directory = directory.with_suffix(f".{os.urandom(6).hex()}.partial")
    temporary_directory.mkdir(parents=True)
    try:
        build(temporary_directory)
        for path in temporary_directory.iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        rmtree(directory, ignore_errors=True)
        temporary_directory.rename(directory)
    finally:
        to_delete = [temporary_directory]
        if directory.exists():
            # A process that exits without cleanup, as a hook does, may also have left one.
            to_delete = list(directory.parent.glob(f"{directory.name}.*.partial"))
        for partial_directory in to_delete:
            rmtree(partial_directory, ignore_errors=True)


def _get_cache_directory(source_path: Path, variant: str) -> Path:
    from huggingface_hub.constants import HF_ASSETS_CACHE
    from xxhash import xxh3_64_hexdigest

    stat = source_path.stat()
    cache_key = source_path.resolve(), stat.st_size, stat.st_mtime_ns, variant
    return Path(HF_ASSETS_CACHE, "salience", xxh3_64_hexdigest(ascii(cache_key).encode()))
