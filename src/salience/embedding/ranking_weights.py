"""The ranking weights of each embedding model. benchmarks/fit_ranking.py fits them."""

from typing import NamedTuple


class RankingWeights(NamedTuple):
    """The log-odds that one unit of each feature adds to a candidate.

    The defaults were fitted for MiniLM. They also apply to an unknown model, and to keyword search.
    """

    semantic: float = 6.0
    keyword: float = 13.0
    coverage: float = 2.0
    adjacent_semantic: float = 2.0
    adjacent_keyword: float = 3.0
    question_keyword: float = 8.0
    continuation_keyword: float = 0.0
    session_semantic: float = 2.5
    session_keyword: float = 2.5
    named_author: float = 2.5
    assistant_penalty: float = 3.0
    date_match: float = 4.0
    time_mention: float = 2.0
    novelty: float = 2.0
    brevity_penalty: float = 1.2
    length_penalty: float = 1.0
    question_penalty: float = 1.0


DEFAULT_WEIGHTS = RankingWeights()
MULTILINGUAL_WEIGHTS = RankingWeights(
    semantic=7.0,
    keyword=11.0,
    adjacent_semantic=3.0,
    continuation_keyword=3.5,
    session_semantic=3.0,
)
