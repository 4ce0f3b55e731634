"""Two copies of a store, modified independently, then merged by importing each other's exports."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import salience
from salience.transfer import export_records, import_records
from tests.helpers.fakes import FakeClock, embed_bag_of_words, get_contents


def merge_into(source, target):
    return import_records(target, list(export_records(source)))


@pytest.fixture
def store_pair(open_store, clock):
    """Two namespaces with one memory in common, and a strictly increasing clock."""

    def advance_clock():
        clock.advance(seconds=1)
        return clock()

    local = open_store(namespace="local", clock=advance_clock)
    remote = open_store(namespace="remote", clock=advance_clock)
    id = local.remember("Port 80").id
    merge_into(local, remote)
    return local, remote, id


def test_merge_applies_edits_reversals_and_counters(store_pair):
    local, remote, id = store_pair
    old_records = list(export_records(remote))
    remote.update(id, content="Port 8080", importance=0.9)
    remote.recall("port")
    merge_into(remote, local)
    assert get_contents(local.history(id)) == ["Port 80", "Port 8080"]
    assert (local.get(id).importance, local.get(id).access_count) == (0.9, 1)
    assert get_contents(local.recall("8080", mode="keyword")) == ["Port 8080"]
    assert local.recall("80", mode="keyword") == []
    remote.reverse(id, reason="moved")
    assert merge_into(remote, local).updated == 1
    assert import_records(local, old_records).updated == 0
    assert (len(local), local.events(id)[-1].reason) == (0, "moved")


def test_concurrent_edits_keep_latest_content_and_full_history(store_pair):
    local, remote, id = store_pair
    local.update(id, content="Port 1")
    remote.update(id, content="Port 2")
    merge_into(remote, local)
    merge_into(local, remote)
    for store in local, remote:
        assert get_contents(store.history(id)) == ["Port 80", "Port 1", "Port 2"]
        assert get_contents(store.query()) == ["Port 2"]


def test_merge_takes_most_recently_changed_value_of_each_field(store_pair):
    local, remote, id = store_pair
    local.update(id, pinned=True, tags={"a": "b"}, importance=0.1)
    pinned_records = list(export_records(local))
    remote.update(id, content="Port 2")
    remote.update(id, importance=0.9)
    merge_into(remote, local)
    merge_into(local, remote)
    for memory in local.get(id), remote.get(id):
        actual = (memory.content, memory.pinned, memory.tags, memory.importance)
        assert actual == ("Port 2", True, {"a": "b"}, 0.9)
    remote.update(id, pinned=False)
    merge_into(remote, local)
    import_records(local, pinned_records)
    assert not local.get(id).pinned


def test_merge_leaves_one_active_memory_per_key(store_pair):
    local, remote, _ = store_pair
    remote.remember("blue", key="colour")
    latest = local.remember("red", key="colour")
    merge_into(remote, local)
    assert get_contents(local.query(key="colour")) == ["red"]
    assert get_contents(local.history(latest.id)) == ["blue", "red"]


def test_merge_pairs_duplicates_written_in_both_stores(store_pair):
    local, remote, _ = store_pair
    local_memory = local.remember("Use tRPC")
    remote_memory = remote.remember("Use tRPC", pinned=True)
    assert merge_into(remote, local).added == 0
    assert local.get(local_memory.id).pinned
    remote.reverse(remote_memory.id)
    assert merge_into(remote, local).added == 0
    assert local.get(local_memory.id).status == "reversed"


def test_merge_accepts_manual_edits_and_concatenated_exports(store_pair):
    local, remote, id = store_pair
    [record] = export_records(local)
    import_records(local, [record | {"content": "Port 81", "module": "api"}])
    assert get_contents(local.query(module="api")) == ["Port 81"]
    assert sorted(get_contents(local.history(id))) == ["Port 80", "Port 81"]
    remote.update(id, content="Port 2")
    third = local.scope(namespace="third")
    import_records(third, [record | {"namespace": "remote"}, *export_records(remote)])
    assert get_contents(third.history(id)) == ["Port 80", "Port 2"]


STEPS = st.tuples(
    st.sampled_from(
        ["remember", "remember_with_key", "edit", "set_importance", "reverse", "restore", "merge"]
    ),
    st.booleans(),
    st.integers(0, 3),
    st.sampled_from("abc"),
)


def get_all_contents(store):
    return set(get_contents(store.query(all=True)))


def get_live_state(store):
    return {(memory.content, memory.key, memory.importance) for memory in store.query()}


def is_earlier_version(store, memory):
    return any(event.reason == "edited" for event in store.events(memory.id))


def merge_and_verify(source, target):
    expected = get_all_contents(source) | get_all_contents(target)
    records = list(export_records(source))
    import_records(target, records)
    assert get_all_contents(target) == expected
    assert len(target.query(key="k")) <= 1
    merged_records = list(export_records(target))
    second_report = import_records(target, records)
    assert (second_report.added, second_report.updated) == (0, 0)
    assert list(export_records(target)) == merged_records


@given(st.lists(STEPS, min_size=4, max_size=25))
@settings(max_examples=40)
def test_stores_converge_without_losing_content(steps):
    clock = FakeClock()
    with salience.open(":memory:", embedder=embed_bag_of_words, clock=clock) as first:
        second = first.scope(namespace="second")
        for action, swap, index, text in steps:
            clock.advance(seconds=1)
            store = second if swap else first
            other = first if swap else second
            memories = [
                memory
                for memory in store.query(all=True, sort="oldest")
                if not is_earlier_version(store, memory)
            ]
            if action == "merge":
                merge_and_verify(store, other)
            elif action in ("remember", "remember_with_key") or not memories:
                store.remember(text, key="k" if action == "remember_with_key" else None)
            elif action in ("edit", "set_importance"):
                change = {"content": text} if action == "edit" else {"importance": ord(text) / 100}
                store.update(memories[index % len(memories)].id, **change)
            else:
                getattr(store, action)(memories[index % len(memories)].id)
        for _ in range(2):
            merge_and_verify(first, second)
            merge_and_verify(second, first)
        assert get_live_state(first) == get_live_state(second)
        assert first.verify().ok


def test_merge_reindexes_memory_changed_to_raw_type(store_pair):
    local, remote, id = store_pair
    remote.update(id, type="episodic")
    merge_into(remote, local)
    assert local.get(id).type == "episodic"
    assert local.verify().ok


@pytest.mark.parametrize("type", ["note", "episodic"])
def test_merge_reindexes_edited_duplicate(store_pair, type):
    local, remote, _ = store_pair
    local_memory = local.remember("Use pnpm")
    remote_memory = remote.remember("Use pnpm")
    merge_into(remote, local)
    remote.update(remote_memory.id, type=type)
    remote.update(remote_memory.id, content="Use yarn")
    merge_into(remote, local)
    assert get_contents(local.history(local_memory.id)) == ["Use pnpm", "Use yarn"]
    assert local.verify().ok
