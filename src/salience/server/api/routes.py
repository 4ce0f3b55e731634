"""The route table. Routing, validation and the OpenAPI document all derive from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic_core import to_json

from salience.models.token import Access, Token
from salience.remote import protocol
from salience.server.api import calls, requests, responses
from salience.store import Store


@dataclass(frozen=True, slots=True, kw_only=True)
class Endpoint:
    """One HTTP method on one path."""

    name: str
    method: str
    path: str
    summary: str
    access: Access | None
    """The access that the token must grant, or None if no token is required."""
    request_model: type[requests.RequestBody] | None = None
    response_model: Any = responses.Memory
    """The type of the JSON response, or `str` for plain text."""
    status: int = 200
    is_repeatable: bool = False
    """Whether it ignores an idempotency key, because its result has text that must not be saved."""

    @property
    def is_write(self) -> bool:
        """Whether it changes the store."""
        return self.access == "write" and self.method != "GET"

    @property
    def is_keyed(self) -> bool:
        """Whether it applies each idempotency key at most once."""
        return self.is_write and not self.is_repeatable


@dataclass(frozen=True, slots=True, kw_only=True)
class Operation(Endpoint):
    """An endpoint that calls a `Store` method."""

    handler: Callable[..., Any]
    """Called with the token's store, the id from the path if any, and the fields of the body."""
    takes_token: bool = False
    """Whether `handler` takes the request's token after the store."""

    def bind_request(
        self, store: Store, token: Token, path_arguments: list[str], request_body: bytes
    ) -> partial[Any]:
        """Return a call of `handler` for `store`, `token`, `path_arguments` and `request_body`."""
        request_model = self.request_model or requests.RequestBody
        arguments = request_model.parse_json(request_body).to_arguments()
        tokens = [token] if self.takes_token else []
        return partial(self.handler, store, *tokens, *path_arguments, **arguments)


def serialize_result(result: Any) -> bytes:
    """Return the JSON for `result`, which the handler of an `Operation` returned."""
    return to_json(_convert_to_json(result))


def _convert_to_json(result: Any) -> Any:
    match result:
        case dict():
            return result
        case list():
            return list(map(_convert_to_json, result))
        case (Token() as token, str(secret)):
            return token.to_json() | {"secret": secret}
    return result.to_json()


def _get_status(store: Store) -> dict[str, Any]:
    """Return only the published fields: the others describe the server's own file and checkout."""
    status = store.get_status().to_json()
    return {name: status[name] for name in responses.Status.model_fields}


def _list_tokens(store: Store, token: Token) -> list[Token]:
    return [
        other for other in calls.list_tokens(store, token) if other.namespace == store.namespace
    ]


OPERATIONS = (
    Operation(
        name="remember",
        method="POST",
        path="/v1/memories",
        access="write",
        summary="Store a memory, or return the live one that it duplicates.",
        handler=Store.remember,
        request_model=requests.NewMemory,
        status=201,
    ),
    Operation(
        name="rememberMany",
        method="POST",
        path="/v1/batch",
        access="write",
        summary="Store many memories in one transaction, and return them in order.",
        handler=Store.remember_many,
        request_model=requests.Batch,
        response_model=list[responses.Memory],
        status=201,
    ),
    Operation(
        name="recall",
        method="POST",
        path="/v1/recall",
        access="read",
        summary="Return the top k live memories for a text, a vector or both.",
        handler=Store.recall,
        request_model=requests.RecallRequest,
        response_model=list[responses.Hit],
    ),
    Operation(
        name="context",
        method="POST",
        path="/v1/context",
        access="read",
        summary="Return the text for an agent's prompt, within a token budget.",
        handler=Store.context,
        request_model=requests.ContextRequest,
        response_model=responses.Context,
    ),
    Operation(
        name="query",
        method="POST",
        path="/v1/query",
        access="read",
        summary="Return a page of the memories that match, sorted before pagination.",
        handler=Store.query,
        request_model=requests.QueryRequest,
        response_model=list[responses.Memory],
    ),
    Operation(
        name="count",
        method="POST",
        path="/v1/count",
        access="read",
        summary="Return how many memories match.",
        handler=lambda store, **filters: {"count": store.count(**filters)},
        request_model=requests.CountRequest,
        response_model=responses.Count,
    ),
    Operation(
        name="get",
        method="GET",
        path="/v1/memories/{id}",
        access="read",
        summary="Return a memory, live or not.",
        handler=Store.get,
    ),
    Operation(
        name="update",
        method="PATCH",
        path="/v1/memories/{id}",
        access="write",
        summary="Change a memory's fields. Replaced content stays in its history.",
        handler=Store.update,
        request_model=requests.Changes,
    ),
    Operation(
        name="forget",
        method="DELETE",
        path="/v1/memories/{id}",
        access="write",
        summary="Permanently delete a memory and its earlier versions.",
        handler=lambda store, id: {"forgotten": store.forget(id)},
        response_model=responses.ForgetResponse,
    ),
    Operation(
        name="history",
        method="GET",
        path="/v1/memories/{id}/history",
        access="read",
        summary="Return every version of a memory, oldest first.",
        handler=Store.history,
        response_model=list[responses.Memory],
    ),
    Operation(
        name="events",
        method="GET",
        path="/v1/memories/{id}/events",
        access="read",
        summary="Return a memory's status changes, oldest first.",
        handler=Store.events,
        response_model=list[responses.Event],
    ),
    Operation(
        name="supersede",
        method="POST",
        path="/v1/memories/{id}/supersede",
        access="write",
        summary="Mark a memory as replaced by another stored memory.",
        handler=Store.supersede,
        request_model=requests.Successor,
    ),
    Operation(
        name="reverse",
        method="POST",
        path="/v1/memories/{id}/reverse",
        access="write",
        summary="Mark a memory as no longer true, so that it is no longer served.",
        handler=Store.reverse,
        request_model=requests.Reason,
    ),
    Operation(
        name="resolve",
        method="POST",
        path="/v1/memories/{id}/resolve",
        access="write",
        summary="Mark a memory, such as debt, as done.",
        handler=Store.resolve,
        request_model=requests.Reason,
    ),
    Operation(
        name="restore",
        method="POST",
        path="/v1/memories/{id}/restore",
        access="write",
        summary="Make a reversed, resolved or superseded memory active again.",
        handler=Store.restore,
    ),
    Operation(
        name="forgetWhere",
        method="POST",
        path="/v1/forget",
        access="write",
        summary="Permanently delete every memory that matches, with its earlier versions.",
        handler=lambda store, **options: {"forgotten": store.forget_where(**options)},
        request_model=requests.ForgetRequest,
        response_model=responses.ForgetResponse,
    ),
    Operation(
        name="checkpoint",
        method="POST",
        path="/v1/checkpoints",
        access="write",
        summary="Store the state of unfinished work. It supersedes the previous checkpoint.",
        handler=Store.checkpoint,
        request_model=requests.NewCheckpoint,
        status=201,
    ),
    Operation(
        name="getStatus",
        method="GET",
        path="/v1/status",
        access="read",
        summary="Return the namespace's memory counts and model.",
        handler=_get_status,
        response_model=responses.Status,
    ),
    Operation(
        name="exportRecords",
        method="POST",
        path="/v1/export",
        access="read",
        summary="Return a lossless record of each memory that matches, oldest first.",
        handler=lambda store, **options: list(store.export_records(**options)),
        request_model=requests.ExportRequest,
        response_model=list[dict[str, Any]],
    ),
    Operation(
        name="importRecords",
        method="POST",
        path="/v1/import",
        access="write",
        summary="Merge exported records atomically. Existing memories are not duplicated.",
        handler=Store.import_records,
        request_model=requests.ImportRequest,
        response_model=responses.ImportReport,
        is_repeatable=True,
    ),
)

TOKEN_OPERATIONS = (
    Operation(
        name="listTokens",
        method="GET",
        path="/v1/tokens",
        access="write",
        summary="Return the namespace's tokens, oldest first, without their secrets.",
        handler=_list_tokens,
        takes_token=True,
        response_model=list[responses.Token],
    ),
    Operation(
        name="createToken",
        method="POST",
        path="/v1/tokens",
        access="write",
        summary="Create a token for the namespace. It requires a service token.",
        handler=calls.create_token,
        takes_token=True,
        request_model=requests.NewToken,
        response_model=responses.CreatedToken,
        status=201,
        is_repeatable=True,
    ),
    Operation(
        name="revokeToken",
        method="DELETE",
        path="/v1/tokens/{id}",
        access="write",
        summary="Revoke a token. It requires a service token.",
        handler=calls.revoke_token,
        takes_token=True,
        response_model=responses.Token,
        is_repeatable=True,
    ),
)

CALL = Endpoint(
    name="call",
    method="POST",
    path=protocol.CALL_PATH,
    access="read",
    request_model=requests.Call,
    response_model=Any,
    summary="Call a member of the Python `Store`. One that writes requires write access.",
)
TOKEN = Endpoint(
    name="token",
    method="GET",
    path=protocol.TOKEN_PATH,
    access="read",
    response_model=responses.Token,
    summary="Return the namespace, agent and access of the token in use.",
)
MCP = Endpoint(
    name="mcp",
    method="POST",
    path="/mcp",
    access="read",
    response_model=Any,
    summary="The Model Context Protocol, over stateless streamable HTTP.",
)
METRICS = Endpoint(
    name="metrics",
    method="GET",
    path="/metrics",
    access="metrics",
    response_model=str,
    summary="Return this replica's metrics, for Prometheus.",
)
HEALTH = Endpoint(
    name="health",
    method="GET",
    path="/health",
    access=None,
    response_model=responses.Health,
    summary="Report whether this replica can read its store.",
)
OPENAPI = Endpoint(
    name="openapi",
    method="GET",
    path="/openapi.json",
    access=None,
    response_model=dict[str, Any],
    summary="Return this OpenAPI document.",
)

ENDPOINTS = (*OPERATIONS, *TOKEN_OPERATIONS, CALL, TOKEN, MCP, METRICS, HEALTH, OPENAPI)


def group_endpoints_by_path() -> dict[str, dict[str, Endpoint]]:
    """Return every endpoint, by path and then by method."""
    paths: dict[str, dict[str, Endpoint]] = {}
    for endpoint in ENDPOINTS:
        paths.setdefault(endpoint.path, {})[endpoint.method] = endpoint
    return paths
