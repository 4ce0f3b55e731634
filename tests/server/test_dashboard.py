"""The dashboard over HTTP: access control, input validation, and the `ui` command."""

import os
import re
import signal
import socket
import subprocess
import sys
from datetime import datetime
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers.dashboard import PAGE_PATHS, DashboardClient, run_dashboard
from tests.helpers.fakes import time_ago
from tests.helpers.git_repository import Repo


@pytest.fixture
def dashboard(store):
    with run_dashboard(store) as running_dashboard:
        yield running_dashboard


@pytest.fixture
def client(dashboard):
    return DashboardClient(dashboard.url)


def test_every_page_of_empty_store_shows_empty_state(client):
    for page in PAGE_PATHS:
        response = client.get(page)
        assert (response.status, 'class="empty"' in response.text) == (200, True), page


def test_request_without_token_returns_403(client, store):
    memory = store.remember("The launch is in May")
    for root in "/", "/wrong/", client.root[:-2] + "/", client.root[:-1] + "x/", "/%C3%A9/":
        for path in "", "memories", "static/base.css":
            response = client.get(root + path)
            assert response.status == 403
            assert client.root not in response.text
        assert client.post(f"{root}memories/{memory.id}/forget", confirm="yes").status == 403
    assert len(store) == 1


def test_non_loopback_host_returns_403(client):
    assert client.host.startswith("127.0.0.1:")
    assert client.send("GET", "", Host="localhost:9000").status == 200  # as through a tunnel
    for host in "example.com", "localhost.example.com", "127.0.0.1@example.com", "":
        assert client.send("GET", "", Host=host).status == 403


def test_changes_require_same_origin_post(client, store):
    forget_path = f"memories/{store.remember('The launch is in May').id}/forget"
    for origin in "https://example.com", "http://127.0.0.1:1", "null":
        assert client.send("POST", forget_path, "confirm=yes", Origin=origin).status == 403
        assert client.send("GET", "", Origin=origin).status == 403
    assert client.send("POST", forget_path, "confirm=yes").status == 403
    assert client.get(forget_path, confirm="yes").status == 405
    assert client.post(forget_path).status == 400
    assert len(store) == 1
    assert client.post(forget_path, confirm="yes").status == 303
    assert len(store) == 0


def test_every_response_has_strict_csp_and_no_cookie(client):
    for path in "", "static/dashboard.js", "missing", "/":
        headers = client.get(path).headers
        assert "default-src 'none'" in headers["Content-Security-Policy"]
        assert "unsafe" not in headers["Content-Security-Policy"]
        assert headers["Cache-Control"] == "no-store"
        assert "Set-Cookie" not in headers


def test_one_time_url_works_only_once(dashboard, client):
    path = urlsplit(dashboard.create_one_time_url()).path
    assert client.get(path).headers["Location"] == client.root
    assert client.get(path).status == 403


def test_page_views_do_not_change_usage_counters(client, store):
    memory = store.remember("Internal APIs use tRPC", type="decision")
    for page in (*PAGE_PATHS, f"memories/{memory.id}"):
        assert client.get(page, q="tRPC", task="tRPC").status == 200
    assert "Internal APIs" in client.get("recall", q="tRPC").text
    [reloaded] = store.query()
    assert (reloaded.access_count, reloaded.retrieve_count) == (0, 0)


def test_invalid_requests_return_status_and_cause(client):
    for path, status, expected_message in [
        ("memories?page=0", 400, "page must be"),
        ("memories?page=two", 400, "page must be"),
        ("memories?sort=best", 400, "sort must be"),
        ("memories?since=soon", 400, "since is not a date"),
        ("memories?q=%FF", 400, "UTF-8"),
        ("memories/zzzz", 404, "No memory has the id"),
        ("memories/a-b", 400, "letters and digits"),
        ("recall?q=a&beta=nan", 400, "beta must be"),
        ("recall?q=a&half_life_secs=0", 400, "above 0"),
        ("context?budget=-1", 400, "budget must be"),
        ("static/%00", 404, "Not Found"),
        ("missing", 404, "Not Found"),
    ]:
        response = client.get(path)
        assert (response.status, expected_message in response.text) == (status, True), path
    oversized_headers = {"Origin": f"http://{client.host}", "Content-Length": str(10**9)}
    assert client.send("POST", "weights", **oversized_headers).status == 413
    assert client.get("").status == 200


_FIELD_NAMES = (
    "q task page sort show type since files id mode beta gamma half_life_secs budget done"
)
_FIELD_VALUES = st.text(max_size=8) | st.sampled_from(
    ["port", "-1", "1e308", "-1e308", "1e-320", "9" * 30, "0001-01-01", "all", "vector", "\0"]
)


@settings(max_examples=120)
@given(
    st.sampled_from(PAGE_PATHS),
    st.dictionaries(st.sampled_from(_FIELD_NAMES.split()), _FIELD_VALUES, max_size=3),
)
def test_arbitrary_query_strings_never_cause_500(client, store, page, fields):
    store.remember("The API listens on port 8080", type="decision")
    assert client.get(page, **{"q": "port"} | fields).status in (200, 400)


def test_edit_with_unchanged_content_creates_no_version(client, store):
    memory = store.remember("one\ntwo\r\nthree")
    form = {"content": "one\r\ntwo\r\nthree", "type": "note", "seen": "None", "importance": "0.9"}
    assert client.post(f"memories/{memory.id}/edit", **form).status == 303
    [version] = store.history(memory.id)
    assert (version.content, version.importance) == (memory.content, 0.9)


def test_edit_redacts_secret_and_shows_notice(client, store):
    memory = store.remember("The key is in the vault")
    secret = "ghp_" + "a1B2c3" * 6
    form = {"content": f"The key is {secret}", "type": "note", "seen": "None"}
    page = client.get(client.post(f"memories/{memory.id}/edit", **form).headers["Location"]).text
    assert "looked like a secret" in page
    assert secret not in page


def test_edit_of_concurrently_modified_memory_is_rejected(client, store):
    memory = store.remember("first")
    store.update(memory.id, content="an agent's")
    response = client.post(f"memories/{memory.id}/edit", content="mine", type="note", seen="None")
    assert (response.status, store.get(memory.id).content) == (400, "an agent's")
    assert "mine</textarea>" in response.text

    [seen] = re.findall('name="seen" value="(.*?)"', response.text)
    client.post(f"memories/{memory.id}/edit", content="mine", type="note", seen=seen)
    assert store.get(memory.id).content == "mine"


def test_decisions_show_reversals_and_replacements(client, store):
    store.remember("Use REST", type="decision", key="api", created_at=time_ago(days=2))
    store.remember("Use tRPC", type="decision", key="api")
    store.reverse(store.remember("Drop Windows", type="decision").id, reason="users objected")
    text = " ".join(re.sub("<.*?>", "", client.get("decisions").text).split())
    assert "Replaced just now by Use tRPC" in text
    assert "Reversed just now: users objected" in text


def test_debt_can_be_resolved(client, store):
    debt = store.remember("Cache the lookup", type="debt")
    assert debt.content in client.get("debt").text
    client.post(f"memories/{debt.id}/resolve")
    assert debt.content not in client.get("debt").text
    page = client.get("debt", status="superseded").text
    assert debt.content in page
    assert re.findall('class="badge ">(resolved|superseded)<', page) == ["resolved"]


def test_filters_offer_reversed_debt_and_custom_types(client, store):
    debt = store.reverse(store.remember("Cache the lookup", type="debt").id)
    store.remember("Restart the worker", type="runbook")
    assert '<option value="reversed"' in client.get("debt").text
    assert debt.content in client.get("debt", status="reversed").text
    assert '<option value="runbook"' in client.get("memories").text


def test_pin_notice_says_that_reversed_memory_is_not_served(client, store):
    memory = store.reverse(store.remember("Use REST").id)
    page = client.get(client.post(f"memories/{memory.id}/pin").headers["Location"]).text
    assert "still not served" in page


def test_omission_reason_names_pinned_memories(client, store):
    # The rules are shorter than the note, so it cannot fit in the tokens that they leave.
    store.remember_many({"content": f"Rule {n}", "pinned": True} for n in range(80))
    relevant = store.remember("Invoices are rounded to whole cents before any tax is added to them")
    reasons = {o.memory: o.reason for o in store.context("invoices", budget=800).left_out}
    assert "pinned memories took" in reasons[relevant]
    assert reasons[relevant] in client.get("context", task="invoices", budget=800).text


def test_repeated_submission_is_applied_once(client, store):
    memory = store.remember("first")
    for action, fields in [
        ("edit", {"content": "second", "type": "note", "seen": "None"}),
        ("noise?nonce=a", {}),
        ("noise?nonce=b", {}),
        ("forget", {"confirm": "yes"}),
    ]:
        responses = [client.post(f"memories/{memory.id}/{action}", **fields) for _ in range(2)]
        assert [response.status for response in responses] == [303, 303], action
        if action.startswith("noise"):
            assert store.get(memory.id).importance == (0.25 if action.endswith("a") else 0)


def test_dates_are_in_time_zone_of_clock(client, store, clock):
    clock.now = datetime(2026, 3, 5, 7, 30, tzinfo=ZoneInfo("Asia/Tokyo"))
    memory = store.remember("Use tRPC", type="decision")
    for path in "decisions", f"memories/{memory.id}":
        page = client.get(path).text
        assert "<time>2026-03-05</time>" in page
        assert "2026-03-05 07:30 JST" in page
    assert "2026-03-05 to 2026-03-05: 1 written" in client.get("").text


def test_pages_show_repository_debt_conventions_and_stale_notes(open_store, tmp_path, monkeypatch):
    repo = Repo(tmp_path / "project")
    files = {f"app/m{n}.py": f"def get_{n}(x: int) -> int:\n    return x\n" for n in range(6)}
    repo.commit("Start", files | {"app/pay.py": "\n# FIXME: retry on timeout\n", "old.py": "x = 1"})
    monkeypatch.chdir(repo.path)
    store = open_store()
    store.repository.init()
    store.remember("Settings are read early", files=["old.py"])
    store.remember("Tabs", type="convention", metadata={"evidence": [1, {"total": "many"}]})
    repo.commit("Tidy up", {"old.py": None})
    with run_dashboard(store) as dashboard:
        client = DashboardClient(dashboard.url)
        assert "no longer in the code: old.py" in client.get("").text
        assert re.search("(?s)>high<.*retry on timeout.*app/pay.py:2", client.get("debt").text)
        assert "6 of 6 files" in client.get("conventions").text


@pytest.mark.skipif(os.name == "nt", reason="sends SIGINT")
def test_ui_command_prints_url_and_exits_cleanly_on_sigint(cli):
    cli("remember", "The launch is in May")
    command = [sys.executable, "-m", "salience", "ui", "--no-browser"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | cli.env, **pipes) as process:
        try:
            response = DashboardClient(process.stdout.readline().strip()).get("memories")
        finally:
            process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate(timeout=30)
    assert "The launch is in May" in response.text
    assert (process.returncode, stdout, len(stderr.splitlines())) == (0, "", 1)


def test_ui_command_reports_port_in_use(cli):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        port = occupied_socket.getsockname()[1]
        assert f"Cannot listen on port {port}" in cli.run_failing(
            "ui", "--port", port, "--no-browser"
        )
