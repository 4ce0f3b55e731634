"""The JSON API: the behaviour of each route, and the accuracy of the OpenAPI document."""

import inspect
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from prometheus_client.parser import text_string_to_metric_families

from salience import Store, StoreError
from salience.core.scope import Scope
from salience.models.filters import Filters
from salience.server.api import limits, openapi, requests, routes
from salience.server.api.errors import ERRORS_BY_STATUS
from tests.helpers.api_server import ApiClient, create_secret, create_test_client, parse_error


@pytest.fixture
def client(store):
    with create_test_client(store) as http:
        yield ApiClient(http, create_secret(store))


def forbid_extra_properties(schema):
    """Return `schema` with undeclared properties forbidden."""
    return schema | {"additionalProperties": False}


def test_every_response_matches_its_openapi_schema(client, store):
    document = client.http.get("/openapi.json").json()
    schemas = {
        name: forbid_extra_properties(schema)
        for name, schema in document["components"]["schemas"].items()
    }
    memory = client.remember("Use tRPC", tags={"a": "b"}, files=["a.py"], ttl="7d")
    request_bodies = {
        "remember": {"content": "Use Postgres", "type": "decision"},
        "rememberMany": {"memories": [{"content": "one"}, {"content": "two"}]},
        "recall": {"query": "tRPC"},
        "update": {"content": "Use gRPC"},
        "checkpoint": {"goal": "Add billing"},
        "forgetWhere": {"type": "checkpoint"},
        "importRecords": {"records": list(store.export_records())},
        "call": {"operation": "get_status"},
        "supersede": {"by": store.remember("Use REST").id},
    }
    store.reverse(memory["id"])
    store.restore(memory["id"])
    operations = [
        (operation["operationId"], method, path, operation["responses"])
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
        if path not in ("/mcp", "/metrics")
    ]
    service = ApiClient(client.http, store.tokens.create("write", namespace_prefix="")[1])
    ids = {"revokeToken": store.tokens.create("read")[0].id}
    for name, method, path, responses in sorted(operations, key=lambda o: o[0] == "forget"):
        response = service.request(
            method,
            path.format(id=ids.get(name, memory["id"])),
            request_bodies.get(name),
            {"Salience-Namespace": "default"},
        )
        assert response.is_success and response.json(), name
        schema = responses[str(response.status_code)]["content"]["application/json"]["schema"]
        Draft202012Validator(schema | {"components": {"schemas": schemas}}).validate(
            response.json()
        )


def test_openapi_paths_equal_served_routes(client):
    served_routes = {
        (r.path, method.lower()) for r in client.http.app.routes for method in r.methods
    }
    paths = openapi.build_openapi_document()["paths"]
    assert {(path, method) for path in paths for method in paths[path]} == {
        route for route in served_routes if route[1] != "head"
    }


@pytest.mark.parametrize(
    ("body", "method", "excluded"),
    [
        (requests.NewMemory, Store.remember, set()),
        (requests.RecallRequest, Store.recall, {"weights"}),
        (requests.QueryRequest, Store.query, set()),
        (requests.CountRequest, Store.count, set()),
        (requests.ContextRequest, Store.context, {"count_tokens", "personal"}),
    ],
)
def test_request_models_match_store_signatures(body, method, excluded):
    names = set(inspect.signature(method).parameters) - {"self"} - excluded
    if "filters" in names:
        names = names - {"filters"} | set(Filters.__annotations__)
    assert set(body.model_fields) == names


def test_bulk_forget_requires_a_filter_and_erases_only_matches(client, store):
    for session in "a", "a", "b":
        store.session(session).add("Hello")
    for body in {}, {"session": None}, {"tags": {}}, {"session": "a", "asOf": "2026-01-01"}:
        assert parse_error(client.request("POST", "/v1/forget", body)) == (422, "invalid")
    assert client.request_json("POST", "/v1/forget", {"session": []}) == {"forgotten": 0}
    assert client.request_json("POST", "/v1/forget", {"session": "a"}) == {"forgotten": 2}
    assert client.request_json("POST", "/v1/forget", {"everything": True}) == {"forgotten": 1}


def test_checkpoint_is_in_the_next_context_and_the_status(client):
    client.request_json("POST", "/v1/checkpoints", {"goal": "Add billing", "nextSteps": ["Test"]})
    assert "Next: Test" in client.request_json("POST", "/v1/context")["text"]
    status = client.request_json("GET", "/v1/status")
    assert (status["memories"], status["types"]) == (1, {"checkpoint": 1})
    assert "location" not in status


def test_exported_records_import_into_another_namespace(client, store):
    store.update(store.remember("Use REST").id, content="Use tRPC")
    records = client.request_json("POST", "/v1/export", {"vectors": True})
    other = ApiClient(client.http, create_secret(store, namespace="other"))
    bodies = {"records": records, "dryRun": True}, {"records": records}, {"records": records}
    assert [other.request_json("POST", "/v1/import", body)["added"] for body in bodies] == [2, 2, 0]
    assert other.recall("tRPC") == ["Use tRPC"]
    response = other.request("POST", "/v1/import", {"records": [{"content": "Not an export"}]})
    assert parse_error(response) == (422, "invalid")


def test_only_a_service_token_creates_and_revokes_tokens(client, store):
    service = ApiClient(client.http, store.tokens.create("write", namespace_prefix="user:")[1])
    store.scope(namespace="user:bob").tokens.create("read")
    headers = {"Salience-Namespace": "user:ann", "Idempotency-Key": "key"}
    created = service.request("POST", "/v1/tokens", {"access": "write"}, headers).json()
    secret = created.pop("secret")
    user = ApiClient(client.http, secret)
    token_path = f"/v1/tokens/{created['id']}"
    assert created["namespace"] == "user:ann"
    assert service.request("GET", "/v1/tokens", None, headers).json() == [created]
    assert user.request_json("GET", "/v1/tokens") == [created]
    with store._scope.read() as table:
        assert secret not in str(table.execute("SELECT value FROM records"))
    for method, path in ("POST", "/v1/tokens"), ("DELETE", token_path):
        assert parse_error(user.request(method, path)) == (403, "forbidden")
    foreign_path = f"/v1/tokens/{client.request_json('GET', '/v1/token')['id']}"
    assert parse_error(service.request("DELETE", foreign_path, None, headers)) == (404, "notFound")
    assert service.request("DELETE", token_path, None, headers).json() == created
    assert parse_error(user.request("GET", "/v1/token")) == (401, "unauthorized")


def test_remember_returns_nearest_memory_to_supersede(client, store):
    old = client.remember("Install packages with pip")
    new = client.remember("We moved from pip to uv to install packages")
    assert [(item["id"], item["content"]) for item in new["nearest"]] == [
        (old["id"], old["content"])
    ]
    client.request("POST", f"/v1/memories/{old['id']}/supersede", {"by": new["id"]})
    assert [memory.id for memory in store.query()] == [new["id"]]


def test_docs_list_every_route_and_error():
    docs_text = (Path(__file__).parents[2] / "docs" / "server.md").read_text(encoding="utf-8")
    documented_routes = set(re.findall(r"^\| `([A-Z]+) (/\S+)`", docs_text, re.MULTILINE))
    assert documented_routes == {
        (e.method, e.path) for e in routes.ENDPOINTS if e.path.startswith("/v1/")
    }
    for status, (code, _) in ERRORS_BY_STATUS.items():
        assert f"| {status} | `{code}` |" in docs_text


def test_responses_equal_to_json_of_store_results(client, store):
    client.remember("Internal APIs use tRPC", type="decision", createdAt="2026-03-01")
    client.remember("Deploys go out on Tuesdays 🚀")
    hits = client.request_json("POST", "/v1/recall", {"query": "tRPC APIs", "track": False})
    assert hits == [hit.to_json() for hit in store.recall("tRPC APIs", track=False)]
    assert hits[0]["memory"]["createdAt"] == "2026-03-01T00:00:00Z"
    assert client.request_json("POST", "/v1/query") == [
        memory.to_json() for memory in store.query()
    ]
    context = client.request_json("POST", "/v1/context", {"task": "APIs", "track": False})
    assert context == store.context("APIs", track=False).to_json()


def test_memory_can_be_updated_reversed_restored_and_deleted(client):
    memory = client.remember("Use REST", module="api", importance=0.9)
    memory_path = f"/v1/memories/{memory['id'][:8]}"
    edited = client.request_json("PATCH", memory_path, {"content": "Use tRPC", "module": None})
    assert (edited["content"], edited["module"], edited["importance"]) == ("Use tRPC", None, 0.9)
    assert [m["content"] for m in client.request_json("GET", f"{memory_path}/history")] == [
        "Use REST",
        "Use tRPC",
    ]
    assert (
        client.request_json("POST", f"{memory_path}/reverse", {"reason": "too slow"})["status"]
        == "reversed"
    )
    assert client.recall("tRPC") == []
    assert client.request_json("GET", f"{memory_path}/events")[-1]["reason"] == "too slow"
    assert client.request_json("POST", f"{memory_path}/restore")["status"] == "active"
    assert client.recall("tRPC") == ["Use tRPC"]
    assert client.request_json("DELETE", memory_path) == {"forgotten": 2}
    assert parse_error(client.request("DELETE", memory_path)) == (404, "notFound")


def test_query_applies_filters_sort_and_pagination(client):
    memories = [
        {"content": f"note {n}", "metadata": {"n": n}, "importance": n / 10} for n in range(9)
    ]
    assert {
        m["role"] for m in client.request_json("POST", "/v1/batch", {"memories": memories})
    } == {"system"}
    filters = {"metadata": {"n": {"gte": 4}}}
    assert client.request_json("POST", "/v1/count", filters) == {"count": 5}
    page = client.request_json(
        "POST", "/v1/query", filters | {"sort": "importance", "limit": 2, "offset": 1}
    )
    assert [memory["content"] for memory in page] == ["note 7", "note 6"]


def test_batch_with_invalid_memory_stores_nothing(client, store):
    response = client.request(
        "POST", "/v1/batch", {"memories": [{"content": "fine"}, {"content": " "}]}
    )
    assert parse_error(response) == (422, "invalid")
    assert "Memory 2" in response.text
    assert len(store) == 0


def test_body_is_parsed_despite_form_content_type_and_bom(client):
    form_headers = {"Content-Type": "application/x-www-form-urlencoded"}
    for encoding in "utf-8", "utf-8-sig", "utf-16":
        body = '{"content": "café"}\r\n'.encode(encoding)
        response = client.request("POST", "/v1/memories", None, form_headers, content=body)
        assert response.json()["content"] == "café"


def test_invalid_requests_return_status_and_cause(client, store):
    for path, body, status, expected_message in [
        ("/v1/memories", b"{", 400, "not valid JSON"),
        ("/v1/memories", b'{"content": "\xff"}', 400, "not valid JSON"),
        ("/v1/memories", b"[" * 100_000, 400, "not valid JSON"),
        ("/v1/memories", b"[]", 422, "must be a JSON object"),
        ("/v1/memories", b"", 422, "content: Field required"),
        ("/v1/memories", b'{"content": "a\\u0000"}', 422, "NUL"),
        ("/v1/memories", b'{"content": "\\ud800"}', 422, "content"),
        ("/v1/memories", b'{"content": "a", "importance": NaN}', 422, "importance"),
        ("/v1/memories", b'{"content": "a", "pinned": "false"}', 422, "pinned"),
        ("/v1/memories", b'{"content": "a", "created_at": "2026"}', 422, "no field 'created_at'"),
        ("/v1/memories", b'{"content": "a", "namespace": "b"}', 422, "comes from the token"),
        ("/v1/memories", b'{"content": "a", "agent": "b"}', 422, "comes from the token"),
        ("/v1/memories?namespace=b", b'{"content": "a"}', 422, "from the token"),
        ("/v1/recall", b"{}", 422, "query is required"),
        ("/v1/recall", b'{"query": "a", "k": 201}', 422, "k: Input should be less"),
        ("/v1/recall", b'{"query": "a", "type": 3}', 422, "type: Input should be"),
        ("/v1/query", b'{"limit": null}', 422, "limit"),
        ("/v1/context", b'{"budget": 100001}', 422, "budget"),
        ("/v1/memories/%25/reverse", b"", 422, "id must be letters and digits"),
        ("/v1/memories/", b"", 404, "no such path"),
        ("/health", b"", 405, "method"),
    ]:
        response = client.request("POST", path, content=body)
        assert parse_error(response)[0] == status, body
        assert expected_message in response.json()["error"]["message"]
    assert len(store) == 0


EDGE_CASE_STRINGS = st.sampled_from(
    [
        "",
        " ",
        "\0",
        " \0",
        "\ud800",
        "%",
        "'",
        ":a",
        "0001-01-01",
        "9999-12-31",
        "1e999",
        "a" * 1024,
    ]
)
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=8)
    | EDGE_CASE_STRINGS
)
VALUES = st.recursive(
    SCALARS | st.sampled_from([2**63, 10**400]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            EDGE_CASE_STRINGS | st.sampled_from(["n", "in", "gt", "eq"]), inner, max_size=2
        )
    ),
    max_leaves=4,
)


@settings(max_examples=150)
@given(data=st.data())
def test_arbitrary_field_values_never_cause_500(client, store, data):
    operation = data.draw(
        st.sampled_from([operation for operation in routes.OPERATIONS if operation.request_model])
    )
    fields = [field.alias for field in operation.request_model.model_fields.values()]
    body = {name: "some text" for name in ("content", "query") if name in fields}
    body[data.draw(st.sampled_from(fields))] = data.draw(VALUES)
    path = operation.path.format(id=client.remember("a target", metadata={"n": 1})["id"])
    response = client.request(operation.method, path, content=json.dumps(body))
    assert response.is_success or parse_error(response)[0] in (404, 422)
    if body.get("everything"):  # it revokes the namespace's tokens
        client.secret = create_secret(store)


def test_response_size_limit_applies_to_reads_only(client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RESPONSE_BYTES", 1500)
    client.request_json(
        "POST", "/v1/batch", {"memories": [{"content": f"note {n}"} for n in range(5)]}
    )
    assert "Request fewer" in client.request("POST", "/v1/query").text
    assert len(client.request_json("POST", "/v1/query", {"limit": 1})) == 1


def test_model_mismatch_returns_409(client, open_store):
    open_store(embedder=lambda texts: [[1.0, len(text)] for text in texts]).remember("theirs")
    assert parse_error(client.request("POST", "/v1/recall", {"query": "theirs"})) == (
        409,
        "modelMismatch",
    )


def test_closed_store_returns_503_and_only_logs_location(client, store, caplog):
    assert client.http.get("/health").json() == {"status": "ok"}
    store.close()
    for response in client.http.get("/health"), client.request("POST", "/v1/count"):
        assert parse_error(response) == (503, "unavailable")
        assert response.headers["Retry-After"] == "1"
        assert store.location not in response.text
    assert store.location in caplog.text


def test_mcp_tool_error_omits_store_location(client, monkeypatch, caplog):
    def raise_store_error(*args, **options):
        raise StoreError("Cannot use /srv/team.db.")

    monkeypatch.setattr(Store, "recall", raise_store_error)
    succeeded, text = client.call_tool("recall", query="anything")
    assert not succeeded and "Try again" in text
    assert "team.db" in caplog.text and "team.db" not in text


def test_unhandled_exception_returns_500_and_only_logs_cause(client, monkeypatch, caplog):
    monkeypatch.setattr(Scope, "get_view", lambda *args, **options: 1 / 0)
    response = client.request("POST", "/v1/count")
    assert parse_error(response) == (500, "internal")
    assert "division" in caplog.text and "division" not in response.text


def test_server_ignores_workspace_of_store(store):
    store = Store(replace(store._scope, workspace=object()), owns_engine=False)
    with create_test_client(store) as http:
        assert ApiClient(http, create_secret(store)).remember("a note")["branch"] is None


def test_metrics_count_requests_without_private_labels(client, store):
    tenant = ApiClient(client.http, create_secret(store, namespace="acme", agent="scout"))
    memory = tenant.remember("a note")
    tenant.request("GET", f"/v1/memories/{memory['id']}")
    tenant.request("GET", "/acme")
    tenant.request("SCOUT", "/mcp")
    assert parse_error(tenant.request("GET", "/metrics")) == (403, "forbidden")
    text = ApiClient(client.http, create_secret(store, "metrics")).request("GET", "/metrics").text
    counts = {
        (sample.labels["operation"], sample.labels["status"]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == "salience_requests_total"
    }
    expected_labels = (
        ("remember", "201"),
        ("get", "200"),
        ("none", "404"),
        ("none", "405"),
        ("metrics", "403"),
    )
    assert counts == dict.fromkeys(expected_labels, 1)
    assert not any(word in text.lower() for word in ("acme", "scout", memory["id"]))
