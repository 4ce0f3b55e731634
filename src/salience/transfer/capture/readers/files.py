"""Reading a transcript from a file, one record at a time, and recognizing its client."""

import json
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from io import BufferedIOBase
from itertools import islice
from pathlib import Path
from typing import Any

from salience.transfer.capture.readers.claude_code import read_claude_code, read_cursor
from salience.transfer.capture.readers.codex import read_codex
from salience.transfer.capture.readers.copilot import read_copilot
from salience.transfer.capture.readers.gemini import read_gemini
from salience.transfer.capture.transcript import Transcript

READERS: dict[str, Callable[[Iterable[Any], Transcript], None]] = {
    "claude-code": read_claude_code,
    "codex": read_codex,
    "gemini": read_gemini,
    "copilot": read_copilot,
    "cursor": read_cursor,
}
READER_VERSION = 1
"""Increment it when a reader learns a new record, so that transcripts are read again."""

_MAX_HEADER_RECORDS = 200


def open_transcript(path: Path) -> BufferedIOBase:
    """Open `path` for reading bytes, and decompress it if its name ends in `.zst`."""
    if path.suffix == ".zst":
        from compression import zstd

        return zstd.open(path)
    return path.open("rb")


def read_transcript(file: BufferedIOBase, transcript: Transcript) -> None:
    """Fill `transcript`, which names the client and has the default values, from `file`."""
    READERS[transcript.client](_iter_records(file), transcript)
    transcript.end_turn()


def read_directory(file: BufferedIOBase, client: str) -> str | None:
    """Return the working directory in `file`, of `client`, and read no further than its record."""
    transcript = Transcript(client, "")
    for record in _iter_records(file):
        READERS[client]([record], transcript)
        if transcript.directory or client != "claude-code":  # the others start with a header
            break
    return transcript.directory


def detect_client(file: BufferedIOBase) -> str | None:
    """Return the client that wrote `file`, or None if it is not a transcript."""
    for record in islice(_iter_records(file), _MAX_HEADER_RECORDS):
        match record:
            case {"content": _} if "sessionId" not in record:
                return None  # a memory, in one of the formats of `salience import`
            case {"type": "user" | "assistant", "message": {"role": str(), "content": _}}:
                return "claude-code"
            case {"type": "session_meta" | "event_msg", "payload": dict()}:
                return "codex"
            case {"sessionId": str(), "projectHash": str()}:
                return "gemini"
            case {"type": "session.start" | "user.message", "data": dict()}:
                return "copilot"
            case {"role": "user" | "assistant", "message": {"content": list()}}:
                return "cursor"
    return None


def _iter_records(file: BufferedIOBase) -> Iterator[Any]:
    """Yield the value on each line of `file`, or None for a line that is not valid JSON."""
    for index, line in enumerate(file):
        if index == 0 and line.strip() == b"{":  # Gemini's older format is one indented document
            line += file.read()
        record = None
        with suppress(ValueError, RecursionError):
            record = json.loads(line.removeprefix(BOM_UTF8).decode(errors="replace"))
        # The client may still be writing the last line.
        if record is not None or (line.endswith(b"\n") and line.strip()):
            yield record
