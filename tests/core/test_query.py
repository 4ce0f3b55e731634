import random

import pytest

from salience import InvalidInput, NotFound
from tests.helpers.fakes import get_contents, time_ago

ROWS = [
    {"content": "x a", "type": "decision", "module": "api", "author": "Ann", "role": "user",
     "tags": {"team": "core"}, "metadata": {"n": 1, "s": "b", "flag": True,
     "owner": {"team": "core", "size": 3}, "OR": "x"},
     "files": ["src/api/a.py"]},
    {"content": "x b", "module": "web", "tags": {"team": "ui"}, "created_at": time_ago(days=3),
     "metadata": {"n": 2.5, "s": "d", "a.b\"c": None, "list": [1, 2]}, "files": ["src/apiary.py"]},
    {"content": "x c", "type": "note", "session": "s1", "metadata": {"n": "1"}, "pinned": True,
     "created_at": time_ago(days=9), "key": "k"},
    {"content": "x d", "created_at": time_ago(days=9)},
]  # fmt: skip


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"type": "Decision"}, "a"),
        ({"module": ["api", "web"]}, "ab"),
        ({"module": []}, ""),
        ({"author": "Ann"}, "a"),
        ({"author": "A%"}, ""),
        ({"role": "system"}, "bcd"),
        ({"session": "s1"}, "c"),
        ({"key": "k"}, "c"),
        ({"pinned": True}, "c"),
        ({"files": "src/api"}, "a"),
        ({"files": ["src/"]}, "ab"),
        ({"tags": {"team": "core"}}, "a"),
        ({"tags": {"team": ["core", "ui"]}}, "ab"),
        ({"metadata": {"n": 1.0}}, "a"),
        ({"metadata": {"n": "1"}}, "c"),
        ({"metadata": {"flag": 1}}, ""),
        ({"metadata": {"flag": True}}, "a"),
        ({"metadata": {"n": {"in": [2.5, "1"]}}}, "bc"),
        ({"metadata": {"n": {"gt": 1, "$lte": 3}}}, "b"),
        ({"metadata": {"s": {"gte": "c"}}}, "b"),
        ({"metadata": {"n": {"ne": 1}}}, "bcd"),
        ({"metadata": {"list": {"eq": [1, 2]}}}, "b"),
        ({"metadata": {'a.b"c': None}}, "b"),
        ({"metadata": {"s": {"exists": True}}}, "ab"),
        ({"metadata": {"s": {"exists": False}}}, "cd"),
        ({"metadata": {"OR": [{"s": "d"}, {"n": "1"}]}}, "bc"),
        ({"metadata": {"$or": [{"s": "d", "n": 1}, {"flag": True}]}}, "a"),
        ({"metadata": {"AND": [{"n": {"gt": 0}}, {"NOT": {"s": "b"}}]}}, "b"),
        ({"metadata": {"NOT": [{"s": "b"}, {"s": "d"}]}}, "cd"),
        ({"metadata": {"NOT": {"n": {"gt": 2}}}}, "acd"),
        ({"metadata": {"OR": ["x", "y"]}}, "a"),
        ({"tags": {"OR": [{"team": "ui"}, {"team": {"exists": False}}]}}, "bcd"),
        ({"metadata": {"owner.team": "core", "owner.size": {"gte": 3}}}, "a"),
        ({"metadata": {"owner.team": {"ne": "core"}}}, "bcd"),
        ({"metadata": {"n.x": {"exists": True}}}, ""),
        ({"metadata": {"list": {"contains": 2.0}}}, "b"),
        ({"metadata": {"list": {"contains": "2"}}}, ""),
        ({"metadata": {"n": {"contains": 1}}}, ""),
        ({"metadata": {"NOT": {"list": {"contains": 1}}}}, "acd"),
        ({"metadata": {"s": {"nin": ["b"]}}}, "bcd"),
        ({"since": time_ago(days=3)}, "ab"),
        ({"until": "2026-03-01"}, "bcd"),
        ({"since": "2026-02-25", "role": "system"}, "b"),
    ],
    ids=str,
)
def test_filters_match_same_memories_in_query_count_and_recall(store, filters, expected):
    store.remember_many(ROWS)
    expected_contents = [f"x {letter}" for letter in expected]
    assert sorted(get_contents(store.query(**filters))) == expected_contents
    assert store.count(**filters) == len(expected_contents)
    for mode in "hybrid", "vector", "keyword":
        assert sorted(get_contents(store.recall("x", mode=mode, **filters))) == expected_contents


@pytest.mark.parametrize(
    "arguments",
    [{"colour": "red"}, {"status": "gone"}, {"since": "yesterday"}, {"limit": -1}, {"sort": "id"},
     {"metadata": {"n": {"near": 1}}}, {"metadata": {"n": {"in": 1}}}, {"tags": "a:b"},
     {"metadata": {"XOR": [{"n": 1}]}}, {"metadata": {"OR": []}}, {"metadata": {"AND": [{}]}},
     {"metadata": {"OR": [{"n": 1}, 2]}}, {"metadata": {"n": {}}}, {"metadata": {"NOT": {}}},
     {"metadata": {"OR": [{"n": n} for n in range(201)]}}],
    ids=lambda arguments: str(arguments)[:60],
)  # fmt: skip
def test_invalid_filter_raises_invalid_input(store, arguments):
    with pytest.raises(InvalidInput):
        store.query(**arguments)


def test_sql_quality_order_matches_formula(store):
    rng = random.Random(1)
    memories = store.remember_many(
        {
            "content": f"text {n}",
            "role": rng.choice(["user", "system", "assistant"]),
            "tags": rng.choice([{}, {"git_commit": "abc"}]),
            "importance": rng.choice([0.2, 0.5, 0.9]),
            "retrieve_count": rng.randrange(8),
            "created_at": time_ago(days=rng.randrange(-2, 34), microseconds=rng.choice([-1, 0, 1])),
        }
        for n in range(500)
    )
    for memory in memories[:40]:
        store.reverse(memory.id)
    for include_all in False, True:
        found = store.query(all=include_all)
        ranks = [(m.quality_score, m.importance, m.created_at) for m in found]
        assert ranks == sorted(ranks, reverse=True)
        assert len(found) == (500 if include_all else 460)
        for offset in 0, 30, 450:
            assert store.query(all=include_all, limit=20, offset=offset) == found[offset:][:20]


def test_raw_types_are_listed_only_on_request(store):
    store.remember("turn", session="s")
    store.remember("fix", type="commit")
    assert (store.query(), len(store), len(store.query(all=True))) == ([], 2, 2)
    assert get_contents(store.query(session="s")) == ["turn"]
    assert get_contents(store.query(type="commit")) == ["fix"]


def test_namespaces_are_isolated(store):
    names = ["user_1", "user%", "user_10", "USER_1"]
    memories = [store.scope(namespace=name).remember("same words", key="k") for name in names]
    assert store.namespaces() == sorted(names)
    own = store.scope(namespace="user_1")
    assert own.query(all=True) == [hit.memory for hit in own.recall("words")] == memories[:1]
    for call in own.get, own.history, own.reverse, own.forget:
        with pytest.raises(NotFound):
            call(memories[2].id)
    assert (len(store), store.recall("words"), store.context().text) == (0, [], "")


def test_other_namespace_does_not_affect_ranking(store):
    store.remember_many({"content": text} for text in ["red fox", "red hen", "grey fox runs"])
    before = store.recall("red fox", track=False)
    store.scope(namespace="other").remember_many({"content": f"red {n}"} for n in range(50))
    assert store.recall("red fox", track=False) == before


def test_agent_sees_own_and_shared_memories(store):
    ann = store.scope(agent="ann")
    bo = store.scope(agent="bo")
    private = ann.remember("x private")
    ann.remember("x offered", shared=True)
    store.remember("x common")
    assert (len(ann), len(bo), len(store)) == (3, 2, 3)
    for results in bo.query(), bo.recall("x private"), bo.context("x private").memories:
        assert sorted(get_contents(results)) == ["x common", "x offered"]
    for call in bo.get, bo.reverse, bo.forget, lambda id: bo.remember("y", supersedes=id):
        with pytest.raises(NotFound):
            call(private.id)
    assert bo.remember("x private").id != private.id
    ann.update(private.id, shared=True)
    assert private.id in {hit.memory.id for hit in bo.recall("x private")}
