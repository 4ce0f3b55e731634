"""Derive the rules for a change from tool configuration and from recent commits."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from salience.git.file_types import classify_path
from salience.git.manifests.documents import get_value
from salience.git.project.facts import SAFE_NAME, ProjectDirectory, ProjectFact, load_yaml

_MAX_FILES_PER_SETTING = 10
_MAX_LISTED_NAMES = 6
_RECENT_COMMIT_COUNT = 100
_MIN_COMMITS = 20
_MIN_MESSAGE_SHARE = 0.85
# Many changes, such as refactorings, are not visible to users and get no entry.
_MIN_CHANGELOG_SHARE = 0.2

_RELEASE_SUBJECT = re.compile(r"(?i)\b(release|bump|version|changelog)\b|^v?\d+\.\d+")
_CONVENTIONAL_SUBJECT = re.compile(
    r"(feat|fix|docs|style|refactor|perf|test|build|ci|chore|revert)(\(.+\))?!?: "
)
_FRAGMENT = re.compile(r"(^changelog/|^changes/|^news/|changelog\.d/|newsfragments/)[^/]+$")
_FORMATTING_HOOK = re.compile(r"check-|trailing-|end-of-|fix-|mixed-|debug-|detect-|rst-|python-")
_PYTHON_CONFIG = r"pyproject\.toml|setup\.cfg|tox\.ini|pytest\.ini|\.coveragerc"
_JVM_CONFIG = r"([\w-]+/)?(pom\.xml|build\.gradle(\.kts)?)"


class RecentCommit(NamedTuple):
    """A commit that is not a merge."""

    author: str
    message: str
    paths: Sequence[str]


class _Setting(NamedTuple):
    """A rule that applies if `pattern` matches in a file that matches `path_pattern`.

    `template` may refer to the groups of `pattern`. Only a topic's first matching setting applies.
    """

    topic: str
    path_pattern: str
    pattern: str
    template: str


_COVERAGE = r"Test coverage must be at least \1%"
_WARNINGS = "Compiler warnings fail the build"
_SETTINGS = (
    _Setting(
        "changelog",
        r"\.changeset/config\.json",
        r"\{",
        "A change to a published package needs a changeset file in .changeset/",
    ),
    _Setting(
        "lock file",
        r"\.npmrc",
        r"^package-lock *= *false",
        "There is no lock file: do not add package-lock.json",
    ),
    _Setting("coverage", _PYTHON_CONFIG, r"fail[_-]under[ =]+([1-9]\d*)", _COVERAGE),
    _Setting("coverage", r"Makefile|scripts/\w+(\.sh)?", r"fail-under[ =]([1-9]\d*)", _COVERAGE),
    _Setting(
        "coverage",
        r"package\.json|\.(nyc|c8)rc(\.json)?|(jest|vitest)\.config\.\w+",
        r"(?:\blines\W{1,4}|(?:c8|borp) .*--(?=100))([1-9]\d+)\b",
        _COVERAGE,
    ),
    _Setting(
        "coverage",
        r"\.simplecov|(spec|test)/\w+_helper\.rb",
        r"minimum_coverage\W+(?:line\W+)?([1-9]\d*)",
        _COVERAGE,
    ),
    _Setting(
        "coverage",
        r"(\.github/)?\.?codecov\.ya?ml",
        r"\A(?![\s\S]*informational: true)[\s\S]*?target: \W?([1-9]\d+)",
        r"Codecov's coverage target is \1%",
    ),
    _Setting(
        "warnings",
        _PYTHON_CONFIG,
        r"^filterwarnings *=[\s\[\"']*error[\"']?,?\]?$",
        "Any warning fails the tests",
    ),
    _Setting(
        "warnings",
        r"(src/)?Directory\.Build\.props",
        r"(?i)<TreatWarningsAsErrors>true",
        _WARNINGS,
    ),
    _Setting("warnings", _JVM_CONFIG, r"-Werror|<failOnWarning>true", _WARNINGS),
    _Setting(
        "compatibility",
        r"pom\.xml",
        r"<artifactId>(japicmp|revapi)-maven-plugin",
        r"\1 checks the public API for incompatible changes",
    ),
    _Setting(
        "compatibility",
        rf"{_JVM_CONFIG}|gradle/libs\.versions\.toml",
        r"binary-compatibility-validator",
        "A public API change needs updated .api files, from the `apiDump` Gradle task",
    ),
    _Setting(
        "compatibility",
        r".*/PublicAPI\.Unshipped\.txt",
        r"\A",
        "A new public API must be listed in its project's PublicAPI.Unshipped.txt",
    ),
    _Setting(
        "android",
        _JVM_CONFIG,
        r"<artifactId>(?:android-api-level|gummy-bears-api)-(\d+)",
        r"Code may use only the Java APIs that Android API level \1 supports",
    ),
    _Setting(
        "line length",
        r"pyproject\.toml|\.?ruff\.toml|\.flake8|setup\.cfg|\.?rustfmt\.toml",
        r"^(?:(?:max-)?line-length|max_width) *= *(?!88\b)(\d{2,3})\b",
        r"The line length limit is \1",
    ),
    _Setting(
        "commit message",
        r"\.commitlintrc.*|commitlint\.config\.\w+",
        r"config-conventional",
        "Commit messages must follow Conventional Commits",
    ),
)


def find_policies(root: ProjectDirectory, commits: Sequence[RecentCommit]) -> list[ProjectFact]:
    """Return one fact for each topic, from the files at `root` or `commits`, newest first."""
    human_commits = [commit for commit in commits if "[bot]" not in commit.author]
    facts: dict[str, ProjectFact] = {}
    for topic, text, paths in (
        *_find_changelog_policy(root, human_commits),
        *_find_settings(root),
        *_find_pre_commit_hooks(root),
        *_find_generated_files(root),
        *_find_message_policies(human_commits[:_RECENT_COMMIT_COUNT]),
    ):
        facts.setdefault(topic, ProjectFact("policy", f"policy:{topic}", text, paths))
    return list(facts.values())


_Policies = Iterator[tuple[str, str, tuple[str, ...]]]
"""(topic, text, source paths) triples."""


def _find_settings(root: ProjectDirectory) -> _Policies:
    paths_by_setting = {
        setting: root.find_paths(setting.path_pattern)[:_MAX_FILES_PER_SETTING]
        for setting in _SETTINGS
    }
    texts = root.read_texts({path for paths in paths_by_setting.values() for path in paths})
    for setting, paths in paths_by_setting.items():
        for path in filter(texts.__contains__, paths):
            code = re.sub(r"(?m)^[ \t]*(#|//).*\n|<!--(?s:.*?)(-->|\Z)", "", texts[path])
            if match := re.search(setting.pattern, code, re.MULTILINE):
                yield setting.topic, f"{match.expand(setting.template)} ({path}).", (path,)


def _find_pre_commit_hooks(root: ProjectDirectory) -> _Policies:
    for path, text in root.read_texts([".pre-commit-config.yaml"]).items():
        hook_ids = dict.fromkeys(
            get_value(hook, str, "id")
            for repository in get_value(load_yaml(text), list, "repos")
            for hook in get_value(repository, list, "hooks")
            if "manual" not in get_value(hook, list, "stages")
        )
        names = [
            name
            for name in hook_ids
            if SAFE_NAME.fullmatch(name) and not _FORMATTING_HOOK.match(name)
        ]
        if names:
            listing = ", ".join(names[:_MAX_LISTED_NAMES])
            yield "hooks", f"`pre-commit run --all-files` includes {listing} ({path}).", (path,)


def _find_generated_files(root: ProjectDirectory) -> _Policies:
    for path, text in root.read_texts([".gitattributes"]).items():
        globs = re.findall(r"(?m)^([\w*/.-]{1,80})\s.*(?<!-)linguist-generated(?!=false)", text)
        globs = [
            glob for glob in globs if any(GitIgnoreSpec.from_lines([glob]).match_files(root.paths))
        ]
        if globs:
            listing = ", ".join(globs[:_MAX_LISTED_NAMES])
            yield "generated", f"Generated, so not edited by hand: {listing} ({path}).", (path,)


def _find_changelog_policy(root: ProjectDirectory, commits: Sequence[RecentCommit]) -> _Policies:
    """Report the changelog that authors update together with the code, not only at a release."""
    if ".changeset/config.json" in root.paths:
        return
    changes = [
        commit.paths
        for commit in commits
        if "source" in map(classify_path, commit.paths)
        and not _RELEASE_SUBJECT.search(commit.message.partition("\n")[0])
    ][:_RECENT_COMMIT_COUNT]
    counts = Counter(
        changelog
        for paths in changes
        for changelog in {
            _FRAGMENT.sub(r"\1", path)
            for path in paths
            if _FRAGMENT.search(path) or classify_path(path) == "changelog"
        }
    )
    for path, count in counts.most_common(1):
        is_directory = path.endswith("/")
        is_habitual = count >= _MIN_CHANGELOG_SHARE * max(len(changes), _MIN_COMMITS)
        if is_habitual and (is_directory or path in root.paths):
            entry = "a new file" if is_directory else "an entry"
            text = f"A user-visible change gets {entry} in {path}, in the same commit (git log)."
            yield "changelog", text, () if is_directory else (path,)


def _find_message_policies(commits: Sequence[RecentCommit]) -> _Policies:
    min_count = _MIN_MESSAGE_SHARE * max(len(commits), _MIN_COMMITS)
    if sum(bool(_CONVENTIONAL_SUBJECT.match(commit.message)) for commit in commits) >= min_count:
        text = "Commit subjects follow Conventional Commits, as in `fix: ...` (git log)."
        yield "commit message", text, ()
    if sum("\nSigned-off-by: " in commit.message for commit in commits) >= min_count:
        yield "sign-off", "Commits are signed off, with `git commit -s` (git log).", ()
