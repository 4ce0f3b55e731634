"""Every error that Salience raises deliberately. Each message names the cause and the remedy.

SalienceError
├── InvalidInput          an argument or a file is invalid; nothing was changed
├── NotFound              no visible memory has that id
├── RepositoryError       a git command or repository operation failed
├── EmbeddingError
│   ├── ModelUnavailable  the model cannot be loaded or reached
│   └── ModelMismatch     the store's vectors came from another model
└── StoreError            the store cannot be opened, read or written
    ├── AccessDenied      a server rejected the token
    ├── StoreBusy
    │   └── RequestPending
    ├── StoreCorrupt
    └── PassphraseError
"""


class SalienceError(Exception):
    """The base class of all Salience errors."""


class InvalidInput(SalienceError, ValueError):
    """An argument or an input file is invalid. Nothing was changed."""


class NotFound(SalienceError, LookupError):
    """No memory that is visible to this store has that id."""


class RepositoryError(SalienceError):
    """A git command or a repository operation failed."""


class EmbeddingError(SalienceError):
    """Text could not be embedded."""


class ModelUnavailable(EmbeddingError):
    """The embedding model cannot be loaded or reached.

    `retry_after_secs` is the delay before another attempt is useful, if that is known.
    """

    def __init__(self, message: str = "", retry_after_secs: float | None = None) -> None:
        super().__init__(message)
        self.retry_after_secs = retry_after_secs


class ModelMismatch(EmbeddingError):
    """The store's vectors came from another model."""


class StoreError(SalienceError):
    """The store cannot be opened, read or written."""


class StoreBusy(StoreError):
    """A write timed out while another process held the lock."""


class RequestPending(StoreBusy):
    """An earlier request with the same idempotency key is running, or was interrupted."""


class AccessDenied(StoreError):
    """A server's token is missing or invalid, or does not permit the operation."""


class StoreCorrupt(StoreError):
    """The store's file is corrupt."""


class PassphraseError(StoreError):
    """The passphrase is wrong, missing, or given for a store that is not encrypted."""
