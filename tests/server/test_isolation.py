"""No route or tool reads or writes the memories of another namespace or agent.

The requests are generated from the schemas that the server publishes, so a new route, tool or
field is covered without being named here.
"""

import json
import re
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pytest

from salience.server.api import routes
from salience.storage.usage import SERVED_RECORD_KIND
from tests.helpers.api_server import ApiClient, create_secret, create_test_client
from tests.helpers.request_bodies import PROBE_WORD, find_body_schema, generate_bodies

SIMILAR_NAMES = "user_1", "user%", "user_10", "userX1", "USER_1", "user_1 ", "user\\_1"
NON_MEMORY_OPERATIONS = {e.name for e in routes.ENDPOINTS if e not in routes.OPERATIONS}
# Usage counters change with each call, and a namespace's agents share its word statistics.
VOLATILE_FIELDS_PATTERN = r'"(score|breakdown|signals|\w+Count|quality\w+)":(\{.*?\}|[^,}]+)'


class RequestCase(NamedTuple):
    name: str
    is_write: bool
    send: object
    """Takes an ApiClient, and returns whether the request succeeded and the response text."""
    payload: str


def send_to_route(method, path, body, client):
    response = client.request(method, path, body)
    assert response.status_code < 500
    return response.is_success, re.sub(VOLATILE_FIELDS_PATTERN, "", response.text)


def send_to_tool(name, arguments, client):
    return client.call_tool(name, **arguments)


def generate_cases(client, memory_id, name):
    """Return a case for every route and tool, using `memory_id` and its owner's `name`."""
    probes = [memory_id, PROBE_WORD, name]
    document = client.http.get("/openapi.json").json()
    generated = []
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            if route["operationId"] in NON_MEMORY_OPERATIONS:
                continue
            schema = find_body_schema(document, route)
            is_write = route["security"] == [{"token": ["write"]}]
            targets = [(memory_id, body) for body in generate_bodies(schema, probes)]
            for id, body in targets + [(memory_id[:8], {})] * ("{id}" in path):
                send = partial(send_to_route, method, path.format(id=id), body)
                generated.append(
                    RequestCase(route["operationId"], is_write, send, json.dumps([id, body]))
                )
    for tool in client.call_rpc("tools/list")["tools"]:
        is_write = not tool["annotations"].get("readOnlyHint")
        for arguments in generate_bodies(tool["inputSchema"], probes):
            send = partial(send_to_tool, tool["name"], arguments)
            generated.append(
                RequestCase(f"tool {tool['name']}", is_write, send, json.dumps(arguments))
            )
    return generated


def populate_store(store):
    """Add memories that match every probe value, and return the id of one with a history."""
    fields = dict.fromkeys(("key", "module", "author", "files", "type"), PROBE_WORD)
    memory = store.remember(f"The first PRIVATE {PROBE_WORD}", pinned=True, **fields)
    store.update(memory.id, content=f"The PRIVATE {PROBE_WORD}")
    store.reverse(memory.id, reason="PRIVATE")
    store.restore(memory.id)
    store.remember(f"A PRIVATE {PROBE_WORD}, in passing", session=PROBE_WORD)
    store.remember(PROBE_WORD, key=PROBE_WORD, tags={"mark": "PRIVATE"})
    store.checkpoint(f"A PRIVATE {PROBE_WORD}")
    return memory.id


def snapshot_memories(store):
    memories = store.query(all=True, sort="oldest")
    return memories, [store.events(memory.id) for memory in memories]


@pytest.fixture
def http(store):
    with create_test_client(store) as test_client:
        yield test_client


@pytest.mark.parametrize(
    ("scope_field", "caller", "target"),
    [
        ("namespace", "user_1", "user_10"),
        ("namespace", "user%", "user_1"),
        ("agent", "user_1", "userX1"),
    ],
)
def test_routes_and_tools_are_isolated_by_namespace_and_agent(
    http, store, scope_field, caller, target
):
    other_stores = {
        name: store.scope(**{scope_field: name}) for name in SIMILAR_NAMES if name != caller
    }
    ids = {name: populate_store(other) for name, other in other_stores.items()}
    before = [snapshot_memories(other) for other in other_stores.values()]
    foreign_ids = {memory.short_id for memories, _ in before for memory in memories}
    own_store = store.scope(**{scope_field: caller})
    own_store.remember("Something else")
    client = ApiClient(http, create_secret(store, **{scope_field: caller}))
    cases = generate_cases(client, ids[target], target)
    reads = [case for case in cases if not case.is_write]

    # An import gives the caller a memory with a foreign id, which later responses may then show.
    for case in sorted(cases, key=lambda case: case.name == "importRecords"):
        if case.is_write:
            text = case.send(client)[1]
            assert "PRIVATE" not in text, case
            assert not any(id in text and id not in case.payload for id in foreign_ids), case
            if '"everything": true' in case.payload:  # it revokes the namespace's tokens
                client.secret = create_secret(store, **{scope_field: caller})
    own_store.forget(*(memory.id for memory in own_store.query(all=True)))
    # This matches no probe, so word statistics cannot change its rank.
    own_store.remember("Something else")
    responses = [case.send(client) for case in reads]
    store._scope.usage.flush()
    assert [snapshot_memories(other) for other in other_stores.values()] == before

    # Every read returns the same result after the other scopes' memories are deleted.
    for other in other_stores.values():
        other.forget(*(memory.id for memory in other.query(all=True)))
    assert [case.send(client) for case in reads] == responses


def test_generated_requests_succeed_for_the_owner(http, store):
    """Without this control, the isolation test could pass because its requests are malformed."""
    client = ApiClient(http, create_secret(store))
    names = {case.name for case in generate_cases(client, "a", "default")}
    assert len(names) == len(routes.OPERATIONS) + len(client.call_rpc("tools/list")["tools"])
    memory_id = populate_store(store)
    successor_id = store.remember("Its successor").id
    cases = generate_cases(client, memory_id, successor_id)
    order = {"supersede": -1, "forget": 1, "forgetWhere": 2}
    for case in sorted(cases, key=lambda case: order.get(case.name, 0)):
        if case.name in names:
            succeeded, text = case.send(client)
            if succeeded and (case.is_write or re.search('PRIVATE|"(count|memories)":[1-9]', text)):
                names.remove(case.name)
    assert names == set()


def test_read_token_changes_only_usage_counters(http, store, open_store):
    def snapshot_store():
        store._scope.usage.flush()
        with store._scope.read() as table:
            sql = "SELECT * FROM records WHERE kind <> :counts ORDER BY name"
            other_state = table.count_unembedded(), table.execute(sql, counts=SERVED_RECORD_KIND)
        memories, events = snapshot_memories(store)
        return [replace(m, access_count=0, retrieve_count=0) for m in memories], events, other_state

    memory_id = populate_store(store)
    open_store(embedder=None).remember(f"A {PROBE_WORD} that has no vector yet")
    client = ApiClient(http, create_secret(store, "read"))
    before = snapshot_store()
    for case in generate_cases(client, memory_id, "default"):
        assert not (case.send(client)[0] and case.is_write), case
    assert snapshot_store() == before
    assert store.get(memory_id).access_count > 0


def test_agent_token_reads_shared_memories_and_writes_as_agent(http, store):
    scout = ApiClient(http, create_secret(store, agent="scout"))
    clerk = ApiClient(http, create_secret(store, agent="clerk"))
    assert scout.remember("a private plan")["agent"] == "scout"
    scout.remember("a shared plan", shared=True)
    assert clerk.recall("plan") == clerk.recall("plan", agent="scout") == ["a shared plan"]
    assert len(ApiClient(http, create_secret(store, "read")).recall("plan")) == 2
