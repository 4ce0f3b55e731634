"""The confidence that a newer text updates an older one: a logistic model over a few signals.

`benchmarks/updates.py --fit` computes the coefficients.
"""

import math
import re
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from salience.search.analyzer import BIGRAM_SEPARATOR, extract_query_terms
from salience.search.conflicts import is_conflict

_MAX_COMPARED_CHARS = 2000
_SENTENCE_END = r"(?<=[.!?])\s+|(?<=[。！？])|\n+"
# Wording that ends a state. The old value is among the few words that follow it.
_RETRACTION = (
    r"\b(?:no longer|no more|instead of|rather than|in place of"
    r"|stop(?:ped)?|drop(?:ped)?|quit|left|sold|gave up|cancell?ed|removed|replaced?|swapped"
    r"|from(?=(?: \S+){1,4} to\b)|nicht mehr|statt|ya no|en vez de|au lieu de)\b|不再"
)
# A negation retracts a term that the older text has. Otherwise it is an ordinary prohibition.
_NEGATION = r"\b(?:not|never|don'?t)\b"
# Wording that reports a change, without necessarily naming the old value.
_CHANGE = (
    r"\b(?:now|nowadays|these days|any ?more|instead|going forward|as of|since|new|is gone"
    r"|moved|switched|changed|migrated|renamed|updated|upgraded|raised|lowered|started"
    r"|rescheduled|retired|deprecated|jetzt|ahora|agora|maintenant|désormais|теперь)\b"
    r"|现在|已经|改|换|搬"
)
_ADDITION = r"\b(?:also|too|as well|another|either|auch|también|aussi)\b"
_RETRACTED_WORD_COUNT = 4
_MIN_STRUCTURE_RATIO = 0.5


class UpdateSignals(NamedTuple):
    """The evidence about a pair of texts, or the model's coefficient for each piece of it."""

    intercept: float
    similarity: float
    """The calibrated cosine: 0 for unrelated texts."""
    shared_terms: float
    """The cosine of the two sets of terms."""
    reports_change: float
    retracts_term: float
    """Whether the newer text retracts a term of the older one, as in "from X to Y"."""
    is_parallel: float
    """Whether the texts say the same of two subjects, such as staging and production."""
    adds_or_asks: float
    """Whether the newer text has a word such as "also", or only asks a question."""
    is_turn: float
    """Whether both are conversation turns, which are worded more loosely than notes."""


# The two built-in models have nearly the same calibrated cosines, so they share coefficients.
_HYBRID_COEFFICIENTS = UpdateSignals(
    intercept=-8.1,
    similarity=12.6,
    shared_terms=0.5,
    reports_change=1.8,
    retracts_term=2.4,
    is_parallel=-2.9,
    adds_or_asks=-2.5,
    is_turn=0.4,
)
_KEYWORD_COEFFICIENTS = UpdateSignals(
    intercept=-5.4,
    similarity=0.0,
    shared_terms=11.5,
    reports_change=1.7,
    retracts_term=1.8,
    is_parallel=-3.3,
    adds_or_asks=-3.1,
    is_turn=0.4,
)


class _Excerpt(NamedTuple):
    """Up to two consecutive sentences, in lower case."""

    text: str
    terms: frozenset[str]


def compute_confidence(signals: UpdateSignals, *, has_similarity: bool) -> float:
    """Return the probability of an update. Without `has_similarity`, only wording counts."""
    coefficients = _HYBRID_COEFFICIENTS if has_similarity else _KEYWORD_COEFFICIENTS
    return 1 / (1 + math.exp(-math.sumprod(coefficients, signals)))


def compute_signals(
    older: str, newer: str, similarity: float | None, *, is_turn: bool
) -> UpdateSignals:
    """Return the evidence that `newer` updates `older`. `similarity` is None without a model."""
    # A long text has words of change somewhere, so only its closest excerpt counts.
    old, new = max(
        ((old, new) for old in _split_excerpts(older) for new in _split_excerpts(newer)),
        key=lambda pair: _compute_overlap(pair[0].terms, pair[1].terms),
    )
    retracted_terms = _find_retracted_terms(new.text) - _find_retracted_terms(old.text)
    shared_terms = _compute_overlap(old.terms, new.terms)
    reports_change = has_change_wording(new.text)
    is_parallel = (
        shared_terms > 0
        and not reports_change
        and _has_same_structure(old.text, new.text)
        and not is_conflict(older, newer, similarity)
    )
    is_question = re.fullmatch(r"[^,.;!]*[?？]", new.text) is not None
    return UpdateSignals(
        intercept=1,
        similarity=similarity or 0,
        shared_terms=shared_terms,
        reports_change=reports_change,
        retracts_term=not retracted_terms.isdisjoint(old.terms),
        is_parallel=is_parallel,
        adds_or_asks=is_question or bool(re.search(_ADDITION, new.text)),
        is_turn=is_turn,
    )


@lru_cache(maxsize=1 << 10)
def _split_excerpts(text: str) -> list[_Excerpt]:
    text = text[:_MAX_COMPARED_CHARS].replace("’", "'").strip()
    sentences = list(filter(None, re.split(_SENTENCE_END, text)))
    excerpts = list(map(" ".join, pairwise(sentences))) or [text]
    return [_Excerpt(excerpt.casefold(), _extract_words(excerpt)) for excerpt in excerpts]


@lru_cache(maxsize=1 << 10)
def has_change_wording(text: str) -> bool:
    """Return whether the start of `text` says that something has changed or ended."""
    return re.search(f"{_CHANGE}|{_RETRACTION}", text[:_MAX_COMPARED_CHARS].casefold()) is not None


def retracts_subject(older: str, newer: str) -> bool:
    """Return whether `newer` says that something in the first line of `older` is no longer used."""
    subject = older.partition("\n")[0].casefold()
    text = newer[:_MAX_COMPARED_CHARS].replace("’", "'").casefold()
    retracted_terms = _find_retracted_terms(text, f"{_NEGATION} (?:use|run)\\b")
    return bool(retracted_terms & _extract_words(subject) - _find_retracted_terms(subject))


def _has_same_structure(first: str, second: str) -> bool:
    """Return whether most words of `first` and `second` are the same, in the same order."""
    matcher = SequenceMatcher(None, re.findall(r"\w+", first), re.findall(r"\w+", second))
    return matcher.quick_ratio() >= _MIN_STRUCTURE_RATIO and matcher.ratio() >= _MIN_STRUCTURE_RATIO


def _extract_words(text: str) -> frozenset[str]:
    return frozenset(term for term in extract_query_terms(text) if BIGRAM_SEPARATOR not in term)


def _compute_overlap(first: frozenset[str], second: frozenset[str]) -> float:
    return len(first & second) / math.sqrt(len(first) * len(second) or 1)


@lru_cache(maxsize=1 << 10)
def _find_retracted_terms(text: str, negation: str = _NEGATION) -> frozenset[str]:
    """Return the terms that follow a retraction or `negation` in `text`, within its clause."""
    remainders = re.split(f"{_RETRACTION}|{negation}", text)[1:]
    clauses = [re.split(r"[,;.] | to ", remainder)[0] for remainder in remainders]
    words = [word for clause in clauses for word in clause.split()[:_RETRACTED_WORD_COUNT]]
    return _extract_words(" ".join(words))
