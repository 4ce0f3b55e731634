"""Authentication, authorization, and the rate and concurrency limits of each client."""

import asyncio
import math
from urllib.parse import unquote
from weakref import WeakValueDictionary

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request

from salience.errors import AccessDenied, InvalidInput
from salience.models.token import Access, Token, hash_secret
from salience.remote.protocol import AGENT_HEADER, NAMESPACE_HEADER, require_access
from salience.server.api import limits
from salience.server.api.workers import run_in_worker
from salience.store import Store
from salience.utils.validation import format_value, validate_name

_CHALLENGE_HEADERS = {"WWW-Authenticate": 'Bearer realm="salience"'}
_INVALID_TOKEN_MESSAGE = "The token is unknown, revoked or expired. Request a new token."


class Authenticator:
    """Maps a request to a token of `store`, and limits each token to `rate` requests per second."""

    def __init__(self, store: Store, rate: int) -> None:
        self._store = store
        self._tokens = store.tokens
        self._request_limiter = limits.RateLimiter(rate)
        self._failure_limiter = limits.RateLimiter(rate)
        self._semaphores: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def admit_request(self, request: Request) -> str:
        """Count `request` against its token's rate limit, and return the key of that client.

        A secret that has never authenticated is rejected. Call `authorize_request` next: any other
        may have been revoked since.
        """
        secret = _read_secret(request)
        secret_hash = hash_secret(secret)
        if secret_hash not in self._request_limiter:
            # Failures count against the address. Many clients can share one, so that limit does
            # not apply to a token that has authenticated before.
            address = request.client.host if request.client else ""
            async with self.get_semaphore(address):
                _check_rate(self._failure_limiter, address, "Invalid tokens from this address")
                token = await run_in_worker(self._tokens.find, secret)
            if token is None:
                self._failure_limiter.record_request(address)
                raise HTTPException(401, _INVALID_TOKEN_MESSAGE, _CHALLENGE_HEADERS)
        _check_rate(self._request_limiter, secret_hash, "Requests with this token")
        self._request_limiter.record_request(secret_hash)
        return secret_hash

    def authorize_request(self, request: Request, access: Access) -> Token:
        """Return the token of `request`, or raise an error unless it grants `access`. It blocks."""
        token = self._tokens.find(_read_secret(request))
        if token is None:
            raise HTTPException(401, _INVALID_TOKEN_MESSAGE, _CHALLENGE_HEADERS)
        request.state.token = token
        require_access(token, access)
        return token

    def get_semaphore(self, client_key: str) -> asyncio.Semaphore:
        """Return the semaphore that keeps `client_key` from occupying every worker thread."""
        semaphore = asyncio.Semaphore(limits.MAX_CONCURRENCY_PER_CLIENT)
        return self._semaphores.setdefault(client_key, semaphore)

    def get_scoped_store(self, token: Token, headers: Headers) -> Store:
        """Return the store for the namespace and agent in `headers`, or else those of `token`."""
        namespace = _read_name(headers, NAMESPACE_HEADER) or token.namespace
        agent = _read_name(headers, AGENT_HEADER) or token.agent
        if namespace is None:
            raise InvalidInput(f"A service token requires the header {NAMESPACE_HEADER}.")
        if not token.grants_namespace(namespace):
            raise AccessDenied(
                f"The token has no access to the namespace {format_value(namespace)}."
            )
        if token.agent not in (None, agent):
            raise AccessDenied(f"The token cannot act as the agent {format_value(agent)}.")
        if token.grants_access("write"):
            return self._store.scope(namespace=namespace, agent=agent)
        return self._store.scope(namespace=namespace, agent=agent, save_derived_data=False)


def _read_secret(request: Request) -> str:
    scheme, _, secret = request.headers.get("authorization", "").strip().partition(" ")
    if scheme.lower() != "bearer":
        message = "The bearer token is missing. Send the header `Authorization: Bearer TOKEN`."
        raise HTTPException(401, message, _CHALLENGE_HEADERS)
    return secret.strip()


def _read_name(headers: Headers, header: str) -> str | None:
    """Return the decoded value of `header`. If repeated, a proxy may have checked another one."""
    values = headers.getlist(header)
    if not values:
        return None
    try:
        [value] = values
        name = unquote(value.encode("latin-1"), errors="strict")
    except ValueError:
        raise InvalidInput(f"{header} must be sent once, as percent-encoded UTF-8.") from None
    return validate_name(name, header)


def _check_rate(limiter: limits.RateLimiter, client_key: str, subject: str) -> None:
    delay_secs = math.ceil(limiter.get_retry_delay(client_key))
    if delay_secs:
        message = (
            f"{subject} exceed the rate limit of {limiter.rate:,} per second. "
            f"Retry after {delay_secs} s."
        )
        raise HTTPException(429, message, {"Retry-After": str(delay_secs)})
