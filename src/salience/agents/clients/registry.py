"""The catalogue of coding clients: each one's config files, and Salience's entries in them."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from salience.agents.clients.aider import AiderReadEntry
from salience.agents.clients.config_entries import (
    ConfigEntry,
    HooksEntry,
    ServerEntry,
    TomlServerEntry,
)
from salience.agents.clients.opencode import OpenCodePluginEntry


@dataclass(frozen=True, kw_only=True)
class ConfigFile:
    """One of a client's config files, and Salience's entries in it."""

    get_user_path: Callable[[], Path]
    """Returns the path of the user-level file, which depends on the environment and platform."""
    project_path: str | None
    """The shared file, relative to the repository root, or None if the client reads none."""
    entries: tuple[ConfigEntry, ...] = ()
    optional_entries: tuple[ConfigEntry, ...] = ()
    """Entries that Salience 0.1 did not write. The client works without them."""
    alternate_suffix: str | None = None
    """Another suffix under which the client reads the same file."""


@dataclass(frozen=True, kw_only=True)
class Client:
    """A program that Salience can be connected to."""

    title: str
    files: tuple[ConfigFile, ...]
    has_capture: bool = False
    """Whether its hooks report prompts and replies."""
    note: str = ""
    """A remaining manual step or a limitation, shown after every setup."""
    project_note: str = ""
    """The same, shown only after setup with `--project`."""

    @property
    def has_project_settings(self) -> bool:
        """Whether the client reads its config from a repository."""
        return all(file.project_path for file in self.files)


def get_app_config_directory() -> Path:
    """Return the directory in which desktop applications store their config on this platform."""
    directories = {
        "darwin": Path.home() / "Library/Application Support",
        "win32": _get_directory("APPDATA", "AppData/Roaming"),
    }
    return directories.get(sys.platform, _get_directory("XDG_CONFIG_HOME", ".config"))


def _get_claude_desktop_directory() -> Path:
    """Return its config directory. The MSIX package on Windows has a private copy of APPDATA."""
    packages = _get_directory("LOCALAPPDATA", "AppData/Local") / "Packages"
    packaged_directories = packages.glob("Claude_*/LocalCache/Roaming")
    return next(packaged_directories, get_app_config_directory()) / "Claude"


def _get_directory(variable: str, default: str = "") -> Path:
    """Return the value of the environment `variable`, or `default` under the home directory."""
    return Path(os.environ.get(variable) or Path.home() / default).expanduser().absolute()


# Codex passes a server only the environment variables that its config lists. Without these, the
# server would open a different store from the one that the command line opens.
_FORWARDED_VARIABLES = (
    *("SALIENCE_STORE", "SALIENCE_PASSPHRASE", "SALIENCE_KEY_FILE", "SALIENCE_NAMESPACE"),
    *("SALIENCE_AGENT", "SALIENCE_EMBEDDER", "SALIENCE_EMBEDDING_KEY"),
    *("SALIENCE_TOKEN", "SSL_CERT_FILE"),
    *("PGPASSWORD", "PGPASSFILE", "PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGUSER"),
    *("PGSERVICE", "PGSERVICEFILE", "PGOPTIONS", "PGCHANNELBINDING"),
    *("PGSSLMODE", "PGSSLCERT", "PGSSLKEY", "PGSSLROOTCERT"),
    *("XDG_DATA_HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME", "LOCALAPPDATA"),
    *("DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"),  # the keychain on Linux
    *("HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_ENDPOINT"),  # the embedding model
)
# The matcher omits "resume", because a resumed session already contains the injected context.
_HOOK_EVENTS = {"SessionStart": "startup|clear|compact", "UserPromptSubmit": None}
_HOOK_TIMEOUT_SECS = 10
_CODEX_END_TIMEOUT_SECS = 3  # the maximum for SessionEnd

_CLAUDE_CODE_HOOKS = HooksEntry("claude-code", _HOOK_EVENTS, _HOOK_TIMEOUT_SECS, powershell=False)
_CODEX_HOOKS = HooksEntry("codex", _HOOK_EVENTS, _HOOK_TIMEOUT_SECS)
_GEMINI_HOOKS = HooksEntry(
    "gemini", {"SessionStart": None, "BeforeAgent": None}, _HOOK_TIMEOUT_SECS * 1000
)
_CURSOR_HOOKS = HooksEntry(
    "cursor",
    {"sessionStart": None},
    _HOOK_TIMEOUT_SECS,
    grouped=False,
    required_fields={"version": 1},
    typed=False,
)
# Copilot sends `hook_event_name` only for an event that is configured in PascalCase.
_COPILOT_HOOKS = HooksEntry(
    "copilot",
    dict.fromkeys(("SessionStart", "UserPromptSubmit", "PostToolUse", "SubagentStart", "Stop")),
    _HOOK_TIMEOUT_SECS,
    grouped=False,
    required_fields={"version": 1},
    timeout_key="timeoutSec",
)
# No hook runs before a tool, where a failure would block it.
_CLAUDE_CODE_OPTIONAL_EVENTS = {
    "PostToolUse": "Read|Edit|MultiEdit|NotebookEdit|Write|Bash|PowerShell",
    "PostToolUseFailure": "Bash|PowerShell",
    **dict.fromkeys(("SubagentStart", "Stop", "PostCompact", "SessionEnd")),
}
_CODEX_OPTIONAL_EVENTS = {"PostToolUse": "Bash|apply_patch", "SubagentStart": None, "Stop": None}
_GEMINI_OPTIONAL_EVENTS = {
    "AfterTool": "read_file|write_file|replace|run_shell_command",
    **dict.fromkeys(("AfterAgent", "SessionEnd")),
}
_CURSOR_OPTIONAL_EVENTS = dict.fromkeys(
    ("beforeSubmitPrompt", "postToolUse", "postToolUseFailure", "afterAgentResponse", "sessionEnd")
)

CLIENTS: Mapping[str, Client] = {
    "claude-code": Client(
        title="Claude Code",
        has_capture=True,
        files=(
            ConfigFile(
                get_user_path=lambda: _get_directory("CLAUDE_CONFIG_DIR") / ".claude.json",
                project_path=".mcp.json",
                entries=(ServerEntry(type="stdio"),),
            ),
            ConfigFile(
                get_user_path=lambda: (
                    _get_directory("CLAUDE_CONFIG_DIR", ".claude") / "settings.json"
                ),
                project_path=".claude/settings.json",
                entries=(_CLAUDE_CODE_HOOKS,),
                optional_entries=(
                    replace(_CLAUDE_CODE_HOOKS, events=_CLAUDE_CODE_OPTIONAL_EVENTS),
                ),
            ),
        ),
        project_note="Claude Code asks each person to approve the project's server.",
    ),
    "codex": Client(
        title="Codex",
        has_capture=True,
        files=(
            ConfigFile(
                get_user_path=lambda: _get_directory("CODEX_HOME", ".codex") / "config.toml",
                project_path=".codex/config.toml",
                entries=(TomlServerEntry(forwarded_variables=_FORWARDED_VARIABLES),),
            ),
            ConfigFile(
                get_user_path=lambda: _get_directory("CODEX_HOME", ".codex") / "hooks.json",
                project_path=".codex/hooks.json",
                entries=(_CODEX_HOOKS,),
                optional_entries=(
                    replace(_CODEX_HOOKS, events=_CODEX_OPTIONAL_EVENTS),
                    HooksEntry("codex", {"SessionEnd": None}, _CODEX_END_TIMEOUT_SECS),
                ),
            ),
        ),
        note="Codex runs a new or changed hook only after you trust it: type /hooks there.",
        project_note="Codex reads these files in trusted projects only.",
    ),
    "cursor": Client(
        title="Cursor",
        has_capture=True,
        files=(
            ConfigFile(
                get_user_path=lambda: Path.home() / ".cursor/mcp.json",
                project_path=".cursor/mcp.json",
                entries=(ServerEntry(type="stdio", workspace_variable="${workspaceFolder}"),),
            ),
            ConfigFile(
                get_user_path=lambda: Path.home() / ".cursor/hooks.json",
                project_path=".cursor/hooks.json",
                entries=(_CURSOR_HOOKS,),
                optional_entries=(replace(_CURSOR_HOOKS, events=_CURSOR_OPTIONAL_EVENTS),),
            ),
        ),
    ),
    "copilot": Client(
        title="Copilot",
        has_capture=True,
        files=(
            ConfigFile(
                get_user_path=lambda: (
                    _get_directory("COPILOT_HOME", ".copilot") / "mcp-config.json"
                ),
                project_path=".mcp.json",
                entries=(ServerEntry(type="stdio"),),
            ),
            ConfigFile(
                get_user_path=lambda: (
                    _get_directory("COPILOT_HOME", ".copilot") / "hooks/salience.json"
                ),
                project_path=".github/hooks/salience.json",
                entries=(_COPILOT_HOOKS,),
            ),
        ),
    ),
    "vscode": Client(
        title="VS Code",
        files=(
            ConfigFile(
                get_user_path=lambda: get_app_config_directory() / "Code/User/mcp.json",
                project_path=".vscode/mcp.json",
                entries=(
                    ServerEntry("servers", type="stdio", workspace_variable="${workspaceFolder}"),
                ),
            ),
        ),
        note="VS Code starts the server only in a window that has a folder open. This file is for "
        "its deprecated Local agent: `salience setup copilot` sets up the current one, with hooks.",
    ),
    "gemini": Client(
        title="Gemini CLI",
        has_capture=True,
        files=(
            ConfigFile(
                get_user_path=lambda: _get_directory("GEMINI_CLI_HOME") / ".gemini/settings.json",
                project_path=".gemini/settings.json",
                entries=(ServerEntry(), _GEMINI_HOOKS),
                optional_entries=(replace(_GEMINI_HOOKS, events=_GEMINI_OPTIONAL_EVENTS),),
            ),
        ),
        project_note="Gemini CLI reads this file in trusted folders only.",
    ),
    "opencode": Client(
        title="OpenCode",
        has_capture=True,
        files=(
            ConfigFile(
                get_user_path=lambda: (
                    _get_directory("XDG_CONFIG_HOME", ".config") / "opencode/opencode.json"
                ),
                project_path="opencode.json",
                entries=(ServerEntry("mcp", type="local", command_as_list=True),),
                alternate_suffix=".jsonc",
            ),
            ConfigFile(
                get_user_path=lambda: (
                    _get_directory("XDG_CONFIG_HOME", ".config") / "opencode/plugins/salience.js"
                ),
                project_path=".opencode/plugins/salience.js",
                optional_entries=(OpenCodePluginEntry(),),
            ),
        ),
    ),
    "continue": Client(
        title="Continue",
        files=(
            ConfigFile(
                get_user_path=lambda: (
                    _get_directory("CONTINUE_GLOBAL_DIR", ".continue") / "mcpServers/salience.json"
                ),
                project_path=".continue/mcpServers/salience.json",
                entries=(ServerEntry(type="stdio"),),
            ),
        ),
        note="Continue offers MCP tools in agent mode only.",
    ),
    "claude-desktop": Client(
        title="Claude Desktop",
        files=(
            ConfigFile(
                get_user_path=lambda: (
                    _get_claude_desktop_directory() / "claude_desktop_config.json"
                ),
                project_path=None,
                entries=(ServerEntry(),),
            ),
        ),
        note="Claude Desktop has no current project, so it uses your personal store. For a "
        'repository\'s store, add "--directory" and its path to the server\'s "args".',
    ),
    "aider": Client(
        title="Aider",
        files=(
            ConfigFile(
                get_user_path=lambda: Path.home() / ".aider.conf.yml",
                project_path=".aider.conf.yml",
                entries=(AiderReadEntry(),),
            ),
        ),
        note="Aider has no MCP or hooks. It reads AGENTS.md, which `salience generate agents-md` "
        "keeps up to date: run that in each repository, and start Aider at its root.",
    ),
}
