import dataclasses
import math
from datetime import date, datetime, timedelta
from enum import Enum

import pytest

import salience
from salience import InvalidInput, NotFound
from tests.helpers.fakes import NOW, get_contents, time_ago


def test_package_exports_only_public_names():
    assert [getattr(salience, name).__name__ for name in salience.__all__] == salience.__all__
    assert set(salience.__all__) <= set(dir(salience))
    assert not hasattr(salience, "Engine")


def test_every_field_survives_reopening(open_store):
    fields = {
        "type": "decision",
        "role": "assistant",
        "module": "api",
        "files": ("src/a b.py", "docs/é.md"),
        "tags": {"team": "core"},
        "metadata": {"n": 1, "deep": {"list": [1.5, None, True, "中"]}},
        "importance": 0.9,
        "key": "rpc",
        "session": "s1",
        "author": "Ann",
        "pinned": True,
        "created_at": time_ago(days=2, microseconds=7),
    }
    written = open_store().remember("Use tRPC\n\tfor «APIs» 🙂", ttl="3d", **fields)
    read = open_store().get(written.id)
    assert read == written
    assert {name: getattr(read, name) for name in fields} == fields
    assert read.expires_at == fields["created_at"] + timedelta(days=3)


def test_remember_applies_defaults(store):
    note = store.remember("a note")
    assert (note.type, note.role, note.importance, note.created_at) == ("note", "user", 0.5, NOW)
    assert (note.status, note.shared, note.quality_score) == ("active", True, 60)
    assert store.remember("a turn", session="s").type == "episodic"
    assert store.remember_many([{"content": "bulk"}])[0].role == "system"


def test_result_is_frozen_and_copies_arguments(store):
    metadata = {"list": [1]}
    memory = store.remember("x", metadata=metadata)
    metadata["list"].append(2)
    assert memory.metadata == {"list": [1]}
    with pytest.raises(dataclasses.FrozenInstanceError):
        memory.content = "y"


def test_with_fields_rejects_unknown_field(store):
    memory = store.remember("x")
    assert memory.with_fields({"pinned": True}).pinned
    with pytest.raises(TypeError, match="no field 'pined'"):
        memory.with_fields({"pined": True})


def test_duplicate_returns_existing_memory(store):
    first = store.remember("same", tags={"a": "1", "b": "2"})
    assert store.remember("same", tags={"b": "2", "a": "1"}, importance=0.9) == first
    duplicates = store.remember_many([{"content": "new"}, {"content": "new"}])
    assert duplicates[0].id == duplicates[1].id
    assert len(store) == 2


@pytest.mark.parametrize(
    "difference",
    [{"type": "debt"}, {"author": "Bo"}, {"key": "k"}, {"module": "m"}, {"tags": {"a": "b"}},
     {"metadata": {"a": 1}}, {"session": "s", "type": "note"}],
)  # fmt: skip
def test_different_field_creates_new_memory(store, difference):
    assert store.remember("same").id != store.remember("same", **difference).id


def test_only_live_memories_outside_sessions_are_duplicates(store, clock):
    store.reverse(store.remember("reversed").id)
    store.remember("expired", ttl=1)
    store.remember("ok", session="s")
    clock.advance(seconds=1)
    store.remember_many([{"content": "reversed"}, {"content": "expired"}])
    store.remember("ok", session="s")
    assert (len(store), store.count(all=True)) == (4, 6)


def test_duplicate_merges_pinned_and_expiry(store, clock):
    first = store.remember("keep", ttl="1h")
    again = store.remember("keep", pinned=True)
    clock.advance(days=1)
    assert again.id == first.id
    assert [memory.pinned for memory in store.query()] == [True]


def test_duplicate_adds_its_files(store):
    first = store.remember("Generated", files=["a.py"])
    store.remember_many({"content": "Generated", "files": [path]} for path in ("b.py", "a.py"))
    assert store.get(first.id).files == ("a.py", "b.py")
    assert store.count(files="b.py") == len(store) == 1


def test_remember_many_is_atomic_and_ordered(store):
    with pytest.raises(InvalidInput, match="Memory 2: content is empty"):
        store.remember_many([{"content": "fine"}, {"content": " "}])
    with pytest.raises(NotFound):
        store.remember_many([{"content": "fine"}, {"content": "b", "supersedes": "zzzz"}])
    assert len(store) == 0
    texts = [f"text {n}" for n in range(300)]
    assert get_contents(store.remember_many({"content": text} for text in texts)) == texts


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"content": ""}, "empty"),
        ({"content": b"x"}, "must be a string"),
        ({"content": "a\0b"}, "NUL"),
        ({"content": "\ud800"}, "not valid Unicode"),
        ({"content": "x" * (2**20 + 1)}, "limit"),
        ({"importance": math.nan}, "finite"),
        ({"importance": 2}, "from 0 to 1"),
        ({"created_at": "soon"}, "not a date"),
        ({"created_at": datetime(2026, 1, 1)}, "no time zone"),  # noqa: DTZ001
        ({"ttl": "a while"}, "not a duration"),
        ({"ttl": -1}, "above 0"),
        ({"ttl": 1e300}, "9999"),
        ({"type": "two words"}, "one word"),
        ({"role": "boss"}, "one of"),
        ({"tags": {"n": 1}}, "must be a string"),
        ({"metadata": {"n": math.inf}}, "finite"),
        ({"metadata": {"when": NOW}}, "datetime"),
        ({"metadata": {1: 1}}, "keys"),
        ({"metadata": {"big": "x" * 2**18}}, "limit"),
        ({"metadata": {"n": [10**5000]}}, "4,000 digits"),
        ({"importance": 10**5000}, "oversized int"),
        ({"pinned": "false"}, "true or false"),
        ({"vector": [0.0] * 384}, "all zeros"),
        ({"vector": [math.nan] * 384}, "NaN"),
        ({"vector": [1.0, 2.0]}, "2 dimensions"),
        ({"vector": "words"}, "list of numbers"),
        ({"colour": "red"}, "no field 'colour'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_input_names_cause_and_stores_nothing(store, fields, cause):
    store.remember("first")
    with pytest.raises(InvalidInput, match=cause):
        store.remember_many([{"content": "fine"}, {"content": "x"} | fields])
    assert store.count(all=True) == 1


def test_circular_metadata_raises_invalid_input(store):
    loop = {}
    loop["a"] = loop["b"] = loop
    with pytest.raises(InvalidInput, match="nested"):
        store.remember("x", metadata=loop)


@pytest.mark.parametrize("created_at", ["2026-03-01", date(2026, 3, 1), "2026-03-01T02:00+02:00"])
def test_created_at_accepts_date_and_iso_strings(store, created_at):
    assert store.remember("x", created_at=created_at).created_at == time_ago(days=3, hours=12)


def test_get_accepts_unique_id_prefix(store):
    memories = store.remember_many({"content": f"text {n}"} for n in range(40))
    assert store.get(memories[0].short_id.upper()) == memories[0]
    prefixes = [memory.id[0] for memory in memories]
    with pytest.raises(InvalidInput, match="Several ids"):
        store.get(max(prefixes, key=prefixes.count))
    with pytest.raises(NotFound):
        store.get("uuuu")
    for invalid_id in "", "%", "a_b", None:
        with pytest.raises(InvalidInput):
            store.get(invalid_id)


def test_remember_redacts_and_reports_secrets(store):
    secret = "AKIA" + "Q3EGRWN7ZL5TXK2M"
    memory = store.remember(f"the key is {secret}", metadata={"password": "hunter2hunter2"})
    stored = str(store.get(memory.id).to_json())
    assert secret not in stored
    assert "hunter2" not in stored
    assert len(memory.redactions) == 2


@pytest.mark.parametrize("field", ["module", "author", "session", "role"])
def test_enum_member_is_stored_as_its_value(store, field):
    member = Enum("Names", {"TOOL": "tool"}, type=str).TOOL
    store.remember("One", **{field: member})
    store.remember("Two", **{field: "tool"})
    assert store.count(**{field: member}) == store.count(**{field: "tool"}) == 2
    assert store.verify().problems == ()
