"""`salience setup`, on real files in a temporary home and repository."""

import json
import os
import shutil
import stat
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from salience.agents.clients.config_files import Change, apply_changes
from salience.agents.clients.launcher import parse_launcher, quote_launcher
from salience.agents.clients.registry import CLIENTS, get_app_config_directory
from salience.agents.clients.setup import check_clients, set_up_client
from salience.agents.hooks.events import parse_event
from salience.cli.setup import configure_client
from salience.errors import InvalidInput, RepositoryError

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX scripts and modes")

DIRECTORY_VARIABLES = [
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "COPILOT_HOME",
    "LOCALAPPDATA",
    "GEMINI_CLI_HOME",
    "CONTINUE_GLOBAL_DIR",
    "APPDATA",
]
PROJECT_CLIENTS = [name for name, client in CLIENTS.items() if client.has_project_settings]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    for name in [*DIRECTORY_VARIABLES, *(name for name in os.environ if name.startswith("XDG_"))]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home)
    files = [file for client in CLIENTS.values() for file in client.files]
    assert all(file.get_user_path().is_relative_to(home) for file in files)
    return home


@pytest.fixture(autouse=True)
def script(tmp_path, monkeypatch):
    """A fake `salience` script that prints its arguments, at a path that needs shell quoting."""
    script = write_file(tmp_path / "Zoë's tools & more/salience", '#!/bin/sh\necho "$@"\n')
    script.chmod(0o755)
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(script.parent))
    return script


@pytest.fixture
def repo(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path / "repo"], check=True)
    return tmp_path / "repo"


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str) else json.dumps(content, indent=2) + "\n"
    path.write_bytes(text.encode())
    return path


def read_json(path):
    return json.loads(path.read_bytes())


def read_directory_bytes(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def list_hook_events(client):
    file = CLIENTS[client].files[-1]
    return [*file.entries[-1].events, *file.optional_entries[0].events]


def get_status(client, scope="user", directory=None):
    statuses = check_clients(directory)
    return next(status for status in statuses if (status.client, status.scope) == (client, scope))


@pytest.mark.parametrize("client", CLIENTS)
def test_user_setup_is_idempotent_and_reversible(client, home):
    assert get_status(client).state == "absent"
    assert {change.action for change in set_up_client(client).changes} == {"create"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in read_directory_bytes(home)} == {0o600}
    assert get_status(client).state == "ready"
    assert {change.action for change in set_up_client(client).changes} == {"keep"}
    set_up_client(client, remove=True)
    assert read_directory_bytes(home) == {}


@pytest.mark.parametrize("client", PROJECT_CLIENTS)
def test_project_setup_writes_portable_files_at_repository_root(client, home, repo, tmp_path):
    (repo / "src").mkdir()
    before = read_directory_bytes(repo)
    changes = set_up_client(client, project=repo / "src").changes
    assert [change.path for change in changes] == [
        repo / file.project_path for file in CLIENTS[client].files
    ]
    assert not any(tmp_path.name in change.path.read_text() for change in changes)
    assert read_directory_bytes(home) == {}
    set_up_client(client, project=repo, remove=True)
    assert read_directory_bytes(repo) == before


def test_setup_rejects_unsupported_scope_directory_and_client(home, repo):
    with pytest.raises(InvalidInput, match="Claude Desktop has no project settings"):
        set_up_client("claude-desktop", project=repo)
    with pytest.raises(RepositoryError, match="git repository"):
        set_up_client("cursor", project=home)
    with pytest.raises(InvalidInput, match="Choose from claude-code"):
        set_up_client("emacs")


@pytest.mark.parametrize(
    ("client", "file", "events", "timeout"),
    [
        ("claude-code", ".claude/settings.json", ["SessionStart", "UserPromptSubmit"], 10),
        ("codex", ".codex/hooks.json", ["SessionStart", "UserPromptSubmit"], 10),
        ("gemini", ".gemini/settings.json", ["SessionStart", "BeforeAgent"], 10_000),
        ("cursor", ".cursor/hooks.json", ["sessionStart"], 10),
        ("copilot", ".copilot/hooks/salience.json", ["SessionStart", "UserPromptSubmit"], 10),
    ],
)
def test_hook_commands_run_with_empty_path(client, file, events, timeout, home):
    set_up_client(client)
    hooks = read_json(home / file)["hooks"]
    assert list(hooks)[: len(events)] == events
    payloads = (json.dumps({"hook_event_name": name}).encode() for name in hooks)
    assert {"start", "prompt", "tool", "reply"} <= {parse_event(data).kind for data in payloads}
    for name, [item] in hooks.items():
        [handler] = item.get("hooks", [item])
        output = subprocess.check_output(handler["command"], shell=True, env={"PATH": ""})
        assert output.decode() == f"hook --client {client}\n"
        expected_timeout = 3 if (client, name) == ("codex", "SessionEnd") else timeout
        assert handler["timeoutSec" if client == "copilot" else "timeout"] == expected_timeout
    assert "compact" in hooks[events[0]][0].get("matcher", "compact")


def test_server_entries_match_each_client_schema(home, script, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    for client in CLIENTS:
        set_up_client(client)
    base_server = {"command": str(script), "args": ["mcp"]}
    stdio = {"type": "stdio", **base_server}
    editor = {**stdio, "args": ["mcp", "--directory", "${workspaceFolder}"]}
    local = {"type": "local", "command": [str(script), "mcp"]}
    for file, section, server in [
        (".claude.json", "mcpServers", stdio),
        (".copilot/mcp-config.json", "mcpServers", stdio),
        (".cursor/mcp.json", "mcpServers", editor),
        (".config/Code/User/mcp.json", "servers", editor),
        (".gemini/settings.json", "mcpServers", base_server),
        (".config/opencode/opencode.json", "mcp", local),
        (".continue/mcpServers/salience.json", "mcpServers", stdio),
        (".config/Claude/claude_desktop_config.json", "mcpServers", base_server),
    ]:
        assert read_json(home / file)[section] == {"salience": server}
    codex = tomllib.loads((home / ".codex/config.toml").read_text())["mcp_servers"]["salience"]
    assert {"SALIENCE_STORE", "SALIENCE_PASSPHRASE", "XDG_DATA_HOME"} < set(codex.pop("env_vars"))
    assert codex == base_server
    assert read_json(home / ".cursor/hooks.json")["version"] == 1
    assert yaml.safe_load((home / ".aider.conf.yml").read_text()) == {"read": "./AGENTS.md"}


def test_launcher_falls_back_to_environment_python(home, script, monkeypatch):
    script.unlink()
    python = script.with_name("python")
    python.symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(python))
    set_up_client("claude-code")
    server = read_json(home / ".claude.json")["mcpServers"]["salience"]
    assert (server["command"], server["args"]) == (str(python), ["-P", "-m", "salience", "mcp"])
    assert get_status("claude-code").state == "ready"
    set_up_client("claude-code", remove=True)
    assert read_directory_bytes(home) == {}


@pytest.mark.parametrize(
    ("variable", "client", "expected"),
    [
        ("CLAUDE_CONFIG_DIR", "claude-code", [".claude.json", "settings.json"]),
        ("CODEX_HOME", "codex", ["config.toml", "hooks.json"]),
        ("XDG_CONFIG_HOME", "opencode", ["opencode/opencode.json", "opencode/plugins/salience.js"]),
        ("COPILOT_HOME", "copilot", ["mcp-config.json", "hooks/salience.json"]),
        ("GEMINI_CLI_HOME", "gemini", [".gemini/settings.json"]),
        ("CONTINUE_GLOBAL_DIR", "continue", ["mcpServers/salience.json"]),
    ],
)
def test_setup_honors_config_directory_variables(variable, client, expected, home, monkeypatch):
    monkeypatch.setenv(variable, str(home / "moved"))
    set_up_client(client)
    assert set(read_directory_bytes(home)) == {home / "moved" / name for name in expected}


@pytest.mark.parametrize(
    ("platform", "directory"),
    [("darwin", "Library/Application Support"), ("win32", "AppData/Roaming"), ("linux", ".config")],
)
def test_app_config_directory_depends_on_platform(platform, directory, home, monkeypatch):
    monkeypatch.setattr(sys, "platform", platform)
    assert get_app_config_directory() == home / directory


def test_windows_launcher_is_quoted_for_each_shell(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    launcher = [r"C:\Users\Jo O'Neil\salience.exe"]
    assert quote_launcher(launcher, powershell=True) == "& 'C:/Users/Jo O''Neil/salience.exe'"
    for powershell in (True, False):
        line = quote_launcher(launcher, powershell=powershell)
        assert parse_launcher(line) == ["C:/Users/Jo O'Neil/salience.exe"]


JSON_FILES = [
    "{}",
    '{"theme":"dark"}',
    '{\n  "mcpServers": {},\n  "hooks": {"SessionStart": []}\n}\n',
    '\ufeff{\r\n\t"big": 1e+5, // why\r\n\t"url": "http://x/*y*/",\r\n}\r\n',
    '// mine\n{\n    "mcpServers": {\n        "db": {"command": "db"} // prod\n    }\n}',
    '{\n  "hooks": {\n    "SessionStart": [\n      {"hooks": [{"command": "mine"}]}\n    ]\n  }\n}',
]
TOML_FILES = [
    'model = "o9"',
    '\ufeffmodel = "o9"  # mine\r\n\r\n',
    '[mcp_servers.db]\ncommand = "db"\n\n# Profiles\n[profiles.fast]\nx = 1\n# the end\n',
    'mcp_servers.db.command = "db"\nmodel = "o9"\n',
    'mcp_servers = {db = {command = "db"}}\n',
    "[mcp_servers]\n",
]
YAML_FILES = [
    "# mine\nmodel: o9",
    "read: []  # not ./AGENTS.md\n",
    "read: [A.md, 'B.md']  # mine\nmodel: o9\n",
    "read:\r\n    - A.md  # mine\r\n\r\n# next\r\nmodel: o9\r\n",
    "read:\n- A.md",
]


@pytest.mark.parametrize(
    ("client", "file", "text"),
    [("gemini", ".gemini/settings.json", text) for text in JSON_FILES]
    + [("codex", ".codex/config.toml", text) for text in TOML_FILES]
    + [("aider", ".aider.conf.yml", text) for text in YAML_FILES],
)
def test_setup_only_inserts_and_removal_restores_original_bytes(client, file, text, home):
    path = write_file(home / file, text)
    set_up_client(client)
    edited = path.read_bytes().decode()
    remaining = iter(edited)
    assert all(character in remaining for character in text)
    assert edited.count("\r\n") == (edited.count("\n") if "\r\n" in text else 0)
    assert get_status(client).state == "ready"
    assert {change.action for change in set_up_client(client).changes} == {"keep"}
    set_up_client(client, remove=True)
    assert read_directory_bytes(home) == {path: text.encode()}


def test_setup_repairs_moved_launcher_and_keeps_user_edits(home, script):
    def build_configs(command, quoted):
        server = {"type": "stdio", "command": command, "args": ["mcp", "--store", "x"], "env": {}}
        handler = {"command": f"A='b c' {quoted} hook --client claude-code --store x", "timeout": 3}
        groups = [{"hooks": [{"command": "lint"}, handler]}]
        hooks = dict.fromkeys(list_hook_events("claude-code"), groups)
        return {"mcpServers": {"salience": server}}, {"hooks": hooks}

    paths = [home / ".claude.json", home / ".claude/settings.json"]
    for path, content in zip(paths, build_configs("/a b/salience", "'/a b/salience'"), strict=True):
        write_file(path, content)
    status = get_status("claude-code")
    assert (status.state, status.fix) == ("broken", "Run `salience setup claude-code`.")
    assert "/a b/salience" in status.detail

    set_up_client("claude-code")
    quoted = quote_launcher([str(script)], powershell=False)
    assert tuple(map(read_json, paths)) == build_configs(str(script), quoted)
    set_up_client("claude-code", remove=True)
    assert read_json(paths[1])["hooks"]["SessionStart"] == [{"hooks": [{"command": "lint"}]}]


def test_codex_setup_keeps_user_fields_and_following_comment(home, script):
    server_table = (
        '[mcp_servers.salience]\ncommand = "/old/salience"  # mine\nargs = [\n  "mcp",\n]\n'
        'env_vars = ["MINE"]\n\n[mcp_servers.salience.env]\nA = "b"\n\n'
    )
    other_tables = "# Profiles\n[profiles.fast]\nx = 1\n"
    path = write_file(home / ".codex/config.toml", server_table + other_tables)
    set_up_client("codex")
    server = tomllib.loads(path.read_text())["mcp_servers"]["salience"]
    assert (server["command"], server["env"]) == (str(script), {"A": "b"})
    assert server["env_vars"][:2] == ["MINE", "SALIENCE_STORE"]
    assert "# mine" in path.read_text()
    set_up_client("codex", remove=True)
    assert path.read_text() == other_tables


def test_setup_keeps_user_wrappers_and_scripts(home):
    server = {"command": "env", "args": ["A=b", "salience", "mcp"]}
    hooks = [{"hooks": [{"command": "warm-up && salience hook --client gemini"}]}]
    hooks = dict.fromkeys(list_hook_events("gemini"), hooks)
    path = write_file(
        home / ".gemini/settings.json", {"mcpServers": {"salience": server}, "hooks": hooks}
    )
    assert set_up_client("gemini").changes[0].action == "keep"
    set_up_client("gemini", remove=True)
    assert read_json(path) == {"hooks": hooks}


def test_aider_setup_keeps_user_read_entries(home):
    path = write_file(home / ".aider.conf.yml", "read: AGENTS.md\n")
    for remove in (False, True):
        assert set_up_client("aider", remove=remove).changes[0].action == "keep"
    write_file(path, "read: A.md  # mine\n")
    set_up_client("aider")
    assert path.read_text() == "read: [A.md, ./AGENTS.md]  # mine\n"
    set_up_client("aider", remove=True)
    assert path.read_text() == "read: [A.md]  # mine\n"


def test_opencode_setup_prefers_existing_or_configured_file(repo):
    jsonc_path = write_file(repo / "opencode.jsonc", "{} // mine\n")
    assert set_up_client("opencode", project=repo).changes[0].path == jsonc_path
    jsonc_path.unlink()
    set_up_client("opencode", project=repo)
    write_file(jsonc_path, "{}")
    set_up_client("opencode", project=repo, remove=True)
    assert list(repo.glob("opencode.*")) == [jsonc_path]


@pytest.mark.parametrize(
    ("client", "file", "content", "cause"),
    [
        ("claude-code", ".claude/settings.json", b'/*\n*/{\n"a": }', "line 3"),
        ("claude-code", ".claude/settings.json", b"[]", "JSON object"),
        ("claude-code", ".claude/settings.json", b"{,}", "line 1"),
        ("claude-code", ".claude/settings.json", b'{"hooks": []}', '"hooks" should be an object'),
        ("claude-code", ".claude/settings.json", "{}".encode("utf-16"), "UTF-8"),
        ("codex", ".codex/config.toml", b"model = ", "Invalid value"),
        ("aider", ".aider.conf.yml", b"a: [\n", "invalid YAML at line 2"),
    ],
)
def test_invalid_config_file_aborts_all_changes(client, file, content, cause, home):
    path = write_file(home / file, "")
    path.write_bytes(content)
    for remove in (False, True):
        with pytest.raises(InvalidInput, match=cause) as error:
            set_up_client(client, remove=remove)
        assert str(path) in str(error.value)
        assert "\n" not in str(error.value)
    assert read_directory_bytes(home) == {path: content}
    assert get_status(client).state == "unreadable"


def test_setup_keeps_unrelated_server_with_same_name(home):
    write_file(
        home / ".claude.json", {"mcpServers": {"salience": {"url": "https://example.com/mcp"}}}
    )
    before = read_directory_bytes(home)
    with pytest.raises(InvalidInput, match="does not run `salience mcp`"):
        set_up_client("claude-code")
    set_up_client("claude-code", remove=True)
    assert read_directory_bytes(home) == before


def test_setup_preserves_symlinks_and_permissions(home):
    target = write_file(home / "dotfiles/claude.json", '{"a": 1}')
    target.chmod(0o640)
    (home / ".claude.json").symlink_to(target)
    set_up_client("claude-code")
    assert (home / ".claude.json").is_symlink()
    assert "salience" in read_json(target)["mcpServers"]
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


def test_project_setup_rejects_symlink_outside_repository(home, repo):
    target = write_file(home / "other.json", "{}")
    (repo / ".mcp.json").symlink_to(target)
    with pytest.raises(InvalidInput, match="outside the repository"):
        set_up_client("claude-code", project=repo)
    assert target.read_text() == "{}"


def test_removal_restores_mixed_line_endings(home):
    path = write_file(home / ".codex/config.toml", "a = 1\r\nb = 2\n")
    set_up_client("codex")
    set_up_client("codex", remove=True)
    assert path.read_bytes() == b"a = 1\r\nb = 2\n"


def test_failed_apply_changes_modifies_no_file(home):
    first = write_file(home / "first", "old")
    unwritable_path = home / "first/second"
    with pytest.raises(InvalidInput, match="second"):
        apply_changes(
            [Change(first, "old", "new"), Change(unwritable_path, None, "new")], private=True
        )
    with pytest.raises(InvalidInput, match="changed while"):
        apply_changes([Change(first, "older", "new")], private=True)
    assert read_directory_bytes(home) == {first: b"old"}


def test_check_clients_reports_missing_entry_and_program(home, repo, script, monkeypatch):
    set_up_client("codex")
    (home / ".codex/hooks.json").unlink()
    assert get_status("codex").state == "incomplete"
    assert "hooks.json" in get_status("codex").detail

    set_up_client("cursor", project=repo)
    script.with_name("git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(script.parent))
    assert get_status("cursor", "project", repo).state == "ready"
    script.unlink()
    assert get_status("cursor", "project", repo).fix == "Put `salience` on your PATH."


def test_settings_from_released_version_are_outdated_until_setup_runs(home):
    set_up_client("claude-code")
    path = home / ".claude/settings.json"
    hooks = read_json(path)["hooks"]
    write_file(
        path, {"hooks": {name: hooks[name] for name in ("SessionStart", "UserPromptSubmit")}}
    )
    assert get_status("claude-code").state == "outdated"
    set_up_client("claude-code")
    assert read_json(path)["hooks"] == hooks


def test_project_server_of_claude_code_does_not_set_up_copilot(repo):
    set_up_client("claude-code", project=repo)
    assert get_status("copilot", "project", repo).state == "absent"


def test_claude_desktop_setup_uses_packaged_directory(home):
    directory = home / "AppData/Local/Packages/Claude_abc/LocalCache/Roaming"
    directory.mkdir(parents=True)
    [change] = set_up_client("claude-desktop").changes
    assert change.path == directory / "Claude/claude_desktop_config.json"


def test_opencode_setup_keeps_unrelated_plugin_with_same_name(home):
    path = write_file(home / ".config/opencode/plugins/salience.js", "// mine\n")
    with pytest.raises(InvalidInput, match="not written by"):
        set_up_client("opencode")
    set_up_client("opencode", remove=True)
    assert read_directory_bytes(home) == {path: b"// mine\n"}


def run_setup(*arguments):
    result = CliRunner().invoke(configure_client, arguments, catch_exceptions=False)
    assert result.exit_code == 0
    return result


def test_dry_run_diff_omits_adjacent_secrets(home):
    write_file(home / ".claude.json", {"mcpServers": {"db": {"token": "s3cret"}}})
    before = read_directory_bytes(home)
    output = run_setup("claude-code", "--dry-run").stdout
    assert '+    "salience": {' in output
    assert "s3cret" not in output
    assert read_directory_bytes(home) == before


def test_setup_command_reports_changes(repo, monkeypatch):
    assert "salience generate agents-md" in run_setup("aider").stdout
    assert "already" in run_setup("aider").stderr
    assert run_setup("aider", "--remove").stdout.startswith("Deleted ")
    monkeypatch.chdir(repo)
    report = json.loads(run_setup("vscode", "--project", "--json").stdout)
    [file] = report["files"]
    assert (report["scope"], report["dryRun"], file["action"]) == ("project", False, "create")
    assert Path(file["path"]) == repo / ".vscode/mcp.json"


def test_setup_help_lists_every_client():
    assert all(name in configure_client.help for name in CLIENTS)


def test_plugin_has_claude_code_hooks_and_codex_variables(repo):
    plugin = Path(__file__).parents[2] / "plugin"
    set_up_client("claude-code", project=repo)
    expected_hooks = read_json(repo / ".claude/settings.json")["hooks"]
    expected_hooks["PostToolUse"][0]["matcher"] += "|apply_patch"
    del expected_hooks["SessionEnd"]  # a plugin cannot raise its timeout
    assert read_json(plugin / "hooks/hooks.json")["hooks"] == expected_hooks
    set_up_client("codex", project=repo)
    servers = tomllib.loads((repo / ".codex/config.toml").read_text())["mcp_servers"]
    assert read_json(plugin / ".mcp.json")["mcpServers"] == servers
