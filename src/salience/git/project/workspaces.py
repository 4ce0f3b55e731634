"""Describe a monorepo: its packages, and the commands of each."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from salience.git.file_types import is_project_code, is_test
from salience.git.manifests.documents import get_value
from salience.git.manifests.registry import parse_manifest
from salience.git.project.facts import SAFE_NAME, ProjectDirectory, ProjectFact, load_yaml
from salience.git.project.stack import format_commands
from salience.git.project.toolchains import build_node_commands, find_node_manager

_MAX_PACKAGES = 200
_MAX_NAMED_PACKAGES = 10
_MAX_NAMED_PARENTS = 4
_ORCHESTRATORS = {"nx.json": "Nx", "turbo.json": "Turborepo", "lerna.json": "Lerna"}


class _Workspace(NamedTuple):
    """`commands` maps the path of each package's manifest to its commands, by purpose."""

    name: str
    source: str
    commands: Mapping[str, Mapping[str, str]]


def find_workspaces(root: ProjectDirectory) -> Iterator[ProjectFact]:
    """Yield a summary of each workspace at `root`, and the commands of each of its packages."""
    for name, source, commands_by_path in _iter_workspaces(root):
        directories = [path.rpartition("/")[0] for path in commands_by_path]
        if len(directories) < 2:
            continue
        text = f"Monorepo ({name}): {len(directories)} packages{_format_packages(directories)}."
        text += _describe_common_test_command(commands_by_path)
        preposition = "in" if source in ("package.json", "pnpm-workspace.yaml") else "for"
        yield ProjectFact("workspace", f"workspace:{source}", text, (source,))
        for path, commands in list(commands_by_path.items())[:_MAX_PACKAGES]:
            directory = f"{path.rpartition('/')[0]}/"
            if commands:
                text = f"Commands {preposition} {directory}: {format_commands(commands)}."
                yield ProjectFact("commands", f"package:{path}", text, (path,), directory)


def _format_packages(directories: list[str]) -> str:
    if len(directories) <= _MAX_NAMED_PACKAGES:
        return f" ({', '.join(directories)})"
    parents = Counter(directory.rpartition("/")[0] for directory in directories)
    if "" in parents or len(parents) > _MAX_NAMED_PARENTS:
        return ""
    return f" in {', '.join(f'{parent}/' for parent, _ in parents.most_common())}"


def _describe_common_test_command(commands_by_path: Mapping[str, Mapping[str, str]]) -> str:
    counts = Counter(commands.get("one test") for commands in commands_by_path.values())
    [(command, count)] = counts.most_common(1)
    if command is None or count <= len(commands_by_path) / 2:
        return ""
    return f" One test, from a package's directory: `{command}`."


def _iter_workspaces(root: ProjectDirectory) -> Iterator[_Workspace]:
    file_names = ("package.json", "pnpm-workspace.yaml", "Cargo.toml", "pyproject.toml", "pom.xml")
    texts = root.read_texts(file_names)
    yield from _find_node_workspace(root, texts)
    for source, name, keys, command in (
        (
            "Cargo.toml",
            "Cargo workspace",
            ("workspace",),
            "cargo test --manifest-path {}/Cargo.toml",
        ),
        ("pyproject.toml", "uv workspace", ("tool", "uv", "workspace"), ""),
    ):
        manifest = parse_manifest(source, texts.get(source, "").encode())
        table = get_value(manifest and manifest.document, dict, *keys)
        globs = get_value(table, list, "members")
        globs += [f"!{glob}" for glob in get_value(table, list, "exclude")]
        yield _create_workspace(name, source, _find_members(root, source, globs), command)
    if "pom.xml" in texts:
        modules = re.findall(r"<module>([^<]+)<", re.sub(r"(?s)<!--.*?-->", "", texts["pom.xml"]))
        paths = _find_members(root, "pom.xml", [f"{module}/**" for module in modules] + modules)
        maven = "./mvnw" if "mvnw" in root.paths else "mvn"
        yield _create_workspace("Maven modules", "pom.xml", paths, f"{maven} test -am -pl {{}}")
    for source in root.find_paths(r"settings\.gradle(\.kts)?"):
        paths = _find_manifests(root, r"(?!buildSrc/|build-).+/build\.gradle(\.kts)?")
        gradle = "./gradlew" if "gradlew" in root.paths else "gradle"
        yield _create_workspace("Gradle modules", source, paths, f"{gradle} -p {{}} check")
    if "go.work" in root.paths:
        paths = _find_manifests(root, r".+/go\.mod")
        yield _create_workspace("Go workspace", "go.work", paths, "go test ./{}/...")


def _create_workspace(name: str, source: str, paths: list[str], test_command: str) -> _Workspace:
    """`test_command` runs at the root, and has a placeholder for a package's directory."""
    commands = {
        path: {"test": test_command.format(path.rpartition("/")[0])} if test_command else {}
        for path in paths
    }
    return _Workspace(name, source, commands)


def _find_node_workspace(root: ProjectDirectory, texts: Mapping[str, str]) -> Iterator[_Workspace]:
    manifest = parse_manifest("package.json", texts.get("package.json", "{}").encode())
    if manifest is None:
        return
    source = "pnpm-workspace.yaml" if "pnpm-workspace.yaml" in texts else "package.json"
    globs = (
        get_value(load_yaml(texts.get("pnpm-workspace.yaml", "")), list, "packages")
        or get_value(manifest.document, list, "workspaces")
        or get_value(manifest.document, list, "workspaces", "packages")
    )
    manager = find_node_manager(manifest, root)
    commands = {}
    for path, text in root.read_texts(_find_members(root, "package.json", globs)).items():
        package = parse_manifest(path, text.encode())
        commands[path] = build_node_commands(package, manager) if package else {}
    orchestrators = [name for path, name in _ORCHESTRATORS.items() if path in root.paths]
    yield _Workspace(", ".join([f"{manager} workspace", *orchestrators]), source, commands)


def _find_members(root: ProjectDirectory, file_name: str, globs: list[object]) -> list[str]:
    """Return the manifests named `file_name` in the directories that `globs` include."""
    patterns = [glob for glob in globs if isinstance(glob, str)]

    def is_member(path: str) -> bool:
        directory = PurePosixPath(path).parent
        matches = [pattern for pattern in patterns if directory.full_match(pattern.lstrip("!"))]
        return bool(matches) and not any(pattern.startswith("!") for pattern in matches)

    paths = _find_manifests(root, f".+/{re.escape(file_name)}") if patterns else []
    return list(filter(is_member, paths))


def _find_manifests(root: ProjectDirectory, pattern: str) -> list[str]:
    return [
        path
        for path in root.find_paths(pattern)
        if SAFE_NAME.fullmatch(path) and is_project_code(path) and not is_test(path)
    ]
