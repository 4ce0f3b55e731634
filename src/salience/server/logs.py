"""The log handlers of the API server."""

import json
import logging
from datetime import UTC, datetime
from pathlib import Path

from salience.errors import InvalidInput
from salience.utils.atomic_write import OWNER_ONLY_MODE
from salience.utils.datetimes import to_iso


class JsonFormatter(logging.Formatter):
    """Formats a record as one line of JSON, including the mapping in its `fields` attribute."""

    def format(self, record: logging.LogRecord) -> str:
        data = {
            "time": to_iso(datetime.fromtimestamp(record.created, UTC)),
            "level": record.levelname,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            data["exception"] = self.formatException(record.exc_info)
        return json.dumps(data)


def configure_logging(*, access_log: bool, json_logs: bool, audit_path: Path | None) -> None:
    """Log to stderr, as JSON if `json_logs`, and each request if `access_log`.

    Audit records are appended to `audit_path`, unless it is None.
    """
    handler = logging.StreamHandler()
    if json_logs:
        handler.setFormatter(JsonFormatter())
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    logging.getLogger("salience.server").setLevel(logging.INFO if access_log else logging.WARNING)
    if audit_path is not None:
        audit_logger = logging.getLogger("salience.audit")
        audit_logger.addHandler(_open_audit_handler(audit_path))
        audit_logger.setLevel(logging.INFO)
        audit_logger.propagate = False


def _open_audit_handler(path: Path) -> logging.Handler:
    try:
        path.touch(OWNER_ONLY_MODE)
        handler = logging.FileHandler(path, encoding="utf-8")
    except OSError as error:
        raise InvalidInput(f"Cannot write the audit log {path}: {error.strerror}.") from None
    handler.setFormatter(JsonFormatter())
    return handler
