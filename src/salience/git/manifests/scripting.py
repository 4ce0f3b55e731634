"""Parse the manifests of npm, Composer and Bundler."""

import json
import re

from salience.git.manifests.documents import TypedReader, find_first_group, get_value
from salience.git.manifests.model import Dependency, DependencyScope, Manifest


def parse_package_json(text: str) -> Manifest:
    """Parse `text`, a package.json."""
    reader = TypedReader()
    document = reader.get_value(json.loads(text), dict)
    dependencies = []
    for section in ("dependencies", "devDependencies", "peerDependencies", "optionalDependencies"):
        for name, spec in reader.get_value(document, dict, section).items():
            scope: DependencyScope = "runtime"
            if section != "dependencies":
                scope = "untracked" if name.startswith("@types/") else "development"
            is_local = str(spec).startswith(("workspace:", "file:", "link:"))
            dependencies.append(
                Dependency(name, scope, str(spec), name, section, is_direct_reference=is_local)
            )
    engines = document.get("engines")  # early npm versions took a list, such as ["node >= 0.2"]
    legacy_spec = engines.get("node") if isinstance(engines, dict) else engines
    return Manifest(
        dependencies=tuple(dependencies),
        version_specs={"Node.js": get_value(engines, str, "node")},
        fallback_version_specs={"Node.js": str(legacy_spec)},
        package_name=get_value(document, str, "name"),
        document=document,
        is_comparable=reader.is_valid,
    )


def parse_composer_json(text: str) -> Manifest:
    """Parse `text`, a composer.json."""
    reader = TypedReader()
    document = json.loads(text)
    runtime = reader.get_value(document, dict, "require")
    development = reader.get_value(document, dict, "require-dev")
    php_spec = str(runtime.pop("php", ""))
    dependencies = (
        *(Dependency(name, "runtime", str(spec)) for name, spec in runtime.items()),
        *(Dependency(name, "development") for name in development),
    )
    return Manifest(
        dependencies, {"PHP": php_spec}, document=document, is_comparable=reader.is_valid
    )


def parse_gemfile(text: str) -> Manifest:
    """Parse a Gemfile or a gemspec."""
    calls = re.findall(r"(?m)^[ \t]*\w+\.add_(\w*)dependency[ (]+[\"']([\w.-]+)[\"'](.*)", text)
    dependencies = [
        Dependency(name, "development" if kind == "development_" else "runtime", spec)
        for kind, name, spec in calls
    ]
    is_library = re.search(r"(?m)^gemspec\b", text)  # a library's Gemfile is only for development
    for indent, name, spec in re.findall(r"(?m)^([ \t]*)gem[ (]+[\"']([\w.-]+)[\"'](.*)", text):
        is_development = is_library or indent or "group" in spec
        dependencies.append(Dependency(name, "development" if is_development else "runtime", spec))
    ruby_spec = find_first_group(r"(?:^[^#\n]*required_ruby_version\s*=|^ruby )([^#\n]*)", text)
    return Manifest(tuple(dependencies), {"Ruby": ruby_spec})
