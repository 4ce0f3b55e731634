from hypothesis import given, settings
from hypothesis import strategies as st

from salience.embedding.chunking import MAX_PASSAGE_BYTES, split_passages


def test_short_text_is_single_passage():
    assert split_passages(" Use tabs. ") == [" Use tabs. "]
    assert split_passages("") == [""]


def test_split_passages_splits_at_sentence_ends():
    passages = split_passages("The quick brown fox jumps over the lazy dog. " * 100)
    assert len(passages) > 5
    assert all(passage.startswith("The") and passage.endswith("dog.") for passage in passages)


def test_split_passages_avoids_short_last_passage():
    assert (
        min(map(len, split_passages("word " * (MAX_PASSAGE_BYTES // 5 + 2))))
        > MAX_PASSAGE_BYTES // 4
    )


@settings(derandomize=True, deadline=None)
@given(st.text(min_size=1, max_size=40), st.integers(1, 300))
def test_passages_fit_limit_and_preserve_text(phrase, repeat_count):
    text = f"{phrase}猫" * repeat_count
    passages = split_passages(text)
    assert all(len(passage.encode()) <= MAX_PASSAGE_BYTES for passage in passages)
    assert "".join("".join(passages).split()) == "".join(text.split())
