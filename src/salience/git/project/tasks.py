"""Find the conventionally named tasks of a project's task runners and scripts."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from salience.git.project.facts import ProjectDirectory

TasksByPurpose = defaultdict[str, list[tuple[str, str]]]
"""Maps a purpose to (source path, command) pairs, in order of preference."""

# Maps a purpose to the task names that conventionally have it, in order of preference.
TASK_NAMES_BY_PURPOSE = {
    "build": ("build",),
    "test": ("test", "tests", "test:unit", "test:lib"),
    "one test": (),
    "lint": ("lint", "style", "clippy", "vet", "test:lint", "test:eslint"),
    "types": (
        *("typecheck", "type-check", "check-types", "typing", "types", "mypy", "phpstan"),
        *("test:types", "check:types"),
    ),
    "format": ("format", "fmt"),
    "check": ("check",),
}

# Each maps a file name to (command template, pattern that captures the task names of one rule).
_PREFERRED_RUNNERS = {
    **dict.fromkeys(
        ("justfile", "Justfile", ".justfile"),
        ("just {}", r"(?m)^@?([\w-]+)(?: +(?:\*\S+|\S+=\S+))* *:(?!=)"),
    ),
    **dict.fromkeys(
        ("GNUmakefile", "Makefile", "makefile"), ("make {}", r"(?m)^(\w[^:=#\n]*):(?![:=]*=)")
    ),
    **dict.fromkeys(("Taskfile.yml", "Taskfile.yaml"), ("task {}", r"(?m)^  ([\w-]+):\s*$")),
}
_FALLBACK_RUNNERS = {
    "tox.ini": ("tox -e {}", r"(?m)^\[testenv:([\w-]+)\]"),
    "noxfile.py": ("nox -s {}", r"(?m)^@(?:nox\.)?session(?!.*name=).*\ndef (\w+)"),
}


def build_task_commands(template: str, task_names: Collection[str]) -> dict[str, str]:
    """Return `template` filled in for each of `task_names` that has a conventional purpose."""
    commands = {}
    for purpose, conventional_names in TASK_NAMES_BY_PURPOSE.items():
        name = next((name for name in conventional_names if name in task_names), None)
        if name:
            commands[purpose] = template.format(name)
    return commands


def find_preferred_tasks(project: ProjectDirectory) -> TasksByPurpose:
    """Return the tasks and shell scripts of `project` that replace a platform's own commands."""
    tasks = _find_tasks(project, _PREFERRED_RUNNERS)
    for purpose, names in TASK_NAMES_BY_PURPOSE.items():
        candidates = (
            f"{directory}/{name}{suffix}"
            for name in names
            for directory in ("script", "scripts")
            for suffix in ("", ".sh")
        )
        tasks[purpose] += [(path, path) for path in candidates if path in project.paths]
    return tasks


def find_fallback_tasks(project: ProjectDirectory) -> TasksByPurpose:
    """Return the tox and nox tasks of `project`, which are slower than the tools that they run."""
    return _find_tasks(project, _FALLBACK_RUNNERS)


def _find_tasks(
    project: ProjectDirectory, runners: Mapping[str, tuple[str, str]]
) -> TasksByPurpose:
    tasks: TasksByPurpose = defaultdict(list)
    for path, text in project.read_texts(runners).items():
        template, pattern = runners[path]
        names = " ".join(re.findall(pattern, text)).split()
        for purpose, command in build_task_commands(template, names).items():
            tasks[purpose].append((path, command))
    return tasks
