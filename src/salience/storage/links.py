"""The `links` table: relations between a memory and the later ones that may replace it."""

import json
from collections.abc import Collection, Iterable

from salience.models.link import Link, LinkKind, LinkState
from salience.storage.checksums import LINKS, append_checksum, strip_checksum
from salience.storage.namespace import NamespaceTransaction, translate_decode_errors


class LinkQueries(NamespaceTransaction):
    """The methods of `Table` for links. Two ids and a kind identify a link."""

    def get_links(
        self,
        ids: Collection[str] | None = None,
        *,
        kind: LinkKind | None = None,
        state: LinkState | None = None,
    ) -> list[Link]:
        """Return, sorted, all links or those with either memory in `ids`, of `kind` in `state`."""
        sql = f"SELECT {LINKS.columns_sql} FROM links WHERE base = :base"
        if kind:
            sql += " AND kind = :kind"
        if state:
            sql += " AND state = :state"
        if ids is not None:
            ids_sql = self.dialect.build_array_select(":ids", str)
            sql = f"{sql} AND older_id IN ({ids_sql}) UNION {sql} AND newer_id IN ({ids_sql})"
        rows = self.execute(sql, ids=json.dumps(list(ids or ())), kind=kind, state=state)
        with translate_decode_errors("link", self.state.name):
            return sorted(Link(*strip_checksum(row)) for row in rows)

    def add_links(self, links: Iterable[Link]) -> None:
        """Insert those of `links` that do not exist, so that a dismissed link stays dismissed."""
        for link in links:
            self._insert_link(link, "NOTHING")

    def put_links(self, links: Iterable[Link]) -> None:
        """Insert `links`, or replace the confidence and the state of those that exist."""
        action_sql = "UPDATE SET confidence = :confidence, state = :state, checksum = :checksum"
        for link in links:
            self._insert_link(link, action_sql)

    def delete_links(self, ids: Collection[str]) -> None:
        """Delete the links that have either memory in `ids`."""
        ids_sql = self.dialect.build_array_select(":ids", str)
        for column in "older_id", "newer_id":
            sql = f"DELETE FROM links WHERE base = :base AND {column} IN ({ids_sql})"
            self.execute(sql, ids=json.dumps(list(ids)))

    def _insert_link(self, link: Link, conflict_action_sql: str) -> None:
        # Adding 0.0 replaces -0.0, which SQLite does not preserve.
        row = append_checksum(link._replace(confidence=float(link.confidence) + 0.0))
        values = dict(zip((*LINKS.columns, "checksum"), row, strict=True))
        self.execute(
            f"""INSERT INTO links (base, {LINKS.columns_sql})
            VALUES (:base, {", ".join(f":{column}" for column in values)})
            ON CONFLICT (base, older_id, newer_id, kind) DO {conflict_action_sql}""",
            **values,
        )
