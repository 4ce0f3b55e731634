"""The filter index limits which rows a filter reads, and never changes its result."""

import random
from pathlib import Path

from salience.storage.namespace import NAMESPACE_RANGE_SQL

VALUES = [
    0,
    0.0,
    -0.0,
    1,
    1.0,
    "1",
    True,
    False,
    None,
    "None",
    "",
    10**30,
    1e30,
    "é",
    [1],
    {"a": 1},
]


def is_json_equal(left, right):
    return left == right and isinstance(left, bool) == isinstance(right, bool)


def count_labels(store):
    with store._scope.backend.read(store.namespace) as table:
        return table.execute("SELECT count(*) FROM labels WHERE base = :base")[0][0]


def test_indexed_filters_match_full_scan_after_updates(store):
    rng = random.Random(0)

    def generate_fields():
        return {"metadata": {"v": rng.choice(VALUES)}, "module": rng.choice(["a", "b", None])}

    store.scope(namespace="other").remember_many(
        {"content": "text", **generate_fields()} for _ in range(9)
    )
    store.remember_many({"content": f"text {n}", **generate_fields()} for n in range(40))
    for step in range(30):
        changes = [generate_fields(), {"content": f"text {step} edited"}, {"type": "commit"}]
        store.update(rng.choice(store.query()).id, **rng.choice(changes))
        live = store.query(all=True, status="active")
        operands = rng.sample(VALUES[:11], 2)
        module = rng.choice("ab")
        matches = [
            m for m in live if any(is_json_equal(m.metadata["v"], operand) for operand in operands)
        ]
        in_module = [memory for memory in matches if memory.module == module]
        for extra_filters, expected in ({}, matches), ({"module": module}, in_module):
            filters = {"metadata": {"v": operands}, **extra_filters}
            hits = store.recall("text", k=50, track=False, **filters)
            assert {hit.memory.id for hit in hits} == {memory.id for memory in expected}
            assert store.query(all=True, status="active", **filters) == expected


def test_only_selective_filters_use_filter_index(store):
    rows = ({"content": f"{n}", "tags": {"all": "x"}, "metadata": {"n": n}} for n in range(100))
    store.remember_many(rows)
    with store._scope.backend.read("default") as table:

        def build_row_filter(**filters):
            return table.build_row_filter(store._scope.get_view(filters).filter)

        assert (
            build_row_filter(tags={"all": "x"}).where
            == build_row_filter(metadata={"n": {"gt": 98}}).where
            == NAMESPACE_RANGE_SQL
        )
        assert build_row_filter(tags={"all": "x"}, metadata={"n": 7}) == table.build_seq_filter(
            [table.state.base + 7]
        )


def test_directory_filter_matches_unnormalized_paths(store):
    matching_paths = ["a/b", "./a/b/", "a//b/c.py", Path("a/b/c/d.py")]
    paths = [*matching_paths, "a", "/a/b", "a/bc"]
    store.remember_many({"content": str(path), "files": [path]} for path in paths)
    for directory in "a/b", "./a/b/", Path("a/b"):
        assert {memory.content for memory in store.query(files=directory)} == set(
            map(str, matching_paths)
        )


def test_forget_deletes_labels_of_all_versions(store):
    memory = store.remember("one", module="api", author="Ann", tags={"a": "b"}, metadata={"c": 1})
    assert count_labels(store) == 4
    store.update(memory.id, content="two", metadata=None)
    assert count_labels(store) == 7
    store.forget(memory.id)
    assert count_labels(store) == 0
