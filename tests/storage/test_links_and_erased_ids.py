"""The `links` and `erased` tables."""

from salience.core.reindex import rebuild_index
from salience.models.link import Link
from salience.storage.scan import ALL_MEMORIES


def test_links_keep_state_survive_reindexing_and_are_deleted_with_either_memory(store):
    first, second, third = (store.remember(text).id for text in ("one", "two", "three"))
    conflict = Link(first, second, "conflict", 0.75, "dismissed")
    update = Link(second, third, "update", 1)
    backend = store._scope.backend
    with store._scope.write(ALL_MEMORIES) as writer:
        writer.table.add_links([conflict._replace(state="open"), update])
        writer.table.put_links([conflict])
        writer.table.add_links([conflict._replace(state="open")])
        rebuild_index(backend, writer)
    with backend.read("default") as table:
        assert table.get_links() == table.get_links([second]) == sorted([conflict, update])
        assert table.get_links([third]) == table.get_links(state="open") == [update]
        assert table.get_links([second], kind="conflict") == [conflict]
    for memory_id, expected in (first, [update]), (third, []):
        store.forget(memory_id)
        with backend.read("default") as table:
            assert table.get_links() == expected


def test_erased_ids_belong_to_one_namespace_and_outlive_it(store):
    backend = store._scope.backend
    store.remember("one")
    with backend.write("default") as table:
        table.add_erased_ids(["a", "b"])
        table.add_erased_ids(["b", "c"])
        table.delete_erased_ids(["c"])
    store.forget_where(everything=True)
    for namespace, expected in ("default", {"a", "b"}), ("other", set()):
        with backend.read(namespace) as table:
            assert table.find_erased_ids(["a", "b", "c"]) == expected
