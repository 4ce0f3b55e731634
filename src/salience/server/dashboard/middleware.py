"""Access control and security headers for the dashboard.

The token is the first segment of every path. It is never set as a cookie, because browsers send a
host's cookies to all of its ports, and so to every other local server.
"""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?")
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",  # deleted memories must not remain in a browser's cache
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class SecurityMiddleware:
    """Passes a request to `app` only with a loopback Host, the same origin, and `token`."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token
        self._one_time_token: str | None = None

    def create_one_time_token(self) -> str:
        """Return a single-use token whose path redirects to that of the real token.

        A browser is launched with a command line that other users of the machine can read.
        """
        self._one_time_token = secrets.token_urlsafe(24)
        return self._one_time_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        await (self._intercept_request(scope) or self._app)(scope, receive, send_with_headers)

    def _intercept_request(self, scope: Scope) -> Response | None:
        """Return a rejection or a redirect, or None if the application handles the request."""
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        origin = headers.get("origin")
        if not _LOOPBACK_HOST.fullmatch(host):
            return _reject_request("The Host header must be 127.0.0.1 or localhost.")
        is_safe_method = scope["method"] in ("GET", "HEAD")
        if origin != f"http://{host}" and not (is_safe_method and origin is None):
            return _reject_request("The Origin header must be the dashboard's own origin.")
        path_token = scope["path"].removeprefix("/").partition("/")[0].encode()
        one_time_token = self._one_time_token
        if one_time_token and secrets.compare_digest(path_token, one_time_token.encode()):
            self._one_time_token = None
            return RedirectResponse(f"/{self._token}/", 303)
        if not secrets.compare_digest(path_token, self._token.encode()):
            return _reject_request(
                "The token in the URL is invalid. Open the full URL that `salience ui` printed. "
                "It changes on each run."
            )
        return None


def _reject_request(message: str) -> Response:
    return PlainTextResponse(message, 403)
