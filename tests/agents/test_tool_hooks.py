"""What the hook serves after a tool call, and to a subagent."""

import json

import pytest

import salience
from salience.agents.hooks.error_log import get_log_path
from salience.agents.hooks.error_signatures import extract_signatures
from salience.agents.hooks.events import parse_event
from salience.agents.hooks.file_notes import is_about_file
from salience.agents.hooks.tool_calls import parse_tool_call
from salience.storage.probe import ProbeRow, probe_error, probe_file
from tests.helpers.git_repository import Repo

LEDGER = "src/billing/ledger.py"
LEDGER_NOTE = "Amounts are integer cents here, never floats"
YAML_ERROR = "Traceback (most recent call last):\nModuleNotFoundError: No module named 'yaml'"
YAML_NOTE = "ModuleNotFoundError for yaml means that the venv is inactive: run `make venv`"


@pytest.fixture
def repo():
    repo = Repo(".")
    repo.commit("Start", {LEDGER: "x = 1\n", "src/app.py": "y = 1\n"})
    return repo


@pytest.fixture
def send_event(cli):
    """A function that runs the hook, and returns the text that it adds to the conversation."""

    def run_hook(name, *args, env=(), **fields):
        event = {"session_id": "s1", "cwd": ".", "hook_event_name": name} | fields
        output = cli("hook", *args, input=json.dumps(event), **dict(env)).stdout
        assert not get_log_path().exists(), get_log_path().read_text()
        return output and json.loads(output)["hookSpecificOutput"]["additionalContext"]

    return run_hook


def read_file(send_event, file_path, **fields):
    return send_event(
        "PostToolUse", tool_name="Read", tool_input={"file_path": file_path}, **fields
    )


def test_file_notes_are_served_once_to_each_agent(repo, send_event, location, open_store):
    env = {"SALIENCE_STORE": str(location)}
    store = open_store(embedder=None)
    store.remember(LEDGER_NOTE, files=[LEDGER])
    store.remember("Billing changes need a second reviewer", files=["src/billing"])
    store.remember("Do not import the ORM in ledger.py.")
    store.remember("Type every function", files=["**/*.{py,pyi}"])
    store.remember("Use named exports", files=["src/**/*.ts"])
    store.remember("The app starts lazily", files=["src/app.py"])
    store.reverse(store.remember("Use Decimal", files=[LEDGER]).id)
    lines = read_file(send_event, str(repo.path / LEDGER), env=env).splitlines()
    assert lines[0].startswith(f"From Salience, memory about {LEDGER}.")
    assert {line.partition("] ")[2] for line in lines[1:]} == {
        LEDGER_NOTE,
        "Billing changes need a second reviewer",
        "Do not import the ORM in ledger.py.",
        "Type every function",
    }
    assert read_file(send_event, LEDGER, env=env) == ""
    assert LEDGER_NOTE in read_file(send_event, LEDGER, agent_id="a1", env=env)


def test_bug_fixes_are_served_without_other_commits(repo, cli, send_event):
    repo.commit("Fix double rounding of refunds", {LEDGER: "x = 2\n"})
    repo.commit("Fix double rounding of refunds", {LEDGER: "x = 2.0\n"})
    repo.commit("Fix typo", {LEDGER: "x = 3\n"})
    repo.commit("Rename a variable", {LEDGER: "z = 3\n"})
    cli("init")
    [_, line] = read_file(send_event, LEDGER).splitlines()
    assert line.endswith("Commit: Fix double rounding of refunds")


def test_many_file_notes_are_limited_and_counted(repo, path, send_event):
    with salience.open(path, embedder=None) as store:
        texts = (" ".join(f"w{i}x{j}" for j in range(20)) for i in range(40))
        store.remember_many({"content": text, "files": [LEDGER]} for text in texts)
    lines = read_file(send_event, LEDGER).splitlines()
    assert len(lines) < 12 and lines[-1] == f"({40 - len(lines[1:-1])} more left out.)"


def test_encrypted_store_serves_file_notes(repo, path, send_event):
    with salience.open(path, embedder=None, passphrase="a long passphrase") as store:
        store.remember(LEDGER_NOTE, files=[LEDGER])
    assert probe_file(str(path), LEDGER) is None
    env = {"SALIENCE_PASSPHRASE": "a long passphrase"}
    assert LEDGER_NOTE in read_file(send_event, LEDGER, env=env)


def test_failed_command_gets_explanation_once(repo, cli, send_event):
    cli("remember", YAML_NOTE)
    fields = {"tool_name": "Bash", "tool_input": {"command": "pytest"}, "error": YAML_ERROR}
    assert YAML_NOTE in send_event("PostToolUseFailure", **fields)
    assert send_event("PostToolUseFailure", **fields) == ""


@pytest.mark.parametrize(
    "fields",
    [
        {"tool_name": "Read", "tool_input": {"file_path": "src/app.py"}},
        {"tool_name": "Bash", "tool_input": {"command": "x"}, "tool_response": "fatal: bad object"},
    ],
)
def test_silent_tool_hook_does_not_import_store(repo, cli, fields):
    cli("remember", LEDGER_NOTE, "--file", LEDGER)
    event = json.dumps({"hook_event_name": "PostToolUse", "session_id": "s1"} | fields)
    result = cli("hook", input=event, PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.stdout == "" and "salience.storage.probe" in imported
    assert not imported & {"salience.store", "click", "dataclasses", "numpy"}


def test_subagent_and_resumed_gemini_session_get_own_briefing(cli, send_event):
    cli("remember", LEDGER_NOTE)
    assert LEDGER_NOTE in send_event("SessionStart", source="startup")
    assert LEDGER_NOTE in send_event("SubagentStart", agent_id="a1")
    assert send_event("UserPromptSubmit", agent_id="a1", prompt="Are amounts in cents?") == ""
    assert LEDGER_NOTE in send_event("SessionStart", "--client", "gemini", source="resume")


def test_copilot_gets_top_level_context_from_claude_code_settings(cli):
    cli("remember", LEDGER_NOTE)
    event = json.dumps({"hook_event_name": "SessionStart", "source": "new", "timestamp": "now"})
    response = json.loads(cli("hook", "--client", "claude-code", input=event).stdout)
    assert LEDGER_NOTE in response["additionalContext"]


@pytest.mark.parametrize(
    ("tool", "arguments", "read_paths", "edited_paths"),
    [
        ("Read", {"file_path": LEDGER}, [LEDGER], []),
        ("view", json.dumps({"path": LEDGER}), [LEDGER], []),
        ("edit", {"filePath": LEDGER}, [], [LEDGER]),
        ("Grep", {"path": LEDGER}, [], []),
        ("Bash", {"command": f"sed -n '1,80p' {LEDGER} | head -5"}, [LEDGER], []),
        ("Bash", {"command": 'cd src && cat "app.py" missing.py'}, ["src/app.py"], []),
        ("Bash", {"command": f"ruff check {LEDGER}"}, [], []),
        ("apply_patch", {"command": f"*** Begin Patch\n*** Update File: {LEDGER}\n"}, [], [LEDGER]),
        ("Bash", None, [], []),
    ],
)
def test_tool_call_paths_are_parsed(repo, tool, arguments, read_paths, edited_paths):
    fields = {"hook_event_name": "PostToolUse", "tool_name": tool, "tool_input": arguments}
    call = parse_tool_call(parse_event(json.dumps(fields).encode()))
    assert [path.as_posix() for path in call.read_paths] == read_paths
    assert [path.as_posix() for path in call.edited_paths] == edited_paths


@pytest.mark.parametrize(
    ("command", "result", "expected"),
    [
        ("pytest", {"tool_response": "boom"}, "boom"),
        ("pytest", {"tool_response": {"llmContent": "boom"}}, "boom"),
        ("pytest", {"tool_output": '{"output": "boom"}'}, "boom"),
        ("grep -r Error . | head", {"tool_response": "boom"}, ""),
    ],
)
def test_command_output_is_parsed_unless_it_quotes_files(command, result, expected):
    call = {"tool_name": "Bash", "tool_input": {"command": command}}
    event = parse_event(json.dumps({"hook_event_name": "PostToolUse"} | call | result).encode())
    assert parse_tool_call(event).output.strip() == expected


@pytest.mark.parametrize(
    ("text", "file_path", "expected"),
    [
        ("See billing/ledger.py.", LEDGER, True),
        ("See test_ledger.py", LEDGER, False),
        ("See legacy/ledger.py", LEDGER, False),
        ("Export it from index.ts", "web/index.ts", False),
        ("Export it from web/index.ts", "web/index.ts", True),
        ("The build is slow", "scripts/build", False),
    ],
)
def test_note_must_identify_mentioned_file(text, file_path, expected):
    assert is_about_file(ProbeRow("id", "note", text, [], False), file_path) == expected


@pytest.mark.parametrize(
    ("output", "text", "expected"),
    [
        (YAML_ERROR, YAML_NOTE, True),
        (YAML_ERROR, "ModuleNotFoundError: No module named 'requests'", False),
        (YAML_ERROR, "The config is yaml", False),
        (YAML_ERROR, f"yaml {'filler ' * 100} ModuleNotFoundError", False),
        ("bash: pnpm: command not found", "If the pnpm command is not found, use corepack", True),
        ("bash: pnpm: command not found", "We use pnpm", False),
        ("cat: a.py: No such file or directory", "No such file or directory: run make", False),
        (
            "  code: 'ERR_OSSL_EVP_UNSUPPORTED' Error",
            "ERR_OSSL_EVP_UNSUPPORTED needs Node 16",
            True,
        ),
        ("Error: listen EADDRINUSE: address in use :::3000", "EADDRINUSE: address in use", True),
        ("Exit code 1", "Exit code 1 means failure", False),
    ],
)
def test_error_matches_only_same_error(path, output, text, expected):
    signatures = extract_signatures(output, has_failed=True)
    matching = [signature for signature in signatures if signature.find_match(text) is not None]
    assert bool(matching) == expected
    with salience.open(path, embedder=None) as store:
        store.remember(text)
    assert all(probe_signature(path, signature) for signature in matching)


def probe_signature(path, signature):
    return probe_error(str(path), signature.terms, signature.anchors, signature.needed_count)


def test_error_probe_finds_an_old_memory_without_reading_other_rows(path):
    [signature] = extract_signatures("Error: listen EADDRINUSE: address in use", has_failed=True)
    fix = "Fix EADDRINUSE: the address is in use until the listen socket closes"
    with salience.open(path, embedder=None) as store:
        store.remember(fix, type="commit")
        store.remember_many(
            {"content": f"Error {number}: listen to the EADDRINUSE podcast", "type": "commit"}
            for number in range(50)
        )
        store.remember_many({"content": f"Note {number}"} for number in range(300))
        assert store.verify().problems == ()
    assert [row.content for row in probe_signature(path, signature)] == [fix]
