"""The `erased` table, by which an import recognizes a memory that was forgotten.

A row is a SHA-256 digest of a namespace's name and an id. It outlives the namespace, yet contains
neither its name nor the id, which can be an alias that a user chose.
"""

import json
from collections.abc import Iterable

from salience.storage.dialect import Connection, Dialect
from salience.storage.namespace import NamespaceTransaction


class ErasedIdQueries(NamespaceTransaction):
    """The methods of `Table` for erased ids. An id is any string: a memory's id or an alias."""

    def add_erased_ids(self, ids: Iterable[str]) -> None:
        """Record that `ids` were erased from this namespace."""
        insert_digests(self.connection, self.dialect, self._compute_digests(ids))

    def has_erased_ids(self) -> bool:
        """Return whether any id was erased from any namespace."""
        return bool(self.execute("SELECT 1 FROM erased LIMIT 1"))

    def find_erased_ids(self, ids: Iterable[str]) -> set[str]:
        """Return those of `ids` that were erased from this namespace."""
        ids_by_digest = self._compute_digests(ids)
        rows = self.execute(
            f"SELECT digest FROM erased WHERE {self._build_digest_predicate()}",
            digests=json.dumps(list(ids_by_digest)),
        )
        return {ids_by_digest[digest] for (digest,) in rows}

    def delete_erased_ids(self, ids: Iterable[str]) -> None:
        """Delete the record that `ids` were erased from this namespace."""
        self.execute(
            f"DELETE FROM erased WHERE {self._build_digest_predicate()}",
            digests=json.dumps(list(self._compute_digests(ids))),
        )

    def _build_digest_predicate(self) -> str:
        return f"digest IN ({self.dialect.build_array_select(':digests', str)})"

    def _compute_digests(self, ids: Iterable[str]) -> dict[str, str]:
        """Return `ids` by digest."""
        from hashlib import sha256

        return {
            sha256(json.dumps([self.state.name, erased_id]).encode()).hexdigest()[:32]: erased_id
            for erased_id in ids
        }


def insert_digests(connection: Connection, dialect: Dialect, digests: Iterable[str]) -> None:
    """Add `digests` to the `erased` table, skipping those that it contains."""
    digests_sql = dialect.build_array_select(":digests", str)
    connection.fetch_rows(
        f"INSERT INTO erased {digests_sql} WHERE TRUE ON CONFLICT DO NOTHING",
        {"digests": json.dumps(list(digests))},
    )
