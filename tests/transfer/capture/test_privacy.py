"""Captured text is in the local store, which nothing that shares a store can reach."""

import io
from pathlib import Path

import pytest

import salience
from salience.embedding.openai import OpenAIEmbedder
from salience.migration import migrate
from salience.server.api.app import create_app
from salience.upkeep import encryption
from tests.helpers.fakes import Command, embed_bag_of_words
from tests.helpers.remote import serve_in_thread
from tests.helpers.transcripts import PROMPT, REPLY, write_claude_code

NOTE = "The ledger is in billing."


@pytest.fixture
def captured_store(repo, project_store):
    write_claude_code(repo.path)
    project_store.remember(NOTE)
    project_store.sessions.import_transcripts()
    return project_store


def list_contents(store, **options):
    return [memory.content for memory in store.query(all=True, sort="oldest", **options)]


def is_in_files(text, path):
    """Return whether the store at `path`, or its write-ahead log, contains `text`."""
    path = Path(path)
    return any(text.encode() in file.read_bytes() for file in path.parent.glob(f"{path.name}*"))


def test_file_export_and_backup_have_no_captured_text(captured_store, tmp_path):
    output = io.StringIO()
    captured_store.export_to(output, all_namespaces=True)
    captured_store.backup(tmp_path / "backup.db")

    assert NOTE in output.getvalue()
    assert PROMPT not in output.getvalue()
    for path in captured_store.location, tmp_path / "backup.db":
        assert is_in_files(NOTE, path)
        assert not is_in_files(PROMPT, path)
    assert is_in_files(PROMPT, captured_store.sessions.location)


def test_server_does_not_serve_captured_text(captured_store, tmp_path):
    _, token = captured_store.tokens.create("write")
    [turn, _] = captured_store.sessions.get_session("s1").turns
    with (
        serve_in_thread(create_app(captured_store)) as url,
        salience.open(url, token=token, directory=tmp_path) as remote,
    ):
        assert list_contents(remote) == [NOTE]
        assert PROMPT not in remote.context(PROMPT.split()[-1]).text
        with pytest.raises(salience.NotFound):
            remote.get(turn.id)


def test_lists_and_counts_merge_both_stores(captured_store):
    assert list_contents(captured_store) == [PROMPT, REPLY, NOTE]
    assert list_contents(captured_store, offset=1, limit=1) == [REPLY]
    assert len(captured_store) == captured_store.get_status().memories == 3


def test_verify_and_compact_cover_the_local_store(store, clock):
    store.sessions.record_summary("s1", "Half of the packages are moved.", client="codex")
    assert store.verify().memories == 1
    clock.advance(days=15)
    assert store.compact().expired == 1


def test_only_returned_hits_are_counted(captured_store):
    [hit] = captured_store.recall("ledger", k=1)
    used = [memory for memory in captured_store.query(all=True) if memory.access_count]
    assert [memory.id for memory in used] == [hit.memory.id]


def test_migration_takes_turns_and_tombstones_along_locally(repo, captured_store, postgres_url):
    captured_store.forget(captured_store.sessions.get_session("s1").turns[0].id)

    assert migrate(captured_store.location, postgres_url).memories == 1
    with salience.open(postgres_url, directory=repo.path, embedder=None) as store:
        assert list_contents(store) == [REPLY, NOTE]
        store.import_from(write_claude_code(repo.path))
        assert list_contents(store) == [REPLY, NOTE]
        assert list_contents(store.scope(track_repository=False)) == [NOTE]


def test_export_of_the_local_store_is_not_imported_into_postgres(captured_store, postgres_url):
    with (
        salience.open(captured_store.sessions.location, embedder=None) as local_store,
        salience.open(postgres_url, embedder=None) as store,
    ):
        assert len(store.import_records(local_store.export_records()).skipped) == 2
        assert len(store) == 0


def test_encrypt_rekey_and_decrypt_convert_the_local_store(repo, captured_store):
    location = captured_store.location
    local_path = captured_store.sessions.location
    captured_store.close()

    encryption.encrypt(location, "first")
    encryption.rekey(location, "first", "second")
    assert not is_in_files(PROMPT, local_path)
    with salience.open(directory=repo.path, passphrase="second", embedder=None) as store:
        assert PROMPT in list_contents(store)
    encryption.decrypt(location, "second")
    assert is_in_files(PROMPT, local_path)


def test_passphrase_encrypts_the_local_store_of_postgres(repo, postgres_url):
    write_claude_code(repo.path)
    run = Command(
        SALIENCE_STORE=postgres_url, SALIENCE_PASSPHRASE="secret", SALIENCE_EMBEDDER="none"
    )
    run("sessions", "import", cwd=repo.path)
    local_path = run("sessions", "path", cwd=repo.path).stdout.strip()

    assert PROMPT in run("recall", PROMPT, cwd=repo.path).stdout
    assert not is_in_files(PROMPT, local_path)
    run("decrypt", cwd=repo.path)
    assert is_in_files(PROMPT, local_path)


@pytest.mark.parametrize(
    ("url", "is_sent"), [("https://models.example/v1", False), ("http://localhost:1/v1", True)]
)
def test_captured_text_reaches_only_an_endpoint_on_this_machine(repo, url, is_sent):
    texts = []

    class RecordingEmbedder(OpenAIEmbedder):
        def embed(self, batch, *, query=False):
            texts.extend(batch)
            return embed_bag_of_words(list(batch))

    with salience.open(directory=repo.path, embedder=RecordingEmbedder(url, "model")) as store:
        store.sessions.record_exchange("s1", client="codex", prompt=PROMPT)
        store.embed_missing()
        store.reembed()
        assert [hit.memory.content for hit in store.recall("ledger")] == [PROMPT]
    assert (PROMPT in texts) == is_sent


def test_captured_correction_marks_a_note_as_outdated_until_dismissed(store, clock):
    note = store.remember("The API server runs on port 8080.")
    clock.advance(days=1)
    [turn] = store.sessions.record_exchange(
        "s1", client="codex", prompt="The API server runs on port 9090."
    )
    store.embed_missing()

    assert f"outdated: see {turn.short_id}" in store.context("Which port is the API on?").text
    store.dismiss_link(note.id, turn.id)
    assert "outdated" not in store.context("Which port is the API on?").text


def test_note_supersedes_a_captured_turn(project_store):
    [turn] = project_store.sessions.record_exchange("s1", client="codex", prompt="Use npm.")
    project_store.remember("Use pnpm.", supersedes=turn.id)
    assert project_store.get(turn.id).status == "superseded"
