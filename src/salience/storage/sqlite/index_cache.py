"""`IndexCache`: one namespace's index and filter results, cached in this process."""

from salience.storage.index import Boost, IndexSearch
from salience.storage.query_builder import MemoryFilter
from salience.storage.sqlite.filter_cache import FilterCache
from salience.storage.sqlite.loaded_index import LoadedIndex
from salience.storage.sqlite.search import LoadedIndexSearch
from salience.storage.table import Table
from salience.utils.datetimes import to_micros
from salience.utils.fork import ForkSafeLock


class IndexCache:
    """A cache that each search brings up to date incrementally. Hold `lock` while using it."""

    def __init__(self) -> None:
        self.lock = ForkSafeLock()
        self._generation = 0
        self._index: LoadedIndex | None = None
        self._filters = FilterCache()

    def create_search(self, table: Table, memory_filter: MemoryFilter, boost: Boost) -> IndexSearch:
        """Update to the snapshot of `table`, and return a search by `memory_filter` and `boost`."""
        state = table.state
        generation = state.base + state.generation  # a name can be reused with another base
        index = self._index
        try:
            if index is None or generation != self._generation or state.version < index.version:
                index = LoadedIndex(boost)
                self._index = index
                self._filters = FilterCache()
                self._generation = generation
            index.set_boost(boost)
            if index.deferred:
                index.deferred.table = table
            if state.version != index.version:
                for deleted_slots in index.load_changes(table):
                    self._filters.remove_slots(deleted_slots)
            matches = self._filters.get_matches(table, index, memory_filter, to_micros(boost.now))
            return LoadedIndexSearch(index, matches)
        except BaseException:
            self._index = None  # discard a partial update
            raise
