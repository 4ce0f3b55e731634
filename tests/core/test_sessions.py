"""Sessions and checkpoints."""

import pytest

from salience import InvalidInput
from tests.helpers.fakes import get_contents


def test_turns_are_ordered_and_become_episodic_on_close(store):
    with store.session("chat") as session:
        for text in "yes", "no", "yes":
            session.add(text)
        store.session("other").add("elsewhere")
        assert [turn.type for turn in session.turns()] == ["working"] * 3
    assert get_contents(session.turns()) == ["yes", "no", "yes"]
    assert get_contents(session.turns(2)) == ["no", "yes"]
    assert store.count(type="episodic") == 3
    assert get_contents(store.query(type="working")) == ["elsewhere"]
    assert session.close() == 0


def test_unclosed_session_resumes_after_reopening(open_store, clock):
    open_store().session("chat").add("We deploy on Tuesdays")
    clock.advance(days=400)
    store = open_store()
    with store.session("chat") as session:
        session.add("Noted", role="assistant")
    assert get_contents(store.query(type="episodic", sort="oldest")) == get_contents(
        session.turns()
    )
    assert get_contents(store.recall("deploy", k=1)) == ["We deploy on Tuesdays"]


def test_sessions_are_isolated_by_agent(store):
    store.scope(agent="a").session("chat").add("mine")
    other_session = store.scope(agent="b").session("chat")
    assert (other_session.turns(), other_session.close()) == ([], 0)


def test_latest_checkpoint_is_first_in_context(store, clock):
    store.remember("Internal APIs use tRPC", type="decision")
    first = store.checkpoint("Add billing")
    clock.advance(hours=1)
    last = store.checkpoint("Add billing", "Schema done", ["Write the endpoint", "Test it"])
    assert (
        last.content == "Goal: Add billing\nState: Schema done\nNext: Write the endpoint; Test it"
    )
    assert store.context().memories[0].id == last.id
    assert [m.id for m in store.history(last.id)] == [first.id, last.id]


@pytest.mark.parametrize("arguments", [(" ",), ("goal", 3), ("goal", "", [1])])
def test_invalid_checkpoint_raises_invalid_input(store, arguments):
    with pytest.raises(InvalidInput):
        store.checkpoint(*arguments)
    assert len(store) == 0


def test_turns_keep_write_order_when_clock_goes_back(store, clock):
    session = store.session("chat")
    session.add("second")
    clock.advance(hours=-1)
    session.add("third")
    session.add("first", created_at="2020-01-01")
    assert get_contents(session.turns()) == ["first", "second", "third"]


def test_edited_turn_keeps_its_position(store):
    session = store.session("chat")
    turns = [session.add(text) for text in "abc"]
    for content in "x", "y":
        store.update(turns[0].id, content=content)
    assert get_contents(session.turns()) == ["y", "b", "c"]
    assert get_contents(session.turns(2)) == ["b", "c"]
    store.compact()
    assert get_contents(store.query(session="chat", sort="oldest")) == ["y", "b", "c"]
