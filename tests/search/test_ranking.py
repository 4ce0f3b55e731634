from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from salience.embedding.calibration import CosineCalibration
from salience.embedding.ranking_weights import DEFAULT_WEIGHTS, MULTILINGUAL_WEIGHTS
from salience.search.analyzer import extract_terms
from salience.search.bm25 import compute_term_weights, compute_tf_weights
from salience.search.calibration import RELEVANCE_FLOOR
from salience.search.features import CandidateFeatures
from salience.search.query_parser import BY_ASSISTANT, IS_RAW, compute_text_flags, parse_query
from salience.search.ranking import SIGNALS, rank_candidates

NOW = datetime(2024, 5, 15, 12, tzinfo=UTC)
NOTES = ["Internal APIs use tRPC", "Invoices go out monthly", "The logo is teal"]


def rank_texts(
    text,
    memories,
    cosines=None,
    *,
    session=False,
    authors=None,
    age_days=0,
    weights=DEFAULT_WEIGHTS,
    **calibration,
):
    """Rank `memories` for the query `text`, as turns if `session` and otherwise as notes."""
    count = len(memories)
    authors = np.array(authors or [""] * count)
    query = parse_query(text, NOW, set(authors).__contains__)
    term_lists = [extract_terms(memory) for memory in memories]
    term_counts = np.array(
        [[terms.count(term) for terms in term_lists] for term in query.terms], int
    )
    term_counts = term_counts.reshape(len(query.terms), count)
    lengths = np.array([len(terms) for terms in term_lists], int)
    flags = np.array([compute_text_flags(memory) for memory in memories], int)
    features = CandidateFeatures(
        memory_count=count,
        term_weights=compute_term_weights(
            query.terms, (term_counts > 0).sum(axis=1).tolist(), count
        ),
        tf_weights=compute_tf_weights(term_counts, lengths, lengths.sum() / max(count, 1)),
        lengths=lengths,
        cosines=None if cosines is None else np.array(cosines, float),
        created_at=np.full(count, NOW.timestamp()) - np.array(age_days) * 86_400,
        sessions=np.full(count, int(session)),
        previous_indices=np.arange(count) - 1 if session else np.full(count, -1),
        is_first_turn=(np.arange(count) == 0) & session,
        by_named_author=np.isin(authors, query.authors),
        flags=session * (flags | IS_RAW | BY_ASSISTANT * (authors == "assistant")),
        passes_filter=np.ones(count, bool),
    )
    return rank_candidates(query, features, CosineCalibration(**calibration), weights)


def get_relevant_mask(ranking):
    return (ranking.relevance >= RELEVANCE_FLOOR).tolist()


def test_paraphrase_alone_reaches_relevance_floor():
    assert get_relevant_mask(rank_texts("how do services talk?", NOTES, [0.3, 0.12, 0.02])) == [
        True,
        False,
        False,
    ]


def test_unrelated_query_has_no_relevant_candidate():
    assert not any(get_relevant_mask(rank_texts("best pizza in town", NOTES, [0.05, 0.12, 0.1])))


def test_keywords_alone_reach_relevance_floor():
    assert get_relevant_mask(rank_texts("who sends the invoice?", NOTES)) == [False, True, False]


def test_exact_identifier_outranks_higher_cosine():
    notes = ["E4521 means that the quota is spent", "Uploads fail when a file is large", *NOTES]
    ranking = rank_texts("why do uploads fail with E4521", notes, [0.3, 0.6, 0.1, 0.1, 0.0])
    assert ranking.relevance.argmax() == 0


def test_reply_ranks_through_its_question():
    turns = ["Hi", "Morning", "Nice day", "Which editor do you prefer?", "Helix", "Ok", "So", "Bye"]
    ranking = rank_texts("preferred editor", turns, session=True)
    assert set(np.argsort(-ranking.relevance)[:2]) == {3, 4}
    [signals] = ranking.split_by_signal([4])
    assert max(signals, key=signals.get) == "conversation"


def test_memory_in_date_range_ranks_first():
    ranking = rank_texts("outage last week", ["An outage"] * 3, age_days=[0, 7, 30])
    assert ranking.relevance.argmax() == 1


def test_date_range_alone_reaches_relevance_floor():
    ranking = rank_texts("what did we do yesterday?", NOTES, [0.05] * 3, age_days=[9, 1, 30])
    assert get_relevant_mask(ranking) == [False, True, False]


def test_date_in_long_message_does_not_outweigh_keywords():
    message = "Yesterday " + " ".join(f"topic{letter}" for letter in "abcdefghijklmnopqrstuvwxyz")
    ranking = rank_texts(message, ["topica topicb topicc", "Lunch was late"], age_days=[30, 1])
    assert ranking.relevance.argmax() == 0


def test_long_message_is_embedded_by_its_content_words():
    message = "Hey, I think that we should really rotate the staging keys, if you can. " * 4
    assert parse_query(message, NOW).topic == "rotate staging keys"
    assert parse_query(message[:71], NOW).topic == message[:71]


@pytest.mark.parametrize(("cosine", "expected"), [(0.3, True), (0.2, False)])
def test_translation_reaches_relevance_floor_by_cosine_alone(cosine, expected):
    memories = [" ".join(NOTES * 10)] * 200
    cosines = [cosine] + [0.0] * 199
    ranking = rank_texts("где стоит наш старый сервер", memories, cosines, is_multilingual=True)
    assert get_relevant_mask(ranking)[0] == expected


def test_named_author_ranks_first_and_is_removed_from_topic():
    ranking = rank_texts("Bob's hobby", ["My hobby is chess"] * 2, authors=["ann", "bob"])
    assert ranking.relevance.argmax() == 1
    query = parse_query("What is Ann Lee's hobby?", NOW, {"ann lee"}.__contains__)
    assert (query.topic, query.authors) == ("What is hobby?", ("ann lee",))


def test_first_person_query_ranks_user_turn_first():
    turns = ["Hello", "A red bike", "A red bike"]
    authors = ["user", "assistant", "user"]
    assert rank_texts("my bike", turns, session=True, authors=authors).relevance.argmax() == 2


def test_turn_that_continues_a_match_outranks_one_that_precedes_it():
    turns = ["Hi", "It was fun", "Nice", "I took a pottery class", "Nice", "It was fun"]
    ranking = rank_texts("pottery", turns, [0.2] * 6, session=True, weights=MULTILINGUAL_WEIGHTS)
    assert ranking.relevance[3] > ranking.relevance[5] > ranking.relevance[1]


def test_keywords_outweigh_cosine_unless_model_is_multilingual():
    arguments = ("где стоит наш старый сервер", ["сервер в подвале", "машина у дома"], [0.1, 0.8])
    assert rank_texts(*arguments).relevance.argmax() == 0
    assert rank_texts(*arguments, is_multilingual=True).relevance.argmax() == 1


def test_calibration_makes_relevance_independent_of_baseline():
    cosines = np.array([0.4, 0.2, 0.0])
    compressed = rank_texts("services", NOTES, 0.75 + cosines / 4, baseline=0.75)
    assert compressed.relevance == pytest.approx(rank_texts("services", NOTES, cosines).relevance)


def test_no_candidates_give_empty_ranking():
    assert get_relevant_mask(rank_texts("anything", [])) == []


TEXTS = st.text("ab ?猫", max_size=8)


@settings(derandomize=True, deadline=None)
@given(TEXTS, st.lists(st.tuples(TEXTS, st.floats(-1, 1)), min_size=1), st.booleans())
def test_relevance_is_bounded_and_equals_sum_of_signals(text, memories, session):
    ranking = rank_texts(text, *zip(*memories, strict=True), session=session)
    for index, relevance in enumerate(ranking.relevance):
        [signals] = ranking.split_by_signal([index])
        assert 0 <= relevance <= 1
        assert tuple(signals) == SIGNALS
        assert sum(signals.values()) == pytest.approx(relevance)
