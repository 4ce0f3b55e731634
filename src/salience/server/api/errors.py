"""The mapping from exceptions to HTTP error responses."""

import json
import logging
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.responses import Response

from salience.errors import (
    AccessDenied,
    EmbeddingError,
    InvalidInput,
    ModelMismatch,
    ModelUnavailable,
    NotFound,
    RequestPending,
    StoreBusy,
    StoreError,
)
from salience.remote.protocol import ERROR_HEADER
from salience.utils.escaping import to_single_line


class ErrorKind(NamedTuple):
    """The machine-readable code of an error status, and its description for OpenAPI."""

    code: str
    description: str


ERRORS_BY_STATUS = {
    400: ErrorKind("malformed", "The request body is not valid JSON."),
    401: ErrorKind("unauthorized", "The token is missing, unknown, revoked or expired."),
    403: ErrorKind("forbidden", "The token lacks this access, or the Origin is not allowed."),
    404: ErrorKind("notFound", "No memory that is visible to this token has that id."),
    405: ErrorKind("methodNotAllowed", "The path does not support that method."),
    408: ErrorKind("timeout", "Reading the request body timed out."),
    409: ErrorKind("modelMismatch", "The namespace was not embedded with the server's model."),
    413: ErrorKind("tooLarge", "The request body exceeds the size limit."),
    422: ErrorKind("invalid", "A value is invalid, or the response is too large. Nothing changed."),
    429: ErrorKind("rateLimited", "Too many requests. Retry after Retry-After seconds."),
    500: ErrorKind("internal", "Internal server error. See the server's log."),
    503: ErrorKind("unavailable", "The store or the model is busy or unavailable. Try again."),
}

_ROUTING_MESSAGES = {
    404: "There is no such path. See /openapi.json.",
    405: "This path does not support that method. See /openapi.json.",
}
_CLIENT_ERROR_STATUSES = {InvalidInput: 422, NotFound: 404, ModelMismatch: 409, AccessDenied: 403}
_UNAVAILABLE_MESSAGES = {
    RequestPending: "An earlier attempt is running or was interrupted. It may have been applied.",
    StoreBusy: "The store is busy.",
    StoreError: "The store is unavailable.",
    ModelUnavailable: "The embedding model is unavailable.",
    EmbeddingError: "The embedding model is unavailable.",
}
_logger = logging.getLogger("salience.server")


def build_error_response(error: Exception) -> Response:
    """Return the JSON response for a request that raised `error`."""
    if isinstance(error, HTTPException):
        status = error.status_code
        message = _ROUTING_MESSAGES.get(status, error.detail)
        headers = dict(error.headers or {})
    else:
        status, message = translate_error(error)
        headers = {"Retry-After": "1"} if status == 503 else {}
        for error_type in (*_CLIENT_ERROR_STATUSES, *_UNAVAILABLE_MESSAGES):
            if isinstance(error, error_type):
                headers.setdefault(ERROR_HEADER, error_type.__name__)
    body = json.dumps({"error": {"code": ERRORS_BY_STATUS[status].code, "message": message}})
    return Response(body, status, headers, media_type="application/json")


def translate_error(error: Exception) -> tuple[int, str]:
    """Return the HTTP status for `error`, and a message that is safe to send to the client.

    The text of a server error can contain the store's location, so it is only logged.
    """
    for error_type, status in _CLIENT_ERROR_STATUSES.items():
        if isinstance(error, error_type):
            return status, str(error)
    for unavailable_type, message in _UNAVAILABLE_MESSAGES.items():
        if isinstance(error, unavailable_type):
            _logger.error("%s", to_single_line(str(error)))
            return 503, f"{message} Try again."
    _logger.error("Unhandled exception in a request.", exc_info=error)
    return 500, ERRORS_BY_STATUS[500].description
