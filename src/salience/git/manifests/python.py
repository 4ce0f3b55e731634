"""Parse the manifests of Python projects."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain

from salience.git.manifests.documents import (
    TypedReader,
    get_value,
    load_toml,
)
from salience.git.manifests.model import Dependency, DependencyScope, Manifest


@lru_cache(maxsize=1 << 12)
def _parse_requirement(line: str) -> tuple[str, str] | None:
    """Return the name and version constraint in `line`, or None if it is not a requirement."""
    from packaging.requirements import InvalidRequirement, Requirement

    text = re.split(r"[;#@]", line, maxsplit=1)[0].strip()  # drop the marker, comment or URL
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        # Old commits have constraints that PEP 440 rejects ("pytz>dev"), and pip appends options.
        operator = re.search(r"[<>=~!(]", text)
        parsed = _parse_requirement(text[: operator.start()]) if operator else None
        if not operator or not parsed:
            return None
        name = parsed[0]
        version_spec = text[operator.start() :]
    else:
        name = requirement.name
        version_spec = str(requirement.specifier)
    return name, version_spec.strip("()")


def _parse_requirements(
    lines: Iterable[object], scope: DependencyScope, section: str = "", group: str = ""
) -> Iterator[Dependency]:
    for line in lines:
        if isinstance(line, str) and (parsed := _parse_requirement(line)):
            name, version_spec = parsed
            yield Dependency(
                name=re.sub(r"[_.]", "-", name.lower()),
                # A string such as "3.4" in setup.py is a valid name, but is a version.
                scope=scope if name[0].isalpha() else "untracked",
                version_spec=version_spec,
                declared_name=name,
                section=section,
                group=group,
                is_direct_reference="://" in re.split(r"\s#", line, maxsplit=1)[0],
            )


def _parse_classifier_versions(text: str) -> dict[str, str]:
    return {"Python": " ".join(re.findall(r"Programming Language :: Python :: (\d\.\d+)", text))}


def parse_pyproject(text: str) -> Manifest:
    """Parse `text`, a pyproject.toml."""
    document = load_toml(text)
    reader = TypedReader()
    poetry_specs = reader.get_value(document, dict, "tool", "poetry", "dependencies")
    requirements = reader.get_value(document, list, "project", "dependencies")
    dependencies = list(_parse_requirements(requirements, "runtime", "project.dependencies"))
    dependencies += [
        Dependency(name.lower(), "runtime", str(spec), name, "tool.poetry.dependencies")
        for name, spec in poetry_specs.items()
        if name.lower() != "python"
    ]
    for section, group, lines in _iter_pyproject_groups(document, reader):
        dependencies += _parse_requirements(lines, "development", section, group)
    python_spec = get_value(document, str, "project", "requires-python")
    return Manifest(
        dependencies=tuple(dependencies),
        version_specs={"Python": python_spec or get_value(poetry_specs, str, "python")},
        fallback_version_specs=_parse_classifier_versions(text),
        configured_tools=frozenset(get_value(document, dict, "tool")),
        package_name=get_value(document, str, "project", "name").lower(),
        document=document,
        is_comparable=reader.is_valid,
    )


def _iter_pyproject_groups(
    document: object, reader: TypedReader
) -> Iterator[tuple[str, str, Iterable[object]]]:
    """Yield (section, group name, requirements) for each set of development requirements."""
    for name, group in reader.get_value(document, dict, "dependency-groups").items():
        yield "dependency-groups", name, reader.get_value(group, list)
    uv_requirements = reader.get_value(document, list, "tool", "uv", "dev-dependencies")
    yield "tool.uv.dev-dependencies", "dev", uv_requirements
    for name, group in reader.get_value(document, dict, "project", "optional-dependencies").items():
        yield "project.optional-dependencies", name, reader.get_value(group, list)
    poetry = reader.get_value(document, dict, "tool", "poetry")
    for name, group in reader.get_value(poetry, dict, "group").items():
        yield "tool.poetry.group", name, reader.get_value(group, dict, "dependencies")
    yield "tool.poetry.dev-dependencies", "", reader.get_value(poetry, dict, "dev-dependencies")
    yield "build-system.requires", "", reader.get_value(document, list, "build-system", "requires")


def parse_setup_py(text: str) -> Manifest:
    """Parse `text`, a setup.py, without running it."""
    with warnings.catch_warnings(action="ignore"):  # old code has invalid escape sequences
        tree = ast.parse(text)
    nodes = list(ast.walk(tree))
    variables = {
        ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)
    }
    arguments = {node.arg: node.value for node in nodes if isinstance(node, ast.keyword)}

    def get_constants(argument: str) -> list[object]:
        value = arguments.get(argument, ast.Constant(None))
        value = variables.get(value.id, value) if isinstance(value, ast.Name) else value
        roots = value.values if isinstance(value, ast.Dict) else [value]
        descendants = chain.from_iterable(map(ast.walk, roots))
        return [node.value for node in descendants if isinstance(node, ast.Constant)]

    runtime = _parse_requirements(get_constants("install_requires"), "runtime")
    development_lines = get_constants("extras_require") + get_constants("tests_require")
    python_spec = next(iter(get_constants("python_requires")), None)
    return Manifest(
        dependencies=(
            # A file name, as in open("requirements.txt"), is not a requirement.
            *(dependency for dependency in runtime if "-txt" not in dependency.name),
            *_parse_requirements(development_lines, "development"),
        ),
        version_specs={"Python": str(python_spec or "")},
        fallback_version_specs=_parse_classifier_versions(text),
    )


def parse_setup_cfg(text: str) -> Manifest:
    """Parse `text`, a setup.cfg."""
    import configparser

    config = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        config.read_string(text)
    except configparser.Error as error:
        raise ValueError(f"Invalid setup.cfg: {error}") from error
    requirements = config.get("options", "install_requires", fallback="")
    has_extras = config.has_section("options.extras_require")
    extras = "\n".join(config["options.extras_require"].values()) if has_extras else ""
    return Manifest(
        dependencies=(
            *_parse_requirements(requirements.splitlines(), "runtime"),
            *_parse_requirements(extras.splitlines(), "development"),
        ),
        version_specs={"Python": config.get("options", "python_requires", fallback="")},
        fallback_version_specs=_parse_classifier_versions(text),
        configured_tools=frozenset(name.removeprefix("tool:").partition(":")[0] for name in config),
    )


def parse_requirements_txt(text: str, scope: DependencyScope = "unspecified") -> Manifest:
    """Parse `text`, a requirements file whose dependencies have `scope`."""
    # The output of pip-compile also lists every transitive dependency.
    is_compiled = re.search(r"autogenerated|# via\b", text) is not None
    dependencies = tuple(_parse_requirements(text.splitlines(), scope))
    return Manifest(dependencies, is_comparable=not is_compiled)


def parse_dev_requirements_txt(text: str) -> Manifest:
    """Parse `text`, a requirements file for development."""
    return parse_requirements_txt(text, "development")


def parse_pipfile(text: str) -> Manifest:
    """Parse `text`, a Pipfile."""
    document = load_toml(text)
    reader = TypedReader()
    runtime = reader.get_value(document, dict, "packages")
    development = reader.get_value(document, dict, "dev-packages")
    dependencies = (
        *(Dependency(name.lower(), "runtime", str(spec)) for name, spec in runtime.items()),
        *(Dependency(name.lower(), "development") for name in development),
    )
    return Manifest(dependencies, is_comparable=reader.is_valid)


def parse_pre_commit_config(text: str) -> Manifest:
    """Parse `text`, a pre-commit configuration, whose hook repositories are its dependencies."""
    names = (
        re.sub(r"mirrors-|-?pre-commit(-hooks?)?-?|-mirror", "", repository)
        for repository in re.findall(r"repo:\s*\S+/([\w-]+)", text)
    )
    return Manifest(
        tuple(Dependency(name.lower().replace("_", "-"), "development") for name in names if name)
    )
