"""Size, concurrency and rate limits."""

import time
from collections import OrderedDict
from collections.abc import Callable

MAX_BODY_BYTES = 4 << 20
BODY_TIMEOUT_SECS = 30.0
MAX_RESPONSE_BYTES = 32 << 20
MAX_RESULTS = 200
MAX_BATCH_SIZE = 1000
MAX_BUDGET = 100_000
DEFAULT_RATE = 100
"""Requests per second, for each token on each replica."""
BURST_SECS = 2
"""The capacity of a token bucket, in seconds at its rate."""
MAX_WORKER_THREADS = 40
"""How many requests can use the store concurrently."""
MAX_CONCURRENCY_PER_CLIENT = 8
"""How many of one token's requests run concurrently. The rest queue, leaving threads free."""

_MAX_BUCKETS = 100_000


class RateLimiter:
    """A token bucket for each client key, refilled at `rate` per second. Not thread-safe."""

    def __init__(self, rate: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.rate = rate
        self._clock = clock
        self._full_at: OrderedDict[str, float] = OrderedDict()

    def __contains__(self, client_key: str) -> bool:
        return client_key in self._full_at

    def get_retry_delay(self, client_key: str) -> float:
        """Return the seconds until the next request of `client_key` is allowed, or 0."""
        now = self._clock()
        refill_secs = self._full_at.get(client_key, now) - now
        return max(0.0, refill_secs + 1 / self.rate - BURST_SECS)

    def record_request(self, client_key: str) -> None:
        """Count one request against the bucket of `client_key`."""
        now = self._clock()
        self._full_at[client_key] = max(self._full_at.pop(client_key, now), now) + 1 / self.rate
        if len(self._full_at) > _MAX_BUCKETS:
            self._full_at.popitem(last=False)
