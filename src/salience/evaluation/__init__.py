"""Scoring a store's ranking on labelled questions."""

from salience.evaluation.dataset import read_questions
from salience.evaluation.metrics import Evaluation, Question, evaluate

__all__ = ["Evaluation", "Question", "evaluate", "read_questions"]
