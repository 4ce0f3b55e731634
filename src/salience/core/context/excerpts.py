"""Cutting a long memory to the part that matched."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from salience.models.memory import Memory

_SENTENCE = r"\S[^\n]{0,200}?(?:[.!?](?= )|[。！？\n]|$)|\S[^\n]{0,199}"
_MAX_WORD_CHARS = 20
_MAX_SCAN_CHARS = 20_000
_MAX_OPENING_CHARS = 700
_MIN_OPENING_EXCERPT_CHARS = 200
_MIN_SUPPLEMENT_WEIGHT = 0.25


@dataclass(frozen=True)
class Candidate:
    """A memory to serve, and the part of it to keep if it is too long."""

    memory: Memory
    text: str = ""
    """Replaces the memory's content."""
    passage: str = ""
    """The part that matched. By default, an excerpt is the start of the text."""
    term_weights: Mapping[str, float] = field(default_factory=dict)
    """The terms of the query, with weights that sum to 1."""
    token_limit: int | None = None
    """The most tokens for the line of a long turn or commit. By default, a share of those left."""

    @property
    def full_text(self) -> str:
        return self.text or self.memory.content

    def cut_excerpt(self, length: int) -> str:
        """Return about `length` characters around the best match, with an ellipsis at each cut."""
        text = self.full_text
        spans = [self._find_window(length)]
        start, end = self._supplement
        if self.memory.captured and length >= _MIN_OPENING_EXCERPT_CHARS:
            spans = self._find_spans_with_opening(length)
        elif start < end and not spans[0][0] <= start < spans[0][1]:
            end = min(end, start + length // 3)
            spans = sorted([self._find_window(length - (end - start)), (start, end)])
        excerpt = ""
        position = 0
        for start, end in spans:
            excerpt += "…" if text[position:start].strip() else ""
            excerpt += text[max(start, position) : end].strip()
            position = max(position, end)
        return f"{excerpt}…" if text[position:].strip() else excerpt

    @cached_property
    def _passage_span(self) -> tuple[int, int]:
        passage = self.passage.strip()
        start = self.full_text.find(passage) if passage else -1
        return (0, len(self.full_text)) if start < 0 else (start, start + len(passage))

    @cached_property
    def _focus(self) -> re.Match[str] | None:
        """The sentence of the passage that matches best."""
        return _find_best_sentence(self.full_text, self._passage_span, self.term_weights, 0)

    @cached_property
    def _supplement(self) -> tuple[int, int]:
        """The span of a sentence with terms that the focus lacks, as a table's row and header."""
        focus_terms = _extract_terms(self._focus[0]) if self._focus else ()
        missing = {t: weight for t, weight in self.term_weights.items() if t not in focus_terms}
        span = 0, len(self.full_text)
        sentence = _find_best_sentence(self.full_text, span, missing, _MIN_SUPPLEMENT_WEIGHT)
        return sentence.span() if sentence else (0, 0)

    def _find_spans_with_opening(self, length: int) -> list[tuple[int, int]]:
        """A plan or a report opens with the problem and its cause, and lists the details after."""
        if self._passage_span[0] == 0 and self._passage_span[1] < len(self.full_text):
            return [(0, self._find_word_end(length))]
        opening_end = min(length * 2 // 3, _MAX_OPENING_CHARS)
        start, end = self._find_window(length - opening_end)
        if start > opening_end:
            return [(0, self._find_word_end(opening_end)), (start, end)]
        return [(0, self._find_word_end(min(length, _MAX_OPENING_CHARS + end - start)))]

    def _find_word_end(self, limit: int) -> int:
        word_end = self.full_text.rfind(" ", limit - _MAX_WORD_CHARS, limit + 1)
        return limit if word_end < 0 or limit >= len(self.full_text) else word_end

    def _find_window(self, length: int) -> tuple[int, int]:
        """Return the span of at most `length` characters of the passage, in whole words."""
        text = self.full_text
        first, last = self._passage_span
        focus = self._focus.start() if self._focus else first
        # The passage's start is kept if the focus is near it. Otherwise a quarter precedes it.
        start = first if focus - first < length // 2 else focus - length // 4
        start = max(min(start, last - length), first)
        end = min(start + length, last)
        if start > first:
            start = text.find(" ", start, min(start + _MAX_WORD_CHARS, focus)) + 1 or start
        if end < last:
            word_end = text.rfind(" ", max(end - _MAX_WORD_CHARS, (start + end) // 2), end + 1)
            end = end if word_end < 0 else word_end
        return start, end


def _find_best_sentence(
    text: str, span: tuple[int, int], term_weights: Mapping[str, float], min_weight: float
) -> re.Match[str] | None:
    """Return the sentence in `span` of `text` with the most `term_weights`, over `min_weight`."""
    if sum(term_weights.values()) <= min_weight:
        return None
    start, end = span
    best = None
    for sentence in re.compile(_SENTENCE).finditer(text, start, min(end, start + _MAX_SCAN_CHARS)):
        terms = _extract_terms(sentence[0])
        weight = sum(weight for term, weight in term_weights.items() if term in terms)
        if weight > min_weight:
            best = sentence
            min_weight = weight
    return best


def _extract_terms(text: str) -> set[str]:
    from salience.search.analyzer import extract_terms

    return set(extract_terms(text))
