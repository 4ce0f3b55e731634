"""The requests that `salience mcp` answers before it imports the SDK."""

import json
import runpy
from pathlib import Path

import pytest

from salience.mcp.handshake import RESULTS_PATH, VERSION_KEY

RECORDER_PATH = Path(__file__).parents[2] / "scripts/record_mcp_handshake.py"
CLIENT = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
ENVELOPE = {VERSION_KEY: "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}


def format_request(method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}) + "\n"


def parse_responses(output):
    return [json.loads(line) for line in output.splitlines()]


def test_recorded_results_equal_sdk_results():
    expected = runpy.run_path(str(RECORDER_PATH))["build_recordings"]()
    assert RESULTS_PATH.read_text() == expected, "Run `make docs`."


@pytest.mark.parametrize(
    "request_line",
    [
        format_request("initialize", protocolVersion="2025-06-18", **CLIENT),
        format_request("server/discover", _meta=ENVELOPE),
        format_request("tools/list", _meta=ENVELOPE),
    ],
    ids=["initialize", "discover", "list"],
)
def test_first_request_is_answered_before_sdk_is_imported(cli, request_line):
    result = cli("mcp", input=request_line, PYTHONPROFILEIMPORTTIME="1")
    [response] = parse_responses(result.stdout)
    assert response["id"] == json.loads(request_line)["id"] and "result" in response
    is_preloaded = response["id"] == "tools/list"
    assert ("pydantic" in result.stderr) == is_preloaded


def test_unknown_protocol_version_is_negotiated_by_sdk(cli):
    request_line = format_request("initialize", protocolVersion="1999-01-01", **CLIENT)
    [response] = parse_responses(cli("mcp", input=request_line).stdout)
    assert response["result"]["protocolVersion"] == "2025-11-25"
