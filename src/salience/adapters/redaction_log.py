"""The redaction warning that the adapters share."""

from collections.abc import Iterable

from salience.utils.log import log_warning


def log_redactions(secret_kinds: Iterable[str], source: str) -> None:
    """Log the `secret_kinds` redacted from `source`. A framework's API cannot return them."""
    kind_list = ", ".join(dict.fromkeys(secret_kinds))
    if kind_list:
        log_warning(f"Secrets were redacted from {source}: {kind_list}.")
