import pickle

import pytest

from salience import InvalidInput, NotFound
from tests.helpers.fakes import NOW, get_contents, time_ago


def get_statuses(memories):
    return [(memory.content, memory.status) for memory in memories]


def test_same_key_supersedes_and_history_lists_versions(store, clock):
    versions = []
    for text in "one", "two", "one":
        versions.append(store.remember(text, key="k"))
        clock.advance(hours=1)
    assert get_contents(store.query()) == ["one"]
    for version in versions:
        chain = get_statuses(store.history(version.id))
        assert chain == [("one", "superseded"), ("two", "superseded"), ("one", "active")]


def test_same_key_within_batch_supersedes_in_order(store):
    stored = store.remember_many({"content": text, "key": "k"} for text in "aba")
    assert get_statuses(stored) == [("a", "superseded"), ("b", "superseded"), ("a", "active")]
    assert store.query() == stored[2:]


def test_key_is_scoped_by_author_and_agent(store):
    store.remember("Ann's", key="k", author="Ann")
    store.remember("Bo's", key="k", author="Bo")
    store.scope(agent="a").remember("the agent's", key="k", author="Ann", shared=True)
    assert len(store) == 3


def test_backdated_version_is_stored_as_superseded(store):
    store.remember("new", key="k", created_at=time_ago(days=1))
    assert store.remember("old", key="k", created_at=time_ago(days=5)).status == "superseded"
    assert get_contents(store.query()) == ["new"]
    assert get_contents(store.query(as_of=time_ago(days=3))) == ["old"]


def test_supersedes_is_idempotent_and_rejects_fork(store):
    old = store.remember("port 80")
    new = store.remember("port 90", supersedes=old.short_id)
    assert store.remember("port 90", supersedes=old.id).id == new.id
    with pytest.raises(InvalidInput, match="already superseded"):
        store.remember("port 70", supersedes=old.id)
    assert get_contents(store.recall("port")) == ["port 90"]


def test_remember_reports_conflict_that_supersedes_resolves(store):
    old = store.remember("The staging server is at 10.0.0.1")
    new = store.remember("The staging server is at 10.0.0.2")
    assert (new.conflicts, len(store)) == ((old,), 2)
    store.remember(new.content, supersedes=old.id)
    assert store.query() == [new]


def test_conflicts_of_every_result_survive_close_and_pickle(store):
    old = store.remember("The staging server is at 10.0.0.1")
    new = store.remember("The staging server is at 10.0.0.2")
    store.remember("The staging server is at 10.0.0.3")
    store.close()
    assert old.to_json()["conflicts"] == []
    assert pickle.loads(pickle.dumps(new)).conflicts == new.conflicts == (old,)


def test_supersedes_inherits_omitted_fields(store):
    agent = store.scope(agent="a")
    old = agent.remember("port 80", type="decision", module="api", files=["a.py"], shared=True)
    new = agent.remember("port 90", supersedes=old.id)
    assert (new.type, new.module, new.files, new.shared) == ("decision", "api", ("a.py",), True)
    last = agent.remember("port 70", supersedes=new.id, type="note", files=[], shared=False)
    assert (last.type, last.module, last.files, last.shared) == ("note", "api", (), False)
    turn = store.remember("we use port 60", session="s")
    assert store.remember("port 50", supersedes=turn.id).type == "note"


def test_withdraw_resolves_debt_and_reverses_other_types(store):
    debt = store.withdraw(store.remember("Fix the cache", type="debt").id)
    note = store.withdraw(store.remember("Deploy on Fridays").id)
    assert [store.events(memory.id)[-1].kind for memory in (debt, note)] == ["resolved", "reversed"]


def test_restore_undoes_reverse(store, clock):
    memory = store.remember("use REST", type="decision")
    clock.advance(hours=1)
    reversed_ = store.reverse(memory.id, reason="too chatty")
    assert (reversed_.status, reversed_.quality_breakdown.contradiction) == ("reversed", -25)
    assert (store.query(), store.recall("REST"), store.context().text) == ([], [], "")
    assert store.query(status="reversed") == store.query(all=True) == [reversed_]
    assert store.restore(memory.id) == memory == store.query()[0]
    events = [(event.kind, event.reason) for event in store.events(memory.id)]
    assert events == [("reversed", "too chatty"), ("restored", None)]


def test_restore_supersedes_current_key_holder(store):
    first = store.remember("one", key="k")
    store.remember("two", key="k")
    store.restore(first.id)
    assert get_contents(store.query()) == ["one"]
    assert len(store.history(first.id)) == 2


def test_as_of_returns_past_state(store, clock):
    store.remember("office in Oslo", key="office", created_at=time_ago(days=20))
    store.remember("office in Rome", key="office", created_at=time_ago(days=10))
    store.remember("office closed today", created_at=time_ago(days=16), ttl="2d")
    store.reverse(store.query()[0].id)
    for when, expected in [
        (time_ago(days=30), set()),
        (time_ago(days=15), {"office in Oslo", "office closed today"}),
        (time_ago(days=5), {"office in Rome"}),
        (NOW, set()),
    ]:
        assert set(get_contents(store.query(as_of=when))) == expected
        assert set(get_contents(store.recall("office", as_of=when))) == expected
        assert set(get_contents(store.context(as_of=when).memories)) == expected


def test_update_changes_fields_in_place(store, clock):
    memory = store.remember("x", module="m", tags={"a": "b"}, ttl="1h")
    updated = store.update(memory.id, importance=0.9, module=None, tags=None, ttl=None)
    clock.advance(days=1)
    assert (updated.importance, updated.module, updated.tags) == (0.9, None, {})
    assert store.query() == store.history(memory.id) == [updated]
    for changes in {"id": "z"}, {"importance": 5}, {"content": ""}, {"vector": [1.0]}:
        with pytest.raises(InvalidInput):
            store.update(memory.id, **changes)


def test_raw_memory_updated_to_note_ranks_as_note(store):
    memories = [store.remember("red fox", type=kind) for kind in ("commit", "note")]
    store.update(memories[0].id, type="note")
    first, second = store.recall("red fox")
    assert first.score == pytest.approx(second.score, abs=0.002)


def test_content_update_keeps_id_and_history(store, clock):
    memory = store.remember("cats purr", pinned=True)
    clock.advance(days=1)
    store.update(memory.id, content="dogs bark")
    assert get_statuses(store.history(memory.id)) == [
        ("cats purr", "superseded"),
        ("dogs bark", "active"),
    ]
    assert store.recall("cats", mode="keyword") == []
    assert [hit.memory.id for hit in store.recall("dogs bark", mode="vector")] == [memory.id]
    assert get_contents(store.query(as_of=NOW)) == ["cats purr"]


def test_content_update_keeps_reversed_status(store):
    memory = store.reverse(store.remember("before").id)
    store.update(memory.id, content="after")
    assert (store.get(memory.id).status, len(store)) == ("reversed", 0)


def test_forget_erases_predecessors_atomically(store):
    store.remember("one", key="k")
    last = store.remember("two", key="k")
    kept = store.remember("three")
    assert len(store.recall("one two three")) == 2
    with pytest.raises(NotFound):
        store.forget(kept.id, "uuuu")
    assert store.forget(last.id) == 2
    assert (
        get_contents(store.query(all=True))
        == get_contents(store.recall("one two three"))
        == ["three"]
    )
    with pytest.raises(NotFound):
        store.forget(last.id)


def test_forget_keeps_restored_predecessor(store):
    right = store.remember("right", key="k")
    wrong = store.remember("wrong", key="k")
    store.restore(right.id)
    assert store.forget(wrong.id) == 1
    assert get_contents(store.query(all=True)) == ["right"]


def test_forget_keeps_predecessor_of_another_agent(store):
    rule = store.remember("team rule")
    agent = store.scope(agent="a")
    agent.remember("mine", supersedes=rule.id)
    assert agent.forget_where(everything=True) == 1
    assert get_contents(store.query(all=True)) == ["team rule"]


def test_unsharing_applies_to_earlier_versions(store):
    ann = store.scope(agent="ann")
    bo = store.scope(agent="bo")
    memory = ann.remember("one", shared=True)
    ann.update(memory.id, content="two")
    ann.update(memory.id, content="three", shared=False)
    assert (bo.query(all=True), len(ann.history(memory.id))) == ([], 3)


@pytest.mark.parametrize("order", ["132", "321", "231"])
def test_as_of_returns_one_version_for_any_insertion_order(store, order):
    for month in order:
        store.remember(month, key="k", created_at=f"2026-0{month}-01")
    assert [get_contents(store.query(as_of=f"2026-0{month}-02")) for month in "123"] == [
        *map(list, "123")
    ]


def test_key_history_includes_reversed_memory(store):
    store.reverse(store.remember("old", key="k").id)
    new = store.remember("new", key="k")
    assert get_contents(store.history(new.id)) == ["old", "new"]
    assert store.forget(new.id) == 2


def test_expired_memories_are_excluded_from_every_read(store, clock):
    store.remember("brief", ttl=60)
    assert len(store.recall("brief")) == 1
    clock.advance(seconds=60)
    assert (len(store), store.query(), store.recall("brief"), store.context().text) == (
        0,
        [],
        [],
        "",
    )
    assert store.query(all=True)[0].expired


def test_key_and_checkpoint_follow_write_order_when_clock_goes_back(store, clock):
    for value, seconds in ("a", 2), ("b", -60), ("c", -60), ("d", 0):
        last = store.remember(value, key="k")
        store.checkpoint(value)
        assert get_contents(store.query(key="k")) == [value]
        assert get_contents(store.query(type="checkpoint")) == [f"Goal: {value}"]
        clock.advance(seconds=seconds)
    assert get_contents(store.history(last.id)) == ["a", "b", "c", "d"]


def test_future_dated_key_is_superseded_by_next_write(store):
    store.remember("future", key="k", created_at=time_ago(days=-400))
    current = store.remember("current", key="k")
    assert (store.query(), current.created_at) == ([current], NOW)
    assert get_contents(store.history(current.id)) == ["future", "current"]


def test_correction_of_shared_memory_stays_visible_to_other_agents(store):
    coder = store.scope(agent="coder")
    original = store.remember("version 15")
    with pytest.raises(InvalidInput, match="is shared"):
        coder.remember("version 16", supersedes=original.id, shared=False)
    coder.remember("version 16", supersedes=original.id)
    coder.remember("port 80", key="port", shared=True)
    coder.remember("port 90", key="port")
    assert sorted(get_contents(store.scope(agent="planner").query())) == ["port 90", "version 16"]


def test_content_update_keeps_supplied_vector_unless_replaced(open_store):
    store = open_store(embedder=None)
    memory = store.remember("We use Postgers", vector=[1, 0, 0])
    store.remember("Unrelated", vector=[1, 1, 0])
    store.update(memory.id, content="We use Postgres")
    assert get_contents(store.recall(vector=[1, 0, 0], k=1)) == ["We use Postgres"]
    store.update(memory.id, content="We use SQLite", vector=[0, 0, 1])
    assert get_contents(store.recall(vector=[1, 0, 0], k=1)) == ["Unrelated"]
    assert store.verify().problems == ()
