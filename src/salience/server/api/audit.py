"""The audit log: one record for each committed write, with ids and counts but no memory text."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from salience.models.memory import Memory
from salience.models.token import Token
from salience.remote.protocol import OPERATIONS
from salience.store import Store
from salience.transfer.report import ImportReport

_logger = logging.getLogger("salience.audit")


@dataclass(frozen=True, slots=True)
class Auditor:
    """Logs the writes that the request `request_id` makes to `store` with `token`."""

    request_id: str
    token: Token
    store: Store

    def run_write(self, operation: str, write: partial[Any]) -> Any:
        """Return the result of `write`, and log it as `operation` unless it raises."""
        result = write()
        fields = {
            "requestId": self.request_id,
            "token": self.token.id,
            "namespace": self.store.namespace,
            "agent": self.store.agent,
            **_summarize_result(result),
        }
        if operation == "forget":  # it succeeded, so each text argument is an id or its prefix
            fields["ids"] = [argument for argument in write.args if isinstance(argument, str)]
        _logger.info("%s", operation, extra={"fields": fields})
        return result

    def wrap_store(self) -> Store:
        """Return `store` with its writes logged, for the MCP tools."""
        return cast(Store, _AuditedStore(self))


class _AuditedStore:
    def __init__(self, auditor: Auditor) -> None:
        self._auditor = auditor

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._auditor.store, name)
        if name in OPERATIONS and OPERATIONS[name].access == "write":
            return partial(self._call_write, name, member)
        return member

    def _call_write(
        self, name: str, method: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        return self._auditor.run_write(name, partial(method, *args, **kwargs))


def _summarize_result(result: Any) -> dict[str, Any]:
    match result:
        case Memory() | Token():
            return {"ids": [result.id]}
        case list():
            return {"ids": [item.id for item in result]}
        case (Token() as token, _):
            return {"ids": [token.id]}
        case ImportReport():
            return {"count": result.added + result.updated}
        case int(count) | {"forgotten": count}:
            return {"count": count}
    return {}
