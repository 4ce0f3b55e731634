"""Record the SDK's results for a client's first requests, which `salience mcp` replays."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, KNOWN_PROTOCOL_VERSIONS

from salience.mcp.handshake import RESULTS_PATH, SERVER_OPTIONS, VERSION_KEY

LIST_METHODS = ("tools/list", "prompts/list", "resources/list", "resources/templates/list")
SERVER_CODE = f"from salience.mcp import build_server; build_server(None, **{SERVER_OPTIONS}).run()"


def record_results(version: str) -> dict[str, object]:
    """Return the result of each method, from a connection with the protocol `version`."""
    if version in HANDSHAKE_PROTOCOL_VERSIONS:
        client = {"name": "recorder", "version": "1"}
        parameters = {"protocolVersion": version, "capabilities": {}, "clientInfo": client}
        requests = {"initialize": parameters} | {method: {} for method in LIST_METHODS}
    else:
        envelope = {VERSION_KEY: version, "io.modelcontextprotocol/clientCapabilities": {}}
        requests = {method: {"_meta": envelope} for method in ("server/discover", *LIST_METHODS)}
    results = {}
    command = [sys.executable, "-P", "-c", SERVER_CODE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        for method, parameters in requests.items():
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters}
            server.stdin.write(json.dumps(request).encode() + b"\n")
            server.stdin.flush()
            results[method] = json.loads(server.stdout.readline())["result"]
    return results


def build_recordings() -> str:
    """Return JSON with one line for each distinct result, and the versions that have it."""
    with ThreadPoolExecutor(2) as pool:
        results_by_version = pool.map(record_results, KNOWN_PROTOCOL_VERSIONS)
    recordings = {}
    for version, results in zip(KNOWN_PROTOCOL_VERSIONS, results_by_version, strict=True):
        for method, result in results.items():
            recording = {"method": method, "versions": [], "result": result}
            recordings.setdefault(json.dumps(recording), recording)["versions"].append(version)
    return "[\n" + ",\n".join(map(json.dumps, recordings.values())) + "\n]\n"


if __name__ == "__main__":
    RESULTS_PATH.write_text(build_recordings(), encoding="utf-8")
