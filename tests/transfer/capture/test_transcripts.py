"""Finding, reading and importing transcripts."""

import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import salience
from salience.transfer.capture.readers.files import READERS, open_transcript
from salience.transfer.capture.transcript import Transcript
from tests.helpers.dashboard import DashboardClient, run_dashboard
from tests.helpers.fakes import Command, embed_bag_of_words
from tests.helpers.git_repository import Repo
from tests.helpers.transcripts import (
    EDITED_FILE,
    PROMPT,
    REPLY,
    TIME,
    WRITERS,
    create_message,
    write_claude_code,
)


def list_texts(store):
    return [turn.content for session in store.sessions.list_sessions() for turn in session.turns]


@pytest.mark.parametrize("client", WRITERS)
def test_import_keeps_the_prompt_and_final_reply_once(client, repo, project_store):
    WRITERS[client](repo.path)
    report = project_store.sessions.import_transcripts()

    assert report == (1, 2, 0, 0, ())
    [session] = project_store.sessions.list_sessions()
    assert (session.id, session.client, session.files) == ("s1", client, (EDITED_FILE,))
    assert [(t.role, t.content) for t in session.turns] == [("user", PROMPT), ("assistant", REPLY)]
    assert project_store.sessions.import_transcripts() == (0, 0, 0, 0, ())


@pytest.mark.parametrize("client", WRITERS)
def test_import_reads_only_this_repository(client, repo, project_store, tmp_path):
    repo.commit("Start", {"lib/a.py": ""})
    repo.run_git("worktree", "add", "-q", str(tmp_path / "feature"))
    directories = {
        "subdirectory": repo.path / "lib",
        "worktree": tmp_path / "feature",
        "sibling": Repo(tmp_path / "app-web").path,
        "nested": Repo(repo.path / "vendor").path,
    }
    for session, directory in directories.items():
        WRITERS[client](directory, session)
    project_store.sessions.import_transcripts()

    assert {s.id for s in project_store.sessions.list_sessions()} == {"subdirectory", "worktree"}


@pytest.mark.parametrize("client", WRITERS)
def test_import_from_detects_a_transcript(client, repo, project_store):
    path = WRITERS[client](repo.path)
    assert project_store.import_from(path, dry_run=True).added == 2
    assert len(project_store) == 0
    assert project_store.import_from(path).added == 2
    assert project_store.sessions.import_transcripts().turn_count == 0


def test_import_adds_only_what_a_hook_has_not_recorded(repo, project_store):
    project_store.sessions.record_exchange("s1", client="claude-code", prompt=PROMPT)
    write_claude_code(repo.path)
    assert project_store.sessions.import_transcripts().turn_count == 1
    write_claude_code(repo.path, extra_records=[create_message("user", "Thanks.")])
    assert project_store.sessions.import_transcripts().turn_count == 1


def test_session_has_compactions_failures_and_feedback(repo, project_store):
    call = {"type": "tool_use", "id": "c", "name": "Bash", "input": {"command": "make test"}}
    result = {"type": "tool_result", "tool_use_id": "c", "is_error": True, "content": "Exit code 2"}
    refusal = result | {
        "content": "The user doesn't want to proceed. To tell you, the user said:\nUse tox."
    }
    records = [create_message("assistant", [call]), create_message("user", [result])] * 2
    records += [
        create_message("user", [refusal]),
        {"type": "system", "subtype": "compact_boundary"},
        create_message("user", "Rounding is half done.", isCompactSummary=True),
    ]
    write_claude_code(repo.path, extra_records=records)
    project_store.sessions.import_transcripts()

    session = project_store.sessions.get_session("s")
    assert (session.compaction_count, session.repeated_failures) == (1, {"make test": 2})
    assert session.modules == ("billing",)
    assert session.turns[-1].content == "Use tox."
    assert [m.content for m in project_store.query(type="checkpoint")] == ["Rounding is half done."]


def test_unknown_records_are_counted_and_a_partial_line_is_not(repo, project_store):
    path = write_claude_code(repo.path, extra_records=[{"type": "hologram"}])
    path.write_text(path.read_text() + 'not JSON\n{"type": "us')
    assert project_store.sessions.import_transcripts().turn_count == 2
    assert project_store.sessions.count_unknown_records() == {"claude-code": 2}


def test_corrupt_file_is_reported_and_others_are_imported(repo, project_store):
    path = WRITERS["codex"](repo.path, "s2")
    path.write_bytes(b"not compressed")
    write_claude_code(repo.path)
    report = project_store.sessions.import_transcripts()
    assert report.turn_count == 2
    assert [str(path) in error for error in report.errors] == [True]


@pytest.mark.parametrize("client", WRITERS)
@settings(max_examples=40)
@given(data=st.data(), value=st.sampled_from([None, 1e300, "x", [], [1], {}, {"a": []}]))
def test_reader_survives_a_field_of_any_type(client, repo, data, value):
    with open_transcript(WRITERS[client](repo.path)) as file:
        records = [json.loads(line) for line in file]
    container = records
    while True:
        key = data.draw(
            st.sampled_from(
                list(container) if isinstance(container, dict) else range(len(container))
            )
        )
        if not (
            container[key] and isinstance(container[key], dict | list) and data.draw(st.booleans())
        ):
            break
        container = container[key]
    container[key] = value
    transcript = Transcript(client, "s1")
    READERS[client](records, transcript)
    transcript.end_turn()
    assert transcript.turns


def test_forgotten_turn_returns_neither_from_its_transcript_nor_from_a_fork(repo, project_store):
    write_claude_code(repo.path)
    project_store.sessions.import_transcripts()
    project_store.sessions.end_session("s1")
    project_store.forget(project_store.sessions.get_session("s1").turns[0].id)
    write_claude_code(repo.path, extra_records=[{"type": "summary"}])
    write_claude_code(repo.path, "fork")
    project_store.sessions.import_transcripts()

    assert [memory.content for memory in project_store.query(all=True)] == [REPLY, REPLY]


def test_memory_directory_is_kept_in_step(repo, project_store):
    directory = write_claude_code(repo.path).parent / "memory"
    directory.mkdir()
    (directory / "build.md").write_text("The build needs Node 24.\n")
    assert project_store.sessions.import_transcripts().note_count == 1
    assert project_store.sessions.sync_memory_directory() == 0
    (directory / "build.md").write_text("The build needs Node 26 now.\n")
    project_store.sessions.sync_memory_directory()
    [note] = project_store.query()
    assert ("Node 26" in note.content, note.role, note.is_local_only) == (True, "assistant", True)
    shutil.rmtree(directory)
    project_store.sessions.sync_memory_directory()
    assert project_store.query() == []


def test_local_turns_are_served_and_forgotten_through_a_postgres_store(repo, postgres_url):
    write_claude_code(repo.path)
    with salience.open(postgres_url, directory=repo.path, embedder=embed_bag_of_words) as store:
        store.remember("The ledger is in billing.")
        store.sessions.import_transcripts()
        store.sessions.end_session("s1")
        assert store.embed_missing() == 3

        [hit] = store.recall("half to even", k=1, type="episodic")
        assert store.get(hit.memory.id).content == PROMPT
        assert f'user said: "{PROMPT}"' in store.context("How does the ledger round?").text
        assert f'said: "Goal: {PROMPT}' in store.context().text
        assert store.scope(track_repository=False).recall("half to even", mode="keyword") == []

        assert store.forget(hit.memory.id) == 2  # with the checkpoint that quotes it
        assert store.forget_where(session="s1") == 1
        assert list_texts(store) == []


def test_chat_exports_keep_only_the_current_branch(project_store):
    def create_node(parent, role, text):
        return {
            "parent": parent,
            "message": {"author": {"role": role}, "content": {"parts": [text]}},
        }

    mapping = {
        "a": create_node(None, "user", PROMPT),
        "b": create_node("a", "assistant", REPLY),
        "c": create_node("a", "assistant", "A discarded reply."),
    }
    chatgpt = [{"id": "c1", "create_time": 1.7e9, "mapping": mapping, "current_node": "b"}]
    claude = [
        {"uuid": "c2", "chat_messages": [{"sender": "human", "text": "Hi", "created_at": TIME}]}
    ]
    for export in chatgpt, claude, claude:
        project_store.import_from(json.dumps(export).encode())

    assert list_texts(project_store) == ["Hi", PROMPT, REPLY]
    assert not any(memory.is_local_only for memory in project_store.query(all=True))


def test_turn_tagged_for_publication_stays_out_of_the_generated_file(repo, project_store):
    repo.commit("Start", {"README.md": "An app."})
    project_store.repository.init()
    [turn] = project_store.sessions.record_exchange("s1", client="codex", prompt=PROMPT)
    project_store.update(turn.id, tags={**turn.tags, "publish": "yes"}, type="note")
    project_store.remember("A published note.", tags={"publish": "yes"})
    Command(SALIENCE_EMBEDDER="none")("generate", "agents-md", cwd=repo.path)

    text = (repo.path / "AGENTS.md").read_text()
    assert "A published note." in text
    assert PROMPT not in text


def test_dashboard_finds_a_turn_and_promotes_it(repo, store):
    [turn] = store.sessions.record_exchange("s1", client="codex", prompt=f"<b>{PROMPT}")
    with run_dashboard(store) as dashboard:
        client = DashboardClient(dashboard.url)
        assert "id=s1" in client.get("sessions").text
        for fields in {"q": "ledger"}, {"id": "s1"}:
            page = client.get("sessions", **fields).text
            assert f"&lt;b&gt;{PROMPT}" in page
            assert f"memories/{turn.id}/promote" in page
        assert client.get(f"memories/{turn.id}").status == 200
        assert client.post(f"memories/{turn.id}/promote", content="Round evenly.").status == 303

    [note] = store.query()
    assert (note.content, note.type, note.captured) == ("Round evenly.", "note", False)


def test_commands_import_list_and_show_sessions(repo):
    cli = Command(SALIENCE_EMBEDDER="none")
    write_claude_code(repo.path, prompt="Clear \x1b[2J the screen", extra_records=[{"type": "x"}])

    assert "Found 1 past agent session" in cli("init", cwd=repo.path).stderr
    assert cli("sessions", "import", cwd=repo.path).stdout == "Added 2 turns from 1 session.\n"
    assert "Clear \\x1b[2J the screen" in cli("sessions", "list", cwd=repo.path).stdout
    shown = cli("sessions", "show", "s1", cwd=repo.path).stdout
    assert EDITED_FILE in shown
    assert "\x1b" not in shown
    assert "unknown shape" in cli("doctor", cwd=repo.path, check=False).stdout
    assert "is not in one" in cli.run_failing("sessions", "import")


def test_session_id_from_list_selects_its_turns(repo):
    cli = Command(SALIENCE_EMBEDDER="none")
    write_claude_code(repo.path, session="bbbb2222-0000-4000-8000-000000000001")
    cli("sessions", "import", cwd=repo.path)
    session_id = cli("sessions", "list", cwd=repo.path).stdout.splitlines()[-1].split()[0]
    cli("forget", "--session", session_id, "--yes", cwd=repo.path)
    assert session_id not in cli("sessions", "list", cwd=repo.path).stdout
