"""Estimate whether a string was generated at random.

Shannon entropy over characters cannot separate a short key from an identifier, because neither
repeats many characters. This estimate charges little for the segments that can be pronounced.
"""

from salience.utils.lazy_regex import compile_lazy

_WORD_BITS_PER_CHAR = 1.5
_NUMBER_BITS_PER_CHAR = 2.5
_HEX_BITS_PER_CHAR = 4.0
_RANDOM_BITS_PER_CHAR = 5.0
_MIN_RANDOM_BITS_PER_CHAR = 2.9
_MIN_RANDOM_CHARS = 12
_MIN_DISTINCT_CHARS = 7

_SEGMENT = compile_lazy(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\s_./:-]")
_PRONOUNCEABLE = compile_lazy(
    r"(?=...)(?!.*(?:q[^u]|[jvxz][^aeiouypt]|[^aeiounbd][jqz]))"
    r"[^aeiouy]{0,3}+(?:[aeiouy]{1,3}+[^aeiouy]{0,4}+)++"
)
# Abbreviations cannot be pronounced, but a generated key also has digits or capitals throughout.
_LOWER_CASE_NAME = compile_lazy(r"(?![a-z]{20})[a-z_./-]*+\d{0,3}+[a-z_./-]*+")
_HEX = compile_lazy(r"(?i)[0-9a-f-]{16,}")


def estimate_entropy(value: str) -> float:
    """Return the approximate number of bits that are needed to guess `value`."""
    if is_hexadecimal(value):
        return len(value) * _HEX_BITS_PER_CHAR
    return sum(len(segment) * _get_bits_per_char(segment) for segment in _SEGMENT.findall(value))


def is_random(value: str) -> bool:
    """Return whether `value` has the length and the entropy of a generated key."""
    return (
        len(value) >= _MIN_RANDOM_CHARS
        and len(set(value)) >= _MIN_DISTINCT_CHARS
        and not _LOWER_CASE_NAME.fullmatch(value)
        and estimate_entropy(value) >= len(value) * _MIN_RANDOM_BITS_PER_CHAR
    )


def is_hexadecimal(value: str) -> bool:
    """Return whether `value` could be a digest or a UUID."""
    return _HEX.fullmatch(value) is not None


def _get_bits_per_char(segment: str) -> float:
    if segment.isdigit():
        return _NUMBER_BITS_PER_CHAR
    is_word = segment.isalpha() and _PRONOUNCEABLE.fullmatch(segment.lower())
    return _WORD_BITS_PER_CHAR if is_word else _RANDOM_BITS_PER_CHAR
