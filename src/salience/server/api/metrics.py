"""Prometheus metrics. Label values come from fixed sets, so they reveal no namespace or memory."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

_DURATION_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30)


class Metrics:
    """The metrics of one server process."""

    def __init__(self) -> None:
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._registry = registry
        self._request_count = Counter(
            "salience_requests", "Completed requests.", ("operation", "status"), registry=registry
        )
        self._request_duration = Histogram(
            "salience_request_duration_seconds",
            "Request duration in seconds.",
            ("operation",),
            buckets=_DURATION_BUCKETS,
            registry=registry,
        )
        self.in_progress = Gauge(
            "salience_requests_in_progress", "Requests in progress.", registry=registry
        )

    def record_request(self, operation: str, status: int, duration_secs: float) -> None:
        """Record a request for `operation` that ended with `status` after `duration_secs`."""
        self._request_count.labels(operation, status).inc()
        self._request_duration.labels(operation).observe(duration_secs)

    def render_text(self) -> bytes:
        """Return all metrics in the Prometheus text format."""
        return generate_latest(self._registry)
