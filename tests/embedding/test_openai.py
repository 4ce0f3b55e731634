"""`OpenAIEmbedder` against a loopback server that has the limits and faults of real endpoints."""

import json
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import salience
from salience.agents.hooks.error_log import get_log_path
from salience.embedding.openai import OpenAIEmbedder
from salience.mcp.tools import Tools
from tests.helpers.api_server import ApiClient, create_secret, create_test_client
from tests.helpers.fakes import embed_bag_of_words

TEXTS = [f"note number{index}" for index in range(70)]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        server.requests.append((self.path, self.headers, texts))
        if server.is_slow:
            self.send_response(200)
            self.end_headers()
            while not server.stopped.wait(0.02):  # never reaches a socket's timeout
                self.wfile.write(b" ")
            return
        if server.failures:
            status, headers, body = server.failures.pop(0)
        elif len(texts) > server.max_batch_size or max(map(len, texts)) > server.max_chars:
            status, headers, body = 413, {}, "too large"
        else:
            vectors = np.asarray(embed_bag_of_words(texts)).tolist()
            items = [{"index": index, "embedding": row} for index, row in enumerate(vectors)]
            status, headers, body = 200, {}, json.dumps({"data": server.edit_items(items)})
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass


class Endpoint(ThreadingHTTPServer):
    """`failures` are the status, headers and body of the next responses."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.failures = []
        self.max_batch_size = 32
        self.max_chars = 10_000
        self.edit_items = list
        self.is_slow = False
        self.stopped = threading.Event()

    def handle_error(self, *arguments):
        """Ignore a client that has disconnected."""


@pytest.fixture
def endpoint():
    with Endpoint() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.stopped.set()
        server.shutdown()


@pytest.fixture
def store(path, endpoint):
    with salience.open(path, embedder=OpenAIEmbedder(endpoint.url, "m", api_key="k3y")) as opened:
        opened.remember("The office cat is called Miso")
        yield opened


@pytest.fixture
def advance_time(monkeypatch):
    """Moves the monotonic clock forward by a number of seconds."""
    offsets = []
    read_clock = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: read_clock() + sum(offsets))
    return offsets.append


def count_unembedded(store):
    with store._scope.read() as table:
        return table.count_unembedded()


def remove_indexes(items):
    return [{"embedding": item["embedding"]} for item in items]


@pytest.mark.parametrize(
    "edit_items",
    [
        remove_indexes,
        lambda items: remove_indexes(items[:1]) + items[1:],
        lambda items: items[::-1],
    ],
    ids=["no index", "no zero index", "reversed"],
)
def test_vectors_follow_order_of_texts(endpoint, edit_items):
    endpoint.edit_items = edit_items
    vectors = OpenAIEmbedder(endpoint.url, "m").embed(TEXTS)
    assert np.allclose(vectors, embed_bag_of_words(TEXTS))


@pytest.mark.parametrize(("limit", "request_count"), [(32, 3), (10, 11), (1, 75)])
def test_batches_adapt_to_limit_of_endpoint(endpoint, limit, request_count):
    endpoint.max_batch_size = limit
    vectors = OpenAIEmbedder(endpoint.url, "m").embed(TEXTS)
    assert np.allclose(vectors, embed_bag_of_words(TEXTS))
    assert len(endpoint.requests) == request_count


def test_text_over_limit_of_endpoint_is_truncated(store, endpoint):
    endpoint.max_chars = 200
    store.remember_many({"content": text} for text in ["short", "long " * 100, "short too"])
    assert count_unembedded(store) == 0


@pytest.mark.parametrize("suffix", ["", "/", "/embeddings"])
def test_query_string_is_kept_and_never_quoted(endpoint, suffix):
    query = "?api-version=2024-10-21&code=hidden"
    embedder = OpenAIEmbedder(endpoint.url + suffix + query, "m", api_key="k3y")
    embedder.embed(["text"])
    [(request_path, headers, _)] = endpoint.requests
    assert request_path == f"/v1/embeddings{query}"
    assert headers["api-key"] == "k3y"
    endpoint.failures = [(404, {}, "")]
    with pytest.raises(salience.ModelUnavailable, match=r"embeddings returned HTTP 404$"):
        embedder.embed(["text"])


@pytest.mark.parametrize(
    "url", ["ftp://h", "http://", "http://u:p@h", "http://h:x", "http://h/a b"]
)
def test_invalid_url_is_rejected(url):
    with pytest.raises(salience.InvalidInput, match="base_url"):
        OpenAIEmbedder(url, "m")


def test_short_retry_after_is_retried_in_same_call(store, endpoint):
    endpoint.failures = [(429, {"Retry-After": "0"}, "")] * 2
    store.remember("Deploys are on Tuesdays")
    assert count_unembedded(store) == 0


@pytest.mark.parametrize(
    ("create_headers", "delay"),
    [
        (lambda: {"Retry-After": "600"}, 600),
        (lambda: {"Retry-After": formatdate(time.time() + 600, usegmt=True)}, 600),
        (lambda: {"Retry-After": "soon"}, 1),
        (dict, 1),
    ],
)
def test_endpoint_is_used_again_after_delay(store, endpoint, advance_time, create_headers, delay):
    endpoint.failures = [(429, create_headers(), "")]
    store.remember("Deploys are on Tuesdays")
    advance_time(delay - 100)
    store.recall("cat")
    assert count_unembedded(store) == 1
    advance_time(100)
    store.recall("cat")
    assert count_unembedded(store) == 0


@pytest.mark.parametrize("status", [200, 400, 401, 403, 404, 422, 500])
def test_error_falls_back_to_keywords_and_logs_body(store, endpoint, caplog, status):
    endpoint.failures = [(status, {}, "no model\n\x1bfor key k3y")]
    [hit] = store.recall("cat")
    assert "Miso" in hit.memory.content
    assert "no model for key [api_key]" in caplog.text


def test_vector_mode_raises_with_body(store, endpoint):
    endpoint.failures = [(401, {}, "key expired")]
    with pytest.raises(salience.EmbeddingError, match="401: key expired"):
        store.recall("cat", mode="vector")


def test_slow_body_times_out(endpoint):
    endpoint.is_slow = True
    with pytest.raises(salience.ModelUnavailable, match="did not respond"):
        OpenAIEmbedder(endpoint.url, "m", query_timeout=0.1).embed(["text"], query=True)


def test_outage_is_visible_in_results_and_health_until_it_ends(store, endpoint, advance_time):
    tools = Tools(lambda: store, lambda: store)
    with create_test_client(store) as http:
        client = ApiClient(http, create_secret(store))

        def list_warning_flags():
            [hit] = client.request_json("POST", "/v1/recall", {"query": "cat"})
            context = client.request_json("POST", "/v1/context", {"task": "cat"})
            assert "private" not in str([hit, context])
            return [
                hit["warning"] is not None,
                context["warning"] is not None,
                "only keywords" in tools.recall("zebra"),
                "only keywords" in tools.context("cat"),
                client.request_json("GET", "/health")["status"] == "degraded",
            ]

        assert not any(list_warning_flags())
        endpoint.failures = [(503, {"Retry-After": "600"}, "private input")]
        assert all(list_warning_flags())
        advance_time(600)
        assert not any(list_warning_flags())


def test_health_is_degraded_if_the_model_fails_at_start_up(store, endpoint):
    endpoint.failures = [(401, {}, "key expired")]
    with create_test_client(store) as http:
        with pytest.raises(salience.ModelUnavailable):
            store.load_embedder()
        assert http.get("/health").json() == {"status": "degraded"}
        store.load_embedder()
        assert http.get("/health").json() == {"status": "ok"}


def test_hook_answers_by_keyword_when_endpoint_is_slow(store, endpoint, cli):
    endpoint.is_slow = True
    prompt = "What is the office cat called?"
    event = json.dumps({"cwd": ".", "hook_event_name": "UserPromptSubmit", "prompt": prompt})
    assert "Miso" in cli("hook", input=event, SALIENCE_EMBEDDER=f"{endpoint.url}#m").stdout
    assert "only keywords" in get_log_path().read_text()
