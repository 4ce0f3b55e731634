"""The connection and dialect interfaces through which shared SQL runs on each database."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol

Row = tuple[Any, ...]
Params = Mapping[str, Any]

COMPARISON_OPERATORS = {"eq": "=", "ne": "<>", "gt": ">", "gte": ">=", "lt": "<", "lte": "<="}


class Connection(Protocol):
    """A connection with an open transaction."""

    def fetch_rows(self, sql: str, params: Params = ...) -> list[Row]:
        """Execute `sql` with the `:named` parameters in `params`, and return any result rows."""

    def insert_rows(self, table: str, columns: Sequence[str], rows: Iterable[Row]) -> None:
        """Insert `rows`, which hold the values of `columns`, into `table`."""


class Dialect(Hashable, Protocol):
    """SQL that differs between databases. Each `param` is a placeholder for JSON text."""

    like_operator: str
    """The case-insensitive LIKE operator."""
    lock_clause: str
    """The suffix that makes a SELECT lock its rows."""

    def build_array_select(self, param: str, item_type: type[int] | type[str], /) -> str:
        """Return a SELECT of the JSON array `param`, as one `item_type` column named `value`."""

    def build_json_predicate(
        self, column: str, keys: Sequence[str], operator: str, param: str
    ) -> str:
        """Return a predicate on one entry of the JSON object in `column`.

        `keys` are the placeholders for the entry's path. `operator` is a key of
        `COMPARISON_OPERATORS` other than `ne`, or `in`, or `contains` (the entry is an array with
        that item), or `exists`, which ignores `param`. The predicate is never NULL, and values of
        different JSON types never match.
        """
