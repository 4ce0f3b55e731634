"""`POST /v1/call`: running an operation of `remote.protocol` within the limits of a token."""

import inspect
import io
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from salience.core.statistics import CHANNELS
from salience.core.status import StoreStatus
from salience.errors import AccessDenied, InvalidInput, NotFound
from salience.models.token import Access, Token
from salience.remote import protocol, transaction_runner
from salience.remote.workspace import view_client_checkout
from salience.server.api.requests import Call
from salience.store import Store
from salience.transfer.report import ImportReport
from salience.utils.datetimes import DurationLike
from salience.utils.validation import validate_choice, validate_int

_MAX_USAGE_AMOUNT = 10**7

_get_signature = cache(inspect.signature)


def bind_call(store: Store, token: Token, call: Call) -> partial[Any]:
    """Return a function that runs `call` on `store`. Raise unless `token` permits it."""
    operation = protocol.OPERATIONS.get(call.operation)
    if operation is None:
        raise protocol.create_unavailable_error(call.operation)
    protocol.require_access(token, operation.access)
    protocol.reject_local_options(call.kwargs)
    kwargs = dict(call.kwargs)
    if "refresh_ttl" in kwargs and not token.grants_access("write"):
        kwargs["refresh_ttl"] = False
    if call.checkout is not None:
        store = view_client_checkout(store, call.checkout)
    function, bound_args = _find_function(store, token, call)
    try:
        _get_signature(function).bind(*bound_args, *call.args, **kwargs)
    except TypeError as error:
        raise InvalidInput(f"Invalid arguments for {call.operation}: {error}.") from None
    return partial(function, *bound_args, *call.args, **kwargs)


def _find_function(
    store: Store, token: Token, call: Call
) -> tuple[Callable[..., Any], tuple[object, ...]]:
    """Return the function for `call`, and the arguments that precede those of the client."""
    if handler := _HANDLERS.get(call.operation):
        return handler, (store, token)
    owner_name, _, name = call.operation.rpartition(".")
    owner: object = store
    if owner_name == "session":
        owner = store.session(call.session or "")
    elif owner_name:
        owner = getattr(store, owner_name)
    member = getattr(type(owner), name)
    return getattr(member, "fget", member), (owner,)  # a property is called through its getter


def _list_namespaces(store: Store, token: Token, /) -> list[str]:
    return list(filter(token.grants_namespace, store.namespaces()))


def _get_status(store: Store, token: Token, /) -> StoreStatus:
    return replace(store.get_status(), location="")


def _record_served(store: Store, token: Token, /, channel: str, **amounts: int) -> None:
    for unit, amount in amounts.items():
        validate_choice(unit, "The unit", ("calls", "memories", "tokens"))
        validate_int(amount, unit, 0, _MAX_USAGE_AMOUNT)
    store.record_served(validate_choice(channel, "channel", CHANNELS), **amounts)


def _record_context(
    store: Store, token: Token, /, channel: str, ids: list[str], tokens: int
) -> None:
    """Take `ids`, because a client's `Memory` could name any namespace."""
    memories = []
    for id in ids:
        with suppress(NotFound):
            memories.append(store.get(id))
    tokens = validate_int(tokens, "tokens", 0, _MAX_USAGE_AMOUNT)
    store.record_context(validate_choice(channel, "channel", CHANNELS), memories, tokens)


def _import_bytes(store: Store, token: Token, /, source: bytes, **options: Any) -> ImportReport:
    if not isinstance(source, bytes):  # a path would name one of the server's files
        raise InvalidInput("source must be bytes.")
    return store.import_from(source, **options)


def _export_text(store: Store, token: Token, /, **options: Any) -> tuple[str, int]:
    output = io.StringIO()
    memory_count = store.export_to(output, **options)
    return output.getvalue(), memory_count


def list_tokens(store: Store, token: Token, /) -> list[Token]:
    """Return the tokens of `store` whose namespace and agent `token` grants."""
    return [
        other
        for other in store.tokens.list_all()
        if other.namespace is not None
        and token.grants_namespace(other.namespace)
        and token.agent in (None, other.agent)
    ]


def create_token(
    store: Store,
    token: Token,
    /,
    access: Access,
    *,
    name: str | None = None,
    ttl: DurationLike | None = None,
    namespace_prefix: str | None = None,
) -> tuple[Token, str]:
    """Call `TokenRegistry.create` for a service `token`, which cannot widen its own access."""
    _require_service_token(token)
    if access == "metrics" or namespace_prefix is not None:
        raise AccessDenied("A service or metrics token cannot be created through a server.")
    return store.tokens.create(access, name=name, ttl=ttl)


def revoke_token(store: Store, token: Token, /, reference: str) -> Token:
    """Revoke the token `reference`, if it is among those that the service `token` can list."""
    _require_service_token(token)
    return store.tokens.revoke(reference, among=[each.id for each in list_tokens(store, token)])


def _require_service_token(token: Token) -> None:
    if not token.is_service:
        raise AccessDenied("Creating or revoking a token requires a service token.")


_HANDLERS: dict[str, Callable[..., Any]] = {
    "export_to": _export_text,
    "get_status": _get_status,
    "import_from": _import_bytes,
    "namespaces": _list_namespaces,
    "record_context": _record_context,
    "record_served": _record_served,
    "transaction.commit": transaction_runner.commit_steps,
    "transaction.read": transaction_runner.read_after_writes,
    "tokens.create": create_token,
    "tokens.list_all": list_tokens,
    "tokens.revoke": revoke_token,
}
"""The operations whose `Store` member would reach beyond the token, or into the server's files."""
