"""Classify a commit as a decision: a change that later work must know about to avoid undoing it.

The model is a noisy-OR. Each trigger contributes a score, scaled by its fitted factor, and the
commit's context scales the contributions that are not explicit.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from salience.git.file_types import FileRole
from salience.git.history.classifier_factors import FACTORS
from salience.git.history.commits import Commit
from salience.git.history.diff_analysis import Fact
from salience.git.history.message_parser import normalize_subject
from salience.git.history.message_rules import parse_subject
from salience.utils.lazy_regex import compile_lazy

DECISION_THRESHOLD = 0.5
EXPLICIT_TRIGGERS = frozenset(
    {"breaking", "minimum-version", "dependency", "tool", "package", "stated"}
)

_CHORE_SUBJECT = compile_lazy(
    r"\btypos?\b|\bspelling\b|\bwhitespace\b|\b(links?|badges?|logo|comments?|docstrings?)\b"
    r"|^(prepare |start )?(release|version):? (\S+@)?v?\d|^(prepare )?v?\d+\.\d+\S*( release\b|$)"
    r"|^(fixup|squash|wip)\b"
)
_CLEANUP_SUBJECT = compile_lazy(r"\b(unused|dead|redundant|duplicate|outdated|clean ?up|tidy)\b")
_ROUTINE_TYPES = frozenset({"test", "tests", "style", "lint", "example", "examples"})
_CHORE_CONTEXTS = frozenset({"chore", "auxiliary-files", "automated"})


class Evidence(NamedTuple):
    """The classifier's input for one commit.

    Attributes:
        scores: Maps each trigger to `-log(1 - weight)` of its strongest fact, so that scores add.
        contexts: The properties of the commit that make its keywords more or less reliable.
    """

    scores: Mapping[str, float]
    contexts: frozenset[str]

    @property
    def is_chore(self) -> bool:
        """Whether the commit is a release, a bot's update, or an edit to only tests or docs."""
        return not self.contexts.isdisjoint(_CHORE_CONTEXTS)


def collect_evidence(commit: Commit, facts: Sequence[Fact], roles: set[FileRole]) -> Evidence:
    """Return the evidence in `facts` about `commit`, whose changed files have `roles`."""
    scores: dict[str, float] = {}
    for fact in facts:
        scores[fact.trigger] = max(scores.get(fact.trigger, 0), -math.log1p(-fact.weight))
    return Evidence(scores, frozenset(_find_contexts(commit, roles)))


def compute_confidence(evidence: Evidence, factors: Mapping[str, float] = FACTORS) -> float:
    """Return the confidence, from 0 to 0.99, that the commit with `evidence` is a decision.

    `factors` maps triggers and contexts to multipliers. One that it omits has the factor 1.
    """
    reliability = math.prod(factors.get(context, 1) for context in evidence.contexts)
    total_score = sum(
        score * factors.get(trigger, 1) * (1 if trigger in EXPLICIT_TRIGGERS else reliability)
        for trigger, score in evidence.scores.items()
    )
    is_bot_update = "automated" in evidence.contexts and "minimum-version" not in evidence.scores
    return round(min(-math.expm1(-total_score), 0.99) * (0.49 if is_bot_update else 1), 2)


def is_automated(commit: Commit) -> bool:
    """Return whether a dependency bot authored `commit`, whose message is then boilerplate."""
    return bool(re.match(r"(?i)dependabot|renovate|greenkeeper|pre-commit-ci|pyup", commit.author))


def compute_importance(evidence: Evidence, confidence: float) -> float:
    """Return the importance of a commit, given its `evidence` and its `confidence`.

    Decisions score above the neutral 0.5, other work below it, and chores lowest.
    """
    if confidence >= DECISION_THRESHOLD:
        return round(0.7 + 0.3 * confidence, 2)
    return round((0.0 if evidence.is_chore else 0.2) + 0.6 * confidence, 2)


def _find_contexts(commit: Commit, roles: set[FileRole]) -> Iterator[str]:
    subject = parse_subject(commit.subject)
    title = normalize_subject(commit.subject)[:300].lower()
    if is_automated(commit):
        yield "automated"
    if _CHORE_SUBJECT.search(title) or subject.type in _ROUTINE_TYPES:
        yield "chore"
    elif roles and roles <= {"test", "sample", "docs", "changelog", "generated"}:
        yield "auxiliary-files"
    if re.match(r"(fix(e[sd])?|perf)\b", title):
        yield "fix"
    if _CLEANUP_SUBJECT.search(title):
        yield "cleanup"
    if roles == {"ci"}:
        yield "ci-only"
    if {"source", "test"} <= roles and roles.isdisjoint({"other", "ci", "docs"}):
        yield "code-and-tests-only"
    if len(roles) >= 4:
        yield "cross-cutting"
