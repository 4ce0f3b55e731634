"""Calibrating an embedding model's cosines, so that ranking can treat all models alike."""

from collections.abc import Callable
from typing import Any, NamedTuple

# Each row has a statement, a question that it answers, and the question in a non-Latin script.
_PROBES = (
    ("The cat is sleeping on the sofa.", "Where is the cat sleeping?", "Где спит кошка?"),
    ("Tomorrow I will take the train to work.", "How do I get to work?", "我明天坐什么去上班？"),
    (
        "The server rejects requests without a token.",
        "Why are requests rejected?",
        "Почему сервер отклоняет запросы?",
    ),
    ("The Nile is Africa's longest river.", "Which river is the longest?", "非洲最长的河是哪条？"),
    (
        "Interest rates rose sharply last quarter.",
        "What happened to interest rates?",
        "Что стало с процентными ставками?",
    ),
    ("Stir the sauce until it thickens.", "How long do I stir the sauce?", "酱汁要搅拌多久？"),
    (
        "My sister plays the violin in an orchestra.",
        "Which instrument does my sister play?",
        "На каком инструменте играет моя сестра?",
    ),
    ("The doctor prescribed antibiotics.", "What did the doctor prescribe?", "医生开了什么药？"),
)
_MAX_BASELINE = 0.95
_MARGIN_DEVIATIONS = 3  # fitted for E5 on benchmarks/relevance_threshold.json
_MIN_MULTILINGUAL_ACCURACY = 0.75  # guessing reaches this once in 10,000 times


class CosineCalibration(NamedTuple):
    """How to interpret a model's cosines."""

    baseline: float = 0.0
    """The cosine at or below which a query and a text count as unrelated."""
    is_multilingual: bool = False


DEFAULT_CALIBRATION = CosineCalibration()
"""Leaves cosines unchanged. Used for caller-supplied vectors, and if measurement fails."""


def measure_calibration(embed: Callable[..., Any]) -> CosineCalibration:
    """Calibrate a model on probe sentences.

    `embed(texts, query=...)` returns a matrix with a unit row per text. A model is multilingual if
    translated questions retrieve their statements, however narrow its range of cosines is.
    """
    import numpy as np

    statements, questions, translations = zip(*_PROBES, strict=True)
    query_vectors = embed([*questions, *translations], query=True)
    cosines, translation_cosines = np.split(query_vectors @ embed(statements, query=False).T, 2)
    is_answer = np.eye(len(_PROBES), dtype=bool)
    unrelated = cosines[~is_answer]
    # The higher a model's mean, the further above it generic prompts score against every text.
    margin = _MARGIN_DEVIATIONS * unrelated.std() * unrelated.mean()
    baseline = np.clip(unrelated.mean() + margin, 0, _MAX_BASELINE)
    accuracy = np.mean(translation_cosines.argmax(axis=1) == np.arange(len(_PROBES)))
    return CosineCalibration(float(baseline), bool(accuracy >= _MIN_MULTILINGUAL_ACCURACY))
