"""The outermost middleware: Origin checks, unhandled exceptions, request ids and instrumentation.

Any Host header is accepted, so a reverse proxy needs no configuration. No URL is built from it, and
a page that uses DNS rebinding has no token to send.
"""

import logging
import re
import secrets
import time
from collections.abc import Collection

from opentelemetry import propagate, trace
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from salience.errors import InvalidInput
from salience.server.api.errors import build_error_response
from salience.server.api.metrics import Metrics
from salience.utils.validation import format_value

_RESPONSE_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_REQUEST_ID_PATTERN = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_logger = logging.getLogger("salience.server")
_tracer = trace.get_tracer("salience.server")  # it records nothing unless the operator adds an SDK


def normalize_origin(origin: str) -> str:
    """Return `origin` as a browser sends it. Raise InvalidInput unless it is exactly one origin."""
    match = re.fullmatch(r"([a-z][a-z0-9+.-]*)://([^\s/?#*@]+)/?", origin.strip().lower())
    if not match:
        raise InvalidInput(
            f"{format_value(origin)} is not a valid origin. Use the form https://app.example.com."
        )
    scheme, host = match.groups()
    return f"{scheme}://{host.removesuffix(_DEFAULT_PORTS.get(scheme, ''))}"


def _resolve_request_id(scope: Scope) -> str:
    """Return the X-Request-Id that a proxy or client sent, if it is safe to log, or a new one."""
    request_id = Headers(scope=scope).get("x-request-id", "")
    return request_id if _REQUEST_ID_PATTERN.fullmatch(request_id) else secrets.token_hex(8)


def _describe_span(scope: Scope, operation: str, status: int, request_id: str) -> None:
    """Name the current span and set its attributes. None is from a URL, a body or a token."""
    span = trace.get_current_span()
    span.update_name(operation)
    span.set_attribute("http.request.method", scope["method"])
    span.set_attribute("http.response.status_code", status)
    span.set_attribute("salience.request_id", request_id)
    if status >= 500:
        span.set_status(trace.StatusCode.ERROR)


class RequestMiddleware:
    """Wraps `app`, rejects any Origin not in `allowed_origins`, and records `metrics`."""

    def __init__(self, app: ASGIApp, allowed_origins: Collection[str], metrics: Metrics) -> None:
        self._app = app
        self._allowed_origins = allowed_origins
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        with _tracer.start_as_current_span(
            "none",
            propagate.extract(Headers(scope=scope)),
            trace.SpanKind.SERVER,
            record_exception=False,  # its message can quote a memory
            set_status_on_exception=False,
        ):
            await self._handle_request(scope, receive, send)

    async def _handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = time.perf_counter()
        status = 0
        state = scope.setdefault("state", {})
        request_id = state["request_id"] = _resolve_request_id(scope)
        response_headers = [*_RESPONSE_HEADERS, (b"x-request-id", request_id.encode())]

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), *response_headers]
            await send(message)

        try:
            with self._metrics.in_progress.track_inprogress():
                self._check_origin(scope)
                await self._app(scope, receive, send_with_headers)
        except Exception as error:
            if status:  # the response has already started
                raise
            await build_error_response(error)(scope, receive, send_with_headers)
        finally:
            duration_secs = time.perf_counter() - start_time
            operation = state.get("operation", "none")
            self._metrics.record_request(operation, status, duration_secs)
            token_id = state["token"].id if "token" in state else "-"
            fields = {
                "operation": operation,
                "status": status,
                "durationMs": round(duration_secs * 1000, 1),
                "token": token_id,
                "requestId": request_id,
            }
            _describe_span(scope, operation, status, request_id)
            _logger.info(
                "%s %d %.1f ms token=%s request=%s", *fields.values(), extra={"fields": fields}
            )

    def _check_origin(self, scope: Scope) -> None:
        for origin in Headers(scope=scope).getlist("origin"):
            if origin not in self._allowed_origins:
                message = f"The Origin {format_value(origin)} is not allowed. See --allow-origin."
                raise HTTPException(403, message)
