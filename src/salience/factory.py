"""Opening a store: `salience.open`, the personal memories, and `StoreConfig` for the interfaces."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from salience.errors import InvalidInput, PassphraseError, SalienceError
from salience.git import store_locator
from salience.git.worktree import Worktree
from salience.storage.factory import open_backend
from salience.storage.location import Location, is_missing, is_server_url, is_url
from salience.utils.datetimes import get_local_time
from salience.utils.passphrases import resolve_passphrase
from salience.utils.validation import validate_finite, validate_name

if TYPE_CHECKING:
    from salience.embedding.base import Embedder, EmbedderSpec
    from salience.store import Store

PERSONAL_NAMESPACE = "salience:personal"


def open(
    location: Location | None = None,
    *,
    passphrase: str | None = None,
    namespace: str | None = None,
    agent: str | None = None,
    embedder: EmbedderSpec = "default",
    clock: Callable[[], datetime] = get_local_time,
    directory: Location | None = None,
    backfill_timeout: float = 2.0,
    close_timeout: float = 0.5,
    token: str | None = None,
    timeout: float = 60.0,
) -> Store:
    """Open a store, creating it if it does not exist.

    `location` is a path or a `postgresql://` URL. It defaults to SALIENCE_STORE, then to the store
    of the repository that contains `directory` (the working directory), then to the personal store.
    `passphrase` encrypts a new file and decrypts an existing one. If a repository's store is on a
    server, it applies only to the file of captured sessions.

    `namespace` and `agent` select the memories that are visible. `namespace` defaults to the one
    that `salience init` saved for the repository and this store, then to "default".
    `embedder=None` loads no model: recall is then by keyword, or by the vectors that you pass.
    `clock` returns a datetime with a time zone.

    `backfill_timeout` is how many seconds a search may spend embedding memories that have no
    vector. `close_timeout` is how many seconds `close` waits for another writer to save usage
    counters.

    `location` may also be the `https://` URL of `salience serve`, whose embedder and clock then
    apply. `token` defaults to SALIENCE_TOKEN, and `namespace` and `agent` to the token's. `timeout`
    is how many seconds one call waits for the server, including retries.
    """
    # Deferred so that locating a store is quick: the hook also runs where no store exists.
    from salience.core.engine import Engine, LocalStoreConfig
    from salience.core.scope import Scope
    from salience.git.tracker import RepositoryTracker
    from salience.store import Store

    if namespace is not None:
        validate_name(namespace, "namespace")
    if agent is not None:
        validate_name(agent, "agent")
    _validate_timeout(backfill_timeout, "backfill_timeout")
    _validate_timeout(close_timeout, "close_timeout")
    passphrase = resolve_passphrase(passphrase)
    worktree = Worktree.find(directory)
    explicit_location = store_locator.get_explicit_location(location)
    store_location = explicit_location or store_locator.get_default_location(worktree)
    is_local_key = passphrase is not None and _has_only_local_file(store_location, worktree)
    if is_server_url(store_location):
        from salience.remote.store import open_remote_store
        from salience.remote.transport import Transport

        if (passphrase is not None and not is_local_key) or clock is not get_local_time:
            raise InvalidInput(
                "A remote store takes no passphrase or clock: the server has its own."
            )
        if explicit_location is None:
            store_locator.require_trusted_server(store_location)
        if token is None:
            token = os.environ.get("SALIENCE_TOKEN") or None
        transport = Transport(store_location, token, timeout)
        return open_remote_store(transport, namespace, agent, worktree, passphrase, embedder)
    if token is not None:
        raise InvalidInput("token requires a server. Pass its https:// URL as location.")
    model = _resolve_optional_embedder(embedder)
    if explicit_location is None:
        store_locator.get_data_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    backend = open_backend(store_location, None if is_local_key else passphrase)
    is_repository_store = worktree is not None and (
        explicit_location is None or store_locator.is_repository_store(worktree, backend.location)
    )
    if worktree and is_repository_store:
        store_locator.attach_store(worktree, backend.location)
    if worktree and namespace is None:
        namespace = store_locator.get_namespace(worktree, backend.location)
    namespace = namespace or "default"
    get_local_path = partial(store_locator.get_local_store_path, backend.location)
    local_config = LocalStoreConfig(
        None if backend.location == ":memory:" else get_local_path, backend.passphrase or passphrase
    )
    engine = Engine(backend, model, clock, close_timeout=close_timeout, local_config=local_config)
    tracker = RepositoryTracker(worktree, is_repository_store=is_repository_store)
    return Store(Scope(engine, namespace, agent, tracker, backfill_timeout), owns_engine=True)


def open_personal(passphrase: str | None = None) -> Store:
    """Open the personal memories: preferences that hold in all of a user's projects.

    They have their own namespace in the personal store, so its other notes stay out of
    repositories, and no vectors, so that projects with different models can share them. The file
    is created if it is missing. An unencrypted one ignores `passphrase`.
    """
    from salience.core.engine import Engine
    from salience.core.scope import Scope
    from salience.store import Store

    store_locator.get_data_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    location = store_locator.get_default_location(None)
    try:
        backend = open_backend(location, passphrase)
    except PassphraseError:
        if passphrase is None:
            raise
        backend = open_backend(location, None)  # `passphrase` may be that of a project's store
    return Store(Scope(Engine(backend, None, get_local_time), PERSONAL_NAMESPACE), owns_engine=True)


@contextmanager
def read_personal(passphrase: str | None = None) -> Iterator[Store | None]:
    """Yield `open_personal(passphrase)`, or None if the file is missing or cannot be opened."""
    store = None
    if not is_missing(store_locator.get_default_location(None)):
        with suppress(SalienceError):  # that must not withhold a project's own memories
            store = open_personal(passphrase)
    with store or nullcontext():
        yield store


def _validate_timeout(seconds: float, parameter: str) -> None:
    if validate_finite(seconds, parameter) < 0:
        raise InvalidInput(f"{parameter} must be 0 or more, not {seconds}.")


def _has_only_local_file(location: str, worktree: Worktree | None) -> bool:
    """Return whether `location` is on a server, and may have captured text for a key to protect."""
    if not is_url(location):
        return False
    is_configured = worktree and store_locator.locate_store(None, worktree.root) == location
    return bool(is_configured) or store_locator.get_local_store_path(location).exists()


def _resolve_optional_embedder(spec: EmbedderSpec) -> Embedder | None:
    if spec is None:
        return None  # without importing the embedders, since a session start needs none
    from salience.embedding.base import resolve_embedder

    return resolve_embedder(spec)


class StoreConfig(NamedTuple):
    """The options that select a store, as the user gave them. `open` validates them."""

    store: str | None = None
    namespace: str | None = None
    agent: str | None = None
    embedder: str | None = None
    key_file: str | None = None

    @classmethod
    def from_environment(cls) -> StoreConfig:
        """Read the SALIENCE_ variables, except SALIENCE_KEY_FILE, which `read_passphrase` reads."""
        names = "STORE", "NAMESPACE", "AGENT", "EMBEDDER"
        return cls(*(os.environ.get(f"SALIENCE_{name}") or None for name in names))

    def locate(self, directory: Location | None = None) -> str:
        """Return the path or URL of the store for `directory`. Nothing is created."""
        return store_locator.locate_store(self.store, directory)

    def is_missing(self, directory: Location | None = None) -> bool:
        """Return whether opening the store for `directory` would create a file."""
        return is_missing(self.locate(directory))

    def read_saved_namespaces(self, directory: Location | None = None) -> dict[str, str]:
        """Return the namespaces that `init` saved for the clone at `directory`, by location."""
        worktree = Worktree.find(directory)
        return store_locator.read_namespaces(worktree) if worktree else {}

    def read_passphrase(self) -> str | None:
        """Return the passphrase in `key_file`, or else in the environment."""
        return resolve_passphrase(key_file=self.key_file)

    def get_key_file(self) -> str | None:
        """Return `key_file`, or else SALIENCE_KEY_FILE."""
        return self.key_file or os.environ.get("SALIENCE_KEY_FILE") or None

    def create_embedder(
        self, *, download: bool, download_timeout: float | None = None
    ) -> Embedder | None:
        """Return the embedder, tuned for latency. The options are those of `OnnxEmbedder`."""
        from salience.embedding.base import resolve_embedder

        name = "default" if self.embedder is None else self.embedder
        # One caller waits for one text at a time, so a second thread reduces latency.
        return resolve_embedder(
            name, download=download, download_timeout=download_timeout, threads=2
        )

    def open(self, directory: Location | None = None, **overrides: Any) -> Store:
        """Open the store for `directory`. `overrides` are arguments of `salience.open`."""
        options: dict[str, Any] = {
            "namespace": self.namespace,
            "agent": self.agent,
            "embedder": "default" if self.embedder is None else self.embedder,
        }
        if "passphrase" not in overrides:
            options["passphrase"] = self.read_passphrase()
        return open(self.store, directory=directory, **options | overrides)
