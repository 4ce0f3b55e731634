"""Redact a text."""

from salience.utils.redaction.prefilter import may_contain_secret


def redact_text(text: str) -> tuple[str, tuple[str, ...]]:
    """Return `text` with its secrets replaced, and the kinds found, each once.

    Redacting the result changes nothing.
    """
    if not may_contain_secret(text):
        return text, ()
    from salience.utils.redaction.scanner import replace_secrets

    return replace_secrets(text)
