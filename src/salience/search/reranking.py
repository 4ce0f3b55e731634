"""The optional second stage: a reranker's scores, mixed with the first stage's relevance."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

import numpy as np

from salience.errors import EmbeddingError, InvalidInput
from salience.models.memory import Hit, Reranker
from salience.search.analyzer import analyze_query
from salience.storage.index import Array, Boost

RERANK_DEPTH = 25
"""The number of top hits that the reranker scores."""

_RERANK_WEIGHT = 0.4  # per unit of the reranker's log-odds, added to the log of the relevance
_PREVIOUS_TURN_CHARS = 160
_MIN_PROBABILITY = 1e-6


def rerank_hits(
    query: str,
    hits: Mapping[int, Hit],
    previous_turns: Mapping[int, str],
    reranker: Reranker | None,
    boost: Boost,
) -> dict[int, Hit]:
    """Return `hits`, which are sorted by score, rescored by `reranker` for `query`.

    None selects the built-in cross-encoder, which also reads the `previous_turns` of the hits, by
    slot. The highest similarity is preserved, because it is the calibrated confidence that anything
    matches. `boost` recomputes the scores.
    """
    similarities = np.array([hit.breakdown.similarity for hit in hits.values()])
    top_hits = dict(islice(hits.items(), RERANK_DEPTH))
    if len(hits) < 2 or similarities.max() <= 0:
        return dict(hits)
    if reranker is not None:
        logits = _call_reranker(reranker, query, [hit.passage for hit in top_hits.values()])
    elif analyze_query(query)[1]:
        from salience.embedding.cross_encoder import score_pairs

        texts = [_prepend_turn(previous_turns.get(slot), hit) for slot, hit in top_hits.items()]
        logits = np.array(score_pairs(query, texts))
    else:  # the cross-encoder supports only English
        return dict(hits)
    logits = np.append(logits, np.full(len(hits) - len(logits), logits.min()))
    _cap_outdated_logits(list(hits.values()), logits)
    is_positive = similarities > 0
    mixed = np.log(similarities[is_positive]) + _RERANK_WEIGHT * logits[is_positive]
    similarities[is_positive] = similarities.max() * np.exp(mixed - mixed.max())
    return {
        slot: _rescore_hit(hit, similarity, boost)
        for (slot, hit), similarity in zip(hits.items(), similarities.tolist(), strict=True)
    }


def _prepend_turn(previous_turn: str | None, hit: Hit) -> str:
    """Return the passage of `hit` after the end of `previous_turn`, which it may be answering."""
    if previous_turn is None or not hit.memory.content.startswith(hit.passage):
        return hit.passage
    return f"{previous_turn[-_PREVIOUS_TURN_CHARS:]}\n{hit.passage}".strip()


def _call_reranker(reranker: Reranker, query: str, passages: list[str]) -> Array:
    """Return the scores of the caller's `reranker` as log-odds."""
    try:
        result = reranker(query, list(passages))
    except Exception as error:  # the caller's code
        raise EmbeddingError(f"The rerank function failed: {error}") from error
    message = f"The rerank function must return {len(passages)} finite numbers, one per passage."
    try:
        scores = np.array(list(result), float)
    except (TypeError, ValueError) as error:
        raise InvalidInput(message) from error
    if scores.shape != (len(passages),) or not np.isfinite(scores).all():
        raise InvalidInput(message)
    if scores.min() < 0 or scores.max() > 1:
        return scores
    probabilities = scores.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    logits: Array = np.log(probabilities / (1 - probabilities))
    return logits


def _cap_outdated_logits(hits: list[Hit], logits: Array) -> None:
    """Limit each outdated hit's logit to its correction's, so that it cannot overtake it."""
    indices = {hit.memory.id: index for index, hit in enumerate(hits)}
    for index, hit in enumerate(hits):
        if hit.outdated_by in indices:
            logits[index] = min(logits[index], logits[indices[hit.outdated_by]])


def _rescore_hit(hit: Hit, similarity: float, boost: Boost) -> Hit:
    signals = {**hit.signals, "rerank": similarity - hit.breakdown.similarity}
    rescored = boost.build_hit(hit.memory, similarity, signals)
    return replace(hit, score=rescored.score, breakdown=rescored.breakdown, signals=signals)
