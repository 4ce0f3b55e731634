"""Escaping stored text, so that it cannot control a terminal or forge markup."""

import json
import re

# Control characters other than tab and newline, and those that reorder or hide text.
_CONTROL_CHARACTERS = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\U000e0000-\U000e001f]"


def escape_control_characters(text: str) -> str:
    """Return `text` with its control characters escaped, as in `\\x1b`."""
    if text.isprintable():
        return text
    return re.sub(
        _CONTROL_CHARACTERS, lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n")
    )


def to_single_line(text: str) -> str:
    """Return `text` with whitespace collapsed and control characters escaped."""
    return escape_control_characters(" ".join(text.split()))


def escape_for_prompt(text: str) -> str:
    """Return `text` as one line that cannot close an enclosing tag or open a comment."""
    return to_single_line(text).replace("</", "<\\/").replace("<!--", "<\\!--")


def dump_json(data: object, indent: int | None = None) -> str:
    """Return `data` as JSON with non-ASCII text intact and control characters escaped."""
    text = json.dumps(data, ensure_ascii=False, indent=indent)
    if text.isascii() and "\x7f" not in text:
        return text
    return re.sub(
        f"{_CONTROL_CHARACTERS}|[\u2028\u2029]", lambda match: json.dumps(match[0])[1:-1], text
    )
