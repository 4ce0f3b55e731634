"""The memory counts and model of a namespace."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from salience.core.local_scope import count_merged, list_scopes
from salience.core.scope import Scope
from salience.models.display import add_display_methods


@add_display_methods
@dataclass(frozen=True, slots=True)
class StoreStatus:
    """One namespace, as one agent sees it."""

    location: str
    namespace: str
    types: Mapping[str, int]
    """How many live memories there are of each type, most frequent first."""
    retired: int
    unembedded: int
    model: str | None
    dimensions: int | None
    branch: str | None = None
    on_branch: int = 0
    """How many live memories were written on `branch`, or mined from commits that only it has."""

    @property
    def memories(self) -> int:
        return sum(self.types.values())

    def to_json(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in (*self.__slots__, "memories")}
        fields["onBranch"] = fields.pop("on_branch")
        return fields


def get_status(scope: Scope) -> StoreStatus:
    """Return the status of the namespace of `scope`."""
    live, now, checkout = scope.get_view()
    commits = scope.workspace.list_branch_commits(checkout) if scope.workspace else ()
    all_memories = live._replace(live=False)
    type_counts = Counter[str]()
    unembedded = 0
    for each in list_scopes(scope):
        with each.read() as table:
            type_counts.update(table.count_by_type(live, now))
            if table.count_unembedded(limit=1):
                unembedded += table.count(all_memories.where("embedded", "eq", 0), now)
    on_branch = 0
    if commits:
        on_branch += count_merged(scope, live.where("anchor", "in", commits), now)
    if checkout.branch:
        on_branch += count_merged(scope, live.where("branch", "eq", checkout.branch), now)
    with scope.read() as table:
        state = table.state
    return StoreStatus(
        location=scope.backend.location,
        namespace=scope.namespace,
        types=dict(sorted(type_counts.items(), key=lambda item: (-item[1], item[0]))),
        retired=max(count_merged(scope, all_memories, now) - type_counts.total(), 0),
        unembedded=unembedded,
        model=state.model,
        dimensions=state.dimensions,
        branch=checkout.branch,
        on_branch=on_branch,
    )


def count_missing_vectors(scope: Scope) -> int:
    """Return how many memories have no vector, or 0 if no embedder is available to embed them."""
    return sum(map(_count_missing_in_scope, list_scopes(scope)))


def _count_missing_in_scope(scope: Scope) -> int:
    if scope.embedder is None:
        return 0
    with scope.read() as table:
        state = table.state
        missing_count = table.count_unembedded()
    is_available = scope.vectorizer.embed_query(state, "probe", required=False) is not None
    return missing_count if is_available else 0
