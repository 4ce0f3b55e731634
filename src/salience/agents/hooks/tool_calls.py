"""Extracting the files and the command output from any client's tool event."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from salience.agents.hooks.events import HookEvent, get_string

_READ_TOOLS = ("read", "read_file", "view")
_EDIT_TOOLS = ("edit", "multiedit", "notebookedit", "write", "write_file", "replace", "create")
_SHELL_TOOLS = ("bash", "powershell", "shell", "run_shell_command")
_PATH_FIELDS = ("file_path", "filePath", "notebook_path", "absolute_path", "target_file", "path")
_RESULT_FIELDS = ("error", "error_message", "tool_response", "tool_output", "tool_result")
_OUTPUT_FIELDS = ("stdout", "stderr", "output", "llmContent", "text_result_for_llm")
_PATCH_HEADERS = ("*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: ")

_READ_PROGRAMS = ("cat", "head", "tail", "sed", "nl", "less", "bat", "Get-Content")
# An error message in the output of these programs is quoted from a file.
_QUOTING_PROGRAMS = (*_READ_PROGRAMS, "cd", "echo", "grep", "rg", "ls", "find", "salience")
_QUOTING_GIT_COMMANDS = (["git", "diff"], ["git", "show"], ["git", "log"], ["git", "grep"])
_MAX_COMMAND_CHARS = 2000
_MAX_READ_FILES = 10


class ToolCall(NamedTuple):
    """The absolute paths that a tool read and edited, and output that may contain an error."""

    read_paths: tuple[Path, ...] = ()
    edited_paths: tuple[Path, ...] = ()
    output: str = ""


def parse_tool_call(event: HookEvent) -> ToolCall:
    """Return what the tool of `event` did. A tool that is not recognized did nothing."""
    fields = event.fields
    name = get_string(fields, "tool_name").lower()
    arguments = _decode_json(fields.get("tool_input"))
    command = get_string(arguments, "command", "cmd", "patchText")
    directory = event.directory / get_string(fields, "cwd") / get_string(arguments, "workdir")
    has_failed = event.kind == "failure"
    if name in _SHELL_TOOLS and not fields.get("is_interrupt"):
        commands = _split_commands(command[:_MAX_COMMAND_CHARS])
        is_quoting = not has_failed and all(map(_is_quoting_command, commands))
        read_paths = tuple(_find_read_paths(commands, directory))[:_MAX_READ_FILES]
        return ToolCall(read_paths, output="" if is_quoting else _get_output(fields))
    if has_failed:
        return ToolCall()
    if name == "apply_patch":
        headers = (line for line in command.splitlines() if line.startswith(_PATCH_HEADERS))
        return ToolCall(edited_paths=tuple(directory / line.split(": ", 1)[1] for line in headers))
    path = get_string(arguments, *_PATH_FIELDS)
    paths = (directory / path,) if path else ()
    return ToolCall(paths if name in _READ_TOOLS else (), paths if name in _EDIT_TOOLS else ())


def _decode_json(value: object) -> object:
    """Return the object that `value` encodes. Cursor and Copilot send some fields as JSON text."""
    if isinstance(value, str) and value.startswith('{"'):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _get_output(fields: dict[str, object]) -> str:
    result = _decode_json(next(filter(None, map(fields.get, _RESULT_FIELDS)), ""))
    if isinstance(result, str):
        return result
    return "\n".join(get_string(result, name) for name in _OUTPUT_FIELDS)


def _split_commands(command_line: str) -> list[list[str]]:
    """Return the words of each simple command. `shlex` would reject a truncated `command_line`."""
    commands: list[list[str]] = [[]]
    for word in re.findall(r""""[^"]*"|'[^']*'|[;|&\n]|[^\s;|&]+""", command_line):
        if word in ";|&\n":
            commands.append([])
        else:
            commands[-1].append(word.strip("'\""))
    return list(filter(None, commands))


def _is_quoting_command(words: list[str]) -> bool:
    return words[0] in _QUOTING_PROGRAMS or words[:2] in _QUOTING_GIT_COMMANDS


def _find_read_paths(commands: list[list[str]], directory: Path) -> Iterator[Path]:
    """Yield the files that `commands` print. Codex has no other tool for reading."""
    for program, *arguments in commands:
        if program == "cd" and arguments:
            directory /= arguments[0]
        elif program in _READ_PROGRAMS:
            yield from filter(os.path.isfile, (directory / argument for argument in arguments))
