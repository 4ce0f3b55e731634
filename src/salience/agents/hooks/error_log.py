"""The hook's state directory, and the log of its failures."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from salience.utils.user_directories import get_user_directory

_MAX_LOG_BYTES = 64 << 10
_MAX_MESSAGE_CHARS = 500


class Failure(NamedTuple):
    """One failed run of the hook."""

    logged_at: datetime
    client: str | None
    message: str


def get_state_directory() -> Path:
    """Return the directory for files that persist between runs. It may not exist yet."""
    return get_user_directory("state")


def get_log_path() -> Path:
    """Return the path of the failure log."""
    return get_state_directory() / "hook.log"


def ensure_private_file(path: Path) -> Path:
    """Create `path` with owner-only permissions if it does not exist, and return it."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
    return path


def log_failure(client: str | None, message: str) -> None:
    """Append `client` and the redacted `message` to the log. A full log is truncated first."""
    from salience.utils.redaction import redact_text

    path = ensure_private_file(get_log_path())
    message = redact_text(message)[0][:_MAX_MESSAGE_CHARS]
    line = json.dumps({"at": datetime.now(UTC).isoformat(), "client": client, "message": message})
    mode = "w" if path.stat().st_size > _MAX_LOG_BYTES else "a"
    with path.open(mode, encoding="utf-8") as log:
        log.write(line + "\n")


def read_failures(since: datetime) -> list[Failure]:
    """Return the failures logged at or after `since`, oldest first."""
    path = get_log_path()
    if not path.exists():
        return []
    failures = []
    for line in path.read_bytes().splitlines():
        try:
            entry = json.loads(line)
            logged_at = datetime.fromisoformat(entry["at"])
            if logged_at >= since:
                failures.append(Failure(logged_at, entry["client"], entry["message"]))
        except ValueError, LookupError, TypeError:
            continue  # a crash truncated this line
    return failures
