"""The hash of a label in the `labels` table. See `filter_index`."""

from zlib import crc32

ERROR_LABELS_VERSION = 2
"""The first analyzer version whose index has labels for the words of errors."""


def hash_label(column: str, key: str | None, value: object) -> int:
    """Return the label for `value` in `column`, or under `key` in that JSON column."""
    if type(value) in (int, float):
        value = float(str(value)) + 0.0  # 1 and 1.0 must hash alike, as must 0 and -0.0
    return crc32(f"{column}\0{key}\0{value}".encode()) >> 1


def hash_error_word(word: str) -> int:
    """Return the label of a memory that describes an error with `word`."""
    return hash_label("error", None, word)
