"""Derive a platform description and commands from the manifest of each ecosystem.

These files are untrusted input, so only plain names and versions are copied into the result.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice

from salience.git.file_types import classify_path, is_project_code, is_source, is_test
from salience.git.manifests.documents import find_first_group, get_value
from salience.git.manifests.model import Dependency, Manifest
from salience.git.manifests.registry import is_manifest, parse_manifest
from salience.git.project.facts import SAFE_NAME, ProjectDirectory
from salience.git.project.native import build_autotools_commands, build_cmake_commands
from salience.git.project.tasks import build_task_commands

_SAFE_VERSION = re.compile(r"[\dx<>=~^!|*., -]{1,40}")
_NODE_LOCK_FILES = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
}
_PYTHON_LOCK_FILES = {"uv.lock": "uv", "poetry.lock": "poetry", "pdm.lock": "pdm"}
_MAX_MODULE_MANIFESTS = 40
_MIN_OTHER_SOURCES = 10
_SOURCE_EXTENSIONS = {
    "python": "py",
    "rust": "rs",
    "go": "go",
    "jvm": "java|kt|scala|groovy|clj",
    "dotnet": "cs|fs|vb",
    "ruby": "rb",
    "php": "php",
    "node": "[cm]?[jt]sx?|vue|svelte|astro|s?css",
    "swift": "swift",
    "native": "c|cc|cpp|cxx|h|hpp|cu|f90",
}

# (purpose, tool, command). For each purpose, the first tool in use applies.
_PYTHON_TOOLS = (
    ("test", "pytest", "pytest"),
    ("one test", "pytest", "pytest FILE::NAME"),
    ("lint", "ruff", "ruff check ."),
    ("lint", "flake8", "flake8"),
    ("types", "mypy", "mypy"),
    ("types", "pyright", "pyright"),
    ("format", "black", "black ."),
)
# Maps a pyproject.toml section to the `uv run` option that installs one of its groups.
_UV_OPTIONS = {
    "dependency-groups": "--group",
    "tool.uv.dev-dependencies": "--group",
    "tool.poetry.group": "--group",
    "project.optional-dependencies": "--extra",
}
# Maps a test runner in a package.json script to the arguments that select one test.
_NODE_TEST_ARGUMENTS = {
    "vitest": "FILE -t NAME",
    "jest": "FILE -t NAME",
    "mocha": "--grep NAME",
    "ava": "FILE --match NAME",
}


@dataclass(frozen=True)
class Toolchain:
    """What one file declares about the stack. `commands` maps a purpose to a command."""

    platform: str = ""
    dependencies: tuple[str, ...] = ()
    dev_dependencies: tuple[str, ...] = ()
    commands: Mapping[str, str] = field(default_factory=dict)


def detect_toolchains(project: ProjectDirectory) -> dict[str, Toolchain]:
    """Map the path of the main manifest of each ecosystem in `project` to what it declares."""
    paths = {path for path in project.paths if "/" not in path and get_ecosystem(path)}
    texts = project.read_texts(sorted(paths))
    toolchains: dict[str, Toolchain] = {}
    for pattern, ecosystem, detect_toolchain in _DETECTORS:
        path = next((path for path in texts if re.fullmatch(pattern, path)), None)
        if path is None or ecosystem in map(get_ecosystem, toolchains):
            continue
        if _is_only_for_tools(ecosystem, project):
            continue
        # A solution or a settings script only lists the modules that have manifests.
        manifest = parse_manifest(path, texts[path].encode()) if is_manifest(path) else Manifest()
        if manifest:
            toolchains[path] = detect_toolchain(manifest, texts[path], project)
    return toolchains


def get_ecosystem(file_name: str) -> str | None:
    """Return the ecosystem whose projects have a manifest named `file_name`, if there is one."""
    match = _MANIFEST_NAME.fullmatch(file_name)
    return _DETECTORS[match.lastindex - 1][1] if match and match.lastindex else None


def find_node_manager(manifest: Manifest, project: ProjectDirectory) -> str:
    """Return the package manager of `project`, whose package.json is `manifest`."""
    manager = get_value(manifest.document, str, "packageManager").partition("@")[0]
    if manager in ("npm", *_NODE_LOCK_FILES.values()):
        return manager
    return _find_locking_tool(project, _NODE_LOCK_FILES) or "npm"


def build_node_commands(manifest: Manifest, manager: str) -> dict[str, str]:
    """Return the commands, by purpose, that run the scripts of `manifest` with `manager`."""
    scripts = get_value(manifest.document, dict, "scripts")
    # `npm init` writes a placeholder test script.
    names = [name for name in scripts if "no test specified" not in get_value(scripts, str, name)]
    commands = build_task_commands(f"{manager} run {{}}", names)
    if re.search(r" (--check|--list-different|-c)\b", get_value(scripts, str, "format")):
        del commands["format"]  # It only reports the files that it would change.
        for name in filter(names.__contains__, ("fix:format", "format:write", "format:fix")):
            commands["format"] = f"{manager} run {name}"
    separator = " --" if manager == "npm" else ""
    for name in sorted(names, key=len):
        # Arguments are appended to a script, so they reach only its last command.
        last_command = get_value(scripts, str, name).rpartition("&&")[2]
        runner = next((word for word in last_command.split() if word in _NODE_TEST_ARGUMENTS), None)
        if runner and re.fullmatch(r"test(?!.*(watch|dev|e2e))[\w:-]*|unit", name):
            commands["one test"] = f"{manager} run {name}{separator} {_NODE_TEST_ARGUMENTS[runner]}"
            break
    return commands


def _is_only_for_tools(ecosystem: str, project: ProjectDirectory) -> bool:
    """Return whether `project` has no code in `ecosystem`, while the repository has other code.

    Such a manifest installs a documentation or release tool, or packages the code for a platform.
    """
    if any(map(is_project_code, project.find_paths(rf".*\.({_SOURCE_EXTENSIONS[ecosystem]})"))):
        return False
    source_paths = filter(is_source, project.snapshot.files)
    return len(list(islice(source_paths, _MIN_OTHER_SOURCES))) == _MIN_OTHER_SOURCES


def _detect_python(manifest: Manifest, _text: str, project: ProjectDirectory) -> Toolchain:
    tool_tables = get_value(manifest.document, dict, "tool")
    manager = _find_locking_tool(project, _PYTHON_LOCK_FILES)
    paths = project.paths
    commands = build_task_commands("tox -e {}", get_value(tool_tables, dict, "tox", "env"))
    for purpose, tool, command in reversed(_PYTHON_TOOLS):
        if tool == "mypy" and not {"files", "packages"} & get_value(tool_tables, dict, tool).keys():
            continue  # mypy needs a target, and a guessed one could be wrong
        declarations = [
            dependency
            for dependency in manifest.dependencies
            if dependency.name == tool and dependency.section in _UV_OPTIONS
        ]
        is_configured = tool in manifest.configured_tools or {f"{tool}.toml", f"{tool}.ini"} & paths
        if declarations or is_configured:
            commands[purpose] = _build_run_prefix(manager, manifest, tool, declarations) + command
    if "manage.py" in paths and "test" not in commands:
        commands["test"] = f"{manager and f'{manager} run '}python manage.py test"
        commands["one test"] = f"{commands['test']} MODULE.CLASS.METHOD"
    dependencies = [item for item in manifest.dependencies if item.scope == "runtime"]
    return Toolchain(
        platform=_format_platform("Python", manifest.version_specs.get("Python", ""), manager),
        dependencies=_sanitize_names(item.declared_name for item in dependencies),
        commands=commands,
    )


def _build_run_prefix(
    manager: str, manifest: Manifest, tool: str, declarations: list[Dependency]
) -> str:
    """Return the command prefix that runs `tool`. uv installs only its default groups unasked."""
    if manager != "uv":
        return f"{manager} run " if manager else ""
    default_groups = get_value(manifest.document, dict, "tool", "uv").get("default-groups", ["dev"])
    for dependency in declarations:
        is_default = default_groups == "all" or dependency.group in get_value(default_groups, list)
        if _UV_OPTIONS[dependency.section] == "--group" and is_default:
            return "uv run "
    if declarations and SAFE_NAME.fullmatch(declarations[0].group):
        return f"uv run {_UV_OPTIONS[declarations[0].section]} {declarations[0].group} "
    return f"uv run --with {tool} "


def _detect_requirements(manifest: Manifest, text: str, project: ProjectDirectory) -> Toolchain:
    tools = frozenset(dependency.name for dependency in manifest.dependencies)
    toolchain = _detect_python(manifest._replace(configured_tools=tools), text, project)
    return Toolchain("Python", _get_registry_names(manifest.dependencies), (), toolchain.commands)


def _detect_node(manifest: Manifest, _text: str, project: ProjectDirectory) -> Toolchain:
    manager = find_node_manager(manifest, project)
    pin = re.match(rf"{manager}@(\d+)\.", get_value(manifest.document, str, "packageManager"))
    dev_dependencies = _get_registry_names(_select_sections(manifest, "devDependencies"))
    is_typescript = "tsconfig.json" in project.paths or "typescript" in dev_dependencies
    # A JavaScript library uses the compiler too, to check its hand-written type declarations.
    sources = [path for path in project.paths if classify_path(path) == "source"]
    javascript_count = sum(path.endswith((".js", ".jsx", ".mjs", ".cjs")) for path in sources)
    typescript_count = sum(bool(re.search(r"(?<!\.d)\.[cm]?tsx?$", path)) for path in sources)
    is_typescript = is_typescript and typescript_count >= javascript_count / 3
    language = "TypeScript" if is_typescript else "JavaScript"
    node_spec = manifest.version_specs["Node.js"]
    if _SAFE_VERSION.fullmatch(node_spec):
        language += " on Node"
    manager_note = f"{manager} {pin[1]}" if pin else manager
    module_system = "ES modules" if get_value(manifest.document, str, "type") == "module" else ""
    return Toolchain(
        platform=_format_platform(language, node_spec, manager_note, module_system),
        dependencies=_get_registry_names(_select_sections(manifest, "dependencies")),
        dev_dependencies=dev_dependencies,
        commands=build_node_commands(manifest, manager),
    )


def _detect_cargo(manifest: Manifest, text: str, project: ProjectDirectory) -> Toolchain:
    version = manifest.version_specs["Rust"]
    edition = manifest.version_specs["Rust edition"]
    paths = project.paths
    is_workspace = bool(get_value(manifest.document, list, "workspace", "members"))
    workspace_option = " --workspace" if is_workspace else ""
    commands = {"build": "cargo build", "test": f"cargo test{workspace_option}"}
    commands["one test"] = "cargo test -p CRATE NAME" if is_workspace else "cargo test NAME"
    if "clippy" in text or {"clippy.toml", ".clippy.toml"} & paths:
        commands["lint"] = f"cargo clippy{workspace_option}"
    if {"rustfmt.toml", ".rustfmt.toml"} & paths:
        commands["format"] = "cargo fmt --all"
    # The package's declaration of a crate overrides the workspace's.
    declarations = _select_sections(manifest, "workspace.dependencies", "dependencies")
    dependencies = {dependency.name: dependency for dependency in declarations}
    platform = _format_platform(
        "Rust",
        f">={version}" if version else "",
        f"edition {edition}" if re.fullmatch(r"\d{4}", edition) else "",
        "Cargo workspace" if is_workspace else "",
    )
    return Toolchain(platform, _get_registry_names(dependencies.values()), commands=commands)


def _detect_go(manifest: Manifest, _text: str, project: ProjectDirectory) -> Toolchain:
    version = manifest.version_specs["Go"]
    commands = {"build": "go build ./...", "test": "go test ./..."}
    commands["one test"] = "go test ./DIRECTORY -run NAME"
    if any(f".golangci.{extension}" in project.paths for extension in ("yml", "yaml", "toml")):
        commands["lint"] = "golangci-lint run"
    modules = (dependency.declared_name for dependency in manifest.dependencies)
    return Toolchain(
        platform=_format_platform("Go", f">={version}" if version else ""),
        dependencies=_sanitize_names(re.sub(r"^github\.com/|/v\d+$", "", name) for name in modules),
        commands=commands,
    )


def _detect_maven(manifest: Manifest, text: str, project: ProjectDirectory) -> Toolchain:
    maven = "./mvnw" if "mvnw" in project.paths else "mvn"
    module_option = " -pl MODULE" if "<module>" in text else ""
    commands = {
        "test": f"{maven} test",
        "one test": f"{maven} test{module_option} -Dtest=CLASS#METHOD",
        "check": f"{maven} verify",
    }
    if "spotless-maven-plugin" in text:
        commands["format"] = f"{maven} spotless:apply"
    return _create_jvm_toolchain("Maven", [manifest], project, commands)


def _detect_gradle(_manifest: Manifest, _text: str, project: ProjectDirectory) -> Toolchain:
    texts = _read_module_manifests(project, r"(.*/)?build\.gradle(\.kts)?")
    gradle = "./gradlew" if "gradlew" in project.paths else "gradle"
    test_task = "test"
    if project.find_paths(r"(.*/)?src/(common|jvm)Test/.*"):
        test_task = "jvmTest"  # Kotlin Multiplatform has no `test` task.
    commands = {"test": f"{gradle} {test_task}", "check": f"{gradle} check"}
    # An Android module names its test tasks after its build variants.
    if test_task == "jvmTest" or not project.find_paths(r"app/src/main/AndroidManifest\.xml"):
        module = ":MODULE:" if len(texts) > 1 else ""
        commands["one test"] = f"{gradle} {module}{test_task} --tests CLASS.METHOD"
    if any("spotless" in text for text in texts.values()):
        commands["format"] = f"{gradle} spotlessApply"
    return _create_jvm_toolchain("Gradle", _parse_manifests(texts), project, commands)


def _create_jvm_toolchain(
    build_tool: str, manifests: list[Manifest], project: ProjectDirectory, commands: dict[str, str]
) -> Toolchain:
    # A module can need a later version than the others, so only an undisputed one is reported.
    versions = {manifest.version_specs["Java"] for manifest in manifests} - {""}
    version = versions.pop() if len(versions) == 1 else ""
    is_kotlin = len(project.find_paths(r".*\.kt")) > len(project.find_paths(r".*\.java"))
    language = ("Kotlin on Java" if version else "Kotlin") if is_kotlin else "Java"
    # A parent declares the versions of libraries that only some module's tests use.
    libraries = _get_registry_names(
        item for manifest in manifests for item in manifest.dependencies
    )
    return Toolchain(_format_platform(language, version, build_tool), (), libraries, commands)


def _detect_dotnet(_manifest: Manifest, _text: str, project: ProjectDirectory) -> Toolchain:
    texts = _read_module_manifests(project, r".*\.[cf]sproj|(src/)?Directory\.Build\.props")
    manifests = _parse_manifests(texts)
    frameworks = dict.fromkeys(
        name for manifest in manifests for name in get_value(manifest.document, list, "frameworks")
    )
    solutions = project.find_paths(r"\w[\w.-]*\.slnx?")
    target = f" {solutions[0]}" if len(solutions) > 1 else ""
    commands = {"build": f"dotnet build{target}", "test": f"dotnet test{target}"}
    # With Microsoft.Testing.Platform, each test framework has its own filter syntax.
    settings = project.read_texts(["global.json", "Directory.Build.props"])
    if not re.search(r"Testing\.?Platform", "".join(settings.values())):
        commands["one test"] = f"dotnet test{target} --filter NAME"
    language = "F#" if texts and all(path.endswith(".fsproj") for path in texts) else "C#"
    return _create_toolchain(_format_platform(language, "", *frameworks), manifests, commands)


def _detect_ruby(manifest: Manifest, _text: str, project: ProjectDirectory) -> Toolchain:
    gemspecs = _parse_manifests(project.read_texts(project.find_paths(r"[^/]+\.gemspec")))
    commands = {}
    if project.find_paths(r"spec/.*_spec\.rb"):
        commands = {"test": "bundle exec rspec", "one test": "bundle exec rspec FILE:LINE"}
    elif "bin/rails" in project.paths:
        commands = {"test": "bin/rails test", "one test": "bin/rails test FILE:LINE"}
    elif "Rakefile" in project.paths and project.find_paths(r"test/.*\.rb"):
        commands = {"test": "bundle exec rake test", "one test": "bundle exec ruby -Itest FILE"}
    if ".standard.yml" in project.paths:
        commands["lint"] = "bundle exec standardrb"
    elif ".rubocop.yml" in project.paths:
        commands["lint"] = "bundle exec rubocop"
    manifests = [*gemspecs, manifest]
    version = next(filter(None, (item.minimum_versions.get("Ruby") for item in manifests)), "")
    platform = _format_platform("Ruby", version and f">={version}", "Bundler")
    return _create_toolchain(platform, manifests, commands)


def _detect_composer(manifest: Manifest, _text: str, project: ProjectDirectory) -> Toolchain:
    tools = manifest.get_dependencies("development")
    commands = {}
    if "pestphp/pest" in tools or "phpunit/phpunit" in tools:
        runner = "vendor/bin/pest" if "pestphp/pest" in tools else "vendor/bin/phpunit"
        commands = {"test": runner, "one test": f"{runner} --filter NAME"}
    if "phpstan/phpstan" in tools and project.find_paths(r"phpstan.*\.neon.*"):
        commands["types"] = "vendor/bin/phpstan analyse"
    if "friendsofphp/php-cs-fixer" in tools:
        commands["format"] = "vendor/bin/php-cs-fixer fix"
    commands |= build_task_commands("composer {}", get_value(manifest.document, dict, "scripts"))
    platform = _format_platform("PHP", manifest.version_specs["PHP"], "Composer")
    return _create_toolchain(platform, [manifest], commands)


def _detect_swift(_manifest: Manifest, text: str, _project: ProjectDirectory) -> Toolchain:
    version = find_first_group(r"swift-tools-version: ?([\d.]+)", text)
    commands = {"build": "swift build"}
    if ".testTarget(" in text:
        commands |= {"test": "swift test", "one test": "swift test --filter NAME"}
    return Toolchain(
        _format_platform("Swift", version and f">={version}", "SwiftPM"), commands=commands
    )


def _detect_cmake(manifest: Manifest, text: str, project: ProjectDirectory) -> Toolchain:
    return _create_native_toolchain("CMake", manifest, project, build_cmake_commands(text, project))


def _detect_autotools(manifest: Manifest, _text: str, project: ProjectDirectory) -> Toolchain:
    commands = build_autotools_commands(project)
    return _create_native_toolchain("Autotools", manifest, project, commands)


def _detect_meson(manifest: Manifest, _text: str, project: ProjectDirectory) -> Toolchain:
    commands = {
        "build": "meson setup build && meson compile -C build",
        "test": "meson test -C build",
        "one test": "meson test -C build NAME",
    }
    return _create_native_toolchain("Meson", manifest, project, commands)


def _create_native_toolchain(
    build_tool: str, manifest: Manifest, project: ProjectDirectory, commands: dict[str, str]
) -> Toolchain:
    is_cpp = len(project.find_paths(r".*\.(cc|cpp|cxx|hpp)")) > len(project.find_paths(r".*\.c"))
    language = "C++" if is_cpp else "C"
    if ".clang-format" in project.paths:
        commands["format"] = "clang-format -i FILE"
    standard = language + manifest.minimum_versions.get(language, "")
    return Toolchain(_format_platform(standard, "", build_tool), commands=commands)


def _read_module_manifests(project: ProjectDirectory, pattern: str) -> dict[str, str]:
    """Return the text of the manifests that match `pattern`, except those of tests and examples."""
    paths = (path for path in project.find_paths(pattern) if is_project_code(path))
    return project.read_texts([path for path in paths if not is_test(path)][:_MAX_MODULE_MANIFESTS])


def _parse_manifests(texts: Mapping[str, str]) -> list[Manifest]:
    manifests = (parse_manifest(path, text.encode()) for path, text in texts.items())
    return [manifest for manifest in manifests if manifest]


def _create_toolchain(
    platform: str, manifests: list[Manifest], commands: dict[str, str]
) -> Toolchain:
    dependencies = [item for manifest in manifests for item in manifest.dependencies]
    return Toolchain(
        platform=platform,
        dependencies=_get_registry_names(item for item in dependencies if item.scope == "runtime"),
        dev_dependencies=_get_registry_names(
            item for item in dependencies if item.scope == "development"
        ),
        commands=commands,
    )


def _find_locking_tool(project: ProjectDirectory, tools_by_lock_file: Mapping[str, str]) -> str:
    """Return the tool whose lock file is in `project`, or at the root of its workspace."""
    for paths in (project.paths, project.snapshot.files):
        for lock_file, tool in tools_by_lock_file.items():
            if lock_file in paths:
                return tool
    return ""


def _select_sections(manifest: Manifest, *sections: str) -> list[Dependency]:
    return [
        dependency
        for section in sections
        for dependency in manifest.dependencies
        if dependency.section == section
    ]


def _get_registry_names(dependencies: Iterable[Dependency]) -> tuple[str, ...]:
    """Return the names of those `dependencies` that are installed from a package registry."""
    return _sanitize_names(
        item.declared_name or item.name for item in dependencies if not item.is_direct_reference
    )


def _sanitize_names(names: Iterable[str]) -> tuple[str, ...]:
    matches = (SAFE_NAME.match(name.strip()) for name in names)
    return tuple(dict.fromkeys(match[0].lower() for match in matches if match))


def _format_platform(language: str, version: str, *notes: str) -> str:
    name = f"{language} {version}" if _SAFE_VERSION.fullmatch(version) else language
    return f"{name} ({', '.join(filter(None, notes))})" if any(notes) else name


# (file name pattern, ecosystem, detector), in reporting order. An ecosystem's first match applies.
_DETECTORS: tuple[tuple[str, str, Callable[[Manifest, str, ProjectDirectory], Toolchain]], ...] = (
    (r"pyproject\.toml", "python", _detect_python),
    (r"setup\.py", "python", _detect_python),
    (r"requirements\.txt", "python", _detect_requirements),
    (r"Cargo\.toml", "rust", _detect_cargo),
    (r"go\.mod", "go", _detect_go),
    (r"pom\.xml", "jvm", _detect_maven),
    (r"(?:build|settings)\.gradle(?:\.kts)?", "jvm", _detect_gradle),
    (r".+\.(?:slnx?|[cf]sproj)", "dotnet", _detect_dotnet),
    (r"Gemfile", "ruby", _detect_ruby),
    (r"composer\.json", "php", _detect_composer),
    (r"package\.json", "node", _detect_node),
    (r"Package\.swift", "swift", _detect_swift),
    (r"CMakeLists\.txt", "native", _detect_cmake),
    (r"meson\.build", "native", _detect_meson),
    (r"configure\.ac", "native", _detect_autotools),
)
_MANIFEST_NAME = re.compile("|".join(f"({pattern})" for pattern, _, _ in _DETECTORS))
