"""The severity of debt memories, and counts of them."""

from collections import Counter
from collections.abc import Sequence

from salience.models.memory import Memory

SEVERITY_IMPORTANCE = {"low": 0.4, "medium": 0.5, "high": 0.7}
"""The importance of a debt memory, by severity."""


def get_severity(memory: Memory) -> str:
    """Return the severity of the debt `memory`: low, medium or high."""
    return str(memory.metadata.get("severity", "medium"))


def summarize_debt(debts: Sequence[Memory]) -> dict[str, dict[str, int]]:
    """Count `debts` by severity, by module and by age."""
    return {
        "severity": dict(Counter(map(get_severity, debts)).most_common()),
        "module": dict(Counter(memory.module or "(none)" for memory in debts).most_common()),
        "age": dict(Counter(map(_get_age_bucket, debts)).most_common()),
    }


def _get_age_bucket(memory: Memory) -> str:
    age_days = (memory.read_at - memory.created_at).days
    if age_days < 30:
        return "under 30 days"
    return "under a year" if age_days < 365 else "a year or more"
