"""The workspaces of a server, which has no clone and never runs git."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, ValidationError

from salience.core.scope import Checkout, Scope
from salience.errors import InvalidInput
from salience.git.sync_state import SyncRecords, WorktreeState, read_sync_state
from salience.git.tracker import RepositoryTracker, apply_worktree_state
from salience.models.context import DEFAULT_BUDGET
from salience.models.memory import Memory
from salience.models.scoring import ScoreWeights
from salience.remote.transaction_validation import COMMIT_PATTERN
from salience.store import Store


class _ClientCheckout(BaseModel):
    """The fields of a client's `Checkout`, and what else only its clone can tell."""

    model_config = ConfigDict(strict=True)

    head: Annotated[str, Field(pattern=f"^{COMMIT_PATTERN}$")] | None = None
    branch: Annotated[str, Field(pattern=r"^[^\x00-\x20]+$", max_length=1000)] | None = None
    hidden: str = ""
    """The hidden commits, separated by spaces."""
    weights: InstanceOf[ScoreWeights] = ScoreWeights()
    budget: int = DEFAULT_BUDGET
    briefing_ids: tuple[str, ...] | None = None
    serial: Annotated[int, Field(ge=0)] | None = None
    """The last entry of the sync log that `hidden` accounts for."""
    worktree_key: str | None = None
    """The key of the `WorktreeState` with which to annotate the mined memories."""
    annotations: dict[str, tuple[tuple[str, ...], bool, tuple[str, ...]]] = {}
    """The `stale`, `unmerged` and `files` of written memories, by id."""


class DefaultBranchWorkspace(RepositoryTracker):
    """Shows the default branch, as of its last sync, to a client that has no clone."""

    is_local = False

    def __init__(self) -> None:
        super().__init__(None, is_repository_store=False)


class _ClientWorkspace(DefaultBranchWorkspace):
    """Shows what the clone of `client` sees, for one request."""

    def __init__(self, client: _ClientCheckout) -> None:
        super().__init__()
        self._client = client
        self._worktree_state: WorktreeState | None = None
        self._checkout: Checkout | None = None

    def refresh_checkout(self, scope: Scope) -> Checkout:
        if self._checkout is None:
            client = self._client
            if client.worktree_key is not None:
                with scope.read() as table:
                    records = SyncRecords(table)
                    self._worktree_state = records.get_worktree_state(client.worktree_key)
            hidden = frozenset((*client.hidden.split(), *self._list_new_commits(scope)))
            self._checkout = Checkout(
                client.head,
                client.branch,
                hidden,
                client.weights,
                client.budget,
                client.briefing_ids,
            )
        return self._checkout

    def read_defaults(self, scope: Scope) -> Checkout:
        return Checkout(weights=self._client.weights, budget=self._client.budget)

    def annotate_memories(self, memories: list[Memory]) -> list[Memory]:
        if self._worktree_state:
            memories = apply_worktree_state(memories, self._worktree_state)
        return [self._apply_annotation(memory) for memory in memories]

    def _list_new_commits(self, scope: Scope) -> list[str]:
        """Return the commits that were mined after the client's sync, so from other branches."""
        serial = self._client.serial
        state = None if serial is None else read_sync_state(scope)
        if serial is None or state is None or state.serial <= serial:
            return []
        with scope.read() as table:
            return SyncRecords(table).read_log(serial)[0].commits

    def _apply_annotation(self, memory: Memory) -> Memory:
        if memory.id not in self._client.annotations:
            return memory
        stale, unmerged, files = self._client.annotations[memory.id]
        return replace(memory, stale=stale, unmerged=unmerged, files=files)


def view_default_branch(store: Store) -> Store:
    """Return `store` as a server shows it, whichever repository it was opened from."""
    return Store(replace(store._scope, workspace=DefaultBranchWorkspace()), owns_engine=False)


def view_client_checkout(store: Store, checkout: Mapping[str, Any]) -> Store:
    """Return `store` as a client sees it. `checkout` is what the client sent about its clone."""
    try:
        workspace = _ClientWorkspace(_ClientCheckout.model_validate(checkout))
    except ValidationError as error:
        detail = error.errors()[0]
        raise InvalidInput(f"checkout.{detail['loc'][0]}: {detail['msg']}.") from None
    return Store(replace(store._scope, workspace=workspace), owns_engine=False)
