"""Import memories into a store, and export them from it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:  # the prompt hook imports this package, and needs no report
    from salience.transfer.report import ImportReport

__all__ = ["export_records", "import_records"]


class RecordStore(Protocol):
    """The methods of `Store` that the functions below call."""

    def export_records(self, **options: Any) -> Iterator[dict[str, Any]]: ...

    def import_records(
        self, records: Iterable[Mapping[str, Any]], **options: Any
    ) -> ImportReport: ...


def export_records(store: RecordStore, **options: Any) -> Iterator[dict[str, Any]]:
    """Yield the memories of `store` as the objects of a JSON Lines export.

    `options` are `vectors`, `all_namespaces`, `progress` and any filters.
    """
    return store.export_records(**options)


def import_records(
    store: RecordStore, records: Iterable[Mapping[str, Any]], **options: Any
) -> ImportReport:
    """Merge `records`, from `export_records`, into `store` atomically.

    `options` are `all_namespaces`, `dry_run` and `progress`.
    """
    return store.import_records(records, **options)
