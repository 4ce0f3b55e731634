"""Build the searchable text and the one-line summary of a mined commit."""

import re
from collections.abc import Mapping, Sequence

from salience.git.file_types import classify_path
from salience.git.history.diff_analysis import Fact
from salience.git.history.diffs import Diff
from salience.git.history.message_parser import (
    extract_comments,
    extract_prose,
    strip_markup,
    truncate_words,
)
from salience.git.history.tools import get_tool_purpose
from salience.git.manifests.registry import is_manifest
from salience.utils.lazy_regex import compile_lazy

_MAX_NAMES = 6
_MAX_ENTRY_LINES = 40  # a longer changelog addition is a release's notes, not one change's entry
_MAX_ADDED_LINES = 150
_TRIGGER_LABELS = {"dependency": "dependency", "dev-dependency": "dev dependency", "tool": "tool"}
_ERROR_MESSAGE = compile_lazy(
    r"""(?:Error|Exception|Errorf|New|warn|deprecate|bail!|panic!?)\(\s*f?(["'`])(.{12,200}?)\1"""
)
_LISTED_ROLES = ("source", "ci", "policy", "other")
_WORD = compile_lazy(r"\w+")
_TEST_TITLE = compile_lazy(
    r"""\b(?:it|test|describe)[( ]+["'`](.+?)["'`]|\b(?:def|fn) test_(\w+)"""
)
_SETTING = compile_lazy(r"""\s*["']?([A-Za-z][\w.-]{3,})["']?\s*[:=]""")


def build_text(title: str, facts: Sequence[Fact], sections: Sequence[str], max_words: int) -> str:
    """Return `title`, `facts` and each of `sections` on a line, in about `max_words` words."""
    description = truncate_words(_format_facts(facts), 40)
    lines = [truncate_words(title, 30)]
    if description:
        lines.append(f"{description[0].upper()}{description[1:]}.")
    seen_words = set(_WORD.findall(title.lower()))
    sections = [section for section in sections if section]
    for index, section in enumerate(sections):
        remaining_words = max_words - sum(len(line.split()) for line in lines)
        # Earlier sections have priority, but each reserves a quarter for the later ones.
        is_last = index == len(sections) - 1
        line = truncate_words(section, remaining_words if is_last else remaining_words * 3 // 4)
        new_words = set(_WORD.findall(line.lower())) - seen_words
        if remaining_words > 8 and new_words:
            lines.append(line)
            seen_words |= new_words
    return "\n".join(filter(None, lines))


def build_summary(title: str, facts: Sequence[Fact]) -> str:
    """Return one short line: `title`, and the significant `facts` that it does not mention."""
    unmentioned_facts = [
        fact
        for fact in facts
        if fact.weight >= 0.4
        and fact.name.lower() not in title.lower()
        and fact.trigger != "deprecation"  # that fact does not name what was deprecated
    ]
    description = truncate_words(_format_facts(unmentioned_facts, brief=True), 20)
    short_title = truncate_words(title, 20)
    return f"{short_title} — {description}" if description else short_title


def extract_changelog_entry(diffs: Mapping[str, Diff]) -> str:
    """Return the text that `diffs` add to the changelog, often the best description of a commit."""
    lines = [
        line
        for path, diff in diffs.items()
        if classify_path(path) == "changelog"
        for line in _get_new_lines(diff)
        if not re.match(r"#|\W*(version \d|unreleased|released)", line, re.IGNORECASE)
    ]
    return extract_prose(lines) if len(lines) <= _MAX_ENTRY_LINES else ""


def extract_search_sections(paths: Sequence[str], diffs: Mapping[str, Diff]) -> list[str]:
    """Return likely search terms from `paths` and `diffs`, as one text section for each kind."""
    documentation = []
    comments = []
    error_messages = []
    test_titles = []
    setting_names = []
    for path, diff in list(diffs.items())[:20]:
        role = classify_path(path)
        lines = _get_new_lines(diff)
        if role in ("policy", "docs"):
            documentation.append(extract_prose(lines))
        elif role == "test":
            matches = _TEST_TITLE.findall("\n".join(lines))
            test_titles += [title or function.replace("_", " ") for title, function in matches]
        elif role in ("source", "ci", "other"):
            comments.append(extract_comments(lines))
        if role == "source":
            error_messages += [message for _, message in _ERROR_MESSAGE.findall("\n".join(lines))]
        elif role == "other" and not is_manifest(path) and len(lines) < 10:
            # Only the names are kept, because configuration values can be secrets.
            setting_names += [match[1] for match in map(_SETTING.match, lines) if match]
    file_names = [path.rpartition("/")[2] for path in paths if classify_path(path) in _LISTED_ROLES]
    return [
        _format_list("Messages", error_messages),
        _format_list("Files", file_names[:4]),
        " ".join(filter(None, documentation + comments)),
        _format_list("Tests", test_titles),
        _format_list("Settings", setting_names),
    ]


def _format_facts(facts: Sequence[Fact], *, brief: bool = False) -> str:
    """Format `facts` as "removes flake8; adds ruff", labelling each name unless `brief`."""
    limit = _MAX_NAMES // 2 if brief else _MAX_NAMES
    groups: dict[str, dict[str, list[str]]] = {fact.verb: {} for fact in facts if fact.verb}
    for fact in sorted(facts, key=lambda fact: -fact.weight):
        label = "" if brief else get_tool_purpose(fact.name) or _TRIGGER_LABELS.get(fact.trigger)
        if fact.verb:
            name = f"{fact.name} ({label})" if label else fact.name
            groups[fact.verb].setdefault(name, []).append(fact.directory)
    clauses = []
    for verb, directories_by_name in groups.items():
        names = [_qualify_name(name, paths) for name, paths in directories_by_name.items()]
        suffix = f" and {len(names) - limit} more" if len(names) > limit else ""
        clauses.append(f"{verb} {', '.join(names[:limit])}{suffix}")
    return "; ".join(clauses)


def _qualify_name(name: str, directories: list[str]) -> str:
    """Append `directories` to `name`, so that a fact about one package does not read as global."""
    if "" in directories:
        return name
    location = directories[0] if len(directories) == 1 else f"{len(directories)} packages"
    return f"{name} in {location}"


def _format_list(label: str, items: Sequence[str]) -> str:
    return f"{label}: {strip_markup('; '.join(dict.fromkeys(items)))}" if items else ""


def _get_new_lines(diff: Diff) -> list[str]:
    """Return the added lines of `diff`, except those that were only moved or re-indented."""
    old_lines = {line.strip() for line in diff.removed_lines}
    return [line for line in diff.added_lines[:_MAX_ADDED_LINES] if line.strip() not in old_lines]
