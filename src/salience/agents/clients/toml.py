"""Update or delete one table in a TOML file, leaving the rest of the text unchanged.

tomlkit edits values well, but adding or deleting a table moves the adjacent comments, and can
move the keys that follow a dotted key into the new table. So whole tables are spliced as text
where the layout allows, and a result is accepted only if `tomllib` parses it to the expected data.
"""

import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import tomlkit

from salience.agents.clients.config_files import detect_line_ending


def update_table(text: str, section: str, name: str, fields: Mapping[str, Any]) -> str:
    """Return `text` with `fields` set in the table `name` of `section`. Other fields are kept."""
    expected = tomllib.loads(text)
    current_fields = dict(expected.get(section, {}).get(name, {}))
    expected.setdefault(section, {})[name] = {**current_fields, **fields}
    newline = detect_line_ending(text)

    def generate_candidates() -> Iterator[str]:
        yield text
        table = f"[{section}.{name}]\n{tomlkit.dumps(fields)}"
        if text:
            table = f"\n{table}" if text.endswith("\n") else f"\n\n{table.rstrip()}"
        yield text + table.replace("\n", newline)

        document: Any = tomlkit.parse(text)
        changed = {key: value for key, value in fields.items() if current_fields.get(key) != value}
        if name in document[section]:
            document[section][name].update(changed)
        else:
            document[section][name] = changed
        edited = tomlkit.dumps(document)
        yield re.sub(r"\r?\n", "\r\n", edited) if newline == "\r\n" else edited

    return _select_candidate(generate_candidates(), expected, section)


def delete_table(text: str, section: str, name: str) -> str:
    """Return `text` without the table `name` of `section`, which must exist, or its sub-tables."""
    expected = tomllib.loads(text)
    del expected[section][name]

    def generate_candidates() -> Iterator[str]:
        # Match from the header to the last value. Later comments belong to the next table.
        header_pattern = rf"""[ \t]*\[{section}\.["']?{name}["']?[.\]][^\r\n]*"""
        body_pattern = r"(?:(?:\s*#[^\r\n]*)*+\s*+[^\[#][^\r\n]*)*"
        edited = re.sub(rf"(?:\A|(?:\r?\n){{1,2}}){header_pattern}{body_pattern}", "", text)
        yield edited.lstrip("\r\n") if re.match(header_pattern, text) else edited

        document: Any = tomlkit.parse(text)
        del document[section][name]
        yield tomlkit.dumps(document)

    return _select_candidate(generate_candidates(), expected, section)


def _select_candidate(candidates: Iterator[str], expected: dict[str, Any], section: str) -> str:
    """Return the first candidate that parses to `expected`. An empty `section` is optional."""
    for candidate in candidates:
        with suppress(tomllib.TOMLDecodeError):
            if {section: {}} | tomllib.loads(candidate) == expected:
                return candidate
    raise ValueError(f'"{section}" uses a TOML layout that cannot be edited safely')
