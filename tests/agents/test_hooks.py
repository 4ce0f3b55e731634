"""`salience hook` as a subprocess, with each client's events."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import apsw
import pytest
from hypothesis import given
from hypothesis import strategies as st

import salience
from salience.agents.hooks.error_log import (
    get_log_path,
    get_state_directory,
    log_failure,
    read_failures,
)
from salience.agents.hooks.events import MAX_PROMPT_CHARS, parse_event
from salience.core.context.token_estimator import count_tokens
from salience.errors import InvalidInput
from salience.storage import session_cache
from tests.helpers.git_repository import Repo

BILLING_NOTE = "Billing webhooks are verified with the Stripe signature"
TABS_NOTE = "Indent Makefiles with tabs"
BILLING_QUERY = "How are Stripe billing webhooks verified?"
HOOK_COMMAND = [sys.executable, "-m", "salience", "hook"]


def make_event(name, **fields):
    return json.dumps({"session_id": "s1", "cwd": ".", "hook_event_name": name} | fields)


def make_start_event(source="startup", **fields):
    return make_event("SessionStart", source=source, **fields)


def make_prompt_event(text=BILLING_QUERY, **fields):
    return make_event("UserPromptSubmit", prompt=text, **fields)


def read_logged_messages():
    return [failure.message for failure in read_failures(datetime.min.replace(tzinfo=UTC))]


def parse_imported_modules(import_profile):
    return {line.rpartition("|")[2].strip() for line in import_profile.splitlines()}


@pytest.fixture
def populated_store(path):
    with salience.open(path, embedder=None) as store:
        store.remember_many([{"content": BILLING_NOTE}, {"content": TABS_NOTE}])
        yield store


@pytest.fixture
def hook(cli):
    """A function that runs the hook, and returns the text that it adds to the conversation."""

    def run_hook(event_json, *args, **options):
        output = cli("hook", *args, input=event_json, **options).stdout
        return output and json.loads(output)["hookSpecificOutput"]["additionalContext"]

    return run_hook


@pytest.mark.parametrize(
    "client, name, fields",
    [
        ("claude-code", "SessionStart", {"source": "startup", "transcript_path": "t.jsonl"}),
        ("claude-code", "UserPromptSubmit", {"prompt": BILLING_QUERY, "permission_mode": "plan"}),
        ("codex", "SessionStart", {"source": "startup", "transcript_path": None, "model": "m"}),
        ("codex", "UserPromptSubmit", {"prompt": BILLING_QUERY, "turn_id": "1"}),
        ("gemini", "SessionStart", {"source": "startup", "timestamp": "2026-03-04T12:00:00Z"}),
        ("gemini", "BeforeAgent", {"prompt": BILLING_QUERY}),
    ],
)
def test_hook_responds_to_each_clients_events(cli, populated_store, client, name, fields):
    response = json.loads(cli("hook", "--client", client, input=make_event(name, **fields)).stdout)
    text = response["hookSpecificOutput"].pop("additionalContext")
    assert response == {"hookSpecificOutput": {"hookEventName": name}}
    assert BILLING_NOTE in text
    assert (TABS_NOTE in text) == (name == "SessionStart")


def test_cursor_gets_one_response_in_cursor_format(cli, populated_store, tmp_path):
    fields = {"conversation_id": "c", "cursor_version": "3.0", "workspace_roots": [str(tmp_path)]}
    cursor_event = json.dumps({"hook_event_name": "sessionStart"} | fields)
    response = json.loads(cli("hook", "--client", "claude-code", input=cursor_event).stdout)
    assert (
        list(response) == ["additional_context"] and BILLING_NOTE in response["additional_context"]
    )
    assert parse_event(cursor_event.encode()).directory == tmp_path
    assert (
        parse_event(make_start_event(**fields).encode())[1:]
        == parse_event(cursor_event.encode())[1:]
    )
    assert parse_event(make_prompt_event(**fields).encode()) is None


def test_memory_is_not_served_again_until_compaction(hook, populated_store):
    assert hook(make_prompt_event("What is the weather in Lisbon?")) == ""
    assert BILLING_NOTE in hook(make_prompt_event())
    assert hook(make_prompt_event("And the Stripe webhooks signature?")) == ""
    assert BILLING_NOTE in hook(make_prompt_event(session_id="another"))
    assert hook(make_start_event("resume")) == ""
    assert BILLING_NOTE in hook(make_start_event("compact"))
    assert hook(make_prompt_event()) == ""
    populated_store.remember("Failed Stripe billing webhooks are retried for a day")
    later_response = hook(make_prompt_event("Are Stripe billing webhooks retried?"))
    assert "retried" in later_response and BILLING_NOTE not in later_response
    assert b"Stripe" not in (get_state_directory() / "sessions.db").read_bytes()
    assert read_logged_messages() == []


def test_duplicate_hooks_respond_and_record_usage_once(hook, populated_store):
    with ThreadPoolExecutor() as pool:
        [text] = filter(None, pool.map(hook, [make_start_event()] * 2))
    stats = populated_store.get_stats()
    assert (stats.total.calls, stats.total.memories, stats.never_used) == (1, 2, 0)
    assert stats.served["context"].tokens == count_tokens(text)


def test_hook_serves_and_deduplicates_while_store_is_locked(hook, populated_store, path):
    with closing(apsw.Connection(str(path))) as writer:
        writer.execute("BEGIN IMMEDIATE")
        assert BILLING_NOTE in hook(make_start_event())
        assert hook(make_prompt_event()) == ""
        assert BILLING_NOTE in hook(make_prompt_event(session_id="another"))
    assert read_logged_messages() == []


def test_hook_does_not_create_missing_store(hook, path):
    assert hook(make_start_event()) == hook(make_prompt_event()) == ""
    assert not path.parent.exists() and not get_state_directory().exists()


def test_event_cwd_selects_repository_store(cli, hook, tmp_path):
    del cli.env["SALIENCE_STORE"]
    cli("remember", "A personal note")
    repo = Repo(tmp_path / "my projects" / "café app")
    repo.commit("Adopt Kafka instead of RabbitMQ for events", {"src dir/app.py": "x = 1\n"})
    subdirectory = str(repo.path / "src dir")
    assert hook(make_start_event(cwd=subdirectory)) == ""
    cli("init", cwd=repo.path)
    text = hook(make_start_event(cwd=subdirectory, session_id="after-init"))
    assert "Kafka" in text and "personal" not in text

    result = cli(
        "hook",
        input=make_start_event(cwd=subdirectory, session_id="2"),
        PYTHONPROFILEIMPORTTIME="1",
    )
    imported = parse_imported_modules(result.stderr)
    assert "Kafka" in result.stdout and "apsw" in imported
    assert not imported & {"numpy", "onnxruntime", "tokenizers", "mcp", "pydantic"}


def test_hook_does_not_block_on_writer_after_new_commit(cli, hook, populated_store, path):
    repo = Repo(".")
    repo.commit("Start", {"app.py": "x = 1\n"})
    cli("init")
    repo.commit("Adopt Kafka instead of RabbitMQ for events", {"app.py": "import kafka\n"})
    with closing(apsw.Connection(str(path))) as writer:
        writer.execute("BEGIN IMMEDIATE")
        assert BILLING_NOTE in hook(make_start_event())
    assert "Kafka" in hook(make_start_event(session_id="2"))


def test_hook_never_prompts_for_passphrase(hook, path):
    with salience.open(path, passphrase="open sesame", embedder=None) as store:
        store.remember(BILLING_NOTE)
    assert hook(make_start_event()) == ""
    assert "is encrypted" in read_logged_messages()[0]
    assert BILLING_NOTE in hook(make_start_event(session_id="2"), SALIENCE_PASSPHRASE="open sesame")


def test_hook_never_downloads_model(hook, populated_store, tmp_path):
    cache = tmp_path / "models"
    text = hook(make_prompt_event(), "--embedder", "default", HF_HUB_CACHE=str(cache))
    assert BILLING_NOTE in text and not cache.exists()


def test_truncated_prompt_keeps_trailing_question(hook, populated_store):
    assert BILLING_NOTE in hook(make_prompt_event("-- " * 200_000 + BILLING_QUERY))


@pytest.mark.parametrize("text", ["the cat is in the hat and it is that", "международный" * 4])
def test_response_fits_client_size_limits(cli, hook, populated_store, text):
    Repo(".").commit("Start", {".salience.toml": "budget = 50000\n"})
    cli("init")
    populated_store.remember_many({"content": f"{n} " + f"{text} " * 4} for n in range(200))
    response = hook(make_start_event())
    assert 6000 < len(response.encode()) <= 10_000 and count_tokens(response) <= 2500


@pytest.mark.parametrize("invalid_input", [b"", b"\xff\xfe\0junk", b"[1]", b"[" * 100_000])
def test_invalid_input_is_logged_without_output(cli, populated_store, invalid_input):
    result = subprocess.run(
        HOOK_COMMAND, input=invalid_input, env=os.environ | cli.env, capture_output=True
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    assert read_logged_messages() == ["The input is not a JSON object with a `hook_event_name`."]


def test_usage_error_exits_zero(cli, hook, populated_store):
    assert BILLING_NOTE in hook(make_start_event(), "--client", "new", "--unknown", "-x", "word")
    assert hook(make_start_event(session_id="2"), "--client") == ""
    assert cli("--client", "codex", "hook").stdout == ""
    assert (
        "requires an argument" in read_logged_messages()[0]
        and "No such option" in read_logged_messages()[1]
    )


@pytest.mark.skipif(os.name != "posix", reason="uses a POSIX shell")
@pytest.mark.parametrize("redirection", [">&-", "<&-", ">&- 2>&-"])
def test_closed_streams_exit_zero(cli, populated_store, redirection):
    command = ["sh", "-c", f'"$@" {redirection}', "sh", *HOOK_COMMAND]
    assert (
        subprocess.run(
            command, input=make_start_event().encode(), env=os.environ | cli.env
        ).returncode
        == 0
    )
    assert len(read_logged_messages()) == 1
    assert populated_store.get_stats().total.calls == 0


def test_hook_times_out_when_stdin_stays_open():
    code = (
        "from salience.agents.hooks import main\n"
        "main.TIMEOUT_SECS = 0.2\n"
        "main.run_hook(None, 'codex')"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as process:
        assert process.wait(60) == 0
    assert read_logged_messages() == ["The hook timed out after 0.2 seconds."]


def test_hook_responds_with_corrupt_or_unwritable_session_cache(hook, populated_store, path):
    get_state_directory().mkdir(parents=True)
    (get_state_directory() / "sessions.db").write_text("corrupt " * 100)
    assert BILLING_NOTE in hook(make_start_event())
    assert hook(make_prompt_event()) == ""
    assert BILLING_NOTE in hook(
        make_start_event(), XDG_STATE_HOME=str(path)
    )  # a file, not a directory


def test_session_cache_detects_duplicates_and_expires_rows(tmp_path, monkeypatch):
    now = 1e9
    monkeypatch.setattr(session_cache.time, "time", lambda: now)
    cache_path = tmp_path / "sessions.db"
    with (
        closing(session_cache.SessionCache(cache_path, "old")) as old_session,
        closing(session_cache.SessionCache(cache_path, "new")) as new_session,
    ):
        assert old_session.claim_event("go on", is_continuation=True) == set()
        old_session.add_served_ids(["a", "b"])
        assert old_session.claim_event("go on", is_continuation=True) is None
        now += session_cache.DUPLICATE_WINDOW_SECS + 1
        assert old_session.claim_event("go on", is_continuation=True) == {"a", "b"}
        now += session_cache.RETENTION_SECS + 1
        assert new_session.claim_event("start", is_continuation=False) == set()
        assert old_session.claim_event("go on", is_continuation=True) == set()


def test_failure_log_is_bounded_and_redacted():
    for _ in range(300):
        log_failure("codex", "Cannot reach postgresql://app:s3cr3tpass9@db/app " + "why " * 500)
    assert get_log_path().stat().st_size < 70_000
    assert "s3cr3tpass9" not in get_log_path().read_text()


JSON_VALUES = st.recursive(st.none() | st.integers() | st.text(), st.lists, max_leaves=3)
EVENT_NAMES = st.sampled_from(
    ["SessionStart", "sessionStart", "UserPromptSubmit", "Stop", "PreToolUse", "", None]
)
FIELD_NAMES = st.sampled_from(["cwd", "prompt", "session_id", "source", "workspace_roots"])


@given(EVENT_NAMES, st.dictionaries(FIELD_NAMES, JSON_VALUES))
def test_parse_event_returns_event_or_raises_invalid_input(name, fields):
    data = b"\xef\xbb\xbf" + json.dumps(fields | {"hook_event_name": name}).encode()
    if not name:
        with pytest.raises(InvalidInput):
            parse_event(data)
    elif name == "PreToolUse":
        assert parse_event(data) is None
    else:
        event = parse_event(data)
        assert event.directory.is_dir() and len(event.prompt or "") <= MAX_PROMPT_CHARS + 1


@pytest.mark.parametrize(
    ("store_exists", "event_json", "unused_module"),
    [
        (False, make_prompt_event(), "salience.store"),
        (True, make_start_event(), "numpy"),
        (True, make_start_event(), "click"),
    ],
)
def test_hook_does_not_import_unused_modules(cli, store_exists, event_json, unused_module):
    if store_exists:
        cli("remember", TABS_NOTE)
    result = cli("hook", input=event_json, PYTHONPROFILEIMPORTTIME="1")
    imported = parse_imported_modules(result.stderr)
    assert "salience.agents.hooks.main" in imported and unused_module not in imported
    assert (TABS_NOTE in result.stdout) == store_exists


def test_only_prompt_about_history_embeds_missing_vectors(path, hook, populated_store):
    def count_unembedded():
        with salience.open(path, embedder=None) as store:
            return store.get_status().unembedded

    with salience.open(path, embedder="small") as store:
        store.remember("The first memory records the model")
    count = count_unembedded()
    hook(make_prompt_event("add Stripe billing webhooks"), "--embedder", "small")
    assert count_unembedded() == count > 0
    hook(make_prompt_event("why did we drop Stripe billing webhooks?"), "--embedder", "small")
    assert count_unembedded() < count
