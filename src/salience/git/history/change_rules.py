"""Extract evidence of decisions from what a commit changes, read together with its subject."""

from collections.abc import Iterable, Iterator, Mapping

from salience.git.file_types import classify_path
from salience.git.history.commits import Commit
from salience.git.history.diff_analysis import Fact
from salience.git.history.diffs import Diff
from salience.git.history.message_rules import parse_subject
from salience.utils.lazy_regex import compile_lazy

_INITIAL_WEIGHT = 0.3  # the classifier scales it by each trigger's fitted factor
_MAX_DIFFS = 50
_MIN_POLICY_LINES = 4

_WORD = compile_lazy(r"[a-z][a-z0-9]{2,}")
_REMOVAL_VERB = compile_lazy(r"\b(remove[sd]?|delete[sd]?|drop(s|ped)?|rm|stop using)\b")
_ADOPTION_VERB = compile_lazy(r"(add|use|configure|enable|set ?up|introduce|integrate|run)\w* ")
_PUBLIC_DECLARATION = compile_lazy(
    r"\s*(?:(?:public|pub|export) (?:[\w<>\[\]?,]+ )*?(\w+) ?(?:[(<={:;]|$|extends|implements)"
    r"|(?:def|class|fun) ([A-Za-z]\w*)|(?:func|type) (?:\([^)]*\) )?([A-Z]\w*))"
)
_PLATFORM_SETTING = compile_lazy(
    r"<TargetFrameworks?>|Programming Language ::|\"packageManager\"|minSdk|deployment_target"
    r"|(source|target)Compatibility"
)
_NORMATIVE_TEXT = compile_lazy(r"(?i)\b(must|never|do not|don't|will not|not (be )?(accept|allow))")
_BREAKING_FRAGMENT = compile_lazy(r"\.(breaking|removal|removed|deprecat\w+)\.\w+$")
_UPDATE_POLICY_PATH = compile_lazy(r"(^|/)(\.npmrc|pnpm-workspace\.yaml|dependabot\.ya?ml)$")


def extract_change_facts(commit: Commit, diffs: Mapping[str, Diff]) -> list[Fact]:
    """Return the facts that show what kind of thing the `diffs` of `commit` add or remove."""
    description = parse_subject(commit.subject).description
    triggers = [*_find_path_triggers(commit, description), *_find_diff_triggers(diffs, description)]
    return [Fact(trigger, _INITIAL_WEIGHT) for trigger in dict.fromkeys(triggers)]


def _find_path_triggers(commit: Commit, description: str) -> Iterator[str]:
    for change in commit.changes:
        role = classify_path(change.path)
        if change.status == "D" and role == "source" and _REMOVAL_VERB.search(description):
            yield "module-removal"
        elif change.status == "A" and role == "changelog":
            if _BREAKING_FRAGMENT.search(change.path):
                yield "breaking-fragment"
        elif _UPDATE_POLICY_PATH.search(change.path):
            yield "update-policy"


def _find_diff_triggers(diffs: Mapping[str, Diff], description: str) -> Iterator[str]:
    # The first word is the verb. "Remove X" is a decision if X is an API or a tool, and a fix if
    # X is a value, which only the diff shows.
    subject_words = set(_WORD.findall(description)[1:])
    is_removal = _REMOVAL_VERB.search(description)
    is_rename = description.startswith("renam")

    if is_removal or is_rename:
        added, removed = _collect_lines(diffs, "source")
        if _find_declarations(removed) - _find_declarations(added):
            yield "api-removal" if is_removal else "api-rename"
        added, removed = _collect_lines(diffs, "docs")
        if "source" in map(classify_path, diffs) and _mentions(subject_words, removed, added):
            yield "documented-removal"

    added, removed = _collect_lines(diffs, "other", "ci")
    if is_removal and _mentions(subject_words, removed, added):
        yield "configuration-removal"
    elif _ADOPTION_VERB.match(description) and _mentions(subject_words, added, removed):
        yield "configuration"
    changed_lines = set(map(str.strip, added)) ^ set(map(str.strip, removed))
    if any(map(_PLATFORM_SETTING.search, changed_lines)):
        yield "platform-setting"

    added, removed = _collect_lines(diffs, "policy")
    if len(added) - len(removed) >= _MIN_POLICY_LINES:
        yield "policy-extension"
    if _count_normative_lines(added) > _count_normative_lines(removed):
        yield "policy-rule"


def _collect_lines(diffs: Mapping[str, Diff], *roles: str) -> tuple[list[str], list[str]]:
    """Return the added and the removed lines of those `diffs` whose path has one of `roles`."""
    selected = [diff for path, diff in diffs.items() if classify_path(path) in roles][:_MAX_DIFFS]
    return (
        [line for diff in selected for line in diff.added_lines],
        [line for diff in selected for line in diff.removed_lines],
    )


def _mentions(words: set[str], lines: list[str], other_lines: list[str]) -> bool:
    """Return whether one of `words` occurs in `lines` but not in `other_lines`."""
    return bool(words & _find_words(lines) - _find_words(other_lines))


def _find_words(lines: Iterable[str]) -> set[str]:
    return set(_WORD.findall("\n".join(lines).lower()))


def _find_declarations(lines: Iterable[str]) -> set[str]:
    matches = (_PUBLIC_DECLARATION.match(line[:200]) for line in lines)
    return {"".join(match.groups("")) for match in matches if match}


def _count_normative_lines(lines: Iterable[str]) -> int:
    return sum(bool(_NORMATIVE_TEXT.search(line)) for line in lines)
