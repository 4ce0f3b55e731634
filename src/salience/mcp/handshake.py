"""Answering a client's first requests on stdio without the SDK, which is slow to import.

Codex omits a server's tools from its first model request unless they are listed within a second.
The results in RESULTS_PATH are the SDK's own, recorded by scripts/record_mcp_handshake.py.
"""

import json
import os
import threading
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

RESULTS_PATH = Path(__file__).with_name("handshake.json")
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
# The tools never change. Claude Code would wait for a subscription before it lists them.
SERVER_OPTIONS: dict[str, Any] = {"subscriptions": False}

_REPLAYED_ID = "salience-replayed-request"


class StdioConnection:
    """The client's pipes. Anything else in the process reads nothing, and writes to stderr."""

    def __init__(self) -> None:
        self._input = os.fdopen(os.dup(0), encoding="utf-8", errors="replace")
        self._output = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n")
        with Path(os.devnull).open("rb") as null_device:
            os.dup2(null_device.fileno(), 0)
        os.dup2(2, 1)
        self._version: object = None
        self._replayed_lines: list[str] = []
        self._lines: Iterator[str] = self._input

    def answer_handshake(self, preload: Callable[[], object], *, read_only: bool) -> bool:
        """Answer requests until one needs the SDK. Return False if the input ended first.

        `preload` is called on another thread once the tools are listed. With `read_only`, those
        that write are not.
        """
        recordings = json.loads(RESULTS_PATH.read_bytes())
        for line in self._input:
            message = _parse_message(line)
            if message.get("method") == "notifications/initialized":
                self._replayed_lines.append(line)
                continue
            result = self._find_result(message, recordings)
            if result is None:
                self._lines = chain(self._replayed_lines, [line], self._input)
                return True
            if read_only and message["method"] == "tools/list":
                tools = [
                    tool for tool in result["tools"] if tool["annotations"].get("readOnlyHint")
                ]
                result = result | {"tools": tools}
            self.write(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}) + "\n")
            self.flush()
            if message["method"] == "initialize":
                # The SDK must also receive it, since it keeps the state of the connection.
                self._replayed_lines.append(json.dumps(message | {"id": _REPLAYED_ID}))
                self._version = result["protocolVersion"]
            elif message["method"] == "tools/list":
                threading.Thread(target=preload).start()
        return False

    def readline(self) -> str:
        """Return the next line for the SDK, or "" at the end of the input."""
        return next(self._lines, "")

    def write(self, line: str) -> None:
        """Send `line`, unless it is the SDK's response to a request that is already answered."""
        if not (_REPLAYED_ID in line and json.loads(line).get("id") == _REPLAYED_ID):
            self._output.write(line)

    def flush(self) -> None:
        self._output.flush()

    def _find_result(self, message: dict[str, Any], recordings: list[dict[str, Any]]) -> Any:
        """Return the result in `recordings` for the request `message`, or None."""
        match message:
            case {"method": "initialize", "params": {"protocolVersion": version, "clientInfo": {}}}:
                pass
            case {"params": {"_meta": dict(envelope)}} if self._version is None:
                version = envelope.get(VERSION_KEY)
            case _:
                version = self._version
        for recording in recordings if "id" in message else ():
            if recording["method"] == message.get("method") and version in recording["versions"]:
                return recording["result"]
        return None


def _parse_message(line: str) -> dict[str, Any]:
    """Return the JSON object in `line`, or an empty one, so that the SDK reports the error."""
    try:
        message = json.loads(line)
    except ValueError, RecursionError:
        return {}
    return message if isinstance(message, dict) else {}
