"""Merging a server's results with the captured text, which stays in the client's local store."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from salience.core.local_scope import SORT_KEYS, find_local_scope, has_memory
from salience.git.tracker import RepositoryTracker
from salience.models.memory import Hit, Memory
from salience.remote.clone import CloneCaller
from salience.store import Store
from salience.utils.validation import validate_int

_ID_OPERATIONS = (
    *("events", "get", "history", "links"),
    *("mark_as_noise", "resolve", "restore", "reverse", "update", "withdraw"),
)
"""The first argument of each is an id."""
_ID_LIST_OPERATIONS = ("forget", "preview_forget")
_SUMMED_OPERATIONS = (
    *("__len__", "count", "count_missing_vectors", "embed_missing"),
    *("forget_where", "preview_forget"),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class MergingCaller(CloneCaller):
    """A `CloneCaller` that also applies an operation to the local store, if there is one."""

    def find_local_store(self) -> Store | None:
        """Return the local store, as seen from the same branch."""
        local_scope = find_local_scope(self.scope)
        if local_scope is None:
            return None
        tracker = self.get_tracker()
        worktree = tracker.worktree if tracker else None
        local_tracker = RepositoryTracker(worktree, is_repository_store=True)
        return Store(replace(local_scope, workspace=local_tracker), owns_engine=False)

    def call_operation(
        self, name: str, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        local_store = self.find_local_store()
        if local_store is None:
            return super().call_operation(name, args, kwargs)
        if name in _ID_OPERATIONS and args and self._is_local_id(args[0]):
            return getattr(local_store, name)(*args, **kwargs)
        if name in _ID_LIST_OPERATIONS and (local_ids := list(filter(self._is_local_id, args))):
            remote_ids = [id for id in args if id not in local_ids]
            results = [super().call_operation(name, remote_ids, kwargs)] if remote_ids else []
            return sum(results, getattr(local_store, name)(*local_ids, **kwargs))
        if name == "query":
            return self._merge_query(local_store, **kwargs)
        result = super().call_operation(name, args, kwargs)
        if name in _SUMMED_OPERATIONS and not args:
            return result + getattr(local_store, name)(**kwargs)
        if name == "recall" and kwargs.get("vector") is None and kwargs.get("mode") != "vector":
            hits: list[Hit] = result + local_store.recall(*args, **kwargs)
            return heapq.nlargest(kwargs.get("k", 10), hits, key=lambda hit: hit.score)
        return result

    def _is_local_id(self, id_prefix: str) -> bool:
        local_scope = find_local_scope(self.scope)
        return local_scope is not None and has_memory(local_scope, id_prefix)

    def _merge_query(
        self, local_store: Store, *, limit: int | None = None, offset: int = 0, **options: Any
    ) -> list[Memory]:
        offset = validate_int(offset, "offset")
        options["limit"] = None if limit is None else offset + validate_int(limit, "limit")
        rankings = super().call_operation("query", (), options), local_store.query(**options)
        merged = heapq.merge(*rankings, key=SORT_KEYS[options.get("sort", "quality")], reverse=True)
        return list(islice(merged, offset, options["limit"]))
