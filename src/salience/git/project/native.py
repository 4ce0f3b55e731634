"""Derive the commands of a C or C++ project from its CMake or Autotools files."""

import re

from salience.git.file_types import is_vendored_or_generated
from salience.git.project.facts import ProjectDirectory

_MAX_BUILD_FILES = 60
_MIN_REGISTERED_TESTS = 5
_CMAKE_STRING = r'"(?:\\.|[^"\\])*+"'
_CMAKE_STRING_OR_COMMENT = re.compile(rf"({_CMAKE_STRING}|\\.)|#[^\n]*", re.DOTALL)
_CMAKE_COMMAND = re.compile(rf'(?ms)^[ \t]*(\w+)[ \t]*\(((?:{_CMAKE_STRING}|\\.|[^()"])*+)')
_CMAKE_DEFAULT = re.compile(rf"\s*(\w+)\s+(?:{_CMAKE_STRING}\s*)?(\S*)")
_TEST_OPTION = re.compile(r"(?i)(?<![\w/])(?=\w*test)\w+_\w+")
_TEST_FRAMEWORK_PATH = re.compile(r"(?i)gtest|gmock|google_?test|catch|doctest|unity")
_TEST_DIRECTORY = re.compile(r"(?i)\s*\"?(unit_?)?test(s|ing|suite)?\b")


def build_cmake_commands(text: str, project: ProjectDirectory) -> dict[str, str]:
    """Return the commands, by purpose, of `project`, whose top-level CMakeLists.txt is `text`."""
    code = _CMAKE_STRING_OR_COMMENT.sub(r"\1", text)
    calls = [(name.lower(), arguments) for name, arguments in _CMAKE_COMMAND.findall(code)]
    # CTest finds no test in the build directory unless the top-level file enables testing.
    if not any(
        name == "enable_testing" or arguments.strip() == "CTest" for name, arguments in calls
    ):
        return {"build": "cmake -B build && cmake --build build"}
    options = "".join(f" -D{name}=ON" for name in _find_test_options(calls))
    commands = {
        "build": f"cmake -B build{options} && cmake --build build",
        "test": "ctest --test-dir build",
    }
    if _registers_separate_tests(project):
        commands["one test"] = "ctest --test-dir build -R NAME"
    return commands


def build_autotools_commands(project: ProjectDirectory) -> dict[str, str]:
    """Return the commands, by purpose, of `project`, which has a configure.ac."""
    if "configure" in project.paths:
        bootstrap = ""
    else:
        bootstrap = "sh autogen.sh && " if "autogen.sh" in project.paths else "autoreconf -i && "
    commands = {"build": f"{bootstrap}./configure && make"}
    if re.search(r"(?m)^TESTS *\+?=", _read_build_files(project, r"(.*/)?Makefile\.am")):
        commands["test"] = "make check"
    return commands


def _find_test_options(calls: list[tuple[str, str]]) -> list[str]:
    """Return the options without which `calls` may build no test.

    A default can be computed, or set in another file, so only a literal ON makes one unnecessary.
    """
    is_enabled = {"BUILD_TESTING": True}
    for name, arguments in calls:
        if name.endswith("option") and (match := _CMAKE_DEFAULT.match(arguments)):
            is_enabled[match[1]] = match[2].upper() in ("ON", "TRUE", "YES", "1")
    conditions: list[str] = []
    for name, arguments in calls:
        if name == "if":
            conditions.append(arguments)
        elif name in ("elseif", "else"):
            conditions[-1:] = [arguments if name == "elseif" else ""]
        elif name == "endif":
            del conditions[-1:]
        elif name in ("enable_testing", "add_test") or (
            name == "add_subdirectory" and _TEST_DIRECTORY.match(arguments)
        ):
            # One alternative of each condition is enough.
            required = " ".join(re.split(r"\sOR\s", condition)[0] for condition in conditions)
            names = _TEST_OPTION.findall(re.sub(r"\b(NOT|EXISTS|TARGET)\s+\S+", "", required))
            options = [
                option
                for option in dict.fromkeys(names)
                if not (is_enabled.get(option) or option.endswith("_FOUND"))
            ]
            if options:
                return options
            if name != "enable_testing":
                break
    return []


def _registers_separate_tests(project: ProjectDirectory) -> bool:
    """Return whether CTest knows the tests by name, and not only one program that runs them all."""
    text = _read_build_files(project, r"(?i)(.*test.*/)?CMakeLists\.txt|.*test.*\.cmake")
    is_generated = re.search(r"(?i)_discover_tests\s*\(|add_test\s*\(\s*(NAME\s+)?\S*\$\{", text)
    return (
        bool(is_generated) or len(re.findall(r"(?i)add_test\s*\(", text)) >= _MIN_REGISTERED_TESTS
    )


def _read_build_files(project: ProjectDirectory, pattern: str) -> str:
    """Return the text of the files that match `pattern`, except a vendored test framework's."""
    paths = [
        path
        for path in project.find_paths(pattern)
        if not (is_vendored_or_generated(path) or _TEST_FRAMEWORK_PATH.search(path))
    ]
    return "\n".join(project.read_texts(paths[:_MAX_BUILD_FILES]).values())
