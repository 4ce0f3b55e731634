"""The entries that Salience adds to a client's config: an MCP server and hooks."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from salience.agents.clients import jsonc, toml
from salience.agents.clients.launcher import (
    Launcher,
    is_replaceable,
    parse_launcher,
    quote_launcher,
)

SERVER_NAME = "salience"

# A standalone call of the hook: variable assignments, a launcher and options, with no shell
# operator outside quotes.
_SHELL_WORD = r"""(?:[^\s'";&|<>]|'[^']*'|"[^"]*")++"""
_HOOK_CALL = re.compile(
    rf"(?P<variables>(?:\w+={_SHELL_WORD} +)*)"
    rf"(?P<launcher>(?:& )?{_SHELL_WORD}(?: +{_SHELL_WORD})*?)"
    rf"(?P<arguments> +hook(?: +{_SHELL_WORD})*)"
)
# A call of the hook anywhere in a command, which may be a user's own script.
_HOOK_REFERENCE = re.compile(r"""(?<![\w-])salience(\.exe)?['"]? +hook(?!\S)""", re.IGNORECASE)


class ConfigEntry(Protocol):
    """Edits the text of one config file. Each method raises ValueError if `text` is invalid."""

    def add_to(self, text: str, launcher: Launcher) -> str:
        """Return `text` with the entry added, or updated to `launcher` with user edits kept."""

    def remove_from(self, text: str) -> str:
        """Return `text` without the entry, or "" if the file was created only for the entry."""

    def find_programs(self, text: str) -> list[str | None]:
        """Return the program that each part of the entry in `text` runs.

        An item is "" if the part runs no identifiable program, and None if the part is missing.
        """


@dataclass(frozen=True)
class ServerEntry:
    """The `ConfigEntry` for an MCP server in a JSON file."""

    section: str = "mcpServers"
    type: str | None = None
    workspace_variable: str | None = None
    """The client's variable for the open project, if it starts servers in another directory."""
    command_as_list: bool = False
    """Whether `command` is a list that includes the arguments."""

    def add_to(self, text: str, launcher: Launcher) -> str:
        server = self._get_server(text)
        fields = self._build_fields(server, launcher)
        if not server:
            return jsonc.set_value(text, (self.section, SERVER_NAME), fields)
        for key, value in fields.items():
            text = jsonc.set_value(text, (self.section, SERVER_NAME, key), value)
        return text

    def remove_from(self, text: str) -> str:
        if not _get_mcp_argv(self._get_server(text)):
            return text
        return jsonc.delete_value(text, (self.section, SERVER_NAME))

    def find_programs(self, text: str) -> list[str | None]:
        argv = _get_mcp_argv(self._get_server(text))
        return [argv[0] if argv else None]

    def _parse_config(self, text: str) -> dict[str, Any]:
        return jsonc.parse_object(text)

    def _get_server(self, text: str) -> dict[str, Any]:
        servers = _get_container(self._parse_config(text), self.section, dict)
        return _get_container(servers, SERVER_NAME, dict)

    def _build_fields(self, server: Mapping[str, Any], launcher: Launcher) -> dict[str, Any]:
        """Return the fields to set, keeping the options and any wrapper of an existing `server`."""
        options: list[str] = []
        if argv := _get_mcp_argv(server):
            mcp_index = argv.index("mcp", 1)
            options = argv[mcp_index + 1 :]
            if not is_replaceable(argv[:mcp_index]):
                launcher = argv[:mcp_index]
        elif server:
            raise ValueError(f'the server named "{SERVER_NAME}" does not run `salience mcp`')
        has_directory = any(option.startswith("--directory") for option in options)
        if self.workspace_variable and not has_directory:
            options += ["--directory", self.workspace_variable]
        argv = [*launcher, "mcp", *options]
        fields = {"type": self.type} if self.type else {}
        if self.command_as_list:
            return {**fields, "command": argv}
        return {**fields, "command": argv[0], "args": argv[1:]}


@dataclass(frozen=True)
class TomlServerEntry(ServerEntry):
    """The `ConfigEntry` for an MCP server in Codex's TOML file."""

    section: str = "mcp_servers"
    forwarded_variables: tuple[str, ...] = ()
    """The environment variables to list in `env_vars`. The server receives no others."""

    def add_to(self, text: str, launcher: Launcher) -> str:
        server = self._get_server(text)
        existing = _get_container(server, "env_vars", list)
        missing = [name for name in self.forwarded_variables if name not in existing]
        fields = {**self._build_fields(server, launcher), "env_vars": existing + missing}
        return toml.update_table(text, self.section, SERVER_NAME, fields)

    def remove_from(self, text: str) -> str:
        if not _get_mcp_argv(self._get_server(text)):
            return text
        return toml.delete_table(text, self.section, SERVER_NAME)

    def _parse_config(self, text: str) -> dict[str, Any]:
        return tomllib.loads(text)


@dataclass(frozen=True)
class HooksEntry:
    """The `ConfigEntry` for calls of `salience hook` in a JSON file."""

    client: str
    events: Mapping[str, str | None]
    """Each event's name, mapped to its matcher, if it has one."""
    timeout: int
    """In the unit that the client uses."""
    grouped: bool = True
    """Whether an event lists groups of handlers, rather than the handlers themselves."""
    required_fields: Mapping[str, object] = field(default_factory=dict)
    """Top-level fields that the client requires in the file."""
    powershell: bool = True
    """Whether the client runs hooks with PowerShell on Windows."""
    timeout_key: str = "timeout"
    typed: bool = True
    """Whether a handler has `"type": "command"`."""

    def add_to(self, text: str, launcher: Launcher) -> str:
        for key, value in self.required_fields.items():
            if key not in jsonc.parse_object(text):
                text = jsonc.set_value(text, (key,), value)
        quoted_launcher = quote_launcher(launcher, powershell=self.powershell)
        for event in self.events:
            handlers = list(self._find_handlers(text, event))
            if not handlers:
                item_path = ("hooks", event, len(_get_event_items(text, event)))
                text = jsonc.set_value(text, item_path, self._build_item(event, quoted_launcher))
            for key_path, command in handlers:
                call = _HOOK_CALL.fullmatch(command)
                if call and is_replaceable(parse_launcher(call["launcher"])):
                    new_command = call["variables"] + quoted_launcher + call["arguments"]
                    text = jsonc.set_value(text, (*key_path, "command"), new_command)
        return text

    def remove_from(self, text: str) -> str:
        original = text
        for event in self.events:
            for key_path, command in reversed(list(self._find_handlers(text, event))):
                if _HOOK_CALL.fullmatch(command):
                    group = _get_event_items(text, event)[int(key_path[2])]
                    is_only_handler = self.grouped and len(group["hooks"]) == 1
                    text = jsonc.delete_value(text, key_path[:3] if is_only_handler else key_path)
        if text != original and jsonc.parse_object(text) == self.required_fields:
            for key in self.required_fields:
                text = jsonc.delete_value(text, (key,))
        return text

    def find_programs(self, text: str) -> list[str | None]:
        handlers = (next(self._find_handlers(text, event), None) for event in self.events)
        return [_get_hook_program(handler[1]) if handler else None for handler in handlers]

    def _build_item(self, event: str, quoted_launcher: str) -> dict[str, object]:
        command = f"{quoted_launcher} hook --client {self.client}"
        handler: dict[str, object] = {"type": "command"} if self.typed else {}
        handler |= {"command": command, self.timeout_key: self.timeout}
        if not self.grouped:
            return handler
        matcher = {"matcher": self.events[event]} if self.events[event] else {}
        return {**matcher, "hooks": [handler]}

    def _find_handlers(self, text: str, event: str) -> Iterator[tuple[jsonc.KeyPath, str]]:
        """Yield the key path and command of each handler of `event` that calls `salience hook`."""
        for item_index, item in enumerate(_get_event_items(text, event)):
            handlers: dict[jsonc.KeyPath, Any] = {(): item}
            if self.grouped and isinstance(item, dict):
                group = _get_container(item, "hooks", list)
                handlers = {("hooks", index): handler for index, handler in enumerate(group)}
            for key_path, handler in handlers.items():
                command = handler.get("command") if isinstance(handler, dict) else None
                if isinstance(command, str) and _HOOK_REFERENCE.search(command):
                    yield ("hooks", event, item_index, *key_path), command


def _get_container[T: (dict[str, Any], list[Any])](
    parent: Mapping[str, Any], key: str, container_type: type[T]
) -> T:
    """Return `parent[key]`, which must be a `container_type`, or an empty one if it is missing."""
    value = parent.get(key, container_type())
    if not isinstance(value, container_type):
        expected = "a list" if container_type is list else "an object"
        raise ValueError(f'"{key}" should be {expected}, not {type(value).__name__}')
    return value


def _get_mcp_argv(server: Mapping[str, Any]) -> list[str]:
    """Return the argument vector of `server` if it runs `salience mcp`, and [] otherwise."""
    command = server.get("command")
    argv: list[Any] = command if isinstance(command, list) else [command]
    argv = argv + _get_container(server, "args", list)
    return argv if all(isinstance(argument, str) for argument in argv) and "mcp" in argv[1:] else []


def _get_event_items(text: str, event: str) -> list[Any]:
    """Return the handlers, or groups of handlers, that `text` lists for `event`."""
    return _get_container(_get_container(jsonc.parse_object(text), "hooks", dict), event, list)


def _get_hook_program(command: str) -> str:
    """Return the program that `command` runs, or "" for a script that only a shell can resolve."""
    call = _HOOK_CALL.fullmatch(command)
    return parse_launcher(call["launcher"])[0] if call else ""
