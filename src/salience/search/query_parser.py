"""Extracting ranking features from text: the parts of a query, and the flags of a memory."""

import re
import string
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from salience.search.analyzer import (
    BIGRAM_SEPARATOR,
    COMMON_TERMS,
    STOP_WORDS,
    analyze_query,
    stem_word,
)
from salience.search.date_ranges import DateRange, parse_date_range

type Intent = Literal["history", "question", "task"]
"""`history` asks why or when something came to be. A query with no subject is a `task`."""

# Bit flags of a memory, persisted in the index. `compute_text_flags` sets the first three.
HAS_QUESTION = 1
ENDS_WITH_QUESTION = 2
MENTIONS_TIME = 4
BY_ASSISTANT = 8
IS_RAW = 16

_TIME_WORDS = frozenset(
    """yesterday today tonight tomorrow ago last next recently since weekend week weeks month
    months year years monday tuesday wednesday thursday friday saturday sunday january february
    march april june july august september october november december""".split()  # noqa: SIM905
)
_TIME_STEMS = frozenset(map(stem_word, _TIME_WORDS | {"day", "past", "may"}))
_TIME_QUESTION = r"^\W*when\b|\bhow long\b|\b(?:what|which) (?:year|month|date|day)\b"
_HISTORY_QUESTION = (
    r"\b(?:why|how come|(?:what|which|any) (?:\w+ ){0,2}(?:reason|commit|pr)|since when|used? to"
    r"|(?:what|when|where|who) (?:did|was|were|happened|changed|replaced|added|removed|wrote)"
    r"|did (?:we|it|this)|originally"
    r"|warum|wieso|seit wann|pourquoi|depuis quand|por qué|desde cuándo|почему)\b"
    r"|为什么|什么时候|なぜ"
)
_QUESTION_START = (
    r"^\W*(?:(?:what|who|where|how)'?s?|which|when|why"
    r"|qué|quién|cuál|cómo|dónde|cuándo|cuánt[oa]s?|wer|wo|wie|wann|welche\w?|où|quel\w*)\b"
)
_ACTIVITY_STEMS = frozenset(
    map(stem_word, "change decide discuss finish recap summarize summarise summary talk".split())  # noqa: SIM905
)
_OPEN_QUESTION = r"\b(?:what|anything|recap|summar\w+)\b|^\W*\w+(?:\W+\w+)?\W*$"
_UNSPACED_PERIOD_QUESTION = r".{0,12}(?:(?:[做干幹聊]|发生)了?些?(?:什么|什麼|啥)|何を?し).{0,6}"
_ROLES = frozenset({"user", "assistant", "system", "agent", "tool", "human", "ai"})
_PUNCTUATION = string.punctuation + "“”‘’«»¿¡？，。"
_MAX_TIME_SCAN_CHARS = 700
_MAX_EMBEDDED_CHARS = 1000  # about a model's input limit; a longer query is cut to its two ends
_END_CHARS = 300
_MAX_QUESTION_WORDS = 40  # a longer query is a message, which is embedded by its content words
_MAX_NAME_WORDS = 3
_MAX_AUTHOR_SCAN_WORDS = 60


@dataclass(frozen=True, slots=True)
class ParsedQuery:
    """The parts of a text query that retrieval and ranking use."""

    topic: str
    """The text to embed: the query without author names or filler, which dominate a vector."""
    terms: tuple[str, ...]
    authors: tuple[str, ...]
    """The case-folded author names in the query."""
    date_range: DateRange | None
    is_date_term: tuple[bool, ...]
    """For each term, whether it refers to time and so can match a memory's timestamp."""
    is_english: bool
    asks_for_time: bool
    is_about_user: bool
    """The query has "I", "my" or "me" but not "you", so a user's turn is the likely answer."""
    intent: Intent
    is_period_only: bool
    """The query names `date_range` and no subject, as in "what did we do in July?"."""


def parse_query(
    text: str, now: datetime, is_author: Callable[[str], bool] = lambda name: False
) -> ParsedQuery:
    """Parse the query `text`, resolving relative dates against `now`.

    `is_author` returns whether a case-folded name is the author of any memory.
    """
    truncated = text
    if len(text) > _MAX_EMBEDDED_CHARS:
        truncated = f"{text[:_END_CHARS]} {text[-_END_CHARS:]}"
    casefolded = truncated.casefold()
    words = set(re.findall(r"\w+", casefolded))
    topic, authors = _extract_authors(truncated, is_author)
    terms, is_english = analyze_query(text)
    if is_english and len(topic.split()) > _MAX_QUESTION_WORDS:
        topic = _extract_content_words(topic) or topic
    date_range = parse_date_range(text, now)
    is_date_term = tuple(term in _TIME_STEMS or term.isdigit() for term in terms)
    other_terms = {term for term, is_date in zip(terms, is_date_term, strict=True) if not is_date}
    return ParsedQuery(
        topic=topic,
        terms=tuple(terms),
        authors=authors,
        date_range=date_range,
        is_date_term=is_date_term,
        is_english=is_english,
        asks_for_time=re.search(_TIME_QUESTION, casefolded) is not None,
        is_about_user=bool(words & {"i", "my", "me"}) and not words & {"you", "your"},
        intent=_classify_intent(casefolded, terms),
        is_period_only=date_range is not None and _is_period_only(casefolded, other_terms),
    )


def compute_text_flags(text: str) -> int:
    """Return the flags that depend on a turn's `text`. Memories outside a session need none."""
    has_question = "?" in text or "？" in text
    ends_with_question = has_question and text.rstrip().endswith(("?", "？"))
    words = re.findall("[a-z]+", text[:_MAX_TIME_SCAN_CHARS].lower())
    mentions_time = not _TIME_WORDS.isdisjoint(words)
    return (
        HAS_QUESTION * has_question
        | ENDS_WITH_QUESTION * ends_with_question
        | MENTIONS_TIME * mentions_time
    )


def is_only_question(text: str) -> bool:
    """Return whether `text` is a question of one clause, and so states nothing."""
    is_one_clause = re.fullmatch(r"[^,.;!?？，。\n]+[?？]*", text.strip()) is not None
    return is_one_clause and re.search(f"[?？]|{_QUESTION_START}", text.casefold()) is not None


def is_informative_term(term: str) -> bool:
    """Return whether `term` can name a subject, unlike a stop word or a menu choice."""
    return term not in STOP_WORDS and not (term.isascii() and len(term) == 1)


def _classify_intent(text: str, terms: list[str]) -> Intent:
    if not any(is_informative_term(term) and term not in COMMON_TERMS for term in terms):
        return "task"
    if re.search(_HISTORY_QUESTION, text):
        return "history"
    return "question" if re.search(f"[?？]|{_QUESTION_START}", text) else "task"


def _is_period_only(text: str, other_terms: set[str]) -> bool:
    """Return whether `text`, which has a date and `other_terms`, asks only about a period."""
    if re.fullmatch(_UNSPACED_PERIOD_QUESTION, text):
        return True
    words = (term for term in other_terms if BIGRAM_SEPARATOR not in term)
    has_subject = any(word not in COMMON_TERMS and word not in _ACTIVITY_STEMS for word in words)
    return not has_subject and re.search(_OPEN_QUESTION, text) is not None


def _extract_authors(text: str, is_author: Callable[[str], bool]) -> tuple[str, tuple[str, ...]]:
    """Return `text` without author names (unchanged if nothing else remains), and the names."""
    words = text.split()
    normalized = [_normalize_word(word) for word in words[:_MAX_AUTHOR_SCAN_WORDS]]
    authors = []
    for word_count in range(_MAX_NAME_WORDS, 0, -1):
        for start in range(len(normalized) - word_count + 1):
            end = start + word_count
            name = " ".join(normalized[start:end])
            if name and name not in _ROLES and name not in STOP_WORDS and is_author(name):
                authors.append(name)
                words[start:end] = [""] * word_count
                normalized[start:end] = [""] * word_count
    topic = " ".join(filter(None, words))
    return (topic if authors and topic else text), tuple(dict.fromkeys(authors))


def _extract_content_words(text: str) -> str:
    """Return the distinct words of the English `text`, without stop words and common words."""
    words = dict.fromkeys(word.strip(_PUNCTUATION) for word in re.split(r"[\s'’]+", text))
    return " ".join(
        word
        for word in words
        if word and word.lower() not in STOP_WORDS and stem_word(word.lower()) not in COMMON_TERMS
    )


def _normalize_word(word: str) -> str:
    return word.strip(_PUNCTUATION).casefold().removesuffix("'s").removesuffix("’s")
