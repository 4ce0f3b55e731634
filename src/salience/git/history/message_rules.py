"""Extract evidence of decisions from a commit's message and changelog entry."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from salience.git.file_types import FileRole
from salience.git.history.commits import Commit
from salience.git.history.diff_analysis import Fact
from salience.git.languages import LANGUAGES
from salience.utils.lazy_regex import compile_lazy

PLATFORM_PATTERNS = {
    language.platform: language.platform_pattern for language in LANGUAGES if language.platform
}
_ANY_PLATFORM = "|".join(PLATFORM_PATTERNS.values())
_PRODUCT_NAME = r"(?!magic|hard)[a-z][a-z0-9+-]*(\.js)?"  # does not match a variable name
_UNUSED_QUALIFIER = (
    r"(an? |the |some )?(un(us|ne)|dead|dupl|redund|extra|stale|outdated|old|useless|stray)"
)

_Rules = list[tuple[str, float, re.Pattern[str]]]


def _compile_rules(*rules: tuple[str, float, str]) -> _Rules:
    return [(trigger, weight, compile_lazy(pattern)) for trigger, weight, pattern in rules]


# Each rule is (trigger, weight, pattern), matched against lower-case text. A weight is an initial
# estimate of the probability that a match is a decision, which the classifier adjusts.
_SUBJECT_RULES = _compile_rules(
    (
        "deprecation",
        0.8,
        r"(?<![\w-])deprecat(e|es|ing)\b|^deprecated \S+$"
        r"|\bmark.* as deprecated|(^|\badd(s|ed)? (\S+ ){0,3})deprecation warn",
    ),
    ("removal", 0.75, r"^(remov|delet|drop)\w* (\S+ ){0,2}deprecated"),
    (
        "deletion",
        0.35,
        rf"^(remove[ds]?|delete[sd]?|drop(s|ped)?) (?!{_UNUSED_QUALIFIER})|\bremoval of",
    ),
    (
        "removal",
        0.55,
        rf"^(remov|delet|drop)\w* (?!{_UNUSED_QUALIFIER})"
        r".*\b(api|option|flag|feature|functionality)s?\b",
    ),
    ("support", 0.75, r"\b(drop|remov|end|discontinu)\w* (\S+ ){0,4}support\b|no longer support"),
    ("support", 0.75, rf"\bdrop\w* (\S+ ){{0,3}}({_ANY_PLATFORM})(\b|\d)|end.of.life|\beol\b"),
    ("support", 0.7, r"\bmsrv\b|minimum supported|^require [a-z.]+\W*v?\d"),
    (
        "platform",
        0.55,
        r"^(add|remove|drop|build|support)\b.*\b(aarch64|arm64|armv7|riscv|musl"
        r"|powerpc|ppc64|s390x|wasm32|i686|freebsd)",
    ),
    ("alternative", 0.3, r"\binstead of\b|\bin favou?r of\b|\brather than\b|^replac\w+ .* with "),
    (
        "replacement",
        0.55,
        rf"^(use|prefer) {_PRODUCT_NAME} (\w+ |for \w+ )?(instead of|over) {_PRODUCT_NAME}(?!\S)"
        rf"|^replace {_PRODUCT_NAME} (\w+ ){{0,2}}(with|by) {_PRODUCT_NAME}( for .*)?$",
    ),
    (
        "adoption",
        0.6,
        r"^(\w+ |.* and )?(switch|migrat)\w* (\S+ ){0,4}to\b|\badopt(s|ed|ing)?\b"
        r"|^(move|port)d? to\b",
    ),
    ("usage", 0.25, r"^(use|introduce|prefer|set ?up)\b"),
    (
        "default",
        0.55,
        r"\bby default\b|\bdefaults to\b"
        r"|\b(change|make|switch|flip)\w* .*\bdefault\b",
    ),
    (
        "default-value",
        0.3,
        r"\b(as|from) (the )?default\b|\bmake .* (the default|optional|opt-in)\b",
    ),
    ("minimum", 0.3, r"\b(minimum|min version|floors?|deployment targets?|(un|not )supported)\b"),
    (
        "platform-support",
        0.3,
        rf"\bsupport\w* (for )?({_ANY_PLATFORM})\W*v?\d|\d\w* (support\b|to the supported)",
    ),
    (
        "supply-chain",
        0.3,
        r"\bcool ?down\b|release.age|trusted publish|\b(pin|lock)\w* .*\b(actions|shas?)\b",
    ),
    ("rename", 0.3, r"^renam"),
    (
        "strictness",
        0.35,
        r"\b(enforce|forbid|disallow|prohibit|ban|reject|require|always|never"
        r"|no longer|is required|is (an )?error|(throw|raise|error) (on|if|when|for))\b",
    ),
    (
        "reorganization",
        0.35,
        r"^(split|merge|unify|extract|restructure|reorgani[sz]e|redesign"
        r"|rewrite|decouple)\b|^move .* (from|into|out of) ",
    ),
    (
        "policy-term",
        0.35,
        r"\b(policy|governance|conventions?|(lint|contribut)\w* rules?|guidelines|dco|cla)\b",
    ),
    (
        "stated",
        0.7,
        r"^(decision|adr)\b|\bdecided? (to|on|against)\b"
        r"|^(choose|chose|standardi[sz]e on)",
    ),
)
_BODY_RULES = _compile_rules(
    ("breaking", 0.6, r"(?<!not )\b(is|as) a breaking change|backwards?.incompatible"),
    (
        "rationale",
        0.5,
        r"\bwe('ve| have)? (decided|chose|agreed)"
        r"|from now on|going forward|^decision:",
    ),
    ("alternative", 0.2, r"\binstead of\b|\bin favou?r of\b|\bno longer\b|\btrade.?off"),
)
_CHANGELOG_RULES = _compile_rules(
    ("deprecation", 0.6, r"\b(is|are|now) deprecated|\bdeprecate\b"),
    ("incompatible", 0.6, r"\bbreaking\b|backwards?.incompatible"),
    (
        "announced",
        0.35,
        r"\b(remove[sd]?|drop(ped)?|no longer|instead of|rather than|by default"
        r"|defaults to|precedence|(is|are|will) now|now (throws|raises|requires))\b",
    ),
)

_SUBJECT_PREFIX = compile_lazy(r"^\W*(?:\[[^]]*\] *)?(?:([\w/,. -]{1,25}?)(?:\([^)]*\))?(!)?: +)?")
_BREAKING_FOOTER = compile_lazy(
    r"^[ *-]*BREAKING([ -]CHANGES?)?:(?!\W*(?i:none|no\b|n/a))", re.MULTILINE
)


class Subject(NamedTuple):
    """A lower-case commit subject. `type` is its prefix, such as "fix", or "" if it has none."""

    type: str
    is_breaking: bool
    description: str


def parse_subject(subject: str) -> Subject:
    """Split `subject` into its Conventional Commits prefix and its description."""
    subject = subject[:300].lower()
    prefix = _SUBJECT_PREFIX.match(subject)
    assert prefix is not None  # every part of the pattern is optional
    is_breaking = bool(prefix[2] or re.match(r"\W*breaking( change|[]:])", subject))
    description = subject if prefix[1] in ("decision", "adr", "msrv") else subject[prefix.end() :]
    return Subject(prefix[1] or "", is_breaking, description)


def extract_message_facts(
    commit: Commit,
    rationale: str,
    changelog_entry: str,
    diff_facts: Sequence[Fact],
    roles: set[FileRole],
) -> Iterator[Fact]:
    """Yield the facts in the message of `commit`, its `rationale` and its `changelog_entry`.

    `diff_facts` come from the commit's diff, and `roles` are those of its changed files.
    """
    _, is_breaking, description = parse_subject(commit.subject)
    if is_breaking or _BREAKING_FOOTER.search(commit.body):
        yield Fact("breaking", 0.75)
    yield from _match_rules(_SUBJECT_RULES, description)
    # A development dependency or a workflow is stronger evidence if the subject names it.
    words = set(re.findall(r"[\w@/.-]*\w", description)) - {"ci", "test", "tests", "build"}
    minor_facts = (fact for fact in diff_facts if fact.trigger in ("dev-dependency", "workflow"))
    if "pin" not in words and any(fact.name.rpartition(" ")[2] in words for fact in minor_facts):
        yield Fact("named", 0.3)
    yield from _match_rules(_BODY_RULES, rationale.lower())
    if changelog_entry and roles & {"source", "ci"}:
        yield Fact("changelog", 0.15)
        yield from _match_rules(_CHANGELOG_RULES, changelog_entry.lower())
    if "policy" in roles and roles <= {"policy", "changelog"}:
        yield Fact("policy-file", 0.3)


def has_decision_keywords(clause: str) -> bool:
    """Return whether `clause`, a lower-case part of a commit subject, matches a subject rule."""
    return bool(_match_rules(_SUBJECT_RULES, clause.strip()))


def _match_rules(rules: _Rules, text: str) -> list[Fact]:
    return [
        Fact(trigger, weight) for trigger, weight, pattern in rules if text and pattern.search(text)
    ]
