"""The remote forms of the objects that `Store` members return."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast

from salience.core.documents import DocumentStore
from salience.core.scope import Scope
from salience.core.sessions import Session
from salience.core.tokens import TokenRegistry
from salience.git.service import Repository, SyncReport
from salience.git.store_locator import trust_server
from salience.models.memory import ProgressCallback
from salience.remote.engine import RemoteBackend
from salience.remote.proxy import Caller, proxy_members
from salience.remote.transaction import TransactionConflict
from salience.utils.validation import validate_name

_MAX_CONFLICTS = 100


@proxy_members("session.")
class RemoteSession(Session):
    """The conversation `id`, on the server of `caller`."""

    def __init__(self, caller: Caller, id: str) -> None:
        self.id = validate_name(id, "session id")
        self._caller = replace(caller, session=self.id)


@proxy_members("documents.")
class RemoteDocumentStore(DocumentStore):
    """The documents on the server of `caller`."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller


@proxy_members("tokens.")
class RemoteTokenRegistry(TokenRegistry):
    """The tokens that the token of `caller` may manage."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller


class RemoteRepository(Repository):
    """The client's clone. It is mined here into `scope`, and `embed_missing` runs on the server."""

    def __init__(self, scope: Scope, embed_missing: Callable[[], int]) -> None:
        super().__init__(scope)
        self._embed_missing = embed_missing

    def init(self, *, progress: ProgressCallback | None = None, embed: bool = True) -> SyncReport:
        trust_server(self._scope.backend.location)
        return _retry_conflicts(partial(super().init, progress=progress, embed=embed))

    def sync(self, *, progress: ProgressCallback | None = None, embed: bool = True) -> SyncReport:
        backend = cast("RemoteBackend", self._scope.backend)
        earlier_count = backend.stored_commit_count
        report = _retry_conflicts(partial(super().sync, progress=progress, embed=False))
        embedded_count = self._embed_missing() if embed else 0
        return report._replace(
            commits=backend.stored_commit_count - earlier_count,
            unembedded=max(report.unembedded - embedded_count, 0),
        )


def _retry_conflicts(sync: Callable[[], SyncReport]) -> SyncReport:
    """Repeat `sync`, which resumes where it stopped, after each conflict with another clone."""
    for _ in range(_MAX_CONFLICTS):
        with suppress(TransactionConflict):
            return sync()
    return sync()
