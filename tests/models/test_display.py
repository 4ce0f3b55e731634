import salience
from salience.models.document import NewDocument


def test_results_have_a_short_repr_and_escaped_html():
    with salience.open(":memory:", embedder=None) as store:
        memory = store.remember("<script>alert(1)</script>\nUse tRPC " + "between services " * 9)
        [hit] = store.recall("tRPC")
        context = store.context()
    assert repr(memory).startswith(f"<Memory {memory.short_id} note '<script>")
    assert repr(hit).startswith(f"<Hit {hit.score:.3f} {memory.short_id} ")
    assert repr(context) == f"<Context memories=1 tokens={context.tokens} omitted=0>"
    for result in memory, hit, context:
        assert len(repr(result)) < 100
        assert "\n" not in repr(result)
        assert "&lt;script&gt;" in result._repr_html_()
        assert "<script" not in result._repr_html_()


def test_reports_have_a_short_repr_and_an_escaped_table():
    text = "<script>alert(1)</script>\n" * 100
    with salience.open(":memory:", embedder=None) as store:
        memory, *_ = store.remember_many({"content": f"{text} {number}"} for number in range(30))
        store.reverse(memory.id, reason=text)
        report = store.scope(namespace="copy").import_records(store.export_records())
        store.documents.put({"a..key": NewDocument({text: text}, "text")})
        results = report, store.get_stats(), *store.events(memory.id), *store.documents.search("a")
    assert "added=30" in repr(report) and "preview=(30 items)" in repr(report)
    assert "… 10 more" in report._repr_html_()
    for result in results:
        assert len(repr(result)) < 200 and "\n" not in repr(result)
        assert "&lt;script&gt;" in result._repr_html_()
        assert "<script" not in result._repr_html_()
