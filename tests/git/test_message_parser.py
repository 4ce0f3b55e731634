"""Extracting prose from commit messages."""

from hypothesis import given, settings
from hypothesis import strategies as st

from salience.git.history.message_parser import extract_rationale, truncate_words


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.text(), st.integers(1, 40))
def test_truncated_rationale_is_one_bounded_printable_line(body, max_words):
    text = truncate_words(extract_rationale("Subject", body), max_words)
    assert len(text.split()) <= max_words
    assert not any(character < " " for character in text)
