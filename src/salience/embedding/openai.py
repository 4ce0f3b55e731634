"""An embedder for OpenAI-compatible HTTP endpoints, such as Ollama's or vLLM's."""

import json
import math
import time
from collections.abc import Sequence
from threading import Thread
from typing import Any
from urllib.parse import urlsplit

from salience.errors import InvalidInput, ModelUnavailable
from salience.utils.fork import fork_guard
from salience.utils.validation import validate_finite

_BATCH_SIZE = 32  # the default limit of Text Embeddings Inference
_INPUT_TOO_LARGE_STATUS_CODES = (400, 413, 422)
_MIN_TRUNCATED_CHARS = 64
_MAX_ATTEMPTS = 3
_MAX_SLEEP_SECS = 2.0  # a longer Retry-After is left to the store, which searches by keyword
_MAX_BACKOFF_SECS = 60.0
_MAX_RETRY_AFTER_SECS = 3600.0
_MAX_ERROR_CHARS = 300


class _HttpError(ModelUnavailable):
    """A response with an error `status`."""

    def __init__(self, message: str, status: int, retry_after_secs: float | None) -> None:
        super().__init__(message, retry_after_secs)
        self.status = status


class OpenAIEmbedder:
    """Posts texts to `{base_url}/embeddings`, to be embedded by `model`.

    A query string in `base_url` is kept. `api_key` is sent as a bearer token. `timeout` is how many
    seconds a request may take, and `query_timeout` limits that further for a query. A store redacts
    secrets before it calls its embedder.
    """

    def __init__(
        self,
        base_url: str,
        model: str,
        *,
        api_key: str | None = None,
        timeout: float = 60,
        query_timeout: float = 10,
    ) -> None:
        address, separator, query_string = base_url.partition("?")
        if not model or not _is_valid_url(base_url):
            raise InvalidInput(
                "An embedding endpoint requires an http(s) base_url without credentials, and a "
                "model, as in http://localhost:11434/v1#nomic-embed-text."
            )
        self.name = f"openai:{model}"
        # Errors quote only the address, because the query string may contain a key.
        self.address = address.rstrip("/").removesuffix("/embeddings") + "/embeddings"
        self._url = self.address + separator + query_string
        self._model = model
        self._api_key = (api_key or "").strip()
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise InvalidInput("api_key must be one line of ASCII characters.")
        self._timeout = validate_finite(timeout, "timeout")
        self._query_timeout = min(validate_finite(query_timeout, "query_timeout"), timeout)
        self._deadline = math.inf
        self._backoff_secs = 0.0

    def set_deadline(self, timeout: float) -> None:
        """Fail every request that is not complete `timeout` seconds from now."""
        self._deadline = time.monotonic() + timeout

    def embed(self, texts: Sequence[str], *, query: bool = False) -> Any:
        """Return a vector for each of `texts`. `query` selects `query_timeout`."""
        timeout = self._query_timeout if query else self._timeout
        vectors: list[Any] = []
        batch_size = _BATCH_SIZE
        try:
            while len(vectors) < len(texts):
                batch = texts[len(vectors) : len(vectors) + batch_size]
                batch_vectors = self._embed_prefix(batch, timeout)
                batch_size = len(batch_vectors)
                vectors += batch_vectors
        except ModelUnavailable as error:
            self._backoff_secs = min(self._backoff_secs * 2 or 1, _MAX_BACKOFF_SECS)
            if error.retry_after_secs is None:
                error.retry_after_secs = self._backoff_secs
            raise
        self._backoff_secs = 0
        return vectors

    def _embed_prefix(self, texts: Sequence[str], timeout: float) -> list[Any]:
        """Return the vectors of as many leading `texts` as the endpoint accepts at once.

        Endpoints do not publish their limits, so a rejected batch is halved. A rejected single
        text is truncated, as a local model truncates it.
        """
        batch = list(texts)
        while True:
            try:
                return self._request_with_retries(batch, timeout)
            except _HttpError as error:
                if error.status not in _INPUT_TOO_LARGE_STATUS_CODES:
                    raise
                if len(batch) > 1:
                    batch = batch[: len(batch) // 2]
                elif len(batch[0]) >= 2 * _MIN_TRUNCATED_CHARS:
                    batch = [batch[0][: len(batch[0]) // 2]]
                else:
                    raise

    def _request_with_retries(self, texts: list[str], timeout: float) -> list[Any]:
        """Request the vectors of `texts`, and repeat after a short Retry-After within `timeout`."""
        deadline = min(time.monotonic() + timeout, self._deadline)
        for _ in range(_MAX_ATTEMPTS - 1):
            try:
                return self._request_until(texts, deadline)
            except _HttpError as error:
                delay = error.retry_after_secs
                if delay is None or delay > min(_MAX_SLEEP_SECS, deadline - time.monotonic()):
                    raise
                time.sleep(delay)
        return self._request_until(texts, deadline)

    def _request_until(self, texts: list[str], deadline: float) -> list[Any]:
        """Run one request in a thread: a socket's timeout covers neither DNS nor a slow body."""
        with fork_guard:
            from queue import Empty, SimpleQueue

        timeout = max(deadline - time.monotonic(), 0.001)
        results: SimpleQueue[list[Any] | Exception] = SimpleQueue()

        def run_request() -> None:
            try:
                results.put(self._request_embeddings(texts, timeout + 1))
            except Exception as error:  # noqa: BLE001
                results.put(error)

        Thread(target=run_request, daemon=True).start()
        try:
            result = results.get(timeout=timeout)
        except Empty:
            message = f"{self.address} did not respond within {timeout:.2g} s"
            raise ModelUnavailable(message, min(3 * timeout, _MAX_BACKOFF_SECS)) from None
        if isinstance(result, Exception):
            raise result
        return result

    def _request_embeddings(self, texts: list[str], timeout: float) -> list[Any]:
        with fork_guard:  # a child would inherit the lock of a partially imported module
            from http.client import HTTPException
            from urllib.error import HTTPError
            from urllib.request import Request, urlopen

        payload = json.dumps({"model": self._model, "input": texts}).encode()
        request = Request(self._url, payload, {"Content-Type": "application/json"})
        if self._api_key:
            request.add_unredirected_header("Authorization", f"Bearer {self._api_key}")
            if "api-version=" in self._url:  # Azure's deployments read the key from this header
                request.add_unredirected_header("api-key", self._api_key)
        try:
            try:
                with urlopen(request, timeout=timeout) as response:
                    body = response.read()
            except HTTPError as error:
                with error:
                    message = f"{self.address} returned HTTP {error.code}"
                    retry_after_secs = _parse_retry_after(error.headers.get("Retry-After", ""))
                    raise _HttpError(
                        message + self._quote_body(error.read()), error.code, retry_after_secs
                    ) from None
        except (OSError, HTTPException) as error:
            raise ModelUnavailable(f"{self.address} is unreachable ({error})") from error
        try:
            return _parse_vectors(body, len(texts))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ModelUnavailable(
                f"{self.address} did not return a valid embedding for each text"
                + self._quote_body(body)
            ) from error

    def _quote_body(self, body: bytes) -> str:
        """Return the start of `body` as a printable suffix for a message, without the API key."""
        text = body.decode(errors="replace")
        if self._api_key:
            text = text.replace(self._api_key, "[api_key]")
        line = " ".join(text.split())[:_MAX_ERROR_CHARS]
        return line and ": " + "".join(filter(str.isprintable, line))


def _is_valid_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        return False
    is_encoded = url.isascii() and url.isprintable() and " " not in url
    return has_address and is_encoded and parts.scheme in ("http", "https")


def _parse_vectors(body: bytes, count: int) -> list[Any]:
    """Return the `count` vectors in `body`, in the order of the request, or raise ValueError."""
    from salience.embedding.vectors import normalize_vectors

    # Gemini omits an `index` of 0, and some servers omit them all. The sort is stable.
    items = sorted(json.loads(body)["data"], key=lambda item: item.get("index") or 0)
    vectors = [item["embedding"] for item in items]
    if len(normalize_vectors(vectors, "Each vector")) != count:
        raise ValueError(f"expected {count} vectors, received {len(vectors)}")
    return vectors


def _parse_retry_after(value: str) -> float | None:
    """Return the delay in a Retry-After `value`: seconds or a date (RFC 9110, section 10.2.3)."""
    from email.utils import parsedate_to_datetime

    try:
        if value.strip().replace(".", "", 1).isdigit():
            delay = float(value)
        else:
            delay = parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError, OverflowError:
        return None
    return min(max(delay, 0), _MAX_RETRY_AFTER_SECS)
