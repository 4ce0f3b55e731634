"""Generating a class whose members call the server, from the local class and `OPERATIONS`."""

import inspect
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any
from urllib.parse import quote

from salience.remote import protocol
from salience.remote.codec import encode_json
from salience.remote.transport import Transport


@dataclass(frozen=True, slots=True)
class Caller:
    """Calls operations through `transport`, in `namespace`, as `agent`."""

    transport: Transport
    namespace: str
    agent: str | None
    session: str | None = None
    """The id of the session that the `session.` operations apply to."""

    def call_operation(
        self, name: str, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        """Return the result of the operation `name` for `args` and `kwargs`."""
        return self.send_call(name, args, kwargs)

    def send_call(
        self,
        name: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None,
        checkout: Mapping[str, Any] | None = None,
    ) -> Any:
        """Request the operation `name` for `args` and `kwargs`, as seen from `checkout`."""
        # A response is one message, so there is no progress to report.
        options = {key: value for key, value in (kwargs or {}).items() if key != "progress"}
        protocol.reject_local_options(options)
        headers = {protocol.NAMESPACE_HEADER: quote(self.namespace)}
        if self.agent is not None:
            headers[protocol.AGENT_HEADER] = quote(self.agent)
        if protocol.OPERATIONS[name].is_keyed:
            headers[protocol.IDEMPOTENCY_HEADER] = secrets.token_hex(16)
        call: dict[str, Any] = {
            "operation": name,
            "session": self.session,
            "args": list(args),
            "kwargs": options,
        }
        if checkout is not None:
            call["checkout"] = checkout
        return self.transport.send_request(protocol.CALL_PATH, encode_json(call), headers)


def proxy_members[T](prefix: str = "") -> Callable[[type[T]], type[T]]:
    """Return a class decorator that replaces each public member inherited from the base class.

    A member that is in `OPERATIONS` under `prefix` calls the server, through the instance's
    `_caller`. Any other raises InvalidInput, so a new local member is never half-supported.
    """

    def decorate(cls: type[T]) -> type[T]:
        for name, member in vars(cls.__bases__[0]).items():
            operation = prefix + name
            is_public = operation in protocol.OPERATIONS or not name.startswith("_")
            if name in vars(cls) or not is_public:
                continue
            if inspect.isfunction(member):
                setattr(cls, name, _create_method(operation, member))
            elif isinstance(member, property | cached_property):
                setattr(cls, name, property(_create_method(operation, lambda self: None)))
        return cls

    return decorate


def _create_method(operation: str, local_method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(local_method)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if operation not in protocol.OPERATIONS:
            raise protocol.create_unavailable_error(operation)
        return self._caller.call_operation(operation, args, kwargs)

    return call
