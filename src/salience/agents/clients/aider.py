"""Aider supports neither MCP nor hooks, so its YAML config is edited to read AGENTS.md."""

import re
from typing import Any

import yaml

from salience.agents.clients.config_files import detect_line_ending
from salience.agents.clients.launcher import Launcher

# The "./" prefix marks the entry as Salience's, so removal keeps a user's own "AGENTS.md" entry.
_AGENTS_PATH = "./AGENTS.md"
_PATH_PATTERN = re.escape(_AGENTS_PATH)
_LINE_PATTERN = rf"[ \t]*(?:-|read:) +{_PATH_PATTERN}(?:[ \t]+#[^\r\n]*)?"
_FLOW_ITEM_PATTERN = rf", *{_PATH_PATTERN}(?=\s*[,\]])|(?<=\[){_PATH_PATTERN}(?:, *|(?=\]))"
_ENTRY = re.compile(
    rf"^{_LINE_PATTERN}\r?\n|(?:\r?\n|\A){_LINE_PATTERN}\Z|{_FLOW_ITEM_PATTERN}", re.MULTILINE
)


class AiderReadEntry:
    """The `ConfigEntry` for AGENTS.md in the `read` list of `.aider.conf.yml`."""

    def add_to(self, text: str, launcher: Launcher) -> str:
        if self.find_programs(text) != [None]:
            return text
        config = _parse_config(text)
        expected = {**config, "read": [*config["read"], _AGENTS_PATH]}
        return _verify_edit(_insert_entry(text), expected)

    def remove_from(self, text: str) -> str:
        config = _parse_config(text)
        if _AGENTS_PATH not in config["read"]:
            return text
        remaining_paths = [path for path in config["read"] if path != _AGENTS_PATH]
        return _verify_edit(_ENTRY.sub("", text), {**config, "read": remaining_paths})

    def find_programs(self, text: str) -> list[str | None]:
        paths = _parse_config(text)["read"]
        return ["" if _AGENTS_PATH in paths or "AGENTS.md" in paths else None]


def _parse_config(text: str) -> dict[str, Any]:
    """Parse the YAML in `text`, with `read` normalized to a list."""
    try:
        config = yaml.safe_load(text) or {}
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        location = f" at line {mark.line + 1}" if mark else ""
        raise ValueError(f"invalid YAML{location}") from error
    if not isinstance(config, dict):
        raise ValueError(
            f"the top-level value is not a YAML mapping: it is a {type(config).__name__}"
        )
    paths = config.get("read") or []
    return {**config, "read": paths if isinstance(paths, list) else [paths]}


def _insert_entry(text: str) -> str:
    """Append the path to `read`, in the YAML style that `text` already uses for it."""
    newline = detect_line_ending(text)
    root = yaml.compose(text, yaml.SafeLoader)
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    node = next((value for key, value in pairs if key.value == "read"), None)
    if node is None:
        line = f"read: {_AGENTS_PATH}"
        return text + (line + newline if not text or text.endswith("\n") else newline + line)

    start = node.start_mark.index
    end = node.end_mark.index
    if isinstance(node, yaml.ScalarNode):
        sequence = f"[{text[start:end]}, {_AGENTS_PATH}]" if start < end else f" [{_AGENTS_PATH}]"
        return text[:start] + sequence + text[end:]
    if not isinstance(node, yaml.SequenceNode) or not node.value:
        return text[: end - 1] + _AGENTS_PATH + text[end - 1 :]
    offset: int = node.value[-1].end_mark.index
    if node.flow_style:
        return f"{text[:offset]}, {_AGENTS_PATH}{text[offset:]}"
    offset += len(text[offset:].partition("\n")[0].rstrip("\r"))
    indent = " " * node.start_mark.column
    return f"{text[:offset]}{newline}{indent}- {_AGENTS_PATH}{text[offset:]}"


def _verify_edit(text: str, expected: dict[str, Any]) -> str:
    """Return `text` if it parses to `expected`, and raise ValueError otherwise."""
    if _parse_config(text) != expected:
        raise ValueError('"read" uses a YAML layout that cannot be edited safely')
    return text
