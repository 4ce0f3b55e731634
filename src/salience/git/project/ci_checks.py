"""Find the checks that CI runs on a pull request. The commands are quoted, and never run."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from salience.git.manifests.documents import get_value
from salience.git.project.facts import SAFE_NAME, ProjectDirectory, ProjectFact, load_yaml

_MAX_WORKFLOWS = 30
_MAX_CHECKS = 7
_MAX_COMMAND_CHARS = 110
_WORKFLOW_PATH = r"\.github/workflows/[\w.-]+\.ya?ml|\.gitlab-ci\.yml|\.circleci/config\.yml"
_UNRELATED_JOB = re.compile(
    r"(?i)release|publish|deploy|preview|bench|fuzz|codeql|autofix|nightly|label|stale|docker"
    r"|wheel|pages|downstream|codspeed"
)
# Matches a command that starts with a build tool, a task runner, a checker or a project's script.
_KNOWN_PROGRAM = re.compile(
    r"(npm|npx|pnpm|yarn|bun|deno|nx|turbo|vp|uvx?|poetry|pdm|hatch|tox|nox|python3? -\w*m|pytest"
    r"|ruff|mypy|pyright|black|flake8|pre-commit|prek|cargo|go|gofmt|golangci-lint|staticcheck"
    r"|make|just|task|mvn|gradle|dotnet|bundle exec|rake|composer|ctest|meson|clang-format|mix"
    r"|swift|pipx run)( |$)|(\./)?(mvnw|gradlew|(\.?ci|scripts?|bin|vendor/bin)/)|\./\w+\.(sh|ps1)"
)
# Maps each kind of check to the words that identify it. One command of each kind is reported first.
_CHECK_KINDS = {
    "format": r"\w*fmt|format|prettier|black|spotless\w*|cs-fixer|pint",
    "types": r"mypy|pyright|typing|type-?check|types|tsc|phpstan|psalm",
    "lint": r"\w*lint\w*|clippy|vet|ruff|flake8|rubocop|standardrb|phpcs|staticcheck|style|detekt",
    "hooks": r"pre-commit|prek",
    "test": r"\w*tests?|unit|rspec|phpunit|pest|jest|verify|tox|nox|rake$|gradlew build|build\.ps1"
    r"|(make|just|task) cover(age)?",
    "check": r"\w*check\w*|cargo doc",
}
_NON_CHECK = re.compile(
    r"(?i)\b(install|update|add|sync|setup|restore|publish|upload|download|config|version|help|list"
    r"|bench\w*|nightly|miri|fix|write|no-run|skip\w*|report|combine|clean$"
    r"|linkcheck|twine)\b|^npm ci"
)
_OUTPUT_OPTION = re.compile(
    r" (--(verbose|quiet|batch-mode|no-transfer-progress|show-diff-on-failure|stacktrace|no-daemon"
    r"|colou?r[= ]\w+|file pom\.xml|no-progress|ansi)|-(v+|B|X|ntp))(?= |$)"
)
_ENVIRONMENT_PREFIX = re.compile(r"^(\w+=\S* +)+")
_TRAILING_OPTIONS = re.compile(r"(?i) (\$\{\{[^}]*(flags|args|options)|-[\w.-]+=\$\{\{)[^}]*\}\}")
_COMMANDS_BY_ACTION = {
    "golangci/golangci-lint-action": "golangci-lint run",
    "pre-commit/action": "pre-commit run --all-files",
    "astral-sh/ruff-action": "ruff check",
    "embarkstudios/cargo-deny-action": "cargo deny check",
}
# Maps an action that runs Cargo with its `command` and `args` inputs to its default subcommand.
_CARGO_ACTIONS = {"actions-rs/cargo": "", "actions-rs/clippy-check": "clippy"}


def find_ci_checks(root: ProjectDirectory) -> Iterator[ProjectFact]:
    """Yield one fact with the commands that the CI configuration at `root` runs as checks."""
    candidates: dict[str, tuple[str, str]] = {}
    # The main workflow tends to have the shortest name, such as ci.yml, so it is read first.
    paths = sorted(root.find_paths(_WORKFLOW_PATH), key=len)[:_MAX_WORKFLOWS]
    for path, text in root.read_texts(paths).items():
        document = get_value(load_yaml(text), dict)
        is_github = path.startswith(".github/")
        scripts = _iter_github_scripts(path, document) if is_github else _iter_job_scripts(document)
        for script, directory in scripts:
            for command in _split_commands(script):
                if kind := _classify_command(command):
                    label = f"`{command}` in {directory}" if directory else f"`{command}`"
                    candidates.setdefault(label, (kind, path))
    labels = _select_checks({label: kind for label, (kind, _) in candidates.items()})
    if labels:
        sources = tuple(dict.fromkeys(candidates[label][1] for label in labels))
        names = ", ".join(path.removeprefix(".github/workflows/") for path in sources)
        yield ProjectFact("ci", "ci", f"CI ({names}) runs: {'; '.join(labels)}.", sources)


def _select_checks(kinds_by_label: Mapping[str, str]) -> list[str]:
    """Return the first command of each program and subcommand, preferring different kinds."""
    labels_by_program: dict[tuple[str, ...], str] = {}
    # A command at the root is preferred to the same one in a subdirectory.
    for label, kind in sorted(kinds_by_label.items(), key=lambda item: not item[0].endswith("`")):
        program = re.findall(r"[^\s`]+", label.partition(" -")[0])[:3]
        program += re.findall(r"\bnox -s ([\w-]+)", label)
        labels_by_program.setdefault((kind, *program), label)
    labels = list(labels_by_program.values())
    first_of_kind = {kinds_by_label[label]: label for label in reversed(labels)}.values()
    selected = sorted(labels, key=lambda label: label not in first_of_kind)[:_MAX_CHECKS]
    return [label for label in labels if label in selected]


def _iter_github_scripts(path: str, workflow: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield (script, working directory) for each step of `workflow` that can fail a change."""
    triggers = workflow.get("on")
    events = [triggers] if isinstance(triggers, str) else triggers or []
    runs_on_branches = "push" in events and not (
        get_value(triggers, list, "push", "tags")
        and not get_value(triggers, list, "push", "branches")
    )
    if _UNRELATED_JOB.search(path) or not (runs_on_branches or "pull_request" in events):
        return
    for name, job in get_value(workflow, dict, "jobs").items():
        if _UNRELATED_JOB.search(name) or get_value(job, str, "continue-on-error") == "true":
            continue
        variables = get_value(workflow, dict, "env") | get_value(job, dict, "env")
        for step in _iter_steps(job):
            directory = (
                get_value(step, str, "working-directory")
                or get_value(job, str, "defaults", "run", "working-directory")
                or get_value(workflow, str, "defaults", "run", "working-directory")
            ).strip("./")
            if get_value(step, str, "continue-on-error") == "true":
                continue
            action = get_value(step, str, "uses").partition("@")[0].lower()
            if _is_install_step(step):
                continue
            script = _COMMANDS_BY_ACTION.get(action) or get_value(step, str, "run")
            if action in _CARGO_ACTIONS:
                subcommand = get_value(step, str, "with", "command") or _CARGO_ACTIONS[action]
                script = f"cargo {subcommand} {get_value(step, str, 'with', 'args')}"
            if not directory or SAFE_NAME.fullmatch(directory):
                yield _expand_variables(script, variables), directory


def _iter_steps(job: object) -> Iterator[object]:
    """Yield the steps of `job`, with each parallel group replaced by its members."""
    for step in get_value(job, list, "steps"):
        yield from get_value(step, list, "parallel") or [step]


def _is_install_step(step: object) -> bool:
    """Return whether `step` uses a checker's action only to install the checker."""
    is_install_only = get_value(step, str, "with", "install-only") == "true"
    return is_install_only or get_value(step, str, "with", "args") in ("--help", "--version")


def _expand_variables(script: str, variables: Mapping[str, object]) -> str:
    """Substitute the `variables` in `script`, and drop the expressions that only add options."""
    return re.sub(
        r"\$\{\{ *env\.(\w+) *\}\}",
        lambda match: get_value(variables, str, match[1]) or match[0],
        _TRAILING_OPTIONS.sub("", script),
    )


def _iter_job_scripts(document: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield (script, "") for each step of `document`, a GitLab CI or CircleCI configuration."""
    for name, job in (get_value(document, dict, "jobs") or document).items():
        if _UNRELATED_JOB.search(name) or get_value(job, str, "allow_failure") == "true":
            continue
        yield get_value(job, str, "script"), ""
        yield "\n".join(get_value(line, str) for line in get_value(job, list, "script")), ""
        for step in get_value(job, list, "steps"):
            yield get_value(step, str, "run") or get_value(step, str, "run", "command"), ""


def _split_commands(script: str) -> Iterator[str]:
    """Yield the simple commands of `script`, until one changes the working directory."""
    for line in re.split(r"\n|&&", script.replace("\\\n", " ")):
        command = _ENVIRONMENT_PREFIX.sub("", " ".join(line.partition(" #")[0].split()))
        if command.startswith(("cd ", "pushd ")):
            return
        yield _OUTPUT_OPTION.sub("", command).removesuffix(" --")


def _classify_command(command: str) -> str | None:
    """Return the kind of check that `command` is. None if it is not one, or needs a shell."""
    if (
        len(command) > _MAX_COMMAND_CHARS
        or not _KNOWN_PROGRAM.match(command)
        or re.search(r"[$`|;<>]|://|\.bat\b", command)
        or _NON_CHECK.search(command)
    ):
        return None
    kinds = (
        kind for kind, words in _CHECK_KINDS.items() if re.search(rf"(?i)\b({words})\b", command)
    )
    return next(kinds, None)
