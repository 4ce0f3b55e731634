"""Request ids, JSON logs and the audit log of a real server."""

import json

import salience
from tests.helpers.api_server import ApiClient, create_secret, run_server, wait_until


def test_logs_identify_each_write_and_contain_no_text(path, tmp_path):
    with salience.open(path, embedder=None) as store:
        secret = create_secret(store, namespace="acme")
    audit_path = tmp_path / "audit.jsonl"
    options = "--access-log", "--json-logs", "--audit-log", str(audit_path)
    with run_server(path, tmp_path / "server.log", *options) as server:
        client = ApiClient(server.http, secret)
        headers = {"X-Request-Id": "trace-1", "Idempotency-Key": "key"}
        for _ in range(2):
            response = client.request("POST", "/v1/memories", {"content": "confidential"}, headers)
        assert response.headers["X-Request-Id"] == "trace-1"
        memory_id = response.json()["id"]
        assert client.call_tool("withdraw", id=memory_id, reason="confidential")[0]
        client.recall("confidential")
        with salience.open(server.url, token=secret) as remote:
            remote.forget(memory_id)
        response = client.request(
            "DELETE", "/v1/memories/confidential", None, {"X-Request-Id": "a b"}
        )
        request_id = response.headers["X-Request-Id"]
        wait_until(lambda: request_id in server.log)
    access_record = json.loads(server.log.splitlines()[-1])
    assert (access_record["operation"], access_record["status"]) == ("forget", response.status_code)
    assert access_record["requestId"] == request_id != "a b"
    records = list(map(json.loads, audit_path.read_text().splitlines()))
    assert [(record["message"], record["namespace"], record["ids"]) for record in records] == [
        (operation, "acme", [memory_id]) for operation in ("remember", "withdraw", "forget")
    ]
    assert records[0]["requestId"] == "trace-1"
    for text in audit_path.read_text(), server.log:
        assert "confidential" not in text and secret not in text
