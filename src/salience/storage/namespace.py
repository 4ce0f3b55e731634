"""A namespace's state and key range, and a transaction that is bound to them.

Each namespace owns a range of 64-bit integers that starts at its `base`. A memory's primary key,
`seq`, is `base` plus its slot in the search index. A namespace's rows are therefore contiguous,
and no query needs the namespace's name. Row versions are offset by `base` in the same way.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from salience.errors import StoreCorrupt
from salience.models.scoring import ScoreWeights
from salience.storage.dialect import Connection, Dialect, Row

NAMESPACE_RANGE_SIZE = 1 << 40
NAMESPACE_RANGE_SQL = "seq >= :base AND seq < :end"
NAMESPACE_RANGE_NO_INDEX_SQL = "+seq >= :base AND +seq < :end"
"""The same predicate. The unary plus stops the planner from choosing the index on `seq`."""
NAMESPACE_BASE_SQL = f"number * {NAMESPACE_RANGE_SIZE}"
"""The `base` of a row of the `spaces` table."""
NAMESPACE_HAS_MEMORIES_SQL = f"""parent IS NULL AND EXISTS (SELECT 1 FROM memories
    WHERE seq >= {NAMESPACE_BASE_SQL} AND seq < {NAMESPACE_BASE_SQL} + {NAMESPACE_RANGE_SIZE})"""
"""A predicate on a row of the `spaces` table."""
COUNT_ALL_MEMORIES_SQL = f"""SELECT count(*) FROM memories WHERE seq / {NAMESPACE_RANGE_SIZE}
    NOT IN (SELECT number FROM spaces WHERE parent IS NOT NULL)"""

_NONCE_LENGTH = 8  # hexadecimal digits
_MAX_NONCES = 64
_STATE_COLUMNS = (
    "size", "version", "generation", "model", "dimensions", "encoding", "weights",
    "analyzer_version", "chunker_version", "calibration", "nonces", "model_source", "parent",
)  # fmt: skip
_SELECT_STATE_SQL = (
    f"SELECT {NAMESPACE_BASE_SQL}, {', '.join(_STATE_COLUMNS)} FROM spaces WHERE name = :name"
)
_STATE_ASSIGNMENTS_SQL = ", ".join(f"{column} = :{column}" for column in _STATE_COLUMNS)
_NUMBER_SQL = f"number = :base / {NAMESPACE_RANGE_SIZE}"
_UPDATE_STATE_SQL = f"UPDATE spaces SET {_STATE_ASSIGNMENTS_SQL} WHERE {_NUMBER_SQL}"
_INSERT_STATE_SQL = "INSERT INTO spaces (name) VALUES (:name) ON CONFLICT DO NOTHING"


@dataclass
class NamespaceState:
    """A row of the `spaces` table. A namespace without a row has the empty range at `base` 0."""

    name: str
    base: int = 0
    size: int = 0
    """The number of allocated slots."""
    version: int = 0
    """Incremented by each write transaction."""
    generation: int = 0
    """Incremented when slots are renumbered."""
    model: str | None = None
    """The name of the embedder that produced the vectors, or None if callers supplied them."""
    dimensions: int | None = None
    encoding: str | None = None
    weights: str | None = None
    """The saved `ScoreWeights`, as JSON."""
    analyzer_version: int = 1
    """The version of the analyzer that extracted the indexed terms."""
    chunker_version: int = 1
    """The version of the chunker that split the memories into passages."""
    calibration: str | None = None
    """The measured calibration of `model`, as JSON."""
    nonces: str = ""
    """A random value for each of the latest versions, concatenated, newest first."""
    model_source: str | None = None
    """The value of `embedder` that opens `model`, if there is one."""
    parent: int | None = None
    """Set only for a hidden copy of a namespace. See `staging`."""

    @property
    def number(self) -> int:
        return self.base // NAMESPACE_RANGE_SIZE

    def advance_version(self) -> None:
        """Increment `version`, and give it a nonce."""
        self.version += 1
        nonce = os.urandom(_NONCE_LENGTH // 2).hex()
        self.nonces = (nonce + self.nonces)[: _MAX_NONCES * _NONCE_LENGTH]

    def descends_from(self, other: NamespaceState) -> bool:
        """Return whether this state provably is `other`, or resulted from writes to it.

        Versions cannot prove that, because a restored database repeats them.
        """
        write_count = self.version - other.version
        if not 0 <= write_count < _MAX_NONCES:
            return False
        nonce = self.nonces[write_count * _NONCE_LENGTH :][:_NONCE_LENGTH]
        return nonce == other.nonces[:_NONCE_LENGTH]

    @property
    def saved_weights(self) -> ScoreWeights | None:
        if self.weights is None:
            return None
        with translate_decode_errors("weights entry", self.name):
            return ScoreWeights(**json.loads(self.weights))


class SlotRange(NamedTuple):
    """The index slots of one memory: one for each passage, starting at `slot`."""

    slot: int
    passage_count: int
    embedded: bool


class NamespaceTransaction:
    """An open transaction, with the state of one namespace."""

    def __init__(self, connection: Connection, dialect: Dialect, state: NamespaceState) -> None:
        self.connection = connection
        self.dialect = dialect
        self.state = state

    @classmethod
    def open_for_read(cls, connection: Connection, dialect: Dialect, name: str) -> Self:
        """Load the state of the namespace `name` through `connection`, without locking it."""
        rows = connection.fetch_rows(_SELECT_STATE_SQL, {"name": name})
        state = NamespaceState(name, *rows[0]) if rows else NamespaceState(name)
        return cls(connection, dialect, state)

    @classmethod
    def open_for_write(cls, connection: Connection, dialect: Dialect, name: str) -> Self:
        """Lock the namespace `name`, creating it if it is missing, and increment its version."""
        params = {"name": name}
        lock_sql = f"{_SELECT_STATE_SQL} {dialect.lock_clause}"
        while not (rows := connection.fetch_rows(lock_sql, params)):
            connection.fetch_rows(_INSERT_STATE_SQL, params)
        state = NamespaceState(name, *rows[0])
        state.advance_version()
        return cls(connection, dialect, state)

    def save_state(self) -> None:
        """Write `state` to the `spaces` table."""
        self.connection.fetch_rows(_UPDATE_STATE_SQL, vars(self.state))

    def rename(self, name: str) -> None:
        """Set the name in the `spaces` table to `name`. `state` keeps its name."""
        self.execute(f"UPDATE spaces SET name = :name WHERE {_NUMBER_SQL}", name=name)

    def execute(self, sql: str, **params: Any) -> list[Row]:
        """Execute `sql` with `params`, and the namespace's `:base`, `:end` and `:version`.

        For use inside `salience.storage` only. Other packages call named methods.
        """
        base = self.state.base
        params["base"] = base
        params["end"] = base + NAMESPACE_RANGE_SIZE
        params["version"] = base + self.state.version
        return self.connection.fetch_rows(sql, params)


@contextmanager
def translate_decode_errors(row_kind: str, namespace: str) -> Iterator[None]:
    """Raise `StoreCorrupt` if the block fails to decode a `row_kind` of `namespace`."""
    try:
        yield
    except (ValueError, TypeError, OverflowError) as error:
        raise StoreCorrupt(
            f"A stored {row_kind} in namespace {namespace!r} is damaged. "
            "Restore the store from a backup, or run `salience verify --salvage NEW_FILE`."
        ) from error
