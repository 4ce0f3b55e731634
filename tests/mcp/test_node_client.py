"""The installed `salience mcp` command, called by the official TypeScript client."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from salience.agents.clients import launcher

CLIENT_DIRECTORY = Path(__file__).parents[1] / "mcp_client"
CALLS = [
    ("remember", {"content": "Les factures passent par Stripe ✓", "type": "decision"}),
    ("recall", {"query": "stripe"}),
    ("list_memories", {"type": "decision"}),
    ("read", {"id": "$ID"}),
    ("checkpoint", {"goal": "Add refunds", "next_steps": ["Write the test"]}),
    ("context", {"task": "Stripe refunds"}),
    ("mark_noise", {"id": "$ID"}),
    ("withdraw", {"id": "$ID", "reason": "We moved on"}),
    ("recall", {"query": "stripe", "type": "decision"}),
    ("read", {"id": "nothing"}),
]


@pytest.mark.parametrize("negotiation, protocol", [(None, "2025-11-25"), ("auto", "2026-07-28")])
def test_node_client_lists_and_calls_every_tool(path, negotiation, protocol):
    if not (shutil.which("node") and (CLIENT_DIRECTORY / "node_modules").is_dir()):
        skip_or_fail = pytest.fail if os.environ.get("CI_REQUIRE_ALL") == "1" else pytest.skip
        skip_or_fail("needs Node, and `npm install` in tests/mcp_client")
    command, *args = launcher.get_installed_launcher()
    client_input = {
        "command": command,
        "args": [*args, "mcp"],
        "negotiation": negotiation,
        "calls": CALLS,
    }
    process = subprocess.run(
        ["node", CLIENT_DIRECTORY / "client.js"],
        input=json.dumps(client_input),
        env=os.environ | {"SALIENCE_STORE": str(path), "SALIENCE_EMBEDDER": "none"},
        capture_output=True,
        encoding="utf-8",
        timeout=120,
    )
    assert process.returncode == 0, process.stderr
    report = json.loads(process.stdout)
    assert (report["protocol"], report["errors"]) == (protocol, [])
    assert "Worth remembering" in report["instructions"]
    assert {tool["name"] for tool in report["tools"]} == {name for name, _ in CALLS}
    assert [result["isError"] for result in report["results"]] == [False] * 9 + [True]
    texts = [result["text"] for result in report["results"]]
    _, recalled, listed, details, _, context, _, _, recalled_after_withdraw, error = texts
    for text in recalled, listed, details, context:
        assert "Les factures passent par Stripe ✓" in text
    assert context.startswith("## Where work stopped")
    assert recalled_after_withdraw == "No memories."
    assert "No memory has the id" in error
