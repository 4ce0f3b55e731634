"""Request bodies. The models validate types and server limits, and the store validates the rest.

The name of each subclass of `RequestBody` is a published schema name in /openapi.json.
"""

import asyncio
import json
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from salience.errors import InvalidInput
from salience.models.context import DEFAULT_BUDGET
from salience.models.filters import SEARCH_MODES, SORT_ORDERS
from salience.models.memory import ROLES, Status
from salience.server.api import limits
from salience.utils import validation

Text = Annotated[str, Field(min_length=1)]
Name = Annotated[str, Field(min_length=1, max_length=validation.MAX_NAME_CHARS)]
Names = Name | list[Name]
Role = Annotated[str, Field(json_schema_extra={"enum": list(ROLES)})]
DateTimeText = Annotated[
    str, Field(description="An ISO 8601 date or time.", examples=["2026-03-04"])
]
Ttl = Annotated[float | str, Field(description="Seconds, or text such as 90m.", examples=["7d"])]
Importance = Annotated[float, Field(ge=0, le=1)]
Vector = Annotated[list[float], Field(min_length=1, max_length=validation.MAX_DIMENSIONS)]
Query = Annotated[str, Field(max_length=validation.MAX_QUERY_CHARS)]

_TOKEN_FIELDS = ("namespace", "agent")


class RequestBody(BaseModel):
    """A JSON object whose fields are a Store method's arguments, in camelCase."""

    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", strict=True, use_attribute_docstrings=True
    )

    @classmethod
    def parse_json(
        cls, body: bytes, object_hook: Callable[[dict[str, Any]], Any] | None = None
    ) -> Self:
        """Parse `body` with `object_hook`, and validate it. An empty body is treated as `{}`."""
        try:
            data = json.loads(body or b"{}", object_hook=object_hook)
        except (ValueError, RecursionError) as error:
            raise HTTPException(400, f"The request body is not valid JSON: {error}.") from None
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InvalidInput(_format_validation_error(error.errors()[0])) from None

    def to_arguments(self) -> dict[str, Any]:
        """Return the fields as keyword arguments."""
        return self.model_dump()


class NewMemory(RequestBody):
    """A memory to store. Only `content` is required."""

    content: Text
    type: Name | None = None
    """One word. The default is `note` or, with a `session`, `episodic`."""
    role: Role | None = None
    """The default is `user` or, in a batch, `system`."""
    module: Name | None = None
    files: Names | None = None
    tags: dict[str, str] | None = None
    metadata: dict[str, Any] | None = None
    importance: Importance | None = None
    key: Name | None = None
    """A later memory with the same key replaces this one."""
    supersedes: str | None = None
    """The id of a memory that this one replaces."""
    session: Name | None = None
    author: Name | None = None
    shared: bool | None = None
    """Make it visible to the namespace's other agents."""
    pinned: bool | None = None
    ttl: Ttl | None = None
    created_at: DateTimeText | None = None
    vector: Vector | None = None
    """An embedding to use instead of the server's."""


class Batch(RequestBody):
    """Memories to store in one transaction."""

    memories: Annotated[list[NewMemory], Field(max_length=limits.MAX_BATCH_SIZE)]


class Changes(RequestBody):
    """The fields to change. Null clears `module`, `files`, `tags`, `metadata` or `ttl`."""

    content: Text = Field(default_factory=str)
    type: Name = Field(default_factory=str)
    module: Name | None = None
    files: Names | None = None
    tags: dict[str, str] | None = None
    metadata: dict[str, Any] | None = None
    importance: Importance = Field(default_factory=float)
    pinned: bool = Field(default_factory=bool)
    shared: bool = Field(default_factory=bool)
    ttl: Ttl | None = None
    vector: Vector | None = None

    def to_arguments(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)


class Reason(RequestBody):
    """Why a memory is retired."""

    reason: Text | None = None


class Successor(Reason):
    """The id of the memory that replaces another, and why."""

    by: str


class Filters(RequestBody):
    """A memory must match every filter. A list matches any of its values."""

    type: Names | None = None
    module: Names | None = None
    session: Names | None = None
    author: Names | None = None
    role: Role | list[Role] | None = None
    agent: Names | None = None
    """Narrows what the token sees, and never widens it."""
    key: Names | None = None
    status: Status | list[Status] | None = None
    files: Names | None = None
    tags: dict[str, str | list[str]] | None = None
    metadata: dict[str, Any] | None = None
    """A value, a list, or conditions such as {"gte": 2}: eq, ne, in, gt, gte, lt, lte, exists."""
    pinned: bool | None = None
    since: DateTimeText | None = None
    until: DateTimeText | None = None


class ReadFilters(Filters):
    """Filters for a read, which can be of an earlier state."""

    as_of: DateTimeText | None = None
    """Read the namespace as it was at this time."""


class CountRequest(ReadFilters):
    """Which memories to count."""

    all: bool = False
    """Include retired and expired memories, and the raw types."""


class QueryRequest(CountRequest):
    """Which memories to list, and which page of them."""

    sort: Annotated[str, Field(json_schema_extra={"enum": list(SORT_ORDERS)})] = "quality"
    limit: Annotated[int, Field(ge=0, le=limits.MAX_RESULTS)] = limits.MAX_RESULTS
    offset: Annotated[int, Field(ge=0, lt=2**31)] = 0


class RecallRequest(ReadFilters):
    """A text, a vector or both to recall by."""

    query: Query | None = None
    vector: Vector | None = None
    k: Annotated[int, Field(ge=1, le=limits.MAX_RESULTS)] = 10
    mode: Annotated[str, Field(json_schema_extra={"enum": list(SEARCH_MODES)})] = "hybrid"
    min_score: float | None = None
    relevant_only: bool = False
    """Drop what is below the relevance floor, so the result can be empty."""
    rerank: bool = False
    """Rescore the top hits with a cross-encoder, which takes about a second of CPU."""
    track: bool = True
    """Increment the access count of each hit."""


class ContextRequest(ReadFilters):
    """The task and budget of a context. `files` and `module` add memories, and exclude none."""

    task: Query | None = None
    budget: Annotated[int, Field(ge=0, le=limits.MAX_BUDGET)] = DEFAULT_BUDGET
    """The maximum number of tokens in the text."""
    relevant_only: bool = False
    """Serve only what is relevant to the task, files or module, without the ids in `exclude`."""
    unsolicited: bool = False
    """Serve only the few memories that are likely to help, for a prompt that asked for none."""
    exclude_session: str | None = None
    exclude: Annotated[list[str], Field(max_length=limits.MAX_BATCH_SIZE)] = []
    track: bool = True


class ForgetRequest(Filters):
    """Which memories to erase, live or not. It requires a filter, or `everything`."""

    everything: bool = False
    """Allow a request without filters, which erases the namespace and revokes its tokens."""


class ExportRequest(Filters):
    """Which memories to export, live or not."""

    vectors: bool = False
    """Include the embeddings."""


class ImportRequest(RequestBody):
    """Records from an export, to merge in one transaction."""

    records: list[dict[str, Any]]
    include_forgotten: bool = False
    """Also import the records that were forgotten in this namespace."""
    dry_run: bool = False


class NewCheckpoint(RequestBody):
    """The state of unfinished work, for the next context."""

    goal: Text
    state: str = ""
    next_steps: list[str] = []
    role: Role = "assistant"


class NewToken(RequestBody):
    """A token to create for the request's namespace and agent."""

    access: Literal["read", "write"] = "read"
    name: Name | None = None
    ttl: Ttl | None = None


class Call(RequestBody):
    """A call of a member of the Python `Store`."""

    operation: Annotated[str, Field(max_length=100, examples=["get_status"])]
    session: Name | None = None
    """The session's id, for an operation that starts with `session.`."""
    args: list[Any] = Field(default_factory=list)
    kwargs: dict[str, Any] = Field(default_factory=dict)
    checkout: dict[str, Any] | None = None
    """What the HEAD of the client's clone reaches. Without it, the default branch applies."""


async def read_body(request: Request) -> bytes:
    """Return the body of `request`. The size limit applies with or without Content-Length."""
    _check_body_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(limits.BODY_TIMEOUT_SECS):
            async for chunk in request.stream():
                body += chunk
                _check_body_size(len(body))
    except TimeoutError:
        message = f"Timed out after {limits.BODY_TIMEOUT_SECS:g} s reading the request body."
        raise HTTPException(408, message, {"Connection": "close"}) from None
    except ClientDisconnect:
        raise HTTPException(400, "The client disconnected before sending the full body.") from None
    return bytes(body)


def _check_body_size(byte_count: int) -> None:
    if byte_count > limits.MAX_BODY_BYTES:
        raise HTTPException(
            413,
            f"The request body exceeds the limit of {limits.MAX_BODY_BYTES:,} bytes. "
            "Split it into smaller requests.",
        )


def _format_validation_error(error: ErrorDetails) -> str:
    path = error["loc"]
    if error["type"] == "extra_forbidden":
        if path[-1] in _TOKEN_FIELDS:
            return f"The {path[-1]} comes from the token. Omit it from the request."
        return f"There is no field {validation.format_value(path[-1])}. See /openapi.json."
    # Pydantic includes the name of a union's member, such as `list[str]`, among the field names.
    names = [str(part) for part in path if str(part).isalnum() and part not in ("str", "float")]
    location = ".".join(names)[:100] or "The request body"
    if error["type"] == "model_type":
        return f"{location} must be a JSON object."
    return f"{location}: {error['msg']}."
