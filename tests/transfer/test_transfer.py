"""Import and export through the library and the command line."""

import io
import json
import os
import stat
from pathlib import Path

import pytest

import salience
from salience import InvalidInput, StoreError
from salience.core.writer import Writer
from salience.transfer import export_records, import_records
from tests.helpers.fakes import embed_bag_of_words, get_contents, time_ago

SAMPLES = sorted((Path(__file__).parents[1] / "fixtures" / "formats").iterdir())
SECRET = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6"


def export_bytes(store, **options):
    output = io.StringIO()
    store.export_to(output, **options)
    return output.getvalue().encode()


def encode_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@pytest.fixture
def populated_store(store, clock):
    """A store that uses every kind of field, status and event."""
    store.remember("Old news", created_at=time_ago(days=9), ttl="1d")
    store.remember("Port 80", key="port", created_at=time_ago(days=3))
    store.remember("Port 8080", key="port", tags={"a": "b"}, metadata={"n": [1, None]}, pinned=True)
    edited = store.remember("Tabs \x1b[31m\u2028", files=["a.py"], module="ui", author="Zoë")
    store.scope(agent="a").remember("Private plan " + "word " * 400)
    with store.session("s") as session:
        for text in "yes", "no", "yes":
            session.add(text)
    clock.advance(hours=1)
    store.update(edited.id, content="Spaces")
    store.reverse(store.remember("Use Redis", type="decision").id, reason="Too costly")
    with store._scope.write(store._scope.get_view(live=False).filter) as writer:
        writer.update_memory(
            writer.get_memory(edited.id), {"anchor": "ab12" * 10, "branch": "main"}
        )
    store.recall("port")
    store.context()
    return store


@pytest.mark.parametrize("format", ["jsonl", "json"])
def test_json_export_round_trips_all_fields_and_events(populated_store, clock, format):
    data = export_bytes(populated_store, format=format)
    with salience.open(":memory:", embedder=embed_bag_of_words, clock=clock) as copy:
        assert copy.import_from(data).added == populated_store.count(all=True) == 10
        query_options = {"all": True, "sort": "oldest"}
        assert copy.query(**query_options) == populated_store.query(**query_options)
        for memory in populated_store.query(all=True):
            assert copy.events(memory.id) == populated_store.events(memory.id)
            assert copy.history(memory.id) == populated_store.history(memory.id)
        clock.advance(days=30)
        assert export_bytes(copy, format=format) == data
        assert get_contents(copy.recall("spaces", k=1, mode="vector")) == ["Spaces"]
    assert b"\x1b" not in data


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_import_of_own_export_is_noop(populated_store, format):
    before = populated_store.query(all=True)
    report = populated_store.import_from(export_bytes(populated_store, format=format))
    assert (report.added, report.updated) == (0, 0)
    assert len(report.skipped) == (3 if format == "csv" else 0)
    assert populated_store.query(all=True) == before


class FakeEmbedder:
    def __init__(self, name):
        self.name = name
        self.call_count = 0

    def embed(self, texts, *, query=False):
        self.call_count += 1
        return embed_bag_of_words([f"{self.name} {text}" for text in texts])


@pytest.mark.parametrize("model_name", [None, "one", "other"])
def test_import_reuses_vectors_only_from_compatible_model(open_store, model_name):
    source = open_store(embedder=FakeEmbedder("one"))
    source.remember_many([{"content": "short"}, {"content": "long text. " * 200}])
    embedder = model_name and FakeEmbedder(model_name)
    copy = open_store(embedder=embedder, namespace="copy")
    copy.import_from(export_bytes(source, vectors=True))
    models = {record["embedding"]["model"] for record in export_records(copy, vectors=True)}
    assert models == {model_name or "one"}
    assert not embedder or embedder.call_count == (model_name == "other")
    [vector] = (embedder or FakeEmbedder("one")).embed(["short"])
    assert copy.recall(vector=vector, k=1)[0].breakdown.similarity > 0.998


def test_import_keeps_caller_supplied_vectors(open_store):
    source = open_store(embedder=None)
    copy = open_store(embedder=None, namespace="copy")
    source.remember_many([{"content": "x", "vector": [1, 0]}, {"content": "y", "vector": [0, 1]}])
    import_records(copy, export_records(source, vectors=True))
    assert get_contents(copy.recall(vector=[0.1, 1], k=1)) == ["y"]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_repeated_import_is_noop(store, clock, sample):
    first_report = store.import_from(sample)
    before = export_bytes(store)
    clock.advance(days=1)
    assert first_report.added == len(store.import_from(sample).duplicates) > 0
    assert export_bytes(store) == before


def test_import_adds_turns_versions_and_expired_rows_once(store, clock):
    store.remember("typed here")
    data = encode_json_lines(
        *({"content": text, "session": "s"} for text in ("yes", "no", "yes", "no")),
        *({"content": text, "key": "k"} for text in "aabab"),
        {"content": "gone", "created_at": "2020-01-01", "ttl": "1d"},
        {"content": "going", "ttl": "1h"},
        {"content": "typed here"},
    )
    assert store.import_from(data).added == 10
    assert get_contents(store.session("s").turns()) == ["yes", "no", "yes", "no"]
    assert get_contents(store.query(key="k")) == ["b"]
    assert get_contents(store.query(role="user")) == ["typed here"]
    store.reverse(store.query(role="user")[0].id)
    clock.advance(days=1)
    before = export_bytes(store)
    assert store.import_from(data).added == 0
    assert export_bytes(store) == before
    new_turns = encode_json_lines(
        {"content": "more?", "session": "s"}, {"content": "yes", "session": "s"}
    )
    assert store.import_from(data + new_turns).added == 2


def test_forget_deletes_aliases_of_imported_duplicate(store):
    memory = store.remember("typed here")
    store.import_from(encode_json_lines({"content": "typed here"}))
    store.forget(memory.id)
    with store._scope.read() as table:
        assert table.get_records("aliases") == {}


def test_dry_run_reports_without_writing(open_store):
    embedder = FakeEmbedder("one")
    store = open_store(embedder=embedder)
    data = encode_json_lines({"content": "a"}, {"content": "a"}, {"content": f"token {SECRET}"})
    report = store.import_from(data, dry_run=True)
    assert (report.added, report.duplicates) == (2, ("standard input, line 2",))
    assert [location for location, _ in report.secrets] == ["standard input, line 3"]
    assert (store.namespaces(), embedder.call_count) == ([], 0)
    assert store.import_from(data).to_json() == report.to_json() | {"dryRun": False}


NATIVE_RECORD = {"id": "a" * 16, "content": "x", "createdAt": "2026-01-01T00:00:00Z", "events": []}
REVERSAL_EVENT = {"kind": "reversed", "at": "2026-01-02T00:00:00Z"}


@pytest.mark.parametrize(
    "overrides",
    [
        *({name: [[]]} for name in ("id", "content", "type", "role", "agent", "namespace", "key")),
        *({name: "--x" * 999} for name in ("id", "anchor", "basis", "branch", "updatedAt")),
        *({name: -1} for name in ("importance", "accessCount", "pinned", "tags", "editedAt")),
        {"id": None},
        {"status": "reversed"},
        {"colour": "red"},
        {"changedAt": {"pinned": "never"}},
        {"aliases": ["x"]},
        {"events": [3]},
        {"events": [{"kind": "reversed"}]},
        {"events": [REVERSAL_EVENT | {"kind": []}]},
        {"events": [REVERSAL_EVENT | {"successorId": "'"}]},
        {"events": [REVERSAL_EVENT | {"reason": 1}]},
        {"embedding": "x"},
        {"embedding": {"vectors": []}},
        {"embedding": {"vectors": ["AAA="]}},
        {"embedding": {"vectors": ["!"]}},
    ],
)
def test_invalid_record_aborts_import_and_names_location(store, overrides):
    with pytest.raises(InvalidInput, match="standard input, line 2"):
        store.import_from(encode_json_lines({"content": "fine"}, NATIVE_RECORD | overrides))
    assert store.namespaces() == []


def test_import_rejects_vector_with_wrong_dimensions(store):
    store.remember("a")
    with pytest.raises(InvalidInput, match=r"line 1: .* 2 dimensions"):
        store.import_from(encode_json_lines({"content": "b", "vector": [1, 2]}))


def test_import_redacts_native_records(store):
    secrets = {
        "content": SECRET,
        "tags": {"t": SECRET},
        "events": [REVERSAL_EVENT | {"reason": SECRET}],
    }
    assert store.import_from(encode_json_lines(NATIVE_RECORD | secrets)).secrets
    assert SECRET.encode() not in export_bytes(store)


def test_multi_namespace_import_is_isolated_and_atomic(store, clock, monkeypatch):
    for name in "ab":
        store.scope(namespace=name).remember(f"in {name}")
    assert export_bytes(store) == b""
    data = export_bytes(store, all_namespaces=True)
    insert_memories = Writer.insert_memories

    def fail_in_namespace_b(writer, drafts):
        if writer.table.state.name == "b":
            raise StoreError("The disk is full.")
        insert_memories(writer, drafts)

    with salience.open(":memory:", embedder=None, clock=clock) as copy:
        with pytest.raises(InvalidInput, match=r"line 2 .*--all-namespaces"):
            copy.import_from(data)
        with monkeypatch.context() as patched, pytest.raises(StoreError):
            patched.setattr(Writer, "insert_memories", fail_in_namespace_b)
            copy.import_from(data, all_namespaces=True)
        assert copy.namespaces() == []
        copy.import_from(data, all_namespaces=True)
        assert export_bytes(copy, all_namespaces=True) == data


def test_transfer_cannot_read_or_modify_private_memories_of_other_agent(store):
    agent_a = store.scope(agent="a")
    agent_b = store.scope(agent="b")
    private = agent_a.remember("a's plan", key="plan")
    before = export_bytes(agent_a)
    assert export_bytes(agent_b) == b""
    assert len(agent_b.import_from(before).skipped) == 1
    colliding_record = json.loads(before) | {
        "agent": "b",
        "status": None,
        "events": [REVERSAL_EVENT],
    }
    for expected in 1, 0:
        assert agent_b.import_from(encode_json_lines(colliding_record)).added == expected
    assert agent_b.import_from(encode_json_lines({"content": "a's plan", "key": "plan"})).added == 1
    agent_b.import_from(
        encode_json_lines({"content": "new", "key": "plan", "agent": "a", "shared": True})
    )
    assert agent_a.history(private.id) == [private]
    assert {memory.agent for memory in agent_b.query(all=True)} == {"b"}


def test_transfer_rejects_store_file_and_its_links(path, tmp_path):
    salience.open(path, embedder=None).close()
    (tmp_path / "symlink").symlink_to(path)
    with salience.open(tmp_path / "symlink", embedder=None) as store:
        store.remember("precious")
        (tmp_path / "directory_link").symlink_to(path.parent)
        os.link(f"{path}-wal", tmp_path / "hard_link")
        sidecar_paths = (
            f"{tmp_path}/directory_link/{path.name}-{suffix}"
            for suffix in ("wal", "shm", "journal")
        )
        for target in path, tmp_path / "symlink", tmp_path / "hard_link", *sidecar_paths:
            with pytest.raises(InvalidInput, match="store's own file"):
                store.export_to(target, overwrite=True)
        with pytest.raises(InvalidInput, match="store's own file"):
            store.import_from(path)
        assert get_contents(store.query()) == ["precious"]


def test_export_file_is_private_atomic_and_requires_overwrite(populated_store):
    def raise_interrupt(completed, total):
        raise KeyboardInterrupt

    target = Path("out.jsonl")
    assert populated_store.export_to(target, type="decision") == 1
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    before = target.read_bytes()
    with pytest.raises(InvalidInput, match="exists"):
        populated_store.export_to(target)
    with pytest.raises(KeyboardInterrupt):
        populated_store.export_to(target, overwrite=True, progress=raise_interrupt)
    assert (list(Path().iterdir()), target.read_bytes()) == ([target], before)
    populated_store.export_to(target, overwrite=True)
    assert target.read_bytes() == export_bytes(populated_store)


def test_import_and_export_commands_round_trip(cli, path, tmp_path):
    data = f"Text;Date\nFirst;03/04/2026\nkey {SECRET};\n"
    assert "line 2" in cli.run_failing("import", "-", input=data)
    dry_run_output = cli("import", "-", "--date-order", "dmy", "--dry-run", input=data).stdout
    assert dry_run_output.startswith("Would add 2 memories") and "line 3: secret" in dry_run_output
    assert not path.exists()
    assert cli.run_json("import", "-", "--date-order", "dmy", input=data)["added"] == 2
    [first] = cli.run_json("export", "--until", "2026-04-03")
    assert (first["content"], first["role"]) == ("First", "system")
    cli("export", "out.csv")
    assert "--force" in cli.run_failing("export", "out.csv")
    assert cli("export", "out.csv", "--force", "--store", "typo.db", check=False).returncode
    assert cli.run_json("import", "out.csv", "--store", tmp_path / "other.db")["added"] == 2


def test_failed_import_removes_only_newly_created_store(cli, path, tmp_path):
    file = tmp_path / "invalid.jsonl"
    file.write_text('{"content": "fine"}\n{"content": 5, ')
    assert "line 2" in cli.run_failing("import", file)
    assert list(path.parent.iterdir()) == []
    assert cli.run_json("status")["location"] == str(path)
    salience.open(path).close()
    assert "line 2" in cli.run_failing("import", file)
    assert path.exists()
