"""Text recall, through the public API."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from salience.search.calibration import RELEVANCE_FLOOR
from salience.search.ranking import SIGNALS
from tests.helpers.fakes import get_contents, time_ago

NOTES = [
    "Internal APIs use tRPC",
    "We store everything in PostgreSQL 16",
    "Passwords are hashed with argon2id",
    "Never commit directly to main; open a pull request",
    "Uploads fail when the file is too large",
    "Timestamps are always stored in UTC",
    "Frontend components are styled with Tailwind",
]
FIRST_TURN = (
    "Hi there! It has been ages since we had a proper chat, so let me catch you up. We spent the "
    "summer at the lake, the children learned to sail, my brother opened a bakery in the old "
    "station, and I have taken up the cello again after twenty years away from it."
)


@pytest.fixture
def model_store(open_store):
    return open_store(embedder="small")


@pytest.fixture
def keyword_store(open_store):
    return open_store(embedder=None)


@pytest.fixture(params=["small", None])
def any_store(request, open_store):
    """A store with the default model, and one without a model."""
    return open_store(embedder=request.param)


def remember_texts(store, texts, **fields):
    return store.remember_many({"content": text, **fields} for text in texts)


def recall_top_content(store, query, **options):
    return store.recall(query, track=False, **options)[0].memory.content


def recall_relevant_contents(store, query, **options):
    return get_contents(store.recall(query, relevant_only=True, track=False, **options))


def test_hit_signals_sum_to_similarity(model_store):
    remember_texts(model_store, NOTES)
    hits = model_store.recall("how are passwords protected?")
    assert hits[0].memory.content == NOTES[2]
    assert min(hits[0].signals["meaning"], hits[0].signals["keywords"]) > 0
    for hit in hits:
        assert tuple(hit.signals) == SIGNALS
        assert sum(hit.signals.values()) == pytest.approx(hit.breakdown.similarity)
        assert 0 <= hit.breakdown.similarity <= 1
        assert hit.score == pytest.approx(hit.breakdown.similarity * 1.3)


def test_recall_explain_prints_signal_names(cli):
    cli("remember", NOTES[0])
    assert "keywords" in cli("recall", "tRPC", "--explain").stdout


CONTENT_BY_QUERY = {
    "running": "She runs every morning",
    "CAFE": "Meet at the café",
    "bought": "We buy beans in bulk",
    "数据": "我们的数据库在上海",
    "会議": "明日の会議は十時からです",
    "ฐานข้อมูล": "เราใช้ฐานข้อมูลใหม่",
    "किताब": "मेरी किताबें मेज़ पर हैं",
    "серверы": "Сервер стоит в подвале",
    "get_user_name": "getUserName returns null for guests",
    "account name": "The column is account_name",
    "billing/tax.py": "Rounding lives in src/billing/tax.py",
    "v2.14": "Pinned to 2.14.1 until the leak is fixed",
    "e4521": "E4521 means that the quota is spent",
}


def test_keywords_match_across_inflections_scripts_and_code(any_store):
    remember_texts(any_store, [*NOTES, *CONTENT_BY_QUERY.values()])
    assert {
        query: recall_relevant_contents(any_store, query)[0] for query in CONTENT_BY_QUERY
    } == CONTENT_BY_QUERY


@pytest.mark.parametrize("name", ["E4521", "retry_with_jitter", "src/quota/meter.py"])
def test_rare_identifier_outranks_semantic_match(model_store, name):
    remember_texts(model_store, [*NOTES, f"{name} is owned by the platform team"])
    assert name in recall_top_content(model_store, f"upload problem in {name}")


def test_recall_accepts_any_string(store):
    remember_texts(store, NOTES)
    remember_texts(store, ["Where?", "Here"], session="s", author="Ann")

    @settings(max_examples=60)
    @given(st.text() | st.text(" \"'*-:()^%_\\\0NEARO月前9"))
    def check_query(query):
        assert all(0 <= hit.breakdown.similarity <= 1 for hit in store.recall(query))

    check_query()


def test_question_matches_at_either_end_of_long_query(any_store):
    remember_texts(any_store, NOTES)
    pasted = "\n".join(f"worker {index} finished its batch" for index in range(100, 5000))[:99_000]
    question = "how are passwords hashed?"
    assert (
        recall_top_content(any_store, f"{question} {pasted}")
        == recall_top_content(any_store, f"{pasted} {question}")
        == NOTES[2]
    )


def test_long_memory_matches_by_last_passage_vector(model_store):
    ending = "Our dog hurt his paw, so the vet bandaged it and gave him painkillers. " * 3
    long_text = (
        "The quarterly budget review covered travel and office costs. " * 60 + "\n\n" + ending
    )
    remember_texts(model_store, [*NOTES, long_text, "The office has a cat"])
    [hit] = model_store.recall("injured puppy treatment", k=1)
    assert (hit.memory.content, hit.signals["keywords"]) == (long_text, 0)


def remember_conversation(store):
    turns = ["Morning!", "Hello", "Which editor do you prefer these days?", "Helix", "Nice", "Bye"]
    return store.remember_many(
        {"content": turn, "session": "s", "author": ("Ann", "Bob")[index % 2]}
        for index, turn in enumerate(turns)
    )


def test_short_reply_matches_through_its_question(any_store):
    remember_texts(any_store, NOTES)
    remember_conversation(any_store)
    hits = {hit.memory.content: hit for hit in any_store.recall("preferred editor", k=2)}
    assert max(hits["Helix"].signals, key=hits["Helix"].signals.get) == "conversation"


def test_filtered_adjacent_turn_keeps_reply_relevant(model_store):
    remember_conversation(model_store)
    query = "Which editor do you prefer these days?"
    [hit] = model_store.recall(query, author="Bob", k=1, relevant_only=True)
    assert hit.memory.content == "Helix"
    assert hit.breakdown.similarity > 0.9


def test_retired_adjacent_turn_does_not_lower_relevance(keyword_store):
    remember_texts(keyword_store, NOTES)
    texts = ["Staging cluster certificate rotation happens monthly", "See the staging certificate"]
    retired, _ = remember_texts(keyword_store, texts, session="s")
    keyword_store.reverse(retired.id)
    [hit] = keyword_store.recall("staging cluster certificate rotation", relevant_only=True)
    assert hit.memory.content == texts[1]
    assert hit.breakdown.similarity > 0.5


def test_named_author_ranks_first(any_store):
    for author in "Ann", "Bob":
        any_store.remember("I went climbing", author=author)
    for author in "Ann", "Bob":
        assert any_store.recall(f"when did {author} go climbing?")[0].memory.author == author


def test_long_first_turn_does_not_outrank_better_match(model_store):
    remember_texts(model_store, [*NOTES[:3], "Lunch is at noon"])
    remember_texts(model_store, [FIRST_TURN, "Lovely!"], session="s")
    assert recall_top_content(model_store, "how do services talk?") == NOTES[0]


def test_decision_outranks_equally_matching_commit(keyword_store):
    keyword_store.remember("Switch the linter to ruff", type="decision")
    keyword_store.remember("Appease linter", type="commit")
    assert keyword_store.recall("linter")[0].memory.type == "decision"


def test_date_in_query_is_resolved_with_store_clock(any_store, clock):
    march = datetime(2024, 3, 12, tzinfo=UTC)
    july = datetime(2025, 7, 9, 8, tzinfo=UTC)
    timestamps = [march, july, time_ago(days=7), time_ago(days=1), time_ago(hours=1)]
    for number, created_at in enumerate(timestamps):
        any_store.remember("Deployed the gateway 部署", created_at=created_at, session=str(number))
    expected = {
        "deployed in March 2024": march,
        "deployed 2025-07-09": july,
        "deployed last week": time_ago(days=7),
        "deployed yesterday": time_ago(days=1),
        "2024年3月的部署": march,
        "昨日の部署": time_ago(days=1),
    }
    assert {
        query: any_store.recall(query, track=False)[0].memory.created_at for query in expected
    } == expected
    clock.advance(days=1)
    assert any_store.recall("deployed yesterday")[0].memory.created_at == time_ago(hours=1)


def test_keywords_dominate_for_unsupported_language(model_store):
    texts = ["Кошка спит на диване", "Поезд уходит в семь утра", "Ключи лежат в ящике стола"]
    remember_texts(model_store, texts)
    [hit] = model_store.recall("Когда уходят поезда?", relevant_only=True)
    assert hit.memory.content == texts[1]
    assert hit.signals["keywords"] > 3 * hit.signals["meaning"]


def test_non_english_phrase_outranks_separate_words(keyword_store):
    texts = ["Mỗi học sinh đều có một cuốn sách", "Mỗi sinh vật đều phải học một cách"]
    remember_texts(keyword_store, texts)
    assert recall_top_content(keyword_store, "học sinh ở đâu") == texts[0]


def test_unrelated_query_returns_no_relevant_hits(any_store):
    remember_texts(any_store, NOTES)
    chat = "Thanks, that really helps! Let me think about it over lunch and get back to you later."
    for query in "best pizza in town", "ok go ahead", chat:
        assert recall_relevant_contents(any_store, query) == []
        assert all(hit.breakdown.similarity < RELEVANCE_FLOOR for hit in any_store.recall(query))
        assert not any_store.context(query, relevant_only=True).memories


def test_verbose_prompt_matches_short_note(any_store):
    remember_texts(any_store, NOTES)
    prompt = (
        "Sorry to switch topics, but Maria from support says people can't upload their videos, it "
        "just spins and then fails. Could you have a look and see what might be going on there?"
    )
    assert recall_relevant_contents(any_store, prompt)[0] == NOTES[4]


@pytest.mark.parametrize(
    ("older", "newer", "query"),
    [
        ("The staging port is 8080", "The staging port is 9090", "staging port"),
        ("Alice Ng is the tech lead", "Bob Ng is the tech lead", "who is the tech lead?"),
        ("We deploy on Fridays", "We don't deploy on Fridays", "deploy on Fridays"),
    ],
)
def test_correction_is_reported_and_ranks_first(any_store, older, newer, query):
    remember_texts(any_store, NOTES)
    old = any_store.remember(older, importance=1, created_at=time_ago(hours=1))
    new = any_store.remember(newer, importance=0)
    assert [memory.id for memory in new.conflicts] == [old.id]
    assert any_store.get(old.id).status == "active"
    hits = any_store.recall(query, k=2)
    assert [(hit.memory.id, hit.outdated_by) for hit in hits] == [(new.id, None), (old.id, new.id)]
