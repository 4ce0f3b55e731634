"""The ASGI application, which connects each endpoint of the route table to its handler."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import partial

from mcp.server.transport_security import TransportSecuritySettings
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from salience.errors import InvalidInput, SalienceError
from salience.mcp import build_server
from salience.models.token import Token
from salience.remote.workspace import view_default_branch
from salience.server.api import limits, routes
from salience.server.api.audit import Auditor
from salience.server.api.auth import Authenticator
from salience.server.api.errors import build_error_response, translate_error
from salience.server.api.execution import execute_request
from salience.server.api.metrics import Metrics
from salience.server.api.middleware import RequestMiddleware, normalize_origin
from salience.server.api.openapi import build_openapi_document
from salience.server.api.requests import read_body
from salience.server.api.workers import run_in_worker
from salience.store import Store
from salience.utils.validation import validate_int

# The MCP SDK propagates a request's context to its tool. There is no default, so it fails closed.
_current_token: ContextVar[Token] = ContextVar("current_token")
_current_store: ContextVar[Store] = ContextVar("current_store")


def create_app(
    store: Store, *, rate: int = limits.DEFAULT_RATE, origins: Iterable[str] = ()
) -> Starlette:
    """Return an application that serves each namespace of `store` to that namespace's tokens.

    `rate` is the limit of requests per second for each token. `origins` are allowed by CORS.
    """
    allowed_origins = [normalize_origin(origin) for origin in origins]
    # The server's own checkout is unrelated to those of its clients.
    dispatcher = _Dispatcher(view_default_branch(store), validate_int(rate, "rate", 1))
    middleware = [Middleware(RequestMiddleware, allowed_origins, dispatcher.metrics)]
    if allowed_origins:
        middleware.append(
            Middleware(
                CORSMiddleware,
                allow_origins=allowed_origins,
                allow_methods=["*"],
                allow_headers=["*"],
                expose_headers=["Retry-After", "X-Request-Id"],
            )
        )
    paths = routes.group_endpoints_by_path()
    paths = {routes.CALL.path: paths[routes.CALL.path]} | paths  # routes are matched in order
    app = Starlette(
        routes=[
            Route(path, partial(dispatcher.handle_request, endpoints), methods=endpoints)
            for path, endpoints in paths.items()
        ],
        middleware=middleware,
        exception_handlers={HTTPException: _handle_error, SalienceError: _handle_error},
        lifespan=dispatcher.lifespan,
    )
    app.router.redirect_slashes = False  # a redirect would be built from the Host header
    return app


async def _handle_error(request: Request, error: Exception) -> Response:
    return build_error_response(error)


class _Dispatcher:
    def __init__(self, store: Store, rate: int) -> None:
        self.metrics = Metrics()
        self._store = store
        self._authenticator = Authenticator(store, rate)
        mcp_server = build_server(
            _current_store.get,
            may_write=lambda: _current_token.get().grants_access("write"),
            format_error=lambda error: translate_error(error)[1],
            subscriptions=False,  # a stream would bind a client to a replica, and outlive its token
        )
        mcp_server.streamable_http_app(
            stateless_http=True,
            json_response=True,
            max_request_body_size=limits.MAX_BODY_BYTES,
            transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
        )
        self._mcp_session_manager = mcp_server.session_manager

    @asynccontextmanager
    async def lifespan(self, app: Starlette) -> AsyncIterator[None]:
        async with self._mcp_session_manager.run():
            yield
        await run_in_worker(self._store.flush_usage)

    async def handle_request(
        self, endpoints_by_method: dict[str, routes.Endpoint], request: Request
    ) -> ASGIApp:
        endpoint = endpoints_by_method["GET" if request.method == "HEAD" else request.method]
        request.state.operation = endpoint.name
        if endpoint.access is None:
            return await self._handle_public_request(endpoint)
        authorize = partial(self._authenticator.authorize_request, request, endpoint.access)
        client_key = await self._authenticator.admit_request(request)
        async with self._authenticator.get_semaphore(client_key):
            if isinstance(endpoint, routes.Operation) or endpoint is routes.CALL:
                # One job authorizes and runs it, since each switch of thread adds latency.
                request_body = await read_body(request)
                body = await run_in_worker(
                    self._run_operation, endpoint, authorize, request, request_body
                )
                return Response(body, endpoint.status, media_type="application/json")
            token = await run_in_worker(authorize)
        if endpoint is routes.METRICS:
            return Response(self.metrics.render_text(), media_type=CONTENT_TYPE_LATEST)
        if endpoint is routes.TOKEN:
            return JSONResponse(token.to_json())
        store = self._authenticator.get_scoped_store(token, request.headers)
        auditor = Auditor(request.state.request_id, token, store)
        return partial(self._handle_mcp_request, client_key, token, auditor.wrap_store())

    async def _handle_public_request(self, endpoint: routes.Endpoint) -> Response:
        if endpoint is routes.OPENAPI:
            return JSONResponse(build_openapi_document())
        async with self._authenticator.get_semaphore(endpoint.name):
            await run_in_worker(self._store.check_health)
        return JSONResponse({"status": "degraded" if self._store.embedding_warning else "ok"})

    def _run_operation(
        self,
        endpoint: routes.Endpoint,
        authorize: Callable[[], Token],
        request: Request,
        body: bytes,
    ) -> bytes:
        token = authorize()
        store = self._authenticator.get_scoped_store(token, request.headers)
        if request.scope["query_string"]:
            raise InvalidInput(
                "Query strings are not supported. Pass arguments in the JSON body. The namespace "
                "and agent come from the token."
            )
        return execute_request(endpoint, token, store, request, body)

    async def _handle_mcp_request(
        self,
        client_key: str,
        token: Token,
        store: Store,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        async with self._authenticator.get_semaphore(client_key):
            buffered = [{"type": "http.request", "body": await read_body(Request(scope, receive))}]

            async def receive_buffered() -> Message:
                return buffered.pop() if buffered else await receive()

            with _current_token.set(token), _current_store.set(store):
                await self._mcp_session_manager.handle_request(scope, receive_buffered, send)
