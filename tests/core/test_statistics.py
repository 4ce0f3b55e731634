"""`salience stats` and `salience checkpoint`."""

from salience.core.statistics import ServedTotals
from tests.helpers.fakes import get_contents


def test_stats_count_only_tracked_results(store):
    store.remember_many({"content": text} for text in ("Alpha", "Beta", "Gamma"))
    store.remember("A turn", session="s")
    store.recall("alpha", k=1)
    store.recall("beta", track=False)
    store.context(track=False)
    store.context(budget=0)
    stats = store.get_stats()
    assert stats.total == stats.served["recall"] == ServedTotals(calls=1, memories=1, tokens=0)
    assert (stats.memories, stats.never_used) == (3, 2)
    assert sorted(get_contents(stats.oldest_unused)) == ["Beta", "Gamma"]

    tokens = store.context().tokens + store.context().tokens
    stats = store.get_stats()
    assert stats.served["context"] == ServedTotals(calls=2, memories=6, tokens=tokens)
    assert stats.never_used == 0


def test_totals_accumulate_across_stores_per_namespace(open_store):
    for _ in range(2):
        with open_store() as store:
            store.remember("Alpha")
            store.context()
    store = open_store()
    assert store.get_stats().total.calls == 2
    assert store.scope(namespace="other").get_stats().total == ServedTotals(0, 0, 0)


def test_stats_and_checkpoint_commands_report_usage(cli):
    assert cli.run_json("stats")["total"] == {"calls": 0, "memories": 0, "tokens": 0}
    cli("checkpoint", "An earlier goal")
    saved = cli.run_json(
        "checkpoint", "Add refunds", "--state", "Half", "--next", "A", "--next", "B"
    )
    assert saved["content"] == "Goal: Add refunds\nState: Half\nNext: A; B"
    context = cli.run_json("context")
    assert [memory["id"] for memory in context["memories"]] == [saved["id"]]
    cli("remember", "Never asked for")
    stats = cli.run_json("stats")
    assert stats["served"]["context"] == {"calls": 1, "memories": 1, "tokens": context["tokens"]}
    text = cli("stats").stdout
    assert "Never used: 1 of 2 memories." in text and "Never asked for" in text
    assert "empty" in cli.run_failing("checkpoint", " ")
