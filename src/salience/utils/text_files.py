"""Reading users' text files in their detected encoding."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from salience.errors import InvalidInput

# Encodings that a few bytes can distinguish. With more candidates, "It’s" is decoded as "Itís".
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1251", "cp932", "cp949", "gb18030"),
)
_BLOCK_SIZE = 1 << 20


@contextmanager
def translate_read_errors(path: Path | str) -> Iterator[None]:
    """Raise InvalidInput, which names `path`, if the block raises OSError."""
    try:
        yield
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}. Check the path.") from error


@contextmanager
def open_text(data: Path | bytes, name: str) -> Iterator[TextIO]:
    """Open `data` in its detected encoding, with LF line endings. `name` appears in errors."""
    import chardet

    with (
        translate_read_errors(name),
        io.BytesIO(data) if isinstance(data, bytes) else data.open("rb") as file,
    ):
        sample = _read_sample(file)
        detection = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS)
        encoding = detection["encoding"]
        if encoding is None:
            raise InvalidInput(f"{name} is not a text file. Save it as CSV, JSON or Markdown.")
        file.seek(0)
        try:
            with io.TextIOWrapper(file, encoding) as stream:
                yield stream
        except UnicodeDecodeError as error:
            invalid_bytes = error.object[error.start : error.end].hex(" ")
            raise InvalidInput(
                f"{name} is not valid {encoding}: it contains the bytes {invalid_bytes}. "
                "Save it as UTF-8."
            ) from error


def _read_sample(file: BinaryIO) -> bytes:
    """Return the first block of lines in `file` that is not plain ASCII, or else the last."""
    sample = b""
    while sample.isascii() and b"\0" not in sample and (block := file.read(_BLOCK_SIZE)):
        sample = block + file.readline(_BLOCK_SIZE)
    return sample
