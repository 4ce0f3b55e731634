"""Describe a project's stack and its build, test and lint commands, from its manifests."""

import re
from collections.abc import Iterator, Mapping

from salience.git.code.snapshot import Snapshot
from salience.git.file_types import is_project_code, is_test
from salience.git.project.facts import ProjectDirectory, ProjectFact
from salience.git.project.tasks import (
    TASK_NAMES_BY_PURPOSE,
    find_fallback_tasks,
    find_preferred_tasks,
)
from salience.git.project.toolchains import Toolchain, detect_toolchains, get_ecosystem

_MAX_SUBPROJECTS = 4
_MAX_LISTED_DEPENDENCIES = 10
_SUBPROJECT_DIRECTORY = re.compile(r"(\w[\w .@-]*/){1,2}")

# Of a longer dependency list, only the frameworks that affect how code is written are reported.
_FRAMEWORKS = re.compile(
    r"django|djangorestframework|flask|fastapi|starlette|aiohttp|sqlalchemy|pydantic|celery|click"
    r"|typer|numpy|pandas|polars|torch|tensorflow|jax|scikit-learn|transformers"
    r"|react|react-native|next|vue|nuxt|svelte|@sveltejs/kit|@angular/core|solid-js|astro|electron"
    r"|express|fastify|koa|hono|@nestjs/core|@trpc/server|graphql|prisma|drizzle-orm|typeorm"
    r"|mongoose|zod|tailwindcss|vite|webpack"
    r"|tokio|axum|actix-web|rocket|tonic|serde|clap|sqlx|diesel|bevy|tauri|anyhow|thiserror"
    r"|gin-gonic/gin|labstack/echo|gofiber/fiber|go-chi/chi|spf13/cobra|gorm\.io/gorm|jackc/pgx"
    r"|google\.golang\.org/grpc|k8s\.io/client-go"
    r"|spring-boot-starter(-web|-webflux|-data-jpa)?|quarkus-core|lombok|ktor-server-core"
    r"|microsoft\.entityframeworkcore|rails|sinatra|sidekiq|laravel/framework"
    r"|symfony/framework-bundle|doctrine/orm"
)
_TEST_FRAMEWORKS = re.compile(
    r"vitest|jest|mocha|ava|supertest|@playwright/test|cypress|stretchr/testify"
    r"|junit(-jupiter)?|testng|xunit|nunit|rspec|minitest|test-unit|phpunit/phpunit|pestphp/pest"
)


def find_stack(snapshot: Snapshot) -> list[ProjectFact]:
    """Return the stack and commands of the root project of `snapshot` and of its subprojects."""
    root = ProjectDirectory(snapshot)
    root_toolchains = detect_toolchains(root)
    projects = [(root, root_toolchains)]
    for directory in _find_subprojects(snapshot, root_toolchains):
        project = ProjectDirectory(snapshot, directory)
        toolchains = detect_toolchains(project)
        if any(toolchain.commands or toolchain.dependencies for toolchain in toolchains.values()):
            projects.append((project, toolchains))
    facts: list[ProjectFact] = []
    for project, toolchains in projects:
        facts += _describe_stack(project.prefix, toolchains)
        facts += _describe_commands(project, toolchains)
    return facts


def format_commands(commands: Mapping[str, str]) -> str:
    """Return `commands`, a mapping of purpose to command, as one list."""
    purposes = (purpose for purpose in TASK_NAMES_BY_PURPOSE if purpose in commands)
    return "; ".join(f"{purpose} `{commands[purpose]}`" for purpose in purposes)


def _find_subprojects(snapshot: Snapshot, root_toolchains: Mapping[str, Toolchain]) -> list[str]:
    """Find projects of another ecosystem, and applications under a root without dependencies."""
    root_ecosystems = set(map(get_ecosystem, root_toolchains))
    # In these ecosystems the root builds all its modules, whatever it depends on.
    self_contained_ecosystems = root_ecosystems & {"jvm", "dotnet", "native", "rust", "swift"} | {
        get_ecosystem(name) for name, toolchain in root_toolchains.items() if toolchain.dependencies
    }
    directories = set()
    for path in snapshot.files:
        file_name = path.rpartition("/")[2]
        directory = path.removesuffix(file_name)
        ecosystem = get_ecosystem(file_name)
        if not ecosystem or not _SUBPROJECT_DIRECTORY.fullmatch(directory):
            continue
        is_application = directory.removeprefix("apps/").count("/") == 1
        covered_ecosystems = self_contained_ecosystems if is_application else root_ecosystems
        if ecosystem not in covered_ecosystems and is_project_code(path) and not is_test(path):
            directories.add(directory)
    outermost = [path for path in directories if not path.startswith(tuple(directories - {path}))]
    return sorted(outermost, key=lambda path: (path.count("/"), path))[:_MAX_SUBPROJECTS]


def _describe_stack(directory: str, toolchains: Mapping[str, Toolchain]) -> Iterator[ProjectFact]:
    for file_name, toolchain in toolchains.items():
        is_short_list = len(toolchain.dependencies) <= _MAX_LISTED_DEPENDENCIES
        packages = dict.fromkeys((*toolchain.dependencies, *toolchain.dev_dependencies))
        test_frameworks = [name for name in packages if _TEST_FRAMEWORKS.fullmatch(name)]
        libraries = [
            name
            for name in packages
            if name not in test_frameworks
            and (_FRAMEWORKS.fullmatch(name) or (is_short_list and name in toolchain.dependencies))
        ]
        text = f"Stack{_format_location(directory)}: {toolchain.platform}"
        for verb, names in (("uses", libraries), ("tested with", test_frameworks)):
            if names:
                text += f"; {verb} {', '.join(names)}"
        path = directory + file_name
        # Without a version or a library, the line only repeats what the commands show.
        has_details = (
            libraries or test_frameworks or re.search(r"\d|ES modules", toolchain.platform)
        )
        is_obvious = bool(toolchain.commands) and not has_details
        yield ProjectFact("stack", f"stack:{path}", f"{text}.", (path,), is_obvious=is_obvious)


def _describe_commands(
    project: ProjectDirectory, toolchains: Mapping[str, Toolchain]
) -> Iterator[ProjectFact]:
    preferred_tasks = find_preferred_tasks(project)
    fallback_tasks = find_fallback_tasks(project)
    listings = []
    sources = []
    for purpose in TASK_NAMES_BY_PURPOSE:
        # Each platform in a directory needs its own command, unless one task covers them all.
        defaults = [
            (file_name, toolchain.commands[purpose])
            for file_name, toolchain in toolchains.items()
            if purpose in toolchain.commands
        ]
        for source, command in (
            preferred_tasks[purpose][:1] or defaults or fallback_tasks[purpose][:1]
        ):
            listings.append(format_commands({purpose: command}))
            sources.append(source)
    if listings:
        directory = project.prefix
        sources = list(dict.fromkeys(sources))
        text = (
            f"Commands{_format_location(directory)} ({', '.join(sources)}): {'; '.join(listings)}."
        )
        paths = tuple(directory + source for source in sources)
        yield ProjectFact("commands", f"commands:{directory or '.'}", text, paths)


def _format_location(directory: str) -> str:
    return f" in {directory}" if directory else ""
