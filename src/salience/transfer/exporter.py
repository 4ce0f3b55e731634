"""Export memories as a stream of records, oldest first, so that a later export mostly appends."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TextIO, Unpack

from salience.core.scope import ReadView, Scope
from salience.errors import InvalidInput
from salience.models.filters import Filters
from salience.models.memory import Memory, ProgressCallback
from salience.storage.backend import WRITE_TIMEOUT_SECS, Backend
from salience.storage.scan import get_memories_at_slots
from salience.storage.table import Table
from salience.transfer.files import open_output_file, reject_store_file
from salience.transfer.formats.csv import write_csv
from salience.transfer.formats.json import write_json_array, write_json_lines
from salience.transfer.formats.markdown import write_markdown
from salience.transfer.native import serialize_memories
from salience.utils.validation import validate_choice

_WRITERS: dict[str, Callable[[Iterable[Mapping[str, Any]], TextIO], int]] = {
    "jsonl": write_json_lines,
    "json": write_json_array,
    "csv": write_csv,
    "markdown": write_markdown,
}
_FORMATS_BY_SUFFIX = {".json": "json", ".csv": "csv", ".md": "markdown", ".markdown": "markdown"}
_LOSSLESS_FORMATS = ("jsonl", "json")
_BATCH_SIZE = 4096

EXPORT_FORMATS = tuple(_WRITERS)


def export_memories(
    scope: Scope,
    to: str | os.PathLike[str] | TextIO,
    *,
    format: str | None = None,
    vectors: bool = False,
    all_namespaces: bool = False,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
    **filters: Unpack[Filters],
) -> int:
    """Write the memories of `scope`, live or not, to the path or stream `to`. Return the count.

    `format` is one of `EXPORT_FORMATS`. By default it follows the file's suffix, or is jsonl.
    An existing file is replaced only if `overwrite` is true. `vectors`, `all_namespaces`,
    `progress` and `filters` are as in `export_records`.
    """
    format = resolve_export_format(to, format)
    if format not in _LOSSLESS_FORMATS and (vectors or all_namespaces):
        raise InvalidInput(
            f"format {format!r} does not support `vectors` or `all_namespaces`. Use jsonl or json."
        )
    write_records = _WRITERS[format]
    view = _get_view(scope, filters, all_branches=format in _LOSSLESS_FORMATS)
    if isinstance(to, str | os.PathLike):
        reject_store_file(scope, Path(to).expanduser())
    with (
        closing(_iter_records(scope, view, vectors, all_namespaces, progress)) as records,
        open_export_output(to, format, overwrite=overwrite) as output,
    ):
        return write_records(records, output)


def resolve_export_format(to: str | os.PathLike[str] | TextIO, format: str | None) -> str:
    """Return the validated `format` or, if it is None, the format for the suffix of `to`."""
    if format is None:
        suffix = Path(to).suffix.lower() if isinstance(to, str | os.PathLike) else ""
        format = _FORMATS_BY_SUFFIX.get(suffix, "jsonl")
    return validate_choice(format, "format", EXPORT_FORMATS)


@contextmanager
def open_export_output(
    to: str | os.PathLike[str] | TextIO, format: str, *, overwrite: bool
) -> Iterator[TextIO]:
    """Yield the stream `to`, or a file for `format` at that path. It may exist if `overwrite`."""
    if not isinstance(to, str | os.PathLike):
        yield to
        return
    with open_output_file(Path(to).expanduser(), overwrite=overwrite) as output:
        if format == "csv":
            output.write("\ufeff")  # without a BOM, Excel does not decode the file as UTF-8
        yield output


def export_records(
    scope: Scope,
    *,
    vectors: bool = False,
    all_namespaces: bool = False,
    progress: ProgressCallback | None = None,
    **filters: Unpack[Filters],
) -> Generator[dict[str, Any]]:
    """Yield a native record for each memory of `scope` that matches `filters`.

    `vectors` includes the embeddings. `all_namespaces` exports every namespace, each from one
    snapshot. `progress` is called after each batch.
    """
    view = _get_view(scope, filters, all_branches=True)
    return _iter_records(scope, view, vectors, all_namespaces, progress)


def _get_view(scope: Scope, filters: Mapping[str, Any], *, all_branches: bool) -> ReadView:
    view = scope.get_view(filters, live=False)
    return view._replace(filter=view.filter._replace(hidden=frozenset())) if all_branches else view


def _iter_records(
    scope: Scope,
    view: ReadView,
    include_vectors: bool,
    all_namespaces: bool,
    progress: ProgressCallback | None,
) -> Generator[dict[str, Any]]:
    backend = scope.backend
    scope.usage.flush(WRITE_TIMEOUT_SECS)
    for namespace in backend.list_namespaces() if all_namespaces else [scope.namespace]:
        yield from _iter_namespace_records(backend, namespace, view, include_vectors, progress)


def _iter_namespace_records(
    backend: Backend,
    namespace: str,
    view: ReadView,
    include_vectors: bool,
    progress: ProgressCallback | None,
) -> Iterator[dict[str, Any]]:
    with backend.read(namespace) as table:
        slots = table.select_slots_by_creation_time(view.filter, view.now)
        for start in range(0, len(slots), _BATCH_SIZE):
            batch_slots = slots[start : start + _BATCH_SIZE]
            memories = get_memories_at_slots(table, view.filter, view.now, batch_slots)
            vectors_by_id = _read_vectors(backend, table, memories) if include_vectors else {}
            yield from serialize_memories(table, memories, vectors_by_id)
            if progress:
                progress(start + len(batch_slots), len(slots))


def _read_vectors(backend: Backend, table: Table, memories: Sequence[Memory]) -> dict[str, Any]:
    """Return the vectors of those `memories` that have any, by id."""
    slot_ranges = table.get_slot_ranges([memory.id for memory in memories])
    vectors_by_slot = backend.get_index(table).get_vectors(slot_ranges.values())
    return {
        id: vectors_by_slot[slot_range.slot]
        for id, slot_range in slot_ranges.items()
        if slot_range.slot in vectors_by_slot
    }
