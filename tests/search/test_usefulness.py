"""The probability that a memory helps with a prompt in another language."""

import numpy as np
import pytest

from salience.embedding.calibration import CosineCalibration
from salience.search.bm25 import compute_term_weights
from salience.search.features import CandidateFeatures
from salience.search.query_parser import parse_query
from salience.search.usefulness import estimate_usefulness
from tests.helpers.fakes import NOW


def estimate_by_cosine(text, cosines):
    """Return the usefulness for `text` of notes that have `cosines` and none of its terms."""
    query = parse_query(text, NOW, lambda name: False)
    zeros = np.zeros(len(cosines), int)
    features = CandidateFeatures(
        memory_count=len(cosines),
        term_weights=compute_term_weights(query.terms, [0] * len(query.terms), len(cosines)),
        tf_weights=np.zeros((len(query.terms), len(cosines))),
        lengths=zeros + 10,
        cosines=np.array(cosines),
        created_at=zeros,
        sessions=zeros,
        previous_indices=zeros - 1,
        is_first_turn=zeros != 0,
        by_named_author=zeros != 0,
        flags=zeros,
        passes_filter=zeros == 0,
    )
    calibration = CosineCalibration(is_multilingual=True)
    return estimate_usefulness(query, features, calibration, are_notes=True)


def test_chinese_question_is_not_penalized_for_its_ngrams():
    cosines = [0.4, 0.05, 0.0, np.nan]
    expected = estimate_by_cosine("Which database stores the customers' invoices?", cosines)
    usefulness = estimate_by_cosine("客户的发票保存在哪个数据库里？", cosines)
    assert usefulness == pytest.approx(expected, abs=0.05)
    assert usefulness[0] > 0.3 > usefulness[1:].max()
