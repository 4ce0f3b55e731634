"""`BatchedWrite`: a long job as a series of short transactions, between which others can write."""

import time
from contextlib import ExitStack
from typing import Any, Self

from salience.storage.backend import Backend
from salience.storage.table import Table

_MAX_TRANSACTION_SECS = 0.3


class WriteConflict(Exception):
    """Another writer has invalidated a job's work. The job catches this, and starts again."""


class BatchedWrite:
    """A context manager for transactions on `backend`. An error rolls back only the current one."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._transaction = ExitStack()
        self._tables: dict[str, Table] = {}
        self._locked_names: tuple[str, ...] = ()
        self._deadline = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._transaction.__exit__(*exception)

    def lock_namespaces(self, *names: str) -> list[Table]:
        """Commit, begin a transaction on the namespaces `names`, and return their tables.

        A name always returns the same table. Raise `WriteConflict` for a discarded staging copy.
        """
        if self._locked_names:
            self._transaction.close()
            self._backend.yield_write_lock()
        opened_tables = self._transaction.enter_context(self._backend.write_namespaces(names))
        for name, opened in opened_tables.items():
            table = self._tables.setdefault(name, opened)
            if opened.state.parent != table.state.parent:
                raise WriteConflict
            opened.state.name = table.state.name  # a staging copy uses its parent's name
            table.state = opened.state
            table.connection = opened.connection
        self._locked_names = names
        self._deadline = time.monotonic() + _MAX_TRANSACTION_SECS
        return [self._tables[name] for name in names]

    def commit_if_due(self) -> None:
        """Start a new transaction on the same namespaces, if the current one has run for long."""
        if time.monotonic() >= self._deadline:
            self.lock_namespaces(*self._locked_names)
