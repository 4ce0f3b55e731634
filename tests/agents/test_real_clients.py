"""The real Claude Code and Codex, set up by `salience setup`, against a mock model."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from salience.agents.hooks.error_log import get_log_path
from tests.helpers.fakes import Command
from tests.helpers.git_repository import Repo
from tests.helpers.real_clients import CLAUDE_CODE, CODEX, NAMESPACE_COMMAND, ClientSandbox

CHECKOUT = Path(__file__).parents[2]
LEDGER_NOTE = "Amounts are integer cents here, never floats"
ERROR_NOTE = "If frobnicate is not found as a command, run `make tools` first"
CORRECTION = "No. Refund rounding must be half to even, because the auditors require it."
QUESTION = "Which refund rounding do the auditors require?"

salience_command = Command(SALIENCE_EMBEDDER="none")


@pytest.fixture
def sandbox(tmp_path):
    if not (CLAUDE_CODE and CODEX) or subprocess.call([*NAMESPACE_COMMAND, "true"]):
        skip_or_fail = pytest.fail if os.environ.get("CI_REQUIRE_ALL") == "1" else pytest.skip
        skip_or_fail("needs Linux namespaces, and the clients that .ci/run installs")
    repo = Repo(tmp_path / "project")
    repo.commit("Start", {"ledger.py": "total = 0\n"})
    salience_command("init", cwd=repo.path)
    yield ClientSandbox(Path.home(), repo.path)
    assert not get_log_path().exists(), get_log_path().read_text()


def set_up_clients(sandbox):
    for client in "claude-code", "codex":
        salience_command("setup", client)
    sandbox.trust_codex_hooks()


def find_first_request(requests, text):
    """Return the index of the first of `requests` that contains `text`, or None."""
    return next((i for i, request in enumerate(requests) if text in json.dumps(request)), None)


def assert_tools_are_loaded(request):
    tools = [tool for tool in request["tools"] if not tool.get("defer_loading")]
    assert "Search memory by meaning" in json.dumps(tools), [tool.get("name") for tool in tools]


@pytest.mark.parametrize(
    "clients", [("claude_code", "codex"), ("codex", "claude_code")], ids="-".join
)
def test_correction_reaches_model_in_other_client(sandbox, clients):
    set_up_clients(sandbox)
    run_first, run_second = (getattr(sandbox, f"run_{client}") for client in clients)
    assert_tools_are_loaded(run_first(CORRECTION)[0])
    assert find_first_request(run_second(QUESTION), "half to even") == 0


@pytest.mark.parametrize("client", ["claude_code", "codex"])
def test_notes_reach_model_after_read_and_after_failure(sandbox, client):
    set_up_clients(sandbox)
    # A pinned note fills the briefing, which would otherwise contain the other two.
    (sandbox.project / ".salience.toml").write_text("budget = 100\n")
    salience_command("remember", "Filler text. " * 100, "--pin", cwd=sandbox.project)
    salience_command("remember", LEDGER_NOTE, "--file", "ledger.py", cwd=sandbox.project)
    salience_command("remember", ERROR_NOTE, cwd=sandbox.project)
    tool_calls = {
        "claude_code": [
            {"name": "Read", "arguments": {"file_path": str(sandbox.project / "ledger.py")}},
            {"name": "Bash", "arguments": {"command": "frobnicate"}},
            {"name": "mcp__salience__recall", "arguments": {"query": "zebra"}},
        ],
        "codex": [
            {"name": "exec_command", "arguments": {"cmd": "cat ledger.py"}},
            {"name": "exec_command", "arguments": {"cmd": "frobnicate"}},
            {"namespace": "mcp__salience", "name": "recall", "arguments": {"query": "zebra"}},
        ],
    }
    requests = getattr(sandbox, f"run_{client}")("Go ahead", *tool_calls[client])
    texts = LEDGER_NOTE, ERROR_NOTE, "No memories."
    assert [find_first_request(requests, text) for text in texts] == [1, 2, 3]


def test_plugin_gives_both_clients_briefing_and_tools(sandbox):
    salience_command("remember", LEDGER_NOTE, cwd=sandbox.project)
    for program, action in (CLAUDE_CODE, "install"), (CODEX, "add"):
        sandbox.run([program, "plugin", "marketplace", "add", CHECKOUT])
        sandbox.run([program, "plugin", action, "salience@salience"])
    sandbox.trust_codex_hooks()
    tool_call = {"namespace": "mcp__salience", "name": "list_memories", "arguments": {}}
    codex_requests = sandbox.run_codex("Go ahead", tool_call)
    assert LEDGER_NOTE in json.dumps(codex_requests[1]["input"][-1])
    for request in sandbox.run_claude_code("Go ahead")[0], codex_requests[0]:
        assert LEDGER_NOTE in json.dumps(request)
        assert_tools_are_loaded(request)
