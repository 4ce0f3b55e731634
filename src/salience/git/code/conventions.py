"""Detect the coding conventions that nearly all of a project's files follow.

Each file casts one vote for each `ConventionRule`. Votes are additive, so an incremental update
subtracts the old votes of the changed files and adds their new ones.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from zlib import crc32

from salience.git.code.layout import count_layout_votes
from salience.git.code.parser import parse_source, run_query
from salience.git.code.snapshot import Snapshot
from salience.git.file_types import (
    decode_text,
    get_grammar,
    get_language,
    is_handwritten,
    is_project_code,
    is_test,
)
from salience.git.languages import LANGUAGES, ConventionRule

_MIN_FILES = 5
_MIN_PROJECT_AGREEMENT = 0.85
_MIN_FILE_AGREEMENT = 0.75
_MIN_LANGUAGE_SHARE = 0.1
_SOURCE_SAMPLE_SIZE = 100  # files for each language
_TEST_SAMPLE_SIZE = 40
_MAX_FILE_BYTES = 150_000


@dataclass(frozen=True)
class Evidence:
    """How many of the files that voted on a rule agree with `statement`. Stored by field name."""

    statement: str
    agreeing: int
    total: int


@dataclass(frozen=True)
class Convention:
    """One sentence. `key` and `text` contain no counts, so they are stable across commits."""

    key: str
    text: str
    evidence: tuple[Evidence, ...]


def count_file_votes(path: str, data: bytes) -> Counter[str]:
    """Return the votes of `data`, the content of `path`, keyed `language|group|topic|statement`."""
    grammar = get_grammar(path)
    language = get_language(path)
    if not grammar or not language or not is_handwritten(data):
        return Counter()
    rules = language.convention_rules
    query = "\n".join(
        rule.query.replace("@match", f"@rule{index}") for index, rule in enumerate(rules)
    )
    nodes = run_query(grammar, query, parse_source(grammar, data.replace(b"\r\n", b"\n")))
    votes = Counter[str]()
    for index, rule in enumerate(rules):
        if rule.scope not in ("all", "tests" if is_test(path) else "source"):
            continue
        texts = (decode_text(node.text or b"") for node in nodes.get(f"rule{index}", []))
        statements = Counter(_match_choices(rule, path, texts))
        if statements:
            [(statement, count)] = statements.most_common(1)
            if count < _MIN_FILE_AGREEMENT * statements.total():
                statement = ""
            votes[f"{language.name}|{rule.group}|{rule.topic}|{statement}"] += 1
    return votes


def count_votes(
    snapshot: Snapshot, since: tuple[Snapshot, Mapping[str, int]] | None = None
) -> Counter[str]:
    """Return the votes of the files in `snapshot`, or of a fixed sample if there are many.

    `since` is an earlier snapshot with its votes. If given, only the changed files are read.
    """
    new_sample = _sample_files(snapshot)
    old_sample = _sample_files(since[0]) if since else None
    votes = Counter(since[1] if since else {})
    for path, data in new_sample.read_files(new_sample.list_changed_paths(old_sample)):
        votes.update(count_file_votes(path, data))
    if old_sample:
        for path, data in old_sample.read_files(old_sample.list_changed_paths(new_sample)):
            votes.subtract(count_file_votes(path, data))
    return +votes


def find_conventions(paths: Iterable[str], votes: Mapping[str, int]) -> list[Convention]:
    """Return the conventions that `votes` and the layout of `paths` strongly support."""
    voting_paths = [path for path in paths if _get_voting_language(path)]
    file_counts = Counter(map(_get_voting_language, voting_paths))
    tallies: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for key, count in (count_layout_votes(voting_paths) + Counter(votes)).items():
        language, group, topic, statement = key.split("|", 3)
        if file_counts[language] >= _MIN_LANGUAGE_SHARE * len(voting_paths):
            tallies[language, group, topic][statement] += count

    groups: dict[tuple[str, str], list[Evidence]] = defaultdict(list)
    for language, group, topic in sorted(tallies, key=lambda key: _get_sort_key(*key)):
        tally = tallies[language, group, topic]
        [(statement, count)] = tally.most_common(1)
        if statement and count >= max(_MIN_FILES, _MIN_PROJECT_AGREEMENT * tally.total()):
            groups[language, group].append(Evidence(statement, count, tally.total()))
    return [
        Convention(
            f"{language.lower()}-{group}",
            f"{language} {group}: {'; '.join(item.statement for item in evidence)}.",
            tuple(evidence),
        )
        for (language, group), evidence in groups.items()
    ]


def _match_choices(rule: ConventionRule, path: str, texts: Iterable[str]) -> Iterator[str]:
    """Yield the statement of the first choice of `rule` that matches each of `texts`."""
    directories = "|".join(map(re.escape, path.split("/")[:-1])) or "(?!)"
    choices = [
        (re.compile(pattern.replace("{package}", f"(?:{directories})")), statement)
        for pattern, statement in rule.choices.items()
    ]
    for text in texts:
        for pattern, statement in choices:
            if match := pattern.match(text):
                yield match.expand(statement) if "\\" in statement else statement
                break


def _get_sort_key(language: str, group: str, topic: str) -> tuple[str, str, int, str]:
    """Order a sentence's statements: layout first, then the rules in their declared order."""
    rules = next(spec.convention_rules for spec in LANGUAGES if spec.name == language)
    indexes = {(rule.group, rule.topic): index for index, rule in enumerate(rules)}
    return language, group, indexes.get((group, topic), -1), topic


def _get_voting_language(path: str) -> str | None:
    """Return the name of the language that `path` votes for, or None if it does not vote."""
    language = get_language(path)
    if not language or not language.grammar or path.endswith(language.stub_suffixes):
        return None
    return language.name if is_project_code(path) else None


def _sample_files(snapshot: Snapshot) -> Snapshot:
    """Sample by a hash of the path, which is uniform over the tree and stable across commits."""
    strata = defaultdict(list)
    for path, entry in snapshot.files.items():
        if 0 < entry.size <= _MAX_FILE_BYTES and (language := _get_voting_language(path)):
            strata[language, is_test(path)].append(path)
    sample = []
    for (_, are_tests), paths in strata.items():
        sample_size = _TEST_SAMPLE_SIZE if are_tests else _SOURCE_SAMPLE_SIZE
        sample += sorted(paths, key=lambda path: crc32(path.encode()))[:sample_size]
    return Snapshot(snapshot.git, {path: snapshot.files[path] for path in sample})
