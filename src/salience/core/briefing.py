"""The briefing: the mined memories that are served without a task, and written by `generate`."""

from collections.abc import Sequence
from datetime import timedelta

from salience.core.lookup import get_by_ids
from salience.core.scope import ReadView
from salience.models.commit_text import parse_commit_text
from salience.models.filters import Condition, parse_filters
from salience.models.memory import DIGEST_KEY, RAW_TYPES, Memory
from salience.storage.query_builder import MemoryFilter
from salience.storage.table import Table

BRIEFING_KEY = "briefing"
"""The metadata key that is false for a convention that is left out of the briefing."""
PACKAGE_KEY = "package"
"""The metadata key with the directory to which a convention is limited, ending with a slash."""

MAX_DECISIONS = 8
"""How many decisions from commits a briefing has at most."""
MAX_DECISION_IMPORTANCE = 0.97
"""The highest importance that mining gives a commit. With a higher one it is always served."""

_MIN_DECISION_IMPORTANCE = 0.5  # Only a user gives a decision less, as by marking it as noise.
_MAX_DEBTS = 2
_MAX_DEBT_AGE = timedelta(days=30)


def select_briefing(table: Table, view: ReadView) -> list[Memory]:
    """Return the conventions, then the decisions, of the briefing for `view`, each best first."""
    conventions = [
        memory
        for memory in _select_conventions(table, view)
        if memory.metadata.get(BRIEFING_KEY, True) and PACKAGE_KEY not in memory.metadata
    ]
    return conventions + _select_decisions(table, view)


def select_unprompted(table: Table, view: ReadView) -> list[Memory]:
    """Return every mined memory of `view` that can be served without being relevant to a task.

    Those are the briefing, urgent debt, and whatever a user wrote, edited or gave another type.
    """
    by_user = (
        Condition("", "not", (Condition("anchor", "distinct", None),)),
        Condition("edited_at", "distinct", None),
        Condition("", "not", (Condition("type", "in", ("convention", "decision", "debt")),)),
    )
    ranked_filter = view.filter.where("mined", "eq", 1).without_types(*RAW_TYPES, "checkpoint")
    memories = (
        *select_briefing(table, view),
        *_select_urgent_debt(table, view),
        *table.select(ranked_filter.where("", "or", by_user), view.now, "quality"),
    )
    return list({memory.id: memory for memory in memories}.values())


def select_package_conventions(table: Table, view: ReadView, files: Sequence[str]) -> list[Memory]:
    """Return the commands and rules, in `view`, of the packages that contain one of `files`."""
    return [
        memory
        for memory in (_select_conventions(table, view) if files else ())
        if PACKAGE_KEY in memory.metadata
        and any(f"{path}/".startswith(memory.metadata[PACKAGE_KEY]) for path in files)
    ]


def summarize_mined(memory: Memory) -> str:
    """Return one line for the mined `memory`. That of a commit ends with its reason, if any."""
    if memory.edited_at or DIGEST_KEY in memory.metadata:
        return memory.content.partition("\n")[0]
    text = parse_commit_text(memory.content)
    return f"{text.summary.removesuffix('.')}. {text.reason}" if text.reason else text.summary


def _filter_by_type(view: ReadView, memory_type: str) -> MemoryFilter:
    return view.filter.where("type", "eq", memory_type).where("mined", "eq", 1)


def _select_conventions(table: Table, view: ReadView) -> list[Memory]:
    memories = table.select(_filter_by_type(view, "convention"), view.now, "importance")
    return sorted(memories, key=lambda memory: (-memory.importance, memory.content))


def _select_decisions(table: Table, view: ReadView) -> list[Memory]:
    """Return the decision records, then the decisions from commits that the last sync selected."""
    decision_filter = _filter_by_type(view, "decision")
    is_record = (
        *parse_filters({"metadata": {DIGEST_KEY: {"exists": True}}}),
        Condition("importance", "gt", MAX_DECISION_IMPORTANCE),
    )
    records = table.select(decision_filter.where("", "or", is_record), view.now, "importance")
    ranked_ids = view.checkout.briefing_ids
    if ranked_ids is None:  # Nothing was checked against a repository, as after an import.
        commits = table.select(decision_filter, view.now, "importance", MAX_DECISIONS)
    else:
        commit_filter = decision_filter.where("importance", "gte", _MIN_DECISION_IMPORTANCE)
        commits = get_by_ids(table, commit_filter, view.now, ranked_ids)
        commits.sort(key=lambda memory: ranked_ids.index(memory.id))
    # A cherry-pick to a release branch that was merged back repeats its commit's summary.
    commits = list({memory.content.partition("\n")[0]: memory for memory in commits}.values())
    return list({memory.id: memory for memory in (*records, *commits[:MAX_DECISIONS])}.values())


def _select_urgent_debt(table: Table, view: ReadView) -> list[Memory]:
    """Return recent debt, or any in a young project. The rest is served only with its files."""
    debt_filter = _filter_by_type(view, "debt")
    if any(condition.column == "type" for condition in view.filter.conditions):
        return table.select(debt_filter, view.now, "quality")
    memories = table.select(debt_filter, view.now, "quality", _MAX_DEBTS + 1)
    if memories and table.count(_filter_by_type(view, "decision"), view.now) <= MAX_DECISIONS:
        return memories[:_MAX_DEBTS]
    return [
        memory
        for memory in memories[:_MAX_DEBTS]
        if view.now - memory.created_at < _MAX_DEBT_AGE
        and (len(memories) <= _MAX_DEBTS or memory.metadata.get("severity") == "high")
    ]
