"""The operations that `POST /v1/call` serves. The client and the server both derive from this."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from salience.errors import AccessDenied, InvalidInput
from salience.models.token import Access, Token

CALL_PATH = "/v1/call"
TOKEN_PATH = "/v1/token"

NAMESPACE_HEADER = "Salience-Namespace"
AGENT_HEADER = "Salience-Agent"
IDEMPOTENCY_HEADER = "Idempotency-Key"
ERROR_HEADER = "Salience-Error"
"""The name of the class in `salience.errors` that an error response stands for."""


class Operation(NamedTuple):
    """An operation, and the `access` that it requires."""

    access: Access
    is_keyed: bool = False
    """Whether it takes an idempotency key."""
    uses_checkout: bool = True
    """Whether it depends on HEAD, so that a clone syncs first."""


class Step(NamedTuple):
    """One call in a transaction: `name` is in `TABLE_READS` or `TABLE_WRITES`."""

    name: str
    args: list[Any]
    digest: str | None = None
    """For a read that is repeated in a commit, the digest of its earlier result."""


_READ = Operation("read")
_READ_SETTING = Operation("read", uses_checkout=False)
_WRITE = Operation("write", is_keyed=True)
# Repeating one of these is harmless, and its result may contain text that must not be saved.
_REPEATABLE_WRITE = Operation("write")
_ADMINISTRATION = Operation("write", uses_checkout=False)

OPERATIONS: Mapping[str, Operation] = {
    "__len__": _READ,
    "check_health": _READ_SETTING,
    "context": _READ,
    "count": _READ,
    "count_missing_vectors": _READ_SETTING,
    "embedding_warning": _READ_SETTING,
    "events": _READ,
    "export_records": _READ,
    "export_to": _READ,
    "get": _READ,
    "get_stats": _READ,
    "get_status": _READ,
    "history": _READ,
    "links": _READ,
    "load_embedder": _READ_SETTING,
    "namespaces": _READ_SETTING,
    "now": _READ_SETTING,
    "preview_forget": _READ,
    "query": _READ,
    "recall": _READ,
    "record_context": _READ,
    "record_served": _READ_SETTING,
    "weights": _READ_SETTING,
    "checkpoint": _WRITE,
    "dismiss_link": _WRITE,
    "forget": _WRITE,
    "forget_where": _WRITE,
    "mark_as_noise": _WRITE,
    "remember": _WRITE,
    "remember_many": _WRITE,
    "resolve": _WRITE,
    "restore": _WRITE,
    "reverse": _WRITE,
    "save_weights": _WRITE,
    "supersede": _WRITE,
    "update": _WRITE,
    "withdraw": _WRITE,
    "embed_missing": _ADMINISTRATION,
    "import_from": _REPEATABLE_WRITE,
    "import_records": _REPEATABLE_WRITE,
    "session.turns": _READ,
    "session.add": _WRITE,
    "session.close": _WRITE,
    "documents.get_many": _READ,
    "documents.list_collections": _READ,
    "documents.list_turns": _READ,
    "documents.search": _READ,
    "documents.append_turns": _WRITE,
    "documents.clear_session": _WRITE,
    "documents.delete": _WRITE,
    "documents.delete_expired": _WRITE,
    "documents.put": _WRITE,
    "tokens.create": _ADMINISTRATION,
    "tokens.list_all": _ADMINISTRATION,
    "tokens.revoke": _ADMINISTRATION,
    "transaction.read": _READ_SETTING,
    "transaction.commit": _ADMINISTRATION,  # a repeated commit fails its own digests
}
"""Each name is a `Store` member, a method of the object that one returns, or part of a sync."""

TABLE_READS = (
    "count",
    "count_by_type",
    "count_unembedded",
    "find_by_fingerprint",
    "find_by_id_prefix",
    "find_erased_ids",
    "get_by_slots",
    "get_events",
    "get_records",
    "get_slot_ranges",
    "list_anchors",
    "select",
)
TABLE_WRITES = (
    "add_events",
    "insert_memories",
    "overwrite_memory",
    "put_records",
    "record_events",
    "update_memory",
)
# The results of a transaction that wrote nothing. A client would retry an error response.
CONFLICT = "conflict"
BUSY = "busy"

# Each of these reaches beyond the request's namespace, or is a function.
_LOCAL_OPTIONS = ("all_namespaces", "count_tokens", "personal", "progress")


def require_access(token: Token, access: Access) -> None:
    """Raise AccessDenied unless `token` grants `access`."""
    if not token.grants_access(access):
        raise AccessDenied(
            f"This requires {access} access, but the token has {token.access} access."
        )


def create_unavailable_error(subject: str) -> InvalidInput:
    """Return the error for `subject`, a member or an argument that needs direct store access."""
    return InvalidInput(
        f"`{subject}` is not available on a remote store. It needs direct access to the store's "
        "file or database."
    )


def reject_local_options(options: Mapping[str, Any]) -> None:
    """Raise InvalidInput if `options` sets a keyword argument that a server cannot apply."""
    for name in _LOCAL_OPTIONS:
        if options.get(name) is not None and options[name] is not False:
            raise create_unavailable_error(name)


def is_agent_transcript(source: object) -> bool:
    """Return whether `source` is a coding agent's transcript, which a server never stores."""
    from salience.transfer.capture.file_import import read_transcripts
    from salience.transfer.capture.readers.files import READERS

    return any(transcript.client in READERS for transcript in read_transcripts(source) or ())
