"""Capturing a session through the hook, and the consent that `salience setup` records."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import salience
from salience.agents.hooks.capture_consent import read_consent
from salience.agents.hooks.error_log import get_log_path, get_state_directory
from salience.git.worktree import Worktree
from tests.helpers.git_repository import Repo

PROMPT = "No, refunds must round half to even, because the auditors require it"
REPLY = "I changed the refund rounding to half to even."


@pytest.fixture
def repo_store(path):
    repo = Repo(".")
    repo.commit("Start", {"ledger.py": "x = 1\n"})
    repo.run_git("switch", "-c", "refunds")
    with salience.open(path, embedder=None) as store:
        yield store


@pytest.fixture
def send_event(cli):
    def run_hook(name, client="claude-code", **fields):
        event = {"session_id": "s1", "cwd": ".", "hook_event_name": name} | fields
        output = cli("hook", "--client", client, input=json.dumps(event)).stdout
        assert not get_log_path().exists(), get_log_path().read_text()
        return output

    return run_hook


def list_turns(store):
    return [(turn.role, turn.content) for turn in store.query(type="episodic", sort="oldest")]


def test_exchange_is_captured_with_branch_files_and_checkpoint(cli, repo_store, send_event):
    assert "Capture is on" in cli("setup", "claude-code").stdout
    assert send_event("UserPromptSubmit", prompt=PROMPT) == ""
    send_event("PostToolUse", tool_name="Edit", tool_input={"file_path": "ledger.py"}, agent_id="a")
    assert send_event("Stop", last_assistant_message=REPLY) == ""
    assert list_turns(repo_store) == [("user", PROMPT), ("assistant", REPLY)]
    [reply] = repo_store.query(type="episodic", role="assistant")
    assert (reply.branch, reply.files, reply.session) == ("refunds", ("ledger.py",), "s1")
    assert b"ledger" not in (get_state_directory() / "sessions.db").read_bytes()
    assert send_event("UserPromptSubmit", prompt="Must refunds round half to even?") == ""
    briefing = send_event("SessionStart", "codex", session_id="s2", source="startup")
    assert all(text in briefing for text in (f"Goal: {PROMPT}", REPLY, "Files: ledger.py"))


def test_compaction_summary_becomes_checkpoint(cli, repo_store, send_event):
    cli("setup", "claude-code")
    send_event("PostCompact", compact_summary="<summary>Refunds work. Tests remain.</summary>")
    [checkpoint] = repo_store.query(type="checkpoint")
    assert "Refunds work. Tests remain." in checkpoint.content


@pytest.mark.parametrize(
    ("client", "prompt_event", "reply_event", "reply_field"),
    [
        ("gemini", "BeforeAgent", "AfterAgent", "prompt_response"),
        ("cursor", "beforeSubmitPrompt", "afterAgentResponse", "text"),
    ],
)
def test_each_clients_exchange_is_captured(
    cli, repo_store, send_event, client, prompt_event, reply_event, reply_field
):
    cli("setup", client)
    send_event(prompt_event, client, prompt=f"<hook_context>Notes</hook_context>\n\n{PROMPT}")
    send_event(reply_event, client, **{reply_field: REPLY})
    assert list_turns(repo_store) == [("user", PROMPT), ("assistant", REPLY)]


def test_machine_prompts_and_other_clients_are_not_captured(cli, repo_store, send_event):
    cli("setup", "claude-code")
    send_event("UserPromptSubmit", prompt=PROMPT, source="loop_wakeup")
    send_event("UserPromptSubmit", prompt=PROMPT, agent_id="a1")
    send_event("UserPromptSubmit", "codex", prompt=PROMPT)
    assert list_turns(repo_store) == []


def test_nothing_is_captured_without_consent(cli, repo_store, send_event):
    send_event("UserPromptSubmit", prompt=PROMPT)
    assert "Capture is off" in cli("setup", "claude-code", "--no-capture").stdout
    send_event("Stop", last_assistant_message=REPLY)
    assert len(repo_store) == 0


def test_setup_keeps_earlier_capture_choice(cli, repo_store):
    worktree = Worktree.find()
    cli("setup", "codex", "--dry-run")
    assert read_consent("codex", worktree) is None
    cli("setup", "codex", "--no-capture")
    cli("setup", "codex", "--project")
    assert read_consent("codex", worktree) is False
    cli("setup", "codex", "--project", "--capture")
    assert (read_consent("codex", worktree), read_consent("codex", None)) == (True, False)
    cli("setup", "codex", "--project", "--remove")
    assert read_consent("codex", worktree) is False


def test_pasted_error_is_answered_by_earlier_reply(cli, repo_store, send_event):
    error = "sqlite3.OperationalError: database is locked"
    fix = "The watcher held a transaction open. Stop it before migrating."
    repo_store.sessions.record_exchange("s0", client="codex", prompt=f"Why? {error}", reply=fix)
    call = {"tool_name": "Bash", "tool_input": {"command": "make migrate"}}
    assert fix in send_event("PostToolUse", "codex", tool_response=error, **call)


OPENCODE_DRIVER = """
const { SaliencePlugin } = await import(process.argv[1]);
const [prompt, reply] = process.argv.slice(2);
const hooks = await SaliencePlugin({ directory: process.cwd() });
const input = { sessionID: "s1" };
const system = [];
const result = { output: "x = 1" };
await hooks["chat.message"](input, { parts: [{ id: "p1", type: "text", text: prompt }] });
await hooks["experimental.chat.system.transform"](input, { system });
await hooks["experimental.text.complete"](input, { text: "Let me look." });
const call = { ...input, tool: "edit", args: { filePath: "ledger.py" } };
await hooks["tool.execute.after"](call, result);
await hooks["experimental.text.complete"](input, { text: reply });
await hooks.event({ event: { type: "session.idle", properties: input } });
console.log(JSON.stringify({ system, output: result.output }));
"""


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_opencode_plugin_serves_and_captures(cli, repo_store):
    repo_store.remember("Deploy on Tuesdays")
    cli("setup", "opencode")
    plugin_url = (Path.home() / ".config/opencode/plugins/salience.js").as_uri()
    command = ["node", "--input-type=module", "-e", OPENCODE_DRIVER, plugin_url, PROMPT, REPLY]
    report = json.loads(subprocess.check_output(command, env=os.environ | cli.env))
    assert "Deploy on Tuesdays" in report["system"][0] and report["output"] == "x = 1"
    assert list_turns(repo_store) == [("user", PROMPT), ("assistant", REPLY)]
    assert repo_store.query(type="episodic", role="assistant")[0].files == ("ledger.py",)
