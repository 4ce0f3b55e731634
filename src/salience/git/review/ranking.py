"""Score a decision by how likely an agent that does not know it is to make a mistake."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime

from salience.git.code.citations import find_citations
from salience.git.file_types import classify_path
from salience.git.review.claims import Claim, find_claims
from salience.models.commit_text import CommitText, parse_commit_text
from salience.models.memory import Memory

MIN_SELECTIVE_SCORE = 2.5
"""The score that a decision needs if there are more decisions than a briefing can have."""

_PENALTY_PER_YEAR = 0.6
_MIN_SCORE = 0.01

# (score, pattern) for a commit's subject. The highest score that matches applies.
_TITLE_PATTERNS = (
    # A rejected alternative.
    (4, r"\binstead of\b|\bin favou?r of\b|\brather than\b|^replace\w* .+ (with|by) |^prefer\b"),
    (4, r"^(migrat|switch|port)\w* (\S+ ){0,4}from .+ to |^(decision|adr)\b|\bdecided?\b"),
    # A prohibition, or a choice whose alternative is not named.
    (3, r"\b(never|forbid|disallow|prohibit|ban|enforce|must|no longer|stop using)\b"),
    (3, r"^(migrat|switch)\w* (\S+ ){0,3}to |^(adopt|standardi[sz]e|choose|chose)\b"),
    (3, r"^move to (?!\S+[./]\w)"),
    (2, r"^use\b|\bby default\b|\bdefaults? to\b|\bchange\w* .*\bdefault\b"),
)
_DEPRECATION = re.compile(r"(^|[,;] |and )deprecates?\b")
_REMOVAL = re.compile(r"(remov|drop|delet)")
_RUNTIME_REMOVAL = re.compile(r"Removes [^;]*\(dependency\)")
_NAME = r" (?:the |an? )?`?(\w[\w@/:.-]*\w)"
_ADOPTED_NAME = re.compile(rf"\b(?:use|adopt|with|to|in favou?r of){_NAME}")
_REJECTED_NAME = re.compile(rf"\b(?:replace|instead of|(?:migrate|switch)\b.* from){_NAME}")
_VAGUE_TITLE = re.compile(
    r"^(remov|drop|delet|clean|tidy)\w* (up |some |all |more )*(previous\w* |long.)?"
    r"(deprecat|unused|dead|old)\w*"
    r"( (code|apis?|stuff|methods?|functions?|class(es)?|fields?|features?|dependencies|and|[/&]))*"
    r"\W*$|^(update|bump|upgrade|merge branch|merge pull|initial commit|release|version|wip)\b"
)
_TYPE_PREFIX = re.compile(r"\W*(?:\[[^]]*\] *)?(?:(?!decision|adr)([\w/.-]+)(?:\([^)]*\))?!?: +)?")
_PERIPHERAL_TITLE = re.compile(
    r"^(docs?|tests?|style|perf)\b.*?:|\b(ci|actions|gha|travis|appveyor|workflows?|readme)\b"
    r"|\b(publish\w*|sonatype|release|changelog|benchmarks?)\b"
)
_PERIPHERAL_ROLES = frozenset({"ci", "docs", "policy", "changelog", "sample", "generated", "test"})
_PROJECT_WIDE_TRIGGERS = frozenset({"broad", "import", "changelog", "stated"})


def score_decision(memory: Memory, head_date: datetime) -> float:
    """Return the score of `memory` at `head_date`. It is 0 if there is nothing to act on."""
    text = parse_commit_text(memory.content)
    prefix = _TYPE_PREFIX.match(text.title.lower())
    assert prefix is not None  # every part of the pattern is optional
    description = text.title.lower()[prefix.end() :]
    triggers = memory.metadata.get("triggers", ())
    names_dependency = bool(_find_named_dependencies(memory))
    score: float = _score_description(description, text, names_dependency, "breaking" in triggers)
    if _VAGUE_TITLE.search(description) or not (score or text.facts):
        return 0.0
    # Replacing one expression with another is an edit. It is a rule once it is project-wide.
    score += 1 if names_dependency or not _PROJECT_WIDE_TRIGGERS.isdisjoint(triggers) else -1
    roles = set(map(classify_path, memory.files))
    is_peripheral = roles <= _PERIPHERAL_ROLES or _PERIPHERAL_TITLE.search(text.title.lower())
    if is_peripheral and "stated" not in triggers:
        score -= 3
    if prefix[1] == "fix" and not names_dependency:
        score -= 1
    # The manifests confirm a choice of dependency. Any other can lapse without a visible trace.
    penalty = _PENALTY_PER_YEAR * max((head_date - memory.created_at).days, 0) / 365
    return max(score - (penalty * 2 / 3 if names_dependency else penalty), _MIN_SCORE)


def find_overturned_ids(decisions: Iterable[Memory]) -> set[str]:
    """Return the ids of the `decisions` whose subject adopts what a later subject rejects."""
    rejected_names: set[str] = set()
    overturned_ids = set()
    for memory in sorted(decisions, key=lambda memory: memory.created_at, reverse=True):
        title = parse_commit_text(memory.content).title.lower()
        if rejected_names.intersection(_ADOPTED_NAME.findall(title)):
            overturned_ids.add(memory.id)
        rejected_names.update(_REJECTED_NAME.findall(title))
    return overturned_ids


def drop_repeated_decisions(decisions: Iterable[Memory]) -> Iterator[Memory]:
    """Yield `decisions`, except those that make an earlier one's choice in another package."""
    seen_choices = set()
    for memory in decisions:
        choice = _describe_choice(memory)
        if not choice or choice not in seen_choices:
            seen_choices.add(choice)
            yield memory


def is_confirmed_by_manifests(memory: Memory) -> bool:
    """Return whether `memory` is about adding a dependency, or removing a runtime one.

    A development tool can be replaced by something that no manifest declares, such as a script.
    """
    claims = _find_named_dependencies(memory)
    removes_runtime = _RUNTIME_REMOVAL.search(parse_commit_text(memory.content).facts)
    return any(removes_runtime or claim.kind == "dependency" for claim in claims)


def _describe_choice(memory: Memory) -> tuple[str, ...]:
    """Return what `memory` adopts and rejects, by its subject or else by its dependencies."""
    title = parse_commit_text(memory.content).title.lower()
    adopted_names = _ADOPTED_NAME.findall(title)
    rejected_names = _REJECTED_NAME.findall(title)
    if adopted_names and rejected_names:
        return (*adopted_names, *rejected_names)
    return tuple(sorted(claim.label for claim in _find_named_dependencies(memory)))


def _find_named_dependencies(memory: Memory) -> list[Claim]:
    """Return the dependencies and tools that `memory` adds or removes, and names in its subject."""
    title = parse_commit_text(memory.content).title.lower()
    words = set(re.findall(r"[\w@-]+", title))
    return [
        claim
        for claim in find_claims(memory.content)
        if claim.kind in ("dependency", "removed dependency")
        and not words.isdisjoint(re.split(r"[/.]", claim.name.lower()))
    ]


def _score_description(
    description: str, text: CommitText, names_dependency: bool, is_breaking: bool
) -> int:
    """Score what the commit states. `description` is its subject without a type prefix."""
    scores = [score for score, pattern in _TITLE_PATTERNS if re.search(pattern, description)]
    if _DEPRECATION.search(description):
        scores.append(3 if find_citations(text.title) else 1)
    if _REMOVAL.match(description):
        # An agent cannot misuse code that is gone, but it can add a runtime dependency back.
        is_runtime = names_dependency and _RUNTIME_REMOVAL.search(text.facts)
        has_alternative = re.search(r"\b(instead|use)\b", f"{description} {text.reason}")
        scores.append(3 if is_runtime or has_alternative else 1)
    if re.search(r"(?i)\b(is|are) (now )?(a )?deprecated", text.reason):
        scores.append(3)
    if is_breaking:
        scores.append(2)
    return max(scores, default=0)
