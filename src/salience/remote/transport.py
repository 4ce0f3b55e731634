"""HTTP requests to a server, with pooled connections, a deadline and retries.

This uses `http.client`, which a hook imports quickly, and which never follows a redirect, so the
token goes only to the host that the user named.
"""

import http.client
import json
import re
import ssl
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from typing import Any, NamedTuple
from urllib.parse import SplitResult, urlsplit

from salience import errors
from salience.errors import AccessDenied, InvalidInput, SalienceError, StoreBusy, StoreError
from salience.remote.codec import decode_object
from salience.remote.protocol import ERROR_HEADER
from salience.utils.fork import call_after_fork
from salience.utils.validation import validate_finite

_RETRY_DELAYS_SECS = (0.0, 0.2, 0.8)  # the first failure is usually an idle connection that closed
_BUSY_DELAY_SECS = 1.0
_MAX_TIMEOUT_SECS = 86_400
_RETRYABLE_STATUSES = (408, 502, 503, 504)
_ERRORS_BY_STATUS = {401: AccessDenied, 403: AccessDenied, 413: InvalidInput, 429: StoreBusy}


class _Response(NamedTuple):
    status: int
    error_name: str
    body: bytes


class Transport:
    """Sends requests to the server at `url` with `token`. Thread-safe.

    `timeout` is how many seconds one request may wait, including its retries.
    """

    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        parts = _parse_url(url)
        self.url = url.rstrip("/")
        self._base_path = parts.path.rstrip("/")
        self._authorization = f"Bearer {_validate_token(token, self.url)}"
        self._timeout = validate_finite(timeout, "timeout")
        if not 0 < self._timeout <= _MAX_TIMEOUT_SECS:
            raise InvalidInput(f"timeout must be above 0 and at most one day, not {timeout} s.")
        self._is_closed = False
        self._idle_connections: deque[http.client.HTTPConnection] = deque()
        self._create_connection: Callable[..., http.client.HTTPConnection]
        if parts.scheme == "https":
            context = ssl.create_default_context()
            self._create_connection = partial(
                http.client.HTTPSConnection, parts.netloc, context=context
            )
        else:
            self._create_connection = partial(http.client.HTTPConnection, parts.netloc)
        call_after_fork(self, Transport._close_idle_connections)

    def send_request(self, path: str, body: bytes | None, headers: Mapping[str, str]) -> Any:
        """POST `body` to `path` with `headers`, or GET it if `body` is None. Return the result.

        The request must be safe to repeat: it is retried after a transient failure.
        """
        if self._is_closed:
            raise StoreError("The store is closed. Open it again.")
        deadline = time.monotonic() + self._timeout
        remaining_secs = self._timeout
        delays = iter(_RETRY_DELAYS_SECS)
        while True:
            error: SalienceError
            try:
                response = self._send_once(path, body, headers, remaining_secs)
            except (OSError, http.client.HTTPException) as cause:
                error = StoreError(f"No response from {self.url}: {cause}.")
                is_permanent = isinstance(cause, ssl.SSLCertVerificationError)
                delay_secs = None if is_permanent else next(delays, None)
            else:
                if response.status == 200:
                    return self._decode_body(response.body)
                error = self._create_error(response)
                delay_secs = None
                if isinstance(error, StoreBusy):
                    delay_secs = _BUSY_DELAY_SECS
                elif isinstance(error, StoreError) and response.status in _RETRYABLE_STATUSES:
                    delay_secs = next(delays, None)
            remaining_secs = deadline - time.monotonic() - (delay_secs or 0)
            if delay_secs is None or remaining_secs <= 0:
                raise error
            time.sleep(delay_secs)

    def close(self) -> None:
        """Close the connections. Later requests raise StoreError."""
        self._is_closed = True
        self._close_idle_connections()

    def _close_idle_connections(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle_connections.pop().close()

    def _send_once(
        self, path: str, body: bytes | None, headers: Mapping[str, str], timeout: float
    ) -> _Response:
        try:
            connection = self._idle_connections.pop()
        except IndexError:
            connection = self._create_connection()
        try:
            connection.timeout = timeout
            if connection.sock is not None:
                connection.sock.settimeout(timeout)
            connection.request(
                "GET" if body is None else "POST",
                self._base_path + path,
                body,
                {"Authorization": self._authorization, "Content-Type": "application/json"}
                | dict(headers),
            )
            response = connection.getresponse()
            result = _Response(
                response.status, response.getheader(ERROR_HEADER, ""), response.read()
            )
        except BaseException:
            connection.close()
            self._close_idle_connections()  # after a server restart, all of them are broken
            raise
        self._idle_connections.append(connection)
        if self._is_closed:
            self._close_idle_connections()
        return result

    def _decode_body(self, body: bytes) -> Any:
        try:
            return json.loads(body, object_hook=decode_object)
        except ValueError as error:
            raise StoreError(
                f"Cannot read the response from {self.url}: {error}. Check that it is a Salience "
                "server of the same version."
            ) from None

    def _create_error(self, response: _Response) -> SalienceError:
        try:
            message = str(json.loads(response.body)["error"]["message"])
        except ValueError, LookupError, TypeError:  # from a proxy, or from another program
            message = "Check the URL, and that the server is running."
        error_type = vars(errors).get(response.error_name)
        if isinstance(error_type, type) and issubclass(error_type, SalienceError):
            return error_type(message)
        return _ERRORS_BY_STATUS.get(response.status, StoreError)(
            f"{self.url} responded with status {response.status}. {message}"
        )


def _parse_url(url: str) -> SplitResult:
    """Validate `url`. No message quotes all of it, because it may contain a secret."""
    if re.search(r"[@?#]", url):
        raise InvalidInput(
            "A server's URL must not contain credentials, a query or a fragment. Pass the token in "
            "SALIENCE_TOKEN or `token`."
        )
    try:
        parts = urlsplit(url)
        if not (parts.hostname and re.fullmatch(r"[!-~]+", url)) or parts.port == 0:
            raise ValueError
        parts.hostname.encode("idna")
    except ValueError:
        raise InvalidInput("location is not a valid URL. Use the form https://host:port.") from None
    if parts.scheme == "http" and not _is_loopback(parts.hostname):
        raise InvalidInput(
            f"The token would be sent to {parts.hostname} in cleartext. Use an https:// URL; "
            "http:// is only for localhost."
        )
    return parts


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _validate_token(token: object, url: str) -> str:
    if token is None:
        raise AccessDenied(
            f"{url} requires a token. Set SALIENCE_TOKEN to the output of `salience token create`."
        )
    if not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token.strip())):
        raise InvalidInput("token must be the output of `salience token create`.")
    return token.strip()
