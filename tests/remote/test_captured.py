"""Captured sessions beside a remote store: they are served, and never sent."""

import json

import pytest

import salience
from tests.helpers.fakes import Command, embed_bag_of_words
from tests.helpers.git_repository import Repo
from tests.helpers.transcripts import PROMPT, REPLY, write_claude_code

NOTE = "The ledger is in billing."


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "app")


@pytest.fixture
def token(server_store):
    return server_store.tokens.create("write")[1]


@pytest.fixture
def remote(url, token, repo):
    write_claude_code(repo.path)
    with salience.open(url, token=token, directory=repo.path, embedder=embed_bag_of_words) as store:
        store.remember(NOTE)
        store.sessions.import_transcripts()
        yield store


def list_contents(store, **options):
    return [memory.content for memory in store.query(all=True, sort="oldest", **options)]


def test_reads_merge_the_server_and_the_local_store(remote, server_store):
    assert remote.embed_missing() == 2
    assert list_contents(remote) == [PROMPT, REPLY, NOTE]
    assert list_contents(remote, offset=1, limit=1) == [REPLY]
    assert len(remote) == 3
    assert remote.recall("half to even", k=1)[0].memory.content == PROMPT

    context = remote.context("Why does the ledger round half to even?", budget=300)
    assert NOTE in context.text
    assert f'user said: "{PROMPT}"' in context.text
    assert context.tokens <= 300
    assert list_contents(server_store) == [NOTE]


def test_checkpoint_is_served_and_only_a_promoted_turn_is_sent(remote, server_store):
    remote.sessions.end_session("s1")
    assert f"Goal: {PROMPT}" in remote.context().text

    remote.sessions.promote_turn(remote.sessions.get_session("s1").turns[0].id)
    assert list_contents(server_store) == [NOTE, PROMPT]


def test_forget_erases_from_both_stores(remote):
    prompt, _, note = remote.query(all=True, sort="oldest")
    assert remote.get(prompt.id).content == PROMPT
    assert remote.forget(prompt.id, note.id) == 2
    assert remote.forget_where(session="s1") == 1
    assert list_contents(remote) == []


def test_hooks_capture_and_serve_a_correction(url, token, repo, server_store):
    run = Command(SALIENCE_STORE=url, SALIENCE_TOKEN=token, SALIENCE_EMBEDDER="none")
    run("setup", "claude-code", "--project", cwd=repo.path)

    def send_prompt(session, prompt):
        event = {
            "hook_event_name": "UserPromptSubmit",
            "session_id": session,
            "cwd": str(repo.path),
            "prompt": prompt,
        }
        return run("hook", "--client", "claude-code", input=json.dumps(event), cwd=repo.path).stdout

    send_prompt("s1", PROMPT)
    with salience.open(url, token=token, directory=repo.path, embedder=None) as store:
        store.sessions.record_exchange("s1", client="claude-code", reply=REPLY)

    assert PROMPT in send_prompt("s2", "Why does the ledger round half to even?")
    assert list_contents(server_store) == []
