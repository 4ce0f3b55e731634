"""Copying the intact rows of a damaged store's file into a new file."""

from collections import Counter
from contextlib import closing, suppress
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any, NamedTuple

import apsw

from salience.errors import PassphraseError
from salience.storage.checksums import CHECKSUMMED_TABLES
from salience.storage.namespace import NAMESPACE_RANGE_SIZE
from salience.storage.sqlite.connection import CIPHER, Connection
from salience.storage.sqlite.migrations import MIGRATIONS, upgrade_schema
from salience.storage.sqlite.page_reader import Cell, iter_cells

_CIPHER_RESERVED_BYTES = 64
_USER_VERSION_SLICE = slice(60, 64)
_PYTHON_TYPES = {"INTEGER": (int,), "REAL": (int, float), "TEXT": (str,), "BLOB": (bytes,)}
_CHECKSUMMED_TABLES_BY_NAME = {table.name: table for table in CHECKSUMMED_TABLES}


class LostRows(NamedTuple):
    """The numbers of rows that a damaged file's indexes refer to, but that were not intact."""

    memory_count: int
    event_count: int


class _TableLayout:
    """The columns of the table `name`, by which its rows are recognized among all cells."""

    def __init__(self, connection: Connection, name: str, has_rowid: bool) -> None:
        columns = connection.fetch_rows(
            'SELECT name, type, "notnull" FROM pragma_table_info(:name)', {"name": name}
        )
        self.name = name
        self._has_rowid = has_rowid
        self._column_names = [column for column, _, _ in columns]
        self._column_types = [
            _PYTHON_TYPES[sql_type] + (() if is_required else (type(None),))
            for _, sql_type, is_required in columns
        ]

    def parse_row(self, cell: Cell) -> dict[str, Any] | None:
        """Return the values of `cell` by column, or None unless it is an intact row."""
        has_rowid = cell.rowid is not None
        if has_rowid != self._has_rowid or len(cell.values) != len(self._column_names):
            return None
        values: list[Any] = [cell.rowid, *cell.values[1:]] if has_rowid else cell.values
        if not all(map(isinstance, values, self._column_types, strict=True)):
            return None
        row = {
            name: float(value) if float in types else value  # a whole number is stored as an int
            for name, value, types in zip(
                self._column_names, values, self._column_types, strict=True
            )
        }
        table = _CHECKSUMMED_TABLES_BY_NAME.get(self.name)
        if table is None or "checksum" not in row:
            return row
        checked_values = *(row[column] for column in table.columns), row["checksum"]
        return row if table.is_intact(checked_values) else None


def copy_intact_rows(source_path: Path, target_path: Path, passphrase: str | None) -> LostRows:
    """Write the intact rows of the store at `source_path` to the empty file at `target_path`.

    Both have `passphrase`. The target's filter and search indexes must then be rebuilt.
    """
    image = _read_image(source_path, passphrase)
    version = int.from_bytes(image[_USER_VERSION_SLICE])
    if not 0 < version < len(MIGRATIONS):
        version = len(MIGRATIONS)  # the header may be damaged
    with closing(Connection(target_path, passphrase)) as target:
        target.pragma("journal_mode", "wal")
        with target:
            target.fetch_rows("".join(MIGRATIONS[:version]))
            copier = _RowCopier(target)
            for cell in iter_cells(image, _CIPHER_RESERVED_BYTES if passphrase else 0):
                copier.copy_cell(cell)
            copier.add_missing_namespaces()
            upgrade_schema(target, version)
        return copier.count_lost_rows()


class _RowCopier:
    """Inserts rows into `target`, and collects what index entries reveal about the other rows."""

    def __init__(self, target: Connection) -> None:
        self._target = target
        self._layouts = [
            _TableLayout(target, name, has_rowid=not without_rowid)
            for name, without_rowid in target.fetch_rows(
                """SELECT name, wr FROM pragma_table_list
                WHERE name NOT LIKE 'sqlite%' AND name NOT IN ('labels', 'row_counts')"""
            )
        ]
        self._seq_references: Counter[int] = Counter()
        self._event_positions: set[int] = set()
        self._namespace_names: dict[int, str] = {}

    def copy_cell(self, cell: Cell) -> None:
        for layout in self._layouts:
            row = layout.parse_row(cell)
            if row is not None:
                placeholders = ", ".join(f":{column}" for column in row)
                sql = f"INSERT OR IGNORE INTO {layout.name} VALUES ({placeholders})"
                with suppress(OverflowError):  # a damaged rowid can exceed 63 bits
                    self._target.fetch_rows(sql, row)
                return
        if cell.rowid is None:
            self._record_index_entry(cell.values)

    def add_missing_namespaces(self) -> None:
        """Insert a `spaces` row for each namespace that has memories but lost its own row."""
        self._target.fetch_rows("DELETE FROM records WHERE base = 0")  # markers of the old file
        for number, size in self._target.fetch_rows(
            f"""SELECT seq / {NAMESPACE_RANGE_SIZE}, max(seq % {NAMESPACE_RANGE_SIZE} + passages)
            FROM memories GROUP BY 1"""
        ):
            for name in self._namespace_names.get(number), f"salvaged-{number}":
                self._target.fetch_rows(
                    """INSERT OR IGNORE INTO spaces (number, name, size)
                    VALUES (:number, :name, :size)""",
                    {"number": number, "name": name, "size": size},
                )

    def count_lost_rows(self) -> LostRows:
        # Each memory is in at least three indexes. One reference may itself be damaged.
        seqs = {seq for seq, count in self._seq_references.items() if count > 1}
        seqs.difference_update(seq for (seq,) in self._target.iter_rows("SELECT seq FROM memories"))
        copied_positions = self._target.iter_rows("SELECT position FROM events")
        positions = self._event_positions - {position for (position,) in copied_positions}
        return LostRows(len(seqs), len(positions))

    def _record_index_entry(self, values: list[Any]) -> None:
        match values:
            case [*_, int(seq)] if seq >= NAMESPACE_RANGE_SIZE:
                self._seq_references[seq] += 1
            case [int(base), str(), int(), int(position)] if base >= NAMESPACE_RANGE_SIZE:
                self._event_positions.add(position)
            case [str(name), int(number)]:
                self._namespace_names[number] = name


def _read_image(path: Path, passphrase: str | None) -> bytes | mmap:
    """Return the decrypted pages of the file at `path`, with those of its write-ahead log."""
    with (
        closing(apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READWRITE)) as connection,
        suppress(apsw.CorruptError, apsw.NotADBError, apsw.CantOpenError, apsw.ReadOnlyError),
    ):
        if passphrase is not None:
            connection.pragma("cipher", CIPHER)
            # After one page fails authentication, none is readable. Row checksums replace it.
            connection.pragma("hmac_check", False)
            connection.pragma("key", passphrase)
        connection.pragma("writable_schema", True)  # ignores a damaged schema or a truncation
        image = connection.serialize("main")
        if image:
            return image
    if passphrase is not None:
        raise PassphraseError(
            f"Cannot decrypt {path}: the passphrase is wrong, the first page is corrupt, or the "
            "file is read-only or larger than 2 GB. Restore a backup."
        )
    with path.open("rb") as file:
        return mmap(file.fileno(), 0, access=ACCESS_READ)
