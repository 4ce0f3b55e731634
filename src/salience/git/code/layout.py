"""Analyze paths alone: file naming, test locations and the most frequently changed modules."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice
from posixpath import splitext

from salience.git.file_types import get_language, is_project_code, is_source, is_test
from salience.git.languages import LanguageSpec

_TEST_FILE_NAME = re.compile(r"(test_).+(\.py)|.+?([._](?:test|spec)\.\w+)")
_TEST_DIRECTORY = re.compile(r"(?:^|/)(tests?|testing|__tests__|specs?|e2e)/")

_RECENT_COMMIT_COUNT = 300
_MAX_COMMIT_FILES = 30  # A commit to more source files is a bulk change, and is not counted.
_MIN_COMMITS = 3


def count_layout_votes(paths: Collection[str]) -> Counter[str]:
    """Return the votes of `paths` on file names and locations, keyed as `count_file_votes` does."""
    directories = {path.rpartition("/")[0] for path in paths}
    votes = Counter[str]()
    for path in paths:
        language = get_language(path)
        if language is None:
            continue
        directory, _, file_name = path.rpartition("/")
        if language.directory_module_file:
            votes.update(_get_module_votes(language, path, directories))
        if not is_test(path):
            for pattern, statement in language.file_name_choices.items():
                if re.fullmatch(pattern, file_name.partition(".")[0]):
                    votes[f"{language.name}|naming|files|{statement}"] += 1
        elif not language.has_fixed_test_layout:
            votes.update(_get_test_votes(language, directory, file_name))
    return votes


def find_most_changed_modules(
    commits: Iterable[Iterable[str]], paths: Collection[str], limit: int = 5
) -> list[tuple[str, int]]:
    """Return up to `limit` (file or "directory/", commit count) pairs, most often changed first.

    `commits` gives each commit's files, newest first; `paths` are the files that exist now. A
    directory that most commits change is uninformative, so its files are ranked instead.
    """
    source_paths = {
        path for path in paths if is_source(path) and is_project_code(path) and not is_test(path)
    }
    changesets = (source_paths.intersection(files) for files in commits)
    focused_changesets = (files for files in changesets if 0 < len(files) <= _MAX_COMMIT_FILES)
    recent_changesets = list(islice(focused_changesets, _RECENT_COMMIT_COUNT))
    directory_counts = Counter(
        directory for files in recent_changesets for directory in set(map(_get_directory, files))
    )

    def get_module(path: str) -> str:
        directory = _get_directory(path)
        if directory and directory_counts[directory] <= len(recent_changesets) / 2:
            return directory
        return path

    counts = Counter(name for files in recent_changesets for name in set(map(get_module, files)))
    ranking = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return [(name, count) for name, count in ranking[:limit] if count >= _MIN_COMMITS]


def _get_directory(path: str) -> str:
    return path[: path.rfind("/") + 1]


def _get_module_votes(language: LanguageSpec, path: str, directories: set[str]) -> list[str]:
    """Vote on which file defines a module that has submodules."""
    prefix = f"{language.name}|naming|modules|a module with children is"
    if path.rpartition("/")[2] == language.directory_module_file and not is_test(path):
        return [f"{prefix} `name/{language.directory_module_file}`"]
    stem, suffix = splitext(path)
    return [f"{prefix} `name{suffix}` beside `name/`"] if stem in directories else []


def _get_test_votes(language: LanguageSpec, directory: str, file_name: str) -> list[str]:
    name_match = _TEST_FILE_NAME.fullmatch(file_name)
    if not name_match and language.collects_tests_by_name:
        return []  # a helper module, which no test runner collects
    directory_match = _TEST_DIRECTORY.search(f"{directory}/")
    if not directory_match:
        location = "beside the code"
    elif directory_match.start() == 0:
        location = f"in `{directory_match[1]}/`"
    else:
        location = f"in nested `{directory_match[1]}/` directories"
    naming = name_match.expand(r"named `\1*\2\3`") if name_match else ""
    return [f"{language.name}|tests|location|{location}", f"{language.name}|tests|names|{naming}"]
