"""Opening the store for a long-running stdio server."""

import threading
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

from salience import factory
from salience.embedding.background_download import DOWNLOAD_TIMEOUT_SECS
from salience.embedding.base import Embedder
from salience.errors import InvalidInput
from salience.factory import StoreConfig
from salience.storage.location import is_missing
from salience.store import Store
from salience.utils.key_file_paths import find_key_file_path
from salience.utils.passphrases import PassphraseRequired


class StoreProvider:
    """Locates a directory's store on every call, since `salience init` can create or change it.

    The store is opened lazily, so that a failure is one tool call's error and the next one retries.
    """

    def __init__(self, config: StoreConfig, directory: Path) -> None:
        """Provide the store that `config` selects for `directory`."""
        self._config = config
        self._directory = directory
        self._store: Store | None = None
        self._store_identity: object = None
        self._open_stores = ExitStack()  # a replaced store stays open: a call may still be using it
        self._lock = threading.Lock()

    def get_read_store(self) -> Store:
        """Return the store or, if it does not exist, an empty in-memory store."""
        location = self._locate_store()
        return self._empty_store if is_missing(location) else self._get_or_open_store(location)

    def get_write_store(self) -> Store:
        """Return the store, creating it if it does not exist."""
        return self._get_or_open_store(self._locate_store())

    def close(self) -> None:
        """Close every store that was opened."""
        self._open_stores.close()

    def _locate_store(self) -> str:
        if not self._directory.is_dir():
            raise InvalidInput(
                f"{self._directory} is not a directory. "
                "Correct --directory in the server's settings."
            )
        return self._config.locate(self._directory)

    def _get_or_open_store(self, location: str) -> Store:
        with self._lock:
            namespaces = self._config.read_saved_namespaces(self._directory)
            if (
                self._store is None
                or (_get_store_identity(location), namespaces) != self._store_identity
            ):
                self._store = self._open_stores.enter_context(self._open_store(location))
                self._store_identity = _get_store_identity(location), namespaces
            return self._store

    def _open_store(self, location: str) -> Store:
        """Open the store, with the saved key file if it is new or needs one and none is set."""
        config = self._config
        saved_key_file = None if config.read_passphrase() else find_key_file_path(location)
        if saved_key_file is None:
            return config.open(self._directory, embedder=self._embedder)
        if not is_missing(location):
            with suppress(PassphraseRequired):
                return config.open(self._directory, embedder=self._embedder)
        config = config._replace(key_file=saved_key_file)
        return config.open(self._directory, embedder=self._embedder)

    @cached_property
    def _embedder(self) -> Embedder | None:
        return self._config.create_embedder(download=True, download_timeout=DOWNLOAD_TIMEOUT_SECS)

    @cached_property
    def _empty_store(self) -> Store:
        return self._open_stores.enter_context(factory.open(":memory:", embedder=None))


def _get_store_identity(location: str) -> object:
    """Return a value that changes when the file at `location` is replaced.

    A write through a connection to the unlinked file would succeed and be lost.
    """
    try:
        return location, Path(location).expanduser().stat().st_ino
    except OSError:  # `location` is a URL, or the file does not exist
        return location
