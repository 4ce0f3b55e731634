"""Loading NumPy arrays from SQLite, and growing them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from salience.storage.index import Array
from salience.storage.table import Table


def select_int_arrays(
    table: Table, columns: Sequence[str], from_sql: str, **params: Any
) -> list[Array]:
    """Select the integer `columns` from `from_sql` with `params` on `table`, as one array each.

    Parsing one concatenated string is much faster than fetching many rows.
    """
    aggregates = ", ".join(f"group_concat({column})" for column in columns)
    [texts] = table.execute(f"SELECT {aggregates} FROM {from_sql}", **params)
    return [np.fromstring(text or "", np.intp, sep=",") for text in texts]


def ensure_capacity(array: Array, size: int) -> Array:
    """Return `array` if it has at least `size` rows, or else a larger copy padded with zeros."""
    if size <= len(array):
        return array
    resized = np.zeros((size + size // 4 + 16, *array.shape[1:]), array.dtype)
    resized[: len(array)] = array
    return resized
