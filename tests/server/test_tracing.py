"""OpenTelemetry spans."""

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import salience
from salience.store import Store
from tests.helpers.api_server import ApiClient, create_secret, create_test_client

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"


@pytest.fixture(scope="module")
def exporter():
    """A process has one provider, so it is shut down afterwards instead of being removed."""
    span_exporter = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(span_exporter))
    trace.set_tracer_provider(provider)
    yield span_exporter
    provider.shutdown()


def test_spans_continue_the_trace_and_contain_no_text(exporter, path, monkeypatch):
    def raise_error(*args, **kwargs):
        raise RuntimeError("confidential")

    with salience.open(path, embedder=None) as store, create_test_client(store) as http:
        client = ApiClient(http, create_secret(store, namespace="confidential"))
        headers = {"traceparent": f"00-{TRACE_ID}-b7ad6b7169203331-01", "X-Request-Id": "first"}
        client.request("POST", "/v1/memories", {"content": "confidential"}, headers)
        client.request("GET", "/v1/memories/confidential")
        client.request("POST", "/v1/call", {"operation": "recall", "args": ["confidential"]})
        assert client.call_tool("recall", query="confidential")[0]
        monkeypatch.setattr(Store, "count", raise_error)
        monkeypatch.setattr(Store, "recall", raise_error)
        client.request("POST", "/v1/count")
        assert not client.call_tool("recall", query="confidential")[0]
    all_spans = exporter.get_finished_spans()
    spans = [span for span in all_spans if span.instrumentation_scope.name == "salience.server"]
    assert [(span.name, span.attributes["http.response.status_code"]) for span in spans] == [
        ("remember", 201),
        ("get", 404),
        ("recall", 200),
        ("mcp", 200),
        ("count", 500),
        ("mcp", 200),
    ]
    assert [span.name for span in spans if not span.status.is_ok] == ["count"]
    assert spans[0].context.trace_id == int(TRACE_ID, 16)
    assert spans[0].attributes["salience.request_id"] == "first"
    exported = "".join(span.to_json() for span in all_spans)
    assert "confidential" not in exported and client.secret not in exported
