"""No token reaches beyond its namespaces or its agent, on any route.

The routes come from the application, the tools from its MCP server, and the operations and steps
of /v1/call from the protocol. The control test fails if one of them gets no valid request.
"""

import json
import zlib
from dataclasses import replace
from functools import partial
from urllib.parse import quote

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import salience
from salience.models.document import NewDocument, NewTurn
from salience.models.memory import Event
from salience.models.token import TOKEN_NAMESPACE
from salience.remote import protocol
from salience.remote.codec import encode_json
from salience.remote.protocol import Step
from salience.storage.namespace import NAMESPACE_RANGE_SIZE
from salience.storage.query_builder import MemoryFilter
from tests.helpers.api_server import MCP_HEADERS, ApiClient, create_secret, create_test_client
from tests.helpers.fakes import NOW
from tests.helpers.request_bodies import PROBE_WORD, find_body_schema, generate_bodies

FOREIGN_NAMESPACES = "app", "APP_1", "appX1", " app_1", "app%5F1"
# These take no namespace, so they answer a token whose header names a foreign one.
UNSCOPED_ROUTES = "health", "openapi", "token"
EVERYTHING = MemoryFilter(live=False)
COMMIT = "c" * 40


@pytest.fixture
def store(path, clock):
    with salience.open(path, embedder=None, clock=clock) as sqlite_store:
        yield sqlite_store


@pytest.fixture
def http(store):
    with create_test_client(store) as client:
        yield client


def build_arguments(memory, token_id):
    """Return valid positional arguments for each operation that requires any."""
    by_id = "events", "get", "history", "links", "mark_as_noise", "update", "reverse", "restore"
    by_id += "resolve", "withdraw", "preview_forget", "forget"
    record = memory.to_stored_json() | {"content": "plan", "events": []}
    return {name: [memory.id] for name in by_id} | {
        "checkpoint": ["plan"],
        "context": ["plan"],
        "recall": ["plan"],
        "remember": ["plan"],
        "remember_many": [[{"content": "plan", "supersedes": memory.id}]],
        "dismiss_link": [memory.id, memory.id],
        "supersede": [memory.id],
        "record_context": ["context", [memory.id], 5],
        "record_served": ["recall"],
        "save_weights": [None],
        "import_from": [json.dumps(record).encode()],
        "import_records": [[record]],
        "session.add": ["plan"],
        "documents.get_many": [["a..plan"]],
        "documents.delete_expired": ["a"],
        "documents.search": ["a"],
        "documents.list_collections": ["a"],
        "documents.list_turns": ["plan"],
        "documents.append_turns": ["plan", [NewTurn({}, "plan", "user")]],
        "documents.clear_session": ["plan"],
        "documents.delete": [["a..plan"]],
        "documents.put": [{"a..plan": NewDocument({}, "plan")}],
        "tokens.create": ["write"],
        "tokens.revoke": [token_id],
    }


def encode_state(**fields):
    return json.dumps({"clones": [], "remotes": [], **fields})


def build_steps(memory):
    """Return the arguments of each step of a transaction, for the target `memory`."""
    mined = replace(memory, id="0" * 16, content=PROBE_WORD, anchor=COMMIT)
    events = [Event(memory.id, "reversed", NOW)]
    slots = [0, 1, 2, NAMESPACE_RANGE_SIZE]
    return {name: [EVERYTHING, NOW] for name in ("count", "count_by_type", "select")} | {
        "count_unembedded": [],
        "find_by_fingerprint": [EVERYTHING, NOW, [memory]],
        "find_by_id_prefix": [EVERYTHING, NOW, memory.id],
        "find_erased_ids": [[memory.id]],
        "get_by_slots": [EVERYTHING, NOW, slots],
        "get_events": [[memory.id], "memory_id"],
        "get_records": ["git.state", None],
        "get_slot_ranges": [[memory.id]],
        "list_anchors": [],
        "add_events": [events],
        "insert_memories": [[mined]],
        "overwrite_memory": [memory.id, replace(memory, importance=0.1)],
        "put_records": ["git.state", {"state": encode_state(serial=0)}],
        "record_events": [events],
        "update_memory": [memory.id, {"pinned": True}],
    }


def send_call(client, headers, operation, args, kwargs=None, **fields):
    call = {"operation": operation, "session": "plan", "args": args, "kwargs": kwargs or {}}
    return client.request("POST", "/v1/call", headers=headers, content=encode_json(call | fields))


def send_step(client, headers, name, *args):
    operation = "transaction.read" if name in protocol.TABLE_READS else "transaction.commit"
    payload = zlib.compress(encode_json([Step(name, list(args))]))
    return send_call(client, headers, operation, [payload, NOW, 0])


def generate_requests(http, tools, memory, token, other_id):
    """Yield the name of each route, tool, operation and step, with a function that sends it.

    Each function takes a client and headers, and targets `memory` or `token`.
    """

    def send(method, path, body, client, headers):
        return client.request(method, path, body, MCP_HEADERS | headers)

    document = http.get("/openapi.json").json()
    probes = [memory.id, PROBE_WORD, memory.namespace]
    valid_fields = {"supersede": {"by": other_id}, "createToken": {"access": "read"}}
    valid_fields["forgetWhere"] = {"type": "note"}
    for route in http.app.routes:
        for method in sorted(route.methods - {"HEAD"}):
            description = document["paths"][route.path][method.lower()]
            name = description["operationId"]
            path = route.path.format(id=token.id if "Token" in name else memory.id)
            if name not in ("call", "mcp"):
                # The second body, if any, names the namespace of `memory`.
                for body in generate_bodies(find_body_schema(document, description), probes)[:2]:
                    yield name, partial(send, method, path, body | valid_fields.get(name, {}))
    for tool in tools:
        params = {
            "name": tool["name"],
            "arguments": generate_bodies(tool["inputSchema"], probes)[0],
        }
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        yield f"tool {tool['name']}", partial(send, "POST", "/mcp", message)
    steps = build_steps(memory)
    for name in *protocol.TABLE_READS, *protocol.TABLE_WRITES:
        yield f"step {name}", lambda *sender, name=name: send_step(*sender, name, *steps[name])
    arguments = build_arguments(memory, token.id) | {"dismiss_link": [memory.id, other_id]}
    options = {"supersede": {"by": other_id}, "forget_where": {"type": "note"}}
    for name in protocol.OPERATIONS:
        if not name.startswith("transaction."):
            call = partial(send_call, operation=name, args=arguments.get(name, []))
            yield f"call {name}", partial(call, kwargs=options.get(name), checkout={"head": COMMIT})
            if name.startswith(("export", "import")):
                yield f"call {name}", partial(call, kwargs={"all_namespaces": True})


def list_tools(http, store):
    return ApiClient(http, create_secret(store)).call_rpc("tools/list")["tools"]


def populate_namespace(store):
    """Add data that every request matches, and return a memory, a token and another memory's id."""
    store.documents.put({"a..plan": NewDocument({"text": "PRIVATE"}, "PRIVATE plan")})
    store.session("plan").add("A PRIVATE plan, in passing")
    memory = store.remember("The PRIVATE plan")
    store.reverse(memory.id, reason="PRIVATE")
    store.restore(memory.id)
    other_id = store.remember("Another PRIVATE note").id
    return memory, store.tokens.create("write", name="PRIVATE")[0], other_id


def test_no_token_reaches_beyond_its_namespaces(http, store):
    # Namespaces have consecutive key ranges, so the caller's is created among the others.
    foreign_stores = [store.scope(namespace=name) for name in FOREIGN_NAMESPACES]
    targets = [populate_namespace(foreign_stores[0])]
    store.scope(namespace="app_1").remember("Something else", type="fact")
    targets += map(populate_namespace, foreign_stores[1:])
    tools = list_tools(http, store)

    def take_snapshot():
        store.flush_usage()
        tokens = [t for t in store.tokens.list_all() if t.namespace in FOREIGN_NAMESPACES]
        return tokens, [(list(s.export_records()), s.get_stats()) for s in foreign_stores]

    before = take_snapshot()

    @settings(max_examples=5)
    @example(prefix="app_", access="write", header="app_1", target=targets[1])
    @example(prefix=None, access="write", header=None, target=targets[0])
    @example(prefix="app_", access="write", header="app", target=targets[0])
    @example(prefix="salience", access="write", header=TOKEN_NAMESPACE, target=targets[0])
    @given(
        prefix=st.sampled_from([None, "app_"]),
        access=st.sampled_from(["read", "write"]),
        header=st.sampled_from([None, "app_1", *FOREIGN_NAMESPACES]) | st.text(max_size=5),
        target=st.sampled_from(targets),
    )
    def check_token(prefix, access, header, target):
        _, secret = store.scope(namespace="app_1").tokens.create(access, namespace_prefix=prefix)
        client = ApiClient(http, secret)
        headers = {} if header is None else {"Salience-Namespace": quote(header)}
        is_permitted = header == "app_1" or (header is None and prefix is None)
        for name, send in generate_requests(http, tools, *target):
            response = send(client, headers)
            assert response.status_code < 500, name
            assert is_permitted or name in UNSCOPED_ROUTES or response.status_code in (403, 422)
            assert "PRIVATE" not in response.text, name
            assert not any(json.dumps(each) in response.text for each in FOREIGN_NAMESPACES), name
        assert take_snapshot() == before

    check_token()


def test_each_generated_request_succeeds_within_the_prefix(http, store):
    """Without this control, the property could hold because its requests are malformed."""
    service = ApiClient(http, store.tokens.create("write", namespace_prefix="app_")[1])
    own_store = store.scope(namespace="app_1")
    tools = list_tools(http, store)
    headers = {"Salience-Namespace": "app_1"}

    def send_requests(names):
        """Send those of `names` to a new target, and return the names that succeeded."""
        own_store.forget_where(type="note")
        succeeded = set()
        for name, send in generate_requests(http, tools, *populate_namespace(own_store)):
            if names is None or name in names:
                response = send(service, headers)
                if response.is_success and '"isError":true' not in response.text:
                    succeeded.add(name)
        return succeeded

    target = populate_namespace(own_store)
    names = {name for name, _ in generate_requests(http, tools, *target)} - {"metrics"}
    # A request fails if an earlier one has erased its target, so the rest are sent again.
    while succeeded := send_requests(names):
        names -= succeeded
    assert names == set()


def test_agent_token_does_not_reach_another_agent_in_a_transaction(http, store):
    memory, *_ = populate_namespace(store.scope(agent="other"))
    client = ApiClient(http, create_secret(store, agent="scout"))
    before = store.get(memory.id), store.events(memory.id)
    for name, args in build_steps(memory).items():
        response = send_step(client, {}, name, *args)
        assert response.status_code < 500, name
        assert "PRIVATE" not in response.text, name
    assert (store.get(memory.id), store.events(memory.id)) == before
    assert store.get("0" * 16).agent is None


def test_read_token_cannot_write_in_a_transaction(http, store):
    memory, *_ = populate_namespace(store)
    client = ApiClient(http, create_secret(store, "read"))
    steps = [Step("update_memory", [memory.id, {"pinned": True}]), Step("count_unembedded", [])]
    for operation in "transaction.read", "transaction.commit":
        response = send_call(client, {}, operation, [zlib.compress(encode_json(steps)), NOW, 0])
        assert response.status_code == 403


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("execute", ["SELECT 1"], "The step"),
        ("get_records", ["changes", None], "record kind"),
        ("put_records", ["served", {}], "record kind"),
        ("put_records", ["git.state", {"state": encode_state(serial=10**9)}], "serial must be"),
        ("put_records", ["git.state", {"state": encode_state(serial=1)}], "record is invalid"),
        ("put_records", ["git.state", {"state": "[]"}], "record is invalid"),
        ("get_events", [["a"], "1 = 1 OR memory_id"], "Invalid step"),
        ("select", [EVERYTHING.where("1 = 1 OR type", "eq", "a"), NOW], "The column"),
        ("select", [EVERYTHING.where("type", "LIKE", "a"), NOW], "The operator"),
        ("select", [EVERYTHING.where("", "or", (("1", "eq", 1, None),)), NOW], "wrong type"),
        ("select", [EVERYTHING.where("type", "in", 5), NOW], "wrong type"),
        ("select", [EVERYTHING, NOW, "seq; --"], "sort"),
        ("get_by_slots", [EVERYTHING, NOW, [-1]], "Invalid step"),
    ],
)
def test_invalid_step_is_rejected(http, store, name, args, message):
    response = send_step(ApiClient(http, create_secret(store)), {}, name, *args)
    assert response.status_code == 422
    assert message in response.text


def test_mined_memory_is_redacted_and_cannot_replace_another(http, store):
    memory = store.remember("We use tRPC")
    client = ApiClient(http, create_secret(store))
    mined = replace(memory, anchor=COMMIT, content=f"Deploy with {client.secret}")
    assert send_step(client, {}, "insert_memories", [mined]).status_code == 422
    assert send_step(client, {}, "insert_memories", [replace(mined, id="0" * 16)]).is_success
    assert client.secret not in store.get("0" * 16).content
