"""Redact JSON-like data, in which keys and neighbouring items are the labels."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from salience.utils.redaction.labels import MAX_LABEL_CHARS, Label, classify_label, is_public_name
from salience.utils.redaction.policy import Link, is_secret
from salience.utils.redaction.spans import format_marker
from salience.utils.redaction.text import redact_text

_NAME_FIELDS = ("name", "key", "header", "parameterkey", "field")
_VALUE_FIELDS = ("value", "values", "default", "parametervalue")


class DataRedactor:
    """Copies values without their secrets, and collects their `kinds`.

    With `parse_json`, a string that contains a JSON document is redacted as that document.
    """

    def __init__(self, *, parse_json: bool) -> None:
        self.kinds: dict[str, None] = {}
        self._parse_json = parse_json

    def redact_value(
        self, value: Any, label: Label | None = None, link: Link = Link.LITERAL
    ) -> Any:
        """Return `value` without secrets. `link` connects it to `label`, if it has one."""
        if isinstance(value, Mapping):
            return self._redact_mapping(value, label)
        if isinstance(value, list | tuple):
            return self._redact_sequence(value, label, link)
        redacted = self._redact_string(value) if isinstance(value, str) else value
        is_scalar = isinstance(value, str) or (type(value) is int and label is Label.PASSWORD)
        if label and is_scalar and is_secret(label, link, str(redacted)):
            self.kinds[label.kind] = None
            return format_marker(label.kind)
        return redacted

    def _redact_mapping(self, mapping: Mapping[Any, Any], parent: Label | None) -> dict[Any, Any]:
        names = (item for key, item in mapping.items() if str(key).lower() in _NAME_FIELDS)
        pair_label = next(filter(None, map(_classify_name, names)), None)
        # "secrets" and "auth" also group ordinary settings, so their children need more evidence.
        parent_link = Link.LITERAL if parent is Label.PASSWORD else Link.STATED
        pairs = []
        for key, item in mapping.items():
            label = pair_label if str(key).lower() in _VALUE_FIELDS else _classify_name(key)
            if label is None and parent and not is_public_name(str(key)):
                redacted = self.redact_value(item, parent, parent_link)
            else:
                redacted = self.redact_value(item, label)
            pairs.append((self.redact_value(key), redacted))
        return _build_mapping(pairs)

    def _redact_sequence(self, items: Sequence[Any], label: Label | None, link: Link) -> list[Any]:
        redacted = []
        previous_label = None  # as in ["X-Api-Key", "x"] and ["--password", "x"]
        for item in items:
            if previous_label and not label:
                redacted.append(self.redact_value(item, previous_label, Link.STATED))
            else:
                redacted.append(self.redact_value(item, label, link))
            previous_label = _classify_name(redacted[-1])
        return redacted

    def _redact_string(self, text: str) -> str:
        if self._parse_json and text.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                # Documents nested in this one are treated as text, which keeps the work linear.
                nested = DataRedactor(parse_json=False)
                document = nested.redact_value(json.loads(text, object_pairs_hook=_build_mapping))
                self.kinds |= nested.kinds
                return json.dumps(document, ensure_ascii=text.isascii()) if nested.kinds else text
        text, kinds = redact_text(text)
        self.kinds.update(dict.fromkeys(kinds))
        return text


def _classify_name(name: object) -> Label | None:
    is_name = isinstance(name, str) and len(name) <= MAX_LABEL_CHARS and "[REDACTED" not in name
    return classify_label(name) if is_name else None


def _build_mapping(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Return `pairs` as a dict. A repeated key gets a suffix, so that no value is dropped."""
    mapping: dict[Any, Any] = {}
    for key, value in pairs:
        mapping[f"{key} {len(mapping) + 1}" if key in mapping else key] = value
    return mapping
