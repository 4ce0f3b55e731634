"""Recovery of the intact memories of a damaged store."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from salience.core.engine import Engine
from salience.core.reindex import rebuild_index
from salience.errors import InvalidInput, PassphraseError, StoreError
from salience.storage import copy_queries, maintenance
from salience.storage.factory import open_backend
from salience.storage.location import Location
from salience.storage.scan import ALL_MEMORIES
from salience.storage.sqlite import backups
from salience.storage.sqlite.connection import resolve_passphrase
from salience.storage.sqlite.errors import translate_store_errors
from salience.storage.sqlite.file_operations import remove_store, resolve_store_path
from salience.storage.sqlite.salvage import copy_intact_rows
from salience.utils.datetimes import get_local_time
from salience.utils.fork import fork_guard


@dataclass(frozen=True)
class SalvageResult:
    """The result of `salvage`."""

    memories: int
    """The number of memories that were copied, live or not."""
    lost_memories: int
    """The number of damaged memories. One whose index entries are all lost too is not counted."""
    lost_events: int
    """The number of damaged status changes."""
    lost_vectors: int
    """The number of copied memories that must be embedded again."""

    def to_json(self) -> dict[str, int]:
        """Return the result as a JSON object."""
        return {
            "memories": self.memories,
            "lostMemories": self.lost_memories,
            "lostEvents": self.lost_events,
            "lostVectors": self.lost_vectors,
        }


def salvage(
    location: Location, destination: Location, *, passphrase: str | None = None
) -> SalvageResult:
    """Copy every intact memory of the store at `location` into a new store at `destination`.

    The store need not be openable, and its contents are not changed. The copy has the same
    `passphrase`, and also gets the intact vectors, events, links, tokens and settings.
    """
    source_path = resolve_store_path(location, "salvage", "pg_restore")
    target_path = resolve_store_path(destination, "salvage", "`salience migrate`")
    backups.reject_store_file(source_path, target_path)
    if not source_path.is_file() or not source_path.stat().st_size:
        raise InvalidInput(f"There is no store at {source_path}. Specify the damaged store's file.")
    if target_path.exists():
        raise InvalidInput(f"{target_path} exists. Specify a new file.")
    try:
        passphrase = resolve_passphrase(source_path, passphrase)
    except PassphraseError:
        raise
    except StoreError:
        pass  # the header is damaged, so only `passphrase` says whether the file is encrypted
    with fork_guard, translate_store_errors(target_path):
        target_path.touch(0o600, exist_ok=False)
        try:
            lost_rows = copy_intact_rows(source_path, target_path, passphrase)
            memory_count, lost_vector_count = _rebuild_indexes(target_path, passphrase)
        except BaseException:
            remove_store(target_path)
            raise
    return SalvageResult(memory_count, *lost_rows, lost_vector_count)


def _rebuild_indexes(path: Path, passphrase: str | None) -> tuple[int, int]:
    """Index the store at `path` again. Return its memory count, and how many lost their vectors."""
    with closing(open_backend(str(path), passphrase)) as backend:
        engine = Engine(backend, None, get_local_time)
        lost_vector_count = 0
        for namespace in maintenance.list_indexed_namespaces(backend):
            with engine.open_writer(namespace, ALL_MEMORIES) as writer:
                lost_vector_count += rebuild_index(backend, writer)
        return copy_queries.count_all_memories(backend), lost_vector_count
