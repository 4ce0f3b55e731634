"""The plugin that connects OpenCode's events to `salience hook`."""

import json
import re
from pathlib import Path

from salience.agents.clients.launcher import Launcher, is_replaceable

_TEMPLATE_PATH = Path(__file__).with_name("opencode_plugin.js")
_LAUNCHER_LINE = re.compile(r"(?m)^const LAUNCHER = (\[.+\]);")
_HEADER = "// Written by `salience setup opencode`"


class OpenCodePluginEntry:
    """The `ConfigEntry` for the plugin, which is a whole file."""

    def add_to(self, text: str, launcher: Launcher) -> str:
        existing_launcher = _parse_launcher(text)
        if text and not existing_launcher:
            raise ValueError("the file was not written by `salience setup`")
        if existing_launcher and not is_replaceable(existing_launcher):
            launcher = existing_launcher
        line = f"const LAUNCHER = {json.dumps(list(launcher))};"
        return _LAUNCHER_LINE.sub(lambda _: line, _TEMPLATE_PATH.read_text(encoding="utf-8"))

    def remove_from(self, text: str) -> str:
        return "" if _parse_launcher(text) else text

    def find_programs(self, text: str) -> list[str | None]:
        return [next(iter(_parse_launcher(text)), None)]


def _parse_launcher(text: str) -> list[str]:
    """Return the launcher in `text`, or [] if `text` is not Salience's plugin."""
    match = _LAUNCHER_LINE.search(text)
    return json.loads(match[1]) if match and text.startswith(_HEADER) else []
