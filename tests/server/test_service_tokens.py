"""Service tokens and idempotency keys. No token reaches beyond its namespaces on any route."""

import pytest

import salience
from salience.errors import RequestPending, StoreError
from salience.remote.codec import encode_json
from tests.helpers.api_server import (
    ApiClient,
    create_secret,
    create_test_client,
    parse_error,
)

FOREIGN_NAMESPACES = "app", "APP_1", "appX1", " app_1", "app%5F1"


@pytest.fixture
def store(path, clock):
    with salience.open(path, embedder=None, clock=clock) as sqlite_store:
        yield sqlite_store


@pytest.fixture
def http(store):
    with create_test_client(store) as client:
        yield client


def send_call(client, operation, args=(), kwargs=None, headers=None):
    call = {"operation": operation, "args": list(args), "kwargs": kwargs or {}}
    return client.request("POST", "/v1/call", headers=headers, content=encode_json(call))


def test_only_a_service_token_creates_and_revokes_tokens(http, store):
    service = ApiClient(http, store.tokens.create("write", namespace_prefix="")[1])
    headers = {"Salience-Namespace": "ann"}
    _, secret = send_call(service, "tokens.create", ["write"], None, headers).json()["value"]
    user = ApiClient(http, secret)
    assert user.remember("Likes tea")["namespace"] == "ann"
    assert send_call(user, "tokens.create", ["read"]).status_code == 403
    for args, kwargs in (["metrics"], {}), (["write"], {"namespace_prefix": ""}):
        assert send_call(service, "tokens.create", args, kwargs, headers).status_code == 403
    assert send_call(service, "tokens.revoke", [secret], None, headers).is_success
    assert user.request("GET", "/v1/token").status_code == 401


def test_agent_token_cannot_act_as_another_agent(http, store):
    client = ApiClient(http, create_secret(store, agent="scout"))
    response = client.request("POST", "/v1/count", headers={"Salience-Agent": "other"})
    assert parse_error(response) == (403, "forbidden")


def test_call_cannot_name_a_server_file_or_an_unlisted_member(http, store, tmp_path):
    (tmp_path / "notes.md").write_text("- PRIVATE note")
    client = ApiClient(http, create_secret(store))
    for operation in "import_from", "export_to", "backup", "tokens.find", "_scope":
        response = send_call(client, operation, [str(tmp_path / "notes.md")])
        assert parse_error(response) == (422, "invalid")
    assert len(store) == 0


def test_read_token_is_offered_no_write_tools(http, store):
    def list_tool_names(access):
        tools = ApiClient(http, create_secret(store, access)).call_rpc("tools/list")["tools"]
        return {tool["name"] for tool in tools}

    assert list_tool_names("read") == {"recall", "context", "list_memories", "read"}
    assert "remember" in list_tool_names("write")


def test_token_command_creates_a_service_token(cli):
    token = cli.run_json("token", "create", "--service", "--prefix", "app_", "--write")
    assert (token["namespace"], token["namespacePrefix"]) == (None, "app_")
    assert "--prefix" in cli.run_failing("token", "create", "--service", "--namespace", "a")


def test_idempotency_key_applies_across_replicas_for_a_day(open_store, clock):
    store = open_store()
    secret = create_secret(store)
    turn = {"content": "yes", "session": "chat"}
    with create_test_client(store) as first, create_test_client(open_store()) as second:

        def send_turn(http, body, key="key-1"):
            headers = {"Idempotency-Key": key}
            return ApiClient(http, secret).request("POST", "/v1/memories", body, headers)

        assert send_turn(first, turn | {"content": " "}).status_code == 422
        memory_id = send_turn(first, turn).json()["id"]
        clock.advance(hours=24)
        assert send_turn(second, turn).json()["id"] == memory_id
        assert "different request" in send_turn(second, turn | {"content": "no"}).text
        assert len(store) == 1
        clock.advance(hours=24)
        send_turn(first, turn, "key-2")
        assert send_turn(first, turn).json()["id"] != memory_id


def test_write_with_unknown_outcome_is_not_repeated(store):
    token, _ = store.tokens.create("write")

    def fail_during_commit():
        raise StoreError("The connection was lost.")

    with pytest.raises(StoreError, match="lost"):
        store.tokens.run_once(token, "key", b"", fail_during_commit)
    with pytest.raises(RequestPending):
        store.tokens.run_once(token, "key", b"", fail_during_commit)
