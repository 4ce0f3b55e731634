import tempfile
from pathlib import Path

import pytest

import salience
from salience import InvalidInput, NotFound
from salience.core.links import find_updates
from tests.helpers.fakes import get_contents, time_ago
from tests.storage.test_durability import revoke_write_access

OLD = "Install packages with pip"
NEW = "We moved from pip to uv to install packages"


def get_updates(store, memory, **view_options):
    scope = store._scope
    updates = find_updates(scope, scope.get_view(**view_options), [memory])
    return get_contents(updates[memory.id])


@pytest.fixture
def pair(store):
    return store.remember(OLD, created_at=time_ago(days=9)), store.remember(NEW)


@pytest.mark.parametrize("model", ["multilingual", "small"])
@pytest.mark.parametrize("type", ["note", "episodic"])
def test_reworded_update_is_linked_with_built_in_model(model, type):
    texts = ["I live in Manchester", "My dog is called Rex", "I moved to Lisbon", "Tea, no sugar"]
    with salience.open(":memory:", embedder=model) as store:
        memories = [store.remember(text, type=type) for text in texts]
        assert [get_updates(store, memory) for memory in memories] == [[texts[2]], [], [], []]


def test_link_is_shown_from_both_ends_and_retires_nothing(store, pair):
    old, new = pair
    [update] = store.links(old.short_id).newer
    assert (update.memory, update.kind, update.is_confident) == (new, "update", True)
    assert store.links(new.id) == ([], [update._replace(memory=old)])
    assert new.nearest == (update._replace(memory=old),)
    assert new.conflicts == ()
    assert len(store) == 2


def test_updates_are_newest_first(store):
    texts = [f"The API listens on port {port}" for port in (80, 81, 82)]
    old, *_ = (
        store.remember(text, created_at=time_ago(days=9 - n)) for n, text in enumerate(texts)
    )
    assert get_updates(store, old) == [texts[2], texts[1]]
    assert get_updates(store, old, as_of=time_ago(days=8)) == [texts[1]]


def test_parallel_fact_is_not_confident(store):
    old = store.remember("The billing queue is drained every 5 minutes")
    store.remember("The email queue is drained every 20 minutes")
    assert not any(update.is_confident for update in store.links(old.id).newer)


def test_only_same_speaker_updates_turn(store):
    old = store.session("a").add(OLD, author="ann")
    later = store.session("b")
    later.add(NEW, role="assistant")
    later.add(NEW, author="bob")
    store.remember(NEW, type="commit")
    assert get_updates(store, old) == []
    later.add(NEW, author="ann")
    assert get_updates(store, old) == [NEW]


def test_stored_link_does_not_reveal_private_memory(store):
    ann = store.scope(agent="ann")
    bob = store.scope(agent="bob")
    old = ann.remember(OLD, shared=True)
    new = bob.remember(NEW)
    assert get_contents(new.nearest) == [OLD]
    assert get_updates(bob, old) == [NEW]
    assert get_updates(ann, old) == []
    with pytest.raises(NotFound):
        ann.dismiss_link(old.id, new.id)


def test_dismissed_link_stays_dismissed_until_edit(store, pair):
    old, new = pair
    store.dismiss_link(new.id, old.id)
    store.update(new.id, importance=0.9)
    assert store.remember(NEW).nearest == ()
    assert get_updates(store, old) == []
    store.update(new.id, content=NEW + " everywhere")
    assert get_updates(store, old) == [NEW + " everywhere"]


def test_recall_ranks_update_first_unless_both_are_true(store, pair):
    old, new = pair
    store.update(old.id, importance=1)
    hits = store.recall(OLD)
    assert [(hit.memory.id, hit.outdated_by) for hit in hits] == [(new.id, None), (old.id, new.id)]
    store.dismiss_link(old.id, new.id)
    hits = store.recall(OLD)
    assert [(hit.memory.id, hit.outdated_by) for hit in hits] == [(old.id, None), (new.id, None)]


def test_read_only_store_finds_links():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "memory.db")
        with salience.open(path, embedder=None) as store:
            old, new = store.remember_many({"content": text} for text in (OLD, NEW))
            # This imports the modules that another user could not read.
            store.scope(namespace="other").analytics.find_warnings()
            store.links(old.id)
        with revoke_write_access(path), salience.open(path, embedder=None) as store:
            assert get_updates(store, old) == [NEW]
            assert [link.newer for link in store.analytics.find_warnings().links] == [new]


def test_edit_removes_stored_link(store, pair):
    old, new = pair
    assert new.nearest
    store.update(new.id, content="Invoices go out monthly")
    assert store.links(old.id) == ([], [])


def test_supersede_retires_older_memory_reversibly(store, pair):
    old, new = pair
    for _ in range(2):
        assert store.supersede(old.short_id, by=new.short_id, reason="uv").status == "superseded"
    assert [(e.successor_id, e.reason) for e in store.events(old.id)] == [(new.id, "uv")]
    assert store.links(new.id) == ([], [])
    for successor in old, new:
        with pytest.raises(InvalidInput, match=r"not live|itself"):
            store.supersede(new.id, by=successor.id)
    store.restore(old.id)
    assert get_updates(store, old) == [NEW]


def test_restored_text_replaces_edited_text(store):
    current = store.update(store.remember(OLD).id, content=NEW)
    earlier, _ = store.history(current.id)
    store.restore(earlier.id)
    assert get_contents(store.query()) == [OLD]
    assert store.forget(earlier.id) == 2


def test_mark_as_noise_lowers_importance_to_zero(store):
    memory = store.remember(OLD, importance=0.6)
    assert [store.mark_as_noise(memory.id).importance for _ in range(3)] == [0.35, 0.1, 0]
    assert store.get(memory.id).status == "active"


def test_command_line_reports_inspects_and_supersedes(cli):
    old = cli.run_json("remember", OLD)
    process = cli("remember", NEW, "--json")
    assert f"This may update {old['id'][:8]}: {OLD}" in process.stderr
    [update] = cli.run_json("memory", "inspect", old["id"])["links"]["newer"]
    assert (update["content"], update["kind"]) == (NEW, "update")
    result = cli.run_json("memory", "supersede", old["id"], "--by", update["id"])
    assert result["status"] == "superseded"


def test_links_without_older_has_only_the_updates(store):
    first = store.remember("The API listens on port 8080", created_at=time_ago(days=9))
    second = store.remember("The API listens on port 9090", created_at=time_ago(days=5))
    third = store.remember("The API listens on port 7070")
    assert [linked.memory for linked in store.links(second.id).older] == [first]
    newer, older = store.links(second.id, older=False)
    assert ([linked.memory for linked in newer], older) == ([third], [])
