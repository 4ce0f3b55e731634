"""Access control: tokens, origins and rate limits."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from salience import InvalidInput, NotFound
from salience.core.tokens import TOKEN_NAMESPACE
from salience.models.token import hash_secret
from salience.server.api import limits, middleware, routes
from tests.helpers.api_server import (
    ApiClient,
    build_auth_header,
    create_secret,
    create_test_client,
    parse_error,
    wait_until,
)

PROTECTED_ENDPOINTS = [endpoint for endpoint in routes.ENDPOINTS if endpoint.access]


@pytest.fixture
def http(store):
    with create_test_client(store) as client:
        yield client


def test_all_routes_but_health_and_openapi_require_token(http, store):
    assert {e.path for e in routes.ENDPOINTS if not e.access} == {"/health", "/openapi.json"}
    secret = create_secret(store)
    wrong_secret = secret[:-1] + ("0" if secret[-1] != "0" else "1")
    for endpoint in PROTECTED_ENDPOINTS:
        for headers in (
            {},
            build_auth_header(""),
            build_auth_header(wrong_secret),
            build_auth_header(hash_secret(secret)),
            {"Authorization": f"Basic {secret}"},
            {"Authorization": b"Bearer \xff"},
        ):
            response = http.request(endpoint.method, endpoint.path.format(id="a"), headers=headers)
            assert parse_error(response) == (401, "unauthorized")
            assert response.headers["WWW-Authenticate"].startswith("Bearer")


def test_metrics_token_is_forbidden_on_other_routes(http, store):
    client = ApiClient(http, create_secret(store, "metrics"))
    for endpoint in PROTECTED_ENDPOINTS:
        status = client.request(endpoint.method, endpoint.path.format(id="a")).status_code
        assert status == (200 if endpoint is routes.METRICS else 403)


def test_revoked_or_expired_token_returns_401(http, store, open_store, clock):
    token, secret = store.scope(namespace="acme", agent="scout").tokens.create("read")
    expiring_client = ApiClient(http, store.tokens.create("read", ttl="1h")[1])
    assert ApiClient(http, secret).request_json("GET", "/v1/token") == token.to_json()
    open_store().tokens.revoke(token.id[:8].upper())
    assert ApiClient(http, secret).request("GET", "/v1/token").status_code == 401
    assert expiring_client.request("GET", "/v1/token").status_code == 200
    clock.advance(hours=1)
    assert expiring_client.request("GET", "/v1/token").status_code == 401


def test_revoke_accepts_secret_and_rejects_ambiguous_prefix(store):
    created = [store.tokens.create("read") for _ in range(17)]
    id_prefixes = [token.id[0] for token, _ in created]
    with pytest.raises(InvalidInput, match="Several"):
        store.tokens.revoke(max(id_prefixes, key=id_prefixes.count))
    with pytest.raises(InvalidInput, match="empty"):
        store.tokens.revoke(" ")
    token, secret = created[0]
    assert store.tokens.revoke(secret + "\n") == token
    with pytest.raises(NotFound, match="that secret"):
        store.tokens.revoke(secret)
    assert len(store.tokens.list_all()) == 16


def test_token_namespace_is_hidden_and_reserved(store):
    create_secret(store)
    assert store.namespaces() == []
    with pytest.raises(InvalidInput, match="reserved for tokens"):
        create_secret(store, namespace=TOKEN_NAMESPACE)


def test_token_commands_create_list_and_revoke(cli, path):
    options = "--namespace", "acme", "--agent", "scout", "--write", "--name", "CI\x1b[2J"
    secret = cli("token", "create", *options).stdout.strip()
    other = cli.run_json("token", "create", "--ttl", "30d")
    assert (other["access"], other["namespace"]) == ("read", "default")
    [listed] = cli.run_json("token", "list", "--namespace", "acme")
    assert (listed["access"], listed["agent"]) == ("write", "scout")
    table = cli("token", "list").stdout
    assert listed["id"] in table and other["id"] in table and "\x1b" not in table
    stored = b"".join(file.read_bytes() for file in path.parent.iterdir())
    assert hash_secret(secret).encode() in stored
    assert secret[-32:].encode() not in stored and secret not in table
    cli("token", "revoke", listed["id"])
    assert "No token has" in cli.run_failing("token", "revoke", listed["id"])
    assert "only one" in cli.run_failing("token", "create", "--read", "--write")


def test_any_host_is_accepted_and_unlisted_origins_are_rejected(http, store):
    client = ApiClient(http, create_secret(store))
    proxy_headers = {"Host": "memory.example.com", "X-Forwarded-Proto": "https"}
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    for path, body in ("/v1/count", {}), ("/mcp", ping):
        assert client.request("POST", path, body, proxy_headers).status_code == 200
        for origin in "https://memory.example.com", "null", "http://testserver":
            response = client.request("POST", path, body, proxy_headers | {"Origin": origin})
            assert parse_error(response)[0] == 403


def test_allowed_origin_gets_cors_headers_on_success_and_error(store):
    origin_header = {"Origin": "https://app.example.com"}
    with create_test_client(store, origins=["HTTPS://App.example.com:443/"]) as http:
        preflight_headers = {"Access-Control-Request-Method": "POST"}
        preflight_headers["Access-Control-Request-Headers"] = "authorization"
        responses = [
            http.options("/v1/count", headers=origin_header | preflight_headers),
            ApiClient(http, create_secret(store)).request("POST", "/v1/count", {}, origin_header),
            http.post("/v1/count", headers=origin_header),
        ]
        assert [response.status_code for response in responses] == [200, 200, 401]
        assert {a.headers["Access-Control-Allow-Origin"] for a in responses} == {
            origin_header["Origin"]
        }
        assert http.get("/health", headers={"Origin": "http://app.example.com"}).status_code == 403


@pytest.mark.parametrize("origin", ["*", "https://*", "example.com", "https://a.com/app", "null"])
def test_normalize_origin_rejects_invalid_origins(origin):
    with pytest.raises(InvalidInput, match="is not a valid origin"):
        middleware.normalize_origin(origin)


def test_rate_limiter_allows_burst_then_steady_rate():
    now = 0.0
    limiter = limits.RateLimiter(4, lambda: now)

    def count_allowed_requests():
        count = 0
        while not limiter.get_retry_delay("caller"):
            limiter.record_request("caller")
            count += 1
        return count

    assert count_allowed_requests() == 4 * limits.BURST_SECS
    assert limiter.get_retry_delay("caller") == 0.25
    now = 1.0
    assert count_allowed_requests() == 4
    now = 1000.0
    assert count_allowed_requests() == 4 * limits.BURST_SECS


def test_rate_limit_is_per_token_and_unaffected_by_invalid_tokens(store, monkeypatch):
    monkeypatch.setattr(limits.RateLimiter.__init__, "__defaults__", (lambda: 0.0,))
    with create_test_client(store, rate=2) as http:
        limited_client = ApiClient(http, create_secret(store))
        other_client = ApiClient(http, create_secret(store))
        statuses = [limited_client.request("POST", "/v1/count").status_code for _ in range(5)]
        assert statuses == [200] * 4 + [429]
        rejection = limited_client.request("POST", "/mcp")
        assert (parse_error(rejection), rejection.headers["Retry-After"]) == (
            (429, "rateLimited"),
            "1",
        )
        assert other_client.request("POST", "/v1/count").status_code == 200
        invalid_responses = [
            ApiClient(http, f"guess{n}").request("POST", "/v1/count") for n in range(5)
        ]
        assert [response.status_code for response in invalid_responses] == [401] * 4 + [429]
        assert other_client.request("POST", "/v1/count").status_code == 200
        assert http.get("/health").status_code == 200


def test_blocked_writes_of_one_token_do_not_exhaust_workers(http, store):
    blocked_client = ApiClient(http, create_secret(store, namespace="locked"))
    other = ApiClient(http, create_secret(store, "read"))
    metrics_client = ApiClient(http, create_secret(store, "metrics"))
    with ThreadPoolExecutor(50) as pool:
        with store._scope.backend.write("locked"):
            writes = [pool.submit(blocked_client.remember, f"note {n}") for n in range(50)]
            wait_until(
                lambda: "in_progress 51.0" in metrics_client.request("GET", "/metrics").text, 20
            )
            assert other.request_json("POST", "/v1/count") == {"count": 0}
        assert len({write.result()["id"] for write in writes}) == 50
