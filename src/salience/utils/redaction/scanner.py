"""Run every detector over a text."""

from salience.utils.redaction.assignments import (
    find_generated_passwords,
    find_labelled_secrets,
    find_random_values,
)
from salience.utils.redaction.positions import find_positional_secrets
from salience.utils.redaction.prefilter import (
    INNER_SYMBOL,
    KEYWORD_STEMS,
    LONG_RUN,
    NON_ASCII_KEYWORDS,
    WORD_PREFIXES,
    mask_runs,
)
from salience.utils.redaction.spans import Span, format_marker, replace_spans
from salience.utils.redaction.tables import find_column_secrets
from salience.utils.redaction.tokens import find_private_keys, find_tokens

_MAX_PASSES = 8


def replace_secrets(text: str) -> tuple[str, tuple[str, ...]]:
    """Return `text` once no detector finds a secret in it, and the kinds that were replaced."""
    kinds: list[str] = []
    # A replacement can bring a label and another value together, so passes repeat until none does.
    for _ in range(_MAX_PASSES):
        spans = _find_secrets(text)
        if not spans:
            return text, tuple(dict.fromkeys(kinds))
        text, new_kinds = replace_spans(text, spans)
        kinds += new_kinds
    # Only a constructed chain of secrets gets here. Following it would take quadratic time.
    return format_marker("secret"), ("secret",)


def _find_secrets(text: str) -> list[Span]:
    """Return the secrets in `text`, those with the most specific kind first."""
    # "İ" is the only character whose lower case is longer, which would shift the indexes.
    lowered = text.replace("İ", "i").lower()
    has_long_run = LONG_RUN in mask_runs(text)
    spans = list(find_private_keys(text))
    if has_long_run:
        spans += find_tokens(text)
    spans += find_positional_secrets(text, lowered)
    keywords = _find_keywords(text, lowered)
    if keywords:
        spans += find_labelled_secrets(text, keywords)
        if "\n" in text:
            spans += find_column_secrets(text)
    if has_long_run:
        spans += find_random_values(text)
    if INNER_SYMBOL.search(text):
        spans += find_generated_passwords(text)
    return spans


def _find_keywords(text: str, lowered: str) -> list[tuple[int, int]]:
    """Return the start and end of each substring of `lowered` that may be part of a label."""
    keywords = []
    for stem in KEYWORD_STEMS if lowered.isascii() else KEYWORD_STEMS + NON_ASCII_KEYWORDS:
        start = lowered.find(stem) if stem in lowered else -1  # `in` is faster than a call
        while start >= 0:
            is_inside_word = text[start - 1 : start].isalpha() and text[start].islower()
            if not (is_inside_word and stem in WORD_PREFIXES):
                keywords.append((start, start + len(stem)))
            start = lowered.find(stem, start + 1)
    return sorted(keywords)
