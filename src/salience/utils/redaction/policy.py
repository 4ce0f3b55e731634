"""Decide whether a value is a secret, from its label, its shape and the syntax that links them."""

from enum import IntEnum

from salience.utils.lazy_regex import compile_lazy
from salience.utils.redaction.entropy import is_hexadecimal, is_random
from salience.utils.redaction.labels import Label
from salience.utils.redaction.values import MAX_VALUE_CHARS, Shape, classify_value

_MIN_UNQUOTED_CHARS = 4
_COMMIT_HASH_CHARS = 40
_MIN_AMBIGUOUS_CHARS = 20
_DIGIT = compile_lazy(r"\d")
_SHORT_HASH = compile_lazy(r"[0-9a-f]{7,12}")
_RESOURCE_ID = compile_lazy(r"(?:[a-z]{1,8}[-_])?[0-9a-f]{7,17}|[a-z]{1,2}-[0-9a-f]+")


class Link(IntEnum):
    """The evidence that a value belongs to a label, in descending order of strength."""

    LITERAL = 0
    """`password = "x"`, `PASSWORD=x`, or a field of a mapping."""
    SETTING = 1
    """`password: x`, with nothing after it."""
    STATED = 2
    """`password=x, ...`, "the password is x", or a table cell."""
    NEARBY = 3
    """Only the same sentence or block."""


# The least shape that is a secret, indexed by `Link`. Weak evidence needs a more distinctive value.
_MIN_SHAPES = {
    Label.PASSWORD: (Shape.WORDS, Shape.WORDS, Shape.MIXED, Shape.NUMBERED),
    Label.SECRET: (Shape.WORDS, Shape.MIXED, Shape.NUMBERED, Shape.COMPLEX),
    Label.TOKEN: (Shape.COMPLEX, Shape.COMPLEX, Shape.COMPLEX, Shape.RANDOM),
    Label.AMBIGUOUS: (Shape.RANDOM, Shape.RANDOM, Shape.RANDOM, Shape.RANDOM),
}


def is_secret(label: Label, link: Link, value: str) -> bool:
    """Return whether `value` is a secret, given that `link` connects it to `label`."""
    value = value[:MAX_VALUE_CHARS]
    if link is not Link.LITERAL and len(value) < _MIN_UNQUOTED_CHARS:
        return False
    if link >= Link.STATED and label is not Label.PASSWORD and _SHORT_HASH.fullmatch(value):
        return False
    if link is Link.NEARBY and _RESOURCE_ID.fullmatch(value):
        return False
    if link is Link.NEARBY and is_hexadecimal(value):
        # Commit hashes and UUIDs appear in any sentence, and so may a digest near "token".
        return (
            label in (Label.PASSWORD, Label.SECRET)
            and value.isalnum()
            and len(value) != _COMMIT_HASH_CHARS
        )
    if label is Label.AMBIGUOUS and (len(value) < _MIN_AMBIGUOUS_CHARS or value.count("-") > 3):
        return False  # a lookup key or a UUID
    min_shape = _MIN_SHAPES[label][link]
    if min_shape >= Shape.NUMBERED and not _DIGIT.search(value) and not is_random(value):
        return False  # much faster than classifying it
    return classify_value(value, is_literal=link is Link.LITERAL) >= min_shape
