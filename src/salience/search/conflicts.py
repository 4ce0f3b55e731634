"""Heuristics that detect when a newer text probably corrects an older one.

Two texts conflict when they make the same statement about one subject and differ in one detail.
The test is strict, because statements about related subjects are similar and can all be true.
"""

import re
import unicodedata
from collections import Counter
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from salience.search.analyzer import STOP_WORDS, stem_word

# Below this cosine two texts never conflict, so callers need not fetch them.
MIN_COSINE = 0.5
# From this cosine up, a conflict may also include up to two rephrased words.
_PARAPHRASE_COSINE = 0.8
_MAX_STATEMENT_CHARS = 2000
_MAX_VALUE_WORDS = 4
_MAX_CHANGED_WORDS = 8


def _stem_words(text: str) -> frozenset[str]:
    return frozenset(map(stem_word, text.split()))


_NEGATIONS = _stem_words("not no never without nicht kein keine pas nunca не нет 不 没 沒 未 别")
_FUNCTION_WORDS = STOP_WORDS | _NEGATIONS
_FILLER_WORDS = _stem_words(
    "a an the do does did now currently still anymore longer any more actually also always please"
    " new mr mrs ms dr"
)
_QUANTITY_WORDS = _stem_words(
    "zero two three four five six seven eight nine ten eleven twelve twenty thirty hundred"
    " monday tuesday wednesday thursday friday saturday sunday january february march april"
    " june july august september october november december hourly daily weekly monthly"
)
# These verbs end the subject and start the predicate.
_STATE_VERBS = _stem_words("is are am was were = must should run take")
_ASSIGNMENT_VERBS = _STATE_VERBS | _stem_words(
    "use prefer live work cost expire listen default drive last move set"
    " ist est sont está son usa utilise nutzt 是 为 為 在 用 住 は"
)
# The added verbs can have many objects, so only a changed number or location is a conflict.
_RELATION_VERBS = _ASSIGNMENT_VERBS | _stem_words(
    "has have like love need own require support allow hold deploy host store keep report start"
)
_PREPOSITIONS = _stem_words("in on at to with by via from as every")
# A number after one of these is a value even without a verb.
_VALUE_PREFIXES = _stem_words(": at every after within port puerto porta порт limit timeout size")
# A report of completed work is an event. A later event does not correct an earlier one.
_EVENT_VERBS = _stem_words(
    "add fix bump update upgrade remove merge release revert test doc deps chore feat refactor"
    " build ci prepare improve rename move clean cleanup drop delete close implement sync"
)
# A number after one of these is an identifier, not a value.
_IDENTIFIER_PREFIXES = _stem_words(
    "step part phase chapter issue ticket bug pr item note fact memory entry task case rule"
    " number user customer order invoice server node worker shard sprint day week #"
)
_ASCII_WORD = r"\w+(?:(?:://|[-./:@'])\w+)*|[=:#]"
_WORD = r"[\u3040-\u30ff\u3400-\u9fff]|" + _ASCII_WORD.replace(r"\w", r"[^\W\u3040-\u9fff]")
_ROLE_STATEMENT = r"(?i)\S+(?: \S+)? is (?:now )?(?:the|our) (?:new )?(.+?)\.?"


class _Statement(NamedTuple):
    """The stemmed words of a text, without filler words. Empty for an event."""

    words: list[str]
    word_set: set[str]
    content_words: set[str]


class _Edit(NamedTuple):
    """One difference between two word lists. `prefix` and `suffix` are from the older list."""

    prefix: list[str]
    removed: list[str]
    added: list[str]
    suffix: list[str]


def is_conflict(older: str, newer: str, cosine: float | None = None) -> bool:
    """Return whether `newer` repeats `older` except for a number, name, negation or one value.

    `cosine` is that of the two texts' vectors, or None if there is no model.
    """
    if cosine is not None and cosine < MIN_COSINE:
        return False
    if not is_statement(older) or not is_statement(newer):
        return False
    old = _parse_statement(older)
    new = _parse_statement(newer)
    shared_words = old.content_words & new.content_words
    min_word_count = min(len(old.content_words), len(new.content_words))
    if not shared_words or 2 * len(shared_words) < min_word_count - 1:
        return False
    if len(old.word_set ^ new.word_set) > _MAX_CHANGED_WORDS:
        return False
    max_rephrased = 2 if cosine is not None and cosine >= _PARAPHRASE_COSINE else 0
    if _NEGATIONS.isdisjoint(old.word_set) != _NEGATIONS.isdisjoint(new.word_set):
        is_subset = shared_words in (old.content_words, new.content_words)
        return is_subset and len(old.content_words ^ new.content_words) <= max_rephrased
    if old.words[0] not in new.word_set and new.words[0] not in old.word_set:  # different subjects
        return old.words[-1] == new.words[-1] and _is_same_role(older, newer)
    has_value = not _RELATION_VERBS.isdisjoint(old.word_set) or any(
        map(_is_quantity, old.content_words - new.content_words)
    )
    return has_value and _has_single_value_change(old.words, new.words, max_rephrased)


def is_statement(text: str) -> bool:
    """Return whether `text` can be part of a conflict: it is short and is not an event."""
    return len(text) <= _MAX_STATEMENT_CHARS and bool(_parse_statement(text).words)


@lru_cache(maxsize=1 << 12)
def _parse_statement(text: str) -> _Statement:
    chunks = text.casefold().split()
    if chunks and chunks[0] in ("update:", "correction:", "edit:"):
        del chunks[0]
    words = list(chain.from_iterable(map(_tokenize_chunk, chunks)))
    if _is_event(words):
        words = []
    word_set = set(words)
    return _Statement(words, word_set, word_set - _FUNCTION_WORDS)


@lru_cache(maxsize=1 << 14)
def _tokenize_chunk(chunk: str) -> tuple[str, ...]:
    if chunk.isascii() and chunk.isalpha() and chunk != "cannot":  # fast path for the common case
        word = stem_word(chunk)
        return () if word in _FILLER_WORDS else (word,)
    chunk = unicodedata.normalize("NFKC", chunk).replace("’", "'")
    if "'" in chunk or "cannot" in chunk:
        chunk = re.sub(r"\bcan(?:'t|not)\b", "can not", re.sub(r"'s\b", "", chunk))
        chunk = chunk.replace("won't", "will not").replace("n't", " not")
    words = map(stem_word, re.findall(_ASCII_WORD if chunk.isascii() else _WORD, chunk))
    return tuple(word for word in words if word not in _FILLER_WORDS)


def _is_same_role(older: str, newer: str) -> bool:
    """Return whether both texts read "X is the Y" for the same Y, which has only one holder."""
    old_match = re.fullmatch(_ROLE_STATEMENT, older.strip())
    new_match = re.fullmatch(_ROLE_STATEMENT, newer.strip())
    return bool(old_match and new_match and old_match[1].casefold() == new_match[1].casefold())


def _is_event(words: list[str]) -> bool:
    """Return whether `words` resemble a commit subject, with or without an "area:" prefix."""
    has_area = ":" in words[:3] and words[0] not in _EVENT_VERBS
    verb_index = words.index(":") + 1 if has_area else 0
    # In "Test coverage is 80%", the first word is a noun.
    is_noun = not _STATE_VERBS.isdisjoint(words[verb_index + 1 : verb_index + 4])
    return not _EVENT_VERBS.isdisjoint(words[verb_index : verb_index + 1]) and not is_noun


def _has_single_value_change(old: list[str], new: list[str], max_rephrased: int) -> bool:
    # Diffing is quadratic or worse on repeated words, so rule out large differences first.
    differences = Counter(old)
    differences.subtract(new)
    if sum(map(abs, differences.values())) > 2 * _MAX_CHANGED_WORDS:
        return False
    from difflib import SequenceMatcher

    edits = [
        _Edit(old[:start], old[start:end], new[new_start:new_end], old[end:])
        for tag, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes()
        if tag != "equal"
    ]
    value_edit = next(filter(_is_value_change, edits), None)
    if value_edit is None:
        return False
    other_edits = [edit for edit in edits if edit is not value_edit]
    rephrased = [
        word for edit in other_edits for word in edit.removed + edit.added if word not in STOP_WORDS
    ]
    # Rephrasing is allowed only after the subject, and must not change a second value.
    return not rephrased or (
        len(rephrased) <= max_rephrased
        and not any(map(_is_quantity, rephrased))
        and all(map(_is_rephrasing, other_edits))
    )


def _is_rephrasing(edit: _Edit) -> bool:
    """Return whether `edit` appends words, or replaces a relation verb ("is" by "moved to")."""
    if not edit.removed:
        return not edit.suffix
    return bool(edit.prefix) and set(edit.removed) <= _RELATION_VERBS | STOP_WORDS


def _is_value_change(edit: _Edit) -> bool:
    """Return whether `edit` changes a statement's value rather than its subject."""
    prefix, removed, added, suffix = edit
    value_lengths = [len(set(words) - STOP_WORDS) for words in (removed, added)]
    if not prefix or min(value_lengths) == 0 or max(value_lengths) > _MAX_VALUE_WORDS:
        return False
    follows_verb = prefix[0] in _ASSIGNMENT_VERBS or not _RELATION_VERBS.isdisjoint(
        prefix[1:] + removed[:-1]
    )
    if any(map(_is_quantity, removed)) and any(map(_is_quantity, added)):
        if prefix[-1] in _IDENTIFIER_PREFIXES and _is_quantity(removed[0]):
            return False
        has_unit = len(prefix) > 1 and len(suffix) == 1 and suffix[0].isalpha()  # "... 3 times"
        is_measurement = has_unit or prefix[-1] in _VALUE_PREFIXES
        return follows_verb or (_RELATION_VERBS.isdisjoint(suffix) and is_measurement)
    if ":" in prefix[-2:]:  # "parser: use ..." has no subject
        return False
    if prefix[-1] in _ASSIGNMENT_VERBS or removed[0] in _ASSIGNMENT_VERBS:
        # Without a subject ("use X in the parser"), two choices conflict only for one purpose.
        return len(prefix) > 1 or prefix[0] not in _RELATION_VERBS or suffix[:1] in ([], ["for"])
    # In "use tabs for Go" and "use tabs for C", the last word is the subject.
    return follows_verb and prefix[-1] in _PREPOSITIONS and not suffix


def _is_quantity(word: str) -> bool:
    """Return whether `word` is a number, a date or an address."""
    return word in _QUANTITY_WORDS or re.match(r"v?\d|.+(?:@|://)", word) is not None
