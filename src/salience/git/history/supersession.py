"""Derive the subjects by which a later decision supersedes an earlier one, on exact match only."""

import re
from collections.abc import Sequence

from salience.git.history.diff_analysis import Fact
from salience.git.history.message_rules import PLATFORM_PATTERNS, has_decision_keywords

# These triggers indicate a decision that no subject represents.
_SUBJECTLESS_TRIGGERS = frozenset(
    {"deprecation", "default", "package", "platform", "policy", "restructure", "import"}
)


def get_subjects(facts: Sequence[Fact]) -> tuple[str, ...]:
    """Return the distinct subjects of `facts`, in order."""
    return tuple(dict.fromkeys(fact.subject for fact in facts if fact.subject))


def find_basis_subjects(title: str, facts: Sequence[Fact]) -> tuple[str, ...]:
    """Return the subjects that later commits must all decide again to supersede a decision.

    The result is empty if `title` or `facts` indicate any other decision, which would still apply.
    """
    title = title.lower()
    subject_facts = [fact for fact in facts if fact.subject]
    if not subject_facts and any(fact.trigger == "support" for fact in facts):
        # A version that appears only in the title can be superseded, but supersedes nothing.
        subject_facts = [
            Fact("minimum-version", 0, "sets", platform, f"minimum supported {platform} version")
            for platform, pattern in PLATFORM_PATTERNS.items()
            if re.search(rf"\b({pattern})\W*v?\d", title)
        ]
    if any(fact.trigger in _SUBJECTLESS_TRIGGERS and fact.weight >= 0.5 for fact in facts):
        return ()
    has_keyword_evidence = any(fact.weight >= 0.35 and not fact.verb for fact in facts)
    unrelated_clauses = _find_unrelated_clauses(title, subject_facts)
    if any(has_keyword_evidence or has_decision_keywords(clause) for clause in unrelated_clauses):
        return ()
    # A removal caused by a replacement or a newer language version is part of that decision.
    adoptions = [fact for fact in subject_facts if fact.verb != "removes"]
    is_replacement = any(fact.verb == "adds" for fact in subject_facts)
    removals = [fact for fact in subject_facts if fact.verb == "removes" and not is_replacement]
    removals = [fact for fact in removals if not adoptions or fact.name.lower() in title]
    return get_subjects(adoptions + removals)


def _find_unrelated_clauses(title: str, subject_facts: Sequence[Fact]) -> list[str]:
    """Return the clauses of `title` that contain a word but mention none of `subject_facts`."""
    keywords = [
        fact.name.lower().rpartition("/")[2]
        for fact in subject_facts
        if fact.trigger != "minimum-version"
    ]
    if any(fact.trigger == "minimum-version" for fact in subject_facts):
        for pattern in PLATFORM_PATTERNS.values():
            keywords += re.findall(rf"\b(?:{pattern})", title)
    return [
        clause
        for clause in re.split(r"\band\b|[,;&]| \+ ", title)
        if re.search(r"[a-z]{3}", clause) and not any(keyword in clause for keyword in keywords)
    ]
