import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from salience.search.conflicts import is_conflict
from tests.helpers.fakes import embed_bag_of_words


@pytest.mark.parametrize("cosine", [None, 0.85])
@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("The staging server is at 10.0.0.5", "The staging server is at 10.0.0.7"),
        ("API rate limit: 100 requests a minute", "API rate limit: 500 requests a minute"),
        ("Sessions expire after 30 minutes", "Sessions now expire after 45 minutes."),
        ("Sessions expire after 30 minutes", "Sessions expire after 2 hours"),
        ("The tech lead is Alice", "The tech lead is Bob Marsh"),
        ("Ann lives in Paris", "Ann lives in Berlin"),
        ("We use npm for packages", "We use pnpm for packages"),
        ("We deploy on Fridays", "We don't deploy on Fridays"),
        ("Ann eats meat", "Ann no longer eats meat"),
        ("Standup is on Monday at 9am", "Standup is on Monday at 10am"),
        ("My favourite colour is blue", "My favourite colour is green"),
        ("Caching is enabled in production", "Caching is disabled in production"),
        ("数据库端口是5432", "数据库端口是6543"),
        ("Retry failed jobs 3 times", "Retry failed jobs 5 times"),
        ("Alice is the release manager", "Carlos is the release manager"),
        ("Write to us at help@example.com", "Write to us at care@example.com"),
        ("Der Port ist 8080", "Der Port ist 9090"),
    ],
)
def test_changed_detail_is_conflict(older, newer, cosine):
    assert is_conflict(older, newer, cosine)


@pytest.mark.parametrize("cosine", [None, 0.95])
@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("The tech lead is Alice", "the tech lead is Alice."),
        ("Ann lives in Paris", "Bob lives in Paris"),
        ("Ann lives in Paris", "Bob lives in Berlin"),
        ("The staging database is on port 5432", "The production database is on port 5433"),
        ("The billing service uses Postgres", "The search service uses Postgres"),
        ("Server 1 is in Ohio", "Server 2 is in Ohio"),
        ("Python 3.9 is supported", "Python 3.10 is supported"),
        ("Use tabs for Go", "Use tabs for Makefiles"),
        ("Staging needs a VPN", "Production does not need a VPN"),
        ("Bump flask from 2.0 to 2.1", "Bump flask from 2.0 to 2.2"),
        ("Fix typo in README", "Fix typo in CHANGES"),
        ("We use Redis", "We use Redis for sessions"),
        ("Ann has a dog", "Ann has a sister"),
        ("Alice is a backend engineer", "Bob is a backend engineer"),
        ("release: v5.1.1", "release: v5.4.1"),
        ("", "not"),
    ],
)
def test_related_facts_and_events_are_not_conflicts(older, newer, cosine):
    assert not is_conflict(older, newer, cosine)


def test_changed_value_with_rephrased_verb_is_conflict():
    older, newer = "The timeout is 30 seconds", "The timeout was raised to 60 seconds"
    assert is_conflict(older, newer, 0.9)


def test_low_cosine_excludes_conflict():
    assert not is_conflict("The port is 80", "The port is 81", 0.2)


@settings(derandomize=True, deadline=None)
@given(st.text(), st.text())
def test_text_never_conflicts_with_itself(text, other):
    assert not is_conflict(text, text, 1.0)
    assert not is_conflict(text + other, text + other)


@pytest.fixture(params=[embed_bag_of_words, None], ids=["vectors", "keywords"])
def any_store(request, open_store):
    """A store with a model, and one without."""
    return open_store(embedder=request.param)


def format_port_statement(port):
    return f"The staging database server port is {port}"


@pytest.mark.parametrize("later_count", [1, 60])
@pytest.mark.parametrize("renumber_slots", [False, True])
def test_conflicts_exclude_later_writes(any_store, later_count, renumber_slots):
    fillers = any_store.remember_many({"content": f"Invoice {number}"} for number in range(100))
    older = any_store.remember(format_port_statement(8080))
    newer = any_store.remember(format_port_statement(9090))
    # The higher importance ranks these above `older` among the neighbours of `newer`.
    any_store.remember_many(
        {"content": format_port_statement(port), "importance": 1}
        for port in range(1000, 1000 + later_count)
    )
    if renumber_slots:
        any_store.forget(*(memory.id for memory in fillers))
        any_store.compact()
        with any_store._scope.read() as table:
            assert table.state.generation > 0
    assert older.conflicts == ()
    assert [memory.id for memory in newer.conflicts] == [older.id]


def test_conflicts_remain_after_memory_is_superseded(any_store):
    older = any_store.remember(format_port_statement(8080))
    newer = any_store.remember(format_port_statement(9090))
    any_store.remember("Invoices go out monthly", supersedes=newer.id)
    assert [memory.id for memory in newer.conflicts] == [older.id]
