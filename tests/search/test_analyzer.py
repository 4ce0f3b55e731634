import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from salience.search.analyzer import analyze_query, extract_query_terms, extract_terms


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("deploying", "We DEPLOYED it"),
        ("what did she buy", "Ann bought a kayak"),
        ("cafe", "Café"),
        ("café", "cafe\u0301"),
        ("STRASSE", "Straße"),
        ("istanbul", "İstanbul'da"),
        ("книга", "много книг"),
        ("كتاب", "الْكِتَاب"),
        ("किताब", "किताबें"),
        ("猫", "我喜欢猫和狗"),
        ("喜欢", "我喜欢猫和狗"),
        ("redis", "我们用Redis缓存"),
        ("タワー", "東京ﾀﾜｰへ行く"),
        ("서울", "서울에서"),
        ("ภาษา", "ฉันพูดภาษาไทย"),
        ("getUserName", "call get_user_name()"),
        ("user name", "getUserName"),
        ("postgresql", "PostgreSQL"),
        ("user_name.py", "see src/app/user_name.py:12"),
        ("src/app.py", "src\\app.py"),
        ("3.10", "needs v3.10.2"),
        ("4521", "error E4521"),
        ("C++", "written in c++."),
        ("to be or not to be", "Not to be"),
        ("the who", "I saw The Who"),
        ("🎉", "shipped🎉"),
    ],
)
def test_query_terms_are_subset_of_text_terms(query, text):
    expected_terms = {term for term in extract_query_terms(query) if not term.endswith("*")}
    assert expected_terms
    assert expected_terms <= set(extract_terms(text))


@pytest.mark.parametrize(
    ("query", "text"),
    [("3.10", "3.1"), ("C++", "C#"), ("10.0.0.5", "10.0.0.7"), ("दिन", "दान"), ("バス", "パス")],
)
def test_similar_tokens_have_distinct_terms(query, text):
    assert not set(extract_query_terms(query)) <= set(extract_terms(text))


def test_prefix_terms_match_inflections_without_stemmer():
    assert set(extract_query_terms("kitapları")) & set(extract_terms("kitabı kitaptan aldı"))


def test_english_word_yields_one_term():
    assert extract_terms("Tests test the parser") == ["test", "test", "the", "parser"]
    assert extract_query_terms("Tests test the parser") == ["test", "parser"]


@pytest.mark.parametrize("text", ["postgres timeout", "Where is the café in Aragón that we saw?"])
def test_analyze_query_detects_english(text):
    assert analyze_query(text)[1]


@pytest.mark.parametrize(
    "text", ["Wo ist der Server?", "Где сервер?", "数据库", "ภาษาไทยง่ายมากจริงๆ"]
)
def test_analyze_query_detects_non_english(text):
    assert not analyze_query(text)[1]


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters()) | st.text("aB1._-/:+# é猫"))
def test_any_text_matches_its_own_query_terms(text):
    expected_terms = extract_query_terms(text)
    assert len(expected_terms) == len(set(expected_terms))
    assert set(expected_terms) <= set(extract_terms(text))
    assert bool(expected_terms) == bool(extract_terms(text))
    assert all(term and term.encode() for term in expected_terms)
