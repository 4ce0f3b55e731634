"""Replace secrets with `[REDACTED:kind]` before they are written or embedded.

`tokens` and `positions` find the secrets that have a known syntax. Any other is found through its
label: `assignments`, `tables` and `data` pair labels with values, and `policy` decides from what
the label means (`labels`), what the value looks like (`values`) and its entropy (`entropy`).

The work is linear in the input: a pattern has a bounded width, or is applied to a bounded window,
or is one repeated character class. Hooks import this package, so all but `prefilter` is imported on
first use.
"""

from typing import Any

from salience.utils.redaction.text import redact_text

__all__ = ["redact_data", "redact_text"]


def redact_data(value: Any) -> tuple[Any, tuple[str, ...]]:
    """Return a copy of the JSON-like `value` with its secrets replaced, and the kinds found.

    A string that contains a JSON object or array, such as a call's arguments, stays valid JSON.
    """
    from salience.utils.redaction.data import DataRedactor

    redactor = DataRedactor(parse_json=True)
    return redactor.redact_value(value), tuple(redactor.kinds)
